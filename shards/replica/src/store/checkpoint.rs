//! Sealing closed segments: carrying on the batches that are not committed yet, and checkpoints.

use std::time::Duration;

use futures_lite::future::yield_now;
use ringmq_log::format::{Body, EntryHeader, Extent, FileNumber, ReplicaState};
use ringmq_log::{Closed, Location, Urgency};
use ringmq_record::ReplicaId;

use super::Store;
use crate::replica::Replica;

/// A checkpoint lets other tasks run after this many replicas.
const REPLICAS_PER_TURN: usize = 128;
/// Most batches are committed within moments, which saves writing them again.
const COMMIT_PATIENCE: Duration = Duration::from_millis(500);
const COMMIT_CHECK: Duration = Duration::from_millis(5);
const CARRIED_AT_ONCE: usize = 64;
const READ_ATTEMPTS: usize = 3;

type Stranded = (EntryHeader, (Extent, Location));

/// The unapplied batches in the segment `closed`.
fn stranded(replica: &Replica, closed: FileNumber) -> Vec<Stranded> {
    let entries = replica.entries.borrow();
    let batches = entries.after(replica.state.applied.index);
    let batches = batches.filter_map(|slot| Some((slot.header, slot.stored_batch()?)));
    batches.filter(|(_, (_, location))| location.segment == closed).collect()
}

impl Store {
    pub(super) async fn checkpoint_forever(self) {
        loop {
            let closed = self.0.log.next_closed().await;
            self.apply_progress();
            if !self.carry_on(closed.segment()).await {
                return self.0.log.leave_unsealed();
            }
            let states = self.checkpoint(&closed).await;
            self.0.log.seal(closed, states).await;
        }
    }

    /// A sealed segment's index is final, so the batches that may yet be committed move to the open
    /// segment. Says whether that was done: a log that is stopping has no open segment.
    async fn carry_on(&self, closed: FileNumber) -> bool {
        let (io, log) = (self.io(), self.log());
        let is_stranded = |replica: &mut Replica| !stranded(replica, closed).is_empty();
        let mut waiting = self.select(|replica| is_stranded(replica).then_some(()));
        let deadline = io.now() + COMMIT_PATIENCE;
        while !waiting.is_empty() && io.now() < deadline && !log.is_stopping() {
            io.sleep(COMMIT_CHECK).await;
            waiting.retain(|(id, ())| self.with(*id, is_stranded) == Some(true));
        }
        for (id, ()) in waiting {
            let batches = self.with(id, |replica| stranded(replica, closed)).unwrap_or_default();
            if !self.carry(id, &batches).await {
                return false;
            }
        }
        true
    }

    async fn carry(&self, id: ReplicaId, mut batches: &[Stranded]) -> bool {
        let (log, mut failures) = (self.log(), 0);
        while !batches.is_empty() {
            let places: Vec<_> = batches.iter().take(CARRIED_AT_ONCE).map(|(_, at)| *at).collect();
            let loaded = log.read_at(id, &places).await;
            if log.is_stopping() {
                return false;
            }
            failures = if loaded.is_empty() { failures + 1 } else { 0 };
            if failures >= READ_ATTEMPTS {
                // Should it be committed, this replica will lack it.
                self.declare_unfit(id, "a batch that is not committed yet cannot be read");
                batches = &batches[1..];
            }
            for (stored, (header, _)) in loaded.iter().zip(batches) {
                self.with(id, |replica| {
                    let committed = replica.state.applied.index.min(header.index);
                    let header =
                        EntryHeader { committed, body: Body::Carried(stored.extent), ..*header };
                    log.append(header, stored.batch.clone(), Urgency::Sync);
                });
            }
            batches = &batches[loaded.len()..];
            if log.queued_bytes() > self.0.config.log.max_pending_bytes {
                log.until_durable_for_sealing(log.last_ticket()).await;
            }
        }
        true
    }

    async fn checkpoint(&self, closed: &Closed) -> Vec<ReplicaState> {
        let log = self.log();
        let is_carrying = |replica: &mut Replica| !stranded(replica, closed.segment()).is_empty();
        if !self.select(|replica| is_carrying(replica).then_some(())).is_empty() {
            log.until_durable_for_sealing(log.last_ticket()).await;
        }
        let mut states: Vec<ReplicaState> = Vec::new();

        self.apply_progress();
        let due =
            self.select(|replica| (replica.changed || closed.needs_all_replicas).then_some(()));
        // Replicas may be saved at different times, as replay skips what each has seen.
        for some in due.chunks(REPLICAS_PER_TURN) {
            for &(id, ()) in some {
                // Entries that were replaced in memory may still be on their way to the disk, and
                // replay could not follow them without those before them.
                while let Some(ticket) = self.with(id, |replica| replica.last_truncation)
                    && ticket > log.progress().1
                {
                    log.until_durable_for_sealing(ticket).await;
                }
                self.apply_progress();
                let state = self.with(id, |replica| {
                    replica.changed = false;
                    replica.checkpoint(log, closed)
                });
                states.extend(state.map(|state| (id, Some(state))));
            }
            yield_now().await;
        }
        let (_, durable) = self.apply_progress();
        states.extend(self.0.deleted.borrow_mut().states(closed.segment(), durable));
        states
    }
}
