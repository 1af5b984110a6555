//! A leader's side of its workers: their sessions, and their attachments to its queues.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::{Rc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use ringmq_io::Moment;
use ringmq_io::sync::{Permit, Signal};
use ringmq_record::Record;

use super::consumers::Seat;
use super::machine::{Grant, Purpose};
use super::protocol::{
    Address, COLLECTION_TIME, Call, News, Parcel, SESSION_TIMEOUT, SessionId, Update,
};
use super::queue::Queue;
use super::{ConsumerId, HolderId, Outcome, QueueError, Resolution, Subscription};
use crate::broker::Broker;
use crate::broker::remote::Blob;

/// Other partitions' updates wait as long for one that cannot commit.
const COMMIT_PATIENCE: Duration = Duration::from_secs(2);
const PARCEL_BYTES: usize = 2 * size_of::<Parcel>();

/// News whose record may not have been read yet. Consumers' credit bounds their number.
enum Item {
    Granted {
        queue: Weak<Queue>,
        address: Address,
        consumer: ConsumerId,
        grant: Grant,
        record: Option<(Blob, Permit)>,
    },
    Detached(Address),
}

#[derive(Default)]
pub struct Session {
    outbox: RefCell<VecDeque<Item>>,
    posted: Signal,
    queues: RefCell<BTreeMap<(HolderId, i32), Weak<Queue>>>,
    last_seen: Cell<Moment>,
    has_expired: Cell<bool>,
}

/// A worker, as its queue knows it.
pub struct Attachment {
    session: Rc<Session>,
    address: Address,
    queue: Weak<Queue>,
}

impl Attachment {
    pub fn post(&self, queue: &Queue, (_, consumer): Seat, grant: Grant) {
        let memory =
            queue.broker.0.queues.bodies.try_acquire(grant.message.bytes as usize + PARCEL_BYTES);
        let record = memory
            .and_then(|it| Some((queue.reader.with_record(grant.message.offset, pack)??, it)));
        let (queue, address) = (self.queue.clone(), self.address);
        self.session.post(Item::Granted { queue, address, consumer, grant, record });
    }

    fn leave(&self) {
        self.session.queues.borrow_mut().remove(&(self.address.holder, self.address.key.index));
    }

    /// Tells the worker that its queue is no longer here.
    pub fn cut(self) {
        self.leave();
        self.session.post(Item::Detached(self.address));
    }
}

fn pack(record: &Record) -> Blob {
    Blob(record.pack())
}

impl Session {
    fn post(&self, item: Item) {
        self.outbox.borrow_mut().push_back(item);
        self.posted.notify();
    }
}

impl Queue {
    /// `None`, with the message settled, if retention has taken it.
    pub(super) async fn wrap(&self, grant: Grant, record: Option<Blob>) -> Outcome<Option<Parcel>> {
        let record = match record {
            Some(record) => Some(record),
            None => self.load(grant.message.offset, pack).await?,
        };
        if record.is_none() {
            self.machine.borrow_mut().accept(&grant.message);
            self.stir();
        }
        let (Grant { message, deliveries }, is_redelivered) = (grant, self.is_redelivered(&grant));
        Ok(record.map(|record| Parcel { message, deliveries, is_redelivered, record }))
    }

    fn has(&self, address: Address) -> bool {
        let attachments = self.attachments.borrow();
        attachments
            .get(&address.holder)
            .is_some_and(|it| it.address.incarnation == address.incarnation)
    }

    fn detach(&self, holder: HolderId) {
        self.attachments.borrow_mut().remove(&holder).inspect(Attachment::leave);
        self.machine.borrow_mut().detach(holder, self.broker.io().now());
        self.last_used.set(self.broker.io().now());
        self.stir();
    }

    /// Gives the consumers that are refused.
    fn apply(self: &Rc<Self>, session: &Rc<Session>, update: &Update) -> Outcome<Vec<ConsumerId>> {
        let (address @ Address { holder, key, incarnation }, now) =
            (update.address, self.broker.io().now());
        let is_superseded = self
            .attachments
            .borrow()
            .get(&holder)
            .is_some_and(|it| it.address.incarnation > incarnation);
        let mut machine = self.machine.borrow_mut();
        let had_consumers = machine.consumers() > 0;
        let refused = match &update.claims {
            // The session may have expired while the queue was opened, and nothing would end this then.
            Some(claims) if !is_superseded && !session.has_expired.get() => {
                let new =
                    Attachment { session: session.clone(), address, queue: Rc::downgrade(self) };
                self.attachments.borrow_mut().insert(holder, new).inspect(Attachment::leave);
                session.queues.borrow_mut().insert((holder, key.index), Rc::downgrade(self));
                machine.attach(holder, &update.wishes, claims, now)
            }
            None if self.has(address) => machine.set_consumers(holder, &update.wishes),
            _ => return Err(QueueError::NotLeader),
        };
        for (message, resolution) in &update.resolutions {
            if *resolution == Resolution::Accept {
                machine.accept(message);
            } else if machine.holder_of(message.offset) == Some(holder) {
                machine.resolve(message.offset, *resolution, now);
            }
        }
        if had_consumers || machine.consumers() > 0 {
            self.last_used.set(now);
            self.note_settled_in();
        }
        drop(machine);
        if update.is_leaving {
            self.detach(holder);
        }
        self.stir();
        Ok(refused)
    }
}

impl Broker {
    /// Runs `work` on the shard that has a call's log, in its session.
    async fn in_session<T: Send + 'static>(
        &self,
        call: Call,
        work: impl AsyncFnOnce(&Broker, Rc<Session>) -> T + Send + 'static,
    ) -> Option<T> {
        let shard = self.shard_of(self.site_map().sites.log_of(call.site)?);
        let work = move |broker: &Broker| {
            let broker = broker.clone();
            async move { Some(work(&broker, broker.session(call)?).await) }
        };
        self.begin_on(shard, work).await.await
    }

    fn session(&self, Call { session: id, is_new, .. }: Call) -> Option<Rc<Session>> {
        let (mut sessions, now) = (self.0.queues.sessions.borrow_mut(), self.io().now());
        if is_new && !sessions.contains_key(&id) {
            let session = Rc::<Session>::default();
            sessions.insert(id, session.clone());
            self.io().spawn(self.clone().outlive(id, session));
        }
        sessions.get(&id).inspect(|session| session.last_seen.set(now)).cloned()
    }

    async fn outlive(self, id: SessionId, session: Rc<Session>) {
        while self.io().now() < session.last_seen.get() + SESSION_TIMEOUT {
            self.io().sleep_until(session.last_seen.get() + SESSION_TIMEOUT).await;
        }
        self.0.queues.sessions.borrow_mut().remove(&id);
        session.has_expired.set(true);
        for ((holder, _), queue) in session.queues.take() {
            queue.upgrade().inspect(|queue| queue.detach(holder));
        }
    }

    /// Answers each once its settlements are committed. `None` if the session has expired.
    pub(in crate::broker) async fn apply_updates(
        &self,
        call: Call,
        updates: Vec<Update>,
    ) -> Option<Vec<Outcome<Vec<ConsumerId>>>> {
        let apply_all = async move |broker: &Broker, session: Rc<Session>| {
            let apply = async |update: Update| {
                let queue =
                    broker.open_queue(update.address.key, &update.subscription, None).await?;
                let refused = queue.apply(&session, &update)?;
                queue.await_burial(&update).await;
                if update.is_leaving || !update.resolutions.is_empty() {
                    let saved =
                        broker.io().before(broker.io().now() + COMMIT_PATIENCE, queue.save()?);
                    saved.await.ok_or(QueueError::Unavailable)??;
                }
                queue.end_if_unused().await;
                Ok(refused)
            };
            join_all(updates.into_iter().map(apply)).await
        };
        self.in_session(call, apply_all).await
    }

    /// Waits a while for news, and gives about `max_bytes` of it. With 0, it only keeps the session.
    pub(in crate::broker) async fn collect(
        &self,
        call: Call,
        max_bytes: usize,
    ) -> Option<Vec<News>> {
        let collect = async move |broker: &Broker, session: Rc<Session>| {
            let has_news = || max_bytes == 0 || !session.outbox.borrow().is_empty();
            if !has_news() {
                broker
                    .io()
                    .before(broker.io().now() + COLLECTION_TIME, session.posted.until(has_news))
                    .await;
            }
            let (mut news, mut bytes) = (Vec::new(), 0);
            while bytes < max_bytes
                && let Some(item) = { session.outbox.borrow_mut().pop_front() }
            {
                bytes += PARCEL_BYTES;
                match item {
                    Item::Detached(address) => news.push(News::Detached(address)),
                    Item::Granted { queue, address, consumer, grant, record } => {
                        let Some(queue) = queue.upgrade().filter(|it| it.has(address)) else {
                            continue;
                        };
                        match queue.wrap(grant, record.map(|(record, _)| record)).await {
                            Ok(Some(parcel)) => {
                                bytes += parcel.record.0.len();
                                news.push(News::Delivered(address, consumer, parcel));
                            }
                            // Attaching again makes good the credit that it has used.
                            Ok(None) | Err(_) => news.push(News::Detached(address)),
                        }
                    }
                }
            }
            news
        };
        self.in_session(call, collect).await
    }

    /// Leases the next message to a worker, and says how many are left.
    pub(in crate::broker) async fn get_here(
        &self,
        address: Address,
        subscription: Subscription,
    ) -> Outcome<(Option<Parcel>, u64)> {
        let get = async move |queue: Rc<Queue>| loop {
            queue.last_used.set(queue.broker.io().now());
            queue.until_dealing().await;
            let (mut granted, mut has_room) = (None, true);
            let serving = queue.catch_up(|machine, clock| {
                if granted.is_none()
                    && queue.has(address)
                    && let Some(message) = machine.peek(clock.wall)
                {
                    has_room = queue.room(machine) > 0;
                    granted =
                        has_room.then(|| machine.lease(message, address.holder, Purpose::Request));
                }
            });
            serving.await?;
            queue.stir();
            let parcel = match granted {
                None if !queue.has(address) => return Err(QueueError::NotLeader),
                None if !has_room => return Err(QueueError::OutOfMemory),
                None => None,
                Some(grant) => match queue.wrap(grant, None).await? {
                    None => continue,
                    parcel => parcel,
                },
            };
            return Ok((parcel, queue.machine.borrow().ready()));
        };
        self.at_queue(address.key, subscription, None, get).await
    }
}
