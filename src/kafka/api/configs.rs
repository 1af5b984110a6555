//! Describing, listing and altering the settings of topics and of the node.

use std::collections::HashSet;

use bytes::{BufMut, BytesMut};
use futures_lite::future::yield_now;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, DescribeConfigsRequest,
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, ListConfigResourcesRequest,
    ListConfigResourcesResponse, alter_configs_response, incremental_alter_configs_response,
};
use kafka_protocol::protocol::{Encodable, StrBytes};

use super::refusal::{Refusal, code_and_message, named_topic, without_repeats};
use super::{Response, put_length, text};
use crate::config::{Alteration, Described, Edit, Explained, Kind, Source, TopicSettings};
use crate::kafka::Kafka;
use crate::kafka::errors::Hangup;
use crate::kafka::request::{Request, set_length};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const BROKER_LOGGER: i8 = 8;
const CLIENT_METRICS: i8 = 16;
const GROUP: i8 = 32;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

const FIRST_FLEXIBLE_DESCRIBE: i16 = 4;

/// More than the encoded settings of a topic or of the node, with synonyms and documentation.
const BYTES_PER_DESCRIPTION: usize = 16 << 10;
const DESCRIPTIONS_PER_TURN: usize = 8;
/// A topic's name twice, and its structure.
const BYTES_PER_LISTING: usize = 600;

/// Kafka's number for a source.
pub(super) fn source_code(source: &Source) -> i8 {
    match source {
        Source::Topic => 1,
        Source::File { .. } | Source::Variable(_) | Source::Flag(_) => 4,
        Source::Default => 5,
    }
}

fn type_code(kind: Kind) -> i8 {
    match kind {
        Kind::Boolean => 1,
        Kind::Text => 2,
        Kind::Int => 3,
        Kind::Long => 5,
        Kind::Double => 6,
        Kind::List => 7,
    }
}

/// Each result is encoded as soon as it is made, as its structures are several times larger.
pub async fn describe_configs(kafka: &Kafka, mut request: Request) -> Result<Response, Hangup> {
    let body: DescribeConfigsRequest = request.decode()?;
    let version = request.envelope.version;
    let flexible = version >= FIRST_FLEXIBLE_DESCRIBE;
    // The buffer may double as it grows.
    let limit = kafka.broker.memory().responses.capacity() / 2;
    let _building = kafka.room_for(body.resources.len() * BYTES_PER_DESCRIPTION).await;

    let mut out = BytesMut::new();
    request.envelope.begin(&mut out);
    out.put_i32(0); // throttle time
    put_length(&mut out, Some(body.resources.len()), flexible);
    for (number, resource) in (1..).zip(&body.resources) {
        let mut result = DescribeConfigsResult::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone());
        let outcome = if out.len() + BYTES_PER_DESCRIPTION <= limit {
            describe(kafka, &body, resource).map(|configs| result.configs = configs)
        } else {
            let reason = "the response would not fit in memory; ask for fewer at a time";
            Err(Refusal::new(ResponseError::PolicyViolation, reason))
        };
        (result.error_code, result.error_message) = code_and_message(outcome);
        result.encode(&mut out, version).map_err(|error| Hangup::Unencodable(error.to_string()))?;
        if number % DESCRIPTIONS_PER_TURN == 0 {
            yield_now().await;
        }
    }
    if flexible {
        out.put_u8(0); // tagged fields
    }
    let length = out.len();
    set_length(&mut out, length);
    Ok(kafka.response_of(out))
}

fn describe(
    kafka: &Kafka,
    request: &DescribeConfigsRequest,
    resource: &DescribeConfigsResource,
) -> Result<Vec<DescribeConfigsResourceResult>, Refusal> {
    let (node, name) = (kafka.broker.settings(), resource.resource_name.as_str());
    let metadata = kafka.broker.metadata();
    let (settings, read_only) = match resource.resource_type {
        TOPIC => {
            let topic = named_topic(&metadata, name)?;
            (TopicSettings::explain(node, topic.overrides()), topic.is_internal())
        }
        // The defaults that were set for all brokers while they ran.
        BROKER if name.is_empty() => (Vec::new(), true),
        BROKER if name.parse() == Ok(kafka.id().0) => (node.explain(), true),
        BROKER => {
            let reason = format!("this is broker {}, not {name:?}", kafka.id().0);
            return Err(Refusal(ResponseError::InvalidRequest, reason));
        }
        other => return Err(has_no_settings(other)),
    };
    let keys = resource.configuration_keys.as_deref().unwrap_or_default();
    let is_wanted =
        |setting: &Explained| keys.is_empty() || keys.iter().any(|key| **key == *setting.key());
    let synonym = |layer: Described| {
        DescribeConfigsSynonym::default()
            .with_name(layer.key.into())
            .with_source(source_code(&layer.source))
            .with_value(Some(layer.value.into()))
    };
    let entry = |setting: Explained| {
        let entry = DescribeConfigsResourceResult::default()
            .with_name(setting.key().into())
            .with_value(Some(text(&setting.effective().value)))
            .with_config_source(source_code(&setting.effective().source))
            .with_read_only(read_only)
            .with_config_type(type_code(setting.kind))
            .with_documentation(request.include_documentation.then(|| setting.doc.into()));
        let synonyms = setting.layers.into_iter().filter(|_| request.include_synonyms);
        entry.with_synonyms(synonyms.map(synonym).collect())
    };
    Ok(settings.into_iter().filter(is_wanted).map(entry).collect())
}

fn has_no_settings(resource_type: i8) -> Refusal {
    let reason =
        format!("only topics and brokers have settings, not resource type {resource_type}");
    Refusal(ResponseError::InvalidRequest, reason)
}

pub async fn list_config_resources(
    kafka: &Kafka,
    request: ListConfigResourcesRequest,
    version: i16,
) -> ListConfigResourcesResponse {
    let mut response = ListConfigResourcesResponse::default();
    let types = &request.resource_types;
    if !types.iter().all(|t| [TOPIC, BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP].contains(t)) {
        return response.with_error_code(ResponseError::UnsupportedVersion.code());
    }
    // Version 0 lists only subscriptions to client metrics.
    let is_wanted = |wanted| version > 0 && (types.is_empty() || types.contains(&wanted));
    let resource = |resource_type, name| {
        ConfigResource::default().with_resource_type(resource_type).with_resource_name(name)
    };
    if is_wanted(BROKER) {
        response.config_resources.push(resource(BROKER, text(kafka.id().0)));
    }
    if is_wanted(TOPIC) {
        let metadata = kafka.broker.metadata();
        let _building = kafka.room_for(metadata.topics().count() * BYTES_PER_LISTING).await;
        let topics = metadata.topics().map(|topic| resource(TOPIC, text(topic.name())));
        response.config_resources.extend(topics);
    }
    response
}

/// A setting's key, the operation on it, and its operand.
type Operation = (StrBytes, i8, Option<StrBytes>);

#[derive(Clone, Copy)]
struct Manner {
    replace: bool,
    check_only: bool,
}

pub async fn alter_configs(
    kafka: &Kafka,
    request: AlterConfigsRequest,
    _version: i16,
) -> AlterConfigsResponse {
    let manner = Manner { replace: true, check_only: request.validate_only };
    let mut response = AlterConfigsResponse::default();
    for (resource, verdict) in
        without_repeats(request.resources, |r| (r.resource_type, r.resource_name.clone()))
    {
        let (kind, name) = (resource.resource_type, resource.resource_name);
        let operations = resource.configs.into_iter().map(|c| (c.name, SET, c.value));
        let edits = verdict.and_then(|()| read_edits(operations));
        let (code, reason) = code_and_message(alter(kafka, kind, &name, edits, manner).await);
        let answer = alter_configs_response::AlterConfigsResourceResponse::default();
        let answer = answer.with_resource_type(kind).with_resource_name(name);
        response.responses.push(answer.with_error_code(code).with_error_message(reason));
    }
    response
}

pub async fn incremental_alter_configs(
    kafka: &Kafka,
    request: IncrementalAlterConfigsRequest,
    _version: i16,
) -> IncrementalAlterConfigsResponse {
    let manner = Manner { replace: false, check_only: request.validate_only };
    let mut response = IncrementalAlterConfigsResponse::default();
    for (resource, verdict) in
        without_repeats(request.resources, |r| (r.resource_type, r.resource_name.clone()))
    {
        let (kind, name) = (resource.resource_type, resource.resource_name);
        let operations =
            resource.configs.into_iter().map(|c| (c.name, c.config_operation, c.value));
        let edits = verdict.and_then(|()| read_edits(operations));
        let (code, reason) = code_and_message(alter(kafka, kind, &name, edits, manner).await);
        let answer = incremental_alter_configs_response::AlterConfigsResourceResponse::default();
        let answer = answer.with_resource_type(kind).with_resource_name(name);
        response.responses.push(answer.with_error_code(code).with_error_message(reason));
    }
    response
}

fn read_edits(operations: impl Iterator<Item = Operation>) -> Result<Vec<(String, Edit)>, Refusal> {
    let mut seen = HashSet::new();
    let read = |(key, operation, value): Operation| {
        let refuse = |fault| {
            let reason = format!("the setting {:?} {fault}", key.as_str());
            Err(Refusal(ResponseError::InvalidRequest, reason))
        };
        let edit = match (operation, value.map(|value| value.to_string())) {
            _ if !seen.insert(key.clone()) => return refuse("is listed twice"),
            (DELETE, _) => Edit::Delete,
            (SET, Some(value)) => Edit::Set(value),
            (APPEND, Some(value)) => Edit::Append(value),
            (SUBTRACT, Some(value)) => Edit::Subtract(value),
            (SET | APPEND | SUBTRACT, None) => return refuse("has no value"),
            _ => return refuse("has an unknown operation"),
        };
        Ok((key.to_string(), edit))
    };
    operations.map(read).collect()
}

async fn alter(
    kafka: &Kafka,
    resource_type: i8,
    name: &str,
    edits: Result<Vec<(String, Edit)>, Refusal>,
    Manner { replace, check_only }: Manner,
) -> Result<(), Refusal> {
    let edits = edits?;
    match resource_type {
        TOPIC => {
            let id = named_topic(&kafka.broker.metadata(), name)?.id();
            Ok(kafka.broker.alter_topic(id, Alteration { replace, edits }, check_only).await?)
        }
        BROKER => Err(Refusal::new(
            ResponseError::InvalidRequest,
            "a node's settings are read-only while it runs: change its configuration and restart \
             it, or override the setting on a topic",
        )),
        other => Err(has_no_settings(other)),
    }
}
