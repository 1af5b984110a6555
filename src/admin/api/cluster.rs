//! The cluster's state, and draining and removing its nodes.

use ringmq_record::NodeId;

use crate::admin::error::{ApiError, Code, quote};
use crate::admin::model::{
    self, ClusterStatus, Drain, NodeStatus, Placement, Remove, TroubledPartition,
};
use crate::admin::request::{Answer, Reply, Request};
use crate::broker::{Broker, Health, Leadership, Trouble};
use crate::cluster::{ChangeError, Duty, Node};
use crate::config::Endpoint;

pub async fn status(request: Request) -> Answer {
    Ok(Reply::ok(&request.service.gateway.call(async |broker| describe(&broker).await).await?))
}

pub async fn drain(mut request: Request) -> Answer {
    let Drain { cancel, shrink } = request.parse()?;
    if cancel && shrink {
        return Err(ApiError::invalid("cancel and shrink exclude each other"));
    }
    set_duty(request, if cancel { Duty::Filling } else { Duty::Draining }, shrink).await
}

pub async fn remove(mut request: Request) -> Answer {
    let Remove { shrink } = request.parse()?;
    set_duty(request, Duty::Leaving, shrink).await
}

async fn set_duty(request: Request, duty: Duty, may_shrink: bool) -> Answer {
    let id = node_in(&request)?;
    let change = async move |broker: Broker| {
        let metadata = broker.fresh_metadata().await;
        let node = metadata.node(id).ok_or(ChangeError::UnknownNode(id))?;
        if duty == Duty::Filling && node.is_open() {
            return Err(ApiError::invalid(format!("node {id} is not being drained or removed")));
        }
        broker.set_duty(id, duty, may_shrink).await?;
        Ok(describe(&broker).await)
    };
    Ok(Reply::ok(&request.service.gateway.call(change).await??))
}

pub(super) fn node_in(request: &Request) -> Result<NodeId, ApiError> {
    request.name.parse().map(NodeId).map_err(|_| {
        ApiError::new(Code::InvalidName, format!("{} is not a node's id", quote(&request.name)))
    })
}

pub(super) fn placement(leadership: &Leadership) -> Placement {
    let ids = |nodes: &[NodeId]| nodes.iter().map(|node| node.0).collect();
    Placement {
        leader: leadership.leader.map(|(node, _)| node.0),
        replicas: ids(&leadership.replicas),
        in_sync: ids(&leadership.in_sync),
    }
}

/// This runs on a shard.
async fn describe(broker: &Broker) -> ClusterStatus {
    let health = broker.health().await;
    let Health { metadata, counts, troubled, .. } = &health;
    let count = |trouble| counts.get(&trouble).copied().unwrap_or(0);
    let troubled = troubled.iter().map(|((trouble, topic, partition), leadership)| {
        let trouble = match trouble {
            Trouble::Leaderless => "leaderless",
            Trouble::UnderReplicated => "under_replicated",
            Trouble::Moving => "moving",
        };
        TroubledPartition {
            topic: topic.clone(),
            partition: *partition,
            trouble: trouble.to_owned(),
            placement: placement(leadership),
        }
    });
    ClusterStatus {
        id: metadata.shown_cluster_id(),
        version: metadata.version().0,
        node: broker.node_id().0,
        controller: health.controller.map(|node| node.0),
        nodes: metadata.nodes().iter().map(|node| describe_node(broker, &health, node)).collect(),
        partitions: metadata.partition_count(),
        leaderless: count(Trouble::Leaderless),
        under_replicated: count(Trouble::UnderReplicated),
        moving: count(Trouble::Moving),
        troubled: troubled.collect(),
    }
}

fn describe_node(broker: &Broker, health: &Health, node: &Node) -> NodeStatus {
    let (endpoints, versions) = (broker.endpoints(node), node.profile.versions);
    let show = |endpoint: &Option<Endpoint>| endpoint.as_ref().map(Endpoint::to_string);
    let share = health.shares.get(&node.id).copied().unwrap_or_default();
    let voter = health.metadata.seats().settled.voters().any(|seat| seat.node == node.id);
    NodeStatus {
        id: node.id.0,
        address: show(&endpoints.peer),
        kafka: show(&endpoints.kafka),
        http: show(&endpoints.http),
        rack: node.profile.rack.clone(),
        up: health.up.contains(&node.id),
        duty: match node.duty {
            Duty::Filling => model::Duty::Filling,
            Duty::Serving => model::Duty::Serving,
            Duty::Draining if share.replicas == 0 && !voter => model::Duty::Drained,
            Duty::Draining => model::Duty::Draining,
            Duty::Leaving => model::Duty::Leaving,
        },
        replicas: share.replicas,
        leaders: share.leaders,
        stranded: share.stranded,
        versions: [versions.oldest.0, versions.newest.0],
        voter,
    }
}
