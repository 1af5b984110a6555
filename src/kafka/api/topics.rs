//! CreateTopics and DeleteTopics.

use std::collections::BTreeMap;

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

use super::configs::source_code;
use super::refusal::{Refusal, latest, without_repeats};
use super::{find_topic, message, node_ids, text, uuid_of};
use crate::cluster::{Created, Metadata, NewTopic};
use crate::config::{Described, TopicSettings};
use crate::kafka::Kafka;

const USE_DEFAULT: i32 = -1;

const FIRST_WITH_SETTINGS: i16 = 5;

/// What listing a topic's settings takes, in structures and encoded.
const BYTES_PER_DESCRIPTION: usize = 8 << 10;

pub async fn create_topics(
    kafka: &Kafka,
    request: CreateTopicsRequest,
    version: i16,
) -> CreateTopicsResponse {
    let plans: Vec<_> = without_repeats(request.topics, |topic| topic.name.clone())
        .into_iter()
        .map(|(topic, verdict)| (topic.name.clone(), verdict.and_then(|()| plan(topic))))
        .collect();
    let topics = plans.iter().filter_map(|(_, plan)| plan.as_ref().ok().cloned()).collect();
    let mut outcomes = kafka.broker.create_topics(topics, request.validate_only).await.into_iter();

    let affordable = kafka.broker.memory().responses.capacity() / BYTES_PER_DESCRIPTION;
    let described = if version < FIRST_WITH_SETTINGS { 0 } else { plans.len().min(affordable) };
    let _building = kafka.room_for(described * BYTES_PER_DESCRIPTION).await;
    let mut response = CreateTopicsResponse::default();
    for (name, plan) in plans {
        let answer = CreatableTopicResult::default().with_name(name);
        let is_described = response.topics.len() < described;
        let outcome =
            plan.and_then(|plan| Ok((plan, outcomes.next().expect("one for each topic")?)));
        if let (Ok((plan, _)), false) = (&outcome, request.validate_only) {
            let NewTopic { name, overrides, .. } = plan;
            kafka.caller().record(format_args!("created topic {name:?} with {overrides:?}"));
        }
        response.topics.push(match outcome {
            Ok((plan, Created { id, partitions, replicas })) => answer
                .with_topic_id(if request.validate_only { Uuid::nil() } else { uuid_of(id) })
                .with_error_message(None)
                .with_num_partitions(partitions as i32)
                .with_replication_factor(replicas as i16)
                .with_configs(is_described.then(|| describe_settings(kafka, &plan.overrides)))
                .with_topic_config_error_code(match is_described {
                    false if version >= FIRST_WITH_SETTINGS => {
                        ResponseError::PolicyViolation.code()
                    }
                    _ => 0,
                }),
            Err(Refusal(error, reason)) => {
                answer.with_error_code(error.code()).with_error_message(message(reason))
            }
        });
    }
    response
}

fn plan(mut topic: CreatableTopic) -> Result<NewTopic, Refusal> {
    let partitions = Some(topic.num_partitions).filter(|&count| count != USE_DEFAULT);
    let replicas = Some(topic.replication_factor).filter(|&count| i32::from(count) != USE_DEFAULT);
    if !topic.assignments.is_empty() {
        if partitions.is_some() || replicas.is_some() {
            let reason =
                "with an assignment, the partition count and replication factor must be -1";
            return Err(Refusal::new(ResponseError::InvalidRequest, reason));
        }
        topic.assignments.sort_unstable_by_key(|assigned| assigned.partition_index);
        if !(0..).zip(&topic.assignments).all(|(index, assigned)| assigned.partition_index == index)
        {
            return Err(Refusal::new(
                ResponseError::InvalidReplicaAssignment,
                "partitions must be numbered from 0, each once",
            ));
        }
    }
    let assignments =
        topic.assignments.iter().map(|assigned| node_ids(&assigned.broker_ids)).collect();
    let mut overrides = BTreeMap::new();
    for setting in topic.configs {
        let Some(value) = setting.value else {
            let reason = format!("the setting {:?} has no value", setting.name.as_str());
            return Err(Refusal(ResponseError::InvalidConfig, reason));
        };
        let value = TopicSettings::stored_form(&setting.name, value.to_string());
        overrides.insert(setting.name.to_string(), value);
    }
    Ok(NewTopic {
        name: topic.name.to_string(),
        partitions,
        replicas,
        assignments,
        overrides,
        internal: false,
    })
}

fn describe_settings(
    kafka: &Kafka,
    overrides: &BTreeMap<String, String>,
) -> Vec<CreatableTopicConfigs> {
    let describe = |Described { key, value, source }| {
        CreatableTopicConfigs::default()
            .with_name(key.into())
            .with_value(Some(value.into()))
            .with_config_source(source_code(&source))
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
    let (mut response, metadata) = (DeleteTopicsResponse::default(), latest(kafka).await);
    for ((name, id), verdict) in without_repeats(asked.collect(), Clone::clone) {
        let mut answer = DeletableTopicResult::default().with_name(name).with_topic_id(id);
        let outcome = match verdict.and(metadata.clone()) {
            Ok(metadata) => delete(kafka, &metadata, &mut answer).await,
            Err(refusal) => Err(refusal),
        };
        if let Err(Refusal(error, reason)) = outcome {
            (answer.error_code, answer.error_message) = (error.code(), message(reason));
        }
        response.responses.push(answer);
    }
    response
}

/// Deletes the topic that `answer` names, and fills in its other name.
async fn delete(
    kafka: &Kafka,
    metadata: &Metadata,
    answer: &mut DeletableTopicResult,
) -> Result<(), Refusal> {
    let topic = match (&answer.name, answer.topic_id.is_nil()) {
        (Some(name), true) => find_topic(metadata, name, None)?,
        (None, false) => find_topic(metadata, "", Some(answer.topic_id))?,
        _ => {
            return Err(Refusal::new(ResponseError::InvalidRequest, "give either a name or an id"));
        }
    };
    answer.name = Some(TopicName(text(topic.name())));
    answer.topic_id = uuid_of(topic.id());
    kafka.broker.delete_topic(topic.id()).await?;
    kafka.caller().record(format_args!("deleted topic {:?}", topic.name()));
    Ok(())
}
