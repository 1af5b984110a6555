//! Finds the newest rows of a key.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

use futures_lite::future::yield_now;
use futures_util::{StreamExt, TryStreamExt, stream};
use ringmq_record::{Offset, ReplicaId, Timestamp};

use super::KeyIndex;
use super::manifest::KeyFile;
use super::row::{Fresh, KeyHash, KeyRow, Posting};
use crate::StorageError;
use crate::format::FileNumber;

const FILES_AT_ONCE: usize = 8;
/// A search through cached pages lets other tasks run this often.
const ROWS_PER_TURN: usize = 512;

/// A question to the index, which may be asked again for older rows.
pub struct Lookup {
    pub hash: KeyHash,
    /// In the order of the replicas. Each range is narrowed to what the answers have covered.
    pub replicas: Vec<(ReplicaId, Range<Offset>)>,
    pub times: RangeInclusive<Timestamp>,
    pub older_than: Option<Posting>,
    pub limit: usize,
}

impl Lookup {
    /// The first replica from `replica` on of which anything is wanted.
    fn wanted_from(&self, replica: ReplicaId) -> Option<&(ReplicaId, Range<Offset>)> {
        let later = &self.replicas[self.replicas.partition_point(|(id, _)| *id < replica)..];
        later.iter().find(|(_, offsets)| !offsets.is_empty())
    }

    /// Adds `posting` if it is wanted. Says whether an older one of its replica could be.
    fn offer(&self, posting: Posting, newest: &mut BTreeSet<Posting>) -> bool {
        let Ok(at) = self.replicas.binary_search_by_key(&posting.replica, |(id, _)| *id) else {
            return false;
        };
        let offsets = &self.replicas[at].1;
        let is_outranked = newest.len() >= self.limit && newest.first() > Some(&posting);
        if is_outranked || offsets.is_empty() || posting.time < *self.times.start() {
            return false;
        }
        if offsets.contains(&posting.offset)
            && posting.time <= *self.times.end()
            && self.older_than.is_none_or(|bound| posting < bound)
        {
            newest.insert(posting);
            if newest.len() > self.limit {
                newest.pop_first();
            }
        }
        true
    }
}

impl KeyIndex {
    /// The newest rows that match, newest first. What cannot be looked up is taken out of the
    /// ranges of `lookup`, and left to the caller.
    pub async fn look_up(&self, lookup: &mut Lookup) -> Vec<Posting> {
        loop {
            // The ranges, the rows in memory and the list of files are of the same moment.
            for (replica, offsets) in &mut lookup.replicas {
                let covered = self.covered(*replica).unwrap_or_default();
                *offsets = offsets.start.max(covered.start)..offsets.end.min(covered.end);
            }
            let mut newest = BTreeSet::new();
            for row in self.state.borrow().fresh.bucket(Fresh::bucket_of(lookup.hash)).iter().rev()
            {
                if row.hash == lookup.hash {
                    lookup.offer(row.posting, &mut newest);
                }
            }
            let (newest, question) = (RefCell::new(newest), &*lookup);
            let search = async |(number, file)| {
                self.search(number, file, question, &newest).await.map_err(|error| (number, error))
            };
            let files = stream::iter(self.files().into_iter().rev());
            let searched = files.map(search).buffer_unordered(FILES_AT_ONCE).try_collect().await;
            match searched {
                Ok(()) => return newest.take().into_iter().rev().collect(),
                Err((_, error)) if !error.is_loss() => {
                    if error.is_too_new() {
                        self.log.report(error);
                    }
                    lookup.replicas.iter_mut().for_each(|(_, offsets)| *offsets = Range::default());
                }
                Err((number, error)) => self.blame(number, &error),
            }
        }
    }

    async fn search(
        &self,
        number: FileNumber,
        file: KeyFile,
        lookup: &Lookup,
        newest: &RefCell<BTreeSet<Posting>>,
    ) -> Result<(), StorageError> {
        let (mut next, mut seen) = (ReplicaId(0), 0);
        while let Some(&(replica, _)) = lookup.wanted_from(next) {
            let (first, second) = KeyRow::table_key_before(lookup.hash, replica);
            let mut rows = self.table(number, file).await?.seek(first, second).await?;
            next = loop {
                let row = rows.next().await?.map(KeyRow::from_table);
                let Some(row) = row.filter(|row| row.hash == lookup.hash) else { return Ok(()) };
                seen += 1;
                if seen % ROWS_PER_TURN == 0 {
                    yield_now().await;
                }
                if !lookup.offer(row.posting, &mut newest.borrow_mut()) {
                    break ReplicaId(row.posting.replica.0 + 1);
                }
            };
        }
        Ok(())
    }
}
