//! CreatePartitions and DescribeTopicPartitions.

use std::collections::BTreeSet;
use std::ops::Range;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreatePartitionsResponse, DescribeTopicPartitionsRequest,
    DescribeTopicPartitionsResponse, TopicName,
};

use super::metadata::BYTES_PER_PARTITION;
use super::refusal::{Refusal, code_and_message, latest, named_topic, without_repeats};
use super::{broker_ids, epoch_of, node_ids, text, uuid_of};
use crate::broker::Leadership;
use crate::broker::access::{Operation::Describe, Resource};
use crate::cluster::{Metadata, Topic};
use crate::kafka::{Kafka, broker_id, errors};

/// Kafka's default for `max.request.partition.size.limit`.
const MAX_PARTITIONS_PER_PAGE: i32 = 2000;

pub async fn create_partitions(
    kafka: &Kafka,
    request: CreatePartitionsRequest,
    _version: i16,
) -> CreatePartitionsResponse {
    let (mut response, metadata) = (CreatePartitionsResponse::default(), latest(kafka).await);
    for (asked, verdict) in without_repeats(request.topics, |topic| topic.name.clone()) {
        let (code, reason) = code_and_message(match verdict.and(metadata.clone()) {
            Ok(metadata) => grow(kafka, &metadata, &asked, request.validate_only).await,
            Err(refusal) => Err(refusal),
        });
        let answer = CreatePartitionsTopicResult::default().with_name(asked.name);
        response.results.push(answer.with_error_code(code).with_error_message(reason));
    }
    response
}

async fn grow(
    kafka: &Kafka,
    metadata: &Metadata,
    asked: &CreatePartitionsTopic,
    check_only: bool,
) -> Result<(), Refusal> {
    let topic = named_topic(metadata, &asked.name)?;
    let assignments =
        asked.assignments.iter().flatten().map(|it| node_ids(&it.broker_ids)).collect();
    kafka.broker.add_partitions(topic.id(), asked.count, assignments, check_only).await?;
    if !check_only {
        let (name, count) = (topic.name(), asked.count);
        kafka.caller().record(format_args!("gave topic {name:?} {count} partitions"));
    }
    Ok(())
}

pub async fn describe_topic_partitions(
    kafka: &Kafka,
    request: DescribeTopicPartitionsRequest,
    _version: i16,
) -> DescribeTopicPartitionsResponse {
    let mut response = DescribeTopicPartitionsResponse::default();
    let refused = |name: &str, error: ResponseError| {
        let answer = DescribeTopicPartitionsResponseTopic::default();
        answer.with_name(Some(TopicName(text(name)))).with_error_code(error.code())
    };
    let named: BTreeSet<&str> = request.topics.iter().map(|topic| topic.name.as_str()).collect();
    let cursor = request.cursor.as_ref().map(|at| (at.topic_name.as_str(), at.partition_index));
    if cursor.is_some_and(|(name, index)| index < 0 || !named.is_empty() && !named.contains(name)) {
        // The response has no error code of its own.
        let names = named.iter().copied().chain(cursor.filter(|_| named.is_empty()).map(|at| at.0));
        let refusals = names.map(|name| refused(name, ResponseError::InvalidRequest));
        return response.with_topics(refusals.collect());
    }
    let (first_name, first_index) = cursor.unwrap_or_default();

    let metadata = kafka.broker.metadata();
    let is_visible = |name: &&str| kafka.may(Describe, Resource::Topic(name));
    let names: Box<dyn Iterator<Item = &str>> = match named.is_empty() {
        true => Box::new(metadata.topics_from(first_name).map(Topic::name).filter(is_visible)),
        false => Box::new(named.range(first_name..).copied()),
    };
    let mut left = request.response_partition_limit.clamp(1, MAX_PARTITIONS_PER_PAGE);
    let mut page = Vec::new();
    for name in names {
        let mut next = if name == first_name { first_index } else { 0 };
        if left > 0 {
            let topic = kafka.check(Describe, Resource::Topic(name)).map_err(errors::of_denial);
            let topic = topic.and_then(|()| {
                named_topic(&metadata, name).map_err(|error| errors::of_change(&error))
            });
            let count = topic.as_ref().map_or(0, |topic| topic.partition_count() as i32);
            let indexes = next.min(count)..next.saturating_add(left).min(count);
            (left, next) = (left - indexes.len() as i32, indexes.end);
            page.push((name, topic, indexes));
            if next == count {
                continue;
            }
        }
        let cursor = Cursor::default().with_topic_name(TopicName(text(name)));
        response.next_cursor = Some(cursor.with_partition_index(next));
        break;
    }

    let count: usize = page.iter().map(|(_, _, indexes)| indexes.len() + 1).sum();
    let _building = kafka.room_for(count * BYTES_PER_PARTITION).await;
    let partitions = page.iter().flat_map(|(_, topic, indexes)| {
        indexes.clone().filter_map(|index| topic.ok()?.partition(index))
    });
    let mut leaderships = kafka.broker.leaderships(&metadata, partitions).await.into_iter();
    for (name, topic, indexes) in page {
        response.topics.push(match topic {
            Ok(topic) => describe(topic, indexes, &mut leaderships)
                .with_topic_authorized_operations(kafka.operations(Resource::Topic(name))),
            Err(error) => refused(name, error),
        });
    }
    response
}

fn describe(
    topic: &Topic,
    indexes: Range<i32>,
    leaderships: impl Iterator<Item = Leadership>,
) -> DescribeTopicPartitionsResponseTopic {
    let partition = |(index, Leadership { leader, replicas, in_sync, offline })| {
        DescribeTopicPartitionsResponsePartition::default()
            .with_partition_index(index)
            .with_leader_id(leader.map_or((-1).into(), |(node, _)| broker_id(node)))
            .with_leader_epoch(leader.map_or(-1, |(_, term)| epoch_of(term)))
            .with_replica_nodes(broker_ids(replicas))
            .with_isr_nodes(broker_ids(in_sync))
            .with_offline_replicas(broker_ids(offline))
            .with_eligible_leader_replicas(Some(Vec::new()))
            .with_last_known_elr(Some(Vec::new()))
    };
    DescribeTopicPartitionsResponseTopic::default()
        .with_name(Some(TopicName(text(topic.name()))))
        .with_topic_id(uuid_of(topic.id()))
        .with_is_internal(topic.is_internal())
        .with_partitions(indexes.zip(leaderships).map(partition).collect())
}
