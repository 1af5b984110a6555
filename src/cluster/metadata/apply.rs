//! How commands and snapshots change the metadata.

use std::collections::BTreeMap;
use std::sync::Arc;

use ringmq_record::ReplicaId;
use ringmq_replica::Member;

use super::Metadata;
use crate::cluster::format::{
    Access, Assignment, Command, Edition, Group, GroupEdit, GroupKey, Ledger, Report, Snapshot,
    TopicId, TopicRecord,
};
use crate::cluster::security::Security;
use crate::cluster::{FIRST_SEAT, LocalSites, Partition, Topic, is_seat};
use crate::config::{Settings, TopicSettings};

/// More of any id than the commands that a copy of the metadata has missed can have used.
const ERA_GAP: u64 = 1 << 32;
/// The same for partitions' numbers, of which there are few: more than a node can have partitions.
const ERA_NUMBER_GAP: u32 = 1 << 17;

impl Metadata {
    fn ledger_mut(&mut self) -> &mut Ledger {
        Arc::make_mut(&mut self.ledger)
    }

    /// Applies commands that were committed together.
    pub(in crate::cluster) fn apply(&mut self, commands: Vec<Command>, node: &Settings) {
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
                    if let Some(topic) = self.topics.get_mut(topic) {
                        self.placed.add(partition.group.target(), 1);
                        topic.partitions.push(partition.into());
                        self.partitions += 1;
                    }
                }
            }
            Command::SetOverrides { topic, overrides } => {
                if let Some(topic) = self.topics.get_mut(topic) {
                    topic.settings = resolve(&topic.name, &overrides, node);
                    topic.overrides = overrides.into();
                }
            }
            Command::DeleteTopic(id) => {
                let Some(topic) = self.topics.remove(id) else { return };
                self.topology.forget_topic(id);
                topic.partitions().for_each(|it| self.placed.add(it.group.target(), -1));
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
                if let Some(topic) = self.topics.get_mut(topic) {
                    topic.access = access;
                }
            }
            Command::SetPopMode { group, topic, pops } => {
                let partitions =
                    self.topics.get(topic).filter(|_| pops).map(|it| it.partition_count());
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
        let Some(topic) = self.topics.get_mut(id) else { return };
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
                let topic = self.topics.get_mut(topic);
                let partition = topic.and_then(|topic| topic.partitions.get_mut(index as usize));
                let Some(partition) = partition.map(Arc::make_mut) else { return Vec::new() };
                let before = partition.group.target().clone();
                let gone = partition.group.edit(edit);
                if *partition.group.target() != before {
                    self.placed.add(&before, -1);
                    self.placed.add(partition.group.target(), 1);
                }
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
        topic.partitions().for_each(|it| self.placed.add(it.group.target(), 1));
        self.topics.insert(topic);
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
    pub(in crate::cluster) fn localize(&mut self, sites: LocalSites) {
        for topic in self.topics.iter_mut() {
            topic
                .partitions
                .iter_mut()
                .for_each(|partition| Arc::make_mut(partition).locate(&sites));
        }
        self.sites = sites;
    }

    pub(in crate::cluster) fn snapshot(&self) -> Snapshot {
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

    pub(in crate::cluster) fn restore(&mut self, snapshot: Snapshot, node: &Settings) {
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

    pub(in crate::cluster) fn next_seat(&self) -> ReplicaId {
        ReplicaId(self.last_seat.0 + 1).max(FIRST_SEAT)
    }

    /// An id above that of every seat, also of those that this copy has not heard of.
    pub(in crate::cluster) fn seat_fence(&self) -> ReplicaId {
        ReplicaId(self.next_seat().0 + ERA_GAP)
    }
}

fn resolve(topic: &str, overrides: &BTreeMap<String, String>, node: &Settings) -> TopicSettings {
    TopicSettings::resolve(node, overrides).unwrap_or_else(|error| {
        tracing::error!("topic {topic:?} has a setting that this build lacks, and keeps all its records: {error}");
        TopicSettings::salvage(node, overrides)
    })
}
