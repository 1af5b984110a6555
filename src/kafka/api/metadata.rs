//! Metadata, which also creates topics on their first use.

use std::collections::{HashMap, HashSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{MetadataRequest, MetadataResponse, TopicName};
use uuid::Uuid;

use super::{Response, broker_ids, epoch_of, text, uuid_of};
use crate::broker::access::Operation::{Create, Describe};
use crate::broker::access::Resource;
use crate::broker::{Leadership, PartitionError};
use crate::cluster::{
    ChangeError, NewTopic, OFFSETS_TOPIC, Topic, check_topic_name, is_internal_topic,
};
use crate::kafka::errors::{self, Hangup};
use crate::kafka::request::Request;
use crate::kafka::{Kafka, broker_id};

const FIRST_WITH_NULL_NAMES: i16 = 12;

/// What describing a partition takes, in structures and encoded.
pub(super) const BYTES_PER_PARTITION: usize = 500;

/// Only those who may describe the cluster are told.
pub(super) fn cluster_operations(kafka: &Kafka) -> i32 {
    match kafka.may(Describe, Resource::Cluster) {
        true => kafka.operations(Resource::Cluster),
        false => 0,
    }
}

pub async fn metadata(kafka: &Kafka, mut request: Request) -> Result<Response, Hangup> {
    let body: MetadataRequest = request.decode()?;
    let (broker, version) = (&kafka.broker, request.envelope.version);
    let mut asked = body.topics.filter(|topics| version > 0 || !topics.is_empty());
    if let Some(asked) = &mut asked {
        let mut seen = HashSet::new();
        asked.retain(|topic| seen.insert((topic.name.clone(), topic.topic_id)));
    }
    let mut names = asked.iter().flatten().flat_map(|topic| &topic.name);
    if body.allow_auto_topic_creation
        && names.any(|name| name.as_str() == OFFSETS_TOPIC)
        && kafka.may(Create, Resource::Topic(OFFSETS_TOPIC))
    {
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
        None => {
            let topics = metadata.topics();
            topics.filter(|it| kafka.may(Describe, Resource::Topic(it.name()))).map(Ok).collect()
        }
        Some(asked) => {
            let find = |asked: MetadataRequestTopic| {
                let name = asked.name.as_ref().map_or("", |name| name.as_str());
                let found = kafka.permitted_topic(Describe, &metadata, name, id_of(&asked));
                found.map_err(|error| missing(asked, error, &refusals, version))
            };
            asked.into_iter().map(find).collect()
        }
    };
    let partitions = topics.iter().flatten().flat_map(|topic| topic.partitions());
    let cost = topics.iter().flatten().map(|topic| topic.partition_count() + 1).sum::<usize>()
        * BYTES_PER_PARTITION;
    let _building = kafka.room_for(cost).await;
    let mut leaderships = broker.leaderships(&metadata, partitions).await;
    let mut response = MetadataResponse::default();
    for node in metadata.nodes() {
        let leads = |it: &Leadership| it.leader.is_some_and(|(leader, _)| leader == node.id);
        match kafka.endpoint(node) {
            Some(endpoint)
                if node.is_up || node.id == broker.node_id() || leaderships.iter().any(leads) =>
            {
                let answer = MetadataResponseBroker::default()
                    .with_node_id(broker_id(node.id))
                    .with_rack(node.profile.rack.as_ref().map(text));
                response
                    .brokers
                    .push(answer.with_host(text(&endpoint.host)).with_port(endpoint.port.into()));
            }
            Some(_) => {}
            None => leaderships.iter_mut().filter(|it| leads(it)).for_each(|it| it.leader = None),
        }
    }
    let mut leaderships = leaderships.into_iter();

    for topic in topics {
        let mut answer =
            topic.map_or_else(|missing| missing, |topic| describe(topic, &mut leaderships));
        if let Some(name) =
            answer.name.as_ref().filter(|_| body.include_topic_authorized_operations)
        {
            answer.topic_authorized_operations = kafka.operations(Resource::Topic(name));
        }
        response.topics.push(answer);
    }
    if body.include_cluster_authorized_operations {
        response.cluster_authorized_operations = cluster_operations(kafka);
    }
    response.cluster_id = Some(metadata.shown_cluster_id().into());
    response.controller_id = kafka.controller_id();
    kafka.respond(request.envelope, &response)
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
    let (mut topics, mut refusals) = (Vec::new(), HashMap::new());
    for name in names.filter(|name| kafka.may(Describe, Resource::Topic(name))) {
        match kafka.check_create_topic(name) {
            Ok(()) => topics.push(NewTopic { name: name.to_string(), ..NewTopic::default() }),
            Err(denied) => drop(refusals.insert(name.to_string(), errors::of_denial(denied))),
        }
    }
    if topics.is_empty() {
        return refusals;
    }
    let outcomes = kafka.broker.create_topics(topics.clone(), false).await;
    let refusal = |(topic, outcome): (NewTopic, Result<_, ChangeError>)| {
        if outcome.is_ok() {
            kafka.caller().record_first_use(&topic.name);
        }
        let error = outcome.err().filter(|error| !matches!(error, ChangeError::Exists(_)))?;
        // This response has no room for the reason.
        tracing::warn!("cannot create topic {} on its first use: {error}", topic.name);
        let code = match errors::of_change(&error) {
            // Clients ask again on this error.
            ResponseError::RequestTimedOut => ResponseError::LeaderNotAvailable,
            other => other,
        };
        Some((topic.name, code))
    };
    refusals.extend(topics.into_iter().zip(outcomes).filter_map(refusal));
    refusals
}

fn missing(
    asked: MetadataRequestTopic,
    error: PartitionError,
    refusals: &HashMap<String, ResponseError>,
    version: i16,
) -> MetadataResponseTopic {
    let name = asked.name.as_ref().filter(|_| id_of(&asked).is_none());
    let refusal = name.and_then(|name| match check_topic_name(name) {
        _ if matches!(error, PartitionError::Denied(_)) => None,
        Err(invalid) => Some(errors::of_change(&invalid)),
        Ok(()) => refusals.get(name.as_str()).copied(),
    });
    MetadataResponseTopic::default()
        .with_error_code(refusal.unwrap_or(errors::of_partition(error)).code())
        .with_name(
            name.cloned().or_else(|| (version < FIRST_WITH_NULL_NAMES).then(TopicName::default)),
        )
        .with_topic_id(asked.topic_id)
}

fn describe(topic: &Topic, leaderships: impl Iterator<Item = Leadership>) -> MetadataResponseTopic {
    let partition = |(index, Leadership { leader, replicas, in_sync, offline })| {
        let answer = MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_replica_nodes(broker_ids(replicas))
            .with_isr_nodes(broker_ids(in_sync))
            .with_offline_replicas(broker_ids(offline));
        match leader {
            Some((node, term)) => {
                answer.with_leader_id(broker_id(node)).with_leader_epoch(epoch_of(term))
            }
            None => answer
                .with_leader_id((-1).into())
                .with_error_code(ResponseError::LeaderNotAvailable.code()),
        }
    };
    MetadataResponseTopic::default()
        .with_name(Some(TopicName(text(topic.name()))))
        .with_topic_id(uuid_of(topic.id()))
        .with_is_internal(topic.is_internal())
        .with_partitions(
            (0..topic.partition_count() as i32).zip(leaderships).map(partition).collect(),
        )
}
