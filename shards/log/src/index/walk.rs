//! Visits a replica's batches in the order of their offsets, wherever they are indexed.

use std::cell::Cell;
use std::ops::{ControlFlow, Range};

use futures_lite::future::yield_now;
use futures_util::future::join_all;
use ringmq_record::{Offset, ReplicaId, Timestamp};

use crate::error::Unreadable;
use crate::format::{Extent, FileNumber, Row};
use crate::{Location, Log};

/// A long walk through cached pages lets other tasks run this often.
const SPANS_PER_TURN: usize = 64;
/// Fewer than the index files that stay open.
const SPANS_AT_ONCE: usize = 16;

/// Consecutive batches in a sealed segment.
pub(crate) struct Span {
    extent: Extent,
    bytes: u32,
    /// Whether the walk would visit all of them.
    is_whole: bool,
}

impl Log {
    /// Calls `visit` for each batch with offsets in `range`, but for those in sealed spans that
    /// `skip` picks. An offset that no batch holds is an error.
    pub(crate) async fn walk(
        &self,
        replica: ReplicaId,
        range: Range<Offset>,
        skip: impl Fn(&Span) -> bool,
        mut visit: impl FnMut(Extent, Location) -> ControlFlow<()>,
    ) -> Result<(), Unreadable> {
        let (next, stopped) = (Cell::new(range.start), Cell::new(false));
        // Says whether the row after this one is wanted too.
        let mut offer = |segment: FileNumber, row: &Row| {
            if row.replica != replica || row.extent.first > next.get() {
                return false;
            }
            let location = Location { segment, position: row.target, length: row.bytes };
            stopped.set(visit(row.extent, location).is_break());
            next.set(row.extent.end);
            !stopped.get() && next.get() < range.end
        };
        let mut spans = 0;
        while !stopped.get() && next.get() < range.end {
            let from = next.get();
            if let Some((segment, rows)) = self.0.indexes.recent.borrow().rows_from(replica, from)
                // A carried batch can lie among offsets that are compacted already.
                && from >= self.0.catalog.manifest().superseded_below(replica, segment)
            {
                rows.iter().all(|row| offer(segment, row));
                continue;
            }
            let sealed = Box::pin(async {
                let _held = self.0.retirement.hold();
                let Some(span) = self.find_span(replica, from).await? else { return Ok(()) };
                let Row { extent, bytes, .. } = span;
                if skip(&Span {
                    extent,
                    bytes,
                    is_whole: extent.first == from && extent.end <= range.end,
                }) {
                    next.set(span.extent.end);
                    return Ok(());
                }
                let segment = FileNumber(span.target);
                self.with_index(segment, async |index| {
                    let mut rows = index.seek(replica, next.get()).await?;
                    while rows.next().await?.is_some_and(|row| offer(segment, &row)) {}
                    Ok(())
                })
                .await
            });
            if let Err(error) = sealed.await {
                if error.is_loss() {
                    self.suspect(replica, next.get());
                }
                self.report(error);
                return Err(Unreadable(next.get()));
            }
            if next.get() == from {
                if self.0.is_dead.borrow()(replica, from) {
                    return Err(Unreadable(from));
                }
                self.suspect(replica, from);
                let directory = self.0.catalog.directory();
                self.report(format_args!(
                    "{directory:?} is damaged: no batch holds offset {from} of replica {replica}"
                ));
                return Err(Unreadable(from));
            }
            spans += 1;
            if spans % SPANS_PER_TURN == 0 {
                yield_now().await;
            }
        }
        Ok(())
    }

    /// A [`walk`](Self::walk) that is expected to visit `bytes` of batches. The indexes of their
    /// segments are read side by side, which matters to a replica that has little in each.
    pub(crate) async fn walk_eagerly(
        &self,
        replica: ReplicaId,
        mut range: Range<Offset>,
        bytes: usize,
        mut visit: impl FnMut(Extent, Location) -> ControlFlow<()>,
    ) -> Result<(), Unreadable> {
        let (mut room, mut stopped) = (bytes, false);
        while !stopped && !range.is_empty() {
            let end = match self.is_recent(replica, range.start) {
                true => range.end,
                false => Box::pin(self.read_indexes_ahead(replica, range.clone(), room)).await,
            };
            let mut next = end;
            let visit = |extent: Extent, location: Location| {
                (room, next) = (room.saturating_sub(location.length as usize), extent.end);
                let flow = visit(extent, location);
                stopped = flow.is_break();
                flow
            };
            self.walk(replica, range.start..end, |_| false, visit).await?;
            range.start = next;
        }
        Ok(())
    }

    /// Whether the batch at `offset` is in a segment that is not sealed yet.
    pub(crate) fn is_recent(&self, replica: ReplicaId, offset: Offset) -> bool {
        self.0.indexes.recent.borrow().rows_from(replica, offset).is_some()
    }

    /// Brings in the index pages for the first `bytes` of `range`. Returns where to look ahead
    /// again. Errors are left for the walk to meet.
    async fn read_indexes_ahead(
        &self,
        replica: ReplicaId,
        range: Range<Offset>,
        mut bytes: usize,
    ) -> Offset {
        let _held = self.0.retirement.hold();
        let (mut next, mut starts) = (range.start, Vec::new());
        while starts.len() < SPANS_AT_ONCE
            && bytes > 0
            && next < range.end
            && !self.is_recent(replica, next)
            && let Ok(Some(span)) = self.find_span(replica, next).await
        {
            starts.push((FileNumber(span.target), next));
            (next, bytes) = (span.extent.end, bytes.saturating_sub(span.bytes as usize));
        }
        if starts.len() > 1
            && let Some(_turn) = self.0.indexes.reading_ahead.try_acquire(1)
        {
            let seek = |&(segment, from)| async move {
                self.index_of(segment).await?.seek(replica, from).await.map(drop)
            };
            join_all(starts.iter().map(seek)).await;
        }
        if starts.len() == SPANS_AT_ONCE { next.min(range.end) } else { range.end }
    }

    /// The first batch with offsets in `range` that has a timestamp at or after `time`.
    pub async fn first_batch_reaching(
        &self,
        replica: ReplicaId,
        range: Range<Offset>,
        time: Timestamp,
    ) -> Result<Option<Extent>, Unreadable> {
        let mut found = None;
        let visit = |batch: Extent, _| {
            found = (batch.max_time >= time).then_some(batch);
            if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        self.walk(replica, range, |span| span.extent.max_time < time, visit).await?;
        Ok(found)
    }

    /// A little more than the length of the batch that holds `offset`.
    pub async fn batch_bytes(
        &self,
        replica: ReplicaId,
        offset: Offset,
    ) -> Result<usize, Unreadable> {
        let mut bytes = 0;
        let visit = |_, location: Location| {
            bytes = location.length as usize;
            ControlFlow::Break(())
        };
        self.walk(replica, offset..offset.after(1), |_| false, visit).await?;
        Ok(bytes)
    }

    /// The greatest timestamp of the batches with offsets in `range`.
    pub async fn max_time(
        &self,
        replica: ReplicaId,
        range: Range<Offset>,
    ) -> Result<Option<Timestamp>, Unreadable> {
        let greatest = Cell::new(None);
        let include = |extent: &Extent| greatest.set(greatest.get().max(Some(extent.max_time)));
        let skip = |span: &Span| span.is_whole.then(|| include(&span.extent)).is_some();
        let visit = |batch, _| {
            include(&batch);
            ControlFlow::Continue(())
        };
        self.walk(replica, range, skip, visit).await?;
        Ok(greatest.get())
    }

    /// The longest run of batches from the start of `range` that takes at most `limit` bytes:
    /// where it ends, and its bytes.
    pub async fn measure(
        &self,
        replica: ReplicaId,
        range: Range<Offset>,
        limit: u64,
    ) -> Result<(Offset, u64), Unreadable> {
        let measured = Cell::new((range.start, 0));
        let include = |extent: Extent, bytes: u32| {
            let total = measured.get().1 + u64::from(bytes);
            (total <= limit).then(|| measured.set((extent.end, total))).is_some()
        };
        let skip = |span: &Span| span.is_whole && include(span.extent, span.bytes);
        let visit = |batch, location: Location| match include(batch, location.length) {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        };
        self.walk(replica, range, skip, visit).await?;
        Ok(measured.get())
    }
}
