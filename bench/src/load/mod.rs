//! The generator: one thread that drives every connection.

mod backlog;
mod drain;
mod groups;
mod link;
mod poller;
mod queue;
mod sends;
mod stock;
mod traffic;
mod transactions;

use std::time::Duration;

use ringmq_record::Offset;

pub use backlog::read_backlog;
pub use drain::run_drain;
pub use queue::{run_deep_queue, run_queue};
pub use sends::run_sends;
pub use stock::run_stock_client;
pub use traffic::run_traffic;
pub use transactions::run_transactions;

use crate::meter::Measurement;

/// When a run stops sending.
#[derive(Clone, Copy)]
pub struct Limits {
    pub warmup: Duration,
    pub duration: Duration,
    /// Of record values, the warm-up's included.
    pub max_bytes: u64,
}

pub struct Produced {
    pub measurement: Measurement,
    /// Records, the warm-up's included.
    pub acknowledged: u64,
    /// What a reader of the figures should know.
    pub notes: Vec<String>,
}

/// How many records lie between two offsets of each partition.
pub fn records_between(from: &[Offset], until: &[Offset]) -> i64 {
    from.iter().zip(until).map(|(from, until)| until.0 - from.0).sum()
}
