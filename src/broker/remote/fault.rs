//! A partition's or a group's refusal, in a form that travels between nodes.

use ringmq_record::BatchError;
use ringmq_replica::AppendError;
use rkyv::{Archive, Deserialize, Serialize};

use crate::broker::PartitionError;
use crate::broker::groups::GroupError;

#[derive(Clone, Debug, thiserror::Error, Archive, Serialize, Deserialize)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

/// What a front end can act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum FaultKind {
    /// No leader was reached, and nothing was done.
    NotLeader,
    /// The leader cannot do it at present, and nothing was done.
    Unavailable,
    /// It may or may not have been done.
    Undecided,
    /// The stored groups are being loaded.
    Loading,
    UnknownTopic,
    UnknownPartition,
    UnknownGroup,
    InvalidName,
    InvalidRecord,
    NotAllowed,
    GroupActive,
    TooLarge,
    OutOfRange,
    OutOfMemory,
    QueueFull,
    DiskFull,
    Unreadable,
    Other,
}

impl Fault {
    pub(in crate::broker) fn new(kind: FaultKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }
}

impl From<AppendError> for FaultKind {
    fn from(error: AppendError) -> Self {
        match error {
            AppendError::UnknownReplica => Self::UnknownTopic,
            AppendError::DiskFull => Self::DiskFull,
            AppendError::NotLeader => Self::NotLeader,
            AppendError::TooFewCopies { .. } | AppendError::Swamped => Self::Unavailable,
            AppendError::Undecided | AppendError::TooFewCopiesAfterAppend => Self::Undecided,
            AppendError::TooManyProducers
            | AppendError::OutsideTransaction
            | AppendError::StaleEpoch { .. }
            | AppendError::OutOfOrder { .. } => Self::Other,
        }
    }
}

impl From<PartitionError> for Fault {
    fn from(error: PartitionError) -> Self {
        let kind = match error {
            PartitionError::Unknown | PartitionError::UnknownTopicId => FaultKind::UnknownTopic,
            PartitionError::Internal | PartitionError::Denied(_) => FaultKind::NotAllowed,
            PartitionError::NotLeader => FaultKind::NotLeader,
            PartitionError::QueueFull => FaultKind::QueueFull,
            PartitionError::AnswerTooLarge(_)
            | PartitionError::Batch(BatchError::TooLarge { .. }) => FaultKind::TooLarge,
            PartitionError::OutOfRange(_) => FaultKind::OutOfRange,
            PartitionError::Unreadable(_) => FaultKind::Unreadable,
            PartitionError::Batch(_) => FaultKind::InvalidRecord,
            PartitionError::Append(error) => error.into(),
            PartitionError::OldTerm
            | PartitionError::FutureTerm
            | PartitionError::Transaction(_) => FaultKind::Other,
        };
        match kind {
            // "This node" would be taken for the one that the client talks to.
            FaultKind::NotLeader => Self::new(kind, "it has no leader"),
            _ => Self::new(kind, error),
        }
    }
}

impl From<GroupError> for Fault {
    fn from(error: GroupError) -> Self {
        let kind = match error {
            GroupError::NotCoordinator => {
                return Self::new(FaultKind::NotLeader, "it has no leader");
            }
            GroupError::InvalidGroupId => FaultKind::InvalidName,
            GroupError::UnknownGroup => FaultKind::UnknownGroup,
            GroupError::UnknownPartition => FaultKind::UnknownPartition,
            GroupError::NotEmpty | GroupError::Rebalancing => FaultKind::GroupActive,
            GroupError::TooLarge(_) | GroupError::OffsetMetadataTooLarge => FaultKind::TooLarge,
            GroupError::OutOfMemory => FaultKind::OutOfMemory,
            GroupError::Loading => FaultKind::Loading,
            GroupError::Unwritable | GroupError::Leaderless => FaultKind::Unavailable,
            GroupError::IsShare | GroupError::NotShare => FaultKind::NotAllowed,
            GroupError::Damaged => FaultKind::Unreadable,
            // The rest are for members.
            _ => FaultKind::Other,
        };
        Self::new(kind, error)
    }
}
