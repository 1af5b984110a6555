//! Writes batches as a producer would.

use std::io::{self, Write};
use std::mem;

use bytes::Bytes;
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};

use crate::codec::XERIAL_HEADER;
use crate::format::NewHeader;
use crate::walk::take_record;
use crate::{
    BATCH_HEADER_BYTES, BatchError, Codec, Offset, ProducerStamp, Record, Timestamp, varint,
};

/// What the Java client uses.
const XERIAL_BLOCK_BYTES: usize = 32 * 1024;

/// Collects records into one batch with base offset 0.
#[derive(Clone, Debug)]
pub struct BatchBuilder {
    codec: Codec,
    producer: Option<ProducerStamp>,
    is_transactional: bool,
    record_count: i32,
    base_timestamp: Timestamp,
    max_timestamp: Timestamp,
    /// Room for the header, then the uncompressed records.
    batch: Vec<u8>,
}

impl BatchBuilder {
    pub fn new(codec: Codec) -> Self {
        Self {
            codec,
            producer: None,
            is_transactional: false,
            record_count: 0,
            base_timestamp: Timestamp::NONE,
            max_timestamp: Timestamp::NONE,
            batch: vec![0; BATCH_HEADER_BYTES],
        }
    }

    /// Marks the batch as an idempotent producer's.
    pub fn producer(&mut self, stamp: ProducerStamp) -> &mut Self {
        self.producer = Some(stamp);
        self
    }

    /// Marks the batch as part of its producer's open transaction.
    pub fn transactional(&mut self) -> &mut Self {
        self.is_transactional = true;
        self
    }

    /// Appends a record.
    pub fn push(
        &mut self,
        timestamp: Timestamp,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&[u8], Option<&[u8]>)],
    ) -> &mut Self {
        if self.record_count == 0 {
            self.base_timestamp = timestamp;
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        let timestamp_delta = timestamp.0.wrapping_sub(self.base_timestamp.0);
        let header_bytes: usize =
            headers.iter().map(|&(name, value)| field_len(Some(name)) + field_len(value)).sum();
        let length = 1
            + varint::len_i64(timestamp_delta)
            + varint::len_i64(self.record_count.into())
            + field_len(key)
            + field_len(value)
            + varint::len_i64(headers.len() as i64)
            + header_bytes;

        let batch = &mut self.batch;
        batch.reserve(varint::MAX_BYTES_32 + length);
        varint::put_i64(batch, length as i64);
        batch.push(0); // Records have no attributes.
        varint::put_i64(batch, timestamp_delta);
        varint::put_i64(batch, self.record_count.into());
        put_field(batch, key);
        put_field(batch, value);
        varint::put_i64(batch, headers.len() as i64);
        for &(name, value) in headers {
            put_field(batch, Some(name));
            put_field(batch, value);
        }
        self.record_count += 1;
        self
    }

    /// Appends a record, at the next offset.
    pub fn push_record(&mut self, record: &Record) -> &mut Self {
        let headers: Vec<_> =
            record.headers.iter().map(|(name, value)| (&name[..], value.as_deref())).collect();
        self.push(record.timestamp, record.key.as_deref(), record.value.as_deref(), &headers)
    }

    /// Returns the batch, and leaves the builder as [`new`](Self::new) made it.
    ///
    /// # Panics
    /// If the batch reaches 2 GiB, which the format cannot express.
    pub fn finish(&mut self) -> Bytes {
        let Self {
            codec,
            producer,
            is_transactional,
            record_count,
            base_timestamp,
            max_timestamp,
            batch,
        } = mem::replace(self, Self::new(self.codec));
        let mut batch = compress(codec, batch).expect("compressing into memory cannot fail");
        NewHeader {
            codec,
            record_count,
            base_timestamp,
            max_timestamp,
            producer,
            is_transactional,
        }
        .write(&mut batch);
        batch.into()
    }
}

impl Record {
    /// Its key, value and headers, as a batch has them.
    pub fn pack(&self) -> Bytes {
        let mut builder = BatchBuilder::new(Codec::None);
        builder.push_record(self);
        Bytes::from(builder.batch).slice(BATCH_HEADER_BYTES..)
    }

    /// The reverse of [`Self::pack`]. It has no offset or time.
    pub fn unpack(packed: &Bytes) -> Result<Self, BatchError> {
        let (share, mut headers) = (|field: &[u8]| packed.slice_ref(field), Vec::new());
        let whole = take_record(&mut &packed[..], |name, value| {
            headers.extend((headers.len() <= MAX_HEADERS).then(|| (share(name), value.map(share))));
        })?;
        if headers.len() > MAX_HEADERS {
            return Err(BatchError::Invalid(
                "a record that is held, or is beside one, has over 16,384 headers",
            ));
        }
        let (key, value) = (whole.key.map(share), whole.value.map(share));
        Ok(Self { offset: Offset(0), timestamp: Timestamp::NONE, key, value, headers })
    }
}

/// The most headers of one record that are decoded, as each then takes 30 times its least size.
pub(crate) const MAX_HEADERS: usize = 16 << 10;

fn field_len(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| varint::len_i64(bytes.len() as i64) + bytes.len())
}

fn put_field(batch: &mut Vec<u8>, field: Option<&[u8]>) {
    varint::put_i64(batch, field.map_or(-1, |bytes| bytes.len() as i64));
    batch.extend_from_slice(field.unwrap_or_default());
}

/// Compresses what follows the room for the header.
pub(crate) fn compress(codec: Codec, batch: Vec<u8>) -> io::Result<Vec<u8>> {
    let (room, records) = batch.split_at(BATCH_HEADER_BYTES);
    match codec {
        Codec::None => Ok(batch),
        Codec::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(room.to_vec(), Default::default());
            encoder.write_all(records)?;
            encoder.finish()
        }
        Codec::Snappy => {
            let mut output = [room, XERIAL_HEADER].concat();
            let mut encoder = snap::raw::Encoder::new();
            for block in records.chunks(XERIAL_BLOCK_BYTES) {
                let block = encoder.compress_vec(block)?;
                output.extend_from_slice(&(block.len() as u32).to_be_bytes());
                output.extend_from_slice(&block);
            }
            Ok(output)
        }
        Codec::Lz4 => {
            let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
            let mut encoder = FrameEncoder::with_frame_info(frame, room.to_vec());
            encoder.write_all(records)?;
            Ok(encoder.finish()?)
        }
        Codec::Zstd => {
            Ok([room, &zstd::bulk::compress(records, zstd::DEFAULT_COMPRESSION_LEVEL)?].concat())
        }
    }
}
