//! What the HTTP listener can see of the node, and its way to the shards.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use ringmq_io::InboxSender;
use ringmq_io::ring::Statistics;
use serde_json::{Value, json};

use crate::admin::{Job, NodeView};

pub(super) struct View {
    serving: AtomicBool,
    /// Each shard's core and counts.
    shards: Vec<(usize, Arc<Statistics>)>,
    inboxes: Vec<InboxSender<Job>>,
    /// Shards take jobs in turns.
    submitted: AtomicUsize,
}

impl View {
    pub fn new(cores: &[usize], inboxes: Vec<InboxSender<Job>>) -> Self {
        let shards = cores.iter().map(|&core| (core, Arc::default())).collect();
        Self { serving: AtomicBool::new(false), shards, inboxes, submitted: AtomicUsize::new(0) }
    }

    pub fn statistics(&self, shard: usize) -> Arc<Statistics> {
        self.shards[shard].1.clone()
    }

    pub fn set_serving(&self, serving: bool) {
        self.serving.store(serving, Relaxed);
    }
}

impl NodeView for View {
    fn is_serving(&self) -> bool {
        self.serving.load(Relaxed)
    }

    fn shards(&self) -> Value {
        let describe = |(shard, (core, counts)): (usize, &(usize, Arc<Statistics>))| {
            json!({
                "shard": shard,
                "core": core,
                "ring_entries": counts.ring_entries.get(),
                "registered_bytes": counts.registered_bytes.get(),
                "disk_writes": counts.disk_writes.get(),
                "disk_writes_from_registered_buffers": counts.disk_writes_from_registered_buffers.get(),
                "disk_reads": counts.disk_reads.get(),
                "sends": counts.sends.get(),
                "messages_to_shards": counts.messages_to_shards.get(),
                "zero_copy_sends": counts.zero_copy_sends.get(),
                "zero_copy_sends_copied": counts.zero_copy_sends_copied.get(),
            })
        };
        self.shards.iter().enumerate().map(describe).collect()
    }

    fn submit(&self, job: Job) {
        let shard = self.submitted.fetch_add(1, Relaxed) % self.inboxes.len();
        self.inboxes[shard].try_send(job).ok();
    }
}
