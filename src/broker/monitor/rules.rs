//! What the node alerts on. `monitoring/rules.yml` has the same rules for Prometheus.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ringmq_record::NodeId;

use super::alerts::{Subject, Terms};
use super::history::{Sample, ShardSample, fullness};
use super::lag::GroupLag;
use super::partitions::ClusterFigures;
use super::queues::QueueLag;
use super::reading::Reading;
use crate::config::Settings;

/// Rates are averaged over this long, so that one quiet sample does not end an alert.
const SMOOTHING: Duration = Duration::from_secs(60);
/// Longer than an election, and no client can be served meanwhile.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Ratio,
    Seconds,
    Messages,
    Partitions,
    Nodes,
    Directories,
}

impl Unit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ratio => "ratio",
            Self::Seconds => "seconds",
            Self::Messages => "messages",
            Self::Partitions => "partitions",
            Self::Nodes => "nodes",
            Self::Directories => "directories",
        }
    }

    fn show(self, value: f64) -> String {
        const HOUR: f64 = 3600.0;
        match self {
            Self::Ratio => format!("{:.0}%", 100.0 * value),
            Self::Seconds if value >= 48.0 * HOUR => format!("{:.0} days", value / HOUR / 24.0),
            Self::Seconds if value >= 2.0 * HOUR => format!("{:.0} hours", value / HOUR),
            Self::Seconds if value >= 120.0 => format!("{:.0} minutes", value / 60.0),
            Self::Seconds => format!("{} s", (10.0 * value).round() / 10.0),
            _ => format!("{value:.0}"),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            "cluster" => write!(out, "the cluster"),
            "node" => write!(out, "node {}", self.name),
            "memory" => write!(out, "the memory for {}", self.name),
            kind => write!(out, "{kind} {:?}", self.name),
        }
    }
}

/// All that the rules may look at.
pub(super) struct Facts<'a> {
    pub settings: &'a Settings,
    pub node: NodeId,
    pub reading: &'a Reading,
    pub history: &'a VecDeque<Arc<Sample>>,
    pub groups: &'a [GroupLag],
    pub queues: &'a [QueueLag],
    pub transactions: &'a [(String, Duration)],
    pub cluster: Option<&'a ClusterFigures>,
}

impl Facts<'_> {
    /// The mean of the latest samples, over no more than an alert's `patience`.
    fn mean(&self, patience: Duration, value: impl Fn(&Sample) -> f64) -> f64 {
        let wanted = patience.min(SMOOTHING).div_duration_f64(self.settings.metrics_interval);
        let latest = self.history.iter().rev().take((wanted as usize).max(1));
        let count = latest.len().max(1);
        latest.map(|sample| value(sample)).sum::<f64>() / count as f64
    }
}

/// Takes the kind, the name and the value of each subject of a rule.
type Gauge<'a> = &'a mut dyn FnMut(&'static str, &dyn fmt::Display, f64);

pub struct Rule {
    pub name: &'static str,
    pub is_critical: bool,
    pub unit: Unit,
    pub description: &'static str,
    pub advice: &'static str,
    /// Follows the subject. `{value}` and `{threshold}` stand for those.
    phrase: &'static str,
    /// Whether the value must stay above the threshold, and not below it.
    is_floor: bool,
    /// `None` if the rule is off.
    threshold: fn(&Settings) -> Option<f64>,
    pub patience: fn(&Settings) -> Duration,
    measure: fn(&Facts, Gauge),
}

impl Rule {
    pub fn severity(&self) -> &'static str {
        if self.is_critical { "critical" } else { "warning" }
    }

    pub fn terms(&self, settings: &Settings) -> Option<Terms> {
        Some(Terms { threshold: (self.threshold)(settings)?, patience: (self.patience)(settings) })
    }

    pub(super) fn breaches(&self, facts: &Facts, threshold: f64) -> Vec<(Subject, f64)> {
        let mut breaches = Vec::new();
        (self.measure)(facts, &mut |kind, name, value| {
            if if self.is_floor { value < threshold } else { value > threshold } {
                breaches.push((Subject { kind, name: name.to_string() }, value));
            }
        });
        breaches
    }

    pub(super) fn summary(&self, subject: &Subject, value: f64, threshold: f64) -> String {
        let phrase = self.phrase.replace("{value}", &self.unit.show(value));
        format!("{subject} {}", phrase.replace("{threshold}", &self.unit.show(threshold)))
    }
}

fn ratio(percent: Option<u32>) -> Option<f64> {
    percent.map(|percent| f64::from(percent) / 100.0)
}

fn seconds(time: Option<Duration>) -> Option<f64> {
    time.map(|time| time.as_secs_f64())
}

fn write_load(facts: &Facts) -> f64 {
    let settings = facts.settings;
    let share = |capacity: Option<f64>, rate: fn(&ShardSample) -> f64| {
        let total = |sample: &Sample| sample.shards.iter().map(rate).sum::<f64>();
        capacity.map_or(0.0, |capacity| facts.mean(settings.alerts_for, total) / capacity)
    };
    let bytes = settings.alerts_write_capacity_bytes_per_second.map(|it| it as f64);
    let messages = settings.alerts_write_capacity_messages_per_second.map(|it| it as f64);
    share(bytes, |shard| shard.received.bytes).max(share(messages, |it| it.received.messages))
}

/// What most rules have in common.
const WARNING: Rule = Rule {
    name: "",
    is_critical: false,
    unit: Unit::Ratio,
    description: "",
    advice: "",
    phrase: "",
    is_floor: false,
    threshold: |_| Some(0.0),
    patience: |settings| settings.alerts_for,
    measure: |_, _| {},
};

pub const RULES: &[Rule] = &[
    Rule {
        name: "CpuHigh",
        description: "The busiest shard uses much of its core.",
        advice: "If one shard is hot, spread its topics' load over more partitions. If all are, \
                 have producers send larger batches, or add cores or nodes.",
        phrase: "has a shard at {value} of its core, over the limit of {threshold}",
        threshold: |settings| ratio(settings.alerts_cpu_percent),
        patience: |settings| settings.alerts_cpu_for,
        measure: |facts, gauge| {
            let patience = facts.settings.alerts_cpu_for;
            let cpu = |shard: usize| facts.mean(patience, |sample| sample.shards[shard].cpu);
            gauge(
                "node",
                &facts.node,
                (0..facts.reading.shards.len()).map(cpu).fold(0.0, f64::max),
            );
        },
        ..WARNING
    },
    Rule {
        name: "MemoryHigh",
        description: "Memory other than caches fills much of the budget, or of one of its shares.",
        advice: "Raise `--memory` or add nodes before clients are refused, or have fewer of what \
                 fills the share.",
        phrase: "is at {value} of its budget, over the limit of {threshold}",
        threshold: |settings| ratio(settings.alerts_memory_percent),
        measure: |facts, gauge| {
            let Reading { memory, shares, .. } = facts.reading;
            gauge("node", &facts.node, memory.in_use() as f64 / memory.budget.max(1) as f64);
            shares.by_name().iter().for_each(|(name, used)| gauge("memory", name, *used));
        },
        ..WARNING
    },
    Rule {
        name: "DiskFilling",
        is_critical: true,
        description: "The file system of a data directory is nearly full.",
        advice: "Shorten retention, delete topics or add space. Produces are refused at the \
                 watermark.",
        phrase: "is on a disk that is {value} full, over the limit of {threshold}",
        threshold: |settings| ratio(settings.alerts_disk_percent),
        measure: |facts, gauge| {
            for directory in &facts.reading.directories {
                gauge(
                    "directory",
                    &directory.path.display(),
                    directory.space.map_or(0.0, fullness),
                );
            }
        },
        ..WARNING
    },
    Rule {
        name: "DirectoryOffline",
        is_critical: true,
        unit: Unit::Directories,
        description: "The node has started without one of its data directories.",
        advice: "Its log says why. Replace the disk and restart the node.",
        phrase: "is offline",
        measure: |facts, gauge| {
            for directory in &facts.reading.directories {
                gauge("directory", &directory.path.display(), f64::from(!directory.is_online));
            }
        },
        ..WARNING
    },
    Rule {
        name: "WriteRateHigh",
        description: "Producers send much of what the node was stated to be able to take.",
        advice: "Add nodes, or limit producers with quotas.",
        phrase: "takes {value} of its stated write capacity, over the limit of {threshold}",
        threshold: |settings| {
            let is_stated = settings.alerts_write_capacity_bytes_per_second.is_some()
                || settings.alerts_write_capacity_messages_per_second.is_some();
            ratio(settings.alerts_write_percent).filter(|_| is_stated)
        },
        measure: |facts, gauge| gauge("node", &facts.node, write_load(facts)),
        ..WARNING
    },
    Rule {
        name: "ConsumerBehindInTime",
        unit: Unit::Seconds,
        description: "The oldest message that a group or a queue has not handed on is old.",
        advice: "`ringmq group describe` shows which partitions lag and who reads them. Restart or \
                 add consumers, or delete the group if it is no longer used. For a queue, see \
                 `ringmq queue describe`.",
        phrase: "is {value} behind, over the limit of {threshold}",
        threshold: |settings| seconds(settings.alerts_lag),
        measure: |facts, gauge| {
            facts.groups.iter().for_each(|lag| gauge("group", &lag.group, lag.time.as_secs_f64()));
            facts.queues.iter().for_each(|lag| gauge(lag.kind, &lag.name, lag.time.as_secs_f64()));
        },
        ..WARNING
    },
    Rule {
        name: "ConsumerBehindInMessages",
        unit: Unit::Messages,
        description: "A group or a queue has many messages waiting.",
        advice: "`ringmq group describe` shows which partitions lag and who reads them. Add \
                 consumers, up to one for each partition, or skip ahead with `ringmq group reset`. \
                 For a queue, see `ringmq queue describe`.",
        phrase: "is {value} messages behind, over the limit of {threshold}",
        threshold: |settings| settings.alerts_lag_messages.map(|messages| messages as f64),
        measure: |facts, gauge| {
            facts.groups.iter().for_each(|lag| gauge("group", &lag.group, lag.messages as f64));
            facts
                .queues
                .iter()
                .for_each(|lag| gauge(lag.kind, &lag.name, lag.backlog.ready as f64));
        },
        ..WARNING
    },
    Rule {
        name: "TransactionStuck",
        unit: Unit::Seconds,
        description: "A Kafka transaction has long held back the readers of its partitions.",
        advice: "`ringmq transaction list` shows what it holds back. Mend its producer, or end it \
                 with `ringmq transaction abort`.",
        phrase: "has held readers back for {value}, over the limit of {threshold}",
        threshold: |settings| seconds(settings.alerts_transaction),
        measure: |facts, gauge| {
            facts
                .transactions
                .iter()
                .for_each(|(id, age)| gauge("transaction", id, age.as_secs_f64()));
        },
        ..WARNING
    },
    Rule {
        name: "PartitionsLeaderless",
        is_critical: true,
        unit: Unit::Partitions,
        description: "Partitions have no leader, and can be neither written nor read.",
        advice: "`ringmq cluster status` names them. Start the nodes that are down; if they are \
                 gone for good, see `ringmq cluster recover --help`.",
        phrase: "has partitions without a leader: {value}",
        patience: |settings| settings.alerts_for.min(OUTAGE_PATIENCE),
        measure: |facts, gauge| {
            gauge("cluster", &"", facts.cluster.map_or(0, |it| it.leaderless) as f64);
        },
        ..WARNING
    },
    Rule {
        name: "PartitionsUnderReplicated",
        unit: Unit::Partitions,
        description: "Partitions have fewer replicas in sync than they should have.",
        advice: "`ringmq cluster status` names them. Start the nodes that are down, or look for a \
                 slow disk or link.",
        phrase: "has partitions that are short of replicas: {value}",
        measure: |facts, gauge| {
            gauge("cluster", &"", facts.cluster.map_or(0, |it| it.under_replicated) as f64);
        },
        ..WARNING
    },
    Rule {
        name: "NodeDown",
        is_critical: true,
        unit: Unit::Nodes,
        description: "A node of the cluster does not answer.",
        advice: "Start it, or if it is gone for good, `ringmq cluster remove` it.",
        phrase: "is down",
        measure: |facts, gauge| {
            let nodes = facts.cluster.iter().flat_map(|cluster| &cluster.nodes);
            nodes.for_each(|(node, is_up)| gauge("node", node, f64::from(!*is_up)));
        },
        ..WARNING
    },
    Rule {
        name: "CertificateExpiring",
        unit: Unit::Seconds,
        description: "One of the node's certificates expires soon.",
        advice: "Replace its files. The node loads them without a restart.",
        phrase: "has a certificate with {value} left, under the limit of {threshold}",
        is_floor: true,
        threshold: |settings| seconds(settings.alerts_certificate),
        measure: |facts, gauge| {
            if let Some(expiry) = facts.reading.certificate_expiry {
                gauge("node", &facts.node, expiry.since(facts.reading.time).as_secs_f64());
            }
        },
        ..WARNING
    },
];

#[cfg(test)]
mod tests {
    use super::super::reading::{Load, MemoryUse};
    use super::*;

    fn summaries(name: &str, reading: &Reading, cpus: &[[f64; 2]]) -> Vec<String> {
        let sample = |cpus: &[f64; 2]| {
            let shards = cpus.map(|cpu| ShardSample { cpu, ..ShardSample::default() }).into();
            Arc::new(Sample { shards, ..Sample::default() })
        };
        let (settings, history) = (&Settings::default(), &cpus.iter().map(sample).collect());
        let facts = Facts {
            settings,
            node: NodeId(1),
            reading,
            history,
            groups: &[],
            queues: &[],
            transactions: &[],
            cluster: None,
        };
        let rule = RULES.iter().find(|rule| rule.name == name).unwrap();
        let threshold = rule.terms(settings).unwrap().threshold;
        let breaches = rule.breaches(&facts, threshold);
        breaches.iter().map(|(subject, value)| rule.summary(subject, *value, threshold)).collect()
    }

    #[test]
    fn one_hot_shard_counts_and_one_quiet_sample_does_not() {
        let reading = Reading { shards: vec![Load::default(); 2], ..Reading::default() };
        let mut cpus = vec![[0.0, 0.9]; 40];
        cpus.push([0.0, 0.0]);
        assert_eq!(
            summaries("CpuHigh", &reading, &cpus),
            ["node 1 has a shard at 87% of its core, over the limit of 70%"]
        );
        assert!(summaries("CpuHigh", &reading, &[[0.9, 0.1], [0.1, 0.9]]).is_empty());
    }

    #[test]
    fn a_budget_that_is_full_of_cache_is_no_cause_for_alarm() {
        let with_cache = |cache| {
            let memory = MemoryUse { resident: 100, cache, budget: 100 };
            summaries("MemoryHigh", &Reading { memory, ..Reading::default() }, &[])
        };
        assert!(with_cache(50).is_empty());
        assert_eq!(with_cache(15), ["node 1 is at 85% of its budget, over the limit of 80%"]);
    }
}
