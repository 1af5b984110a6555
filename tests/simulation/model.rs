//! What has been promised and seen, and the checks that nothing contradicts it.

use std::collections::{BTreeMap, BTreeSet};

use ringmq_record::{Offset, ProducerId, RaftIndex, ReplicaId, Term, Timestamp};
use ringmq_replica::Status;

use crate::holding::Fate;
use crate::queues::Jobs;
use crate::transactions::Deal;

/// Each record's value is a number that no other has.
pub type Serial = u64;
pub type Counts = BTreeMap<&'static str, u64>;

#[derive(Default)]
pub struct Partition {
    pub topic: &'static str,
    pub index: i32,
    pub is_compacted: bool,
    /// The records that were acknowledged with `acks=all`, or read.
    pub records: BTreeMap<Offset, Serial>,
    offsets: BTreeMap<Serial, Offset>,
    /// Sent once, and told that they were not appended.
    refused: BTreeSet<Serial>,
    /// The end must never again be said to be below this.
    pub end: Offset,
    /// The start may be up to here.
    pub trimmed_to: Offset,
    leaders: BTreeMap<Term, ReplicaId>,
    applied: BTreeMap<RaftIndex, (Term, Offset)>,
    /// A promotion takes the entries that only the master had. Those were read, or not for `acks=all`.
    pub is_forced: bool,
}

impl Partition {
    pub fn new(topic: &'static str, index: i32) -> Self {
        Self { topic, index, is_compacted: topic == "compacted", ..Self::default() }
    }

    pub fn name(&self) -> String {
        format!("{}/{}", self.topic, self.index)
    }

    pub fn holds(&mut self, offset: Offset, serial: Serial) {
        let known = *self.records.entry(offset).or_insert(serial);
        assert_eq!(known, serial, "promise broken: two records at {offset} of {}", self.name());
        let known = *self.offsets.entry(serial).or_insert(offset);
        assert_eq!(known, offset, "promise broken: record {serial} is twice in {}", self.name());
        assert!(
            !self.refused.contains(&serial),
            "promise broken: refused record {serial} is there"
        );
        self.end = self.end.max(offset.after(1));
    }

    pub fn refuses(&mut self, serial: Serial) {
        assert!(
            !self.offsets.contains_key(&serial),
            "promise broken: record {serial} is there, and refused"
        );
        self.refused.insert(serial);
    }

    /// Raft's own promises, for a replica that has applied up to `index`.
    pub fn observe(&mut self, replica: ReplicaId, index: RaftIndex, status: Status) {
        if status.is_elected {
            let leader = *self.leaders.entry(status.term).or_insert(replica);
            assert_eq!(
                leader,
                replica,
                "promise broken: two lead {} in term {}",
                self.name(),
                status.term
            );
        }
        assert!(
            status.start <= self.trimmed_to,
            "promise broken: {} starts at {}",
            self.name(),
            status.start
        );
        // One that is behind takes its leader's start for its end.
        if !self.is_forced && status.end > status.start {
            let known = *self.applied.entry(index).or_insert((status.term, status.end));
            assert_eq!(
                known,
                (status.term, status.end),
                "promise broken: entry {index} of {} differs",
                self.name()
            );
        }
    }
}

#[derive(Default)]
pub struct Model {
    pub jobs: Jobs,
    pub partitions: Vec<Partition>,
    pub producer_ids: BTreeSet<ProducerId>,
    /// Whether each of the other topics was last acknowledged as created, or as deleted.
    pub topics: BTreeMap<String, bool>,
    /// The last offset that each group was told is committed.
    pub commits: BTreeMap<String, Offset>,
    /// When each delayed or half message is due, and what is to become of it.
    pub held: BTreeMap<Serial, (Timestamp, Fate)>,
    /// Transactions, by their serial numbers.
    pub deals: BTreeMap<Serial, Deal>,
    /// The sum of the distances by which clocks have jumped, in milliseconds.
    pub clock_jumps: i64,
    pub last_serial: Serial,
    pub counts: Counts,
}

impl Model {
    pub fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    pub fn new_serial(&mut self) -> Serial {
        self.last_serial += 1;
        self.last_serial
    }
}
