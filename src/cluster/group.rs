//! What the metadata knows of one Raft group, and how that changes.

use ringmq_record::{NodeId, ReplicaId};
use ringmq_replica::{Goal, Member, Membership, Plan, Standing};

use super::format::{Assignment, Change, Group, GroupEdit, Report};

/// Takes one answer for each voter.
pub fn is_majority(votes: impl Iterator<Item = bool>) -> bool {
    votes.map(|vote| if vote { 1 } else { -1 }).sum::<i32>() > 0
}

impl Assignment {
    /// Two replicas are a master, which alone votes, and its slave.
    pub(super) fn settle_votes(&mut self) {
        let is_pair = self.members.len() == 2;
        for (place, member) in self.members.iter_mut().enumerate() {
            member.votes = place == 0 || !is_pair;
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.members.iter().map(|member| member.node)
    }

    pub fn has(&self, replica: ReplicaId) -> bool {
        self.members.iter().any(|member| member.replica == replica)
    }

    pub fn on(&self, node: NodeId) -> Option<&Member> {
        self.members.iter().find(|member| member.node == node)
    }

    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.votes)
    }

    pub fn has_majority(&self, counts: impl Fn(&Member) -> bool) -> bool {
        is_majority(self.voters().map(counts))
    }
}

impl Group {
    /// The assignment that the group has, or is on its way to.
    pub fn target(&self) -> &Assignment {
        self.change.as_ref().map_or(&self.settled, |change| &change.target)
    }

    /// Whether it has only ever had one replica, which so has nothing to work towards.
    pub fn is_lone(&self) -> bool {
        self.settled.members.len() == 1
            && self.settled.plan == Plan::default()
            && self.change.is_none()
    }

    /// Every replica that exists, each once.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        let change =
            self.change.iter().flat_map(|it| it.target.members.iter().chain(&it.abandoned));
        self.settled.members.iter().chain(change.filter(|it| !self.settled.has(it.replica)))
    }

    pub fn member(&self, replica: ReplicaId) -> Option<&Member> {
        self.members().find(|member| member.replica == replica)
    }

    /// The nodes that it is to be on, the preferred leader's first, and then those that it leaves.
    pub fn nodes(&self) -> Vec<NodeId> {
        let mut nodes: Vec<_> = self.target().nodes().collect();
        nodes.extend(self.settled.nodes().filter(|node| self.target().on(*node).is_none()));
        nodes
    }

    /// Whether a replica has asked to be replaced.
    pub fn is_unfit(&self, replica: ReplicaId) -> bool {
        self.unfit.contains(&replica)
    }

    /// The node of the leader that was last heard of.
    pub fn leader_node(&self) -> Option<NodeId> {
        Some(self.member(self.leader?)?.node)
    }

    /// The first members of a group that still has them, if `replica` is one.
    pub fn founders(&self, replica: ReplicaId) -> Option<Membership> {
        let is_founder = self.settled.plan == Plan::default() && self.settled.has(replica);
        is_founder
            .then(|| Membership { members: self.settled.members.clone(), ..Membership::default() })
    }

    /// What `replica` is to work towards.
    pub fn goal(&self, replica: ReplicaId, min_copies: u16) -> Goal {
        let target = self.target();
        let copies = target.copies.map_or(self.settled.members.len() as u16, u16::from);
        Goal {
            plan: target.plan,
            members: target.members.clone(),
            min_copies: min_copies.min(copies),
            wants_preferred: self.wants_preferred,
            is_arriving: !self.settled.has(replica),
        }
    }

    pub fn is_news(&self, report: &Report) -> bool {
        match report {
            Report::Leads(standing) => {
                standing.revision > self.revision && self.member(standing.leader).is_some()
            }
            Report::IsUnfit(replica) => self.member(*replica).is_some() && !self.is_unfit(*replica),
        }
    }

    /// Returns the replicas that it no longer has.
    pub(super) fn edit(&mut self, edit: GroupEdit) -> Vec<ReplicaId> {
        let mut gone: Vec<_> = self.members().map(|member| member.replica).collect();
        match edit {
            GroupEdit::Report(report) if !self.is_news(&report) => {}
            GroupEdit::Report(Report::Leads(standing)) => self.record(standing),
            GroupEdit::Report(Report::IsUnfit(replica)) => self.unfit.push(replica),
            GroupEdit::Aim(first) if self.settled.members.is_empty() => self.settled = first,
            GroupEdit::Aim(target) => {
                let is_dropped =
                    |it: &&Member| !self.settled.has(it.replica) && !target.has(it.replica);
                let abandoned = self.members().filter(is_dropped).copied().collect();
                self.change = Some(Box::new(Change { target, abandoned }));
            }
            GroupEdit::Force(settled, force) => {
                *self = Self {
                    settled,
                    force: Some(force.into()),
                    revision: self.revision,
                    ..Self::default()
                };
            }
            GroupEdit::Prefer => self.wants_preferred = true,
        }
        gone.retain(|replica| self.member(*replica).is_none());
        self.unfit.retain(|replica| !gone.contains(replica));
        gone
    }

    fn record(&mut self, standing: Standing) {
        let Standing { leader, revision, in_sync, reached } = standing;
        if self.force.take_if(|force| revision.term > force.after_term).is_none()
            && self.force.is_some()
        {
            return;
        }
        (self.leader, self.revision, self.in_sync) = (Some(leader), revision, in_sync);
        if let Some(change) = self.change.take_if(|change| Some(change.target.plan) == reached) {
            self.settled = change.target;
        }
        self.wants_preferred &=
            self.target().members.first().is_some_and(|it| it.replica != leader);
    }
}
