//! Partitions as Raft groups over a shared commit log: offsets, terms, idempotent producers and
//! replication. `docs/replication.md` describes how groups elect, sleep, catch up and change.

mod aborts;
mod cleaner;
mod deleted;
mod entries;
mod format;
mod group;
mod keys;
mod membership;
mod message;
mod pace;
pub mod planted;
mod producers;
mod replay;
mod replica;
mod sites;
mod state;
mod store;
mod subscriptions;
mod watch;

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use ringmq_io::sync::Promised;
use ringmq_log::Urgency;
use ringmq_record::{
    Offset, ProducerEpoch, ProducerLife, RaftIndex, ReplicaId, Sequence, Term, Timestamp,
};
use rkyv::{Archive, Deserialize, Serialize};

pub use self::cleaner::{Activity, Cleaner, CleanerConfig, CompactionPolicy, Policy, ScrubConfig};
pub use self::format::{Member, Membership, Plan};
pub use self::keys::{Hit, KeyError, KeyIndexing, KeySearch};
pub use self::membership::Goal;
pub use self::message::MalformedFrame;
pub use self::replay::replay_into;
pub use self::state::StateMachine;
pub use self::store::{Recovered, ReplicationConfig, Store, StoreConfig};
pub use self::subscriptions::{Change, Lane, Progress, Ranges, Settlement};
pub use self::watch::Watch;

/// Gives a new state machine for each replica that has one.
pub type Machines = dyn Fn(ReplicaId) -> Option<Box<dyn StateMachine>>;

/// Who a replica takes for its leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leader {
    This,
    Other(ReplicaId, Term),
    Unknown,
}

/// A started replica's offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub leader: Leader,
    /// Whether it leads, and the first entry of its term is applied. Reads need not wait for that.
    pub is_elected: bool,
    /// Whether it is copying batches that its leader no longer has as entries.
    pub is_catching_up: bool,
    /// Whether no other replica can lead in its place.
    pub is_only_voter: bool,
    /// The term of the last applied entry.
    pub term: Term,
    /// The last term in which it has known a leader.
    pub led_term: Term,
    pub start: Offset,
    /// The high watermark: all below it is committed.
    pub end: Offset,
    /// The last stable offset: no transaction is open below it.
    pub stable_end: Offset,
    /// The end of what has been accepted.
    pub log_end: Offset,
    /// About what its live batches take on disk.
    pub bytes: u64,
}

/// What a partition remembers of a producer.
#[derive(Clone, Copy, Debug)]
pub struct ActiveProducer {
    pub life: ProducerLife,
    /// `None` if it has written nothing in this epoch.
    pub last_sequence: Option<Sequence>,
    pub last_seen: Timestamp,
    pub open_since: Option<Offset>,
}

/// Orders what a group's leaders have said of it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize,
)]
pub struct Revision {
    pub term: Term,
    pub serial: u32,
}

/// What a leader says of its group.
#[derive(Clone, Debug, PartialEq, Archive, Serialize, Deserialize)]
pub struct Standing {
    pub leader: ReplicaId,
    pub revision: Revision,
    pub in_sync: Vec<ReplicaId>,
    /// The plan whose membership the group has, if it is the latest that the leader knows.
    pub reached: Option<Plan>,
}

/// How far a leader's followers are behind it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shortfall {
    pub out_of_sync: usize,
    /// The most entries that one of those in sync lacks.
    pub entries: u64,
}

/// How much a replica holds, started or not. The greatest of a group loses least if it alone goes on.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize,
)]
pub struct Reach {
    pub last_term: Term,
    pub last_index: RaftIndex,
    pub end: Offset,
    pub bytes: u64,
}

/// Whom a batch waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    Leader,
    /// A majority, the group's least number of copies, and a slave that is in sync.
    All,
}

/// The terms on which a batch is appended.
#[derive(Clone, Copy, Debug)]
pub struct Demands {
    pub acks: Acks,
    pub urgency: Urgency,
    /// How long to wait for followers; `None` is for as long as the replica leads.
    pub patience: Option<Duration>,
    /// The only term in which it may be appended.
    pub term: Option<Term>,
    /// Without it, a retry is still recognised, and a new batch is refused as on a full disk.
    pub has_room: bool,
}

impl From<Urgency> for Demands {
    fn from(urgency: Urgency) -> Self {
        Self { acks: Acks::All, urgency, patience: None, term: None, has_room: true }
    }
}

/// Where a batch was put; for a retry, the first time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub base_offset: Offset,
    pub max_time: Timestamp,
    /// The replica's start offset.
    pub start: Offset,
}

/// Why something was not acknowledged. Unless it says otherwise, nothing was appended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Archive, Serialize, Deserialize)]
pub enum AppendError {
    #[error("the partition does not exist")]
    UnknownReplica,
    #[error("this node does not lead the partition")]
    NotLeader,
    #[error("no majority confirmed the write in time; it may or may not be kept")]
    Undecided,
    #[error("{in_sync} replicas are in sync, and min.insync.replicas is {needed}")]
    TooFewCopies { in_sync: usize, needed: usize },
    #[error("the write is kept, but on fewer replicas than min.insync.replicas")]
    TooFewCopiesAfterAppend,
    #[error("too many writes wait for replicas that do not answer")]
    Swamped,
    #[error("the broker's disk is full")]
    DiskFull,
    #[error("the broker has no memory for another idempotent producer until others go idle")]
    TooManyProducers,
    #[error("the producer's epoch is {sent}, and the partition has seen {current}")]
    StaleEpoch { sent: ProducerEpoch, current: ProducerEpoch },
    #[error("the batch has sequence {sent}, and the partition expects {expected}")]
    OutOfOrder { sent: Sequence, expected: Sequence },
    #[error("the batch is not part of its producer's open transaction")]
    OutsideTransaction,
}

/// The wait for an accepted entry. Dropping it does not withdraw the entry.
#[must_use]
pub struct Completion(Wait);

enum Wait {
    Over(Result<(), AppendError>),
    For(Promised<Result<(), AppendError>>),
    /// Fails in any case: with this error, if the wait succeeds.
    ToRefuse(Promised<Result<(), AppendError>>, AppendError),
}

impl Completion {
    fn done() -> Self {
        Self(Wait::Over(Ok(())))
    }

    fn failed(error: AppendError) -> Self {
        Self(Wait::Over(Err(error)))
    }

    fn then_refuse(self, error: AppendError) -> Self {
        match self.0 {
            Wait::Over(outcome) => Self::failed(outcome.err().unwrap_or(error)),
            Wait::For(waiting) | Wait::ToRefuse(waiting, _) => Self(Wait::ToRefuse(waiting, error)),
        }
    }

    fn after(waiting: Promised<Result<(), AppendError>>) -> Self {
        Self(Wait::For(waiting))
    }
}

impl Future for Completion {
    type Output = Result<(), AppendError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.0 {
            Wait::Over(outcome) => Poll::Ready(*outcome),
            Wait::ToRefuse(waiting, error) => Pin::new(waiting)
                .poll(context)
                .map(|kept| kept.unwrap_or(Err(AppendError::NotLeader)).and(Err(*error))),
            Wait::For(waiting) => Pin::new(waiting)
                .poll(context)
                .map(|kept| kept.unwrap_or(Err(AppendError::UnknownReplica))),
        }
    }
}
