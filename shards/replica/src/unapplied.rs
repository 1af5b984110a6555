//! Raft's view of a replica's log: the entries that are not applied yet, all in memory.

use std::collections::VecDeque;

use bytes::Bytes;
use raft::eraftpb::{ConfState, Entry, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, StorageError};
use ringmq_log::format::EntryHeader;
use ringmq_log::{Location, Ticket};
use ringmq_record::{RaftIndex, ReplicaId, Term};

use crate::format::Vote;

/// An entry that has been given to the log.
pub(crate) struct Slot {
    pub header: EntryHeader,
    pub payload: Bytes,
    pub ticket: Ticket,
    /// Known once the entry is durable.
    pub location: Option<Location>,
}

pub(crate) struct Unapplied {
    initial: (Vote, ReplicaId),
    /// The last entry that was applied.
    base: (RaftIndex, Term),
    /// Bounded by the budget for requests, which stay admitted until they are answered, and by the
    /// log's limit on unsynced bytes.
    slots: VecDeque<Slot>,
}

impl Unapplied {
    pub fn new(replica: ReplicaId, vote: Vote, applied: (RaftIndex, Term)) -> Self {
        Self { initial: (vote, replica), base: applied, slots: VecDeque::new() }
    }

    pub fn last(&self) -> RaftIndex {
        RaftIndex(self.base.0.0 + self.slots.len() as u64)
    }

    pub fn push(&mut self, slot: Slot) {
        assert_eq!(slot.header.index, self.last().next());
        // Most partitions have one entry in flight, and a queue's least growth is to four.
        if self.slots.capacity() == 0 {
            self.slots.reserve_exact(1);
        }
        self.slots.push_back(slot);
    }

    pub fn locate(&mut self, ticket: Ticket, location: Location) {
        if let Ok(at) = self.slots.binary_search_by_key(&ticket, |slot| slot.ticket) {
            self.slots[at].location = Some(location);
        }
    }

    /// Takes the oldest entry, to apply it.
    pub fn pop(&mut self) -> Option<Slot> {
        let slot = self.slots.pop_front()?;
        self.base = (slot.header.index, slot.header.term);
        if self.slots.is_empty() {
            self.slots.shrink_to(8);
        }
        Some(slot)
    }

    fn slot(&self, index: u64) -> raft::Result<&Slot> {
        let at = index.checked_sub(self.base.0.0 + 1).ok_or(StorageError::Compacted)?;
        Ok(self.slots.get(at as usize).ok_or(StorageError::Unavailable)?)
    }
}

impl raft::Storage for Unapplied {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let (vote, replica) = self.initial;
        let hard_state = HardState {
            term: vote.term.0,
            vote: vote.candidate.unwrap_or_default().0,
            commit: self.base.0.0,
            ..HardState::default()
        };
        Ok(RaftState::new(hard_state, ConfState::from(([replica.0], []))))
    }

    /// Raft orders entries and the replica keeps their contents, so these have none.
    fn entries(
        &self,
        low: u64,
        high: u64,
        _max_size: impl Into<Option<u64>>,
        _context: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let entry = |index| Ok(Entry { index, term: self.term(index)?, ..Entry::default() });
        (low..high).map(entry).collect()
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        if index == self.base.0.0 { Ok(self.base.1.0) } else { Ok(self.slot(index)?.header.term.0) }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.base.0.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last().0)
    }

    /// Only a follower asks for one, and a group of one has none.
    fn snapshot(&self, _request_index: u64, _to: u64) -> raft::Result<Snapshot> {
        Err(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}
