//! The bodies of the API's requests and responses, which the command line shares.
//!
//! Times are milliseconds since the Unix epoch. Requests refuse fields that they do not know.

mod access;
mod cluster;
mod groups;
mod messages;
mod monitoring;
mod queues;
mod records;
mod topics;
mod transactions;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::access::*;
pub use self::cluster::*;
pub use self::groups::*;
pub use self::messages::*;
pub use self::monitoring::*;
pub use self::queues::*;
pub use self::records::*;
pub use self::topics::*;
pub use self::transactions::*;
pub use super::error::{ApiError, Code};
pub use super::payload::Payload;

#[derive(Debug, Serialize, JsonSchema)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Health {
    Serving,
    Unavailable,
}

/// Counts by name, such as `shard`, `core`, `disk_writes` and `sends`.
pub type ShardCounts = BTreeMap<String, u64>;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Deleted {
    pub deleted: String,
}
