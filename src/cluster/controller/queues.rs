//! Topics as sets of queues, and consumer groups' settings, for clients that know them that way.

use super::topics::changeable;
use super::{Controller, Decision};
use crate::cluster::format::{Access, Command, GroupSettings, PartitionNumber};
use crate::cluster::request::{ChangeError, NewTopic, Queues, Reply};
use crate::cluster::{Metadata, Topic, TopicId};

/// Every node keeps them all in memory.
const MAX_GROUP_SETTINGS: usize = 10_000;
/// A group's name, after the prefix of its retry topic.
const MAX_NAME_BYTES: usize = 262;

/// As Kafka's rules do, this keeps names harmless in logs and labels.
fn check_name(name: &str) -> Result<(), ChangeError> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"%|._-".contains(&byte);
    match (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(legal) {
        true => Ok(()),
        false => Err(ChangeError::InvalidName("it is too long, or not plain text".to_owned())),
    }
}

/// Adds the numbering of a topic that will have `total` partitions.
fn numbered(
    metadata: &Metadata,
    mut decision: Decision,
    id: TopicId,
    total: usize,
) -> Result<Decision, ChangeError> {
    let more = total - metadata.topic_by_id(id).map_or(0, |topic| topic.numbers.len());
    if metadata.ledger.last_number.0 as usize + more > PartitionNumber::MAX.0 as usize {
        let fault = "the cluster has used up the numbers that message ids give to partitions";
        return Err(ChangeError::Setting(fault.to_owned()));
    }
    decision.commands.extend((more > 0).then_some(Command::NumberPartitions(id)));
    Ok(decision)
}

pub(super) fn number_partitions(metadata: &Metadata, id: TopicId) -> Result<Decision, ChangeError> {
    let total = metadata.topic_by_id(id).ok_or(ChangeError::Unknown)?.partition_count();
    numbered(metadata, Decision::new(Vec::new(), Reply::Topic(id)), id, total)
}

pub(super) fn set_group_settings(
    metadata: &Metadata,
    group: String,
    settings: Option<GroupSettings>,
) -> Result<Decision, ChangeError> {
    check_name(&group)?;
    let old = metadata.group_settings(&group);
    if old.is_none()
        && settings.is_some()
        && metadata.configured_groups().len() >= MAX_GROUP_SETTINGS
    {
        let fault = format!("at most {MAX_GROUP_SETTINGS} groups can have settings of their own");
        return Err(ChangeError::Setting(fault));
    }
    let command = Command::SetGroupSettings { group, settings };
    Ok(Decision::new(vec![command], Reply::Done).unless(old == settings))
}

pub(super) fn set_pop_mode(
    metadata: &Metadata,
    group: String,
    topic: TopicId,
    pops: bool,
) -> Result<Decision, ChangeError> {
    check_name(&group)?;
    metadata.topic_by_id(topic).ok_or(ChangeError::Unknown)?;
    let is_same = metadata.pop_mode(&group, topic).is_some() == pops;
    if pops && !is_same && metadata.pop_modes.len() >= MAX_GROUP_SETTINGS {
        let fault =
            format!("at most {MAX_GROUP_SETTINGS} pairs of a group and a topic can use POP");
        return Err(ChangeError::Setting(fault));
    }
    Ok(Decision::new(vec![Command::SetPopMode { group, topic, pops }], Reply::Done).unless(is_same))
}

impl Controller {
    /// Leaves a topic that exists as it is, but for its numbers.
    pub(super) fn ensure_queues(
        &self,
        metadata: &Metadata,
        name: String,
        count: i32,
    ) -> Result<Decision, ChangeError> {
        if let Some(topic) = metadata.topic(&name) {
            return number_partitions(metadata, changeable(metadata, topic.id())?.id());
        }
        check_name(&name)?;
        let topic = NewTopic { name, partitions: Some(count), ..NewTopic::default() };
        let (decision, created) = self.create_named(metadata, topic)?;
        let decision = Decision { reply: Reply::Topic(created.id), ..decision };
        numbered(metadata, decision, created.id, created.partitions)
    }

    /// Creates or grows a topic. Partitions never go, so fewer queues are only shown.
    pub(super) fn shape_queues(
        &self,
        metadata: &Metadata,
        name: String,
        Queues { read, write, may_read, may_write }: Queues,
    ) -> Result<Decision, ChangeError> {
        let current = metadata.topic(&name).map_or(0, Topic::partition_count) as i32;
        if read.min(write) < 0 {
            return Err(ChangeError::InvalidPartitions(read.min(write)));
        }
        let total = read.max(write).max(current);
        let mut decision = match metadata.topic(&name).map(Topic::id) {
            Some(id) if total > current => {
                let grown = self.add_partitions(metadata, id, total, &[])?;
                let grown = Decision { reply: Reply::Topic(id), ..grown };
                numbered(metadata, grown, id, total as usize)?
            }
            _ => self.ensure_queues(metadata, name, total)?,
        };
        let fewer = |count: i32| (count < total).then_some(count);
        let access = Access { read: fewer(read), write: fewer(write), may_read, may_write };
        if let Reply::Topic(topic) = decision.reply {
            decision.commands.push(Command::SetAccess { topic, access });
        }
        Ok(decision)
    }
}
