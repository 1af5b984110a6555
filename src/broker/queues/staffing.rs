//! Opening and closing the queues of the partitions that a shard leads.

use std::rc::Rc;
use std::time::Duration;

use ringmq_record::Offset;
use ringmq_replica::{Change, Progress, Settlement, Status};

use super::queue::{QUEUE_BYTES, Queue};
use super::{Origin, Outcome, QueueError, Rules, Subscription};
use crate::broker::remote::PartitionKey;
use crate::broker::tenure::Tenure;
use crate::broker::{Broker, Position, Target};
use crate::cluster::{Partition, Place};

/// Every replica has each in memory, and in its checkpoints.
const MAX_SUBSCRIPTIONS: usize = 1024;
/// An only voter has its first entry within a sync.
const ELECTION_PATIENCE: Duration = Duration::from_millis(500);

impl Broker {
    /// Runs `work` on the shard that leads a partition. Without `rules`, which the metadata gives
    /// for its own queues, a subscription that does not exist is not made.
    pub(super) async fn at_queue<T: Send + 'static>(
        &self,
        key: PartitionKey,
        subscription: Subscription,
        rules: Option<Rules>,
        work: impl AsyncFnOnce(Rc<Queue>) -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        let work = move |broker: &Broker| {
            let broker = broker.clone();
            async move { work(broker.open_queue(key, &subscription, rules).await?).await }
        };
        self.begin_on(self.owner(self.place_of(key)?), work).await.await
    }

    pub(super) fn place_of(&self, key: PartitionKey) -> Outcome<Place> {
        key.partition(&self.metadata()).and_then(Partition::place).ok_or(QueueError::NotLeader)
    }

    /// The status of a replica that this shard has, and that is elected.
    pub(super) fn leading(&self, place: Place) -> Outcome<Status> {
        let status = (self.owner(place) == self.0.router.here())
            .then(|| self.store(place).status(place.replica));
        status.flatten().filter(|it| it.is_elected).ok_or(QueueError::NotLeader)
    }

    pub(super) fn running(&self, place: Place, subscription: &Subscription) -> Option<Rc<Queue>> {
        let queue = self.0.queues.running.borrow().get(&place.replica)?.get(subscription)?.clone();
        if queue.status().is_err() {
            self.close_queue(&queue);
            return None;
        }
        Some(queue)
    }

    pub(super) async fn open_queue(
        &self,
        key: PartitionKey,
        subscription: &Subscription,
        rules: Option<Rules>,
    ) -> Outcome<Rc<Queue>> {
        let place = self.place_of(key)?;
        if let Some(queue) = self.running(place, subscription) {
            if !subscription.is_standing() {
                queue.last_used.set(self.io().now());
            }
            return Ok(queue);
        }
        Box::pin(self.start_queue(key, place, subscription, rules)).await
    }

    async fn start_queue(
        &self,
        key: PartitionKey,
        place: Place,
        subscription: &Subscription,
        rules: Option<Rules>,
    ) -> Outcome<Rc<Queue>> {
        if self.leading(place).is_err() && self.owner(place) == self.0.router.here() {
            let elected = self.store(place).settled(place.replica);
            self.io().before(self.io().now() + ELECTION_PATIENCE, elected).await;
        }
        self.leading(place)?;
        let rules = match subscription.is_standing() {
            // The sender may know of it sooner than this node, and finds out by itself if it is gone.
            true => {
                Some(self.standing_rules(key.topic, subscription).ok_or(QueueError::NotLeader)?)
            }
            false => rules,
        };
        let (store, name) = (self.store(place), subscription.key());
        let stored = || {
            store.subscriptions(place.replica, |key, it| (key == name).then(|| it.clone())).pop()
        };
        let origin = match rules.filter(|_| stored().is_none()) {
            Some(rules) => Some(self.find_origin(place, rules.origin).await?),
            None => None,
        };
        // Another may have been quicker.
        if let Some(queue) = self.running(place, subscription) {
            return Ok(queue);
        }
        let (tenure, rules) = (
            Tenure::new(store.clone(), place, self.leading(place)?.term),
            rules.unwrap_or_default(),
        );
        let (progress, begun) = match (stored(), origin) {
            (Some(progress), _) => (progress, None),
            (None, None) => return Err(QueueError::Gone),
            (None, Some(origin)) => {
                self.make_room_for(key, &tenure, subscription)?;
                let progress = Progress::beginning_at(origin, rules.max_priority);
                let begin = Settlement(name.clone(), Change::Begin(progress.clone()));
                (progress, Some(store.settle(place.replica, tenure.term, Some(&begin))?))
            }
        };
        let queue = Queue::start(
            self,
            (key, subscription.clone()),
            tenure,
            (progress, begun.is_none()),
            rules,
        )?;
        let running = &self.0.queues.running;
        running
            .borrow_mut()
            .entry(place.replica)
            .or_default()
            .insert(subscription.clone(), queue.clone());
        // A successor that began again at its own end would skip messages.
        if let Some(begun) = begun.filter(|_| rules.origin != Origin::Start) {
            begun.await?;
        }
        Ok(queue)
    }

    async fn find_origin(&self, place: Place, origin: Origin) -> Outcome<Offset> {
        let found = match origin {
            Origin::Start => return Ok(self.leading(place)?.start),
            Origin::End => None,
            Origin::Time(time) => {
                let question = Ok((Target::committed(place), Position::Time(time)));
                self.find_offsets(vec![question]).await.remove(0)?
            }
        };
        Ok(found.map_or(self.leading(place)?.stable_end, |found| found.offset))
    }

    /// Forgets the queues over a partition that were deleted while it had another leader.
    fn make_room_for(&self, key: PartitionKey, tenure: &Tenure, new: &Subscription) -> Outcome<()> {
        let (store, replica) = (self.store(tenure.place), tenure.place.replica);
        let mut known = store.subscriptions(replica, |name, _| Subscription::from_key(name));
        for deleted in known.extract_if(.., |it| self.is_deleted_queue(key, it)) {
            drop(store.settle(
                replica,
                tenure.term,
                Some(&Settlement(deleted.key(), Change::Forget)),
            )?);
        }
        let entries = &self.0.queues.entries;
        let has_room = known.len() < MAX_SUBSCRIPTIONS
            && entries.available() >= entries.capacity() / 4 + QUEUE_BYTES;
        (has_room || *new == Subscription::Owner).then_some(()).ok_or(QueueError::OutOfMemory)
    }

    pub(super) fn is_deleted_queue(&self, key: PartitionKey, subscription: &Subscription) -> bool {
        matches!(subscription, Subscription::Queue(declared) if *declared <= self.metadata().edition())
            && self.standing_rules(key.topic, subscription).is_none()
    }

    /// Stops running a queue, and has its workers look for it again.
    pub(super) fn close_queue(&self, queue: &Queue) {
        let (mut running, replica) =
            (self.0.queues.running.borrow_mut(), queue.tenure.place.replica);
        if let Some(own) = running.get_mut(&replica) {
            own.retain(|_, it| !std::ptr::eq(&**it, queue));
        }
        if running.get(&replica).is_some_and(|own| own.is_empty()) {
            running.remove(&replica);
        }
        queue.tenure.end();
        queue.attachments.take().into_values().for_each(|attachment| attachment.cut());
    }
}
