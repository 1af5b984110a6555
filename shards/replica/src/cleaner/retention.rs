//! Retention: moving each replica's start. The space comes back later, segment by segment.

use std::ops::Range;
use std::time::Duration;

use futures_lite::future::yield_now;
use ringmq_log::Unreadable;
use ringmq_record::{Offset, ReplicaId, Timestamp};

use super::{Cleaner, Policy};

/// A short retention time is checked this many times within it.
const CHECKS_PER_RETENTION: u32 = 8;
/// Waiting for trims to commit only saves a tick, and on a full disk they may not.
const TRIM_PATIENCE: Duration = Duration::from_millis(100);

impl Cleaner {
    pub(super) fn check_interval(&self, policy: &Policy) -> Duration {
        let short = policy.retention.map(|retention| retention / CHECKS_PER_RETENTION);
        short.unwrap_or(Duration::MAX).min(self.config.check_interval)
    }

    pub(super) async fn enforce_retention(&self) {
        let (now, wall) = (self.store.io().now(), self.store.now());
        let (tight, is_starved) = (self.pace.tight.get(), self.store.log().is_starved());
        let mut soonest_expiry = None;
        let due = self.store.select(|replica| {
            // A follower gets its trims from the leader, unless it has no room to store them.
            if !replica.leads() && !is_starved {
                return None;
            }
            let (cleaning, offsets) = (&mut replica.cleaning, replica.state.offsets());
            let policy = cleaning.policy.as_deref().filter(|_| !offsets.is_empty())?;
            let expires = policy.retention.filter(|retention| {
                let expiry = cleaning.oldest.map(|oldest| oldest.after(*retention));
                soonest_expiry = expiry.into_iter().chain(soonest_expiry).min();
                // A trim or compaction may have removed that batch, so it excuses no regular check.
                now >= cleaning.next_check || tight && expiry.is_none_or(|expiry| expiry < wall)
            });
            if expires.is_some() {
                cleaning.next_check = now + self.check_interval(policy);
            }
            let outgrew = policy.retention_bytes.filter(|&limit| {
                cleaning.bytes > limit
                    && std::mem::replace(&mut cleaning.measured_end, offsets.end) != offsets.end
            });
            (expires.is_some() || outgrew.is_some()).then_some((offsets, expires, outgrew))
        });
        self.soonest_expiry.set(soonest_expiry);

        let mut last_trim = None;
        for (id, (offsets, retention, limit)) in due {
            let mut start = offsets.start;
            if let Some(retention) = retention {
                start = self.first_unexpired(id, offsets.clone(), wall.before(retention)).await;
            }
            let mut is_done = true;
            if let Some(limit) = limit {
                let within = self.start_within(id, start..offsets.end, limit).await;
                (start, is_done) = (within.unwrap_or(start), within.is_some());
            }
            if start > offsets.start {
                let trim = self.store.expire(id, start).ok();
                is_done &= trim.is_some();
                last_trim = trim.or(last_trim);
            }
            if !is_done {
                self.store.with(id, |replica| {
                    (replica.cleaning.oldest, replica.cleaning.measured_end) = Default::default();
                });
            }
            yield_now().await;
        }
        if let Some(trim) = last_trim {
            self.store.io().before(self.store.io().now() + TRIM_PATIENCE, trim).await;
        }
    }

    async fn first_unexpired(
        &self,
        id: ReplicaId,
        offsets: Range<Offset>,
        cutoff: Timestamp,
    ) -> Offset {
        let found = self.store.log().first_batch_reaching(id, offsets.clone(), cutoff).await;
        let oldest = found.ok().flatten().map(|batch| batch.max_time);
        self.store.with(id, |replica| replica.cleaning.oldest = oldest);
        match found {
            Ok(batch) => batch.map_or(offsets.end, |batch| batch.first.max(offsets.start)),
            // Nothing is known about the age of what was lost, so retention stops there.
            Err(Unreadable(offset)) => offset,
        }
    }

    /// The highest start that leaves at least `limit` bytes, unless that cannot be told now.
    async fn start_within(
        &self,
        id: ReplicaId,
        offsets: Range<Offset>,
        limit: u64,
    ) -> Option<Offset> {
        let log = self.store.log();
        let (_, bytes) = log.measure(id, offsets.clone(), u64::MAX).await.ok()?;
        let (start, _) =
            log.measure(id, offsets.clone(), bytes.saturating_sub(limit)).await.ok()?;
        // Copying may have shrunk the batches since they were added up.
        let (_, left) = log.measure(id, start..offsets.end, u64::MAX).await.ok()?;
        (start == offsets.start || left >= limit).then_some(start)
    }
}
