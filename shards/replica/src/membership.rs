//! How a group gets from its membership to the one that it is asked for, a safe step at a time.

use ringmq_record::{NodeId, ReplicaId, SiteId};

use crate::format::{Member, Membership, Plan};

/// What the cluster asks of a group.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Goal {
    pub plan: Plan,
    /// The first is the preferred leader.
    pub members: Vec<Member>,
    /// How many copies `acks=all` needs, beside a majority.
    pub min_copies: u16,
    /// Whether the preferred leader is to take over as soon as it can.
    pub wants_preferred: bool,
    /// Whether this replica is being moved here, which is throttled.
    pub is_arriving: bool,
}

/// What a leader does next.
#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    Done,
    Wait,
    Change(Membership),
    HandOver,
}

impl Membership {
    /// A group of one, on no node in particular.
    pub fn alone(replica: ReplicaId) -> Self {
        let member = Member { replica, node: NodeId(0), site: SiteId(0), votes: true };
        Self { members: vec![member], ..Self::default() }
    }

    pub fn member(&self, replica: ReplicaId) -> Option<&Member> {
        self.members.iter().find(|member| member.replica == replica)
    }

    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.votes)
    }

    pub fn has_voter(&self, replica: ReplicaId) -> bool {
        self.member(replica).is_some_and(|member| member.votes)
    }

    pub fn is_only_voter(&self, replica: ReplicaId) -> bool {
        self.voters().map(|voter| voter.replica).eq([replica])
    }

    pub fn has_majority(&self, counts: impl Fn(&Member) -> bool) -> bool {
        2 * self.voters().filter(|voter| counts(voter)).count() > self.voters().count()
    }

    pub(crate) fn has_reached(&self, goal: &Goal) -> bool {
        self.plan == goal.plan && self.members == goal.members
    }

    /// Changes at most one voter. Replicas copy as learners first, and leave last.
    pub(crate) fn next_step(
        &self,
        goal: &Goal,
        leader: ReplicaId,
        in_sync: impl Fn(&Member) -> bool,
    ) -> Step {
        if self.has_reached(goal) || goal.plan < self.plan || goal.members.is_empty() {
            return Step::Done;
        }
        let change = |members| Step::Change(Self { plan: goal.plan, fence: self.fence, members });
        let wanted = |member: &Member| goal.members.iter().find(|it| it.replica == member.replica);
        let with_vote = |replica, votes| {
            let set = |&member: &Member| match member.replica == replica {
                true => Member { votes, ..member },
                false => member,
            };
            self.members.iter().map(set).collect::<Vec<_>>()
        };

        let kept = self.members.iter().filter(|it| it.votes || wanted(it).is_some() || in_sync(it));
        let new = goal.members.iter().filter(|member| self.member(member.replica).is_none());
        let learners = new.map(|&member| Member { votes: false, ..member });
        let members: Vec<_> = kept.copied().chain(learners).collect();
        if members != self.members {
            return change(members);
        }

        let goal_voters = || goal.members.iter().filter(|member| member.votes);
        let falling = || self.voters().filter(|voter| wanted(voter).is_none_or(|it| !it.votes));
        let without =
            |voter: &Member| Self { members: with_vote(voter.replica, false), ..self.clone() };
        let mut rising = goal_voters().filter(|member| !self.has_voter(member.replica));
        if let Some(first) = rising.next() {
            // All at once, so that the group does not stay at an even number.
            if !(in_sync(first) && rising.all(&in_sync)) {
                return Step::Wait;
            }
            // A voter beside its replacement goes first, or one node would have two votes.
            let next = falling()
                .filter(|voter| voter.node == first.node && voter.replica != leader)
                .map(without)
                .find(|next| next.has_majority(&in_sync));
            return change(
                next.map_or_else(|| with_vote(first.replica, true), |next| next.members),
            );
        }

        // A slave is its master's only other copy, so the old one stays until the new has it all.
        let is_departing = |member: &Member| wanted(member).is_none();
        if goal_voters().count() == 1
            && self.members.iter().any(is_departing)
            && !goal.members.iter().all(&in_sync)
        {
            return Step::Wait;
        }
        match falling().min_by_key(|voter| (voter.replica == leader, in_sync(voter))) {
            None => change(goal.members.clone()),
            Some(voter) if voter.replica == leader => Step::HandOver,
            Some(voter) => {
                let next = without(voter);
                if next.has_majority(&in_sync) { change(next.members) } else { Step::Wait }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Upper case votes.
    fn members(names: &str) -> Vec<Member> {
        let member = |name: char| Member {
            votes: name.is_uppercase(),
            node: NodeId(name.to_ascii_lowercase() as i32),
            ..Membership::alone(ReplicaId(name.to_ascii_lowercase().into())).members[0]
        };
        names.chars().map(member).collect()
    }

    /// The steps that leader A takes while the replicas in `in_sync` are.
    fn steps(from: &str, to: &str, in_sync: &str) -> (Vec<Vec<Member>>, Step) {
        let mut current = Membership { members: members(from), ..Membership::default() };
        let goal = Goal { plan: Plan(1), members: members(to), ..Goal::default() };
        let (leader, mut taken) = (members("A")[0].replica, Vec::new());
        let is_in_sync = |member: &Member| in_sync.contains(member.replica.0 as u8 as char);
        loop {
            match current.next_step(&goal, leader, is_in_sync) {
                Step::Change(next) => current = next,
                last => return (taken, last),
            }
            taken.push(current.members.clone());
        }
    }

    #[test]
    fn a_replacement_copies_before_it_votes_and_votes_before_the_old_one_leaves() {
        assert_eq!(steps("ABC", "ABD", "ab"), (vec![members("ABCd")], Step::Wait));
        let expected = ["ABCd", "ABCD", "ABcD", "ABD"].map(members).to_vec();
        assert_eq!(steps("ABC", "ABD", "abd"), (expected, Step::Done));
    }

    #[test]
    fn a_node_never_has_two_votes() {
        let mut current = Membership { members: members("ABCd"), ..Membership::default() };
        current.members[3].node = current.members[2].node;
        let mut goal = Goal { plan: Plan(1), members: members("ABD"), ..Goal::default() };
        goal.members[2].node = current.members[2].node;
        let Step::Change(next) = current.next_step(&goal, members("A")[0].replica, |_| true) else {
            panic!()
        };
        assert_eq!(
            next.members.iter().map(|it| it.votes).collect::<Vec<_>>(),
            [true, true, false, false]
        );
    }

    #[test]
    fn a_leader_hands_over_before_it_leaves() {
        assert_eq!(steps("Ab", "Ba", "ab"), (vec![members("AB")], Step::HandOver));
    }

    #[test]
    fn a_voter_stays_while_the_others_lack_a_majority() {
        assert_eq!(steps("ABCD", "ABC", "ad"), (vec![], Step::Wait));
    }

    #[test]
    fn an_old_slave_stays_until_the_new_one_is_in_sync() {
        assert_eq!(steps("Ab", "Ac", "ab"), (vec![members("Abc")], Step::Wait));
        assert_eq!(steps("Abc", "Ac", "abc"), (vec![members("Ac")], Step::Done));
    }
}
