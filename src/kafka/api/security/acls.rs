//! DescribeAcls, CreateAcls and DeleteAcls.

use std::net::IpAddr;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse,
    DescribeAclsRequest, DescribeAclsResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::invalid;
use crate::broker::access::{Acl, AclFilter, PatternFilter, WILDCARD};
use crate::config::Auth;
use crate::kafka::api::refusal::{Refusal, code_and_message};
use crate::kafka::api::text;
use crate::kafka::{Kafka, acl_codes};

const USER_PREFIX: &str = "User:";
/// What listing an ACL takes, in structures and encoded, with names of a usual length.
const BYTES_PER_ACL: usize = 600;

/// Consoles learn from this whether there is access control.
fn check_enabled(kafka: &Kafka) -> Result<(), Refusal> {
    match kafka.broker.settings().auth {
        Auth::Required => Ok(()),
        Auth::Off => Err(Refusal::new(
            ResponseError::SecurityDisabled,
            "ACLs have no effect without auth=required; `ringmq acl` can prepare them",
        )),
    }
}

pub async fn describe_acls(
    kafka: &Kafka,
    request: DescribeAclsRequest,
    _: i16,
) -> DescribeAclsResponse {
    let mut response = DescribeAclsResponse::default();
    let outcome = describe(kafka, request).await.map(|resources| response.resources = resources);
    (response.error_code, response.error_message) = code_and_message(outcome);
    response
}

async fn describe(
    kafka: &Kafka,
    request: DescribeAclsRequest,
) -> Result<Vec<DescribeAclsResource>, Refusal> {
    check_enabled(kafka)?;
    let asked = DeleteAclsFilter::default()
        .with_resource_type_filter(request.resource_type_filter)
        .with_resource_name_filter(request.resource_name_filter)
        .with_pattern_type_filter(request.pattern_type_filter)
        .with_principal_filter(request.principal_filter)
        .with_host_filter(request.host_filter)
        .with_operation(request.operation)
        .with_permission_type(request.permission_type);
    let Some(filter) = read_filter(&asked)? else { return Ok(Vec::new()) };
    let metadata = kafka.broker.fresh_metadata().await;
    let mut acls: Vec<_> =
        metadata.security().acls().filter(|acl| is_meant(&filter, acl)).collect();
    let _building = kafka.room_for(acls.len() * BYTES_PER_ACL).await;
    acls.sort_by_key(|acl| (acl.kind, acl.pattern, &acl.name));
    let entry = |acl: &&Acl| {
        AclDescription::default()
            .with_principal(principal(acl))
            .with_host(host(acl))
            .with_operation(acl_codes::of_operation(acl.operation))
            .with_permission_type(acl_codes::of_permission(acl.permission))
    };
    let resources =
        acls.chunk_by(|a, b| (a.kind, a.pattern, &a.name) == (b.kind, b.pattern, &b.name));
    let resources = resources.map(|acls| {
        DescribeAclsResource::default()
            .with_resource_type(acl_codes::of_kind(acls[0].kind))
            .with_pattern_type(acl_codes::of_pattern(acls[0].pattern))
            .with_resource_name(text(&acls[0].name))
            .with_acls(acls.iter().map(entry).collect())
    });
    Ok(resources.collect())
}

pub async fn create_acls(kafka: &Kafka, request: CreateAclsRequest, _: i16) -> CreateAclsResponse {
    let plans: Vec<_> = request
        .creations
        .iter()
        .map(|it| check_enabled(kafka).and_then(|()| read_acl(it)))
        .collect();
    let (caller, sound) = (kafka.caller().clone(), plans.iter().flatten().cloned().collect());
    let added = kafka.broker.add_acls(&caller, sound).await.map_err(Refusal::from);
    let results = plans.into_iter().map(|plan| {
        let (code, reason) = code_and_message(plan.and_then(|_| added.clone()));
        AclCreationResult::default().with_error_code(code).with_error_message(reason)
    });
    CreateAclsResponse::default().with_results(results.collect())
}

pub async fn delete_acls(kafka: &Kafka, request: DeleteAclsRequest, _: i16) -> DeleteAclsResponse {
    let mut response = DeleteAclsResponse::default();
    for asked in &request.filters {
        let mut result = DeleteAclsFilterResult::default();
        let outcome = delete(kafka, asked)
            .await
            .map(|acls| result.matching_acls = acls.iter().map(deleted).collect());
        (result.error_code, result.error_message) = code_and_message(outcome);
        response.filter_results.push(result);
        kafka.broker.io().share_time().await;
    }
    response
}

async fn delete(kafka: &Kafka, asked: &DeleteAclsFilter) -> Result<Vec<Acl>, Refusal> {
    check_enabled(kafka)?;
    let Some(filter) = read_filter(asked)? else { return Ok(Vec::new()) };
    let caller = kafka.caller().clone();
    Ok(kafka.broker.remove_acls_if(&caller, |acl| is_meant(&filter, acl)).await?)
}

fn is_meant(filter: &AclFilter, acl: &Acl) -> bool {
    acl_codes::is_known(acl.kind) && filter.matches(acl)
}

fn deleted(acl: &Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(acl_codes::of_kind(acl.kind))
        .with_pattern_type(acl_codes::of_pattern(acl.pattern))
        .with_resource_name(text(&acl.name))
        .with_principal(principal(acl))
        .with_host(host(acl))
        .with_operation(acl_codes::of_operation(acl.operation))
        .with_permission_type(acl_codes::of_permission(acl.permission))
}

fn principal(acl: &Acl) -> StrBytes {
    format!("{USER_PREFIX}{}", acl.user).into()
}

fn host(acl: &Acl) -> StrBytes {
    acl.host.map_or(WILDCARD.into(), text)
}

fn read_host(host: &str) -> Option<Option<IpAddr>> {
    if host == WILDCARD { Some(None) } else { host.parse().ok().map(Some) }
}

fn read_acl(asked: &AclCreation) -> Result<Acl, Refusal> {
    let user = asked.principal.strip_prefix(USER_PREFIX);
    let acl = Acl {
        user: user.ok_or_else(|| invalid("the principal must be User:NAME or User:*"))?.to_owned(),
        kind: acl_codes::kind(asked.resource_type).ok_or_else(|| {
            invalid("the resource must be a topic, a group, the cluster or a transactional id")
        })?,
        pattern: acl_codes::pattern(asked.resource_pattern_type)
            .ok_or_else(|| invalid("the pattern must be literal or prefixed"))?,
        name: asked.resource_name.to_string(),
        operation: acl_codes::operation(asked.operation)
            .ok_or_else(|| invalid("there is no such operation here"))?,
        permission: acl_codes::permission(asked.permission_type)
            .ok_or_else(|| invalid("the permission must be allow or deny"))?,
        host: read_host(&asked.host)
            .ok_or_else(|| invalid("the host must be an IP address or *"))?,
    };
    acl.check()?;
    Ok(acl)
}

/// `None` if it asks for what no ACL here can have, such as delegation tokens.
fn read_filter(asked: &DeleteAclsFilter) -> Result<Option<AclFilter>, Refusal> {
    fn part<T>(code: i8, read: fn(i8) -> Option<T>) -> Option<Option<T>> {
        if code == acl_codes::ANY { Some(None) } else { read(code).map(Some) }
    }
    let codes = [
        asked.resource_type_filter,
        asked.pattern_type_filter,
        asked.operation,
        asked.permission_type,
    ];
    if codes.iter().any(|code| *code < acl_codes::ANY) {
        return Err(invalid("a part of the filter is unknown"));
    }
    let read = || {
        Some(AclFilter {
            user: match &asked.principal_filter {
                Some(principal) => Some(principal.strip_prefix(USER_PREFIX)?.to_owned()),
                None => None,
            },
            kind: part(asked.resource_type_filter, acl_codes::kind)?,
            pattern: match asked.pattern_type_filter {
                acl_codes::ANY => PatternFilter::Any,
                acl_codes::MATCH => PatternFilter::Match,
                code => PatternFilter::Is(acl_codes::pattern(code)?),
            },
            name: asked.resource_name_filter.as_ref().map(StrBytes::to_string),
            operation: part(asked.operation, acl_codes::operation)?,
            permission: part(asked.permission_type, acl_codes::permission)?,
            host: match &asked.host_filter {
                Some(host) => Some(read_host(host)?),
                None => None,
            },
        })
    };
    Ok(read())
}
