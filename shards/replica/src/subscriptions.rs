//! How far the queues over a partition have got. Their settlements are entries without offsets, so
//! every replica knows them.

use std::collections::BTreeMap;
use std::ops::Range;

use ringmq_log::format::archive::Versioned;
use ringmq_record::Offset;
use rkyv::{Archive, Deserialize, Serialize};

/// The key of the subscription that a partition exists for. What it has settled is deleted.
pub const OWNER: &str = "";

const LAST: Offset = Offset(i64::MAX);

/// A set of offsets, as the end of each of its runs by its start.
#[derive(Clone, Debug, Default, PartialEq, Archive, Serialize, Deserialize)]
pub struct Ranges(BTreeMap<Offset, Offset>);

impl Ranges {
    /// Gives how many of them are new.
    pub fn insert(&mut self, Range { start, end }: Range<Offset>) -> u64 {
        if start >= end {
            return 0;
        }
        let first = self.0.range(..=start).next_back().filter(|(_, end)| **end >= start);
        let first = first.map_or(start, |(first, _)| *first);
        let (mut last, mut known) = (end, 0);
        for (from, to) in self.0.extract_if(first..=end, |_, _| true) {
            (last, known) = (last.max(to), known + to.0 - from.0);
        }
        self.0.insert(first, last);
        (last.0 - first.0 - known) as u64
    }

    pub fn contains(&self, offset: Offset) -> bool {
        self.next_missing(offset) != offset
    }

    /// The first offset from `from` on that is not in the set.
    pub fn next_missing(&self, from: Offset) -> Offset {
        self.0.range(..=from).next_back().map_or(from, |(_, end)| from.max(*end))
    }

    /// The first run from `from` on that is not in the set.
    fn next_gap(&self, from: Offset) -> Range<Offset> {
        let start = self.next_missing(from);
        start..self.0.range(start..).next().map_or(LAST, |(next, _)| *next)
    }

    pub fn runs(&self) -> impl ExactSizeIterator<Item = Range<Offset>> {
        self.0.iter().map(|(start, end)| *start..*end)
    }
}

/// The messages of one priority. The offsets of others count as settled once it has passed them,
/// so it has no more runs than it has messages under way.
#[derive(Clone, Debug, Default, PartialEq, Archive, Serialize, Deserialize)]
pub struct Lane {
    pub settled: Ranges,
    /// Those below this have been delivered.
    pub leased_until: Offset,
}

/// One subscription's state, or a change to [merge](Self::merge) into it.
#[derive(Clone, Debug, Default, PartialEq, Archive, Serialize, Deserialize)]
pub struct Progress {
    /// By priority.
    pub lanes: BTreeMap<u8, Lane>,
    /// Of the unsettled messages whose lane does not tell. In a change, `None` removes the count.
    pub deliveries: BTreeMap<Offset, Option<u16>>,
    /// How many offsets are done with.
    pub removed: u64,
    pub has_had_consumers: bool,
}

impl Progress {
    pub fn beginning_at(origin: Offset, max_priority: u8) -> Self {
        let mut lane = Lane::default();
        let removed = lane.settled.insert(Offset(0)..origin);
        let lanes = (0..=max_priority).map(|priority| (priority, lane.clone())).collect();
        Self { lanes, removed, ..Self::default() }
    }

    pub fn merge(&mut self, change: &Self) {
        for (priority, changed) in &change.lanes {
            let lane = self.lanes.entry(*priority).or_default();
            changed.settled.runs().for_each(|run| _ = lane.settled.insert(run));
            lane.leased_until = lane.leased_until.max(changed.leased_until);
        }
        for (&offset, &count) in &change.deliveries {
            match count {
                Some(_) => self.deliveries.insert(offset, count),
                None => self.deliveries.remove(&offset),
            };
        }
        self.removed = self.removed.max(change.removed);
        self.has_had_consumers |= change.has_had_consumers;
    }

    /// Everything below this is settled.
    pub fn start(&self) -> Offset {
        self.next_unsettled(Offset(0)).start
    }

    /// The first run from `from` on that some lane has not settled. Another may follow at once.
    pub(crate) fn next_unsettled(&self, from: Offset) -> Range<Offset> {
        let gaps = self.lanes.values().map(|lane| lane.settled.next_gap(from));
        gaps.min_by_key(|gap| (gap.start, std::cmp::Reverse(gap.end))).unwrap_or(from..LAST)
    }
}

/// An entry's payload: a subscription's key, and what becomes of it. Never edited once released.
#[derive(Debug, Archive, Serialize, Deserialize)]
pub struct Settlement(pub String, pub Change);

impl Versioned for Settlement {
    const NAME: &str = "a settlement";
}

#[derive(Debug, Archive, Serialize, Deserialize)]
pub enum Change {
    Begin(Progress),
    Advance(Progress),
    Forget,
}

/// Their number is bounded by the leader.
#[derive(Clone, Default, Archive, Serialize, Deserialize)]
pub(crate) struct Subscriptions(pub BTreeMap<String, Progress>);

impl Subscriptions {
    pub fn apply(&mut self, Settlement(key, change): Settlement) {
        match change {
            Change::Begin(progress) => drop(self.0.insert(key, progress)),
            Change::Advance(change) => {
                self.0.get_mut(&key).into_iter().for_each(|it| it.merge(&change))
            }
            Change::Forget => drop(self.0.remove(&key)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn ranges_agree_with_a_plain_set() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut ranges, mut plain) = (Ranges::default(), BTreeSet::new());
            for _ in 0..30 {
                let (start, length) = (random.i64(0..60), random.i64(0..6));
                let new = (start..start + length).filter(|it| plain.insert(*it)).count();
                assert_eq!(
                    ranges.insert(Offset(start)..Offset(start + length)),
                    new as u64,
                    "seed {seed}"
                );
                let is_same = (0..70).all(|it| ranges.contains(Offset(it)) == plain.contains(&it));
                let runs = plain.iter().filter(|it| !plain.contains(&(**it - 1))).count();
                assert!(is_same && ranges.runs().len() == runs, "seed {seed}: {ranges:?}");
            }
        }
    }
}
