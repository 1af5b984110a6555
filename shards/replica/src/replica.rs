//! One replica: what its durable entries add up to. Replay and a running store take the same path.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;
use ringmq_log::format::archive::{Stored, Undecodable, Versioned};
use ringmq_log::format::{Body, EntryHeader, Extent};
use ringmq_log::{Closed, Location, Log, Ticket, Urgency};
use ringmq_record::{Offset, RaftIndex, ReplicaId, Term, Timestamp};

use crate::cleaner::Cleaning;
use crate::entries::{Entries, Slot};
use crate::format::{Holdings, ReplicaCheckpoint, Snapshot, UnappliedEntry, Vote};
use crate::group::Group;
use crate::message::EntryId;
use crate::state::State;
use crate::watch::Watches;
use crate::{Goal, StateMachine};

#[derive(Default)]
pub(crate) struct Replica {
    pub id: ReplicaId,
    pub state: State,
    pub vote: Vote,
    /// The last term in which it has followed a leader.
    pub led_term: Term,
    pub holdings: Holdings,
    pub entries: Rc<RefCell<Entries>>,
    /// Its last record that is durable.
    pub seen: Option<Location>,
    /// Its last record, and the last that replaced entries.
    pub last_ticket: Ticket,
    pub last_truncation: Ticket,
    /// `None` for a replica that was found on disk, until the metadata says that it is ours.
    pub group: Option<Group>,
    pub goal: Goal,
    /// Set while records from outside Raft are being written: nothing is appended or applied, so
    /// that they meet the same state in a replay. With the payload of one that holds state.
    pub intake: Option<(Ticket, Option<Bytes>)>,
    pub is_catching_up: bool,
    pub unanswered_pulls: u8,
    /// Every member has committed the records below this.
    pub shared_end: Offset,
    /// Whether it may drop tombstones, and so needs to know that. `None` until it has a policy.
    pub is_compacted: Option<bool>,
    /// The most that a record has told replay is committed.
    pub recorded_commit: RaftIndex,
    /// Until this record is durable, a restart would go back to this start.
    pub former_start: Option<(Ticket, Offset)>,
    /// Whether it can only be mended by making a new replica in its place.
    pub is_unfit: bool,
    pub watches: Watches,
    pub cleaning: Cleaning,
    /// Whether the last checkpoint is out of date.
    pub changed: bool,
}

impl Replica {
    pub fn new(id: ReplicaId, machine: Option<Box<dyn StateMachine>>) -> Box<Self> {
        Box::new(Self { id, state: State { machine, ..State::default() }, ..Self::default() })
    }

    pub fn restore(&mut self, checkpoint: &[u8], log: &Log) -> Result<(), Undecodable> {
        let ReplicaCheckpoint { seen, vote, snapshot, holdings, unapplied, published } =
            Stored::decode(checkpoint)?;
        (self.seen, self.vote, self.holdings) = (seen, vote, holdings);
        self.state.restore(snapshot)?;
        let mut entries = self.entries.borrow_mut();
        entries.reset(self.state.last_applied());
        for UnappliedEntry { header, location, state } in unapplied {
            let (payload, location) = (state.map(Bytes::from), Some(location));
            entries.put(Slot { header, payload, ticket: Ticket::default(), location });
        }
        for (extent, location) in published {
            log.publish(self.id, extent, location);
        }
        Ok(())
    }

    pub fn checkpoint(&self, log: &Log, closed: &Closed) -> Vec<u8> {
        let entries = self.entries.borrow();
        let unapplied = entries.after(self.state.applied.index).map_while(|slot| {
            let state = slot.payload.as_ref().filter(|_| slot.header.body.holds_state());
            let state = state.map(|payload| payload.to_vec());
            Some(UnappliedEntry { header: slot.header, location: slot.location?, state })
        });
        ReplicaCheckpoint {
            seen: self.seen,
            vote: self.vote,
            snapshot: self.state.snapshot(),
            holdings: self.holdings,
            unapplied: unapplied.collect(),
            published: log.published_after(self.id, closed),
        }
        .encode()
    }

    /// The records from here on must be kept.
    pub fn kept_start(&self) -> Offset {
        self.former_start.map_or(self.state.applied.start, |(_, start)| start)
    }

    pub fn shared_end(&self) -> Offset {
        if self.state.membership.members.len() > 1 { self.shared_end } else { Offset(i64::MAX) }
    }

    /// Queues a record that has no place in the Raft log. It tells replay how much is applied.
    pub fn record(&mut self, body: Body, payload: Bytes, log: &Log) -> Ticket {
        let (replica, term, index) = (self.id, self.vote.term, self.state.applied.index);
        let time = Timestamp(0);
        let header = EntryHeader { replica, term, index, committed: index, time, body };
        self.last_ticket = log.append(header, payload, Urgency::Sync);
        self.last_ticket
    }

    /// Takes in a record that an earlier run wrote.
    pub fn replay(
        &mut self,
        header: EntryHeader,
        location: Location,
        payload: Option<Bytes>,
        log: &Log,
    ) -> Result<(), Undecodable> {
        let place = |at: Location| (at.segment, at.position);
        if self.seen.is_some_and(|seen| place(location) <= place(seen)) {
            return Ok(());
        }
        if header.term > self.vote.term {
            self.vote = Vote { term: header.term, candidate: None };
        }
        self.state.lost_entries |= header.body.holds_state() && payload.is_none();
        if header.body.is_ordered() && header.index > self.state.applied.index {
            self.replay_entry(header, location, payload.clone(), log)?;
        }
        self.state.lost_entries |= header.committed > self.entries.borrow().last();
        self.apply_up_to(header.committed, log)?;
        self.entries.borrow_mut().release(self.state.applied.index);
        self.absorb(header, location, payload, log)
    }

    fn replay_entry(
        &mut self,
        header: EntryHeader,
        location: Location,
        payload: Option<Bytes>,
        log: &Log,
    ) -> Result<(), Undecodable> {
        if header.index > self.entries.borrow().last().next() {
            self.state.lost_entries = true;
            self.apply_up_to(header.index, log)?;
            self.state.applied.index = RaftIndex(header.index.0 - 1);
            self.entries.borrow_mut().reset(self.state.last_applied());
        }
        self.learn_founders(&header, payload.as_deref())?;
        let slot = Slot { header, payload, ticket: Ticket::default(), location: Some(location) };
        self.entries.borrow_mut().put(slot);
        Ok(())
    }

    /// A group's first entry names its founders in any term, so it counts before it is committed.
    fn learn_founders(
        &mut self,
        header: &EntryHeader,
        payload: Option<&[u8]>,
    ) -> Result<(), Undecodable> {
        if let (RaftIndex(1), Body::Members, Some(founders)) = (header.index, header.body, payload)
            && self.state.membership.members.is_empty()
        {
            self.state.membership = Versioned::from_stored(founders)?;
        }
        Ok(())
    }

    /// Acts on a record that has become durable.
    pub fn absorb(
        &mut self,
        header: EntryHeader,
        location: Location,
        payload: Option<Bytes>,
        log: &Log,
    ) -> Result<(), Undecodable> {
        (self.seen, self.changed) = (Some(location), true);
        match (header.body, payload) {
            (Body::Vote(candidate), _) if header.term == self.vote.term => {
                self.vote.candidate = candidate.or(self.vote.candidate);
            }
            (Body::Carried(_), _) => {
                let id = EntryId { index: header.index, term: header.term };
                let mut entries = self.entries.borrow_mut();
                entries.update(id, |slot| slot.location = slot.location.and(Some(location)));
            }
            (Body::Floor { start, horizon }, _) => {
                self.state.trim(start);
                self.holdings.end = self.holdings.end.max(start);
                self.holdings.horizon = self.holdings.horizon.max(horizon);
            }
            (Body::Copy(extent), _) if extent.first == self.holdings.end => {
                self.hold(extent, location, log);
            }
            (Body::Install, Some(snapshot)) => self.install(Versioned::from_stored(&snapshot)?)?,
            (Body::Force, Some(membership)) => {
                self.apply_up_to(RaftIndex(u64::MAX), log)?;
                self.entries.borrow_mut().reset(self.state.last_applied());
                self.state.applied.end = self.state.applied.end.max(self.holdings.end);
                self.state.membership = Versioned::from_stored(&membership)?;
                self.state.lost_entries = false;
            }
            _ => {}
        }
        Ok(())
    }

    fn install(&mut self, snapshot: Snapshot) -> Result<(), Undecodable> {
        // Only damage can have taken the copies before it.
        self.state.lost_entries |= self.holdings.end < snapshot.applied.end;
        let start = self.state.applied.start;
        self.state.restore(snapshot)?;
        self.state.trim(start);
        self.entries.borrow_mut().reset(self.state.last_applied());
        self.watches.count(usize::MAX);
        Ok(())
    }

    fn hold(&mut self, extent: Extent, location: Location, log: &Log) {
        log.publish(self.id, extent, location);
        self.holdings.end = extent.end;
        self.cleaning.bytes += u64::from(location.length);
    }

    /// Applies the durable entries up to `committed`, and says whether the membership changed.
    pub fn apply_up_to(&mut self, committed: RaftIndex, log: &Log) -> Result<bool, Undecodable> {
        let entries = self.entries.clone();
        let (mut bytes, mut regrouped, held_from) = (0, false, self.state.producers.first_open());
        for slot in entries.borrow().after(self.state.applied.index) {
            let Some(location) = slot.location.filter(|_| slot.header.index <= committed) else {
                break;
            };
            self.state.apply(&slot.header, slot.payload.as_deref())?;
            self.changed = true;
            regrouped |= slot.header.body == Body::Members;
            if let Some(extent) = slot.header.body.extent() {
                bytes += location.length as usize;
                if extent.end > self.holdings.end {
                    self.hold(extent, location, log);
                }
            }
        }
        if bytes > 0 {
            // A marker may release any amount.
            let is_released =
                held_from.is_some_and(|from| self.state.producers.first_open() != Some(from));
            self.watches.count(if is_released { usize::MAX } else { bytes });
        }
        Ok(regrouped)
    }

    /// An only voter's durable entries are on a majority, and no other leader can follow.
    pub fn commit_if_alone(&mut self, log: &Log) -> Result<(), Undecodable> {
        while self.state.membership.is_only_voter(self.id) {
            let applied = self.state.applied.index;
            self.apply_up_to(applied.next(), log)?;
            if self.state.applied.index == applied {
                break;
            }
        }
        self.entries.borrow_mut().release(self.state.applied.index);
        Ok(())
    }
}
