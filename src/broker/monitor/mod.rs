//! The node watches itself: every shard counts, and the first samples the counts, surveys partitions
//! and groups, and raises alerts. `docs/monitoring.md` says what each figure means.

mod alerts;
mod history;
mod lag;
mod meters;
mod partitions;
mod queues;
mod reading;
mod refusals;
mod rules;
mod topics;
mod transactions;

use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::fs::File;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use ringmq_record::{NodeId, Timestamp};
use rkyv::{Archive, Deserialize, Serialize};

use self::alerts::{Alarm, Change};
pub use self::history::{MAX_SAMPLES, Percentiles, Sample, ShardSample};
pub use self::lag::GroupLag;
pub(super) use self::meters::Meters;
pub use self::meters::{FrontEnd, RequestKind, Volume};
pub use self::partitions::{ClusterFigures, Replicas};
pub use self::queues::QueueLag;
pub use self::reading::{Load, Reading, cpu_time};
pub use self::refusals::{REFUSALS, REFUSED_LOGINS};
use self::rules::Facts;
pub use self::rules::{RULES, Rule};
pub use self::topics::TopicFigures;
use self::topics::Topics;
pub use self::transactions::OpenTransactions;
use super::Broker;
use crate::config::Settings;
use crate::net::ShardId;

const MONITOR_SHARD: ShardId = ShardId(0);
/// A survey rests this long for each replica or offset, which is some hundred times what one takes.
const REST_PER_ITEM: Duration = Duration::from_micros(200);
const LONGEST_REST: Duration = Duration::from_secs(60);

/// What the monitor is told of the process, which the broker does not know.
pub struct Surroundings {
    /// Of one shard.
    max_connections: usize,
    certificate_expiry: Box<dyn Fn() -> Option<Timestamp>>,
    memory_budget: usize,
    /// Kept open, so that it can be read when descriptors have run out.
    memory_status: Option<File>,
    started: Timestamp,
}

/// Only that of the first shard is used.
pub(super) struct Monitor {
    surroundings: OnceCell<Surroundings>,
    /// What the next sample starts from.
    last: RefCell<Reading>,
    history: RefCell<VecDeque<Arc<Sample>>>,
    topics: RefCell<Topics>,
    /// One for each shard.
    replicas: RefCell<Vec<Replicas>>,
    groups: RefCell<Arc<Vec<GroupLag>>>,
    queues: RefCell<Arc<Vec<QueueLag>>>,
    transactions: RefCell<Arc<OpenTransactions>>,
    cluster: RefCell<Option<Arc<ClusterFigures>>>,
    /// One for each of [`RULES`].
    alarms: RefCell<Vec<Alarm>>,
}

impl Monitor {
    pub fn new(settings: &Settings) -> Self {
        let (surroundings, last, history, replicas, groups, queues, transactions, cluster) =
            Default::default();
        let topics = Topics::new(settings.metrics_max_topics as usize).into();
        let alarms = RefCell::new(RULES.iter().map(|_| Alarm::default()).collect());
        Self {
            surroundings,
            last,
            history,
            topics,
            replicas,
            groups,
            queues,
            transactions,
            cluster,
            alarms,
        }
    }

    fn started(&self) -> Timestamp {
        self.surroundings.get().map(|it| it.started).unwrap_or_default()
    }
}

/// All that a node has to tell. Counts are of this moment, and the surveys' findings are their last.
pub struct Metrics {
    pub cluster_id: String,
    pub node: NodeId,
    pub started: Timestamp,
    pub reading: Reading,
    pub replicas: Vec<Replicas>,
    /// The sum of the topics without figures of their own has no name.
    pub topics: Vec<(Option<Arc<str>>, TopicFigures)>,
    pub groups: Arc<Vec<GroupLag>>,
    pub queues: Arc<Vec<QueueLag>>,
    pub transactions: Arc<OpenTransactions>,
    /// On the one node that reports them.
    pub cluster: Option<Arc<ClusterFigures>>,
    /// How many alerts are pending and firing, for each of [`RULES`].
    pub alerts: Vec<(usize, usize)>,
}

/// An alert in words, so that a node of another version can show it without knowing its rule.
#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub struct RaisedAlert {
    pub name: String,
    pub is_firing: bool,
    pub severity: String,
    pub subject_kind: String,
    pub subject: String,
    pub since: Timestamp,
    pub value: f64,
    pub threshold: f64,
    pub unit: String,
    pub summary: String,
    pub advice: String,
}

#[derive(Clone, Debug, Default, Archive, Serialize, Deserialize)]
pub struct RaisedAlerts {
    pub alerts: Vec<RaisedAlert>,
    pub omitted: u64,
}

impl Broker {
    /// Call it on the first shard, once the node has entered its cluster.
    pub fn start_monitor(
        &self,
        max_connections: usize,
        certificate_expiry: impl Fn() -> Option<Timestamp> + 'static,
    ) {
        assert_eq!(self.0.router.here(), MONITOR_SHARD);
        self.0.monitor.surroundings.get_or_init(|| Surroundings {
            max_connections,
            certificate_expiry: Box::new(certificate_expiry),
            memory_budget: self.settings().memory_budget(),
            memory_status: File::open("/proc/self/statm").ok(),
            started: self.now().before(self.io().now().0),
        });
        self.io().spawn(self.clone().sample_forever());
        self.io().spawn(self.clone().survey_replicas_forever());
        self.io().spawn(self.clone().survey_groups_forever());
        self.io().spawn(self.clone().survey_queues_forever());
        self.io().spawn(self.clone().survey_transactions_forever());
        self.io().spawn(self.clone().survey_cluster_forever());
    }

    /// Keeps a survey of this many items to a small part of a core, however many there are.
    async fn rest_after(&self, items: usize) {
        let rest = REST_PER_ITEM.saturating_mul(items.try_into().unwrap_or(u32::MAX));
        self.io().sleep(rest.min(LONGEST_REST).max(self.settings().metrics_interval)).await;
    }

    async fn sample_forever(self) {
        let monitor = &self.0.monitor;
        monitor.last.replace(self.read_node().await);
        loop {
            let due = monitor.last.borrow().moment + self.settings().metrics_interval;
            self.io().sleep_until(due).await;
            monitor.topics.borrow_mut().tidy(&**self.metadata(), due);
            let reading = self.read_node().await;
            let sample = reading.sample(&monitor.last.borrow(), &monitor.replicas.borrow());
            let mut history = monitor.history.borrow_mut();
            if history.len() == MAX_SAMPLES {
                history.pop_front();
            }
            history.push_back(Arc::new(sample));
            self.judge(&reading, &history);
            monitor.last.replace(reading);
        }
    }

    fn judge(&self, reading: &Reading, history: &VecDeque<Arc<Sample>>) {
        let (monitor, settings, node) = (&self.0.monitor, self.settings(), self.node_id());
        let (groups, cluster) = (monitor.groups.borrow(), monitor.cluster.borrow());
        let facts = Facts {
            settings,
            node,
            reading,
            history,
            groups: &groups,
            queues: &monitor.queues.borrow(),
            transactions: &monitor.transactions.borrow().oldest,
            cluster: cluster.as_deref(),
        };
        for (rule, alarm) in RULES.iter().zip(monitor.alarms.borrow_mut().iter_mut()) {
            let Some(terms) = rule.terms(settings) else { continue };
            let (alert, breaches) = (rule.name, rule.breaches(&facts, terms.threshold));
            for change in alarm.observe(breaches, terms.patience, (reading.moment, reading.time)) {
                match change {
                    Change::Fired(subject, value) => {
                        let summary = rule.summary(&subject, value, terms.threshold);
                        tracing::warn!(target: "alerts", alert, "firing: {summary}. {}", rule.advice);
                    }
                    Change::Cleared(subject) => {
                        tracing::info!(target: "alerts", alert, "cleared for {subject}");
                    }
                }
            }
        }
    }

    pub async fn metrics(&self) -> Metrics {
        let gather = async |broker: Broker| {
            let (reading, monitor) = (broker.read_node().await, &broker.0.monitor);
            let count = |alarm: &Alarm| {
                let firing = alarm.alerts.values().filter(|alert| alert.is_firing).count();
                (alarm.alerts.len() - firing, firing)
            };
            Metrics {
                cluster_id: broker.metadata().shown_cluster_id(),
                node: broker.node_id(),
                started: monitor.started(),
                reading,
                replicas: monitor.replicas.borrow().clone(),
                topics: monitor.topics.borrow().list(),
                groups: monitor.groups.borrow().clone(),
                queues: monitor.queues.borrow().clone(),
                transactions: monitor.transactions.borrow().clone(),
                cluster: monitor.cluster.borrow().clone(),
                alerts: monitor.alarms.borrow().iter().map(count).collect(),
            }
        };
        self.begin_on(MONITOR_SHARD, move |broker: &Broker| gather(broker.clone())).await.await
    }

    /// When the node started, and its last `count` samples, oldest first.
    pub async fn history(&self, count: usize) -> (Timestamp, Vec<Arc<Sample>>) {
        let copy = move |broker: &Broker| {
            let (monitor, history) = (&broker.0.monitor, broker.0.monitor.history.borrow());
            let latest = history.range(history.len().saturating_sub(count)..);
            ready((monitor.started(), latest.cloned().collect::<Vec<_>>()))
        };
        self.begin_on(MONITOR_SHARD, copy).await.await
    }

    pub(super) async fn own_alerts(&self) -> RaisedAlerts {
        let list = |broker: &Broker| {
            let mut raised = RaisedAlerts::default();
            for (rule, alarm) in RULES.iter().zip(broker.0.monitor.alarms.borrow().iter()) {
                let Some(terms) = rule.terms(broker.settings()) else { continue };
                raised.omitted += alarm.omitted as u64;
                raised.alerts.extend(alarm.alerts.iter().map(|(subject, alert)| RaisedAlert {
                    name: rule.name.to_owned(),
                    is_firing: alert.is_firing,
                    severity: rule.severity().to_owned(),
                    subject_kind: subject.kind.to_owned(),
                    subject: subject.name.clone(),
                    since: alert.since,
                    value: alert.value,
                    threshold: terms.threshold,
                    unit: rule.unit.name().to_owned(),
                    summary: rule.summary(subject, alert.value, terms.threshold),
                    advice: rule.advice.to_owned(),
                }));
            }
            ready(raised)
        };
        self.begin_on(MONITOR_SHARD, list).await.await
    }
}
