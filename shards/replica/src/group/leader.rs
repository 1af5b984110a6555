//! Leading: who waits for what, changing the membership, handing over and stepping down.

use std::collections::VecDeque;
use std::time::Duration;

use raft::{INVALID_ID, Raft};
use ringmq_io::Moment;
use ringmq_io::sync::{Promise, promise};
use ringmq_log::Urgency;
use ringmq_log::format::Body;
use ringmq_log::format::archive::Versioned;
use ringmq_record::{Offset, RaftIndex, ReplicaId};

use super::followers::{Follower, progress};
use super::{Context, Peer};
use crate::entries::View;
use crate::format::Member;
use crate::membership::Step;
use crate::message::{Condition, Content, Round};
use crate::planted::Bug;
use crate::replica::Replica;
use crate::{AppendError, Completion, Goal, Revision, Shortfall, Standing};

/// Appends are refused for at most this long while a successor catches up and is elected.
const HANDOVER_PATIENCE: Duration = Duration::from_millis(800);
/// After a handover that failed.
const HANDOVER_PAUSE: Duration = Duration::from_secs(2);
/// A leader that cannot read an entry lets the others try first for this long.
const ABSTENTION: Duration = Duration::from_secs(3);

/// What must hold, beside the entry being applied.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    Nothing,
    /// The copies that `acks=all` asks for.
    Copies,
    /// A majority has answered this round, and so knew of no other leader when it began.
    Round(Round),
}

struct Waiter {
    index: RaftIndex,
    need: Need,
    deadline: Option<Moment>,
    /// When a write began to wait for followers.
    replicating_since: Option<Moment>,
    done: Promise<Result<(), AppendError>>,
}

struct Handover {
    successor: Peer,
    until: Moment,
    is_told: bool,
}

#[derive(Default)]
pub(super) struct Leadership {
    /// The markers of this term list the aborts below this.
    pub listed_until: Offset,
    pub followers: Vec<Follower>,
    /// Each in the order of its indexes, and bounded by the requests that were admitted.
    writes: VecDeque<Waiter>,
    reads: VecDeque<Waiter>,
    pub round: Round,
    handover: Option<Handover>,
    next_handover: Moment,
    /// An applied entry and its end, which is shared once every follower has committed it.
    pub sample: (RaftIndex, Offset),
    /// Counts the changes to its [`Standing`].
    serial: u32,
}

impl Leadership {
    pub fn has_followers(&self) -> bool {
        !self.followers.is_empty()
    }

    pub fn is_handing_over(&self) -> bool {
        self.handover.is_some()
    }

    pub fn awaited_round(&self) -> Round {
        if self.reads.is_empty() { Round(0) } else { self.round }
    }

    pub fn copies_in_sync(&self) -> usize {
        1 + self.followers.iter().filter(|follower| follower.is_in_sync).count()
    }

    fn is_in_sync(&self, replica: ReplicaId) -> bool {
        self.followers.iter().any(|it| it.peer.replica == replica && it.is_in_sync)
    }
}

impl Replica {
    fn leadership(&self) -> Option<&Leadership> {
        self.group.as_ref()?.leadership.as_ref()
    }

    pub(super) fn leadership_mut(&mut self) -> Option<&mut Leadership> {
        self.group.as_mut()?.leadership.as_mut()
    }

    pub(super) fn begin_leading(&mut self, cx: &mut Context) {
        let Some(group) = &mut self.group else { return };
        (group.leadership, group.attempts) = (Some(Leadership::default()), 0);
        if !Bug::ForgetProducersInFlight.is_planted() {
            for slot in self.entries.borrow().after(self.state.applied.index) {
                if let Body::Batch(batch) = slot.header.body
                    && let Some(stamp) = batch.producer
                {
                    self.state.producers.propose(
                        stamp,
                        (batch.extent, batch.role),
                        slot.header.time,
                    );
                }
            }
        }
        if self.state.membership.members.len() > 1
            && !self.state.applied.forgot_producers
            && self.vote.term.0 > 1
        {
            self.state.producers.suspect_gaps(cx.wall());
        }
        self.track_followers(cx);
    }

    pub(super) fn end_leading(&mut self, cx: &mut Context) {
        let Some(leadership) = self.group.as_mut().and_then(|it| it.leadership.take()) else {
            return;
        };
        for waiter in leadership.writes {
            waiter.done.keep(Err(AppendError::Undecided));
        }
        for waiter in leadership.reads {
            waiter.done.keep(Err(AppendError::NotLeader));
        }
        self.state.producers.withdraw();
        self.entries.borrow_mut().drop_batches();
        self.cleaning.trimmed_to = self.state.applied.start;
        cx.agenda.leadership_changes.insert(self.id);
        cx.agenda.news.insert(self.id);
        self.lost_leader(cx);
        self.await_election(cx);
    }

    pub fn step_down(&mut self, cx: &mut Context) {
        if let Some(group) = self.group.as_mut().filter(|group| group.leadership.is_some()) {
            group.raft.become_follower(group.raft.term, INVALID_ID);
            self.end_leading(cx);
            self.tell_others(|| Content::NotLeading, cx);
        }
    }

    /// Gives way, as an entry that followers need cannot be read here.
    pub fn abstain(&mut self, cx: &mut Context) {
        if !self.state.membership.is_only_voter(self.id) {
            self.step_down(cx);
            self.group.iter_mut().for_each(|group| group.next_attempt = cx.io.now() + ABSTENTION);
        }
    }

    /// Notes that its [`Standing`] has changed.
    pub(super) fn announce(&mut self, cx: &mut Context) {
        self.leadership_mut().into_iter().for_each(|leadership| leadership.serial += 1);
        cx.agenda.news.insert(self.id);
        if !self.is_alone() {
            self.wake(cx);
        }
    }

    pub fn standing(&self) -> Option<Standing> {
        let (leadership, membership) = (self.leadership()?, &self.state.membership);
        let members = membership.members.iter().map(|member| member.replica);
        Some(Standing {
            leader: self.id,
            revision: Revision { term: self.elected_term()?, serial: leadership.serial },
            in_sync: members.filter(|&it| it == self.id || leadership.is_in_sync(it)).collect(),
            reached: membership.has_reached(&self.goal).then_some(membership.plan),
        })
    }

    /// The last entry that each member is known to have.
    pub fn progress(&self) -> Option<Vec<(ReplicaId, RaftIndex)>> {
        let (raft, leadership) = (&self.group.as_ref()?.raft, self.leadership()?);
        let followers = leadership.followers.iter().map(|follower| follower.peer.replica);
        let matched = followers.map(|id| (id, RaftIndex(progress(raft, id).matched)));
        Some(matched.chain([(self.id, self.entries.borrow().last())]).collect())
    }

    pub fn shortfall(&self) -> Option<Shortfall> {
        let (raft, followers) = (&self.group.as_ref()?.raft, &self.leadership()?.followers);
        let in_sync = followers.iter().filter(|follower| follower.is_in_sync);
        let least = in_sync.clone().map(|it| progress(raft, it.peer.replica).matched).min();
        Some(Shortfall {
            out_of_sync: followers.len() - in_sync.count(),
            entries: least.map_or(0, |least| self.entries.borrow().last().0.saturating_sub(least)),
        })
    }

    pub fn set_goal(&mut self, goal: Goal, cx: &mut Context) {
        if goal != self.goal {
            self.goal = goal;
            if self.leads() {
                self.announce(cx);
            }
        }
    }

    /// The cluster has recorded this standing, so a slave that is not in it need not be waited for.
    pub fn recorded(&mut self, revision: Revision) {
        let term = self.vote.term;
        if let Some(leadership) = self.leadership_mut()
            && revision == (Revision { term, serial: leadership.serial })
        {
            leadership.followers.iter_mut().for_each(|it| it.is_vouched_for = it.is_in_sync);
        }
    }

    /// Waits for the entry at `index`. Only a group with followers can take long over it.
    pub(super) fn wait(
        &mut self,
        index: RaftIndex,
        need: Need,
        patience: Option<Duration>,
        cx: &mut Context,
    ) -> Completion {
        let Some(leadership) = self.leadership_mut() else {
            return Completion::failed(AppendError::NotLeader);
        };
        let deadline = patience.filter(|_| leadership.has_followers()).map(|it| cx.io.now() + it);
        let is_replicated = leadership.has_followers() && !matches!(need, Need::Round(_));
        let replicating_since = is_replicated.then(|| cx.io.turn_began());
        let (done, waiting) = promise();
        let queue = match need {
            Need::Round(_) => &mut leadership.reads,
            _ => &mut leadership.writes,
        };
        let place = queue.partition_point(|waiter| waiter.index <= index);
        queue.insert(place, Waiter { index, need, deadline, replicating_since, done });
        if leadership.has_followers() {
            self.wake(cx);
        }
        Completion::after(waiting)
    }

    /// Completes once all that it has accepted is applied, and it is known to have led after this
    /// call. A read that follows then misses nothing that any leader acknowledged before.
    pub fn confirm(&mut self, patience: Duration, cx: &mut Context) -> Completion {
        let last = self.entries.borrow().last();
        let is_sure =
            self.state.membership.is_only_voter(self.id) || Bug::SkipLeaderCheck.is_planted();
        if self.leads() && is_sure && last == self.state.applied.index {
            return Completion::done();
        }
        let Some(leadership) = self.leadership_mut() else {
            return Completion::failed(AppendError::NotLeader);
        };
        leadership.round.0 += 1;
        let round = leadership.round;
        leadership.followers.iter_mut().for_each(|follower| follower.expect_answer(cx.io.now()));
        self.send_heartbeats(|follower| follower.votes, cx);
        self.wait(last, Need::Round(round), Some(patience), cx)
    }

    /// Completes once a master's slave has all that it has accepted, or no longer counts as in sync.
    /// With several voters, a commit says as much.
    pub fn reach_slave(&mut self, patience: Duration, cx: &mut Context) -> Completion {
        let is_master = self.state.membership.is_only_voter(self.id);
        if !is_master || self.leadership().is_some_and(|it| !it.has_followers()) {
            return Completion::done();
        }
        let last = self.entries.borrow().last();
        self.wait(last, Need::Copies, Some(patience), cx)
    }

    /// `None` while the waiter has to go on waiting.
    fn verdict(&self, waiter: &Waiter) -> Option<Result<(), AppendError>> {
        let group = self.group.as_ref()?;
        let (leadership, membership) = (group.leadership.as_ref()?, &self.state.membership);
        if waiter.need == Need::Copies && Bug::AcknowledgeAlone.is_planted() {
            return (waiter.index.0 <= group.raft.raft_log.persisted).then_some(Ok(()));
        }
        if waiter.index > self.state.applied.index {
            return None;
        }
        let followers = || leadership.followers.iter();
        match waiter.need {
            Need::Nothing => Some(Ok(())),
            Need::Round(round) => {
                let has_answered = |voter: &Member| {
                    voter.replica == self.id
                        || followers()
                            .any(|it| it.peer.replica == voter.replica && it.round >= round)
                };
                membership.has_majority(has_answered).then_some(Ok(()))
            }
            Need::Copies => {
                let has_it = |it: &&Follower| {
                    progress(&group.raft, it.peer.replica).matched >= waiter.index.0
                };
                let min_copies = usize::from(self.goal.min_copies);
                let awaits_slave = membership.is_only_voter(self.id)
                    && followers().any(|it| it.is_vouched_for && !has_it(&it));
                if min_copies <= 1 || 1 + followers().filter(has_it).count() >= min_copies {
                    (!awaits_slave).then_some(Ok(()))
                } else {
                    let is_hopeless = leadership.copies_in_sync() < min_copies;
                    is_hopeless.then_some(Err(AppendError::TooFewCopiesAfterAppend))
                }
            }
        }
    }

    pub(super) fn answer_waiters(&mut self, cx: &mut Context) {
        type Queue = fn(&mut Leadership) -> &mut VecDeque<Waiter>;
        for queue in [(|it| &mut it.writes) as Queue, |it| &mut it.reads] {
            while let Some(waiter) = self.leadership_mut().and_then(|it| queue(it).pop_front()) {
                let Some(verdict) = self.verdict(&waiter) else {
                    self.leadership_mut().map(queue).expect("it still leads").push_front(waiter);
                    break;
                };
                if let Some(since) = waiter.replicating_since {
                    cx.agenda.replication.record(cx.io.turn_began().since(since));
                }
                waiter.done.keep(verdict);
            }
        }
        if self.leadership().is_some_and(Leadership::is_handing_over) {
            self.tell_successor(cx);
        }
    }

    fn expire_waiters(&mut self, now: Moment) {
        let Some(Leadership { writes, reads, .. }) = self.leadership_mut() else { return };
        for (queue, error) in [(writes, AppendError::Undecided), (reads, AppendError::NotLeader)] {
            let is_late = |waiter: &Waiter| waiter.deadline.is_some_and(|deadline| deadline <= now);
            if queue.is_empty() {
                queue.shrink_to_fit();
            } else if queue.iter().any(is_late) {
                let late: VecDeque<_>;
                (late, *queue) = std::mem::take(queue).into_iter().partition(is_late);
                late.into_iter().for_each(|waiter| waiter.done.keep(Err(error)));
            }
        }
    }

    /// A leader's turn. Says whether the group stays awake.
    pub(super) fn lead(&mut self, cx: &mut Context) -> bool {
        let is_needed = self.state.membership.is_only_voter(self.id);
        if !is_needed && (cx.sites.is_stalled() || !self.reaches_majority(cx)) {
            self.step_down(cx);
            return true;
        }
        let now = cx.io.now();
        self.expire_waiters(now);
        let is_replicating = self.tend_followers(cx) | self.share_end(cx);
        let Some(leadership) = self.leadership_mut() else { return true };
        if let Some(handover) = &mut leadership.handover {
            handover.is_told = false;
            if handover.until <= now {
                (leadership.handover, leadership.next_handover) = (None, now + HANDOVER_PAUSE);
            }
            return true;
        }
        let has_waiters = !(leadership.writes.is_empty() && leadership.reads.is_empty());
        let is_steering = self.steer(cx);
        is_replicating || has_waiters || is_steering
    }

    /// Takes the next step towards the goal, and says whether there is more to do by itself.
    fn steer(&mut self, cx: &mut Context) -> bool {
        let Some(group) = &self.group else { return false };
        let Some(leadership) = &group.leadership else { return false };
        if group.raft.has_pending_conf() || self.elected_term().is_none() {
            return true;
        }
        let is_in_sync = |it: &Member| it.replica == self.id || leadership.is_in_sync(it.replica);
        let step = self.state.membership.next_step(&self.goal, self.id, is_in_sync);
        let must_go =
            step == Step::HandOver || cx.sites.condition() == Condition::Leaving || self.is_unfit;
        // The next leader must find the new plan in the log, or a stale goal makes it hand back.
        let may_go = must_go
            || !matches!(step, Step::Change(_)) && self.goal.plan >= self.state.membership.plan;
        if let Some(successor) = self.successor(must_go, cx).filter(|_| may_go) {
            let now = cx.io.now();
            if let Some(leadership) = self.leadership_mut().filter(|it| it.next_handover <= now) {
                let until = now + HANDOVER_PATIENCE;
                leadership.handover = Some(Handover { successor, until, is_told: false });
            }
            return true;
        }
        let Step::Change(membership) = step else { return false };
        let index =
            self.propose_entry(Body::Members, membership.to_stored().into(), Urgency::Sync, cx);
        self.group.iter_mut().for_each(|group| group.raft.pending_conf_index = index.0);
        true
    }

    /// Who should lead instead: if this one `must_go` any that can, or else the preferred leader.
    fn successor(&self, must_go: bool, cx: &Context) -> Option<Peer> {
        let (leadership, goal) = (self.leadership()?, &self.goal);
        let is_able = |it: &&Follower| it.votes && it.is_in_sync && cx.sites.can_lead(it.peer.site);
        let rank = |it: &Follower| {
            goal.members.iter().position(|member| member.replica == it.peer.replica && member.votes)
        };
        let able = leadership.followers.iter().filter(is_able);
        let best = able.filter(|it| rank(it).is_some()).min_by_key(|it| rank(it))?;
        let is_due = goal.wants_preferred || cx.sites.is_steady(best.peer.site);
        (must_go || is_due && rank(best) == Some(0)).then_some(best.peer)
    }

    /// Says whether this replica still leads although a live voter could, now or once it has
    /// caught up.
    pub fn seek_successor(&mut self, cx: &mut Context) -> bool {
        let is_able = |it: &Follower| it.votes && cx.sites.can_lead(it.peer.site);
        let is_worthwhile = self.leadership().is_some_and(|it| it.followers.iter().any(is_able));
        if is_worthwhile {
            cx.agenda.is_urgent |= self.group.as_ref().is_some_and(|group| !group.is_awake);
            self.wake(cx);
        }
        is_worthwhile
    }

    /// Lets the successor campaign once nothing is in flight, so that no outcome is left unknown.
    fn tell_successor(&mut self, cx: &mut Context) {
        let (Some(group), last) = (&mut self.group, self.entries.borrow().last()) else { return };
        let Some(Leadership { handover: Some(handover), writes, .. }) = &mut group.leadership
        else {
            return;
        };
        let has_all = |raft: &Raft<View>| {
            raft.prs().get(handover.successor.replica.0).is_some_and(|it| it.matched == last.0)
        };
        if writes.is_empty()
            && self.state.applied.index == last
            && has_all(&group.raft)
            && !std::mem::replace(&mut handover.is_told, true)
        {
            let successor = handover.successor;
            // It must have applied any change of membership before it may campaign.
            self.reassure(successor.replica, cx);
            self.post_to(successor, Content::TakeOver { term: self.vote.term }, cx);
        }
    }
}
