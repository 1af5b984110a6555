//! A partition of an internal topic as its leader reads and writes it, in one term.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use futures_lite::future::or;
use ringmq_io::sync::Signal;
use ringmq_log::{Read, Unreadable, Urgency};
use ringmq_record::{Candidate, CheckedBatch, Inflated, Offset, Rules, Term, Timestamp};
use ringmq_replica::{Completion, Demands, Status, Store};

use super::PartitionError;
use super::routing::Outcome;
use crate::cluster::Place;

const READ_BYTES: usize = 64 << 10;

pub struct Tenure {
    store: Store,
    pub place: Place,
    pub term: Term,
    is_over: Cell<bool>,
    ended: Signal,
}

impl Tenure {
    pub fn new(store: Store, place: Place, term: Term) -> Rc<Self> {
        Rc::new(Self { store, place, term, is_over: Cell::new(false), ended: Signal::default() })
    }

    pub fn end(&self) {
        self.is_over.set(true);
        self.ended.notify();
    }

    pub fn is_over(&self) -> bool {
        self.is_over.get()
    }

    pub async fn until_over(&self) {
        self.ended.until(|| self.is_over()).await;
    }

    /// Runs a task until the term ends.
    pub fn spawn(self: &Rc<Self>, task: impl Future<Output = ()> + 'static) {
        let tenure = self.clone();
        self.store.io().spawn(or(async move { tenure.until_over().await }, task));
    }

    pub fn now(&self) -> Timestamp {
        Timestamp(self.store.io().unix_millis())
    }

    pub fn status(&self) -> Outcome<Status> {
        let status = self.store.status(self.place.replica);
        status.filter(|it| it.is_elected && it.term == self.term).ok_or(PartitionError::NotLeader)
    }

    /// A batch that is accepted either commits, or the term ends. So the leader may build on it at
    /// once, but must not let anything outside depend on it before it has committed. Gives its end.
    pub fn append(&self, batch: Bytes) -> Outcome<(Offset, Completion)> {
        let batch = CheckedBatch::check(batch, &Rules::lenient(Timestamp::NONE))?;
        let records = batch.record_count();
        let demands = Demands { term: Some(self.term), ..Urgency::Sync.into() };
        let (appended, completion) = self.store.append(self.place.replica, batch, demands)?;
        Ok((appended.base_offset.after(records), completion))
    }

    /// Waits until the records below `end` are committed.
    pub async fn until_committed(&self, end: Offset) -> Outcome<()> {
        while self.status()?.end < end {
            self.store.settled(self.place.replica).await?;
        }
        Ok(())
    }

    /// Waits until the records below `end` are as safe as the completion of their append makes them.
    pub async fn until_safe(&self, end: Offset) -> Outcome<()> {
        self.until_committed(end).await?;
        Ok(self.store.reach_slave(self.place.replica).await?)
    }

    /// Waits until all so far is safe, and no other node can have taken over before the call.
    pub async fn confirm(&self) -> Outcome<()> {
        self.store.settled(self.place.replica).await?;
        self.store.reach_slave(self.place.replica).await?;
        self.status().map(drop)
    }

    /// Visits some records from the start of `offsets`, and gives the offset to go on from.
    pub async fn visit_some(
        &self,
        offsets: Range<Offset>,
        mut visit: impl FnMut(Candidate<'_>),
    ) -> Outcome<Offset> {
        let (replica, from, end) = (self.place.replica, offsets.start, offsets.end);
        let read = Read { replica, from, end, max_bytes: READ_BYTES, whole_first_batch: true };
        let batches = self.store.log().read_each(read).await?;
        for stored in &batches {
            Inflated::new(&stored.batch, 0)?.visit(|record, _| {
                if offsets.contains(&record.offset) {
                    visit(record);
                }
            })?;
        }
        Ok(batches.last().ok_or(Unreadable(from))?.extent.end)
    }

    pub async fn visit(
        &self,
        mut offsets: Range<Offset>,
        mut visit: impl FnMut(Candidate<'_>),
    ) -> Outcome<()> {
        while !offsets.is_empty() {
            offsets.start = self.visit_some(offsets.clone(), &mut visit).await?;
            self.store.io().share_time().await;
        }
        Ok(())
    }
}
