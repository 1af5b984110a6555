//! The state that the metadata group's commands build. Shards get it as immutable snapshots.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ringmq_record::{ClusterId, NodeId, ReplicaId, SiteId};
use ringmq_replica::Member;
use rustc_hash::FxHashMap;

use super::format::{
    Access, Assignment, Command, Duty, Edition, Group, GroupEdit, GroupKey, GroupSettings, Ledger,
    Node, PartitionNumber, Report, Snapshot, TopicId, TopicRecord,
};
use super::security::Security;
use super::topic::{LocalSites, Partition, Topic};
use super::topology::Topology;
use super::{ChangeError, FIRST_SEAT, is_seat};
use crate::config::{Settings, TopicSettings, Version};
use crate::net::peer::Era;

/// More of any id than the commands that a copy of the metadata has missed can have used.
const ERA_GAP: u64 = 1 << 32;
/// The same for partitions' numbers, of which there are few: more than a node can have partitions.
const ERA_NUMBER_GAP: u32 = 1 << 17;

#[derive(Clone, Debug, Default)]
pub struct Metadata {
    pub(super) ledger: Arc<Ledger>,
    /// The last edition that changed more than leaders and the replicas in sync.
    pub(super) layout: Edition,
    sites: LocalSites,
    by_name: Arc<BTreeMap<Arc<str>, TopicId>>,
    by_id: FxHashMap<TopicId, Arc<Topic>>,
    by_number: Arc<BTreeMap<PartitionNumber, (TopicId, i32)>>,
    group_settings: Arc<BTreeMap<String, GroupSettings>>,
    /// Each group with a topic that it pops, and how many partitions that had when it began to.
    pub(super) pop_modes: Arc<BTreeMap<(String, TopicId), i32>>,
    security: Arc<Security>,
    topology: Topology,
    partitions: usize,
}

impl Node {
    /// Whether it may be given replicas.
    pub fn is_open(&self) -> bool {
        matches!(self.duty, Duty::Filling | Duty::Serving)
    }
}

impl Metadata {
    pub fn cluster_id(&self) -> ClusterId {
        self.ledger.cluster.unwrap_or_default()
    }

    /// The cluster's id as clients and operators see it, in Kafka's spelling.
    pub fn shown_cluster_id(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.cluster_id().0.to_be_bytes())
    }

    pub fn edition(&self) -> Edition {
        self.ledger.edition
    }

    /// The last edition that changed more than leaders and the replicas in sync.
    pub fn layout(&self) -> Edition {
        self.layout
    }

    pub fn era(&self) -> Era {
        self.ledger.era
    }

    /// The version that all nodes work at.
    pub fn version(&self) -> Version {
        self.ledger.version
    }

    pub fn move_rate(&self) -> Option<u64> {
        self.ledger.move_rate
    }

    /// In the order of their ids.
    pub fn nodes(&self) -> &[Node] {
        &self.ledger.nodes
    }

    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.nodes().binary_search_by_key(&id, |node| node.id).ok().map(|at| &self.nodes()[at])
    }

    pub fn node_with(&self, site: SiteId) -> Option<&Node> {
        self.nodes().iter().find(|node| node.profile.sites.contains(&site))
    }

    /// Whether this is a cluster of one node.
    pub fn is_alone(&self) -> bool {
        self.nodes().len() <= 1
    }

    /// Whether the log that a replica was put in is gone, or has given up its promises.
    pub fn is_lost(&self, member: &Member) -> bool {
        self.node(member.node).is_none_or(|node| !node.profile.sites.contains(&member.site))
    }

    /// Whether a replica can only be mended by making a new one in its place.
    pub fn is_broken(&self, group: &Group, member: &Member) -> bool {
        self.is_lost(member) || group.unfit.contains(&member.replica)
    }

    /// Whether a replica is there, on a node that is up.
    pub fn is_online(&self, member: &Member) -> bool {
        !self.is_lost(member) && self.node(member.node).is_some_and(|node| node.is_up)
    }

    /// The metadata's own group. Its leader is the controller.
    pub fn seats(&self) -> &Group {
        &self.ledger.seats
    }

    pub fn local_sites(&self) -> &LocalSites {
        &self.sites
    }

    pub fn topic(&self, name: &str) -> Option<&Topic> {
        self.topic_by_id(*self.by_name.get(name)?)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Topic> {
        self.by_id.get(&id).map(|topic| &**topic)
    }

    /// In the order of their names.
    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.topics_from("")
    }

    /// The topics whose names are not before `name`, in order.
    pub fn topics_from(&self, name: &str) -> impl Iterator<Item = &Topic> + use<'_> {
        let names = (Bound::Included(name), Bound::Unbounded);
        self.by_name.range::<str, _>(names).map(|(_, id)| &*self.by_id[id])
    }

    /// Those that are new or different since `old`, in the order of their names. It reads no other.
    pub fn topics_changed_since(&self, old: &Self) -> Vec<&Topic> {
        let changed = self
            .by_id
            .iter()
            .filter(|(id, topic)| old.by_id.get(id).is_none_or(|known| !Arc::ptr_eq(known, topic)));
        let mut changed: Vec<_> = changed.map(|(_, topic)| &**topic).collect();
        changed.sort_unstable_by_key(|topic| topic.name());
        changed
    }

    pub fn has_lost_topics_since(&self, old: &Self) -> bool {
        old.by_id.keys().any(|id| !self.by_id.contains_key(id))
    }

    /// The topic and the index of the partition that has a number.
    pub fn numbered(&self, number: PartitionNumber) -> Option<(TopicId, i32)> {
        self.by_number.get(&number).copied()
    }

    pub fn group_settings(&self, group: &str) -> Option<GroupSettings> {
        self.group_settings.get(group).copied()
    }

    /// The consumer groups that have settings of their own.
    pub fn configured_groups(&self) -> &BTreeMap<String, GroupSettings> {
        &self.group_settings
    }

    /// If the group pops the topic: how many partitions that had when it began to.
    pub fn pop_mode(&self, group: &str, topic: TopicId) -> Option<i32> {
        self.pop_modes.get(&(group.to_owned(), topic)).copied()
    }

    pub fn popped_by(&self, group: &str) -> impl Iterator<Item = TopicId> {
        let own = (group.to_owned(), TopicId(0))..=(group.to_owned(), TopicId(u128::MAX));
        self.pop_modes.range(own).map(|((_, topic), _)| *topic)
    }

    pub fn poppers_of(&self, topic: TopicId) -> impl Iterator<Item = &str> {
        self.pop_modes.keys().filter(move |it| it.1 == topic).map(|(group, _)| group.as_str())
    }

    #[inline]
    pub fn security(&self) -> &Arc<Security> {
        &self.security
    }

    #[inline]
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// Clients may read and write a queue's own topic, but not alter, trim, grow or delete it.
    pub fn check_not_owned(&self, topic: TopicId) -> Result<(), ChangeError> {
        let owner = self.topology.owner_of(topic);
        owner.map_or(Ok(()), |queue| Err(ChangeError::OwnedByQueue(queue.subject().to_string())))
    }

    pub fn partition_count(&self) -> usize {
        self.partitions
    }

    pub fn group(&self, key: GroupKey) -> Option<&Group> {
        match key {
            GroupKey::Seats => Some(self.seats()),
            GroupKey::Partition(topic, index) => {
                Some(&self.topic_by_id(topic)?.partition(index)?.group)
            }
        }
    }

    /// Every partition's group.
    pub fn groups(&self) -> impl Iterator<Item = (GroupKey, &Group)> {
        self.topics().flat_map(|topic| {
            let groups = (0..).zip(topic.partitions());
            groups.map(|(index, it)| (GroupKey::Partition(topic.id(), index), &it.group))
        })
    }

    pub fn is_deleted(&self, replica: ReplicaId) -> bool {
        let tombstones = &self.ledger.tombstones;
        let run = tombstones.get(tombstones.partition_point(|(_, last)| *last < replica));
        run.is_some_and(|(first, _)| *first <= replica)
    }

    pub fn has_deletions_since(&self, old: &Self) -> bool {
        self.ledger.tombstones != old.ledger.tombstones
    }

    fn ledger_mut(&mut self) -> &mut Ledger {
        Arc::make_mut(&mut self.ledger)
    }

    /// Applies commands that were committed together.
    pub(super) fn apply(&mut self, commands: Vec<Command>, node: &Settings) {
        let (mut deleted, mut is_reshaped) = (Vec::new(), false);
        for command in commands {
            is_reshaped |= !matches!(
                command,
                Command::EditGroup(_, GroupEdit::Report(Report::Leads(_)))
                    | Command::ReserveProducerIds { .. }
                    | Command::Security(_)
            );
            self.apply_one(command, node, &mut deleted);
        }
        self.ledger_mut().edition.0 += 1;
        if is_reshaped || !deleted.is_empty() || self.layout == Edition::default() {
            self.layout = self.edition();
        }
        self.bury(deleted);
    }

    fn apply_one(&mut self, command: Command, node: &Settings, deleted: &mut Vec<ReplicaId>) {
        let ledger = self.ledger_mut();
        match command {
            Command::Found { cluster, version } => {
                (ledger.cluster, ledger.version) = (Some(cluster), version)
            }
            Command::SetNode(node) => match ledger.nodes.binary_search_by_key(&node.id, |it| it.id)
            {
                Ok(at) => ledger.nodes[at] = *node,
                Err(at) => ledger.nodes.insert(at, *node),
            },
            Command::RemoveNode(id) => ledger.nodes.retain(|node| node.id != id),
            Command::CreateTopic { id, name, overrides } => {
                let (partitions, numbers, access) = (Vec::new(), Vec::new(), Access::FULL);
                self.insert(TopicRecord { id, name, overrides, partitions, numbers, access }, node);
            }
            Command::AddPartitions { topic, partitions } => {
                for (id, settled) in partitions {
                    let ledger = self.ledger_mut();
                    ledger.last_partition = ledger.last_partition.max(id);
                    ledger.note(&settled);
                    let partition =
                        Partition::new(id, Group { settled, ..Group::default() }, &self.sites);
                    if let Some(topic) = self.by_id.get_mut(&topic) {
                        Arc::make_mut(topic).partitions.push(partition.into());
                        self.partitions += 1;
                    }
                }
            }
            Command::SetOverrides { topic, overrides } => {
                if let Some(topic) = self.by_id.get_mut(&topic).map(Arc::make_mut) {
                    topic.settings = resolve(&topic.name, &overrides, node);
                    topic.overrides = overrides.into();
                }
            }
            Command::DeleteTopic(id) => {
                let Some(topic) = self.by_id.remove(&id) else { return };
                self.topology.forget_topic(id);
                Arc::make_mut(&mut self.by_name).remove(topic.name());
                self.partitions -= topic.partition_count();
                if self.poppers_of(id).next().is_some() {
                    Arc::make_mut(&mut self.pop_modes).retain(|(_, popped), _| *popped != id);
                }
                for number in topic.numbers.iter() {
                    Arc::make_mut(&mut self.by_number).remove(number);
                }
                let members = topic.partitions().flat_map(|partition| partition.group.members());
                deleted.extend(members.map(|member| member.replica));
            }
            Command::EditGroup(key, edit) => deleted.extend(self.edit_group(key, edit)),
            Command::ReserveProducerIds { end } => ledger.reserved_producer_ids = end,
            Command::RaiseVersion(version) => ledger.version = version,
            Command::SetMoveRate(rate) => ledger.move_rate = rate,
            Command::NumberPartitions(topic) => self.number_partitions(topic),
            Command::SetAccess { topic, access } => {
                if let Some(topic) = self.by_id.get_mut(&topic) {
                    Arc::make_mut(topic).access = access;
                }
            }
            Command::SetPopMode { group, topic, pops } => {
                let partitions =
                    self.by_id.get(&topic).filter(|_| pops).map(|it| it.partition_count());
                let all = Arc::make_mut(&mut self.pop_modes);
                match partitions {
                    Some(partitions) => all.insert((group, topic), partitions as i32),
                    None => all.remove(&(group, topic)),
                };
            }
            Command::SetGroupSettings { group, settings } => {
                let all = Arc::make_mut(&mut self.group_settings);
                match settings {
                    Some(settings) => all.insert(group, settings),
                    None => all.remove(&group),
                };
            }
            Command::Security(command) => Arc::make_mut(&mut self.security).apply(*command),
            Command::Topology(command) => self.topology.apply(*command),
            Command::BeginEra(era) => {
                ledger.era = era;
                ledger.last_number.0 += ERA_NUMBER_GAP;
                ledger.reserved_producer_ids.0 += ERA_GAP as i64;
                let Ledger { edition, last_partition, last_replica, last_plan, .. } = ledger;
                for count in
                    [&mut edition.0, &mut last_partition.0, &mut last_replica.0, &mut last_plan.0]
                {
                    *count += ERA_GAP;
                }
                Arc::make_mut(&mut self.security).skip(ERA_GAP);
            }
        }
    }

    fn number_partitions(&mut self, id: TopicId) {
        let Some(topic) = self.by_id.get_mut(&id).map(Arc::make_mut) else { return };
        let (last, mut numbers) =
            (&mut Arc::make_mut(&mut self.ledger).last_number, topic.numbers.to_vec());
        for index in numbers.len()..topic.partition_count() {
            last.0 += 1;
            numbers.push(*last);
            Arc::make_mut(&mut self.by_number).insert(*last, (id, index as i32));
        }
        topic.numbers = numbers.into();
    }

    fn edit_group(&mut self, key: GroupKey, edit: GroupEdit) -> Vec<ReplicaId> {
        if let GroupEdit::Aim(assignment) | GroupEdit::Force(assignment, _) = &edit {
            self.ledger_mut().note(assignment);
        }
        let was_changing = self.group(key).is_some_and(|group| group.change.is_some());
        let gone = match key {
            GroupKey::Seats => {
                let ledger = self.ledger_mut();
                if let GroupEdit::Force(_, force) = &edit {
                    ledger.last_seat = ledger.last_seat.max(force.fence);
                }
                // A node deletes its old seat by itself, once it has a new one.
                ledger.seats.edit(edit);
                Vec::new()
            }
            GroupKey::Partition(topic, index) => {
                let topic = self.by_id.get_mut(&topic).map(Arc::make_mut);
                let partition = topic.and_then(|topic| topic.partitions.get_mut(index as usize));
                let Some(partition) = partition.map(Arc::make_mut) else { return Vec::new() };
                let gone = partition.group.edit(edit);
                partition.locate(&self.sites);
                gone
            }
        };
        if was_changing && self.group(key).is_some_and(|group| group.change.is_none()) {
            self.layout = Edition::default();
        }
        gone
    }

    fn insert(&mut self, record: TopicRecord, node: &Settings) {
        let TopicRecord { id, name, overrides, partitions, numbers, access } = record;
        for (index, number) in (0..).zip(&numbers) {
            Arc::make_mut(&mut self.by_number).insert(*number, (id, index));
        }
        let partition = |(id, group)| Arc::new(Partition::new(id, group, &self.sites));
        let topic = Topic {
            id,
            settings: resolve(&name, &overrides, node),
            name: name.into(),
            overrides: overrides.into(),
            partitions: partitions.into_iter().map(partition).collect(),
            numbers: numbers.into(),
            access,
        };
        self.partitions += topic.partition_count();
        Arc::make_mut(&mut self.by_name).insert(topic.name.clone(), id);
        self.by_id.insert(id, topic.into());
    }

    fn bury(&mut self, replicas: Vec<ReplicaId>) {
        if replicas.is_empty() {
            return;
        }
        let tombstones = &mut self.ledger_mut().tombstones;
        tombstones.extend(replicas.into_iter().map(|replica| (replica, replica)));
        tombstones.sort();
        // Joining neighbours leaves no more runs than there are live replicas between them.
        tombstones.dedup_by(|next, run| {
            let joins = next.0.0 <= run.1.0 + 1;
            if joins {
                run.1 = run.1.max(next.1);
            }
            joins
        });
    }

    /// Says which replicas are this node's.
    pub(super) fn localize(&mut self, sites: LocalSites) {
        for topic in self.by_id.values_mut().map(Arc::make_mut) {
            topic
                .partitions
                .iter_mut()
                .for_each(|partition| Arc::make_mut(partition).locate(&sites));
        }
        self.sites = sites;
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        let record = |topic: &Topic| TopicRecord {
            id: topic.id,
            name: topic.name().to_owned(),
            overrides: topic.overrides().clone(),
            partitions: topic.partitions().map(|it| (it.id, it.group.clone())).collect(),
            numbers: topic.numbers.to_vec(),
            access: topic.access,
        };
        Snapshot {
            ledger: (*self.ledger).clone(),
            topics: self.topics().map(record).collect(),
            group_settings: (*self.group_settings).clone(),
            pop_modes: (*self.pop_modes).clone().into_iter().collect(),
            topology: self.topology.commands(),
            security: self.security.record(),
        }
    }

    pub(super) fn restore(&mut self, snapshot: Snapshot, node: &Settings) {
        let Snapshot { ledger, topics, pop_modes, group_settings, topology, security } = snapshot;
        let (layout, sites) = (ledger.edition, self.sites.clone());
        *self = Self {
            ledger: ledger.into(),
            layout,
            sites,
            group_settings: group_settings.into(),
            pop_modes: Arc::new(pop_modes.into_iter().collect()),
            security: security.map(Security::from).unwrap_or_default().into(),
            ..Self::default()
        };
        topics.into_iter().for_each(|topic| self.insert(topic, node));
        topology.into_iter().for_each(|command| self.topology.apply(command));
    }
}

impl Ledger {
    /// Counts the ids in an assignment as used.
    fn note(&mut self, assignment: &Assignment) {
        self.last_plan = self.last_plan.max(assignment.plan);
        for &Member { replica, .. } in &assignment.members {
            let last = if is_seat(replica) { &mut self.last_seat } else { &mut self.last_replica };
            *last = replica.max(*last);
        }
    }

    pub(super) fn next_seat(&self) -> ReplicaId {
        ReplicaId(self.last_seat.0 + 1).max(FIRST_SEAT)
    }

    /// An id above that of every seat, also of those that this copy has not heard of.
    pub(super) fn seat_fence(&self) -> ReplicaId {
        ReplicaId(self.next_seat().0 + ERA_GAP)
    }
}

fn resolve(topic: &str, overrides: &BTreeMap<String, String>, node: &Settings) -> TopicSettings {
    TopicSettings::resolve(node, overrides).unwrap_or_else(|error| {
        tracing::error!("topic {topic:?} has a setting that this build lacks, and keeps all its records: {error}");
        TopicSettings::salvage(node, overrides)
    })
}
