//! Drives one replica's Raft group. No I/O happens here: entries go to the log's queue and messages
//! to the sites', and the store calls [`Replica::flush`] after every input.
//!
//! Raft is never ticked. A group is looked at only while it is awake, and sleeps once it has a
//! leader whose live followers have confirmed everything.

mod election;
mod followers;
mod leader;
mod propose;
mod wire;

use std::collections::VecDeque;

use bytes::Bytes;
use raft::eraftpb::{ConfChangeSingle, ConfChangeType, ConfChangeV2, ConfState, HardState};
use raft::{Config, INVALID_ID, Raft, RaftState, StateRole};
use ringmq_io::{Io, Moment};
use ringmq_log::format::archive::Versioned;
use ringmq_log::format::{Body, EntryHeader};
use ringmq_log::{Log, Placed, Ticket, Urgency};
use ringmq_record::{Offset, RaftIndex, ReplicaId, SiteId, Term, Timestamp};

use self::leader::Leadership;
pub(crate) use self::propose::{Accepted, Room};
use crate::entries::{Slot, View};
use crate::format::Vote;
use crate::message::{EntryId, Message};
use crate::planted::Bug;
use crate::replica::Replica;
use crate::sites::Sites;
use crate::{Leader, ReplicationConfig, Status};

const MAX_APPENDS_IN_FLIGHT: usize = 64;

thread_local! {
    static SILENT: slog::Logger = slog::Logger::root(slog::Discard, slog::o!());
}

/// Another replica, and where it is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Peer {
    pub replica: ReplicaId,
    pub site: SiteId,
}

/// Work that needs I/O, for the store to start.
pub(crate) enum Job {
    /// Read the batches from this entry on, for followers.
    Load(RaftIndex),
    CatchUp {
        leader: Peer,
        missing_bytes: usize,
    },
}

/// What a store's groups have asked of it.
#[derive(Default)]
pub(crate) struct Agenda {
    /// Each group at most once.
    pub awake: VecDeque<ReplicaId>,
    /// Whether the next tick should come at once.
    pub is_urgent: bool,
    /// Messages that promise what is not durable yet: at most a few for each queued entry.
    pub held: VecDeque<(Ticket, SiteId, Message, Vec<Bytes>)>,
    pub jobs: Vec<(ReplicaId, Job)>,
    /// Replicas whose leadership or fitness has changed. Each at most once.
    pub news: std::collections::BTreeSet<ReplicaId>,
    /// Replicas that were elected or stopped leading.
    pub leadership_changes: std::collections::BTreeSet<ReplicaId>,
    /// How long writes have waited for followers.
    pub replication: ringmq_io::Histogram,
}

/// All that a step may see and change outside its replica.
pub(crate) struct Context<'a> {
    pub io: &'a Io,
    pub log: &'a Log,
    pub config: &'a ReplicationConfig,
    pub sites: &'a mut Sites,
    pub agenda: &'a mut Agenda,
    /// What all of the store's entries take in memory.
    pub entry_bytes: usize,
}

impl Context<'_> {
    fn wall(&self) -> Timestamp {
        Timestamp(self.io.unix_millis())
    }
}

pub(crate) struct Group {
    raft: Raft<View>,
    /// The leader, if another replica is known to be.
    leader: Option<Peer>,
    leadership: Option<Leadership>,
    /// The record of the current term and vote.
    vote_ticket: Ticket,
    /// Without a leader: when to campaign or ask around next, and how often that was done.
    next_attempt: Moment,
    attempts: u32,
    is_awake: bool,
    is_loading: bool,
}

impl Replica {
    /// Starts the group, or starts it anew from a state that has been replaced.
    pub fn start(&mut self, cx: &mut Context) {
        let applied = self.state.applied.index.0;
        let config = Config {
            id: self.id.0,
            applied,
            pre_vote: true,
            // With no ticks, this makes a replica that knows a leader ignore campaigns.
            check_quorum: true,
            max_size_per_msg: raft::NO_LIMIT,
            max_inflight_msgs: MAX_APPENDS_IN_FLIGHT,
            // Followers hear of a commit with the next entry or tick, but nodes wait for the metadata.
            skip_bcast_commit: self.state.machine.is_none() && !cx.config.announces_commits,
            ..Config::default()
        };
        let hard_state = HardState {
            term: self.vote.term.0,
            vote: self.vote.candidate.map_or(INVALID_ID, |candidate| candidate.0),
            commit: applied,
            ..HardState::default()
        };
        let ids = |votes: bool| {
            let members = self.state.membership.members.iter();
            members.filter(move |member| member.votes == votes).map(|member| member.replica.0)
        };
        let initial = RaftState::new(hard_state, ConfState::from((ids(true), ids(false))));
        let view = View { entries: self.entries.clone(), initial: Some(Box::new(initial)).into() };
        let raft = SILENT.with(|logger| Raft::new(&config, view, logger));
        self.group = Some(Group {
            raft: raft.expect("the configuration is valid"),
            leader: None,
            leadership: None,
            vote_ticket: self.last_ticket,
            next_attempt: Moment::default(),
            attempts: 0,
            is_awake: self.group.as_ref().is_some_and(|group| group.is_awake),
            is_loading: false,
        });
        (self.changed, self.recorded_commit) = (true, self.state.applied.index);
        self.watch_members(cx);
        self.begin_without_leader(cx);
    }

    fn watch_members(&self, cx: &mut Context) {
        for member in self.state.membership.members.iter().filter(|it| it.replica != self.id) {
            cx.sites.watch(member.site);
        }
    }

    pub fn leads(&self) -> bool {
        self.group.as_ref().is_some_and(|group| group.leadership.is_some())
    }

    /// The term that it leads in, once it has applied all that earlier leaders committed.
    pub fn elected_term(&self) -> Option<Term> {
        Some(self.vote.term).filter(|term| self.leads() && *term == self.state.term())
    }

    pub fn log_end(&self) -> Offset {
        let entries = self.entries.borrow();
        let last =
            entries.after(self.state.applied.index).rev().find_map(|it| it.header.body.extent());
        last.map_or(self.state.applied.end, |last| last.end.max(self.state.applied.end))
    }

    pub fn status(&self) -> Option<Status> {
        let (group, applied) = (self.group.as_ref()?, &self.state.applied);
        let leader = match (&group.leadership, group.leader) {
            (Some(_), _) => Leader::This,
            (_, Some(peer)) => Leader::Other(peer.replica, self.vote.term),
            _ => Leader::Unknown,
        };
        Some(Status {
            leader,
            is_elected: self.elected_term().is_some(),
            is_catching_up: self.is_catching_up,
            is_only_voter: self.state.membership.is_only_voter(self.id),
            term: self.state.term(),
            led_term: self.led_term.max(self.state.term()),
            start: applied.start,
            end: applied.end,
            stable_end: self.state.stable_end(),
            log_end: self.log_end(),
            bytes: if applied.start < self.holdings.end { self.cleaning.bytes } else { 0 },
        })
    }

    pub fn wake(&mut self, cx: &mut Context) {
        if let Some(group) = &mut self.group
            && !std::mem::replace(&mut group.is_awake, true)
        {
            // Every other group may have to wait for one with a state machine: the metadata.
            match self.state.machine {
                Some(_) => cx.agenda.awake.push_front(self.id),
                None => cx.agenda.awake.push_back(self.id),
            }
        }
    }

    /// Takes the group's turn among those that are awake.
    pub fn tick(&mut self, cx: &mut Context) {
        let Some(group) = &mut self.group else { return };
        group.is_awake = false;
        if self.leads() && self.lead(cx) || !self.leads() && self.look_for_leader(cx) {
            self.wake(cx);
        } else {
            self.entries.borrow_mut().shrink();
        }
    }

    /// Gives the log an entry that Raft has appended.
    fn persist(&mut self, header: EntryHeader, payload: Bytes, urgency: Urgency, cx: &mut Context) {
        self.persist_vote(cx);
        let Some(group) = &mut self.group else { return };
        let committed = RaftIndex(group.raft.raft_log.committed).min(header.index);
        let header = EntryHeader { replica: self.id, committed, ..header };
        self.recorded_commit = committed;
        let is_sent = group.leadership.as_ref().is_some_and(Leadership::has_followers);
        let kept = match header.body {
            // A copy, so that it does not keep a whole frame alive.
            body if body.holds_state() => Some(Bytes::copy_from_slice(&payload)),
            Body::Batch(_) if is_sent => Some(payload.clone()),
            _ => None,
        };
        let ticket = cx.log.append(header, payload, urgency);
        self.last_ticket = ticket;
        if self.entries.borrow_mut().put(Slot { header, payload: kept, ticket, location: None }) {
            self.last_truncation = ticket;
        }
        if group.raft.raft_log.last_index() == header.index.0 {
            group.raft.raft_log.stable_entries(header.index.0, header.term.0);
        }
    }

    fn persist_vote(&mut self, cx: &mut Context) {
        let Some(Group { raft, .. }) = &self.group else { return };
        let candidate = Some(ReplicaId(raft.vote)).filter(|id| id.0 != INVALID_ID);
        let vote = Vote { term: Term(raft.term), candidate };
        if std::mem::replace(&mut self.vote, vote) != vote {
            let ticket = self.record(Body::Vote(candidate), Bytes::new(), cx.log);
            self.group.iter_mut().for_each(|group| group.vote_ticket = ticket);
        }
    }

    /// A leader drops tombstones once its followers say that they have committed them, so a restart
    /// must not undo that.
    fn persist_commit(&mut self, cx: &mut Context) {
        let Some(group) = self.group.as_ref().filter(|it| it.leadership.is_none()) else { return };
        let committed = RaftIndex(group.raft.raft_log.committed);
        let is_needed =
            self.is_compacted.unwrap_or(self.state.machine.is_none()) && self.intake.is_none();
        if is_needed && committed > self.recorded_commit {
            let (replica, term, body) = (self.id, self.vote.term, Body::Vote(self.vote.candidate));
            let header = EntryHeader {
                replica,
                term,
                index: committed,
                committed,
                time: Timestamp(0),
                body,
            };
            self.recorded_commit = committed;
            self.last_ticket = cx.log.append(header, Bytes::new(), Urgency::Sync);
        }
    }

    /// Notes that one of its records is durable.
    pub fn placed(&mut self, placed: &Placed, cx: &mut Context) {
        let Placed { ticket, header, location } = *placed;
        self.former_start.take_if(|(last, _)| *last <= ticket);
        let intake = self.intake.take_if(|(last, _)| *last == ticket);
        let state = intake.and_then(|(_, state)| state);
        let is_replaced = state.is_some();
        self.absorb(header, location, state, cx.log).expect("the state was checked on arrival");
        if is_replaced {
            return self.restart(cx);
        }
        if header.body.is_ordered() {
            let id = EntryId { index: header.index, term: header.term };
            let mut is_located = false;
            self.entries.borrow_mut().update(id, |slot| {
                // The same entry may have been replaced, and have come again.
                is_located = slot.ticket == ticket;
                slot.location = slot.location.or(is_located.then_some(location));
            });
            if let Some(group) = self.group.as_mut().filter(|_| is_located) {
                group.raft.on_persist_entries(id.index.0, id.term.0);
            }
        }
    }

    /// Carries out all that the last inputs have set off.
    pub fn flush(&mut self, cx: &mut Context) {
        self.persist_vote(cx);
        self.follow_role(cx);
        self.apply_committed(cx);
        self.answer_waiters(cx);
        self.send_raft_messages(None, cx);
        self.release_entries(cx);
    }

    /// Begins or ends leading, as Raft has decided.
    fn follow_role(&mut self, cx: &mut Context) {
        let Some(group) = &mut self.group else { return };
        if group.leader.is_some_and(|leader| leader.replica.0 != group.raft.leader_id) {
            group.leader = None;
            self.lost_leader(cx);
        }
        let Some(group) = &mut self.group else { return };
        match (group.raft.state == StateRole::Leader, group.leadership.is_some()) {
            (true, false) => {
                let first = &group.raft.raft_log.unstable_entries()[0];
                let (term, index) = (Term(first.term), RaftIndex(first.index));
                let (body, payload) = match index {
                    RaftIndex(1) => (Body::Members, self.state.membership.to_stored().into()),
                    _ => (Body::Noop, Bytes::new()),
                };
                let (replica, time) = (self.id, cx.wall());
                let header = EntryHeader { replica, term, index, committed: index, time, body };
                self.persist(header, payload, Urgency::Sync, cx);
                self.begin_leading(cx);
            }
            (false, true) => self.end_leading(cx),
            _ => {}
        }
    }

    fn apply_committed(&mut self, cx: &mut Context) {
        let Some(group) = self.group.as_ref().filter(|_| self.intake.is_none()) else { return };
        let committed = RaftIndex(group.raft.raft_log.committed.min(group.raft.raft_log.persisted));
        if committed <= self.state.applied.index {
            return;
        }
        let (term, start) = (self.state.term(), self.kept_start());
        let was_trimmed_to = self.state.applied.start;
        let regrouped = self.apply_up_to(committed, cx.log);
        let regrouped = regrouped.expect("a cluster uses only the entries that all its nodes know");
        self.group.iter_mut().for_each(|group| group.raft.commit_apply(committed.0));
        // Only an only voter's replay knows a trim to be committed without being told.
        if self.state.applied.start > was_trimmed_to
            && !self.state.membership.is_only_voter(self.id)
        {
            self.former_start =
                Some((self.record(Body::Vote(self.vote.candidate), Bytes::new(), cx.log), start));
        }
        if regrouped {
            self.regroup(cx);
            // A smaller majority may commit more.
            self.apply_committed(cx);
        }
        if term != self.state.term() && self.leads() {
            cx.agenda.leadership_changes.insert(self.id);
            self.announce(cx);
        }
    }

    /// Brings Raft's configuration in line with the applied membership.
    fn regroup(&mut self, cx: &mut Context) {
        if self.leads() && !self.state.membership.has_voter(self.id) {
            self.step_down(cx);
        }
        let (Some(group), membership) = (&mut self.group, &self.state.membership) else { return };
        let conf = group.raft.prs().conf();
        let mut changes = Vec::new();
        // Raft takes one voter at a time, and must never be left with none.
        for voter in membership.voters().filter(|it| !conf.voters().contains(it.replica.0)) {
            changes.push((ConfChangeType::AddNode, voter.replica.0));
        }
        let learners = membership.members.iter().filter(|member| !member.votes);
        for learner in learners.filter(|it| !conf.learners().contains(&it.replica.0)) {
            changes.push((ConfChangeType::AddLearnerNode, learner.replica.0));
        }
        let known = group.raft.prs().iter().map(|(id, _)| *id);
        let gone = known.filter(|id| membership.member(ReplicaId(*id)).is_none());
        changes.extend(gone.map(|id| (ConfChangeType::RemoveNode, id)));
        for (change_type, node_id) in changes {
            let single = ConfChangeSingle { change_type, node_id, ..ConfChangeSingle::default() };
            let change = ConfChangeV2 { changes: vec![single].into(), ..ConfChangeV2::default() };
            group.raft.apply_conf_change(&change).expect("a membership has a voter");
        }
        self.watch_members(cx);
        self.track_followers(cx);
        if !self.is_alone() {
            self.wake(cx);
        }
    }

    fn is_alone(&self) -> bool {
        let members = &self.state.membership.members;
        members.len() == 1
            && (self.goal.members.is_empty() || self.state.membership.has_reached(&self.goal))
    }

    /// Sends a message once all that it may vouch for is durable. A leader vouches only for its
    /// term, as its entries are not committed by being sent.
    fn post(
        &self,
        to: SiteId,
        message: Message,
        payloads: impl Iterator<Item = Bytes>,
        cx: &mut Context,
    ) {
        let needed = match &self.group {
            Some(group) if self.leads() || Bug::AnswerBeforeSync.is_planted() => group.vote_ticket,
            _ => self.last_ticket,
        };
        if needed <= cx.log.progress().1 {
            cx.sites.send(to, message, payloads);
        } else if cx.sites.is_alive(to) && !cx.sites.is_stalled() {
            cx.agenda.held.push_back((cx.log.last_ticket(), to, message, payloads.collect()));
        }
    }

    fn release_entries(&mut self, cx: &mut Context) {
        let Some(group) = &mut self.group else { return };
        let mut entries = self.entries.borrow_mut();
        let needed = group
            .leadership
            .as_ref()
            .and_then(|it| it.needed_after(&group.raft, entries.base(), cx));
        entries.release(needed.unwrap_or(RaftIndex(u64::MAX)).min(self.state.applied.index));
        if let Some(first) = entries.wanted.take()
            && !std::mem::replace(&mut group.is_loading, true)
        {
            cx.agenda.jobs.push((self.id, Job::Load(first)));
        }
    }
}
