//! Which transactions of a partition were aborted.
//!
//! Only the latest are in memory. Once there are enough, the next abort marker lists them as a
//! *page*, so they are replicated, expired and repaired like any record.

use std::ops::Range;

use ringmq_log::{Read, Unreadable};
use ringmq_record::{Aborted, Aborts, BatchHeader, Offset, ReplicaId};

use crate::Store;
use crate::format::{AbortIndex, AbortPage};

impl AbortIndex {
    /// What the next abort marker is to list, given that those in flight list all below `listed`.
    pub fn next_page(&self, listed: Offset, least: usize) -> &[Aborted] {
        let unlisted = &self.latest[self.latest.partition_point(|it| it.marker < listed)..];
        if unlisted.len() >= least { unlisted } else { &[] }
    }

    /// Notes that the marker at `at` lists the aborts below `until`.
    pub fn page_out(&mut self, until: Offset, at: Offset) {
        let listed = self.latest.drain(..self.latest.partition_point(|it| it.marker < until));
        self.pages.extend(listed.map(|it| it.first).min().map(|first| AbortPage { first, at }));
    }

    pub fn trim(&mut self, start: Offset) {
        self.latest.drain(..self.latest.partition_point(|it| it.marker < start));
        self.pages.drain(..self.pages.partition_point(|it| it.at < start));
    }

    /// The aborts that reach into `range`, and where the pages are that may have more.
    fn reaching(&self, range: &Range<Offset>) -> (Vec<Aborted>, Vec<Offset>) {
        let pages = &self.pages[self.pages.partition_point(|it| it.at < range.start)..];
        (
            self.latest.iter().filter(|it| reaches(it, range)).copied().collect(),
            pages.iter().filter(|it| it.first < range.end).map(|it| it.at).collect(),
        )
    }
}

fn reaches(aborted: &Aborted, range: &Range<Offset>) -> bool {
    aborted.first < range.end && range.start <= aborted.marker
}

impl Store {
    /// The aborted transactions with batches in `range`, which is below the stable end. It fails
    /// if the replica's start has moved past the range's, as those have been forgotten.
    pub async fn aborts(&self, id: ReplicaId, range: Range<Offset>) -> Result<Aborts, Unreadable> {
        let known = self.with(id, |replica| {
            let applied = &replica.state.applied;
            (applied.start <= range.start).then(|| applied.aborts.reaching(&range))
        });
        let (mut aborted, pages) = known.flatten().ok_or(Unreadable(range.start))?;
        for page in pages {
            let listed = Box::pin(self.read_page(id, page)).await?;
            aborted.extend(listed.into_iter().filter(|it| reaches(it, &range)));
        }
        Ok(aborted.into())
    }

    async fn read_page(&self, replica: ReplicaId, at: Offset) -> Result<Vec<Aborted>, Unreadable> {
        let read =
            Read { replica, from: at, end: at.after(1), max_bytes: 0, whole_first_batch: true };
        let stored = self.log().read_each(read).await?.pop().ok_or(Unreadable(at))?;
        let header = BatchHeader::parse(&stored.batch).ok().filter(|it| it.base_offset() == at);
        Ok(header.and_then(|it| it.marker()).ok_or(Unreadable(at))?.1)
    }
}
