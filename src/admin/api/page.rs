//! The records of one response, taken from batches within a bound on memory.

use bytes::Bytes;
use ringmq_record::{BatchError, Candidate, Inflated, varint};

use crate::admin::model::{Header, Payload, Position, Record};
use crate::broker::filter::Filter;

/// About the most that a page holds, except that its last record is always whole.
pub(super) const PAGE_BYTES: usize = 1 << 20;
/// What a record, and each of its headers, takes besides its own bytes.
const ITEM_BYTES: usize = 96;
/// A stored header can have two bytes, so their number needs a bound of its own.
const MAX_HEADERS: usize = 10_000;

pub(super) struct Page {
    pub records: Vec<Record>,
    max_records: usize,
    bytes: usize,
    filter: Option<Filter>,
}

impl Page {
    pub fn new(max_records: usize) -> Self {
        Self { records: Vec::new(), max_records, bytes: 0, filter: None }
    }

    pub fn filtered(self, filter: Option<Filter>) -> Self {
        Self { filter, ..self }
    }

    /// As for RocketMQ's consumers, the key stands in for a missing `KEYS`.
    fn wants(&self, record: &Record) -> bool {
        let property = |name: &str| {
            let header = record.headers.iter().rfind(|it| it.key.0 == name.as_bytes());
            let value = header.and_then(|it| it.value.as_ref());
            str::from_utf8(&value.or(record.key.as_ref().filter(|_| name == "KEYS"))?.0).ok()
        };
        self.filter.as_ref().is_none_or(|filter| filter.matches(property))
    }

    pub fn is_full(&self) -> bool {
        self.records.len() >= self.max_records || self.bytes >= PAGE_BYTES
    }

    pub fn push(&mut self, record: Record) {
        self.bytes += cost(&record);
        self.records.push(record);
    }

    /// Copies the records from `position` on until the page is full, and moves it past them.
    pub fn fill(&mut self, batch: &Inflated, position: &mut Position) -> Result<(), BatchError> {
        let mut is_readable = true;
        batch.visit(|candidate, encoded| {
            if is_readable && candidate.offset.0 >= position.offset && !self.is_full() {
                match copy_record(position.partition, candidate, encoded) {
                    Some(record) => {
                        position.offset = record.offset + 1;
                        if self.wants(&record) {
                            self.push(record);
                        }
                    }
                    None => is_readable = false,
                }
            }
        })?;
        is_readable.then_some(()).ok_or(BatchError::Invalid("a record has over 10,000 headers"))
    }
}

/// About the memory that it takes.
pub(super) fn cost(record: &Record) -> usize {
    let length = |field: &Option<Payload>| field.as_ref().map_or(0, |payload| payload.0.len());
    let headers = record.headers.iter().map(|it| ITEM_BYTES + it.key.0.len() + length(&it.value));
    ITEM_BYTES + length(&record.key) + length(&record.value) + headers.sum::<usize>()
}

pub(super) fn shown_record(partition: i32, record: ringmq_record::Record) -> Record {
    let header =
        |(key, value): (_, Option<_>)| Header { key: Payload(key), value: value.map(Payload) };
    Record {
        partition,
        offset: record.offset.0,
        timestamp: record.timestamp.0,
        key: record.key.map(Payload),
        value: record.value.map(Payload),
        headers: record.headers.into_iter().map(header).collect(),
    }
}

/// The visitor has checked the framing, so only the number of headers can be refused.
fn copy_record(partition: i32, candidate: Candidate<'_>, mut encoded: &[u8]) -> Option<Record> {
    let rest = &mut encoded;
    let _length = varint::take_i32(rest)?;
    let _attributes = rest.split_off_first()?;
    let _deltas = (varint::take_i64(rest)?, varint::take_i32(rest)?);
    let (key, value) = (copy_field(rest)?, copy_field(rest)?);
    let count = usize::try_from(varint::take_i32(rest)?).ok().filter(|&it| it <= MAX_HEADERS)?;
    let header = |_| Some(Header { key: copy_field(rest)??, value: copy_field(rest)? });
    let headers = (0..count).map(header).collect::<Option<_>>()?;
    let (offset, timestamp) = (candidate.offset.0, candidate.time.0);
    Some(Record { partition, offset, timestamp, key, value, headers })
}

/// The inner `None` is a null field.
fn copy_field(rest: &mut &[u8]) -> Option<Option<Payload>> {
    let Ok(length) = usize::try_from(varint::take_i32(rest)?) else { return Some(None) };
    Some(Some(Payload(Bytes::copy_from_slice(rest.split_off(..length)?))))
}
