//! The bodies of the routes for groups.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Point, Position};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct GroupSummary {
    pub name: String,
    /// `classic` or `consumer`, as clients' `group.protocol` says, or `share`.
    pub group_protocol: String,
    pub state: String,
    pub protocol_type: String,
    pub members: usize,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct GroupDetail {
    pub name: String,
    /// `classic` or `consumer`, as clients' `group.protocol` says, or `share`.
    pub group_protocol: String,
    pub state: String,
    pub protocol_type: String,
    /// The assignor, while the group is stable.
    pub protocol: Option<String>,
    pub lag: i64,
    pub members: Vec<Member>,
    pub partitions: Vec<GroupPartition>,
    /// What is wrong with how its members are set up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Member {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    /// Partitions by topic. `None` unless the assignment is a consumer's. Of a RocketMQ consumer,
    /// those that it has pulled from last.
    pub assignment: Option<BTreeMap<String, Vec<i32>>>,
}

/// A partition that a group has committed in, or has assigned.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct GroupPartition {
    pub topic: String,
    pub partition: i32,
    pub committed: Option<i64>,
    /// `None` if no leader answered. The group's lag then lacks this partition's.
    pub end: Option<i64>,
    pub lag: Option<i64>,
    /// The time of the first record that is not committed.
    pub oldest: Option<i64>,
    pub member: Option<String>,
    /// Whether all members take single messages from it, as in a share group or with POP. Then
    /// `committed` is the first that is not settled, and `lag` counts those that are not.
    pub shared: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Commit {
    pub topic: String,
    pub positions: Vec<Position>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ResetGroup {
    pub to: Point,
    /// `None` is every topic that the group has committed in.
    pub topics: Option<Vec<String>>,
    pub partitions: Option<Vec<i32>>,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct MovedOffset {
    pub topic: String,
    pub partition: i32,
    pub previous: Option<i64>,
    pub offset: i64,
}
