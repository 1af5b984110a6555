//! The budgets that admit a shard's work. Whoever finds one empty waits, which slows its client.

use ringmq_io::sync::Budget;

use crate::config::ShardBudget;

/// [`ShardBudget`] says what each is for. A task borrows in the order of the fields and never
/// waits for an earlier one while it holds a later, so waiting cannot deadlock.
pub struct Memory {
    pub limits: ShardBudget,
    pub large_requests: Budget,
    pub requests: Budget,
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
            large_requests: Budget::new(limits.large_requests),
            requests: Budget::new(limits.requests),
            waiting_fetches: Budget::new(limits.waiting_fetches),
            group_reports: Budget::new(1),
            responses: Budget::new(limits.responses),
            decoder: Budget::new(1),
        }
    }

    /// Whether anybody waits for memory that a stalled connection could be holding.
    pub fn is_wanted(&self) -> bool {
        [&self.large_requests, &self.requests, &self.responses]
            .into_iter()
            .any(Budget::is_contended)
    }
}
