//! What front ends ask of transactions, and are told.

use std::time::Duration;

use ringmq_record::{ProducerId, ProducerLife, Timestamp, Verdict};
use rkyv::{Archive, Deserialize, Serialize};

use super::format::{Ownership, Participant, Phase};
use crate::broker::remote::{Fault, FaultKind};
use crate::cluster::Edition;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Archive, Serialize, Deserialize)]
pub enum TransactionError {
    #[error("a transactional id must not be empty")]
    InvalidId,
    #[error("the batch is transactional, but its request names no transactional id")]
    MissingId,
    #[error("the transaction timeout is not from 1 ms to transaction.max.timeout.ms")]
    InvalidTimeout,
    #[error("no producer has this transactional id")]
    UnknownId,
    #[error("the transactional id has expired, or belongs to another producer id")]
    UnknownProducer,
    #[error("the producer's transaction has timed out, or a newer instance has taken its id")]
    Fenced,
    #[error("no transaction is open, or it has ended the other way")]
    InvalidState,
    #[error("the producer has not added this to an open transaction")]
    NotEnrolled,
    #[error("the producer's last transaction is still ending")]
    Ending,
    #[error("the transaction has more partitions than the node's memory allows")]
    TooLarge,
    #[error("the node has no memory for more transactions")]
    OutOfMemory,
    #[error("the transaction's coordinator is elsewhere")]
    NotCoordinator,
    #[error("the transaction's coordinator is loading its state")]
    Loading,
    #[error("the transaction's coordinator cannot store its state at present")]
    Unavailable,
}

impl From<Fault> for TransactionError {
    fn from(fault: Fault) -> Self {
        match fault.kind {
            FaultKind::Loading => Self::Loading,
            _ if fault.is_about_leadership() => Self::NotCoordinator,
            _ => Self::Unavailable,
        }
    }
}

/// How a write gets into its transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Enrolment {
    /// It joins, and opens a transaction if there is none.
    Add,
    /// Its producer must have added it.
    Verify,
}

#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub struct Enrol {
    pub producer: ProducerLife,
    pub participants: Vec<Participant>,
    pub how: Enrolment,
    /// That in which the participants were found.
    pub metadata: Edition,
}

#[derive(Clone, Copy, Debug)]
pub struct End {
    pub producer: ProducerLife,
    pub verdict: Verdict,
    /// Whether the producer goes on in a new epoch, so that nothing late can pass for its next
    /// transaction's.
    pub bumps_epoch: bool,
}

/// Which transactional ids to report.
#[derive(Clone, Debug, Default, Archive, Serialize, Deserialize)]
pub struct Selection {
    pub id: Option<String>,
    /// Sorted. Empty is any.
    pub producers: Vec<ProducerId>,
    /// Only those that are unfinished, and began this long ago.
    pub running_for: Option<Duration>,
    /// Spares the coordinator asking its followers whether it still leads.
    pub may_be_stale: bool,
}

impl Selection {
    /// For watching, which should wake nobody.
    pub fn unfinished() -> Self {
        Self { running_for: Some(Duration::ZERO), may_be_stale: true, ..Self::default() }
    }

    pub(super) fn takes(&self, it: &Ownership, now: Timestamp) -> bool {
        let has_run = |time: Duration| {
            !matches!(it.phase, Phase::Idle(_)) && (time.is_zero() || it.began.after(time) <= now)
        };
        let is_named = |producer: ProducerLife| self.producers.binary_search(&producer.id).is_ok();
        // An end that uses up the epochs gives the producer a new id before its markers are written.
        let ends_for_named = matches!(it.phase, Phase::Ending(marker) if is_named(marker.producer));
        (self.producers.is_empty() || is_named(it.producer) || ends_for_named)
            && self.running_for.is_none_or(has_run)
    }
}

#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub struct TransactionReport {
    pub id: String,
    pub producer: ProducerLife,
    pub state: Phase,
    /// Of an unfinished transaction.
    pub began: Option<Timestamp>,
    pub timeout: Duration,
    pub participants: Vec<Participant>,
}

impl TransactionReport {
    pub(super) fn of(id: &str, ownership: &Ownership) -> Self {
        Self {
            id: id.to_owned(),
            producer: ownership.producer,
            state: ownership.phase,
            began: (!matches!(ownership.phase, Phase::Idle(_))).then_some(ownership.began),
            timeout: ownership.timeout,
            participants: ownership.participants.clone(),
        }
    }
}
