//! Appending batches.

use std::time::Duration;

use bytes::Bytes;
use ringmq_record::{LogId, Offset, ReplicaId};
use ringmq_replica::Acks;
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
        broker.begin_appends(self.0, Acks::All, false).await.await
    }
}

/// What a [`Relay`](super::Relay) ships. Its front end has applied its own limit on sizes.
#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Forward {
    batches: Vec<(PartitionKey, Blob)>,
    waits_for_all: bool,
}

impl Forward {
    pub fn new(batches: Vec<(PartitionKey, Blob)>, acks: Acks) -> Self {
        Self { batches, waits_for_all: acks == Acks::All }
    }

    /// Returns once the batches are queued here.
    pub async fn begin(
        self,
        broker: &Broker,
    ) -> impl Future<Output = Vec<Outcome<Offset>>> + use<> {
        let acks = if self.waits_for_all { Acks::All } else { Acks::Leader };
        broker.begin_appends(self.batches, acks, true).await
    }
}

impl Errand for Forward {
    type Answer = Vec<Outcome<Offset>>;
    const SERVICE: Service = Service::Forward;
    const EFFECT: Effect = Effect::Unrepeatable;
    const PATIENCE: Duration = Append::PATIENCE;

    async fn run(self, broker: &Broker) -> Self::Answer {
        self.begin(broker).await.await
    }
}

impl Broker {
    async fn begin_appends(
        &self,
        batches: Vec<(PartitionKey, Blob)>,
        acks: Acks,
        are_sized: bool,
    ) -> impl Future<Output = Vec<Outcome<Offset>>> + use<> {
        let (metadata, mut checked) = (self.metadata(), Vec::with_capacity(batches.len()));
        for (key, Blob(records)) in batches {
            let check = async {
                let place = key.target(&metadata)?.place;
                let topic = metadata.topic_by_id(key.topic).filter(|topic| !topic.is_internal());
                let topic = topic.ok_or(PartitionError::Internal)?;
                let topic = topic.with_room_for(if are_sized { records.len() } else { 0 });
                self.check_batch(&topic, place, records, true).await
            };
            checked.push(check.await);
        }
        let durability = Durability { acks, ..Durability::full(REPLICATION_PATIENCE) };
        let appending = self.produce(checked, durability).await;
        async { faults(appending.await, |appended| appended.base_offset) }
    }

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
