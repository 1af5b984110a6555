//! Decodes a whole batch into records, for tools and tests.

use bytes::Bytes;

use crate::inflate::Inflater;
use crate::walk::take_record;
use crate::{BatchError, BatchHeader, Codec, Offset, Timestamp};

/// A record as a consumer sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(Bytes, Option<Bytes>)>,
}

/// Verifies and decodes the batch at the front of `batch`. Unlike a [`Check`](crate::Check), this
/// holds all of the records in memory and does not pause.
pub fn records(batch: &Bytes, max_decompressed_bytes: usize) -> Result<Vec<Record>, BatchError> {
    let header = BatchHeader::parse(batch)?;
    header.verify_crc()?;
    let origin = header.origin();
    let payload =
        inflate(header.codec(), batch.slice_ref(header.payload()), max_decompressed_bytes)?;
    let share = |field: &[u8]| payload.slice_ref(field);

    let mut records = Vec::new();
    let mut rest = &payload[..];
    while !rest.is_empty() {
        let mut headers = Vec::new();
        let record =
            take_record(&mut rest, |name, value| headers.push((share(name), value.map(share))))?;
        records.push(Record {
            offset: origin.offset(record.outline.offset_delta),
            timestamp: origin.timestamp(record.outline.timestamp_delta),
            key: record.key.map(share),
            value: record.value.map(share),
            headers,
        });
    }
    if records.len() != header.record_count() as usize {
        return Err(BatchError::Invalid("its record count differs from its records"));
    }
    Ok(records)
}

pub(crate) fn inflate(codec: Codec, payload: Bytes, limit: usize) -> Result<Bytes, BatchError> {
    if codec == Codec::None {
        return Ok(payload);
    }
    let mut inflater = Inflater::new(codec, payload, limit)?;
    let mut inflated = Vec::new();
    while inflater.refill()?.is_some() {
        inflated.extend_from_slice(inflater.chunk());
    }
    Ok(inflated.into())
}
