//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, value_parser};

use crate::kafka::{Acks, Compression};
use crate::probe::Probe;
use crate::report::Goal;
use crate::units::{parse_duration, parse_size};
use crate::workload::{Shape, Workload};

/// A load generator for Kafka, RocketMQ and AMQP brokers. Given no broker, it starts a RingMQ node.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
pub struct Cli {
    #[command(subcommand)]
    pub subcommand: Option<Action>,
    #[command(flatten)]
    pub run: RunOptions,
}

#[derive(Subcommand)]
pub enum Action {
    /// Overlay and compare the results of earlier runs
    Report(ReportOptions),
    /// Find the limit of this machine's sockets or disk
    #[command(subcommand)]
    Probe(Probe),
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Protocol {
    Kafka,
    Rocketmq,
    Amqp,
}

#[derive(Args)]
pub struct RunOptions {
    /// What to measure; the load options change its shape
    #[arg(long, value_name = "NAME", default_value = "small")]
    #[arg(default_value_if("protocol", "amqp", "amqp"))]
    pub workload: Workload,
    /// What to speak; rocketmq has only the workload small, and amqp has amqp and deep-queue
    #[arg(long, value_name = "NAME", default_value = "kafka")]
    #[arg(default_value_ifs([("workload", "amqp", "amqp"), ("workload", "deep-queue", "amqp")]))]
    pub protocol: Protocol,
    /// How long to measure
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_duration)]
    pub duration: Duration,
    /// How long to run the load before measuring
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = parse_duration)]
    pub warmup: Duration,
    /// Stop after writing this much [default: 10GB, or the workload's own size]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub max_bytes: Option<u64>,
    /// Use this topic; one that exists is taken as it is and never deleted
    #[arg(long, value_name = "NAME")]
    pub topic: Option<String>,
    /// Do not delete the topic or the groups afterwards
    #[arg(long)]
    pub keep: bool,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
    /// Write index.html, results.json and latency.hlog here
    #[arg(long, value_name = "DIR")]
    pub report: Option<PathBuf>,
    /// The broker's name in reports [default: its address]
    #[arg(long, value_name = "TEXT")]
    pub label: Option<String>,
    #[command(flatten)]
    pub load: LoadOptions,
    #[command(flatten)]
    pub broker: BrokerOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Load")]
pub struct LoadOptions {
    /// Bytes in a record
    #[arg(long, value_parser = parse_size)]
    size: Option<u64>,
    /// Bytes in a record's key, which is random; 0 is no key
    #[arg(long, value_name = "N")]
    key_size: Option<u16>,
    /// Make the records JSON, and compress each batch
    #[arg(long, value_name = "CODEC")]
    compression: Option<Compression>,
    /// Records for each partition in a request
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    batch: Option<u32>,
    /// Partitions that one request writes to
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    partitions_per_request: Option<u32>,
    /// Producer connections; for backlog, reader connections too
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=50_000))]
    connections: Option<u32>,
    /// Unanswered requests that a producer connection may have
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000))]
    in_flight: Option<u32>,
    /// Partitions of the topic
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    partitions: Option<u32>,
    /// The first connection writes only to partition N, the second to the next, and so on
    #[arg(long, value_name = "N")]
    pin: Option<u32>,
    /// Read only this partition of a backlog
    #[arg(long, value_name = "N")]
    read_partition: Option<u32>,
    /// Replicas of each partition
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=100))]
    replicas: Option<u16>,
    /// Whose acknowledgement a producer waits for
    #[arg(long)]
    acks: Option<Acks>,
    /// Records a second, each timed from when it was due; 0 is as fast as possible
    #[arg(long, value_name = "N")]
    rate: Option<u64>,
    /// Consumers that each read every record, for end-to-end latency
    #[arg(long, visible_alias = "fan-out", value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(0..=10_000))]
    consumers: Option<u32>,
    /// Consumer groups that idle-groups makes, or that read in ten-groups
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000_000))]
    groups: Option<u32>,
    /// Messages that deep-queue publishes before it consumes
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    depth: Option<u32>,
    /// Run tail through this build of bench/stock-client instead of the built-in client
    #[arg(long, value_name = "PROGRAM")]
    #[arg(conflicts_with_all =
        ["batch", "partitions_per_request", "connections", "in_flight", "acks", "consumers",
         "key_size", "compression", "pin"])]
    pub client: Option<PathBuf>,
}

impl LoadOptions {
    pub fn shape(&self, workload: Workload) -> Shape {
        let base = workload.shape();
        let readers = self.groups.filter(|_| workload == Workload::TenGroups);
        Shape {
            size: self.size.unwrap_or(base.size),
            batch: self.batch.unwrap_or(base.batch),
            partitions_per_request: self
                .partitions_per_request
                .unwrap_or(base.partitions_per_request),
            connections: self.connections.unwrap_or(base.connections),
            in_flight: self.in_flight.unwrap_or(base.in_flight),
            partitions: self.partitions.unwrap_or(base.partitions),
            replicas: self.replicas.unwrap_or(base.replicas),
            acks: self.acks.unwrap_or(base.acks),
            rate: self.rate.or(base.rate).filter(|&rate| rate > 0),
            consumers: self.consumers.or(readers).unwrap_or(base.consumers),
            groups: self.groups.unwrap_or(base.groups),
            depth: self.depth.unwrap_or(base.depth),
            key_size: self.key_size.unwrap_or(base.key_size),
            compression: self.compression.or(base.compression),
            pin: self.pin.or(base.pin),
            read_partition: self.read_partition.or(base.read_partition),
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Broker")]
pub struct BrokerOptions {
    /// Any broker of the cluster to measure; for rocketmq, a name server
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_address)]
    pub broker: Option<String>,
    /// The broker's process, to report its CPU time and memory; several are summed
    #[arg(long, value_delimiter = ',', requires = "broker", conflicts_with = "command")]
    pub pid: Vec<u32>,
    /// The broker's data, to drop from the page cache before a backlog or query reads it
    #[arg(long, value_name = "DIR", requires = "broker")]
    pub drop_caches: Option<PathBuf>,
    /// The node's HTTP listener, for query
    #[arg(long, value_name = "HOST:PORT", requires = "broker")]
    pub http: Option<String>,
    /// Use TLS, with a node that gets a certificate for the run
    #[arg(long, conflicts_with_all = ["broker", "client"])]
    pub tls: bool,
    /// Use TLS with --broker, and trust the CA in this PEM file
    #[arg(long, value_name = "FILE", requires = "broker", conflicts_with = "client")]
    pub tls_ca: Option<PathBuf>,
    /// Cores for the node [default: all but one, which the generator takes]
    #[arg(long, value_name = "LIST", conflicts_with = "broker")]
    pub cores: Option<String>,
    /// Memory budget for the node
    #[arg(long, value_name = "SIZE", conflicts_with = "broker")]
    pub memory: Option<String>,
    /// A setting for the node
    #[arg(long, value_name = "KEY=VALUE", conflicts_with = "broker")]
    pub set: Vec<String>,
    /// Where the node's temporary data directory goes
    #[arg(long, value_name = "DIR", conflicts_with = "broker")]
    pub scratch: Option<PathBuf>,
    /// Run this as the broker, which must listen at --broker, and stop it afterwards
    #[arg(last = true, requires = "broker")]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct ReportOptions {
    /// Files from --json, or directories from --report
    #[arg(required = true, value_name = "RESULT")]
    pub results: Vec<PathBuf>,
    /// Write index.html, results.json and the summary here
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// The label against which the first other label is compared
    #[arg(long, value_name = "LABEL")]
    pub baseline: Option<String>,
    /// How many times better than the baseline a figure should be, e.g. small.throughput=2
    #[arg(long, value_name = "WORKLOAD.FIGURE=RATIO", requires = "baseline")]
    pub goal: Vec<Goal>,
    /// The label of a probe's runs; a goal is also reached within 10% of that limit
    #[arg(long, value_name = "LABEL")]
    pub limit: Vec<String>,
    /// A line under the title of summary.svg
    #[arg(long, value_name = "TEXT")]
    pub caption: Option<String>,
    /// By how much a figure may fall short of its goal
    #[arg(long, value_name = "PERCENT", default_value_t = 0)]
    #[arg(value_parser = value_parser!(u8).range(0..100))]
    pub tolerance: u8,
    /// Fail if a goal is missed
    #[arg(long, requires = "goal")]
    pub check: bool,
    /// A sentence on the method, printed with the table
    #[arg(long, value_name = "TEXT")]
    pub note: Vec<String>,
}

impl BrokerOptions {
    /// What `--broker` names, with the protocol's usual port if it names none.
    pub fn address(&self, protocol: Protocol) -> Option<String> {
        let given = self.broker.as_ref()?;
        let port = match protocol {
            Protocol::Kafka => 9092,
            Protocol::Rocketmq => 9876,
            Protocol::Amqp => 5672,
        };
        let has_port = given.contains(':') && !given.ends_with(']');
        Some(if has_port { given.clone() } else { format!("{given}:{port}") })
    }
}

fn parse_address(text: &str) -> Result<String, &'static str> {
    match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        None => Ok(text.to_owned()),
        Some((_, port)) if port.parse::<u16>().is_ok() => Ok(text.to_owned()),
        Some(_) => Err("the port must be a number up to 65535"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_override_the_workload() {
        let line = "bench --workload tail --rate 0 --size 2KiB --broker localhost";
        let options = Cli::try_parse_from(line.split(' ')).unwrap().run;
        let expected = Shape { rate: None, size: 2048, ..Workload::Tail.shape() };
        assert_eq!(options.load.shape(options.workload), expected);
        assert_eq!(options.broker.address(Protocol::Kafka).unwrap(), "localhost:9092");
        assert_eq!(options.broker.address(Protocol::Rocketmq).unwrap(), "localhost:9876");
    }
}
