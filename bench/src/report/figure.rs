//! The numbers by which runs are compared.

use serde::Serialize;

use crate::result::Run;
use crate::units;
use crate::workload::Workload;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Figure {
    /// Records a second.
    Throughput,
    /// Bytes a second.
    Bandwidth,
    /// Seconds of the broker's CPU for each record.
    Cpu,
    /// The share of a core that the broker uses with nothing to do.
    Idle,
    P50,
    P99,
    P999,
    /// Seconds.
    Time,
    /// Bytes of anonymous memory.
    Memory,
}

impl Figure {
    /// Those that say something about `run`, the chief one first.
    pub fn of(run: &Run) -> &'static [Self] {
        match run.workload {
            Workload::Start => &[Self::Time, Self::Memory],
            Workload::Create => &[Self::Time],
            Workload::IdleGroups => &[Self::Idle, Self::Memory],
            Workload::Query => &[Self::P99, Self::P50, Self::Memory],
            Workload::Backlog => &[Self::Bandwidth, Self::Cpu],
            Workload::Drain => &[Self::Bandwidth, Self::P99],
            Workload::SparseBacklog | Workload::SettledBacklog => &[Self::Time],
            Workload::Retention => &[Self::Throughput, Self::P99],
            Workload::DeepQueue => &[Self::Throughput, Self::Cpu, Self::Memory],
            _ if run.shape.rate.is_some() => &[Self::P99, Self::P50, Self::P999, Self::Cpu],
            _ => &[Self::Throughput, Self::Cpu],
        }
    }

    pub fn value(self, run: &Run) -> Option<f64> {
        let figures = &run.figures;
        let latency = figures.latencies.first();
        let value = match self {
            Self::Throughput => figures.records as f64 / figures.seconds,
            Self::Bandwidth => figures.bytes as f64 / figures.seconds,
            Self::Cpu => figures.broker_cpu_seconds? / figures.records as f64,
            Self::Idle if run.workload != Workload::IdleGroups => return None,
            Self::Idle => figures.broker_cpu_seconds? / figures.seconds,
            Self::P50 => latency?.p50_us / 1e6,
            Self::P99 => latency?.p99_us / 1e6,
            Self::P999 => latency?.p999_us / 1e6,
            Self::Time => figures.seconds,
            Self::Memory => figures.broker_memory_bytes? as f64,
        };
        (value.is_finite() && value > 0.0).then_some(value)
    }

    /// How many times better `ours` is than `theirs`.
    pub fn advantage(self, ours: f64, theirs: f64) -> f64 {
        if self.more_is_better() { ours / theirs } else { theirs / ours }
    }

    /// The advantage of a value that is worse than another by `share` of that.
    pub fn slack(self, share: f64) -> f64 {
        if self.more_is_better() { 1.0 - share } else { 1.0 / (1.0 + share) }
    }

    fn more_is_better(self) -> bool {
        matches!(self, Self::Throughput | Self::Bandwidth)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Throughput => "throughput",
            Self::Bandwidth => "bandwidth",
            Self::Cpu => "CPU a record",
            Self::Idle => "idle CPU",
            Self::P50 => "p50 latency",
            Self::P99 => "p99 latency",
            Self::P999 => "p99.9 latency",
            Self::Time => "time",
            Self::Memory => "memory",
        }
    }

    pub fn format(self, value: f64) -> String {
        match self {
            Self::Throughput => format!("{}/s", units::number(value)),
            Self::Bandwidth => format!("{}/s", units::bytes(value)),
            Self::Idle => format!("{}% of a core", units::number(100.0 * value)),
            Self::Memory => units::memory(value),
            Self::Cpu | Self::P50 | Self::P99 | Self::P999 | Self::Time => units::seconds(value),
        }
    }
}
