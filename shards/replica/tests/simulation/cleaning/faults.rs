//! What goes wrong, with crashes aimed at the cleaner's jobs.

use std::time::Duration;

use ringmq_io::sim::{Faults, Operation};
use ringmq_replica::Activity;

use super::world::World;
use crate::support::PATIENCE;

type IsAtWork = fn(Activity) -> bool;

/// Each job, what a crash in it is counted as, and about how many steps it can take.
const JOBS: [(IsAtWork, &str, usize); 5] = [
    (|now| now.is_retiring, "crashes in retirements", 60),
    (|now| now.is_rewriting, "crashes in rewrites", 250),
    (|now| now.is_joining, "crashes in joins", 400),
    (|now| now.is_sorting, "crashes in sorts", 400),
    (|now| now.is_compacting, "crashes in compactions", 400),
];

/// Each seed leaves some kinds of fault out, so that they do not hide what others would show.
#[derive(Clone, Copy)]
pub struct Menu {
    pub crashes: bool,
    pub errors: bool,
    pub full_disk: bool,
    pub lost_indexes: bool,
    pub damage: bool,
}

impl World {
    pub fn misfortune(&mut self, menu: Menu) {
        if !self.machine.is_running() {
            return;
        }
        match self.random.u16(..1000) {
            0..100 if menu.crashes && self.clients().cleaner.activity().is_joining => {
                self.run_steps(400);
                self.crash();
            }
            0..4 if menu.crashes => self.crash(),
            4..6 if menu.crashes => self.stop(),
            6..30 if menu.crashes => {
                self.await_job();
                self.crash();
            }
            // The next requests race with the job.
            30..60 => self.await_job(),
            60..66 if menu.errors => {
                self.await_job();
                let rate = self.random.choice([0.003, 0.03, 0.3]).unwrap();
                let failing = [None, None, Some(Operation::Read), Some(Operation::Rename)];
                let failing = self.random.choice(failing).unwrap();
                self.set_faults(|faults| (faults.error_rate, faults.failing) = (rate, failing));
            }
            66..72 if menu.full_disk => {
                let room = self.random.usize(..2 * self.config.log.segment_bytes);
                let room = room >> self.random.u8(..8);
                self.leave_room(room as u64);
            }
            72..80 if menu.lost_indexes => self.lose_indexes(),
            80..85 if menu.damage => self.damage(),
            85..115 => self.heal(),
            _ => {}
        }
    }

    /// Runs to some step of one of the cleaner's jobs, if one comes soon.
    fn await_job(&mut self) {
        let (is_at_work, _, steps) = self.random.choice(JOBS).unwrap();
        let cleaner = self.clients().cleaner;
        let began =
            self.simulation.run_until(Duration::from_secs(1), || is_at_work(cleaner.activity()));
        if began {
            self.run_steps(steps);
        }
    }

    pub fn crash(&mut self) {
        if let Some(clients) = self.clients.as_ref().filter(|_| self.machine.is_running()) {
            for (is_at_work, name, _) in JOBS {
                self.count(name, is_at_work(clients.cleaner.activity()).into());
            }
            // The policies allowed what they did until this moment.
            self.replicas().into_iter().for_each(|id| _ = clients.observe(id));
        }
        if self.random.u8(..3) == 0 { self.machine.kill() } else { self.machine.cut_power() }
    }

    fn stop(&mut self) {
        let clients = self.clients();
        let log = clients.store.log().clone();
        let stopped = self.simulation.run(&clients.io, PATIENCE, async move { log.stop().await });
        assert!(stopped.is_some() || !self.machine.is_running(), "stopping is stuck");
        self.count("clean stops", stopped.is_some().into());
        self.crash();
    }

    pub fn leave_room(&mut self, bytes: u64) {
        let capacity = self.machine.disk().used() + bytes;
        self.set_faults(|faults| faults.capacity = capacity);
    }

    pub fn heal(&mut self) {
        let Faults { error_rate, capacity, .. } = Faults::default();
        self.set_faults(|faults| (faults.error_rate, faults.capacity) = (error_rate, capacity));
    }

    pub fn disk_has_errors(&self) -> bool {
        self.machine.disk().faults().error_rate > 0.0
    }

    fn set_faults(&mut self, change: impl FnOnce(&mut Faults)) {
        self.machine.disk().set_faults(change);
        let is_full = self.machine.disk().faults().capacity < Faults::default().capacity;
        self.was_full |= is_full;
        self.had_errors |= self.disk_has_errors();
        let mut model = self.model.borrow_mut();
        if model.reads_may_fail {
            model.troubled_until = model.event();
        }
        // Rebuilding an index needs room, and a read error is taken for a bad index.
        model.reads_may_fail =
            self.disk_has_errors() || is_full && (self.lost_indexes || self.had_errors);
    }

    /// One under the running node, or all of a stopped one.
    fn lose_indexes(&mut self) {
        let loses_all = self.random.u8(..3) == 0;
        if loses_all {
            self.crash();
        }
        let (disk, directory) = (self.machine.disk(), &self.directories.indexes);
        let mut names = disk.list(directory);
        names.retain(|name| name.ends_with(".index") || name.ends_with(".directory"));
        self.random.shuffle(&mut names);
        for name in names.iter().take(if loses_all { usize::MAX } else { 1 }) {
            disk.delete(&directory.join(name));
        }
        self.lost_indexes = true;
        // A read in progress may be rebuilding this very file, and need not do so for ever.
        self.model.borrow_mut().reads_may_fail = true;
        self.set_faults(|_| {});
    }

    /// Flips a bit in one batch of a sealed segment.
    fn damage(&mut self) {
        let clients = self.clients();
        let log = clients.store.log().clone();
        let sealed: Vec<_> = log.segments().into_iter().filter(|segment| segment.sealed).collect();
        let Some(segment) = self.random.choice(sealed) else { return };
        self.was_damaged = true;
        let scanning = async move { log.scan_segment(segment.number).await };
        let Some(Ok(scan)) = self.simulation.run(&clients.io, PATIENCE, scanning) else { return };
        let Some(entry) = self.random.choice(scan.entries).filter(|entry| entry.intact) else {
            return;
        };
        let is_listed = clients.store.log().segments().iter().any(|it| it.number == segment.number);
        if let Some(extent) = entry.header.body.extent().filter(|_| is_listed)
            && let Some(partition) =
                self.model.borrow_mut().partitions.get_mut(&entry.header.replica)
        {
            let last = entry.location.position + entry.location.length - 1;
            self.machine.disk().flip_bit(&segment.path, last as usize, self.random.u8(..8));
            partition.harmed.push(extent.first..extent.end);
        }
    }
}
