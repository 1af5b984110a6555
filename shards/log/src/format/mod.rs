//! Everything that a log stores. A released type is never edited: add a new one.

pub mod archive;
mod entry;
mod manifest;
mod row;
mod version;

pub use entry::{BatchInfo, Body, ENTRY_KINDS, EntryHeader};
pub(crate) use entry::{
    Frame, Framing, MAX_FUTURE_HEADER_BYTES, MAX_HEADER_BYTES, Parsed, echoed, header_bytes,
};
pub(crate) use manifest::{
    Checkpoint, Generation, MANIFEST, MANIFEST_DRAFT, RESERVE, Starts, Tally,
};
pub(crate) use manifest::{CheckpointRecord, DirectoryRecord, Manifest, SegmentRecord, Stage};
pub use manifest::{Compaction, FileKind, FileNumber, Identity, ReplicaState};
pub use row::Extent;
pub(crate) use row::{PAGE_ROWS, Page, PageRole, Row};
pub use version::{Newer, VERSION};
