//! Finding clients on all nodes, and reaching one on any.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use ringmq_record::NodeId;
use rkyv::{Archive, Deserialize, Serialize};

use super::blob::Blob;
use super::{Effect, Errand, FaultKind, Service};
use crate::broker::Broker;
use crate::broker::presence::{Census, Notice, Sighting, Sought, Whereabouts};

/// RocketMQ's clients wait three seconds for most answers.
const PATIENCE: Duration = Duration::from_millis(2500);
const RETRY: Duration = Duration::from_millis(100);

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Look(Sought);

impl Errand for Look {
    type Answer = Vec<Sighting>;
    const SERVICE: Service = Service::LookForClients;
    /// So that a node that does not answer is told from one that cannot be reached.
    const EFFECT: Effect = Effect::Repeatable;
    const PATIENCE: Duration = PATIENCE;

    async fn run(self, broker: &Broker) -> Self::Answer {
        broker.sightings_on_node(self.0).await
    }
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Notify(Notice);

impl Errand for Notify {
    type Answer = bool;
    const SERVICE: Service = Service::NotifyClients;
    const EFFECT: Effect = Effect::Repeatable;
    const PATIENCE: Duration = PATIENCE;

    async fn run(self, broker: &Broker) -> bool {
        broker.notify_node(self.0).await;
        true
    }
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Deliver {
    to: Whereabouts,
    request: Blob,
    is_awaited: bool,
}

impl Errand for Deliver {
    type Answer = Option<Blob>;
    const SERVICE: Service = Service::DeliverToClient;
    const EFFECT: Effect = Effect::Unrepeatable;
    const PATIENCE: Duration = Duration::from_secs(11);

    async fn run(self, broker: &Broker) -> Self::Answer {
        broker.deliver_on_node(self.to, self.request.0, self.is_awaited).await.map(Blob)
    }
}

impl Broker {
    fn nodes_with_clients(&self) -> Vec<NodeId> {
        let (metadata, here) = (self.metadata(), self.node_id());
        let others = metadata.nodes().iter().filter(|node| node.is_up && node.id != here);
        others.map(|node| node.id).chain([here]).collect()
    }

    /// A node that is down, or cannot be reached, has no clients.
    pub async fn census(&self, sought: Sought) -> Census {
        let deadline = self.io().now() + PATIENCE;
        let look = async |node| loop {
            match self.send(node, Look(sought.clone())).await {
                Ok(sightings) => return Ok(sightings),
                Err(fault)
                    if fault.kind != FaultKind::Undecided
                        || !self.nodes_with_clients().contains(&node) =>
                {
                    return Ok(Vec::new());
                }
                Err(_) if self.io().now() + RETRY >= deadline => return Err(node),
                Err(_) => self.io().sleep(RETRY).await,
            }
        };
        let mut census = Census::default();
        for outcome in join_all(self.nodes_with_clients().into_iter().map(look)).await {
            match outcome {
                Ok(sightings) => census.sightings.extend(sightings),
                Err(node) => census.silent = Some(node),
            }
        }
        census.sightings.sort_by(|a, b| {
            (&a.group, &a.client.id, a.at.node).cmp(&(&b.group, &b.client.id, b.at.node))
        });
        census
    }

    /// Nodes that miss it are not told again: clients also ask by themselves.
    pub(in crate::broker) async fn notify_everywhere(&self, notice: Notice) {
        let notify = |node| self.send(node, Notify(notice.clone()));
        join_all(self.nodes_with_clients().into_iter().map(notify)).await;
    }

    /// Whether the client could be sent it.
    pub async fn tell_anywhere(&self, to: Whereabouts, request: Bytes) -> bool {
        let errand = Deliver { to, request: Blob(request), is_awaited: false };
        matches!(self.send(to.node, errand).await, Ok(Some(_)))
    }

    pub async fn call_anywhere(&self, to: Whereabouts, request: Bytes) -> Option<Bytes> {
        let errand = Deliver { to, request: Blob(request), is_awaited: true };
        Some(self.send(to.node, errand).await.ok()??.0)
    }
}
