//! The manifest, checkpoints, and the names of a log's files.

use std::collections::BTreeMap;
use std::fmt;

use ringmq_record::{ClusterId, NodeId, Offset, ReplicaId, SiteId, Timestamp};
use rkyv::{Archive, Deserialize, Serialize};

use super::Row;

pub(crate) const MANIFEST: &str = "manifest";
pub(crate) const MANIFEST_DRAFT: &str = "manifest.new";
/// Holds [`Starts`] when the disk has no room for a new manifest.
pub(crate) const RESERVE: &str = "reserve";

/// Names a file of one log. Numbers rise, and a segment shares its number with its index.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Archive,
    Serialize,
    Deserialize,
)]
#[rkyv(derive(PartialEq, Eq, PartialOrd, Ord))]
pub struct FileNumber(pub u32);

impl fmt::Display for FileNumber {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileKind {
    Segment,
    Index,
    Directory,
    Checkpoint,
}

impl FileKind {
    pub const ALL: [Self; 4] = [Self::Segment, Self::Index, Self::Directory, Self::Checkpoint];

    fn extension(self) -> &'static str {
        match self {
            Self::Segment => "segment",
            Self::Index => "index",
            Self::Directory => "directory",
            Self::Checkpoint => "checkpoint",
        }
    }

    pub fn name(self, number: FileNumber) -> String {
        format!("{number:010}.{}", self.extension())
    }

    pub fn parse(name: &str) -> Option<(Self, FileNumber)> {
        let number = FileNumber(name.split_once('.')?.0.parse().ok()?);
        Self::ALL.into_iter().find(|kind| kind.name(number) == name).map(|kind| (kind, number))
    }
}

/// A random number, new for each use of a file, that its checksums cover.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub(crate) struct Generation(pub u64);

/// The files that make up a log.
#[derive(Clone, Debug, Default, Archive, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub identity: Identity,
    pub next_number: FileNumber,
    pub segments: BTreeMap<FileNumber, SegmentRecord>,
    pub directories: BTreeMap<FileNumber, DirectoryRecord>,
    /// A full checkpoint, then those that hold only changes.
    pub checkpoints: Vec<CheckpointRecord>,
    pub compactions: BTreeMap<ReplicaId, Compaction>,
    pub starts: Starts,
    /// Sealed segments whose files may not have been cut to their length yet.
    pub uncut: Vec<FileNumber>,
    /// The positions of sealed segments' batches that were never committed, or are there twice.
    pub void: BTreeMap<FileNumber, Vec<u32>>,
}

/// Who a log is to other nodes.
#[derive(Clone, Debug, Default, PartialEq, Archive, Serialize, Deserialize)]
pub struct Identity {
    pub site: SiteId,
    /// The ids that it gave up, oldest first, because it could not keep their promises.
    pub former_sites: Vec<SiteId>,
    /// Whether damage may have taken votes or entries since it got its id.
    pub is_doubtful: bool,
    pub owner: Option<(ClusterId, NodeId)>,
}

/// Trims that a full disk kept out of the segments.
pub(crate) type Starts = BTreeMap<ReplicaId, Offset>;

/// How far compaction has got with one replica. It is in the manifest because it changes together
/// with the segments.
#[derive(Clone, Debug, Default, Archive, Serialize, Deserialize)]
pub struct Compaction {
    /// Below each offset, only the copies in segments from that number on count. So a replica is
    /// compacted without rewriting the segments that it shares. Offsets rise and numbers fall.
    floors: Vec<(Offset, FileNumber)>,
    /// Below this, each key has one record.
    pub end: Offset,
    /// The tombstones below each offset have been the only record of their keys since that time.
    pub tombstones: Vec<(Offset, Timestamp)>,
    /// Whether a batch was too large to compact, so that a tombstone may have older records left.
    pub keeps_tombstones: bool,
    /// Tombstones below this may have been dropped.
    pub horizon: Offset,
}

impl Compaction {
    /// Notes that the offsets below `end` were written again, to segments from `first` on.
    pub fn supersede(&mut self, end: Offset, first: FileNumber) {
        self.floors.retain(|(below, _)| *below > end);
        self.floors.insert(0, (end, first));
    }

    /// Notes that superseded records may be back from `first` on, so that the next pass looks there
    /// again, before any tombstone after them goes.
    pub(crate) fn reopen(&mut self, first: Offset) {
        self.end = self.end.min(first);
        self.tombstones.iter_mut().for_each(|(end, _)| *end = first.min(*end));
    }
}

#[derive(Clone, Copy, Debug, Archive, Serialize, Deserialize)]
pub(crate) struct SegmentRecord {
    pub generation: Generation,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub(crate) enum Stage {
    /// May be written; only a scan finds its end.
    Open { allocated: u32 },
    /// Durable up to its end, and replayed at start.
    Closed { length: u32 },
    /// Covered by the checkpoints. Its spans are in `directory`, if that is still listed.
    Sealed { length: u32, directory: FileNumber, batches: Tally },
}

/// A segment's batches, dead or live, and the bytes of their entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub count: u32,
    pub bytes: u32,
    /// Whether each replica's batches are short and far apart. Never so in a copy.
    pub is_scattered: bool,
}

#[derive(Clone, Copy, Debug, Archive, Serialize, Deserialize)]
pub(crate) struct DirectoryRecord {
    pub generation: Generation,
    pub rows: u64,
}

#[derive(Clone, Copy, Debug, Archive, Serialize, Deserialize)]
pub(crate) struct CheckpointRecord {
    pub number: FileNumber,
    pub bytes: u64,
}

impl Manifest {
    pub fn lists(&self, kind: FileKind, number: FileNumber) -> bool {
        match kind {
            FileKind::Segment => self.segments.contains_key(&number),
            FileKind::Index => self.directory_of(number).is_some(),
            FileKind::Directory => self.directories.contains_key(&number),
            FileKind::Checkpoint => self.checkpoints.iter().any(|record| record.number == number),
        }
    }

    /// The directory file that was given a sealed segment's spans.
    pub fn directory_of(&self, segment: FileNumber) -> Option<FileNumber> {
        match self.segments.get(&segment)?.stage {
            Stage::Sealed { directory, .. } => Some(directory),
            _ => None,
        }
    }

    /// The offset below which `segment`'s batches of `replica` have newer copies.
    pub fn superseded_below(&self, replica: ReplicaId, segment: FileNumber) -> Offset {
        let floors = self.compactions.get(&replica).into_iter().flat_map(|done| &done.floors);
        floors.rev().find(|(_, first)| segment < *first).map_or(Offset(i64::MIN), |(end, _)| *end)
    }

    /// Whether a row of a directory file still counts, for its last offset at least.
    pub fn is_current(&self, directory: FileNumber, span: &Row) -> bool {
        let segment = FileNumber(span.target);
        self.directory_of(segment) == Some(directory)
            && span.extent.end > self.superseded_below(span.replica, segment)
    }

    pub fn set_stage(&mut self, segment: FileNumber, stage: Stage) {
        self.segments.entry(segment).and_modify(|record| record.stage = stage);
    }
}

/// A replica's encoded state, or `None` for one that was deleted.
pub type ReplicaState = (ReplicaId, Option<Vec<u8>>);

#[derive(Debug, Archive, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub replicas: Vec<ReplicaState>,
}
