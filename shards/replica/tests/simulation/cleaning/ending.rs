//! What must come true once the faults end.

use std::collections::BTreeSet;
use std::time::Duration;

use ringmq_record::{Offset, ReplicaId};
use ringmq_replica::Policy;

use super::clients::Contents;
use super::model::ENTRY_BYTES;
use super::world::{World, millis, whole};
use crate::support::PATIENCE;

/// Longer than every retention time and lag, with the clock skew of producers.
const SETTLING_TIME: Duration = Duration::from_secs(100);
/// The cleaner leaves alone what it could not read for this long.
const UNREADABLE_PAUSE: Duration = Duration::from_secs(600);
/// A segment's index, and the padding of its writes.
const SEGMENT_OVERHEAD: u64 = 36 << 10;
/// The reserve, the manifest, checkpoints and directory files.
const LOG_OVERHEAD: u64 = 160 << 10;

impl World {
    fn recover(&mut self) {
        self.heal();
        // Errors that were met already can still halt the process.
        self.simulation.run_for(Duration::from_secs(2));
        self.ensure_running();
    }

    /// Fills the disk to its last byte. Only trims, or only retention, must get the log going again.
    pub fn escape_full_disk(&mut self) {
        self.recover();
        self.simulation.run_for(Duration::from_secs(6));
        self.add_replica();
        let bulk = *self.replicas().last().unwrap();
        self.set_policy(bulk, Policy::default());
        let (clients, segment_bytes) = (self.clients(), self.config.log.segment_bytes);
        while clients.store.status(bulk).unwrap().bytes < 4 * segment_bytes as u64 {
            assert!(clients.append(bulk, 1000, segment_bytes / 16, &mut self.random));
            self.simulation.run_for(Duration::from_millis(20));
        }
        self.leave_room(0);
        let mut appends = 0..10_000;
        while clients.append(bulk, 1000, segment_bytes / 16, &mut self.random) {
            self.simulation.run_for(Duration::from_millis(20));
            self.leave_room(0);
            assert!(appends.next().is_some(), "a full disk takes appends for ever");
        }
        // A start has no open segment, and so no room for a trim.
        if self.random.bool() {
            self.crash();
            self.ensure_running();
            self.leave_room(0);
        }
        let by_trim = self.random.bool();
        if !by_trim {
            let retention = Some(millis(&mut self.random, 1..5000));
            self.set_policy(bulk, Policy { retention, ..Policy::default() });
        }
        for round in 0..120 {
            if by_trim {
                self.clients().trim(bulk, Offset(i64::MAX));
            }
            if round < 4 && self.random.bool() {
                self.run_steps(150);
                self.crash();
                self.ensure_running();
            }
            self.simulation.run_for(Duration::from_millis(500));
        }
        let clients = self.clients();
        let log = clients.store.log();
        assert!(!log.is_starved(), "the log is stuck on a full disk: {:#?}", log.faults());
        assert!(clients.append(bulk, 1000, 100, &mut self.random));
        self.count("escapes from a full disk", 1);
        self.count("trims without an entry", log.stored_start(bulk).is_some().into());
    }

    pub fn settle_and_verify(&mut self) {
        self.recover();
        let clients = self.clients();
        clients.cleaner.set_tight(self.random.bool());
        self.simulation.run_for(SETTLING_TIME);
        if self.had_errors || self.lost_indexes {
            self.simulation.run_for(UNREADABLE_PAUSE);
        }
        assert_eq!(self.model.borrow().unanswered, 0, "requests are stuck on a sound disk");
        let live_bytes = self.replicas().into_iter().map(|id| self.verify(id)).sum();
        if !self.was_damaged {
            let work = || (clients.store.log().revision(), clients.store.log().copied_bytes());
            let before = work();
            self.simulation.run_for(Duration::from_secs(30));
            assert_eq!(work(), before, "the cleaner never rests: {:?}", clients.cleaner.activity());
        }
        // A file that an I/O error kept from being deleted goes at the next start.
        if !self.was_damaged && !self.had_errors {
            self.verify_space(live_bytes);
        }
        self.crash();
        self.ensure_running();
        self.simulation.run_for(Duration::from_secs(20));
        let live_bytes = self.replicas().into_iter().map(|id| self.verify(id)).sum();
        if !self.was_damaged {
            self.verify_space(live_bytes);
        }
        self.take_reports();
    }

    /// Checks that a replica holds no more than its policy keeps, and returns its bytes.
    fn verify(&self, id: ReplicaId) -> u64 {
        let clients = self.clients();
        clients.retry(id);
        let offsets = clients.observe(id).unwrap();
        let reading = clients.clone().consume(whole(id, offsets.end), usize::MAX);
        let Contents { records, bytes } =
            self.simulation.run(&clients.io, PATIENCE, reading).unwrap();
        let model = self.model.borrow();
        let partition = &model.partitions[&id];
        let Policy { retention, retention_bytes, compaction } = partition.policy;
        assert!(retention.is_none() || offsets.is_empty(), "{offsets:?} of {id} never expire");
        let sent = partition.batches.iter().filter(|(at, _)| at.end > offsets.start);
        if let Some((limit, largest)) =
            retention_bytes.zip(sent.map(|(_, it)| it.bytes().len()).max())
        {
            assert!(bytes <= limit + largest as u64 + ENTRY_BYTES, "{id} keeps {bytes} of {limit}");
        }
        if compaction.is_some() && !self.lacks_memory && partition.harmed.is_empty() {
            let mut keys = BTreeSet::new();
            for record in records.iter().filter(|record| record.key.is_some()) {
                assert!(keys.insert(&record.key), "{} of {id} is its key's second", record.offset);
                assert!(record.value.is_some(), "tombstone {} of {id} stays", record.offset);
            }
        }
        let stored = self.simulation.run(&clients.io, PATIENCE, {
            let log = clients.store.log().clone();
            async move { log.measure(id, offsets, u64::MAX).await }
        });
        stored.unwrap().unwrap().1
    }

    fn verify_space(&self, live_bytes: u64) {
        let (disk, config) = (self.machine.disk(), self.config.log);
        let segments = self.clients().store.log().segments().len() as u64;
        // The open segment and the next are allocated whole.
        let fixed = 2 * config.segment_bytes as u64 + LOG_OVERHEAD + segments * SEGMENT_OVERHEAD;
        let directories = BTreeSet::from([&self.directories.data, &self.directories.indexes]);
        let files: Vec<_> = directories.into_iter().flat_map(|path| disk.list(path)).collect();
        let used = disk.used();
        assert!(used <= 3 * live_bytes + fixed, "{live_bytes} live bytes take {used}: {files:?}");
        assert!(files.len() as u64 <= 2 * segments + 24, "too many files: {files:?}");
        // Smaller segments are never small enough to be joined.
        if config.segment_bytes >= 512 << 10 && config.max_entries_per_segment >= 4096 {
            assert!(segments <= 32 + live_bytes / (8 << 10), "too many segments: {files:?}");
        }
    }
}
