//! The state that the metadata group's commands build. Shards get it as immutable snapshots.

mod apply;
mod topics;

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ringmq_record::{ClusterId, NodeId, ReplicaId, SiteId};
use ringmq_replica::Member;

use self::topics::Topics;
use super::ChangeError;
use super::format::{
    Duty, Edition, Group, GroupKey, GroupSettings, Ledger, Node, PartitionNumber, TopicId,
};
use super::placement::Placed;
use super::security::Security;
use super::topic::{LocalSites, Topic};
use super::topology::Topology;
use crate::config::Version;
use crate::net::peer::Era;

#[derive(Clone, Debug, Default)]
pub struct Metadata {
    pub(super) ledger: Arc<Ledger>,
    /// The last edition that changed more than leaders and the replicas in sync.
    pub(super) layout: Edition,
    sites: LocalSites,
    topics: Topics,
    /// Kept up to date with the topics, so that placing a partition need not count all the others.
    pub(super) placed: Placed,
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
        self.is_lost(member) || group.is_unfit(member.replica)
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
        self.topics.named(name)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Topic> {
        self.topics.get(id)
    }

    /// In the order of their names.
    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.topics_from("")
    }

    /// The topics whose names are not before `name`, in order.
    pub fn topics_from(&self, name: &str) -> impl Iterator<Item = &Topic> + use<'_> {
        self.topics.starting_at(name)
    }

    /// Those that are new or different since `old`, in the order of their names. It reads no other.
    pub fn topics_changed_since(&self, old: &Self) -> Vec<&Topic> {
        let mut changed = self.topics.unlike(&old.topics);
        changed.sort_unstable_by_key(|topic| topic.name());
        changed
    }

    pub fn has_lost_topics_since(&self, old: &Self) -> bool {
        old.topics.unlike(&self.topics).iter().any(|topic| self.topics.get(topic.id).is_none())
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
}
