//! The Kafka error for each of the broker's.

use kafka_protocol::ResponseError;
use ringmq_record::BatchError;
use ringmq_replica::AppendError;

use super::shape::ShapeError;
use crate::broker::PartitionError;
use crate::broker::access::{Denied, ResourceKind};
use crate::broker::transactions::TransactionError;
use crate::cluster::ChangeError;
use crate::cluster::security::SecurityError;

/// Why the node ends a connection, where the protocol has no answer.
#[derive(Debug, thiserror::Error)]
pub enum Hangup {
    #[error(transparent)]
    Quota(#[from] crate::broker::TooManyConnections),
    #[error(transparent)]
    FrameLength(#[from] crate::broker::FrameLength),
    #[error("API key {0} is unknown")]
    UnknownApi(i16),
    #[error(transparent)]
    Shape(#[from] ShapeError),
    #[error("the request is malformed: {0:?}")]
    Undecodable(String),
    #[error("the response cannot be encoded: {0:?}")]
    Unencodable(String),
    #[error("a produce without acknowledgement failed: {0}")]
    UnacknowledgedFailure(ResponseError),
    /// The audit log has the reason.
    #[error("it was refused")]
    Refused,
}

pub fn of_denial(denied: Denied) -> ResponseError {
    match denied.kind {
        ResourceKind::Topic => ResponseError::TopicAuthorizationFailed,
        ResourceKind::Group => ResponseError::GroupAuthorizationFailed,
        ResourceKind::Cluster
        | ResourceKind::VirtualHost
        | ResourceKind::Exchange
        | ResourceKind::Queue => ResponseError::ClusterAuthorizationFailed,
        ResourceKind::TransactionalId => ResponseError::TransactionalIdAuthorizationFailed,
    }
}

pub fn of_partition(error: PartitionError) -> ResponseError {
    match error {
        PartitionError::Unknown => ResponseError::UnknownTopicOrPartition,
        PartitionError::UnknownTopicId => ResponseError::UnknownTopicId,
        PartitionError::NotLeader => ResponseError::NotLeaderOrFollower,
        PartitionError::Internal => ResponseError::InvalidTopicException,
        PartitionError::QueueFull => ResponseError::PolicyViolation,
        PartitionError::Denied(denied) => of_denial(denied),
        PartitionError::OldTerm => ResponseError::FencedLeaderEpoch,
        PartitionError::FutureTerm => ResponseError::UnknownLeaderEpoch,
        PartitionError::OutOfRange(_) => ResponseError::OffsetOutOfRange,
        PartitionError::AnswerTooLarge(_) => ResponseError::MessageTooLarge,
        PartitionError::Unreadable(_) => ResponseError::KafkaStorageError,
        PartitionError::Batch(error) => of_batch(error),
        PartitionError::Append(error) => of_append(error),
        // Producers would take a coordinator's error for their own coordinator's.
        PartitionError::Transaction(error) => match of_enrolment(error) {
            passing if passing.is_retriable() => ResponseError::NotEnoughReplicas,
            lasting => lasting,
        },
    }
}

/// For a request to a transaction's coordinator.
pub fn of_transaction(error: TransactionError) -> ResponseError {
    match error {
        TransactionError::InvalidId | TransactionError::TooLarge => ResponseError::InvalidRequest,
        TransactionError::MissingId => ResponseError::TransactionalIdAuthorizationFailed,
        TransactionError::InvalidTimeout => ResponseError::InvalidTransactionTimeout,
        TransactionError::UnknownId => ResponseError::TransactionalIdNotFound,
        TransactionError::UnknownProducer => ResponseError::InvalidProducerIdMapping,
        TransactionError::Fenced => ResponseError::ProducerFenced,
        TransactionError::InvalidState => ResponseError::InvalidTxnState,
        TransactionError::NotEnrolled => ResponseError::TransactionAbortable,
        TransactionError::Ending => ResponseError::ConcurrentTransactions,
        TransactionError::NotCoordinator => ResponseError::NotCoordinator,
        TransactionError::Loading => ResponseError::CoordinatorLoadInProgress,
        TransactionError::OutOfMemory | TransactionError::Unavailable => {
            ResponseError::CoordinatorNotAvailable
        }
    }
}

/// For a write that its transaction's coordinator has not let in.
pub fn of_enrolment(error: TransactionError) -> ResponseError {
    match error {
        TransactionError::Fenced => ResponseError::InvalidProducerEpoch,
        TransactionError::NotEnrolled => ResponseError::InvalidTxnState,
        TransactionError::Ending | TransactionError::NotCoordinator => {
            ResponseError::CoordinatorLoadInProgress
        }
        other => of_transaction(other),
    }
}

/// For requests that only read. Consumers give up on the errors of a write, such as a timeout.
pub fn of_read(error: PartitionError) -> ResponseError {
    match error {
        PartitionError::Append(AppendError::UnknownReplica | AppendError::DiskFull) => {
            of_partition(error)
        }
        PartitionError::Append(_) => ResponseError::NotLeaderOrFollower,
        other => of_partition(other),
    }
}

fn of_batch(error: BatchError) -> ResponseError {
    match error {
        BatchError::Corrupt(_) => ResponseError::CorruptMessage,
        BatchError::Truncated
        | BatchError::OldFormat(_)
        | BatchError::Invalid(_)
        | BatchError::Undecodable(..)
        | BatchError::InflatesTooFar { .. } => ResponseError::InvalidRecord,
        BatchError::TooLarge { .. } => ResponseError::MessageTooLarge,
        BatchError::TimestampOutOfRange { .. } | BatchError::ClaimsLogAppendTime => {
            ResponseError::InvalidTimestamp
        }
        BatchError::ZstdNotAllowed => ResponseError::UnsupportedCompressionType,
    }
}

fn of_append(error: AppendError) -> ResponseError {
    match error {
        AppendError::UnknownReplica => ResponseError::UnknownTopicOrPartition,
        AppendError::DiskFull | AppendError::TooManyProducers => ResponseError::KafkaStorageError,
        AppendError::NotLeader => ResponseError::NotLeaderOrFollower,
        AppendError::Undecided => ResponseError::RequestTimedOut,
        AppendError::TooFewCopies { .. } | AppendError::Swamped => ResponseError::NotEnoughReplicas,
        AppendError::TooFewCopiesAfterAppend => ResponseError::NotEnoughReplicasAfterAppend,
        AppendError::StaleEpoch { .. } => ResponseError::InvalidProducerEpoch,
        AppendError::OutOfOrder { .. } => ResponseError::OutOfOrderSequenceNumber,
        AppendError::OutsideTransaction => ResponseError::InvalidTxnState,
    }
}

pub fn of_change(error: &ChangeError) -> ResponseError {
    match error {
        ChangeError::InvalidName(_) => ResponseError::InvalidTopicException,
        ChangeError::Exists(_) => ResponseError::TopicAlreadyExists,
        ChangeError::Unknown => ResponseError::UnknownTopicOrPartition,
        ChangeError::Internal | ChangeError::Topology(_) => ResponseError::InvalidRequest,
        ChangeError::OwnedByQueue(_) => ResponseError::PolicyViolation,
        ChangeError::InvalidPartitions(_) | ChangeError::NoMorePartitions { .. } => {
            ResponseError::InvalidPartitions
        }
        ChangeError::TooManyPartitions { .. } => ResponseError::PolicyViolation,
        ChangeError::InvalidReplicas { .. } => ResponseError::InvalidReplicationFactor,
        ChangeError::Setting(_) => ResponseError::InvalidConfig,
        ChangeError::DeletionDisabled => ResponseError::TopicDeletionDisabled,
        ChangeError::InvalidAssignment(_) => ResponseError::InvalidReplicaAssignment,
        ChangeError::NoMove => ResponseError::NoReassignmentInProgress,
        ChangeError::AlreadyPreferred => ResponseError::ElectionNotNeeded,
        ChangeError::NotInSync => ResponseError::PreferredLeaderNotAvailable,
        ChangeError::UnknownNode(_) => ResponseError::BrokerIdNotRegistered,
        ChangeError::CannotDrain(_)
        | ChangeError::DuplicateId(..)
        | ChangeError::AddressInUse(..)
        | ChangeError::Removed(_)
        | ChangeError::Incompatible(..)
        | ChangeError::TooManyNodes(_) => ResponseError::InvalidRequest,
        ChangeError::Security(error) => match error {
            SecurityError::Invalid(_) => ResponseError::InvalidRequest,
            SecurityError::UnknownUser | SecurityError::NoCredential => {
                ResponseError::ResourceNotFound
            }
            SecurityError::UserExists => ResponseError::DuplicateResource,
            SecurityError::TooMany(_) => ResponseError::PolicyViolation,
            SecurityError::Busy => ResponseError::RequestTimedOut,
        },
        ChangeError::Storage(AppendError::DiskFull) => ResponseError::KafkaStorageError,
        // The metadata's group is no partition that a client knows of.
        ChangeError::NoController | ChangeError::Storage(_) => ResponseError::RequestTimedOut,
    }
}
