use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

/// A value that one task will hand to another.
pub fn promise<T>() -> (Promise<T>, Promised<T>) {
    let slot = Rc::new(Slot { value: Cell::new(None), waiter: Cell::new(None) });
    (Promise(slot.clone()), Promised(slot))
}

struct Slot<T> {
    value: Cell<Option<T>>,
    waiter: Cell<Option<Waker>>,
}

/// The giving end.
pub struct Promise<T>(Rc<Slot<T>>);

impl<T> Promise<T> {
    pub fn keep(self, value: T) {
        self.0.value.set(Some(value));
    }
}

impl<T> Drop for Promise<T> {
    fn drop(&mut self) {
        if let Some(waker) = self.0.waiter.take() {
            waker.wake();
        }
    }
}

/// The waiting end: gives `None` if the promise was dropped unkept.
#[must_use]
pub struct Promised<T>(Rc<Slot<T>>);

impl<T> Future for Promised<T> {
    type Output = Option<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        if Rc::strong_count(&self.0) == 1 {
            return Poll::Ready(self.0.value.take());
        }
        let known = self.0.waiter.take().filter(|waker| waker.will_wake(context.waker()));
        self.0.waiter.set(known.or_else(|| Some(context.waker().clone())));
        Poll::Pending
    }
}
