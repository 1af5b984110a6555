//! ConsumerGroupHeartbeat and ConsumerGroupDescribe: the protocol of `group.protocol=consumer`.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response::{
    self as describe, DescribedGroup,
};
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse, TopicName,
};
use kafka_protocol::protocol::StrBytes;

use super::{error_of, identity};
use crate::broker::groups::consumer::{
    Assignor, Client, ConsumerDescription, ConsumerGroupDescription, Heartbeat, Intent, Pattern,
    Share, Standing,
};
use crate::broker::groups::{Generation, GroupError};
use crate::cluster::{Metadata, TopicId};
use crate::kafka::Kafka;
use crate::kafka::api::refusal::{Refusal, distinct};
use crate::kafka::api::{Response, message, text, uuid_of};
use crate::kafka::errors::Hangup;
use crate::kafka::request::Request;

const FIRST_HEARTBEAT_WITH_OWN_ID: i16 = 1;
const FIRST_DESCRIBE_WITH_MEMBER_TYPE: i16 = 1;

const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;
const STEP_AWAY_EPOCH: i32 = -2;
const CONSUMER_MEMBER_TYPE: i8 = 1;

pub async fn heartbeat(kafka: &Kafka, mut request: Request) -> Result<Response, Hangup> {
    let sealed = request.decode_sealed::<ConsumerGroupHeartbeatRequest>()?;
    let client = Client {
        id: sealed.client_id(),
        host: kafka.caller().origin().address.to_string(),
        user: kafka.caller().name().map(str::to_owned),
    };
    let beat = async |body| answer(kafka, body, request.envelope.version, client).await;
    kafka.respond(request.envelope, &kafka.guarded(sealed, beat).await)
}

async fn answer(
    kafka: &Kafka,
    body: ConsumerGroupHeartbeatRequest,
    version: i16,
    client: Client,
) -> ConsumerGroupHeartbeatResponse {
    let answer = async {
        let beat = read(&body, version, client)?;
        kafka.broker.consumer_heartbeat(&body.group_id, beat).await.map_err(|error| match error {
            // Clients give up on a missing group, and join again as unknown members.
            GroupError::UnknownGroup => Refusal::new(ResponseError::UnknownMemberId, error),
            error => error.into(),
        })
    };
    match answer.await {
        Ok(standing) => told(standing, body.member_epoch),
        Err(Refusal(error, reason)) => ConsumerGroupHeartbeatResponse::default()
            .with_error_code(error.code())
            .with_error_message(message(reason)),
    }
}

fn intent_of(
    request: &ConsumerGroupHeartbeatRequest,
    version: i16,
) -> Result<Intent, &'static str> {
    let is_blank = |name: &StrBytes| name.trim().is_empty();
    let needs_id = version >= FIRST_HEARTBEAT_WITH_OWN_ID || request.member_epoch != JOIN_EPOCH;
    let subscribes =
        request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
    match request.member_epoch {
        _ if is_blank(&request.group_id) => Err("the group id is empty"),
        _ if needs_id && is_blank(&request.member_id) => Err("the member id is empty"),
        _ if request.instance_id.as_ref().is_some_and(is_blank) => Err("the instance id is empty"),
        _ if request.rack_id.as_ref().is_some_and(is_blank) => Err("the rack is empty"),
        JOIN_EPOCH if request.rebalance_timeout_ms < 0 => Err("a join needs a rebalance timeout"),
        JOIN_EPOCH if request.topic_partitions.as_ref().is_none_or(|owned| !owned.is_empty()) => {
            Err("a join needs an empty list of owned partitions")
        }
        JOIN_EPOCH if !subscribes => Err("a join needs topics' names or a regular expression"),
        JOIN_EPOCH => Ok(Intent::Join),
        LEAVE_EPOCH => Ok(Intent::Leave),
        STEP_AWAY_EPOCH if request.instance_id.is_some() => Ok(Intent::StepAway),
        STEP_AWAY_EPOCH => Err("member epoch -2 needs an instance id"),
        epoch @ 1.. => Ok(Intent::Stay(Generation(epoch))),
        _ => Err("the member epoch is below -2"),
    }
}

fn read(
    request: &ConsumerGroupHeartbeatRequest,
    version: i16,
    client: Client,
) -> Result<Heartbeat, Refusal> {
    // librdkafka joins like this if it unsubscribed during a rebalance. Kafka's INVALID_REQUEST ends
    // the consumer, whereas this error has it join properly.
    let is_brief = request.rebalance_timeout_ms < 0 && request.topic_partitions.is_none();
    if request.member_epoch == JOIN_EPOCH
        && is_brief
        && !request.member_id.is_empty()
        && request.subscribed_topic_names.is_some()
    {
        let reason = "a join needs a rebalance timeout and an empty list of owned partitions";
        return Err(Refusal::new(ResponseError::UnknownMemberId, reason));
    }
    let intent = intent_of(request, version)
        .map_err(|reason| Refusal::new(ResponseError::InvalidRequest, reason))?;
    let assignor = |name: &str| {
        Assignor::named(name).ok_or_else(|| {
            let known = Assignor::ALL.map(Assignor::name).join(" and ");
            let reason = format!("the assignors are {known}, not {name:?}");
            Refusal(ResponseError::UnsupportedAssignor, reason)
        })
    };
    // The empty expression ends a subscription by one.
    let pattern = |text: &str| {
        let pattern = (!text.is_empty()).then(|| Pattern::new(text)).transpose();
        pattern.map_err(|error| Refusal::new(ResponseError::InvalidRegularExpression, error))
    };
    let names = |names: &[TopicName]| names.iter().map(|name| name.to_string()).collect();
    let owned = request.topic_partitions.as_ref().map(|topics| {
        topics.iter().map(|it| (TopicId(it.topic_id.as_u128()), it.partitions.clone())).collect()
    });
    Ok(Heartbeat {
        intent,
        identity: identity(&request.member_id, request.instance_id.as_ref()),
        client,
        rack: request.rack_id.as_ref().map(StrBytes::to_string),
        rebalance_timeout: request.rebalance_timeout_ms.try_into().ok().map(Duration::from_millis),
        topics: request.subscribed_topic_names.as_deref().map(names),
        pattern: request.subscribed_topic_regex.as_deref().map(pattern).transpose()?,
        assignor: request.server_assignor.as_deref().map(assignor).transpose()?,
        owned,
    })
}

fn told(standing: Standing, sent_epoch: i32) -> ConsumerGroupHeartbeatResponse {
    let topic = |(id, partitions): (TopicId, _)| {
        TopicPartitions::default().with_topic_id(uuid_of(id)).with_partitions(partitions)
    };
    let assignment = |share: Share| {
        Assignment::default().with_topic_partitions(share.into_iter().map(topic).collect())
    };
    ConsumerGroupHeartbeatResponse::default()
        .with_member_id(Some(standing.member_id.into()))
        .with_member_epoch(if sent_epoch < JOIN_EPOCH { sent_epoch } else { standing.epoch.0 })
        .with_heartbeat_interval_ms(standing.interval.as_millis().try_into().unwrap_or(i32::MAX))
        .with_assignment(standing.assignment.map(assignment))
}

pub async fn describe(kafka: &Kafka, request: Request) -> Result<Response, Hangup> {
    let version = request.envelope.version;
    let describe_all = async |body: ConsumerGroupDescribeRequest| {
        let mut response = ConsumerGroupDescribeResponse::default();
        for id in distinct(body.group_ids, Clone::clone) {
            let mut group = match kafka.broker.describe_consumer_group(&id).await {
                Ok(group) => described(group, &kafka.broker.metadata(), version),
                Err(error) => DescribedGroup::default()
                    .with_error_code(error_of(error).code())
                    .with_error_message(message(error)),
            };
            if body.include_authorized_operations && group.error_code == 0 {
                group.authorized_operations = super::admin::GROUP_OPERATIONS;
            }
            response.groups.push(group.with_group_id(id));
        }
        response
    };
    kafka.report(request, describe_all).await
}

fn described(group: ConsumerGroupDescription, metadata: &Metadata, version: i16) -> DescribedGroup {
    let topic = |(id, partitions): (TopicId, _)| {
        let topic = describe::TopicPartitions::default()
            .with_topic_id(uuid_of(id))
            .with_topic_name(TopicName(text(metadata.topic_by_id(id)?.name())));
        Some(topic.with_partitions(partitions))
    };
    let assignment = |share: Share| {
        let topics = share.into_iter().filter_map(topic).collect();
        describe::Assignment::default().with_topic_partitions(topics)
    };
    let member = |member: ConsumerDescription| {
        let names = member.topics.into_iter().map(|name| TopicName(name.into()));
        let has_type = version >= FIRST_DESCRIBE_WITH_MEMBER_TYPE;
        describe::Member::default()
            .with_member_id(member.identity.member_id.into())
            .with_instance_id(member.identity.instance_id.map(StrBytes::from))
            .with_rack_id(member.rack.map(StrBytes::from))
            .with_member_epoch(member.epoch.map_or(STEP_AWAY_EPOCH, |epoch| epoch.0))
            .with_client_id(member.client.id.into())
            .with_client_host(super::admin::java_address(&member.client.host))
            .with_subscribed_topic_names(names.collect())
            .with_subscribed_topic_regex(member.pattern.map(StrBytes::from))
            .with_assignment(assignment(member.assignment))
            .with_target_assignment(assignment(member.target))
            .with_member_type(if has_type { CONSUMER_MEMBER_TYPE } else { -1 })
    };
    DescribedGroup::default()
        .with_group_state(group.state.name().into())
        .with_group_epoch(group.epoch.0)
        .with_assignment_epoch(group.epoch.0)
        .with_assignor_name(group.assignor.name().into())
        .with_members(group.members.into_iter().map(member).collect())
}
