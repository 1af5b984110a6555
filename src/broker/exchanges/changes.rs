//! Changing the topology so that every live node routes by the change when it is answered.

use std::time::Duration;

use futures_util::future::join_all;
use ringmq_replica::AppendError;
use rkyv::{Archive, Deserialize, Serialize};

use crate::broker::Broker;
use crate::broker::remote::{Effect, Errand, Service};
use crate::cluster::topology::{HostChange, Refusal, TopologyChange};
use crate::cluster::{Agent, ChangeError, Edition, Reply, Request};

/// Waits until every shard of a node has an edition of the metadata.
#[derive(Archive, Serialize, Deserialize)]
pub(in crate::broker) struct CatchUp(Edition);

impl Errand for CatchUp {
    type Answer = ();
    const SERVICE: Service = Service::CatchUp;
    const EFFECT: Effect = Effect::None;
    const PATIENCE: Duration = Duration::from_secs(2);

    async fn run(self, broker: &Broker) {
        let wait = async move |broker: &Broker, _: &Agent| {
            let has_it = broker.0.publication.until(|| broker.0.published.get() >= self.0);
            broker.io().before(broker.io().now() + Self::PATIENCE, has_it).await;
        };
        broker.with_agent(wait).await
    }
}

impl Broker {
    /// Tells whether anything changed. A new queue can be used when this returns.
    pub(super) async fn change_topology(&self, change: TopologyChange) -> Result<bool, Refusal> {
        let ask = || self.ask_controller(Request::Topology(change.clone().into()));
        let reply = match ask().await {
            // The controller has changed meanwhile, and the next one knows what became of it.
            Err(ChangeError::Storage(AppendError::Undecided)) => ask().await?,
            outcome => outcome?,
        };
        if let TopologyChange::In(host, HostChange::DeclareQueue(queue, _)) = &change {
            let metadata = self.metadata();
            let queue = metadata.topology().host(host).and_then(|host| host.queue(&queue.name));
            let topic = queue.map(|queue| queue.topic);
            drop(metadata);
            self.until_led(topic.as_slice()).await;
        }
        self.spread_metadata().await;
        Ok(matches!(reply, Reply::Changed(true)))
    }

    /// Waits, within a limit, until the nodes that are up have the metadata that this shard has.
    pub(super) async fn spread_metadata(&self) {
        let metadata = self.metadata();
        let others = metadata.nodes().iter().filter(|it| it.is_up && it.id != self.node_id());
        join_all(others.map(|node| self.send(node.id, CatchUp(metadata.edition())))).await;
    }
}
