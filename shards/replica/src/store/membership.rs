//! What the store's owner tells its groups, and learns from them.

use std::time::Duration;

use bytes::Bytes;
use ringmq_io::Histogram;
use ringmq_log::format::Body;
use ringmq_log::format::archive::Versioned;
use ringmq_record::{RaftIndex, ReplicaId, Term};

use super::Store;
use crate::format::Vote;
use crate::replica::Replica;
use crate::{Goal, Membership, Reach, Revision, Shortfall, Standing};

const LEAVING_CHECK: Duration = Duration::from_millis(10);

impl Store {
    fn create(&self, id: ReplicaId) {
        let new = || Replica::new(id, (self.0.machines)(id));
        self.0.replicas.borrow_mut().entry(id).or_insert_with(new);
    }

    /// Starts a group of one, creating it if it is new.
    pub fn start(&self, id: ReplicaId) {
        self.join(id, Some(Membership::alone(id)));
    }

    /// Makes a replica take part in its group, creating it if it is new. One that is not among the
    /// group's `founders` waits to hear from its leader.
    pub fn join(&self, id: ReplicaId, founders: Option<Membership>) {
        self.create(id);
        self.drive(id, |replica, cx| {
            if replica.group.is_some() || replica.intake.is_some() {
                return;
            }
            if replica.state.lost_entries {
                tracing::error!(
                    "{:?} is damaged: entries of replica {id} are lost",
                    cx.log.directory()
                );
            }
            if replica.state.membership.members.is_empty() {
                replica.state.membership = founders.unwrap_or_default();
                replica.commit_if_alone(cx.log).expect("this replica's own entries decode");
            }
            replica.start(cx);
        });
    }

    /// Makes a replica go on with all that it holds, in `membership`, in a term after `term`. That
    /// breaks Raft's promises to the others. It does nothing if that plan has been carried out.
    pub async fn force(&self, id: ReplicaId, membership: Membership, term: Term) {
        self.create(id);
        while let Some(ticket) =
            self.with(id, |replica| replica.intake.as_ref().map(|it| it.0)).flatten()
        {
            self.until_absorbed(ticket).await;
        }
        let forced = self.drive(id, |replica, cx| {
            if replica.state.membership.plan >= membership.plan {
                return None;
            }
            replica.step_down(cx);
            replica.group = None;
            replica.vote = Vote { term: Term(replica.vote.term.max(term).0 + 1), candidate: None };
            let payload = Bytes::from(membership.to_stored());
            let ticket = replica.record(Body::Force, payload.clone(), cx.log);
            replica.intake = Some((ticket, Some(payload)));
            Some(ticket)
        });
        if let Some(ticket) = forced.flatten() {
            self.until_absorbed(ticket).await;
        }
    }

    pub fn set_goal(&self, id: ReplicaId, goal: Goal) {
        self.drive(id, |replica, cx| replica.set_goal(goal, cx));
    }

    pub fn membership(&self, id: ReplicaId) -> Option<Membership> {
        self.with(id, |replica| replica.state.membership.clone())
    }

    /// `None` unless the replica is elected.
    pub fn standing(&self, id: ReplicaId) -> Option<Standing> {
        self.with(id, |replica| replica.standing())?
    }

    /// The last entry that each member of a group has, if the replica leads it.
    pub fn progress(&self, id: ReplicaId) -> Option<Vec<(ReplicaId, RaftIndex)>> {
        self.with(id, |replica| replica.progress())?
    }

    /// `None` unless the replica leads.
    pub fn shortfall(&self, id: ReplicaId) -> Option<Shortfall> {
        self.with(id, |replica| replica.shortfall())?
    }

    /// How long writes have waited for followers, since the store was opened.
    pub fn replication_times(&self) -> Histogram {
        self.0.agenda.borrow().replication.clone()
    }

    /// Tells a leader which of its standings the cluster has recorded.
    pub fn recorded(&self, id: ReplicaId, revision: Revision) {
        self.drive(id, |replica, _| replica.recorded(revision));
    }

    pub fn reach(&self, id: ReplicaId) -> Option<Reach> {
        self.with(id, |replica| {
            let entries = replica.entries.borrow();
            let last =
                entries.get(entries.last()).map_or(replica.state.last_applied(), |it| it.id());
            let (end, bytes) =
                (replica.log_end().max(replica.holdings.end), replica.cleaning.bytes);
            Reach { last_term: last.term, last_index: last.index, end, bytes }
        })
    }

    /// The last entry that a replica has applied.
    pub fn applied(&self, id: ReplicaId) -> Option<RaftIndex> {
        self.with(id, |replica| replica.state.applied.index)
    }

    /// Makes sure that a restart finds applied all that is applied now, without asking the group.
    pub async fn persist_commit(&self, id: ReplicaId) {
        let recorded = self.with(id, |replica| {
            let is_needed = replica.state.membership.members.len() > 1;
            is_needed.then(|| {
                replica.record(Body::Vote(replica.vote.candidate), Bytes::new(), self.log())
            })
        });
        if let Some(ticket) = recorded.flatten() {
            self.log().until_durable(ticket).await;
        }
    }

    /// Notes that a replica must be replaced by a new one, and tells the owner.
    pub(crate) fn declare_unfit(&self, id: ReplicaId, reason: &str) {
        self.drive(id, |replica, cx| {
            // One that has not heard its membership yet has none.
            if replica.state.membership.members.len() != 1
                && !std::mem::replace(&mut replica.is_unfit, true)
            {
                tracing::warn!("replica {id} has to be made anew: {reason}");
                cx.agenda.news.insert(id);
                replica.wake(cx);
            }
        });
    }

    pub fn is_unfit(&self, id: ReplicaId) -> bool {
        self.with(id, |replica| replica.is_unfit) == Some(true)
    }

    /// Waits for replicas whose standing or fitness has changed, and takes up to `limit` of them.
    pub async fn next_news(&self, limit: usize) -> Vec<ReplicaId> {
        self.0.for_owner.until(|| !self.0.agenda.borrow().news.is_empty()).await;
        let news = &mut self.0.agenda.borrow_mut().news;
        std::iter::from_fn(|| news.pop_last()).take(limit).collect()
    }

    /// Puts a replica among the news again.
    pub fn repeat_news(&self, id: ReplicaId) {
        self.drive(id, |_, cx| cx.agenda.news.insert(id));
    }

    /// Waits for replicas that were elected or stopped leading since the last call.
    pub async fn next_leadership_changes(&self) -> Vec<ReplicaId> {
        self.0.for_owner.until(|| !self.0.agenda.borrow().leadership_changes.is_empty()).await;
        std::mem::take(&mut self.0.agenda.borrow_mut().leadership_changes).into_iter().collect()
    }

    /// Hands over every leadership that another replica can take, and takes no new ones. Ends once
    /// that is done, or after `patience`.
    pub async fn leave(&self, patience: Duration) {
        let (io, deadline) = (self.io(), self.io().now() + patience);
        self.0.is_leaving.set(true);
        self.update_condition(false);
        let mut leading = self.select(|replica| replica.leads().then_some(()));
        while !leading.is_empty() && io.now() < deadline {
            leading.retain(|(id, ())| self.drive(*id, Replica::seek_successor) == Some(true));
            if !leading.is_empty() {
                io.sleep(LEAVING_CHECK).await;
            }
        }
    }
}
