//! Producers, flat out or at a fixed rate, and the consumers that follow them.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringmq_record::Offset;

use super::groups::Groups;
use super::link::Link;
use super::poller::{Poller, Watchdog};
use super::{Limits, Produced};
use crate::kafka::{Fetcher, ProduceFrames, Topic};
use crate::meter::Meter;
use crate::process::Process;
use crate::result::Span;
use crate::units;
use crate::workload::Shape;

/// Connecting waits for the broker this often. Kafka's queue of new connections holds 50, and one
/// that overflows it loses a second.
const GREETING_INTERVAL: usize = 32;

struct Producer {
    link: Link,
    /// Its place in `Traffic::frames`.
    leader: usize,
    turn: usize,
    /// When each unanswered request should have been sent.
    in_flight: VecDeque<Duration>,
}

struct Consumer {
    link: Link,
    fetcher: Fetcher,
}

/// Times count from `origin`. Tokens number the producers first, then the consumers.
struct Traffic<'a> {
    shape: &'a Shape,
    limits: Limits,
    origin: Instant,
    frames: Vec<ProduceFrames>,
    producers: Vec<Producer>,
    consumers: Vec<Consumer>,
    groups: Option<Groups>,
    is_stopped: &'a AtomicBool,
    /// The producer that sends next at a fixed rate.
    rotation: usize,
    // In records.
    sent: u64,
    acknowledged: u64,
    consumed: u64,
}

/// Runs `shape` against `topic`, whose partitions now end at `ends`.
pub fn run_traffic(
    topic: &Topic,
    shape: &Shape,
    limits: Limits,
    ends: &[Offset],
    broker: &[Process],
) -> Result<Produced> {
    run_traffic_until(topic, shape, limits, ends, broker, || Ok(()), &AtomicBool::new(false))
}

/// Calls `after_warmup` as measuring begins, and also stops sending once `is_stopped`.
pub(super) fn run_traffic_until(
    topic: &Topic,
    shape: &Shape,
    limits: Limits,
    ends: &[Offset],
    broker: &[Process],
    after_warmup: impl FnOnce() -> Result<()>,
    is_stopped: &AtomicBool,
) -> Result<Produced> {
    let mut poller = Poller::new()?;
    let mut traffic = Traffic::connect(topic, shape, limits, ends, &poller, is_stopped)?;
    if !limits.warmup.is_zero() {
        let mut meter = Meter::start("warming up", Duration::ZERO, limits.warmup, &[])?;
        traffic.drive(&mut poller, &mut meter, limits.warmup)?;
        ensure!(
            !traffic.is_full(),
            "the warm-up alone wrote --max-bytes; raise it or warm up less"
        );
    }
    after_warmup()?;
    let mut meter = Meter::start("producing", traffic.origin.elapsed(), limits.duration, broker)?;
    traffic.drive(&mut poller, &mut meter, Duration::MAX)?;
    let measurement = meter.finish(traffic.origin.elapsed())?;
    if let Some(groups) = traffic.groups.take() {
        groups.finish(positions(&traffic.consumers, shape))?;
    }
    Ok(Produced { measurement, acknowledged: traffic.acknowledged, notes: traffic.notes() })
}

impl<'a> Traffic<'a> {
    fn connect(
        topic: &Topic,
        shape: &'a Shape,
        limits: Limits,
        ends: &[Offset],
        poller: &Poller,
        is_stopped: &'a AtomicBool,
    ) -> Result<Self> {
        let leaders = &topic.leaders;
        let frames =
            leaders.iter().map(|leader| ProduceFrames::prepare(&topic.name, leader, shape));
        let frames = frames.collect::<Result<_>>()?;
        let mut producers = Vec::new();
        for token in 0..leaders.len().max(shape.connections as usize) {
            let (leader, place) = (token % leaders.len(), token / leaders.len());
            let link = if place % GREETING_INTERVAL == 0 {
                Link::over(leaders[leader].greet()?, &poller.fd, token)?
            } else {
                Link::open(&leaders[leader].address, &poller.fd, token)?
            };
            // Apart, so that connections do not move through the partitions in step.
            let apart = place * shape.in_flight as usize + token;
            let turn = shape.pin.map_or(apart, |shift| place + shift as usize);
            producers.push(Producer { link, leader, turn, in_flight: VecDeque::new() });
        }
        let mut consumers = Vec::new();
        for leader in (0..shape.consumers).flat_map(|_| leaders) {
            let token = producers.len() + consumers.len();
            let link = Link::open(&leader.address, &poller.fd, token)?;
            let fetcher = Fetcher::new(&topic.name, leader, &leader.partitions, ends)?;
            let mut consumer = Consumer { link, fetcher };
            consumer.ask(poller)?;
            consumers.push(consumer);
        }
        let groups = (shape.groups > 0).then(|| Groups::join(topic, shape.groups)).transpose()?;
        Ok(Self {
            shape,
            limits,
            groups,
            is_stopped,
            origin: Instant::now(),
            frames,
            producers,
            consumers,
            rotation: 0,
            sent: 0,
            acknowledged: 0,
            consumed: 0,
        })
    }

    /// Runs until `pause`, or until everything is sent, acknowledged and consumed.
    fn drive(&mut self, poller: &mut Poller, meter: &mut Meter, pause: Duration) -> Result<()> {
        let mut watchdog = Watchdog::default();
        for token in 0..self.producers.len() {
            self.fill(token, poller)?;
        }
        loop {
            let alarm = self.send_due(poller)?;
            let now = self.origin.elapsed();
            let owed = self.acknowledged < self.sent
                || self.consumed < self.sent * u64::from(self.shape.consumers);
            if now >= pause || !(owed || self.is_sending(now)) {
                return Ok(());
            }
            watchdog.check(now, self.acknowledged + self.consumed, owed)?;
            if let Some(groups) = &mut self.groups {
                groups.commit_if_due(now, || positions(&self.consumers, self.shape));
            }
            poller.wait(alarm.map(|due| self.origin + due))?;
            meter.advance(self.origin.elapsed())?;
            for token in poller.ready() {
                match token.checked_sub(self.producers.len()) {
                    None => self.serve_producer(token, poller, meter)?,
                    Some(index) => self.serve_consumer(index, poller, meter)?,
                }
            }
        }
    }

    fn is_full(&self) -> bool {
        self.sent * self.shape.size >= self.limits.max_bytes
    }

    fn is_sending(&self, now: Duration) -> bool {
        now < self.limits.warmup + self.limits.duration
            && !self.is_full()
            && !self.is_stopped.load(Ordering::Relaxed)
    }

    /// At a fixed rate, when the next request should go. No delay ever moves this schedule.
    fn due(&self) -> Option<Duration> {
        self.shape.rate.map(|rate| Duration::from_secs_f64(self.sent as f64 / rate as f64))
    }

    fn has_room(&self, token: usize) -> bool {
        self.producers[token].in_flight.len() < self.shape.in_flight as usize
    }

    /// Without a fixed rate, tops up a producer's requests in flight. Then writes what is queued.
    fn fill(&mut self, token: usize, poller: &Poller) -> Result<()> {
        let now = self.origin.elapsed();
        while self.shape.rate.is_none() && self.has_room(token) && self.is_sending(now) {
            self.queue(token, now);
        }
        self.producers[token].link.flush(&poller.fd)
    }

    /// At a fixed rate, sends what is due. Returns when to come back, unless an answer must come
    /// first.
    fn send_due(&mut self, poller: &Poller) -> Result<Option<Duration>> {
        let (now, count) = (self.origin.elapsed(), self.producers.len());
        let (first, mut alarm) = (self.rotation, None);
        while let Some(due) = self.due().filter(|_| self.is_sending(now)) {
            if due > now {
                alarm = Some(due);
                break;
            }
            let mut turns = self.rotation..self.rotation + count;
            let Some(turn) = turns.find(|turn| self.has_room(turn % count)) else { break };
            self.queue(turn % count, due);
            self.rotation = turn + 1;
        }
        for turn in (first..self.rotation).take(count) {
            self.producers[turn % count].link.flush(&poller.fd)?;
        }
        Ok(alarm)
    }

    fn queue(&mut self, token: usize, due: Duration) {
        let producer = &mut self.producers[token];
        let frames = &self.frames[producer.leader];
        producer.link.queue(if self.consumers.is_empty() {
            frames.frame(producer.turn)
        } else {
            frames.stamped_frame(producer.turn, due)
        });
        producer.turn += usize::from(self.shape.pin.is_none());
        producer.in_flight.push_back(due);
        self.sent += frames.records_per_request;
    }

    fn serve_producer(&mut self, token: usize, poller: &Poller, meter: &mut Meter) -> Result<()> {
        let producer = &mut self.producers[token];
        let frames = &self.frames[producer.leader];
        producer.link.receive(|response, id| {
            let due = producer.in_flight.pop_front().context("a response came unasked")?;
            frames.check_response(response, id)?;
            let records = frames.records_per_request;
            self.acknowledged += records;
            meter.count(records, records * self.shape.size);
            meter.time(Span::Acknowledge, self.origin.elapsed().saturating_sub(due), records);
            Ok(())
        })?;
        self.fill(token, poller)
    }

    fn serve_consumer(&mut self, index: usize, poller: &Poller, meter: &mut Meter) -> Result<()> {
        let consumer = &mut self.consumers[index];
        let mut answered = false;
        consumer.link.receive(|response, id| {
            answered = true;
            let now = self.origin.elapsed();
            consumer.fetcher.read_response(response, id, |batch| {
                self.consumed += u64::from(batch.records);
                meter.time(Span::EndToEnd, now.saturating_sub(batch.stamp()), batch.records.into());
            })
        })?;
        if answered { consumer.ask(poller) } else { consumer.link.flush(&poller.fd) }
    }

    fn notes(&self) -> Vec<String> {
        let planned = self.origin.elapsed().min(self.limits.warmup + self.limits.duration);
        if self.is_full() {
            let limit = units::bytes(self.limits.max_bytes as f64);
            return vec![format!("The run ended when it had written {limit} (--max-bytes).")];
        }
        let behind = self.due().map(|due| planned.saturating_sub(due));
        let late = behind.filter(|&behind| behind > planned / 100).map(|behind| {
            let behind = units::seconds(behind.as_secs_f64());
            format!("The rate was not held: sending ended {behind} behind its schedule.")
        });
        late.into_iter().collect()
    }
}

/// Where each of the shape's consumers is, over its connections to all leaders.
fn positions(consumers: &[Consumer], shape: &Shape) -> Vec<Vec<Offset>> {
    let furthest = |links: &[Consumer]| {
        let mut offsets = links[0].fetcher.positions().to_vec();
        for link in &links[1..] {
            offsets.iter_mut().zip(link.fetcher.positions()).for_each(|(a, b)| *a = (*a).max(*b));
        }
        offsets
    };
    consumers.chunks(consumers.len() / shape.consumers as usize).map(furthest).collect()
}

impl Consumer {
    fn ask(&mut self, poller: &Poller) -> Result<()> {
        if let Some(frame) = self.fetcher.next_frame(None)? {
            self.link.queue(frame);
        }
        self.link.flush(&poller.fd)
    }
}
