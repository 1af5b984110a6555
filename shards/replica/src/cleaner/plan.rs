//! Which segments are worth copying. No I/O happens here.

use std::collections::BTreeMap;
use std::time::Duration;

use ringmq_io::Moment;
use ringmq_log::format::FileNumber;
use ringmq_log::{Class, SegmentUsage};

/// A segment that is still losing data is left to lose more, which is free.
const SETTLING_TIME: Duration = Duration::from_secs(5);
/// While scattered segments come more often than this, the shard has no time to spare for sorting.
const QUIET_TIME: Duration = Duration::from_secs(2);
/// How long a segment that could not be read is left alone.
const UNREADABLE_PAUSE: Duration = Duration::from_secs(600);
const MAX_INPUTS: usize = 16;
/// So many small segments of one class and size are joined.
const JOIN_WIDTH: usize = 8;
/// A copy takes at least a write and a marker, however little is live.
const MIN_COPY_BYTES: u64 = 16 << 10;

#[derive(Clone, Copy)]
struct Known {
    usage: SegmentUsage,
    /// When it last lost data.
    shrank: Moment,
    spared_until: Moment,
}

impl Known {
    fn live_percent(&self) -> u64 {
        let SegmentUsage { bytes, live_bytes, copy_percent, .. } = self.usage;
        (copy_percent * live_bytes + 100 * MIN_COPY_BYTES) / bytes.max(1)
    }
}

/// The sealed segments, as the last survey found them.
pub(super) struct Planner {
    segment_bytes: u64,
    segments: BTreeMap<FileNumber, Known>,
}

impl Planner {
    pub fn new(segment_bytes: usize) -> Self {
        Self { segment_bytes: segment_bytes as u64, segments: BTreeMap::new() }
    }

    pub fn update(&mut self, surveyed: BTreeMap<FileNumber, SegmentUsage>, now: Moment) {
        let known = |(number, usage): (FileNumber, SegmentUsage)| {
            let mut known = Known { usage, shrank: now, spared_until: Moment::default() };
            if let Some(before) = self.segments.get(&number) {
                known.spared_until = before.spared_until;
                // A trickle that expires on its own must not keep a segment waiting for ever.
                if before.usage.live_bytes.saturating_sub(usage.live_bytes) <= usage.live_bytes / 16
                {
                    known.shrank = before.shrank;
                }
            }
            (number, known)
        };
        self.segments = surveyed.into_iter().map(known).collect();
    }

    pub fn dead(&self) -> Vec<FileNumber> {
        let dead = self.segments.iter().filter(|(_, known)| known.usage.live_bytes == 0);
        dead.map(|(number, _)| *number).collect()
    }

    pub fn is_join(&self, segments: &[FileNumber]) -> bool {
        let is_small = |number| self.segments.get(number).is_some_and(|known| known.usage.is_small);
        segments.len() >= JOIN_WIDTH && segments.iter().all(is_small)
    }

    pub fn forget(&mut self, segments: &[FileNumber]) {
        self.segments.retain(|number, _| !segments.contains(number));
    }

    pub fn spare(&mut self, segment: FileNumber, now: Moment) {
        self.segments
            .entry(segment)
            .and_modify(|known| known.spared_until = now + UNREADABLE_PAUSE);
    }

    /// The segments to copy next: those that free most for each byte copied. With half or less of
    /// a segment live, no more is copied than is freed. On a `tight` disk, dearer space will do.
    pub fn next_rewrite(&self, now: Moment, tight: bool) -> Option<Vec<FileNumber>> {
        let usable = || {
            let segments = self.segments.iter().map(|(number, known)| (*number, known));
            segments.filter(|(_, known)| known.usage.live_bytes > 0 && known.spared_until <= now)
        };
        let is_worth_copying = |known: &Known| {
            let settled = now.since(known.shrank) >= SETTLING_TIME;
            known.live_percent()
                <= match (settled, tight) {
                    (false, _) => 5,
                    (true, false) => 50,
                    (true, true) => 80,
                }
        };
        let mut sparse: Vec<_> = usable().filter(|(_, known)| is_worth_copying(known)).collect();
        if !sparse.is_empty() {
            sparse.sort_by_key(|(_, known)| known.live_percent());
            return Some(first_that_fit(sparse, self.segment_bytes));
        }
        let mut tiers: BTreeMap<(Option<Class>, u32), Vec<_>> = BTreeMap::new();
        for (number, known) in usable().filter(|(_, known)| known.usage.is_small) {
            let tier = (known.usage.bytes / MIN_COPY_BYTES).max(1).ilog(JOIN_WIDTH as u64);
            tiers.entry((known.usage.class, tier)).or_default().push((number, known));
        }
        tiers
            .into_values()
            .find(|tier| tier.len() >= JOIN_WIDTH)
            .map(|tier| first_that_fit(tier, self.segment_bytes))
    }

    /// The scattered segments to sort next, oldest first, with at most `bytes` live or else one.
    /// The more are sorted at once, the longer each replica's run of batches is.
    pub fn next_sort(&self, now: Moment, bytes: u64) -> Option<Vec<FileNumber>> {
        let scattered = self.segments.iter().filter(|(_, known)| known.usage.is_scattered);
        let newest = scattered.clone().next_back()?.1;
        let ready = scattered.filter(|(_, known)| {
            known.usage.live_bytes > 0
                && known.spared_until <= now
                && now.since(known.shrank) >= SETTLING_TIME
        });
        let segments = first_that_fit(ready.map(|(number, known)| (*number, known)), bytes);
        (now.since(newest.shrank) >= QUIET_TIME && !segments.is_empty()).then_some(segments)
    }
}

fn first_that_fit<'a>(
    candidates: impl IntoIterator<Item = (FileNumber, &'a Known)>,
    limit: u64,
) -> Vec<FileNumber> {
    let mut bytes = 0;
    let fitting = candidates.into_iter().take(MAX_INPUTS).take_while(|(_, known)| {
        let is_first = bytes == 0;
        bytes += known.usage.live_bytes;
        is_first || bytes <= limit
    });
    fitting.map(|(number, _)| number).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const START: Moment = Moment(Duration::ZERO);

    fn survey(sizes: &[(u64, u64)]) -> BTreeMap<FileNumber, SegmentUsage> {
        let usage = |&(bytes, live_bytes)| SegmentUsage {
            bytes,
            live_bytes,
            class: Some(Class(0)),
            copy_percent: 100,
            is_small: bytes <= 8 * MIB,
            is_scattered: false,
        };
        (0..).map(FileNumber).zip(sizes.iter().map(usage)).collect()
    }

    fn planned(planner: &Planner, now: Moment, tight: bool) -> Vec<u32> {
        planner.next_rewrite(now, tight).into_iter().flatten().map(|number| number.0).collect()
    }

    #[test]
    fn the_emptiest_segments_go_first_and_dearer_ones_only_on_a_tight_disk() {
        let mut planner = Planner::new(128 << 20);
        planner.update(survey(&[0, 30, 1, 70, 99].map(|live| (100 * MIB, live * MIB))), START);
        assert_eq!(planner.dead(), [FileNumber(0)]);
        assert_eq!(planned(&planner, START, false), [2]);
        assert_eq!(planned(&planner, START + SETTLING_TIME, false), [2, 1]);
        assert_eq!(planned(&planner, START + SETTLING_TIME, true), [2, 1, 3]);
    }

    #[test]
    fn scattered_segments_are_sorted_together_once_they_stop_coming() {
        let scattered = |count| {
            let mut segments = survey(&vec![(30 * MIB, 25 * MIB); count]);
            segments.values_mut().skip(1).for_each(|usage| usage.is_scattered = true);
            segments
        };
        let mut planner = Planner::new(128 << 20);
        planner.update(scattered(4), START);
        assert_eq!(planner.next_sort(START + QUIET_TIME, 60 * MIB), None);
        let later = START + SETTLING_TIME;
        planner.update(scattered(5), later);
        assert_eq!(planner.next_sort(later, 60 * MIB), None);
        let sorted = planner.next_sort(later + QUIET_TIME, 60 * MIB);
        assert_eq!(sorted, Some(vec![FileNumber(1), FileNumber(2)]));
    }

    #[test]
    fn a_segment_that_is_expiring_is_not_copied() {
        let mut planner = Planner::new(128 << 20);
        planner.update(survey(&[(100 * MIB, 60 * MIB)]), START);
        planner.update(survey(&[(100 * MIB, 40 * MIB)]), START + SETTLING_TIME);
        assert_eq!(planned(&planner, START + SETTLING_TIME, true), [0; 0]);
    }

    #[test]
    fn small_segments_are_joined_and_a_lone_one_is_never_copied_again() {
        let mut planner = Planner::new(128 << 20);
        planner.update(survey(&[(8192, 100); JOIN_WIDTH - 1]), START);
        assert_eq!(planned(&planner, START + SETTLING_TIME, true), [0; 0]);
        planner.update(survey(&[(8192, 100); JOIN_WIDTH]), START);
        assert_eq!(planned(&planner, START, false).len(), JOIN_WIDTH);
    }
}
