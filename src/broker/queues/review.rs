//! Keeps the running queues as the metadata and the elections say, by looking only at what has changed.

use std::time::Duration;

use futures_util::future::join_all;
use ringmq_record::ReplicaId;
use ringmq_replica::Change;

use super::queue::Queue;
use super::{Queues, Subscription};
use crate::broker::Broker;
use crate::broker::remote::PartitionKey;
use crate::cluster::{GroupKey, Metadata, Topic};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

impl Queues {
    /// Has a replica's queues reviewed once the metadata that changes it is installed.
    pub fn note_changed(&self, replica: ReplicaId) {
        self.changing.borrow_mut().push(replica);
    }
}

impl Broker {
    /// Call it when new metadata has been installed.
    pub(in crate::broker) fn review_queues_since(&self, old: &Metadata) {
        let (metadata, mut replicas) = (self.metadata(), self.0.queues.changing.take());
        match metadata.topology().changes_since(old.topology()) {
            Some(topics) => {
                let topics = topics.into_iter().filter_map(|id| metadata.topic_by_id(id));
                let places =
                    topics.flat_map(Topic::partitions).flat_map(|it| self.own_places(&it.group));
                replicas.extend(places.map(|place| place.replica));
            }
            None => replicas.extend(self.0.hosted.borrow().keys()),
        }
        self.review_queues(replicas);
    }

    /// Opens, changes and closes the queues of some replicas, soon.
    pub(in crate::broker) fn review_queues(&self, replicas: Vec<ReplicaId>) {
        let queues = &self.0.queues;
        let has_none = queues.running.borrow().is_empty()
            && self.metadata().topology().queues().next().is_none();
        if has_none || replicas.is_empty() {
            return;
        }
        queues.unreviewed.borrow_mut().extend(replicas);
        if !queues.is_reviewing.replace(true) {
            self.io().spawn(self.clone().keep_reviewing());
        }
    }

    async fn keep_reviewing(self) {
        let queues = &self.0.queues;
        let next = || queues.unreviewed.borrow_mut().pop_first();
        while let Some(replica) = next() {
            self.review_replica(replica);
            self.io().share_time().await;
        }
        queues.is_reviewing.set(false);
    }

    fn review_replica(&self, replica: ReplicaId) {
        let running = self.0.queues.running.borrow().get(&replica).cloned().unwrap_or_default();
        running.values().for_each(|queue| self.review(queue));
        let group = self.0.hosted.borrow().get(&replica).copied();
        let Some(GroupKey::Partition(topic, index)) = group else { return };
        let key = PartitionKey { topic, index };
        let Some(place) = self.place_of(key).ok().filter(|it| self.leading(*it).is_ok()) else {
            return;
        };
        let mut closed = self.standing_queues(topic);
        closed.retain(|subscription| self.running(place, subscription).is_none());
        if !closed.is_empty() {
            self.io().spawn(self.clone().open_all(replica, key, closed));
        }
    }

    async fn open_all(self, replica: ReplicaId, key: PartitionKey, closed: Vec<Subscription>) {
        let opening = closed.iter().map(|subscription| self.open_queue(key, subscription, None));
        let opened = join_all(opening).await;
        // One that was being opened already may have earlier rules.
        opened.iter().flatten().for_each(|queue| self.review(queue));
        if opened.iter().any(Result::is_err) {
            self.io().sleep(RETRY_PAUSE).await;
            self.review_queues(vec![replica]);
        }
    }

    /// Gives a queue the rules that it has now, or closes it.
    pub(super) fn review(&self, queue: &Queue) {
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
}
