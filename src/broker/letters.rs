//! What front ends must agree on about RocketMQ's retries and dead letters.

use std::ops::Range;

use bytes::BytesMut;
use ringmq_record::Record;

pub const RETRY_PREFIX: &str = "%RETRY%";
pub const DEAD_LETTER_PREFIX: &str = "%DLQ%";
/// Holds what of a RocketMQ message is neither body nor property.
pub const ORIGIN_HEADER: &[u8] = b"ringmq.rocketmq";
/// Where that header counts the failed attempts.
const ATTEMPTS: Range<usize> = 8..12;
/// An orderly consumer counts them in these too.
const ATTEMPT_PROPERTIES: [&str; 2] = ["RECONSUME_TIME", "MAX_RECONSUME_TIMES"];

/// The topic through which a dead letter reaches the group that gave up on it, and no other.
pub fn retry_topic_for(dead_letter_topic: &str) -> Option<String> {
    dead_letter_topic.strip_prefix(DEAD_LETTER_PREFIX).map(|group| format!("{RETRY_PREFIX}{group}"))
}

/// Gives a message all its retries again.
pub fn forget_attempts(record: &mut Record) {
    record.headers.retain(|(name, _)| !ATTEMPT_PROPERTIES.iter().any(|it| name == it));
    let origins = record.headers.iter_mut().filter(|(name, _)| name == ORIGIN_HEADER);
    for origin in origins.filter_map(|(_, value)| value.as_mut()) {
        let mut fresh = BytesMut::from(&origin[..]);
        fresh.get_mut(ATTEMPTS).unwrap_or_default().fill(0);
        *origin = fresh.freeze();
    }
}
