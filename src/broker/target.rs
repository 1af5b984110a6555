//! The partition that a request is for, and whether this replica may answer for it.

use ringmq_record::{BatchError, Offset, Term};
use ringmq_replica::{AppendError, Leader, Status};

use super::{Broker, access, transactions};
use crate::cluster::Place;

/// Why a partition did not do what was asked.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum PartitionError {
    #[error("the topic or partition does not exist")]
    Unknown,
    #[error("no topic has that id")]
    UnknownTopicId,
    #[error("this node does not lead the partition")]
    NotLeader,
    #[error("the topic is internal: only the node writes to it")]
    Internal,
    #[error(transparent)]
    Denied(#[from] access::Denied),
    #[error("the client's leader epoch is out of date")]
    OldTerm,
    #[error("the client's leader epoch is ahead of this node's")]
    FutureTerm,
    #[error("offset {0} is outside the partition")]
    OutOfRange(Offset),
    #[error("the newest record found takes more than the {0} bytes that an answer may have")]
    AnswerTooLarge(usize),
    #[error("the queue is full, and refuses more messages")]
    QueueFull,
    #[error(transparent)]
    Unreadable(#[from] ringmq_log::Unreadable),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error(transparent)]
    Append(#[from] AppendError),
    #[error(transparent)]
    Transaction(#[from] transactions::TransactionError),
}

/// A partition that a request names, and the term in which the client believes it to be.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub place: Place,
    pub term: Option<Term>,
    /// Whether a replica that follows may answer.
    pub accepts_follower: bool,
    pub isolation: Isolation,
}

/// What a reader sees of transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    Uncommitted,
    /// It stops at the first that is open, and learns which were aborted.
    Committed,
}

impl Isolation {
    pub(super) fn end_of(self, status: Status) -> Offset {
        match self {
            Self::Uncommitted => status.end,
            Self::Committed => status.stable_end,
        }
    }
}

impl Target {
    /// The partition's leader, in any term.
    pub fn of(place: Place) -> Self {
        Self { place, term: None, accepts_follower: false, isolation: Isolation::Uncommitted }
    }

    pub fn committed(place: Place) -> Self {
        Self { isolation: Isolation::Committed, ..Self::of(place) }
    }
}

impl Broker {
    /// Of the replica here, whatever its role.
    pub(super) fn replica_status(
        &self,
        Target { place, .. }: Target,
    ) -> Result<Status, PartitionError> {
        let has_topic = || self.0.hosted.borrow().contains_key(&place.replica);
        let missing =
            || if has_topic() { PartitionError::NotLeader } else { PartitionError::Unknown };
        self.store(place).status(place.replica).ok_or_else(missing)
    }

    pub(super) fn status(&self, target: Target) -> Result<Status, PartitionError> {
        let status = self.replica_status(target)?;
        let term = match status.leader {
            Leader::This => status.term,
            Leader::Other(_, term) if target.accepts_follower && !status.is_catching_up => term,
            _ => return Err(PartitionError::NotLeader),
        };
        match target.term {
            Some(known) if known < term => Err(PartitionError::OldTerm),
            Some(known) if known > term => Err(PartitionError::FutureTerm),
            _ => Ok(status),
        }
    }

    /// Begins to make sure that a leader has applied all that any leader has acknowledged. With
    /// `flush=async` or `acks=1`, records are acknowledged a little before they are committed.
    pub(super) fn confirm(
        &self,
        target: Target,
    ) -> impl Future<Output = Result<(), PartitionError>> + use<> {
        let store = self.store(target.place);
        // On a full disk an election cannot end, and an only voter does not need it to.
        let is_needed = |status: Status| !(status.is_only_voter && store.log().is_starved());
        let confirming = self
            .status(target)
            .map(|it| is_needed(it).then(|| store.settled(target.place.replica)));
        async move {
            match confirming? {
                Some(confirming) => Ok(confirming.await?),
                None => Ok(()),
            }
        }
    }

    /// The status once all that was acknowledged is in it.
    pub(super) async fn settled_status(&self, target: Target) -> Result<Status, PartitionError> {
        self.confirm(target).await?;
        self.status(target)
    }

    /// A read that loses its race with the cleaner is out of range, not damaged.
    pub(super) fn explain(&self, target: Target, error: ringmq_log::Unreadable) -> PartitionError {
        match self.status(target) {
            Ok(status) if error.0 < status.start => PartitionError::OutOfRange(error.0),
            Ok(_) => error.into(),
            Err(gone) => gone,
        }
    }
}
