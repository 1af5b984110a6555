//! Waiting for new records in any of several partitions, at no cost while none come.

use std::cell::Cell;
use std::rc::{Rc, Weak};

use ringmq_io::sync::Signal;

/// Counts the bytes committed to the replicas that it [watches](crate::Store::watch).
pub struct Watch {
    missing_bytes: Cell<usize>,
    satisfied: Signal,
}

impl Watch {
    pub fn new(wanted_bytes: usize) -> Rc<Self> {
        Rc::new(Self {
            missing_bytes: Cell::new(wanted_bytes.max(1)),
            satisfied: Signal::default(),
        })
    }

    /// Waits until enough has come, or a replica is gone.
    pub async fn wait(&self) {
        self.satisfied.until(|| self.missing_bytes.get() == 0).await;
    }

    /// Says whether the watch wants more.
    pub(crate) fn count(&self, bytes: usize) -> bool {
        self.missing_bytes.set(self.missing_bytes.get().saturating_sub(bytes));
        if self.missing_bytes.get() == 0 {
            self.satisfied.notify();
        }
        self.missing_bytes.get() > 0
    }
}

/// One replica's watches: at most twice as many as there are fetches waiting for it.
#[derive(Default)]
pub(crate) struct Watches(Vec<Weak<Watch>>);

impl Watches {
    pub fn add(&mut self, watch: &Rc<Watch>) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|watch| watch.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        self.0.push(Rc::downgrade(watch));
    }

    pub fn count(&mut self, bytes: usize) {
        self.0.retain(|watch| watch.upgrade().is_some_and(|watch| watch.count(bytes)));
    }
}

impl Drop for Watches {
    fn drop(&mut self) {
        self.count(usize::MAX);
    }
}
