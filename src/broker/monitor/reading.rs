//! The figures that cost nothing to read, however many partitions and groups there are.

use std::future::ready;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use ringmq_io::{Histogram, Moment};
use ringmq_record::Timestamp;
use ringmq_replica::Activity;
use rustix::time::{ClockId, clock_gettime};

use super::Surroundings;
use super::meters::{Clients, Flow};
use crate::broker::holding::Holdings;
use crate::broker::{Broker, DirectoryStatus};
use crate::cluster::TopicId;

/// Other tasks may run between this many topics.
const TOPICS_PER_TURN: usize = 1024;

/// One shard's part of the work.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub cpu: Duration,
    pub flow: Flow,
    pub connections: u64,
    pub replicas: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryUse {
    pub resident: u64,
    /// The part of that which is caches, or buffers that are free again.
    pub cache: u64,
    pub budget: u64,
}

impl MemoryUse {
    pub fn in_use(&self) -> u64 {
        self.resident - self.cache
    }
}

/// How full the parts of the budget are that hold clients up when they run out, from 0 to 1.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shares {
    partitions: f64,
    connections: f64,
    groups: f64,
    transactions: f64,
    producers: f64,
    buffers: f64,
}

impl Shares {
    pub fn by_name(&self) -> [(&'static str, f64); 6] {
        [
            ("partitions", self.partitions),
            ("connections", self.connections),
            ("groups", self.groups),
            ("transactions", self.transactions),
            ("producers", self.producers),
            ("buffers", self.buffers),
        ]
    }

    /// Partitions and connections go where there is room, and the rest is tied to its shard.
    fn include(&mut self, shard: Self, shards: usize) {
        self.partitions += shard.partitions / shards as f64;
        self.connections += shard.connections / shards as f64;
        self.groups = self.groups.max(shard.groups);
        self.transactions = self.transactions.max(shard.transactions);
        self.producers = self.producers.max(shard.producers);
        self.buffers = self.buffers.max(shard.buffers);
    }
}

/// What the logs and their cleaners have done.
#[derive(Clone, Debug, Default)]
pub struct Storage {
    pub written_bytes: u64,
    pub copied_bytes: u64,
    pub syncs: Histogram,
    pub replication: Histogram,
    /// One for each log.
    pub cleaners: Vec<Activity>,
}

impl Storage {
    fn add(&mut self, other: Self) {
        self.written_bytes += other.written_bytes;
        self.copied_bytes += other.copied_bytes;
        self.syncs.add(&other.syncs);
        self.replication.add(&other.replication);
        self.cleaners.extend(other.cleaners);
    }
}

struct ShardReading {
    load: Load,
    clients: [Clients; super::FrontEnd::ALL.len()],
    topics: Vec<(TopicId, Flow)>,
    storage: Storage,
    cache_bytes: usize,
    shares: Shares,
    held: Holdings,
}

/// The whole node, at one moment. Its counts are since the start.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub(super) moment: Moment,
    pub time: Timestamp,
    pub shards: Vec<Load>,
    /// In the order of [`FrontEnd::ALL`](super::FrontEnd::ALL).
    pub clients: [Clients; super::FrontEnd::ALL.len()],
    pub storage: Storage,
    pub memory: MemoryUse,
    pub shares: Shares,
    pub directories: Vec<DirectoryStatus>,
    pub held: Holdings,
    /// When the first of the node's certificates expires.
    pub certificate_expiry: Option<Timestamp>,
}

/// The time that a thread or the process has run for.
pub fn cpu_time(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

impl Surroundings {
    fn resident_bytes(&self) -> Option<u64> {
        let mut line = [0; 128];
        let length = self.memory_status.as_ref()?.read_at(&mut line, 0).ok()?;
        let pages: u64 = str::from_utf8(&line[..length]).ok()?.split(' ').nth(1)?.parse().ok()?;
        Some(pages * rustix::param::page_size() as u64)
    }
}

impl Broker {
    fn read_shard(&self, max_connections: usize) -> ShardReading {
        let (shard, pool, limits) = (&*self.0, self.io().pool(), self.memory().limits);
        let counts = &mut *shard.meters.0.borrow_mut();
        let load = Load {
            cpu: cpu_time(ClockId::ThreadCPUTime),
            flow: counts.flow,
            connections: counts.clients.iter().map(|clients| clients.open).sum(),
            replicas: shard.hosted.borrow().len(),
        };
        let cleaners = shard.cleaners.get().into_iter().flatten();
        let mut storage =
            Storage { cleaners: cleaners.map(|it| it.activity()).collect(), ..Storage::default() };
        let (mut cached, mut producers) = (0, 0);
        for store in &shard.stores {
            let (log, writing) = (store.log(), store.log().writing());
            storage.add(Storage {
                written_bytes: writing.bytes,
                copied_bytes: log.copied_bytes(),
                syncs: writing.syncs,
                replication: store.replication_times(),
                cleaners: Vec::new(),
            });
            cached += log.cached_bytes();
            producers = store.producer_count().max(producers);
        }
        let buffers = pool.used().saturating_sub(cached);
        let share = |used: usize, limit: usize| used as f64 / limit.max(1) as f64;
        ShardReading {
            load,
            clients: counts.clients.clone(),
            topics: counts.topics.drain().collect(),
            storage,
            cache_bytes: pool.grown().saturating_sub(buffers),
            shares: Shares {
                partitions: share(load.replicas, limits.partitions),
                connections: share(load.connections as usize, max_connections),
                groups: share(shard.groups.used_bytes(), limits.groups),
                transactions: share(shard.transactions.used_bytes(), limits.transactions),
                // A shard's logs divide its share equally.
                producers: share(producers * shard.stores.len(), limits.producers),
                buffers: share(buffers, pool.capacity()),
            },
            held: shard.holding.count(self.now()),
        }
    }

    /// Call it on the monitor's shard, to whose topics it adds what the shards have counted.
    pub(super) async fn read_node(&self) -> Reading {
        let surroundings = self.0.monitor.surroundings.get();
        let max_connections = surroundings.map_or(usize::MAX, |it| it.max_connections);
        let read = move |broker: &Broker| ready(broker.read_shard(max_connections));
        let shards = self.on_every_shard(read).await;
        let (moment, count) = (self.io().now(), shards.len());
        let (mut node, mut cache) = (Reading { moment, time: self.now(), ..Reading::default() }, 0);
        for shard in shards {
            node.shards.push(shard.load);
            node.clients.iter_mut().zip(&shard.clients).for_each(|(all, own)| all.add(own));
            node.storage.add(shard.storage);
            node.shares.include(shard.shares, count);
            node.held.add(shard.held);
            cache += shard.cache_bytes as u64;
            for flows in shard.topics.chunks(TOPICS_PER_TURN) {
                self.0.monitor.topics.borrow_mut().add_flows(flows, &**self.metadata(), moment);
                self.io().share_time().await;
            }
        }
        if let Some(surroundings) = surroundings {
            let (resident, budget) =
                (surroundings.resident_bytes().unwrap_or(0), surroundings.memory_budget as u64);
            node.memory = MemoryUse { resident, cache: cache.min(resident), budget };
            node.certificate_expiry = (surroundings.certificate_expiry)();
        }
        node.directories = self.data_directories().await;
        node
    }
}
