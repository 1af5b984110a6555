//! A replica's Raft log: the entries that are not applied yet, and on a leader those that a
//! follower still needs. Raft orders them, and never sees their contents.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;
use raft::eraftpb::{Entry, EntryType, Snapshot};
use raft::{GetEntriesContext, RaftState, StorageError};
use ringmq_log::format::{Body, EntryHeader, Extent};
use ringmq_log::{Location, Ticket};
use ringmq_record::RaftIndex;

use crate::message::EntryId;

/// One message takes no more entries once it has this much.
pub(crate) const APPEND_BYTES: usize = 512 << 10;

/// An entry that has been given to the log.
pub(crate) struct Slot {
    pub header: EntryHeader,
    /// A batch is kept only for followers, and read again when one needs it after all.
    pub payload: Option<Bytes>,
    pub ticket: Ticket,
    /// Known once the entry is durable.
    pub location: Option<Location>,
}

impl Slot {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.payload.as_ref().map_or(0, Bytes::len)
    }

    fn can_be_sent(&self) -> bool {
        self.payload.is_some() || matches!(self.header.body, Body::Noop | Body::Trim(_))
    }

    pub fn id(&self) -> EntryId {
        EntryId { index: self.header.index, term: self.header.term }
    }

    pub fn stored_batch(&self) -> Option<(Extent, Location)> {
        self.header.body.extent().zip(self.location)
    }
}

/// Bounded by the store's budget for entries, which stops leaders from keeping and taking more.
#[derive(Default)]
pub(crate) struct Entries {
    /// The entry before the first.
    base: EntryId,
    slots: VecDeque<Slot>,
    bytes: usize,
    /// An entry that Raft wanted to send, and whose batch is not in memory.
    pub wanted: Option<RaftIndex>,
}

impl Entries {
    pub fn base(&self) -> RaftIndex {
        self.base.index
    }

    pub fn last(&self) -> RaftIndex {
        RaftIndex(self.base.index.0 + self.slots.len() as u64)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn place(&self, index: RaftIndex) -> Option<usize> {
        index.0.checked_sub(self.base.index.0 + 1).map(|place| place as usize)
    }

    pub fn get(&self, index: RaftIndex) -> Option<&Slot> {
        self.slots.get(self.place(index)?)
    }

    pub fn after(&self, index: RaftIndex) -> impl DoubleEndedIterator<Item = &Slot> {
        self.slots.range(self.place(index.next()).unwrap_or(0).min(self.slots.len())..)
    }

    pub fn holds(&self, id: EntryId) -> bool {
        id == self.base || self.get(id.index).is_some_and(|slot| slot.id() == id)
    }

    /// Changes the entry `id`, if it is still here.
    pub fn update(&mut self, id: EntryId, change: impl FnOnce(&mut Slot)) {
        let slot = self.place(id.index).and_then(|place| self.slots.get_mut(place));
        if let Some(slot) = slot.filter(|slot| slot.id() == id) {
            self.bytes -= slot.bytes();
            change(slot);
            self.bytes += slot.bytes();
        }
    }

    /// Puts an entry in place of all from its index on, and says whether there were any.
    pub fn put(&mut self, slot: Slot) -> bool {
        let place = self.place(slot.header.index).expect("applied entries are not replaced");
        let replaces = place < self.slots.len();
        self.bytes -= self.slots.drain(place..).map(|slot| slot.bytes()).sum::<usize>();
        // Most partitions have one entry in flight, and a queue's least growth is to four.
        if self.slots.capacity() == 0 {
            self.slots.reserve_exact(1);
        }
        self.bytes += slot.bytes();
        self.slots.push_back(slot);
        replaces
    }

    /// Drops the entries up to `index`, which are applied.
    pub fn release(&mut self, index: RaftIndex) {
        while let Some(slot) = self.slots.pop_front_if(|slot| slot.header.index <= index) {
            (self.base, self.bytes) = (slot.id(), self.bytes - slot.bytes());
        }
        if self.slots.is_empty() {
            self.slots.shrink_to(8);
        }
    }

    /// Frees the batches that were kept for followers.
    pub fn drop_batches(&mut self) {
        for slot in self.slots.iter_mut().filter(|slot| !slot.header.body.holds_state()) {
            self.bytes -= slot.payload.take().map_or(0, |batch| batch.len());
        }
    }

    pub fn shrink(&mut self) {
        self.slots.shrink_to_fit();
    }

    pub fn reset(&mut self, base: EntryId) {
        *self = Self { base, ..Self::default() };
    }
}

/// Raft's view of the entries.
pub(crate) struct View {
    pub entries: Rc<RefCell<Entries>>,
    /// Asked for once.
    pub initial: RefCell<Option<Box<RaftState>>>,
}

/// Raft does not campaign while a change of membership waits to be applied, so it must see those.
pub(crate) fn raft_entry(header: &EntryHeader) -> Entry {
    let entry_type = match header.body {
        Body::Members => EntryType::EntryConfChangeV2,
        _ => EntryType::EntryNormal,
    };
    Entry { index: header.index.0, term: header.term.0, entry_type, ..Entry::default() }
}

impl raft::Storage for View {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(*self.initial.take().ok_or(StorageError::Unavailable)?)
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        _max_size: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let entries = &mut *self.entries.borrow_mut();
        let (is_for_sending, mut bytes) = (context.can_async(), 0);
        let slots = entries.after(RaftIndex(low - 1)).take((high - low) as usize);
        let slots = slots.take_while(|slot| {
            let has_room = bytes < APPEND_BYTES;
            bytes += slot.bytes();
            !is_for_sending || has_room && slot.can_be_sent()
        });
        let found: Vec<_> = slots.map(|slot| raft_entry(&slot.header)).collect();
        if found.is_empty() {
            entries.wanted.get_or_insert(RaftIndex(low));
            return Err(StorageError::LogTemporarilyUnavailable.into());
        }
        Ok(found)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        let (entries, index) = (self.entries.borrow(), RaftIndex(index));
        match entries.get(index) {
            Some(slot) => Ok(slot.header.term.0),
            None if index == entries.base.index => Ok(entries.base.term.0),
            None if index < entries.base.index => Err(StorageError::Compacted.into()),
            None => Err(StorageError::Unavailable.into()),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.entries.borrow().base.index.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.entries.borrow().last().0)
    }

    /// A follower that is too far behind pulls batches and state outside Raft.
    fn snapshot(&self, _request_index: u64, _to: u64) -> raft::Result<Snapshot> {
        Err(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}
