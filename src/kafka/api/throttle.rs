//! The broker settings with which Kafka's tools throttle moves. Here they are one rate, for the
//! whole cluster, and the only settings of a broker that change while it runs.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsSynonym,
};

use super::refusal::Refusal;
use super::text;
use crate::config::Edit;

const RATES: [&str; 2] =
    ["follower.replication.throttled.rate", "leader.replication.throttled.rate"];
/// The reassignment tool deletes this with the others.
const RATE_BETWEEN_DIRECTORIES: &str = "replica.alter.log.dirs.io.max.bytes.per.second";

/// As for `replica.move.bytes.per.second`. People set less to hold a move, so it is not refused.
const MIN_RATE: u64 = 1024;

const DOC: &str = "Replaces replica.move.bytes.per.second on every node. The leader's and the \
                   follower's rate are one value.";
const LONG: i8 = 5;

/// What edits do to the rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Throttle {
    Keep,
    Lift,
    Set(u64),
}

/// A move would be held to both rates, so the lower counts.
pub(super) fn read(edits: &[(String, Edit)], replace: bool) -> Result<Throttle, Refusal> {
    let mut throttle = if replace { Throttle::Lift } else { Throttle::Keep };
    for (key, edit) in edits {
        let invalid = |fault| Refusal(ResponseError::InvalidConfig, format!("{key} {fault}"));
        throttle = match (edit, throttle) {
            (Edit::Delete, _) if key == RATE_BETWEEN_DIRECTORIES => continue,
            _ if key == RATE_BETWEEN_DIRECTORIES => {
                return Err(invalid("cannot be set: replicas do not move between directories"));
            }
            _ if !RATES.contains(&key.as_str()) => {
                return Err(Refusal::new(
                    ResponseError::InvalidRequest,
                    "a node's settings are read-only while it runs, except for the replication \
                     throttle: change its configuration and restart it, or override the setting \
                     on a topic",
                ));
            }
            (Edit::Delete, Throttle::Set(_)) => continue,
            (Edit::Delete, _) => Throttle::Lift,
            (Edit::Set(value), _) => {
                let rate = value.trim().parse::<i64>().ok().and_then(|it| u64::try_from(it).ok());
                let rate = rate.ok_or_else(|| invalid("takes a whole number of bytes a second"))?;
                let other = if let Throttle::Set(other) = throttle { other } else { u64::MAX };
                Throttle::Set(rate.max(MIN_RATE).min(other))
            }
            (Edit::Append(_) | Edit::Subtract(_), _) => return Err(invalid("is not a list")),
        };
    }
    Ok(throttle)
}

/// Both settings, each with its one synonym and its documentation.
pub(super) fn describe(rate: u64, source: i8) -> [DescribeConfigsResourceResult; 2] {
    RATES.map(|key| {
        let synonym = DescribeConfigsSynonym::default().with_name(key.into()).with_source(source);
        DescribeConfigsResourceResult::default()
            .with_name(key.into())
            .with_value(Some(text(rate)))
            .with_config_source(source)
            .with_config_type(LONG)
            .with_documentation(Some(DOC.into()))
            .with_synonyms(vec![synonym.with_value(Some(text(rate)))])
    })
}
