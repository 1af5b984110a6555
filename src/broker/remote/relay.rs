//! Takes records one at a time for partitions that any node may lead, and keeps their order.
//!
//! What a shard posts to a partition in one turn becomes one batch, and a turn's batches reach each
//! leader together. In a cluster a partition has one shipment under way at a time: a second could
//! overtake one that is looking for a new leader.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use ringmq_io::Moment;
use ringmq_record::{BATCH_HEADER_BYTES, BatchBuilder, Codec, NodeId, Offset};
use ringmq_replica::Acks;
use rustc_hash::FxHashMap;

use super::append::Forward;
use super::blob::Blob;
use super::leaders::{FAILOVER_PATIENCE, is_open};
use super::{Effect, Fault, FaultKind, Outcome, PartitionKey};
use crate::broker::Broker;
use crate::cluster::{Group, Metadata, Topic};

/// Readers get whole batches, and RocketMQ's ask for about this much.
const MAX_MERGED_BYTES: usize = 32 << 10;
/// Each call takes a link. With more to ship, calls grow larger.
const MAX_CALLS_TO_A_NODE: usize = 4;
const RETRY: Duration = Duration::from_millis(10);
/// How long a node that stops waits for the metadata to name its heirs, and then for others to read it.
const HEIRS_PATIENCE: Duration = Duration::from_millis(500);
const LINGER: Duration = Duration::from_millis(50);

/// The most that lengths and deltas add to a record in a batch, and to each of its headers.
pub const RECORD_OVERHEAD_BYTES: usize = 36;
pub const HEADER_OVERHEAD_BYTES: usize = 6;

/// Records that are stored together, or not at all.
pub trait Cargo {
    fn count(&self) -> u32;
    /// At least what they add to a batch.
    fn bytes(&self) -> usize;
    fn write(&self, batch: &mut BatchBuilder);

    /// Whether it may be refused for its own sake, and so must not share a batch.
    fn travels_alone(&self) -> bool {
        false
    }
}

/// For each cargo of a batch, the place of its first record, and who waits for it.
type Waiters = Vec<(u32, Box<dyn FnOnce(Outcome<Offset>)>)>;

/// A batch that is being filled.
struct Parcel {
    batch: BatchBuilder,
    records: u32,
    /// What it may still take.
    room: usize,
    waiters: Waiters,
}

#[derive(Default)]
struct Lane {
    waiting: Vec<Parcel>,
    batches_under_way: usize,
}

/// The batches for one node, in the order of each partition.
#[derive(Default)]
struct Shipment {
    batches: Vec<(PartitionKey, Blob)>,
    waiters: Vec<Waiters>,
}

/// What it holds is bounded by its callers, who keep their requests' memory until they are answered.
pub struct Relay {
    broker: Broker,
    acks: Acks,
    /// Only of partitions with something waiting or under way.
    lanes: RefCell<FxHashMap<PartitionKey, Lane>>,
    ready: RefCell<Vec<PartitionKey>>,
    calls: RefCell<BTreeMap<NodeId, usize>>,
    has_news: Cell<bool>,
    is_pumping: Cell<bool>,
}

impl Relay {
    pub fn new(broker: Broker, acks: Acks) -> Rc<Self> {
        let (lanes, ready, calls, has_news, is_pumping) = Default::default();
        Rc::new(Self { broker, acks, lanes, ready, calls, has_news, is_pumping })
    }

    /// Queues records behind all that were posted to their partition here. `done` gets the first
    /// one's offset. The caller has checked their size, and a record that the topic refuses fails
    /// those beside it.
    pub fn post(
        self: &Rc<Self>,
        key: PartitionKey,
        cargo: &(impl Cargo + ?Sized),
        done: impl FnOnce(Outcome<Offset>) + 'static,
    ) {
        let (lanes, bytes) = (&mut *self.lanes.borrow_mut(), cargo.bytes());
        let waiting = &mut lanes.entry(key).or_default().waiting;
        if waiting.is_empty() {
            self.ready.borrow_mut().push(key);
            self.wake();
        }
        let is_alone = cargo.travels_alone();
        if is_alone || waiting.last().is_none_or(|parcel| parcel.room < bytes.max(1)) {
            waiting.push(self.new_parcel(key));
        }
        let parcel = waiting.last_mut().expect("there is one now");
        cargo.write(&mut parcel.batch);
        parcel.waiters.push((parcel.records, Box::new(done)));
        parcel.records += cargo.count();
        parcel.room = if is_alone { 0 } else { parcel.room.saturating_sub(bytes) };
    }

    fn new_parcel(&self, key: PartitionKey) -> Parcel {
        let metadata = self.broker.metadata();
        let limit = metadata.topic_by_id(key.topic).map_or(0, |it| it.settings.max_message_bytes);
        let room = limit.min(MAX_MERGED_BYTES).saturating_sub(BATCH_HEADER_BYTES);
        Parcel { batch: BatchBuilder::new(Codec::None), records: 0, room, waiters: Vec::new() }
    }

    /// The pump runs after the tasks that are runnable now, and so ships what they post too.
    fn wake(self: &Rc<Self>) {
        self.has_news.set(true);
        if !self.is_pumping.replace(true) {
            self.broker.io().spawn(self.clone().pump());
        }
    }

    async fn pump(self: Rc<Self>) {
        let io = self.broker.io();
        while self.has_news.take() {
            let is_alone = self.broker.metadata().is_alone();
            for (node, Shipment { batches, waiters }) in self.load(is_alone) {
                let relay = self.clone();
                if is_alone {
                    let keys: Vec<_> = batches.iter().map(|(key, _)| *key).collect();
                    let appending = Forward::new(batches, self.acks).begin(&self.broker).await;
                    io.spawn(async move {
                        for ((key, waiters), outcome) in
                            keys.into_iter().zip(waiters).zip(appending.await)
                        {
                            relay.settle(key, waiters, relay.judge(key, Some(outcome)).1);
                        }
                    });
                } else {
                    *self.calls.borrow_mut().entry(node).or_default() += 1;
                    io.spawn(relay.ship(node, Shipment { batches, waiters }));
                }
            }
        }
        self.is_pumping.set(false);
    }

    /// Takes what may leave now, for the leaders that the metadata names.
    fn load(&self, is_alone: bool) -> BTreeMap<NodeId, Shipment> {
        let (metadata, calls) = (self.broker.metadata(), self.calls.borrow());
        let (lanes, mut shipments) =
            (&mut *self.lanes.borrow_mut(), BTreeMap::<_, Shipment>::new());
        self.ready.borrow_mut().retain(|&key| {
            let is_free = |lane: &&mut Lane| is_alone || lane.batches_under_way == 0;
            let Some(lane) = lanes.get_mut(&key).filter(is_free) else { return false };
            let leader = || key.partition(&metadata)?.group.leader_node();
            let node = (!is_alone).then(leader).flatten().unwrap_or(self.broker.node_id());
            let is_remote = node != self.broker.node_id();
            if is_remote && calls.get(&node).is_some_and(|calls| *calls >= MAX_CALLS_TO_A_NODE) {
                return true;
            }
            lane.batches_under_way += lane.waiting.len();
            for mut parcel in lane.waiting.drain(..) {
                let shipment = shipments.entry(node).or_default();
                shipment.batches.push((key, Blob(parcel.batch.finish())));
                shipment.waiters.push(parcel.waiters);
            }
            false
        });
        shipments
    }

    async fn ship(self: Rc<Self>, node: NodeId, shipment: Shipment) {
        let refused = self.attempt(Some(node), shipment, None).await;
        self.calls.borrow_mut().entry(node).and_modify(|calls| *calls -= 1);
        if !self.ready.borrow().is_empty() {
            self.wake();
        }
        self.follow(refused, 0, self.broker.io().now() + FAILOVER_PATIENCE);
    }

    /// Settles each batch, but for those that are known not to be stored and are worth another try.
    async fn attempt(
        self: &Rc<Self>,
        node: Option<NodeId>,
        Shipment { batches, waiters }: Shipment,
        deadline: Option<Moment>,
    ) -> Shipment {
        let mut answers = match node {
            Some(node) => self.broker.send(node, Forward::new(batches.clone(), self.acks)).await,
            None => Err(Fault::new(FaultKind::NotLeader, "all its replicas are offline")),
        }
        .map(Vec::into_iter);
        let has_time = deadline.is_none_or(|deadline| self.broker.io().now() < deadline);
        let mut refused = Shipment::default();
        for ((key, batch), waiters) in batches.into_iter().zip(waiters) {
            let outcome =
                answers.as_mut().map_or_else(|fault| Some(Err(fault.clone())), Iterator::next);
            match self.judge(key, outcome) {
                (true, _) if has_time => {
                    refused.batches.push((key, batch));
                    refused.waiters.push(waiters);
                }
                (_, outcome) => self.settle(key, waiters, outcome),
            }
        }
        refused
    }

    /// Looks for the leaders of refused batches, each node's share apart from the others'.
    fn follow(self: &Rc<Self>, refused: Shipment, round: usize, deadline: Moment) {
        if refused.batches.is_empty() {
            return;
        }
        let relay = self.clone();
        self.broker.io().spawn(async move {
            let (broker, io) = (&relay.broker, relay.broker.io());
            io.sleep(RETRY * (1 + round.min(4) as u32)).await;
            // All of a partition's batches must go the same way.
            let mut keys: Vec<_> = refused.batches.iter().map(|(key, _)| *key).collect();
            keys.dedup();
            let shares = broker.by_leader(&keys, &Vec::from_iter(0..keys.len()), round).await;
            let share =
                |(node, places): (_, Vec<usize>)| places.into_iter().map(move |at| (at, node));
            let leaders: FxHashMap<_, _> =
                shares.into_iter().flat_map(share).map(|(at, node)| (keys[at], node)).collect();
            let mut shipments = BTreeMap::<_, Shipment>::new();
            for (batch, waiters) in refused.batches.into_iter().zip(refused.waiters) {
                let shipment = shipments.entry(leaders.get(&batch.0).copied()).or_default();
                shipment.batches.push(batch);
                shipment.waiters.push(waiters);
            }
            for (node, shipment) in shipments {
                let relay = relay.clone();
                io.spawn(async move {
                    let refused = relay.attempt(node, shipment, Some(deadline)).await;
                    relay.follow(refused, round + 1, deadline);
                });
            }
        });
    }

    /// Whether another try is safe and may help, and what to report otherwise.
    fn judge(
        &self,
        key: PartitionKey,
        outcome: Option<Outcome<Offset>>,
    ) -> (bool, Outcome<Offset>) {
        let left_out = || Err(Fault::new(FaultKind::Undecided, "its leader left it out"));
        let mut outcome = Some(outcome.unwrap_or_else(left_out));
        let may_retry = match &outcome {
            Some(Ok(_)) => false,
            Some(Err(fault)) if fault.kind == FaultKind::Unavailable => true,
            _ => {
                let exists = key.partition(&self.broker.metadata()).is_some();
                is_open(&mut outcome, exists, Effect::Unrepeatable)
            }
        };
        (may_retry, outcome.unwrap_or_else(left_out))
    }

    fn settle(self: &Rc<Self>, key: PartitionKey, waiters: Waiters, outcome: Outcome<Offset>) {
        for (place, done) in waiters {
            done(outcome.clone().map(|first| first.after(place)));
        }
        let lanes = &mut *self.lanes.borrow_mut();
        let lane = lanes.get_mut(&key).expect("a lane stays while it has a batch under way");
        lane.batches_under_way -= 1;
        if lane.batches_under_way == 0 && lane.waiting.is_empty() {
            lanes.remove(&key);
        } else if lane.batches_under_way == 0 {
            self.ready.borrow_mut().push(key);
            self.wake();
        }
    }
}

impl Broker {
    /// For a node that has handed over, and is about to stop. Relays ship to it until their metadata
    /// says otherwise, and could not tell what became of a shipment that its end cut off.
    pub async fn outlast_relays(&self) {
        let queued: BTreeSet<_> = self.metadata().topology().queues().map(|it| it.topic).collect();
        let is_relayed = |topic: &&Topic| topic.number(0).is_some() || queued.contains(&topic.id());
        if self.metadata().is_alone() || !self.metadata().topics().any(|topic| is_relayed(&topic)) {
            return;
        }
        let awaits_heir = |group: &Group| {
            group.leader_node() == Some(self.node_id()) && group.settled.voters().count() > 1
        };
        let has_heirs = |metadata: &Metadata| {
            let mut partitions = metadata.topics().filter(is_relayed).flat_map(Topic::partitions);
            !partitions.any(|partition| awaits_heir(&partition.group))
        };
        self.io().before(self.io().now() + HEIRS_PATIENCE, self.until_metadata(has_heirs)).await;
        self.io().sleep(LINGER).await;
    }
}
