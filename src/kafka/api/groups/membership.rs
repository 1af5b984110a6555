//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.
//!
//! The first two can wait for minutes. They copy what the group keeps, and give up their frame and
//! their admission before they wait.

use bytes::Bytes;
use futures_lite::future;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    LeaveGroupResponse, SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::{code, identity, member_code};
use crate::broker::groups::{
    Assigned, Caller, Generation, GroupError, Identity, Join, Joined, Protocol, Seat, SyncRequest,
};
use crate::kafka::Kafka;
use crate::kafka::api::{Response, duration_of, text};
use crate::kafka::errors::Hangup;
use crate::kafka::request::Request;
use crate::net::Connection;

const FIRST_JOIN_WITH_REBALANCE_TIMEOUT: i16 = 1;
const FIRST_JOIN_WITH_OFFERED_ID: i16 = 4;
const FIRST_JOIN_WITH_INSTANCES: i16 = 5;
const FIRST_JOIN_WITH_PROTOCOL_TYPE: i16 = 7;
const FIRST_JOIN_WITH_SKIPPING: i16 = 9;
const FIRST_SYNC_WITH_PROTOCOL: i16 = 5;
const FIRST_LEAVE_WITH_MANY: i16 = 3;

/// A client that has gone frees its connection at once. The group finds out by its silence.
async fn wait<T>(
    waiting: Result<impl Future<Output = Result<T, GroupError>>, GroupError>,
    connection: &Connection,
) -> Result<T, GroupError> {
    let abandoned = async {
        connection.abandoned().await;
        Err(GroupError::Rebalancing)
    };
    future::or(waiting?, abandoned).await
}

pub async fn join_group(
    kafka: &Kafka,
    connection: &Connection,
    mut request: Request,
) -> Result<Response, Hangup> {
    let (envelope, version) = (request.envelope, request.envelope.version);
    let sealed = request.decode_sealed::<JoinGroupRequest>()?;
    let (client_id, host) = (sealed.client_id(), kafka.caller().origin().address.to_string());
    let join = async |body: JoinGroupRequest| {
        let (member_id, join) = (text(body.member_id.as_str()), join_of(&body, version));
        let waiting =
            kafka.broker.join_group(&body.group_id, Join { client_id, host, ..join }).await;
        drop((body, request));
        joined(wait(waiting, connection).await, member_id, version)
    };
    kafka.respond(envelope, &kafka.guarded(sealed, join).await)
}

fn joined(
    outcome: Result<Joined, GroupError>,
    member_id: StrBytes,
    version: i16,
) -> JoinGroupResponse {
    let refusal = JoinGroupResponse::default()
        .with_generation_id(-1)
        .with_protocol_name((version < FIRST_JOIN_WITH_PROTOCOL_TYPE).then(StrBytes::default));
    match outcome {
        Ok(Joined::Seated(seat)) => seated(seat, version),
        Ok(Joined::IdOffered(id)) => refusal
            .with_error_code(ResponseError::MemberIdRequired.code())
            .with_member_id(id.into()),
        Err(error) => refusal.with_error_code(member_code(error)).with_member_id(member_id),
    }
}

fn join_of(request: &JoinGroupRequest, version: i16) -> Join {
    let protocols = request.protocols.iter().map(|protocol| Protocol {
        name: protocol.name.to_string(),
        metadata: Bytes::copy_from_slice(&protocol.metadata),
    });
    Join {
        identity: identity(&request.member_id, request.group_instance_id.as_ref()),
        session_timeout: duration_of(request.session_timeout_ms),
        rebalance_timeout: duration_of(match version {
            FIRST_JOIN_WITH_REBALANCE_TIMEOUT.. => request.rebalance_timeout_ms,
            _ => request.session_timeout_ms,
        }),
        protocol_type: request.protocol_type.to_string(),
        protocols: protocols.collect(),
        reason: request.reason.as_ref().map(StrBytes::to_string),
        can_take_id_first: version >= FIRST_JOIN_WITH_OFFERED_ID,
        can_skip_assignment: version >= FIRST_JOIN_WITH_SKIPPING,
        ..Join::default()
    }
}

fn seated(seat: Seat, version: i16) -> JoinGroupResponse {
    let member = |(identity, metadata): (Identity, Bytes)| {
        let instance_id = identity.instance_id.filter(|_| version >= FIRST_JOIN_WITH_INSTANCES);
        JoinGroupResponseMember::default()
            .with_member_id(identity.member_id.into())
            .with_group_instance_id(instance_id.map(StrBytes::from))
            .with_metadata(metadata)
    };
    let has_type = version >= FIRST_JOIN_WITH_PROTOCOL_TYPE;
    JoinGroupResponse::default()
        .with_generation_id(seat.generation.0)
        .with_protocol_type(has_type.then(|| text(seat.protocol_type)))
        .with_protocol_name(Some(seat.protocol.into()))
        .with_leader(seat.leader.into())
        .with_skip_assignment(seat.skip_assignment && version >= FIRST_JOIN_WITH_SKIPPING)
        .with_member_id(seat.member_id.into())
        .with_members(seat.members.into_iter().map(member).collect())
}

pub async fn sync_group(
    kafka: &Kafka,
    connection: &Connection,
    mut request: Request,
) -> Result<Response, Hangup> {
    let envelope = request.envelope;
    let sealed = request.decode_sealed::<SyncGroupRequest>()?;
    let sync = async |body: SyncGroupRequest| {
        let assignments = body
            .assignments
            .iter()
            .map(|share| (share.member_id.to_string(), Bytes::copy_from_slice(&share.assignment)));
        let identity = identity(&body.member_id, body.group_instance_id.as_ref());
        let sync = SyncRequest {
            caller: Caller { identity, generation: Generation(body.generation_id) },
            protocol_type: body.protocol_type.as_ref().map(StrBytes::to_string),
            protocol: body.protocol_name.as_ref().map(StrBytes::to_string),
            assignments: assignments.collect(),
        };
        let waiting = kafka.broker.sync_group(&body.group_id, sync).await;
        drop((body, request));
        synced(wait(waiting, connection).await, envelope.version)
    };
    kafka.respond(envelope, &kafka.guarded(sealed, sync).await)
}

fn synced(outcome: Result<Assigned, GroupError>, version: i16) -> SyncGroupResponse {
    let (response, has_protocol) =
        (SyncGroupResponse::default(), version >= FIRST_SYNC_WITH_PROTOCOL);
    match outcome {
        Ok(assigned) => response
            .with_protocol_type(has_protocol.then(|| text(assigned.protocol_type)))
            .with_protocol_name(has_protocol.then(|| assigned.protocol.into()))
            .with_assignment(assigned.assignment),
        // Older clients do not expect to hear of a load here.
        Err(GroupError::Loading) => response.with_error_code(code(GroupError::Rebalancing)),
        Err(error) => response.with_error_code(member_code(error)),
    }
}

pub async fn heartbeat(kafka: &Kafka, request: HeartbeatRequest, _: i16) -> HeartbeatResponse {
    let identity = identity(&request.member_id, request.group_instance_id.as_ref());
    let caller = Caller { identity, generation: Generation(request.generation_id) };
    let code = match kafka.broker.heartbeat(&request.group_id, caller).await {
        // Sessions start when the load ends.
        Ok(()) | Err(GroupError::Loading) => 0,
        Err(error) => member_code(error),
    };
    HeartbeatResponse::default().with_error_code(code)
}

pub async fn leave_group(
    kafka: &Kafka,
    request: LeaveGroupRequest,
    version: i16,
) -> LeaveGroupResponse {
    let members = match version {
        FIRST_LEAVE_WITH_MANY.. => request.members,
        _ => vec![MemberIdentity::default().with_member_id(request.member_id)],
    };
    let leavers = members.iter().map(|member| {
        let reason = member.reason.as_ref().map(StrBytes::to_string);
        (identity(&member.member_id, member.group_instance_id.as_ref()), reason)
    });
    let response = LeaveGroupResponse::default();
    let outcomes = match kafka.broker.leave_group(&request.group_id, leavers.collect()).await {
        Ok(outcomes) => outcomes,
        Err(GroupError::UnknownGroup) => vec![Err(GroupError::UnknownMember); members.len()],
        Err(error) => return response.with_error_code(code(error)),
    };
    let mut codes = outcomes.into_iter().map(|outcome| outcome.err().map_or(0, code));
    if version < FIRST_LEAVE_WITH_MANY {
        return response.with_error_code(codes.next().unwrap_or(0));
    }
    let answer = |(member, code): (MemberIdentity, i16)| {
        MemberResponse::default()
            .with_member_id(member.member_id)
            .with_group_instance_id(member.group_instance_id)
            .with_error_code(code)
    };
    response.with_members(members.into_iter().zip(codes).map(answer).collect())
}
