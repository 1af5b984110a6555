//! Starting, resizing and ending consumers, and basic.get.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use ringmq_io::sync::Permit;

use super::channel::Channel;
use super::declare::count_of;
use super::deliver::Taker;
use super::exception::{Code, Outcome, of_queue};
use super::replies::REPLY_QUEUE;
use super::session::Session;
use super::wire::{Method, Table};
use crate::broker::exchanges::{Queue, QueueKind};
use crate::broker::presence::LineId;
use crate::broker::queues::{Appetite, ConsumerId, QueueError, Worker};

const CONSUMER_BYTES: usize = 512;
const SOURCE_BYTES: usize = 1024;
const UNACKED_BYTES: usize = 128;
/// A channel keeps this many for queues that it no longer uses.
const MAX_IDLE_SOURCES: usize = 16;

/// One channel's use of one queue.
pub struct Source {
    pub queue: Arc<Queue>,
    pub worker: Worker,
    /// Whether the session has it among those that were given messages back.
    pub is_unflushed: Cell<bool>,
    _memory: Permit,
}

pub enum Feed {
    Queue(Rc<Source>),
    Stream(Arc<Queue>),
    Replies(LineId),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Nothing is delivered before consume-ok,
    Starting,
    Active,
    /// or after cancel-ok.
    Ended,
}

pub struct Consumer {
    pub id: ConsumerId,
    pub tag: Rc<str>,
    pub channel: Rc<Channel>,
    pub feed: Feed,
    pub no_ack: bool,
    pub stage: Cell<Stage>,
    /// 0 is no limit.
    prefetch: Cell<u16>,
    /// Its deliveries that are not settled.
    pub load: Cell<u32>,
    priority: i32,
    is_exclusive: bool,
    memory: RefCell<Permit>,
}

/// Of a basic.consume.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub tag: &'a str,
    pub no_ack: bool,
    pub is_exclusive: bool,
    pub no_wait: bool,
    pub arguments: Table<'a>,
}

impl Consumer {
    pub fn has_room(&self) -> bool {
        let is_below = |load: &Cell<u32>, limit: &Cell<u16>| {
            limit.get() == 0 || load.get() < limit.get().into()
        };
        let Channel { load, shared_prefetch, .. } = &*self.channel;
        self.no_ack || is_below(&self.load, &self.prefetch) && is_below(load, shared_prefetch)
    }

    /// For a stream's deliveries. The engine counts a queue's.
    pub fn pay_for_load(&self) {
        let unacked_bytes = self.load.get() as usize * UNACKED_BYTES;
        self.memory.borrow_mut().resize(CONSUMER_BYTES + self.tag.len() + unacked_bytes);
    }

    fn appetite(&self) -> Appetite {
        let limits = [self.prefetch.get(), self.channel.shared_prefetch.get()].into_iter();
        let limit = limits.filter(|limit| *limit > 0 && !self.no_ack).min().map(u32::from);
        Appetite { limit, priority: self.priority, is_exclusive: self.is_exclusive }
    }
}

impl Session {
    async fn source_for(&self, channel: &Channel, queue: Arc<Queue>) -> Outcome<Rc<Source>> {
        if let Some(source) = channel.sources.borrow().get(&queue.id) {
            return Ok(source.clone());
        }
        let is_idle = |source: &&Rc<Source>| {
            Rc::strong_count(source) == 1 + usize::from(source.is_unflushed.get())
        };
        let idle: Vec<_> = channel.sources.borrow().values().filter(is_idle).cloned().collect();
        if idle.len() >= MAX_IDLE_SOURCES {
            self.close_sources(&idle).await?;
            idle.iter()
                .for_each(|source| drop(channel.sources.borrow_mut().remove(&source.queue.id)));
        }
        if !channel.is_open() {
            return Err(Code::PreconditionFailed.because("the channel is closed"));
        }
        let _memory = self.front.lasting_memory(SOURCE_BYTES, "consumers")?;
        let worker = self.broker.worker(queue.topic, queue.subscription(), &self.inbox);
        let source = Rc::new(Source { queue, worker, is_unflushed: Cell::new(false), _memory });
        channel.sources.borrow_mut().insert(source.queue.id, source.clone());
        Ok(source)
    }

    pub async fn consume(
        self: &Rc<Self>,
        channel: &Rc<Channel>,
        queue: &str,
        request: Request<'_>,
    ) -> Outcome {
        if channel.consumers.borrow().contains_key(request.tag) {
            return Err(Code::NotAllowed
                .because(format_args!("attempt to reuse consumer tag '{}'", request.tag)));
        }
        if queue == REPLY_QUEUE {
            return self.consume_replies(channel, request);
        }
        let queue = self.visit.queue_to_read(&channel.queue_name(queue)?).await?;
        if matches!(queue.kind, QueueKind::Stream) {
            return self.consume_stream(channel, queue, request).await;
        }
        let source = self.source_for(channel, queue).await?;
        let consumer = self.enrol(channel, Feed::Queue(source.clone()), request)?;
        let started = source.worker.consume(consumer.id, consumer.appetite()).await;
        let is_gone = consumer.stage.get() == Stage::Ended;
        let started = started.and(if is_gone { Err(QueueError::Gone) } else { Ok(()) });
        started.map_err(|error| of_queue(error, source.queue.subject()))?;
        self.start(&consumer, request);
        Ok(())
    }

    /// From here on it is forgotten with its channel, if not before.
    pub fn enrol(
        &self,
        channel: &Rc<Channel>,
        feed: Feed,
        request: Request<'_>,
    ) -> Outcome<Rc<Consumer>> {
        if !channel.is_open() {
            return Err(Code::PreconditionFailed.because("the channel is closed"));
        }
        let priority = request.arguments.get("x-priority").map_or(Some(0), |it| it.as_int());
        let cause = "invalid arg 'x-priority': it is not a whole number";
        let priority = priority.ok_or_else(|| Code::PreconditionFailed.because(cause))?;
        let tag = match request.tag {
            "" => self.broker.unique_name("amq.ctag").into(),
            tag => Rc::<str>::from(tag),
        };
        self.last_consumer.update(|ConsumerId(last)| ConsumerId(last + 1));
        let consumer = Rc::new(Consumer {
            id: self.last_consumer.get(),
            memory: self.front.lasting_memory(CONSUMER_BYTES + tag.len(), "consumers")?.into(),
            tag,
            channel: channel.clone(),
            feed,
            no_ack: request.no_ack,
            stage: Cell::new(Stage::Starting),
            prefetch: channel.prefetch.clone(),
            load: Cell::new(0),
            priority: priority.clamp(i32::MIN.into(), i32::MAX.into()) as i32,
            is_exclusive: request.is_exclusive,
        });
        channel.consumers.borrow_mut().insert(consumer.tag.clone(), consumer.clone());
        self.consumers.borrow_mut().insert(consumer.id.0, consumer.clone());
        Ok(consumer)
    }

    pub fn start(&self, consumer: &Consumer, request: Request<'_>) {
        if !request.no_wait {
            self.answer(&consumer.channel, Method::ConsumeOk { consumer: &consumer.tag });
        }
        consumer.stage.set(Stage::Active);
        self.credit();
    }

    pub fn forget_consumer(&self, consumer: &Consumer) {
        consumer.stage.set(Stage::Ended);
        consumer.channel.consumers.borrow_mut().remove(&consumer.tag);
        self.consumers.borrow_mut().remove(&consumer.id.0);
        if let Feed::Replies(line) = consumer.feed {
            consumer.channel.reply_name.take();
            self.broker.depart(line);
        }
        self.credit();
    }

    /// Its queue has been deleted.
    pub fn dismiss(&self, consumer: &Consumer) {
        if consumer.stage.get() == Stage::Active && self.terms.hears_cancels {
            self.answer(
                &consumer.channel,
                Method::Cancel { consumer: &consumer.tag, no_wait: true },
            );
        }
        self.forget_consumer(consumer);
    }

    pub async fn cancel(&self, channel: &Channel, tag: &str, no_wait: bool) -> Outcome {
        let consumer = channel.consumers.borrow().get(tag).cloned();
        if let Some(consumer) = consumer {
            consumer.stage.set(Stage::Ended);
            if let Feed::Queue(source) = &consumer.feed {
                source.worker.cancel(consumer.id).await;
            }
            self.forget_consumer(&consumer);
        }
        if !no_wait {
            self.answer(channel, Method::CancelOk { consumer: tag });
        }
        Ok(())
    }

    pub async fn set_prefetch(&self, channel: &Channel, count: u16, is_global: bool) -> Outcome {
        let consumers: Vec<_> = channel.consumers.borrow().values().cloned().collect();
        let appetites: Vec<_> = consumers.iter().map(|consumer| consumer.appetite()).collect();
        if is_global {
            channel.shared_prefetch.set(count);
        } else {
            channel.prefetch.set(count);
            let resized = consumers.iter().filter(|_| self.terms.resizes_consumers);
            resized.for_each(|consumer| consumer.prefetch.set(count));
        }
        self.credit();
        for (consumer, old) in consumers.iter().zip(appetites) {
            let is_due = consumer.appetite() != old && consumer.stage.get() == Stage::Active;
            if is_due && let Feed::Queue(source) = &consumer.feed {
                match source.worker.consume(consumer.id, consumer.appetite()).await {
                    Ok(()) | Err(QueueError::Gone) => {}
                    Err(error) => return Err(of_queue(error, source.queue.subject())),
                }
            }
        }
        Ok(())
    }

    pub async fn get(&self, channel: &Channel, queue: &str, no_ack: bool) -> Outcome {
        let queue = self.visit.queue_to_read(&channel.queue_name(queue)?).await?;
        if matches!(queue.kind, QueueKind::Stream) {
            let cause = format!("basic.get not supported by stream {}", queue.subject());
            return Err(Code::NotImplemented.because(cause));
        }
        self.catch_up().await?;
        if self.output.is_congested() {
            self.output.until_room_for_deliveries().await;
        }
        let source = self.source_for(channel, queue).await?;
        match source.worker.get().await.map_err(|error| of_queue(error, source.queue.subject()))? {
            Some((delivery, ready)) if channel.is_open() => {
                let bytes =
                    self.hand_over(channel, &source, delivery, no_ack, Taker::Get(count_of(ready)));
                self.pay_for_deliveries(bytes).await;
            }
            _ => self.answer(channel, Method::GetEmpty),
        }
        Ok(())
    }
}
