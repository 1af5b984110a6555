use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

/// An amount, usually of bytes, that tasks borrow from: first come, first served.
#[derive(Clone)]
pub struct Budget(Rc<Account>);

struct Account {
    capacity: usize,
    lent: Cell<usize>,
    queue: RefCell<BTreeMap<u64, Waker>>,
    next_ticket: Cell<u64>,
}

impl Account {
    fn wake_first(&self) {
        if let Some((_, waker)) = self.queue.borrow().first_key_value() {
            waker.wake_by_ref();
        }
    }
}

impl Budget {
    pub fn new(capacity: usize) -> Self {
        let (lent, queue, next_ticket) = Default::default();
        Self(Rc::new(Account { capacity, lent, queue, next_ticket }))
    }

    pub fn capacity(&self) -> usize {
        self.0.capacity
    }

    pub fn available(&self) -> usize {
        self.0.capacity.saturating_sub(self.0.lent.get())
    }

    /// Whether somebody is waiting.
    pub fn is_contended(&self) -> bool {
        !self.0.queue.borrow().is_empty()
    }

    /// Borrows `amount` if nobody has to wait for that.
    pub fn try_acquire(&self, amount: usize) -> Option<Permit> {
        (!self.is_contended() && self.covers(amount)).then(|| self.overdraw(amount))
    }

    /// Borrows `amount`. More than the capacity is lent when nothing else is. Dropping the future
    /// gives up its place in the queue.
    pub async fn acquire(&self, amount: usize) -> Permit {
        if let Some(permit) = self.try_acquire(amount) {
            return permit;
        }
        let account = &*self.0;
        let number = account.next_ticket.replace(account.next_ticket.get() + 1);
        let ticket = Ticket { account, number };
        poll_fn(|context| {
            let mut queue = account.queue.borrow_mut();
            queue.insert(ticket.number, context.waker().clone());
            let is_first = queue.keys().next() == Some(&ticket.number);
            if is_first && self.covers(amount) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        self.overdraw(amount)
    }

    /// Records `amount` as lent at once, for memory that is already in use.
    pub fn overdraw(&self, amount: usize) -> Permit {
        self.0.lent.set(self.0.lent.get() + amount);
        Permit { account: self.0.clone(), amount }
    }

    fn covers(&self, amount: usize) -> bool {
        amount.min(self.0.capacity) <= self.available()
    }
}

struct Ticket<'a> {
    account: &'a Account,
    number: u64,
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.account.queue.borrow_mut().remove(&self.number);
        self.account.wake_first();
    }
}

/// A loan, repaid when it is dropped.
#[must_use]
pub struct Permit {
    account: Rc<Account>,
    amount: usize,
}

impl Permit {
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Changes the loan to what turned out to be used. Growing never waits, and may overdraw.
    pub fn resize(&mut self, amount: usize) {
        self.account.lent.set(self.account.lent.get() - self.amount + amount);
        if amount < self.amount {
            self.account.wake_first();
        }
        self.amount = amount;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use futures_lite::future::{block_on, poll_once};

    use super::*;

    #[test]
    fn a_small_request_does_not_overtake_a_waiting_large_one() {
        let budget = Budget::new(10);
        let held = budget.try_acquire(6).unwrap();
        let mut large = Box::pin(budget.acquire(8));
        let mut small = Box::pin(budget.acquire(1));
        assert!(block_on(poll_once(&mut large)).is_none());
        assert!(block_on(poll_once(&mut small)).is_none());
        drop(held);
        let (_large, _small) = (block_on(large), block_on(small));
        assert_eq!(budget.available(), 1);
    }

    #[test]
    fn a_waiter_that_gives_up_lets_the_next_one_through() {
        let budget = Budget::new(10);
        let _held = budget.try_acquire(6).unwrap();
        let mut large = Box::pin(budget.acquire(100));
        assert!(block_on(poll_once(&mut large)).is_none());
        assert!(budget.try_acquire(1).is_none());
        drop(large);
        assert!(budget.try_acquire(4).is_some());
    }
}
