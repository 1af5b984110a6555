//! Leases that end by themselves, for clients that ask for each batch of work.

use std::ops::Range;
use std::rc::Rc;

use futures_lite::future::or;
use ringmq_record::Offset;

use super::machine::{Grant, Machine, Purpose};
use super::protocol::Parcel;
use super::queue::Queue;
use super::{HolderId, Leased, Outcome, QueueError, Resolution, Subscription, Take};
use crate::broker::Broker;
use crate::broker::remote::PartitionKey;

impl Queue {
    async fn take(&self, take: &Take) -> Outcome<Vec<Grant>> {
        self.machine.borrow_mut().set_rules(take.rules);
        let (mut grants, mut bytes) = (Vec::new(), 0);
        let serving = self.catch_up(|machine, clock| {
            let most = (grants.len() + self.room(machine)).min(take.max_messages as usize);
            while grants.len() < most
                && let Some(message) = machine.peek(clock.wall)
                && (grants.is_empty() || bytes + u64::from(message.bytes) <= take.max_bytes.into())
            {
                bytes += u64::from(message.bytes);
                grants.push(machine.lease(
                    message,
                    take.holder,
                    Purpose::Until(clock.now + take.duration),
                ));
            }
        });
        let outcome = serving.await;
        self.stir();
        // What has been leased is given, and the next call tells of the failure.
        outcome.map(drop).or_else(|error| if grants.is_empty() { Err(error) } else { Ok(()) })?;
        grants.sort_unstable_by_key(|grant| grant.message.offset);
        Ok(grants)
    }

    fn is_leasable(&self, machine: &Machine) -> bool {
        machine.backlog.heads().next().is_some() && self.room(machine) > 0
    }
}

impl Broker {
    /// Leases what waits in a partition that is led here.
    pub async fn lease(&self, key: PartitionKey, take: Take) -> Outcome<Vec<Leased>> {
        let (subscription, rules) = (take.subscription.clone(), Some(take.rules));
        let lease = async move |queue: Rc<Queue>| {
            let grants = queue.take(&take).await?;
            let follows = |a: &Grant, b: &Grant| {
                (a.message.offset.after(1), a.deliveries) == (b.message.offset, b.deliveries)
            };
            let run = |run: &[Grant]| Leased {
                offsets: run[0].message.offset..run[0].message.offset.after(run.len() as u32),
                deliveries: run[0].deliveries,
            };
            Ok(grants.chunk_by(follows).map(run).collect())
        };
        self.at_queue(key, subscription, rules, lease).await
    }

    /// As [`Self::lease`], with the records and the number that still wait.
    pub(in crate::broker) async fn take_here(
        &self,
        key: PartitionKey,
        take: Take,
    ) -> Outcome<(Vec<Parcel>, u64)> {
        let (subscription, rules) = (take.subscription.clone(), Some(take.rules));
        let lease = async move |queue: Rc<Queue>| {
            let mut parcels = Vec::new();
            for grant in queue.take(&take).await? {
                parcels.extend(queue.wrap(grant, None).await?);
            }
            Ok((parcels, queue.machine.borrow().ready()))
        };
        self.at_queue(key, subscription, rules, lease).await
    }

    /// Returns once that is committed. With a `holder`, it does nothing unless all are leased to it.
    pub async fn resolve(
        &self,
        key: PartitionKey,
        subscription: Subscription,
        holder: Option<HolderId>,
        resolutions: Vec<(Range<Offset>, Resolution)>,
    ) -> Outcome<()> {
        let resolve = async move |queue: Rc<Queue>| {
            let (status, now) = (queue.status()?, queue.broker.io().now());
            let is_stored = |it: &Range<Offset>| {
                it.start.0 >= 0 && it.start <= it.end && it.end <= status.stable_end
            };
            if !resolutions.iter().all(|(offsets, _)| is_stored(offsets)) {
                return Err(QueueError::NotLeased);
            }
            queue.machine.borrow_mut().resolve_all(holder, &resolutions, now)?;
            queue.stir();
            Ok(queue.save()?.await?)
        };
        match self.at_queue(key, subscription, None, resolve).await {
            Err(QueueError::Gone) => Err(QueueError::NotLeased),
            outcome => outcome,
        }
    }

    /// Releases all that a holder has in a partition that is led here.
    pub async fn release_all(
        &self,
        key: PartitionKey,
        subscription: Subscription,
        holder: HolderId,
    ) {
        let release = async move |queue: Rc<Queue>| {
            queue.machine.borrow_mut().detach(holder, queue.broker.io().now());
            queue.stir();
            Ok(())
        };
        self.at_queue(key, subscription, None, release).await.ok();
    }

    /// Waits until [`Self::lease`] may give something, or fail.
    pub async fn until_leasable(&self, key: PartitionKey, subscription: Subscription) {
        let wait = async |queue: Rc<Queue>| {
            let has_work = queue.changed.until(|| queue.is_leasable(&queue.machine.borrow()));
            or(has_work, queue.tenure.until_over()).await;
            Ok(())
        };
        self.at_queue(key, subscription, None, wait).await.ok();
    }
}
