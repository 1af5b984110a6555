//! What a run found. This is the JSON that `--json` prints and `report` reads.

use serde::{Deserialize, Serialize};

use crate::workload::{Shape, Workload};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    /// Names the broker. Runs with one label and workload are repeats.
    pub label: String,
    pub workload: Workload,
    pub description: String,
    pub shape: Shape,
    pub notes: Vec<String>,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Figures {
    pub seconds: f64,
    pub records: u64,
    pub bytes: u64,
    pub broker_cpu_seconds: Option<f64>,
    /// The most anonymous memory seen.
    pub broker_memory_bytes: Option<u64>,
    pub generator_cpu_seconds: Option<f64>,
    /// The one that matters most comes first.
    pub latencies: Vec<Latency>,
    pub intervals: Vec<Interval>,
}

/// What a latency covers, in order of importance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Span {
    EndToEnd,
    Acknowledge,
    Fetch,
    Query,
}

impl Span {
    pub fn name(self) -> &'static str {
        match self {
            Self::EndToEnd => "end-to-end",
            Self::Acknowledge => "acknowledge",
            Self::Fetch => "fetch",
            Self::Query => "query",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Latency {
    pub span: Span,
    pub count: u64,
    pub p50_us: f64,
    pub p90_us: f64,
    pub p99_us: f64,
    pub p999_us: f64,
    pub p9999_us: f64,
    pub max_us: f64,
    /// Pairs of nines (2 is the 99th percentile) and microseconds.
    pub curve: Vec<(f64, f64)>,
}

impl Latency {
    pub const COLUMNS: [&str; 6] = ["p50", "p90", "p99", "p99.9", "p99.99", "max"];

    /// The values of `COLUMNS`, in seconds.
    pub fn row(&self) -> [f64; 6] {
        [self.p50_us, self.p90_us, self.p99_us, self.p999_us, self.p9999_us, self.max_us]
            .map(|micros| micros / 1e6)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    pub start_seconds: f64,
    pub seconds: f64,
    pub records: u64,
    pub bytes: u64,
}
