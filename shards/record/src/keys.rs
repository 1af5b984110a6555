//! Visits the keys of a stored batch, a budget of work at a time and in bounded memory.

use bytes::Bytes;

use crate::format::Origin;
use crate::inflate::Inflater;
use crate::walk::{take_field, take_record};
use crate::{BatchError, BatchHeader, Offset, Record, Timestamp, varint};

const MALFORMED: BatchError = BatchError::Invalid("a record's fields disagree with its length");
/// The most that a record has before its key: its length, a byte, two deltas and the key's length.
const PREAMBLE_BYTES: usize = 1 + 4 * varint::MAX_BYTES;
/// The least that a step of a decoder is charged, so that empty frames use up a budget too.
const MIN_STEP_COST: usize = 256;
/// More than the key, or the headers, of a RocketMQ message can take.
const PROPERTIES_BYTES: usize = 48 << 10;

/// A record that has a key, or is a RocketMQ message with a unique key.
#[derive(Clone, Copy, Debug)]
pub struct Keyed<'a> {
    pub offset: Offset,
    pub timestamp: Timestamp,
    /// All of the key, or at least as much as the scan keeps.
    pub key_front: &'a [u8],
    pub key_bytes: usize,
    /// The size of the whole record, uncompressed.
    pub bytes: usize,
    front: &'a [u8],
    has_key: bool,
    aliases: Aliases<'a>,
}

/// What else finds a RocketMQ message, whose key is its header `KEYS`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Aliases<'a> {
    pub keys: Option<&'a [u8]>,
    unique_key: Option<&'a [u8]>,
    is_rocketmq: bool,
}

impl<'a> Aliases<'a> {
    pub fn note_header(&mut self, name: &[u8], value: Option<&'a [u8]>) {
        match name {
            b"KEYS" => self.keys = value,
            b"UNIQ_KEY" => self.unique_key = value,
            b"ringmq.rocketmq" => self.is_rocketmq = true,
            _ => {}
        }
    }

    /// Each word of its keys, and its unique key.
    pub fn iter(self) -> impl Iterator<Item = &'a [u8]> {
        let words = self.keys.unwrap_or_default().split(|byte| *byte == b' ');
        words.chain(self.unique_key).filter(move |alias| self.is_rocketmq && !alias.is_empty())
    }

    fn read(mut headers: &'a [u8]) -> Option<Self> {
        let mut aliases = Self::default();
        for _ in 0..varint::take_i32(&mut headers)? {
            aliases.note_header(take_field(&mut headers)??, take_field(&mut headers)?);
        }
        aliases.is_rocketmq.then_some(aliases)
    }
}

impl Keyed<'_> {
    /// Whether `key`, of which the scan keeps all, is its key or one of its aliases.
    pub fn answers_to(&self, key: &[u8]) -> bool {
        self.has_key && self.key_bytes == key.len() && self.key_front == key
            || self.aliases.iter().any(|alias| alias == key)
    }

    /// The record once under each name that finds it.
    pub fn under_each_key(self) -> impl Iterator<Item = Self> {
        let mut aliases: Vec<_> = self.aliases.iter().filter(|it| *it != self.key_front).collect();
        aliases.sort_unstable();
        aliases.dedup();
        let rename = move |key_front| Self { key_front, key_bytes: <[u8]>::len(key_front), ..self };
        self.has_key.then_some(self).into_iter().chain(aliases.into_iter().map(rename))
    }

    /// Copies the record, and takes the memory of the copy off `room`. That must be no more than
    /// the scan keeps. `None` if it does not fit.
    pub fn copy(&self, room: &mut usize) -> Result<Option<Record>, BatchError> {
        if self.bytes > self.front.len() {
            return Ok(None);
        }
        let mut memory = self.bytes;
        take_record(&mut { self.front }, |_, _| memory += size_of::<(Bytes, Option<Bytes>)>())?;
        let Some(left) = room.checked_sub(memory) else { return Ok(None) };
        *room = left;
        let (copy, mut headers) = (Bytes::copy_from_slice(self.front), Vec::new());
        let share = |field: &[u8]| copy.slice_ref(field);
        let whole = take_record(&mut &copy[..], |name, value| {
            headers.push((share(name), value.map(share)));
        })?;
        let (key, value) = (whole.key.map(share), whole.value.map(share));
        Ok(Some(Record { offset: self.offset, timestamp: self.timestamp, key, value, headers }))
    }
}

/// A pass over one batch that pauses so that other work can run.
pub struct KeyScan {
    inflater: Inflater,
    cutter: Cutter,
    last_step_bytes: usize,
}

impl KeyScan {
    /// Of each record, at least `kept_bytes` from the start of its key are shown.
    pub fn begin(batch: &Bytes, kept_bytes: usize) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(batch)?;
        let cutter = Cutter {
            origin: header.origin(),
            records_left: header.record_count(),
            kept_bytes: kept_bytes
                .max(PROPERTIES_BYTES)
                .saturating_add(PREAMBLE_BYTES + varint::MAX_BYTES),
            front: Vec::new(),
            back: Vec::new(),
            bytes_left: None,
        };
        // What it inflates to was bounded when it was stored.
        let payload = batch.slice_ref(header.payload());
        Ok(Self {
            inflater: Inflater::new(header.codec(), payload, usize::MAX)?,
            cutter,
            last_step_bytes: 0,
        })
    }

    /// Works through about `budget` bytes of records, and says whether the batch is finished.
    pub fn advance(
        &mut self,
        mut budget: usize,
        mut visit: impl FnMut(Keyed<'_>) -> Result<(), BatchError>,
    ) -> Result<bool, BatchError> {
        let granted = budget;
        while self.cutter.records_left > 0 && budget > 0 {
            let chunk = self.inflater.chunk();
            let allowed = chunk.len().min(budget);
            if allowed == 0 {
                let short = BatchError::Invalid("it holds fewer whole records than it counts");
                let read = self.inflater.refill()?.ok_or(short)?;
                let cost = read.max(MIN_STEP_COST).saturating_sub(self.inflater.chunk().len());
                budget = budget.saturating_sub(cost);
                continue;
            }
            self.cutter.feed(&chunk[..allowed], &mut visit)?;
            self.inflater.consume(allowed);
            budget -= allowed;
        }
        self.last_step_bytes = granted - budget;
        Ok(self.cutter.records_left == 0)
    }

    /// How much of its budget the last [`advance`](Self::advance) used.
    pub fn last_step_bytes(&self) -> usize {
        self.last_step_bytes
    }
}

/// Cuts chunks into records, copying only the ends of one that crosses chunks.
struct Cutter {
    origin: Origin,
    records_left: u32,
    kept_bytes: usize,
    front: Vec<u8>,
    back: Vec<u8>,
    /// Of the record in `front`, once its length is known.
    bytes_left: Option<usize>,
}

impl Cutter {
    fn feed(
        &mut self,
        mut chunk: &[u8],
        visit: &mut impl FnMut(Keyed<'_>) -> Result<(), BatchError>,
    ) -> Result<(), BatchError> {
        while !chunk.is_empty() && self.records_left > 0 {
            let whole = if self.front.is_empty() { record_bytes(chunk) } else { None };
            if let Some(record) = whole.and_then(|bytes| chunk.split_off(..bytes)) {
                parse(self.origin, record, record)
                    .ok_or(MALFORMED)?
                    .map(&mut *visit)
                    .transpose()?;
                self.records_left -= 1;
            } else if self.gather(&mut chunk)? {
                parse(self.origin, &self.front, &self.back)
                    .ok_or(MALFORMED)?
                    .map(&mut *visit)
                    .transpose()?;
                self.front.clear();
                self.back.clear();
                self.records_left -= 1;
            }
        }
        Ok(())
    }

    /// Takes some of the current record off `chunk`, and says whether that was its end.
    fn gather(&mut self, chunk: &mut &[u8]) -> Result<bool, BatchError> {
        let Some(left) = self.bytes_left else {
            self.front.extend(chunk.split_off_first());
            self.bytes_left = record_bytes(&self.front).map(|bytes| bytes - self.front.len());
            return if self.front.len() < varint::MAX_BYTES { Ok(false) } else { Err(MALFORMED) };
        };
        let taken = left.min(chunk.len());
        self.front.extend_from_slice(&chunk[..taken.min(self.kept_bytes - self.front.len())]);
        self.back
            .extend_from_slice(&chunk[left.saturating_sub(PROPERTIES_BYTES).min(taken)..taken]);
        *chunk = &chunk[taken..];
        self.bytes_left = Some(left - taken).filter(|&left| left > 0);
        Ok(self.bytes_left.is_none())
    }
}

/// The size of the record that begins with `front`, its length included.
fn record_bytes(front: &[u8]) -> Option<usize> {
    let mut rest = front;
    let body = usize::try_from(varint::take_i32(&mut rest)?).ok()?;
    Some(front.len() - rest.len() + body)
}

/// The outer `None` is a malformed record, the inner one without a key.
fn parse<'a>(origin: Origin, front: &'a [u8], back: &'a [u8]) -> Option<Option<Keyed<'a>>> {
    let (bytes, mut rest) = (record_bytes(front)?, front);
    varint::take_i32(&mut rest)?;
    rest.split_off_first()?;
    let timestamp = origin.timestamp(varint::take_i64(&mut rest)?);
    let offset = origin.offset(varint::take_i32(&mut rest)?);
    let key_bytes = usize::try_from(varint::take_i32(&mut rest)?).ok();
    let (has_key, key_bytes) = (key_bytes.is_some(), key_bytes.unwrap_or(0));
    let key_front = &rest[..key_bytes.min(rest.len())];
    let aliases = || {
        let mut rest = rest.get(key_bytes..).filter(|_| key_bytes <= PROPERTIES_BYTES)?;
        let value_bytes = usize::try_from(varint::take_i32(&mut rest)?).unwrap_or(0);
        let header_bytes = bytes.checked_sub(front.len() - rest.len() + value_bytes)?;
        let start =
            back.len().checked_sub(header_bytes).filter(|_| header_bytes <= PROPERTIES_BYTES)?;
        Aliases::read(&back[start..]).filter(|it| it.keys == has_key.then_some(key_front))
    };
    let aliases = aliases().unwrap_or_default();
    let keyed = Keyed { offset, timestamp, key_front, key_bytes, bytes, front, has_key, aliases };
    Some((has_key || aliases.unique_key.is_some()).then_some(keyed))
}
