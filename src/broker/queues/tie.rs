//! A worker in one partition, as its own shard knows it. That is all that a new leader has to be told.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use ringmq_io::sync::Signal;
use ringmq_record::{Offset, Timestamp};

use super::consumers::{Amount, Wish};
use super::inbox::{Arrival, Inbox};
use super::protocol::{Address, Incarnation, Parcel, Update};
use super::route::Route;
use super::{
    Appetite, ConsumerId, Delivery, Glance, HolderId, Outcome, QueueError, Resolution, Subscription,
};
use crate::broker::Broker;
use crate::broker::remote::PartitionKey;

/// The most that is on its way to one consumer. The bytes shrink with the memory that is left.
const WINDOW: Amount = Amount { messages: 512, bytes: 1 << 20 };
const LEAST_WINDOW_BYTES: u64 = 4 << 10;

struct Consumer {
    appetite: Appetite,
    since: Timestamp,
    /// What its connection has taken from the inbox, in this incarnation.
    taken: Amount,
    /// Once it has taken this much, the leader is given more credit.
    due: Amount,
    /// Its deliveries were recalled, and it gets no credit until it asks for more.
    is_paused: bool,
}

#[derive(Default)]
struct State {
    route: Weak<Route>,
    incarnation: Incarnation,
    is_attached: bool,
    /// How many leaders have been tried in vain.
    attempts: usize,
    consumers: BTreeMap<ConsumerId, Consumer>,
    held: BTreeMap<Offset, (Glance, Option<ConsumerId>)>,
    /// How often each of those has come again, as its lease was lost meanwhile.
    repeats: BTreeMap<Offset, u32>,
    /// Those that are not committed yet. The first `sent` are in an update.
    resolutions: Vec<(Glance, Resolution)>,
    sent: usize,
    /// Counts the changes, and says up to which the leader has them.
    revision: u64,
    synced: u64,
    /// It is in its route's list, or in an update.
    is_listed: bool,
    is_leaving: bool,
    is_over: bool,
    failure: Option<QueueError>,
}

pub struct Tie {
    pub broker: Broker,
    pub holder: HolderId,
    pub key: PartitionKey,
    pub subscription: Subscription,
    pub inbox: Rc<Inbox>,
    state: RefCell<State>,
    changed: Signal,
}

/// What an update was made of.
#[derive(Clone, Copy)]
pub struct Sent {
    incarnation: Incarnation,
    revision: u64,
    is_attaching: bool,
    is_leaving: bool,
}

impl Tie {
    pub fn new(
        broker: &Broker,
        holder: HolderId,
        key: PartitionKey,
        subscription: Subscription,
        inbox: Rc<Inbox>,
    ) -> Rc<Self> {
        let (state, changed) = Default::default();
        let tie = Rc::new(Self {
            broker: broker.clone(),
            holder,
            key,
            subscription,
            inbox,
            state,
            changed,
        });

        broker.find_route(&tie, 0);
        tie
    }

    pub fn address(&self) -> Address {
        Address { holder: self.holder, key: self.key, incarnation: self.state.borrow().incarnation }
    }

    pub fn route(&self) -> Option<Rc<Route>> {
        self.state.borrow().route.upgrade()
    }

    pub fn is_over(&self) -> bool {
        self.state.borrow().is_over
    }

    fn change<T>(self: &Rc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.borrow_mut();
        let output = change(&mut state);
        state.revision += 1;
        if !state.is_listed
            && let Some(route) = state.route.upgrade()
        {
            state.is_listed = true;
            route.list(self.clone(), state.incarnation);
        }
        output
    }

    /// Begins a new incarnation on `route`.
    pub fn join(self: &Rc<Self>, route: &Rc<Route>) {
        self.change(|state| state.route = Rc::downgrade(route));
    }

    /// Leaves its route, unless `incarnation` is past. It then looks for the leader again.
    pub fn detach(self: &Rc<Self>, incarnation: Incarnation) {
        let state = &mut *self.state.borrow_mut();
        let Some(route) = state.route.upgrade().filter(|_| state.incarnation == incarnation) else {
            return;
        };
        route.leave(self);
        state.route = Weak::new();
        state.incarnation.0 += 1;
        (state.is_attached, state.is_listed, state.sent) = (false, false, 0);
        state.consumers.values_mut().for_each(|consumer| consumer.taken = Amount::default());
        // Those that have come again were released, and must not be a second time.
        let held = &state.held;
        state
            .resolutions
            .retain(|(it, how)| *how == Resolution::Accept || !held.contains_key(&it.offset));
        self.broker.find_route_soon(self.clone(), state.attempts);
        state.attempts += 1;
    }

    /// With a `failure`, nothing more is tried.
    pub fn end(&self, failure: Option<QueueError>) {
        let state = &mut *self.state.borrow_mut();
        std::mem::take(&mut state.route).upgrade().inspect(|route| route.leave(self));
        if !std::mem::replace(&mut state.is_over, true) && failure == Some(QueueError::Gone) {
            state.consumers.keys().for_each(|id| drop(self.inbox.withdraw((self.holder, *id))));
            if self.key.index == 0 && !state.is_leaving {
                self.inbox.put_gone(self.holder);
            }
        }
        state.failure = failure;

        self.changed.notify();
    }

    pub fn consume(self: &Rc<Self>, id: ConsumerId, appetite: Appetite, since: Timestamp) {
        let (taken, due, is_paused) = Default::default();
        let new = Consumer { appetite, since, taken, due, is_paused };
        self.change(|state| state.consumers.entry(id).or_insert(new).appetite = appetite);
    }

    pub fn has_consumer(&self, id: ConsumerId) -> bool {
        self.state.borrow().consumers.contains_key(&id)
    }

    pub fn cancel(self: &Rc<Self>, id: ConsumerId) {
        self.change(|state| state.consumers.remove(&id));
    }

    /// Says whether the consumer had credit. What is on its way to it becomes void, as that would
    /// overtake what it has given back.
    pub fn pause(self: &Rc<Self>, id: ConsumerId) -> bool {
        let pause = |it: &mut Consumer| !std::mem::replace(&mut it.is_paused, true);
        let had_credit = self.state.borrow_mut().consumers.get_mut(&id).is_some_and(pause);
        if had_credit {
            self.detach(self.address().incarnation);
        }
        had_credit
    }

    pub fn resume(self: &Rc<Self>, id: ConsumerId) {
        self.change(|state| {
            state.consumers.get_mut(&id).into_iter().for_each(|it| it.is_paused = false)
        });
    }

    pub fn settle(self: &Rc<Self>, offset: Offset, resolution: Resolution) {
        self.change(|state| {
            let held = match state.repeats.remove(&offset) {
                None => state.held.remove(&offset),
                // The lease stays for the other deliveries, any of which may yet be accepted.
                Some(count) => {
                    state.repeats.extend((count > 1).then_some((offset, count - 1)));
                    state.held.get(&offset).copied().filter(|_| resolution == Resolution::Accept)
                }
            };
            state.resolutions.extend(held.map(|(message, _)| (message, resolution)));
        });
    }

    pub fn leave(self: &Rc<Self>) {
        self.change(|state| {
            state.is_leaving = true;
            state.consumers.clear();
        });
    }

    /// Waits until the leader has all changes so far, and their settlements are committed.
    pub async fn until_synced(&self) -> Outcome<()> {
        let revision = self.state.borrow().revision;
        let outcome = || match &*self.state.borrow() {
            State { is_over: true, failure, .. } => Some(failure.map_or(Ok(()), Err)),
            state => (state.is_attached && state.synced >= revision).then_some(Ok(())),
        };
        self.changed.until_some(outcome).await
    }

    /// `None` if that incarnation is past.
    pub fn next_update(&self, incarnation: Incarnation) -> Option<(Update, Sent)> {
        let address = self.address();
        let state = &mut *self.state.borrow_mut();
        (state.incarnation == incarnation && !state.is_over).then_some(())?;
        let left = self.broker.0.queues.inboxes.available() as u64;
        let bytes = (left / 8).clamp(LEAST_WINDOW_BYTES, WINDOW.bytes);
        let wish = |(&id, it): (&ConsumerId, &mut Consumer)| {
            let beyond = |share| Amount {
                messages: it.taken.messages + WINDOW.messages / share,
                bytes: it.taken.bytes + bytes / share,
            };
            let credit = if it.is_paused { Amount::default() } else { beyond(1) };
            it.due = beyond(4);
            Wish { id, appetite: it.appetite, since: it.since, credit }
        };
        let wishes = state.consumers.iter_mut().map(wish).collect();
        let resolved = state.resolutions.iter().map(|(message, _)| (*message, None));
        let claims = (!state.is_attached || state.is_leaving)
            .then(|| state.held.values().copied().chain(resolved).collect());
        state.sent = state.resolutions.len();
        let (resolutions, is_leaving) = (state.resolutions.clone(), state.is_leaving);
        let update = Update {
            address,
            subscription: self.subscription.clone(),
            claims,
            wishes,
            resolutions,
            is_leaving,
        };
        let (revision, is_attaching) = (state.revision, !state.is_attached);
        Some((update, Sent { incarnation, revision, is_attaching, is_leaving }))
    }

    /// Whether an update that has just been answered may have attached it after it had left.
    pub fn may_be_overtaken(&self, sent: Sent) -> bool {
        let state = self.state.borrow();
        let is_past = state.is_over || state.is_leaving && state.incarnation != sent.incarnation;
        is_past && sent.is_attaching && !sent.is_leaving
    }

    /// What undoes such an update. It waits until the worker's own last settlements are in.
    pub async fn retraction(&self, Sent { incarnation, .. }: Sent) -> Update {
        self.changed.until(|| self.is_over()).await;
        let (address, subscription) =
            (Address { incarnation, ..self.address() }, self.subscription.clone());
        let (claims, wishes, resolutions) = Default::default();
        Update { address, subscription, claims, wishes, resolutions, is_leaving: true }
    }

    pub fn answered(self: &Rc<Self>, sent: Sent, answer: Outcome<Vec<ConsumerId>>) {
        let refused = match answer {
            _ if self.address().incarnation != sent.incarnation || self.is_over() => return,
            Err(QueueError::OutOfMemory) => return self.end(Some(QueueError::OutOfMemory)),
            Err(_) => return self.detach(sent.incarnation),
            Ok(_) if sent.is_leaving => return self.end(None),
            Ok(refused) => refused,
        };
        let state = &mut *self.state.borrow_mut();
        state.resolutions.drain(..std::mem::take(&mut state.sent));
        // An exclusive consumer has lost its place in a change of leader, and nobody waits to hear it.
        if !refused.is_empty() && !state.is_attached && state.synced > 0 {
            self.inbox.put_gone(self.holder);
        }
        state.consumers.retain(|id, _| !refused.contains(id));
        (state.is_attached, state.attempts, state.synced) = (true, 0, sent.revision);
        state.is_listed = state.revision > state.synced;
        if let Some(route) = state.route.upgrade().filter(|_| state.is_listed) {
            route.list(self.clone(), state.incarnation);
        }
        self.changed.notify();
    }

    /// Takes a lease on, unless it is of an incarnation that is past, and so has ended.
    pub fn hold(
        self: &Rc<Self>,
        incarnation: Incarnation,
        consumer: Option<ConsumerId>,
        parcel: Parcel,
    ) -> Option<Delivery> {
        let (mut state, message) = (self.state.borrow_mut(), parcel.message);
        (state.incarnation == incarnation && !state.is_leaving && !state.is_over).then_some(())?;
        if state.held.insert(message.offset, (message, consumer)).is_some() {
            *state.repeats.entry(message.offset).or_default() += 1;
        }
        let is_wanted = consumer.is_none_or(|id| state.consumers.contains_key(&id));
        drop(state);
        let delivery = parcel.unpack(self.key.index);
        match delivery {
            _ if !is_wanted => self.settle(message.offset, Resolution::Unseen),
            None => self.settle(message.offset, Resolution::Reject),
            Some(_) => {}
        }
        delivery.filter(|_| is_wanted)
    }

    pub fn deliver(
        self: &Rc<Self>,
        incarnation: Incarnation,
        consumer: ConsumerId,
        parcel: Parcel,
    ) {
        let (message, bytes) = (parcel.message, parcel.record.0.len() + 2 * size_of::<Arrival>());
        match self.hold(incarnation, Some(consumer), parcel) {
            Some(delivery) => {
                let (tie, since) = (Rc::downgrade(self), self.broker.io().turn_began());
                let _memory = self.broker.0.queues.inboxes.overdraw(bytes);
                let arrival = Arrival { delivery, message, tie, incarnation, since, _memory };
                self.inbox.put((self.holder, consumer), arrival);
            }
            None => self.note_taken(consumer, incarnation, &message),
        }
    }

    pub fn note_taken(
        self: &Rc<Self>,
        consumer: ConsumerId,
        incarnation: Incarnation,
        message: &Glance,
    ) {
        let mut state = self.state.borrow_mut();
        let is_current = state.incarnation == incarnation;
        let Some(it) = state.consumers.get_mut(&consumer).filter(|_| is_current) else { return };
        it.taken.add(message);
        if it.taken.messages >= it.due.messages || it.taken.bytes >= it.due.bytes {
            drop(state);
            self.change(|_| ());
        }
    }
}
