//! Taking segments out of the log, and reusing their files.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::Duration;

use ringmq_io::sync::{Budget, Permit};
use ringmq_io::{Access, Moment};
use ringmq_record::ReplicaId;

use super::reserve::raise_starts;
use super::shed::Shedding;
use crate::Log;
use crate::error::{AtPath, StorageError};
use crate::format::{FileKind, FileNumber, Manifest, Starts};

const MAX_RECYCLED: usize = 32;

pub(crate) struct Retirement {
    /// Each read that began since the last retirement holds a permit.
    readers: RefCell<Budget>,
    turn: Budget,
    /// Unlisted files of full size, and since when. Their blocks have been written before, which
    /// makes a synced write about twice as fast.
    recycled: RefCell<VecDeque<(FileNumber, Moment)>>,
    reused: Cell<u64>,
    pub(super) shedding: Shedding,
    pub(super) has_reserve: Cell<bool>,
    /// What the reserve holds, and the manifest does not.
    pub(super) reserved_starts: RefCell<Starts>,
}

impl Retirement {
    pub fn new() -> Self {
        Self {
            readers: Budget::new(1).into(),
            turn: Budget::new(1),
            recycled: RefCell::default(),
            reused: Cell::new(0),
            shedding: Shedding::default(),
            has_reserve: Cell::new(false),
            reserved_starts: RefCell::default(),
        }
    }

    /// Keeps the files of the segments that are listed now, for as long as it is held.
    pub fn hold(&self) -> Permit {
        self.readers.borrow().overdraw(1)
    }

    pub fn take_recycled(&self) -> Option<FileNumber> {
        let (number, _) = self.recycled.borrow_mut().pop_back()?;
        self.reused.set(self.reused.get() + 1);
        Some(number)
    }
}

impl Log {
    /// Retires segments in which a survey found nothing live.
    pub async fn retire_dead(
        &self,
        segments: &[FileNumber],
        is_deleted: impl Fn(ReplicaId) -> bool,
    ) -> Result<(), StorageError> {
        let reserved_starts = &self.0.retirement.reserved_starts;
        let forget = |manifest: &mut Manifest| {
            raise_starts(manifest, &reserved_starts.borrow());
            manifest.compactions.retain(|replica, _| !is_deleted(*replica));
            manifest.starts.retain(|replica, _| !is_deleted(*replica));
        };
        match self.retire(segments, &forget).await {
            // Even a manifest needs room. Nobody reads a dead segment, so it can go first.
            Err(error) if error.is_shortage() => {
                for &segment in segments {
                    let path = self.0.catalog.path(FileKind::Segment, segment);
                    if self.0.catalog.manifest().segments.contains_key(&segment) {
                        self.0.io.open(&path, Access::Create).await.at(&path)?;
                    }
                }
                self.retire(segments, &forget).await?;
            }
            outcome => outcome?,
        }
        reserved_starts.take();
        Ok(())
    }

    /// Unlists `segments` together with `change`, and frees their files.
    pub(super) async fn retire(
        &self,
        segments: &[FileNumber],
        change: &impl Fn(&mut Manifest),
    ) -> Result<(), StorageError> {
        let (catalog, retirement) = (&self.0.catalog, &self.0.retirement);
        let _turn = retirement.turn.acquire(1).await;
        // Another job may have retired some, whose files are not ours to touch any more.
        let segments = catalog.begin_retiring(segments);
        let committed = catalog
            .commit(|manifest| {
                change(manifest);
                for segment in &segments {
                    manifest.segments.remove(segment);
                    manifest.void.remove(segment);
                }
            })
            .await;
        if committed.is_ok() {
            drop(retirement.readers.replace(Budget::new(1)).acquire(1).await);
        }
        catalog.end_retiring();
        committed?;
        for segment in segments {
            self.0.indexes.close(segment);
            catalog.discard(FileKind::Index, segment).await;
            if self.is_reusable(segment).await && retirement.recycled.borrow().len() < MAX_RECYCLED
            {
                retirement.recycled.borrow_mut().push_back((segment, self.0.io.now()));
            } else {
                self.shed(segment).await;
            }
        }
        self.0.files_changed.notify();
        Ok(())
    }

    async fn is_reusable(&self, segment: FileNumber) -> bool {
        let path = self.0.catalog.path(FileKind::Segment, segment);
        let length = self.0.io.open(&path, Access::Read).await.and_then(|file| file.length());
        length.is_ok_and(|length| length == self.0.config.segment_bytes as u64)
    }

    /// How many retired files were taken for new segments since the log was opened.
    pub fn recycled_segments(&self) -> u64 {
        self.0.retirement.reused.get()
    }

    /// Deletes the files that have waited this long to be reused. Without any patience, files are
    /// also deleted as fast as they can be.
    pub async fn release_recycled(&self, patience: Duration) {
        self.hurry_shedding(patience.is_zero());
        let waited = |(_, since): &mut (_, Moment)| self.0.io.now().since(*since) >= patience;
        while let Some((number, _)) =
            { self.0.retirement.recycled.borrow_mut().pop_front_if(waited) }
        {
            self.shed(number).await;
        }
    }
}
