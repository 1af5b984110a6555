//! The index of the segments that are not sealed yet.

use std::collections::BTreeMap;

use ringmq_record::{Offset, ReplicaId};
use rustc_hash::FxHashMap;

use crate::Location;
use crate::format::{EntryHeader, Extent, FileNumber, Row, Tally};

/// Batches that are this far apart take a read each, whoever else reads beside them.
const FAR_APART_BYTES: usize = 64 << 10;
/// Reads that bring in less than this leave most of a disk's bandwidth unused.
const SHORT_READ_BYTES: usize = 8 << 10;
/// Sorting is worth a copy if it makes this many reads one.
const MIN_READS_PER_REPLICA: usize = 4;

/// Bounded by the number of unsealed segments, and of entries in each.
#[derive(Default)]
pub(crate) struct Recent {
    segments: BTreeMap<FileNumber, FxHashMap<ReplicaId, Vec<Row>>>,
    /// The position of every batch, published or not, in order.
    written: BTreeMap<FileNumber, Vec<u32>>,
}

impl Recent {
    /// A replica's batches must come in the order of their offsets.
    pub fn add(&mut self, replica: ReplicaId, extent: Extent, location: Location) {
        let row = Row { replica, extent, target: location.position, bytes: location.length };
        self.segments.entry(location.segment).or_default().entry(replica).or_default().push(row);
    }

    pub fn note_written(&mut self, header: &EntryHeader, location: Location) {
        if header.body.extent().is_some() {
            self.written.entry(location.segment).or_default().push(location.position);
        }
    }

    /// The positions of a segment's batches that were not published.
    pub fn void(&self, segment: FileNumber) -> Vec<u32> {
        let written = self.written.get(&segment).map_or(&[][..], Vec::as_slice);
        let rows = self.segments.get(&segment).into_iter().flat_map(|rows| rows.values()).flatten();
        let mut published: Vec<_> = rows.map(|row| row.target).collect();
        if published.len() == written.len() {
            return Vec::new();
        }
        published.sort_unstable();
        written.iter().copied().filter(|at| published.binary_search(at).is_err()).collect()
    }

    pub fn batches_after(&self, replica: ReplicaId, after: FileNumber) -> Vec<(Extent, Location)> {
        let later = self.segments.keys().copied().filter(|&segment| segment > after);
        let batches = later.flat_map(|segment| {
            self.rows(segment, replica).iter().map(move |row| {
                (row.extent, Location { segment, position: row.target, length: row.bytes })
            })
        });
        batches.collect()
    }

    /// One segment's rows, from the one that holds `offset`.
    pub fn rows_from(&self, replica: ReplicaId, offset: Offset) -> Option<(FileNumber, &[Row])> {
        self.segments.iter().rev().find_map(|(&segment, replicas)| {
            let rows = replicas.get(&replica)?;
            let rows = &rows[rows.partition_point(|row| row.extent.end <= offset)..];
            (rows.first()?.extent.first <= offset).then_some((segment, rows))
        })
    }

    /// The replicas with batches in `segment`, in order.
    pub fn replicas(&self, segment: FileNumber) -> Vec<ReplicaId> {
        let replicas = self.segments.get(&segment).into_iter().flat_map(|rows| rows.keys());
        let mut replicas: Vec<_> = replicas.copied().collect();
        replicas.sort_unstable();
        replicas
    }

    pub fn rows(&self, segment: FileNumber, replica: ReplicaId) -> &[Row] {
        let rows = self.segments.get(&segment).and_then(|replicas| replicas.get(&replica));
        rows.map_or(&[], Vec::as_slice)
    }

    pub fn all(&self) -> impl Iterator<Item = (FileNumber, ReplicaId, &[Row])> {
        self.segments.iter().flat_map(|(&segment, replicas)| {
            replicas.iter().map(move |(&replica, rows)| (segment, replica, &rows[..]))
        })
    }

    pub fn tally(&self, segment: FileNumber) -> Tally {
        let rows = self.segments.get(&segment).into_iter().flat_map(|rows| rows.values()).flatten();
        rows.fold(Tally::default(), |sum, row| Tally {
            count: sum.count + 1,
            bytes: sum.bytes + row.bytes,
            ..sum
        })
    }

    /// Whether reading a segment's replicas one by one takes many short reads for each.
    pub fn is_scattered(&self, segment: FileNumber, length: usize) -> bool {
        let Some(replicas) = self.segments.get(&segment) else { return false };
        let far = FAR_APART_BYTES.min(length / 16) as u32;
        let is_near =
            |left: &Row, right: &Row| right.target.abs_diff(left.target + left.bytes) < far;
        let reads: usize = replicas.values().map(|rows| rows.chunk_by(is_near).count()).sum();
        reads >= MIN_READS_PER_REPLICA * replicas.len()
            && (self.tally(segment).bytes as usize) < reads * SHORT_READ_BYTES
    }

    pub fn has_batches(&self, segment: FileNumber) -> bool {
        self.segments.contains_key(&segment)
    }

    pub fn forget(&mut self, segment: FileNumber) {
        self.segments.remove(&segment);
        self.written.remove(&segment);
    }
}
