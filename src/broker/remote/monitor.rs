//! How far readers are behind, and what other nodes alert on.

use std::time::Duration;

use futures_util::future::join_all;
use ringmq_log::Read;
use ringmq_log::format::Extent;
use ringmq_record::{BatchHeader, NodeId, Offset, Timestamp};
use ringmq_replica::Status;
use rkyv::{Archive, Deserialize, Serialize};

use super::leaders::{faults, pick};
use super::{Effect, Errand, Outcome, PartitionKey, Service};
use crate::broker::monitor::RaisedAlerts;
use crate::broker::{Broker, PartitionError, Target};
use crate::cluster::{Node, Place};

/// A consumer may commit the offset after its last message, and so stay behind markers and aborted
/// batches that it will never be given. This many of them are passed over.
const MAX_HIDDEN_BATCHES: u32 = 256;
const MAX_MARKER_BYTES: usize = 4096;

/// What a partition has from some offset on.
#[derive(Clone, Copy, Debug, Default, Archive, Serialize, Deserialize)]
pub struct Arrears {
    pub messages: u64,
    /// The timestamp of the first batch.
    pub oldest: Option<Timestamp>,
    /// How many batches were looked at, which costs more than comparing offsets.
    pub lookups: u32,
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct FindArrears(Vec<(PartitionKey, Offset)>);

impl Errand for FindArrears {
    type Answer = Vec<Outcome<Arrears>>;
    const SERVICE: Service = Service::FindArrears;
    const EFFECT: Effect = Effect::None;

    async fn run(self, broker: &Broker) -> Self::Answer {
        let metadata = broker.metadata();
        let cursors = self.0.iter().map(|(key, from)| Ok((key.target(&metadata)?, *from)));
        let find = async |broker: &Broker, (target, from): (Target, Offset)| {
            broker.arrears_here(target, from).await
        };
        let found = broker.ask_each(cursors.collect(), |(target, _)| target.place, find).await;
        faults(found, |arrears| arrears)
    }
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct ListAlerts;

impl Errand for ListAlerts {
    type Answer = RaisedAlerts;
    const SERVICE: Service = Service::ListAlerts;
    const EFFECT: Effect = Effect::None;
    const PATIENCE: Duration = Duration::from_secs(1);

    async fn run(self, broker: &Broker) -> RaisedAlerts {
        broker.own_alerts().await
    }
}

impl Broker {
    /// Whether a batch is a marker, or was aborted. Most can be told to be neither without reading.
    async fn is_hidden(&self, place: Place, Extent { first, end, .. }: Extent) -> bool {
        let (store, replica) = (self.store(place), place.replica);
        let aborts = store.aborts(replica, first..end).await.unwrap_or_default();
        if aborts.is_empty() && end != first.after(1) {
            return false;
        }
        let (max_bytes, whole_first_batch) = (MAX_MARKER_BYTES, !aborts.is_empty());
        let read = Read { replica, from: first, end, max_bytes, whole_first_batch };
        let batches = store.log().read_each(read).await.unwrap_or_default();
        let header = batches.first().and_then(|it| BatchHeader::parse(&it.batch).ok());
        header.is_some_and(|header| aborts.hides(&header))
    }

    async fn arrears_here(&self, target: Target, from: Offset) -> Result<Arrears, PartitionError> {
        let (Status { start, end, .. }, place) = (self.status(target)?, target.place);
        let (log, mut from) = (self.store(place).log(), from.max(start));
        let (mut oldest, mut lookups) = (None, 0);
        while from < end && oldest.is_none() {
            lookups += 1;
            let first = log.first_batch_reaching(place.replica, from..end, Timestamp(i64::MIN));
            // The count is still right if the batch has just expired, or is damaged.
            let Ok(Some(batch)) = Box::pin(first).await else { break };
            match lookups <= MAX_HIDDEN_BATCHES && Box::pin(self.is_hidden(place, batch)).await {
                true => from = batch.end,
                false => oldest = Some(batch.max_time),
            }
        }
        let messages = u64::try_from(end.0 - from.0).unwrap_or(0);
        Ok(Arrears { messages, oldest: oldest.filter(|time| time.0 > 0), lookups })
    }

    /// Asks each partition's leader once, without waiting for an election.
    pub async fn arrears(&self, cursors: &[(PartitionKey, Offset)]) -> Vec<Outcome<Arrears>> {
        let keys: Vec<_> = cursors.iter().map(|(key, _)| *key).collect();
        self.ask_leaders(&keys, Duration::ZERO, |places, _| FindArrears(pick(cursors, places)))
            .await
    }

    /// Every node's alerts, or `None` for one that does not answer.
    pub async fn alerts(&self) -> Vec<(NodeId, Option<RaisedAlerts>)> {
        let metadata = self.metadata();
        let ask = async |node: &Node| (node.id, self.send(node.id, ListAlerts).await.ok());
        join_all(metadata.nodes().iter().map(ask)).await
    }
}
