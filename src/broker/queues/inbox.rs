//! Where a connection's deliveries wait until it can write them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};
use std::rc::{Rc, Weak};

use ringmq_io::Moment;
use ringmq_io::sync::{Permit, Signal};

use super::consumers::{Seat, seats_of};
use super::protocol::Incarnation;
use super::tie::Tie;
use super::{ConsumerId, Delivery, Glance, HolderId, Receipt, Resolution};

#[derive(Debug)]
pub enum Event {
    Delivered(ConsumerId, Delivery),
    /// The worker's queue has been deleted, or no longer takes its consumers.
    Gone(HolderId),
}

pub(super) struct Arrival {
    pub delivery: Delivery,
    pub message: Glance,
    pub tie: Weak<Tie>,
    pub incarnation: Incarnation,
    pub since: Moment,
    pub _memory: Permit,
}

/// Its consumers' credit bounds what it holds.
#[derive(Default)]
pub struct Inbox {
    lanes: RefCell<BTreeMap<Seat, VecDeque<Arrival>>>,
    /// The consumers whose deliveries were recalled, and the ties that wait for them to ask again.
    paused: RefCell<BTreeMap<Seat, Vec<Weak<Tie>>>>,
    gone: RefCell<Vec<HolderId>>,
    last_served: Cell<Option<Seat>>,
    has_news: Cell<bool>,
    arrived: Signal,
}

impl Inbox {
    pub fn new() -> Rc<Self> {
        Rc::default()
    }

    /// The next event. Consumers that `may_serve` take turns.
    pub fn take(&self, mut may_serve: impl FnMut(ConsumerId) -> bool) -> Option<Event> {
        if let Some(holder) = self.gone.borrow_mut().pop() {
            return Some(Event::Gone(holder));
        }
        for ((_, id), ties) in self.paused.borrow_mut().extract_if(.., |&(_, id), _| may_serve(id))
        {
            ties.iter().filter_map(Weak::upgrade).for_each(|tie| tie.resume(id));
        }
        let mut lanes = self.lanes.borrow_mut();
        let later = lanes.range((self.last_served.get().map_or(Unbounded, Excluded), Unbounded));
        let mut seats = later.chain(lanes.iter()).map(|(seat, _)| *seat);
        let Some(seat @ (_, consumer)) = seats.find(|(_, id)| may_serve(*id)) else {
            self.has_news.set(false);
            return None;
        };
        let lane = lanes.get_mut(&seat)?;
        let arrival = lane.pop_front()?;
        if lane.is_empty() {
            lanes.remove(&seat);
        }
        drop(lanes);
        self.last_served.set(Some(seat));
        arrival
            .tie
            .upgrade()
            .inspect(|tie| tie.note_taken(consumer, arrival.incarnation, &arrival.message));
        Some(Event::Delivered(consumer, arrival.delivery))
    }

    /// Waits until something has arrived since [`Self::take`] last gave nothing.
    pub async fn until_news(&self) {
        self.arrived.until(|| self.has_news.get()).await;
    }

    fn announce(&self) {
        if !self.has_news.replace(true) {
            self.arrived.notify();
        }
    }

    pub(super) fn put(&self, seat: Seat, arrival: Arrival) {
        self.lanes.borrow_mut().entry(seat).or_default().push_back(arrival);
        self.announce();
    }

    pub(super) fn put_gone(&self, holder: HolderId) {
        self.gone.borrow_mut().push(holder);
        self.announce();
    }

    /// Gives back all that waits for those of a holder's consumers that have left a delivery from
    /// `before` untaken. They get no more until [`Self::take`] may serve them.
    pub(super) fn recall(&self, holder: HolderId, before: Moment) {
        let is_stalled = |_: &Seat, lane: &mut VecDeque<Arrival>| {
            lane.front().is_some_and(|it| it.since <= before)
        };
        for (seat @ (_, id), lane) in
            self.lanes.borrow_mut().extract_if(seats_of(holder), is_stalled)
        {
            for arrival in lane {
                let Some(tie) = arrival.tie.upgrade() else { continue };
                if tie.pause(id) {
                    self.paused.borrow_mut().entry(seat).or_default().push(arrival.tie);
                }
                tie.settle(arrival.message.offset, Resolution::Unseen);
            }
            self.announce();
        }
    }

    /// Takes back what a consumer has not been given yet.
    pub(super) fn withdraw(&self, seat: Seat) -> Vec<Receipt> {
        self.paused.borrow_mut().remove(&seat);
        let lane = self.lanes.borrow_mut().remove(&seat).unwrap_or_default();
        lane.into_iter().map(|arrival| arrival.delivery.receipt).collect()
    }
}
