//! What the cleaner can do to a log. Its owner decides when, and says which data is still wanted.
//!
//! A batch is dead once it lies below its replica's start, or compaction has written a newer
//! copy of its offsets. A sealed segment without live batches is retired whole; one with few is
//! copied first. Every change takes the same steps, and a crash between any two loses nothing:
//!
//! 1. Write and sync the new segments, their indexes and their directory files.
//! 2. Replace the manifest. Until then the new files are unlisted, and a start deletes them.
//! 3. Wait for the readers that found their batches in the old manifest.
//! 4. Recycle or delete the old files. They are unlisted now, so a start deletes them too.

mod copier;
mod gather;
mod reserve;
mod retire;
mod rewrite;
mod shed;
mod survey;

use ringmq_record::Offset;

pub use self::copier::Copier;
pub(crate) use self::retire::Retirement;
pub use self::rewrite::RewriteError;
pub use self::survey::{ReplicaUsage, SegmentUsage, Survey};

/// Data that dies at a similar pace. Copies keep classes apart, so that they tend to die whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Class(pub u8);

/// What is still wanted of a replica.
#[derive(Clone, Copy, Debug)]
pub struct Fate {
    /// All below it is dead. It never falls.
    pub start: Offset,
    pub class: Class,
}

impl Fate {
    pub const DELETED: Self = Self { start: Offset(i64::MAX), class: Class(0) };

    pub fn is_deleted(&self) -> bool {
        self.start == Self::DELETED.start
    }
}
