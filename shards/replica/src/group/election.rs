//! A replica that does not lead: keeping, doubting and finding a leader.

use std::time::Duration;

use raft::eraftpb::{Message as RaftMessage, MessageType};
use raft::{INVALID_ID, StateRole};
use ringmq_record::{RaftIndex, SiteId};

use super::{Context, Peer};
use crate::format::Member;
use crate::message::{Condition, Content, Round};
use crate::replica::Replica;
use crate::sites::Event;

/// Voters campaign this far apart, in their order, and retry after once or twice as long.
const STAGGER: Duration = Duration::from_millis(150);
/// The waits double up to this many times.
const MAX_DOUBLINGS: u32 = 4;
/// The founders of a group start at different times, and the first of them is worth waiting for.
const FOUNDING_PATIENCE: u32 = 8;

fn peer(member: &Member) -> Peer {
    Peer { replica: member.replica, site: member.site }
}

impl Replica {
    fn others(&self) -> impl Iterator<Item = Peer> {
        self.state.membership.members.iter().filter(|member| member.replica != self.id).map(peer)
    }

    pub(super) fn tell_others(&self, content: impl Fn() -> Content, cx: &mut Context) {
        self.others().for_each(|other| self.tell(other, content(), cx));
    }

    pub(super) fn reaches_majority(&self, cx: &Context) -> bool {
        let is_reached = |voter: &Member| voter.replica == self.id || cx.sites.is_alive(voter.site);
        self.state.membership.has_majority(is_reached)
    }

    /// How many voters that could lead come before this one.
    fn rank(&self, cx: &Context) -> u32 {
        let before = self.state.membership.voters().take_while(|voter| voter.replica != self.id);
        let is_new = self.vote.term.0 == 0;
        before.filter(|voter| is_new || cx.sites.can_lead(voter.site)).count() as u32
    }

    pub(super) fn may_campaign(&self, cx: &Context) -> bool {
        let Some(group) = &self.group else { return false };
        let raft_log = &group.raft.raft_log;
        let is_able = cx.sites.condition() == Condition::Sound && self.reaches_majority(cx);
        (is_able || self.state.membership.is_only_voter(self.id))
            && self.state.membership.has_voter(self.id)
            && self.intake.is_none()
            && raft_log.persisted == raft_log.last_index()
    }

    pub(super) fn begin_without_leader(&mut self, cx: &mut Context) {
        if self.state.membership.is_only_voter(self.id) {
            self.look_for_leader(cx);
            return self.follow_role(cx);
        }
        self.tell_others(|| Content::Seek, cx);
        self.lost_leader(cx);
    }

    /// Starts again after the state has been replaced, and tells the leader how far that goes.
    pub(super) fn restart(&mut self, cx: &mut Context) {
        let leader = self.group.as_ref().and_then(|group| group.leader);
        self.start(cx);
        if let Some((group, leader)) = self.group.as_mut().zip(leader) {
            group.raft.become_follower(group.raft.term, leader.replica.0);
            group.leader = Some(leader);
            self.report_commit(cx);
        }
    }

    /// Commits up to an entry that this replica holds, and that another has applied.
    pub fn commit_to(&mut self, index: RaftIndex, cx: &mut Context) {
        if let Some(group) = self.group.as_mut().filter(|it| it.raft.state == StateRole::Follower) {
            group.raft.raft_log.commit_to(index.0);
            self.report_commit(cx);
        }
    }

    fn report_commit(&self, cx: &mut Context) {
        if let Some(group) = &self.group
            && let Some(leader) = group.leader
        {
            let commit = RaftIndex(group.raft.raft_log.committed);
            self.post_to(
                leader,
                Content::Heard { term: self.vote.term, commit, round: Round(0) },
                cx,
            );
        }
    }

    pub(super) fn forget_leader(&mut self, is_gone: impl Fn(Peer) -> bool, cx: &mut Context) {
        if let Some(group) = self.group.as_mut().filter(|it| it.leader.is_some_and(&is_gone)) {
            group.raft.leader_id = INVALID_ID;
            self.follow_role(cx);
        }
    }

    pub(super) fn lost_leader(&mut self, cx: &mut Context) {
        let patience = if self.vote.term.0 == 0 { FOUNDING_PATIENCE } else { 1 };
        let delay = STAGGER * self.rank(cx) * patience;
        if let Some(group) = &mut self.group {
            (group.next_attempt, group.attempts) = (cx.io.now() + delay, 0);
        }
        cx.agenda.is_urgent |= delay.is_zero();
        self.watches.count(usize::MAX);
        self.wake(cx);
    }

    /// Gives the election that has begun time to end.
    pub(super) fn await_election(&mut self, cx: &mut Context) {
        let Some(group) = self.group.as_mut().filter(|it| it.leadership.is_none()) else { return };
        let wait = STAGGER * (1 << group.attempts.min(MAX_DOUBLINGS));
        let jitter = Duration::from_micros(cx.io.random() % wait.as_micros() as u64);
        group.next_attempt = cx.io.now() + wait + jitter;
        self.wake(cx);
    }

    /// Says whether the group stays awake.
    pub(super) fn look_for_leader(&mut self, cx: &mut Context) -> bool {
        let may_campaign = self.may_campaign(cx);
        let has_company = self.others().any(|other| cx.sites.is_alive(other.site));
        let is_only_voter = self.state.membership.is_only_voter(self.id);
        let Some(group) = self.group.as_mut().filter(|it| it.leader.is_none()) else {
            return false;
        };
        // A site that comes back wakes the group.
        if !has_company && !is_only_voter {
            return false;
        }
        if cx.io.now() < group.next_attempt {
            return true;
        }
        if may_campaign {
            let _ = group
                .raft
                .step(RaftMessage { msg_type: MessageType::MsgHup, ..Default::default() });
            if group.raft.state == StateRole::Leader {
                self.follow_role(cx);
                return false;
            }
        } else {
            self.tell_others(|| Content::Seek, cx);
        }
        self.await_election(cx);
        self.group.iter_mut().for_each(|group| group.attempts += 1);
        true
    }

    /// Campaigns now, unless votes are being counted or that has been tried often.
    fn hurry(&mut self, cx: &mut Context) {
        let may_campaign = self.may_campaign(cx);
        if let Some(group) = self.group.as_mut().filter(|_| may_campaign)
            && group.raft.state != StateRole::Candidate
            && group.attempts < 2
        {
            group.next_attempt = cx.io.now();
            self.look_for_leader(cx);
        }
    }

    pub(super) fn sought(&mut self, by: Peer, cx: &mut Context) {
        if self.leads() {
            return self.reassure(by.replica, cx);
        }
        self.forget_leader(|leader| leader == by, cx);
        self.tell(by, Content::NotLeading, cx);
        if self.vote.term.0 == 0 && self.rank(cx) == 0 {
            self.hurry(cx);
        }
    }

    pub(super) fn consider_campaign(&mut self, of: Peer, message: RaftMessage, cx: &mut Context) {
        let is_trial = message.msg_type == MessageType::MsgRequestPreVote;
        if message.term > self.vote.term.0 {
            self.forget_leader(|leader| leader == of, cx);
        }
        let Some(group) = &self.group else { return };
        let is_behind = !group.raft.raft_log.is_up_to_date(message.index, message.log_term);
        let leader = group.leader;
        self.step(message, cx);
        match leader {
            _ if !is_trial => {}
            _ if self.leads() => self.reassure(of.replica, cx),
            // The candidate may know something that we have missed.
            Some(leader) => self.tell(leader, Content::Seek, cx),
            None if is_behind => self.hurry(cx),
            None => {}
        }
    }

    pub(super) fn count_vote(&mut self, message: RaftMessage, cx: &mut Context) {
        // A replica whose state is being replaced must not win meanwhile.
        if self.intake.is_none() {
            self.step(message, cx);
        }
    }

    pub fn has_member_on(&self, site: SiteId) -> bool {
        let leader = self.group.as_ref().and_then(|group| group.leader);
        self.others().chain(leader).any(|other| other.site == site)
    }

    /// Acts on what has happened to a site that it [has a member on](Self::has_member_on).
    pub fn site_changed(&mut self, site: SiteId, event: Event, cx: &mut Context) {
        if self.leads() {
            return self.follower_site_changed(site, event, cx);
        }
        match event {
            Event::Lost => self.forget_leader(|leader| leader.site == site, cx),
            Event::Found if self.group.as_ref().is_some_and(|it| it.leader.is_none()) => {
                self.tell_others(|| Content::Seek, cx);
                self.lost_leader(cx);
            }
            _ => {}
        }
    }
}
