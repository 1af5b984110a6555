//! Getting out of a full disk. Only a durable trim may free space, and writing one needs space.
//!
//! A trim that fits in no segment goes to the manifest. If not even that can be replaced, it goes
//! to the reserve, a file that is allocated beforehand and overwritten in place.

use ringmq_io::{Access, BLOCK};
use ringmq_record::{Offset, ReplicaId};

use crate::error::{AtPath, StorageError};
use crate::format::archive::Stored;
use crate::format::{Manifest, RESERVE, Starts};
use crate::{Log, mirrored};

/// Each replica takes 16 bytes of each half.
const MIN_RESERVE_BYTES: usize = 32 << 10;
/// The reserve is one part in this many of a segment.
const RESERVE_SHARE: usize = 128;

/// Adds `starts` to the manifest's, which never fall.
pub(super) fn raise_starts(manifest: &mut Manifest, starts: &Starts) {
    for (&replica, &start) in starts {
        let stored = manifest.starts.entry(replica).or_default();
        *stored = start.max(*stored);
    }
}

impl Log {
    /// Allocates the reserve, unless that is done. If it fails, the next call tries again.
    pub async fn keep_reserve(&self) {
        let has_reserve = &self.0.retirement.has_reserve;
        if !has_reserve.get() {
            has_reserve.set(self.allocate_reserve().await.is_ok());
        }
    }

    async fn allocate_reserve(&self) -> Result<(), StorageError> {
        let (io, path) = (&self.0.io, self.directory().join(RESERVE));
        let file = match io.open(&path, Access::Modify).await.at(&path) {
            Err(error) if error.is_missing() => io.open(&path, Access::Create).await.at(&path)?,
            opened => opened?,
        };
        // Its halves must stay where they are, whatever the size of a segment is now.
        if file.length().at(&path)? < MIN_RESERVE_BYTES as u64 {
            let bytes = (self.segment_bytes() / RESERVE_SHARE).max(MIN_RESERVE_BYTES);
            file.allocate(bytes.next_multiple_of(2 * BLOCK) as u64).await.at(&path)?;
        }
        file.sync().await.at(&path)?;
        self.0.catalog.sync_names().await
    }

    /// Takes in the starts that only the reserve holds.
    pub(crate) async fn read_reserve(&self) -> Result<(), StorageError> {
        let mut starts =
            match mirrored::read::<Starts>(&self.0.io, &self.directory().join(RESERVE)).await {
                Ok(read) => read.value,
                // It has never been written.
                Err(StorageError::Damaged { .. }) => return Ok(()),
                Err(error) if error.is_missing() => return Ok(()),
                Err(error) => return Err(error),
            };
        starts.retain(|replica, start| Some(*start) > self.stored_start(*replica));
        self.0.retirement.reserved_starts.replace(starts);
        Ok(())
    }

    /// Makes both halves durable with what was read, as a crash may have come between them.
    pub(crate) async fn confirm_reserve(&self) -> Result<(), StorageError> {
        let starts = self.0.retirement.reserved_starts.borrow().clone();
        if starts.is_empty() { Ok(()) } else { self.write_reserve(&starts).await }
    }

    async fn write_reserve(&self, starts: &Starts) -> Result<(), StorageError> {
        mirrored::overwrite(&self.0.io, &self.directory().join(RESERVE), &starts.encode()).await
    }

    /// Makes new starts durable without an entry, for a log that has no room to write one. It must
    /// not run at the same time as [`retire_dead`](Self::retire_dead).
    pub async fn store_starts(&self, new: &[(ReplicaId, Offset)]) -> Result<(), StorageError> {
        let retirement = &self.0.retirement;
        let mut starts = retirement.reserved_starts.borrow().clone();
        starts.extend(new.iter().copied());
        match self.0.catalog.commit(|manifest| raise_starts(manifest, &starts)).await {
            Ok(()) => starts.clear(),
            Err(error) if error.is_shortage() && retirement.has_reserve.get() => {
                self.write_reserve(&starts).await?;
            }
            Err(error) => return Err(error),
        }
        retirement.reserved_starts.replace(starts);
        Ok(())
    }

    /// The last start that was [stored](Self::store_starts). Entries may have raised it since.
    pub fn stored_start(&self, replica: ReplicaId) -> Option<Offset> {
        let reserved = self.0.retirement.reserved_starts.borrow().get(&replica).copied();
        reserved.max(self.0.catalog.manifest().starts.get(&replica).copied())
    }
}
