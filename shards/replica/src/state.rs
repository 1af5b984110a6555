//! What a replica's committed entries add up to. Replay and live commits take the same path.

use std::ops::Range;

use ringmq_log::format::archive::{Undecodable, Versioned};
use ringmq_log::format::{Body, EntryHeader};
use ringmq_record::{Offset, Role, Term};

use crate::format::{Applied, Membership, Snapshot};
use crate::message::EntryId;
use crate::producers::Producers;

/// Replicated state that a group's commands change, and its checkpoints hold.
pub trait StateMachine {
    /// Must depend on nothing but the state and the command.
    fn apply(&mut self, command: &[u8]) -> Result<(), Undecodable>;
    fn snapshot(&self) -> Vec<u8>;
    fn restore(&mut self, snapshot: &[u8]) -> Result<(), Undecodable>;
    /// What a peer sends is checked before it is stored, as it would also stop every later start.
    fn can_apply(&self, command: &[u8]) -> bool;
    fn can_restore(&self, snapshot: &[u8]) -> bool;
}

#[derive(Default)]
pub(crate) struct State {
    pub applied: Applied,
    /// Empty in a replica that has not heard from its group yet.
    pub membership: Membership,
    pub producers: Producers,
    pub machine: Option<Box<dyn StateMachine>>,
    /// Whether damage took entries, and their echoes too.
    pub lost_entries: bool,
}

impl State {
    pub fn can_apply(&self, command: &[u8]) -> bool {
        self.machine.as_ref().is_none_or(|machine| machine.can_apply(command))
    }

    pub fn can_restore(&self, snapshot: &Snapshot) -> bool {
        let stored = self.machine.as_ref().zip(snapshot.machine.as_ref());
        snapshot.membership.voters().next().is_some()
            && stored.is_none_or(|(machine, stored)| machine.can_restore(stored))
    }

    pub fn restore(&mut self, snapshot: Snapshot) -> Result<(), Undecodable> {
        let Snapshot { applied, membership, producers, machine } = snapshot;
        (self.applied, self.membership) = (applied, membership);
        self.producers = Producers::restore(producers);
        match (&mut self.machine, machine) {
            (Some(machine), Some(snapshot)) => machine.restore(&snapshot),
            _ => Ok(()),
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            applied: self.applied.clone(),
            membership: self.membership.clone(),
            producers: self.producers.snapshot(),
            machine: self.machine.as_ref().map(|machine| machine.snapshot()),
        }
    }

    pub fn last_applied(&self) -> EntryId {
        EntryId { index: self.applied.index, term: self.term() }
    }

    /// The offsets that can be read.
    pub fn offsets(&self) -> Range<Offset> {
        self.applied.start..self.applied.end
    }

    /// No transaction is open below this.
    pub fn stable_end(&self) -> Offset {
        self.producers.first_open().map_or(self.applied.end, |first| first.max(self.applied.start))
    }

    /// The term of the last applied entry.
    pub fn term(&self) -> Term {
        self.applied.terms.last().map_or(Term(0), |(term, _)| *term)
    }

    /// Applies the next committed entry. `payload` is `None` if it holds no state, or was lost.
    pub fn apply(
        &mut self,
        header: &EntryHeader,
        payload: Option<&[u8]>,
    ) -> Result<(), Undecodable> {
        self.applied.index = header.index;
        if header.term > self.term() {
            let end = self.applied.end;
            self.applied.terms.pop_if(|(_, start)| *start == end);
            self.applied.terms.push((header.term, end));
        }
        match (header.body, payload, &mut self.machine) {
            (Body::Batch(batch), ..) => {
                self.applied.end = batch.extent.end.max(self.applied.start);
                if let Role::Abort { lists_until, .. } = batch.role {
                    self.applied.aborts.page_out(lists_until, batch.extent.first);
                }
                if let Some(stamp) = batch.producer {
                    let aborted =
                        self.producers.apply(stamp, (batch.extent, batch.role), header.time);
                    self.applied.aborts.latest.extend(aborted);
                }
            }
            (Body::Trim(start), ..) => self.trim(start),
            (Body::Command, Some(command), Some(machine)) => machine.apply(command)?,
            (Body::Settlement, Some(settlement), _) => {
                self.applied.subscriptions.apply(Versioned::from_stored(settlement)?);
            }
            (Body::Members, Some(membership), _) => {
                self.membership = Versioned::from_stored(membership)?
            }
            _ => {}
        }
        Ok(())
    }

    /// Raises the start to one that is durable.
    pub fn trim(&mut self, start: Offset) {
        let Applied { start: current, end, terms, aborts, .. } = &mut self.applied;
        aborts.trim(start);
        // The end is below it where entries were lost, or this replica is behind.
        (*current, *end) = (start.max(*current), start.max(*end));
        let ended = terms.partition_point(|(_, first)| first <= current).saturating_sub(1);
        terms.drain(..ended);
        if let Some((_, first)) = terms.first_mut() {
            *first = (*first).max(*current);
        }
    }

    /// The greatest known term up to `term`, and where its records end. `None` for a future term.
    pub fn end_of_term(&self, term: Term, log_end: Offset) -> Option<(Term, Offset)> {
        let terms = &self.applied.terms;
        let later = terms.partition_point(|(known, _)| *known <= term);
        match terms.get(later) {
            Some(&(_, end)) => Some((later.checked_sub(1).map_or(term, |at| terms[at].0), end)),
            None => (term == self.term()).then_some((term, log_end)),
        }
    }

    /// The term of the record at `offset`.
    pub fn term_at(&self, offset: Offset) -> Term {
        let terms = &self.applied.terms;
        let later = terms.partition_point(|(_, start)| *start <= offset);
        terms.get(later.saturating_sub(1)).map_or(Term(0), |(term, _)| *term)
    }
}
