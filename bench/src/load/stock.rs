//! Runs the load through a client library in another process (see `bench/stock-client`).

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ringmq_record::Offset;

use super::{Limits, Produced};
use crate::kafka::Topic;
use crate::meter::{Meter, Usage};
use crate::process::{Child, Process};
use crate::result::Span;
use crate::workload::Shape;

/// Longer than the client itself waits for a stalled broker.
const GRACE: Duration = Duration::from_secs(90);

pub fn run_stock_client(
    program: &Path,
    topic: &Topic,
    shape: &Shape,
    limits: Limits,
    ends: &[Offset],
    broker: &[Process],
) -> Result<Produced> {
    let rate = shape.rate.context("--client needs a --rate")?;
    let planned = limits.warmup + limits.duration;
    ensure!(
        planned.as_secs_f64() * rate as f64 * shape.size as f64 <= limits.max_bytes as f64,
        "the run would write more than --max-bytes"
    );
    let offsets: Vec<String> = ends.iter().map(Offset::to_string).collect();
    let mut child = Child::spawn(
        Command::new(program)
            .args(["-broker", &topic.leaders[0].address, "-topic", &topic.name])
            .args(["-offsets", &offsets.join(",")])
            .args(["-rate", &rate.to_string(), "-size", &shape.size.to_string()])
            .args(["-warmup", &format!("{}ns", limits.warmup.as_nanos())])
            .args(["-duration", &format!("{}ns", limits.duration.as_nanos())])
            .stdout(Stdio::piped()),
    )?;
    let generator = child.process();
    let mut next_line = || child.read_line(planned + GRACE).context("the stock client failed");

    ensure!(next_line()? == "start", "the stock client did not report its start");
    let mut usage = Usage::start(broker, generator)?;
    ensure!(next_line()? == "stop", "the stock client did not report its end");
    usage.stop()?;

    let mut samples = Vec::new();
    let acknowledged = loop {
        let line = next_line()?;
        let time = |text: &str| text.parse().map(Duration::from_nanos);
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["ack", at, latency] => samples.push((time(at)?, Span::Acknowledge, time(latency)?)),
            ["read", at, latency] => samples.push((time(at)?, Span::EndToEnd, time(latency)?)),
            ["total", records] => break records.parse()?,
            _ => bail!("the stock client printed {line:?}"),
        }
    };
    samples.sort_unstable();
    let mut meter = Meter::replay(limits.duration, usage);
    for &(at, span, latency) in &samples {
        meter.advance(at)?;
        meter.time(span, latency, 1);
        if span == Span::Acknowledge {
            meter.count(1, shape.size);
        }
    }
    let &(end, ..) = samples.last().context("the stock client measured nothing")?;
    Ok(Produced { measurement: meter.finish(end)?, acknowledged, notes: Vec::new() })
}
