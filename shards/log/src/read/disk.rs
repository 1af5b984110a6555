//! Reads entries that have left the tail cache: merged, in parallel, and checked.

use std::ops::Range;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use ringmq_io::{BLOCK, File, whole_blocks};
use ringmq_record::ReplicaId;

use super::Loaded;
use crate::error::{AtPath, StorageError};
use crate::format::{Extent, FileKind, FileNumber, Frame, Framing, Generation, Stage};
use crate::{Location, Log};

/// Reading this much between two entries costs about as much as another request.
const MAX_GAP_BYTES: usize = 4 * BLOCK;
const MAX_MERGED_BYTES: usize = 512 << 10;
/// Each has a descriptor for as long as it is being read.
const SEGMENTS_AT_ONCE: usize = 8;

/// One disk read, and the batches that it is for.
pub(crate) struct DiskRead {
    segment: FileNumber,
    bytes: Range<usize>,
    pub batches: Range<usize>,
}

impl DiskRead {
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Where one of its batches is among its `contents`, if it is intact.
    pub fn parse(
        &self,
        framing: &mut Framing,
        contents: &[u8],
        replica: ReplicaId,
        (extent, Location { position, .. }): (Extent, Location),
    ) -> Option<Range<usize>> {
        let start = position as usize - self.bytes.start;
        let whole = contents.get(start..)?;
        let parsed = framing.parse(whole, position).filter(|parsed| {
            matches!(parsed.frame, Frame::Entry(header) if header.replica == replica
                && header.body.extent() == Some(extent))
                && parsed.payload_is_intact(whole)
        })?;
        Some(start + parsed.header_bytes..start + parsed.total_bytes())
    }
}

/// Plans reads of at most `limit` bytes for the first of `batches`; always for one.
pub(crate) fn plan(batches: &[(Extent, Location)], limit: usize) -> Vec<DiskRead> {
    let (mut reads, mut total) = (Vec::<DiskRead>::new(), 0);
    for (at, (_, location)) in batches.iter().enumerate() {
        let start = location.position as usize / BLOCK * BLOCK;
        let end = whole_blocks(location.position as usize + location.length as usize);
        let merged = reads.last_mut().filter(|last| {
            last.segment == location.segment
                && (last.bytes.start..=last.bytes.end + MAX_GAP_BYTES).contains(&start)
                && (last.bytes.end..=last.bytes.start + MAX_MERGED_BYTES).contains(&end)
        });
        total += end - merged.as_ref().map_or(start, |last| last.bytes.end);
        match merged {
            _ if total > limit && at > 0 => break,
            Some(last) => (last.bytes.end, last.batches.end) = (end, at + 1),
            None => {
                let segment = location.segment;
                reads.push(DiskRead { segment, bytes: start..end, batches: at..at + 1 });
            }
        }
    }
    reads
}

impl Log {
    /// Reads the first of `batches`, and as many more as `limit` bytes of disk reads take in, up to
    /// one that is damaged. Also returns those bytes.
    pub(crate) async fn read_some(
        &self,
        replica: ReplicaId,
        batches: &[(Extent, Location)],
        limit: usize,
    ) -> (Vec<Loaded>, usize) {
        let reads = plan(batches, limit.min(self.0.reading.capacity() / 2));
        let bytes = reads.iter().map(DiskRead::size).sum();
        let _share = match reads.first().is_some_and(|read| self.is_sealed(read.segment)) {
            true => Some(self.0.slow_lane.memory.acquire(bytes).await),
            false => None,
        };
        let _memory = self.0.reading.acquire(bytes).await;
        (self.read_from_disk(replica, batches, &reads).await, bytes)
    }

    fn is_sealed(&self, segment: FileNumber) -> bool {
        self.0.catalog.segment(segment).is_ok_and(|it| matches!(it.stage, Stage::Sealed { .. }))
    }

    /// The planned batches, up to the first that is damaged or unreadable.
    pub(super) async fn read_from_disk(
        &self,
        replica: ReplicaId,
        batches: &[(Extent, Location)],
        reads: &[DiskRead],
    ) -> Vec<Loaded> {
        let by_segment = reads.chunk_by(|left, right| left.segment == right.segment);
        let contents = stream::iter(by_segment).map(|reads| self.read_segment(reads));
        let contents: Vec<_> = contents.buffered(SEGMENTS_AT_ONCE).concat().await;
        let mut loaded = Vec::with_capacity(batches.len());
        for (read, contents) in reads.iter().zip(contents) {
            let wanted = &batches[read.batches.clone()];
            if let Err(error) = contents.and_then(|contents| {
                self.check_entries(replica, wanted, read, contents, &mut loaded)
            }) {
                // A full disk may have taken a dead batch from under its reader.
                let last = batches[loaded.len()].0.last();
                if !self.0.is_dead.borrow()(replica, last) {
                    if error.is_loss() {
                        self.suspect(replica, last);
                    }
                    self.report(error);
                }
                break;
            }
        }
        loaded
    }

    /// Does `reads`, which are all of one segment. If that cannot be opened, only the first fails,
    /// and the others have no outcome.
    async fn read_segment(
        &self,
        reads: &[DiskRead],
    ) -> Vec<Result<(Framing, Bytes), StorageError>> {
        let (generation, file) = match self.open_to_read(reads[0].segment).await {
            Ok(opened) => opened,
            Err(error) => return vec![Err(error)],
        };
        let contents = join_all(reads.iter().map(|read| self.read_from(&file, read))).await;
        contents.into_iter().map(|bytes| Ok((Framing::new(generation), bytes?))).collect()
    }

    pub(super) async fn read_blocks(
        &self,
        read: &DiskRead,
    ) -> Result<(Framing, Bytes), StorageError> {
        let (generation, file) = self.open_to_read(read.segment).await?;
        Ok((Framing::new(generation), self.read_from(&file, read).await?))
    }

    pub(crate) async fn open_to_read(
        &self,
        segment: FileNumber,
    ) -> Result<(Generation, File), StorageError> {
        let generation = self.0.catalog.segment(segment)?.generation;
        Ok((generation, self.0.catalog.segment_file(segment).await?))
    }

    pub(crate) async fn read_from(
        &self,
        file: &File,
        read: &DiskRead,
    ) -> Result<Bytes, StorageError> {
        // Readers near the tail must not queue behind a backlog.
        let _turn = match self.is_sealed(read.segment) {
            true => Some(self.0.slow_lane.enter(read.size(), self.0.io.turn_began()).await),
            false => None,
        };
        match file.read(read.bytes.start as u64, read.size()).await {
            Ok(bytes) => Ok(bytes),
            Err(error) => Err(error).at(&self.0.catalog.path(FileKind::Segment, read.segment)),
        }
    }

    fn check_entries(
        &self,
        replica: ReplicaId,
        wanted: &[(Extent, Location)],
        read: &DiskRead,
        (mut framing, contents): (Framing, Bytes),
        loaded: &mut Vec<Loaded>,
    ) -> Result<(), StorageError> {
        for &(extent, location) in wanted {
            let Some(batch) = read.parse(&mut framing, &contents, replica, (extent, location))
            else {
                let Location { segment, position, .. } = location;
                let path = self.0.catalog.path(FileKind::Segment, segment);
                let found =
                    contents.get(position as usize - read.bytes.start..).unwrap_or_default();
                if let Some(newer) = framing.newer(found, position) {
                    return Err(StorageError::too_new(&path, newer));
                }
                let reason = format!(
                    "the batch at position {position} fails its checksum (replica {replica}, \
                     offsets {} to {})",
                    extent.first,
                    extent.end.0 - 1
                );
                return Err(StorageError::damaged(&path, reason));
            };
            loaded.push(Loaded { extent, batch: contents.slice(batch), held: read.size() });
        }
        Ok(())
    }
}
