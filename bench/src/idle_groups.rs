//! The `idle-groups` workload: what groups cost a broker once their members have left.

use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::broker::Broker;
use crate::cli::RunOptions;
use crate::interrupt;
use crate::kafka::{Cluster, Topic};
use crate::meter::Measurement;
use crate::process::Process;
use crate::result::Figures;
use crate::workload::Shape;

const INTERRUPT_POLL: Duration = Duration::from_millis(100);

pub fn measure(
    broker: &Broker,
    topic: &Topic,
    shape: &Shape,
    options: &RunOptions,
) -> Result<Measurement> {
    let [process] = broker.processes[..] else { bail!("idle-groups needs the broker's one --pid") };
    let prefix = format!("ringmq-bench-{:08x}-", fastrand::u32(..));
    let outcome = populate(&broker.address, &prefix, topic, shape).and_then(|()| {
        let figures = watch(process, options)?;
        let listed = Cluster::connect(&broker.address)?.count_empty_groups(&prefix)?;
        let made = shape.groups as usize;
        ensure!(listed == made, "the broker lists {listed} of the {made} groups as empty");
        Ok(Measurement { figures, ..Measurement::default() })
    });
    if !options.keep && broker.own_directory().is_none() {
        let deleted = Cluster::connect(&broker.address).and_then(|mut c| c.delete_groups(&prefix));
        match (deleted.with_context(|| format!("groups {prefix}* are left")), &outcome) {
            (Err(error), Err(_)) => crate::complain(&error),
            (deleted, _) => deleted?,
        }
    }
    outcome
}

/// A thread for each connection, because a join blocks it until the rebalance ends.
fn populate(address: &str, prefix: &str, topic: &Topic, shape: &Shape) -> Result<()> {
    let next = AtomicU32::new(0);
    let visit_groups = || {
        let mut cluster = Cluster::connect(address)?;
        loop {
            let number = next.fetch_add(1, Ordering::Relaxed);
            if number >= shape.groups {
                return Ok(());
            }
            let name = format!("{prefix}{number}");
            cluster.visit_group(&name, topic).with_context(|| format!("group {name}"))?;
        }
    };
    let stop_the_others = |_: &anyhow::Error| next.store(shape.groups, Ordering::Relaxed);
    thread::scope(|scope| {
        let threads: Vec<_> = (0..shape.connections.min(shape.groups))
            .map(|_| scope.spawn(|| visit_groups().inspect_err(stop_the_others)))
            .collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
    })
}

fn watch(broker: Process, options: &RunOptions) -> Result<Figures> {
    pause(options.warmup)?;
    let (began, stopwatch) = (Instant::now(), broker.start_cpu_stopwatch()?);
    pause(options.duration)?;
    Ok(Figures {
        broker_cpu_seconds: Some(stopwatch.elapsed()?.as_secs_f64()),
        seconds: began.elapsed().as_secs_f64(),
        broker_memory_bytes: Some(broker.anonymous_memory()?),
        ..Figures::default()
    })
}

fn pause(time: Duration) -> Result<()> {
    let began = Instant::now();
    while let Some(left) = time.checked_sub(began.elapsed()) {
        interrupt::check()?;
        thread::sleep(left.min(INTERRUPT_POLL));
    }
    Ok(())
}
