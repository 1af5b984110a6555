//! How many messages a shard holds.

use std::time::Duration;

use ringmq_record::Timestamp;

use super::format::LaneId;
use super::keeper::Keeper;

#[derive(Clone, Copy, Debug, Default)]
pub struct Holdings {
    /// Those that wait for their time. The last page of each run on disk counts as full.
    pub delayed: u64,
    /// Half messages that wait for a decision.
    pub undecided: u64,
    /// Those that are on their way to their partitions.
    pub due: u64,
    /// How long the next to be released has been due.
    pub lateness: Duration,
}

impl Holdings {
    pub fn add(&mut self, other: Self) {
        self.delayed += other.delayed;
        self.undecided += other.undecided;
        self.due += other.due;
        self.lateness = self.lateness.max(other.lateness);
    }
}

impl Keeper {
    pub(super) fn count(&self, now: Timestamp) -> Holdings {
        let ledger = self.ledger.borrow();
        let timers = &ledger.timers;
        // A recall is a timer too, and cancels one.
        let recalls = timers.fresh().filter(|timer| timer.lane == LaneId::RECALLED).count();
        let all = timers.fresh().len() + timers.paged(self.limits.page_timers);
        // A half message without a delay is due at time 0.
        let next_due = timers.next_due().filter(|due| due.0 > 0);
        Holdings {
            delayed: all.saturating_sub(2 * recalls) as u64,
            undecided: ledger.transactions.len() as u64,
            due: ledger.queued as u64,
            lateness: next_due.map_or(Duration::ZERO, |due| now.since(due)),
        }
    }
}
