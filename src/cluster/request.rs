//! What nodes ask of the controller, and what it answers. A released type is never edited: add a
//! new one.

use std::collections::BTreeMap;
use std::ops::Range;

use ringmq_record::{BootId, ClusterId, NodeId, ProducerId, RaftIndex, ReplicaId, SiteId, Term};
use ringmq_replica::{AppendError, Member};
use rkyv::{Archive, Deserialize, Serialize};

use super::format::{Duty, Edition, GroupKey, GroupSettings, Profile, Report, TopicId};
use super::security::{SecurityChange, SecurityError};
use super::topology::{Refusal, TopologyChange};
use crate::config::{Alteration, Endpoint, SettingError, Version, Versions};
use crate::net::peer::Era;

/// A topic that a client asks for.
#[derive(Clone, Debug, Default, Archive, Serialize, Deserialize)]
pub struct NewTopic {
    pub name: String,
    /// `None` for the node's default.
    pub partitions: Option<i32>,
    pub replicas: Option<i16>,
    /// The nodes of each partition, in place of the two counts. Empty leaves that to the controller.
    pub assignments: Vec<Vec<NodeId>>,
    pub overrides: BTreeMap<String, String>,
    /// Whether the node itself asks, as it must for an internal topic.
    pub internal: bool,
}

/// A topic as RocketMQ's clients see it: how many queues they read and write, and whether they may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Queues {
    pub read: i32,
    pub write: i32,
    pub may_read: bool,
    pub may_write: bool,
}

/// A node that starts, or asks whether it is still known as it is.
#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub struct Application {
    pub profile: Profile,
    pub boot: BootId,
    /// The log for its seat.
    pub home: SiteId,
    /// The id in its logs, unless it is empty.
    pub stored_id: Option<NodeId>,
    /// Its `--node-id`.
    pub given_id: Option<NodeId>,
    /// It would like the first free id from this one on.
    pub first_id: NodeId,
}

/// A node's place in the cluster.
#[derive(Clone, Copy, Debug, Archive, Serialize, Deserialize)]
pub struct Admission {
    pub cluster: ClusterId,
    pub era: Era,
    pub node: NodeId,
    pub seat: ReplicaId,
}

/// What an operator wants of one group.
#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub enum Order {
    /// Move it to these nodes. The first is to lead.
    Reassign(Vec<NodeId>),
    CancelMove,
    ElectPreferred,
    /// Swap a master and its slave, without loss.
    Swap,
    /// Make a slave that is in sync the master, and throw the old master out. Nothing acknowledged
    /// with `acks=all` is lost.
    Promote,
    /// Go on with one replica alone, or with none from an empty start.
    Force {
        survivor: Option<Member>,
        last_term: Term,
    },
}

#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub enum Request {
    Join(Box<Application>),
    Report(Vec<(GroupKey, Report)>),
    ReserveProducerIds,
    CreateTopic {
        topic: NewTopic,
        check_only: bool,
    },
    AlterTopic {
        id: TopicId,
        alteration: Alteration,
        check_only: bool,
    },
    /// With the nodes of each new partition, or empty.
    AddPartitions {
        id: TopicId,
        total: i32,
        assignments: Vec<Vec<NodeId>>,
        check_only: bool,
    },
    DeleteTopic(TopicId),
    Order(Vec<(GroupKey, Order)>),
    /// `may_shrink` lets topics with the default number of replicas end up with fewer.
    SetDuty {
        node: NodeId,
        duty: Duty,
        may_shrink: bool,
    },
    SetMoveRate(Option<u64>),
    Quorum,
    EnsureQueues {
        name: String,
        count: i32,
    },
    ShapeQueues {
        name: String,
        queues: Queues,
    },
    NumberPartitions(TopicId),
    SetGroupSettings {
        group: String,
        settings: Option<GroupSettings>,
    },
    SetPopMode {
        group: String,
        topic: TopicId,
        pops: bool,
    },
    Security(Box<SecurityChange>),
    Topology(Box<TopologyChange>),
}

#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Admitted(Admission),
    ProducerIds(Range<ProducerId>),
    Created(Created),
    Quorum(Quorum),
    /// One for each order.
    Outcomes(Vec<Result<(), ChangeError>>),
    Topic(TopicId),
    /// Whether there was anything to change.
    Changed(bool),
}

#[derive(Clone, Copy, Debug, Archive, Serialize, Deserialize)]
pub struct Created {
    pub id: TopicId,
    pub partitions: usize,
    pub replicas: usize,
}

/// The metadata's group, as its leader sees it.
#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub struct Quorum {
    pub leader: NodeId,
    pub term: Term,
    pub committed: RaftIndex,
    /// Each with the last entry that it is known to have.
    pub seats: Vec<(Member, RaftIndex)>,
}

/// A reply or a refusal, and the metadata that it follows from.
#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub struct Response {
    pub outcome: Result<Reply, ChangeError>,
    pub edition: Edition,
}

impl From<ChangeError> for Response {
    fn from(error: ChangeError) -> Self {
        Self { outcome: Err(error), edition: Edition::default() }
    }
}

/// Why the metadata was not changed.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Archive, Serialize, Deserialize)]
pub enum ChangeError {
    #[error("the topic name is invalid: {0}")]
    InvalidName(String),
    #[error("topic {0:?} already exists")]
    Exists(String),
    #[error("the topic does not exist")]
    Unknown,
    #[error("the topic is internal: only the node creates, changes and writes to it")]
    Internal,
    #[error("the topic has {current} partitions, and can only get more, not {wanted}")]
    NoMorePartitions { current: usize, wanted: i32 },
    #[error("the number of partitions must be at least 1, not {0}")]
    InvalidPartitions(i32),
    #[error("{wanted} more partitions would exceed the {limit} that a node's memory allows")]
    TooManyPartitions { wanted: usize, limit: usize },
    #[error(
        "the replication factor must be from 1 to {limit}, as the cluster's nodes allow, not {wanted}"
    )]
    InvalidReplicas { wanted: i16, limit: usize },
    #[error("the assignment is invalid: {0}")]
    InvalidAssignment(String),
    #[error("{0}")]
    Setting(String),
    #[error("deleting topics is turned off by delete.topic.enable")]
    DeletionDisabled,
    #[error("the partition is not being moved")]
    NoMove,
    #[error("the preferred replica leads already")]
    AlreadyPreferred,
    #[error("the replica that is to lead is down, or not in sync")]
    NotInSync,
    #[error("the cluster has no node {0}")]
    UnknownNode(NodeId),
    #[error("{0}")]
    CannotDrain(String),
    #[error(
        "duplicate node id: node {0} is at {1}. Choose another id, or if that node is gone for \
         good, first run `ringmq cluster remove {0}`"
    )]
    DuplicateId(NodeId, Endpoint),
    #[error("{1} is the address of node {0}. Use --node-id {0}, or another address")]
    AddressInUse(NodeId, Endpoint),
    #[error(
        "node {0} was removed from the cluster. To join again, it needs an empty data directory"
    )]
    Removed(NodeId),
    #[error("the versions are incompatible: the cluster is at version {}, and this node has {}", .0.0, .1)]
    Incompatible(Version, Versions),
    #[error("the cluster has the most nodes that it can have, {0}")]
    TooManyNodes(usize),
    #[error("the cluster has no controller: a majority of the metadata's voters cannot be reached")]
    NoController,
    #[error(transparent)]
    Storage(#[from] AppendError),
    #[error(transparent)]
    Security(#[from] SecurityError),
    #[error("the topic belongs to the {0}, and is changed or deleted only through that")]
    OwnedByQueue(String),
    #[error(transparent)]
    Topology(#[from] Refusal),
}

impl From<SettingError> for ChangeError {
    fn from(error: SettingError) -> Self {
        Self::Setting(error.to_string())
    }
}

impl ChangeError {
    /// Whether the same request may succeed later.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::NoController | Self::Storage(_))
    }
}
