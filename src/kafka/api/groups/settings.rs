//! The settings of a group, for DescribeConfigs and the requests that alter them.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsSynonym,
};

use crate::broker::groups::OverridesEdit;
use crate::broker::remote::{Fault, FaultKind};
use crate::config::{Edit, Explained, Kind};
use crate::kafka::Kafka;
use crate::kafka::api::configs::{source_code, type_code};
use crate::kafka::api::refusal::Refusal;
use crate::kafka::api::text;

const SESSION_TIMEOUT: &str = "consumer.session.timeout.ms";
const HEARTBEAT_INTERVAL: &str = "consumer.heartbeat.interval.ms";
/// Before a group's key, it names the node's setting.
const NODE_PREFIX: &str = "group.";
const SET_FOR_GROUP: i8 = 8;
const MIN_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(10);

fn refusal(fault: Fault) -> Refusal {
    let error = match fault.kind {
        FaultKind::InvalidName => ResponseError::InvalidRequest,
        FaultKind::OutOfMemory => ResponseError::PolicyViolation,
        _ => ResponseError::RequestTimedOut,
    };
    Refusal::new(error, fault)
}

/// With synonyms and documentation.
pub async fn describe(
    kafka: &Kafka,
    group: &str,
) -> Result<Vec<DescribeConfigsResourceResult>, Refusal> {
    let own = kafka.broker.group_overrides_anywhere(group).await.map_err(refusal)?;
    let synonym = |key: &'static str, value: String, source| {
        let synonym = DescribeConfigsSynonym::default().with_name(key.into());
        synonym.with_value(Some(value.into())).with_source(source)
    };
    let entry = |node: Explained| {
        let (key, own) = match node.key().strip_prefix(NODE_PREFIX)? {
            SESSION_TIMEOUT => (SESSION_TIMEOUT, own.session_timeout),
            HEARTBEAT_INTERVAL => (HEARTBEAT_INTERVAL, own.heartbeat_interval),
            _ => return None,
        };
        let own = own.map(|millis| synonym(key, millis.to_string(), SET_FOR_GROUP));
        let inherited = node.layers.into_iter();
        let inherited = inherited.map(|it| synonym(it.key, it.value, source_code(&it.source)));
        let layers: Vec<_> = own.into_iter().chain(inherited).collect();
        let entry = DescribeConfigsResourceResult::default()
            .with_name(key.into())
            .with_value(layers.first()?.value.clone())
            .with_config_source(layers.first()?.source)
            .with_config_type(type_code(Kind::Int))
            .with_documentation(Some(text(node.doc)));
        Some(entry.with_synonyms(layers))
    };
    Ok(kafka.broker.settings().explain().into_iter().filter_map(entry).collect())
}

pub async fn alter(
    kafka: &Kafka,
    group: &str,
    edits: Vec<(String, Edit)>,
    replace: bool,
    check_only: bool,
) -> Result<(), Refusal> {
    let (node, unnamed) = (kafka.broker.settings(), replace.then_some(None));
    let mut change = OverridesEdit { session_timeout: unnamed, heartbeat_interval: unnamed };
    let invalid = |reason| Refusal(ResponseError::InvalidConfig, reason);
    for (key, edit) in edits {
        let (slot, least) = match key.as_str() {
            SESSION_TIMEOUT => (&mut change.session_timeout, node.group_min_session_timeout),
            HEARTBEAT_INTERVAL => (&mut change.heartbeat_interval, MIN_HEARTBEAT_INTERVAL),
            _ => {
                let known = format!("{SESSION_TIMEOUT} and {HEARTBEAT_INTERVAL}");
                return Err(invalid(format!("a group's settings are {known}, not {key:?}")));
            }
        };
        let (least, most) = (least.as_millis(), node.group_max_session_timeout.as_millis());
        *slot = Some(match edit {
            Edit::Delete => None,
            Edit::Set(value) => match value.trim().parse::<u32>() {
                Ok(millis) if (least..=most).contains(&millis.into()) => Some(millis),
                _ => {
                    return Err(invalid(format!("{key} must be {least} to {most}, not {value:?}")));
                }
            },
            Edit::Append(_) | Edit::Subtract(_) => {
                return Err(invalid(format!("{key} is no list")));
            }
        });
    }
    let change = if check_only { OverridesEdit::default() } else { change };
    kafka.broker.edit_group_overrides_anywhere(group, change).await.map(drop).map_err(refusal)
}
