//! What callers ask of groups, and what they get back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ringmq_record::{Offset, Term, Timestamp};

/// The longest group id, instance id, protocol type or protocol name. Client ids are cut to it.
pub const MAX_ID_BYTES: usize = 512;
/// The most protocols that one member may offer.
pub const MAX_PROTOCOLS: usize = 16;

/// Why a group did not do what was asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GroupError {
    #[error("a group id must have 1 to {MAX_ID_BYTES} bytes")]
    InvalidGroupId,
    #[error("the group does not exist")]
    UnknownGroup,
    #[error("the group has members; stop its consumers first")]
    NotEmpty,
    #[error("the group has no such member")]
    UnknownMember,
    #[error("the group is in another generation")]
    WrongGeneration,
    #[error("another member has taken over the instance id")]
    Fenced,
    #[error("the member's epoch is over; it must give up its partitions and join again")]
    FencedEpoch,
    #[error("the member is in another epoch")]
    StaleEpoch,
    #[error("a running member has the instance id")]
    UnreleasedInstance,
    #[error("the group is under the other group.protocol, which changes only while it is empty")]
    OtherProtocol,
    #[error("the group is a share group, and stays one until it is deleted")]
    IsShare,
    #[error("the group is not a share group")]
    NotShare,
    #[error("a partition in which the group has progress has no leader, or cannot be written to")]
    Leaderless,
    #[error("the transaction has ended")]
    TransactionEnded,
    #[error("the group is rebalancing")]
    Rebalancing,
    #[error("the member shares no protocol with the group")]
    InconsistentProtocol,
    #[error("the session timeout is outside group.min.session.timeout.ms and its maximum")]
    InvalidSessionTimeout,
    #[error("the group has reached group.max.size")]
    TooManyMembers,
    #[error("{0}")]
    TooLarge(&'static str),
    #[error("the group has rebalanced too often, and the member must try again")]
    HeldBack,
    #[error("the topic or partition does not exist")]
    UnknownPartition,
    #[error("a member of the group subscribes to the topic")]
    Subscribed,
    #[error("the offset's metadata is longer than offset.metadata.max.bytes")]
    OffsetMetadataTooLarge,
    #[error("the memory for groups is used up; delete groups, or raise the memory budget")]
    OutOfMemory,
    #[error("another node coordinates the group, or is about to")]
    NotCoordinator,
    #[error("the stored groups are still being loaded")]
    Loading,
    #[error("the group's state cannot be written; the node's log says why")]
    Unwritable,
    #[error("the group's stored state is damaged; the node's log says where")]
    Damaged,
}

/// The states have Kafka's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupState {
    Empty,
    /// Waiting for the members to join.
    PreparingRebalance,
    /// Waiting for the leader's assignment.
    CompletingRebalance,
    /// Waiting for this node to know the topics that the last coordinator knew.
    Assigning,
    /// Some members have yet to reach their targets.
    Reconciling,
    Stable,
}

/// The protocol that a group's members speak, as `group.protocol` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupKind {
    Classic,
    Consumer,
    Share,
}

impl GroupKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Consumer => "consumer",
            Self::Share => "share",
        }
    }
}

impl GroupState {
    pub const ALL: [Self; 6] = [
        Self::Empty,
        Self::PreparingRebalance,
        Self::CompletingRebalance,
        Self::Assigning,
        Self::Reconciling,
        Self::Stable,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::PreparingRebalance => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
            Self::Assigning => "Assigning",
            Self::Reconciling => "Reconciling",
            Self::Stable => "Stable",
        }
    }
}

/// Counts a group's rebalances. The consumer protocol calls it an epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation(pub i32);

#[derive(Clone, Debug)]
pub struct GroupSummary {
    pub id: Arc<str>,
    pub kind: GroupKind,
    pub state: GroupState,
    /// `consumer` for consumers; empty for a group that only stores offsets.
    pub protocol_type: Arc<str>,
    pub members: usize,
}

#[derive(Clone, Debug)]
pub struct GroupDescription {
    pub kind: GroupKind,
    pub state: GroupState,
    pub generation: Generation,
    pub protocol_type: Arc<str>,
    /// The assignor, while the group is stable.
    pub protocol: Option<String>,
    pub members: Vec<MemberDescription>,
}

#[derive(Clone, Debug, Default)]
pub struct MemberDescription {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    /// The IP address that it joined from.
    pub host: String,
    /// As the member sent it. Empty unless the group is stable.
    pub metadata: Bytes,
    /// As the leader sent it. Empty unless the group is stable.
    pub assignment: Bytes,
    /// By topic, if the node has assigned them.
    pub partitions: Option<BTreeMap<String, Vec<i32>>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommittedOffset {
    pub topic: Arc<str>,
    pub partition: i32,
    pub offset: Offset,
    /// The leader epoch of the last record that was consumed.
    pub term: Option<Term>,
    pub metadata: Arc<str>,
    pub time: Timestamp,
}

/// What is asked of a group's offsets.
#[derive(Debug, Default)]
pub struct OffsetQuery {
    /// `None` is all that have an offset.
    pub wanted: Option<Vec<super::Named>>,
    /// A member of the consumer protocol, which must be in the epoch that it names.
    pub caller: Option<Caller>,
}

/// Both are in the order of topics' names and partitions.
#[derive(Debug, Default)]
pub struct FoundOffsets {
    pub committed: Vec<CommittedOffset>,
    /// Those that a transaction may yet change.
    pub unstable: Vec<super::Named>,
}

/// An offset to commit.
#[derive(Clone, Debug, Default)]
pub struct NewOffset {
    pub topic: Arc<str>,
    pub partition: i32,
    pub offset: Offset,
    pub term: Option<Term>,
    pub metadata: Arc<str>,
    /// Replaces `offsets.retention.minutes`, and counts from the commit.
    pub retention: Option<Duration>,
}

/// How a request names a member.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    /// Empty if it has none yet.
    pub member_id: String,
    /// A static member's.
    pub instance_id: Option<String>,
}

/// A member, and the generation in which it believes the group to be.
#[derive(Clone, Debug)]
pub struct Caller {
    pub identity: Identity,
    pub generation: Generation,
}

/// A way of assigning work that a member offers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocol {
    pub name: String,
    pub metadata: Bytes,
}

/// A request to join. The group keeps its bytes, so they must not share a larger buffer.
#[derive(Clone, Debug, Default)]
pub struct Join {
    pub identity: Identity,
    pub client_id: String,
    pub host: String,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocol_type: String,
    /// In the order of preference.
    pub protocols: Vec<Protocol>,
    pub reason: Option<String>,
    /// Whether the client understands [`Joined::IdOffered`].
    pub can_take_id_first: bool,
    /// Whether it understands [`Seat::skip_assignment`].
    pub can_skip_assignment: bool,
}

#[derive(Debug)]
pub enum Joined {
    /// The client must join again with this member id, so that its retries add no more members.
    IdOffered(String),
    Seated(Seat),
}

/// A member's place in a generation.
#[derive(Debug)]
pub struct Seat {
    pub member_id: String,
    pub generation: Generation,
    pub protocol_type: Arc<str>,
    pub protocol: String,
    pub leader: String,
    /// For the leader: every member, with its metadata.
    pub members: Vec<(Identity, Bytes)>,
    /// The leader has returned to a group whose assignment stands.
    pub skip_assignment: bool,
}

/// A request for an assignment. As with [`Join`], the group keeps its bytes.
#[derive(Debug)]
pub struct SyncRequest {
    pub caller: Caller,
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    /// From the leader: by member id.
    pub assignments: Vec<(String, Bytes)>,
}

#[derive(Debug)]
pub struct Assigned {
    pub protocol_type: Arc<str>,
    pub protocol: String,
    pub assignment: Bytes,
}
