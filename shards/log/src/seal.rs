//! Sealing: once a closed segment has an index and a checkpoint covers it, it is never replayed.

use ringmq_io::Access;

use crate::error::{AtPath, StorageError};
use crate::format::archive::Stored;
use crate::format::{
    Checkpoint, CheckpointRecord, FileKind, FileNumber, Manifest, ReplicaState, Stage,
};
use crate::{Log, mirrored};

/// Bounds the files that a start reads.
const MAX_CHECKPOINTS: usize = 16;

/// A closed segment that waits for [`Log::seal`].
#[must_use]
pub struct Closed {
    segment: FileNumber,
    /// Whether the checkpoint must hold every replica, not only those that changed.
    pub needs_all_replicas: bool,
}

impl Closed {
    pub fn segment(&self) -> FileNumber {
        self.segment
    }
}

impl Log {
    /// Waits for the oldest closed segment.
    pub async fn next_closed(&self) -> Closed {
        let segment =
            self.0.files_changed.until_some(|| self.0.closed.borrow().front().copied()).await;
        let needs_all_replicas = match self.0.catalog.manifest().checkpoints.split_first() {
            Some((full, changes)) => {
                self.0.checkpoint_is_damaged.get()
                    || changes.len() + 1 >= MAX_CHECKPOINTS
                    || changes.iter().map(|change| change.bytes).sum::<u64>() >= 2 * full.bytes
            }
            None => true,
        };
        Closed { segment, needs_all_replicas }
    }

    /// Seals a segment. Each of its batches that is still needed must have been published or
    /// carried on, and `replicas` must reflect all its entries. Waits for as long as the disk is full.
    pub async fn seal(&self, closed: Closed, replicas: Vec<ReplicaState>) {
        let Closed { segment, needs_all_replicas } = closed;
        let catalog = &self.0.catalog;
        let Stage::Closed { length } = catalog.manifest().segments[&segment].stage else {
            unreachable!("segment {segment} is sealed once")
        };
        let replaced = match needs_all_replicas {
            true => catalog.manifest().checkpoints.clone(),
            false => Vec::new(),
        };
        let checkpoint = Checkpoint { replicas }.encode();
        let number = catalog.new_number();
        let mut batches = self.0.indexes.recent.borrow().tally(segment);
        batches.is_scattered =
            self.0.indexes.recent.borrow().is_scattered(segment, length as usize);
        let void = self.0.indexes.recent.borrow().void(segment);
        self.0.first_unsealed.set(FileNumber(segment.0 + 1));
        let attempt = async || {
            // 1. The new files, each synced. A crash leaves them unlisted, to be deleted.
            let generation = catalog.segment(segment)?.generation;
            let spans = self.write_index(segment, generation, &self.0.indexes.recent).await?;
            let directory = self.write_directory(number, &spans).await?;
            let path = catalog.path(FileKind::Checkpoint, number);
            let bytes = mirrored::write(&self.0.io, &path, &checkpoint).await?;
            // 2. The manifest, which makes all three count at once.
            let change = |manifest: &mut Manifest| {
                manifest.set_stage(segment, Stage::Sealed { length, directory: number, batches });
                manifest.uncut.push(segment);
                if !void.is_empty() {
                    manifest.void.insert(segment, void.clone());
                }
                directory.list(manifest, |_, _| false);
                manifest.checkpoints.drain(..replaced.len());
                manifest.checkpoints.push(CheckpointRecord { number, bytes });
            };
            catalog.commit(change).await
        };
        self.persist(async || {
            let outcome = attempt().await;
            // The cleaner may need this room for the manifest that frees more.
            if outcome.is_err() {
                catalog.discard(FileKind::Index, segment).await;
                catalog.discard(FileKind::Directory, number).await;
                catalog.discard(FileKind::Checkpoint, number).await;
            }
            outcome
        })
        .await;
        self.0.indexes.recent.borrow_mut().forget(segment);
        self.0.checkpoint_is_damaged.set(false);

        // 3. What the old manifest still needed.
        for old in replaced {
            catalog.discard(FileKind::Checkpoint, old.number).await;
        }
        self.cut_sealed_segments().await;
        self.0.closed.borrow_mut().pop_front();
        self.0.files_changed.notify();
    }

    /// Gives back what sealed segments do not use, also after a crash or an error came between.
    pub(crate) async fn cut_sealed_segments(&self) {
        let catalog = &self.0.catalog;
        let uncut = catalog.manifest().uncut.clone();
        for segment in uncut {
            // The cleaner must not recycle the file while it is being cut.
            let _held = self.0.retirement.hold();
            let stage = catalog.manifest().segments.get(&segment).map(|record| record.stage);
            if let Some(Stage::Sealed { length, .. }) = stage
                && let Err(error) = self.release_unused_space(segment, length).await
                && !error.is_missing()
            {
                self.report(error);
                continue;
            }
            catalog.note(|manifest| manifest.uncut.retain(|number| *number != segment));
        }
    }

    async fn release_unused_space(
        &self,
        segment: FileNumber,
        length: u32,
    ) -> Result<(), StorageError> {
        let path = self.0.catalog.path(FileKind::Segment, segment);
        let file = self.0.io.open(&path, Access::Modify).await.at(&path)?;
        let (allocated, used) =
            (file.length().at(&path)?, ringmq_io::whole_blocks(length as usize));
        if used as u64 + allocated / 32 < allocated {
            file.truncate(used as u64).await.at(&path)?;
        }
        file.sync().await.at(&path)
    }
}
