//! One run: make a topic, apply a workload, check the log, clean up.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringmq_record::Offset;

use crate::broker::{Broker, drop_caches};
use crate::cli::{Protocol, RunOptions};
use crate::kafka::{Acks, Cluster, Topic};
use crate::load::{self, Limits, Produced, records_between};
use crate::meter::Measurement;
use crate::process::{Process, total};
use crate::query::Keys;
use crate::result::{Figures, Run};
use crate::workload::{Shape, Workload};
use crate::{run_amqp, run_rocketmq, tls, units};

pub const DEFAULT_MAX_BYTES: u64 = 10_000_000_000;
/// Kafka deletes whole segments of each partition. Sixteen of these are one of RingMQ's.
const RETENTION_SEGMENT_BYTES: u64 = 8 << 20;
/// For writes that their size ends, not the clock.
const UNTIMED: Duration = Duration::from_secs(24 * 3600);
const BUSY_GENERATOR: f64 = 0.9;
const COMMIT_PATIENCE: Duration = Duration::from_secs(10);

struct Session<'a> {
    options: &'a RunOptions,
    broker: &'a Broker,
    cluster: Cluster,
    shape: Shape,
    notes: Vec<String>,
}

pub fn run(options: &RunOptions) -> Result<(Run, Measurement)> {
    let mut shape = options.load.shape(options.workload);
    validate(options, &shape)?;
    let broker = Broker::obtain(&options.broker, options.protocol)?;
    let topic = options
        .topic
        .clone()
        .unwrap_or_else(|| format!("ringmq-bench-{}-{:08x}", options.workload, fastrand::u32(..)));
    let (measurement, mut notes) = match options.protocol {
        Protocol::Kafka => run_kafka(options, &broker, &topic, &mut shape)?,
        Protocol::Amqp => {
            let produced = run_amqp::run(options, &broker, &topic, &shape)?;
            (produced.measurement, produced.notes)
        }
        Protocol::Rocketmq => {
            let produced = run_rocketmq::run(options, &broker, &topic, &mut shape)?;
            (produced.measurement, produced.notes)
        }
    };
    notes.extend(tls::is_on().then(|| tls::NOTE.to_owned()));
    let Figures { generator_cpu_seconds, seconds, .. } = measurement.figures;
    if generator_cpu_seconds.is_some_and(|busy| busy > seconds * BUSY_GENERATOR) {
        notes.push("The generator used over 90% of a core, so it may have been the limit.".into());
    }
    let label = if broker.own_directory().is_some() { "RingMQ" } else { &broker.address };
    let run = Run {
        label: options.label.clone().unwrap_or_else(|| label.to_owned()),
        workload: options.workload,
        description: options.workload.describe(
            &shape,
            options.protocol,
            options.load.client.is_some(),
        ),
        shape,
        notes,
        figures: measurement.figures.clone(),
    };
    Ok((run, measurement))
}

/// Gives `shape` the partitions of a topic that exists already.
fn run_kafka(
    options: &RunOptions,
    broker: &Broker,
    name: &str,
    shape: &mut Shape,
) -> Result<(Measurement, Vec<String>)> {
    let mut cluster = Cluster::connect(&broker.address)?;
    let exists = options.topic.is_some() && cluster.has_topic(name)?;
    let needs_new =
        matches!(options.workload, Workload::Create | Workload::Query | Workload::Retention);
    ensure!(!(exists && needs_new), "topic {name:?} exists already");
    let asked = Instant::now();
    if !exists {
        cluster.create_topic(
            name,
            shape.partitions,
            shape.replicas,
            &topic_settings(options, shape),
        )?;
    }

    let mut session = Session { options, broker, cluster, shape: shape.clone(), notes: Vec::new() };
    let outcome = session.measure(name, asked);
    *shape = session.shape;
    let is_kept = exists || options.keep || broker.own_directory().is_some();
    // On a new connection, since a failure may have left the old one in mid-response.
    let delete = || Cluster::connect(&broker.address)?.delete_topic(name);
    let deleted = if is_kept { Ok(()) } else { delete() };
    let deleted = deleted.with_context(|| format!("topic {name:?} is left on the broker"));
    Ok((conclude(outcome, deleted)?, session.notes))
}

fn topic_settings(options: &RunOptions, shape: &Shape) -> Vec<(&'static str, String)> {
    match options.workload {
        Workload::Query => vec![("key.index", "true".to_owned())],
        Workload::Retention => {
            let retained = max_bytes(options) / 3 / u64::from(shape.partitions);
            vec![
                ("retention.bytes", retained.to_string()),
                ("segment.bytes", RETENTION_SEGMENT_BYTES.to_string()),
            ]
        }
        _ => Vec::new(),
    }
}

fn max_bytes(options: &RunOptions) -> u64 {
    options.max_bytes.unwrap_or(options.workload.max_bytes())
}

/// A run's own error comes first, but one in cleaning up is told too.
pub fn conclude<T>(outcome: Result<T>, cleaned: Result<()>) -> Result<T> {
    match (cleaned, &outcome) {
        (Err(error), Err(_)) => crate::complain(&error),
        (cleaned, _) => cleaned?,
    }
    outcome
}

fn validate(options: &RunOptions, shape: &Shape) -> Result<()> {
    let (workload, broker) = (options.workload, &options.broker);
    run_amqp::validate(options, shape)?;
    if options.protocol == Protocol::Rocketmq {
        run_rocketmq::validate(options, shape)?;
    }
    ensure!(!options.duration.is_zero(), "--duration must be more than zero");
    ensure!(options.max_bytes != Some(0), "--max-bytes must be more than zero");
    ensure!(shape.size > 0, "--size must be more than zero");
    ensure!(
        workload != Workload::Start || broker.broker.is_none() || !broker.command.is_empty(),
        "start must launch the broker: leave out --broker, or give its command after `--`"
    );
    ensure!(workload == Workload::Tail || options.load.client.is_none(), "--client is for tail");
    let Shape { size, batch, connections, partitions, .. } = *shape;
    ensure!(
        workload != Workload::Transactions
            || *shape == Shape { size, batch, connections, partitions, ..workload.shape() },
        "transactions is shaped only by --size, --batch, --connections and --partitions"
    );
    ensure!(
        match workload {
            Workload::IdleGroups => true,
            Workload::TenGroups => shape.groups == shape.consumers,
            _ => shape.groups == 0,
        },
        "--groups is for idle-groups, and for ten-groups in place of --consumers"
    );
    ensure!(workload != Workload::Drain || shape.rate.is_some(), "drain needs a --rate above 0");
    ensure!(
        workload.reads_backlog() || shape.read_partition.is_none(),
        "--read-partition is for a backlog"
    );
    ensure!(
        workload.reads_backlog() || workload == Workload::Query || broker.drop_caches.is_none(),
        "--drop-caches is for a backlog and for query"
    );
    ensure!(
        (workload == Workload::Query && broker.broker.is_some()) == broker.http.is_some(),
        "--http is for query, which needs it with --broker"
    );
    Ok(())
}

impl Session<'_> {
    fn measure(&mut self, name: &str, asked: Instant) -> Result<Measurement> {
        let topic = self.cluster.await_topic(name)?;
        self.shape.partitions = topic.partitions.try_into()?;
        self.shape.partitions_per_request =
            self.shape.partitions_per_request.min(self.shape.partitions);
        let measurement = match self.options.workload {
            Workload::Create => self.time_since(asked)?,
            Workload::Start => {
                self.write(&topic, 1)?;
                self.time_since(self.broker.launched.context("the broker ran already")?)?
            }
            Workload::IdleGroups => {
                crate::idle_groups::measure(self.broker, &topic, &self.shape, self.options)?
            }
            Workload::Amqp | Workload::DeepQueue => unreachable!("refused over this protocol"),
            Workload::Query => self.query(&topic)?,
            Workload::Backlog | Workload::SparseBacklog | Workload::SettledBacklog => {
                self.read_backlog(&topic)?
            }
            Workload::Drain => self.drain(&topic)?,
            Workload::Retention => self.outgrow_retention(&topic)?,
            Workload::Small
            | Workload::Bulk
            | Workload::Wide
            | Workload::Tail
            | Workload::Transactions
            | Workload::Connections1000
            | Workload::Connections10000
            | Workload::HotPartition
            | Workload::WrongShard
            | Workload::Lz4
            | Workload::Zstd
            | Workload::Snappy
            | Workload::Gzip
            | Workload::TenGroups => {
                if self.options.workload == Workload::Tail && self.options.load.client.is_none() {
                    self.note("Measured with the built-in client, not a stock client library.");
                }
                let max_bytes = max_bytes(self.options);
                let RunOptions { warmup, duration, .. } = *self.options;
                let (measurement, notes) =
                    self.produce(&topic, Limits { warmup, duration, max_bytes })?;
                self.notes.extend(notes);
                measurement
            }
        };
        Ok(measurement)
    }

    fn note(&mut self, text: &str) {
        self.notes.push(text.to_owned());
    }

    fn time_since(&self, began: Instant) -> Result<Measurement> {
        let seconds = began.elapsed().as_secs_f64();
        let broker_memory_bytes = total(&self.broker.processes, Process::anonymous_memory)?;
        let figures = Figures { seconds, broker_memory_bytes, ..Figures::default() };
        Ok(Measurement { figures, ..Measurement::default() })
    }

    fn write(&mut self, topic: &Topic, max_bytes: u64) -> Result<Measurement> {
        let limits = Limits { warmup: Duration::ZERO, duration: UNTIMED, max_bytes };
        Ok(self.produce(topic, limits)?.0)
    }

    fn produce(&mut self, topic: &Topic, limits: Limits) -> Result<(Measurement, Vec<String>)> {
        let (before, broker) = (self.cluster.end_offsets(topic)?, &self.broker.processes);
        let is_transactional = self.options.workload == Workload::Transactions;
        let produced = match &self.options.load.client {
            Some(program) => {
                load::run_stock_client(program, topic, &self.shape, limits, &before, broker)?
            }
            None if is_transactional => {
                load::run_transactions(&mut self.cluster, topic, &self.shape, limits, broker)?
            }
            None => load::run_traffic(topic, &self.shape, limits, &before, broker)?,
        };
        self.check_growth(topic, &before, produced)
    }

    /// Fails unless the log has grown from `before` by exactly what was acknowledged.
    fn check_growth(
        &mut self,
        topic: &Topic,
        before: &[Offset],
        produced: Produced,
    ) -> Result<(Measurement, Vec<String>)> {
        let is_transactional = self.options.workload == Workload::Transactions;
        let markers =
            if is_transactional { produced.acknowledged / u64::from(self.shape.batch) } else { 0 };
        let acknowledged = (produced.acknowledged + markers) as i64;
        let began = Instant::now();
        loop {
            let grown = records_between(before, &self.cluster.end_offsets(topic)?);
            if grown == acknowledged {
                return Ok((produced.measurement, produced.notes));
            }
            // With acks=1 the end offset may follow the answer, once the records are committed.
            // So may a transaction's marker.
            let may_follow =
                (is_transactional || self.shape.acks == Acks::Leader) && grown < acknowledged;
            ensure!(
                may_follow && began.elapsed() < COMMIT_PATIENCE,
                "the broker acknowledged {acknowledged} records, but its log grew by {grown}"
            );
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn query(&mut self, topic: &Topic) -> Result<Measurement> {
        let http = self.options.broker.http.as_ref().or(self.broker.own_http.as_ref());
        let (http, shape) = (http.context("the node named no HTTP listener")?, self.shape.clone());
        let keys = Keys::new(topic, &shape, max_bytes(self.options));
        let began = Instant::now();
        keys.fill(&self.broker.address)?;
        let took = units::seconds(began.elapsed().as_secs_f64());
        self.note(&format!("Queried right after {} records were written in {took}.", keys.records));
        self.drop_caches()?;
        keys.measure(http, &self.broker.processes)
    }

    fn drop_caches(&mut self) -> Result<()> {
        match self.options.broker.drop_caches.as_deref().or(self.broker.own_directory()) {
            Some(directory) => {
                ensure!(directory.is_dir(), "--drop-caches: {directory:?} is not a directory");
                drop_caches(directory)?;
            }
            None => self.note("The page cache was not dropped before reading (--drop-caches)."),
        }
        Ok(())
    }

    fn outgrow_retention(&mut self, topic: &Topic) -> Result<Measurement> {
        let measurement = self.write(topic, max_bytes(self.options))?;
        ensure!(
            self.cluster.start_offsets(topic)?.iter().all(|start| start.0 > 0),
            "retention did not begin during the run; lower the broker's log.retention.check.interval.ms"
        );
        Ok(measurement)
    }

    /// Fills an empty topic as fast as it can, drops caches, and tells the range that is to be read.
    fn prepare_backlog(&mut self, topic: &Topic) -> Result<(Vec<Offset>, Vec<Offset>)> {
        let only = self.shape.read_partition.map(|partition| partition as usize);
        let count = topic.partitions;
        ensure!(only.is_none_or(|only| only < count), "--read-partition must be below {count}");
        let from = self.cluster.start_offsets(topic)?;
        if self.cluster.end_offsets(topic)? == from {
            let rate = self.shape.rate.take();
            self.write(topic, max_bytes(self.options))?;
            self.shape.rate = rate;
        }
        let mut until = self.cluster.end_offsets(topic)?;
        for other in (0..count).filter(|&index| only.is_some_and(|only| only != index)) {
            until[other] = from[other];
        }
        self.drop_caches()?;
        Ok((from, until))
    }

    fn read_backlog(&mut self, topic: &Topic) -> Result<Measurement> {
        let (from, until) = self.prepare_backlog(topic)?;
        load::read_backlog(topic, self.shape.connections, &from, &until, &self.broker.processes)
    }

    fn drain(&mut self, topic: &Topic) -> Result<Measurement> {
        let (from, mut until) = self.prepare_backlog(topic)?;
        // The oldest part only, as each run adds to the topic.
        let share = max_bytes(self.options).div_ceil(self.shape.size * topic.partitions as u64);
        for (from, until) in from.iter().zip(&mut until) {
            until.0 = until.0.min(from.0.saturating_add_unsigned(share));
        }
        let (ends, broker) = (self.cluster.end_offsets(topic)?, &self.broker.processes);
        let limits =
            Limits { warmup: self.options.warmup, duration: UNTIMED, max_bytes: DEFAULT_MAX_BYTES };
        let produced = load::run_drain(topic, &self.shape, limits, (&from, &until), &ends, broker)?;
        let (measurement, notes) = self.check_growth(topic, &ends, produced)?;
        self.notes.extend(notes);
        Ok(measurement)
    }
}
