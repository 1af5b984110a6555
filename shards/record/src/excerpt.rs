//! Reads a batch's records from some offset on, in bounded memory and a budget of work at a time.

use bytes::Bytes;

use crate::builder::MAX_HEADERS;
use crate::format::Origin;
use crate::inflate::Inflater;
use crate::walk::take_record;
use crate::{BatchError, BatchHeader, Codec, Offset, Record, varint};

/// The most that is copied before the records in it are looked at.
const STEP_BYTES: usize = 32 << 10;
/// The least that a step of a decoder is charged, so that empty frames use up a budget too.
const MIN_STEP_COST: usize = 256;

/// Consecutive records of one batch, uncompressed.
#[derive(Debug)]
pub struct Excerpt {
    origin: Origin,
    records: Bytes,
    position: usize,
    previous: usize,
    /// The offset after those that it covers.
    pub end: Offset,
}

impl Excerpt {
    fn new(origin: Origin, records: Bytes, end: Offset) -> Self {
        Self { origin, records, position: 0, previous: 0, end }
    }

    /// All of a batch that is small and not compressed, without a copy.
    pub fn whole(batch: &Bytes) -> Result<Option<Self>, BatchError> {
        let header = BatchHeader::parse(batch)?;
        let is_plain = header.codec() == Codec::None && header.total_bytes() <= STEP_BYTES;
        let end = Offset(header.last_offset().0 + 1);
        Ok(is_plain.then(|| Self::new(header.origin(), batch.slice_ref(header.payload()), end)))
    }

    pub fn unread_bytes(&self) -> usize {
        self.records.len() - self.position
    }

    /// Headers beyond the 16,384th are left out.
    pub fn take_record(&mut self) -> Result<Option<Record>, BatchError> {
        let mut rest = &self.records[self.position..];
        if rest.is_empty() {
            return Ok(None);
        }
        let (share, mut headers) = (|field: &[u8]| self.records.slice_ref(field), Vec::new());
        let record = take_record(&mut rest, |name, value| {
            headers.extend((headers.len() < MAX_HEADERS).then(|| (share(name), value.map(share))));
        })?;
        let record = Record {
            offset: self.origin.offset(record.outline.offset_delta),
            timestamp: self.origin.timestamp(record.outline.timestamp_delta),
            key: record.key.map(share),
            value: record.value.map(share),
            headers,
        };
        (self.previous, self.position) = (self.position, self.records.len() - rest.len());
        Ok(Some(record))
    }

    /// Makes the record that was taken last the next again.
    pub fn step_back(&mut self) {
        self.position = self.previous;
    }

    /// Copies what is unread, and lets go of the buffer that it was in.
    pub fn detach(&mut self) {
        let unread = Bytes::copy_from_slice(&self.records[self.position..]);
        *self = Self::new(self.origin, unread, self.end);
    }
}

/// The making of an [`Excerpt`], which pauses so that other work can run.
pub struct Excerption {
    inflater: Inflater,
    origin: Origin,
    /// The first offset that is wanted and not yet found.
    next: Offset,
    end: Offset,
    enough_bytes: usize,
    buffer: Vec<u8>,
    /// How much of the buffer is whole records.
    whole_bytes: usize,
}

fn has_whole_record(mut bytes: &[u8]) -> bool {
    varint::take_i32(&mut bytes).is_some_and(|length| i64::from(length) <= bytes.len() as i64)
}

impl Excerption {
    /// Collects the records from `from` on, until the batch ends or they have `enough_bytes`.
    pub fn begin(batch: &Bytes, from: Offset, enough_bytes: usize) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(batch)?;
        Ok(Self {
            // What it inflates to was bounded when it was stored.
            inflater: Inflater::new(header.codec(), batch.slice_ref(header.payload()), usize::MAX)?,
            origin: header.origin(),
            next: from,
            end: Offset(header.last_offset().0 + 1),
            enough_bytes: enough_bytes.max(1),
            buffer: Vec::new(),
            whole_bytes: 0,
        })
    }

    /// Works through about `budget` more bytes, and gives the excerpt once it is complete.
    pub fn advance(&mut self, mut budget: usize) -> Result<Option<Excerpt>, BatchError> {
        while budget > 0 {
            let chunk = self.inflater.chunk();
            let length = chunk.len().min(STEP_BYTES);
            self.buffer.extend_from_slice(&chunk[..length]);
            self.inflater.consume(length);
            budget = budget.saturating_sub(length.max(MIN_STEP_COST));
            self.sift()?;
            if self.whole_bytes >= self.enough_bytes {
                return Ok(Some(self.finish(self.next)));
            }
            if length == 0 && self.inflater.refill()?.is_none() {
                if self.whole_bytes < self.buffer.len() {
                    return Err(BatchError::Invalid("its last record is cut short"));
                }
                return Ok(Some(self.finish(self.end)));
            }
        }
        Ok(None)
    }

    /// Counts the records that have become whole, and drops those that are too early.
    fn sift(&mut self) -> Result<(), BatchError> {
        let (mut rest, mut early_bytes) = (&self.buffer[self.whole_bytes..], 0);
        while has_whole_record(rest) {
            let record = take_record(&mut rest, |_, _| {})?;
            let offset = self.origin.offset(record.outline.offset_delta);
            self.whole_bytes = self.buffer.len() - rest.len();
            match offset < self.next {
                true => early_bytes = self.whole_bytes,
                false => self.next = Offset(offset.0 + 1),
            }
        }
        self.buffer.drain(..early_bytes);
        self.whole_bytes -= early_bytes;
        Ok(())
    }

    fn finish(&mut self, end: Offset) -> Excerpt {
        self.buffer.truncate(self.whole_bytes);
        Excerpt::new(self.origin, std::mem::take(&mut self.buffer).into(), end)
    }

    /// An upper estimate of the memory that it holds now.
    pub fn memory_bytes(&self) -> usize {
        self.inflater.memory_bytes() + self.buffer.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{BatchBuilder, Timestamp, records};

    #[test]
    fn excerpts_add_up_to_the_batch_in_every_codec() {
        for codec in [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
            let mut builder = BatchBuilder::new(codec);
            for time in 0..400 {
                let value = vec![time as u8; if time == 77 { 100_000 } else { time * 3 }];
                builder.push(Timestamp(time as i64), None, Some(&value), &[(b"name", None)]);
            }
            let (batch, mut from, mut found, mut rounds) =
                (builder.finish(), Offset(5), Vec::<Record>::new(), 0);
            while from < Offset(400) {
                let mut job = Excerption::begin(&batch, from, 50_000).unwrap();
                let mut excerpt = (0..).find_map(|_| job.advance(1000).unwrap()).unwrap();
                excerpt.take_record().unwrap();
                excerpt.step_back();
                excerpt.detach();
                found.extend(std::iter::from_fn(|| excerpt.take_record().unwrap()));
                (from, rounds) = (excerpt.end, rounds + 1);
            }
            assert!(found == records(&batch, usize::MAX).unwrap()[5..], "{codec:?}");
            assert!(rounds > 2, "{codec:?} took {rounds} rounds");
        }
    }
}
