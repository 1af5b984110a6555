//! Share groups (KIP-932). The coordinator has their members, and the queue engine their records.

pub mod acknowledge;
pub mod fetch;
pub mod members;
pub mod offsets;
mod session;

use kafka_protocol::ResponseError;

pub use self::session::ShareSessions;
use super::refusal::Refusal;
use crate::broker::queues::QueueError;

pub const FEATURE: (&str, i16) = ("share.version", 1);

impl From<QueueError> for Refusal {
    fn from(error: QueueError) -> Self {
        let code = match error {
            QueueError::Gone => ResponseError::UnknownTopicOrPartition,
            QueueError::NotLeader => ResponseError::NotLeaderOrFollower,
            QueueError::NotLeased | QueueError::Exclusive => ResponseError::InvalidRecordState,
            // Consumers try again on this one, and give up on a timeout.
            QueueError::Unavailable | QueueError::OutOfMemory | QueueError::Unreadable(_) => {
                ResponseError::KafkaStorageError
            }
        };
        Self::new(code, error)
    }
}
