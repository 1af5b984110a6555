//! A producer whose transactions have one batch each, in the protocol of KIP-890: a Produce that
//! opens the transaction, and an EndTxn that gives the next epoch.

use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    EndTxnRequest, FindCoordinatorRequest, InitProducerIdRequest, ProduceRequest, TopicName,
    TransactionalId,
};
use ringmq_record::{
    BatchBuilder, Codec, ProducerEpoch, ProducerId, ProducerStamp, Sequence, Timestamp,
};

use super::cluster::{Cluster, Topic, is_ready, topic_name};
use super::groups::until_ready;
use super::wire::{Frame, Reader};

const PRODUCE: i16 = 12;
const END: i16 = 5;
const TIMEOUT_MS: i32 = 60_000;

pub struct Transactor {
    id: TransactionalId,
    topic: TopicName,
    producer: ProducerStamp,
    has_written: bool,
    buffer: BytesMut,
}

/// What an answer has brought about.
#[derive(PartialEq, Eq)]
pub enum Progress {
    /// The request has to come again.
    None,
    Written,
    Committed,
}

impl Cluster {
    pub fn transactor(&mut self, topic: &Topic, number: u32) -> Result<Transactor> {
        let is_alone = self.metadata(None)?.brokers.len() == 1;
        ensure!(is_alone, "the workload transactions needs a cluster of one broker");
        let client =
            self.client(&topic.leaders.first().context("the topic has no leader")?.address)?;
        client.versions.pick::<EndTxnRequest>(END..=END)?;
        // The same ids serve every run, so that runs do not use up a broker's.
        let id = TransactionalId(format!("ringmq-bench-{number}").into());
        let find = FindCoordinatorRequest::default().with_key_type(1).with_key(id.0.clone());
        until_ready(|| Ok((client.call(&find, 1..=3)?.error_code, ())))?;
        let init = InitProducerIdRequest::default().with_transactional_id(Some(id.clone()));
        let init = init.with_transaction_timeout_ms(TIMEOUT_MS);
        let given = until_ready(|| client.call(&init, 0..=5).map(|it| (it.error_code, it)))?;
        let producer = stamp(given.producer_id.0, given.producer_epoch);
        let (topic, buffer) = (topic_name(&topic.name), BytesMut::new());
        Ok(Transactor { id, topic, producer, has_written: false, buffer })
    }
}

fn stamp(id: i64, epoch: i16) -> ProducerStamp {
    ProducerStamp { id: ProducerId(id), epoch: ProducerEpoch(epoch), first_sequence: Sequence(0) }
}

impl Transactor {
    /// The request that is due: `records` copies of `value` for the partition, or their commit.
    pub fn request(&mut self, partition: i32, records: u32, value: &[u8]) -> Result<Frame> {
        if self.has_written {
            let end = EndTxnRequest::default()
                .with_transactional_id(self.id.clone())
                .with_producer_id(self.producer.id.0.into())
                .with_producer_epoch(self.producer.epoch.0)
                .with_committed(true);
            return Frame::encode(&end, END, &mut self.buffer);
        }
        let data = PartitionProduceData::default().with_index(partition);
        let data = TopicProduceData::default()
            .with_name(self.topic.clone())
            .with_partition_data(vec![data.with_records(Some(self.batch(records, value)))]);
        let produce = ProduceRequest::default()
            .with_transactional_id(Some(self.id.clone()))
            .with_acks(-1)
            .with_timeout_ms(TIMEOUT_MS)
            .with_topic_data(vec![data]);
        Frame::encode(&produce, PRODUCE, &mut self.buffer)
    }

    fn batch(&self, records: u32, value: &[u8]) -> Bytes {
        let now =
            Timestamp(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64);
        let mut batch = BatchBuilder::new(Codec::None);
        for _ in 0..records {
            batch.push(now, None, Some(value), &[]);
        }
        batch.producer(self.producer).transactional().finish()
    }

    pub fn take_answer(&mut self, response: &[u8], correlation_id: i32) -> Result<Progress> {
        let mut reader = Reader::open(response, true, correlation_id)?;
        if !self.has_written {
            ensure!(reader.length()? == 1, "a Produce response does not name exactly one topic");
            reader.skip_string()?;
            ensure!(
                reader.length()? == 1,
                "a Produce response does not name exactly one partition"
            );
        }
        // The partition's index, or the throttle time.
        reader.i32()?;
        if !is_ready(reader.i16()?).context("in a transaction")? {
            return Ok(Progress::None);
        }
        self.has_written = !self.has_written;
        if self.has_written {
            return Ok(Progress::Written);
        }
        self.producer = stamp(i64::from_be_bytes(reader.take(8)?.try_into()?), reader.i16()?);
        Ok(Progress::Committed)
    }
}
