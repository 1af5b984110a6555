//! CreateTopics and DeleteTopics.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{
    CreateTopicsRequest, CreateTopicsResponse, DeleteTopicsRequest, DeleteTopicsResponse, TopicName,
};
use uuid::Uuid;

use super::{find_topic, message, text};
use crate::cluster::{NewTopic, TopicError};
use crate::config::{Described, Source, TopicSettings};
use crate::kafka::{Kafka, errors};

const USE_DEFAULT: i32 = -1;

const DYNAMIC_TOPIC_CONFIG: i8 = 1;
const STATIC_BROKER_CONFIG: i8 = 4;
const DEFAULT_CONFIG: i8 = 5;

struct Refusal(ResponseError, String);

impl Refusal {
    fn new(error: ResponseError, reason: &str) -> Self {
        Self(error, reason.to_owned())
    }
}

impl From<TopicError> for Refusal {
    fn from(error: TopicError) -> Self {
        Self(errors::of_topic(&error), error.to_string())
    }
}

/// Keeps the first of the items with the same key, and refuses it if there were others.
fn without_repeats<T, K: Hash + Eq>(
    items: Vec<T>,
    key: impl Fn(&T) -> K,
) -> Vec<(T, Result<(), Refusal>)> {
    let (mut kept, mut places) = (Vec::new(), HashMap::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert(kept.len());
        match kept.get_mut(place) {
            None => kept.push((item, Ok(()))),
            Some((_, verdict)) => {
                *verdict =
                    Err(Refusal::new(ResponseError::InvalidRequest, "the topic is listed twice"));
            }
        }
    }
    kept
}

pub async fn create_topics(
    kafka: &Kafka,
    request: CreateTopicsRequest,
    _version: i16,
) -> CreateTopicsResponse {
    let plans: Vec<_> = without_repeats(request.topics, |topic| topic.name.clone())
        .into_iter()
        .map(|(topic, verdict)| (topic.name.clone(), verdict.and_then(|()| plan(kafka, topic))))
        .collect();
    let topics = plans.iter().filter_map(|(_, plan)| plan.as_ref().ok().cloned()).collect();
    let mut outcomes = kafka.broker.create_topics(topics, request.validate_only).await.into_iter();

    let mut response = CreateTopicsResponse::default();
    for (name, plan) in plans {
        let answer = CreatableTopicResult::default().with_name(name);
        let outcome =
            plan.and_then(|plan| Ok((plan, outcomes.next().expect("one for each topic")?)));
        response.topics.push(match outcome {
            Ok((plan, (id, partitions))) => answer
                .with_topic_id(if request.validate_only {
                    Uuid::nil()
                } else {
                    Uuid::from_u128(id.0)
                })
                .with_error_message(None)
                .with_num_partitions(partitions as i32)
                .with_replication_factor(1)
                .with_configs(Some(describe_settings(kafka, &plan.overrides))),
            Err(Refusal(error, reason)) => {
                answer.with_error_code(error.code()).with_error_message(message(reason))
            }
        });
    }
    response
}

fn plan(kafka: &Kafka, topic: CreatableTopic) -> Result<NewTopic, Refusal> {
    let mut partitions = Some(topic.num_partitions).filter(|&count| count != USE_DEFAULT);
    let replicas = Some(topic.replication_factor).filter(|&count| i32::from(count) != USE_DEFAULT);
    if !topic.assignments.is_empty() {
        if partitions.is_some() || replicas.is_some() {
            let reason =
                "with an assignment, the partition count and replication factor must be -1";
            return Err(Refusal::new(ResponseError::InvalidRequest, reason));
        }
        let mut indexes: Vec<_> =
            topic.assignments.iter().map(|assigned| assigned.partition_index).collect();
        indexes.sort_unstable();
        if !indexes.iter().copied().eq(0..indexes.len() as i32)
            || topic.assignments.iter().any(|assigned| assigned.broker_ids != [kafka.id])
        {
            let reason =
                format!("partitions must be numbered from 0, each on broker {} alone", kafka.id.0);
            return Err(Refusal(ResponseError::InvalidReplicaAssignment, reason));
        }
        partitions = Some(indexes.len() as i32);
    }
    let mut overrides = BTreeMap::new();
    for setting in topic.configs {
        let Some(value) = setting.value else {
            let reason = format!("the setting {:?} has no value", setting.name.as_str());
            return Err(Refusal(ResponseError::InvalidConfig, reason));
        };
        overrides.insert(setting.name.to_string(), value.to_string());
    }
    Ok(NewTopic { name: topic.name.to_string(), partitions, replicas, overrides, internal: false })
}

fn describe_settings(
    kafka: &Kafka,
    overrides: &BTreeMap<String, String>,
) -> Vec<CreatableTopicConfigs> {
    let describe = |Described { key, value, source }| {
        let source = match source {
            Source::Topic => DYNAMIC_TOPIC_CONFIG,
            Source::Default => DEFAULT_CONFIG,
            _ => STATIC_BROKER_CONFIG,
        };
        CreatableTopicConfigs::default()
            .with_name(text(key))
            .with_value(Some(value.into()))
            .with_config_source(source)
    };
    TopicSettings::describe(kafka.broker.settings(), overrides).into_iter().map(describe).collect()
}

pub async fn delete_topics(
    kafka: &Kafka,
    request: DeleteTopicsRequest,
    _version: i16,
) -> DeleteTopicsResponse {
    let by_name = request.topic_names.into_iter().map(|name| (Some(name), Uuid::nil()));
    let asked = by_name.chain(request.topics.into_iter().map(|topic| (topic.name, topic.topic_id)));
    let mut response = DeleteTopicsResponse::default();
    for ((name, id), verdict) in without_repeats(asked.collect(), Clone::clone) {
        let mut answer = DeletableTopicResult::default().with_name(name).with_topic_id(id);
        let outcome = match verdict {
            Ok(()) => delete(kafka, &mut answer).await,
            refused => refused,
        };
        if let Err(Refusal(error, reason)) = outcome {
            (answer.error_code, answer.error_message) = (error.code(), message(reason));
        }
        response.responses.push(answer);
    }
    response
}

/// Deletes the topic that `answer` names, and fills in its other name.
async fn delete(kafka: &Kafka, answer: &mut DeletableTopicResult) -> Result<(), Refusal> {
    let metadata = kafka.broker.metadata();
    let topic = match (&answer.name, answer.topic_id.is_nil()) {
        (Some(name), true) => find_topic(&metadata, name, None),
        (None, false) => find_topic(&metadata, "", Some(answer.topic_id)),
        _ => {
            return Err(Refusal::new(ResponseError::InvalidRequest, "give either a name or an id"));
        }
    };
    let topic = topic.map_err(|error| Refusal(errors::of_partition(error), error.to_string()))?;
    answer.name = Some(TopicName(text(topic.name())));
    answer.topic_id = Uuid::from_u128(topic.id().0);
    Ok(kafka.broker.delete_topic(topic.id()).await?)
}
