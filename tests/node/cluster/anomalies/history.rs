//! What clients sent and were told, checked as it happens. It has no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// One fault can spoil thousands of records, and the first few tell the story.
const MAX_OF_ONE_KIND: usize = 5;
/// The keys of [`History::counts`].
pub const KINDS_OF_ANSWERS: usize = 9;

/// Names one record that was sent. No two have the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mark(pub usize);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Anomaly {
    /// An acknowledged record is not in a replica at the end.
    Lost,
    /// A record that was read is not in a replica at the end.
    Vanished,
    Duplicate,
    TwoRecordsAtOneOffset,
    /// A record that nobody sent to this partition, or one with other bytes.
    Foreign,
    /// A write that got a definite error was kept.
    RefusedButKept,
    /// A record lies before one that was acknowledged before it was sent.
    Reordered,
    StaleLatestOffset,
    FalseOutOfRange,
    /// A consumer is told that records that it has read were cut off.
    FalseTruncation,
    Skip,
    FallingEpoch,
    TwoLeadersInOneEpoch,
    GroupOffsetWentBack,
    GroupOffsetNeverCommitted,
    ProducerIdGivenTwice,
    /// A queue delivers a message that was acknowledged before a channel's close-ok.
    SettledButRedelivered,
    /// An error that would end a stock client.
    FatalError,
}

/// One batch, however often it is sent.
#[derive(Clone, Debug)]
pub struct Write {
    pub partition: i32,
    pub marks: Range<usize>,
    /// The lowest offset that it may get.
    pub floor: i64,
}

/// What was known of a partition before a request left. Its answer must not be older.
#[derive(Clone, Copy, Debug, Default)]
pub struct Floor {
    pub end: i64,
    pub epoch: i32,
}

/// A record in a fetch response. It has no mark if its bytes are not those of any record.
#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    pub offset: i64,
    pub epoch: i32,
    pub mark: Option<Mark>,
}

struct Fate {
    partition: i32,
    offset: Option<i64>,
    is_acknowledged: bool,
    is_refused: bool,
}

#[derive(Default)]
struct Partition {
    floor: Floor,
    marks: BTreeMap<i64, Mark>,
    /// Of the records that were read.
    epochs: BTreeMap<i64, i32>,
    leaders: BTreeMap<i32, i32>,
    acknowledgements: u64,
}

/// A group that has one committer, whose offsets count up from 0.
#[derive(Default)]
struct Group {
    next: i64,
    floor: Option<i64>,
    /// Commits that their client gave up on. Each may yet arrive, after later ones.
    abandoned: BTreeSet<i64>,
    acknowledgements: u64,
}

#[derive(Default)]
pub struct History {
    fates: Vec<Fate>,
    partitions: BTreeMap<i32, Partition>,
    groups: BTreeMap<usize, Group>,
    producer_ids: BTreeSet<i64>,
    pub anomalies: Vec<(Anomaly, String)>,
    /// How many answers of each kind were checked.
    pub counts: BTreeMap<&'static str, u64>,
}

impl History {
    pub fn report(&mut self, anomaly: Anomaly, detail: String) {
        if self.anomalies.iter().filter(|(kind, _)| *kind == anomaly).count() < MAX_OF_ONE_KIND {
            self.anomalies.push((anomaly, detail));
        }
    }

    fn count(&mut self, what: &'static str, more: usize) {
        *self.counts.entry(what).or_default() += more as u64;
    }

    fn partition(&mut self, partition: i32) -> &mut Partition {
        self.partitions.entry(partition).or_default()
    }

    fn group(&mut self, group: usize) -> &mut Group {
        self.groups.entry(group).or_default()
    }

    pub fn floor(&mut self, partition: i32) -> Floor {
        self.partition(partition).floor
    }

    /// A number for each partition and group, which rises when it acknowledges something.
    pub fn progress(&self) -> Vec<u64> {
        let partitions = self.partitions.values().map(|it| it.acknowledgements);
        partitions.chain(self.groups.values().map(|it| it.acknowledgements)).collect()
    }

    pub fn begin_write(&mut self, partition: i32, records: usize) -> Write {
        let marks = self.fates.len()..self.fates.len() + records;
        let fate = |_| Fate { partition, offset: None, is_acknowledged: false, is_refused: false };
        self.fates.extend(marks.clone().map(fate));
        Write { partition, marks, floor: self.floor(partition).end }
    }

    pub fn acknowledged(&mut self, node: i32, write: &Write, offset: i64) {
        self.count("records acknowledged", write.marks.len());
        self.partition(write.partition).acknowledgements += 1;
        if offset < write.floor {
            self.report(Anomaly::Reordered, format!("node {node} put {write:?} at {offset}"));
        }
        for (mark, offset) in write.marks.clone().zip(offset..) {
            self.fates[mark].is_acknowledged = true;
            self.place(node, write.partition, offset, Mark(mark));
        }
    }

    /// For a write that was sent only once.
    pub fn refused(&mut self, node: i32, write: &Write) {
        self.count("writes refused", 1);
        for mark in write.marks.clone() {
            self.fates[mark].is_refused = true;
            if let Some(offset) = self.fates[mark].offset {
                let detail = format!("node {node} refused {write:?}, which is at {offset}");
                self.report(Anomaly::RefusedButKept, detail);
            }
        }
    }

    fn place(&mut self, node: i32, partition: i32, offset: i64, mark: Mark) {
        let claim = || format!("node {node} has {mark:?} at offset {offset} of {partition}");
        let Some(fate) = self.fates.get_mut(mark.0).filter(|it| it.partition == partition) else {
            return self.report(Anomaly::Foreign, claim());
        };
        let (first_offset, is_refused) = (*fate.offset.get_or_insert(offset), fate.is_refused);
        if is_refused {
            self.report(Anomaly::RefusedButKept, claim());
        }
        if first_offset != offset {
            self.report(Anomaly::Duplicate, format!("{}; it is at {first_offset}", claim()));
        }
        let known = self.partition(partition);
        known.floor.end = known.floor.end.max(offset + 1);
        let first_mark = *known.marks.entry(offset).or_insert(mark);
        if first_mark != mark {
            let detail = format!("{}; {first_mark:?} is there", claim());
            self.report(Anomaly::TwoRecordsAtOneOffset, detail);
        }
    }

    /// The records of one response to a fetch at `from`. Its first batch may start below that.
    pub fn fetched(&mut self, node: i32, partition: i32, from: i64, records: &[Sighting]) {
        self.count("records read", records.len());
        let start = records.first().map_or(from, |first| first.offset.min(from));
        if let Some((record, wanted)) =
            records.iter().zip(start..).find(|(it, at)| it.offset != *at)
        {
            let detail = format!("node {node} gave {record:?} for {wanted} of {partition}");
            self.report(Anomaly::Skip, detail);
        }
        for record @ &Sighting { offset, epoch, mark } in records {
            let claim = || format!("node {node} gave {record:?} of {partition}");
            match mark {
                Some(mark) => self.place(node, partition, offset, mark),
                None => self.report(Anomaly::Foreign, claim()),
            }
            let epochs = &mut self.partition(partition).epochs;
            let known = *epochs.entry(offset).or_insert(epoch);
            let before = epochs.range(..offset).next_back().map_or(epoch, |(_, it)| *it);
            let after = epochs.range(offset + 1..).next().map_or(epoch, |(_, it)| *it);
            if known != epoch {
                let detail = format!("{}; it had epoch {known}", claim());
                self.report(Anomaly::TwoRecordsAtOneOffset, detail);
            } else if !(before..=after).contains(&epoch) {
                let detail = format!("{} between epochs {before} and {after}", claim());
                self.report(Anomaly::FallingEpoch, detail);
            }
        }
    }

    /// Nothing is ever deleted, so every offset up to the end is in range.
    pub fn out_of_range(&mut self, node: i32, partition: i32, from: i64, floor: Floor) {
        if from <= floor.end {
            let detail = format!("node {node} refused {from} of {partition} after {floor:?}");
            self.report(Anomaly::FalseOutOfRange, detail);
        }
    }

    pub fn latest(&mut self, node: i32, partition: i32, floor: Floor, answer: Floor) {
        self.count("latest offsets", 1);
        let claim = || format!("node {node} gave {answer:?} for {partition} after {floor:?}");
        if answer.end < floor.end {
            self.report(Anomaly::StaleLatestOffset, claim());
        }
        if answer.epoch < floor.epoch {
            self.report(Anomaly::FallingEpoch, claim());
        }
        let known = &mut self.partition(partition).floor;
        *known = Floor { end: known.end.max(answer.end), epoch: known.epoch.max(answer.epoch) };
    }

    /// Where a node says that the epoch of a record that was read ends.
    pub fn epoch_ended(&mut self, node: i32, partition: i32, read: Sighting, end: i64) {
        self.count("ends of epochs", 1);
        if end <= read.offset {
            let detail = format!("node {node} ends the epoch of {read:?} of {partition} at {end}");
            self.report(Anomaly::FalseTruncation, detail);
        }
    }

    /// From Metadata. `earlier` is the epoch that the same connection last gave.
    pub fn led(&mut self, node: i32, partition: i32, leader: i32, epoch: i32, earlier: i32) {
        let claim = || format!("node {node} says that {leader} leads {partition} in epoch {epoch}");
        if epoch < earlier {
            self.report(Anomaly::FallingEpoch, format!("{}, after {earlier}", claim()));
        }
        let is_new = !self.partition(partition).leaders.contains_key(&epoch);
        self.count("leaderships", is_new.into());
        let known = *self.partition(partition).leaders.entry(epoch).or_insert(leader);
        if known != leader {
            self.report(Anomaly::TwoLeadersInOneEpoch, format!("{}, as {known} does", claim()));
        }
    }

    pub fn producer_id(&mut self, node: i32, id: i64) {
        self.count("producer ids", 1);
        if !self.producer_ids.insert(id) {
            self.report(Anomaly::ProducerIdGivenTwice, format!("node {node} gave {id}"));
        }
    }

    /// The offset to commit.
    pub fn begin_commit(&mut self, group: usize) -> i64 {
        let group = self.group(group);
        group.next += 1;
        group.next - 1
    }

    pub fn committed(&mut self, group: usize, offset: i64) {
        self.count("commits", 1);
        let group = self.group(group);
        group.floor = group.floor.max(Some(offset));
        group.acknowledgements += 1;
    }

    pub fn commit_abandoned(&mut self, group: usize, offset: i64) {
        self.group(group).abandoned.insert(offset);
    }

    /// -1 stands for no offset, as it does in Kafka's answer.
    pub fn group_floor(&mut self, group: usize) -> i64 {
        self.group(group).floor.unwrap_or(-1)
    }

    pub fn group_offset(&mut self, node: i32, group: usize, floor: i64, offset: i64) {
        self.count("group offsets", 1);
        let claim = || format!("node {node} gave {offset} for group {group} after {floor}");
        let known = self.group(group);
        if offset >= known.next {
            self.report(Anomaly::GroupOffsetNeverCommitted, claim());
        } else if offset >= floor {
            known.floor = known.floor.max(Some(offset));
        } else if !known.abandoned.contains(&offset) {
            self.report(Anomaly::GroupOffsetWentBack, claim());
        }
    }

    /// After the load, a replica that was read from its start has nothing from `end` on.
    pub fn ended(&mut self, node: i32, partition: i32, end: i64) {
        let floor = self.floor(partition);
        let missing = self.partitions[&partition].marks.range(end..);
        let missing: Vec<_> = missing.map(|(offset, mark)| (*offset, *mark)).collect();
        let claim = format!("partition {partition} ends at {end} on node {node}");
        for &(offset, mark) in &missing {
            let is_acknowledged = self.fates[mark.0].is_acknowledged;
            let anomaly = if is_acknowledged { Anomaly::Lost } else { Anomaly::Vanished };
            self.report(anomaly, format!("{claim}, without {mark:?} at {offset}"));
        }
        if missing.is_empty() && end < floor.end {
            self.report(Anomaly::StaleLatestOffset, format!("{claim}, after {floor:?}"));
        }
    }
}
