//! What the controller changes by itself: it mends, drains, fills and balances. It has no I/O.

use ringmq_record::{NodeId, Term};
use ringmq_replica::Member;

use super::format::{Assignment, Command, Duty, Force, Group, GroupEdit, GroupKey, Node};
use super::placement::{Layout, Load};

/// The moves under way for draining and filling. Mending does not wait for those.
const MAX_MOVES: usize = 1000;
const MAX_COMMANDS: usize = 4096;
/// Clients ignore a leader whose epoch is below one that they have seen, and the replicas that are
/// thrown out may have had more elections than anybody else knows of.
const TERM_GAP: u64 = 1000;

/// The next commands, which are none once all is as it should be.
pub(super) fn plan(mut layout: Layout, default_copies: usize) -> Vec<Command> {
    let metadata = layout.metadata;
    let default_copies = default_copies.min(layout.open_nodes());
    let is_moving = |group: &Group| group.change.is_some();
    let under_way = metadata.groups().filter(|(_, group)| is_moving(group)).count();
    let is_filling = metadata.nodes().iter().any(|node| node.duty == Duty::Filling && node.is_up);
    let mut commands = Vec::new();
    for topic in metadata.topics() {
        layout.turn_to(topic);
        for (index, partition) in (0..).zip(topic.partitions()) {
            let (key, group) = (GroupKey::Partition(topic.id(), index), &partition.group);
            if commands.len() >= MAX_COMMANDS {
                return commands;
            }
            let may_move = under_way + commands.len() < MAX_MOVES;
            if let Some(survivor) = layout.heir(group) {
                commands.push(layout.force(key, survivor, Term(0)));
            } else if let Some(target) = layout.mend(group, default_copies, may_move) {
                commands.push(layout.aim(key, target));
            } else if let Some(target) = layout.master_at_voter(group) {
                commands.push(layout.aim(key, target));
            } else if is_filling && may_move && !is_moving(group) {
                commands.extend(layout.balance(group).map(|target| layout.aim(key, target)));
            }
        }
    }
    let is_balanced = commands.is_empty() && under_way == 0;
    for node in metadata.nodes() {
        if node.duty == Duty::Filling && node.is_up && is_balanced {
            commands.push(Command::SetNode(Node { duty: Duty::Serving, ..node.clone() }.into()));
        } else if layout.has_left(node.id)
            && metadata.seats().members().all(|it| it.node != node.id)
        {
            commands.push(Command::RemoveNode(node.id));
        }
    }
    commands.extend(layout.seat_voters());
    let agreed = metadata.nodes().iter().map(|node| node.profile.versions.newest).min();
    commands.extend(agreed.filter(|it| *it > metadata.version()).map(Command::RaiseVersion));
    commands
}

impl Layout<'_> {
    /// The only replica of a group goes on from what its damaged log still has: nothing has more.
    fn heir(&self, group: &Group) -> Option<Member> {
        let [only] = group.settled.members[..] else { return None };
        let former_sites = &self.metadata.node(only.node)?.profile.former_sites;
        let &(_, site) = former_sites.iter().find(|(former, _)| *former == only.site)?;
        group.change.is_none().then_some(Member { site, ..only })
    }

    /// The command that makes `survivor` a group's only member.
    pub fn force(&self, key: GroupKey, survivor: Member, last_term: Term) -> Command {
        let group = self.metadata.group(key).cloned().unwrap_or_default();
        let members = vec![Member { votes: true, ..survivor }];
        let assignment = Assignment { plan: self.next_plan(), members, ..*group.target() };
        let earlier = group.force.map_or(Term(0), |force| force.after_term);
        let after_term = Term(last_term.max(group.revision.term).max(earlier).0 + TERM_GAP);
        let force = Force { fence: self.next_replica(), after_term };
        Command::EditGroup(key, GroupEdit::Force(assignment, force))
    }

    /// A target without lost and unfit replicas or draining nodes, and with all its copies.
    fn mend(&mut self, group: &Group, default_copies: usize, may_move: bool) -> Option<Assignment> {
        let (metadata, old) = (self.metadata, group.target());
        let copies = old.copies.map_or(default_copies, usize::from);
        let open = |member: &Member| metadata.node(member.node).filter(|node| node.is_open());
        let is_broken = |it: &Member| metadata.is_broken(group, it);
        let must_go = |it: &Member| is_broken(it) || may_move && open(it).is_none();
        if old.members.len() >= copies && !old.members.iter().any(must_go) {
            return None;
        }
        // Without a majority nothing can change, and what is left must stay for a recovery. An unfit
        // replica still votes.
        if ![&group.settled, old].iter().any(|it| it.has_majority(|it| !metadata.is_lost(it))) {
            return None;
        }
        // A move that is turned back finds its old replica still there.
        let left_on = |node: &Node| group.settled.on(node.id).filter(|it| !is_broken(it)).copied();
        let mut members = old.members.clone();
        for place in (0..members.len()).rev().filter(|&place| must_go(&old.members[place])) {
            let gone = members.remove(place);
            let is_needed = members.len() < copies || open(&gone).is_some();
            match open(&gone).or_else(|| self.choose(&members)).filter(|node| node.is_up) {
                _ if !is_needed => {}
                Some(node) => members.insert(
                    place,
                    left_on(node).unwrap_or_else(|| self.new_member(node, &members)),
                ),
                None => members.insert(place, gone),
            }
        }
        while members.len() < copies
            && let Some(node) = self.choose(&members).filter(|node| node.is_up)
        {
            members.push(left_on(node).unwrap_or_else(|| self.new_member(node, &members)));
        }
        (members != old.members).then_some(Assignment { members, ..*old })
    }

    /// Of two nodes only one votes on the metadata, and a master needs that to outlive its slave.
    fn master_at_voter(&self, group: &Group) -> Option<Assignment> {
        let (seats, old) = (self.metadata.seats(), &group.settled);
        let ([master, slave], [_, _], None) =
            (&old.members[..], &seats.settled.members[..], &seats.change)
        else {
            return None;
        };
        let is_astray = seats.settled.on(slave.node).is_some_and(|seat| seat.votes);
        (is_astray && !old.is_pinned && group.change.is_none() && self.metadata.is_online(master))
            .then(|| Assignment { members: vec![*slave, *master], ..*old })
    }

    /// A target that gives a filling node a replica, or evens the preferred leaders out.
    fn balance(&mut self, group: &Group) -> Option<Assignment> {
        let old = Some(&group.settled).filter(|it| !it.is_pinned && group.force.is_none())?;
        if !old.members.iter().all(|member| self.metadata.is_online(member)) {
            return None;
        }
        let mut members = old.members.clone();
        let load = |member: &Member| &self.loads[&member.node];
        let is_filling =
            |it: &&Load| it.node.duty == Duty::Filling && it.node.is_up && it.has_room();
        let takers =
            self.loads.values().filter(is_filling).filter(|it| old.on(it.node.id).is_none());
        let moves = takers.flat_map(|to| (0..members.len()).map(move |place| (place, to)));
        let better = moves.filter_map(|(place, to)| {
            let mut others = members.clone();
            let from = load(&others.remove(place));
            let spread = self
                .rack_mates(from.node, &others)
                .checked_sub(self.rack_mates(to.node, &others))?;
            let gain = (spread, from.replicas, std::cmp::Reverse(to.replicas));
            (spread > 0 || from.replicas.exceeds(to.replicas)).then_some((gain, place, to.node))
        });
        if let Some((_, place, node)) = better.max_by_key(|(gain, ..)| *gain) {
            members.remove(place);
            members.insert(place, self.new_member(node, &members));
            return Some(Assignment { members, ..*old });
        }
        // Two nodes keep their masters where the metadata's voter is.
        let idlest = (1..members.len()).min_by_key(|&place| load(&members[place]).leads)?;
        let is_uneven = load(&members[0]).leads.exceeds(load(&members[idlest]).leads);
        members.swap(0, idlest);
        (is_uneven && self.loads.len() > 2).then_some(Assignment { members, ..*old })
    }

    /// Whether a node is being removed, and no partition has a replica on it any more.
    fn has_left(&self, node: NodeId) -> bool {
        let is_there = |(_, group): (_, &Group)| group.members().any(|it| it.node == node);
        self.metadata.node(node).is_none_or(|node| node.duty == Duty::Leaving)
            && !self.metadata.groups().any(is_there)
    }

    /// One, three or five seats vote, on nodes that are not draining.
    fn seat_voters(&self) -> Option<Command> {
        let (metadata, old) = (self.metadata, self.metadata.seats().target());
        let node = |member: &Member| metadata.node(member.node).filter(|node| node.is_open());
        let is_able = |it: &Member| node(it).is_some_and(|node| it.votes || node.is_up);
        let odd_within = |count: usize| [5, 3].into_iter().find(|odd| *odd <= count).unwrap_or(1);
        let able = old.members.iter().filter(|member| is_able(member)).count();
        let (wanted, possible) = (odd_within(self.open_nodes()), odd_within(able));
        let mut members = old.members.clone();
        // Rather than have fewer voters than it should, it waits for a node to come back.
        if able > 0 && (possible >= wanted || possible >= old.voters().count()) {
            let mut voters = Vec::new();
            while voters.len() < wanted.min(possible) {
                let rack_mates = |it: &Member| node(it).map(|node| self.rack_mates(node, &voters));
                let rank = |&at: &usize| {
                    (!is_able(&members[at]), !members[at].votes, rack_mates(&members[at]))
                };
                let best = (0..members.len()).min_by_key(rank)?;
                voters.push(Member { votes: true, ..members.remove(best) });
            }
            members.iter_mut().for_each(|member| member.votes = false);
            members.splice(..0, voters);
        }
        members.retain(|member| member.votes || !self.has_left(member.node));
        let is_same =
            members.len() == old.members.len() && members.iter().all(|it| old.members.contains(it));
        let target = Assignment { plan: self.next_plan(), members, ..*old };
        (!is_same).then_some(Command::EditGroup(GroupKey::Seats, GroupEdit::Aim(target)))
    }
}
