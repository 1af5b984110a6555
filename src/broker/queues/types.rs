//! What front ends ask of the queue engine, and are given.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use ringmq_record::{Offset, Record, Timestamp};
use rkyv::{Archive, Deserialize, Serialize};

use crate::broker::remote::PartitionKey;
use crate::cluster::Edition;

/// A record header: its priority, in decimal digits. Without it, that is 0.
pub const PRIORITY_HEADER: &[u8] = b"ringmq.priority";
/// A record header: how long after its timestamp it expires in a queue, in decimal milliseconds.
pub const LIFETIME_HEADER: &[u8] = b"ringmq.lifetime.ms";

/// One of those that work through a partition, each of them through all its records.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Archive, Serialize, Deserialize)]
pub enum Subscription {
    /// The queue that the topic exists for. What it has settled is deleted.
    Owner,
    /// A queue over a topic that is not its own, by the edition of the metadata that declared it.
    Queue(Edition),
    ShareGroup(String),
    PopGroup(String),
}

/// Where a new subscription begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Origin {
    #[default]
    Start,
    End,
    Time(Timestamp),
}

/// What a queue that is too long does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Overflow {
    #[default]
    DropOldest,
    /// Only [`Subscription::Owner`] can.
    Refuse,
}

/// How a subscription treats its messages. The default has no limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Rules {
    pub origin: Origin,
    /// Higher priorities count as this. It never changes, and only an owner has more than 0.
    pub max_priority: u8,
    pub lifetime: Option<Duration>,
    /// These count the messages that wait, and the bytes of their values, in each partition.
    pub max_messages: Option<u64>,
    pub max_bytes: Option<u64>,
    pub overflow: Overflow,
    /// The first delivery included.
    pub max_deliveries: Option<u16>,
    /// Whether what is given up on goes to the [`Undertaker`](super::Undertaker) before it is settled.
    pub has_dead_letters: bool,
    /// Only the consumer of the highest priority, and among those the earliest, is served.
    pub has_single_consumer: bool,
    /// It is retired once it has had no consumer, taker or declaration for this long,
    pub unused_for: Option<Duration>,
    /// or when its last consumer leaves.
    pub ends_with_consumers: bool,
}

/// Whoever has leases. A front end may derive it from a member's name, or make it up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub struct HolderId(pub u64);

/// One of a [`Worker`](super::Worker)'s consumers. Its front end numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub struct ConsumerId(pub u64);

/// What a consumer takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Appetite {
    /// The most that it has unsettled in each partition.
    pub limit: Option<u32>,
    pub priority: i32,
    pub is_exclusive: bool,
}

/// What the engine has to know of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Glance {
    pub offset: Offset,
    pub priority: u8,
    /// Of its value.
    pub bytes: u32,
    pub time: Timestamp,
    /// Its own, in milliseconds.
    pub lifetime: Option<u32>,
}

/// Names a delivery that is not settled yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub partition: i32,
    pub offset: Offset,
}

#[derive(Debug)]
pub struct Delivery {
    pub receipt: Receipt,
    pub record: Record,
    /// This one included.
    pub deliveries: u16,
    /// It is also set where a change of leader leaves that in doubt.
    pub is_redelivered: bool,
}

/// What a holder does with a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Resolution {
    Accept,
    /// It goes back to its place, unless it has been delivered too often.
    Release,
    /// It is given up on.
    Reject,
    /// It goes back, and this delivery does not count: no client saw it.
    Unseen,
    /// A lease with a time lasts this long from now.
    Extend(Duration),
}

/// Why a message is given up on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Rejected,
    Expired,
    Overflow,
    TooManyDeliveries,
}

/// Messages that one subscription has given up on, in that order.
pub struct DeadLetters {
    pub partition: PartitionKey,
    pub subscription: Subscription,
    pub letters: Vec<(Record, Cause)>,
}

/// Asks for leases that end by themselves.
#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub struct Take {
    pub subscription: Subscription,
    pub rules: Rules,
    pub holder: HolderId,
    pub duration: Duration,
    pub max_messages: u32,
    /// Of values. The first message is given even if it is larger.
    pub max_bytes: u32,
}

/// Consecutive offsets that were leased together. Each has a committed record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leased {
    pub offsets: Range<Offset>,
    /// This one included.
    pub deliveries: u16,
}

/// How far a subscription has got in one partition.
#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub struct Depth {
    pub subscription: Subscription,
    /// Everything below this is settled.
    pub start: Offset,
    /// Offsets without a record, such as markers, count until the queue has read them.
    pub ready: u64,
    pub leased: u64,
    pub consumers: u32,
    /// The timestamp of the first message that waits, if the subscription is at work.
    pub oldest: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Archive, Serialize, Deserialize)]
pub enum QueueError {
    #[error("the queue, or its topic, has been deleted")]
    Gone,
    /// From a call that works on this node only.
    #[error("this node does not lead the queue's partition")]
    NotLeader,
    /// It may or may not have been done.
    #[error("the queue's partition has no leader, or cannot be written to at present")]
    Unavailable,
    #[error("the queue has an exclusive consumer, or another beside the one that wants to be")]
    Exclusive,
    #[error("the message is not leased to the one who settles it; its lease may have ended")]
    NotLeased,
    #[error("the node has no memory for more queues, consumers or unsettled messages")]
    OutOfMemory,
    #[error("the batch at offset {0} is damaged, or cannot be decoded")]
    Unreadable(Offset),
}

impl Subscription {
    /// As its partition stores it.
    pub(super) fn key(&self) -> String {
        match self {
            Self::Owner => String::new(),
            Self::Queue(edition) => format!("q{}", edition.0),
            Self::ShareGroup(group) => format!("s{group}"),
            Self::PopGroup(group) => format!("p{group}"),
        }
    }

    pub(super) fn from_key(key: &str) -> Option<Self> {
        Some(match key.split_at_checked(1) {
            None if key.is_empty() => Self::Owner,
            Some(("q", edition)) => Self::Queue(Edition(edition.parse().ok()?)),
            Some(("s", group)) => Self::ShareGroup(group.to_owned()),
            Some(("p", group)) => Self::PopGroup(group.to_owned()),
            _ => return None,
        })
    }

    /// Whether the metadata describes it.
    pub(super) fn is_standing(&self) -> bool {
        matches!(self, Self::Owner | Self::Queue(_))
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::Overflow => "overflow",
            Self::TooManyDeliveries => "too many deliveries",
        })
    }
}
