//! Reads an old backlog while producers, and the consumers that follow them, go on.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result, anyhow};
use ringmq_record::Offset;
use rustix::process::setpriority_process;

use super::traffic::run_traffic_until;
use super::{Limits, Produced, read_backlog};
use crate::kafka::Topic;
use crate::process::Process;
use crate::units;
use crate::workload::Shape;

const LOWEST_PRIORITY: i32 = 19;

/// Reads from `from` to `until` once the warm-up is over, and measures for as long as that takes.
/// Records and bytes are the backlog's; latencies are those of the new records.
pub fn run_drain(
    topic: &Topic,
    shape: &Shape,
    limits: Limits,
    (from, until): (&[Offset], &[Offset]),
    ends: &[Offset],
    broker: &[Process],
) -> Result<Produced> {
    let (is_drained, (start, started)) = (&AtomicBool::new(false), mpsc::sync_channel(1));
    let drain = move || {
        started.recv()?;
        // On Linux this is the thread's own. Its copying must not count as the tail's latency.
        setpriority_process(None, LOWEST_PRIORITY)?;
        read_backlog(topic, shape.connections, from, until, &[])
    };
    let (produced, drained) = thread::scope(|scope| {
        let reader = scope.spawn(move || {
            let drained = drain();
            is_drained.store(true, Ordering::Relaxed);
            drained
        });
        let begin = move || start.send(()).context("the backlog's reader has ended");
        (run_traffic_until(topic, shape, limits, ends, broker, begin, is_drained), reader.join())
    });
    let mut produced = produced?;
    let drained = drained.map_err(|_| anyhow!("the backlog's reader panicked"))??.figures;

    let figures = &mut produced.measurement.figures;
    let rate = units::number(figures.records as f64 / figures.seconds);
    produced.notes.push(format!("Producers wrote {rate} records a second meanwhile."));
    (figures.records, figures.bytes) = (drained.records, drained.bytes);
    (figures.seconds, figures.intervals) = (drained.seconds, drained.intervals);
    Ok(produced)
}
