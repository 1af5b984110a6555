//! One run over the RocketMQ protocol: make a topic, send to it, check the log, clean up.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::broker::Broker;
use crate::cli::RunOptions;
use crate::load::{self, Limits, Produced};
use crate::rocketmq::Cluster;
use crate::run::{DEFAULT_MAX_BYTES, conclude};
use crate::workload::{Shape, Workload};

/// RocketMQ adds a message to its queue some time after acknowledging it.
const DISPATCH_PATIENCE: Duration = Duration::from_secs(60);

pub fn validate(options: &RunOptions, shape: &Shape) -> Result<()> {
    let Shape { size, connections, in_flight, partitions, .. } = *shape;
    let served = Shape { size, connections, in_flight, partitions, ..Workload::Small.shape() };
    ensure!(
        options.workload == Workload::Small && *shape == served,
        "--protocol rocketmq has only the workload small, shaped by --size, --connections, \
         --in-flight and --partitions"
    );
    Ok(())
}

/// Gives `shape` the queues of a topic that exists already.
pub fn run(
    options: &RunOptions,
    broker: &Broker,
    topic: &str,
    shape: &mut Shape,
) -> Result<Produced> {
    let mut cluster = Cluster::connect(&broker.address)?;
    let existing = cluster.queues(topic)?;
    match existing {
        Some(queues) => shape.partitions = queues,
        None => cluster.create_topic(topic, shape.partitions)?,
    }
    let outcome = measure(options, broker, &mut cluster, topic, shape);
    let is_kept = existing.is_some() || options.keep || broker.own_directory().is_some();
    let delete = || Cluster::connect(&broker.address)?.delete_topic(topic);
    let deleted = if is_kept { Ok(()) } else { delete() };
    conclude(outcome, deleted.with_context(|| format!("topic {topic:?} is left on the broker")))
}

fn measure(
    options: &RunOptions,
    broker: &Broker,
    cluster: &mut Cluster,
    topic: &str,
    shape: &Shape,
) -> Result<Produced> {
    let RunOptions { warmup, duration, max_bytes, .. } = *options;
    let limits = Limits { warmup, duration, max_bytes: max_bytes.unwrap_or(DEFAULT_MAX_BYTES) };
    let before = cluster.messages(topic, shape.partitions)?;
    let produced =
        load::run_sends(&cluster.broker_address, topic, shape, limits, &broker.processes)?;
    let (acknowledged, began) = (produced.acknowledged, Instant::now());
    loop {
        let grown = cluster.messages(topic, shape.partitions)?.saturating_sub(before);
        if grown == acknowledged {
            return Ok(produced);
        }
        ensure!(
            grown < acknowledged && began.elapsed() < DISPATCH_PATIENCE,
            "the broker acknowledged {acknowledged} messages, but its log grew by {grown}"
        );
        crate::interrupt::check()?;
        std::thread::sleep(Duration::from_millis(20));
    }
}
