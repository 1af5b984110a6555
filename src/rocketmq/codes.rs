//! RocketMQ's response codes, and the one for each of the broker's refusals.

use crate::broker::PartitionError;
use crate::broker::remote::{Fault, FaultKind};
use crate::cluster::ChangeError;

/// A remark may quote the request.
const MAX_REMARK_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub i32);

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const SYSTEM_ERROR: Self = Self(1);
    pub const SYSTEM_BUSY: Self = Self(2);
    pub const REQUEST_CODE_NOT_SUPPORTED: Self = Self(3);
    pub const MESSAGE_ILLEGAL: Self = Self(13);
    pub const SERVICE_NOT_AVAILABLE: Self = Self(14);
    pub const NO_PERMISSION: Self = Self(16);
    pub const TOPIC_NOT_EXIST: Self = Self(17);
    pub const PULL_NOT_FOUND: Self = Self(19);
    pub const PULL_RETRY_IMMEDIATELY: Self = Self(20);
    pub const PULL_OFFSET_MOVED: Self = Self(21);
    pub const SUBSCRIPTION_PARSE_FAILED: Self = Self(23);
    pub const SUBSCRIPTION_NOT_EXIST: Self = Self(24);
    pub const SUBSCRIPTION_NOT_LATEST: Self = Self(25);
    pub const CONSUMER_NOT_ONLINE: Self = Self(206);
    pub const NO_MESSAGE: Self = Self(208);
    pub const POLLING_TIMEOUT: Self = Self(210);
    pub const ILLEGAL_OPERATION: Self = Self(604);
    pub const QUERY_NOT_FOUND: Self = Self(22);
    pub const INVALID_PARAMETER: Self = Self(29);
    pub const SUBSCRIPTION_GROUP_NOT_EXIST: Self = Self(26);
}

/// A request that was not carried out, or not known to be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub status: Status,
    pub remark: String,
}

impl Refusal {
    pub fn new(status: Status, remark: impl ToString) -> Self {
        let mut remark = remark.to_string();
        remark.truncate(remark.floor_char_boundary(MAX_REMARK_BYTES));
        Self { status, remark }
    }
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        let status = match fault.kind {
            FaultKind::UnknownTopic => Status::TOPIC_NOT_EXIST,
            FaultKind::InvalidRecord | FaultKind::TooLarge => Status::MESSAGE_ILLEGAL,
            FaultKind::NotAllowed => Status::NO_PERMISSION,
            FaultKind::NotLeader
            | FaultKind::Unavailable
            | FaultKind::DiskFull
            | FaultKind::Loading => Status::SERVICE_NOT_AVAILABLE,
            _ => Status::SYSTEM_ERROR,
        };
        Self::new(status, fault)
    }
}

impl From<PartitionError> for Refusal {
    fn from(error: PartitionError) -> Self {
        Fault::from(error).into()
    }
}

impl From<ChangeError> for Refusal {
    fn from(error: ChangeError) -> Self {
        let status = match error {
            ChangeError::Unknown => Status::TOPIC_NOT_EXIST,
            ChangeError::InvalidName(_) | ChangeError::InvalidPartitions(_) => {
                Status::INVALID_PARAMETER
            }
            ChangeError::Internal
            | ChangeError::DeletionDisabled
            | ChangeError::OwnedByQueue(_) => Status::NO_PERMISSION,
            _ if error.is_passing() => Status::SERVICE_NOT_AVAILABLE,
            _ => Status::SYSTEM_ERROR,
        };
        Self::new(status, error)
    }
}
