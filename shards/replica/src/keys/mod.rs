//! Finding records by key.

mod reader;
mod search;

use ringmq_log::Unreadable;
use ringmq_record::BatchError;

pub use self::search::{Hit, KeySearch};

/// Why a search by key has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    #[error("the partition does not exist")]
    UnknownReplica,
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("the records found take more than {0} bytes; ask for fewer, or for a shorter time")]
    TooLarge(usize),
}
