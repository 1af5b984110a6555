//! The state of the whole cluster, as this node sees it. It needs no controller.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use ringmq_record::NodeId;

use super::{Broker, Leadership};
use crate::cluster::{Agent, Group, Metadata, Node, Partition};

/// How long a read waits to have all the metadata that the controller has.
const REFRESH_PATIENCE: Duration = Duration::from_secs(1);
/// Other tasks run between this many partitions.
pub(super) const PARTITIONS_PER_TURN: usize = 512;
const MAX_TROUBLED: usize = 100;

/// What a node has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Share {
    pub replicas: usize,
    pub leaders: usize,
    /// Replicas of partitions without a leader, which cannot move.
    pub stranded: usize,
}

/// Why a partition needs watching, the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    Leaderless,
    UnderReplicated,
    Moving,
}

pub struct Health {
    pub metadata: Arc<Metadata>,
    pub controller: Option<NodeId>,
    /// As the controller has recorded, or without one, those that answer this node.
    pub up: BTreeSet<NodeId>,
    pub shares: BTreeMap<NodeId, Share>,
    /// A partition can have several.
    pub counts: BTreeMap<Trouble, usize>,
    /// The worst partitions, by their worst trouble, topic and index.
    pub troubled: BTreeMap<(Trouble, String, i32), Leadership>,
}

impl Health {
    fn count(&mut self, name: (&str, i32), group: &Group, mut seen: Leadership, copies: usize) {
        if self.controller.is_none() {
            // What the metadata has recorded may be long out of date.
            let has_majority = group.settled.has_majority(|it| self.up.contains(&it.node));
            seen.leader = seen.leader.filter(|(node, _)| has_majority && self.up.contains(node));
            seen.in_sync.retain(|node| self.up.contains(node));
        }
        for node in group.members().map(|member| member.node).collect::<BTreeSet<_>>() {
            let share = self.shares.entry(node).or_default();
            share.replicas += 1;
            share.leaders += usize::from(seen.leader.is_some_and(|(leader, _)| leader == node));
            share.stranded += usize::from(seen.leader.is_none());
        }
        let target = group.target();
        let copies = target.copies.map_or(copies, usize::from).max(target.members.len());
        let troubles = [
            seen.leader.is_none().then_some(Trouble::Leaderless),
            (seen.in_sync.len() < copies).then_some(Trouble::UnderReplicated),
            group.change.is_some().then_some(Trouble::Moving),
        ];
        for trouble in troubles.into_iter().flatten() {
            *self.counts.entry(trouble).or_default() += 1;
        }
        if let Some(worst) = troubles.into_iter().flatten().next() {
            self.troubled.insert((worst, name.0.to_owned(), name.1), seen);
            if self.troubled.len() > MAX_TROUBLED {
                self.troubled.pop_last();
            }
        }
    }
}

impl Broker {
    pub(super) async fn has_controller(&self) -> bool {
        self.with_agent(async |_: &Broker, agent: &Agent| agent.has_controller()).await
    }

    /// The metadata with every change that has been made through any node, if the controller says
    /// in time which those are.
    pub async fn fresh_metadata(&self) -> Arc<Metadata> {
        if !self.metadata().is_alone() && self.has_controller().await {
            let deadline = self.io().now() + REFRESH_PATIENCE;
            self.io().before(deadline, self.latest_metadata()).await;
        }
        Arc::clone(&self.metadata())
    }

    /// The nodes that greet this one under the id that the metadata has for their address.
    pub(super) async fn answering_nodes(&self, metadata: &Metadata) -> BTreeSet<NodeId> {
        let probe = async |node: &Node| {
            if node.id == self.node_id() {
                return Some(node.id);
            }
            let greeting = self.0.peers.probe(node.profile.endpoints.peer.as_ref()?).await.ok()?;
            Some(greeting.credentials?.node).filter(|id| *id == node.id)
        };
        join_all(metadata.nodes().iter().map(probe)).await.into_iter().flatten().collect()
    }

    /// [`Self::leaderships`] for any number of partitions.
    pub async fn many_leaderships(
        &self,
        metadata: &Metadata,
        partitions: &[&Partition],
    ) -> Vec<Leadership> {
        let mut leaderships = Vec::with_capacity(partitions.len());
        for turn in partitions.chunks(PARTITIONS_PER_TURN) {
            leaderships.extend(self.leaderships(metadata, turn.iter().copied()).await);
            self.io().share_time().await;
        }
        leaderships
    }

    pub async fn health(&self) -> Health {
        let metadata = self.fresh_metadata().await;
        let controller = match metadata.is_alone() {
            true => Some(self.node_id()),
            false if self.has_controller().await => metadata.seats().leader_node(),
            false => None,
        };
        let up = match controller {
            Some(_) => metadata.nodes().iter().filter(|it| it.is_up).map(|it| it.id).collect(),
            None => self.answering_nodes(&metadata).await,
        };
        let open = metadata.nodes().iter().filter(|node| node.is_open()).count();
        let copies = usize::from(self.settings().default_replication_factor).min(open);
        let (shares, counts, troubled) = Default::default();
        let mut health =
            Health { metadata: metadata.clone(), controller, up, shares, counts, troubled };
        for topic in metadata.topics() {
            let partitions: Vec<_> = topic.partitions().collect();
            let leaderships = self.many_leaderships(&metadata, &partitions).await;
            for ((index, partition), seen) in (0..).zip(partitions).zip(leaderships) {
                health.count((topic.name(), index), &partition.group, seen, copies);
                if (index as usize).is_multiple_of(PARTITIONS_PER_TURN) {
                    self.io().share_time().await;
                }
            }
        }
        health
    }
}
