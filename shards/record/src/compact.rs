//! Removing records from a stored batch. Those that stay keep their offsets and their bytes.

use bytes::Bytes;

use crate::builder::compress;
use crate::decode::inflate;
use crate::format::shrink;
use crate::walk::take_record;
use crate::{BATCH_HEADER_BYTES, BatchError, BatchHeader, Codec, Offset, Timestamp};

/// What compaction needs to know of a record.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    pub offset: Offset,
    pub time: Timestamp,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub is_tombstone: bool,
}

/// A batch with its records decompressed.
pub struct Inflated {
    batch: Bytes,
    records: Bytes,
}

/// What is left of a batch. It still spans the same offsets, even without records.
pub struct Retained {
    pub batch: Bytes,
    /// `None` if no record is left.
    pub max_time: Option<Timestamp>,
}

impl Inflated {
    pub fn new(batch: &Bytes, max_decompressed_bytes: usize) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(batch)?;
        let payload = batch.slice_ref(header.payload());
        let records = inflate(header.codec(), payload, max_decompressed_bytes)?;
        Ok(Self { batch: batch.clone(), records })
    }

    pub fn inflated_bytes(&self) -> usize {
        self.records.len()
    }

    /// A part of what [`Self::visit`] shows, without a copy.
    pub(crate) fn share(&self, part: &[u8]) -> Bytes {
        self.records.slice_ref(part)
    }

    /// Visits each record, with its encoded bytes.
    pub fn visit(&self, mut visit: impl FnMut(Candidate<'_>, &[u8])) -> Result<(), BatchError> {
        let origin = BatchHeader::parse(&self.batch)?.origin();
        let mut rest = &self.records[..];
        while !rest.is_empty() {
            let before = rest;
            let record = take_record(&mut rest, |_, _| {})?;
            let keyed = Candidate {
                offset: origin.offset(record.outline.offset_delta),
                time: origin.timestamp(record.outline.timestamp_delta),
                key: record.key,
                value: record.value,
                is_tombstone: record.value.is_none(),
            };
            visit(keyed, &before[..before.len() - rest.len()]);
        }
        Ok(())
    }

    /// The batch with the records that `keep` picks, in its own codec.
    pub fn retain(
        &self,
        mut keep: impl FnMut(Candidate<'_>) -> bool,
    ) -> Result<Retained, BatchError> {
        let header = BatchHeader::parse(&self.batch)?;
        let mut kept = Vec::with_capacity(BATCH_HEADER_BYTES + self.records.len());
        kept.extend_from_slice(&self.batch[..BATCH_HEADER_BYTES]);
        let (mut count, mut max_time) = (0, None);
        self.visit(|record, encoded| {
            if keep(record) {
                kept.extend_from_slice(encoded);
                (count, max_time) = (count + 1, max_time.max(Some(record.time)));
            }
        })?;
        if count == header.record_count() {
            return Ok(Retained { batch: self.batch.clone(), max_time });
        }
        let codec = if count == 0 { Codec::None } else { header.codec() };
        let mut batch = compress(codec, kept).expect("compressing into memory cannot fail");
        shrink(&mut batch, codec, count, max_time.unwrap_or(header.max_timestamp()));
        batch.shrink_to_fit();
        Ok(Retained { batch: batch.into(), max_time })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{BatchBuilder, records};

    #[test]
    fn records_that_stay_keep_their_offsets_in_every_codec() {
        for codec in [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
            let mut builder = BatchBuilder::new(codec);
            for time in [30, 10, 20, 40] {
                builder.push(Timestamp(time), Some(b"key"), Some(b"value"), &[(b"name", None)]);
            }
            let batch = builder.finish();
            let inflated = Inflated::new(&batch, usize::MAX).unwrap();

            let middle = inflated.retain(|record| (1..3).contains(&record.offset.0)).unwrap();
            assert_eq!(records(&middle.batch, 999).unwrap(), records(&batch, 999).unwrap()[1..3]);
            let header = BatchHeader::parse(&middle.batch).unwrap();
            assert_eq!((header.codec(), header.last_offset()), (codec, Offset(3)));
            assert_eq!(header.max_timestamp(), Timestamp(20));

            let empty = inflated.retain(|_| false).unwrap();
            assert_eq!((records(&empty.batch, 999).unwrap(), empty.max_time), (vec![], None));
            assert_eq!(BatchHeader::parse(&empty.batch).unwrap().last_offset(), Offset(3));
        }
    }
}
