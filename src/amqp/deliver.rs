//! Writes deliveries, as fast as the socket and the consumers' prefetch take them.

use std::rc::Rc;

use futures_lite::future::or;
use ringmq_record::Record;

use super::channel::Channel;
use super::consume::{Consumer, Feed, Source, Stage};
use super::message::Message;
use super::session::Session;
use super::settle::Unacked;
use super::wire::{Method, Table, TableBuilder};
use crate::broker::exchanges::QueueKind;
use crate::broker::monitor::Volume;
use crate::broker::queues::{ConsumerId, Delivery, Event, HolderId, Receipt, Resolution};
use crate::net::usage::Flow;

/// Whom a message is for.
#[derive(Clone, Copy)]
pub enum Taker<'a> {
    Consumer(&'a Rc<Consumer>),
    /// With the number of messages that are left.
    Get(u32),
}

/// A record on its way to a client.
pub struct Handover<'a> {
    pub record: &'a Record,
    pub queue: &'a str,
    pub is_redelivered: bool,
    pub added_headers: Table<'a>,
}

impl Session {
    /// A consumer may now take what it could not before.
    pub fn credit(&self) {
        self.has_credit.set(true);
        self.credited.notify();
    }

    pub async fn deliver_forever(&self) {
        loop {
            self.output.until_room_for_deliveries().await;
            self.has_credit.set(false);
            let (mut bytes, mut is_dry) = (0, false);
            while !is_dry && self.output.takes_deliveries() {
                match self.inbox.take(|consumer| self.may_serve(consumer)) {
                    Some(Event::Delivered(consumer, delivery)) => {
                        bytes += self.deliver(consumer, delivery)
                    }
                    Some(Event::Gone(worker)) => self.dismiss_all(worker),
                    None => is_dry = true,
                }
            }
            self.pay_for_deliveries(bytes).await;
            if is_dry {
                or(self.inbox.until_news(), self.credited.until(|| self.has_credit.get())).await;
            }
        }
    }

    /// Waits until the user is within its quota again.
    pub async fn pay_for_deliveries(&self, bytes: usize) {
        if bytes > 0 {
            let delay = self.broker.charge(&self.connection, Flow::Fetch, bytes);
            if !delay.is_zero() {
                self.broker.io().sleep(delay).await;
            }
        }
    }

    fn may_serve(&self, ConsumerId(id): ConsumerId) -> bool {
        let is_ready = |it: &Rc<Consumer>| it.stage.get() == Stage::Active && it.has_room();
        self.is_open() && self.consumers.borrow().get(&id).is_some_and(is_ready)
    }

    fn dismiss_all(&self, worker: HolderId) {
        let is_fed = |it: &&Rc<Consumer>| matches!(&it.feed, Feed::Queue(source) if source.worker.id() == worker);
        let consumers: Vec<_> = self.consumers.borrow().values().filter(is_fed).cloned().collect();
        consumers.iter().for_each(|consumer| self.dismiss(consumer));
    }

    fn deliver(&self, ConsumerId(id): ConsumerId, delivery: Delivery) -> usize {
        let consumers = self.consumers.borrow();
        let Some(consumer) = consumers.get(&id) else { return 0 };
        let Feed::Queue(source) = &consumer.feed else { return 0 };
        self.output.widen(&self.front.spare_buffers);
        self.hand_over(
            &consumer.channel,
            source,
            delivery,
            consumer.no_ack,
            Taker::Consumer(consumer),
        )
    }

    /// Gives the size of the body.
    pub fn hand_over(
        &self,
        channel: &Channel,
        source: &Rc<Source>,
        Delivery { receipt, record, deliveries, is_redelivered }: Delivery,
        no_ack: bool,
        taker: Taker<'_>,
    ) -> usize {
        let (queue, mut added) = (&source.queue, TableBuilder::default());
        let is_counted =
            matches!(queue.kind, QueueKind::Quorum) || queue.terms.delivery_limit.is_some();
        if is_counted && deliveries > 1 {
            added.int("x-delivery-count", (deliveries - 1).into());
        }
        let handover = Handover {
            record: &record,
            queue: &queue.name,
            is_redelivered,
            added_headers: added.table(),
        };
        let bytes = self.write_delivery(channel, taker, handover);
        self.broker.count_sent(queue.topic, Volume { messages: 1, bytes: bytes as u64 });
        match no_ack {
            true => source.worker.settle(receipt, Resolution::Accept),
            false => self.await_ack(channel, taker, Some((source.clone(), receipt))),
        }
        bytes
    }

    /// Under the channel's next tag. Gives the size of the body.
    pub fn write_delivery(
        &self,
        channel: &Channel,
        taker: Taker<'_>,
        handover: Handover<'_>,
    ) -> usize {
        let Handover { record, queue, is_redelivered, added_headers } = handover;
        let message = Message::of(&self.broker, record, queue);
        channel.last_tag.update(|tag| tag + 1);
        let (tag, exchange, key) = (channel.last_tag.get(), message.exchange, message.key);
        let method = match taker {
            Taker::Consumer(it) => {
                Method::Deliver { consumer: &it.tag, tag, is_redelivered, exchange, key }
            }
            Taker::Get(messages) => Method::GetOk { tag, is_redelivered, exchange, key, messages },
        };
        message.with_properties(
            added_headers,
            |_| true,
            |properties| {
                self.output.content(channel.number, method, properties, message.body());
            },
        );
        message.body().len()
    }

    /// For the delivery that was written last.
    pub fn await_ack(
        &self,
        channel: &Channel,
        taker: Taker<'_>,
        lease: Option<(Rc<Source>, Receipt)>,
    ) {
        let consumer = match taker {
            Taker::Consumer(consumer) => {
                consumer.load.update(|load| load + 1);
                channel.load.update(|load| load + 1);
                Some(consumer.clone())
            }
            Taker::Get(_) => None,
        };
        let unacked = Unacked { lease, consumer, since: self.broker.io().turn_began() };
        channel.unacked.borrow_mut().insert(channel.last_tag.get(), unacked);
    }
}
