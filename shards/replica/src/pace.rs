//! Holds background work to a byte rate, with timers: a task that never sleeps would starve the
//! kernel's workers on its core.

use std::cell::Cell;
use std::time::Duration;

use futures_lite::future::yield_now;
use ringmq_io::sync::Signal;
use ringmq_io::{Io, Moment};

/// Shorter debts are carried on, which saves timers.
const MIN_PAUSE: Duration = Duration::from_millis(1);
/// How much faster copying may go on a tight disk.
const HURRY: usize = 8;

pub(crate) struct Pace {
    io: Io,
    bytes_per_second: Cell<usize>,
    rate_changed: Signal,
    paid_until: Cell<Moment>,
    /// Whether the disk is near its watermark.
    pub tight: Cell<bool>,
}

impl Pace {
    pub fn new(io: Io, bytes_per_second: usize) -> Self {
        Self {
            io,
            bytes_per_second: bytes_per_second.into(),
            rate_changed: Signal::default(),
            paid_until: Cell::default(),
            tight: Cell::new(false),
        }
    }

    pub fn rate(&self) -> usize {
        self.bytes_per_second.get()
    }

    /// A new rate forgives the debts that were priced at the old.
    pub fn set_rate(&self, bytes_per_second: usize) {
        if self.bytes_per_second.replace(bytes_per_second) != bytes_per_second {
            self.paid_until.set(self.io.now());
            self.rate_changed.notify();
        }
    }

    pub async fn spend(&self, bytes: usize) {
        let rate = self.bytes_per_second.get() * if self.tight.get() { HURRY } else { 1 };
        let cost = Duration::from_secs_f64(bytes as f64 / rate as f64);
        let now = self.io.now();
        // The time that the work itself took counts towards its cost, but idle time is not saved up.
        let due = (self.paid_until.get() + cost).max(now);
        self.paid_until.set(due);
        if due.since(now) < MIN_PAUSE {
            return yield_now().await;
        }
        self.io.before(due, self.rate_changed.until(|| self.paid_until.get() < due)).await;
    }
}
