//! The bodies of the API's requests and responses, which the command line shares.
//!
//! Times are milliseconds since the Unix epoch. Requests refuse fields that they do not know.

mod access;
mod cluster;
mod messages;
mod monitoring;
mod queues;
mod transactions;

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use schemars::JsonSchema;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

pub use self::access::*;
pub use self::cluster::*;
pub use self::messages::*;
pub use self::monitoring::*;
pub use self::queues::*;
pub use self::transactions::*;
pub use super::error::{ApiError, Code};
pub use super::payload::Payload;

/// The most records in one request or response.
pub const MAX_RECORDS: usize = 10_000;
/// The most records that a key query gives.
pub const MAX_MATCHES: usize = 1000;

#[derive(Debug, Serialize, JsonSchema)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Health {
    Serving,
    Unavailable,
}

/// Counts by name, such as `shard`, `core`, `disk_writes` and `sends`.
pub type ShardCounts = BTreeMap<String, u64>;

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

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Deleted {
    pub deleted: String,
}

/// A place in each of some partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Point {
    Start,
    End,
    /// Or the nearer of start and end, if it is outside the partition.
    Offset(i64),
    /// The first record of this time or later, or else the end.
    Time(i64),
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FindOffsets {
    pub at: Point,
    /// `None` is all.
    pub partitions: Option<Vec<i32>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FoundOffset {
    pub partition: i32,
    pub offset: i64,
    pub start: i64,
    pub end: i64,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeleteRecords {
    pub before: Point,
    /// `None` is all.
    pub partitions: Option<Vec<i32>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Header {
    pub key: Payload,
    pub value: Option<Payload>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRecord {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Payload>,
    pub value: Option<Payload>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<Header>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Produce {
    #[serde(deserialize_with = "at_most_max_records")]
    pub records: Vec<NewRecord>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Produced {
    pub stored: usize,
    pub batches: Vec<StoredBatch>,
}

/// Records that took consecutive offsets.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct StoredBatch {
    pub partition: i32,
    pub offset: i64,
    pub count: usize,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    pub partition: i32,
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<Payload>,
    pub value: Option<Payload>,
    pub headers: Vec<Header>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Position {
    pub partition: i32,
    pub offset: i64,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fetch {
    /// Earlier ones are served first.
    pub positions: Vec<Position>,
    pub max_records: Option<usize>,
    /// How long to wait if there are no records.
    #[serde(default)]
    pub wait_ms: u64,
    /// SQL92 over the headers. Positions move past the records that it rejects.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Fetched {
    pub records: Vec<Record>,
    /// Where to go on, in the order of the request.
    pub positions: Vec<Position>,
    /// How many the topic has now.
    pub partitions: usize,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyQuery {
    pub key: Payload,
    pub from: Option<i64>,
    pub to: Option<i64>,
    pub partitions: Option<Vec<i32>>,
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Matches {
    /// Newest first.
    pub records: Vec<Record>,
    /// Whether older ones were left out.
    pub truncated: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct GroupSummary {
    pub name: String,
    /// `classic`, or `consumer` if the node assigns the partitions, as clients' `group.protocol` says.
    pub group_protocol: String,
    pub state: String,
    pub protocol_type: String,
    pub members: usize,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct GroupDetail {
    pub name: String,
    /// `classic`, or `consumer` if the node assigns the partitions, as clients' `group.protocol` says.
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

/// Counts while it parses, since three bytes of JSON make a record of over a hundred.
fn at_most_max_records<'de, D, T>(deserializer: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
{
    struct Counting<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Counting<T> {
        type Value = Vec<T>;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("a list of records")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<T>, A::Error> {
            let mut items = Vec::new();
            while let Some(item) = list.next_element()? {
                if items.len() == MAX_RECORDS {
                    return Err(de::Error::custom(format!("more than {MAX_RECORDS} records")));
                }
                items.push(item);
            }
            Ok(items)
        }
    }

    deserializer.deserialize_seq(Counting(PhantomData))
}
