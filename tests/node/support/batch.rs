//! Kafka's v2 record batches. This is apart from the broker's own codec, so that a mistake there
//! cannot cancel itself out, and so that it can write batches that are wrong.

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::fetch_response::PartitionData;
use ringmq_record::crc32c;

use super::{Codec, now_ms};

/// Where a batch's fields start.
pub mod at {
    pub const LENGTH: usize = 8;
    pub const LEADER_EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    pub const CRC: usize = 17;
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const RECORD_COUNT: usize = 57;
    pub const RECORDS: usize = 61;
}

// Bits of a batch's attributes.
pub const LOG_APPEND_TIME: i16 = 0x08;
pub const TRANSACTIONAL: i16 = 0x10;
pub const CONTROL: i16 = 0x20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub timestamp: i64,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(Bytes, Option<Bytes>)>,
}

impl Record {
    pub fn new(value: impl AsRef<[u8]>) -> Self {
        let value = Some(Bytes::copy_from_slice(value.as_ref()));
        Self { timestamp: now_ms(), value, ..Self::default() }
    }

    pub fn text(&self) -> String {
        String::from_utf8(self.value.as_deref().expect("a null value").to_vec()).unwrap()
    }

    fn encode(&self, out: &mut Vec<u8>, base_timestamp: i64, offset_delta: i64) {
        let mut body = vec![0];
        put_varint(&mut body, self.timestamp - base_timestamp);
        put_varint(&mut body, offset_delta);
        put_field(&mut body, self.key.as_deref());
        put_field(&mut body, self.value.as_deref());
        put_varint(&mut body, self.headers.len() as i64);
        for (name, value) in &self.headers {
            put_field(&mut body, Some(name));
            put_field(&mut body, value.as_deref());
        }
        put_field(out, Some(&body));
    }

    /// With its offset delta.
    fn decode(input: &mut Bytes, base_timestamp: i64) -> (i64, Self) {
        let body = &mut get_field(input).unwrap();
        body.advance(1);
        let timestamp = base_timestamp + get_varint(body);
        let offset_delta = get_varint(body);
        let (key, value) = (get_field(body), get_field(body));
        let count = get_varint(body);
        let headers = (0..count).map(|_| (get_field(body).unwrap(), get_field(body))).collect();
        (offset_delta, Self { timestamp, key, value, headers })
    }
}

/// A batch to produce.
#[derive(Clone, Debug)]
pub struct Batch {
    pub records: Vec<Record>,
    pub codec: Codec,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub first_sequence: i32,
}

impl Batch {
    pub fn new(records: Vec<Record>) -> Self {
        Self {
            records,
            codec: Codec::None,
            producer_id: -1,
            producer_epoch: -1,
            first_sequence: -1,
        }
    }

    pub fn of(values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        Self::new(values.into_iter().map(Record::new).collect())
    }

    /// One record with a value of this many bytes.
    pub fn filler(bytes: usize) -> Self {
        Self::of([vec![b'.'; bytes]])
    }

    /// One record for each timestamp.
    pub fn at(timestamps: impl IntoIterator<Item = i64>) -> Self {
        let record = |timestamp: i64| Record { timestamp, ..Record::new(timestamp.to_string()) };
        Self::new(timestamps.into_iter().map(record).collect())
    }

    pub fn compressed(self, codec: Codec) -> Self {
        Self { codec, ..self }
    }

    pub fn sent_by(self, producer_id: i64, producer_epoch: i16, first_sequence: i32) -> Self {
        Self { producer_id, producer_epoch, first_sequence, ..self }
    }

    pub fn encode(&self) -> Bytes {
        self.encode_around(&self.codec.compress(&self.plain_records(0..)))
    }

    /// The records before compression, with these offset deltas.
    pub fn plain_records(&self, offset_deltas: impl IntoIterator<Item = i64>) -> Vec<u8> {
        let mut plain = Vec::new();
        for (record, delta) in self.records.iter().zip(offset_deltas) {
            record.encode(&mut plain, self.records[0].timestamp, delta);
        }
        plain
    }

    /// This batch's header, with a correct length and checksum, in front of any bytes.
    pub fn encode_around(&self, payload: &[u8]) -> Bytes {
        let count = self.records.len() as i32;
        let timestamps = || self.records.iter().map(|record| record.timestamp);
        let mut out = Vec::new();
        out.put_i64(0);
        out.put_i32((at::RECORDS - at::LEADER_EPOCH + payload.len()) as i32);
        out.put_i32(-1);
        out.put_i8(2);
        out.put_u32(0);
        out.put_i16(self.codec as i16);
        out.put_i32(count - 1);
        out.put_i64(timestamps().next().unwrap_or(-1));
        out.put_i64(timestamps().max().unwrap_or(-1));
        out.put_i64(self.producer_id);
        out.put_i16(self.producer_epoch);
        out.put_i32(self.first_sequence);
        out.put_i32(count);
        out.put_slice(payload);
        seal(out)
    }

    /// Overwrites the field that starts at `position`, and keeps the checksum correct.
    pub fn forge(&self, position: usize, field: &[u8]) -> Bytes {
        let mut bytes = self.encode().to_vec();
        bytes[position..][..field.len()].copy_from_slice(field);
        seal(bytes)
    }
}

fn seal(mut batch: Vec<u8>) -> Bytes {
    let crc = crc32c(&batch[at::ATTRIBUTES..]);
    batch[at::CRC..at::ATTRIBUTES].copy_from_slice(&crc.to_be_bytes());
    batch.into()
}

/// A batch as Fetch returned it, with its checksum verified.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredBatch {
    pub base_offset: i64,
    pub leader_epoch: i32,
    pub attributes: i16,
    pub codec: Codec,
    pub max_timestamp: i64,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub first_sequence: i32,
    pub records: Vec<Record>,
    /// One for each record.
    pub offsets: Vec<i64>,
    /// Where a reader goes on.
    pub next_offset: i64,
}

impl StoredBatch {
    /// The whole batches, which must have a record at each of their offsets.
    pub fn all_in(data: &PartitionData) -> Vec<Self> {
        let batches = Self::all_with_gaps_in(data);
        for batch in &batches {
            assert!(batch.offsets.iter().copied().eq(batch.base_offset..batch.next_offset));
        }
        batches
    }

    /// The whole batches: the protocol lets a response end in part of one.
    pub fn all_with_gaps_in(data: &PartitionData) -> Vec<Self> {
        let mut rest = data.records.clone().unwrap_or_default();
        let mut batches = Vec::new();
        while rest.len() >= at::LEADER_EPOCH {
            let length = at::LEADER_EPOCH + (&rest[at::LENGTH..]).get_u32() as usize;
            if length > rest.len() {
                break;
            }
            batches.push(Self::decode(rest.split_to(length)));
        }
        batches
    }

    fn decode(mut bytes: Bytes) -> Self {
        let (base_offset, _length, leader_epoch) =
            (bytes.get_i64(), bytes.get_i32(), bytes.get_i32());
        assert_eq!(bytes.get_i8(), 2, "magic");
        assert_eq!(bytes.get_u32(), crc32c(&bytes), "checksum of the batch at {base_offset}");
        let (attributes, last_offset_delta) = (bytes.get_i16(), bytes.get_i32());
        let (base_timestamp, max_timestamp) = (bytes.get_i64(), bytes.get_i64());
        let (producer_id, producer_epoch) = (bytes.get_i64(), bytes.get_i16());
        let (first_sequence, count) = (bytes.get_i32(), bytes.get_i32());
        let codec = Codec::ALL[attributes as usize & 7];
        let mut plain = Bytes::from(codec.decompress(&bytes));
        let (offsets, records) = (0..count)
            .map(|_| Record::decode(&mut plain, base_timestamp))
            .map(|(delta, record)| (base_offset + delta, record))
            .unzip();
        assert!(plain.is_empty(), "bytes follow the last record");
        Self {
            base_offset,
            leader_epoch,
            attributes,
            codec,
            max_timestamp,
            producer_id,
            producer_epoch,
            first_sequence,
            records,
            offsets,
            next_offset: base_offset + i64::from(last_offset_delta) + 1,
        }
    }
}

pub fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut rest = ((value << 1) ^ (value >> 63)) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

fn get_varint(input: &mut Bytes) -> i64 {
    let (mut zigzag, mut shift) = (0, 0);
    loop {
        let byte = input.get_u8();
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64);
        }
        shift += 7;
    }
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_varint(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.extend(field.unwrap_or_default());
}

fn get_field(input: &mut Bytes) -> Option<Bytes> {
    usize::try_from(get_varint(input)).ok().map(|length| input.split_to(length))
}
