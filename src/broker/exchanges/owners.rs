//! Deleting the exclusive queues of connections that are gone.

use std::collections::BTreeMap;
use std::time::Duration;

use ringmq_io::Moment;
use ringmq_record::{BootId, NodeId};

use crate::broker::Broker;
use crate::cluster::topology::{Departed, Refusal, RefusalKind, TopologyChange};

/// A node that has been down for this long is taken to have lost its connections. Their queues go
/// before they raise the alert for partitions without a leader.
const ABSENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_secs(1);

impl Broker {
    pub(super) fn boot(&self) -> BootId {
        self.0.peers.greeting().map(|greeting| greeting.boot).unwrap_or_default()
    }

    pub(super) async fn release(&self, departed: Departed) -> Result<(), Refusal> {
        self.change_topology(TopologyChange::Release(departed)).await.map(drop)
    }

    /// Goes on until there is a controller that can write.
    pub(super) async fn release_at_last(self, departed: Departed) {
        while self.release(departed).await.is_err_and(|it| it.kind == RefusalKind::Unavailable) {
            self.io().sleep(PAUSE).await;
        }
    }

    /// Run it on one shard. Every node looks after its own earlier processes, and any that is down.
    pub async fn release_orphans_forever(self) {
        let (this_node, this_boot) = (self.node_id(), self.boot());
        let orphans = || {
            let metadata = self.metadata();
            let departure = |(node, boot)| match metadata.node(node).is_some_and(|it| it.is_up) {
                _ if node == this_node => {
                    (boot != this_boot).then_some(Departed::EarlierBoots(node, this_boot))
                }
                is_up => (!is_up).then_some(Departed::Node(node)),
            };
            metadata.topology().owning_boots().filter_map(departure).collect::<Vec<_>>()
        };
        let mut down_since = BTreeMap::<NodeId, Moment>::new();
        loop {
            let (departures, now) = (orphans(), self.io().now());
            down_since.retain(|node, _| departures.contains(&Departed::Node(*node)));
            if departures.is_empty() {
                self.0.installed.until(|| !orphans().is_empty()).await;
                continue;
            }
            for departed in departures {
                if let Departed::Node(node) = departed
                    && now < *down_since.entry(node).or_insert(now) + ABSENCE
                {
                    continue;
                }
                // What fails is tried again.
                self.release(departed).await.ok();
            }
            self.io().sleep(PAUSE).await;
        }
    }
}
