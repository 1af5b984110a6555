//! Creating, growing, altering and deleting topics.

use std::collections::BTreeMap;

use ringmq_record::{NodeId, PartitionId};

use super::{Controller, Decision};
use crate::cluster::format::{Assignment, Command, Node};
use crate::cluster::placement::Layout;
use crate::cluster::request::{ChangeError, Created, NewTopic, Reply};
use crate::cluster::{MAX_REPLICAS, Metadata, Topic, TopicId, is_internal_topic};
use crate::config::{Alteration, TopicSettings};

const MAX_NAME_BYTES: usize = 249;
/// Every setting's values are short, and each topic keeps its own in memory.
const MAX_SETTING_BYTES: usize = 32;

/// Applies Kafka's rules, which also keep names harmless in logs, paths and labels.
pub fn check_topic_name(name: &str) -> Result<(), ChangeError> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let fault = match name {
        "" => "it is empty",
        "." | ".." => "it cannot be \".\" or \"..\"",
        _ if name.len() > MAX_NAME_BYTES => "it is longer than 249 characters",
        _ if !name.bytes().all(legal) => "it may hold only ASCII letters, digits, '.', '_' and '-'",
        _ => return Ok(()),
    };
    Err(ChangeError::InvalidName(fault.to_owned()))
}

pub(super) fn changeable(metadata: &Metadata, id: TopicId) -> Result<&Topic, ChangeError> {
    let topic = metadata.topic_by_id(id).ok_or(ChangeError::Unknown)?;
    metadata.check_not_owned(id)?;
    if topic.is_internal() { Err(ChangeError::Internal) } else { Ok(topic) }
}

fn with_ignored<'a>(
    decision: Decision,
    topic: &str,
    keys: impl Iterator<Item = &'a String>,
) -> Decision {
    let ignored = keys.filter_map(|key| Some((key, TopicSettings::why_ignored(key)?)));
    ignored.fold(decision, |decision, (key, reason)| {
        decision.logged(format!("{key} has no effect on topic {topic}: {reason}"))
    })
}

/// The nodes that an operator has named for one partition. Draining ones must have it already.
pub(super) fn named_nodes<'a>(
    metadata: &'a Metadata,
    ids: &[NodeId],
    has_it: impl Fn(NodeId) -> bool,
) -> Result<Vec<&'a Node>, ChangeError> {
    let invalid = ChangeError::InvalidAssignment;
    if !(1..=MAX_REPLICAS).contains(&ids.len()) {
        return Err(invalid(format!("a partition needs 1 to {MAX_REPLICAS} replicas")));
    }
    let find = |(place, &id): (usize, &NodeId)| match metadata.node(id) {
        None => Err(invalid(format!("the cluster has no node {id}"))),
        Some(_) if ids[..place].contains(&id) => Err(invalid(format!("node {id} is named twice"))),
        Some(node) if !node.is_open() && !has_it(id) => {
            Err(invalid(format!("node {id} is draining")))
        }
        Some(node) => Ok(node),
    };
    ids.iter().enumerate().map(find).collect()
}

impl Controller {
    pub(super) fn create_topic(
        &self,
        metadata: &Metadata,
        topic: NewTopic,
    ) -> Result<Decision, ChangeError> {
        check_topic_name(&topic.name)?;
        Ok(self.create_named(metadata, topic)?.0)
    }

    /// For a name that has been checked.
    pub(super) fn create_named(
        &self,
        metadata: &Metadata,
        topic: NewTopic,
    ) -> Result<(Decision, Created), ChangeError> {
        let NewTopic { name, partitions, replicas, assignments, overrides, internal } = topic;
        if metadata.topic(&name).is_some() {
            return Err(ChangeError::Exists(name));
        }
        if is_internal_topic(&name) && !internal {
            return Err(ChangeError::Internal);
        }
        let mut layout = self.layout(metadata);
        let limit = layout.open_nodes().min(MAX_REPLICAS);
        let copies = match (assignments.first(), replicas) {
            (Some(nodes), _) => Some(nodes.len().min(MAX_REPLICAS) as u8),
            (_, Some(count)) if count >= 1 && count as usize <= limit => Some(count as u8),
            (_, Some(wanted)) => return Err(ChangeError::InvalidReplicas { wanted, limit }),
            (None, None) => None,
        };
        let count = match partitions {
            _ if !assignments.is_empty() => assignments.len(),
            Some(count) if count < 1 => return Err(ChangeError::InvalidPartitions(count)),
            Some(count) => count as usize,
            None => self.settings.num_partitions as usize,
        };
        // Users' topics must not keep the node from making its few own.
        if internal {
            layout.loads.values_mut().for_each(|load| load.replicas.in_all = 0);
        }
        let partitions = self.place_partitions(&mut layout, count, copies, &assignments)?;
        self.check_overrides(&overrides)?;

        let id = TopicId(self.random_id());
        let created = Created { id, partitions: count, replicas: partitions[0].1.members.len() };
        let decision = Decision::new(Vec::new(), Reply::Created(created))
            .logged(format!("created topic {name} with {count} partitions"));
        let decision = with_ignored(decision, &name, overrides.keys());
        let commands = vec![
            Command::CreateTopic { id, name, overrides },
            Command::AddPartitions { topic: id, partitions },
        ];
        Ok((Decision { commands, ..decision }, created))
    }

    fn place_partitions(
        &self,
        layout: &mut Layout,
        count: usize,
        copies: Option<u8>,
        assignments: &[Vec<NodeId>],
    ) -> Result<Vec<(PartitionId, Assignment)>, ChangeError> {
        let metadata = layout.metadata;
        let default =
            usize::from(self.settings.default_replication_factor).min(layout.open_nodes());
        let replicas = copies.map_or(default, usize::from);
        if replicas > layout.open_nodes() && assignments.is_empty() {
            let (wanted, limit) = (replicas as i16, layout.open_nodes());
            return Err(ChangeError::InvalidReplicas { wanted, limit });
        }
        let capacities = || metadata.nodes().iter().map(|node| node.profile.capacity as usize);
        let full = ChangeError::TooManyPartitions {
            wanted: count,
            limit: capacities().min().unwrap_or(0),
        };
        if count.saturating_mul(replicas) > capacities().sum() {
            return Err(full);
        }
        let like =
            Assignment { copies, is_pinned: !assignments.is_empty(), ..Assignment::default() };
        let place = |index: usize| {
            let given = assignments.get(index).map(|ids| named_nodes(metadata, ids, |_| false));
            let given = given.transpose()?.unwrap_or_default();
            if !given.is_empty() && given.len() != replicas {
                let fault = format!("each of the topic's partitions needs {replicas} replicas");
                return Err(ChangeError::InvalidAssignment(fault));
            }
            let assignment = layout.place(&given, replicas, &like).ok_or_else(|| full.clone())?;
            Ok((PartitionId(metadata.ledger.last_partition.0 + 1 + index as u64), assignment))
        };
        (0..count).map(place).collect()
    }

    fn check_overrides(&self, overrides: &BTreeMap<String, String>) -> Result<(), ChangeError> {
        TopicSettings::check(&self.settings, overrides)?;
        match overrides.iter().find(|(_, value)| value.len() > MAX_SETTING_BYTES) {
            Some((key, _)) => Err(ChangeError::Setting(format!(
                "the value of {key} is longer than {MAX_SETTING_BYTES} bytes"
            ))),
            None => Ok(()),
        }
    }

    /// Makes all of the edits to a topic's settings, or none.
    pub(super) fn alter_topic(
        &self,
        metadata: &Metadata,
        id: TopicId,
        alteration: Alteration,
    ) -> Result<Decision, ChangeError> {
        let topic = changeable(metadata, id)?;
        let (name, old) = (topic.name(), topic.overrides());
        let new = alteration.apply(&self.settings, old)?;
        self.check_overrides(&new)?;
        let command = Command::SetOverrides { topic: id, overrides: new.clone() };
        let decision = Decision::new(vec![command], Reply::Done)
            .logged(format!("topic {name} now has the settings {new:?}"));
        let changed = new.keys().filter(|key| old.get(*key) != new.get(*key));
        Ok(with_ignored(decision, name, changed).unless(new == *old))
    }

    /// Brings a topic to `total` partitions.
    pub(super) fn add_partitions(
        &self,
        metadata: &Metadata,
        id: TopicId,
        total: i32,
        assignments: &[Vec<NodeId>],
    ) -> Result<Decision, ChangeError> {
        let topic = changeable(metadata, id)?;
        let current = topic.partition_count();
        let more = usize::try_from(total).unwrap_or(0).saturating_sub(current);
        if more == 0 {
            return Err(ChangeError::NoMorePartitions { current, wanted: total });
        }
        if !assignments.is_empty() && assignments.len() != more {
            let fault = format!("it must name the nodes of each of the {more} new partitions");
            return Err(ChangeError::InvalidAssignment(fault));
        }
        let first = topic.partition(0).ok_or(ChangeError::Unknown)?.group.target();
        let copies = first.copies.or(assignments.first().map(|_| first.members.len() as u8));
        let mut layout = self.layout(metadata);
        layout.turn_to(topic);
        let partitions = self.place_partitions(&mut layout, more, copies, assignments)?;
        Ok(Decision::new(vec![Command::AddPartitions { topic: id, partitions }], Reply::Done)
            .logged(format!("topic {} now has {total} partitions", topic.name())))
    }

    pub(super) fn delete_topic(
        &self,
        metadata: &Metadata,
        id: TopicId,
    ) -> Result<Decision, ChangeError> {
        if !self.settings.delete_topic_enable {
            return Err(ChangeError::DeletionDisabled);
        }
        let line = format!("deleted topic {}", changeable(metadata, id)?.name());
        Ok(Decision::new(vec![Command::DeleteTopic(id)], Reply::Done).logged(line))
    }
}
