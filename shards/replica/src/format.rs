//! What a replica stores. A released type is never edited: add a new one.

use ringmq_log::Location;
use ringmq_log::format::archive::Versioned;
use ringmq_log::format::{EntryHeader, Extent};
use ringmq_record::{
    Aborted, NodeId, Offset, ProducerEpoch, ProducerId, RaftIndex, ReplicaId, Sequence, SiteId,
    Term, Timestamp, TransactionNumber,
};
use rkyv::{Archive, Deserialize, Serialize};

use crate::subscriptions::Subscriptions;

/// A replica as its entries up to the one at `seen` left it.
#[derive(Archive, Serialize, Deserialize)]
pub(crate) struct ReplicaCheckpoint {
    pub seen: Option<Location>,
    pub vote: Vote,
    pub snapshot: Snapshot,
    pub holdings: Holdings,
    pub unapplied: Vec<UnappliedEntry>,
    /// Its committed batches in the segments that were not sealed yet.
    pub published: Vec<(Extent, Location)>,
}

/// What is the same on every replica that has applied as much.
#[derive(Archive, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub applied: Applied,
    pub membership: Membership,
    pub producers: Vec<(ProducerId, Producer)>,
    /// The state machine's snapshot, for a group that has one.
    pub machine: Option<Vec<u8>>,
}

impl Versioned for Snapshot {
    const NAME: &str = "a replica's state";
}

#[derive(Archive, Serialize, Deserialize)]
pub(crate) struct UnappliedEntry {
    pub header: EntryHeader,
    pub location: Location,
    /// A payload that holds state.
    pub state: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Default, PartialEq, Archive, Serialize, Deserialize)]
pub(crate) struct Vote {
    pub term: Term,
    pub candidate: Option<ReplicaId>,
}

/// The outcome of a replica's committed entries.
#[derive(Clone, Default, Archive, Serialize, Deserialize)]
pub(crate) struct Applied {
    pub index: RaftIndex,
    pub start: Offset,
    /// The high watermark.
    pub end: Offset,
    /// Where each term's records begin. Terms without records are left out, but for the last.
    pub terms: Vec<(Term, Offset)>,
    /// Whether a producer that is unknown may yet have written here.
    pub forgot_producers: bool,
    pub aborts: AbortIndex,
    pub subscriptions: Subscriptions,
}

/// The aborted transactions that end at or above the start, in the order of their markers.
#[derive(Clone, Default, Archive, Serialize, Deserialize)]
pub(crate) struct AbortIndex {
    pub pages: Vec<AbortPage>,
    /// Those that are on no page yet.
    pub latest: Vec<Aborted>,
}

/// A marker that lists aborted transactions.
#[derive(Clone, Copy, Archive, Serialize, Deserialize)]
pub(crate) struct AbortPage {
    /// The least offset of any of them.
    pub first: Offset,
    pub at: Offset,
}

/// The committed batches that one replica has, from its start on.
#[derive(Clone, Copy, Default, Archive, Serialize, Deserialize)]
pub(crate) struct Holdings {
    /// Above the applied end while batches come from another replica.
    pub end: Offset,
    /// The replica that they came from had dropped the tombstones below this.
    pub horizon: Offset,
}

/// One replica of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Member {
    pub replica: ReplicaId,
    pub node: NodeId,
    pub site: SiteId,
    /// Otherwise it is a learner: it copies, but neither votes nor counts for a majority.
    pub votes: bool,
}

/// Numbers the memberships that a group is asked to reach. Its founders are the first.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize,
)]
pub struct Plan(pub u64);

/// Who is in a group.
#[derive(Clone, Debug, Default, PartialEq, Archive, Serialize, Deserialize)]
pub struct Membership {
    /// The plan that made this one. A leader ignores earlier plans.
    pub plan: Plan,
    /// Other replicas with lower ids were thrown out by force, and are not listened to.
    pub fence: ReplicaId,
    /// Voters campaign in this order.
    pub members: Vec<Member>,
}

impl Versioned for Membership {
    const NAME: &str = "a membership";
}

/// How many of a producer's batches can be retried: Kafka's clients keep five in flight.
pub(crate) const REMEMBERED_BATCHES: usize = 5;

/// One idempotent producer in one partition.
#[derive(Clone, Copy, Debug, Default, Archive, Serialize, Deserialize)]
pub(crate) struct Producer {
    pub epoch: ProducerEpoch,
    /// Newest first; only `remembered` are in use.
    pub batches: [ProducedBatch; REMEMBERED_BATCHES],
    pub remembered: u8,
    /// By the leader's clock, as clients' timestamps can be anything.
    pub last_seen: Timestamp,
    /// Where its last batch or marker begins.
    pub last_offset: Offset,
    /// Its last transaction here, and where that begins unless it has ended.
    pub transaction: TransactionNumber,
    pub open_since: Option<Offset>,
}

#[derive(Clone, Copy, Debug, Default, Archive, Serialize, Deserialize)]
pub(crate) struct ProducedBatch {
    pub first_sequence: Sequence,
    pub records: u32,
    pub base_offset: Offset,
    pub max_time: Timestamp,
}
