//! Which ranges of the pool are free.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// A best-fit allocator. Best fit leaves the untouched end of the pool for last, so the pool
/// takes no more memory than it has needed.
pub(super) struct Extents {
    by_start: BTreeMap<usize, usize>,
    by_length: BTreeSet<(usize, usize)>,
    chunk: usize,
}

impl Extents {
    pub fn new(capacity: usize, chunk: usize) -> Self {
        let mut extents = Self { by_start: BTreeMap::new(), by_length: BTreeSet::new(), chunk };
        extents.insert(0..capacity);
        extents
    }

    /// Takes a range that lies within one chunk, if it is short enough for that.
    pub fn take(&mut self, length: usize) -> Option<Range<usize>> {
        let (free, start) = self.by_length.range((length, 0)..).find_map(|&(size, at)| {
            let straddles = length <= self.chunk && at % self.chunk + length > self.chunk;
            let start = if straddles { at.next_multiple_of(self.chunk) } else { at };
            (start + length <= at + size).then_some((at..at + size, start))
        })?;
        self.remove(&free);
        self.insert(free.start..start);
        self.insert(start + length..free.end);
        Some(start..start + length)
    }

    pub fn give_back(&mut self, mut range: Range<usize>) {
        if let Some((&start, &end)) = self.by_start.range(..range.start).next_back()
            && end == range.start
        {
            self.remove(&(start..end));
            range.start = start;
        }
        if let Some(&end) = self.by_start.get(&range.end) {
            self.remove(&(range.end..end));
            range.end = end;
        }
        self.insert(range);
    }

    fn insert(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.by_start.insert(range.start, range.end);
            self.by_length.insert((range.len(), range.start));
        }
    }

    fn remove(&mut self, range: &Range<usize>) {
        self.by_start.remove(&range.start);
        self.by_length.remove(&(range.len(), range.start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_never_overlap_or_straddle_and_all_come_back() {
        let seed = fastrand::u64(..);
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut extents = Extents::new(1024, 64);
        let mut taken: Vec<Range<usize>> = Vec::new();
        for _ in 0..20_000 {
            if random.bool() && !taken.is_empty() {
                extents.give_back(taken.swap_remove(random.usize(..taken.len())));
            } else if let Some(new) = extents.take(random.usize(1..100)) {
                assert!(taken.iter().all(|old| old.end <= new.start || new.end <= old.start));
                assert!(new.len() > 64 || new.start / 64 == (new.end - 1) / 64);
                taken.push(new);
            }
        }
        taken.into_iter().for_each(|range| extents.give_back(range));
        assert_eq!(extents.take(1024), Some(0..1024));
    }
}
