//! The settings of a group, for DescribeConfigs and the requests that alter them.

use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsSynonym,
};

use crate::broker::groups::{EARLIEST, Knob, OverridesEdit};
use crate::broker::remote::{Fault, FaultKind};
use crate::config::{Edit, Explained, Kind, Settings, Source};
use crate::kafka::Kafka;
use crate::kafka::api::configs::{source_code, type_code};
use crate::kafka::api::refusal::Refusal;
use crate::kafka::api::text;

/// Each overrides the node's setting that has [`NODE_PREFIX`] before its key.
const NUMBERS: [(&str, Knob); 6] = [
    ("consumer.session.timeout.ms", Knob::SessionTimeout),
    ("consumer.heartbeat.interval.ms", Knob::HeartbeatInterval),
    ("share.session.timeout.ms", Knob::ShareSessionTimeout),
    ("share.heartbeat.interval.ms", Knob::ShareHeartbeatInterval),
    ("share.record.lock.duration.ms", Knob::LockDuration),
    ("share.delivery.count.limit", Knob::DeliveryLimit),
];
const NODE_PREFIX: &str = "group.";

const OFFSET_RESET: &str = "share.auto.offset.reset";
const OFFSET_RESET_DOC: &str = "Where a share group begins in a partition that is new to it: \
    latest, earliest, or by_duration: and an ISO 8601 duration.";
const BY_DURATION: &str = "by_duration:";
const ISOLATION: &str = "share.isolation.level";
const ISOLATION_DOC: &str = "It can only be read_committed: share groups are never given the \
    records of open or aborted transactions.";
const READ_COMMITTED: &str = "read_committed";

const SET_FOR_GROUP: i8 = 8;

fn refusal(fault: Fault) -> Refusal {
    let error = match fault.kind {
        FaultKind::InvalidName => ResponseError::InvalidRequest,
        FaultKind::OutOfMemory => ResponseError::PolicyViolation,
        _ => ResponseError::RequestTimedOut,
    };
    Refusal::new(error, fault)
}

fn synonym(key: &'static str, value: impl ToString, source: i8) -> DescribeConfigsSynonym {
    let synonym = DescribeConfigsSynonym::default().with_name(key.into());
    synonym.with_value(Some(text(value))).with_source(source)
}

/// The first layer is in effect.
fn entry(
    (key, kind, doc): (&'static str, Kind, &str),
    layers: impl IntoIterator<Item = DescribeConfigsSynonym>,
) -> Option<DescribeConfigsResourceResult> {
    let layers = Vec::from_iter(layers);
    let entry = DescribeConfigsResourceResult::default()
        .with_name(key.into())
        .with_value(layers.first()?.value.clone())
        .with_config_source(layers.first()?.source)
        .with_config_type(type_code(kind))
        .with_documentation(Some(text(doc)));
    Some(entry.with_synonyms(layers))
}

fn show_lookback(seconds: u32) -> String {
    match seconds {
        0 => "latest".to_owned(),
        EARLIEST => "earliest".to_owned(),
        _ => format!("{BY_DURATION}{}", jiff::SignedDuration::from_secs(seconds.into())),
    }
}

fn parse_lookback(value: &str) -> Option<u32> {
    match value {
        "latest" => Some(0),
        "earliest" => Some(EARLIEST),
        _ => {
            let span: Span = value.strip_prefix(BY_DURATION)?.parse().ok()?;
            let duration = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
            Duration::try_from(duration).ok()?.as_millis().div_ceil(1000).try_into().ok()
        }
    }
}

/// With synonyms and documentation.
pub async fn describe(
    kafka: &Kafka,
    group: &str,
) -> Result<Vec<DescribeConfigsResourceResult>, Refusal> {
    let own = kafka.broker.group_overrides_anywhere(group).await.map_err(refusal)?;
    let number = |node: Explained| {
        let wanted = node.key().strip_prefix(NODE_PREFIX)?;
        let (key, knob) = NUMBERS.into_iter().find(|(key, _)| *key == wanted)?;
        let own = own.get(knob).map(|value| synonym(key, value, SET_FOR_GROUP));
        let inherited = node.layers.into_iter();
        let inherited = inherited.map(|it| synonym(it.key, it.value, source_code(&it.source)));
        entry((key, Kind::Int, &node.doc), own.into_iter().chain(inherited))
    };
    let usual = |key, value| synonym(key, value, source_code(&Source::Default));
    let reset = own.get(Knob::Lookback).map(show_lookback);
    let reset = reset.map(|value| synonym(OFFSET_RESET, value, SET_FOR_GROUP));
    let resets = reset.into_iter().chain([usual(OFFSET_RESET, "latest")]);
    let words = [
        entry((OFFSET_RESET, Kind::Text, OFFSET_RESET_DOC), resets),
        entry((ISOLATION, Kind::Text, ISOLATION_DOC), [usual(ISOLATION, READ_COMMITTED)]),
    ];
    let numbers = kafka.broker.settings().explain().into_iter().map(number);
    Ok(numbers.chain(words).flatten().collect())
}

fn range_of(knob: Knob, node: &Settings) -> RangeInclusive<u128> {
    let longest = node.group_max_session_timeout.as_millis();
    match knob {
        Knob::SessionTimeout | Knob::ShareSessionTimeout => {
            node.group_min_session_timeout.as_millis()..=longest
        }
        Knob::HeartbeatInterval | Knob::ShareHeartbeatInterval => 10..=longest,
        Knob::LockDuration => 100..=Duration::from_hours(12).as_millis(),
        Knob::DeliveryLimit => 1..=10_000,
        Knob::Lookback => 0..=EARLIEST.into(),
    }
}

/// Adds one key's new value, if it has one, to `change`.
fn read(
    key: &str,
    value: Option<&str>,
    node: &Settings,
    change: &mut OverridesEdit,
) -> Result<(), String> {
    let must_be = |what: &str| format!("{key} must be {what}, not {:?}", value.unwrap_or_default());
    if key == ISOLATION {
        let why = "read_committed, as RingMQ gives share groups only what is committed";
        return value
            .is_none_or(|it| it == READ_COMMITTED)
            .then_some(())
            .ok_or_else(|| must_be(why));
    }
    if key == OFFSET_RESET {
        let invalid = || must_be("latest, earliest or like by_duration:PT1H");
        let seconds = value.map(|it| parse_lookback(it).ok_or_else(invalid)).transpose()?;
        change.set(Knob::Lookback, seconds);
        return Ok(());
    }
    let Some((_, knob)) = NUMBERS.into_iter().find(|(known, _)| *known == key) else {
        let known = NUMBERS.map(|(key, _)| key).join(", ");
        return Err(format!(
            "a group's settings are {known}, {OFFSET_RESET} and {ISOLATION}, not {key:?}"
        ));
    };
    let range = range_of(knob, node);
    let parse = |text: &str| {
        let number = text.parse::<u32>().ok().filter(|it| range.contains(&u128::from(*it)));
        number.ok_or_else(|| must_be(&format!("{} to {}", range.start(), range.end())))
    };
    change.set(knob, value.map(parse).transpose()?);
    Ok(())
}

pub async fn alter(
    kafka: &Kafka,
    group: &str,
    edits: Vec<(String, Edit)>,
    replace: bool,
    check_only: bool,
) -> Result<(), Refusal> {
    let mut change = if replace { OverridesEdit::CLEAR } else { OverridesEdit::default() };
    let invalid = |reason| Refusal(ResponseError::InvalidConfig, reason);
    for (key, edit) in edits {
        let value = match &edit {
            Edit::Delete => None,
            Edit::Set(value) => Some(value.trim()),
            Edit::Append(_) | Edit::Subtract(_) => {
                return Err(invalid(format!("{key} is no list")));
            }
        };
        read(&key, value, kafka.broker.settings(), &mut change).map_err(invalid)?;
    }
    let change = if check_only { OverridesEdit::default() } else { change };
    kafka.broker.edit_group_overrides_anywhere(group, change).await.map(drop).map_err(refusal)
}
