//! What operators and declarations do to a queue, at its partition's leader.

use std::rc::Rc;

use ringmq_record::Offset;
use ringmq_replica::{Change, Progress};

use super::machine::Machine;
use super::queue::Queue;
use super::{Depth, Outcome, QueueError, Rules, Subscription};
use crate::broker::Broker;
use crate::broker::remote::PartitionKey;
use crate::cluster::Place;

impl Broker {
    /// Of the subscriptions in partitions that are led here.
    pub(in crate::broker) async fn depths_of(
        &self,
        keys: &[PartitionKey],
    ) -> Vec<Outcome<Vec<Depth>>> {
        let places = keys.iter().map(|key| Ok((*key, key.target(&self.metadata())?.place)));
        let ask = async |broker: &Broker, (key, place)| Ok(broker.depths_in(key, place));
        let outcomes = self.ask_each(places.collect(), |(_, place)| *place, ask).await;
        outcomes.into_iter().map(|outcome| outcome?).collect()
    }

    /// Of a partition that this shard leads.
    fn depths_in(&self, key: PartitionKey, place: Place) -> Outcome<Vec<Depth>> {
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

    /// Of every subscription in the partitions that this node leads.
    pub async fn depths_here(&self) -> Vec<(PartitionKey, Depth)> {
        let survey = |broker: &Broker| {
            let broker = broker.clone();
            async move {
                let (metadata, mut found) = (broker.metadata(), Vec::new());
                for key in metadata.topics().flat_map(PartitionKey::all_of) {
                    let depths =
                        broker.place_of(key).and_then(|place| broker.depths_in(key, place));
                    found.extend(depths.into_iter().flatten().map(|depth| (key, depth)));
                    broker.io().share_time().await;
                }
                found
            }
        };
        self.on_every_shard(survey).await.into_iter().flatten().collect()
    }

    /// Gives the depth once what has expired or overflowed is gone, and then `purges` what waits.
    pub(in crate::broker) async fn inspect_here(
        &self,
        key: PartitionKey,
        subscription: Subscription,
        (counts_as_use, purges): (bool, bool),
    ) -> Outcome<Depth> {
        let inspect = async move |queue: Rc<Queue>| {
            if counts_as_use {
                queue.last_used.set(queue.broker.io().now());
            }
            if purges {
                queue.until_dealing().await;
            }
            queue.catch_up(|_, _| {}).await?;
            let depth = queue.depth()?;
            queue.stir();
            if !purges {
                return Ok(depth);
            }
            let ready = queue.machine.borrow_mut().purge();
            queue.save()?.await?;
            Ok(Depth { ready, ..depth })
        };
        self.at_queue(key, subscription, None, inspect).await
    }

    /// Has a group begin again at an offset, or with `None` forgets it. Its leases end.
    pub(in crate::broker) async fn reset_here(
        &self,
        key: PartitionKey,
        subscription: Subscription,
        to: Option<Offset>,
    ) -> Outcome<()> {
        let reset = async move |queue: Rc<Queue>| {
            let _turn = queue.turn.acquire(1).await;
            let status = queue.status()?;
            let origin = to.unwrap_or(status.stable_end).clamp(status.start, status.stable_end);
            let (progress, rules) =
                (Progress::beginning_at(origin, 0), queue.machine.borrow().rules());
            let stored = queue
                .store(Some(to.map_or(Change::Forget, |_| Change::Begin(progress.clone()))))
                .0?;
            queue.machine.replace(Machine::new(progress, rules));
            queue.stir();
            let outcome = stored.await;
            if to.is_none() {
                queue.broker.close_queue(&queue);
            }
            Ok(outcome?)
        };
        // The metadata's queues have consumers attached, and end only with their declarations.
        if subscription.is_standing() {
            return Err(QueueError::Exclusive);
        }
        match self.at_queue(key, subscription, to.map(|_| Rules::default()), reset).await {
            Err(QueueError::Gone) => Ok(()),
            outcome => outcome,
        }
    }
}
