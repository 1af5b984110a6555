//! Chooses nodes and logs for replicas. It has no I/O, and counts each choice for the next.

use std::collections::BTreeMap;
use std::sync::Arc;

use ringmq_record::{NodeId, ReplicaId, SiteId};
use ringmq_replica::{Member, Plan};

use super::format::{Assignment, Command, GroupEdit, GroupKey, Node};
use super::{Metadata, Topic};

/// A count within the topic at hand, and among all. The first matters more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Count {
    pub of_topic: usize,
    pub in_all: usize,
}

impl Count {
    fn add(&mut self, of_topic: isize, in_all: isize) {
        self.of_topic = self.of_topic.saturating_add_signed(of_topic);
        self.in_all = self.in_all.saturating_add_signed(in_all);
    }

    /// Whether moving one from here to `other` evens the topic out, or at no cost to that, all.
    pub fn exceeds(self, other: Self) -> bool {
        self.of_topic > other.of_topic + 1
            || self.of_topic > other.of_topic && self.in_all > other.in_all + 1
    }
}

/// How many replicas each log is to have, and how many of those are preferred leaders.
#[derive(Clone, Debug, Default)]
pub(super) struct Placed(Arc<BTreeMap<(NodeId, SiteId), (isize, isize)>>);

impl Placed {
    pub fn add(&mut self, assignment: &Assignment, count: isize) {
        let logs = Arc::make_mut(&mut self.0);
        for (place, member) in assignment.members.iter().enumerate() {
            let log = (member.node, member.site);
            let (replicas, leads) = logs.entry(log).or_default();
            *replicas += count;
            *leads += if place == 0 { count } else { 0 };
            if *replicas == 0 {
                logs.remove(&log);
            }
        }
    }
}

pub(super) struct Load<'a> {
    pub node: &'a Node,
    pub replicas: Count,
    /// The partitions whose preferred leader it is.
    pub leads: Count,
    sites: Vec<Count>,
}

impl Load<'_> {
    /// Counts replicas in a log, which the node may no longer have.
    fn add(&mut self, site: SiteId, of_topic: isize, in_all: isize) {
        self.replicas.add(of_topic, in_all);
        if let Some(site) = self.node.profile.sites.iter().position(|it| *it == site) {
            self.sites[site].add(of_topic, in_all);
        }
    }

    pub fn has_room(&self) -> bool {
        self.replicas.in_all < self.node.profile.capacity as usize
    }
}

/// How much each node has, or is to have.
pub(super) struct Layout<'a> {
    pub metadata: &'a Metadata,
    pub loads: BTreeMap<NodeId, Load<'a>>,
    last_replica: ReplicaId,
    /// Breaks ties differently each time, so that a dead leader's work falls on all the others.
    turn: usize,
}

impl<'a> Layout<'a> {
    /// New replicas get ids above `last_stored` too, which damaged metadata may not know.
    pub fn of(metadata: &'a Metadata, last_stored: ReplicaId) -> Self {
        let load = |node: &'a Node| {
            let sites = vec![Count::default(); node.profile.sites.len()];
            (node.id, Load { node, replicas: Count::default(), leads: Count::default(), sites })
        };
        let mut layout = Self {
            metadata,
            loads: metadata.nodes().iter().map(load).collect(),
            last_replica: metadata.ledger.last_replica.max(last_stored),
            turn: metadata.partition_count(),
        };
        for (&(node, site), &(replicas, leads)) in metadata.placed.0.iter() {
            if let Some(load) = layout.loads.get_mut(&node) {
                load.add(site, 0, replicas);
                load.leads.add(0, leads);
            }
        }
        layout
    }

    /// Makes `topic` the one at hand.
    pub fn turn_to(&mut self, topic: &Topic) {
        for load in self.loads.values_mut() {
            let counts = load.sites.iter_mut().chain([&mut load.replicas, &mut load.leads]);
            counts.for_each(|count| count.of_topic = 0);
        }
        topic.partitions().for_each(|partition| self.count(partition.group.target(), 1, 0));
    }

    fn count(&mut self, assignment: &Assignment, of_topic: isize, in_all: isize) {
        for (place, member) in assignment.members.iter().enumerate() {
            let Some(load) = self.loads.get_mut(&member.node) else { continue };
            load.add(member.site, of_topic, in_all);
            if place == 0 {
                load.leads.add(of_topic, in_all);
            }
        }
    }

    /// The nodes that may be given replicas, up or not.
    pub fn open_nodes(&self) -> usize {
        self.loads.values().filter(|load| load.node.is_open()).count()
    }

    pub fn next_replica(&self) -> ReplicaId {
        ReplicaId(self.last_replica.0 + 1)
    }

    /// How many of `others` are in the rack of `node`.
    pub fn rack_mates(&self, node: &Node, others: &[Member]) -> usize {
        let rack = |member: &Member| self.loads.get(&member.node)?.node.profile.rack.as_ref();
        others
            .iter()
            .filter(|it| rack(it).is_some() && rack(it) == node.profile.rack.as_ref())
            .count()
    }

    /// The best node for one more replica beside `others`, which without any is the leader.
    pub fn choose(&self, others: &[Member]) -> Option<&'a Node> {
        let nodes = self.loads.len();
        let free = self.loads.values().enumerate().filter(|(_, load)| {
            load.node.is_open()
                && load.has_room()
                && others.iter().all(|it| it.node != load.node.id)
        });
        let best = free.min_by_key(|(place, load)| {
            let leads = if others.is_empty() { load.leads } else { Count::default() };
            let rack_mates = self.rack_mates(load.node, others);
            (
                !load.node.is_up,
                rack_mates,
                leads,
                load.replicas,
                (place + self.turn / nodes) % nodes,
            )
        });
        best.map(|(_, load)| load.node)
    }

    /// A new replica on `node`. Among nodes that are alike a group stays on one shard number, which
    /// keeps links few.
    pub fn new_member(&mut self, node: &Node, others: &[Member]) -> Member {
        let sites = &node.profile.sites;
        let same = others.iter().find_map(|other| {
            let theirs = &self.loads.get(&other.node)?.node.profile.sites;
            theirs.iter().position(|it| *it == other.site).filter(|_| theirs.len() == sites.len())
        });
        let emptiest = || (0..sites.len()).min_by_key(|&site| self.loads[&node.id].sites[site]);
        let site = same.or_else(emptiest).map(|site| sites[site]).unwrap_or_default();
        self.last_replica = self.next_replica();
        Member { replica: self.last_replica, node: node.id, site, votes: true }
    }

    /// The members of a new partition: on the `given` nodes, and on more up to `count`.
    pub fn place(
        &mut self,
        given: &[&Node],
        count: usize,
        like: &Assignment,
    ) -> Option<Assignment> {
        let mut members = Vec::with_capacity(count);
        // Of two nodes only one votes on the metadata, and a master needs that to outlive its slave.
        let voter =
            self.metadata.seats().target().voters().next().filter(|_| self.loads.len() == 2);
        let master = voter.and_then(|voter| self.metadata.node(voter.node)).filter(|_| count == 2);
        while members.len() < count {
            let fixed = given.get(members.len()).copied().or(master.filter(|_| members.is_empty()));
            let node = fixed.or_else(|| self.choose(&members))?;
            self.loads.get(&node.id).filter(|load| load.has_room())?;
            members.push(self.new_member(node, &members));
        }
        let mut assignment = Assignment { members, ..*like };
        assignment.settle_votes();
        self.count(&assignment, 1, 1);
        self.turn += 1;
        Some(assignment)
    }

    pub fn next_plan(&self) -> Plan {
        Plan(self.metadata.ledger.last_plan.0 + 1)
    }

    /// The command that sends a partition from its present target to `target`.
    pub fn aim(&mut self, key: GroupKey, mut target: Assignment) -> Command {
        target.plan = self.next_plan();
        target.settle_votes();
        if let Some(group) = self.metadata.group(key) {
            self.count(group.target(), -1, -1);
        }
        self.count(&target, 1, 1);
        self.turn += 1;
        Command::EditGroup(key, GroupEdit::Aim(target))
    }
}
