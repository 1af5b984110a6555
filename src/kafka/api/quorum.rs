//! DescribeQuorum. The metadata's entries count from 1 and Kafka's offsets from 0, so the index of
//! a last entry is an end offset.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{DescribeQuorumRequest, DescribeQuorumResponse};
use ringmq_record::RaftIndex;
use uuid::Uuid;

use super::{epoch_of, message, text};
use crate::cluster::{Metadata, Quorum};
use crate::kafka::{Kafka, broker_id, errors};

/// Kafka's name for the metadata, which has one partition.
const METADATA_TOPIC: &str = "__cluster_metadata";
const PEER_LISTENER: &str = "PEER";

const FIRST_WITH_NODES: i16 = 2;

const UNKNOWN: i64 = -1;

pub async fn describe_quorum(
    kafka: &Kafka,
    request: DescribeQuorumRequest,
    version: i16,
) -> DescribeQuorumResponse {
    let mut response = DescribeQuorumResponse::default().with_error_message(None);
    let is_for_metadata = matches!(&request.topics[..], [topic]
        if topic.topic_name.as_str() == METADATA_TOPIC
            && topic.partitions.iter().map(|it| it.partition_index).eq([0]));
    let answer = if is_for_metadata {
        let quorum = match kafka.broker.quorum().await {
            Ok(quorum) => quorum,
            Err(error) => {
                let code = errors::of_change(&error).code();
                return response.with_error_code(code).with_error_message(message(error));
            }
        };
        let metadata = kafka.broker.metadata();
        if version >= FIRST_WITH_NODES {
            response.nodes = metadata.nodes().iter().map(listeners).collect();
        }
        describe(quorum, &metadata, kafka.broker.io().unix_millis(), version)
    } else {
        let unknown = ResponseError::UnknownTopicOrPartition.code();
        PartitionData::default().with_error_code(unknown).with_leader_id((-1).into())
    };
    let topics = request.topics.into_iter().map(|topic| {
        let answers = topic.partitions.iter();
        let answers = answers.map(|it| answer.clone().with_partition_index(it.partition_index));
        TopicData::default().with_partitions(answers.collect()).with_topic_name(topic.topic_name)
    });
    response.with_topics(topics.collect())
}

fn describe(mut quorum: Quorum, metadata: &Metadata, now: i64, version: i16) -> PartitionData {
    let offset = |index: RaftIndex| i64::try_from(index.0).unwrap_or(i64::MAX);
    let mut answer = PartitionData::default()
        .with_error_message(None)
        .with_leader_id(broker_id(quorum.leader))
        .with_leader_epoch(epoch_of(quorum.term))
        .with_high_watermark(offset(quorum.committed));
    let end = quorum.seats.iter().map(|(_, last)| *last).max();
    quorum.seats.sort_by_key(|(seat, _)| seat.node);
    for (seat, last) in quorum.seats {
        // Followers do not fetch, and no time is kept for one that is behind.
        let is_caught_up = Some(last) == end && metadata.is_online(&seat);
        let mut state = ReplicaState::default()
            .with_replica_id(broker_id(seat.node))
            .with_log_end_offset(if last == RaftIndex(0) { UNKNOWN } else { offset(last) })
            .with_last_fetch_timestamp(if seat.node == quorum.leader { now } else { UNKNOWN })
            .with_last_caught_up_timestamp(if is_caught_up { now } else { UNKNOWN });
        if version >= FIRST_WITH_NODES {
            state.replica_directory_id = Uuid::from_u128(seat.site.0.into());
        }
        if seat.votes { answer.current_voters.push(state) } else { answer.observers.push(state) }
    }
    answer
}

fn listeners(node: &crate::cluster::Node) -> Node {
    let listener = node.profile.endpoints.peer.iter().map(|peer| {
        let listener = Listener::default().with_name(PEER_LISTENER.into());
        listener.with_host(text(&peer.host)).with_port(peer.port)
    });
    Node::default().with_node_id(broker_id(node.id)).with_listeners(listener.collect())
}
