//! Reading a partition record by record, for protocols whose clients do not take whole batches.
//!
//! One read gives far more than such a client asks for, so the rest is shelved for its next request.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::future::pending;
use std::time::Duration;

use bytes::{Buf, Bytes};
use ringmq_io::Moment;
use ringmq_io::sync::{Budget, Permit};
use ringmq_record::{BatchError, BatchHeader, Excerpt, Excerption, Offset, Record};
use ringmq_replica::Watch;

use super::commits::Source;
use super::presence::LineId;
use super::remote::{Fault, PartitionKey};
use super::{Broker, Fetch, Fetched, PartitionFetch, Target, Vicinity, locate};
use crate::cluster::Place;

const READ_BYTES: usize = 256 << 10;
/// How much of a large batch is inflated at once, memory allowing.
const EXCERPT_BYTES: usize = 2 << 20;
/// Less than this is as cheap to read again.
const MIN_SHELVED_BYTES: usize = 16 << 10;
const SHELF_ENTRY_BYTES: usize = 512;
/// What was shelved may since have been deleted, and its partition has grown.
const SHELF_LIFE: Duration = Duration::from_secs(10);
/// Each read or wait at another node takes a link.
const MAX_FORWARDED_READS: usize = 32;
const MAX_FORWARDED_WAITS: usize = 64;
/// How often those beyond that look instead.
const FORWARDED_POLL: Duration = Duration::from_millis(500);

/// Records from some offset on, and what their partition held when they were read.
pub struct Stretch {
    pub start: Offset,
    /// Of what is committed.
    pub end: Offset,
    /// Where its reader goes on from.
    pub next: Offset,
    /// Whether the leader has confirmed that the offset asked for is not in the partition.
    pub is_outside: bool,
    /// The replica here and its high watermark, if that is what was read.
    place: Option<(Place, Offset)>,
    excerpt: Option<Excerpt>,
    parts: VecDeque<Bytes>,
    /// The offset after the parts.
    limit: Offset,
    is_of_large_batch: bool,
    /// Since when it has had memory of its own.
    shelved: Option<Moment>,
    memory: Permit,
}

/// One shard's stretches that await their readers, and its turns at other nodes.
pub(super) struct Shelf {
    stretches: RefCell<BTreeMap<(LineId, Source, Offset), Stretch>>,
    bytes: Cell<usize>,
    is_swept: Cell<bool>,
    forwarded_reads: Budget,
    forwarded_waits: Budget,
}

impl Default for Shelf {
    fn default() -> Self {
        Self {
            stretches: RefCell::default(),
            bytes: Cell::new(0),
            is_swept: Cell::new(false),
            forwarded_reads: Budget::new(MAX_FORWARDED_READS),
            forwarded_waits: Budget::new(MAX_FORWARDED_WAITS),
        }
    }
}

impl Stretch {
    fn new(from: Offset, start: Offset, end: Offset, memory: Permit) -> Self {
        Self {
            start,
            end,
            next: from,
            is_outside: false,
            place: None,
            excerpt: None,
            parts: VecDeque::new(),
            limit: from,
            is_of_large_batch: false,
            shelved: None,
            memory,
        }
    }

    fn unread_bytes(&self) -> usize {
        let parts: usize = self.parts.iter().map(Bytes::len).sum();
        parts + self.excerpt.as_ref().map_or(0, Excerpt::unread_bytes)
    }

    pub async fn take_record(&mut self, broker: &Broker) -> Result<Option<Record>, BatchError> {
        loop {
            while let Some(excerpt) = &mut self.excerpt {
                match excerpt.take_record()? {
                    Some(record) if record.offset < self.next => {}
                    Some(record) => {
                        self.next = Offset(record.offset.0 + 1);
                        return Ok(Some(record));
                    }
                    None => (self.next, self.excerpt) = (self.next.max(excerpt.end), None),
                }
            }
            let Some(part) = self.parts.front_mut() else {
                self.next = self.next.max(self.limit);
                return Ok(None);
            };
            if part.is_empty() {
                self.parts.pop_front();
                continue;
            }
            let header = BatchHeader::parse(part)?;
            let (length, last) = (header.total_bytes(), header.last_offset());
            let batch = part.slice(..length);
            part.advance(length);
            if last >= self.next {
                self.excerpt = match Excerpt::whole(&batch)? {
                    Some(excerpt) => Some(excerpt),
                    None => Some(Box::pin(self.inflate(broker, &batch, last)).await?),
                };
            }
        }
    }

    async fn inflate(
        &mut self,
        broker: &Broker,
        batch: &Bytes,
        last: Offset,
    ) -> Result<Excerpt, BatchError> {
        let (from, enough) = (self.next, EXCERPT_BYTES.min(broker.shelf_capacity() / 4));
        let begin = || Excerption::begin(batch, from, enough);
        let advance = |job: &mut Excerption, bytes| Ok((job.advance(bytes)?, job.memory_bytes()));
        let excerpt = broker.inflate(begin()?, begin, advance).await?;
        if excerpt.end <= last {
            (self.parts, self.limit) = (VecDeque::new(), excerpt.end);
        }
        self.is_of_large_batch = batch.len().max(excerpt.unread_bytes()) >= MIN_SHELVED_BYTES;
        let held = self.unread_bytes() + excerpt.unread_bytes();
        self.memory.resize(self.memory.amount().max(held));
        Ok(excerpt)
    }

    /// Makes the record that was taken last, which is at `offset`, the next again.
    pub fn step_back(&mut self, offset: Offset) {
        self.excerpt.iter_mut().for_each(Excerpt::step_back);
        self.next = offset;
    }
}

impl Broker {
    fn shelf_capacity(&self) -> usize {
        self.memory().waiting_fetches.capacity() / 2
    }

    /// From the replica here if it is in sync, and otherwise from the leader. It does not wait.
    pub async fn read_stretch(
        &self,
        reader: LineId,
        key: PartitionKey,
        from: Offset,
    ) -> Result<Stretch, Fault> {
        let shelf = &self.0.shelf;
        let shelved = shelf.stretches.borrow_mut().remove(&(reader, key.into(), from));
        if let Some(stretch) = shelved {
            shelf.bytes.set(shelf.bytes.get() - stretch.memory.amount());
            return Ok(stretch);
        }
        if let Some(stretch) = self.read_stretch_here(key, from).await {
            return Ok(stretch);
        }
        let _turn = shelf.forwarded_reads.acquire(1).await;
        let responses = &self.memory().responses;
        // It cannot be held meanwhile, as the leader may turn out to be here, and need it too.
        drop(responses.acquire(READ_BYTES).await);
        let glimpse = Box::pin(self.peek_anywhere(key, from, READ_BYTES)).await?;
        let mut stretch = Stretch::new(from, glimpse.start, glimpse.end, responses.overdraw(0));
        stretch.is_outside =
            glimpse.portion.is_none() && !(glimpse.start..=glimpse.end).contains(&from);
        if let Some(portion) = glimpse.portion {
            (stretch.parts, stretch.limit) = (portion.parts().cloned().collect(), portion.next);
            stretch.memory.resize(stretch.unread_bytes());
        }
        Ok(stretch)
    }

    /// Whatever goes wrong here, the leader has the last word.
    pub(super) async fn read_stretch_here(
        &self,
        key: PartitionKey,
        from: Offset,
    ) -> Option<Stretch> {
        let place = locate(self.metadata().topic_by_id(key.topic)?, key.index).ok()?;
        let partition =
            PartitionFetch { target: Target::committed(place), from, max_bytes: READ_BYTES };
        let fetch = Fetch {
            partitions: vec![Ok(partition)],
            min_bytes: 1,
            max_bytes: READ_BYTES,
            max_wait: Duration::ZERO,
        };
        let anywhere = Some(Vicinity::default());
        let (mut outcomes, memory) = Box::pin(self.fetch_near(&fetch, anywhere, pending())).await;
        let fetched = outcomes.pop()?.ok().filter(|it| it.elsewhere.is_none())?;
        let Fetched { status, end, .. } = fetched;
        Some(Stretch {
            place: Some((place, status.end)),
            limit: fetched.batches.next,
            parts: fetched.into_parts().into(),
            ..Stretch::new(from, status.start, end, memory)
        })
    }

    /// Waits until there may be more than `stretch` has seen. The caller sets the time limit.
    pub async fn until_longer(&self, key: PartitionKey, stretch: Stretch) {
        let (place, next) = (stretch.place, stretch.next);
        drop(stretch);
        if let Some((place, end)) = place {
            let wait = move |broker: &Broker| {
                let watch = Watch::new(1);
                broker.store(place).watch(place.replica, end, &watch);
                async move { watch.wait().await }
            };
            return self.begin_on(self.owner(place), wait).await.await;
        }
        // A watch can end at once without news, as when the leader has just died.
        let earliest = self.io().now() + FORWARDED_POLL / 100;
        let turn = self.0.shelf.forwarded_waits.try_acquire(1);
        if turn.is_none()
            || Box::pin(self.watch_anywhere(&[(key, next)], Duration::MAX)).await.is_err()
        {
            self.io().sleep(FORWARDED_POLL).await;
        }
        self.io().sleep_until(earliest).await;
    }

    /// Keeps what is unread for the reader's next request, if that is worth it and there is room.
    pub fn shelve(&self, reader: LineId, key: PartitionKey, mut stretch: Stretch) {
        let (shelf, unread) = (&self.0.shelf, stretch.unread_bytes());
        let is_dear = stretch.is_of_large_batch || stretch.shelved.is_some();
        let least = if is_dear { 1 } else { MIN_SHELVED_BYTES };
        let bytes = match stretch.shelved {
            Some(_) => stretch.memory.amount(),
            None => unread + SHELF_ENTRY_BYTES,
        };
        if unread < least || shelf.bytes.get() + bytes > self.shelf_capacity() {
            return;
        }
        if stretch.shelved.is_none() {
            let Some(memory) = self.memory().waiting_fetches.try_acquire(bytes) else { return };
            // The buffers that it was read into belong to the cache.
            stretch.excerpt.iter_mut().for_each(Excerpt::detach);
            stretch.parts.iter_mut().for_each(|part| *part = Bytes::copy_from_slice(part));
            (stretch.memory, stretch.shelved) = (memory, Some(self.io().now()));
        }
        if stretch.shelved.is_some_and(|since| self.io().now().since(since) >= SHELF_LIFE) {
            return;
        }
        let old = shelf.stretches.borrow_mut().insert((reader, key.into(), stretch.next), stretch);
        shelf.bytes.set(shelf.bytes.get() + bytes - old.map_or(0, |old| old.memory.amount()));
        if !shelf.is_swept.replace(true) {
            self.io().spawn(self.clone().sweep_shelf());
        }
    }

    async fn sweep_shelf(self) {
        let shelf = &self.0.shelf;
        while shelf.is_swept.get() {
            self.io().sleep(SHELF_LIFE / 2).await;
            let (now, stretches) = (self.io().now(), &mut *shelf.stretches.borrow_mut());
            stretches.retain(|_, it| it.shelved.is_some_and(|since| now.since(since) < SHELF_LIFE));
            shelf.bytes.set(stretches.values().map(|it| it.memory.amount()).sum());
            shelf.is_swept.set(!stretches.is_empty());
        }
    }
}
