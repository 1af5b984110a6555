//! The metadata group's commands and snapshot. A released type is never edited: add a new one.

use std::collections::BTreeMap;

use ringmq_record::{LogId, PartitionId, ProducerId, ReplicaId};
use rkyv::{Archive, Deserialize, Serialize};

/// A topic's identity, which a later topic of the same name does not share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Archive, Serialize, Deserialize)]
pub struct TopicId(pub u128);

/// A replica, and the log that it stays in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Place {
    pub log: LogId,
    pub replica: ReplicaId,
}

#[derive(Clone, Copy, Debug, Archive, Serialize, Deserialize)]
pub struct PartitionRecord {
    pub id: PartitionId,
    pub place: Place,
}

#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub struct TopicRecord {
    pub id: TopicId,
    pub name: String,
    pub overrides: BTreeMap<String, String>,
    pub partitions: Vec<PartitionRecord>,
}

#[derive(Debug, Archive, Serialize, Deserialize)]
pub enum Command {
    FoundCluster {
        id: u128,
    },
    CreateTopic(TopicRecord),
    DeleteTopic(TopicId),
    /// No producer id below this is given out after a restart.
    ReserveProducerIds {
        end: ProducerId,
    },
    /// Replaces all of a topic's overrides.
    SetOverrides {
        topic: TopicId,
        overrides: BTreeMap<String, String>,
    },
    AddPartitions {
        topic: TopicId,
        partitions: Vec<PartitionRecord>,
    },
}

/// All of the metadata but the topics.
#[derive(Clone, Debug, Default, Archive, Serialize, Deserialize)]
pub struct Ledger {
    pub cluster_id: Option<u128>,
    pub last_partition: PartitionId,
    pub last_replica: ReplicaId,
    pub reserved_producer_ids: ProducerId,
    /// The first and last ids of runs of deleted replicas, in order. Only these lose their data.
    pub tombstones: Vec<(ReplicaId, ReplicaId)>,
}

#[derive(Debug, Archive, Serialize, Deserialize)]
pub struct Snapshot {
    pub ledger: Ledger,
    pub topics: Vec<TopicRecord>,
}
