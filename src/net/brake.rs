//! A limit on how often something happens.

use std::cell::Cell;
use std::fmt;
use std::time::{Duration, Instant};

/// So many at once, and then one in each interval.
#[derive(Clone, Copy)]
pub struct Pace {
    pub burst: u32,
    pub interval: Duration,
}

/// When all that has happened will have been paid for.
#[derive(Clone, Copy, Default)]
pub struct Brake(Option<Instant>);

impl Brake {
    pub const RELEASED: Self = Self(None);

    pub fn allows(self, pace: Pace, now: Instant) -> bool {
        self.0.is_none_or(|paid| paid <= now + pace.interval * (pace.burst - 1))
    }

    pub fn charge(&mut self, pace: Pace, now: Instant) {
        self.0 = Some(self.0.map_or(now, |paid| paid.max(now)) + pace.interval);
    }
}

/// A limit on log lines of one kind.
pub struct Allowance {
    subject: &'static str,
    pace: Pace,
    brake: Cell<Brake>,
    left_out: Cell<u64>,
}

impl Allowance {
    pub const fn new(subject: &'static str, pace: Pace) -> Self {
        Self { subject, pace, brake: Cell::new(Brake::RELEASED), left_out: Cell::new(0) }
    }

    /// Whether there may be another line. Tells `note` where a gap begins, and how long it was.
    pub fn take(&self, note: impl Fn(fmt::Arguments<'_>)) -> bool {
        let (now, mut brake, subject) = (Instant::now(), self.brake.get(), self.subject);
        if !brake.allows(self.pace, now) {
            if self.left_out.replace(self.left_out.get() + 1) == 0 {
                note(format_args!("too many {subject}, so some are left out"));
            }
            return false;
        }
        brake.charge(self.pace, now);
        self.brake.set(brake);
        if let count @ 1.. = self.left_out.take() {
            note(format_args!("{count} {subject} were left out"));
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_and_then_one_in_each_interval() {
        let (pace, start) = (Pace { burst: 3, interval: Duration::from_secs(1) }, Instant::now());
        let mut brake = Brake::RELEASED;
        let passed = [0, 0, 0, 0, 999, 1000, 1000, 60_000].map(|millis| {
            let now = start + Duration::from_millis(millis);
            brake.allows(pace, now).then(|| brake.charge(pace, now)).is_some()
        });
        assert_eq!(passed, [true, true, true, false, false, true, false, true]);
    }
}
