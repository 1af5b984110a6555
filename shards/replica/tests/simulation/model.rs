//! What the store should hold, as plain lists, and what it has promised to keep.

use std::collections::{BTreeMap, BTreeSet};

use ringmq_log::{Batches, Read, Unreadable};
use ringmq_record::{CheckedBatch, Offset, ReplicaId, Term, Timestamp, place};
use ringmq_replica::Store;

/// How often each rare thing happened.
pub type Counts = BTreeMap<&'static str, u64>;

pub struct Stored {
    pub serial: u64,
    pub batch: CheckedBatch,
    pub first: Offset,
    pub end: Offset,
    /// Unknown until it is read, if it was appended during an election.
    pub term: Option<Term>,
}

#[derive(Default)]
pub struct Producer {
    /// Every batch that it has made, with its serial number.
    pub made: Vec<(u64, CheckedBatch)>,
    /// Where the first of those are; the rest were refused or lost, and are sent again.
    pub stored: Vec<Offset>,
}

#[derive(Default)]
pub struct Partition {
    pub batches: Vec<Stored>,
    pub producers: [Producer; 2],
    /// All below this survives anything.
    pub durable: Offset,
    /// All below this survives unless the power is cut.
    pub written: Offset,
    /// The last term that was seen to begin.
    pub term: Term,
    /// The last term before this boot.
    pub earlier_term: Term,
}

impl Partition {
    pub fn end(&self) -> Offset {
        self.batches.last().map_or(Offset(0), |last| last.end)
    }

    /// The place of the batch that holds `offset`.
    pub fn holding(&self, offset: Offset) -> usize {
        self.batches.partition_point(|batch| batch.end <= offset)
    }

    /// Takes the end that recovery found, and says whether batches were lost.
    pub fn recover(&mut self, id: ReplicaId, end: Offset) -> bool {
        let (promised, accepted) = (self.durable.max(self.written), self.end());
        assert!(end >= promised, "promise broken: replica {id} ends at {end}, not {promised}");
        self.batches.truncate(self.holding(end));
        assert_eq!(self.end(), end, "replica {id} ends where no batch did");
        for producer in &mut self.producers {
            producer.stored.retain(|first| *first < end);
        }
        (self.durable, self.earlier_term) = (end, self.term);
        end < accepted
    }
}

#[derive(Default)]
pub struct Model {
    pub partitions: BTreeMap<ReplicaId, Partition>,
    pub commands: Vec<u64>,
    pub durable_commands: usize,
    /// The length of every batch ever made, by serial number.
    pub lengths: Vec<usize>,
    /// Batches that damage may have touched.
    pub harmed: BTreeSet<u64>,
    /// Whether an index or directory file may need rebuilding, which takes room.
    pub indexes_harmed: bool,
    /// Whether the disk now has a fault that may fail a read.
    pub reads_may_fail: bool,
    /// Rises when such a fault ends.
    pub fault_periods: u64,
    /// Requests of this boot that are not answered yet.
    pub unanswered: usize,
    pub counts: Counts,
}

impl Model {
    pub fn count(&mut self, what: &'static str, times: u64) {
        *self.counts.entry(what).or_default() += times;
    }

    /// Whether a request that began in `period` may have met a failing disk.
    fn is_excused(&self, period: u64) -> bool {
        self.reads_may_fail || self.fault_periods != period
    }

    /// Returns where the reader goes on.
    pub fn check_read(
        &mut self,
        store: &Store,
        read: Read,
        period: u64,
        outcome: Result<Batches, Unreadable>,
    ) -> Option<Offset> {
        let excused = self.is_excused(period);
        let partition = self.partitions.get_mut(&read.replica)?;
        let at = partition.holding(read.from);
        let Stored { serial, end, .. } = partition.batches[at];
        let found = match outcome {
            Ok(found) => found,
            Err(error) => {
                let harmed = self.harmed.contains(&serial);
                assert!(harmed || excused, "{read:?} failed: {:#?}", store.log().faults());
                assert_eq!(error, Unreadable(read.from));
                self.count(if harmed { "damaged reads" } else { "failed reads" }, 1);
                return Some(end);
            }
        };
        let bytes = found.parts.concat();
        assert_eq!(bytes.len(), found.bytes);
        let (mut rest, mut next, mut taken) = (&bytes[..], read.from, 0);
        for stored in &mut partition.batches[at..] {
            if rest.is_empty() {
                break;
            }
            let term = store.term_at(read.replica, stored.first).unwrap();
            assert_eq!(*stored.term.get_or_insert(term), term, "the term of {}", stored.first);
            let mut expected = stored.batch.bytes().to_vec();
            place(&mut expected, stored.first, term);
            let Some(after) = rest.strip_prefix(&expected[..]) else {
                panic!("{read:?} gave wrong bytes at offset {}", stored.first)
            };
            (rest, next, taken) = (after, stored.end, taken + 1);
        }
        assert!(rest.is_empty() && next <= read.end, "{read:?} gave too much");
        assert_eq!(found.next, next);
        assert!(found.bytes <= read.max_bytes || taken == 1 && read.whole_first_batch, "{read:?}");
        let fits = partition.batches[at].batch.bytes().len() <= read.max_bytes;
        assert!(taken > 0 || !fits && !read.whole_first_batch, "{read:?} gave nothing");
        self.count("batches read", taken);
        (taken > 0).then_some(next)
    }

    /// Checks a search by time among the batches with offsets in `range`.
    pub fn check_search<T: PartialEq + std::fmt::Debug>(
        &mut self,
        id: ReplicaId,
        range: std::ops::Range<Offset>,
        period: u64,
        outcome: Result<T, Unreadable>,
        expected: impl FnOnce(&[Stored]) -> T,
    ) {
        let Some(partition) = self.partitions.get(&id) else { return };
        let batches =
            &partition.batches[partition.holding(range.start)..partition.holding(range.end)];
        match outcome {
            Ok(found) => assert_eq!(found, expected(batches), "replica {id}, {range:?}"),
            Err(error) => {
                let serial = partition.batches[partition.holding(error.0)].serial;
                assert!(self.harmed.contains(&serial) || self.is_excused(period), "{error}");
            }
        }
        self.count("time lookups", 1);
    }
}

impl Stored {
    pub fn max_time(&self) -> Timestamp {
        self.batch.max_timestamp()
    }
}
