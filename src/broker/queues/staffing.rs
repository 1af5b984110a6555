//! Which queues a shard runs: those of the partitions that it leads.

use std::rc::Rc;
use std::time::Duration;

use ringmq_record::{CheckedBatch, Offset};
use ringmq_replica::{Change, Progress, Settlement, Status};

use super::queue::{QUEUE_BYTES, Queue};
use super::{Depth, Origin, QueueError, Rules, Standing, Subscription};
use crate::broker::remote::PartitionKey;
use crate::broker::tenure::Tenure;
use crate::broker::{Broker, Position, Target};
use crate::cluster::{Partition, Place, TopicId};

/// Every replica has each in memory, and in its checkpoints.
const MAX_SUBSCRIPTIONS: usize = 1024;
/// Reviews take no more than one part in this many of the time.
const REVIEW_SHARE: u32 = 10;
/// An only voter has its first entry within a sync.
const ELECTION_PATIENCE: Duration = Duration::from_millis(500);

type Outcome<T> = Result<T, QueueError>;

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
    fn leading(&self, place: Place) -> Outcome<Status> {
        let status = (self.owner(place) == self.0.router.here())
            .then(|| self.store(place).status(place.replica));
        status.flatten().filter(|it| it.is_elected).ok_or(QueueError::NotLeader)
    }

    fn running(&self, place: Place, subscription: &Subscription) -> Option<Rc<Queue>> {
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

    fn is_deleted_queue(&self, key: PartitionKey, subscription: &Subscription) -> bool {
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

    /// Call it when the metadata or a leadership has changed.
    pub(in crate::broker) fn review_queues(&self) {
        let queues = &self.0.queues;
        if queues.running.borrow().is_empty()
            && self.metadata().topology().queues().next().is_none()
        {
            return;
        }
        queues.is_outdated.set(true);
        if !queues.is_reviewing.replace(true) {
            self.io().spawn(self.clone().keep_reviewing());
        }
    }

    async fn keep_reviewing(self) {
        let (queues, io) = (&self.0.queues, self.io());
        while queues.is_outdated.take() {
            let began = io.now();
            let running: Vec<_> =
                queues.running.borrow().values().flat_map(|it| it.values().cloned()).collect();
            running.iter().for_each(|queue| self.review(queue));
            for Standing { topic, subscription, .. } in self.standing_queues() {
                let keys: Vec<_> = self
                    .metadata()
                    .topic_by_id(topic)
                    .into_iter()
                    .flat_map(PartitionKey::all_of)
                    .collect();
                for key in keys {
                    if self.place_of(key).is_ok_and(|place| {
                        self.leading(place).is_ok() && self.running(place, &subscription).is_none()
                    }) {
                        let (broker, subscription) = (self.clone(), subscription.clone());
                        io.spawn(
                            async move { drop(broker.open_queue(key, &subscription, None).await) },
                        );
                    }
                }
            }
            io.sleep(io.now().since(began) * REVIEW_SHARE).await;
        }
        queues.is_reviewing.set(false);
    }

    fn review(&self, queue: &Queue) {
        if queue.status().is_err() {
            return self.close_queue(queue);
        }
        if !queue.subscription.is_standing() {
            return;
        }
        match self.standing_rules(queue.key.topic, &queue.subscription) {
            Some(rules) if rules == queue.machine.borrow().rules() => {}
            Some(rules) => {
                queue.machine.borrow_mut().set_rules(rules);
                queue.stir();
            }
            None => {
                if self.is_deleted_queue(queue.key, &queue.subscription) {
                    drop(queue.store(Some(Change::Forget)));
                }
                self.close_queue(queue);
            }
        }
    }

    /// A queue that has just been declared, limited or taken over may not know yet how full it is.
    /// Whatever fails here fails the append too.
    pub(in crate::broker) async fn prepare_to_admit(&self, topic: TopicId) {
        let prepare = async |queue: Rc<Queue>| {
            queue.broker.review(&queue);
            let counts_bytes = queue.machine.borrow().rules().max_bytes.is_some();
            if counts_bytes {
                queue.catch_up(|_, _| {}).await?;
                queue.stir();
            }
            Ok(())
        };
        let key = PartitionKey { topic, index: 0 };
        self.at_queue(key, Subscription::Owner, None, prepare).await.ok();
    }

    /// Whether the queue that a partition exists for, if any, takes a batch.
    #[inline]
    pub(in crate::broker) fn queue_admits(&self, place: Place, batch: &CheckedBatch) -> bool {
        let running = self.0.queues.running.borrow();
        let owner = running.get(&place.replica).and_then(|own| own.get(&Subscription::Owner));
        owner.is_none_or(|queue| queue.admits(batch))
    }

    /// Of a partition that this shard leads.
    pub(super) fn depths_in(&self, key: PartitionKey, place: Place) -> Outcome<Vec<Depth>> {
        let status = self.leading(place)?;
        let mut depths = self.store(place).subscriptions(place.replica, |name, progress| {
            let (start, ready) = (progress.start().max(status.start), status.stable_end.0 as u64);
            let ready = ready.saturating_sub(progress.removed.max(start.0 as u64));
            let subscription = Subscription::from_key(name)?;
            Some(Depth { subscription, start, ready, leased: 0, consumers: 0, oldest: None })
        });
        let running =
            self.0.queues.running.borrow().get(&place.replica).cloned().unwrap_or_default();
        depths.retain(|it| {
            !running.contains_key(&it.subscription) && !self.is_deleted_queue(key, &it.subscription)
        });
        depths.extend(running.values().filter_map(|queue| queue.depth().ok()));
        Ok(depths)
    }
}
