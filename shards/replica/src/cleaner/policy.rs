//! What the cleaner is told.

use std::time::Duration;

use ringmq_log::Class;

/// What a replica keeps. The default is everything.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Policy {
    /// Batches go from the start once their greatest timestamp is this old.
    pub retention: Option<Duration>,
    /// Batches go from the start as long as this much is left.
    pub retention_bytes: Option<u64>,
    pub compaction: Option<CompactionPolicy>,
}

/// When only the last record of each key is kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CompactionPolicy {
    /// Compaction is due once this share of the sealed bytes is new to it,
    pub min_dirty_ratio: f64,
    /// or the oldest of them are this old.
    pub max_lag: Duration,
    /// Records younger than this are left alone.
    pub min_lag: Duration,
    /// How long a tombstone stays after it has been compacted.
    pub delete_retention: Duration,
    /// Only sealed segments are compacted. The open one is closed for this replica's sake once it
    /// has held its records this long, or this many bytes of them.
    pub roll_after: Duration,
    pub roll_bytes: u64,
}

impl Policy {
    /// Retention times within a factor of four share a class.
    pub(super) fn class(&self) -> Class {
        match *self {
            Self { compaction: Some(_), .. } => Class(1),
            Self { retention_bytes: Some(_), .. } => Class(2),
            Self { retention: Some(time), .. } => Class(3 + time.as_secs().max(1).ilog(4) as u8),
            _ => Class(0),
        }
    }
}

/// Sizes and intervals of one store's cleaner.
#[derive(Clone, Copy, Debug)]
pub struct CleanerConfig {
    /// The longest time between two looks at a replica's retention time.
    pub check_interval: Duration,
    /// A segment with batches is closed after this long.
    pub roll_after: Duration,
    /// What copying may read, unless the disk is tight.
    pub bytes_per_second: usize,
    /// For the keys of one pass of compaction, from the pool.
    pub key_map_bytes: usize,
    /// For sorting scattered segments, from the pool. With none, they are left as they are.
    pub sort_bytes: usize,
    /// A batch that inflates to more is not compacted.
    pub max_inflated_bytes: usize,
    /// Without it, damage is repaired only when a read meets it.
    pub scrub: Option<ScrubConfig>,
}

/// How often, and how fast, all sealed segments are read to find damage.
#[derive(Clone, Copy, Debug)]
pub struct ScrubConfig {
    /// From the start of one pass to the start of the next.
    pub interval: Duration,
    pub bytes_per_second: usize,
}
