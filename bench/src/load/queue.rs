//! One AMQP queue, with a publisher that waits for confirms and a consumer that acknowledges each
//! message. Every message must arrive once, in order.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::link::Link;
use super::poller::{Poller, Watchdog};
use super::{Limits, Produced};
use crate::amqp::{Client, Event, Reader, Writer};
use crate::meter::{Measurement, Meter};
use crate::process::Process;
use crate::result::Span;
use crate::units;
use crate::workload::Shape;

const PUBLISHER: usize = 0;
const CONSUMER: usize = 1;
/// More than a frame.
const READ_BYTES: usize = 256 << 10;

/// Times count from `origin`.
struct Flow {
    poller: Poller,
    links: [(Link, Reader); 2],
    writer: Writer,
    size: u64,
    in_flight: usize,
    origin: Instant,
    /// Publishing ends at this time, or at this many messages.
    deadline: Duration,
    total: u64,
    is_consuming: bool,
    is_closed: bool,
    published: u64,
    delivered: u64,
    /// When each was published, from the oldest that is unconfirmed.
    unconfirmed: VecDeque<Option<Duration>>,
    /// Likewise, for those that were published while the consumer ran.
    undelivered: VecDeque<Duration>,
}

/// A message is in flight until it is both confirmed and delivered, so the queue stays short.
pub fn run_queue(
    address: &str,
    queue: &str,
    shape: &Shape,
    limits: Limits,
    broker: &[Process],
) -> Result<Produced> {
    let mut flow = Flow::open(address, queue, shape, limits.max_bytes.div_ceil(shape.size))?;
    flow.deadline = limits.warmup + limits.duration;
    flow.consume();
    if !limits.warmup.is_zero() {
        let mut meter = Meter::start("warming up", Duration::ZERO, limits.warmup, &[])?;
        flow.drive(&mut meter, |flow| flow.origin.elapsed() >= limits.warmup || flow.is_done())?;
        let is_full = flow.published == flow.total;
        ensure!(!is_full, "the warm-up alone wrote --max-bytes; raise it or warm up less");
    }
    let meter = Meter::start("sending", flow.origin.elapsed(), limits.duration, broker)?;
    let measurement = flow.finish(meter)?;
    let limit = units::bytes(limits.max_bytes as f64);
    let full = format!("The run ended when it had written {limit} (--max-bytes).");
    let notes = (flow.published == flow.total).then_some(full).into_iter().collect();
    Ok(Produced { measurement, acknowledged: flow.published, notes })
}

/// Fills the queue, and measures how it is emptied. The memory is the peak of both.
pub fn run_deep_queue(
    address: &str,
    queue: &str,
    shape: &Shape,
    broker: &[Process],
) -> Result<Produced> {
    let mut flow = Flow::open(address, queue, shape, shape.depth.into())?;
    let mut meter = Meter::start("filling", Duration::ZERO, Duration::ZERO, broker)?;
    flow.drive(&mut meter, Flow::is_done)?;
    let filling = meter.finish(flow.origin.elapsed())?.figures;

    let meter = Meter::start("consuming", flow.origin.elapsed(), Duration::ZERO, broker)?;
    flow.consume();
    let mut measurement = flow.finish(meter)?;
    let memory = &mut measurement.figures.broker_memory_bytes;
    *memory = filling.broker_memory_bytes.max(*memory);
    let notes = vec![format!("The queue was filled in {}.", units::seconds(filling.seconds))];
    Ok(Produced { measurement, acknowledged: flow.published, notes })
}

impl Flow {
    fn open(address: &str, queue: &str, shape: &Shape, total: u64) -> Result<Self> {
        let poller = Poller::new()?;
        let publisher = Client::connect(address)?.into_publisher()?;
        let consumer = Client::connect(address)?.into_consumer(shape.in_flight.try_into()?)?;
        let links = [
            Link::over(publisher, &poller.fd, PUBLISHER)?,
            Link::over(consumer, &poller.fd, CONSUMER)?,
        ];
        Ok(Self {
            poller,
            links: links.map(|link| (link, Reader::default())),
            writer: Writer::prepare(queue, shape.size.try_into()?),
            size: shape.size,
            in_flight: shape.in_flight as usize,
            origin: Instant::now(),
            deadline: Duration::MAX,
            total,
            is_consuming: false,
            is_closed: false,
            published: 0,
            delivered: 0,
            unconfirmed: VecDeque::new(),
            undelivered: VecDeque::new(),
        })
    }

    fn consume(&mut self) {
        self.is_consuming = true;
        self.writer.consume(self.links[CONSUMER].0.loose_bytes());
    }

    /// The clock stops at close-ok, by when the broker has taken every acknowledgement.
    fn finish(&mut self, mut meter: Meter) -> Result<Measurement> {
        self.drive(&mut meter, Self::is_done)?;
        Writer::close_channel(self.links[CONSUMER].0.loose_bytes());
        self.drive(&mut meter, |flow| flow.is_closed)?;
        meter.finish(self.origin.elapsed())
    }

    /// Right after [`Self::publish`], nothing is in flight only if nothing more is to be sent.
    fn is_done(&self) -> bool {
        self.unconfirmed.is_empty() && (!self.is_consuming || self.delivered == self.published)
    }

    fn drive(&mut self, meter: &mut Meter, has_ended: impl Fn(&Self) -> bool) -> Result<()> {
        let mut watchdog = Watchdog::default();
        loop {
            self.publish();
            for (link, _) in &mut self.links {
                link.flush(&self.poller.fd)?;
            }
            if has_ended(self) {
                return Ok(());
            }
            watchdog.check(self.origin.elapsed(), self.published + self.delivered, true)?;
            self.poller.wait(None)?;
            meter.advance(self.origin.elapsed())?;
            for token in [PUBLISHER, CONSUMER] {
                if self.poller.ready().any(|ready| ready == token) {
                    self.receive(token, meter)?;
                }
            }
        }
    }

    fn publish(&mut self) {
        let now = self.origin.elapsed();
        while now < self.deadline
            && self.published < self.total
            && self.unconfirmed.len().max(self.undelivered.len()) < self.in_flight
        {
            self.writer.publish(self.published, self.links[PUBLISHER].0.loose_bytes());
            self.published += 1;
            self.unconfirmed.push_back(Some(now));
            self.undelivered.extend(self.is_consuming.then_some(now));
        }
    }

    fn receive(&mut self, token: usize, meter: &mut Meter) -> Result<()> {
        let (link, reader) = &mut self.links[token];
        let (now, mut acknowledgements) = (self.origin.elapsed(), Vec::new());
        let mut on_event = |event| {
            match event {
                Event::Confirmed { tag, multiple } => {
                    let oldest = self.published + 1 - self.unconfirmed.len() as u64;
                    let place = tag.checked_sub(oldest).filter(|_| tag <= self.published);
                    let place = place.context("a confirm came unasked")? as usize;
                    let confirmed =
                        self.unconfirmed.range_mut(if multiple { 0 } else { place }..=place);
                    for sent in confirmed.filter_map(Option::take) {
                        meter.time(Span::Acknowledge, now - sent, 1);
                        meter.count(u64::from(!self.is_consuming), 0);
                    }
                    while self.unconfirmed.front() == Some(&None) {
                        self.unconfirmed.pop_front();
                    }
                }
                Event::Delivered { tag, number, bytes } => {
                    if (number, bytes) != (self.delivered, self.size) {
                        let due = self.delivered;
                        bail!("message {number}, of {bytes} bytes, came in place of {due}");
                    }
                    self.delivered += 1;
                    Writer::acknowledge(tag, &mut acknowledgements);
                    meter.count(1, bytes);
                    if let Some(sent) = self.undelivered.pop_front() {
                        meter.time(Span::EndToEnd, now - sent, 1);
                    }
                }
                Event::ChannelClosed => self.is_closed = true,
            }
            Ok(())
        };
        link.receive_bytes(|input| Ok((reader.read(input, &mut on_event)?, READ_BYTES)))?;
        link.loose_bytes().append(&mut acknowledgements);
        Ok(())
    }
}
