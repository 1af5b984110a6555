//! The bodies of the routes for topics and their settings.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Placement;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TopicSummary {
    pub name: String,
    pub internal: bool,
    pub partitions: usize,
    /// The offsets between starts and ends, of which compaction may have emptied some.
    pub messages: i64,
    /// Of one replica of each partition.
    pub bytes: u64,
    /// The partitions that those two lack, as no leader answered.
    pub unavailable: usize,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TopicDetail {
    pub name: String,
    pub id: String,
    pub internal: bool,
    pub partitions: Vec<Partition>,
    pub settings: Vec<Setting>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Partition {
    pub partition: i32,
    #[serde(flatten)]
    pub placement: Placement,
    pub start: Option<i64>,
    pub end: Option<i64>,
    pub bytes: Option<u64>,
    /// Why those three are unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Setting {
    pub key: String,
    pub value: String,
    /// `topic`, `default`, or the flag, variable or file that set it for the node.
    pub source: String,
    pub description: String,
    /// False for those that are accepted only because Kafka's tools and libraries send them.
    pub has_effect: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateTopic {
    pub name: String,
    pub partitions: Option<i32>,
    pub replicas: Option<i16>,
    #[serde(default)]
    pub settings: BTreeMap<String, String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AlterTopic {
    /// The new total.
    pub partitions: Option<i32>,
    /// `None` goes back to the node's value.
    #[serde(default)]
    pub settings: BTreeMap<String, Option<String>>,
}
