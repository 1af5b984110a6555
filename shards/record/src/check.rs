//! Validates what a producer sent for one partition.

use std::convert::Infallible;
use std::ops::ControlFlow;

use bytes::Bytes;

use crate::format::{Origin, stamp_time};
use crate::scan::{Progress, Scan};
use crate::walk::{Outline, Walker};
use crate::{
    BatchError, BatchHeader, Codec, Inflated, ProducerStamp, Record, Role, Timestamp,
    TransactionNumber,
};

const KEY_IS_MISSING: BatchError =
    BatchError::Invalid("a compacted topic takes no record without a key");

/// What the topic and the request allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    /// The largest batch as sent, header included.
    pub max_batch_bytes: usize,
    /// The most that a compressed batch's records may inflate to.
    pub max_decompressed_bytes: usize,
    pub now: Timestamp,
    /// Whether `now` replaces the producer's timestamps.
    pub log_append_time: bool,
    /// How far a producer's timestamp may lie before `now`.
    pub timestamp_before_max_ms: i64,
    /// How far a producer's timestamp may lie after `now`.
    pub timestamp_after_max_ms: i64,
    /// Whether null keys are refused, as on a compacted topic.
    pub require_keys: bool,
    pub allow_zstd: bool,
}

impl Rules {
    /// For the node's own batches, to which no limit meant for clients applies.
    pub fn lenient(now: Timestamp) -> Self {
        Self {
            max_batch_bytes: usize::MAX,
            max_decompressed_bytes: usize::MAX,
            now,
            log_append_time: false,
            timestamp_before_max_ms: i64::MAX,
            timestamp_after_max_ms: i64::MAX,
            require_keys: false,
            allow_zstd: true,
        }
    }
}

/// One valid batch whose header tells the truth about its records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CheckedBatch {
    bytes: Bytes,
    record_count: u32,
    max_timestamp: Timestamp,
    producer: Option<ProducerStamp>,
    role: Role,
    asks_delay: bool,
}

impl CheckedBatch {
    /// Runs a whole [`Check`] without pausing.
    pub fn check(records: Bytes, rules: &Rules) -> Result<Self, BatchError> {
        match Check::begin(records, rules)? {
            Checked::Done(batch) => Ok(batch),
            Checked::Compressed(mut check) => loop {
                if let Some(batch) = check.advance(usize::MAX)? {
                    return Ok(batch);
                }
            },
        }
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }

    /// The number of offsets that the batch takes, which is at least 1.
    pub fn record_count(&self) -> u32 {
        self.record_count
    }

    pub fn max_timestamp(&self) -> Timestamp {
        self.max_timestamp
    }

    pub fn producer(&self) -> Option<ProducerStamp> {
        self.producer
    }

    /// A transactional batch has the number 0, which no partition takes, until it is given one.
    pub fn role(&self) -> Role {
        self.role
    }

    pub fn join(&mut self, transaction: TransactionNumber) {
        self.role = Role::Member(transaction);
    }

    /// Whether a record has a header that asks for a delay.
    pub fn asks_delay(&self) -> bool {
        self.asks_delay
    }

    /// The batch without the records that `take` takes, each of which it is given with its position. It
    /// spans the same offsets and sequences, as after compaction.
    pub fn without(
        &self,
        max_decompressed_bytes: usize,
        mut take: impl FnMut(u32, Record) -> Result<bool, BatchError>,
    ) -> Result<Self, BatchError> {
        let (inflated, mut taken) =
            (Inflated::new(&self.bytes, max_decompressed_bytes)?, Vec::new());
        let mut outcome = Ok(());
        inflated.visit(|_, encoded| {
            let record = outcome.and_then(|()| Record::unpack(&inflated.share(encoded)));
            outcome =
                record.and_then(|record| take(taken.len() as u32, record)).map(|it| taken.push(it));
        })?;
        outcome?;
        let mut taken = taken.into_iter();
        let left = inflated.retain(|_| taken.next() == Some(false))?;
        let max_timestamp = left.max_time.unwrap_or(self.max_timestamp);
        Ok(Self { bytes: left.batch, max_timestamp, asks_delay: false, ..*self })
    }
}

/// How far [`Check::begin`] got.
#[derive(Debug)]
pub enum Checked {
    Done(CheckedBatch),
    /// The header is valid; the records are still to be inflated.
    Compressed(Check),
}

/// The validation of a compressed batch, which pauses so that other work can run.
#[derive(Debug)]
pub struct Check(Box<Inflating>);

#[derive(Debug)]
struct Inflating {
    claimed: CheckedBatch,
    audit: Audit,
    scan: Scan,
}

impl Check {
    /// Checks that `records` is exactly one valid batch. An uncompressed one is finished at once,
    /// and is copied only if its header must change.
    pub fn begin(records: Bytes, rules: &Rules) -> Result<Checked, BatchError> {
        let header = BatchHeader::parse(&records)?;
        if header.total_bytes() != records.len() {
            return Err(BatchError::Invalid("a partition takes exactly one batch in a request"));
        }
        check_header(&header, rules)?;

        let (record_count, max_timestamp, producer) =
            (header.record_count(), header.max_timestamp(), header.producer());
        let role = if header.is_transactional() {
            Role::Member(TransactionNumber(0))
        } else {
            Role::Plain
        };
        let claim = |bytes: Bytes| CheckedBatch {
            bytes,
            record_count,
            max_timestamp,
            producer,
            role,
            asks_delay: false,
        };
        let mut audit = Audit::new(&header, rules);
        if header.codec() != Codec::None {
            let scan = Scan::new(&records, &header, rules.max_decompressed_bytes)?;
            let inflating = Inflating { claimed: claim(records), audit, scan };
            return Ok(Checked::Compressed(Self(Box::new(inflating))));
        }
        let mut walker = Walker::new(record_count);
        let mut payload = header.payload();
        while let Some(record) = walker.next(&mut payload)? {
            audit.admit(record)?;
        }
        walker.finish()?;
        Ok(Checked::Done(audit.correct(claim(records))))
    }

    /// Checks about `inflated_byte_budget` more bytes of records; `None` means that more remain.
    /// Decompression runs ahead of the budget by at most one block of the codec.
    pub fn advance(
        &mut self,
        inflated_byte_budget: usize,
    ) -> Result<Option<CheckedBatch>, BatchError> {
        let Inflating { claimed, audit, scan } = &mut *self.0;
        let visit = |record| audit.admit(record).map(ControlFlow::<Infallible>::Continue);
        Ok(match scan.advance(inflated_byte_budget, visit)? {
            Progress::Pending => None,
            Progress::Ended => Some(audit.correct(claimed.clone())),
        })
    }

    /// An upper estimate of the memory that the decoder holds now, which grows as it advances.
    pub fn memory_bytes(&self) -> usize {
        self.0.scan.memory_bytes()
    }
}

impl BatchError {
    /// Whether the batch's other records could be sent again without the one that caused this.
    pub fn is_of_one_record(self) -> bool {
        self == KEY_IS_MISSING || matches!(self, Self::TimestampOutOfRange { .. })
    }
}

/// Records by their positions in a batch, each with what is wrong with it.
pub type Culprits = Vec<(i32, BatchError)>;

/// A second pass over a refused batch, for all the records that are at fault.
#[derive(Debug)]
pub struct Blame {
    audit: Audit,
    scan: Scan,
    found: Culprits,
    most: usize,
}

impl Blame {
    pub fn begin(records: &Bytes, rules: &Rules, most: usize) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(records)?;
        let scan = Scan::new(records, &header, rules.max_decompressed_bytes)?;
        Ok(Self { audit: Audit::new(&header, rules), scan, found: Vec::new(), most })
    }

    /// As [`Check::advance`].
    pub fn advance(&mut self, inflated_byte_budget: usize) -> Result<Option<Culprits>, BatchError> {
        let Self { audit, scan, found, most } = self;
        let visit = |record: Outline| {
            let position = audit.next_offset_delta;
            match audit.admit(record) {
                _ if found.len() == *most => return Ok(ControlFlow::Break(())),
                Err(error) if error.is_of_one_record() => found.push((position, error)),
                other => other?,
            }
            Ok(ControlFlow::Continue(()))
        };
        Ok(match scan.advance(inflated_byte_budget, visit)? {
            Progress::Pending => None,
            Progress::Stopped(()) | Progress::Ended => Some(std::mem::take(found)),
        })
    }

    pub fn memory_bytes(&self) -> usize {
        self.scan.memory_bytes()
    }
}

fn check_header(header: &BatchHeader<'_>, rules: &Rules) -> Result<(), BatchError> {
    if header.codec() == Codec::Zstd && !rules.allow_zstd {
        return Err(BatchError::ZstdNotAllowed);
    }
    if header.total_bytes() > rules.max_batch_bytes {
        return Err(BatchError::TooLarge {
            bytes: header.total_bytes(),
            limit: rules.max_batch_bytes,
        });
    }
    header.verify_crc()?;
    if header.record_count() == 0 {
        return Err(BatchError::Invalid("it has no records"));
    }
    if header.record_count() != header.last_offset_delta() + 1 {
        return Err(BatchError::Invalid("its record count differs from its offset range"));
    }
    if header.is_control() {
        return Err(BatchError::Invalid("clients may not write control batches"));
    }
    if header.producer().is_some_and(|stamp| stamp.first_sequence.0 < 0 || stamp.epoch.0 < 0) {
        return Err(BatchError::Invalid("it has a producer id but a negative sequence or epoch"));
    }
    if header.is_transactional() && header.producer().is_none() {
        return Err(BatchError::Invalid("it is transactional, but has no producer id"));
    }
    if header.is_log_append_time() {
        return Err(BatchError::ClaimsLogAppendTime);
    }
    Ok(())
}

/// Applies the rules to each record, and learns the true maximum timestamp.
#[derive(Debug)]
struct Audit {
    origin: Origin,
    require_keys: bool,
    append_time: Option<Timestamp>,
    earliest: Timestamp,
    latest: Timestamp,
    next_offset_delta: i32,
    asks_delay: bool,
    max_timestamp: Timestamp,
}

impl Audit {
    fn new(header: &BatchHeader<'_>, rules: &Rules) -> Self {
        Self {
            origin: header.origin(),
            require_keys: rules.require_keys,
            append_time: rules.log_append_time.then_some(rules.now),
            earliest: Timestamp(rules.now.0.saturating_sub(rules.timestamp_before_max_ms)),
            latest: Timestamp(rules.now.0.saturating_add(rules.timestamp_after_max_ms)),
            next_offset_delta: 0,
            asks_delay: false,
            max_timestamp: Timestamp::NONE,
        }
    }

    #[inline]
    fn admit(&mut self, record: Outline) -> Result<(), BatchError> {
        if record.offset_delta != self.next_offset_delta {
            return Err(BatchError::Invalid("its offset deltas do not count up from 0"));
        }
        self.next_offset_delta += 1;
        self.asks_delay |= record.asks_delay;
        if self.require_keys && !record.has_key {
            return Err(KEY_IS_MISSING);
        }
        let timestamp = self.origin.timestamp(record.timestamp_delta);
        let Self { earliest, latest, .. } = *self;
        let exempt = self.append_time.is_some() || timestamp == Timestamp::NONE;
        if !exempt && !(earliest..=latest).contains(&timestamp) {
            return Err(BatchError::TimestampOutOfRange { timestamp, earliest, latest });
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        Ok(())
    }

    /// Makes the header's time agree with the records, or with the broker's clock.
    fn correct(&self, mut claimed: CheckedBatch) -> CheckedBatch {
        claimed.asks_delay = self.asks_delay;
        if self.append_time.is_none() && claimed.max_timestamp == self.max_timestamp {
            return claimed;
        }
        let max_timestamp = self.append_time.unwrap_or(self.max_timestamp);
        let mut bytes = claimed.bytes.to_vec();
        stamp_time(&mut bytes, max_timestamp, self.append_time.is_some());
        CheckedBatch { bytes: bytes.into(), max_timestamp, ..claimed }
    }
}
