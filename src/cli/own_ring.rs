//! A ring for the commands that use the node's own I/O without being a node.

use std::io;
use std::sync::Arc;

use ringmq_io::ring::{self, CoreOptions, Doorbell};

pub fn on_first_core(pool_bytes: usize) -> io::Result<CoreOptions> {
    Ok(CoreOptions {
        core: ring::allowed_cores()?.first().copied().unwrap_or_default(),
        pool_bytes,
        register_buffers: false,
        doorbell: Doorbell::new()?,
        statistics: Arc::default(),
    })
}
