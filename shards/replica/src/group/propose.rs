//! What a leader is asked to append.

use bytes::Bytes;
use ringmq_log::format::{BatchInfo, Body, EntryHeader, Extent};
use ringmq_log::{Ticket, Urgency};
use ringmq_record::{
    CheckedBatch, Marker, Offset, ProducerStamp, RaftIndex, Role, Term, Timestamp, Verdict,
};

use super::Context;
use super::leader::{Leadership, Need};
use crate::entries::raft_entry;
use crate::replica::Replica;
use crate::{Acks, AppendError, Appended, Completion, Demands};

/// What the node can still take.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub on_disk: bool,
    pub for_producers: bool,
}

/// What an accepted batch waits for.
pub(crate) enum Accepted {
    Written(Ticket),
    Synced(Ticket),
    Replicated(Completion),
}

impl Replica {
    fn accepting(&self) -> Result<&Leadership, AppendError> {
        let group = self.group.as_ref().ok_or(AppendError::UnknownReplica)?;
        group.leadership.as_ref().filter(|it| !it.is_handing_over()).ok_or(AppendError::NotLeader)
    }

    /// Appends an entry to the log that this replica leads.
    pub(super) fn propose_entry(
        &mut self,
        body: Body,
        payload: Bytes,
        urgency: Urgency,
        cx: &mut Context,
    ) -> RaftIndex {
        let (replica, term, index) = (self.id, self.vote.term, self.entries.borrow().last().next());
        let header = EntryHeader { replica, term, index, committed: index, time: cx.wall(), body };
        let raft = &mut self.group.as_mut().expect("a leader has a group").raft;
        assert!(raft.append_entry(&mut [raft_entry(&header)]), "Raft was given no limit");
        self.persist(header, payload, urgency, cx);
        if self.state.membership.members.len() > 1 {
            self.note_proposal(index, cx.io.now());
            self.group.iter_mut().for_each(|group| group.raft.bcast_append());
            self.wake(cx);
        }
        index
    }

    /// A client's producer that is not known here. The node's own are always admitted.
    pub fn newcomer(&self, producer: Option<ProducerStamp>) -> Option<ProducerStamp> {
        producer.filter(|stamp| !self.state.producers.knows(stamp.id) && !stamp.id.is_reserved())
    }

    /// Says whether it has followers, if it can append on these terms.
    fn meet_demands(
        &mut self,
        demands: Demands,
        newcomer: Option<ProducerStamp>,
        now: Timestamp,
    ) -> Result<bool, AppendError> {
        let has_followers = self.accepting().and_then(|leadership| {
            let (in_sync, needed) = (leadership.copies_in_sync(), self.goal.min_copies.into());
            match demands.term {
                Some(term) if term != self.vote.term => Err(AppendError::NotLeader),
                _ if demands.acks == Acks::All && in_sync < needed => {
                    Err(AppendError::TooFewCopies { in_sync, needed })
                }
                _ => Ok(leadership.has_followers()),
            }
        });
        if has_followers.is_err() && newcomer.is_some() {
            self.state.producers.suspect_gaps(now);
        }
        has_followers
    }

    /// Whether [`Self::append`] would now take a batch for new, and not for a retry.
    pub fn foresee(
        &mut self,
        producer: Option<ProducerStamp>,
        records: u32,
        demands: Demands,
        now: Timestamp,
    ) -> Result<bool, AppendError> {
        let newcomer = self.newcomer(producer);
        self.meet_demands(demands, newcomer, now)?;
        if let Some(stamp) = producer
            && self.state.producers.check(stamp, records)?.is_some()
        {
            return Ok(false);
        }
        let room = demands.has_room.then_some(()).ok_or(AppendError::DiskFull);
        newcomer.map_or(room, |stamp| self.state.producers.admit(stamp, room, now)).map(|()| true)
    }

    pub fn append(
        &mut self,
        batch: CheckedBatch,
        demands: Demands,
        room: Room,
        cx: &mut Context,
    ) -> Result<(Appended, Accepted), AppendError> {
        let (producer, records, now) = (batch.producer(), batch.record_count(), cx.wall());
        let newcomer = self.newcomer(producer);
        let has_followers = self.meet_demands(demands, newcomer, now)?;
        let need = if demands.acks == Acks::All { Need::Copies } else { Need::Nothing };
        let start = self.state.applied.start;

        if let Some(stamp) = producer
            && let Some(original) = self.state.producers.check(stamp, records)?
        {
            let (base_offset, max_time) = (original.base_offset, original.max_time);
            let index = match base_offset < self.state.applied.end {
                true => self.state.applied.index,
                false => self.entries.borrow().last(),
            };
            let completion = self.wait(index, need, demands.patience, cx);
            return Ok((
                Appended { base_offset, max_time, start },
                Accepted::Replicated(completion),
            ));
        }
        let role = batch.role();
        producer.map_or(Ok(()), |stamp| self.state.producers.check_role(stamp, role))?;
        let on_disk = room.on_disk && cx.log.admits(batch.bytes().len());
        let on_disk = on_disk.then_some(()).ok_or(AppendError::DiskFull);
        let in_memory = |has_room: bool, error| has_room.then_some(()).ok_or(error);
        // Entries pile up only where nothing commits, and their producers have given up waiting.
        let is_swamped = has_followers && cx.entry_bytes > 3 * cx.config.entry_bytes;
        let verdict = on_disk.and(in_memory(!is_swamped, AppendError::Swamped));
        match newcomer {
            Some(stamp) => {
                let verdict =
                    verdict.and(in_memory(room.for_producers, AppendError::TooManyProducers));
                self.state.producers.admit(stamp, verdict, now)?;
            }
            None => verdict?,
        }
        // A batch without timestamps would otherwise expire at once.
        let max_time = Some(batch.max_timestamp()).filter(|time| time.0 >= 0).unwrap_or(now);
        let first = self.log_end();
        let extent = Extent { first, end: first.after(records), max_time };
        if let Some(stamp) = producer {
            self.state.producers.propose(stamp, (extent, role), now);
        }
        // Followers answer only for what they have synced, so `flush=async` cannot spare that wait.
        // A producer that outruns its followers is slowed by waiting for them too.
        let is_throttled = cx.entry_bytes > cx.config.entry_bytes / 2;
        let is_local = !has_followers || demands.acks == Acks::Leader && !is_throttled;
        let urgency = if is_local { demands.urgency } else { Urgency::Sync };
        let body = Body::Batch(BatchInfo { extent, producer, role });
        let index = self.propose_entry(body, batch.into_bytes(), urgency, cx);
        let accepted = match urgency {
            Urgency::Deferred => Accepted::Written(self.last_ticket),
            Urgency::Sync if is_local => Accepted::Synced(self.last_ticket),
            Urgency::Sync => Accepted::Replicated(self.wait(index, need, demands.patience, cx)),
        };
        Ok((Appended { base_offset: first, max_time, start }, accepted))
    }

    pub fn end_transaction(
        &mut self,
        marker: Marker,
        has_room_for_producers: bool,
        cx: &mut Context,
    ) -> Result<Completion, AppendError> {
        self.meet_demands(Urgency::Sync.into(), None, cx.wall())?;
        // Such a producer has written nothing here, so its marker's wait holds no reader back.
        if !has_room_for_producers && self.newcomer(Some(marker.stamp())).is_some() {
            return Err(AppendError::TooManyProducers);
        }
        if self.state.producers.lacks(marker) {
            self.append_marker(marker, cx)?;
        }
        let last = self.entries.borrow().last();
        Ok(self.wait(last, Need::Copies, Some(crate::store::PATIENCE), cx))
    }

    fn append_marker(&mut self, marker: Marker, cx: &mut Context) -> Result<(), AppendError> {
        let (now, first, number) = (cx.wall(), self.log_end(), marker.number);
        let listed = match marker.verdict {
            Verdict::Commit => &[],
            Verdict::Abort => self
                .state
                .applied
                .aborts
                .next_page(self.accepting()?.listed_until, cx.config.aborts_per_page),
        };
        let lists_until = listed.last().map_or(Offset(0), |last| last.marker.after(1));
        let batch = marker.batch(now, listed);
        if !cx.log.admits(batch.len()) {
            return Err(AppendError::DiskFull);
        }
        if let Some(leadership) = self.leadership_mut() {
            leadership.listed_until = leadership.listed_until.max(lists_until);
        }
        let role = match marker.verdict {
            Verdict::Commit => Role::Commit(number),
            Verdict::Abort => Role::Abort { number, lists_until },
        };
        let (extent, stamp) =
            (Extent { first, end: first.after(1), max_time: now }, marker.stamp());
        self.state.producers.propose(stamp, (extent, role), now);
        let body = Body::Batch(BatchInfo { extent, producer: Some(stamp), role });
        self.propose_entry(body, batch, Urgency::Sync, cx);
        Ok(())
    }

    pub fn propose(&mut self, command: Bytes, cx: &mut Context) -> Result<Completion, AppendError> {
        self.accepting()?;
        if !cx.log.admits(2 * command.len()) {
            return Err(AppendError::DiskFull);
        }
        let index = self.propose_entry(Body::Command, command, Urgency::Sync, cx);
        Ok(self.wait(index, Need::Nothing, None, cx))
    }

    /// Without a payload, it only waits. The watermark does not refuse this, as settling frees space.
    pub fn settle(
        &mut self,
        term: Term,
        payload: Option<Bytes>,
        cx: &mut Context,
    ) -> Result<Completion, AppendError> {
        self.accepting()?;
        if term != self.vote.term {
            return Err(AppendError::NotLeader);
        }
        if let Some(payload) = payload {
            if !cx.log.admits(2 * payload.len()) {
                return Err(AppendError::DiskFull);
            }
            self.propose_entry(Body::Settlement, payload, Urgency::Sync, cx);
        }
        let last = self.entries.borrow().last();
        Ok(self.wait(last, Need::Nothing, Some(crate::store::PATIENCE), cx))
    }

    /// Proposes a new start, which is not above the end. A full disk does not refuse this.
    pub fn trim(&mut self, start: Offset, cx: &mut Context) -> Result<Completion, AppendError> {
        self.accepting()?;
        if start > self.state.applied.start.max(self.cleaning.trimmed_to) {
            // One at a time is enough to get a stuck log going, and keeps its queue short.
            if self.cleaning.trimmed_to > self.state.applied.start && cx.log.is_starved() {
                return Err(AppendError::DiskFull);
            }
            self.cleaning.trimmed_to = start;
            self.propose_entry(Body::Trim(start), Bytes::new(), Urgency::Sync, cx);
        }
        let last = self.entries.borrow().last();
        Ok(self.wait(last, Need::Nothing, Some(crate::store::PATIENCE), cx))
    }
}
