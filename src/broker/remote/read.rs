//! Reading batches, and waiting for them. The two are apart, so that a wait holds no records.

use std::future::pending;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::select_all;
use ringmq_record::Offset;
use rkyv::{Archive, Deserialize, Serialize};

use super::blob::Blob;
use super::leaders::{FAILOVER_PATIENCE, faults, pick};
use super::{Effect, Errand, Fault, FaultKind, Outcome, PartitionKey, Service};
use crate::broker::{Broker, Fetch, Fetched, PartitionError, PartitionFetch};

const MAX_WAIT: Duration = Duration::from_secs(10);
/// What a waiting fetch holds for each partition, on its shard and on the owner's.
const WAITING_BYTES_PER_PARTITION: usize = 160;

type Cursor = (PartitionKey, Offset);

/// Whole batches of one partition, without markers and what was aborted.
#[derive(Debug, Archive, Serialize, Deserialize)]
pub struct Portion {
    parts: Vec<Blob>,
    /// The offset after the last.
    pub next: Offset,
}

impl Portion {
    pub fn parts(&self) -> impl Iterator<Item = &Bytes> {
        self.parts.iter().map(|part| &part.0)
    }
}

impl From<Fetched> for Portion {
    fn from(fetched: Fetched) -> Self {
        let next = fetched.batches.next;
        Self { parts: fetched.into_parts().into_iter().map(Blob).collect(), next }
    }
}

fn plan(broker: &Broker, cursors: &[Cursor], max_bytes: usize, max_wait: Duration) -> Fetch {
    let metadata = broker.metadata();
    let plan = |&(key, from): &Cursor| {
        Ok(PartitionFetch { target: key.target(&metadata)?, from, max_bytes })
    };
    Fetch { partitions: cursors.iter().map(plan).collect(), min_bytes: 1, max_bytes, max_wait }
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Read {
    cursors: Vec<Cursor>,
    max_bytes: usize,
}

impl Errand for Read {
    type Answer = Vec<Outcome<Portion>>;
    const SERVICE: Service = Service::Read;
    const EFFECT: Effect = Effect::None;

    async fn run(self, broker: &Broker) -> Self::Answer {
        let fetch = plan(broker, &self.cursors, self.max_bytes, Duration::ZERO);
        faults(broker.fetch(&fetch, pending()).await.0, Portion::from)
    }
}

/// What a partition holds, and its batches from some offset.
#[derive(Archive, Serialize, Deserialize)]
pub struct Glimpse {
    pub start: Offset,
    pub end: Offset,
    /// `None` if the offset was out of range.
    pub portion: Option<Portion>,
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Peek {
    cursor: Cursor,
    max_bytes: usize,
}

impl Errand for Peek {
    type Answer = Vec<Outcome<Glimpse>>;
    const SERVICE: Service = Service::Peek;
    const EFFECT: Effect = Effect::None;

    async fn run(self, broker: &Broker) -> Self::Answer {
        let fetch = plan(broker, &[self.cursor], self.max_bytes, Duration::ZERO);
        let outcomes = broker.fetch(&fetch, pending()).await.0;
        if let [Err(PartitionError::OutOfRange(_))] = outcomes[..] {
            let statuses = broker.leading_statuses(&[self.cursor.0]).await;
            return faults(statuses, |it| Glimpse {
                start: it.start,
                end: it.stable_end,
                portion: None,
            });
        }
        faults(outcomes, |it| Glimpse {
            start: it.status.start,
            end: it.end,
            portion: Some(it.into()),
        })
    }
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Watch {
    cursors: Vec<Cursor>,
    limit: Duration,
}

impl Errand for Watch {
    /// Whether there was memory for the wait.
    type Answer = bool;
    const SERVICE: Service = Service::Watch;
    const EFFECT: Effect = Effect::None;
    const PATIENCE: Duration = MAX_WAIT.saturating_add(Duration::from_secs(1));

    async fn run(self, broker: &Broker) -> bool {
        let cost = self.cursors.len() * WAITING_BYTES_PER_PARTITION;
        let Some(_room) = broker.memory().waiting_fetches.try_acquire(cost) else { return false };
        let fetch = plan(broker, &self.cursors, 0, self.limit.min(MAX_WAIT));
        drop(broker.fetch(&fetch, pending()).await);
        true
    }
}

impl Broker {
    /// The leaders share `max_bytes`, and each gives one batch even if that is larger.
    pub async fn read_anywhere(
        &self,
        cursors: &[Cursor],
        max_bytes: usize,
    ) -> Vec<Outcome<Portion>> {
        let keys: Vec<_> = cursors.iter().map(|(key, _)| *key).collect();
        let read = |places: &[usize], nodes| Read {
            cursors: pick(cursors, places),
            max_bytes: max_bytes / nodes,
        };
        self.ask_leaders(&keys, FAILOVER_PATIENCE, read).await
    }

    pub(in crate::broker) async fn peek_anywhere(
        &self,
        key: PartitionKey,
        from: Offset,
        max_bytes: usize,
    ) -> Outcome<Glimpse> {
        let peek = |_: &[usize], _| Peek { cursor: (key, from), max_bytes };
        self.ask_leaders(&[key], FAILOVER_PATIENCE, peek).await.remove(0)
    }

    /// Waits, for ten seconds at most, until a read may give something new: records, or an error.
    pub async fn watch_anywhere(&self, cursors: &[Cursor], limit: Duration) -> Outcome<()> {
        let (places, keys): (Vec<_>, Vec<_>) = cursors.iter().map(|it| it.0).enumerate().unzip();
        let shares = self.by_leader(&keys, &places, 0).await;
        let watch = |(node, places): (_, Vec<_>)| {
            Box::pin(self.send(node, Watch { cursors: pick(cursors, &places), limit }))
        };
        if shares.is_empty() {
            return Ok(());
        }
        match select_all(shares.into_iter().map(watch)).await.0 {
            Ok(false) => Err(Fault::new(FaultKind::OutOfMemory, "too many fetches are waiting")),
            _ => Ok(()),
        }
    }
}
