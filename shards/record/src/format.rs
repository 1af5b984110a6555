//! The header of a Kafka v2 record batch. All of its numbers are big-endian.

use crate::{BatchError, Codec, Offset, ProducerEpoch, ProducerId, ProducerStamp, Sequence};
use crate::{Term, Timestamp, crc32c};

/// The bytes before a batch's first record.
pub const BATCH_HEADER_BYTES: usize = 61;

/// Where each field starts.
mod at {
    pub const BASE_OFFSET: usize = 0;
    /// Counts the bytes from `LEADER_EPOCH` on.
    pub const LENGTH: usize = 8;
    pub const LEADER_EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    /// Covers the bytes from `ATTRIBUTES` on.
    pub const CRC: usize = 17;
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const BASE_TIMESTAMP: usize = 27;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const PRODUCER_ID: usize = 43;
    pub const PRODUCER_EPOCH: usize = 51;
    pub const FIRST_SEQUENCE: usize = 53;
    pub const RECORD_COUNT: usize = 57;
}

const MAGIC: u8 = 2;

// Every attribute lies in the low byte of the two.
const FLAGS: usize = at::ATTRIBUTES + 1;
const CODEC_MASK: u8 = 0x07;
const LOG_APPEND_TIME: u8 = 0x08;
const TRANSACTIONAL: u8 = 0x10;
const CONTROL: u8 = 0x20;

/// A view of one whole batch whose framing is sound. Its checksum and records are not examined.
#[derive(Clone, Copy, Debug)]
pub struct BatchHeader<'a> {
    head: &'a [u8; BATCH_HEADER_BYTES],
    batch: &'a [u8],
    codec: Codec,
}

impl<'a> BatchHeader<'a> {
    /// Views the batch at the front of `bytes`, which may go on after it.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BatchError> {
        match bytes.get(at::MAGIC) {
            Some(&MAGIC) => {}
            Some(&magic @ (0 | 1)) => return Err(BatchError::OldFormat(magic)),
            Some(_) => return Err(BatchError::Corrupt("its magic byte is unknown")),
            None => return Err(BatchError::Truncated),
        }
        let total = usize::try_from(i32::from_be_bytes(get(bytes, at::LENGTH)))
            .map(|length| at::LEADER_EPOCH + length)
            .ok()
            .filter(|&total| total >= BATCH_HEADER_BYTES)
            .ok_or(BatchError::Corrupt("its length is less than a header's"))?;
        let batch = bytes.get(..total).ok_or(BatchError::Truncated)?;
        let head = batch.first_chunk().ok_or(BatchError::Truncated)?;
        let codec = Codec::from_id(head[FLAGS] & CODEC_MASK)
            .ok_or(BatchError::Corrupt("its compression codec is unknown"))?;
        if i32::from_be_bytes(get(head, at::RECORD_COUNT)) < 0 {
            return Err(BatchError::Invalid("its record count is negative"));
        }
        if i32::from_be_bytes(get(head, at::LAST_OFFSET_DELTA)) < 0 {
            return Err(BatchError::Invalid("its last offset delta is negative"));
        }
        Ok(Self { head, batch, codec })
    }

    /// The whole batch, header included.
    pub fn bytes(&self) -> &'a [u8] {
        self.batch
    }

    /// The length of the whole batch.
    pub fn total_bytes(&self) -> usize {
        self.batch.len()
    }

    pub fn base_offset(&self) -> Offset {
        Offset(i64::from_be_bytes(get(self.head, at::BASE_OFFSET)))
    }

    pub fn last_offset_delta(&self) -> u32 {
        u32::from_be_bytes(get(self.head, at::LAST_OFFSET_DELTA))
    }

    /// The last offset that the batch spans, even if compaction has removed that record.
    pub fn last_offset(&self) -> Offset {
        Offset(self.base_offset().0.saturating_add(self.last_offset_delta().into()))
    }

    /// `None` where a producer left it unknown.
    pub fn leader_epoch(&self) -> Option<Term> {
        u64::try_from(i32::from_be_bytes(get(self.head, at::LEADER_EPOCH))).ok().map(Term)
    }

    pub fn codec(&self) -> Codec {
        self.codec
    }

    pub fn record_count(&self) -> u32 {
        u32::from_be_bytes(get(self.head, at::RECORD_COUNT))
    }

    /// What the records' timestamp deltas count from.
    pub fn base_timestamp(&self) -> Timestamp {
        Timestamp(i64::from_be_bytes(get(self.head, at::BASE_TIMESTAMP)))
    }

    pub fn max_timestamp(&self) -> Timestamp {
        Timestamp(i64::from_be_bytes(get(self.head, at::MAX_TIMESTAMP)))
    }

    /// `None` unless the producer is idempotent.
    pub fn producer(&self) -> Option<ProducerStamp> {
        let id = i64::from_be_bytes(get(self.head, at::PRODUCER_ID));
        (id >= 0).then(|| ProducerStamp {
            id: ProducerId(id),
            epoch: ProducerEpoch(i16::from_be_bytes(get(self.head, at::PRODUCER_EPOCH))),
            first_sequence: Sequence(i32::from_be_bytes(get(self.head, at::FIRST_SEQUENCE))),
        })
    }

    /// Whether the maximum timestamp stands for every record's.
    pub fn is_log_append_time(&self) -> bool {
        self.head[FLAGS] & LOG_APPEND_TIME != 0
    }

    pub fn is_transactional(&self) -> bool {
        self.head[FLAGS] & TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.head[FLAGS] & CONTROL != 0
    }

    /// Reads the whole batch to compare it with its checksum.
    pub fn crc_matches(&self) -> bool {
        crc32c(&self.batch[at::ATTRIBUTES..]) == u32::from_be_bytes(get(self.head, at::CRC))
    }

    pub(crate) fn verify_crc(&self) -> Result<(), BatchError> {
        self.crc_matches().then_some(()).ok_or(BatchError::Corrupt("its CRC does not match"))
    }

    /// The records, still compressed.
    pub(crate) fn payload(&self) -> &'a [u8] {
        &self.batch[BATCH_HEADER_BYTES..]
    }

    pub(crate) fn origin(&self) -> Origin {
        Origin {
            offset: self.base_offset(),
            timestamp: self.base_timestamp(),
            append_time: self.is_log_append_time().then(|| self.max_timestamp()),
        }
    }
}

/// Turns a record's deltas into what a consumer sees, wrapping as consumers do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin {
    offset: Offset,
    timestamp: Timestamp,
    append_time: Option<Timestamp>,
}

impl Origin {
    pub fn offset(&self, delta: i32) -> Offset {
        Offset(self.offset.0.wrapping_add(delta.into()))
    }

    pub fn timestamp(&self, delta: i64) -> Timestamp {
        self.append_time.unwrap_or(Timestamp(self.timestamp.0.wrapping_add(delta)))
    }
}

/// Iterates over batches laid end to end. The first error ends it; a trailing partial batch is
/// [`BatchError::Truncated`].
pub fn split(bytes: &[u8]) -> Split<'_> {
    Split { rest: bytes, failed: false }
}

/// See [`split`].
#[derive(Clone, Debug)]
pub struct Split<'a> {
    rest: &'a [u8],
    failed: bool,
}

impl<'a> Split<'a> {
    /// What follows the last whole batch returned.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }
}

impl<'a> Iterator for Split<'a> {
    type Item = Result<BatchHeader<'a>, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.failed || self.rest.is_empty() {
            return None;
        }
        let parsed = BatchHeader::parse(self.rest);
        match &parsed {
            Ok(header) => self.rest = &self.rest[header.total_bytes()..],
            Err(_) => self.failed = true,
        }
        Some(parsed)
    }
}

/// Writes the two fields that the broker assigns, which lie outside the CRC. A term beyond Kafka's
/// 31 bits is written as the greatest epoch.
///
/// # Panics
/// If `batch` is shorter than those fields' 16 bytes.
#[inline]
pub fn place(batch: &mut [u8], base_offset: Offset, leader_epoch: Term) {
    let epoch = i32::try_from(leader_epoch.0).unwrap_or(i32::MAX);
    set(batch, at::BASE_OFFSET, base_offset.0.to_be_bytes());
    set(batch, at::LEADER_EPOCH, epoch.to_be_bytes());
}

/// The header of a batch as a producer sends it.
pub(crate) struct NewHeader {
    pub codec: Codec,
    pub record_count: i32,
    pub base_timestamp: Timestamp,
    pub max_timestamp: Timestamp,
    pub producer: Option<ProducerStamp>,
    pub is_transactional: bool,
}

impl NewHeader {
    /// Fills the zeroed room in front of `batch`'s records.
    pub fn write(&self, batch: &mut [u8]) {
        let length = i32::try_from(batch.len() - at::LEADER_EPOCH).expect("a batch is under 2 GiB");
        let (id, epoch, sequence) = self
            .producer
            .map_or((-1, -1, -1), |stamp| (stamp.id.0, stamp.epoch.0, stamp.first_sequence.0));
        set(batch, at::LENGTH, length.to_be_bytes());
        set(batch, at::LEADER_EPOCH, (-1_i32).to_be_bytes());
        batch[at::MAGIC] = MAGIC;
        batch[FLAGS] = self.codec as u8 | if self.is_transactional { TRANSACTIONAL } else { 0 };
        set(batch, at::LAST_OFFSET_DELTA, (self.record_count - 1).max(0).to_be_bytes());
        set(batch, at::BASE_TIMESTAMP, self.base_timestamp.0.to_be_bytes());
        set(batch, at::PRODUCER_ID, id.to_be_bytes());
        set(batch, at::PRODUCER_EPOCH, epoch.to_be_bytes());
        set(batch, at::FIRST_SEQUENCE, sequence.to_be_bytes());
        set(batch, at::RECORD_COUNT, self.record_count.to_be_bytes());
        stamp_time(batch, self.max_timestamp, false);
    }
}

pub(crate) fn flag_as_marker(batch: &mut [u8]) {
    batch[FLAGS] |= TRANSACTIONAL | CONTROL;
    renew_crc(batch);
}

/// Corrects the header of a batch from which records were removed.
pub(crate) fn shrink(batch: &mut [u8], codec: Codec, records: u32, max_timestamp: Timestamp) {
    set(batch, at::LENGTH, ((batch.len() - at::LEADER_EPOCH) as u32).to_be_bytes());
    batch[FLAGS] = batch[FLAGS] & !CODEC_MASK | codec as u8;
    set(batch, at::RECORD_COUNT, records.to_be_bytes());
    stamp_time(batch, max_timestamp, false);
}

/// Sets the maximum timestamp, and the flag if it is the broker's, and renews the CRC.
pub(crate) fn stamp_time(batch: &mut [u8], max_timestamp: Timestamp, log_append_time: bool) {
    if log_append_time {
        batch[FLAGS] |= LOG_APPEND_TIME;
    }
    set(batch, at::MAX_TIMESTAMP, max_timestamp.0.to_be_bytes());
    renew_crc(batch);
}

fn renew_crc(batch: &mut [u8]) {
    let crc = crc32c(&batch[at::ATTRIBUTES..]);
    set(batch, at::CRC, crc.to_be_bytes());
}

#[inline]
fn get<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    let mut field = [0; N];
    field.copy_from_slice(&bytes[at..at + N]);
    field
}

#[inline]
fn set<const N: usize>(bytes: &mut [u8], at: usize, field: [u8; N]) {
    bytes[at..at + N].copy_from_slice(&field);
}
