//! Key compaction. A pass notes the last offset of as many new keys as fit in memory, and then
//! writes the replica again, up to there, without the records that they supersede.
//!
//! It stops short of open transactions, and drops aborted batches and commit markers. An abort
//! marker stays as long as a tombstone, since a reader may just have been given its batches.

use std::ops::Range;
use std::time::Duration;

use ringmq_log::format::{Compaction, Extent};
use ringmq_log::{Copier, Loaded, Read, ReplicaUsage, StorageError, Unreadable};
use ringmq_record::{BatchHeader, Candidate, Inflated, Offset, ReplicaId, Timestamp, Verdict};

use super::key_map::KeyMap;
use super::{Cleaner, CompactionPolicy};

/// How much is read at a time.
pub(super) const CHUNK_BYTES: usize = 256 << 10;
/// A replica that could not be read is left alone this long.
const UNREADABLE_PAUSE: Duration = Duration::from_secs(600);
/// Later tombstones share the last of these times, and so stay a little longer than they must.
const TOMBSTONE_TIMES: usize = 4;
/// Small replicas share their new segments, up to this many at once.
const MAX_UNCOMMITTED: usize = 512;

#[derive(Debug, thiserror::Error)]
pub(super) enum CompactionError {
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

/// New segments, and the progress that counts once they do.
struct Output {
    copier: Copier,
    progress: Vec<(ReplicaId, Compaction)>,
}

impl Output {
    async fn commit(&mut self) -> Result<(), StorageError> {
        self.copier.commit(&[], &std::mem::take(&mut self.progress)).await
    }
}

/// What a stored batch is to compaction.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Records,
    Aborted,
    Marker(Verdict),
    /// An abort marker that lists earlier ones. Replicas that have not compacted rely on it.
    Page,
}

/// One pass over one replica.
struct Pass {
    id: ReplicaId,
    policy: CompactionPolicy,
    /// From the replica's start to the last that may be compacted.
    offsets: Range<Offset>,
    done: Compaction,
    /// Some replica may not have the tombstones from here on.
    shared_end: Offset,
}

impl Pass {
    fn new_offsets(&self) -> Range<Offset> {
        self.done.end.max(self.offsets.start)..self.offsets.end
    }

    /// Notes a batch that may keep records which a tombstone deletes.
    fn leave_uncompacted(&mut self, offset: Offset) {
        if !std::mem::replace(&mut self.done.keeps_tombstones, true) {
            tracing::warn!(
                "the batch at offset {offset} of replica {} is too large to compact within the \
                 memory budget; that partition now keeps its tombstones",
                self.id
            );
        }
    }

    /// Tombstones below this have stayed long enough, and reached every replica.
    fn expired_tombstones(&self, now: Timestamp) -> Option<Offset> {
        let cutoff = now.before(self.policy.delete_retention);
        let expired = self
            .done
            .tombstones
            .iter()
            .take_while(|(end, since)| *since <= cutoff && *end <= self.shared_end);
        expired.last().map(|(end, _)| *end).filter(|_| !self.done.keeps_tombstones)
    }
}

impl Cleaner {
    /// Makes one pass over each replica that is due. Says whether there were any.
    pub(super) async fn compact(&self) -> Result<bool, StorageError> {
        let now = self.store.io().now();
        // What is sealed is noted before the copier is made, so all of it is below its floor.
        let compacted = self.store.select(|replica| {
            let cleaning = &replica.cleaning;
            let policy = cleaning.policy.as_ref()?.compaction?;
            (cleaning.sealed.sealed_bytes > 0 && cleaning.spared_until <= now)
                .then_some((policy, cleaning.sealed))
        });
        let mut output = None;
        let outcome = self.compact_those_due(compacted, &mut output).await;
        self.activity.borrow_mut().is_compacting = false;
        let any = output.is_some();
        if let Some(output) = output {
            output.copier.abandon().await;
        }
        outcome.map(|()| any)
    }

    async fn compact_those_due(
        &self,
        replicas: Vec<(ReplicaId, (CompactionPolicy, ReplicaUsage))>,
        output: &mut Option<Output>,
    ) -> Result<(), StorageError> {
        for (id, (policy, usage)) in replicas {
            let Ok(Some(pass)) = self.pass_if_due(id, policy, usage).await else { continue };
            self.activity.borrow_mut().is_compacting = true;
            let fresh = || Output { copier: self.store.log().copier(), progress: Vec::new() };
            let output = output.get_or_insert_with(fresh);
            match self.run_pass(pass, output).await {
                Ok(()) if output.progress.len() >= MAX_UNCOMMITTED => output.commit().await?,
                Ok(()) => {}
                Err(CompactionError::Storage(error)) => return Err(error),
                // The log has reported any damage. Otherwise retention got there first.
                Err(CompactionError::Unreadable(Unreadable(offset))) => {
                    let until = self.store.io().now() + UNREADABLE_PAUSE;
                    self.store.with(id, |replica| {
                        if offset >= replica.state.applied.start {
                            replica.cleaning.spared_until = until;
                        }
                    });
                }
            }
        }
        match output {
            Some(output) if !output.progress.is_empty() => output.commit().await,
            _ => Ok(()),
        }
    }

    async fn pass_if_due(
        &self,
        id: ReplicaId,
        policy: CompactionPolicy,
        usage: ReplicaUsage,
    ) -> Result<Option<Pass>, Unreadable> {
        let (log, now) = (self.store.log(), self.store.now());
        let known = self.store.with(id, |replica| {
            let offsets = replica.kept_start()..replica.state.stable_end();
            (offsets, replica.cleaning.compaction_goal, replica.shared_end())
        });
        let Some((stable, goal, shared_end)) = known else { return Ok(None) };
        let done = log.compaction(id).unwrap_or_default();
        let offsets = stable.start..usage.sealed_end.min(stable.end).max(done.end);
        let mut pass = Pass { id, policy, offsets, done, shared_end };
        let has_expired = pass.expired_tombstones(now).is_some();
        let is_dirty =
            |bytes: u64| bytes as f64 >= policy.min_dirty_ratio * usage.sealed_bytes as f64;
        let new = pass.new_offsets();
        if pass.offsets.is_empty() || new.is_empty() && !has_expired {
            return Ok(None);
        }
        let oldest = log.first_batch_reaching(id, new.clone(), Timestamp(i64::MIN)).await?;
        let is_late = oldest.is_some_and(|batch| batch.max_time <= now.before(policy.max_lag));
        let is_urgent = has_expired || is_late || new.start < goal;
        if !is_urgent && !is_dirty(usage.uncompacted_bytes) {
            return Ok(None);
        }
        if !policy.min_lag.is_zero()
            && let Some(young) =
                log.first_batch_reaching(id, new.clone(), now.before(policy.min_lag)).await?
        {
            pass.offsets.end = young.first.max(new.start);
        }
        let (_, new_bytes) = log.measure(id, pass.new_offsets(), u64::MAX).await?;
        if !pass.offsets.is_empty()
            && (has_expired || new_bytes > 0 && (is_urgent || is_dirty(new_bytes)))
        {
            // If the keys need several passes, the others follow whatever the ratio is then.
            let goal = if new.start < goal { goal } else { pass.offsets.end };
            self.store.with(id, |replica| replica.cleaning.compaction_goal = goal);
            return Ok(Some(pass));
        }
        Ok(None)
    }

    async fn read_chunk(
        &self,
        id: ReplicaId,
        offsets: Range<Offset>,
    ) -> Result<Vec<(Loaded, Kind)>, Unreadable> {
        let (from, end) = (offsets.start, offsets.end);
        let read = Read { replica: id, from, end, max_bytes: CHUNK_BYTES, whole_first_batch: true };
        let batches = self.store.log().read_each(read).await?;
        // Records below the start may still be here, but nobody reads them.
        let start = self.store.with(id, |it| it.state.applied.start).unwrap_or(from);
        let end = batches.last().map_or(from, |last| last.extent.end);
        let aborts = self.store.aborts(id, from.max(start)..end).await?;
        let kind_of = |stored: &Loaded| {
            let Ok(header) = BatchHeader::parse(&stored.batch) else { return Kind::Records };
            match header.marker() {
                Some((verdict, listed)) if listed.is_empty() => Kind::Marker(verdict),
                Some(_) => Kind::Page,
                None if aborts.hides(&header) => Kind::Aborted,
                None => Kind::Records,
            }
        };
        let kinds: Vec<_> = batches.iter().map(kind_of).collect();
        Ok(batches.into_iter().zip(kinds).collect())
    }

    /// `None` for a batch that is too large to look into.
    async fn inflate(&self, stored: &Loaded) -> Option<Inflated> {
        let inflated = Inflated::new(&stored.batch, self.config.max_inflated_bytes).ok();
        let bytes =
            inflated.as_ref().map_or(self.config.max_inflated_bytes, Inflated::inflated_bytes);
        self.pace.spend(bytes.max(stored.batch.len())).await;
        inflated
    }

    /// Notes the keys of the new records, and ends the pass where no more fit.
    async fn note_keys(&self, pass: &mut Pass) -> Result<KeyMap, Unreadable> {
        let new = pass.new_offsets();
        let count = usize::try_from(new.end.0 - new.start.0).unwrap_or(0);
        let mut keys =
            KeyMap::new(self.store.io(), new.start, count, self.config.key_map_bytes).await;
        let mut next = new.start;
        while next < new.end {
            for (stored, kind) in self.read_chunk(pass.id, next..new.end).await? {
                if kind != Kind::Records {
                    self.pace.spend(stored.batch.len()).await;
                    next = stored.extent.end;
                    continue;
                }
                let mut all_fit = true;
                let visited = self.inflate(&stored).await.is_some_and(|batch| {
                    let note = |record: Candidate<'_>, _: &[u8]| {
                        if let Some(key) = record.key.filter(|_| record.offset >= new.start) {
                            all_fit &= keys.put(key, record.offset);
                        }
                    };
                    batch.visit(note).is_ok()
                });
                if !all_fit && next > new.start {
                    pass.offsets.end = next;
                    self.activity.borrow_mut().partial_passes += 1;
                    return Ok(keys);
                }
                if !(visited && all_fit) {
                    pass.leave_uncompacted(next);
                }
                next = stored.extent.end;
            }
        }
        Ok(keys)
    }

    async fn run_pass(&self, mut pass: Pass, output: &mut Output) -> Result<(), CompactionError> {
        let keys = self.note_keys(&mut pass).await?;
        let now = self.store.now();
        let expired = pass.expired_tombstones(now).unwrap_or(Offset(i64::MIN));
        let (id, new, offsets) = (pass.id, pass.new_offsets(), pass.offsets.clone());
        pass.done.horizon = pass.done.horizon.max(expired);
        let (mut has_new_tombstones, mut has_new_aborts) = (false, false);
        let mut keep = |record: Candidate<'_>| {
            let Some(key) = record.key else { return true };
            let stays = keys.last_offset(key).is_none_or(|last| last <= record.offset)
                && !(record.is_tombstone && record.offset < expired);
            has_new_tombstones |= stays && record.is_tombstone && new.contains(&record.offset);
            stays
        };

        let first_segment = output.copier.floor();
        // Offsets from `uncovered` to `next` have been emptied: the next batch to stay takes them in.
        let (mut uncovered, mut next) = (offsets.start, offsets.start);
        while next < offsets.end {
            for (stored, kind) in self.read_chunk(id, next..offsets.end).await? {
                next = stored.extent.end;
                has_new_aborts |= kind == Kind::Marker(Verdict::Abort) && next > new.start;
                let is_needless = match kind {
                    Kind::Records | Kind::Page => false,
                    Kind::Aborted | Kind::Marker(Verdict::Commit) => true,
                    Kind::Marker(Verdict::Abort) => next <= pass.done.horizon,
                };
                if is_needless && next < offsets.end {
                    self.pace.spend(stored.batch.len()).await;
                    continue;
                }
                let retained = self.inflate(&stored).await.and_then(|batch| match kind {
                    Kind::Records => batch.retain(&mut keep).ok(),
                    _ => batch.retain(|_| kind != Kind::Aborted).ok(),
                });
                // An old batch too, if the budget was larger when it was new.
                if retained.is_none() {
                    pass.leave_uncompacted(stored.extent.first);
                }
                let (batch, max_time) = match retained {
                    // The last batch stays even when it is empty, so that readers reach its end.
                    Some(left) if left.max_time.is_none() && next < offsets.end => continue,
                    Some(left) if left.batch != stored.batch => (left.batch, left.max_time),
                    _ => (stored.detached(self.store.io().pool()), None),
                };
                let max_time =
                    max_time.filter(|time| time.0 >= 0).unwrap_or(stored.extent.max_time);
                output
                    .copier
                    .push(id, Extent { first: uncovered, end: next, max_time }, batch)
                    .await?;
                uncovered = next;
                // Whatever has been pushed must count, even if the pass fails further on.
                pass.done.supersede(next, first_segment);
                match output.progress.last_mut().filter(|(last, _)| *last == id) {
                    Some((_, progress)) => progress.supersede(next, first_segment),
                    None => output.progress.push((id, pass.done.clone())),
                }
                if output.copier.has_filled_segment() {
                    output.commit().await?;
                    self.activity.borrow_mut().commits_within_passes += 1;
                }
            }
        }

        self.activity.borrow_mut().passes += 1;
        let mut done = pass.done;
        done.end = offsets.end;
        done.tombstones.retain(|(end, _)| *end > expired.max(offsets.start));
        if has_new_tombstones || has_new_aborts {
            done.tombstones.truncate(TOMBSTONE_TIMES - 1);
            done.tombstones.push((offsets.end, self.store.now()));
        }
        output.progress.pop_if(|(last, _)| *last == id);
        output.progress.push((id, done));
        Ok(())
    }
}
