//! The bodies of the routes under `cluster`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ClusterStatus {
    pub id: String,
    pub version: u16,
    /// The node that answered.
    pub node: i32,
    pub controller: Option<i32>,
    pub nodes: Vec<NodeStatus>,
    pub partitions: usize,
    pub leaderless: usize,
    pub under_replicated: usize,
    pub moving: usize,
    /// Up to a hundred of those three kinds, in that order.
    pub troubled: Vec<TroubledPartition>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct NodeStatus {
    pub id: i32,
    /// Of its peer port.
    pub address: Option<String>,
    pub kafka: Option<String>,
    pub http: Option<String>,
    pub rack: Option<String>,
    pub up: bool,
    pub duty: Duty,
    pub replicas: usize,
    pub leaders: usize,
    /// Its replicas of partitions without a leader, which cannot move.
    pub stranded: usize,
    /// The oldest and the newest cluster version that it can work at.
    pub versions: [u16; 2],
    /// Whether it votes on the metadata.
    pub voter: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Duty {
    Filling,
    Serving,
    Draining,
    /// It has nothing left, and can be stopped.
    Drained,
    Leaving,
}

/// Where a partition is.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Placement {
    pub leader: Option<i32>,
    /// The preferred leader is first. During a move, the old nodes follow the new.
    pub replicas: Vec<i32>,
    pub in_sync: Vec<i32>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TroubledPartition {
    pub topic: String,
    pub partition: i32,
    /// The first that applies of `leaderless`, `under_replicated` and `moving`.
    pub trouble: String,
    #[serde(flatten)]
    pub placement: Placement,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Drain {
    /// Takes a drain or a removal back.
    pub cancel: bool,
    /// Lets topics with the default number of replicas end up with fewer.
    pub shrink: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Remove {
    pub shrink: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Promote {
    /// `None` is all.
    pub topic: Option<String>,
    pub partition: Option<i32>,
    /// Also promotes slaves that were not in sync with their dead masters.
    pub accept_loss: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Promoted {
    pub node: i32,
    pub metadata: Option<Action>,
    pub partitions: Vec<Takeover>,
    /// How many of those had not taken over yet when the answer was due.
    pub pending: usize,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Recover {
    /// It has no default, so that an empty body forces nothing.
    pub dry_run: bool,
    /// Starts the partitions that have no replica left without their records.
    #[serde(default)]
    pub start_empty: bool,
    /// As a dry run gave them. If any other node does not answer, nothing is done.
    pub lost_nodes: Option<Vec<i32>>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Recovered {
    pub dry_run: bool,
    /// The node that answered, whose copy of the metadata a forced recovery keeps.
    pub node: i32,
    pub lost_nodes: Vec<i32>,
    pub metadata: Option<Action>,
    /// Those without a majority.
    pub partitions: Vec<Takeover>,
    /// How many of those were to be led again, and were not yet when the answer was due.
    pub pending: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// A live master hands over, and nothing is lost.
    Swap,
    /// One replica goes on without the others.
    Force,
    StartEmpty,
    /// It stays out of service until one of its nodes is back.
    Leave,
}

/// What a promotion or a recovery does with one partition.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Takeover {
    pub topic: String,
    pub partition: i32,
    pub action: Action,
    /// The node whose replica goes on.
    pub survivor: Option<i32>,
    /// The records before this offset are kept. Forcing may lose any from here on.
    pub end: Option<i64>,
    /// Whether that replica was last recorded as in sync.
    pub in_sync: bool,
}
