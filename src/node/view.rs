//! What the HTTP listener can see of the node without asking a shard.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ringmq_io::ring::Statistics;
use serde_json::{Value, json};

use crate::admin::NodeView;

pub(super) struct View {
    serving: AtomicBool,
    /// Each shard's core and counts.
    shards: Vec<(usize, Arc<Statistics>)>,
}

impl View {
    pub fn new(cores: &[usize]) -> Self {
        let shards = cores.iter().map(|&core| (core, Arc::default())).collect();
        Self { serving: AtomicBool::new(false), shards }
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
                "zero_copy_sends": counts.zero_copy_sends.get(),
                "zero_copy_sends_copied": counts.zero_copy_sends_copied.get(),
            })
        };
        self.shards.iter().enumerate().map(describe).collect()
    }
}
