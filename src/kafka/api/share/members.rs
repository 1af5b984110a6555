//! ShareGroupHeartbeat and ShareGroupDescribe.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::share_group_describe_response::{self as describe, DescribedGroup};
use kafka_protocol::messages::share_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{
    ShareGroupDescribeRequest, ShareGroupDescribeResponse, ShareGroupHeartbeatRequest,
    ShareGroupHeartbeatResponse, TopicName,
};
use kafka_protocol::protocol::StrBytes;

use crate::broker::groups::consumer::{
    Client, ConsumerDescription, ConsumerGroupDescription, Heartbeat, Intent, Share, Standing,
};
use crate::broker::groups::{Generation, GroupError, Identity, SHARE_ASSIGNOR};
use crate::cluster::{Metadata, TopicId};
use crate::kafka::Kafka;
use crate::kafka::api::groups::admin::{GROUP_OPERATIONS, java_address};
use crate::kafka::api::groups::error_of;
use crate::kafka::api::refusal::{Refusal, distinct};
use crate::kafka::api::{Response, message, text, uuid_of};
use crate::kafka::errors::Hangup;
use crate::kafka::request::Request;

const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;

fn intent_of(request: &ShareGroupHeartbeatRequest) -> Result<Intent, &'static str> {
    let is_blank = |name: &StrBytes| name.trim().is_empty();
    match request.member_epoch {
        _ if is_blank(&request.group_id) => Err("the group id is empty"),
        _ if is_blank(&request.member_id) => Err("the member id is empty"),
        _ if request.rack_id.as_ref().is_some_and(is_blank) => Err("the rack is empty"),
        JOIN_EPOCH if request.subscribed_topic_names.is_none() => Err("a join needs topics' names"),
        JOIN_EPOCH => Ok(Intent::Join),
        LEAVE_EPOCH => Ok(Intent::Leave),
        epoch @ 1.. => Ok(Intent::Stay(Generation(epoch))),
        _ => Err("the member epoch is below -1"),
    }
}

async fn hear(
    kafka: &Kafka,
    request: &ShareGroupHeartbeatRequest,
    client: Client,
) -> Result<Standing, Refusal> {
    let names = |names: &[TopicName]| names.iter().map(|name| name.to_string()).collect();
    let beat = Heartbeat {
        intent: intent_of(request)
            .map_err(|why| Refusal::new(ResponseError::InvalidRequest, why))?,
        identity: Identity { member_id: request.member_id.to_string(), instance_id: None },
        client,
        rack: request.rack_id.as_ref().map(StrBytes::to_string),
        topics: request.subscribed_topic_names.as_deref().map(names),
        ..Heartbeat::default()
    };
    kafka.broker.share_heartbeat(&request.group_id, beat).await.map_err(|error| match error {
        // Clients give up on a missing group, and join again as unknown members.
        GroupError::UnknownGroup => Refusal::new(ResponseError::UnknownMemberId, error),
        error => error.into(),
    })
}

fn told(standing: Standing, sent_epoch: i32) -> ShareGroupHeartbeatResponse {
    let topic = |(id, partitions): (TopicId, _)| {
        TopicPartitions::default().with_topic_id(uuid_of(id)).with_partitions(partitions)
    };
    let assignment = |share: Share| {
        Assignment::default().with_topic_partitions(share.into_iter().map(topic).collect())
    };
    ShareGroupHeartbeatResponse::default()
        .with_member_id(Some(standing.member_id.into()))
        .with_member_epoch(if sent_epoch == LEAVE_EPOCH { sent_epoch } else { standing.epoch.0 })
        .with_heartbeat_interval_ms(standing.interval.as_millis().try_into().unwrap_or(i32::MAX))
        .with_assignment(standing.assignment.map(assignment))
}

pub async fn heartbeat(kafka: &Kafka, mut request: Request) -> Result<Response, Hangup> {
    let sealed = request.decode_sealed::<ShareGroupHeartbeatRequest>()?;
    let host = kafka.caller().origin().address.to_string();
    let client = Client { id: sealed.client_id(), host, user: None };
    let answer = async |body: ShareGroupHeartbeatRequest| match hear(kafka, &body, client).await {
        Ok(standing) => told(standing, body.member_epoch),
        Err(Refusal(error, reason)) => ShareGroupHeartbeatResponse::default()
            .with_error_code(error.code())
            .with_error_message(message(reason)),
    };
    kafka.respond(request.envelope, &kafka.guarded(sealed, answer).await)
}

fn described(group: ConsumerGroupDescription, metadata: &Metadata) -> DescribedGroup {
    let topic = |(id, partitions): (TopicId, _)| {
        let topic = describe::TopicPartitions::default()
            .with_topic_id(uuid_of(id))
            .with_topic_name(TopicName(text(metadata.topic_by_id(id)?.name())));
        Some(topic.with_partitions(partitions))
    };
    let member = |member: ConsumerDescription| {
        let names = member.topics.into_iter().map(|name| TopicName(name.into()));
        let topics = member.assignment.into_iter().filter_map(topic).collect();
        describe::Member::default()
            .with_member_id(member.identity.member_id.into())
            .with_rack_id(member.rack.map(StrBytes::from))
            .with_member_epoch(member.epoch.unwrap_or_default().0)
            .with_client_id(member.client.id.into())
            .with_client_host(java_address(&member.client.host))
            .with_subscribed_topic_names(names.collect())
            .with_assignment(describe::Assignment::default().with_topic_partitions(topics))
    };
    DescribedGroup::default()
        .with_group_state(group.state.name().into())
        .with_group_epoch(group.epoch.0)
        .with_assignment_epoch(group.epoch.0)
        .with_assignor_name(SHARE_ASSIGNOR.into())
        .with_members(group.members.into_iter().map(member).collect())
}

pub async fn describe(kafka: &Kafka, request: Request) -> Result<Response, Hangup> {
    let describe_all = async |body: ShareGroupDescribeRequest| {
        let mut response = ShareGroupDescribeResponse::default();
        for id in distinct(body.group_ids, Clone::clone) {
            let mut group = match kafka.broker.describe_share_group(&id).await {
                Ok(group) => described(group, &kafka.broker.metadata()),
                Err(error) => DescribedGroup::default()
                    .with_error_code(error_of(error).code())
                    .with_error_message(message(error)),
            };
            if body.include_authorized_operations && group.error_code == 0 {
                group.authorized_operations = GROUP_OPERATIONS;
            }
            response.groups.push(group.with_group_id(id));
        }
        response
    };
    kafka.report(request, describe_all).await
}
