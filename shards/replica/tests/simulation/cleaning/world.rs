//! One seed's machine: its settings, its requests, and its starts.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use ringmq_io::sim::{Machine, Simulation};
use ringmq_io::{BLOCK, Pool};
use ringmq_log::{Directories, Read};
use ringmq_record::{Offset, ReplicaId, Timestamp};
use ringmq_replica::{Cleaner, CleanerConfig, CompactionPolicy, Policy, Store, StoreConfig};

use super::clients::Clients;
use super::model::{Model, Partition};
use crate::support::{self, DIRECTORY, PATIENCE, POOL_BYTES};

const MAX_UNANSWERED: usize = 300;

pub struct World {
    pub simulation: Simulation,
    pub machine: Machine,
    pub random: Rng,
    pub model: Rc<RefCell<Model>>,
    /// `None` between a crash and the end of recovery.
    pub clients: Option<Clients>,
    pub directories: Directories,
    pub config: StoreConfig,
    cleaner: CleanerConfig,
    pool: Pool,
    keys: u32,
    /// Most values are smaller.
    size: usize,
    /// Whether some starts leave too little memory to compact every batch.
    pub lacks_memory: bool,
    last_replica: ReplicaId,
    pub had_errors: bool,
    pub was_full: bool,
    pub lost_indexes: bool,
    pub was_damaged: bool,
}

pub fn millis(random: &mut Rng, range: std::ops::Range<u64>) -> Duration {
    Duration::from_millis(random.u64(range))
}

impl World {
    pub fn new(seed: u64) -> Self {
        Self::with(seed, |_| {})
    }

    pub fn with(seed: u64, adjust: impl FnOnce(&mut ringmq_log::LogConfig)) -> Self {
        let mut random = Rng::with_seed(seed);
        let simulation = Simulation::new(random.u64(..));
        let machine = simulation.add_machine();
        let indexes = if random.bool() { DIRECTORY } else { "/indexes" };
        for directory in std::collections::BTreeSet::from([DIRECTORY, indexes]) {
            machine.disk().create_directory(Path::new(directory));
        }
        let latency = Duration::from_micros(random.u64(20..3000));
        machine.disk().set_faults(|faults| faults.latency = latency);
        let mut config = support::config();
        config.log.segment_bytes = random.choice([64, 128, 512, 512]).unwrap() << 10;
        config.log.max_entries_per_segment = random.choice([48, 300, 4096, 4096]).unwrap();
        config.log.tail_cache_bytes = BLOCK * random.usize(..12);
        config.log.page_cache_bytes = BLOCK * random.usize(..16);
        adjust(&mut config.log);
        let cleaner = CleanerConfig {
            check_interval: millis(&mut random, 100..3000),
            roll_after: millis(&mut random, 200..6000),
            bytes_per_second: random.choice([1 << 20, 16 << 20]).unwrap(),
            key_map_bytes: random.choice([256, 1024, 64 << 10]).unwrap(),
            sort_bytes: [0, 2 << 10, 64 << 10, 1 << 20][seed as usize % 4],
            max_inflated_bytes: 1 << 20,
            scrub: None,
        };
        let mut world = Self {
            simulation,
            machine,
            model: Rc::default(),
            clients: None,
            directories: Directories { data: DIRECTORY.into(), indexes: indexes.into() },
            config,
            cleaner,
            pool: Pool::new(POOL_BYTES),
            keys: random.choice([3, 30, 200]).unwrap(),
            size: random.choice([8, 100, 1500]).unwrap(),
            lacks_memory: random.u8(..8) == 0,
            last_replica: ReplicaId(0),
            had_errors: false,
            was_full: false,
            lost_indexes: false,
            was_damaged: false,
            random,
        };
        world.ensure_running();
        (0..world.random.u8(1..6)).for_each(|_| world.add_replica());
        world
    }

    pub fn clients(&self) -> Clients {
        self.clients.clone().unwrap()
    }

    pub fn replicas(&self) -> Vec<ReplicaId> {
        self.model.borrow().partitions.keys().copied().collect()
    }

    pub fn count(&self, what: &'static str, times: u64) {
        self.model.borrow_mut().count(what, times);
    }

    pub fn add_replica(&mut self) {
        self.last_replica.0 += 1;
        let (id, mut partition) = (self.last_replica, Partition::default());
        partition.min_lag = millis(&mut self.random, 0..4000) * self.random.u32(..2);
        partition.delete_retention = millis(&mut self.random, 0..8000);
        partition.may_keep_batches = self.lacks_memory;
        self.model.borrow_mut().partitions.insert(id, partition);
        self.clients().store.start(id);
        self.change_policy(id);
    }

    fn change_policy(&mut self, id: ReplicaId) {
        let random = &mut self.random;
        let Partition { min_lag, delete_retention, .. } = self.model.borrow().partitions[&id];
        let policy = Policy {
            retention: (random.u8(..3) == 0).then(|| millis(random, 500..20_000)),
            retention_bytes: (random.u8(..4) == 0).then(|| random.u64(1..200_000)),
            compaction: random.bool().then(|| CompactionPolicy {
                min_dirty_ratio: random.choice([0.0, 0.1, 0.5, 1.0]).unwrap(),
                max_lag: millis(random, 1000..20_000),
                min_lag,
                delete_retention,
                roll_after: millis(random, 500..10_000),
                roll_bytes: random.u64(1000..200_000),
            }),
        };
        self.set_policy(id, policy);
    }

    pub fn set_policy(&self, id: ReplicaId, policy: Policy) {
        let clients = self.clients();
        clients.observe(id);
        self.model.borrow_mut().partitions.get_mut(&id).unwrap().policy = policy;
        clients.cleaner.set_policy(id, Rc::new(policy));
    }

    pub fn request(&mut self) {
        let (clients, ids) = (self.clients(), self.replicas());
        let id = self.random.choice(ids).unwrap();
        let offsets = clients.observe(id).unwrap();
        let anywhere = Offset(self.random.i64(offsets.start.0..=offsets.end.0));
        if self.model.borrow().unanswered >= MAX_UNANSWERED {
            return;
        }
        let (keys, random) = (self.keys, &mut self.random);
        match random.u16(..1000) {
            0..480 => _ = clients.append(id, keys, self.size, random),
            480..510 => _ = clients.append(id, keys, 12_000, random),
            510..512 => _ = clients.append(id, keys, 60_000, random),
            512..520 => (0..60).for_each(|_| _ = clients.append(id, keys, self.size, random)),
            520..560 => clients.retry(id),
            560..575 => clients.trim(id, anywhere),
            575..578 => clients.trim(id, Offset(i64::MAX)),
            578..588 => self.change_policy(id),
            // A reader of a backlog, which a trim may overtake.
            900..910 => {
                let read = whole(id, offsets.end);
                clients
                    .request(|clients| clients.consume(Read { max_bytes: 0, ..read }, usize::MAX));
                clients.trim(id, anywhere);
            }
            588..592 => {
                clients.store.delete(id);
                self.model.borrow_mut().partitions.remove(&id);
                self.add_replica();
                self.count("deletions", 1);
            }
            592..605 => clients.cleaner.set_tight(random.bool()),
            605..900 => {
                let from = if random.bool() { offsets.start } else { anywhere };
                let max_bytes = random.choice([0, 1000, 17_000, 17_000]).unwrap();
                let read = Read {
                    replica: id,
                    from,
                    end: offsets.end,
                    max_bytes,
                    whole_first_batch: true,
                };
                let fetches = random.usize(1..6);
                clients.request(|clients| clients.consume(read, fetches));
            }
            _ => {
                let time = Timestamp(clients.now().0 - random.i64(-1000..30_000));
                clients.request(|clients| clients.look_up_time(id, time));
            }
        }
    }

    pub fn pass_time(&mut self) {
        let limit = match self.random.u8(..100) {
            0..20 => return self.run_steps(12),
            20..60 => 5,
            60..97 => 300,
            _ => 4000,
        };
        // Joins are too rare to be met by chance.
        let cleaner = self.clients().cleaner;
        self.simulation
            .run_until(millis(&mut self.random, 0..limit), || cleaner.activity().is_joining);
    }

    /// Stops between any two polls, even at one moment.
    pub fn run_steps(&mut self, most: usize) {
        let mut steps = 0..self.random.usize(..most);
        self.simulation.run_until(Duration::from_secs(1), || steps.next().is_none());
    }

    pub fn ensure_running(&mut self) {
        while !self.machine.is_running() {
            if let Some(reason) = self.machine.halt_reason() {
                assert!(reason.contains("os error 5"), "halted without an I/O error: {reason}");
                self.count("halts", 1);
                self.crash();
            }
            self.take_reports();
            self.clients = None;
            self.model.borrow_mut().unanswered = 0;
            self.boot();
        }
    }

    /// Checks and counts what this process has told.
    pub fn take_reports(&self) {
        let Some(Clients { store, cleaner, .. }) = &self.clients else { return };
        for report in store.log().faults() {
            let is_fair = if report.contains("no batch holds") || report.contains("unlisted") {
                false
            } else if report.contains(".segment\" is damaged") || report.contains("damaged batch") {
                self.was_damaged
            } else {
                let lacks_room = report.contains("space") || report.contains("storage");
                self.had_errors
                    || self.lost_indexes
                    || self.was_damaged
                    || self.was_full && lacks_room
            };
            assert!(is_fair, "a false alarm: {report}");
            self.count("index rebuilds", report.contains("rebuilding that index").into());
            self.count("directory rebuilds", report.contains("rebuilding that directory").into());
        }
        let activity = cleaner.activity();
        self.count("retired segments", activity.retired_segments);
        self.count("recycled segments", store.log().recycled_segments());
        self.count("rewrites", activity.rewrites);
        self.count("joins", activity.joins);
        self.count("sorts", activity.sorts);
        self.count("passes", activity.passes);
        self.count("partial passes", activity.partial_passes);
        self.count("commits within passes", activity.commits_within_passes);
    }

    fn boot(&mut self) {
        let io = self.machine.boot(self.pool.clone());
        let (booted, directories, config) = (io.clone(), self.directories.clone(), self.config);
        let opening =
            async move { Store::open(&booted, directories, config, Box::new(|_| None)).await };
        let store = match self.simulation.run(&io, PATIENCE, opening) {
            Some(Ok(store)) => store,
            failed => {
                let error = failed.and_then(Result::err);
                assert!(self.disk_has_errors(), "promise broken: cannot start: {error:?}");
                self.crash();
                return self.heal();
            }
        };
        let model = self.model.clone();
        let is_deleted = move |id| !model.borrow().partitions.contains_key(&id);
        // As the metadata would, for a deletion that no checkpoint held yet.
        store.replicas().into_iter().filter(|id| is_deleted(*id)).for_each(|id| store.delete(id));
        let mut config = self.cleaner;
        if self.lacks_memory && self.random.bool() {
            (config.max_inflated_bytes, config.key_map_bytes) = (3000, 80);
        }
        let cleaner = Cleaner::start(&store, config, is_deleted);
        for (&id, partition) in &mut self.model.borrow_mut().partitions {
            store.start(id);
            partition.recover(store.status(id).unwrap().end);
            cleaner.set_policy(id, Rc::new(partition.policy));
        }
        let clients = Clients { io, store, cleaner, model: self.model.clone() };
        for replica in self.replicas() {
            let end = clients.observe(replica).unwrap().end;
            clients.request(|clients| clients.consume(whole(replica, end), usize::MAX));
        }
        self.clients = Some(clients);
    }
}

pub fn whole(replica: ReplicaId, end: Offset) -> Read {
    Read { replica, from: Offset(0), end, max_bytes: 17_000, whole_first_batch: true }
}
