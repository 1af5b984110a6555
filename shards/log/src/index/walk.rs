//! Visits a replica's batches in the order of their offsets, wherever they are indexed.

use std::cell::Cell;
use std::ops::{ControlFlow, Range};

use futures_lite::future::yield_now;
use ringmq_record::{Offset, ReplicaId, Timestamp};

use crate::error::Unreadable;
use crate::format::{Extent, FileNumber, Row};
use crate::{Location, Log};

/// A long walk through cached pages lets other tasks run this often.
const SPANS_PER_TURN: usize = 64;

impl Log {
    /// Calls `visit` for each batch with offsets in `range`, but for those in sealed spans that
    /// `skip` picks. An offset that no batch holds is an error.
    pub(crate) async fn walk(
        &self,
        replica: ReplicaId,
        range: Range<Offset>,
        skip: impl Fn(&Extent) -> bool,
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
            if let Some((segment, rows)) = self.0.indexes.recent.borrow().rows_from(replica, from) {
                rows.iter().all(|row| offer(segment, row));
                continue;
            }
            let sealed = Box::pin(async {
                let Some(span) = self.find_span(replica, from).await? else { return Ok(()) };
                if skip(&span.extent) {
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
                self.report(error);
                return Err(Unreadable(next.get()));
            }
            if next.get() == from {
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
        self.walk(replica, range, |span| span.max_time < time, visit).await?;
        Ok(found)
    }

    /// The greatest timestamp of the batches with offsets in `range`.
    pub async fn max_time(
        &self,
        replica: ReplicaId,
        range: Range<Offset>,
    ) -> Result<Option<Timestamp>, Unreadable> {
        let greatest = Cell::new(None);
        let include = |extent: &Extent| greatest.set(greatest.get().max(Some(extent.max_time)));
        let whole = |span: &Extent| range.start <= span.first && span.end <= range.end;
        let skip = |span: &Extent| whole(span).then(|| include(span)).is_some();
        let visit = |batch, _| {
            include(&batch);
            ControlFlow::Continue(())
        };
        self.walk(replica, range.clone(), skip, visit).await?;
        Ok(greatest.get())
    }
}
