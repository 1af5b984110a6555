//! Requests with the usual fields filled in, and one-call operations built on them.

use std::sync::atomic::{AtomicU32, Ordering};

use bytes::Bytes;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};
use uuid::Uuid;

use super::{Batch, Client, Record, StoredBatch, assert_code, now_ms, wait_for};

// The versions that tests use unless versions are their subject. They address topics by name.
pub const PRODUCE: i16 = 9;
pub const FETCH: i16 = 12;
pub const LIST_OFFSETS: i16 = 7;
pub const METADATA: i16 = 12;
pub const CREATE_TOPICS: i16 = 7;
pub const DELETE_TOPICS: i16 = 6;
pub const INIT_PRODUCER_ID: i16 = 4;
pub const OFFSET_FOR_LEADER_EPOCH: i16 = 4;

// Timestamps with a special meaning in ListOffsets.
pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
pub const MAX_TIMESTAMP: i64 = -3;

const TIMEOUT_MS: i32 = 30_000;

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: TopicName,
    pub id: Uuid,
}

impl Topic {
    /// A name alone; the topic need not exist.
    pub fn named(name: &str) -> Self {
        Self { name: TopicName(text(name)), id: Uuid::nil() }
    }

    /// A name that is new even to a broker that outlives the test run.
    pub fn unique() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        Self::named(&format!("topic-{}-{}", now_ms(), COUNT.fetch_add(1, Ordering::Relaxed)))
    }

    pub fn creatable(&self, partitions: i32, settings: &[(&str, &str)]) -> CreatableTopic {
        let config = |&(name, value): &(&str, &str)| {
            CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
        };
        CreatableTopic::default()
            .with_name(self.name.clone())
            .with_num_partitions(partitions)
            .with_replication_factor(1)
            .with_configs(settings.iter().map(config).collect())
    }

    pub fn metadata_request(&self, auto_create: bool) -> MetadataRequest {
        let topic = MetadataRequestTopic::default().with_name(Some(self.name.clone()));
        MetadataRequest::default()
            .with_topics(Some(vec![topic]))
            .with_allow_auto_topic_creation(auto_create)
    }

    /// With `acks=all`.
    pub fn produce_request(
        &self,
        batches: impl IntoIterator<Item = (i32, Bytes)>,
    ) -> ProduceRequest {
        let data = |(index, batch)| {
            PartitionProduceData::default().with_index(index).with_records(Some(batch))
        };
        let topic = TopicProduceData::default()
            .with_name(self.name.clone())
            .with_topic_id(self.id)
            .with_partition_data(batches.into_iter().map(data).collect());
        ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(TIMEOUT_MS)
            .with_topic_data(vec![topic])
    }

    /// Reads up to 1 MiB from each `(partition, offset)`, without waiting.
    pub fn fetch_request(&self, positions: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
        let partition = |(index, offset)| {
            FetchPartition::default()
                .with_partition(index)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(1 << 20)
        };
        let topic = FetchTopic::default()
            .with_topic(self.name.clone())
            .with_topic_id(self.id)
            .with_partitions(positions.into_iter().map(partition).collect());
        FetchRequest::default().with_max_bytes(50 << 20).with_topics(vec![topic])
    }

    pub fn list_offsets_request(&self, partition: i32, timestamp: i64) -> ListOffsetsRequest {
        let partition = ListOffsetsPartition::default()
            .with_partition_index(partition)
            .with_timestamp(timestamp);
        let topic = ListOffsetsTopic::default()
            .with_name(self.name.clone())
            .with_partitions(vec![partition]);
        ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic])
    }

    pub fn epoch_request(&self, partition: i32, epoch: i32) -> OffsetForLeaderEpochRequest {
        let partition =
            OffsetForLeaderPartition::default().with_partition(partition).with_leader_epoch(epoch);
        let topic = OffsetForLeaderTopic::default()
            .with_topic(self.name.clone())
            .with_partitions(vec![partition]);
        OffsetForLeaderEpochRequest::default()
            .with_replica_id(BrokerId(-1))
            .with_topics(vec![topic])
    }

    /// By name.
    pub fn delete_request(&self, version: i16) -> DeleteTopicsRequest {
        let request = DeleteTopicsRequest::default().with_timeout_ms(TIMEOUT_MS);
        if version < 6 {
            request.with_topic_names(vec![self.name.clone()])
        } else {
            request
                .with_topics(vec![DeleteTopicState::default().with_name(Some(self.name.clone()))])
        }
    }
}

pub fn create_request(topics: Vec<CreatableTopic>) -> CreateTopicsRequest {
    CreateTopicsRequest::default().with_timeout_ms(TIMEOUT_MS).with_topics(topics)
}

pub fn versions_request() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name(text("tests"))
        .with_client_software_version(text("1"))
}

pub fn producer_id_request() -> InitProducerIdRequest {
    InitProducerIdRequest::default().with_transactional_id(None)
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// The one element of a list.
#[track_caller]
pub fn only<T: std::fmt::Debug>(mut list: Vec<T>) -> T {
    assert_eq!(list.len(), 1, "expected one element: {list:?}");
    list.remove(0)
}

/// The result of a request to one partition.
#[track_caller]
pub fn produced(response: ProduceResponse) -> PartitionProduceResponse {
    only(only(response.responses).partition_responses)
}

/// The results of a request to one topic.
#[track_caller]
pub fn fetched(response: FetchResponse) -> Vec<PartitionData> {
    assert_code!(response.error_code, None);
    only(response.responses).partitions
}

/// The result of a request about one partition.
#[track_caller]
pub fn listed(response: ListOffsetsResponse) -> ListOffsetsPartitionResponse {
    only(only(response.topics).partitions)
}

impl Client {
    /// Whether the broker advertises this version of `R`.
    pub fn supports<R: Request>(&mut self, version: i16) -> bool {
        let apis = self.call(3, &versions_request()).api_keys;
        apis.iter().any(|api| api.api_key == R::KEY && version <= api.max_version)
    }

    /// Creates a topic with a new name.
    pub fn new_topic(&mut self, partitions: i32) -> Topic {
        self.create(&Topic::unique(), partitions, &[])
    }

    pub fn create(&mut self, topic: &Topic, partitions: i32, settings: &[(&str, &str)]) -> Topic {
        let result = self.try_create(topic.creatable(partitions, settings));
        assert_code!(result.error_code, None, "{:?}", result.error_message);
        let topic = Topic { name: result.name, id: result.topic_id };
        // Kafka answers before the partitions have leaders.
        for partition in 0..partitions {
            wait_for("a leader", || {
                (self.list_offset(&topic, partition, LATEST).error_code == 0).then_some(())
            });
        }
        topic
    }

    pub fn try_create(&mut self, topic: CreatableTopic) -> CreatableTopicResult {
        only(self.call(CREATE_TOPICS, &create_request(vec![topic])).topics)
    }

    pub fn delete(&mut self, topic: &Topic) {
        let response = self.call(DELETE_TOPICS, &topic.delete_request(DELETE_TOPICS));
        assert_code!(only(response.responses).error_code, None);
        wait_for("the topic to go", || (self.describe(topic).error_code != 0).then_some(()));
    }

    pub fn alter(&mut self, topic: &Topic, key: &str, value: &str) {
        use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
        const TOPIC: i8 = 2;
        let config = AlterableConfig::default().with_name(text(key)).with_value(Some(text(value)));
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC)
            .with_resource_name(topic.name.0.clone())
            .with_configs(vec![config]);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        assert_code!(only(self.call(1, &request).responses).error_code, None);
    }

    /// Never creates the topic.
    pub fn describe(&mut self, topic: &Topic) -> MetadataResponseTopic {
        only(self.call(METADATA, &topic.metadata_request(false)).topics)
    }

    pub fn leader_epoch(&mut self, topic: &Topic, partition: i32) -> i32 {
        let partitions = self.describe(topic).partitions;
        partitions.iter().find(|found| found.partition_index == partition).unwrap().leader_epoch
    }

    pub fn new_producer_id(&mut self) -> i64 {
        // Kafka refuses while it fetches a block of ids.
        let response = wait_for("a producer id", || {
            Some(self.call(INIT_PRODUCER_ID, &producer_id_request())).filter(|r| r.error_code == 0)
        });
        assert!(response.producer_id.0 >= 0);
        assert_eq!(response.producer_epoch, 0);
        response.producer_id.0
    }

    /// Returns the base offset.
    #[track_caller]
    pub fn produce(&mut self, topic: &Topic, partition: i32, batch: &Batch) -> i64 {
        let result = self.try_produce(topic, partition, batch.encode());
        assert_code!(result.error_code, None, "{:?}", result.error_message);
        result.base_offset
    }

    pub fn try_produce(
        &mut self,
        topic: &Topic,
        partition: i32,
        bytes: Bytes,
    ) -> PartitionProduceResponse {
        produced(self.call(PRODUCE, &topic.produce_request([(partition, bytes)])))
    }

    pub fn fetch(&mut self, topic: &Topic, partition: i32, offset: i64) -> PartitionData {
        only(fetched(self.call(FETCH, &topic.fetch_request([(partition, offset)]))))
    }

    /// Every batch from offset 0 to the high watermark; a gap or an error fails the test.
    pub fn fetch_all(&mut self, topic: &Topic, partition: i32) -> Vec<StoredBatch> {
        let (mut all, mut offset) = (Vec::new(), 0);
        loop {
            let data = self.fetch(topic, partition, offset);
            assert_code!(data.error_code, None, "fetching offset {offset}");
            let batches = StoredBatch::all_in(&data);
            if batches.is_empty() {
                assert_eq!(offset, data.high_watermark, "nothing came from below the watermark");
                return all;
            }
            for batch in batches {
                assert_eq!(batch.base_offset, offset, "offsets are not contiguous");
                offset += batch.records.len() as i64;
                all.push(batch);
            }
        }
    }

    pub fn records(&mut self, topic: &Topic, partition: i32) -> Vec<Record> {
        self.fetch_all(topic, partition).into_iter().flat_map(|batch| batch.records).collect()
    }

    /// Every record from the start to the high watermark, with its offset. There may be gaps.
    pub fn remaining(&mut self, topic: &Topic, partition: i32) -> Vec<(i64, Record)> {
        let (mut all, mut next) = (Vec::new(), self.start_offset(topic, partition));
        loop {
            let data = self.fetch(topic, partition, next);
            assert_code!(data.error_code, None, "fetching offset {next}");
            let batches = StoredBatch::all_with_gaps_in(&data);
            if batches.is_empty() {
                assert_eq!(next, data.high_watermark, "a reader is stuck below the watermark");
                return all;
            }
            for batch in batches {
                assert!(batch.next_offset > next, "a batch lies wholly below offset {next}");
                let records = batch.offsets.into_iter().zip(batch.records);
                all.extend(records.filter(|(offset, _)| *offset >= next));
                next = batch.next_offset;
            }
        }
    }

    /// The partition's values, as text.
    pub fn values(&mut self, topic: &Topic, partition: i32) -> Vec<String> {
        self.records(topic, partition).iter().map(Record::text).collect()
    }

    pub fn list_offset(
        &mut self,
        topic: &Topic,
        partition: i32,
        timestamp: i64,
    ) -> ListOffsetsPartitionResponse {
        listed(self.call(LIST_OFFSETS, &topic.list_offsets_request(partition, timestamp)))
    }

    #[track_caller]
    pub fn start_offset(&mut self, topic: &Topic, partition: i32) -> i64 {
        let result = self.list_offset(topic, partition, EARLIEST);
        assert_code!(result.error_code, None);
        result.offset
    }

    #[track_caller]
    pub fn end_offset(&mut self, topic: &Topic, partition: i32) -> i64 {
        let result = self.list_offset(topic, partition, LATEST);
        assert_code!(result.error_code, None);
        result.offset
    }
}
