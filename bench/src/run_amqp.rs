//! One run over AMQP: make a queue, pass messages through it, check that it is empty, clean up.

use anyhow::{Context, Result, ensure};

use crate::amqp::{Client, Writer};
use crate::broker::Broker;
use crate::cli::{Protocol, RunOptions};
use crate::load::{self, Limits, Produced};
use crate::run::{DEFAULT_MAX_BYTES, conclude};
use crate::workload::{Shape, Workload};

const MAX_BYTES_IN_FLIGHT: u64 = 1 << 30;

pub fn validate(options: &RunOptions, shape: &Shape) -> Result<()> {
    let workload = options.workload;
    ensure!(workload == Workload::DeepQueue || shape.depth == 0, "--depth is for deep-queue");
    let is_amqp = options.protocol == Protocol::Amqp;
    ensure!(
        is_amqp == matches!(workload, Workload::Amqp | Workload::DeepQueue),
        "--protocol amqp has the workloads amqp and deep-queue, which no other protocol has"
    );
    if !is_amqp {
        return Ok(());
    }
    let Shape { size, in_flight, depth, .. } = *shape;
    ensure!(
        *shape == Shape { size, in_flight, depth, ..workload.shape() },
        "{workload} is shaped only by --size, --in-flight and, for deep-queue, --depth"
    );
    ensure!(options.topic.is_none(), "{workload} empties its queue, so it makes one of its own");
    ensure!(
        size >= Writer::NUMBER_BYTES as u64,
        "--size must be at least 8, for a message's number"
    );
    ensure!(
        size.saturating_mul(in_flight.into()) <= MAX_BYTES_IN_FLIGHT,
        "over 1 GiB would be in flight; lower --size or --in-flight"
    );
    Ok(())
}

pub fn run(options: &RunOptions, broker: &Broker, queue: &str, shape: &Shape) -> Result<Produced> {
    let mut client = Client::connect(&broker.address)?;
    client.declare_queue(queue)?;
    let outcome = measure(options, broker, queue, shape).and_then(|mut produced| {
        let left = client.declare_queue(queue)?;
        // RabbitMQ may drop the last acknowledgements of a channel that closes.
        let allowed = if broker.own_directory().is_some() { 0 } else { shape.in_flight };
        let remark = format!("Every message was acknowledged, but {left} were left in the queue.");
        ensure!(u64::from(left) <= u64::from(allowed), remark);
        produced.notes.extend((left > 0).then_some(remark));
        Ok(produced)
    });
    let is_kept = options.keep || broker.own_directory().is_some();
    let delete = || Client::connect(&broker.address)?.delete_queue(queue);
    let deleted = if is_kept { Ok(()) } else { delete() };
    conclude(outcome, deleted.with_context(|| format!("queue {queue:?} is left on the broker")))
}

fn measure(options: &RunOptions, broker: &Broker, queue: &str, shape: &Shape) -> Result<Produced> {
    if options.workload == Workload::DeepQueue {
        return load::run_deep_queue(&broker.address, queue, shape, &broker.processes);
    }
    let RunOptions { warmup, duration, max_bytes, .. } = *options;
    let limits = Limits { warmup, duration, max_bytes: max_bytes.unwrap_or(DEFAULT_MAX_BYTES) };
    load::run_queue(&broker.address, queue, shape, limits, &broker.processes)
}
