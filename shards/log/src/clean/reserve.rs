//! Getting out of a full disk. Freeing space takes a trim and a new manifest, which need space.

use ringmq_io::{Access, whole_blocks};
use ringmq_record::{Offset, ReplicaId};

use crate::Log;
use crate::error::{AtPath, StorageError};
use crate::format::{Manifest, RESERVE};

const MIN_RESERVE_BYTES: usize = 32 << 10;
/// The reserve is one part in this many of a segment.
const RESERVE_SHARE: usize = 128;

impl Log {
    /// Sets room aside for a manifest, unless that is done. If it fails, the next call tries again.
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
        let bytes = whole_blocks(self.segment_bytes() / RESERVE_SHARE).max(MIN_RESERVE_BYTES);
        file.allocate(bytes as u64).await.at(&path)?;
        file.sync().await.at(&path)
    }

    /// Runs `commit`, which replaces the manifest, and again with the reserve if it lacks room.
    pub(super) async fn with_reserve(
        &self,
        commit: impl AsyncFn() -> Result<(), StorageError>,
    ) -> Result<(), StorageError> {
        match commit().await {
            Err(error) if error.is_shortage() => {
                self.0.retirement.has_reserve.set(false);
                self.0.catalog.discard_path(&self.directory().join(RESERVE)).await;
                let outcome = commit().await;
                self.keep_reserve().await;
                outcome
            }
            outcome => outcome,
        }
    }

    /// Makes new starts durable without an entry, for a log that has no room to write one.
    pub async fn store_starts(&self, starts: &[(ReplicaId, Offset)]) -> Result<(), StorageError> {
        let change = |manifest: &mut Manifest| manifest.starts.extend(starts.iter().copied());
        self.with_reserve(async || self.0.catalog.commit(change).await).await
    }

    /// The last start that was [stored](Self::store_starts). Entries may have raised it since.
    pub fn stored_start(&self, replica: ReplicaId) -> Option<Offset> {
        self.0.catalog.manifest().starts.get(&replica).copied()
    }
}
