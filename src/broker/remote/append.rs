//! Appending batches.

use std::time::Duration;

use bytes::Bytes;
use ringmq_record::{LogId, Offset, ReplicaId};
use rkyv::{Archive, Deserialize, Serialize};

use super::blob::Blob;
use super::leaders::{FAILOVER_PATIENCE, faults};
use super::{Effect, Errand, Outcome, PartitionKey, Service};
use crate::broker::{Broker, Durability, PartitionError};
use crate::cluster::{Place, Topic};

/// Even after a failover, less than an HTTP request may take, so that the answer names the cause.
const REPLICATION_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Append(Vec<(PartitionKey, Blob)>);

impl Errand for Append {
    type Answer = Vec<Outcome<Offset>>;
    const SERVICE: Service = Service::Append;
    const EFFECT: Effect = Effect::Unrepeatable;
    const PATIENCE: Duration = REPLICATION_PATIENCE.saturating_add(Duration::from_secs(2));

    async fn run(self, broker: &Broker) -> Self::Answer {
        let (metadata, mut checked) = (broker.metadata(), Vec::with_capacity(self.0.len()));
        for (key, Blob(records)) in self.0 {
            let check = async {
                let place = key.target(&metadata)?.place;
                let topic = metadata.topic_by_id(key.topic).filter(|topic| !topic.is_internal());
                broker
                    .check_batch(topic.ok_or(PartitionError::Internal)?, place, records, true)
                    .await
            };
            checked.push(check.await);
        }
        let appending = broker.produce(checked, Durability::full(REPLICATION_PATIENCE)).await;
        faults(appending.await, |appended| appended.base_offset)
    }
}

impl Broker {
    /// Says whether a leader would take a batch, for callers that store all of several or none.
    pub async fn vet_batch(&self, topic: &Topic, records: Bytes) -> Outcome<()> {
        let nowhere = Place { log: LogId::default(), replica: ReplicaId::default() };
        self.check_batch(topic, nowhere, records, true).await?;
        Ok(())
    }

    /// Appends with `acks=all`, in order within a partition, and gives each batch's first offset.
    /// A batch whose outcome is unknown is not sent again.
    pub async fn append_anywhere(&self, batches: &[(PartitionKey, Bytes)]) -> Vec<Outcome<Offset>> {
        let keys: Vec<_> = batches.iter().map(|(key, _)| *key).collect();
        let batch = |&at: &usize| (keys[at], Blob(batches[at].1.clone()));
        let append = |places: &[usize], _| Append(places.iter().map(batch).collect());
        self.ask_leaders(&keys, FAILOVER_PATIENCE, append).await
    }
}
