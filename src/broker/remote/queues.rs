//! Errands to the leaders of queues.

use std::ops::Range;
use std::time::Duration;

use futures_util::future::select_all;
use ringmq_record::{NodeId, Offset};
use rkyv::{Archive, Deserialize, Serialize};

use super::leaders::{FAILOVER_PATIENCE, pick};
use super::{Effect, Errand, FaultKind, Outcome, PartitionKey, Service};
use crate::broker::queues::{
    Address, Call, ConsumerId, Delivery, Depth, HolderId, News, Parcel, QueueError, Resolution,
    Subscription, Take, Update,
};
use crate::broker::{Broker, PartitionError};
use crate::cluster::TopicId;

const MAX_WAIT: Duration = Duration::from_secs(10);
/// A session must be given up, and its leases reclaimed, before its leader would end them.
const SESSION_PATIENCE: Duration = Duration::from_secs(3);
/// A survey is of use with gaps.
const SURVEY_PATIENCE: Duration = Duration::from_millis(500);

/// What a leader says, if the errand has found it.
type Said<T> = Result<T, QueueError>;

/// Has the sender look for the leader again if it is not here.
fn located<T>(said: Said<T>) -> Outcome<Said<T>> {
    match said {
        Err(QueueError::NotLeader) => Err(PartitionError::NotLeader.into()),
        said => Ok(said),
    }
}

fn heard<T>(outcome: Outcome<Said<T>>) -> Said<T> {
    outcome.map_err(|fault| match fault.kind {
        FaultKind::UnknownTopic => QueueError::Gone,
        _ => QueueError::Unavailable,
    })?
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Apply(Call, Vec<Update>);

impl Errand for Apply {
    type Answer = Option<Vec<Said<Vec<ConsumerId>>>>;
    const SERVICE: Service = Service::UpdateWorkers;
    const EFFECT: Effect = Effect::Unrepeatable;

    async fn run(self, broker: &Broker) -> Self::Answer {
        broker.apply_updates(self.0, self.1).await
    }
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Collect(Call, usize);

impl Errand for Collect {
    type Answer = Option<Vec<News>>;
    const SERVICE: Service = Service::Collect;
    // What it takes is made good when its session is given up.
    const EFFECT: Effect = Effect::None;
    const PATIENCE: Duration = SESSION_PATIENCE;

    async fn run(self, broker: &Broker) -> Self::Answer {
        broker.collect(self.0, self.1).await
    }
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Get(Address, Subscription);

impl Errand for Get {
    type Answer = Said<(Option<Parcel>, u64)>;
    const SERVICE: Service = Service::Get;
    const EFFECT: Effect = Effect::Unrepeatable;
    const PATIENCE: Duration = SESSION_PATIENCE;

    async fn run(self, broker: &Broker) -> Self::Answer {
        broker.get_here(self.0, self.1).await
    }
}

#[derive(Clone, Archive, Serialize, Deserialize)]
pub(super) struct Lease(PartitionKey, Take);

impl Errand for Lease {
    type Answer = Vec<Outcome<Said<(Vec<Parcel>, u64)>>>;
    const SERVICE: Service = Service::Lease;
    const EFFECT: Effect = Effect::Unrepeatable;

    async fn run(self, broker: &Broker) -> Self::Answer {
        vec![located(broker.take_here(self.0, self.1).await)]
    }
}

#[derive(Clone, Archive, Serialize, Deserialize)]
pub(super) struct Resolve(
    PartitionKey,
    Subscription,
    Option<HolderId>,
    Vec<(Range<Offset>, Resolution)>,
);

impl Errand for Resolve {
    type Answer = Vec<Outcome<Said<()>>>;
    const SERVICE: Service = Service::Resolve;
    const EFFECT: Effect = Effect::Repeatable;

    async fn run(self, broker: &Broker) -> Self::Answer {
        vec![located(broker.resolve(self.0, self.1, self.2, self.3).await)]
    }
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct AwaitWork(Vec<PartitionKey>, Subscription, Duration);

impl Errand for AwaitWork {
    type Answer = ();
    const SERVICE: Service = Service::AwaitWork;
    const EFFECT: Effect = Effect::None;
    const PATIENCE: Duration = MAX_WAIT.saturating_add(Duration::from_secs(1));

    async fn run(self, broker: &Broker) {
        let waits = self.0.iter().map(|key| Box::pin(broker.until_leasable(*key, self.1.clone())));
        if !self.0.is_empty() {
            broker.io().before(broker.io().now() + self.2.min(MAX_WAIT), select_all(waits)).await;
        }
    }
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Sound(Vec<PartitionKey>);

impl Errand for Sound {
    type Answer = Vec<Outcome<Said<Vec<Depth>>>>;
    const SERVICE: Service = Service::SoundQueues;
    const EFFECT: Effect = Effect::None;

    async fn run(self, broker: &Broker) -> Self::Answer {
        broker.depths_of(&self.0).await.into_iter().map(located).collect()
    }
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Inspect {
    keys: Vec<PartitionKey>,
    subscription: Subscription,
    counts_as_use: bool,
    purges: bool,
}

impl Errand for Inspect {
    type Answer = Vec<Outcome<Said<Depth>>>;
    const SERVICE: Service = Service::InspectQueue;
    // A second purge could take what came after the first.
    const EFFECT: Effect = Effect::Unrepeatable;

    async fn run(self, broker: &Broker) -> Self::Answer {
        let terms = (self.counts_as_use, self.purges);
        let each =
            self.keys.iter().map(|key| broker.inspect_here(*key, self.subscription.clone(), terms));
        futures_util::future::join_all(each).await.into_iter().map(located).collect()
    }
}

#[derive(Clone, Archive, Serialize, Deserialize)]
pub(super) struct Reset(PartitionKey, Subscription, Option<Offset>);

impl Errand for Reset {
    type Answer = Vec<Outcome<Said<()>>>;
    const SERVICE: Service = Service::ResetSubscription;
    const EFFECT: Effect = Effect::Repeatable;

    async fn run(self, broker: &Broker) -> Self::Answer {
        vec![located(broker.reset_here(self.0, self.1, self.2).await)]
    }
}

impl Broker {
    pub(in crate::broker) async fn update_anywhere(
        &self,
        node: NodeId,
        call: Call,
        updates: Vec<Update>,
    ) -> Option<Vec<Said<Vec<ConsumerId>>>> {
        self.send(node, Apply(call, updates)).await.ok()?
    }

    pub(in crate::broker) async fn collect_anywhere(
        &self,
        node: NodeId,
        call: Call,
        max_bytes: usize,
    ) -> Option<Vec<News>> {
        self.send(node, Collect(call, max_bytes)).await.ok()?
    }

    pub(in crate::broker) async fn get_anywhere(
        &self,
        node: NodeId,
        address: Address,
        subscription: Subscription,
    ) -> Said<(Option<Parcel>, u64)> {
        self.send(node, Get(address, subscription)).await.or(Err(QueueError::Unavailable))?
    }

    /// Leases what waits in a partition, and says how many messages still do.
    pub async fn take_anywhere(&self, key: PartitionKey, take: Take) -> Said<(Vec<Delivery>, u64)> {
        let (parcels, ready) =
            heard(self.ask_leader(key, FAILOVER_PATIENCE, Lease(key, take)).await)?;
        Ok((parcels.into_iter().filter_map(|parcel| parcel.unpack(key.index)).collect(), ready))
    }

    /// [`Self::resolve`] on any node.
    pub async fn resolve_anywhere(
        &self,
        key: PartitionKey,
        subscription: Subscription,
        holder: Option<HolderId>,
        resolutions: Vec<(Range<Offset>, Resolution)>,
    ) -> Said<()> {
        heard(
            self.ask_leader(
                key,
                FAILOVER_PATIENCE,
                Resolve(key, subscription, holder, resolutions),
            )
            .await,
        )
    }

    /// Waits, for ten seconds at most, until a lease in one of the partitions may give something.
    pub async fn until_leasable_anywhere(
        &self,
        keys: &[PartitionKey],
        subscription: Subscription,
        limit: Duration,
    ) {
        let shares = self.by_leader(keys, &Vec::from_iter(0..keys.len()), 0).await;
        let wait = |(node, places): (_, Vec<_>)| {
            Box::pin(self.send(node, AwaitWork(pick(keys, &places), subscription.clone(), limit)))
        };
        if !shares.is_empty() {
            drop(select_all(shares.into_iter().map(wait)).await);
        }
    }

    /// Of every subscription in each partition.
    pub async fn depths(&self, keys: &[PartitionKey]) -> Vec<Said<Vec<Depth>>> {
        let outcomes =
            self.ask_leaders(keys, SURVEY_PATIENCE, |places, _| Sound(pick(keys, places)));
        outcomes.await.into_iter().map(heard).collect()
    }

    /// Summed over its partitions, once what has expired or overflowed is gone.
    pub async fn inspect_queue(
        &self,
        topic: TopicId,
        subscription: Subscription,
        counts_as_use: bool,
    ) -> Said<Depth> {
        self.inspect_everywhere(topic, subscription, counts_as_use, false).await
    }

    /// Settles the messages that wait, and says how many they were.
    pub async fn purge_queue(&self, topic: TopicId, subscription: Subscription) -> Said<u64> {
        Ok(self.inspect_everywhere(topic, subscription, false, true).await?.ready)
    }

    async fn inspect_everywhere(
        &self,
        topic: TopicId,
        subscription: Subscription,
        counts_as_use: bool,
        purges: bool,
    ) -> Said<Depth> {
        let keys = Vec::from_iter(
            self.metadata().topic_by_id(topic).into_iter().flat_map(PartitionKey::all_of),
        );
        let inspect = |places: &[usize], _| Inspect {
            keys: pick(&keys, places),
            subscription: subscription.clone(),
            counts_as_use,
            purges,
        };
        let mut depths =
            self.ask_leaders(&keys, FAILOVER_PATIENCE, inspect).await.into_iter().map(heard);
        let first = depths.next().ok_or(QueueError::Gone)??;
        depths.try_fold(first, |sum, depth| {
            let Depth { ready, leased, consumers, oldest, .. } = depth?;
            let (consumers, oldest) =
                (sum.consumers.max(consumers), sum.oldest.into_iter().chain(oldest).min());
            Ok(Depth {
                ready: sum.ready + ready,
                leased: sum.leased + leased,
                consumers,
                oldest,
                ..sum
            })
        })
    }

    /// Has a group begin again at an offset, or with `None` forgets it.
    pub async fn reset_subscription(
        &self,
        key: PartitionKey,
        subscription: Subscription,
        to: Option<Offset>,
    ) -> Said<()> {
        heard(self.ask_leader(key, FAILOVER_PATIENCE, Reset(key, subscription, to)).await)
    }
}
