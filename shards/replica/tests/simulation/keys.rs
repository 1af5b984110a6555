//! Searches by key against a list of every record, across crashes and lost or damaged key files.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ringmq_io::sim::{Machine, Simulation};
use ringmq_io::sync::Budget;
use ringmq_io::{Io, Pool};
use ringmq_log::{Read, Urgency};
use ringmq_record::{
    BatchBuilder, CheckedBatch, Codec, Offset, Record, ReplicaId, Rules, Timestamp, records,
};
use ringmq_replica::{
    Cleaner, CleanerConfig, CompactionPolicy, KeyError, KeyIndexing, KeySearch, Policy, Store,
};

use crate::support::{DIRECTORY, Journal, PATIENCE, POOL_BYTES, config, files, open};

const REPLICAS: [ReplicaId; 3] = [ReplicaId(2), ReplicaId(3), ReplicaId(7)];
const ALL_TIME: RangeInclusive<Timestamp> = Timestamp(i64::MIN)..=Timestamp(i64::MAX);
const CODECS: [Codec; 5] = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];
const ANSWER_BYTES: usize = 64 << 20;

type Answer = Vec<(ReplicaId, Record)>;

struct Node {
    simulation: Simulation,
    machine: Machine,
    io: Io,
    store: Store,
    decoder: Budget,
    random: fastrand::Rng,
    indexed: BTreeMap<ReplicaId, bool>,
    /// Every record that was appended.
    model: BTreeMap<ReplicaId, Vec<Record>>,
    clock: i64,
}

fn boot(simulation: &Simulation, machine: &Machine) -> (Io, Store) {
    let io = machine.boot(Pool::new(POOL_BYTES));
    let opened = simulation.run(&io, PATIENCE, open(io.clone(), config(), Journal::default()));
    (io, opened.unwrap().unwrap())
}

fn key(number: u32) -> Bytes {
    match number {
        0 => Bytes::new(),
        // These differ only beyond what the index hashes.
        1 | 2 => [vec![b'k'; 5000], vec![number as u8]].concat().into(),
        _ => format!("key-{number}").into(),
    }
}

impl Node {
    fn new(seed: u64) -> Self {
        println!("seed {seed}");
        let simulation = Simulation::new(seed);
        let machine = simulation.add_machine();
        machine.disk().create_directory(Path::new(DIRECTORY));
        let (io, store) = boot(&simulation, &machine);
        let mut node = Self {
            simulation,
            machine,
            io,
            store,
            decoder: Budget::new(1),
            random: fastrand::Rng::with_seed(seed),
            indexed: REPLICAS.map(|replica| (replica, true)).into(),
            model: REPLICAS.map(|replica| (replica, Vec::new())).into(),
            clock: 1000,
        };
        node.start_replicas();
        node
    }

    fn run<T: 'static>(&self, task: impl Future<Output = T> + 'static) -> T {
        self.simulation.run(&self.io, PATIENCE, task).expect("the node is stuck or has halted")
    }

    fn start_replicas(&mut self) {
        for (replica, enabled) in self.indexed.clone() {
            self.store.start(replica);
            self.set_indexed(replica, enabled);
            self.run(self.store.settled(replica)).unwrap();
        }
    }

    fn set_indexed(&mut self, replica: ReplicaId, enabled: bool) {
        self.indexed.insert(replica, enabled);
        self.store.index_keys(replica, KeyIndexing { enabled, compacted: false }, &self.decoder);
    }

    fn restart(&mut self, meanwhile: impl FnOnce(&mut Self)) {
        if self.random.bool() {
            self.machine.kill()
        } else {
            self.machine.cut_power()
        }
        meanwhile(self);
        (self.io, self.store) = boot(&self.simulation, &self.machine);
        self.start_replicas();
    }

    fn append(&mut self, replica: ReplicaId, codec: Codec, records: Vec<(Option<Bytes>, usize)>) {
        let (mut builder, mut added) = (BatchBuilder::new(codec), Vec::new());
        let end = self.store.status(replica).unwrap().end;
        for (at, (key, value_bytes)) in records.into_iter().enumerate() {
            self.clock += self.random.i64(0..3);
            let late = if self.random.u8(..20) == 0 { self.random.i64(0..1000) } else { 0 };
            let timestamp = Timestamp(self.clock - late);
            let value = Bytes::from(vec![self.random.u8(..); value_bytes]);
            builder.push(timestamp, key.as_deref(), Some(&value), &[]);
            let offset = end.after(at as u32);
            added.push(Record { offset, timestamp, key, value: Some(value), headers: Vec::new() });
        }
        let rules = Rules {
            max_batch_bytes: usize::MAX,
            max_decompressed_bytes: usize::MAX,
            now: Timestamp(0),
            log_append_time: false,
            timestamp_before_max_ms: i64::MAX,
            timestamp_after_max_ms: i64::MAX,
            require_keys: false,
            allow_zstd: true,
        };
        let batch = CheckedBatch::check(builder.finish(), &rules).unwrap();
        self.run(self.store.append(replica, batch, Urgency::Sync).unwrap().1).unwrap();
        self.model.get_mut(&replica).unwrap().extend(added);
    }

    /// Removes the first `percent` of what a replica holds.
    fn trim(&self, replica: ReplicaId, percent: i64) {
        let status = self.store.status(replica).unwrap();
        let start = Offset(status.start.0 + (status.end.0 - status.start.0) * percent / 100);
        self.run(self.store.trim(replica, start).unwrap()).unwrap();
    }

    fn random_key(&mut self) -> Bytes {
        key(match self.random.u8(..100) {
            0 => self.random.u32(0..3),
            1..40 => self.random.u32(3..5),
            _ => self.random.u32(5..400),
        })
    }

    fn write(&mut self, batches: usize) {
        for _ in 0..batches {
            let record = |_| {
                let key = Some(self.random_key()).filter(|_| self.random.u8(..10) > 0);
                (key, self.random.usize(..40))
            };
            let records: Vec<_> = (0..60).map(record).collect();
            let records = records[..self.random.usize(1..60)].to_vec();
            let replica = self.random.choice(self.model.keys().copied().collect::<Vec<_>>());
            let codec = self.random.choice(CODECS).unwrap();
            self.append(replica.unwrap(), codec, records);
        }
    }

    fn ask(
        &self,
        replicas: &[ReplicaId],
        search: &KeySearch,
        bytes: usize,
    ) -> Result<Answer, KeyError> {
        let (store, decoder) = (self.store.clone(), self.decoder.clone());
        let (replicas, search) = (replicas.to_vec(), search.clone());
        self.run(async move {
            let hits = store.find_key(&replicas, &search, &decoder).await?;
            let loaded = store.load_hits(&hits, bytes, &decoder).await?;
            let by_place =
                |(replica, record): (ReplicaId, Record)| ((replica, record.offset), record);
            let mut loaded: BTreeMap<_, _> = loaded.into_iter().map(by_place).collect();
            let mut take = |replica, offset| (replica, loaded.remove(&(replica, offset)).unwrap());
            Ok(hits.iter().map(|hit| take(hit.replica, hit.offset)).collect())
        })
    }

    /// Returns the number of records found.
    fn check(&self, replicas: &[ReplicaId], search: &KeySearch) -> usize {
        let mut expected = Answer::new();
        for replica in replicas {
            let start = self.store.status(*replica).unwrap().start;
            let matches = self.model[replica].iter().filter(|record| {
                record.key.as_ref() == Some(&search.key)
                    && search.times.contains(&record.timestamp)
                    && record.offset >= start
            });
            expected.extend(matches.map(|record| (*replica, record.clone())));
        }
        expected.sort_by_key(|(replica, record)| (record.timestamp, *replica, record.offset));
        expected.reverse();
        expected.truncate(search.limit);
        let answer = self.ask(replicas, search, ANSWER_BYTES).unwrap();
        let places = |answer: &Answer| {
            answer.iter().map(|(replica, record)| (replica.0, record.offset.0)).collect::<Vec<_>>()
        };
        assert_eq!(places(&answer), places(&expected));
        assert!(answer == expected);
        answer.len()
    }

    fn check_at_random(&mut self) -> usize {
        let mut replicas: Vec<_> = self.model.keys().copied().collect();
        self.random.shuffle(&mut replicas);
        replicas.truncate(self.random.usize(1..=REPLICAS.len()));
        let from = self.random.i64(0..self.clock);
        let some_time = Timestamp(from)..=Timestamp(self.random.i64(from..=self.clock));
        let times = if self.random.bool() { ALL_TIME } else { some_time };
        let limit = self.random.choice([1, 7, 300]).unwrap();
        let search = KeySearch { key: self.random_key(), times, limit };
        self.check(&replicas, &search)
    }

    fn key_files(&self) -> Vec<PathBuf> {
        let (disk, directory) = (self.machine.disk(), Path::new(DIRECTORY).join("keys"));
        if files(disk, "keys").is_empty() {
            return Vec::new();
        }
        disk.list(&directory).into_iter().map(|name| directory.join(name)).collect()
    }

    fn key_bytes(&self) -> usize {
        let tables =
            self.key_files().into_iter().filter(|path| path.extension() == Some("keys".as_ref()));
        tables.map(|path| self.machine.disk().read(&path).len()).sum()
    }

    fn harm_key_file(&mut self) {
        let paths = [self.key_files(), files(self.machine.disk(), "keys.secret")].concat();
        let Some(path) = self.random.choice(paths) else { return };
        let disk = self.machine.disk();
        let Some(at) = self.random.choice(0..disk.read(&path).len()) else { return };
        match self.random.u8(..4) {
            0 => disk.flip_bit(&path, at, self.random.u8(..8)),
            1 => disk.zero_block(&path, at),
            2 => disk.truncate(&path, at),
            _ => disk.delete(&path),
        }
    }

    fn is_indexed(&self) -> bool {
        self.indexed.iter().filter(|(_, enabled)| **enabled).all(|(&replica, _)| {
            let end = self.store.status(replica).unwrap().end;
            self.store.indexed_keys(replica).is_some_and(|covered| covered.end == end)
        })
    }

    fn await_index(&self) {
        assert!(self.simulation.run_until(PATIENCE, || self.is_indexed()), "the index lags");
    }

    fn compact(&self, replica: ReplicaId) {
        let second = Duration::from_secs(1);
        let config = CleanerConfig {
            check_interval: second,
            roll_after: second,
            bytes_per_second: 100 << 20,
            key_map_bytes: 256 << 10,
            sort_bytes: 64 << 10,
            max_inflated_bytes: 1 << 20,
            scrub: None,
        };
        let compaction = Some(CompactionPolicy {
            min_dirty_ratio: 0.0,
            max_lag: second,
            min_lag: Duration::ZERO,
            delete_retention: second,
            roll_after: second,
            roll_bytes: 1 << 30,
        });
        let policy = Policy { retention: None, retention_bytes: None, compaction };
        Cleaner::start(&self.store, config, |_| false).set_policy(replica, Rc::new(policy));
        self.store.index_keys(
            replica,
            KeyIndexing { enabled: true, compacted: true },
            &self.decoder,
        );
    }

    /// What a consumer would read.
    fn consume(&self, replica: ReplicaId) -> Vec<Record> {
        let (log, status) = (self.store.log().clone(), self.store.status(replica).unwrap());
        self.run(async move {
            let (mut all, mut from, end) = (Vec::new(), status.start, status.end);
            while from < end {
                let read = Read { replica, from, end, max_bytes: 0, whole_first_batch: true };
                let batches = log.read(read).await.unwrap();
                all.extend(
                    batches.parts.iter().flat_map(|batch| records(batch, usize::MAX).unwrap()),
                );
                from = batches.next;
            }
            all
        })
    }

    fn reads(&self) -> u64 {
        self.machine.disk().statistics().reads
    }
}

fn everything(number: u32) -> KeySearch {
    KeySearch { key: key(number), times: ALL_TIME, limit: 10_000 }
}

#[test]
fn answers_agree_with_the_model_whatever_happens_to_the_index() {
    let seeds = std::env::var("SIMULATION_SEED").map_or(0..12, |seed| {
        let seed = seed.parse().unwrap();
        seed..seed + 1
    });
    for seed in seeds {
        let (mut node, mut found) = (Node::new(seed), 0);
        for _ in 0..120 {
            let replica = node.random.choice(REPLICAS).unwrap();
            match node.random.u8(..20) {
                0..7 => node.write(5),
                7..12 => found += node.check_at_random(),
                12 => node.restart(|_| {}),
                13 => node.restart(Node::harm_key_file),
                14 => node.harm_key_file(),
                15 => node.set_indexed(replica, !node.indexed[&replica]),
                17 => node.trim(replica, node.random.clone().i64(1..=30)),
                16 => node.simulation.run_for(Duration::from_secs(40)),
                _ => node.simulation.run_for(Duration::from_micros(node.random.u64(..30_000))),
            }
        }
        node.await_index();
        found += (0..20).map(|_| node.check_at_random()).sum::<usize>();
        assert!(found > 100, "only {found} records were found");
        node.await_index();
    }
}

#[test]
fn the_index_spares_the_scan_and_survives_a_restart() {
    let mut node = Node::new(1);
    node.write(600);
    node.append(REPLICAS[1], Codec::None, vec![(Some(key(999)), 10)]);
    node.write(100);
    node.await_index();
    node.simulation.run_for(Duration::from_secs(5));
    assert!(node.key_files().len() <= 13, "{:?}", node.key_files());
    node.restart(|_| {});
    assert!(node.store.indexed_keys(REPLICAS[1]).unwrap().end > Offset(5000));
    node.await_index();
    let cost = |node: &Node| {
        let before = node.reads();
        assert_eq!(node.check(&REPLICAS, &everything(999)), 1);
        node.reads() - before
    };
    let indexed = cost(&node);
    REPLICAS.into_iter().for_each(|replica| node.set_indexed(replica, false));
    let scanned = cost(&node);
    assert!(indexed < 70 && scanned > 2 * indexed, "{indexed} reads against {scanned}");
    assert_eq!(node.store.log().faults(), [""; 0]);
}

#[test]
fn space_comes_back_without_further_writes() {
    let mut node = Node::new(2);
    node.write(500);
    node.await_index();
    node.simulation.run_for(Duration::from_secs(5));
    let full = node.key_bytes();
    node.store.delete(REPLICAS[0]);
    node.set_indexed(REPLICAS[1], false);
    node.simulation.run_for(Duration::from_secs(70));
    assert!((1..full / 2).contains(&node.key_bytes()), "{} of {full}", node.key_bytes());
    assert!(node.check(&REPLICAS[1..], &everything(3)) > 100);
    let third = node.key_bytes();
    node.trim(REPLICAS[2], 80);
    node.simulation.run_for(Duration::from_secs(70));
    assert!((1..third / 2).contains(&node.key_bytes()), "{} of {third}", node.key_bytes());
    assert!(node.check(&REPLICAS[2..], &everything(3)) > 10);
    node.set_indexed(REPLICAS[2], false);
    node.simulation.run_for(Duration::from_secs(1));
    assert_eq!(node.key_bytes(), 0);
}

#[test]
fn the_index_of_another_log_is_not_believed() {
    let (mut node, mut other) = (Node::new(3), Node::new(4));
    other.write(50);
    other.await_index();
    node.write(150);
    node.await_index();
    node.restart(|node| {
        for path in other.key_files() {
            node.machine.disk().create(&path, &other.machine.disk().read(&path));
        }
    });
    assert!(node.store.log().faults()[0].contains("another log"));
    assert!(node.check(&REPLICAS, &everything(3)) > 100);
    node.await_index();
}

#[test]
fn a_full_disk_only_pauses_the_index() {
    let mut node = Node::new(5);
    REPLICAS.into_iter().for_each(|replica| node.set_indexed(replica, false));
    node.write(100);
    node.simulation.run_for(Duration::from_secs(1));
    let (disk, capacity) = (node.machine.disk().clone(), node.machine.disk().faults().capacity);
    let used = disk.used();
    disk.set_faults(|faults| faults.capacity = used);
    REPLICAS.into_iter().for_each(|replica| node.set_indexed(replica, true));
    node.simulation.run_for(Duration::from_secs(30));
    assert!(!node.is_indexed());
    assert!(node.check(&REPLICAS, &everything(3)) > 100);
    disk.set_faults(|faults| faults.capacity = capacity);
    node.await_index();
    assert!(node.check(&REPLICAS, &everything(3)) > 100);
}

#[test]
fn a_damaged_batch_is_an_error_and_not_a_shorter_answer() {
    for enabled in [true, false] {
        let mut node = Node::new(6);
        node.set_indexed(REPLICAS[0], enabled);
        node.append(REPLICAS[0], Codec::None, vec![(Some(key(999)), 10)]);
        node.write(200);
        node.await_index();
        node.restart(|node| {
            let (disk, segment) = (node.machine.disk(), &files(node.machine.disk(), ".segment")[0]);
            let at = disk.read(segment).windows(7).position(|bytes| bytes == key(999));
            disk.flip_bit(segment, at.unwrap(), 0);
        });
        let outcome = node.ask(&REPLICAS, &everything(999), ANSWER_BYTES);
        assert!(matches!(outcome, Err(KeyError::Unreadable(_))), "{outcome:?}");
    }
}

#[test]
fn batches_that_inflate_hugely_are_searched_in_slices() {
    let mut node = Node::new(7);
    for codec in &CODECS[1..] {
        let mut records = vec![(Some(key(3)), 600 << 10), (None, 100 << 10), (Some(key(1)), 5)];
        records.extend((0..600).map(|number| (Some(key(4 + number % 2)), 100)));
        node.append(REPLICAS[0], *codec, records);
    }
    for _ in 0..2 {
        // Somebody else is inflating a batch for a while.
        let (decoder, io) = (node.decoder.clone(), node.io.clone());
        node.io.spawn(async move {
            let _turn = decoder.acquire(1).await;
            io.sleep(Duration::from_millis(50)).await;
        });
        let counts = [1, 2, 3, 4].map(|number| node.check(&REPLICAS, &everything(number)));
        assert_eq!(counts, [4, 0, 4, 1200]);
        node.await_index();
    }
    for bytes in [100 << 10, 1 << 20] {
        assert_eq!(node.ask(&REPLICAS, &everything(3), bytes), Err(KeyError::TooLarge(bytes)));
    }
}

#[test]
fn compaction_takes_its_records_out_of_the_answers_and_the_files() {
    let (mut node, replica) = (Node::new(8), REPLICAS[0]);
    node.model.retain(|id, _| *id == replica);
    for _ in 0..3 {
        node.write(400);
        node.await_index();
        let (full, end) = (node.key_bytes(), node.store.status(replica).unwrap().end);
        node.compact(replica);
        assert!(node.simulation.run_until(PATIENCE, || node.store.compacted_until(replica) == end));
        node.model.insert(replica, node.consume(replica));
        // First with stale rows, and then without.
        for _ in 0..2 {
            let counts = (1..60).map(|number| node.check(&[replica], &everything(number)));
            assert_eq!(counts.max(), Some(1));
            node.simulation.run_for(Duration::from_secs(70));
        }
        assert!(node.key_bytes() < full / 2, "{} of {full}", node.key_bytes());
        node.restart(|_| {});
    }
}
