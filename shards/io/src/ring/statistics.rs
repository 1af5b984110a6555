//! Counts of what a ring did, readable from other threads.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A count with one writer.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn add(&self, amount: u64) {
        self.0.store(self.get() + amount, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// One shard's counts since it started.
#[derive(Debug, Default)]
pub struct Statistics {
    /// System calls that submitted or awaited operations.
    pub ring_entries: Counter,
    pub registered_bytes: Counter,
    pub disk_writes: Counter,
    pub disk_writes_from_registered_buffers: Counter,
    pub disk_reads: Counter,
    pub sends: Counter,
    /// Requests and replies that were posted to other shards.
    pub messages_to_shards: Counter,
    /// Zero-copy sends whose buffer the kernel has released.
    pub zero_copy_sends: Counter,
    /// Those of them that the kernel copied after all, as it does on loopback.
    pub zero_copy_sends_copied: Counter,
}
