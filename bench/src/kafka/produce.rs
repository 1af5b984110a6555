//! Produce requests, encoded once before the clock starts, and their responses.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::BytesMut;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use ringmq_record::crc32c;
use serde::{Deserialize, Serialize};

use super::cluster::{Leader, topic_name};
use super::records::random_batch;
use super::wire::{Frame, Reader, check};
use crate::workload::Shape;

const FIRST_FLEXIBLE: i16 = 9;
const TIMEOUT_MS: i32 = 30_000;
const MAX_PREPARED_BYTES: u64 = 1 << 30;
/// Extra frames that even out the load on partitions are worth this much memory.
const EVEN_LOAD_BYTES: u64 = 64 << 20;
/// Where a batch keeps its checksum, which covers everything after it.
const CHECKSUM: std::ops::Range<usize> = 17..21;
const STAMP_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Acks {
    All,
    #[value(name = "1")]
    #[serde(rename = "1")]
    Leader,
}

/// Requests that together cover the partitions of one leader.
pub struct ProduceFrames {
    frames: Vec<Frame>,
    version: i16,
    batch_bytes: usize,
    partitions_per_request: usize,
    pub records_per_request: u64,
}

impl ProduceFrames {
    pub fn prepare(topic: &str, leader: &Leader, shape: &Shape) -> Result<Self> {
        let version = leader.versions.pick::<ProduceRequest>(3..=12)?;
        Self::encode(topic, &leader.partitions, shape, version)
    }

    fn encode(topic: &str, partitions: &[i32], shape: &Shape, version: i16) -> Result<Self> {
        ensure!(
            shape.consumers == 0 || shape.size >= STAMP_BYTES as u64,
            "consumers need records of at least {STAMP_BYTES} bytes, to carry the send time"
        );
        ensure!(
            shape.consumers == 0 || shape.compression.is_none(),
            "consumers cannot read the send time from a compressed batch"
        );
        let width = partitions.len().min(shape.partitions_per_request as usize);
        let records_per_request = width as u64 * u64::from(shape.batch);
        // Record framing counts too, or a great many empty records would pass the limit.
        let record_bytes = shape.size.saturating_add(16 + u64::from(shape.key_size));
        let request_bytes = records_per_request.saturating_mul(record_bytes);
        let count = frame_count(partitions.len(), width, request_bytes);
        ensure!(
            request_bytes.saturating_mul(count as u64) <= MAX_PREPARED_BYTES,
            "one batch for every partition takes over 1 GiB; lower --size, --batch or --partitions"
        );
        let mut random = fastrand::Rng::new();
        let mut rotation = partitions.iter().cycle();
        let (mut frames, mut batch_bytes) = (Vec::new(), 0);
        for _ in 0..count {
            let batches = rotation.by_ref().take(width).map(|&index| {
                let batch = random_batch(shape, &mut random);
                batch_bytes = batch.len();
                PartitionProduceData::default().with_index(index).with_records(Some(batch))
            });
            let data = TopicProduceData::default()
                .with_name(topic_name(topic))
                .with_partition_data(batches.collect());
            let request = ProduceRequest::default()
                .with_acks(if shape.acks == Acks::All { -1 } else { 1 })
                .with_timeout_ms(TIMEOUT_MS)
                .with_topic_data(vec![data]);
            frames.push(Frame::encode(&request, version, &mut BytesMut::new())?);
        }
        Ok(Self {
            frames,
            version,
            batch_bytes,
            partitions_per_request: width,
            records_per_request,
        })
    }

    /// The request for a connection's `turn`th send.
    pub fn frame(&self, turn: usize) -> Frame {
        self.frames[turn % self.frames.len()].clone()
    }

    /// A copy of that request in which every batch carries `time`, for `read_stamp`.
    pub fn stamped_frame(&self, turn: usize, time: Duration) -> Frame {
        let Frame { head, body } = self.frame(turn);
        let mut body = body.to_vec();
        // The batches are equally long and come last. Each follows its partition's index and its
        // length; in flexible versions empty tags close each partition, the topic and the request.
        let (between, after) = if self.version >= FIRST_FLEXIBLE {
            (1 + 4 + (self.batch_bytes + 1).ilog2() as usize / 7 + 1, 3)
        } else {
            (4 + 4, 0)
        };
        for place in 0..self.partitions_per_request {
            let end = body.len() - after - place * (self.batch_bytes + between);
            write_stamp(&mut body[end - self.batch_bytes..end], time);
        }
        Frame { head, body: body.into() }
    }

    /// Fails unless `response` acknowledges every batch of request `correlation_id`.
    pub fn check_response(&self, response: &[u8], correlation_id: i32) -> Result<()> {
        let mut reader = Reader::open(response, self.version >= FIRST_FLEXIBLE, correlation_id)?;
        ensure!(reader.length()? == 1, "a Produce response does not name exactly one topic");
        reader.skip_string()?;
        let (answered, sent) = (reader.length()?, self.partitions_per_request);
        ensure!(answered == sent, "a Produce response answers {answered} of {sent} partitions");
        for _ in 0..answered {
            let partition = reader.i32()?;
            check(reader.i16()?).with_context(|| format!("producing to partition {partition}"))?;
            // Base offset, append time and, later, log start offset.
            reader.take(if self.version >= 5 { 24 } else { 16 })?;
            if self.version >= 8 {
                ensure!(reader.length()? == 0, "partition {partition} rejected records");
                reader.skip_string()?;
            }
            reader.skip_tags()?;
        }
        Ok(())
    }
}

/// How many requests of `width` partitions make a rotation: enough to end on the last partition,
/// if memory allows, and otherwise enough to reach every partition.
fn frame_count(partitions: usize, width: usize, request_bytes: u64) -> usize {
    let even = (1..=partitions).find(|count| (count * width).is_multiple_of(partitions));
    even.filter(|&count| request_bytes.saturating_mul(count as u64) <= EVEN_LOAD_BYTES)
        .unwrap_or(partitions.div_ceil(width))
}

/// The stamp ends the last record's value; only that record's count of headers follows it.
fn write_stamp(batch: &mut [u8], time: Duration) {
    let end = batch.len() - 1;
    batch[end - STAMP_BYTES..end].copy_from_slice(&(time.as_nanos() as u64).to_be_bytes());
    let checksum = crc32c(&batch[CHECKSUM.end..]);
    batch[CHECKSUM].copy_from_slice(&checksum.to_be_bytes());
}

pub(super) fn read_stamp(batch: &[u8]) -> Duration {
    let stamp = batch.split_last().and_then(|(_, rest)| rest.last_chunk());
    Duration::from_nanos(stamp.copied().map_or(0, u64::from_be_bytes))
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use kafka_protocol::messages::produce_response::{
        PartitionProduceResponse, TopicProduceResponse,
    };
    use kafka_protocol::messages::{ProduceResponse, RequestHeader};
    use kafka_protocol::protocol::{Decodable, HeaderVersion};
    use kafka_protocol::records::RecordBatchDecoder;

    use super::super::wire::encode_response;
    use super::*;
    use crate::workload::Workload;

    fn frames(size: u64, version: i16) -> ProduceFrames {
        let shape = Shape { size, batch: 2, partitions_per_request: 3, ..Workload::Tail.shape() };
        ProduceFrames::encode("topic", &[0, 1, 2, 3], &shape, version).unwrap()
    }

    #[test]
    fn stamped_requests_decode_with_valid_checksums() {
        let time = Duration::from_nanos(123_456_789);
        for (version, size) in (3..=12).flat_map(|v| [8, 25, 26, 27, 9000].map(|size| (v, size))) {
            let frame = frames(size, version).stamped_frame(1, time).numbered(7);
            let mut bytes = Bytes::from([&frame.head[4..], &frame.body].concat());
            assert_eq!(frame.head[..4], (bytes.len() as u32).to_be_bytes());
            let header = RequestHeader::decode(&mut bytes, ProduceRequest::header_version(version));
            assert_eq!(header.unwrap().correlation_id, 7);
            let request = ProduceRequest::decode(&mut bytes, version).unwrap();
            let partitions = &request.topic_data[0].partition_data;
            assert_eq!(partitions.iter().map(|data| data.index).collect::<Vec<_>>(), [3, 0, 1]);
            for mut batch in partitions.iter().map(|data| data.records.clone().unwrap()) {
                assert_eq!(read_stamp(&batch), time);
                assert_eq!(RecordBatchDecoder::decode(&mut batch).unwrap().records.len(), 2);
            }
        }
    }

    #[test]
    fn only_a_whole_successful_response_passes() {
        for version in 3..=12 {
            let respond = |codes: &[i16]| {
                let answer = |&code| PartitionProduceResponse::default().with_error_code(code);
                let topic = TopicProduceResponse::default()
                    .with_name(topic_name("topic"))
                    .with_partition_responses(codes.iter().map(answer).collect());
                encode_response(&ProduceResponse::default().with_responses(vec![topic]), version, 7)
            };
            let frames = frames(8, version);
            frames.check_response(&respond(&[0, 0, 0]), 7).unwrap();
            assert!(frames.check_response(&respond(&[0, 0, 0]), 8).is_err());
            assert!(frames.check_response(&respond(&[0, 0]), 7).is_err());
            assert!(frames.check_response(&respond(&[0, 0, 0])[..40], 7).is_err());
            let error = frames.check_response(&respond(&[0, 0, 6]), 7).unwrap_err();
            assert!(format!("{error:#}").contains("NotLeaderOrFollower"), "{error:#}");
        }
    }

    #[test]
    fn a_rotation_loads_partitions_evenly_when_memory_allows() {
        assert_eq!(frame_count(64, 1, 1024), 64);
        assert_eq!(frame_count(4000, 64, 64 << 10), 125);
        assert_eq!(frame_count(4001, 64, 64 << 10), 63);
    }
}
