//! A limit on how often something happens.

use std::time::{Duration, Instant};

/// So many at once, and then one in each interval.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    pub burst: u32,
    pub interval: Duration,
}

/// When all that has happened will have been paid for.
#[derive(Clone, Copy, Default)]
pub(super) struct Brake(Option<Instant>);

impl Brake {
    pub const RELEASED: Self = Self(None);

    pub fn allows(self, pace: Pace, now: Instant) -> bool {
        self.0.is_none_or(|paid| paid <= now + pace.interval * (pace.burst - 1))
    }

    pub fn charge(&mut self, pace: Pace, now: Instant) {
        self.0 = Some(self.0.map_or(now, |paid| paid.max(now)) + pace.interval);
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
