//! Transactional producers, flat out. Each has one request in flight, as it must.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::link::Link;
use super::poller::{Poller, Watchdog};
use super::{Limits, Produced};
use crate::kafka::{Cluster, Progress, Topic, Transactor};
use crate::meter::Meter;
use crate::process::Process;
use crate::result::Span;
use crate::units;
use crate::workload::Shape;

struct Producer {
    link: Link,
    transactor: Transactor,
    turn: u32,
    /// `None` once it has stopped.
    began: Option<Duration>,
}

/// Times count from `origin`.
struct Transactions<'a> {
    shape: &'a Shape,
    limits: Limits,
    origin: Instant,
    value: Vec<u8>,
    producers: Vec<Producer>,
    open: usize,
    committed: u64,
    repeated: u64,
}

/// Counts each transaction's records once it is committed.
pub fn run_transactions(
    cluster: &mut Cluster,
    topic: &Topic,
    shape: &Shape,
    limits: Limits,
    broker: &[Process],
) -> Result<Produced> {
    let mut poller = Poller::new()?;
    let producer = |number| {
        let transactor = cluster.transactor(topic, number)?;
        let link = Link::open(&topic.leaders[0].address, &poller.fd, number as usize)?;
        Ok(Producer { link, transactor, turn: number, began: None })
    };
    let mut run = Transactions {
        producers: (0..shape.connections).map(producer).collect::<Result<_>>()?,
        value: (0..shape.size).map(|_| fastrand::u8(..)).collect(),
        shape,
        limits,
        origin: Instant::now(),
        open: 0,
        committed: 0,
        repeated: 0,
    };
    (0..run.producers.len()).try_for_each(|token| run.send(token, &poller))?;
    if !limits.warmup.is_zero() {
        let mut meter = Meter::start("warming up", Duration::ZERO, limits.warmup, &[])?;
        run.drive(&mut poller, &mut meter, limits.warmup)?;
    }
    let mut meter = Meter::start("committing", run.origin.elapsed(), limits.duration, broker)?;
    run.drive(&mut poller, &mut meter, Duration::MAX)?;
    let measurement = meter.finish(run.origin.elapsed())?;
    let repeated = units::number(run.repeated as f64);
    let note = format!("The broker had {repeated} requests come again, which they did at once.");
    let notes = (run.repeated > 0).then_some(note).into_iter().collect();
    Ok(Produced { measurement, acknowledged: run.committed * u64::from(shape.batch), notes })
}

impl Transactions<'_> {
    /// Runs until `pause`, or until every producer has stopped.
    fn drive(&mut self, poller: &mut Poller, meter: &mut Meter, pause: Duration) -> Result<()> {
        let mut watchdog = Watchdog::default();
        while self.open > 0 && self.origin.elapsed() < pause {
            watchdog.check(self.origin.elapsed(), self.committed, true)?;
            poller.wait(None)?;
            meter.advance(self.origin.elapsed())?;
            for token in poller.ready() {
                if self.receive(token, meter)? {
                    self.send(token, poller)?;
                }
                self.producers[token].link.flush(&poller.fd)?;
            }
        }
        Ok(())
    }

    fn send(&mut self, token: usize, poller: &Poller) -> Result<()> {
        let (now, &Shape { batch, size, partitions, .. }) = (self.origin.elapsed(), self.shape);
        let Producer { link, transactor, turn, began } = &mut self.producers[token];
        if began.is_none() {
            let is_full = self.committed * u64::from(batch) * size >= self.limits.max_bytes;
            if is_full || now >= self.limits.warmup + self.limits.duration {
                return Ok(());
            }
            (*began, *turn, self.open) = (Some(now), (*turn + 1) % partitions, self.open + 1);
        }
        link.queue(transactor.request(*turn as i32, batch, &self.value)?);
        link.flush(&poller.fd)
    }

    /// Says whether the answer has come.
    fn receive(&mut self, token: usize, meter: &mut Meter) -> Result<bool> {
        let (Producer { link, transactor, began, .. }, mut progress) =
            (&mut self.producers[token], None);
        link.receive(|response, id| {
            transactor.take_answer(response, id).map(|it| progress = Some(it))
        })?;
        self.repeated += u64::from(progress == Some(Progress::None));
        if let Some(began) = began.take_if(|_| progress == Some(Progress::Committed)) {
            (self.open, self.committed) = (self.open - 1, self.committed + 1);
            let records = u64::from(self.shape.batch);
            meter.count(records, records * self.shape.size);
            meter.time(Span::Acknowledge, self.origin.elapsed().saturating_sub(began), records);
        }
        Ok(progress.is_some())
    }
}
