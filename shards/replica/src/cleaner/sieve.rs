//! Frees what a queue has settled behind a message that is stuck. The unsettled batches are written
//! again as by compaction, without reading the others.

use std::ops::Range;
use std::time::Duration;

use ringmq_log::format::{Compaction, Extent};
use ringmq_log::{Copier, Loaded, Read, StorageError, Unreadable};
use ringmq_record::{Offset, ReplicaId};

use super::Cleaner;
use super::compaction::{CHUNK_BYTES, CompactionError};
use crate::replica::Replica;
use crate::subscriptions::OWNER;

/// A start that has not moved for this long is stuck.
const PATIENCE: Duration = Duration::from_secs(2);
const MAX_RUNS: usize = 1024;
/// Less than this part of a segment is not worth a copy.
const SEGMENT_SHARE: u64 = 4;

/// Sealed offsets from a replica's start on, which end with settled ones.
struct Span {
    offsets: Range<Offset>,
    unsettled: Vec<Range<Offset>>,
}

impl Replica {
    fn span_to_sieve(&self) -> Option<Span> {
        let progress = self.state.applied.subscriptions.0.get(OWNER)?;
        let (start, limit) =
            (self.kept_start(), self.cleaning.sealed.sealed_end.min(self.state.stable_end()));
        let (mut unsettled, mut next, mut end) = (Vec::new(), start, start);
        while next < limit && unsettled.len() < MAX_RUNS {
            let run = progress.next_unsettled(next);
            if run.start > next {
                end = run.start.min(limit);
            }
            next = run.end;
            unsettled.push(run);
        }
        unsettled.retain(|run| run.start < end);
        (!unsettled.is_empty()).then_some(Span { offsets: start..end, unsettled })
    }
}

impl Cleaner {
    /// Says whether it has copied anything.
    pub(super) async fn sieve(&self) -> Result<bool, StorageError> {
        let now = self.store.io().now();
        let stuck = self.store.select(|replica| {
            replica.state.applied.subscriptions.0.get(OWNER)?;
            let (start, (seen, next_look)) = (replica.kept_start(), replica.cleaning.stuck_at);
            if now < next_look {
                return None;
            }
            replica.cleaning.stuck_at = (start, now + PATIENCE);
            replica.span_to_sieve().filter(|_| start == seen)
        });
        let mut has_copied = false;
        for (id, span) in stuck {
            if self.is_worth_sieving(id, &span).await != Ok(true) {
                continue;
            }
            let mut copier = self.store.log().copier();
            let outcome = self.copy_unsettled(id, span, &mut copier).await;
            copier.abandon().await;
            match outcome {
                Ok(()) => has_copied = true,
                // The log has reported any damage. Otherwise the start has moved after all.
                Err(CompactionError::Unreadable(_)) => {}
                Err(CompactionError::Storage(error)) => return Err(error),
            }
        }
        Ok(has_copied)
    }

    /// No more is copied than is freed.
    async fn is_worth_sieving(&self, id: ReplicaId, span: &Span) -> Result<bool, Unreadable> {
        let log = self.store.log();
        let least = log.segment_bytes() as u64 / SEGMENT_SHARE;
        let ((_, all), mut kept) = (log.measure(id, span.offsets.clone(), u64::MAX).await?, 0);
        let is_worth = |kept| all >= kept + least.max(kept);
        for run in &span.unsettled {
            if is_worth(kept) {
                kept += log.measure(id, run.clone(), u64::MAX).await?.1;
            }
        }
        Ok(is_worth(kept))
    }

    async fn copy_unsettled(
        &self,
        replica: ReplicaId,
        Span { offsets, unsettled }: Span,
        copier: &mut Copier,
    ) -> Result<(), CompactionError> {
        let (log, first_segment) = (self.store.log(), copier.floor());
        let mut done: Compaction = log.compaction(replica).unwrap_or_default();
        // The last batch stays too, so that the copies reach the end of what they replace.
        let last = Offset(offsets.end.0 - 1)..offsets.end;
        let mut next = offsets.start;
        for run in unsettled.into_iter().chain([last]) {
            while next.max(run.start) < run.end {
                let (from, end) = (next.max(run.start), run.end);
                let read =
                    Read { replica, from, end, max_bytes: CHUNK_BYTES, whole_first_batch: true };
                let batches: Vec<Loaded> = log.read_each(read).await?;
                batches.first().ok_or(Unreadable(from))?;
                for stored in batches {
                    self.pace.spend(stored.batch.len()).await;
                    let extent = Extent { first: next, ..stored.extent };
                    copier.push(replica, extent, stored.detached(self.store.io().pool())).await?;
                    next = extent.end;
                    done.supersede(next, first_segment);
                    if copier.has_filled_segment() {
                        copier.commit(&[], &[(replica, done.clone())]).await?;
                    }
                }
            }
        }
        Ok(copier.commit(&[], &[(replica, done)]).await?)
    }
}
