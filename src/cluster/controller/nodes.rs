//! Nodes that join, come and go, and drain.

use ringmq_record::NodeId;
use ringmq_replica::{Member, Plan};

use super::{Controller, Decision};
use crate::cluster::Metadata;
use crate::cluster::format::{Assignment, Command, Duty, Group, GroupEdit, GroupKey, Node, Report};
use crate::cluster::request::{Admission, Application, ChangeError, Reply};

/// Every node has a seat, and so a link to every other.
const MAX_NODES: usize = 256;
/// A node's links have this many peer timeouts to come up.
const GRACE_TIMEOUTS: u32 = 2;

impl Controller {
    pub(super) fn give_grace(&self, node: NodeId) {
        let until = self.io.now() + self.settings.peer_timeout * GRACE_TIMEOUTS;
        self.grace.borrow_mut().insert(node, until);
    }

    /// Whether the node that an applicant would take the place of is still running.
    pub(super) async fn has_twin(&self, application: &Application) -> bool {
        let (metadata, profile) = (self.metadata(), &application.profile);
        let known = identify(&metadata, application, false).ok().and_then(|id| metadata.node(id));
        let is_own = self.peers.greeting().is_some_and(|own| own.boot == application.boot);
        let differs = |it: &&Node| {
            it.profile.endpoints.peer != profile.endpoints.peer || it.profile.sites != profile.sites
        };
        let Some(known) = known.filter(differs).filter(|_| !is_own) else { return false };
        let Some(endpoint) = &known.profile.endpoints.peer else { return false };
        self.peers.probe(endpoint).await.is_ok_and(|other| {
            other.boot != application.boot
                && other.credentials.is_some_and(|it| it.node == known.id)
        })
    }

    pub(super) fn admit(
        &self,
        metadata: &Metadata,
        application: Application,
        is_twin: bool,
    ) -> Result<Decision, ChangeError> {
        if !application.profile.versions.contains(metadata.version()) {
            return Err(ChangeError::Incompatible(
                metadata.version(),
                application.profile.versions,
            ));
        }
        let id = identify(metadata, &application, is_twin)?;
        let Application { profile, home, .. } = application;
        let known = metadata.node(id);
        let (mut commands, mut log) = (Vec::new(), Vec::new());
        match known {
            None => log.push(format!("node {id} has joined")),
            Some(known) if known.profile.sites.iter().any(|it| !profile.sites.contains(it)) => {
                log.push(format!("node {id} has lost data, and its replicas will be made anew"));
            }
            Some(_) => {}
        }
        if known.is_none_or(|known| known.profile != profile) {
            let duty = known.map_or(Duty::Filling, |known| known.duty);
            commands.push(Command::SetNode(Node { id, profile, duty, is_up: true }.into()));
            self.give_grace(id);
        }

        let old = metadata.seats().target();
        let seat = old.on(id).filter(|seat| seat.site == home).map(|seat| seat.replica);
        let has_gone = old.on(id).is_none() && known.is_some_and(|node| node.duty == Duty::Leaving);
        if has_gone && metadata.groups().all(|(_, group)| group.members().all(|it| it.node != id)) {
            return Err(ChangeError::Removed(id));
        }
        let seat = seat.unwrap_or_else(|| {
            let votes = old.on(id).is_some_and(|seat| seat.votes);
            let new = Member { replica: metadata.ledger.next_seat(), node: id, site: home, votes };
            let mut members = old.members.clone();
            members.retain(|member| member.node != id);
            members.push(new);
            let target =
                Assignment { plan: Plan(metadata.ledger.last_plan.0 + 1), members, ..*old };
            commands.push(Command::EditGroup(GroupKey::Seats, GroupEdit::Aim(target)));
            new.replica
        });
        let admission =
            Admission { cluster: metadata.cluster_id(), era: metadata.era(), node: id, seat };
        Ok(Decision { commands, reply: Reply::Admitted(admission), log })
    }

    /// Records the seats' own standing, and the nodes that have come up or gone down.
    pub(super) fn review_liveness(&self, metadata: &Metadata) -> Decision {
        let (seats, now) = (metadata.seats(), self.io.now());
        let standing = self.store.standing(self.seat.get()).map(Report::Leads);
        let needs_record = !metadata.is_alone() || seats.change.is_some() || seats.force.is_some();
        let standing = standing.filter(|_| needs_record).map(|report| (GroupKey::Seats, report));
        let mut decision = super::record(metadata, standing.into_iter().collect());
        self.grace.borrow_mut().retain(|_, until| *until > now);
        for node in metadata.nodes() {
            let is_heard =
                |seat: &Member| seat.replica == self.seat.get() || self.store.is_alive(seat.site);
            let is_up = seats.members().filter(|seat| seat.node == node.id).any(is_heard)
                || node.is_up && self.grace.borrow().contains_key(&node.id);
            if is_up != node.is_up {
                decision.commands.push(Command::SetNode(Node { is_up, ..node.clone() }.into()));
                decision.log.push(format!(
                    "node {} is {}",
                    node.id,
                    if is_up { "up" } else { "down" }
                ));
            }
        }
        decision
    }

    pub(super) fn set_duty(
        &self,
        metadata: &Metadata,
        id: NodeId,
        duty: Duty,
        may_shrink: bool,
    ) -> Result<Decision, ChangeError> {
        let old = metadata.node(id).ok_or(ChangeError::UnknownNode(id))?;
        let node = Node { duty, ..old.clone() };
        let mut commands = Vec::new();
        if !node.is_open() {
            check_drain(metadata, id, may_shrink)?;
        } else if !old.is_open() {
            let mut layout = self.layout(metadata);
            let is_leaving = |group: &Group| {
                let is_whole = group.settled.members.iter().all(|member| !metadata.is_lost(member));
                is_whole && group.settled.on(id).is_some() && group.target().on(id).is_none()
            };
            for (key, group) in metadata.groups().filter(|(_, group)| is_leaving(group)) {
                commands.push(layout.aim(key, group.settled.clone()));
            }
        }
        commands.push(Command::SetNode(node.into()));
        Ok(Decision::new(commands, Reply::Done).logged(describe_duty(id, duty)))
    }
}

fn identify(
    metadata: &Metadata,
    application: &Application,
    is_twin: bool,
) -> Result<NodeId, ChangeError> {
    let Application { profile, stored_id, given_id, first_id, .. } = application;
    let is_here = |node: &Node| node.profile.endpoints.peer == profile.endpoints.peer;
    let endpoint = |node: &Node| node.profile.endpoints.peer.clone().unwrap_or_default();
    let duplicate = |node: &Node| ChangeError::DuplicateId(node.id, endpoint(node));
    if let Some(id) = *stored_id {
        let node = metadata.node(id).ok_or(ChangeError::Removed(id))?;
        let own_sites = profile.sites.iter().chain(profile.former_sites.iter().map(|(it, _)| it));
        let has_its_data = own_sites.into_iter().any(|site| node.profile.sites.contains(site));
        return if (is_here(node) || has_its_data) && !is_twin {
            Ok(id)
        } else {
            Err(duplicate(node))
        };
    }
    // An empty node at a known address is that node, with a new disk.
    match (metadata.nodes().iter().find(|node| is_here(node)), *given_id) {
        (Some(node), Some(id)) if id != node.id => {
            Err(ChangeError::AddressInUse(node.id, endpoint(node)))
        }
        (Some(node), _) if is_twin => Err(duplicate(node)),
        (Some(node), _) => Ok(node.id),
        (None, _) if metadata.nodes().len() >= MAX_NODES => {
            Err(ChangeError::TooManyNodes(MAX_NODES))
        }
        (None, Some(id)) => metadata.node(id).map_or(Ok(id), |node| Err(duplicate(node))),
        (None, None) => {
            let free = (first_id.0..i32::MAX).map(NodeId).find(|id| metadata.node(*id).is_none());
            free.ok_or(ChangeError::TooManyNodes(MAX_NODES))
        }
    }
}

fn check_drain(metadata: &Metadata, id: NodeId, may_shrink: bool) -> Result<(), ChangeError> {
    let others = metadata.nodes().iter().filter(|node| node.is_open() && node.id != id).count();
    let refuse = |reason: String| {
        Err(ChangeError::CannotDrain(format!("node {id} cannot be drained: {reason}")))
    };
    if others == 0 {
        return refuse("no other node could take its replicas".to_owned());
    }
    for topic in metadata.topics() {
        let targets = topic.partitions().map(|partition| partition.group.target());
        let mut stuck = targets.filter(|it| it.on(id).is_some() && it.members.len() > others);
        if let Some(target) = stuck.find(|target| target.copies.is_some() || !may_shrink) {
            let cure = match target.copies {
                Some(_) => "reassign that topic to fewer replicas",
                None => "allow fewer replicas with --shrink",
            };
            return refuse(format!(
                "topic {} has {} replicas, and {others} nodes would be left. Add a node first, or {cure}",
                topic.name(),
                target.members.len()
            ));
        }
    }
    Ok(())
}

fn describe_duty(id: NodeId, duty: Duty) -> String {
    match duty {
        Duty::Filling => format!("node {id} takes its share"),
        Duty::Serving => format!("node {id} has its share"),
        Duty::Draining => format!("node {id} is being drained"),
        Duty::Leaving => format!("node {id} is being removed"),
    }
}

/// Lines for the log about what the planner has decided.
pub(super) fn describe(metadata: &Metadata, commands: &[Command]) -> Vec<String> {
    let mut moves = 0;
    let describe = |command: &Command| match command {
        Command::SetNode(node) if !metadata.is_alone() => Some(describe_duty(node.id, node.duty)),
        Command::RemoveNode(id) => Some(format!("node {id} is removed")),
        Command::RaiseVersion(version) => {
            Some(format!("the cluster is now at version {}", version.0))
        }
        Command::EditGroup(GroupKey::Partition(..), _) => {
            moves += 1;
            None
        }
        _ => None,
    };
    let mut lines: Vec<_> = commands.iter().filter_map(describe).collect();
    lines.extend((moves > 0).then(|| format!("changing the replicas of {moves} partitions")));
    lines
}
