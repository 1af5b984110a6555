//! Counts and times what happens in the measured part of a run, and shows its progress.

use std::collections::BTreeMap;
use std::io::{IsTerminal, stderr};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Serializer, V2Serializer};

use crate::process::{Process, total};
use crate::result::{Figures, Interval, Latency, Span};
use crate::units;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(250);
const MAX_INTERVALS: u32 = 1200;
const LONGEST_LATENCY_NANOS: u64 = 3_600_000_000_000;
const CURVE_POINTS_PER_NINE: u32 = 16;

#[derive(Default)]
pub struct Measurement {
    pub figures: Figures,
    pub started: Option<SystemTime>,
    pub histograms: Vec<IntervalHistogram>,
}

/// One interval's latencies in nanoseconds. Compressing them waits until the run is over.
pub struct IntervalHistogram {
    pub span: Span,
    pub interval: Interval,
    pub encoded: Vec<u8>,
}

/// What the broker and the generator use between `start` and `stop`.
pub struct Usage {
    started: SystemTime,
    broker: Vec<Process>,
    generator: Process,
    /// Readings at the start until stopped, and differences after.
    broker_cpu: Option<Duration>,
    generator_cpu: Duration,
    broker_memory: Option<u64>,
    stopped: bool,
}

impl Usage {
    pub fn start(broker: &[Process], generator: Process) -> Result<Self> {
        Ok(Self {
            started: SystemTime::now(),
            broker: broker.to_vec(),
            generator,
            broker_cpu: total(broker, Process::cpu_time)?,
            generator_cpu: generator.cpu_time()?,
            broker_memory: None,
            stopped: false,
        })
    }

    pub fn stop(&mut self) -> Result<()> {
        self.sample_memory()?;
        if !std::mem::replace(&mut self.stopped, true) {
            self.generator_cpu = self.generator.cpu_time()?.saturating_sub(self.generator_cpu);
            let readings = total(&self.broker, Process::cpu_time)?.zip(self.broker_cpu);
            self.broker_cpu = readings.map(|(now, before)| now.saturating_sub(before));
        }
        Ok(())
    }

    fn sample_memory(&mut self) -> Result<()> {
        if !self.stopped {
            let now = total(&self.broker, Process::anonymous_memory)?;
            self.broker_memory = self.broker_memory.max(now);
        }
        Ok(())
    }
}

struct Series {
    interval: Histogram<u64>,
    whole: Histogram<u64>,
}

/// The caller supplies the time, on any clock.
pub struct Meter {
    /// What the progress line calls this phase, if there is one.
    activity: Option<&'static str>,
    origin: Duration,
    step: Duration,
    next_close: Duration,
    usage: Usage,
    current: Interval,
    intervals: Vec<Interval>,
    series: BTreeMap<Span, Series>,
    histograms: Vec<IntervalHistogram>,
}

impl Meter {
    /// Starts measuring at `now`. The `expected` length only chooses that of the intervals.
    pub fn start(
        activity: &'static str,
        now: Duration,
        expected: Duration,
        broker: &[Process],
    ) -> Result<Self> {
        let mut meter = Self::replay(expected, Usage::start(broker, Process::current())?);
        meter.activity = stderr().is_terminal().then_some(activity);
        meter.origin = now;
        Ok(meter)
    }

    /// For events that happened while `usage` was taken, timed from its start.
    pub fn replay(expected: Duration, usage: Usage) -> Self {
        let step = SHORTEST_INTERVAL.max(expected / MAX_INTERVALS);
        Self {
            activity: None,
            origin: Duration::ZERO,
            step,
            next_close: step,
            usage,
            current: Interval::default(),
            intervals: Vec::new(),
            series: BTreeMap::new(),
            histograms: Vec::new(),
        }
    }

    pub fn count(&mut self, records: u64, bytes: u64) {
        self.current.records += records;
        self.current.bytes += bytes;
    }

    pub fn time(&mut self, span: Span, latency: Duration, count: u64) {
        let series = self.series.entry(span).or_insert_with(|| {
            let empty = Histogram::new_with_bounds(64, LONGEST_LATENCY_NANOS, 3)
                .expect("the bounds are valid");
            Series { interval: empty.clone(), whole: empty }
        });
        series.interval.saturating_record_n(latency.as_nanos() as u64, count);
    }

    /// Closes the intervals that ended before `now`.
    pub fn advance(&mut self, now: Duration) -> Result<()> {
        while now.saturating_sub(self.origin) > self.next_close {
            self.close_interval(self.next_close)?;
            self.next_close += self.step;
            self.usage.sample_memory()?;
            self.show_progress();
        }
        Ok(())
    }

    pub fn finish(mut self, now: Duration) -> Result<Measurement> {
        self.usage.stop()?;
        let elapsed = now.saturating_sub(self.origin);
        self.close_interval(elapsed)?;
        let figures = Figures {
            seconds: elapsed.as_secs_f64(),
            records: self.intervals.iter().map(|interval| interval.records).sum(),
            bytes: self.intervals.iter().map(|interval| interval.bytes).sum(),
            broker_cpu_seconds: self.usage.broker_cpu.map(|time| time.as_secs_f64()),
            broker_memory_bytes: self.usage.broker_memory,
            generator_cpu_seconds: Some(self.usage.generator_cpu.as_secs_f64()),
            latencies: self.series.iter().map(|(&span, s)| summarise(span, &s.whole)).collect(),
            intervals: std::mem::take(&mut self.intervals),
        };
        let histograms = std::mem::take(&mut self.histograms);
        Ok(Measurement { figures, started: Some(self.usage.started), histograms })
    }

    fn close_interval(&mut self, end: Duration) -> Result<()> {
        let next = Interval { start_seconds: end.as_secs_f64(), ..Interval::default() };
        let mut interval = std::mem::replace(&mut self.current, next);
        interval.seconds = next.start_seconds - interval.start_seconds;
        self.intervals.push(interval);
        for (&span, series) in &mut self.series {
            let mut encoded = Vec::new();
            V2Serializer::new().serialize(&series.interval, &mut encoded)?;
            self.histograms.push(IntervalHistogram { span, interval, encoded });
            series.whole.add(&series.interval)?;
            series.interval.reset();
        }
        Ok(())
    }

    fn show_progress(&self) {
        let (Some(activity), Some(last)) = (self.activity, self.intervals.last()) else { return };
        let p99 = self.series.values().next().map_or(0, |s| s.whole.value_at_quantile(0.99));
        let line = format!(
            "\r{activity} {:5.1} s  {:>9} records/s  {:>8}/s  p99 {}\x1b[K",
            self.current.start_seconds,
            units::number(last.records as f64 / last.seconds),
            units::bytes(last.bytes as f64 / last.seconds),
            units::seconds(p99 as f64 / 1e9),
        );
        eprint!("{line}");
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if self.activity.is_some() {
            eprint!("\r\x1b[K");
        }
    }
}

fn summarise(span: Span, histogram: &Histogram<u64>) -> Latency {
    let at = |quantile: f64| histogram.value_at_quantile(quantile) as f64 / 1e3;
    // A thousand samples say nothing beyond the 99.9th percentile.
    let points = histogram.len().max(10).ilog10() * CURVE_POINTS_PER_NINE;
    let nines = (1..=points).map(|point| f64::from(point) / f64::from(CURVE_POINTS_PER_NINE));
    Latency {
        span,
        count: histogram.len(),
        p50_us: at(0.5),
        p90_us: at(0.9),
        p99_us: at(0.99),
        p999_us: at(0.999),
        p9999_us: at(0.9999),
        max_us: at(1.0),
        curve: nines.map(|nines| (nines, at(1.0 - 10f64.powf(-nines)))).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_shows_in_intervals_and_percentiles() {
        let ms = Duration::from_millis;
        let mut meter = Meter::replay(ms(1000), Usage::start(&[], Process::current()).unwrap());
        for (at, latency, count) in [(100, 1, 980), (900, 800, 20)] {
            meter.advance(ms(at)).unwrap();
            meter.count(count, count * 10);
            meter.time(Span::Acknowledge, ms(latency), count);
        }
        let figures = meter.finish(ms(900)).unwrap().figures;
        assert_eq!((figures.records, figures.bytes, figures.seconds), (1000, 10_000, 0.9));
        let records: Vec<u64> = figures.intervals.iter().map(|i| i.records).collect();
        assert_eq!(records, [980, 0, 0, 20]);
        let latency = &figures.latencies[0];
        assert!((1000.0..1002.0).contains(&latency.p90_us), "{latency:?}");
        assert!((800e3..801e3).contains(&latency.p99_us), "{latency:?}");
        assert_eq!(latency.curve.last().unwrap().0, 3.0);
    }
}
