//! What the machine can do without a broker: the limits of its sockets and of its disk.
//!
//! The probes run on RingMQ's own ring and do a strict part of a broker's work, so that no
//! broker should outdo them.

mod disk;
mod socket;

use std::io::{Write, stdout};
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Subcommand;
use ringmq_io::Core;
use ringmq_io::ring::{self, CoreOptions, Doorbell};

pub use socket::{Reply, Responder};

const POOL_BYTES: usize = 64 << 20;

#[derive(Subcommand)]
pub enum Probe {
    /// Answer small, bulk, wide or tail as a broker would, and store nothing
    Socket(socket::Options),
    /// Write the bytes of bulk or tail to the disk, synced, and print the result as JSON
    Disk(disk::Options),
}

pub fn run(probe: Probe) -> Result<()> {
    match probe {
        Probe::Socket(options) => on_ring(|core| socket::serve(core, options)),
        Probe::Disk(options) => {
            crate::interrupt::install()?;
            let run = on_ring(|core| disk::measure(core.io().clone(), options))?;
            Ok(writeln!(stdout(), "{}", serde_json::to_string(&run)?)?)
        }
    }
}

/// Runs `main` as a shard, on the first core that this process may use.
fn on_ring<T: 'static, F: Future<Output = Result<T>> + 'static>(
    main: impl FnOnce(Core) -> F + 'static,
) -> Result<T> {
    let options = CoreOptions {
        core: *ring::allowed_cores()?.first().context("no core is allowed")?,
        pool_bytes: POOL_BYTES,
        register_buffers: ring::prepare_process(POOL_BYTES),
        doorbell: Doorbell::new()?,
        statistics: Arc::default(),
    };
    ring::run(options, main)?
}
