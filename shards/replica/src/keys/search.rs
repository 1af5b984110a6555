//! The newest records of one key, among some replicas of a log.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use ringmq_io::sync::Budget;
use ringmq_log::{Lookup, Posting};
use ringmq_record::{Keyed, Offset, Record, ReplicaId, Timestamp};

use super::KeyError;
use super::reader::READ_BYTES;
use crate::Store;

/// A scan takes this many of the last offsets first, and then ever more of those before.
const FIRST_WINDOW: i64 = 1024;

/// Rows can be stale, so the index is asked for at least this many at a time.
const MIN_POSTINGS: usize = 256;

/// What to look for.
#[derive(Clone, Debug)]
pub struct KeySearch {
    pub key: Bytes,
    pub times: RangeInclusive<Timestamp>,
    pub limit: usize,
}

/// A record that was found. The greater is the newer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hit {
    pub time: Timestamp,
    pub replica: ReplicaId,
    pub offset: Offset,
    /// Uncompressed.
    pub bytes: usize,
}

struct Finder<'a> {
    store: &'a Store,
    search: &'a KeySearch,
    decoder: &'a Budget,
    newest: BTreeSet<Hit>,
}

impl Store {
    /// The newest records that match, newest first. `decoder` admits long decompressions.
    pub async fn find_key(
        &self,
        replicas: &[ReplicaId],
        search: &KeySearch,
        decoder: &Budget,
    ) -> Result<Vec<Hit>, KeyError> {
        let _turn = self.keys().searches.acquire(1).await;
        let stored = |&replica: &ReplicaId| {
            let status = self.status(replica).ok_or(KeyError::UnknownReplica)?;
            Ok((replica, status.start..status.stable_end))
        };
        let mut stored: Vec<_> = replicas.iter().map(stored).collect::<Result<_, KeyError>>()?;
        stored.sort_unstable_by_key(|(replica, _)| *replica);
        stored.dedup();
        let mut finder = Finder { store: self, search, decoder, newest: BTreeSet::new() };
        let covered = finder.follow_index(stored.clone()).await?;
        for ((replica, stored), (_, covered)) in stored.into_iter().zip(covered) {
            let covered = if covered.is_empty() { stored.start..stored.start } else { covered };
            finder.scan_backwards(replica, covered.end..stored.end).await?;
            finder.scan_backwards(replica, stored.start..covered.start).await?;
        }
        Ok(finder.newest.into_iter().rev().collect())
    }

    /// The records of `hits`, in at most `max_bytes` of memory, but for those removed since.
    pub async fn load_hits(
        &self,
        hits: &[Hit],
        max_bytes: usize,
        decoder: &Budget,
    ) -> Result<Vec<(ReplicaId, Record)>, KeyError> {
        let _turn = self.keys().searches.acquire(1).await;
        let mut wanted: BTreeSet<_> = hits.iter().map(|hit| (hit.replica, hit.offset)).collect();
        let largest = hits.iter().map(|hit| hit.bytes).max().unwrap_or(0).min(max_bytes);
        let (mut records, mut room, mut fits) = (Vec::new(), max_bytes, true);
        while let Some(&(replica, first)) = wanted.first() {
            let end = self.status(replica).ok_or(KeyError::UnknownReplica)?.end;
            let mut reader = self.read_keys(replica, first..end, (0, largest), decoder).await?;
            let mut visit = |record: Keyed<'_>| {
                if wanted.remove(&(replica, record.offset)) {
                    let copy = record.copy(&mut room)?;
                    fits &= copy.is_some();
                    records.extend(copy.map(|record| (replica, record)));
                }
                Ok(())
            };
            while reader.advance(&mut visit).await? {}
            if !fits {
                return Err(KeyError::TooLarge(max_bytes));
            }
            wanted.remove(&(replica, first));
        }
        Ok(records)
    }
}

impl Finder<'_> {
    /// The record that a newer one would displace.
    fn last_place(&self) -> Option<&Hit> {
        self.newest.first().filter(|_| self.newest.len() >= self.search.limit)
    }

    /// Examines the batches that the index names, newest first, until no other could matter.
    /// Returns the part of `replicas` for which it has answered.
    async fn follow_index(
        &mut self,
        replicas: Vec<(ReplicaId, Range<Offset>)>,
    ) -> Result<Vec<(ReplicaId, Range<Offset>)>, KeyError> {
        let (store, KeySearch { key, times, limit }) = (self.store, self.search);
        let index = &store.keys().index;
        let (hash, times, limit) = (index.hash(key), times.clone(), MIN_POSTINGS.max(*limit));
        let mut lookup = Lookup { hash, replicas, times, older_than: None, limit };
        let mut examined = BTreeMap::<ReplicaId, Range<Offset>>::new();
        loop {
            let postings = index.look_up(&mut lookup).await;
            for &Posting { time, replica, offset } in &postings {
                let place = |hit: &Hit| (hit.time, hit.replica, hit.offset);
                if self.last_place().is_some_and(|last| place(last) >= (time, replica, offset)) {
                    return Ok(lookup.replicas);
                }
                if !examined.get(&replica).is_some_and(|offsets| offsets.contains(&offset)) {
                    let batch = self.batch_holding(replica, offset).await?;
                    examined.insert(replica, self.examine(replica, batch, 0).await?);
                }
            }
            if postings.len() < limit {
                return Ok(lookup.replicas);
            }
            lookup.older_than = postings.last().copied();
        }
    }

    /// Empty if the offset has expired.
    async fn batch_holding(
        &self,
        replica: ReplicaId,
        offset: Offset,
    ) -> Result<Range<Offset>, KeyError> {
        let log = self.store.log();
        let seek =
            async |range| log.first_batch_reaching(replica, range, Timestamp(i64::MIN)).await;
        let batch = self.store.above_start(replica, offset..offset.after(1), seek).await?.flatten();
        Ok(batch.map_or(offset..offset, |batch| batch.first..batch.end))
    }

    /// Late offsets mostly have late times, so once the answer is full the time index lets the
    /// earlier windows be skipped.
    async fn scan_backwards(
        &mut self,
        replica: ReplicaId,
        mut range: Range<Offset>,
    ) -> Result<(), KeyError> {
        let mut window = FIRST_WINDOW;
        while !range.is_empty() {
            let from = range.start.max(Offset(range.end.0.saturating_sub(window)));
            self.scan(replica, from..range.end).await?;
            (range.end, window) = (from, window.saturating_mul(4));
        }
        Ok(())
    }

    async fn scan(&mut self, replica: ReplicaId, mut range: Range<Offset>) -> Result<(), KeyError> {
        let store = self.store;
        loop {
            let earliest = self.last_place().map_or(*self.search.times.start(), |hit| hit.time);
            let seek =
                async |range| store.log().first_batch_reaching(replica, range, earliest).await;
            let Some(batch) = store.above_start(replica, range.clone(), seek).await?.flatten()
            else {
                return Ok(());
            };
            let from = range.start.max(batch.first);
            range.start = self.examine(replica, from..range.end, READ_BYTES).await?.end;
        }
    }

    /// Compares the records of one read, and returns their offsets.
    async fn examine(
        &mut self,
        replica: ReplicaId,
        range: Range<Offset>,
        max_bytes: usize,
    ) -> Result<Range<Offset>, KeyError> {
        let KeySearch { key, times, limit } = self.search;
        let sizes = (max_bytes, key.len());
        let mut reader = self.store.read_keys(replica, range, sizes, self.decoder).await?;
        let mut visit = |record: Keyed<'_>| {
            let Keyed { timestamp: time, offset, bytes, .. } = record;
            if record.answers_to(key) && times.contains(&time) {
                self.newest.insert(Hit { time, replica, offset, bytes });
                if self.newest.len() > *limit {
                    self.newest.pop_first();
                }
            }
            Ok(())
        };
        while reader.advance(&mut visit).await? {}
        Ok(reader.offsets)
    }
}
