//! A connection's publishes, from their routing to their confirms.
//!
//! One that has to wait, for memory, disk space or its quota, is parked with those behind it while
//! there is room, so that the acks which follow them are still read.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use ringmq_io::Moment;
use ringmq_io::sync::{Permit, Signal, promise};
use ringmq_record::Record;

use super::channel::{Channel, Mode};
use super::exception::{Code, Exception};
use super::message::Draft;
use super::routing::Target;
use super::session::Session;
use super::wire::{Method, put_method};
use crate::broker::monitor::{FrontEnd, RequestKind};
use crate::broker::remote::{Cargo, Fault, FaultKind};
use crate::net::usage::Flow;

/// What a message costs beyond its bytes, for each target.
const OVERHEAD_BYTES: usize = 192;
/// And one that has a task and a copy of its own.
const TASK_BYTES: usize = 4 << 10;
const MAX_PARKED_BYTES: usize = 256 << 10;
/// A shorter wait for memory is ordinary flow control.
const BLOCKED_AFTER: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Outbox {
    parked: RefCell<VecDeque<(Ticket, Parcel)>>,
    /// With the one that is being dispatched.
    parked_bytes: Cell<usize>,
    unstored: Cell<usize>,
    /// The channels that have confirms to send.
    unreported: RefCell<Vec<Rc<Channel>>>,
    /// How many waits the client has been told of.
    blocks: Cell<usize>,
    /// Why a message was lost that no confirm could be withheld for.
    pub loss: Cell<Option<Exception>>,
    filled: Signal,
    decided: Signal,
    /// Notified when the last of the connection's, a channel's or the parked ones is gone.
    emptied: Signal,
}

/// A routed message that owns its memory.
pub struct Parcel {
    pub record: Record,
    pub targets: Vec<Target>,
    pub memory: Permit,
}

impl Parcel {
    pub fn bytes(draft: &Draft<'_>, targets: &[Target]) -> usize {
        draft.record_bytes() + size_of_val(targets) + OVERHEAD_BYTES
    }
}

/// What is owed for one publish.
struct Ticket {
    session: Rc<Session>,
    channel: Rc<Channel>,
    /// With confirms.
    number: Option<u64>,
    began: Moment,
}

/// A publish with several targets, which is decided when the last has let go of it.
struct Tally {
    ticket: Ticket,
    fault: Cell<Option<Fault>>,
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.ticket.decide(self.fault.take().map_or(Ok(()), Err));
    }
}

impl Ticket {
    fn decide(&self, outcome: Result<(), Fault>) {
        let Self { session, channel, number, began } = self;
        let (broker, outbox) = (&session.broker, &session.outbox);
        broker.count_request(FrontEnd::Amqp, RequestKind::Produce, *began);
        if outcome.is_err() {
            broker.count_failed_produce(FrontEnd::Amqp);
        }
        match (&mut *channel.mode.borrow_mut(), *number, outcome) {
            (Mode::Confirming(confirms), Some(number), outcome) => {
                let is_news = confirms.decide(number, outcome.is_ok());
                if is_news {
                    outbox.unreported.borrow_mut().push(channel.clone());
                    outbox.decided.notify();
                }
            }
            (Mode::Transactional(transaction), _, Err(fault)) => transaction.fault = Some(fault),
            (_, None, Err(fault)) if fault.kind != FaultKind::QueueFull => {
                let loss = Code::InternalError
                    .because(format_args!("a message may not be stored: {fault}"));
                outbox.loss.set(Some(loss.clone()));
                session.fail(loss);
            }
            _ => {}
        }
        channel.unstored.update(|count| count - 1);
        outbox.unstored.update(|count| count - 1);
        if channel.unstored.get() == 0 {
            outbox.emptied.notify();
        }
    }
}

fn cost(draft: &Draft<'_>, target: &Target) -> usize {
    match target {
        Target::Partition(_) => draft.bytes() + OVERHEAD_BYTES,
        _ => 2 * draft.record_bytes() + TASK_BYTES,
    }
}

impl Session {
    fn issue_ticket(self: &Rc<Self>, channel: &Rc<Channel>) -> Ticket {
        channel.unstored.update(|count| count + 1);
        self.outbox.unstored.update(|count| count + 1);
        let number = match &mut *channel.mode.borrow_mut() {
            Mode::Confirming(confirms) => Some(confirms.begin()),
            _ => None,
        };
        let began = self.broker.io().turn_began();
        Ticket { session: self.clone(), channel: channel.clone(), number, began }
    }

    /// Returns once the message is on its way, or has a copy that is.
    pub async fn submit(
        self: &Rc<Self>,
        channel: &Rc<Channel>,
        draft: &Draft<'_>,
        targets: &mut Vec<Target>,
    ) {
        let ticket = self.issue_ticket(channel);
        let is_free = self.outbox.parked_bytes.get() == 0
            && self.connection.usage.pause.get().is_none()
            && !self.broker.is_disk_short();
        match &targets[..] {
            [] => return ticket.decide(Ok(())),
            [target @ (Target::Partition(_) | Target::Limited(..) | Target::Delayed(..))]
                if is_free =>
            {
                if let Some(memory) = self.broker.memory().requests.try_acquire(cost(draft, target))
                {
                    self.broker.throttle(&self.connection, Flow::Produce, draft.bytes());
                    return self.front.store(draft, target, move |outcome| {
                        drop(memory);
                        ticket.decide(outcome);
                    });
                }
            }
            _ => {}
        }
        let bytes = targets.iter().map(|target| cost(draft, target)).sum();
        let is_prompt = is_free && self.broker.memory().requests.try_acquire(bytes).is_some();
        Box::pin(self.submit_in_turn(ticket, draft, targets, is_prompt)).await;
    }

    async fn submit_in_turn(
        &self,
        ticket: Ticket,
        draft: &Draft<'_>,
        targets: &mut Vec<Target>,
        is_prompt: bool,
    ) {
        let (outbox, bytes) = (&self.outbox, Parcel::bytes(draft, targets));
        let may_park = !is_prompt && outbox.parked_bytes.get() + bytes <= MAX_PARKED_BYTES;
        let Some(memory) = may_park.then(|| self.front.spare_memory(bytes)).flatten() else {
            outbox.emptied.until(|| outbox.parked_bytes.get() == 0).await;
            return self.dispatch(ticket, draft, targets).await;
        };
        let parcel = Parcel { record: draft.to_record(), targets: std::mem::take(targets), memory };
        outbox.parked.borrow_mut().push_back((ticket, parcel));
        outbox.parked_bytes.update(|parked| parked + bytes);
        outbox.filled.notify();
    }

    pub async fn dispatch_forever(&self) {
        let outbox = &self.outbox;
        loop {
            let next = || outbox.parked.borrow_mut().pop_front();
            let (ticket, Parcel { record, targets, memory }) = outbox.filled.until_some(next).await;
            Box::pin(self.dispatch(ticket, &Draft::of(&record), &targets)).await;
            outbox.parked_bytes.update(|parked| parked - memory.amount());
            if outbox.parked_bytes.get() == 0 {
                outbox.parked.take();
                outbox.emptied.notify();
            }
        }
    }

    async fn dispatch(&self, ticket: Ticket, draft: &Draft<'_>, targets: &[Target]) {
        let (broker, tally) = (&self.broker, Rc::new(Tally { ticket, fault: Cell::new(None) }));
        if let Some(pause) = self.connection.usage.pause.take() {
            broker.sit_out_pause(&self.connection, pause).await;
        }
        broker.throttle(&self.connection, Flow::Produce, draft.bytes());
        if broker.is_disk_short() {
            self.sit_out_full_disk().await;
        }
        for target in targets {
            // A second reply could overtake the first.
            let (done, replied) =
                matches!(target, Target::Requester(..)).then(promise::<()>).unzip();
            let (requests, bytes, tally) =
                (&broker.memory().requests, cost(draft, target), tally.clone());
            let memory = match requests.try_acquire(bytes) {
                Some(memory) => memory,
                None => self.explaining_waits(requests.acquire(bytes)).await,
            };
            self.front.store(draft, target, move |outcome| {
                drop((memory, done));
                // A queue that is full must not hide a worse failure.
                let (known, new) = (tally.fault.take(), outcome.err());
                tally.fault.set(
                    known.into_iter().chain(new).min_by_key(|it| it.kind == FaultKind::QueueFull),
                );
            });
            match replied {
                Some(replied) => _ = replied.await,
                None => broker.io().share_time().await,
            }
        }
    }

    /// It gives up on a client that has left, whose messages the disk then refuses.
    async fn sit_out_full_disk(&self) {
        let (io, _block) = (self.broker.io(), self.block("low on disk"));
        while self.broker.is_disk_short() && self.is_open() && !self.connection.is_closed_by_peer()
        {
            io.before(io.now() + BLOCKED_AFTER, self.broker.until_disk_has_room()).await;
        }
    }

    /// Tells the client that it is blocked, if memory takes long to come.
    pub async fn explaining_waits(&self, acquiring: impl Future<Output = Permit>) -> Permit {
        let (io, mut acquiring) = (self.broker.io(), pin!(acquiring));
        if let Some(permit) = io.before(io.now() + BLOCKED_AFTER, acquiring.as_mut()).await {
            return permit;
        }
        let _block = self.block("low on memory");
        acquiring.await
    }

    fn block(&self, reason: &str) -> Block<'_> {
        self.outbox.blocks.update(|count| count + 1);
        if self.outbox.blocks.get() == 1 && self.terms.hears_blocks {
            self.output.method(0, Method::Blocked { reason });
        }
        Block(self)
    }

    pub async fn until_published(&self) {
        self.outbox.emptied.until(|| self.outbox.unstored.get() == 0).await;
    }

    pub async fn until_published_on(&self, channel: &Channel) {
        self.outbox.emptied.until(|| channel.unstored.get() == 0).await;
    }

    pub fn send_confirms(&self) {
        for channel in self.outbox.unreported.borrow_mut().drain(..) {
            if let Mode::Confirming(confirms) = &mut *channel.mode.borrow_mut() {
                self.output.frames(|out| {
                    confirms.report(|method| put_method(out, channel.number, method))
                });
            }
        }
    }

    pub async fn confirm_forever(&self) {
        loop {
            self.outbox.decided.until(|| !self.outbox.unreported.borrow().is_empty()).await;
            self.send_confirms();
        }
    }
}

/// The client counts as blocked until this is dropped.
struct Block<'a>(&'a Session);

impl Drop for Block<'_> {
    fn drop(&mut self) {
        let Session { outbox, terms, output, .. } = self.0;
        outbox.blocks.update(|count| count - 1);
        if outbox.blocks.get() == 0 && terms.hears_blocks {
            output.method(0, Method::Unblocked);
        }
    }
}

impl Channel {
    pub fn select_confirms(&self) -> Result<Method<'static>, Exception> {
        match &mut *self.mode.borrow_mut() {
            mode @ Mode::Plain => *mode = Mode::Confirming(Default::default()),
            Mode::Confirming(_) => {}
            Mode::Transactional(_) => {
                return Err(
                    Code::PreconditionFailed.because("cannot switch from tx to confirm mode")
                );
            }
        }
        Ok(Method::ConfirmSelectOk)
    }
}
