//! Changing the metadata through the controller, and bringing each change to every shard.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::yield_now;
use ringmq_io::sync::promise;
use ringmq_record::{ProducerId, ReplicaId};
use ringmq_replica::AppendError;
use rustc_hash::FxHashSet;

use super::Broker;
use crate::cluster::{Controller, METADATA, Metadata, NewTopic, Place, TopicError, TopicId};
use crate::config::Alteration;

/// Starting a replica takes some microseconds, and a topic can have many thousands.
const REPLICAS_PER_TURN: usize = 64;
/// How often a wait for elections checks whether the disk is full, so that they cannot happen.
const FULL_DISK_CHECK: Duration = Duration::from_millis(100);

impl Broker {
    fn controller(&self) -> &Controller {
        self.0.controller.as_ref().expect("this is the controller's shard")
    }

    /// Runs `change` to its end on the controller's shard, and waits until every shard has what
    /// it did.
    async fn change_metadata<T: Send + 'static>(
        &self,
        change: impl AsyncFnOnce(&Controller) -> T + Send + 'static,
    ) -> T {
        let work = |broker: &Broker| {
            let (done, outcome) = promise();
            let (io, broker) = (broker.io(), broker.clone());
            io.spawn(async move {
                let outcome = change(broker.controller()).await;
                let version = broker.controller().machine().current().version;
                broker.0.publication.until(|| broker.0.published.get() >= version).await;
                done.keep(outcome);
            });
            outcome
        };
        self.begin_on(self.owner(METADATA), work).await.await.expect("the change runs to its end")
    }

    /// Gives each new topic's id and number of partitions, once they can all be used.
    pub async fn create_topics(
        &self,
        topics: Vec<NewTopic>,
        check_only: bool,
    ) -> Vec<Result<(TopicId, usize), TopicError>> {
        self.change_metadata(async move |controller: &Controller| {
            let mut outcomes = Vec::with_capacity(topics.len());
            for topic in topics {
                outcomes.push(controller.create_topic(topic, check_only).await);
            }
            outcomes
        })
        .await
    }

    /// Returns once every shard uses the new settings.
    pub async fn alter_topic(
        &self,
        id: TopicId,
        alteration: Alteration,
        check_only: bool,
    ) -> Result<(), TopicError> {
        self.change_metadata(async move |controller: &Controller| {
            controller.alter_topic(id, alteration, check_only).await
        })
        .await
    }

    /// Brings a topic to `total` partitions, and returns once they can all be used.
    pub async fn add_partitions(
        &self,
        id: TopicId,
        total: i32,
        check_only: bool,
    ) -> Result<(), TopicError> {
        self.change_metadata(async move |controller: &Controller| {
            controller.add_partitions(id, total, check_only).await
        })
        .await
    }

    pub async fn delete_topic(&self, id: TopicId) -> Result<(), TopicError> {
        self.change_metadata(async move |controller: &Controller| controller.delete_topic(id).await)
            .await
    }

    pub async fn new_producer_id(&self) -> Result<ProducerId, AppendError> {
        self.change_metadata(async |controller: &Controller| controller.new_producer_id().await)
            .await
    }

    /// Brings the node into service. Call it on the controller's shard, once all logs are open.
    pub async fn start_controller(&self) -> Result<(), AppendError> {
        let opened = |broker: &Broker| {
            let broker = broker.clone();
            async move {
                for store in &broker.0.stores {
                    store.log().opened().await;
                }
            }
        };
        self.on_every_shard(opened).await;
        let controller = self.controller();
        controller.start().await?;
        let metadata = controller.machine().current();
        let known = metadata.clone();
        let reconcile = move |broker: &Broker| std::future::ready(broker.reconcile(&known));
        for last in self.on_every_shard(reconcile).await {
            controller.avoid_ids_up_to(last);
        }
        self.publish(metadata).await;
        self.watch_disk().await;

        let broker = self.clone();
        self.io().spawn(async move {
            loop {
                let machine = broker.controller().machine();
                broker.publish(machine.newer_than(broker.0.published.get()).await).await;
            }
        });
        Ok(())
    }

    /// Compares the replicas that were found on disk with the metadata, and returns the highest.
    fn reconcile(&self, metadata: &Metadata) -> ReplicaId {
        let places = metadata.topics().flat_map(|topic| topic.places()).chain([METADATA]);
        let known: FxHashSet<_> = self.own(places).map(|place| place.replica).collect();
        let mut last = ReplicaId::default();
        for store in &self.0.stores {
            let mut strangers = Vec::new();
            for replica in store.replicas() {
                last = last.max(replica);
                if metadata.is_deleted(replica) {
                    store.delete(replica);
                } else if !known.contains(&replica) {
                    strangers.push(replica);
                }
            }
            if let Some(first) = strangers.iter().min() {
                tracing::error!(
                    "{:?} holds {} replicas, from id {first}, that the metadata does not know; \
                     it is damaged, and their data is kept",
                    store.log().directory(),
                    strangers.len()
                );
            }
        }
        last
    }

    pub(super) fn own(&self, places: impl Iterator<Item = Place>) -> impl Iterator<Item = Place> {
        places.filter(|place| self.owner(*place) == self.0.router.here())
    }

    /// New replicas are elected on all shards before any shard tells a client of them.
    async fn publish(&self, metadata: Arc<Metadata>) {
        let new = metadata.clone();
        self.on_every_shard(move |broker: &Broker| broker.clone().start_replicas(new)).await;
        let new = metadata.clone();
        self.on_every_shard(move |broker: &Broker| {
            broker.install(new);
            std::future::ready(())
        })
        .await;
        self.0.published.set(metadata.version);
        self.0.publication.notify();
    }

    /// This shard's places in `metadata` that `other` lacks.
    fn places_not_in(&self, metadata: &Metadata, other: &Metadata) -> Vec<Place> {
        let places = metadata.topics().flat_map(|topic| {
            let shared = other.topic_by_id(topic.id()).map_or(0, |same| same.places().len());
            (shared..topic.places().len()).filter_map(|index| topic.place(index as i32))
        });
        self.own(places).collect()
    }

    async fn start_replicas(self, new: Arc<Metadata>) {
        let places = self.places_not_in(&new, &self.metadata());
        for some in places.chunks(REPLICAS_PER_TURN) {
            some.iter().for_each(|&place| self.store(place).start(place.replica));
            yield_now().await;
        }
        for place in places {
            let store = self.store(place);
            let mut elected = store.settled(place.replica);
            while !store.log().is_starved()
                && self.io().before(self.io().now() + FULL_DISK_CHECK, &mut elected).await.is_none()
            {
            }
        }
    }

    fn install(&self, new: Arc<Metadata>) {
        let old = self.0.metadata.replace(Rc::new(new.clone()));
        self.apply_policies(&new, &old);
        for place in self.places_not_in(&old, &new) {
            if new.is_deleted(place.replica) {
                self.store(place).delete(place.replica);
            }
        }
        self.update_groups(&old);
    }
}
