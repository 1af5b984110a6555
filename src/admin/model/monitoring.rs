//! The bodies of `history` and `alerts`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The recent past of the node that answers.
#[derive(Debug, Serialize, JsonSchema)]
pub struct History {
    pub node: i32,
    pub interval_ms: u64,
    pub started: i64,
    /// Oldest first.
    pub samples: Vec<HistorySample>,
}

/// The interval that ends at `time`. Messages, bytes and requests are each a second.
#[derive(Debug, Serialize, JsonSchema)]
pub struct HistorySample {
    pub time: i64,
    pub messages_in: f32,
    pub messages_out: f32,
    pub bytes_in: f32,
    pub bytes_out: f32,
    pub requests: f32,
    pub latency: Latencies,
    /// Of all the shards' cores, from 0 to 1.
    pub cpu: f32,
    pub memory: MemorySample,
    pub disk: DiskSample,
    pub connections: u64,
    pub shards: Vec<ShardLoad>,
}

/// Each is null if nothing of its kind has happened in the interval.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Latencies {
    pub produce: Option<Latency>,
    /// All other requests but those that wait on purpose, as fetches and joins do.
    pub request: Option<Latency>,
    pub sync: Option<Latency>,
    pub replication: Option<Latency>,
}

/// In milliseconds.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Latency {
    pub p50: f32,
    pub p99: f32,
    pub p999: f32,
}

/// In bytes. `resident` is the sum of `in_use` and `cache`.
#[derive(Debug, Serialize, JsonSchema)]
pub struct MemorySample {
    pub resident: u64,
    pub in_use: u64,
    pub cache: u64,
    pub budget: u64,
}

/// The bytes of the fullest data directory's file system, and those written a second to all.
#[derive(Debug, Serialize, JsonSchema)]
pub struct DiskSample {
    pub used: u64,
    pub total: u64,
    pub written: f32,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct ShardLoad {
    /// Of its core, from 0 to 1.
    pub cpu: f32,
    pub messages_in: f32,
    pub connections: u64,
    pub replicas: usize,
    pub leaders: u64,
}

/// The alerts of the whole cluster.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Alerts {
    /// The node that answers.
    pub node: i32,
    /// The nodes that did not answer, whose own alerts are missing.
    pub silent: Vec<i32>,
    /// How many are left out, beyond 100 for each rule and node.
    pub omitted: u64,
    /// Those that fire come first, then the critical, then the oldest.
    pub alerts: Vec<Alert>,
    /// With the thresholds of the node that answers.
    pub rules: Vec<AlertRule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AlertState {
    /// Beyond the threshold, but not yet for long enough.
    Pending,
    Firing,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Alert {
    pub name: String,
    pub state: AlertState,
    /// `warning` or `critical`.
    pub severity: String,
    /// The node that has raised it.
    pub node: i32,
    pub subject: AlertSubject,
    /// When the value passed the threshold.
    pub since: i64,
    pub value: f64,
    pub threshold: f64,
    pub unit: String,
    pub summary: String,
    /// What to do.
    pub advice: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct AlertSubject {
    /// `cluster`, `node`, `memory`, `directory`, `group`, `queue`, `share-group`, `pop-group` or
    /// `transaction`.
    pub kind: String,
    pub name: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct AlertRule {
    pub name: String,
    pub severity: String,
    /// Null if the rule is off.
    pub threshold: Option<f64>,
    pub unit: String,
    /// How long an alert is pending before it fires.
    pub for_ms: u64,
    pub description: String,
}
