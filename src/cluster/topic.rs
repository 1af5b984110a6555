//! Topics and partitions, as one node's snapshot of the metadata has them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use ringmq_record::{LogId, PartitionId, ReplicaId, SiteId};
use ringmq_replica::Member;

use super::format::{Access, Group, PartitionNumber, TopicId};
use super::request::Queues;
use crate::config::TopicSettings;

/// Where groups keep their offsets.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// Where delayed and half messages wait.
pub const HOLDING_TOPIC: &str = "__held_messages";
/// Where transactional ids and their transactions are kept.
pub const TRANSACTION_TOPIC: &str = "__transaction_state";

/// Whether this name is reserved for a topic that the node itself writes.
pub fn is_internal_topic(name: &str) -> bool {
    [OFFSETS_TOPIC, HOLDING_TOPIC, TRANSACTION_TOPIC].contains(&name)
}

/// A replica on this node, and the log that it stays in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub log: LogId,
    pub replica: ReplicaId,
}

/// The site of each of this node's logs.
#[derive(Clone, Debug, Default)]
pub struct LocalSites(pub Arc<[SiteId]>);

impl LocalSites {
    pub fn log_of(&self, site: SiteId) -> Option<LogId> {
        self.0.iter().position(|local| *local == site).map(|log| LogId(log as u32))
    }

    pub fn place_of(&self, member: &Member) -> Option<Place> {
        Some(Place { log: self.log_of(member.site)?, replica: member.replica })
    }
}

#[derive(Clone, Debug)]
pub struct Partition {
    pub(super) id: PartitionId,
    pub group: Group,
    place: Option<Place>,
}

impl Partition {
    pub(super) fn new(id: PartitionId, group: Group, sites: &LocalSites) -> Self {
        let mut partition = Self { id, group, place: None };
        partition.locate(sites);
        partition
    }

    /// While a replica is made anew beside the old one, the node has two.
    pub(super) fn locate(&mut self, sites: &LocalSites) {
        let places = self.group.members().filter_map(|member| sites.place_of(member));
        self.place = places.min_by_key(|place| Some(place.replica) != self.group.leader);
    }

    /// This node's replica.
    pub fn place(&self) -> Option<Place> {
        self.place
    }
}

#[derive(Clone, Debug)]
pub struct Topic {
    pub(super) id: TopicId,
    pub(super) name: Arc<str>,
    pub(super) overrides: Arc<BTreeMap<String, String>>,
    pub settings: TopicSettings,
    /// Each is shared with the earlier snapshots in which it is the same.
    pub(super) partitions: Vec<Arc<Partition>>,
    /// Of its first partitions.
    pub(super) numbers: Arc<[PartitionNumber]>,
    pub(super) access: Access,
}

impl Topic {
    pub fn id(&self) -> TopicId {
        self.id
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Clients can read an internal topic, and do nothing else to it.
    pub fn is_internal(&self) -> bool {
        is_internal_topic(self.name())
    }

    /// The settings that were given for this topic.
    pub fn overrides(&self) -> &BTreeMap<String, String> {
        &self.overrides
    }

    pub fn partition(&self, index: i32) -> Option<&Partition> {
        Some(self.partitions.get(usize::try_from(index).ok()?)?)
    }

    /// In order.
    pub fn partitions(&self) -> impl ExactSizeIterator<Item = &Partition> + Clone {
        self.partitions.iter().map(|partition| &**partition)
    }

    pub fn partition_count(&self) -> usize {
        self.partitions.len()
    }

    pub fn number(&self, index: i32) -> Option<PartitionNumber> {
        self.numbers.get(usize::try_from(index).ok()?).copied()
    }

    pub fn queues(&self) -> Queues {
        let (Access { read, write, may_read, may_write }, all) =
            (self.access, self.partitions.len() as i32);
        Queues { read: read.unwrap_or(all), write: write.unwrap_or(all), may_read, may_write }
    }

    /// The topic to check a batch of `bytes` against, if another limit than the node's has admitted its
    /// records. A limit of the topic's own still holds.
    pub fn with_room_for(&self, bytes: usize) -> Cow<'_, Self> {
        let mut topic = Cow::Borrowed(self);
        if bytes > self.settings.max_message_bytes
            && !self.overrides.contains_key("max.message.bytes")
        {
            topic.to_mut().settings.max_message_bytes = bytes;
        }
        topic
    }

    /// The partitions that are new or different since `old`, or all if the settings are.
    pub fn changed_since<'a>(
        &'a self,
        old: Option<&'a Self>,
    ) -> impl Iterator<Item = (i32, &'a Partition)> {
        let old = old.filter(|old| old.settings == self.settings);
        let is_same = old.is_some_and(|old| std::ptr::eq(old, self));
        let partitions = (0..).zip(self.partitions()).take(if is_same { 0 } else { usize::MAX });
        partitions.filter(move |&(index, partition)| {
            old.and_then(|old| old.partition(index)).is_none_or(|it| !std::ptr::eq(it, partition))
        })
    }
}
