//! Numbers that must not be mistaken for one another.

use std::fmt;
use std::time::Duration;

use rkyv::{Archive, Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Archive, Serialize, Deserialize)]
        #[rkyv(derive(PartialEq, Eq, PartialOrd, Ord))]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

number! {
    /// A record's place in its partition. Raft's own entries take none.
    Offset(i64)
}
number! {
    /// An entry's place in its Raft group.
    RaftIndex(u64)
}
number! {
    /// A Raft term, which Kafka clients see as the leader epoch.
    Term(u64)
}
number! {
    /// One placement of one partition, and its Raft id. Never reused.
    ReplicaId(u64)
}
number! {
    /// A partition of any topic. Never reused.
    PartitionId(u64)
}
number! {
    /// One of a node's commit logs.
    LogId(u32)
}
number! {
    /// One commit log among those of all nodes. Random, so a disk that was wiped has new ones.
    SiteId(u64)
}
number! {
    /// One run of a process. Random.
    BootId(u64)
}
number! {
    /// A cluster, from its founding on.
    ClusterId(u128)
}
number! {
    /// A node of the cluster.
    NodeId(i32)
}
number! {
    /// Milliseconds since the Unix epoch.
    Timestamp(i64)
}
number! {
    /// An idempotent producer.
    ProducerId(i64)
}
number! {
    /// One life of a producer; a later one fences the earlier.
    ProducerEpoch(i16)
}
number! {
    /// A record's number among those that one producer sent to one partition.
    Sequence(i32)
}

number! {
    /// One transaction of a producer id. Each has a higher number than the last, and none has 0.
    TransactionNumber(u64)
}

impl Offset {
    /// The offset `records` further on.
    pub fn after(self, records: u32) -> Self {
        Self(self.0 + i64::from(records))
    }
}

impl RaftIndex {
    /// The index that follows.
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl Timestamp {
    /// What Kafka writes where there is no time.
    pub const NONE: Self = Self(-1);

    /// The time `duration` later.
    pub fn after(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)))
    }

    /// The time `duration` earlier.
    pub fn before(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)))
    }

    /// Zero unless `earlier` is.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

impl ProducerId {
    /// One of the highest ids, under which nodes move messages between partitions. No client is given
    /// one, and a partition never forgets one.
    pub fn reserved(number: u16) -> Self {
        Self(i64::MAX - i64::from(number))
    }

    pub fn is_reserved(self) -> bool {
        self >= Self::reserved(u16::MAX)
    }
}

impl Sequence {
    /// The sequence `records` further on, wrapping from `i32::MAX` to 0.
    pub fn after(self, records: u32) -> Self {
        Self(self.0.wrapping_add_unsigned(records) & i32::MAX)
    }
}

/// What an idempotent producer writes on each batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct ProducerStamp {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
    pub first_sequence: Sequence,
}
