//! Metadata, which also creates topics on their first use.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{MetadataRequest, MetadataResponse, TopicName};
use kafka_protocol::protocol::StrBytes;
use ringmq_record::Term;
use ringmq_replica::Status;
use std::collections::{HashMap, HashSet};
use uuid::Uuid;

use super::{Response, epoch_of, find_topic, text};
use crate::broker::PartitionError;
use crate::cluster::{
    Metadata, NewTopic, OFFSETS_TOPIC, Topic, TopicError, check_topic_name, is_internal_topic,
};
use crate::kafka::Kafka;
use crate::kafka::errors::{self, Hangup};
use crate::kafka::request::Request;

const FIRST_WITH_NULL_NAMES: i16 = 12;

/// What describing a partition takes, in structures and encoded.
pub(super) const BYTES_PER_PARTITION: usize = 400;

/// Without access control, every operation that applies is allowed. Bits are Kafka's ACL codes:
/// read, write, create, delete, alter, describe, describe configs and alter configs for a topic;
/// for the cluster, the last six but delete, with cluster action and idempotent write.
pub(super) const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
pub(super) const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;

pub async fn metadata(kafka: &Kafka, mut request: Request) -> Result<Response, Hangup> {
    let body: MetadataRequest = request.decode()?;
    let (broker, version) = (&kafka.broker, request.envelope.version);
    let mut asked = body.topics.filter(|topics| version > 0 || !topics.is_empty());
    if let Some(asked) = &mut asked {
        let mut seen = HashSet::new();
        asked.retain(|topic| seen.insert((topic.name.clone(), topic.topic_id)));
    }
    let mut names = asked.iter().flatten().flat_map(|topic| &topic.name);
    if body.allow_auto_topic_creation && names.any(|name| name.as_str() == OFFSETS_TOPIC) {
        // A failure is logged, and the topic is reported as missing.
        broker.create_offsets_topic().await.ok();
    }
    let refusals = match &asked {
        Some(asked)
            if body.allow_auto_topic_creation && broker.settings().auto_create_topics_enable =>
        {
            create_missing(kafka, asked).await
        }
        _ => HashMap::new(),
    };

    let metadata = broker.metadata();
    let topics: Vec<Result<&Topic, MetadataResponseTopic>> = match asked {
        None => metadata.topics().map(Ok).collect(),
        Some(asked) => {
            let find = |asked: MetadataRequestTopic| {
                let name = asked.name.as_ref().map_or("", |name| name.as_str());
                let found = find_topic(&metadata, name, id_of(&asked));
                found.map_err(|error| missing(asked, error, &refusals, version))
            };
            asked.into_iter().map(find).collect()
        }
    };
    let places = || topics.iter().flatten().flat_map(|topic| topic.places());
    let cost = topics.iter().flatten().map(|topic| topic.places().len() + 1).sum::<usize>()
        * BYTES_PER_PARTITION;
    let _building = kafka.room_for(cost).await;
    let mut statuses = broker.statuses(places()).await.into_iter();

    let mut response = MetadataResponse::default();
    for topic in topics {
        let mut answer =
            topic.map_or_else(|missing| missing, |topic| describe(kafka, topic, &mut statuses));
        if body.include_topic_authorized_operations {
            answer.topic_authorized_operations = TOPIC_OPERATIONS;
        }
        response.topics.push(answer);
    }
    if body.include_cluster_authorized_operations {
        response.cluster_authorized_operations = CLUSTER_OPERATIONS;
    }
    let node = MetadataResponseBroker::default().with_node_id(kafka.id);
    response.brokers = vec![node.with_host(kafka.host.clone()).with_port(kafka.port)];
    response.cluster_id = Some(cluster_id(&metadata));
    response.controller_id = kafka.id;
    kafka.respond(request.envelope, &response)
}

pub(super) fn cluster_id(metadata: &Metadata) -> StrBytes {
    BASE64_URL_SAFE_NO_PAD.encode(metadata.cluster_id().to_be_bytes()).into()
}

/// A full disk can keep a partition from its first term, and so from having a leader.
pub(super) fn leader_epoch(status: Result<Status, PartitionError>) -> Option<i32> {
    status.ok().map(|status| status.term).filter(|term| *term > Term(0)).map(epoch_of)
}

fn id_of(asked: &MetadataRequestTopic) -> Option<Uuid> {
    Some(asked.topic_id).filter(|id| !id.is_nil() || asked.name.is_none())
}

/// Returns the errors of the topics that could not be created.
async fn create_missing(
    kafka: &Kafka,
    asked: &[MetadataRequestTopic],
) -> HashMap<String, ResponseError> {
    let metadata = kafka.broker.metadata();
    let names = asked.iter().filter(|topic| id_of(topic).is_none()).flat_map(|topic| &topic.name);
    let names = names.filter(|name| {
        metadata.topic(name).is_none() && check_topic_name(name).is_ok() && !is_internal_topic(name)
    });
    let topics: Vec<_> =
        names.map(|name| NewTopic { name: name.to_string(), ..NewTopic::default() }).collect();
    if topics.is_empty() {
        return HashMap::new();
    }
    let outcomes = kafka.broker.create_topics(topics.clone(), false).await;
    let refusal = |(topic, outcome): (NewTopic, Result<_, TopicError>)| {
        let error = outcome.err().filter(|error| !matches!(error, TopicError::Exists(_)))?;
        // This response has no room for the reason.
        tracing::warn!("cannot create topic {} on its first use: {error}", topic.name);
        Some((topic.name, errors::of_topic(&error)))
    };
    topics.into_iter().zip(outcomes).filter_map(refusal).collect()
}

fn missing(
    asked: MetadataRequestTopic,
    error: PartitionError,
    refusals: &HashMap<String, ResponseError>,
    version: i16,
) -> MetadataResponseTopic {
    let name = asked.name.as_ref().filter(|_| id_of(&asked).is_none());
    let refusal = name.and_then(|name| match check_topic_name(name) {
        Err(invalid) => Some(errors::of_topic(&invalid)),
        Ok(()) => refusals.get(name.as_str()).copied(),
    });
    MetadataResponseTopic::default()
        .with_error_code(refusal.unwrap_or(errors::of_partition(error)).code())
        .with_name(
            name.cloned().or_else(|| (version < FIRST_WITH_NULL_NAMES).then(TopicName::default)),
        )
        .with_topic_id(asked.topic_id)
}

fn describe(
    kafka: &Kafka,
    topic: &Topic,
    statuses: impl Iterator<Item = Result<Status, PartitionError>>,
) -> MetadataResponseTopic {
    let partition = |(index, status): (i32, Result<Status, PartitionError>)| {
        let answer = MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_replica_nodes(vec![kafka.id])
            .with_isr_nodes(vec![kafka.id]);
        match leader_epoch(status) {
            Some(epoch) => answer.with_leader_id(kafka.id).with_leader_epoch(epoch),
            None => answer
                .with_leader_id((-1).into())
                .with_error_code(ResponseError::LeaderNotAvailable.code()),
        }
    };
    MetadataResponseTopic::default()
        .with_name(Some(TopicName(text(topic.name()))))
        .with_topic_id(Uuid::from_u128(topic.id().0))
        .with_is_internal(topic.is_internal())
        .with_partitions((0..topic.places().len() as i32).zip(statuses).map(partition).collect())
}
