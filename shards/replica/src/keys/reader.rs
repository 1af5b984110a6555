//! Reads the keys of a replica's records, without stalling the shard.

use std::ops::Range;

use bytes::Bytes;
use futures_lite::future::yield_now;
use ringmq_io::sync::{Budget, Permit};
use ringmq_log::{Read, Unreadable};
use ringmq_record::{BatchError, BatchHeader, Codec, KeyScan, Keyed, Offset, ReplicaId};

use super::KeyError;
use crate::Store;

/// What is read at once, and what is inflated before other tasks run.
pub(super) const SLICE_BYTES: usize = 256 << 10;

/// The keyed records of a few batches.
pub(super) struct KeyReader<'a> {
    /// The offsets that are visited. They may begin later than was asked, at the replica's start.
    pub offsets: Range<Offset>,
    pub bytes: usize,
    parts: std::vec::IntoIter<Bytes>,
    /// What is left of the current part, from the current batch on.
    part: Bytes,
    kept_bytes: usize,
    paused: Option<KeyScan>,
    /// Only one decompression a shard is ever paused: the one that holds this budget.
    decoder: &'a Budget,
    turn: Option<Permit>,
}

impl Store {
    /// Reads the first batch with offsets in `range`, and more up to `max_bytes`.
    pub(super) async fn read_keys<'a>(
        &self,
        replica: ReplicaId,
        range: Range<Offset>,
        (max_bytes, kept_bytes): (usize, usize),
        decoder: &'a Budget,
    ) -> Result<KeyReader<'a>, KeyError> {
        let read = async |Range { start: from, end }| {
            let read = Read { replica, from, end, max_bytes, whole_first_batch: true };
            let batches = self.log().read(read).await?;
            if batches.next > from { Ok((from, batches)) } else { Err(Unreadable(from)) }
        };
        let (offsets, bytes, parts) = match self.above_start(replica, range.clone(), read).await? {
            Some((from, read)) => (from..read.next.min(range.end), read.bytes, read.parts),
            None => (range.end..range.end, 0, Vec::new()),
        };
        let (parts, part) = (parts.into_iter(), Bytes::new());
        Ok(KeyReader { offsets, bytes, parts, part, kept_bytes, paused: None, decoder, turn: None })
    }

    /// Runs `read` on what the replica still has of `range`, if anything. Offsets that expire
    /// meanwhile are no error.
    pub(super) async fn above_start<T>(
        &self,
        replica: ReplicaId,
        range: Range<Offset>,
        read: impl AsyncFn(Range<Offset>) -> Result<T, Unreadable>,
    ) -> Result<Option<T>, KeyError> {
        let start = || self.status(replica).map(|now| now.start).ok_or(KeyError::UnknownReplica);
        loop {
            let from = range.start.max(start()?);
            if from >= range.end {
                return Ok(None);
            }
            match read(from..range.end).await {
                Err(Unreadable(offset)) if start()? > offset.max(from) => {}
                outcome => return Ok(Some(outcome?)),
            }
        }
    }
}

impl KeyReader<'_> {
    /// Visits the next slice of records, and says whether there may be more. Records are visited
    /// in order, but the first of a batch may be visited a second time.
    pub async fn advance(
        &mut self,
        mut visit: impl FnMut(Keyed<'_>) -> Result<(), BatchError>,
    ) -> Result<bool, BatchError> {
        yield_now().await;
        let mut budget = SLICE_BYTES;
        while budget > 0 {
            if self.part.is_empty() {
                let Some(part) = self.parts.next() else { return Ok(false) };
                self.part = part;
            }
            let header = BatchHeader::parse(&self.part)?;
            let (bytes, is_compressed) = (header.total_bytes(), header.codec() != Codec::None);
            let mut scan = match self.paused.take() {
                Some(scan) => scan,
                None => KeyScan::begin(&self.part, self.kept_bytes)?,
            };
            let mut inflated = 0;
            let finished = scan.advance(SLICE_BYTES, |record| {
                inflated += record.bytes;
                if self.offsets.contains(&record.offset) { visit(record) } else { Ok(()) }
            })?;
            if !finished {
                self.pause(scan, is_compressed).await;
                break;
            }
            (self.part, self.turn) = (self.part.slice(bytes..), None);
            // Records without keys are not counted, and may have inflated to a whole slice.
            let least = if is_compressed { SLICE_BYTES / 8 } else { bytes };
            budget = budget.saturating_sub(inflated.max(least));
        }
        Ok(true)
    }

    async fn pause(&mut self, scan: KeyScan, is_compressed: bool) {
        if is_compressed && self.turn.is_none() {
            self.turn = self.decoder.try_acquire(1);
            if self.turn.is_none() {
                drop(scan);
                self.turn = Some(self.decoder.acquire(1).await);
                return;
            }
        }
        self.paused = Some(scan);
    }
}
