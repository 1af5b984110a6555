//! What a leader knows of each follower, and how it gets a silent one going again.

use std::time::Duration;

use raft::eraftpb::{Message as RaftMessage, MessageType};
use raft::{Progress, ProgressState, Raft};
use ringmq_io::Moment;
use ringmq_record::{RaftIndex, ReplicaId, SiteId, Term};

use super::leader::Leadership;
use super::{Context, Peer};
use crate::entries::View;
use crate::message::{Content, Round};
use crate::replica::Replica;
use crate::sites::Event;

/// A follower that does not answer is asked again after this long, and then ever less often.
const RETRY: Duration = Duration::from_millis(100);
const MAX_DOUBLINGS: u32 = 4;

pub(super) struct Follower {
    pub peer: Peer,
    pub votes: bool,
    pub is_in_sync: bool,
    /// Whether the cluster may believe that it is in sync, so that a master must wait for it.
    pub is_vouched_for: bool,
    /// The last round that it has answered.
    pub round: Round,
    /// The state that it has been sent, after which it needs entries.
    pub pin: RaftIndex,
    /// It has caught up with the leader of that moment once it has this entry.
    mark: (RaftIndex, Moment),
    /// How far it had got at the last look.
    seen: (u64, u64, Round),
    next_retry: Moment,
    retries: u32,
}

impl Follower {
    fn retry_later(&mut self, now: Moment) {
        self.next_retry = now + RETRY * (1 << self.retries.min(MAX_DOUBLINGS));
    }

    pub fn expect_answer(&mut self, now: Moment) {
        if self.retries == 0 && self.next_retry <= now {
            self.retry_later(now);
        }
    }

    /// The entry after which it would be sent entries.
    fn position(&self, progress: &Progress) -> RaftIndex {
        let probed = progress.next_idx.saturating_sub(1);
        let index = if progress.state == ProgressState::Probe { probed } else { progress.matched };
        RaftIndex(index).max(self.pin)
    }
}

pub(super) fn progress(raft: &Raft<View>, replica: ReplicaId) -> &Progress {
    raft.prs().get(replica.0).expect("Raft tracks every follower")
}

fn progress_mut(raft: &mut Raft<View>, replica: ReplicaId) -> &mut Progress {
    raft.mut_prs().get_mut(replica.0).expect("Raft tracks every follower")
}

impl Leadership {
    /// The entries after this are kept for followers. Those that have stopped answering are the
    /// first to go without when memory is short.
    pub(super) fn needed_after(
        &self,
        raft: &Raft<View>,
        base: RaftIndex,
        cx: &Context,
    ) -> Option<RaftIndex> {
        let budget = cx.config.entry_bytes;
        let served = self.followers.iter().filter(|follower| {
            let limit = if follower.retries > 1 { budget / 2 } else { budget };
            cx.entry_bytes < limit && cx.sites.is_alive(follower.peer.site)
        });
        let positions = served.map(|it| it.position(progress(raft, it.peer.replica)));
        positions.filter(|position| *position >= base).min()
    }
}

impl Replica {
    /// Runs `step` on each follower that `is_meant`, with the group's Raft.
    fn each_follower(
        &mut self,
        is_meant: impl Fn(&Follower) -> bool,
        mut step: impl FnMut(&mut Follower, &mut Raft<View>),
    ) {
        if let Some(group) = &mut self.group
            && let Some(leadership) = &mut group.leadership
        {
            let meant = leadership.followers.iter_mut().filter(|follower| is_meant(follower));
            meant.for_each(|follower| step(follower, &mut group.raft));
        }
    }

    /// Makes the list of followers agree with the membership.
    pub(super) fn track_followers(&mut self, cx: &mut Context) {
        let (Some(group), membership) = (&mut self.group, &self.state.membership) else { return };
        let Some(leadership) = &mut group.leadership else { return };
        // A new leader gives the followers that it can reach the benefit of the doubt.
        let is_new = self.vote.term != self.state.term();
        leadership.followers.retain(|follower| membership.member(follower.peer.replica).is_some());
        for member in membership.members.iter().filter(|member| member.replica != self.id) {
            let peer = Peer { replica: member.replica, site: member.site };
            match leadership.followers.iter_mut().find(|it| it.peer.replica == peer.replica) {
                Some(follower) => (follower.peer, follower.votes) = (peer, member.votes),
                None => {
                    leadership.followers.reserve_exact(1);
                    leadership.followers.push(Follower {
                        peer,
                        votes: member.votes,
                        is_in_sync: is_new && cx.sites.is_alive(peer.site),
                        is_vouched_for: is_new,
                        round: Round(0),
                        pin: RaftIndex(0),
                        mark: (self.entries.borrow().last(), cx.io.now()),
                        seen: (0, 0, Round(0)),
                        next_retry: cx.io.now() + if is_new { RETRY } else { Duration::ZERO },
                        retries: 0,
                    });
                }
            }
        }
        self.announce(cx);
    }

    pub(super) fn step_from_follower(
        &mut self,
        message: RaftMessage,
        round: Round,
        cx: &mut Context,
    ) {
        let (from, term) = (ReplicaId(message.from), Term(message.term));
        let last = self.entries.borrow().last().0;
        let is_current = term == self.vote.term;
        if is_current && (message.commit > last || !message.reject && message.index > last) {
            return;
        }
        let (commit, is_refusal) = (message.commit, message.reject);
        if is_current && message.msg_type == MessageType::MsgHeartbeatResponse {
            // What it has committed it shares with us, however it came by that.
            let msg_type = MessageType::MsgAppendResponse;
            self.step(
                RaftMessage {
                    msg_type,
                    index: commit,
                    context: Default::default(),
                    ..message.clone()
                },
                cx,
            );
        }
        self.step(message, cx);
        if !is_current {
            return;
        }
        let (base, now) = (self.entries.borrow().base(), cx.io.now());
        let (mut has_joined, mut is_behind) = (false, false);
        self.each_follower(
            |follower| follower.peer.replica == from,
            |follower, raft| {
                let committed = raft.raft_log.committed;
                let progress = progress_mut(raft, from);
                // A stale refusal can take Raft below what it knows to match.
                progress.next_idx = progress.next_idx.max(progress.matched + 1);
                is_behind = is_refusal && progress.next_idx <= base.0;
                follower.round = follower.round.max(round);
                if progress.matched >= follower.mark.0.0 {
                    let lag = now.since(follower.mark.1);
                    let is_close = progress.matched >= committed || lag < RETRY;
                    has_joined = is_close && !std::mem::replace(&mut follower.is_in_sync, true);
                    follower.is_vouched_for |= follower.is_in_sync;
                    follower.mark = (RaftIndex(last), now);
                }
            },
        );
        if has_joined {
            self.announce(cx);
        }
        if is_behind {
            self.retry(from, cx);
        }
    }

    /// Tells a follower that has asked who leads, and how much is committed.
    pub(super) fn reassure(&mut self, follower: ReplicaId, cx: &mut Context) {
        self.send_heartbeats(|it| it.peer.replica == follower, cx);
    }

    pub(super) fn send_heartbeats(&self, is_meant: impl Fn(&Follower) -> bool, cx: &mut Context) {
        let Some(group) = &self.group else { return };
        let Some(Leadership { followers, round, .. }) = &group.leadership else { return };
        for follower in followers.iter().filter(|follower| is_meant(follower)) {
            let matched = progress(&group.raft, follower.peer.replica).matched;
            let commit = RaftIndex(matched.min(group.raft.raft_log.committed));
            let heartbeat = Content::Heartbeat {
                term: self.vote.term,
                commit,
                round: *round,
                shared_end: self.shared_end,
            };
            self.post_to(follower.peer, heartbeat, cx);
        }
    }

    /// Sends a follower whatever may have been lost.
    fn retry(&mut self, replica: ReplicaId, cx: &mut Context) {
        let base = self.entries.borrow().base();
        let (mut behind, mut has_left, mut is_probed) = (None, false, false);
        self.each_follower(
            |follower| follower.peer.replica == replica,
            |follower, raft| {
                let progress = progress_mut(raft, replica);
                if progress.next_idx <= base.0 {
                    behind = Some((follower.peer, base.0 + 1 - progress.next_idx));
                    has_left = std::mem::take(&mut follower.is_in_sync);
                } else if progress.state == ProgressState::Probe && follower.retries == 0 {
                    progress.resume();
                    raft.send_append(replica.0);
                    is_probed = true;
                }
            },
        );
        if !is_probed {
            self.reassure(replica, cx);
        }
        if let Some((peer, entries)) = behind {
            let average = self.cleaning.bytes / self.state.applied.index.0.max(1);
            let missing_bytes = average.saturating_mul(entries).try_into().unwrap_or(u32::MAX);
            self.post_to(peer, Content::Behind { missing_bytes }, cx);
        }
        if has_left {
            self.announce(cx);
        }
    }

    /// Says whether any live follower has yet to confirm something.
    pub(super) fn tend_followers(&mut self, cx: &mut Context) -> bool {
        let (last, now) = (self.entries.borrow().last(), cx.io.now());
        let leadership = self.group.as_ref().and_then(|group| group.leadership.as_ref());
        let round = leadership.map_or(Round(0), Leadership::awaited_round);
        let (mut due, mut is_busy, mut has_changed) = (Vec::new(), false, false);
        self.each_follower(
            |follower| cx.sites.is_alive(follower.peer.site),
            |follower, raft| {
                let committed = raft.raft_log.committed;
                let progress = progress_mut(raft, follower.peer.replica);
                let has_all = progress.matched >= last.0;
                if has_all {
                    follower.mark = (last, now);
                }
                let keeps_up = now.since(follower.mark.1) < cx.config.max_lag;
                let is_in_sync = has_all || follower.is_in_sync && keeps_up;
                has_changed |=
                    std::mem::replace(&mut follower.is_in_sync, is_in_sync) != is_in_sync;
                follower.is_vouched_for |= is_in_sync;

                // Answering reads is no progress for one that lacks entries.
                let seen = (
                    progress.matched,
                    progress.committed_index,
                    if has_all { follower.round } else { Round(0) },
                );
                let has_moved = std::mem::replace(&mut follower.seen, seen) != seen;
                if has_moved {
                    follower.retries = 0;
                    follower.retry_later(now);
                }
                if has_all && progress.committed_index >= committed && follower.round >= round {
                    follower.pin = RaftIndex(0);
                    return progress.ins.maybe_free_buffer();
                }
                is_busy = true;
                // One that has everything only needs to hear that it is committed.
                if now >= follower.next_retry || has_moved && has_all {
                    due.push(follower.peer.replica);
                }
            },
        );
        for replica in due {
            self.retry(replica, cx);
            self.each_follower(
                |follower| follower.peer.replica == replica,
                |follower, _| {
                    follower.retry_later(now);
                    follower.retries += 1;
                },
            );
        }
        if has_changed {
            self.announce(cx);
        }
        is_busy
    }

    /// Finds how far every member has got, and tells them. A replica that missed a tombstone that
    /// the others have dropped could only be replaced, and a majority may need it. Says whether to
    /// look again.
    pub(super) fn share_end(&mut self, cx: &mut Context) -> bool {
        let Some(group) = self.group.as_mut().filter(|_| self.is_compacted == Some(true)) else {
            return false;
        };
        let Some(Leadership { followers, sample, .. }) = &mut group.leadership else {
            return false;
        };
        let applied = (self.state.applied.index, self.state.applied.end);
        let commits =
            followers.iter().map(|it| progress(&group.raft, it.peer.replica).committed_index);
        let least = RaftIndex(commits.min().unwrap_or(0));
        if least < sample.0 {
            return false;
        }
        let (_, end) = std::mem::replace(sample, applied);
        if end > self.shared_end {
            self.shared_end = end;
            self.send_heartbeats(|_| true, cx);
        }
        least >= applied.0 && applied.1 > self.shared_end
    }

    /// Starts the clocks of the followers that had everything before the entry at `index`.
    pub(super) fn note_proposal(&mut self, index: RaftIndex, now: Moment) {
        self.each_follower(
            |follower| follower.mark.0.next() == index,
            |follower, raft| {
                if progress(raft, follower.peer.replica).matched >= follower.mark.0.0 {
                    (follower.mark, follower.next_retry) = ((index, now), now + RETRY);
                }
            },
        );
    }

    pub(super) fn follower_site_changed(&mut self, site: SiteId, event: Event, cx: &mut Context) {
        let (last, now) = (self.entries.borrow().last(), cx.io.now());
        let mut has_left = false;
        self.each_follower(
            |follower| follower.peer.site == site && event != Event::Steady,
            |follower, raft| {
                has_left |= std::mem::take(&mut follower.is_in_sync);
                (follower.next_retry, follower.retries) = (now, 0);
                (follower.pin, follower.mark, follower.seen.0, follower.seen.1) =
                    (RaftIndex(0), (last, now), 0, 0);
                // It may have restarted, and forgotten what is committed.
                let progress = progress_mut(raft, follower.peer.replica);
                progress.become_probe();
                (progress.matched, progress.committed_index) = (0, 0);
                (progress.next_idx, progress.paused) = (last.0 + 1, true);
            },
        );
        if has_left {
            self.announce(cx);
        }
        cx.agenda.is_urgent = true;
        self.wake(cx);
    }

    /// Keeps the entries after `index` for a follower that is being sent the state at `index`.
    pub fn pin(&mut self, replica: ReplicaId, index: RaftIndex) {
        self.each_follower(
            |follower| follower.peer.replica == replica,
            |follower, _| (follower.pin, follower.retries) = (index, 0),
        );
    }

    /// Sends the entries whose batches have been read again.
    pub fn loaded(&mut self) {
        self.group.iter_mut().for_each(|group| group.is_loading = false);
        self.each_follower(|_| true, |follower, raft| raft.send_append(follower.peer.replica.0));
    }
}
