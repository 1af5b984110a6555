//! One channel's use of one queue, on any node. Its leases last as long as it does.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::time::Duration;

use futures_util::future::try_join_all;
use ringmq_record::Timestamp;

use super::tie::Tie;
use super::{
    Appetite, ConsumerId, Delivery, HolderId, Inbox, Outcome, QueueError, Receipt, Resolution,
    Subscription,
};
use crate::broker::Broker;
use crate::broker::remote::PartitionKey;
use crate::cluster::TopicId;

/// How long a call waits for a leader.
const PATIENCE: Duration = Duration::from_secs(15);
/// How long a worker that has been closed goes on trying to have its settlements committed.
const LEAVING_TIME: Duration = Duration::from_secs(120);
const GROWTH_CHECK: Duration = Duration::from_secs(1);

/// Cheap to clone. Dropping the last clone closes it.
#[derive(Clone)]
pub struct Worker(Rc<Shared>);

struct Shared {
    broker: Broker,
    id: HolderId,
    topic: TopicId,
    subscription: Subscription,
    inbox: Rc<Inbox>,
    /// By partition.
    ties: RefCell<Vec<Rc<Tie>>>,
    consumers: RefCell<BTreeMap<ConsumerId, (Appetite, Timestamp)>>,
    last_asked: Cell<usize>,
    is_closed: Cell<bool>,
}

impl Broker {
    pub fn worker(&self, topic: TopicId, subscription: Subscription, inbox: &Rc<Inbox>) -> Worker {
        let (ties, consumers, last_asked, is_closed) = Default::default();
        let (broker, id, inbox) = (self.clone(), HolderId(self.io().random()), inbox.clone());
        let shared = Rc::new(Shared {
            broker,
            id,
            topic,
            subscription,
            inbox,
            ties,
            consumers,
            last_asked,
            is_closed,
        });
        shared.grow();
        if shared.subscription != Subscription::Owner {
            self.io().spawn(follow_growth(self.clone(), Rc::downgrade(&shared)));
        }
        Worker(shared)
    }
}

async fn follow_growth(broker: Broker, worker: Weak<Shared>) {
    while worker.upgrade().filter(|it| !it.is_closed.get()).inspect(|it| it.grow()).is_some() {
        broker.io().sleep(GROWTH_CHECK).await;
    }
}

impl Shared {
    /// The first tie is made in any case, and tells of a queue that is gone.
    fn grow(&self) {
        let count =
            self.broker.metadata().topic_by_id(self.topic).map_or(1, |it| it.partition_count());
        let mut ties = self.ties.borrow_mut();
        for index in ties.len() as i32..count as i32 {
            let key = PartitionKey { topic: self.topic, index };
            let tie =
                Tie::new(&self.broker, self.id, key, self.subscription.clone(), self.inbox.clone());
            self.consumers
                .borrow()
                .iter()
                .for_each(|(id, (it, since))| tie.consume(*id, *it, *since));
            ties.push(tie);
        }
    }

    fn settle(&self, Receipt { partition, offset }: Receipt, resolution: Resolution) {
        self.ties.borrow().get(partition as usize).inspect(|tie| tie.settle(offset, resolution));
    }

    fn cancel(&self, id: ConsumerId) {
        self.consumers.borrow_mut().remove(&id);
        self.ties.borrow().iter().for_each(|tie| tie.cancel(id));
        self.inbox
            .withdraw((self.id, id))
            .into_iter()
            .for_each(|it| self.settle(it, Resolution::Unseen));
    }

    fn close(&self) {
        if self.is_closed.replace(true) {
            return;
        }
        self.consumers.take().into_keys().for_each(|id| self.cancel(id));
        let (ties, io) = (self.ties.borrow().clone(), self.broker.io().clone());
        ties.iter().for_each(Tie::leave);
        self.broker.io().spawn(async move {
            let left = try_join_all(ties.iter().map(|tie| tie.until_synced()));
            io.before(io.now() + LEAVING_TIME, left).await;
            ties.iter()
                .filter(|tie| !tie.is_over())
                .for_each(|tie| tie.end(Some(QueueError::Unavailable)));
        });
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.close();
    }
}

impl Worker {
    pub fn id(&self) -> HolderId {
        self.0.id
    }

    async fn within_patience<T>(&self, work: impl Future<Output = Outcome<T>>) -> Outcome<T> {
        let io = self.0.broker.io();
        io.before(io.now() + PATIENCE, work).await.unwrap_or(Err(QueueError::Unavailable))
    }

    /// Adds a consumer, or changes its appetite. No id may be used again once it is cancelled.
    pub async fn consume(&self, id: ConsumerId, appetite: Appetite) -> Outcome<()> {
        let since = self.0.consumers.borrow().get(&id).map_or(self.0.broker.now(), |it| it.1);
        self.0.consumers.borrow_mut().insert(id, (appetite, since));
        self.0.ties.borrow().iter().for_each(|tie| tie.consume(id, appetite, since));
        let outcome = self.flush().await.and_then(|()| {
            let is_taken = self.0.ties.borrow().iter().all(|tie| tie.has_consumer(id));
            is_taken.then_some(()).ok_or(QueueError::Exclusive)
        });
        outcome.inspect_err(|_| self.0.cancel(id))
    }

    /// What it has not been given yet goes back. What it has stays leased.
    pub async fn cancel(&self, id: ConsumerId) {
        self.0.cancel(id);
        self.flush().await.ok();
    }

    /// Leases one message, if any waits, and says how many more do in its partition.
    pub async fn get(&self) -> Outcome<Option<(Delivery, u64)>> {
        let ties = self.0.ties.borrow().clone();
        for _ in 0..ties.len() {
            self.0.last_asked.set((self.0.last_asked.get() + 1) % ties.len());
            let tie = &ties[self.0.last_asked.get()];
            let mut attempt = Attempt(Some(tie));
            let outcome = self.within_patience(self.get_from(tie)).await;
            attempt.0.take_if(|_| {
                outcome.is_ok() || outcome.as_ref().err() == Some(&QueueError::OutOfMemory)
            });
            if let Some(found) = outcome? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    async fn get_from(&self, tie: &Rc<Tie>) -> Outcome<Option<(Delivery, u64)>> {
        loop {
            tie.until_synced().await?;
            let (address, route) = (tie.address(), tie.route().ok_or(QueueError::Gone)?);
            match self.0.broker.get_anywhere(route.node, address, tie.subscription.clone()).await {
                Ok((None, _)) => return Ok(None),
                Ok((Some(parcel), ready)) => {
                    if let Some(delivery) = tie.hold(address.incarnation, None, parcel) {
                        return Ok(Some((delivery, ready)));
                    }
                }
                Err(QueueError::NotLeader | QueueError::Unavailable) => {
                    tie.detach(address.incarnation)
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// It is committed soon, and repeated to new leaders until it is.
    pub fn settle(&self, receipt: Receipt, resolution: Resolution) {
        self.0.settle(receipt, resolution);
    }

    /// Waits until all settlements so far are committed.
    pub async fn flush(&self) -> Outcome<()> {
        let ties = self.0.ties.borrow().clone();
        self.within_patience(try_join_all(ties.iter().map(|tie| tie.until_synced())))
            .await
            .map(drop)
    }

    /// Releases what it has not settled, and waits as [`Self::flush`] does. A queue that is gone has
    /// nothing left to commit.
    pub async fn close(&self) -> Outcome<()> {
        self.0.close();
        self.flush()
            .await
            .or_else(|error| if error == QueueError::Gone { Ok(()) } else { Err(error) })
    }
}

/// A request that ends without its answer may have left a lease. Attaching again returns that.
struct Attempt<'a>(Option<&'a Rc<Tie>>);

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.0.inspect(|tie| tie.detach(tie.address().incarnation));
    }
}
