//! Reads the keys of a replica's records, without stalling the shard.

use std::cell::Cell;
use std::ops::Range;

use bytes::Bytes;
use futures_lite::future::yield_now;
use ringmq_io::sync::{Budget, Permit};
use ringmq_log::{Read, Unreadable};
use ringmq_record::{BatchError, BatchHeader, Codec, KeyScan, Keyed, Offset, ReplicaId};

use super::KeyError;
use crate::Store;

pub(super) const READ_BYTES: usize = 512 << 10;
/// What is inflated or walked in one step.
const SLICE_BYTES: usize = 256 << 10;
/// Other tasks run after about this much work. Values are not looked at, so a turn covers several
/// megabytes of uncompressed batches, which lets the index keep up with a busy shard.
const TURN_NANOS: usize = 500_000;
const RECORD_NANOS: usize = 64;
const READ_NANOS: usize = 5_000;

/// The keyed records of a few batches, but for markers and what was aborted.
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
    work_nanos: &'a Cell<usize>,
}

impl Store {
    /// Reads the first batch with offsets in `range`, and more up to `max_bytes`.
    pub(super) async fn read_keys<'a>(
        &'a self,
        replica: ReplicaId,
        range: Range<Offset>,
        (max_bytes, kept_bytes): (usize, usize),
        decoder: &'a Budget,
    ) -> Result<KeyReader<'a>, KeyError> {
        let read = async |Range { start: from, end }| {
            let read = Read { replica, from, end, max_bytes, whole_first_batch: true };
            let mut batches = self.log().read(read).await?;
            batches.parts = self.aborts(replica, from..batches.next).await?.strip(batches.parts);
            if batches.next > from { Ok((from, batches)) } else { Err(Unreadable(from)) }
        };
        let (offsets, bytes, parts) = match self.above_start(replica, range.clone(), read).await? {
            Some((from, read)) => (from..read.next.min(range.end), read.bytes, read.parts),
            None => (range.end..range.end, 0, Vec::new()),
        };
        let (parts, part) = (parts.into_iter(), Bytes::new());
        let (paused, turn, work_nanos) = (None, None, &self.keys().work_nanos);
        work_nanos.update(|nanos| nanos + READ_NANOS);
        Ok(KeyReader { offsets, bytes, parts, part, kept_bytes, paused, decoder, turn, work_nanos })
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
        let mut walked = 0;
        while walked < SLICE_BYTES {
            if self.work_nanos.get() >= TURN_NANOS {
                self.work_nanos.set(0);
                yield_now().await;
            }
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
            let finished = scan.advance(SLICE_BYTES, |record| {
                if self.offsets.contains(&record.offset) { visit(record) } else { Ok(()) }
            })?;
            let records = header.record_count() as usize / bytes.div_ceil(SLICE_BYTES);
            let touched =
                if is_compressed { scan.last_step_bytes() } else { scan.last_step_bytes() / 8 };
            self.work_nanos.update(|nanos| nanos + touched + records * RECORD_NANOS);
            walked += scan.last_step_bytes();
            if !finished {
                self.pause(scan, is_compressed).await;
                break;
            }
            (self.part, self.turn) = (self.part.slice(bytes..), None);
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
