//! One seed's run: random requests and faults, and then a healed machine that must work.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use ringmq_io::sim::{Faults, Machine, Operation, Simulation};
use ringmq_io::{BLOCK, Pool};
use ringmq_log::Read;
use ringmq_record::{Offset, ReplicaId};
use ringmq_replica::{Store, StoreConfig};

use crate::model::{Counts, Model, Partition};
use crate::support::{self, DIRECTORY, Journal, METADATA, PATIENCE, POOL_BYTES, files};
use crate::traffic::Traffic;

const OPERATIONS: usize = 1000;
const MAX_UNANSWERED: usize = 300;

/// What the log reports, and the name that it is counted under.
const REPORTS: [(&str, &str); 4] = [
    ("rebuilding that index", "index rebuilds"),
    ("rebuilding that directory", "directory rebuilds"),
    ("one of its two copies", "bad copies"),
    ("is damaged at bytes", "damage found by scans"),
];

#[derive(Debug, PartialEq, Eq)]
pub struct Outcome {
    pub fingerprint: u64,
    pub counts: Counts,
}

pub struct Workload {
    pub simulation: Simulation,
    pub machine: Machine,
    pub random: Rng,
    pub model: Rc<RefCell<Model>>,
    /// `None` between a crash and the end of recovery.
    pub traffic: Option<Traffic>,
    /// Whether the log has had nothing to report: no damage, no error and no full disk.
    pub is_pristine: bool,
    pub harmed_open_segments: BTreeSet<PathBuf>,
    pub harms_first_copy: bool,
    pool: Pool,
    config: StoreConfig,
    last_replica: ReplicaId,
    /// Each seed leaves some kinds of fault out, so that they do not hide what others would show.
    has_damage: bool,
    has_errors: bool,
    fills_disk: bool,
}

pub fn run(seed: u64, ignores_syncs: bool) -> Outcome {
    let mut workload = Workload::new(seed, ignores_syncs);
    for _ in 0..OPERATIONS {
        workload.ensure_running();
        workload.request();
        workload.pass_time();
        workload.misfortune();
    }
    workload.heal_and_verify();
    let counts = std::mem::take(&mut workload.model.borrow_mut().counts);
    Outcome { fingerprint: workload.simulation.fingerprint(), counts }
}

impl Workload {
    fn new(seed: u64, ignores_syncs: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let simulation = Simulation::new(random.u64(..));
        let machine = simulation.add_machine();
        machine.disk().create_directory(Path::new(DIRECTORY));
        machine.disk().set_faults(|faults| {
            faults.ignores_syncs = ignores_syncs;
            faults.latency = Duration::from_micros(random.u64(20..600));
        });
        let mut config = support::config();
        config.log.segment_bytes = BLOCK * random.usize(6..40);
        config.log.max_entries_per_segment = random.usize(32..600);
        config.log.max_pending_bytes = BLOCK * random.usize(2..32);
        config.log.sync_interval = Duration::from_millis(random.u64(1..30));
        config.log.tail_cache_bytes = BLOCK * random.usize(..24);
        config.log.page_cache_bytes = BLOCK * random.usize(..16);

        let last_replica = ReplicaId(random.u64(2..7));
        let partitions = (1..=last_replica.0).map(|id| (ReplicaId(id), Partition::default()));
        let model = Model { partitions: partitions.collect(), ..Model::default() };
        Self {
            simulation,
            machine,
            model: Rc::new(RefCell::new(model)),
            traffic: None,
            is_pristine: true,
            harmed_open_segments: BTreeSet::new(),
            harms_first_copy: random.bool(),
            pool: Pool::new(POOL_BYTES),
            config,
            last_replica,
            has_damage: random.bool(),
            has_errors: random.bool(),
            fills_disk: random.bool(),
            random,
        }
    }

    fn count(&self, what: &'static str, times: u64) {
        self.model.borrow_mut().count(what, times);
    }

    fn request(&mut self) {
        let traffic = self.traffic.as_mut().unwrap();
        let id = traffic.any_replica();
        if self.model.borrow().unanswered >= MAX_UNANSWERED {
            traffic.observe(id);
            return;
        }
        match self.random.u16(..1000) {
            0..330 => {
                let size = traffic.any_size();
                traffic.append(id, size);
            }
            330..334 => (0..150).for_each(|_| _ = traffic.append(id, 0)),
            334..337 if id != METADATA => {
                traffic.store.delete(id);
                self.last_replica.0 += 1;
                traffic.store.start(self.last_replica);
                let mut model = self.model.borrow_mut();
                model.partitions.remove(&id);
                model.partitions.insert(self.last_replica, Partition::default());
                model.count("deletions", 1);
            }
            334..680 => traffic.produce(id),
            680..760 => traffic.command(),
            760..940 => traffic.read(id),
            _ => traffic.look_up_time(id),
        }
    }

    fn pass_time(&mut self) {
        match self.random.u8(..100) {
            0..30 => {}
            30..60 => self.run_steps(12),
            60..97 => self.simulation.run_for(Duration::from_micros(self.random.u64(..3000))),
            97..99 => self.simulation.run_for(Duration::from_millis(self.random.u64(..60))),
            _ => self.simulation.run_for(Duration::from_millis(self.random.u64(..1500))),
        }
    }

    /// Stops between any two polls, even at one moment.
    fn run_steps(&mut self, most: usize) {
        let mut steps = 0..self.random.usize(..most);
        self.simulation.run_until(Duration::from_millis(50), || steps.next().is_none());
    }

    fn misfortune(&mut self) {
        if !self.machine.is_running() {
            return;
        }
        match self.random.u16(..1000) {
            0..12 => self.crash(),
            12..14 => self.stop(),
            14..16 => self.machine.shift_clock(self.random.i64(-3_600_000..3_600_000)),
            16..28 if self.has_damage => self.damage(),
            28..33 if self.has_errors => {
                let rate = [0.003, 0.03, 0.3][self.random.usize(..3)];
                let failing = [None, None, Some(Operation::Read), Some(Operation::Sync)];
                let failing = failing[self.random.usize(..failing.len())];
                self.set_faults(|faults| (faults.error_rate, faults.failing) = (rate, failing));
            }
            33..37 if self.fills_disk => {
                let room = self.random.usize(..2 * self.config.log.segment_bytes)
                    / self.random.usize(1..9);
                let capacity = self.machine.disk().used() + room as u64;
                self.set_faults(|faults| faults.capacity = capacity);
            }
            37..60 => self.heal(),
            _ => {}
        }
    }

    fn set_faults(&mut self, change: impl FnOnce(&mut Faults)) {
        self.machine.disk().set_faults(change);
        self.is_pristine &= self.disk_is_sound();
        self.note_disk_faults();
    }

    fn heal(&mut self) {
        let Faults { error_rate, capacity, .. } = Faults::default();
        self.set_faults(|faults| (faults.error_rate, faults.capacity) = (error_rate, capacity));
    }

    fn disk_has_errors(&self) -> bool {
        self.machine.disk().faults().error_rate > 0.0
    }

    fn disk_is_full(&self) -> bool {
        self.machine.disk().faults().capacity < Faults::default().capacity
    }

    pub fn disk_is_sound(&self) -> bool {
        !self.disk_has_errors() && !self.disk_is_full()
    }

    pub fn note_disk_faults(&self) {
        let mut model = self.model.borrow_mut();
        // A read error is taken for a bad index, whose rebuilding may then be cut short.
        model.indexes_harmed |= self.disk_has_errors();
        let may_fail = self.disk_has_errors() || self.disk_is_full() && model.indexes_harmed;
        model.fault_periods += u64::from(model.reads_may_fail && !may_fail);
        model.reads_may_fail = may_fail;
    }

    /// Waits for every answer, and says whether the process still runs.
    pub fn drain(&self) -> bool {
        let done = || self.model.borrow().unanswered == 0 || !self.machine.is_running();
        assert!(self.simulation.run_until(PATIENCE, done), "requests are stuck on a sound disk");
        self.machine.is_running()
    }

    pub fn crash(&mut self) {
        if self.random.u8(..3) == 0 {
            self.machine.kill();
            self.count("kills", 1);
        } else {
            self.machine.cut_power();
            self.count("power cuts", 1);
            let partitions = &mut self.model.borrow_mut().partitions;
            partitions.values_mut().for_each(|partition| partition.written = Offset(0));
        }
    }

    fn stop(&mut self) {
        let Traffic { io, store, .. } = self.traffic.as_ref().unwrap();
        let log = store.log().clone();
        if self.random.u8(..3) == 0 {
            io.spawn(async move { log.stop().await });
            self.run_steps(200);
        } else if self.simulation.run(io, PATIENCE, async move { log.stop().await }).is_none() {
            assert!(!self.machine.is_running(), "stopping is stuck");
        } else if !store.log().is_starved() {
            let mut model = self.model.borrow_mut();
            model.partitions.values_mut().for_each(|partition| partition.durable = partition.end());
            model.durable_commands = model.commands.len();
            model.count("clean stops", 1);
        }
        self.crash();
    }

    fn ensure_running(&mut self) {
        while !self.machine.is_running() {
            if let Some(reason) = self.machine.halt_reason() {
                assert!(reason.contains("os error 5"), "halted without an I/O error: {reason}");
                self.count("halts", 1);
                self.crash();
            }
            self.take_reports();
            self.traffic = None;
            self.model.borrow_mut().unanswered = 0;
            self.boot();
        }
    }

    fn take_reports(&self) {
        for report in self.traffic.iter().flat_map(|traffic| traffic.store.log().faults()) {
            assert!(!self.is_pristine, "a false alarm: {report}");
            for (words, name) in REPORTS {
                self.count(name, report.contains(words).into());
            }
        }
    }

    fn boot(&mut self) {
        let (io, journal) = (self.machine.boot(self.pool.clone()), Journal::default());
        let opened = Rc::new(RefCell::new(None));
        let (slot, opening) =
            (opened.clone(), support::open(io.clone(), self.config, journal.clone()));
        io.spawn(async move { drop(slot.replace(Some(opening.await))) });
        let mut steps =
            0..if self.random.u8(..4) == 0 { self.random.usize(..300) } else { usize::MAX };
        let over = || Rc::strong_count(&opened) == 1 || steps.next().is_none();
        assert!(self.simulation.run_until(PATIENCE, over), "recovery is stuck");
        match opened.take() {
            Some(Ok(store)) => {
                self.check_recovery(&store, &journal);
                self.traffic = Some(Traffic {
                    io,
                    store,
                    model: self.model.clone(),
                    random: self.random.fork(),
                    segment_bytes: self.config.log.segment_bytes,
                    deferred_share: [0.0, 0.3, 1.0][self.random.usize(..3)],
                });
            }
            Some(Err(error)) => {
                assert!(self.disk_has_errors(), "promise broken: cannot start: {error}");
                self.count("starts that failed", 1);
                self.crash();
                if self.random.bool() {
                    self.heal();
                }
            }
            None => {
                self.count("crashes in recovery", 1);
                self.crash();
            }
        }
    }

    fn check_recovery(&self, store: &Store, journal: &Journal) {
        let mut model = self.model.borrow_mut();
        // As the metadata would, for a deletion that no checkpoint held yet.
        let deleted = store.replicas().into_iter().filter(|id| !model.partitions.contains_key(id));
        deleted.for_each(|id| store.delete(id));
        let mut torn = false;
        for (&id, partition) in &mut model.partitions {
            store.start(id);
            torn |= partition.recover(id, store.status(id).unwrap().end);
        }
        let commands = journal.0.take();
        assert!(commands.len() >= model.durable_commands, "promise broken: commands are lost");
        assert!(model.commands.starts_with(&commands), "commands were skipped, doubled or moved");
        (model.durable_commands, model.commands) = (commands.len(), commands.clone());
        journal.0.replace(commands);

        let disk = self.machine.disk();
        let reports = store.log().faults();
        model.count("tails cut", torn.into());
        model.count("starts on a full disk", self.disk_is_full().into());
        model.count("damage replayed", reports.iter().any(|it| it.contains("at bytes")).into());
        model.count(
            "starts from several checkpoints",
            (files(disk, ".checkpoint").len() > 1).into(),
        );
        let merged = files(disk, ".directory").len() + 3 <= files(disk, ".index").len();
        model.count("starts with merged directories", merged.into());
    }

    fn heal_and_verify(&mut self) {
        self.heal();
        // Errors that were met already can still halt the process.
        self.simulation.run_for(Duration::from_secs(2));
        self.ensure_running();
        self.simulation.run_for(Duration::from_secs(2));
        let ids: Vec<_> = self.model.borrow().partitions.keys().copied().collect();
        let traffic = self.traffic.as_mut().unwrap();
        traffic.deferred_share = 0.0;
        for &id in &ids {
            assert!(traffic.append(id, 100).is_some(), "a healed disk refuses appends");
        }
        assert!(self.drain());
        self.read_everything(&ids);
        self.crash();
        self.ensure_running();
        self.read_everything(&ids);
        self.take_reports();

        let statistics = self.machine.disk().statistics();
        self.count("disk reads", statistics.reads);
        self.count("I/O errors", statistics.errors);
        self.count("torn writes", statistics.torn_writes);
        self.count("lost writes", statistics.lost_writes);
        self.count("lost names", statistics.lost_names);
    }

    fn read_everything(&mut self, ids: &[ReplicaId]) {
        let traffic = self.traffic.as_mut().unwrap();
        for &replica in ids {
            let (from, end) = (Offset(0), traffic.observe(replica));
            assert_eq!(end, self.model.borrow().partitions[&replica].end());
            let read = Read { replica, from, end, max_bytes: 20_000, whole_first_batch: true };
            traffic.consume(read, usize::MAX);
        }
        assert!(self.drain());
    }
}
