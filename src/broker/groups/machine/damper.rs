//! Turns repeated offences into a growing delay.

use std::time::Duration;

use ringmq_io::Moment;

/// Deployments and cooperative assignors cause a few rebalances in a row, in good faith.
const FREE_STRIKES: u32 = 4;
const FIRST_DELAY: Duration = Duration::from_secs(1);
const MAX_DOUBLINGS: u32 = 5;
/// Strikes are forgotten after this long without one.
const MEMORY: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Default)]
pub struct Strikes {
    count: u32,
    last: Moment,
}

impl Strikes {
    fn count(self, now: Moment) -> u32 {
        if now.since(self.last) < MEMORY { self.count } else { 0 }
    }

    pub fn add(&mut self, now: Moment) {
        *self = Self { count: self.count(now).saturating_add(1), last: now };
    }

    /// How long the group must have been stable before the offender may disturb it again.
    pub fn delay(self, now: Moment) -> Option<Duration> {
        let doublings = self.count(now).checked_sub(FREE_STRIKES)?;
        Some(FIRST_DELAY * (1 << doublings.min(MAX_DOUBLINGS)))
    }
}
