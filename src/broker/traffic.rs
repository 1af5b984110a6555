//! Counts the messages that RocketMQ's clients send and receive, for its tools. Needs no timer.

use std::cell::{RefCell, RefMut};
use std::future::ready;

use futures_util::future::join_all;
use ringmq_io::Moment;
use rkyv::{Archive, Deserialize, Serialize};
use rustc_hash::FxHashMap;

use super::Broker;
use super::remote::{Effect, Errand, Service};
use crate::cluster::TopicId;

/// A rate is that of the last whole period.
const PERIOD_SECONDS: u64 = 10;

#[derive(Default)]
struct Period {
    received: FxHashMap<TopicId, u64>,
    delivered: u64,
}

#[derive(Default)]
struct Counts {
    all_received: u64,
    all_delivered: u64,
    period: u64,
    current: Period,
    last: Period,
}

#[derive(Default)]
pub(super) struct Meter(RefCell<Counts>);

/// One node's messages.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub received_since_start: u64,
    pub delivered_since_start: u64,
    pub received_a_second: f64,
    pub delivered_a_second: f64,
}

/// Asks how many messages of a topic a node received in its last period.
#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Gauge(TopicId);

impl Errand for Gauge {
    type Answer = u64;
    const SERVICE: Service = Service::Gauge;
    const EFFECT: Effect = Effect::None;

    async fn run(self, broker: &Broker) -> u64 {
        let Self(topic) = self;
        let read = move |broker: &Broker| ready(broker.counts().last.received.get(&topic).copied());
        broker.on_every_shard(read).await.into_iter().flatten().sum()
    }
}

fn rate(messages: u64) -> f64 {
    messages as f64 / PERIOD_SECONDS as f64
}

impl Broker {
    fn counts(&self) -> RefMut<'_, Counts> {
        let period = self.io().now().since(Moment::default()).as_secs() / PERIOD_SECONDS;
        let mut counts = self.0.meter.0.borrow_mut();
        if period != counts.period {
            let ended = std::mem::take(&mut counts.current);
            counts.last = if period == counts.period + 1 { ended } else { Period::default() };
            counts.period = period;
        }
        counts
    }

    pub fn meter_received(&self, topic: TopicId, messages: u64) {
        let mut counts = self.counts();
        counts.all_received += messages;
        *counts.current.received.entry(topic).or_default() += messages;
    }

    pub(super) fn meter_delivered(&self, messages: u64) {
        let mut counts = self.counts();
        counts.all_delivered += messages;
        counts.current.delivered += messages;
    }

    pub async fn traffic(&self) -> Traffic {
        let read = |broker: &Broker| {
            let Counts { all_received, all_delivered, last, .. } = &*broker.counts();
            ready([*all_received, *all_delivered, last.received.values().sum(), last.delivered])
        };
        let shards: Vec<[u64; 4]> = self.on_every_shard(read).await;
        let [received_since_start, delivered_since_start, received, delivered] =
            std::array::from_fn(|at| shards.iter().map(|it| it[at]).sum());
        Traffic {
            received_since_start,
            delivered_since_start,
            received_a_second: rate(received),
            delivered_a_second: rate(delivered),
        }
    }

    /// Over all the nodes that answer.
    pub async fn received_a_second(&self, topic: TopicId) -> f64 {
        let metadata = self.metadata();
        let nodes = metadata.nodes().iter().filter(|node| node.is_up);
        let answers = join_all(nodes.map(|node| self.send(node.id, Gauge(topic)))).await;
        rate(answers.into_iter().flatten().sum())
    }
}
