//! Produces one batch and waits, for batches that cannot be prepared beforehand.

use anyhow::{Context, Result};
use bytes::Bytes;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};

use super::Acks;
use super::client::PATIENCE;
use super::cluster::{Cluster, Topic, topic_name};
use super::wire::check;

impl Cluster {
    pub fn produce_batch(
        &mut self,
        topic: &Topic,
        partition: i32,
        batch: Bytes,
        acks: Acks,
    ) -> Result<()> {
        let leader = topic.leaders.iter().find(|leader| leader.partitions.contains(&partition));
        let leader = leader.context("a partition has no leader")?;
        let data = PartitionProduceData::default().with_index(partition).with_records(Some(batch));
        let data = TopicProduceData::default()
            .with_name(topic_name(&topic.name))
            .with_partition_data(vec![data]);
        let request = ProduceRequest::default()
            .with_acks(if acks == Acks::All { -1 } else { 1 })
            .with_timeout_ms(PATIENCE.as_millis() as i32)
            .with_topic_data(vec![data]);
        let response = self.client(&leader.address)?.call(&request, 3..=12)?;
        let answer = response.responses.first().and_then(|topic| topic.partition_responses.first());
        check(answer.context("a Produce response names no partition")?.error_code)
            .with_context(|| format!("producing to partition {partition}"))
    }
}
