//! The rows of the recovery table in `docs/storage.md`, one at a time.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ringmq_io::sim::{Disk, Machine, Operation, Simulation};
use ringmq_io::{BLOCK, Io, Pool};
use ringmq_log::{Read, Unreadable, Urgency};
use ringmq_record::{Offset, ReplicaId, crc32c};
use ringmq_replica::{AppendError, Store};

use crate::support::{self, DIRECTORY, Journal, PATIENCE, POOL_BYTES, batch, files, tags};

const FIRST: ReplicaId = ReplicaId(2);
const SECOND: ReplicaId = ReplicaId(3);
const MANIFEST: &str = "/log/manifest";

/// A store whose batches have one record each, and a serial number made of replica and offset.
struct Node {
    simulation: Simulation,
    machine: Machine,
    running: Option<(Io, Store)>,
}

impl Node {
    fn new() -> Self {
        let simulation = Simulation::new(1);
        let machine = simulation.add_machine();
        machine.disk().create_directory(Path::new(DIRECTORY));
        let mut node = Self { simulation, machine, running: None };
        node.restart();
        node
    }

    /// With `count` batches in sealed segments, and stopped.
    fn stopped(count: i64) -> Self {
        let node = Self::new();
        node.append(FIRST, count);
        let log = node.store().log().clone();
        node.run(async move { log.stop().await });
        node.machine.cut_power();
        node
    }

    fn try_open(&mut self) -> Result<(), String> {
        self.machine.cut_power();
        let io = self.machine.boot(Pool::new(POOL_BYTES));
        let opening = support::open(io.clone(), support::config(), Journal::default());
        let opened = self.simulation.run(&io, PATIENCE, opening).unwrap();
        self.running = Some((io, opened.map_err(|error| error.to_string())?));
        Ok(())
    }

    fn restart(&mut self) {
        self.try_open().unwrap();
        self.store().start(FIRST);
        self.store().start(SECOND);
        self.idle();
    }

    /// Returns the refusal, and checks that it changed no file.
    fn refusal(&mut self) -> String {
        let before = files(self.disk(), "");
        let refusal = self.try_open().unwrap_err();
        assert_eq!(files(self.disk(), ""), before);
        refusal
    }

    fn disk(&self) -> &Disk {
        self.machine.disk()
    }

    fn store(&self) -> &Store {
        &self.running.as_ref().unwrap().1
    }

    fn run<T: 'static>(&self, task: impl Future<Output = T> + 'static) -> T {
        self.simulation.run(&self.running.as_ref().unwrap().0, PATIENCE, task).unwrap()
    }

    fn idle(&self) {
        self.simulation.run_for(Duration::from_secs(2));
    }

    fn end(&self, id: ReplicaId) -> i64 {
        self.store().status(id).unwrap().end.0
    }

    fn try_append(&self, id: ReplicaId) -> Result<(), AppendError> {
        let batch = batch(id.0 * 1000 + self.end(id) as u64, 2000, &[0], None);
        self.run(self.store().append(id, batch, Urgency::Sync)?.1)
    }

    /// Each in a write of its own.
    fn append(&self, id: ReplicaId, count: i64) {
        (0..count).for_each(|_| self.try_append(id).unwrap());
    }

    /// The offsets that one fetch gives.
    fn fetch(&self, replica: ReplicaId, from: i64) -> Result<Vec<i64>, Unreadable> {
        let (from, end) = (Offset(from), Offset(self.end(replica)));
        let read = Read { replica, from, end, max_bytes: 32 << 10, whole_first_batch: true };
        let log = self.store().log().clone();
        let bytes = self.run(async move { log.read(read).await })?.parts.concat();
        Ok(tags(&bytes).map(|(_, serial)| (serial - replica.0 * 1000) as i64).collect())
    }

    /// The offsets that give an error; all others must give their batch.
    fn unreadable(&self, id: ReplicaId) -> Vec<i64> {
        let fails = |&from: &i64| {
            let consecutive = |found: Vec<i64>| {
                assert!(!found.is_empty() && found.iter().zip(from..).all(|(a, b)| *a == b));
            };
            self.fetch(id, from).map(consecutive).is_err()
        };
        (0..self.end(id)).filter(fails).collect()
    }

    /// The segment and position of a batch.
    fn find(&self, id: ReplicaId, offset: u64) -> (PathBuf, usize) {
        let search = |path: PathBuf| {
            let (at, _) =
                tags(&self.disk().read(&path)).find(|tag| tag.1 == id.0 * 1000 + offset)?;
            Some((path, at))
        };
        files(self.disk(), ".segment").into_iter().find_map(search).unwrap()
    }

    fn zero(&self, id: ReplicaId, offset: u64) {
        let (path, at) = self.find(id, offset);
        self.disk().zero_block(&path, at);
    }

    fn reported(&self, words: &str) -> bool {
        self.store().log().faults().iter().any(|fault| fault.contains(words))
    }
}

#[test]
fn a_missing_manifest_is_refused() {
    let mut node = Node::stopped(3);
    node.disk().delete(Path::new(MANIFEST));
    assert!(node.refusal().contains("manifest\" is damaged: it is missing"));
}

#[test]
fn one_bad_copy_is_reported_and_rewritten() {
    for suffix in ["manifest", ".checkpoint"] {
        for position in [20, BLOCK + 20] {
            let mut node = Node::stopped(3);
            node.disk().flip_bit(&files(node.disk(), suffix)[0], position, 0);
            node.restart();
            assert!(node.reported("one of its two copies"));
            node.restart();
            assert!(node.store().log().faults().is_empty(), "{suffix} is still bad");
            assert_eq!((node.end(FIRST), node.unreadable(FIRST)), (3, vec![]));
        }
    }
}

#[test]
fn two_bad_copies_are_refused() {
    for suffix in ["manifest", ".checkpoint"] {
        let mut node = Node::stopped(3);
        let path = &files(node.disk(), suffix)[0];
        node.disk().flip_bit(path, 20, 0);
        node.disk().flip_bit(path, BLOCK + 20, 0);
        assert!(node.refusal().contains(&format!("{path:?} is damaged: both")));
    }
}

#[test]
fn a_missing_checkpoint_is_refused() {
    let mut node = Node::stopped(3);
    let path = &files(node.disk(), ".checkpoint")[0];
    node.disk().delete(path);
    assert!(node.refusal().contains(path.to_str().unwrap()));
}

#[test]
fn a_newer_format_is_refused() {
    let mut node = Node::stopped(3);
    let mut half = node.disk().read(Path::new(MANIFEST))[..BLOCK].to_vec();
    half[8] = 9;
    let length = u32::from_le_bytes(half[12..16].try_into().unwrap()) as usize;
    let checksum = crc32c(&half[4..16 + length]);
    half[..4].copy_from_slice(&checksum.to_le_bytes());
    node.disk().create(Path::new(MANIFEST), &half.repeat(2));
    assert!(node.refusal().contains("format version 9, and this build reads up to 1"));
}

#[test]
fn unlisted_files_are_deleted_only_if_they_are_ours() {
    let mut node = Node::stopped(3);
    for name in ["777.segment", "777.index", "777.directory", "777.checkpoint", "777.notes"] {
        node.disk().create(Path::new(&format!("/log/0000000{name}")), b"left over");
    }
    node.restart();
    let mut left = node.disk().list(Path::new(DIRECTORY));
    left.retain(|name| name.contains("777"));
    assert_eq!(left, ["0000000777.notes"]);
}

#[test]
fn a_sealed_segment_is_checked_only_when_it_is_read() {
    let mut node = Node::stopped(40);
    node.zero(FIRST, 3);
    node.restart();
    assert!(node.store().log().faults().is_empty());
    assert_eq!(node.fetch(FIRST, 0), Ok(vec![0, 1, 2]));
    assert_eq!((node.end(FIRST), node.unreadable(FIRST)), (40, vec![3]));
    assert!(node.reported("offsets 3 to 3"));
}

#[test]
fn bad_bytes_that_nothing_vouches_for_are_a_torn_tail() {
    let mut node = Node::new();
    node.append(FIRST, 3);
    node.machine.cut_power();
    node.zero(FIRST, 2);
    node.restart();
    assert!(node.store().log().faults().is_empty());
    assert_eq!((node.end(FIRST), node.unreadable(FIRST)), (2, vec![]));
}

#[test]
fn bad_bytes_that_a_marker_vouches_for_are_damage() {
    let mut node = Node::new();
    node.append(FIRST, 3);
    node.idle();
    node.zero(FIRST, 2);
    node.restart();
    assert!(node.reported("replica 2, offsets 2 to 2"));
    assert_eq!((node.end(FIRST), node.unreadable(FIRST)), (3, vec![2]));
}

#[test]
fn damage_to_an_entry_and_its_echo_leaves_a_gap_or_a_shorter_log() {
    for (later, end, unreadable) in [(2, 4, vec![1]), (0, 1, vec![])] {
        let mut node = Node::new();
        node.append(FIRST, 2);
        node.append(SECOND, 2);
        node.append(FIRST, later);
        node.idle();
        node.zero(FIRST, 1);
        node.zero(SECOND, 0);
        node.restart();
        assert!(node.reported("is damaged at bytes"));
        assert_eq!(node.end(FIRST), end);
        node.append(FIRST, 1);
        node.restart();
        assert_eq!((node.end(FIRST), node.unreadable(FIRST)), (end + 1, unreadable));
        assert_eq!((node.end(SECOND), node.unreadable(SECOND)), (2, vec![0]));
    }
}

#[test]
fn an_unsealed_segment_that_is_short_or_missing_is_reported() {
    for (deleted, end) in [(false, 5), (true, 3)] {
        let mut node = Node::stopped(3);
        node.restart();
        node.append(FIRST, 4);
        node.idle();
        let (path, at) = node.find(FIRST, 5);
        if deleted {
            node.disk().delete(&path)
        } else {
            node.disk().truncate(&path, at)
        }
        node.restart();
        assert!(node.reported(&format!("{path:?} is damaged")));
        assert_eq!(node.end(FIRST), end);
        node.append(FIRST, 1);
        node.restart();
        assert_eq!((node.end(FIRST), node.unreadable(FIRST)), (end + 1, vec![]));
    }
}

#[test]
fn an_unreadable_segment_is_not_taken_for_a_torn_tail() {
    let mut node = Node::new();
    node.append(FIRST, 3);
    let mut refused_segment = false;
    for _ in 0..200 {
        node.disk().set_faults(|it| (it.error_rate, it.failing) = (0.6, Some(Operation::Read)));
        refused_segment |= node.try_open().is_err_and(|error| error.contains(".segment"));
    }
    assert!(refused_segment);
    node.disk().set_faults(|faults| faults.error_rate = 0.0);
    node.restart();
    assert_eq!((node.end(FIRST), node.unreadable(FIRST)), (3, vec![]));
}

#[test]
fn a_segment_without_entries_is_reused() {
    let mut node = Node::stopped(3);
    let counts = [(); 5].map(|()| {
        node.try_open().unwrap();
        node.idle();
        files(node.disk(), ".segment").len()
    });
    assert_eq!(counts, [counts[0]; 5]);
}

#[test]
fn all_indexes_and_directories_can_be_deleted() {
    let mut node = Node::stopped(100);
    for path in [files(node.disk(), ".index"), files(node.disk(), ".directory")].concat() {
        node.disk().delete(&path);
    }
    node.restart();
    assert_eq!((node.end(FIRST), node.unreadable(FIRST)), (100, vec![]));
    let log = node.store().log().clone();
    assert!(node.run(async move { log.check_indexes().await }).is_empty());
}

#[test]
fn a_replica_that_is_not_started_is_kept() {
    let mut node = Node::stopped(3);
    node.try_open().unwrap();
    assert!(node.store().replicas().contains(&FIRST));
    node.store().start(SECOND);
    node.append(SECOND, 300);
    node.restart();
    assert_eq!((node.end(FIRST), node.unreadable(FIRST)), (3, vec![]));
}

#[test]
fn a_full_disk_refuses_appends_but_starts_and_reads() {
    let mut node = Node::new();
    node.append(FIRST, 30);
    node.idle();
    let used = node.disk().used();
    node.disk().set_faults(|faults| faults.capacity = used);
    node.restart();
    assert_eq!(node.try_append(FIRST), Err(AppendError::DiskFull));
    assert_eq!((node.end(FIRST), node.unreadable(FIRST)), (30, vec![]));
    node.disk().set_faults(|faults| faults.capacity = 2 * used);
    node.idle();
    assert_eq!(node.try_append(FIRST), Ok(()));
}

#[test]
fn a_failed_write_or_sync_halts_without_an_acknowledgement() {
    for operation in [Operation::Write, Operation::Sync] {
        let node = Node::new();
        node.disk().set_faults(|it| (it.error_rate, it.failing) = (1.0, Some(operation)));
        let (io, store) = node.running.as_ref().unwrap();
        let (_, answer) = store.append(FIRST, batch(0, 0, &[0], None), Urgency::Sync).unwrap();
        assert_eq!(node.simulation.run(io, PATIENCE, answer), None);
        assert!(node.machine.halt_reason().unwrap().contains("/log/"));
    }
}

#[test]
fn the_next_fetch_of_a_backlog_is_read_ahead() {
    let mut node = Node::stopped(60);
    node.restart();
    let next = node.fetch(FIRST, 0).unwrap().len() as i64;
    node.idle();
    let before = node.simulation.now();
    assert_eq!(node.fetch(FIRST, next).unwrap()[0], next);
    assert_eq!(node.simulation.now(), before, "the fetch waited for the disk");
}
