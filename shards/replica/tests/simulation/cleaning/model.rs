//! Every record that was ever appended, in plain lists, and what the cleaner may do to each.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use ringmq_log::Batches;
use ringmq_record::{BatchHeader, CheckedBatch, Offset, Record, ReplicaId, Timestamp, records};
use ringmq_replica::{Policy, Status};

use crate::model::Counts;

/// At most what an entry adds to a batch.
pub const ENTRY_BYTES: u64 = 130;

#[derive(Default)]
pub struct Model {
    pub partitions: BTreeMap<ReplicaId, Partition>,
    pub counts: Counts,
    pub unanswered: usize,
    /// Orders the beginnings and ends of reads.
    events: u64,
    pub reads_may_fail: bool,
    /// Reads that began before this event may fail too.
    pub troubled_until: u64,
}

impl Model {
    pub fn count(&mut self, what: &'static str, times: u64) {
        *self.counts.entry(what).or_default() += times;
    }

    pub fn event(&mut self) -> u64 {
        self.events += 1;
        self.events
    }
}

pub struct Written {
    pub record: Record,
    appended: Timestamp,
    /// The event at which a reader first found it removed.
    gone: Option<u64>,
}

#[derive(Default)]
pub struct Partition {
    pub policy: Policy,
    /// These two hold whenever it is compacted.
    pub min_lag: Duration,
    pub delete_retention: Duration,
    /// Whether some batch may be too large to compact.
    pub may_keep_batches: bool,
    /// One for each offset.
    pub written: Vec<Written>,
    pub batches: Vec<(Range<Offset>, CheckedBatch)>,
    offsets_of: BTreeMap<Bytes, Vec<Offset>>,
    pub durable: Offset,
    /// The highest start that was seen or acknowledged.
    pub start: Offset,
    pub allowed_start: Offset,
    /// The end when compaction was last on.
    compactable: Offset,
    pub harmed: Vec<Range<Offset>>,
}

impl Partition {
    pub fn end(&self) -> Offset {
        Offset(self.written.len() as i64)
    }

    pub fn at(&self, offset: Offset) -> &Written {
        &self.written[offset.0 as usize]
    }

    pub fn batch_holding(&self, offset: Offset) -> &(Range<Offset>, CheckedBatch) {
        &self.batches[self.batches.partition_point(|(offsets, _)| offsets.end <= offset)]
    }

    pub fn append(&mut self, batch: CheckedBatch, now: Timestamp) {
        let first = self.end();
        for mut record in records(batch.bytes(), usize::MAX).unwrap() {
            record.offset = self.end();
            if let Some(key) = &record.key {
                self.offsets_of.entry(key.clone()).or_default().push(record.offset);
            }
            self.written.push(Written { record, appended: now, gone: None });
        }
        self.batches.push((first..self.end(), batch));
    }

    /// Forgets the tail that a crash took.
    pub fn recover(&mut self, end: Offset) {
        assert!((self.durable..=self.end()).contains(&end), "promise broken: it ends at {end}");
        self.written.truncate(end.0 as usize);
        self.batches.retain(|(offsets, _)| offsets.end <= end);
        self.offsets_of.values_mut().for_each(|offsets| offsets.retain(|offset| *offset < end));
        self.compactable = self.compactable.min(end);
        self.allowed_start = self.allowed_start.min(end);
    }

    /// Whether compaction may have removed this record.
    pub fn may_be_gone(&self, offset: Offset, now: Timestamp) -> bool {
        let Written { record, appended, .. } = self.at(offset);
        let is_compactable = |offset: Offset| {
            offset < self.compactable
                && (self.min_lag.is_zero()
                    || self.at(offset).record.timestamp < now.before(self.min_lag))
        };
        let Some(key) = record.key.as_ref().filter(|_| is_compactable(offset)) else {
            return false;
        };
        record.value.is_none() && appended.after(self.delete_retention) <= now
            || self.offsets_of[key].iter().any(|&later| later > offset && is_compactable(later))
    }

    /// Checks the offsets, after noting all that the policy allows by now.
    pub fn observe(&mut self, status: Status, now: Timestamp) {
        assert!(status.end >= self.durable && status.log_end == self.end());
        self.durable = status.end;
        if self.policy.compaction.is_some() {
            self.compactable = status.end;
        }
        if let Some(limit) = self.policy.retention_bytes {
            let mut left = 0;
            let mut committed = self.batches.iter().rev().filter(|(at, _)| at.end <= status.end);
            let enough = committed.find(|(_, batch)| {
                left += batch.bytes().len() as u64 + ENTRY_BYTES;
                left >= limit
            });
            self.allowed_start =
                self.allowed_start.max(enough.map_or(Offset(0), |(at, _)| at.start));
        }
        while let Some(retention) = self.policy.retention
            && self.allowed_start < status.end
            && (self.at(self.allowed_start).record.timestamp < now.before(retention)
                || self.may_be_gone(self.allowed_start, now))
        {
            self.allowed_start.0 += 1;
        }
        assert!(status.start >= self.start, "promise broken: the start fell to {}", status.start);
        assert!(status.start <= self.allowed_start, "the start rose too far: {}", status.start);
        self.start = status.start;
    }

    /// Checks a read from `from` that lasted for `events`, and returns its records.
    pub fn check_read(
        &mut self,
        from: Offset,
        read: &Batches,
        events: Range<u64>,
        now: Timestamp,
    ) -> Vec<Record> {
        let (mut rest, mut found) = (Bytes::from(read.parts.concat()), Vec::new());
        let mut client_next = None;
        while !rest.is_empty() {
            let batch = rest.split_to(BatchHeader::parse(&rest).unwrap().total_bytes());
            let header = BatchHeader::parse(&batch).unwrap();
            let (offsets, sent) = self.batch_holding(header.base_offset());
            assert!(header.crc_matches() && header.producer() == sent.producer());
            assert_eq!(header.base_offset()..header.last_offset().after(1), *offsets);
            assert!(client_next <= Some(offsets.start) && offsets.end > from, "out of order");
            client_next = Some(offsets.end);
            found.extend(records(&batch, usize::MAX).unwrap());
        }
        assert_eq!(client_next, Some(read.next), "a Kafka client would go on elsewhere");
        assert!(found.is_sorted_by(|left, right| left.offset < right.offset));
        found.retain(|record| record.offset >= from.max(self.start));
        for record in &found {
            let Written { record: sent, gone, .. } = self.at(record.offset);
            assert_eq!(record, sent);
            assert!(gone.is_none_or(|gone| gone > events.start), "{} came back", record.offset);
        }
        for offset in (from.max(self.start).0..read.next.0).map(Offset) {
            if found.binary_search_by_key(&offset, |record| record.offset).is_err() {
                assert!(self.may_be_gone(offset, now), "promise broken: {offset} is lost");
                self.note_gone(offset, events.end);
            }
        }
        found
    }

    /// A record takes the earlier ones of its key with it, or a deleted key would come back.
    fn note_gone(&mut self, offset: Offset, event: u64) {
        let Written { record, gone: None, .. } = self.at(offset) else { return };
        let is_last = |of_key: &[Offset]| of_key.last() == Some(&offset);
        let of_key = &self.offsets_of[record.key.as_ref().unwrap()];
        let takes_earlier = !self.may_keep_batches || is_last(of_key);
        for earlier in of_key.iter().filter(|at| **at == offset || takes_earlier && **at < offset) {
            self.written[earlier.0 as usize].gone.get_or_insert(event);
        }
    }
}
