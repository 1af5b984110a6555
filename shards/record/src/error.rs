//! Why a batch is refused.

use crate::{Codec, Timestamp};

/// Why a batch is refused. Each variant names the Kafka error that answers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// `CORRUPT_MESSAGE`: the checksum or the framing is wrong.
    #[error("the record batch is corrupt: {0}")]
    Corrupt(&'static str),
    /// `INVALID_RECORD`: the input is empty or ends inside a batch.
    #[error("the records do not hold a whole batch")]
    Truncated,
    /// `INVALID_RECORD`: a message set from before Kafka 0.11.
    #[error("message format v{0} (magic {0}) is not supported; send v2 record batches")]
    OldFormat(u8),
    /// `INVALID_RECORD`: the batch arrived intact, but breaks a rule.
    #[error("the record batch is invalid: {0}")]
    Invalid(&'static str),
    /// `INVALID_RECORD`: the compressed stream cannot be read.
    #[error("the record batch is not valid {0}: {1}")]
    Undecodable(Codec, &'static str),
    /// `INVALID_RECORD`: the records decompress beyond a limit.
    #[error("the record batch decompresses to more than the limit of {limit} bytes")]
    InflatesTooFar { limit: usize },
    /// `MESSAGE_TOO_LARGE`.
    #[error("the record batch has {bytes} bytes, more than the limit of {limit}")]
    TooLarge { bytes: usize, limit: usize },
    /// `INVALID_TIMESTAMP`.
    #[error("the record timestamp {timestamp} is outside the range {earliest} to {latest}")]
    TimestampOutOfRange { timestamp: Timestamp, earliest: Timestamp, latest: Timestamp },
    /// `INVALID_TIMESTAMP`.
    #[error("a producer may not set the timestamp type to LogAppendTime")]
    ClaimsLogAppendTime,
    /// `UNSUPPORTED_COMPRESSION_TYPE`.
    #[error("zstd needs Produce version 7 or later")]
    ZstdNotAllowed,
}
