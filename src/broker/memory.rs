//! The budgets that admit a shard's work. Whoever finds one empty waits, which slows its client.

use ringmq_io::sync::{Budget, Permit};

use crate::config::ShardBudget;

/// Clients' default limit on a request is 1 MiB, before its headers.
const USUAL_REQUEST_BYTES: usize = 1152 << 10;

/// A budget in two halves, so that outsized requests queue behind each other, and not in front of
/// the usual ones.
pub struct Lanes {
    usual: Budget,
    outsized: Budget,
    largest_usual: usize,
}

impl Lanes {
    fn new(capacity: usize, largest_usual: usize) -> Self {
        Self {
            usual: Budget::new(capacity / 2),
            outsized: Budget::new(capacity / 2),
            largest_usual,
        }
    }

    fn lane(&self, amount: usize) -> &Budget {
        if amount <= self.largest_usual { &self.usual } else { &self.outsized }
    }

    pub async fn acquire(&self, amount: usize) -> Permit {
        self.lane(amount).acquire(amount).await
    }

    pub fn try_acquire(&self, amount: usize) -> Option<Permit> {
        self.lane(amount).try_acquire(amount)
    }

    fn is_contended(&self) -> bool {
        self.usual.is_contended() || self.outsized.is_contended()
    }
}

/// [`ShardBudget`] says what each is for. A task borrows in the order of the fields and never
/// waits for an earlier one while it holds a later, so waiting cannot deadlock.
pub struct Memory {
    pub limits: ShardBudget,
    pub large_requests: Lanes,
    pub requests: Lanes,
    pub waiting_fetches: Budget,
    /// One turn, to build a response about any number of groups.
    pub group_reports: Budget,
    pub responses: Budget,
    pub(super) decoder: Budget,
}

impl Memory {
    pub(super) fn new(limits: ShardBudget) -> Self {
        Self {
            limits,
            large_requests: Lanes::new(limits.large_requests, USUAL_REQUEST_BYTES),
            requests: Lanes::new(limits.requests, limits.requests / 16),
            waiting_fetches: Budget::new(limits.waiting_fetches),
            group_reports: Budget::new(1),
            responses: Budget::new(limits.responses),
            decoder: Budget::new(1),
        }
    }

    /// Whether anybody waits for memory that a stalled connection could be holding.
    pub fn is_wanted(&self) -> bool {
        self.large_requests.is_contended()
            || self.requests.is_contended()
            || self.responses.is_contended()
    }
}
