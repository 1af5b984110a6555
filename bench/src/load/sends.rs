//! RocketMQ producers, flat out. Unlike Kafka's, their responses come in any order.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::link::Link;
use super::poller::{Poller, Watchdog};
use super::{Limits, Produced};
use crate::meter::Meter;
use crate::process::Process;
use crate::result::Span;
use crate::rocketmq::SendFrames;
use crate::units;
use crate::workload::Shape;

struct Sender {
    link: Link,
    turn: usize,
    /// When each unanswered request was sent.
    slots: Vec<Option<Duration>>,
}

/// Times count from `origin`.
struct Sends<'a> {
    frames: SendFrames,
    shape: &'a Shape,
    limits: Limits,
    origin: Instant,
    senders: Vec<Sender>,
    sent: u64,
    acknowledged: u64,
    turned_away: u64,
}

pub fn run_sends(
    address: &str,
    topic: &str,
    shape: &Shape,
    limits: Limits,
    broker: &[Process],
) -> Result<Produced> {
    let (mut poller, in_flight) = (Poller::new()?, shape.in_flight as usize);
    let sender = |token| {
        let link = Link::open(address, &poller.fd, token)?;
        // Apart, so that connections do not move through the queues in step.
        Ok(Sender { link, turn: token * (in_flight + 1), slots: vec![None; in_flight] })
    };
    let mut sends = Sends {
        frames: SendFrames::prepare(topic, shape.partitions, shape.size)?,
        senders: (0..shape.connections as usize).map(sender).collect::<Result<_>>()?,
        shape,
        limits,
        origin: Instant::now(),
        sent: 0,
        acknowledged: 0,
        turned_away: 0,
    };
    if !limits.warmup.is_zero() {
        let mut meter = Meter::start("warming up", Duration::ZERO, limits.warmup, &[])?;
        sends.drive(&mut poller, &mut meter, limits.warmup)?;
        ensure!(!sends.is_full(), "the warm-up alone wrote --max-bytes; raise it or warm up less");
    }
    let mut meter = Meter::start("sending", sends.origin.elapsed(), limits.duration, broker)?;
    sends.drive(&mut poller, &mut meter, Duration::MAX)?;
    let measurement = meter.finish(sends.origin.elapsed())?;
    Ok(Produced { measurement, acknowledged: sends.acknowledged, notes: sends.notes() })
}

impl Sends<'_> {
    /// Runs until `pause`, or until everything is sent and answered.
    fn drive(&mut self, poller: &mut Poller, meter: &mut Meter, pause: Duration) -> Result<()> {
        let mut watchdog = Watchdog::default();
        for token in 0..self.senders.len() {
            self.fill(token, poller)?;
        }
        loop {
            let now = self.origin.elapsed();
            if now >= pause || self.acknowledged + self.turned_away == self.sent {
                return Ok(());
            }
            watchdog.check(now, self.acknowledged, true)?;
            poller.wait(None)?;
            meter.advance(self.origin.elapsed())?;
            for token in poller.ready() {
                self.receive(token, meter)?;
                self.fill(token, poller)?;
            }
        }
    }

    fn is_full(&self) -> bool {
        (self.sent - self.turned_away) * self.shape.size >= self.limits.max_bytes
    }

    fn fill(&mut self, token: usize, poller: &Poller) -> Result<()> {
        let now = self.origin.elapsed();
        let is_sending = now < self.limits.warmup + self.limits.duration && !self.is_full();
        let Sender { link, turn, slots } = &mut self.senders[token];
        for (slot, sent) in slots.iter_mut().enumerate().filter(|it| is_sending && it.1.is_none()) {
            self.frames.write(*turn, slot, link.loose_bytes());
            *sent = Some(now);
            *turn += 1;
            self.sent += 1;
        }
        link.flush(&poller.fd)
    }

    fn receive(&mut self, token: usize, meter: &mut Meter) -> Result<()> {
        let Sender { link, slots, .. } = &mut self.senders[token];
        link.receive(|response, _| {
            let (slot, is_stored) = SendFrames::read_response(response)?;
            let sent = slots.get_mut(slot).and_then(Option::take);
            let sent = sent.context("a response came unasked")?;
            if is_stored {
                self.acknowledged += 1;
                meter.count(1, self.shape.size);
                meter.time(Span::Acknowledge, self.origin.elapsed().saturating_sub(sent), 1);
            } else {
                self.turned_away += 1;
            }
            Ok(())
        })
    }

    fn notes(&self) -> Vec<String> {
        let limit = units::bytes(self.limits.max_bytes as f64);
        let full = format!("The run ended when it had written {limit} (--max-bytes).");
        let count = units::number(self.turned_away as f64);
        let busy = format!("The broker answered \"busy\" to {count} sends, which are not counted.");
        self.is_full()
            .then_some(full)
            .into_iter()
            .chain((self.turned_away > 0).then_some(busy))
            .collect()
    }
}
