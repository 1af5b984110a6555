//! Monotonic time and timers. Whoever drives the shard asks for the next deadline and fires them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Add;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// A reading of one shard's monotonic clock. It means nothing on another shard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub Duration);

impl Moment {
    /// The time from `earlier` to this moment, or zero.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

/// The deadlines that one shard's tasks wait for.
#[derive(Default)]
pub struct Timers {
    waiting: RefCell<BTreeMap<(Moment, u64), Waker>>,
    serial: Cell<u64>,
    fired_until: Cell<Moment>,
    /// See [`Io::doze_until`](crate::Io::doze_until).
    pub(crate) doze_until: Cell<Moment>,
}

impl Timers {
    /// The earliest deadline.
    pub fn next_deadline(&self) -> Option<Moment> {
        self.waiting.borrow().first_key_value().map(|((deadline, _), _)| *deadline)
    }

    /// Wakes every sleeper that is due at `now`.
    pub fn fire(&self, now: Moment) {
        self.fired_until.set(now);
        let mut waiting = self.waiting.borrow_mut();
        while let Some(first) = waiting.first_entry().filter(|first| first.key().0 <= now) {
            first.remove().wake();
        }
    }

    pub(crate) fn fired_until(&self) -> Moment {
        self.fired_until.get()
    }

    pub(crate) fn sleep_until(self: &Rc<Self>, deadline: Moment) -> Sleep {
        let serial = self.serial.replace(self.serial.get() + 1);
        Sleep { timers: self.clone(), key: (deadline, serial), registered: false }
    }
}

/// A future that is ready at a deadline.
#[must_use]
pub struct Sleep {
    timers: Rc<Timers>,
    key: (Moment, u64),
    registered: bool,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if self.key.0 <= self.timers.fired_until.get() {
            return Poll::Ready(());
        }
        self.registered = true;
        self.timers.waiting.borrow_mut().insert(self.key, context.waker().clone());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if self.registered {
            self.timers.waiting.borrow_mut().remove(&self.key);
        }
    }
}
