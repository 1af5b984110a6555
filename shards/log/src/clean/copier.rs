//! Writes copies of committed batches to new segments, which are born sealed and never replayed.

use std::cell::RefCell;
use std::time::Duration;

use bytes::Bytes;
use ringmq_io::{Access, File, Moment};
use ringmq_record::{RaftIndex, ReplicaId, Term, Timestamp};

use crate::error::{AtPath, StorageError};
use crate::format::{
    Body, Compaction, EntryHeader, Extent, FileKind, FileNumber, Manifest, SegmentRecord, Stage,
};
use crate::index::{NewDirectory, Recent};
use crate::write::{Action, Appender, Blank};
use crate::{Log, LogConfig, Urgency};

/// Short enough that a producer's write behind it on the disk does not wait long.
const WRITE_BYTES: usize = 256 << 10;

/// A write that extends its file delays other files' syncs, so space is allocated this far ahead.
const ALLOCATION_STEP: u64 = 4 << 20;

/// New segments in the making. End it with [`commit`](Self::commit) or
/// [`abandon`](Self::abandon), the only call left after an error.
pub struct Copier {
    log: Log,
    floor: FileNumber,
    appender: Appender,
    open: Option<(Blank, File)>,
    /// How much of the open file is allocated ahead of its writes.
    allocated: u64,
    rows: RefCell<Recent>,
    /// Every number that has files, until they are listed.
    numbers: Vec<FileNumber>,
    finished: Vec<(SegmentRecord, NewDirectory)>,
}

impl Log {
    pub fn copier(&self) -> Copier {
        let config =
            LogConfig { sync_interval: Duration::MAX, linger: Duration::ZERO, ..self.0.config };
        Copier {
            log: self.clone(),
            floor: self.0.catalog.new_number(),
            appender: Appender::new(config, self.0.io.pool().clone()),
            open: None,
            allocated: 0,

            rows: RefCell::default(),
            numbers: Vec::new(),
            finished: Vec::new(),
        }
    }

    /// How far a replica has been compacted.
    pub fn compaction(&self, replica: ReplicaId) -> Option<Compaction> {
        self.0.catalog.manifest().compactions.get(&replica).cloned()
    }
}

impl Copier {
    /// A number below those of its segments, and above those of all that were sealed before it.
    pub fn floor(&self) -> FileNumber {
        self.floor
    }

    /// A replica's batches must come in the order of their offsets.
    pub async fn push(
        &mut self,
        replica: ReplicaId,
        extent: Extent,
        batch: Bytes,
    ) -> Result<(), StorageError> {
        let (term, index, time) = (Term(0), RaftIndex(0), Timestamp(0));
        let header =
            EntryHeader { replica, term, index, committed: index, time, body: Body::Copy(extent) };
        self.appender.append(header, batch, Urgency::Deferred);

        if self.appender.queued_bytes() >= WRITE_BYTES.min(self.log.segment_bytes() / 4) {
            self.write_queue().await?;
        }
        Ok(())
    }

    /// Whether a whole segment waits to be committed.
    pub fn has_filled_segment(&self) -> bool {
        !self.finished.is_empty()
    }

    async fn write_queue(&mut self) -> Result<(), StorageError> {
        loop {
            if self.open.is_none() && !self.appender.is_drained() {
                self.begin_segment().await?;
            }
            // Time stands still here, so syncs come by volume and there are no idle markers.
            let (Some((blank, file)), Some(action)) =
                (&self.open, self.appender.next_action(Moment::default()))
            else {
                return Ok(());
            };
            let path = self.log.0.catalog.path(FileKind::Segment, blank.number);
            match action {
                Action::Write { position, data, sync, end, .. } => {
                    // A small copy needs none of this, and one that finds no room fails at its write.
                    let written = u64::from(end.position);
                    if written > self.allocated.max(ALLOCATION_STEP / 4) {
                        self.allocated = written + ALLOCATION_STEP;
                        let _ = file.allocate(self.allocated).await;
                    }
                    file.write(position.into(), data, sync).await.at(&path)?;
                    self.log.count_copied(u64::from(end.position - position));
                    self.appender.write_completed(end);
                }
                Action::Sync { covers } => {
                    file.sync().await.at(&path)?;
                    self.appender.sync_completed(covers);
                }
                Action::Closed { length, .. } => {
                    if self.allocated > 0 {
                        file.truncate(length.into()).await.at(&path)?;
                    }
                    self.seal(*blank, length).await?;
                }
            }
            while let Some(placed) = self.appender.take_durable() {
                let extent = placed.header.body.extent().expect("each entry is a copy");
                self.rows.get_mut().add(placed.header.replica, extent, placed.location);
            }
        }
    }

    async fn begin_segment(&mut self) -> Result<(), StorageError> {
        let (shared, number) = (&self.log.0, self.log.0.catalog.new_number());
        self.numbers.push(number);
        let path = shared.catalog.path(FileKind::Segment, number);
        let file = shared.io.open(&path, Access::Create).await.at(&path)?;
        let generation = shared.catalog.new_generation();
        let blank = Blank { number, generation, capacity: shared.config.segment_bytes };
        self.appender.begin_segment(blank);
        (self.open, self.allocated) = (Some((blank, file)), 0);
        Ok(())
    }

    async fn seal(&mut self, blank: Blank, length: u32) -> Result<(), StorageError> {
        let Blank { number, generation, .. } = blank;
        let spans = self.log.write_index(number, generation, &self.rows).await?;
        let batches = self.rows.get_mut().tally(number);
        self.rows.get_mut().forget(number);
        let record = SegmentRecord {
            generation,
            stage: Stage::Sealed { length, directory: number, batches },
        };
        self.finished.push((record, self.log.write_directory(number, &spans).await?));
        self.open = None;
        Ok(())
    }

    /// Ends the segment that is being written, so that the next batch starts another.
    pub(super) async fn end_segment(&mut self) -> Result<(), StorageError> {
        self.write_queue().await?;
        self.appender.close_segment();
        self.write_queue().await
    }

    /// Makes the copies count, at once with the end of `replaced` and the progress of
    /// `compactions`. The copier can then be used again.
    pub async fn commit(
        &mut self,
        replaced: &[FileNumber],
        compactions: &[(ReplicaId, Compaction)],
    ) -> Result<(), StorageError> {
        self.end_segment().await?;
        let change = |manifest: &mut Manifest| {
            for (record, directory) in &self.finished {
                manifest.segments.insert(directory.number, *record);
                directory.list(manifest, |_, _| false);
            }
            manifest.compactions.extend(compactions.iter().cloned());
            // What was read ahead could outlast the tombstones that delete it.
            self.log.0.ahead.forget(|replica| compactions.iter().any(|(id, _)| *id == replica));
        };
        self.log.retire(replaced, &change).await?;
        self.numbers.clear();
        self.finished.clear();
        Ok(())
    }

    /// Deletes what was not committed.
    pub async fn abandon(mut self) {
        self.open = None;
        for number in self.numbers {
            for kind in [FileKind::Segment, FileKind::Index, FileKind::Directory] {
                self.log.0.catalog.discard(kind, number).await;
            }
        }
    }
}
