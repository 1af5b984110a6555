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
use ringmq_record::NodeId;

use super::refusal::{Refusal, code_and_message, latest, named_topic, without_repeats};
use super::throttle::{self, Throttle};
use super::{Response, groups, put_length, text};
use crate::broker::access::{self, Resource};
use crate::broker::{MetadataView, PartitionError};
use crate::config::{Alteration, Described, Edit, Explained, Kind, Source, TopicSettings};
use crate::kafka::Kafka;
use crate::kafka::errors::Hangup;
use crate::kafka::request::Request;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const BROKER_LOGGER: i8 = 8;
const CLIENT_METRICS: i8 = 16;
const GROUP: i8 = 32;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// The sources of what was set while brokers ran: for one of them, and for all.
const SET_FOR_BROKER: i8 = 2;
const SET_FOR_ALL_BROKERS: i8 = 3;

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

pub(super) fn type_code(kind: Kind) -> i8 {
    match kind {
        Kind::Boolean => 1,
        Kind::Text => 2,
        Kind::Int => 3,
        Kind::Long => 5,
        Kind::Double => 6,
        Kind::List => 7,
        Kind::Password => 9,
    }
}

/// What a caller needs permission on, for a resource's settings.
pub fn owner_of_settings(resource_type: i8, name: &str) -> Resource<'_> {
    match resource_type {
        TOPIC => Resource::Topic(name),
        GROUP => Resource::Group(name),
        _ => Resource::Cluster,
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
        let owner = owner_of_settings(resource.resource_type, &resource.resource_name);
        let outcome = if let Err(denied) = kafka.check(access::Operation::DescribeConfigs, owner) {
            Err(PartitionError::from(denied).into())
        } else if out.len() + BYTES_PER_DESCRIPTION <= limit {
            let described = match resource.resource_type {
                GROUP => describe_group(kafka, &body, resource).await,
                _ => describe(kafka, &body, resource),
            };
            described.map(|configs| result.configs = configs)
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
    Ok(kafka.finish_response(out))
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
            let is_fixed = topic.is_internal() || metadata.check_not_owned(topic.id()).is_err();
            (TopicSettings::explain(node, topic.overrides()), is_fixed)
        }
        // The defaults that were set for all brokers while they ran.
        BROKER if name.is_empty() => (Vec::new(), true),
        BROKER if name.parse() == Ok(kafka.id().0) => (node.explain(), true),
        BROKER => {
            let reason = format!(
                "this is broker {}, not {name:?}: each describes only itself",
                kafka.id().0
            );
            return Err(Refusal(ResponseError::InvalidRequest, reason));
        }
        other => return Err(has_no_settings(other)),
    };
    let keys = resource.configuration_keys.as_deref().unwrap_or_default();
    let is_wanted = |name: &str| keys.is_empty() || keys.iter().any(|key| **key == *name);
    let synonym = |layer: Described| {
        DescribeConfigsSynonym::default()
            .with_name(layer.key.into())
            .with_source(source_code(&layer.source))
            .with_value(Some(layer.value.into()))
    };
    let entry = |setting: Explained| {
        let is_secret = setting.kind == Kind::Password;
        let entry = DescribeConfigsResourceResult::default()
            .with_name(setting.key().into())
            .with_value((!is_secret).then(|| text(&setting.effective().value)))
            .with_is_sensitive(is_secret)
            .with_config_source(source_code(&setting.effective().source))
            .with_read_only(read_only)
            .with_config_type(type_code(setting.kind))
            .with_documentation(request.include_documentation.then(|| setting.doc.into()));
        let synonyms =
            setting.layers.into_iter().filter(|_| request.include_synonyms && !is_secret);
        entry.with_synonyms(synonyms.map(synonym).collect())
    };
    let mut entries: Vec<_> =
        settings.into_iter().filter(|it| is_wanted(it.key())).map(entry).collect();
    if let (BROKER, Some(rate)) = (resource.resource_type, metadata.move_rate()) {
        let source = if name.is_empty() { SET_FOR_ALL_BROKERS } else { SET_FOR_BROKER };
        for mut entry in throttle::describe(rate, source) {
            entry.synonyms.retain(|_| request.include_synonyms);
            entry.documentation.take_if(|_| !request.include_documentation);
            entries.extend(is_wanted(&entry.name).then_some(entry));
        }
    }
    Ok(entries)
}

async fn describe_group(
    kafka: &Kafka,
    request: &DescribeConfigsRequest,
    resource: &DescribeConfigsResource,
) -> Result<Vec<DescribeConfigsResourceResult>, Refusal> {
    let mut entries = groups::settings::describe(kafka, &resource.resource_name).await?;
    let keys = resource.configuration_keys.as_deref().unwrap_or_default();
    entries.retain(|entry| keys.is_empty() || keys.contains(&entry.name));
    for entry in &mut entries {
        entry.synonyms.retain(|_| request.include_synonyms);
        entry.documentation.take_if(|_| !request.include_documentation);
    }
    Ok(entries)
}

fn has_no_settings(resource_type: i8) -> Refusal {
    let reason =
        format!("only topics, groups and brokers have settings, not resource type {resource_type}");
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
    let metadata = kafka.broker.metadata();
    if is_wanted(BROKER) {
        let nodes = metadata.nodes().iter().filter(|node| kafka.endpoint(node).is_some());
        response.config_resources.extend(nodes.map(|node| resource(BROKER, text(node.id))));
    }
    if is_wanted(TOPIC) {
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
    let (mut response, metadata) = (AlterConfigsResponse::default(), latest(kafka).await);
    for (resource, verdict) in
        without_repeats(request.resources, |r| (r.resource_type, r.resource_name.clone()))
    {
        let (kind, name) = (resource.resource_type, resource.resource_name);
        let operations = resource.configs.into_iter().map(|c| (c.name, SET, c.value));
        let edits = verdict.and_then(|()| read_edits(operations));
        let (code, reason) =
            code_and_message(alter(kafka, metadata.clone(), kind, &name, edits, manner).await);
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
    let (mut response, metadata) =
        (IncrementalAlterConfigsResponse::default(), latest(kafka).await);
    for (resource, verdict) in
        without_repeats(request.resources, |r| (r.resource_type, r.resource_name.clone()))
    {
        let (kind, name) = (resource.resource_type, resource.resource_name);
        let operations =
            resource.configs.into_iter().map(|c| (c.name, c.config_operation, c.value));
        let edits = verdict.and_then(|()| read_edits(operations));
        let (code, reason) =
            code_and_message(alter(kafka, metadata.clone(), kind, &name, edits, manner).await);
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
    metadata: Result<MetadataView, Refusal>,
    resource_type: i8,
    name: &str,
    edits: Result<Vec<(String, Edit)>, Refusal>,
    manner: Manner,
) -> Result<(), Refusal> {
    let (edits, metadata) = (edits?, metadata?);
    let verb = if manner.replace { "replaced" } else { "changed" };
    let (kind, shown) = (owner_of_settings(resource_type, name).kind(), format!("{edits:?}"));
    apply(kafka, &metadata, resource_type, name, edits, manner).await?;
    if !manner.check_only {
        kafka.caller().record(format_args!("{verb} the settings of {kind} {name:?}: {shown}"));
    }
    Ok(())
}

async fn apply(
    kafka: &Kafka,
    metadata: &MetadataView,
    resource_type: i8,
    name: &str,
    edits: Vec<(String, Edit)>,
    Manner { replace, check_only }: Manner,
) -> Result<(), Refusal> {
    let is_node = |name: &str| name.parse().is_ok_and(|id| metadata.node(NodeId(id)).is_some());
    match resource_type {
        TOPIC => {
            let (id, mut edits) = (named_topic(metadata, name)?.id(), edits);
            // MirrorMaker deletes every key that has its default on the other side, new ones too.
            edits.retain(|(key, edit)| *edit != Edit::Delete || TopicSettings::has(key));
            Ok(kafka.broker.alter_topic(id, Alteration { replace, edits }, check_only).await?)
        }
        GROUP => groups::settings::alter(kafka, name, edits, replace, check_only).await,
        BROKER if name.is_empty() || is_node(name) => {
            let rate = match throttle::read(&edits, replace)? {
                Throttle::Keep => metadata.move_rate(),
                Throttle::Lift => None,
                Throttle::Set(rate) => Some(rate),
            };
            match check_only || rate == metadata.move_rate() {
                true => Ok(()),
                false => Ok(kafka.broker.set_move_rate(rate).await?),
            }
        }
        BROKER => Err(Refusal(
            ResponseError::InvalidRequest,
            format!("the cluster has no broker {name:?}"),
        )),
        other => Err(has_no_settings(other)),
    }
}
