//! AlterPartitionReassignments and ListPartitionReassignments.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_request::ReassignablePartition;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse, TopicName,
};
use ringmq_record::NodeId;

use super::metadata::BYTES_PER_PARTITION;
use super::refusal::{Refusal, code_and_message, named_partition};
use super::{broker_ids, node_ids, text};
use crate::cluster::{Assignment, ChangeError, Group, GroupKey, Metadata, Order, Topic};
use crate::kafka::Kafka;

pub async fn alter_partition_reassignments(
    kafka: &Kafka,
    request: AlterPartitionReassignmentsRequest,
    _version: i16,
) -> AlterPartitionReassignmentsResponse {
    let mut response = AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(request.allow_replication_factor_change);
    let outcome = reassign(kafka, request).await.map(|topics| response.responses = topics);
    (response.error_code, response.error_message) = code_and_message(outcome);
    response
}

async fn reassign(
    kafka: &Kafka,
    request: AlterPartitionReassignmentsRequest,
) -> Result<Vec<ReassignableTopicResponse>, Refusal> {
    let metadata = kafka.broker.latest_metadata().await?;
    let (mut orders, mut verdicts) = (Vec::new(), Vec::new());
    for topic in &request.topics {
        for asked in &topic.partitions {
            let order =
                plan(&metadata, &topic.name, asked, request.allow_replication_factor_change);
            verdicts.push(order.map(|order| orders.push(order)));
        }
    }
    let mut given = kafka.broker.give_orders(orders).await?.into_iter();
    let mut outcomes = verdicts.into_iter().map(|verdict| {
        verdict.and_then(|()| Ok(given.next().unwrap_or(Err(ChangeError::NoController))?))
    });
    let topics = request.topics.into_iter().map(|topic| {
        let answers = topic.partitions.iter().zip(&mut outcomes).map(|(asked, outcome)| {
            if outcome.is_ok() {
                record(kafka, &topic.name, asked);
            }
            let (code, reason) = code_and_message(outcome);
            let answer = ReassignablePartitionResponse::default();
            let answer = answer.with_partition_index(asked.partition_index);
            answer.with_error_code(code).with_error_message(reason)
        });
        let answer = ReassignableTopicResponse::default().with_partitions(answers.collect());
        answer.with_name(topic.name)
    });
    Ok(topics.collect())
}

fn record(kafka: &Kafka, topic: &str, asked: &ReassignablePartition) {
    let partition = format!("partition {} of topic {topic:?}", asked.partition_index);
    match asked.replicas.as_ref().map(|nodes| nodes.iter().map(|it| it.0).collect::<Vec<_>>()) {
        Some(nodes) => kafka.caller().record(format_args!("moved {partition} to nodes {nodes:?}")),
        None => kafka.caller().record(format_args!("cancelled the move of {partition}")),
    }
}

fn plan(
    metadata: &Metadata,
    topic: &str,
    asked: &ReassignablePartition,
    may_resize: bool,
) -> Result<(GroupKey, Order), Refusal> {
    let (key, partition) = named_partition(metadata, topic, asked.partition_index)?;
    let copies = partition.group.target().members.len();
    match &asked.replicas {
        None if is_moving(&partition.group) => Ok((key, Order::CancelMove)),
        None => Err(ChangeError::NoMove.into()),
        Some(nodes) if may_resize || nodes.len() == copies => {
            Ok((key, Order::Reassign(node_ids(nodes))))
        }
        Some(nodes) => Err(Refusal(
            ResponseError::InvalidReplicationFactor,
            format!(
                "the replication factor would change from {copies} to {}, which the request forbids",
                nodes.len()
            ),
        )),
    }
}

/// The nodes that only the first assignment has.
fn only_in(first: &Assignment, second: &Assignment) -> impl Iterator<Item = NodeId> {
    first.nodes().filter(|node| second.on(*node).is_none())
}

/// Kafka has no word for a new order of the same nodes, or for a replica made anew where it was.
fn is_moving(group: &Group) -> bool {
    let (old, new) = (&group.settled, group.target());
    group.change.is_some() && only_in(new, old).chain(only_in(old, new)).next().is_some()
}

/// From this node's metadata, so that `kafka-topics --describe` works without a controller.
pub async fn list_partition_reassignments(
    kafka: &Kafka,
    request: ListPartitionReassignmentsRequest,
    _version: i16,
) -> ListPartitionReassignmentsResponse {
    let metadata = kafka.broker.metadata();
    let asked: Option<BTreeSet<(&str, i32)>> = request.topics.as_ref().map(|topics| {
        let named = topics.iter().flat_map(|topic| {
            topic.partition_indexes.iter().map(|&index| (topic.name.as_str(), index))
        });
        named.collect()
    });
    let count = metadata.topics().map(|topic| moves(topic, asked.as_ref()).count()).sum::<usize>();
    let _building = kafka.room_for(count * BYTES_PER_PARTITION).await;

    let describe = |(index, group): (i32, &Group)| {
        OngoingPartitionReassignment::default()
            .with_partition_index(index)
            .with_replicas(broker_ids(group.nodes()))
            .with_adding_replicas(broker_ids(only_in(group.target(), &group.settled)))
            .with_removing_replicas(broker_ids(only_in(&group.settled, group.target())))
    };
    let mut response = ListPartitionReassignmentsResponse::default().with_error_message(None);
    for topic in metadata.topics() {
        let partitions: Vec<_> = moves(topic, asked.as_ref()).map(describe).collect();
        if !partitions.is_empty() {
            let answer = OngoingTopicReassignment::default().with_partitions(partitions);
            response.topics.push(answer.with_name(TopicName(text(topic.name()))));
        }
    }
    response
}

fn moves<'a>(
    topic: &'a Topic,
    asked: Option<&'a BTreeSet<(&'a str, i32)>>,
) -> impl Iterator<Item = (i32, &'a Group)> {
    let groups = (0..).zip(topic.partitions().map(|partition| &partition.group));
    groups.filter(move |&(index, group)| {
        is_moving(group) && asked.is_none_or(|asked| asked.contains(&(topic.name(), index)))
    })
}
