//! A channel's state, and its opening and closing.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::future::join_all;
use ringmq_io::Moment;
use ringmq_io::sync::Permit;

use super::assembly::Arrival;
use super::confirms::Confirms;
use super::consume::{Consumer, Source};
use super::exception::{Code, Exception, Outcome, of_queue};
use super::publish::Scratch;
use super::session::Session;
use super::settle::{Transaction, Unacked};
use super::wire::{FrameKind, Method};
use crate::broker::exchanges::QueueId;
use crate::broker::queues::QueueError;

const CHANNEL_BYTES: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    /// The node has sent its close, and waits for close-ok.
    Failed,
    Closed,
}

/// How a channel's publishes are answered.
pub enum Mode {
    Plain,
    Confirming(Confirms),
    Transactional(Transaction),
}

pub struct Channel {
    pub number: u16,
    state: Cell<State>,
    pub mode: RefCell<Mode>,
    pub arrival: Cell<Option<Box<Arrival>>>,
    /// Its publishes that are neither stored nor refused yet.
    pub unstored: Cell<usize>,
    pub last_queue: RefCell<Option<Box<str>>>,
    /// For each consumer that is started from now on, and for all together. 0 is no limit.
    pub prefetch: Cell<u16>,
    pub shared_prefetch: Cell<u16>,
    pub consumers: RefCell<BTreeMap<Rc<str>, Rc<Consumer>>>,
    pub sources: RefCell<BTreeMap<QueueId, Rc<Source>>>,
    /// What stands for `amq.rabbitmq.reply-to` in its publishes.
    pub reply_name: RefCell<Option<Rc<str>>>,
    pub last_tag: Cell<u64>,
    pub unacked: RefCell<BTreeMap<u64, Unacked>>,
    /// The deliveries that count against `shared_prefetch`.
    pub load: Cell<u32>,
    _memory: Permit,
}

impl Channel {
    pub fn is_open(&self) -> bool {
        self.state.get() == State::Open
    }

    /// When the oldest delivery from a queue was made that is not settled.
    pub fn unacked_since(&self) -> Option<Moment> {
        let unacked = self.unacked.borrow();
        unacked.values().find(|it| it.lease.is_some()).map(|it| it.since)
    }
}

impl Session {
    /// An error closes the connection.
    pub async fn take_on_channel(
        self: &Rc<Self>,
        number: u16,
        kind: FrameKind,
        bytes: &[u8],
        scratch: &mut Scratch,
    ) -> Outcome {
        let channel = self.channels.borrow().get(&number).cloned();
        let Some(channel) = channel else { return self.take_on_new_channel(number, kind, bytes) };
        if !channel.is_open() {
            match Some(bytes).filter(|_| kind == FrameKind::Method).map(Method::decode) {
                Some(Ok(Method::ChannelCloseOk)) => {
                    drop(self.channels.borrow_mut().remove(&number))
                }
                Some(Ok(Method::ChannelClose { .. })) => {
                    Box::pin(self.close_channel(&channel)).await?
                }
                _ => {}
            }
            return Ok(());
        }
        let outcome = match (kind, channel.arrival.take()) {
            (FrameKind::Method, None) => self.take_method(&channel, bytes, scratch).await,
            (_, Some(arrival)) => {
                self.take_content(&channel, arrival, (kind, bytes), scratch).await
            }
            (_, None) => Err(Code::UnexpectedFrame.because("expected a method, but content came")),
        };
        match outcome {
            Ok(()) => Ok(()),
            Err(exception) => Box::pin(self.fail_channel(&channel, exception)).await,
        }
    }

    fn take_on_new_channel(&self, number: u16, kind: FrameKind, bytes: &[u8]) -> Outcome {
        let method = (kind == FrameKind::Method).then(|| Method::decode(bytes)).transpose()?;
        let id = method.map(|method| method.id()).unwrap_or_default();
        let limit = self.terms.channels;
        match method {
            Some(Method::ChannelOpen) if number > limit => {
                let cause =
                    format!("channel {number} is above the negotiated channel_max ({limit})");
                Err(Code::NotAllowed.because(cause))
            }
            Some(Method::ChannelOpen) => self.open_channel(number),
            Some(Method::ChannelCloseOk) => Ok(()),
            _ => {
                Err(Code::ChannelError
                    .because(format!("expected 'channel.open' on channel {number}")))
            }
        }
        .map_err(|exception| exception.during(id))
    }

    fn open_channel(&self, number: u16) -> Outcome {
        let channel = Channel {
            number,
            state: Cell::new(State::Open),
            mode: RefCell::new(Mode::Plain),
            arrival: Cell::new(None),
            unstored: Cell::new(0),
            last_queue: RefCell::default(),
            prefetch: Cell::new(0),
            shared_prefetch: Cell::new(0),
            consumers: RefCell::default(),
            sources: RefCell::default(),
            reply_name: RefCell::default(),
            last_tag: Cell::new(0),
            unacked: RefCell::default(),
            load: Cell::new(0),
            _memory: self.front.lasting_memory(CHANNEL_BYTES, "channels")?,
        };
        self.channels.borrow_mut().insert(number, Rc::new(channel));
        self.output.method(number, Method::ChannelOpenOk);
        Ok(())
    }

    /// Unless the channel has been closed meanwhile.
    pub fn answer(&self, channel: &Channel, method: Method<'_>) {
        if channel.is_open() {
            self.output.method(channel.number, method);
        }
    }

    /// The client has asked. Close-ok says that its publishes and acks are committed.
    pub async fn close_channel(&self, channel: &Channel) -> Outcome {
        self.until_published_on(channel).await;
        self.send_confirms();
        self.release(channel).await?;
        if self.is_open() {
            self.output.method(channel.number, Method::ChannelCloseOk);
        }
        if channel.state.get() == State::Closed {
            self.channels.borrow_mut().remove(&channel.number);
        }
        Ok(())
    }

    /// Gives back an exception that is for the connection.
    pub async fn fail_channel(&self, channel: &Channel, exception: Exception) -> Outcome {
        if !exception.code.closes_only_channel() {
            return Err(exception);
        }
        if !channel.is_open() {
            return Ok(());
        }
        tracing::debug!("closing channel {}: {}", channel.number, exception.for_log());
        self.send_confirms();
        self.output.frames(|out| exception.put(out, channel.number));
        channel.state.set(State::Failed);
        self.release(channel).await
    }

    /// Ends its consumers, commits its acks, and gives its other deliveries back to their queues.
    pub async fn release(&self, channel: &Channel) -> Outcome {
        if channel.is_open() {
            channel.state.set(State::Closed);
        }
        if let Some(arrival) = channel.arrival.take() {
            self.forget_arrival(&arrival);
        }
        for consumer in channel.consumers.take().into_values() {
            self.forget_consumer(&consumer);
        }
        channel.unacked.take();
        channel.mode.replace(Mode::Plain);
        let sources: Vec<_> = channel.sources.borrow().values().cloned().collect();
        let outcome = self.close_sources(&sources).await;
        channel.sources.take();
        outcome
    }

    pub async fn close_sources(&self, sources: &[Rc<Source>]) -> Outcome {
        sources.iter().for_each(|source| source.is_unflushed.set(false));
        self.unflushed.borrow_mut().retain(|source| source.is_unflushed.get());
        let outcomes = join_all(sources.iter().map(|source| source.worker.close())).await;
        sources.iter().zip(outcomes).try_for_each(|(source, outcome)| source.committed(outcome))
    }
}

impl Source {
    /// Judges a flush. What a deleted queue was told does not matter.
    pub fn committed(&self, outcome: Result<(), QueueError>) -> Outcome {
        match outcome {
            Ok(()) | Err(QueueError::Gone) => Ok(()),
            Err(error) => {
                let queue = self.queue.subject();
                Err(of_queue(error, format_args!("acks for {queue} may not be committed")))
            }
        }
    }
}
