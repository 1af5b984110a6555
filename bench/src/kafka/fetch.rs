//! Fetch requests, and responses read in place: only batch headers are looked at.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::BytesMut;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use ringmq_record::{BatchError, Offset};

use super::Leader;
use super::cluster::topic_name;
use super::produce::read_stamp;
use super::wire::{Frame, Reader, check};

const FIRST_FLEXIBLE: i16 = 12;
// The Java consumer's defaults.
const MAX_WAIT_MS: i32 = 500;
const MAX_BYTES: i32 = 50 << 20;
const PARTITION_MAX_BYTES: i32 = 1 << 20;

pub struct FetchedBatch<'a> {
    pub partition: usize,
    pub base: Offset,
    pub records: u32,
    pub bytes: &'a [u8],
}

impl FetchedBatch<'_> {
    /// The time that `ProduceFrames::stamped_frame` put in it.
    pub fn stamp(&self) -> Duration {
        read_stamp(self.bytes)
    }
}

/// One connection's position in the partitions that it reads.
pub struct Fetcher {
    request: FetchRequest,
    version: i16,
    /// By partition index.
    positions: Vec<Offset>,
    buffer: BytesMut,
}

impl Fetcher {
    /// Reads `partitions` of `leader`, starting at `from`, which is by partition index.
    pub fn new(topic: &str, leader: &Leader, partitions: &[i32], from: &[Offset]) -> Result<Self> {
        let version = leader.versions.pick::<FetchRequest>(4..=12)?;
        Ok(Self::with_version(topic, partitions, from, version))
    }

    fn with_version(topic: &str, partitions: &[i32], from: &[Offset], version: i16) -> Self {
        let partitions = partitions.iter().map(|&index| {
            FetchPartition::default()
                .with_partition(index)
                .with_partition_max_bytes(PARTITION_MAX_BYTES)
        });
        let topic = FetchTopic::default()
            .with_topic(topic_name(topic))
            .with_partitions(partitions.collect());
        let request = FetchRequest::default()
            .with_max_wait_ms(MAX_WAIT_MS)
            .with_min_bytes(1)
            .with_max_bytes(MAX_BYTES)
            .with_topics(vec![topic]);
        Self { request, version, positions: from.to_vec(), buffer: BytesMut::new() }
    }

    /// The next offset to read, by partition index.
    pub fn positions(&self) -> &[Offset] {
        &self.positions
    }

    /// The next request, or none once every partition has reached its offset in `until`.
    pub fn next_frame(&mut self, until: Option<&[Offset]>) -> Result<Option<Frame>> {
        let partitions = &mut self.request.topics[0].partitions;
        partitions.retain_mut(|partition| {
            let index = partition.partition as usize;
            partition.fetch_offset = self.positions[index].0;
            until.is_none_or(|until| self.positions[index] < until[index])
        });
        if partitions.is_empty() {
            return Ok(None);
        }
        // A broker fills a response in order, so the last partitions would starve.
        partitions.rotate_left(1);
        Frame::encode(&self.request, self.version, &mut self.buffer).map(Some)
    }

    /// Passes on each whole batch, and fails on any error code, gap or repeat.
    pub fn read_response(
        &mut self,
        response: &[u8],
        correlation_id: i32,
        mut on_batch: impl FnMut(FetchedBatch<'_>),
    ) -> Result<()> {
        let mut reader = Reader::open(response, self.version >= FIRST_FLEXIBLE, correlation_id)?;
        reader.take(4)?; // throttle time
        if self.version >= 7 {
            check(reader.i16()?).context("fetching")?;
            reader.take(4)?; // session id
        }
        for _ in 0..reader.length()? {
            reader.skip_string()?;
            for _ in 0..reader.length()? {
                let partition = reader.i32()?;
                self.read_partition(partition, &mut reader, &mut on_batch)
                    .with_context(|| format!("fetching from partition {partition}"))?;
            }
            reader.skip_tags()?;
        }
        Ok(())
    }

    fn read_partition(
        &mut self,
        partition: i32,
        reader: &mut Reader<'_>,
        on_batch: &mut impl FnMut(FetchedBatch<'_>),
    ) -> Result<()> {
        check(reader.i16()?)?;
        // High watermark, last stable offset and, later, log start offset.
        reader.take(if self.version >= 5 { 24 } else { 16 })?;
        for _aborted_transaction in 0..reader.length()? {
            reader.take(16)?;
            reader.skip_tags()?;
        }
        if self.version >= 11 {
            reader.take(4)?; // preferred replica
        }
        let length = reader.length()?;
        let batches = reader.take(length)?;
        let position = self.positions.get_mut(partition as usize).context("no such partition")?;
        for batch in ringmq_record::split(batches) {
            let batch = match batch {
                // A broker may cut the last batch short.
                Err(BatchError::Truncated) => break,
                batch => batch?,
            };
            let (base, records) = (batch.base_offset(), batch.record_count());
            ensure!(base == *position, "offset {base} came where {position} was due");
            *position = base.after(records);
            on_batch(FetchedBatch {
                partition: partition as usize,
                base,
                records,
                bytes: batch.bytes(),
            });
        }
        reader.skip_tags()
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::FetchResponse;
    use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};

    use super::super::records::random_batch;
    use super::super::wire::encode_response;
    use super::*;
    use crate::workload::Workload;

    /// Batches of 128 records at `bases` in partition 1, the last of them cut short.
    fn response(bases: &[i64], code: i16, version: i16) -> Vec<u8> {
        let batch = random_batch(&Workload::Bulk.shape(), &mut fastrand::Rng::with_seed(1));
        let mut records: Vec<u8> =
            bases.iter().flat_map(|base| [&base.to_be_bytes(), &batch[8..]].concat()).collect();
        records.pop();
        let data = PartitionData::default()
            .with_partition_index(1)
            .with_error_code(code)
            .with_records(Some(records.into()));
        let topic = FetchableTopicResponse::default()
            .with_topic(topic_name("topic"))
            .with_partitions(vec![PartitionData::default(), data]);
        encode_response(&FetchResponse::default().with_responses(vec![topic]), version, 7)
    }

    fn fetcher(version: i16) -> Fetcher {
        Fetcher::with_version("topic", &[0, 1], &[Offset(0), Offset(10)], version)
    }

    #[test]
    fn counts_whole_batches_and_stops_at_the_end() {
        for version in 4..=12 {
            let (mut fetcher, mut records) = (fetcher(version), 0);
            let response = response(&[10, 138, 266], 0, version);
            fetcher.read_response(&response, 7, |batch| records += batch.records).unwrap();
            assert_eq!(records, 256);
            assert!(fetcher.next_frame(Some(&[Offset(0), Offset(267)])).unwrap().is_some());
            assert!(fetcher.next_frame(Some(&[Offset(0), Offset(266)])).unwrap().is_none());
        }
    }

    #[test]
    fn a_gap_or_an_error_code_fails() {
        let failure = |response: Vec<u8>| {
            format!("{:#}", fetcher(12).read_response(&response, 7, |_| ()).unwrap_err())
        };
        assert!(failure(response(&[10, 139, 267], 0, 12)).contains("139 came where 138 was due"));
        assert!(failure(response(&[], 1, 12)).contains("OffsetOutOfRange"));
    }
}
