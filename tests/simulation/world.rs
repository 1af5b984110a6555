//! One seed's run: found a cluster, trouble it under load, heal it, and demand that all is well.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use ringmq::broker::{Broker, RecoveryTerms};
use ringmq::cluster::{Duty, Edition, Group, Metadata, NewTopic, Place};
use ringmq::config::{Settings, ShardBudget, Source};
use ringmq_io::sim::Simulation;
use ringmq_io::{BLOCK, Pool};
use ringmq_log::Read;
use ringmq_record::{Offset, RaftIndex};
use ringmq_replica::{Member, Store};

use crate::clients::{Clients, key_of, serials};
use crate::model::{Counts, Partition, Serial};
use crate::network::{Host, Network, Weather, endpoint};
use crate::node::{MEMORY, Node};
use crate::{holding, queues, transactions};

const FAULTS: usize = 30;
/// In virtual time: whatever takes longer on a healed cluster is stuck.
const PATIENCE: Duration = Duration::from_secs(90);
const CALM: Weather = Weather { latency: Duration::from_micros(400), trouble: 0.0 };

const COMPACTION: [(&str, &str); 4] = [
    ("cleanup.policy", "compact"),
    ("delete.retention.ms", "500"),
    ("segment.ms", "900"),
    ("min.cleanable.dirty.ratio", "0.05"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scenario {
    /// Three founders. One of them loses and damages its data.
    Fragile(Host),
    /// Three founders, and a partition with a master and a slave.
    Sturdy,
    /// One node with data, which the others join.
    Growing,
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub fingerprint: u64,
    pub counts: Counts,
}

/// A replica that is checked at every step.
struct Watched {
    partition: usize,
    store: Store,
    place: Place,
    applied: Option<RaftIndex>,
}

pub struct World {
    pub clients: Rc<Clients>,
    pub network: Rc<Network>,
    pub scenario: Scenario,
    pub disk_latency: Duration,
    pub random: Rng,
    pool: Pool,
    /// For each node, as of an edition of its metadata.
    watched: Vec<(Edition, Vec<Watched>)>,
    pub simulation: Rc<Simulation>,
}

pub fn run(seed: u64) -> Outcome {
    let mut world = World::new(seed);
    world.found();
    // They double the cost of a seed.
    if seed.is_multiple_of(4) {
        world.hold_messages();
    } else if seed % 4 == 2 {
        world.transact();
    } else if seed % 4 == 1 {
        world.work_a_queue();
    }
    for _ in 0..FAULTS {
        let pause = Duration::from_millis(1 << world.random.u32(3..11));
        world.run_until(pause, |_| false);
        world.misfortune();
    }
    world.finish()
}

/// One node is away for longer than tombstones are kept, and then another is wiped. `None` if this
/// seed's cluster has no compacted topic, or no node that may be harmed.
pub fn wipe_after_an_absence(seed: u64) -> Option<Outcome> {
    let mut world = World::new(seed);
    let Scenario::Fragile(host) = world.scenario else { return None };
    world.found();
    world.clients.model.borrow().partitions.iter().find(|it| it.is_compacted)?;
    let nodes = world.nodes();
    let (wiped, away) = (&nodes[host], &nodes[(host + 1) % nodes.len()]);
    world.run_until(Duration::from_secs(2), |_| false);
    away.stop(true);
    world.run_until(Duration::from_secs(10), |_| false);
    wiped.wipe();
    Some(world.finish())
}

impl Drop for World {
    fn drop(&mut self) {
        self.nodes().iter().for_each(|node| node.stop(true));
    }
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let (simulation, pool) = (Rc::new(Simulation::new(random.u64(..))), Pool::new(MEMORY));
        let io = simulation.add_machine().boot(pool.clone());
        let network = Network::new(io.clone(), random.fork());
        network.weather.set(CALM);
        let (nodes, model, are_ending, unfinished) = Default::default();
        let clients = Rc::new(Clients {
            io,
            nodes,
            model,
            random: random.fork().into(),
            are_ending,
            unfinished,
        });
        let scenario = match random.u8(..5) {
            0 => Scenario::Growing,
            1 | 2 => Scenario::Sturdy,
            _ => Scenario::Fragile(random.usize(..3)),
        };
        let disk_latency = Duration::from_micros(random.u64(50..3000));
        Self {
            clients,
            network,
            scenario,
            disk_latency,
            random,
            pool,
            watched: Vec::new(),
            simulation,
        }
    }

    fn finish(mut self) -> Outcome {
        self.heal();
        self.verify();
        let counts = std::mem::take(&mut self.clients.model.borrow_mut().counts);
        Outcome { fingerprint: self.simulation.fingerprint(), counts }
    }

    pub fn nodes(&self) -> Vec<Rc<Node>> {
        self.clients.nodes.borrow().clone()
    }

    pub fn add_node(&mut self) -> Rc<Node> {
        let founders = if self.scenario == Scenario::Growing { 1 } else { 3 };
        let peers: Vec<_> = (0..founders).map(|host| endpoint(host).to_string()).collect();
        let mut settings = Settings::default();
        for (key, value) in [
            ("peers", &peers.join(",")[..]),
            ("peer.timeout.ms", "400"),
            ("replica.lag.time.max.ms", "600"),
            ("leader.rebalance.delay.ms", "700"),
            ("offsets.topic.num.partitions", "1"),
            ("holding.topic.num.partitions", "1"),
            ("transaction.state.log.num.partitions", "1"),
            ("rocketmq.transaction.check.interval.ms", "600"),
            ("rocketmq.transaction.check.max", "2"),
            ("log.retention.check.interval.ms", "1s"),
            ("replica.move.bytes.per.second", ["300KiB", "64MiB"][self.random.usize(..2)]),
            ("disk.watermark.free.bytes", "0"),
        ] {
            settings.set(key, value, Source::Default).unwrap();
        }
        let (host, logs) = (self.nodes().len(), 1 + usize::from(self.random.u8(..4) == 0));
        let mut config = ringmq::node::store_config(&settings, ShardBudget::new(MEMORY, 1), logs);
        config.log.segment_bytes = BLOCK * self.random.usize(24..96);
        config.log.tail_cache_bytes = BLOCK * self.random.usize(..64);
        config.replication.entry_bytes = 8 << 10 << self.random.u32(..6);
        config.replication.announces_commits = self.random.bool();
        config.replication.queue_bytes = 64 << 10 << self.random.u32(..4);
        config.replication.aborts_per_page = 2 + host;
        let machine = self.simulation.add_machine();
        machine.disk().set_faults(|faults| faults.latency = self.disk_latency);
        let (settings, pool, network) =
            (Arc::new(settings), self.pool.clone(), self.network.clone());
        let (running, failure, is_retired) = Default::default();
        let node = Rc::new(Node {
            host,
            machine,
            settings,
            config,
            logs,
            pool,
            network,
            running,
            failure,
            is_retired,
        });
        self.clients.nodes.borrow_mut().push(node.clone());
        self.watched.push(Default::default());
        node
    }

    fn found(&mut self) {
        let founders = if self.scenario == Scenario::Growing { 1 } else { 3 };
        (0..founders).for_each(|_| self.add_node().start());
        self.demand("found a cluster", Self::is_healthy);
        let topic = |name: &str, replicas, settings: &[(&str, &str)]| NewTopic {
            name: name.to_owned(),
            replicas,
            overrides: settings.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
            ..NewTopic::default()
        };
        let copies = ["1", "2", "3"][self.random.usize(..3)];
        let mut topics = vec![
            (
                "plain",
                topic(
                    "plain",
                    None,
                    &[(
                        "flush",
                        ["sync", "async"][usize::from(
                            founders > 1 && self.scenario != Scenario::Sturdy && self.random.bool(),
                        )],
                    )],
                ),
            ),
            ("strict", topic("strict", None, &[("min.insync.replicas", copies)])),
        ];
        topics.extend(
            self.random.bool().then(|| ("compacted", topic("compacted", None, &COMPACTION))),
        );
        topics.extend(
            (self.scenario == Scenario::Sturdy).then(|| ("pair", topic("pair", Some(2), &[]))),
        );
        for (at, (name, topic)) in topics.into_iter().enumerate() {
            self.create(topic);
            let mut partition = Partition::new(name, 0);
            partition.is_forced = name == "pair";
            self.clients.model.borrow_mut().partitions.push(partition);
            self.clients.spawn(|clients| clients.produce(at));
        }
        self.clients.spawn(|clients| clients.produce_carelessly(0));
        self.clients.spawn(Clients::consume);
        self.clients.spawn(Clients::consume);
        self.clients.spawn(Clients::commit_offsets);
        if self.scenario == Scenario::Growing {
            self.run_until(Duration::from_millis(700), |_| false);
            (0..2).for_each(|_| self.add_node().start());
        }
    }

    fn hold_messages(&self) {
        self.create(NewTopic { name: holding::TOPIC.to_owned(), ..NewTopic::default() });
        self.clients.spawn(Clients::produce_delayed);
        self.clients.spawn(Clients::hold_messages);
    }

    fn transact(&self) {
        for (name, settings) in transactions::TOPICS.into_iter().zip([&[][..], &COMPACTION]) {
            let overrides =
                settings.iter().map(|&(key, value)| (key.into(), value.into())).collect();
            self.create(NewTopic { name: name.to_owned(), overrides, ..NewTopic::default() });
        }
        for producer in 0..transactions::PRODUCERS {
            self.clients.spawn(|clients| clients.transact_forever(producer));
        }
        self.clients.spawn(Clients::read_committed);
    }

    fn work_a_queue(&mut self) {
        let (broker, max_priority) = (self.nodes()[0].broker().unwrap(), 2 * self.random.i64(0..2));
        let io = broker.io().clone();
        self.simulation.run(&io, PATIENCE, queues::declare(broker, max_priority)).unwrap();
        self.clients.spawn(Clients::publish_jobs);
        (0..2).for_each(|_| self.clients.spawn(Clients::work_forever));
    }

    fn create(&self, topic: NewTopic) {
        let broker = self.nodes()[0].broker().unwrap();
        let io = broker.io().clone();
        let creating = async move { broker.create_topics(vec![topic], false).await };
        self.simulation.run(&io, PATIENCE, creating).unwrap().remove(0).unwrap();
    }

    /// Checks Raft's promises between any two steps, and `is_done` every few milliseconds.
    fn run_until(&mut self, limit: Duration, is_done: impl Fn(&Self) -> bool) -> bool {
        let (simulation, mut next_look) = (self.simulation.clone(), self.simulation.now());
        simulation.run_until(limit, || {
            self.check_replicas();
            let is_due = simulation.now() >= next_look;
            if is_due {
                next_look = simulation.now() + Duration::from_millis(20);
                self.watch_replicas();
            }
            is_due && is_done(self)
        })
    }

    fn watch_replicas(&mut self) {
        for (node, (edition, watched)) in self.clients.nodes.borrow().iter().zip(&mut self.watched)
        {
            if !node.machine.is_running() {
                // It has ended by itself.
                self.network.hang_up(node.host, true);
                node.running.take();
            }
            let Some(running) = &*node.running.borrow() else {
                (*edition, *watched) = Default::default();
                continue;
            };
            let metadata = running.broker.metadata();
            if std::mem::replace(edition, metadata.edition()) != metadata.edition() {
                let places = places(&self.clients, &metadata).into_iter();
                let watch = |(partition, place): (_, Place)| Watched {
                    partition,
                    store: running.stores[place.log.0 as usize].clone(),
                    place,
                    applied: None,
                };
                *watched = places.map(watch).collect();
            }
        }
    }

    fn check_replicas(&mut self) {
        for watched in self.watched.iter_mut().flat_map(|(_, watched)| watched) {
            let (id, applied) =
                (watched.place.replica, watched.store.applied(watched.place.replica));
            if std::mem::replace(&mut watched.applied, applied) != applied
                && let Some((index, status)) = applied.zip(watched.store.status(id))
            {
                self.clients.model.borrow_mut().partitions[watched.partition]
                    .observe(id, index, status);
            }
        }
    }

    fn demand(&mut self, what: &str, is_done: impl Fn(&Self) -> bool) {
        assert!(self.wait_for(is_done), "no progress: cannot {what}\n{}", self.describe());
    }

    fn wait_for(&mut self, is_done: impl Fn(&Self) -> bool) -> bool {
        self.run_until(PATIENCE, |world| {
            for node in world.nodes().iter().filter(|node| !node.machine.is_running()) {
                let reason = node.machine.halt_reason().unwrap_or_default();
                let is_removed = node.is_retired.get()
                    && (reason.contains("was removed") || reason.contains("duplicate node id"));
                if !is_removed {
                    node.start();
                }
            }
            is_done(world)
        })
    }

    /// One disk is harmed at most, but another replica may have missed tombstones meanwhile.
    fn has_lost_a_majority(&self) -> bool {
        let metadata = self.members()[0].1.metadata();
        metadata.groups().any(|(_, group)| {
            let is_sound = |it: &Member| !metadata.is_broken(group, it);
            !group.unfit.is_empty() && !group.settled.has_majority(is_sound)
        })
    }

    /// The sound replica has every record, so the promises stand.
    fn recover(&self) {
        let (_, broker) = self.members().remove(0);
        let (io, terms) =
            (broker.io().clone(), RecoveryTerms { dry_run: false, start_empty: false, lost: None });
        let recovering = async move { broker.recover(terms).await };
        self.simulation.run(&io, PATIENCE, recovering).unwrap().unwrap();
        self.clients.model.borrow_mut().count("forced recoveries");
    }

    fn heal(&mut self) {
        self.network.weather.set(CALM);
        self.nodes().iter().for_each(|node| self.mend(node));
        self.clients.are_ending.set(true);
        let is_acknowledged = |world: &Self| world.clients.unfinished.get() == 0;
        if !self.wait_for(is_acknowledged) && self.has_lost_a_majority() {
            self.recover();
        }
        if !is_acknowledged(self) {
            self.demand("acknowledge every record", is_acknowledged);
        }
        if !self.clients.model.borrow().held.is_empty() {
            // No clock is then behind a time that any has shown.
            let lead = 2 * self.clients.model.borrow().clock_jumps;
            self.nodes().iter().for_each(|node| node.machine.shift_clock(lead));
            self.clients.spawn(Clients::await_held_messages);
            self.demand("release every held message", |world| world.clients.unfinished.get() == 0);
        }
        if !self.clients.model.borrow().deals.is_empty() {
            self.clients.spawn(Clients::audit_transactions);
            self.demand("end every transaction", is_acknowledged);
        }
        if !self.clients.model.borrow().jobs.confirmed.is_empty() {
            self.clients.spawn(Clients::drain_jobs);
            self.demand("empty the queue", is_acknowledged);
        }
        self.demand("bring every replica in sync", Self::is_healthy);
    }

    fn members(&self) -> Vec<(Rc<Node>, Broker)> {
        self.nodes().into_iter().filter_map(|node| Some((node.clone(), node.broker()?))).collect()
    }

    /// Every node has the same metadata, in which nothing is amiss, and every replica the same end.
    fn is_healthy(&self) -> bool {
        let members = self.members();
        let Some(metadata) = members.first().map(|(_, broker)| broker.metadata()) else {
            return false;
        };
        let open = metadata.nodes().iter().filter(|node| node.is_open()).count();
        let is_whole = |group: &Group| {
            let members = &group.settled.members;
            group.change.is_none()
                && members.iter().all(|it| {
                    metadata.is_online(it)
                        && (group.in_sync.contains(&it.replica) || metadata.is_alone())
                })
        };
        let is_placed = |group: &Group| {
            group.settled.members.len() >= group.settled.copies.map_or(open.min(3), usize::from)
                && (group.settled.members.len() > open
                    || group.settled.nodes().all(|it| metadata.node(it).unwrap().is_open()))
        };
        let mut applied = BTreeMap::new();
        self.nodes().iter().all(|node| {
            node.broker().is_some() || node.is_retired.get() && !node.machine.is_running()
        }) && members.iter().all(|(_, broker)| broker.metadata().edition() == metadata.edition())
            && metadata.nodes().len() == members.len()
            && metadata.nodes().iter().all(|node| node.duty != Duty::Filling)
            && metadata.seats().settled.voters().count() >= if open < 3 { 1 } else { 3 }
            && is_whole(metadata.seats())
            && metadata.groups().all(|(_, group)| is_whole(group) && is_placed(group))
            && self.watched.iter().flat_map(|(_, watched)| watched).all(|it| {
                // A follower shows a record only once it has written it.
                let reached = (it.applied, it.store.status(it.place.replica).map(|it| it.end));
                *applied.entry(it.partition).or_insert(reached) == reached
            })
    }

    fn verify(&mut self) {
        let (clients, hosts) = (self.clients.clone(), self.nodes().len());
        let commits = clients.model.borrow().commits.clone();
        for group in commits.into_keys() {
            self.clients.spawn(async move |clients| {
                for host in (0..hosts).cycle() {
                    if clients.check_commit(host, group.clone()).await {
                        break;
                    }
                    clients.io.sleep(Duration::from_millis(5)).await;
                }
            });
        }
        self.demand("read the groups' offsets", |world| world.clients.unfinished.get() == 0);
        let metadata = self.members()[0].1.metadata();
        for (node, broker) in
            self.members().iter().filter(|it| self.scenario != Scenario::Fragile(it.0.host))
        {
            let given_up = &metadata.node(broker.node_id()).unwrap().profile.former_sites;
            assert_eq!(
                given_up,
                &[],
                "promise broken: host {} doubts a log that nothing harmed",
                node.host
            );
        }
        for (topic, exists) in &clients.model.borrow().topics {
            assert_eq!(metadata.topic(topic).is_some(), *exists, "promise broken: topic {topic}");
        }
        // A move may have begun meanwhile, and its new replicas are empty.
        self.demand("end every move", Self::is_healthy);
        // Damage that a read runs into is repaired, which may take a new replica.
        let deadline = self.simulation.now() + PATIENCE;
        while !self.verify_replicas() {
            assert!(
                self.simulation.now() < deadline,
                "no progress: damage is not repaired\n{}",
                self.describe()
            );
            clients.model.borrow_mut().count("waits for repair");
            self.run_until(Duration::from_secs(1), |_| false);
            self.demand("repair damage", Self::is_healthy);
        }
    }

    /// Says whether every replica could be read to its end.
    fn verify_replicas(&self) -> bool {
        let mut is_whole = true;
        for Watched { partition, store, place, .. } in
            self.watched.iter().flat_map(|(_, watched)| watched)
        {
            let (store, replica) = (store.clone(), place.replica);
            let (Some(status), io) = (store.status(replica), store.io().clone()) else {
                return false;
            };
            let read_all = async move {
                let (mut from, end, mut records) = (status.start, status.end, BTreeMap::new());
                while from < end {
                    let read =
                        Read { replica, from, end, max_bytes: 1 << 20, whole_first_batch: true };
                    let batches = store.log().read(read).await.ok()?;
                    records.extend(serials(&batches));
                    from = batches.next;
                }
                Some(records)
            };
            match self.simulation.run(&io, PATIENCE, read_all).flatten() {
                Some(records) => verify_records(
                    &mut self.clients.model.borrow_mut().partitions[*partition],
                    status.start,
                    &records,
                ),
                None => is_whole = false,
            }
        }
        is_whole
    }

    fn describe(&self) -> String {
        let mut text = format!("{:?} at {:?}\n", self.scenario, self.simulation.now());
        for (node, (edition, watched)) in self.nodes().iter().zip(&self.watched) {
            let (id, end) = (node.broker().map(|it| it.node_id()), node.machine.halt_reason());
            writeln!(
                text,
                "host {}: {id:?} {edition:?} {end:?} {:?}",
                node.host,
                node.failure.borrow()
            )
            .unwrap();
            let stores =
                node.running.borrow().iter().flat_map(|it| it.stores.clone()).collect::<Vec<_>>();
            for store in stores {
                for id in store.replicas() {
                    let partition =
                        watched.iter().find(|it| it.place.replica == id).map(|it| it.partition);
                    let voters = store
                        .membership(id)
                        .unwrap()
                        .members
                        .iter()
                        .map(|it| (it.replica.0 % 10_000, it.votes))
                        .collect::<Vec<_>>();
                    writeln!(
                        text,
                        "  {} of {partition:?}: {:?} {voters:?}\n     {:?}",
                        id.0 % 10_000,
                        store.reach(id).unwrap(),
                        store.status(id)
                    )
                    .unwrap();
                }
            }
        }
        if let Some(metadata) =
            self.members().iter().map(|(_, it)| it.metadata()).max_by_key(|it| it.edition())
        {
            for node in metadata.nodes() {
                writeln!(
                    text,
                    "node {}: {:?}, up {}, {:?}",
                    node.id, node.duty, node.is_up, node.profile.sites
                )
                .unwrap();
            }
            for group in metadata.groups().map(|(_, group)| group).chain([metadata.seats()]) {
                let show = |it: &ringmq::cluster::Assignment| {
                    it.members
                        .iter()
                        .map(|it| {
                            format!(
                                "{}@{}{}{}",
                                it.replica.0 % 10_000,
                                it.node,
                                if it.votes { "" } else { " learns" },
                                if metadata.is_lost(it) { " lost" } else { "" }
                            )
                        })
                        .collect::<Vec<_>>()
                };
                let in_sync: Vec<_> = group.in_sync.iter().map(|it| it.0 % 10_000).collect();
                writeln!(
                    text,
                    "{:?} -> {:?} in sync {in_sync:?} unfit {:?} {:?}",
                    show(&group.settled),
                    group.change.as_ref().map(|it| show(&it.target)),
                    group.unfit,
                    group.revision
                )
                .unwrap();
            }
        }
        text
    }
}

/// This node's replicas of the model's partitions.
fn places(clients: &Clients, metadata: &Metadata) -> Vec<(usize, Place)> {
    let model = clients.model.borrow();
    let groups =
        model.partitions.iter().enumerate().filter_map(|(at, it)| {
            Some((at, &metadata.topic(it.topic)?.partition(it.index)?.group))
        });
    groups
        .flat_map(|(at, group)| {
            group.members().filter_map(move |it| Some((at, metadata.local_sites().place_of(it)?)))
        })
        .collect()
}

fn verify_records(partition: &mut Partition, start: Offset, records: &BTreeMap<Offset, Serial>) {
    records.iter().for_each(|(offset, serial)| partition.holds(*offset, *serial));
    let latest = |records: &BTreeMap<Offset, Serial>| {
        let mut latest: BTreeMap<_, _> =
            records.values().map(|serial| (key_of(*serial).0, *serial)).collect();
        latest.retain(|_, serial| !key_of(*serial).1);
        latest
    };
    if partition.is_compacted {
        assert_eq!(
            latest(records),
            latest(&partition.records),
            "promise broken: the keys of {}",
            partition.name()
        );
    } else if let Some((offset, _)) =
        partition.records.range(start..).find(|(it, _)| !records.contains_key(it))
    {
        panic!("promise broken: offset {offset} of {} is lost", partition.name());
    }
}
