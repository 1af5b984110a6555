//! Everything that a log stores. A released type is never edited: add a new one.

pub mod archive;
mod entry;
mod manifest;
mod row;

pub use entry::{BatchInfo, Body, EntryHeader};
pub(crate) use entry::{Frame, Framing, MAX_HEADER_BYTES, Parsed, echoed, header_bytes};
pub(crate) use manifest::{
    Checkpoint, FileKind, Generation, MANIFEST, MANIFEST_DRAFT, RESERVE, Starts, Tally,
};
pub(crate) use manifest::{CheckpointRecord, DirectoryRecord, Manifest, SegmentRecord, Stage};
pub use manifest::{Compaction, FileNumber, Identity, ReplicaState};
pub use row::Extent;
pub(crate) use row::{PAGE_ROWS, Page, PageRole, Row};

/// The version of all of the above, written in the manifest and in each checkpoint.
pub(crate) const VERSION: u32 = 1;
