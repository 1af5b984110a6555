//! The bounds on what the leader of one holding partition keeps in memory.

/// More would make the pause in which a run is sorted and written too long.
const MAX_FRESH_TIMERS: usize = 64 << 10;

#[derive(Clone, Copy)]
pub struct Limits {
    /// With this many in the heap, they are written as a run.
    pub fresh_timers: usize,
    pub page_timers: usize,
    /// With more, the shortest are merged. With twice as many, new messages wait for that.
    pub runs: usize,
    pub runs_per_merge: usize,
    /// A checkpoint is written after this much.
    pub tail_bytes: usize,
    /// Messages that are due and not yet delivered, beyond the first for each destination.
    pub queued: usize,
    pub queued_per_lane: usize,
    pub transactions: usize,
    pub receipts: usize,
}

impl Limits {
    /// For a shard's share of the budget. Each partition may take a third to a half of it.
    pub fn new(bytes: usize) -> Self {
        let fresh_timers = (bytes / 256).clamp(4, MAX_FRESH_TIMERS);
        let runs = (fresh_timers / 256).max(3);
        Self {
            fresh_timers,
            page_timers: (fresh_timers / 128).clamp(2, 256),
            runs,
            runs_per_merge: (runs / 4).clamp(2, 32),
            tail_bytes: fresh_timers * 512,
            queued: fresh_timers,
            queued_per_lane: (fresh_timers / 8).max(2),
            transactions: (bytes / 512).clamp(64, 2 * MAX_FRESH_TIMERS),
            receipts: (fresh_timers / 4).max(64),
        }
    }
}
