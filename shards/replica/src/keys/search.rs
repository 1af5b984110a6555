//! The newest records of one key, among some replicas of a log.

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use ringmq_io::sync::Budget;
use ringmq_record::{Keyed, Offset, Record, ReplicaId, Timestamp};

use super::KeyError;
use super::reader::SLICE_BYTES;
use crate::Store;

/// A scan takes this many of the last offsets first, and then ever more of those before.
const FIRST_WINDOW: i64 = 1024;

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
        let mut finder = Finder { store: self, search, decoder, newest: BTreeSet::new() };
        for &replica in replicas {
            let status = self.status(replica).ok_or(KeyError::UnknownReplica)?;
            finder.scan_backwards(replica, status.start..status.end).await?;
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
            range.start = self.examine(replica, from..range.end, SLICE_BYTES).await?.end;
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
            if record.key_bytes == key.len() && record.key_front == key && times.contains(&time) {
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
