//! Virtual hosts, exchanges, queues, bindings and policies. Their fields are named as in RabbitMQ's
//! definitions.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::broker::exchanges::DEFAULT_HOST;

pub type Table = BTreeMap<String, serde_json::Value>;

fn default_vhost() -> String {
    DEFAULT_HOST.to_owned()
}

fn yes() -> bool {
    true
}

fn to_all() -> String {
    "all".to_owned()
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct VhostSummary {
    pub name: String,
    pub queues: usize,
    /// With those that every virtual host has.
    pub exchanges: usize,
    pub bindings: usize,
    pub policies: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VhostDefinition {
    pub name: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NameInVhost {
    #[serde(default = "default_vhost")]
    pub vhost: String,
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct QueueDefinition {
    #[serde(default = "default_vhost")]
    pub vhost: String,
    pub name: String,
    #[serde(default = "yes")]
    pub durable: bool,
    #[serde(default)]
    pub auto_delete: bool,
    /// Such as `x-queue-type` and `x-message-ttl`.
    #[serde(default)]
    pub arguments: Table,
}

/// The figures are null while there is no leader.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct QueueDepth {
    /// Messages that wait for a consumer. For a stream, all that it holds.
    pub ready: Option<u64>,
    /// Messages that are delivered, and not yet acknowledged.
    pub unsettled: Option<u64>,
    /// A stream's are not counted.
    pub consumers: Option<u32>,
    /// The timestamp of the first message that waits.
    pub oldest: Option<i64>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct QueueSummary {
    pub vhost: String,
    pub name: String,
    /// `classic`, `quorum` or `stream`.
    #[serde(rename = "type")]
    pub kind: String,
    pub durable: bool,
    pub auto_delete: bool,
    pub exclusive: bool,
    /// Where its messages are.
    pub topic: String,
    /// Whether that topic is not its own, but named by `x-topic`.
    pub shared: bool,
    pub policy: Option<String>,
    #[serde(flatten)]
    pub depth: QueueDepth,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct QueueDetail {
    #[serde(flatten)]
    pub summary: QueueSummary,
    pub arguments: Table,
    /// The arguments that are kept, and do nothing.
    pub without_effect: Vec<String>,
    /// What holds, by its arguments, its policy and its type, under the names that policies use.
    pub in_effect: Table,
    /// What its policy says.
    pub by_policy: Table,
    /// From the exchanges that the caller may describe.
    pub bindings: Vec<BindingDefinition>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeleteQueue {
    #[serde(default = "default_vhost")]
    pub vhost: String,
    pub name: String,
    /// Refuse if it has consumers.
    #[serde(default)]
    pub if_unused: bool,
    /// Refuse if it has ready messages.
    #[serde(default)]
    pub if_empty: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Dropped {
    /// Those that were ready.
    pub messages: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExchangeDefinition {
    #[serde(default = "default_vhost")]
    pub vhost: String,
    pub name: String,
    /// `direct`, `fanout`, `topic`, `headers` or `x-delayed-message`.
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default = "yes")]
    pub durable: bool,
    #[serde(default)]
    pub auto_delete: bool,
    #[serde(default)]
    pub internal: bool,
    /// `alternate-exchange` and `x-delayed-type`.
    #[serde(default)]
    pub arguments: Table,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExchangeSummary {
    pub vhost: String,
    /// The default exchange's is empty.
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    /// Every virtual host has it.
    pub built_in: bool,
    pub arguments: Table,
    pub policy: Option<String>,
    /// Where a message goes that no binding matches.
    pub alternate: Option<String>,
    /// How many it is the source of.
    pub bindings: usize,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExchangeDetail {
    pub exchange: ExchangeSummary,
    /// From it and to it, as far as the caller may describe their other ends.
    pub bindings: Vec<BindingDefinition>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeleteExchange {
    #[serde(default = "default_vhost")]
    pub vhost: String,
    pub name: String,
    /// Refuse if it is the source of a binding.
    #[serde(default)]
    pub if_unused: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DestinationType {
    #[default]
    Queue,
    Exchange,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BindingDefinition {
    #[serde(default = "default_vhost")]
    pub vhost: String,
    /// An exchange.
    pub source: String,
    pub destination: String,
    #[serde(default)]
    pub destination_type: DestinationType,
    #[serde(default)]
    pub routing_key: String,
    /// For a headers exchange, the headers to match and `x-match`.
    #[serde(default)]
    pub arguments: Table,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PolicyDefinition {
    #[serde(default = "default_vhost")]
    pub vhost: String,
    pub name: String,
    /// A regular expression, which may match any part of a name.
    pub pattern: String,
    /// `all`, `queues`, `exchanges`, `classic_queues`, `quorum_queues` or `streams`.
    #[serde(default = "to_all", alias = "apply-to")]
    pub apply_to: String,
    /// Of those that match, only the highest applies.
    #[serde(default)]
    pub priority: i64,
    /// Such as `message-ttl` and `max-length`.
    pub definition: Table,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Declared {
    /// False if it was there already.
    pub changed: bool,
    /// The arguments or settings that are kept, and do nothing.
    pub without_effect: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    Vhost(VhostDefinition),
    Policy(PolicyDefinition),
    Exchange(ExchangeDefinition),
    Queue(QueueDefinition),
    Binding(BindingDefinition),
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckDefinitions {
    pub definitions: Vec<Definition>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Foreseen {
    Declared(Declared),
    Refused(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SubscriptionKind {
    Queue,
    ShareGroup,
    PopGroup,
}

/// One of those that work through a topic message by message.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TopicSubscription {
    pub kind: SubscriptionKind,
    /// Of a queue.
    pub vhost: Option<String>,
    pub name: String,
    #[serde(flatten)]
    pub depth: QueueDepth,
}
