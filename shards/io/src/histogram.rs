//! Counts of durations, in fixed buckets from 10 µs to 80 s.

use std::time::Duration;

/// The upper bounds within one power of ten, in tenths.
const STEPS: [u64; 9] = [10, 15, 20, 25, 30, 40, 50, 60, 80];
const DECADES: usize = 7;

const BOUNDS_NANOS: [u64; STEPS.len() * DECADES] = {
    let (mut bounds, mut at) = ([0; STEPS.len() * DECADES], 0);
    while at < bounds.len() {
        bounds[at] = 1000 * STEPS[at % STEPS.len()] * 10u64.pow((at / STEPS.len()) as u32);
        at += 1;
    }
    bounds
};

/// Recording allocates nothing, and two histograms can be added and subtracted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Histogram {
    /// The last is for what is above every bound.
    counts: [u64; BOUNDS_NANOS.len() + 1],
    sum: Duration,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { counts: [0; _], sum: Duration::ZERO }
    }
}

impl Histogram {
    pub fn record(&mut self, duration: Duration) {
        let nanos = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        self.counts[BOUNDS_NANOS.partition_point(|bound| *bound < nanos)] += 1;
        self.sum = self.sum.saturating_add(duration);
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn sum(&self) -> Duration {
        self.sum
    }

    /// Each bound, with the number of durations up to it.
    pub fn cumulative(&self) -> impl Iterator<Item = (Duration, u64)> {
        BOUNDS_NANOS.iter().zip(&self.counts).scan(0, |below, (bound, count)| {
            *below += count;
            Some((Duration::from_nanos(*bound), *below))
        })
    }

    pub fn add(&mut self, other: &Self) {
        self.counts.iter_mut().zip(&other.counts).for_each(|(own, other)| *own += other);
        self.sum = self.sum.saturating_add(other.sum);
    }

    /// What was recorded after this histogram was `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            counts: std::array::from_fn(|at| self.counts[at].saturating_sub(earlier.counts[at])),
            sum: self.sum.saturating_sub(earlier.sum),
        }
    }

    /// The duration that a `share` of all stay within, interpolated in its bucket. `None` if empty.
    pub fn quantile(&self, share: f64) -> Option<Duration> {
        let count = Some(self.count()).filter(|count| *count > 0)?;
        let (rank, mut previous) = (share * count as f64, (Duration::ZERO, 0));
        for (bound, within) in self.cumulative() {
            let (floor, below) = std::mem::replace(&mut previous, (bound, within));
            if within > below && within as f64 >= rank {
                let part = (rank - below as f64).max(0.0) / (within - below) as f64;
                return Some(floor + (bound - floor).mul_f64(part));
            }
        }
        Some(previous.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_micros(durations: impl IntoIterator<Item = u64>) -> Histogram {
        let mut histogram = Histogram::default();
        durations.into_iter().for_each(|micros| histogram.record(Duration::from_micros(micros)));
        histogram
    }

    #[test]
    fn a_bound_is_inclusive_and_nothing_is_too_long() {
        let histogram = of_micros([0, 1000, 1001, u64::MAX]);
        let within = |micros| histogram.cumulative().find(|it| it.0.as_micros() == micros);
        assert_eq!([10, 1000, 1500, 80_000_000].map(|it| within(it).unwrap().1), [1, 2, 3, 3]);
        assert_eq!(histogram.count(), 4);
        assert_eq!(histogram.quantile(1.0), Some(Duration::from_secs(80)));
    }

    #[test]
    fn quantiles_of_an_interval_leave_out_what_came_before() {
        let (before, interval) = (of_micros([5_000_000; 50]), of_micros(1..=10_000));
        let mut after = before.clone();
        after.add(&interval);
        assert_eq!(after.since(&before), interval);
        let micros = |share| interval.quantile(share).unwrap().as_micros();
        assert!(micros(0.5).abs_diff(5000) <= 1 && micros(0.99).abs_diff(9900) <= 1);
        assert_eq!(before.since(&before).quantile(0.5), None);
    }
}
