//! ListGroups, DescribeGroups and DeleteGroups.

use futures_util::StreamExt;
use futures_util::stream;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse,
    GroupId, ListGroupsRequest, ListGroupsResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::code;
use crate::broker::groups::{
    GroupDescription, GroupError, GroupKind, GroupState, MemberDescription,
};
use crate::kafka::Kafka;
use crate::kafka::api::refusal::distinct;
use crate::kafka::api::{Response, message, text};
use crate::kafka::errors::Hangup;
use crate::kafka::request::Request;

const FIRST_LIST_WITH_STATES: i16 = 4;
const FIRST_LIST_WITH_TYPES: i16 = 5;
const FIRST_DESCRIBE_WITH_INSTANCES: i16 = 4;
const FIRST_DESCRIBE_WITH_NOT_FOUND: i16 = 6;

/// Read, delete and describe, as bits of Kafka's ACL codes.
pub const GROUP_OPERATIONS: i32 = 0b1_0100_1000;
/// Deletions that are in flight together share syncs.
const DELETIONS_AT_ONCE: usize = 32;

pub async fn list_groups(kafka: &Kafka, request: Request) -> Result<Response, Hangup> {
    let version = request.envelope.version;
    kafka.report(request, async |body| list(kafka, body, version).await).await
}

async fn list(kafka: &Kafka, request: ListGroupsRequest, version: i16) -> ListGroupsResponse {
    let groups = match kafka.broker.list_groups().await {
        Ok(groups) => groups,
        Err(error) => return ListGroupsResponse::default().with_error_code(code(error)),
    };
    let passes = |filter: &[StrBytes], name: &str| {
        filter.is_empty() || filter.iter().any(|wanted| wanted.trim().eq_ignore_ascii_case(name))
    };
    let (mut states, mut kinds) =
        (GroupState::ALL.to_vec(), vec![GroupKind::Classic, GroupKind::Consumer, GroupKind::Share]);
    states.retain(|state| passes(&request.states_filter, state.name()));
    kinds.retain(|kind| passes(&request.types_filter, kind.name()));
    let since = |first, name| StrBytes::from_static_str(if version >= first { name } else { "" });
    let wanted =
        groups.into_iter().filter(|it| states.contains(&it.state) && kinds.contains(&it.kind));
    let listed = wanted.map(|group| {
        ListedGroup::default()
            .with_group_id(GroupId(text(group.id)))
            .with_protocol_type(text(group.protocol_type))
            .with_group_state(since(FIRST_LIST_WITH_STATES, group.state.name()))
            .with_group_type(since(FIRST_LIST_WITH_TYPES, group.kind.name()))
    });
    ListGroupsResponse::default().with_groups(listed.collect())
}

pub async fn describe_groups(kafka: &Kafka, request: Request) -> Result<Response, Hangup> {
    let version = request.envelope.version;
    let describe_all = async |body: DescribeGroupsRequest| {
        let mut response = DescribeGroupsResponse::default();
        for id in distinct(body.groups, Clone::clone) {
            let mut group = match kafka.broker.describe_group(&id).await {
                Ok(group) if group.kind == GroupKind::Classic => described(group, version),
                Ok(_) => undescribed(GroupError::OtherProtocol, version),
                Err(error) => undescribed(error, version),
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

fn described(group: GroupDescription, version: i16) -> DescribedGroup {
    let member = |member: MemberDescription| {
        let instance_id = member.instance_id.filter(|_| version >= FIRST_DESCRIBE_WITH_INSTANCES);
        DescribedGroupMember::default()
            .with_member_id(member.id.into())
            .with_group_instance_id(instance_id.map(StrBytes::from))
            .with_client_id(member.client_id.into())
            .with_client_host(java_address(&member.host))
            .with_member_metadata(member.metadata)
            .with_member_assignment(member.assignment)
    };
    DescribedGroup::default()
        .with_group_state(group.state.name().into())
        .with_protocol_type(text(group.protocol_type))
        .with_protocol_data(group.protocol.unwrap_or_default().into())
        .with_members(group.members.into_iter().map(member).collect())
}

/// As Java prints an address.
pub fn java_address(host: &str) -> StrBytes {
    format!("/{host}").into()
}

fn undescribed(error: GroupError, version: i16) -> DescribedGroup {
    let is_missing = matches!(error, GroupError::UnknownGroup | GroupError::OtherProtocol);
    let state = if is_missing { "Dead" } else { "" };
    let group = DescribedGroup::default().with_group_state(state.into());
    match version {
        FIRST_DESCRIBE_WITH_NOT_FOUND.. => {
            group.with_error_code(code(error)).with_error_message(message(error))
        }
        _ if is_missing => group,
        _ => group.with_error_code(code(error)),
    }
}

pub async fn delete_groups(
    kafka: &Kafka,
    request: DeleteGroupsRequest,
    _version: i16,
) -> DeleteGroupsResponse {
    let delete = async |id: GroupId| {
        let code = kafka.broker.delete_group(&id).await.err().map_or(0, code);
        if code == 0 {
            kafka.caller().record(format_args!("deleted group {:?}", id.as_str()));
        }
        DeletableGroupResult::default().with_group_id(id).with_error_code(code)
    };
    let ids = distinct(request.groups_names, Clone::clone);
    let results = stream::iter(ids).map(delete).buffered(DELETIONS_AT_ONCE);
    DeleteGroupsResponse::default().with_results(results.collect().await)
}
