//! Copies the live batches of some segments, sorted by replica and apart by class.

use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use ringmq_record::{ReplicaId, Timestamp};
use rustc_hash::FxHashMap;

use super::gather::{BOOKKEEPING_BYTES, Chunk};
use super::{Class, Copier, Fate};
use crate::error::StorageError;
use crate::format::{Compaction, Extent, FileNumber, Row, Stage};
use crate::index::{Cursor, Table};
use crate::{Location, Log};

/// How much is read, and held, at a time.
const CHUNK_BYTES: usize = 512 << 10;
const CHUNK_ROWS: usize = 256;

/// Why segments were left as they were.
#[derive(Debug, thiserror::Error)]
pub enum RewriteError {
    /// Damage is kept until the offsets that it hit are dead.
    #[error("segment {0} has a live batch that cannot be read")]
    Unreadable(FileNumber),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

struct Rewrite<'a, F, P, S> {
    log: &'a Log,
    copier: &'a mut Copier,
    fate: F,
    pace: P,
    spare: S,
    /// How much is gathered at a time. With none, batches are read replica by replica.
    window_bytes: usize,
    /// Those of the replicas whose compacted batches were replaced.
    compactions: BTreeMap<ReplicaId, Compaction>,
    /// Each replica's class when it was first met, so that a change cannot make it miss its pass.
    classes: FxHashMap<ReplicaId, Class>,
}

impl Log {
    /// Replaces sealed `segments` with copies of what is live in them. `pace` is told of the bytes
    /// that were read, and may wait. Scattered segments are sorted in `memory_bytes` of the pool.
    /// Only one rewrite or compaction may run at a time.
    pub async fn rewrite(
        &self,
        segments: &[FileNumber],
        fate: impl Fn(ReplicaId) -> Fate,
        pace: impl AsyncFn(usize),
        memory_bytes: usize,
    ) -> Result<(), RewriteError> {
        let is_scattered = |&segment| {
            let stage = self.0.catalog.segment(segment).map(|record| record.stage);
            matches!(stage, Ok(Stage::Sealed { batches, .. }) if batches.is_scattered)
        };
        let window_bytes = if segments.iter().any(is_scattered) { memory_bytes } else { 0 };
        self.copy_segments(segments, fate, pace, async |_, _| None, window_bytes).await
    }

    /// As [`rewrite`](Self::rewrite), with `spare` to give the greatest timestamp and the bytes of
    /// each batch that cannot be read. That copy may have records which compaction had removed.
    pub async fn mend(
        &self,
        segments: &[FileNumber],
        fate: impl Fn(ReplicaId) -> Fate,
        pace: impl AsyncFn(usize),
        spare: impl AsyncFn(ReplicaId, Extent) -> Option<(Timestamp, Bytes)>,
    ) -> Result<(), RewriteError> {
        self.copy_segments(segments, fate, pace, spare, 0).await
    }

    async fn copy_segments(
        &self,
        segments: &[FileNumber],
        fate: impl Fn(ReplicaId) -> Fate,
        pace: impl AsyncFn(usize),
        spare: impl AsyncFn(ReplicaId, Extent) -> Option<(Timestamp, Bytes)>,
        window_bytes: usize,
    ) -> Result<(), RewriteError> {
        let mut copies = self.copier();
        let (log, copier, (classes, compactions)) = (self, &mut copies, Default::default());
        let rewrite =
            Rewrite { log, copier, fate, pace, spare, window_bytes, compactions, classes };
        let outcome = rewrite.run(segments).await;
        copies.abandon().await;
        outcome
    }
}

impl<F, P, S> Rewrite<'_, F, P, S>
where
    F: Fn(ReplicaId) -> Fate,
    P: AsyncFn(usize),
    S: AsyncFn(ReplicaId, Extent) -> Option<(Timestamp, Bytes)>,
{
    async fn run(mut self, segments: &[FileNumber]) -> Result<(), RewriteError> {
        let mut indexes = Vec::new();
        for &segment in segments {
            let _held = self.log.0.retirement.hold();
            if self.is_listed(segment) {
                let whole = async |index: Rc<Table>| index.check().await.map(|()| index);
                let index = self.log.with_index(segment, whole).await;
                indexes.push((segment, index.or(Err(RewriteError::Unreadable(segment)))?));
            }
        }
        // The first pass copies the first class that it meets, and finds out which others exist.
        let mut classes = Vec::new();
        for pass in 0.. {
            self.copy_class(&indexes, &mut classes, pass).await?;
            self.copier.end_segment().await?;
            if pass + 1 >= classes.len() {
                break;
            }
        }
        let compactions: Vec<_> = self.compactions.into_iter().collect();
        Ok(self.copier.commit(segments, &compactions).await?)
    }

    fn is_listed(&self, segment: FileNumber) -> bool {
        self.log.0.catalog.manifest().segments.contains_key(&segment)
    }

    fn is_live(&self, replica: ReplicaId, extent: Extent, segment: FileNumber) -> bool {
        let superseded = self.log.0.catalog.manifest().superseded_below(replica, segment);
        extent.end > superseded.max((self.fate)(replica).start)
    }

    /// A segment that died meanwhile may be gone already.
    fn is_wanted(&self, replica: ReplicaId, extent: Extent, segment: FileNumber) -> bool {
        self.is_listed(segment) && self.is_live(replica, extent, segment)
    }

    async fn copy_class(
        &mut self,
        indexes: &[(FileNumber, Rc<Table>)],
        classes: &mut Vec<Class>,
        pass: usize,
    ) -> Result<(), RewriteError> {
        let mut heads: Vec<(Row, Cursor, FileNumber)> = Vec::new();
        for (segment, index) in indexes {
            let mut rows = index.all_rows().await?;
            heads.extend(rows.next().await?.map(|row| (row, rows, *segment)));
        }
        let (mut chunk, mut chunk_bytes) = (Chunk::default(), 0);
        let (mut window, mut window_bytes) = (Vec::new(), 0);
        let mut rows_seen = 0;
        while let Some(least) = (0..heads.len()).min_by_key(|&at| heads[at].0.key()) {
            let (row, segment) = (heads[least].0, heads[least].2);
            match heads[least].1.next().await? {
                Some(next) => heads[least].0 = next,
                None => drop(heads.swap_remove(least)),
            }
            rows_seen += 1;
            if rows_seen % CHUNK_ROWS == 0 {
                (self.pace)(CHUNK_ROWS * size_of::<Row>()).await;
            }
            if !self.is_live(row.replica, row.extent, segment) {
                continue;
            }
            let class =
                *self.classes.entry(row.replica).or_insert_with(|| (self.fate)(row.replica).class);
            if !classes.contains(&class) {
                classes.push(class);
            }
            if class != classes[pass] {
                continue;
            }
            let is_full = chunk.batches.len() >= CHUNK_ROWS || chunk_bytes >= CHUNK_BYTES;
            if row.replica != chunk.replica || is_full {
                window_bytes += chunk_bytes + chunk.batches.len() * BOOKKEEPING_BYTES;
                let next = Chunk { replica: row.replica, batches: Vec::new() };
                window.push(std::mem::replace(&mut chunk, next));
                chunk_bytes = 0;
                if window_bytes >= self.window_bytes {
                    self.copy_window(std::mem::take(&mut window)).await?;
                    window_bytes = 0;
                }
            }
            let location = Location { segment, position: row.target, length: row.bytes };
            chunk.batches.push((row.extent, location));
            chunk_bytes += row.bytes as usize;
        }
        window.push(chunk);
        self.copy_window(window).await
    }

    async fn copy_window(&mut self, window: Vec<Chunk>) -> Result<(), RewriteError> {
        let gathered = match self.window_bytes {
            0 => None,
            _ => Some(self.log.gather(&window, &self.pace).await),
        };
        let (log, mut numbers) = (self.log, 0..);
        for Chunk { replica, batches } in window {
            let (mut unread, mut bytes) = (Vec::new(), 0);
            for ((extent, at), number) in batches.into_iter().zip(&mut numbers) {
                match gathered.as_ref().and_then(|it| it.copy_of(number, log.0.io.pool())) {
                    None => unread.push((extent, at)),
                    Some(batch) if self.is_wanted(replica, extent, at.segment) => {
                        self.copy(replica, &mut unread).await?;
                        bytes += batch.len();
                        self.push(replica, extent, batch).await?;
                    }
                    Some(_) => {}
                }
            }
            self.copy(replica, &mut unread).await?;
            if bytes > 0 {
                (self.pace)(bytes).await;
            }
        }
        Ok(())
    }

    /// Copies and removes all of `chunk`.
    async fn copy(
        &mut self,
        replica: ReplicaId,
        chunk: &mut Vec<(Extent, Location)>,
    ) -> Result<(), RewriteError> {
        let mut limit = CHUNK_BYTES;
        loop {
            let held = self.log.0.retirement.hold();
            chunk.retain(|(extent, at)| self.is_wanted(replica, *extent, at.segment));
            let Some(&(extent, first)) = chunk.first() else { return Ok(()) };
            let (loaded, read_bytes) = self.log.read_some(replica, chunk, limit).await;
            drop(held);
            // One bad block fails a whole read, so from then on each batch gets a read of its own.
            if loaded.is_empty() && std::mem::take(&mut limit) == 0 {
                self.replace(replica, extent, first.segment).await?;
                chunk.remove(0);
            }
            chunk.drain(..loaded.len());
            for stored in loaded {
                self.push(replica, stored.extent, stored.detached(self.log.0.io.pool())).await?;
            }
            (self.pace)(read_bytes).await;
        }
    }

    async fn replace(
        &mut self,
        replica: ReplicaId,
        extent: Extent,
        segment: FileNumber,
    ) -> Result<(), RewriteError> {
        let spare = (self.spare)(replica, extent).await;
        let (max_time, batch) = spare.ok_or(RewriteError::Unreadable(segment))?;
        if let Some(done) = self.log.compaction(replica) {
            self.compactions.entry(replica).or_insert(done).reopen(extent.first);
        }
        Ok(self.push(replica, Extent { max_time, ..extent }, batch).await?)
    }

    async fn push(
        &mut self,
        replica: ReplicaId,
        extent: Extent,
        batch: Bytes,
    ) -> Result<(), StorageError> {
        // Dead offsets would make a survey take part of the copy for dead, again and again.
        let first = extent.first.max((self.fate)(replica).start);
        if first < extent.end {
            self.copier.push(replica, Extent { first, ..extent }, batch).await?;
        }
        Ok(())
    }
}
