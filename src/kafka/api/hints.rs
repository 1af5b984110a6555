//! Tells a client that asked the wrong node who leads, which spares it a Metadata request (KIP-951).

use kafka_protocol::messages::BrokerId;
use kafka_protocol::protocol::StrBytes;

use super::{epoch_of, text};
use crate::broker::Leadership;
use crate::cluster::{Metadata, Partition};
use crate::kafka::{Kafka, broker_id};

#[derive(Default)]
pub(super) struct Hints {
    /// For each partition, its leader and epoch, if the client can reach one.
    pub leaders: Vec<Option<(BrokerId, i32)>>,
    /// Each of those once.
    pub nodes: Vec<Whereabouts>,
}

pub(super) struct Whereabouts {
    pub id: BrokerId,
    pub host: StrBytes,
    pub port: i32,
    pub rack: Option<StrBytes>,
}

impl Kafka {
    pub(super) async fn hints(&self, metadata: &Metadata, partitions: &[&Partition]) -> Hints {
        let leaderships = self.broker.leaderships(metadata, partitions.iter().copied()).await;
        let mut nodes = Vec::<Whereabouts>::new();
        let hint = |leadership: Leadership| {
            let (leader, term) = leadership.leader?;
            let (node, id) = (metadata.node(leader)?, broker_id(leader));
            let endpoint = self.endpoint(node)?;
            if nodes.iter().all(|known| known.id != id) {
                let (host, port) = (text(&endpoint.host), endpoint.port.into());
                nodes.push(Whereabouts {
                    id,
                    host,
                    port,
                    rack: node.profile.rack.as_ref().map(text),
                });
            }
            Some((id, epoch_of(term)))
        };
        Hints { leaders: leaderships.into_iter().map(hint).collect(), nodes }
    }
}
