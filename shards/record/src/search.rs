//! Finds a record by its time inside one stored batch.

use std::ops::ControlFlow;

use bytes::Bytes;

use crate::format::Origin;
use crate::scan::{Progress, Scan};
use crate::walk::Outline;
use crate::{BatchError, BatchHeader, Offset, Timestamp};

/// How far a [`TimeSearch`] has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Search {
    Pending,
    Found(Offset, Timestamp),
    Absent,
}

/// A search that pauses so that other work can run.
#[derive(Debug)]
pub struct TimeSearch {
    origin: Origin,
    target: Timestamp,
    from: Offset,
    /// `None` once the outcome is known.
    scan: Option<Scan>,
    outcome: Search,
}

impl TimeSearch {
    /// Looks for the first record at or after `from` whose timestamp is at least `target`.
    pub fn begin(batch: Bytes, target: Timestamp, from: Offset) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(&batch)?;
        let possible = header.record_count() > 0
            && header.max_timestamp() >= target
            && header.last_offset() >= from;
        // What it inflates to was bounded when it was stored.
        let scan = possible.then(|| Scan::new(&batch, &header, usize::MAX)).transpose()?;
        Ok(Self { origin: header.origin(), target, from, scan, outcome: Search::Absent })
    }

    /// Searches about `inflated_byte_budget` more bytes of records.
    pub fn advance(&mut self, inflated_byte_budget: usize) -> Result<Search, BatchError> {
        let Some(scan) = &mut self.scan else { return Ok(self.outcome) };
        let visit = |record: Outline| {
            let offset = self.origin.offset(record.offset_delta);
            let timestamp = self.origin.timestamp(record.timestamp_delta);
            Ok(match offset >= self.from && timestamp >= self.target {
                true => ControlFlow::Break(Search::Found(offset, timestamp)),
                false => ControlFlow::Continue(()),
            })
        };
        self.outcome = match scan.advance(inflated_byte_budget, visit)? {
            Progress::Pending => return Ok(Search::Pending),
            Progress::Stopped(found) => found,
            Progress::Ended => Search::Absent,
        };
        self.scan = None;
        Ok(self.outcome)
    }

    /// An upper estimate of the memory that the decoder holds now, which grows as it advances.
    pub fn memory_bytes(&self) -> usize {
        self.scan.as_ref().map_or(0, Scan::memory_bytes)
    }
}
