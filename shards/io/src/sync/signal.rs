use std::cell::RefCell;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use slab::Slab;

/// A condition variable: tasks wait until some state, kept elsewhere, is as they want it.
#[derive(Default)]
pub struct Signal {
    waiters: RefCell<Slab<Option<Waker>>>,
}

impl Signal {
    /// Makes every waiter check its condition again.
    pub fn notify(&self) {
        for (_, waiter) in self.waiters.borrow_mut().iter_mut() {
            if let Some(waker) = waiter.take() {
                waker.wake();
            }
        }
    }

    /// Waits until `condition` holds.
    pub async fn until(&self, mut condition: impl FnMut() -> bool) {
        self.until_some(|| condition().then_some(())).await;
    }

    /// Waits until `check` gives a value.
    pub async fn until_some<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        if let Some(value) = check() {
            return value;
        }
        let seat = Seat { signal: self, key: self.waiters.borrow_mut().insert(None) };
        let mut just_checked = true;
        poll_fn(|context| {
            if !std::mem::take(&mut just_checked)
                && let Some(value) = check()
            {
                return Poll::Ready(value);
            }
            let waiter = &mut self.waiters.borrow_mut()[seat.key];
            if !waiter.as_ref().is_some_and(|waker| waker.will_wake(context.waker())) {
                *waiter = Some(context.waker().clone());
            }
            Poll::Pending
        })
        .await
    }
}

struct Seat<'a> {
    signal: &'a Signal,
    key: usize,
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.signal.waiters.borrow_mut().remove(self.key);
    }
}
