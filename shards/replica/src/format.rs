//! What a checkpoint holds for one replica. A released type is never edited: add a new one.

use ringmq_record::{
    Offset, ProducerEpoch, ProducerId, RaftIndex, ReplicaId, Sequence, Term, Timestamp,
};
use rkyv::{Archive, Deserialize, Serialize};

#[derive(Archive, Serialize, Deserialize)]
pub(crate) struct ReplicaCheckpoint {
    pub vote: Vote,
    pub applied: Applied,
    pub producers: Vec<(ProducerId, Producer)>,
    /// The state machine's snapshot, for a group that has one.
    pub machine: Option<Vec<u8>>,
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
}

/// How many of a producer's batches can be retried: Kafka's clients keep five in flight.
pub(crate) const REMEMBERED_BATCHES: usize = 5;

/// One idempotent producer in one partition.
#[derive(Clone, Copy, Debug, Archive, Serialize, Deserialize)]
pub(crate) struct Producer {
    pub epoch: ProducerEpoch,
    /// Newest first; only `remembered` are in use.
    pub batches: [ProducedBatch; REMEMBERED_BATCHES],
    pub remembered: u8,
    /// By the leader's clock, as clients' timestamps can be anything.
    pub last_seen: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, Archive, Serialize, Deserialize)]
pub(crate) struct ProducedBatch {
    pub first_sequence: Sequence,
    pub records: u32,
    pub base_offset: Offset,
    pub max_time: Timestamp,
}
