//! Kafka transactions that have not ended.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TransactionList {
    /// Oldest first.
    pub transactions: Vec<Transaction>,
    /// Whether younger ones were left out.
    pub truncated: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Transaction {
    /// The producer's transactional id.
    pub id: String,
    pub state: TransactionState,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub began: i64,
    pub age_ms: u64,
    /// At this age an open one is aborted.
    pub timeout_ms: u64,
    pub partitions: Vec<TransactionPartition>,
    /// Those whose offsets it commits.
    pub groups: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TransactionState {
    Open,
    Committing,
    Aborting,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TransactionPartition {
    pub topic: String,
    pub partition: i32,
    /// The offsets that readers of committed records cannot reach, for this or another transaction.
    /// Null while the partition has no leader.
    pub held_back: Option<i64>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AbortTransaction {}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct AbortedTransaction {
    pub aborted: String,
}
