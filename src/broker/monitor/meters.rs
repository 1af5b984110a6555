//! What a shard counts as it works, in plain cells that no other thread touches.

use std::cell::{RefCell, RefMut};
use std::ops::AddAssign;

use ringmq_io::{Histogram, Moment};
use rustc_hash::FxHashMap;

use crate::broker::Broker;
use crate::cluster::TopicId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrontEnd {
    Kafka,
    RocketMq,
    Amqp,
}

impl FrontEnd {
    pub const ALL: [Self; 3] = [Self::Kafka, Self::RocketMq, Self::Amqp];

    pub fn name(self) -> &'static str {
        match self {
            Self::Kafka => "kafka",
            Self::RocketMq => "rocketmq",
            Self::Amqp => "amqp",
        }
    }
}

/// What a request is for, in any protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestKind {
    Produce,
    Fetch,
    Metadata,
    Offsets,
    Commit,
    Heartbeat,
    Rebalance,
    Transaction,
    Login,
    Admin,
}

impl RequestKind {
    const COUNT: usize = Self::Admin as usize + 1;

    pub fn name(self) -> &'static str {
        match self {
            Self::Produce => "produce",
            Self::Fetch => "fetch",
            Self::Metadata => "metadata",
            Self::Offsets => "offsets",
            Self::Commit => "commit",
            Self::Heartbeat => "heartbeat",
            Self::Rebalance => "rebalance",
            Self::Transaction => "transaction",
            Self::Login => "login",
            Self::Admin => "admin",
        }
    }

    /// Whether its time is mostly a wait that the client has asked for.
    pub fn waits(self) -> bool {
        matches!(self, Self::Fetch | Self::Rebalance)
    }
}

/// Messages, and the bytes that they take as they travel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    pub messages: u64,
    pub bytes: u64,
}

impl AddAssign for Volume {
    fn add_assign(&mut self, other: Self) {
        self.messages += other.messages;
        self.bytes += other.bytes;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flow {
    pub received: Volume,
    pub sent: Volume,
}

impl AddAssign for Flow {
    fn add_assign(&mut self, other: Self) {
        self.received += other.received;
        self.sent += other.sent;
    }
}

/// What the clients of one front end have done.
#[derive(Clone, Debug, Default)]
pub struct Clients {
    /// By kind, from its first request on.
    requests: [Option<(RequestKind, Box<Histogram>)>; RequestKind::COUNT],
    pub failed_produces: u64,
    pub opened: u64,
    pub open: u64,
}

impl Clients {
    fn times(&mut self, kind: RequestKind) -> &mut Histogram {
        &mut self.requests[kind as usize].get_or_insert_with(|| (kind, Box::default())).1
    }

    pub fn requests(&self) -> impl Iterator<Item = (RequestKind, &Histogram)> {
        self.requests.iter().flatten().map(|(kind, times)| (*kind, &**times))
    }

    pub(super) fn add(&mut self, other: &Self) {
        other.requests().for_each(|(kind, times)| self.times(kind).add(times));
        self.failed_produces += other.failed_produces;
        self.opened += other.opened;
        self.open += other.open;
    }
}

#[derive(Default)]
pub(super) struct Counts {
    /// In the order of [`FrontEnd::ALL`].
    pub clients: [Clients; FrontEnd::ALL.len()],
    pub flow: Flow,
    /// Since the last reading, which empties it.
    pub topics: FxHashMap<TopicId, Flow>,
}

#[derive(Default)]
pub struct Meters(pub(super) RefCell<Counts>);

/// Counts a connection as open until it is dropped.
pub struct OpenConnection(Broker, FrontEnd);

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.0.clients(self.1).open -= 1;
    }
}

impl Broker {
    fn clients(&self, front_end: FrontEnd) -> RefMut<'_, Clients> {
        RefMut::map(self.0.meters.0.borrow_mut(), |counts| &mut counts.clients[front_end as usize])
    }

    fn count_flow(&self, topic: TopicId, flow: Flow) {
        let counts = &mut *self.0.meters.0.borrow_mut();
        counts.flow += flow;
        *counts.topics.entry(topic).or_default() += flow;
    }

    pub(in crate::broker) fn count_received(&self, topic: TopicId, received: Volume) {
        self.count_flow(topic, Flow { received, ..Flow::default() });
    }

    /// Counts messages that leave for a consumer.
    pub fn count_sent(&self, topic: TopicId, sent: Volume) {
        if sent.messages > 0 {
            self.count_flow(topic, Flow { sent, ..Flow::default() });
        }
    }

    /// Call it when the answer is ready. `began` is the turn in which the request was read.
    pub fn count_request(&self, front_end: FrontEnd, kind: RequestKind, began: Moment) {
        // A produce ends at the start of a later turn, with its write, so it need not read the clock.
        let io = self.io();
        let ended = if kind == RequestKind::Produce { io.turn_began() } else { io.now() };
        self.clients(front_end).times(kind).record(ended.since(began));
    }

    pub fn count_failed_produce(&self, front_end: FrontEnd) {
        self.clients(front_end).failed_produces += 1;
    }

    pub fn count_connection(&self, front_end: FrontEnd) -> OpenConnection {
        let clients = &mut *self.clients(front_end);
        clients.opened += 1;
        clients.open += 1;
        OpenConnection(self.clone(), front_end)
    }
}
