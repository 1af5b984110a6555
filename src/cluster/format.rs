//! The metadata group's commands and snapshot. A released type is never edited: add a new one.

use std::collections::BTreeMap;

use ringmq_log::format::archive::Versioned;
use ringmq_record::{ClusterId, NodeId, PartitionId, ProducerId, ReplicaId, SiteId, Term};
use ringmq_replica::{Member, Plan, Revision, Standing};
use rkyv::{Archive, Deserialize, Serialize};

use super::security::{SecurityCommand, SecurityRecord};
use super::topology::TopologyCommand;
use crate::config::{Endpoint, Version, Versions};
use crate::net::peer::Era;

/// A topic's identity, which a later topic of the same name does not share.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Archive, Serialize, Deserialize,
)]
pub struct TopicId(pub u128);

/// Counts the commands that made a state of the metadata.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Archive,
    Serialize,
    Deserialize,
)]
pub struct Edition(pub u64);

/// A short name for a partition in the whole cluster, given when a client first needs one and never
/// reused. The first is 1.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize,
)]
pub struct PartitionNumber(pub u32);

impl PartitionNumber {
    pub const MAX: Self = Self((1 << 23) - 1);
}

/// What RocketMQ's clients may do with a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Access {
    /// How many partitions consumers are shown, if not all.
    pub read: Option<i32>,
    pub write: Option<i32>,
    pub may_read: bool,
    pub may_write: bool,
}

impl Access {
    pub const FULL: Self = Self { read: None, write: None, may_read: true, may_write: true };
}

/// What an operator has chosen for one of RocketMQ's consumer groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct GroupSettings {
    pub may_consume: bool,
    pub may_broadcast: bool,
    pub is_orderly: bool,
    /// For consumers that name no limit of their own.
    pub max_retries: i32,
    /// With none, messages that fail are not retried.
    pub retry_queues: i32,
    /// Whether members are told at once when others come and go.
    pub notifies_members: bool,
}

impl Default for GroupSettings {
    fn default() -> Self {
        Self {
            may_consume: true,
            may_broadcast: true,
            is_orderly: false,
            max_retries: 16,
            retry_queues: 1,
            notifies_members: true,
        }
    }
}

/// Where a node's listeners are reached, unless they are off.
#[derive(Clone, Debug, Default, PartialEq, Archive, Serialize, Deserialize)]
pub struct Endpoints {
    pub peer: Option<Endpoint>,
    pub kafka: Option<Endpoint>,
    pub external_kafka: Option<Endpoint>,
    pub name_server: Option<Endpoint>,
    pub rocketmq: Option<Endpoint>,
    pub amqp: Option<Endpoint>,
    pub http: Option<Endpoint>,
}

/// What a node says of itself each time that it starts.
#[derive(Clone, Debug, PartialEq, Archive, Serialize, Deserialize)]
pub struct Profile {
    pub endpoints: Endpoints,
    pub rack: Option<String>,
    pub sites: Vec<SiteId>,
    /// Ids that damaged logs have given up, each with the one that its log has now.
    pub former_sites: Vec<(SiteId, SiteId)>,
    pub versions: Versions,
    /// How many replicas its memory allows.
    pub capacity: u32,
}

/// What the controller does with a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Duty {
    /// It is being given its share.
    Filling,
    Serving,
    /// Its replicas move away, and it gets no new ones.
    Draining,
    /// It drains, and is then forgotten.
    Leaving,
}

#[derive(Clone, Debug, PartialEq, Archive, Serialize, Deserialize)]
pub struct Node {
    pub id: NodeId,
    pub profile: Profile,
    pub duty: Duty,
    pub is_up: bool,
}

/// Where a group's replicas are, or are to be.
#[derive(Clone, Debug, Default, PartialEq, Archive, Serialize, Deserialize)]
pub struct Assignment {
    pub plan: Plan,
    /// The first is the preferred leader.
    pub members: Vec<Member>,
    /// How many there are to be. `None` follows the default, as far as there are nodes.
    pub copies: Option<u8>,
    /// Whether an operator chose the nodes, so that balancing leaves them alone.
    pub is_pinned: bool,
}

/// An assignment that a group has not reached yet.
#[derive(Clone, Debug, PartialEq, Archive, Serialize, Deserialize)]
pub struct Change {
    pub target: Assignment,
    /// Replicas of earlier targets, which the group may still count on.
    pub abandoned: Vec<Member>,
}

/// Makes the one member of a group go on without the others.
#[derive(Clone, Copy, Debug, PartialEq, Archive, Serialize, Deserialize)]
pub struct Force {
    pub fence: ReplicaId,
    pub after_term: Term,
}

/// A Raft group: a partition's, or the metadata's own.
#[derive(Clone, Debug, Default, PartialEq, Archive, Serialize, Deserialize)]
pub struct Group {
    pub settled: Assignment,
    pub change: Option<Box<Change>>,
    /// Until the member has led.
    pub force: Option<Box<Force>>,
    /// The last standing that a leader reported.
    pub leader: Option<ReplicaId>,
    pub revision: Revision,
    pub in_sync: Vec<ReplicaId>,
    /// Members that have asked to be replaced.
    pub unfit: Vec<ReplicaId>,
    /// Until the preferred leader has taken over, as an operator asked.
    pub wants_preferred: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub enum GroupKey {
    /// The metadata's group, in which every node has a seat.
    Seats,
    Partition(TopicId, i32),
}

/// What a replica tells the controller.
#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub enum Report {
    Leads(Standing),
    IsUnfit(ReplicaId),
}

/// One change to one group.
#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub enum GroupEdit {
    Report(Report),
    Aim(Assignment),
    Force(Assignment, Force),
    Prefer,
}

#[derive(Debug, Archive, Serialize, Deserialize)]
pub enum Command {
    Found {
        cluster: ClusterId,
        version: Version,
    },
    SetNode(Box<Node>),
    RemoveNode(NodeId),
    CreateTopic {
        id: TopicId,
        name: String,
        overrides: BTreeMap<String, String>,
    },
    AddPartitions {
        topic: TopicId,
        partitions: Vec<(PartitionId, Assignment)>,
    },
    /// Replaces all of a topic's overrides.
    SetOverrides {
        topic: TopicId,
        overrides: BTreeMap<String, String>,
    },
    DeleteTopic(TopicId),
    EditGroup(GroupKey, GroupEdit),
    /// The producer ids below this have been given to nodes.
    ReserveProducerIds {
        end: ProducerId,
    },
    RaiseVersion(Version),
    SetMoveRate(Option<u64>),
    /// The metadata goes on from a copy that may have missed commands, and the ids that they used.
    BeginEra(Era),
    /// Gives the next numbers to those of a topic's partitions that have none.
    NumberPartitions(TopicId),
    SetAccess {
        topic: TopicId,
        access: Access,
    },
    SetGroupSettings {
        group: String,
        settings: Option<GroupSettings>,
    },
    /// Whether one of RocketMQ's groups pops a topic, or pulls it.
    SetPopMode {
        group: String,
        topic: TopicId,
        pops: bool,
    },
    Security(Box<SecurityCommand>),
    Topology(Box<TopologyCommand>),
}

/// The payload of one entry: commands that are committed together.
#[derive(Debug, Archive, Serialize, Deserialize)]
pub struct Commands(pub Vec<Command>);

impl Versioned for Commands {
    const NAME: &str = "a change of the metadata";
}

/// All of the metadata but the topics and the groups' settings.
#[derive(Clone, Debug, Default, Archive, Serialize, Deserialize)]
pub struct Ledger {
    pub cluster: Option<ClusterId>,
    pub era: Era,
    pub version: Version,
    pub edition: Edition,
    /// In the order of their ids.
    pub nodes: Vec<Node>,
    pub seats: Group,
    pub last_partition: PartitionId,
    pub last_replica: ReplicaId,
    pub last_seat: ReplicaId,
    pub last_plan: Plan,
    pub last_number: PartitionNumber,
    pub reserved_producer_ids: ProducerId,
    /// The bytes a second at which each node copies replicas that move to it, if not its own setting.
    pub move_rate: Option<u64>,
    /// The first and last ids of runs of deleted replicas, in order. Only these lose their data.
    pub tombstones: Vec<(ReplicaId, ReplicaId)>,
}

#[derive(Debug, Archive, Serialize, Deserialize)]
pub struct TopicRecord {
    pub id: TopicId,
    pub name: String,
    pub overrides: BTreeMap<String, String>,
    pub partitions: Vec<(PartitionId, Group)>,
    /// Of its first partitions.
    pub numbers: Vec<PartitionNumber>,
    pub access: Access,
}

#[derive(Debug, Archive, Serialize, Deserialize)]
pub struct Snapshot {
    pub ledger: Ledger,
    pub topics: Vec<TopicRecord>,
    pub group_settings: BTreeMap<String, GroupSettings>,
    pub pop_modes: Vec<((String, TopicId), i32)>,
    pub topology: Vec<TopologyCommand>,
    /// `None` while nothing has ever been set.
    pub security: Option<SecurityRecord>,
}

impl Versioned for Snapshot {
    const NAME: &str = "the metadata's snapshot";
}
