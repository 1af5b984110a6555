//! Between Raft's messages and ours.

use std::iter::empty;

use bytes::Bytes;
use raft::CAMPAIGN_TRANSFER;
use raft::eraftpb::{Message as RaftMessage, MessageType};
use ringmq_log::Urgency;
use ringmq_log::format::archive::Versioned;
use ringmq_log::format::{Body, EntryHeader};
use ringmq_record::{BATCH_HEADER_BYTES, RaftIndex, ReplicaId, Term};

use super::{Context, Job, Peer};
use crate::entries::raft_entry;
use crate::format::Membership;
use crate::message::{Ballot, Content, EntryId, Message, Round};
use crate::planted::Bug;
use crate::replica::Replica;
use crate::state::State;

fn entry_id(index: u64, term: u64) -> EntryId {
    EntryId { index: RaftIndex(index), term: Term(term) }
}

/// Whether these could be a leader's entries, so that neither Raft nor the log trips over them.
fn are_well_formed(
    term: Term,
    after: EntryId,
    entries: &[EntryHeader],
    payloads: &[Bytes],
    state: &State,
) -> bool {
    (after.index.0..u64::MAX).zip(entries).zip(payloads).all(|((before, entry), payload)| {
        Some(entry.index.0) == before.checked_add(1)
            && entry.body.is_ordered()
            && (after.term..=term).contains(&entry.term)
            && match entry.body {
                Body::Batch(_) => payload.len() >= BATCH_HEADER_BYTES,
                Body::Command => state.can_apply(payload),
                Body::Settlement => crate::Settlement::from_stored(payload).is_ok(),
                Body::Members => {
                    Membership::from_stored(payload).is_ok_and(|it| it.voters().next().is_some())
                }
                _ => true,
            }
    })
}

impl Replica {
    /// Sends what needs nothing to be durable.
    pub(super) fn tell(&self, to: Peer, content: Content, cx: &mut Context) {
        cx.sites.send(to.site, Message { from: self.id, to: to.replica, content }, empty());
    }

    pub(super) fn post_to(&self, to: Peer, content: Content, cx: &mut Context) {
        self.post(to.site, Message { from: self.id, to: to.replica, content }, empty(), cx);
    }

    pub fn listens_to(&self, replica: ReplicaId) -> bool {
        let membership = &self.state.membership;
        self.group.is_some()
            && (replica >= membership.fence || membership.member(replica).is_some())
    }

    pub fn receive(&mut self, from: Peer, content: Content, payloads: &[Bytes], cx: &mut Context) {
        let is_member = self.state.membership.member(from.replica).is_some();
        let mut message = RaftMessage { from: from.replica.0, to: self.id.0, ..Default::default() };
        match content {
            Content::Append { term, after, commit, entries } => {
                (message.msg_type, message.term) = (MessageType::MsgAppend, term.0);
                (message.index, message.log_term) = (after.index.0, after.term.0);
                message.commit = commit.0;
                if are_well_formed(term, after, &entries, payloads, &self.state) {
                    self.take_entries(from, message, &entries, payloads, cx);
                }
            }
            Content::Heartbeat { term, commit, round, shared_end } => {
                self.shared_end = self.shared_end.max(shared_end);
                (message.msg_type, message.term) = (MessageType::MsgHeartbeat, term.0);
                message.commit = commit.min(self.entries.borrow().last()).0;
                if round > Round(0) {
                    message.context = Bytes::copy_from_slice(&round.0.to_le_bytes());
                }

                self.step_from_leader(from, message, cx);
            }
            Content::Appended { term, index, commit, refusal } if is_member => {
                (message.msg_type, message.term) = (MessageType::MsgAppendResponse, term.0);
                (message.index, message.commit) = (index.0, commit.0);
                if let Some(EntryId { index, term }) = refusal {
                    (message.reject, message.reject_hint, message.log_term) =
                        (true, index.0, term.0);
                }
                self.step_from_follower(message, Round(0), cx);
            }
            Content::Heard { term, commit, round } if is_member => {
                (message.msg_type, message.term) = (MessageType::MsgHeartbeatResponse, term.0);
                message.commit = commit.0;
                self.step_from_follower(message, round, cx);
            }
            Content::Campaign { term, ballot, last, commit } => {
                message.msg_type = match ballot {
                    Ballot::Trial => MessageType::MsgRequestPreVote,
                    _ => MessageType::MsgRequestVote,
                };
                if ballot == Ballot::Handover {
                    message.context = Bytes::from_static(CAMPAIGN_TRANSFER);
                }
                let last = if Bug::VoteForAnyLog.is_planted() { entry_id(0, term.0) } else { last };
                (message.term, message.index, message.log_term) =
                    (term.0, last.index.0, last.term.0);
                // What we know to be committed must be in the log of our own term's leader.
                if ballot != Ballot::Trial || term.0 <= self.vote.term.0 + 1 {
                    (message.commit, message.commit_term) = (commit.index.0, commit.term.0);
                }
                self.consider_campaign(from, message, cx);
            }
            Content::Voted { term, is_trial, is_granted, commit } if is_member => {
                message.msg_type = match is_trial {
                    true => MessageType::MsgRequestPreVoteResponse,
                    false => MessageType::MsgRequestVoteResponse,
                };
                (message.term, message.reject) = (term.0, !is_granted);
                (message.commit, message.commit_term) = (commit.index.0, commit.term.0);
                self.count_vote(message, cx);
            }
            Content::TakeOver { term } if term == self.vote.term && self.may_campaign(cx) => {
                (message.msg_type, message.term) = (MessageType::MsgTimeoutNow, term.0);
                self.apply_committed(cx);
                self.step(message, cx);
            }
            Content::Seek => self.sought(from, cx),
            Content::NotLeading => self.forget_leader(|leader| leader == from, cx),
            Content::Behind { missing_bytes }
                if !(self.leads() || self.is_unfit || self.is_catching_up) =>
            {
                self.is_catching_up = true;
                let missing_bytes = missing_bytes as usize;
                cx.agenda.jobs.push((self.id, Job::CatchUp { leader: from, missing_bytes }));
            }
            _ => {}
        }
        self.persist_vote(cx);
        self.follow_role(cx);
        self.persist_commit(cx);
        self.send_raft_messages(Some(from), cx);
    }

    pub(super) fn step(&mut self, message: RaftMessage, cx: &mut Context) {
        let Some(group) = &mut self.group else { return };
        let term = group.raft.term;
        // Raft refuses only proposals.
        let _ = group.raft.step(message);
        if group.raft.term != term {
            self.follow_role(cx);
            self.await_election(cx);
        }
    }

    fn step_from_leader(&mut self, from: Peer, message: RaftMessage, cx: &mut Context) {
        self.step(message, cx);
        if let Some(group) = self.group.as_mut().filter(|it| it.raft.leader_id == from.replica.0) {
            (group.leader, group.attempts) = (Some(from), 0);
            self.led_term = Term(group.raft.term);
        }
    }

    fn take_entries(
        &mut self,
        from: Peer,
        mut message: RaftMessage,
        entries: &[EntryHeader],
        payloads: &[Bytes],
        cx: &mut Context,
    ) {
        let bytes = payloads.iter().map(Bytes::len).sum();
        let has_room = cx.log.queued_bytes() < cx.config.queue_bytes && cx.log.admits(bytes);
        // The leader sends them again.
        if self.intake.is_some() || !has_room && bytes > 0 {
            return;
        }
        let after = message.index;
        message.entries = entries.iter().map(raft_entry).collect();
        self.step_from_leader(from, message, cx);
        let Some(group) = &self.group else { return };
        if let Some(first) = group.raft.raft_log.unstable_entries().first() {
            let known = (first.index - after - 1) as usize;
            for (header, payload) in entries[known..].iter().zip(&payloads[known..]) {
                self.persist(*header, payload.clone(), Urgency::Sync, cx);
            }
        }
    }

    /// `sender` may not be among the members that this replica knows.
    pub(super) fn send_raft_messages(&mut self, sender: Option<Peer>, cx: &mut Context) {
        let Some(group) = self.group.as_mut().filter(|it| !it.raft.msgs.is_empty()) else { return };
        for raft in std::mem::take(&mut group.raft.msgs) {
            let to = ReplicaId(raft.to);
            let member = || self.state.membership.member(to).map(|member| member.site);
            let site =
                sender.filter(|peer| peer.replica == to).map(|peer| peer.site).or_else(member);
            let Some(site) = site.filter(|site| cx.sites.is_alive(*site)) else { continue };
            let entries = self.entries.borrow();
            let slots = || entries.after(RaftIndex(raft.index)).take(raft.entries.len());
            if let Some(content) = content_of(&raft, slots().map(|slot| slot.header)) {
                let payloads = slots().map(|slot| slot.payload.clone().unwrap_or_default());
                self.post(site, Message { from: self.id, to, content }, payloads, cx);
            }
        }
    }
}

fn content_of(raft: &RaftMessage, entries: impl Iterator<Item = EntryHeader>) -> Option<Content> {
    let (term, commit) = (Term(raft.term), RaftIndex(raft.commit));
    let (last, committed) =
        (entry_id(raft.index, raft.log_term), entry_id(raft.commit, raft.commit_term));
    let campaign = |ballot| Content::Campaign { term, ballot, last, commit: committed };
    let voted =
        |is_trial| Content::Voted { term, is_trial, is_granted: !raft.reject, commit: committed };
    Some(match raft.msg_type {
        MessageType::MsgAppend => {
            Content::Append { term, after: last, commit, entries: entries.collect() }
        }
        MessageType::MsgAppendResponse => {
            let refusal = raft.reject.then(|| entry_id(raft.reject_hint, raft.log_term));
            Content::Appended { term, index: last.index, commit, refusal }
        }
        MessageType::MsgHeartbeatResponse => {
            let round = Round(raft.context.first_chunk().copied().map_or(0, u64::from_le_bytes));
            Content::Heard { term, commit, round }
        }
        MessageType::MsgRequestPreVote => campaign(Ballot::Trial),
        MessageType::MsgRequestVote if raft.context == CAMPAIGN_TRANSFER => {
            campaign(Ballot::Handover)
        }
        MessageType::MsgRequestVote => campaign(Ballot::Real),
        MessageType::MsgRequestPreVoteResponse => voted(true),
        MessageType::MsgRequestVoteResponse => voted(false),
        _ => return None,
    })
}
