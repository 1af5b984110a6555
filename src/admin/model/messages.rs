//! The bodies of the routes for delayed messages, dead letters, message ids and lag.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Header, Payload, Position, Record};

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListDelayed {
    /// Without it, every topic that the caller may read.
    pub topic: Option<String>,
    /// The `next` of the answer before.
    pub after: Option<String>,
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct DelayedList {
    /// The soonest first.
    pub messages: Vec<DelayedMessage>,
    /// Null at the end. A list can be short, or empty, before that.
    pub next: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct DelayedMessage {
    /// For cancelling it.
    pub ticket: String,
    pub waits_for: WaitsFor,
    /// Null if it waits for no time.
    pub due: Option<i64>,
    pub topic: String,
    pub partition: i32,
    /// When it was sent.
    pub timestamp: i64,
    pub key: Option<Payload>,
    pub value: Option<Payload>,
    pub headers: Vec<Header>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WaitsFor {
    Time,
    /// It is a RocketMQ half message, which its producer has neither committed nor rolled back.
    Decision,
    /// It is due, and its partition has not taken it yet.
    Partition,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CancelDelayed {
    pub ticket: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Resend {
    pub positions: Vec<Position>,
    /// A topic. For `%DLQ%group` it is `%RETRY%group` by default, which only that group reads.
    pub to: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Resent {
    pub topic: String,
    pub stored: usize,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct FoundMessage {
    pub topic: String,
    /// It was sent as a delayed or half message. Its offset is then not one of its partition.
    pub held: bool,
    pub record: Record,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FindLag {
    pub groups: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct GroupLag {
    pub group: String,
    /// Null if the group or one of its partitions did not answer.
    pub lag: Option<u64>,
    /// The time of the oldest record that it has not committed.
    pub oldest: Option<i64>,
    /// Those that it has committed in.
    pub topics: Vec<String>,
}
