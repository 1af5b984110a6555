//! Lets small groups grow. Under steady light load the log would otherwise sync back to back, a
//! few entries at a time, and a disk that is kept that busy answers unevenly.

use std::time::Duration;

use ringmq_io::Moment;

/// A group this large is worth a write of its own.
const ENOUGH_BYTES: usize = 48 << 10;
/// Waiting ends once nothing has come for this part of the longest wait.
const PAUSES_PER_WAIT: u32 = 4;

pub(super) struct Linger {
    longest: Duration,
    last_write: Moment,
    last_arrival: Moment,
    /// Whether entries came while others were pending: for the last group, and for this one. A lone
    /// producer that waits for each answer never does that, and is never delayed.
    overlapped: [bool; 2],
    /// Whether entries were still coming when the last group had waited its longest.
    is_steady: bool,
}

impl Linger {
    pub fn new(longest: Duration) -> Self {
        let start = Moment::default();
        let overlapped = [false; 2];
        Self { longest, last_write: start, last_arrival: start, overlapped, is_steady: false }
    }

    pub fn arrived(&mut self, now: Moment, behind_others: bool) {
        self.last_arrival = now;
        self.overlapped[1] |= behind_others;
    }

    pub fn wrote(&mut self, now: Moment) {
        self.is_steady = self.last_write + self.longest <= now && now < self.pause_ends();
        (self.last_write, self.overlapped) = (now, [self.overlapped[1], false]);
    }

    fn pause_ends(&self) -> Moment {
        self.last_arrival + self.longest / PAUSES_PER_WAIT
    }

    /// Whether this group is likely to wait its longest too, so that it does not matter just when
    /// each entry comes.
    pub fn is_steady(&self) -> bool {
        self.is_steady
    }

    /// Until when `queued_bytes` wait for company, if they do.
    pub fn deadline(&self, queued_bytes: usize, now: Moment) -> Option<Moment> {
        let deadline = self.pause_ends().min(self.last_write + self.longest);
        let is_small = (1..ENOUGH_BYTES).contains(&queued_bytes);
        (is_small && self.overlapped.contains(&true) && now < deadline).then_some(deadline)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(microseconds: u64) -> Moment {
        Moment(Duration::from_micros(microseconds))
    }

    #[test]
    fn a_lone_producer_never_waits() {
        let mut linger = Linger::new(Duration::from_millis(1));
        for now in (0..10).map(|round| at(300 * round)) {
            linger.arrived(now, false);
            assert_eq!(linger.deadline(100, now), None);
            linger.wrote(now);
        }
    }

    #[test]
    fn a_small_group_waits_while_entries_keep_coming_but_not_for_ever() {
        let mut linger = Linger::new(Duration::from_millis(1));
        linger.arrived(at(100), true);
        assert_eq!(linger.deadline(100, at(100)), Some(at(350)));
        assert_eq!(linger.deadline(ENOUGH_BYTES, at(100)), None);
        linger.arrived(at(900), true);
        assert_eq!(linger.deadline(100, at(900)), Some(at(1000)));
        assert_eq!(linger.deadline(100, at(1000)), None);
    }

    #[test]
    fn only_a_stream_that_outlasts_the_wait_is_steady() {
        let mut linger = Linger::new(Duration::from_millis(1));
        for (arrival, write, is_steady) in
            [(900, 1000, true), (1400, 1650, false), (2400, 2700, false)]
        {
            linger.arrived(at(arrival), true);
            linger.wrote(at(write));
            assert_eq!(linger.is_steady(), is_steady, "at {write}");
        }
    }
}
