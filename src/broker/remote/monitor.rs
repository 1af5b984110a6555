//! How far readers are behind, and what other nodes alert on.

use std::time::Duration;

use futures_util::future::join_all;
use ringmq_log::Read;
use ringmq_record::{BatchHeader, NodeId, Offset, Timestamp};
use ringmq_replica::Status;
use rkyv::{Archive, Deserialize, Serialize};

use super::leaders::{faults, pick};
use super::{Effect, Errand, Outcome, PartitionKey, Service};
use crate::broker::monitor::RaisedAlerts;
use crate::broker::{Broker, PartitionError, Target};
use crate::cluster::{Node, Place};

/// A consumer commits the offset after its last message, which leaves it behind the markers that end
/// transactions. They are looked for among this many last offsets.
const MAX_TRAILING_MARKERS: i64 = 8;
const MAX_MARKER_BYTES: usize = 128;

/// What a partition has from some offset on.
#[derive(Clone, Copy, Debug, Default, Archive, Serialize, Deserialize)]
pub struct Arrears {
    pub messages: u64,
    /// The timestamp of the first batch.
    pub oldest: Option<Timestamp>,
    /// Whether the log had to be looked at, which costs more than comparing offsets.
    pub is_looked_up: bool,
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
    async fn is_marker(&self, place: Place, from: Offset) -> bool {
        let (replica, end) = (place.replica, from.after(1));
        let read =
            Read { replica, from, end, max_bytes: MAX_MARKER_BYTES, whole_first_batch: false };
        let batches = self.store(place).log().read_each(read).await.unwrap_or_default();
        batches
            .first()
            .is_some_and(|it| BatchHeader::parse(&it.batch).is_ok_and(|it| it.is_control()))
    }

    async fn arrears_here(&self, target: Target, from: Offset) -> Result<Arrears, PartitionError> {
        let (Status { start, end, .. }, place) = (self.status(target)?, target.place);
        let mut from = from.max(start);
        let is_looked_up = from < end;
        while (1..=MAX_TRAILING_MARKERS).contains(&(end.0 - from.0))
            && Box::pin(self.is_marker(place, from)).await
        {
            from = from.after(1);
        }
        if from >= end {
            return Ok(Arrears { is_looked_up, ..Arrears::default() });
        }
        let log = self.store(place).log();
        let first = log.first_batch_reaching(place.replica, from..end, Timestamp(i64::MIN));
        // The count is still right if the batch has just expired, or is damaged.
        let oldest = Box::pin(first).await.ok().flatten().map(|batch| batch.max_time);
        Ok(Arrears {
            messages: end.0.abs_diff(from.0),
            oldest: oldest.filter(|time| time.0 > 0),
            is_looked_up,
        })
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
