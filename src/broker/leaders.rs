//! Who leads each partition. The metadata says so after a moment; a replica here knows at once.

use ringmq_io::Moment;
use ringmq_record::{NodeId, ReplicaId, Term};
use ringmq_replica::Leader;

use super::{Broker, MetadataView, PartitionError, Target};
use crate::cluster::{
    ChangeError, Endpoints, Group, GroupKey, Metadata, Node, Order, Partition, Place, Topic,
};

/// What clients are told of a partition.
#[derive(Clone, Debug)]
pub struct Leadership {
    /// With its term.
    pub leader: Option<(NodeId, Term)>,
    /// The preferred leader is first. During a move, the old nodes follow the new.
    pub replicas: Vec<NodeId>,
    pub in_sync: Vec<NodeId>,
    pub offline: Vec<NodeId>,
}

/// What a replica here knows.
#[derive(Default)]
struct Witness {
    leader: Option<ReplicaId>,
    /// A leader of an earlier term is deposed.
    term: Term,
    /// If it leads.
    in_sync: Option<Vec<ReplicaId>>,
}

/// This node's replica of a partition.
pub fn locate(topic: &Topic, partition: i32) -> Result<Place, PartitionError> {
    topic
        .partition(partition)
        .ok_or(PartitionError::Unknown)?
        .place()
        .ok_or(PartitionError::NotLeader)
}

fn describe(
    metadata: &Metadata,
    group: &Group,
    here: NodeId,
    witness: Option<Witness>,
) -> Leadership {
    let Witness { leader: seen, term, in_sync: own_in_sync } = witness.unwrap_or_default();
    if seen.is_some() && group.is_lone() {
        return Leadership {
            leader: Some((here, term)),
            replicas: vec![here],
            in_sync: vec![here],
            offline: Vec::new(),
        };
    }
    let is_online = |id: ReplicaId| {
        group.member(id).is_some_and(|it| {
            metadata.is_online(it) || metadata.local_sites().place_of(it).is_some()
        })
    };
    // Of this node, only its own replica is believed.
    let recorded = group.leader.filter(|id| is_online(*id) && group.leader_node() != Some(here));
    let recorded = recorded.map(|id| (id, group.revision.term)).filter(|it| it.1 >= term);
    let leader =
        seen.map(|id| (id, term)).into_iter().chain(recorded).max_by_key(|(_, term)| *term);
    let is_in_sync = |id: ReplicaId| match &own_in_sync {
        Some(own) => own.contains(&id),
        None => {
            leader.is_some_and(|(leader, _)| leader == id)
                || group.in_sync.contains(&id) && is_online(id)
        }
    };
    let replicas = group.nodes();
    let nodes_with = |holds: &dyn Fn(ReplicaId) -> bool| {
        let has_one =
            |node: &NodeId| group.members().any(|it| it.node == *node && holds(it.replica));
        replicas.iter().copied().filter(has_one).collect::<Vec<_>>()
    };
    let (in_sync, online) =
        (nodes_with(&is_in_sync), nodes_with(&|id| is_online(id) || is_in_sync(id)));
    Leadership {
        leader: leader.and_then(|(id, term)| Some((group.member(id)?.node, term))),
        offline: replicas.iter().copied().filter(|node| !online.contains(node)).collect(),
        in_sync,
        replicas,
    }
}

impl Broker {
    /// For partitions of `metadata`, in their order.
    pub async fn leaderships<'a>(
        &self,
        metadata: &Metadata,
        partitions: impl Iterator<Item = &'a Partition> + Clone,
    ) -> Vec<Leadership> {
        let edition = metadata.edition();
        let ask = async move |broker: &Broker, place: Place| {
            let status = match broker.replica_status(Target::of(place)) {
                // Newer metadata has taken the replica away, which may have told of later terms.
                Err(PartitionError::Unknown) if broker.metadata().edition() > edition => {
                    return Ok(Witness { term: Term(u64::MAX), ..Witness::default() });
                }
                status => status?,
            };
            // A full disk can keep a partition from its first term, and so from having a leader.
            let leads = status.leader == Leader::This
                && status.term > Term(0)
                && (status.is_elected || status.is_only_voter);
            let (leader, term) = match status.leader {
                _ if leads => (Some(place.replica), status.term),
                Leader::Other(leader, term) => (Some(leader), term),
                _ => (None, status.led_term),
            };
            let standing = broker.store(place).standing(place.replica);
            let in_sync = standing.map(|it| it.in_sync);
            Ok(Witness { leader, term, in_sync })
        };
        let places = partitions.clone().map(|it| it.place().ok_or(PartitionError::NotLeader));
        let witnesses = self.ask_each(places.collect(), |place| *place, ask).await;
        let here = self.node_id();
        partitions
            .zip(witnesses)
            .map(|(it, witness)| describe(metadata, &it.group, here, witness.ok()))
            .collect()
    }

    /// The metadata with every change that any node has answered so far.
    pub async fn latest_metadata(&self) -> Result<MetadataView, ChangeError> {
        if !self.metadata().is_alone() {
            // Every answer of the controller waits until its edition is published here.
            self.give_orders(Vec::new()).await?;
        }
        Ok(self.metadata())
    }

    /// Has each group's preferred replica take over, and says whether it has by the deadline.
    pub async fn elect_preferred(
        &self,
        keys: Vec<GroupKey>,
        deadline: Moment,
    ) -> Vec<Result<bool, ChangeError>> {
        if keys.is_empty() {
            return Vec::new();
        }
        let orders = keys.iter().map(|key| (*key, Order::ElectPreferred)).collect();
        let given =
            self.give_orders(orders).await.unwrap_or_else(|error| vec![Err(error); keys.len()]);
        let is_elected = |key: GroupKey| {
            let metadata = self.metadata();
            let group = metadata.group(key).ok_or(ChangeError::Unknown)?;
            Ok(group.leader == group.target().members.first().map(|it| it.replica))
        };
        let mut outcomes = Vec::with_capacity(keys.len());
        for (key, outcome) in keys.into_iter().zip(given) {
            if outcome.is_ok() {
                let is_over = self.0.installed.until(|| is_elected(key) != Ok(false));
                self.io().before(deadline, is_over).await;
            }
            outcomes.push(outcome.and_then(|()| is_elected(key)));
        }
        outcomes
    }

    /// Where a node's listeners are. This node's may be newer than the metadata.
    pub fn endpoints<'a>(&'a self, node: &'a Node) -> &'a Endpoints {
        if node.id == self.node_id() { &self.site_map().endpoints } else { &node.profile.endpoints }
    }

    /// The node whose seat was last known to lead, if it is up; or else this one, as any node passes
    /// changes on.
    pub fn controller_id(&self) -> NodeId {
        let metadata = self.metadata();
        let node = metadata.seats().leader_node().and_then(|id| metadata.node(id));
        node.filter(|node| node.is_up).map_or(self.node_id(), |node| node.id)
    }
}
