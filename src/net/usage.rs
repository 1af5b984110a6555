//! What a user has used of a node, over all connections and shards.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use ringmq_io::Moment;

/// A user that has been quiet may use this long's worth of its rate at once.
const BURST: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Produce,
    Fetch,
}

/// A token bucket in one number, so that shards can share it without a lock.
#[derive(Default)]
pub struct Bucket {
    /// When it is full again, in nanoseconds of [`shared_now`].
    full_at: AtomicU64,
    /// The rate at which that was worked out.
    rate: AtomicU64,
}

/// Shards' own clocks cannot be compared.
fn shared_now() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Bucket {
    /// Takes `bytes`, and says how long the user must wait to be within `rate` again.
    pub fn take(&self, bytes: usize, rate: u64) -> Duration {
        self.take_at(shared_now(), bytes, rate)
    }

    fn take_at(&self, now: Duration, bytes: usize, rate: u64) -> Duration {
        // What is owed at an old rate must not outlast a raise.
        if self.rate.load(Relaxed) != rate && self.rate.swap(rate, Relaxed) != rate {
            self.full_at.store(0, Relaxed);
        }
        let cost = nanos(Duration::from_secs_f64(bytes as f64 / rate.max(1) as f64));
        let later = |full_at: u64| full_at.max(nanos(now)).saturating_add(cost);
        let full_at = later(self.full_at.update(Relaxed, Relaxed, later));
        Duration::from_nanos(full_at).saturating_sub(now + BURST)
    }
}

/// One user's. Each of its connections holds a reference.
#[derive(Default)]
pub struct Account([Bucket; 2]);

impl Account {
    pub fn bucket(&self, flow: Flow) -> &Bucket {
        &self.0[flow as usize]
    }

    /// Whether a new account would be more generous.
    pub fn is_in_use(&self) -> bool {
        self.0.iter().any(|bucket| bucket.full_at.load(Relaxed) > nanos(shared_now()))
    }
}

/// Whom a connection counts against.
pub struct Enrolment {
    /// `None` for all who have not logged in, together.
    pub user: Option<Box<str>>,
    pub account: Arc<Account>,
}

/// Until when a connection is not read, and for which rate.
#[derive(Clone, Copy)]
pub struct Pause {
    pub until: Moment,
    pub flow: Flow,
    pub rate: u64,
}

/// One connection's part in quotas.
#[derive(Default)]
pub struct Usage {
    pub enrolment: RefCell<Option<Enrolment>>,
    pub pause: Cell<Option<Pause>>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_allows_a_burst_and_then_the_rate() {
        let (bucket, second) = (Bucket::default(), Duration::from_secs(1));
        assert_eq!(bucket.take_at(second, 1000, 1000), Duration::ZERO);
        assert_eq!(bucket.take_at(second, 3000, 1000), 3 * second);
        assert_eq!(bucket.take_at(3 * second, 0, 1000), second);
        assert_eq!(bucket.take_at(100 * second, 2000, 1000), second, "idling saves only a burst");
        assert_eq!(
            bucket.take_at(100 * second, 4000, 4000),
            Duration::ZERO,
            "a new rate starts anew"
        );
    }
}
