//! Partitions as Raft groups over a shared commit log: offsets, terms and idempotent producers.

mod cleaner;
mod format;
mod group;
mod keys;
mod producers;
mod replay;
mod replica;
mod state;
mod store;
mod unapplied;
mod watch;

use std::pin::Pin;
use std::task::{Context, Poll};

use ringmq_io::sync::Promised;
use ringmq_record::{Offset, ProducerEpoch, Sequence, Term, Timestamp};

pub use self::cleaner::{Activity, Cleaner, CleanerConfig, CompactionPolicy, Policy};
pub use self::keys::{Hit, KeyError, KeyIndexing, KeySearch};
pub use self::replay::replay_into;
pub use self::state::StateMachine;
pub use self::store::{Store, StoreConfig};
pub use self::watch::Watch;

/// A started replica's offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// Whether the first entry of its term is applied. Reads need not wait for that.
    pub is_elected: bool,
    /// The term of the last applied entry.
    pub term: Term,
    pub start: Offset,
    /// The high watermark: all below it is committed.
    pub end: Offset,
    /// The end of what has been accepted.
    pub log_end: Offset,
    /// About what its live batches take on disk.
    pub bytes: u64,
}

/// Where a batch was put; for a retry, the first time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub base_offset: Offset,
    pub max_time: Timestamp,
    /// The replica's start offset.
    pub start: Offset,
}

/// Why something was not appended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AppendError {
    #[error("the partition does not exist")]
    UnknownReplica,
    #[error("the broker's disk is full")]
    DiskFull,
    #[error("the broker has no memory for another idempotent producer until others go idle")]
    TooManyProducers,
    #[error("the producer's epoch is {sent}, and the partition has seen {current}")]
    StaleEpoch { sent: ProducerEpoch, current: ProducerEpoch },
    #[error("the batch has sequence {sent}, and the partition expects {expected}")]
    OutOfOrder { sent: Sequence, expected: Sequence },
}

/// The wait for an accepted entry. Dropping it does not withdraw the entry.
#[must_use]
pub struct Completion(Option<Promised<()>>);

impl Completion {
    fn done() -> Self {
        Self(None)
    }

    fn after(waiting: Promised<()>) -> Self {
        Self(Some(waiting))
    }
}

impl Future for Completion {
    type Output = Result<(), AppendError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(waiting) = &mut self.0 else { return Poll::Ready(Ok(())) };
        Pin::new(waiting).poll(context).map(|kept| kept.ok_or(AppendError::UnknownReplica))
    }
}
