//! The machine's limit on a figure, from the probes that ran beside the broker.

use serde::Serialize;

use super::figure::Figure;
use super::median;
use crate::result::Run;
use crate::workload::Workload;

/// How near to a limit counts as at it.
const MARGIN: f64 = 0.1;

#[derive(Clone, Debug, Serialize)]
pub struct Limit {
    /// The label of the probe.
    pub probe: String,
    pub value: f64,
    /// The broker's rate as a share of the probe's, or the probe's latency of the broker's.
    pub reached: f64,
}

impl Limit {
    /// The medians of each probe that bounds the figure, with the broker's `ours` held against them.
    pub fn all(probes: &[Run], workload: Workload, figure: Figure, ours: f64) -> Vec<Self> {
        use Figure::{Bandwidth, P50, P99, P999, Throughput};
        if !matches!(figure, Throughput | Bandwidth | P50 | P99 | P999) {
            return Vec::new();
        }
        let mut runs: Vec<&Run> = probes.iter().filter(|run| run.workload == workload).collect();
        runs.sort_by_key(|&run| &run.label);
        let limits = runs.chunk_by(|a, b| a.label == b.label).filter_map(|repeats| {
            let value = median(repeats.iter().filter_map(|run| figure.value(run)).collect())?;
            let probe = repeats[0].label.clone();
            Some(Self { probe, value, reached: figure.advantage(ours, value) })
        });
        limits.collect()
    }

    /// The tightest of `limits` that the broker did not outdo.
    pub fn binding(limits: &[Self]) -> Option<&Self> {
        let standing = limits.iter().filter(|limit| !limit.is_outdone());
        standing.max_by(|a, b| a.reached.total_cmp(&b.reached))
    }

    /// A probe that a broker beats by more than the margin was too weak to show any limit.
    pub fn is_outdone(&self) -> bool {
        self.reached > 1.0 + MARGIN
    }

    pub fn is_reached(&self, figure: Figure) -> bool {
        self.reached >= figure.slack(MARGIN)
    }
}
