//! The named workloads, and the shape of any load.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::cli::Protocol;
use crate::kafka::{Acks, Compression};
use crate::run::DEFAULT_MAX_BYTES;
use crate::units;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// One record a request, from 64 connections
    Small,
    /// 128 records a request, from 4 connections
    Bulk,
    /// One record to each of 64 partitions a request, over 4,000 partitions
    Wide,
    /// 10,000 records a second, timed from producer to consumer
    Tail,
    /// Transactions of one record each, from 256 producers
    Transactions,
    /// Write 6 GB, then time reading it from the start
    Backlog,
    /// Time from launching a broker to its first acknowledged record
    Start,
    /// Time from asking for 4,000 partitions until all of them answer
    Create,
    /// CPU and memory of a broker that holds 10,000 groups without members
    IdleGroups,
    /// Write 10 GB of distinct keys, then time queries by key (RingMQ only)
    Query,
    /// One AMQP queue with confirms and acknowledgements, 1,000 messages in flight
    Amqp,
    /// Publish 10 million messages to one AMQP queue, then time consuming them
    DeepQueue,
    /// One record a request, from 1,000 connections
    #[value(name = "connections-1000")]
    #[serde(rename = "connections-1000")]
    Connections1000,
    /// One record a request, from 10,000 connections
    #[value(name = "connections-10000")]
    #[serde(rename = "connections-10000")]
    Connections10000,
    /// As small, all to one partition
    HotPartition,
    /// As small, but each connection keeps to one partition (see --pin)
    WrongShard,
    /// Write 3 GB, then time reading it while producers and a consumer go on at --rate
    Drain,
    /// Write tiny keyed batches to 4,000 partitions, then time reading one of those
    SparseBacklog,
    /// The same, to name a run on a --topic that the broker has since had time to sort
    SettledBacklog,
    /// Write 3 GB as bulk does, to a topic that retains a third of it
    Retention,
    /// Batches of JSON, compressed with LZ4
    Lz4,
    /// The same with Zstandard
    Zstd,
    /// The same with Snappy
    Snappy,
    /// The same with gzip
    Gzip,
    /// As bulk, while ten consumer groups each read every record
    TenGroups,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub size: u64,
    pub batch: u32,
    pub partitions_per_request: u32,
    pub connections: u32,
    pub in_flight: u32,
    pub partitions: u32,
    pub replicas: u16,
    pub acks: Acks,
    pub rate: Option<u64>,
    pub consumers: u32,
    #[serde(default)]
    pub groups: u32,
    #[serde(default)]
    pub depth: u32,
    #[serde(default)]
    pub key_size: u16,
    pub compression: Option<Compression>,
    /// Connection `n` writes only to partition `n + pin`.
    pub pin: Option<u32>,
    /// The only partition of a backlog that is read.
    pub read_partition: Option<u32>,
}

impl Workload {
    pub fn shape(self) -> Shape {
        let base = Shape {
            size: 1024,
            batch: 1,
            partitions_per_request: 1,
            connections: 1,
            in_flight: 4,
            partitions: 16,
            replicas: 1,
            acks: Acks::All,
            rate: None,
            consumers: 0,
            groups: 0,
            depth: 0,
            key_size: 0,
            compression: None,
            pin: None,
            read_partition: None,
        };
        // About what fills the Java producer's batch of 16 KiB.
        let compressed =
            |codec| Shape { batch: 64, connections: 4, compression: Some(codec), ..base };
        match self {
            Self::Small => Shape { connections: 64, partitions: 64, ..base },
            Self::Bulk | Self::Backlog | Self::Retention => {
                Shape { batch: 128, connections: 4, ..base }
            }
            Self::Wide => {
                Shape { partitions_per_request: 64, connections: 16, partitions: 4000, ..base }
            }
            Self::Tail => Shape { rate: Some(10_000), consumers: 1, in_flight: 64, ..base },
            Self::Transactions => Shape { connections: 256, in_flight: 1, partitions: 64, ..base },
            Self::Start => Shape { partitions: 1, in_flight: 1, ..base },
            Self::IdleGroups => Shape { groups: 10_000, connections: 64, ..base },
            Self::Query => Shape { batch: 128, connections: 16, in_flight: 1, ..base },
            Self::Create => Shape { partitions: 4000, ..base },
            Self::Amqp => Shape { in_flight: 1000, partitions: 1, consumers: 1, ..base },
            Self::DeepQueue => Shape { size: 256, depth: 10_000_000, ..Self::Amqp.shape() },
            Self::Connections1000 => {
                Shape { connections: 1000, in_flight: 1, partitions: 64, ..base }
            }
            Self::Connections10000 => {
                Shape { connections: 10_000, ..Self::Connections1000.shape() }
            }
            Self::HotPartition => Shape { partitions: 1, ..Self::Small.shape() },
            Self::WrongShard => Shape { pin: Some(0), ..Self::Small.shape() },
            Self::Drain => Shape { rate: Some(100_000), consumers: 1, ..Self::Bulk.shape() },
            Self::SparseBacklog | Self::SettledBacklog => Shape {
                size: 100,
                key_size: 16,
                batch: 2,
                read_partition: Some(2000),
                ..Self::Wide.shape()
            },
            Self::Lz4 => compressed(Compression::Lz4),
            Self::Zstd => compressed(Compression::Zstd),
            Self::Snappy => compressed(Compression::Snappy),
            Self::Gzip => compressed(Compression::Gzip),
            Self::TenGroups => Shape { consumers: 10, groups: 10, ..Self::Bulk.shape() },
        }
    }

    /// What `--max-bytes` is unless given.
    pub fn max_bytes(self) -> u64 {
        match self {
            Self::Backlog => 6_000_000_000,
            Self::Drain | Self::Retention => 3_000_000_000,
            Self::SparseBacklog | Self::SettledBacklog => 200_000_000,
            _ => DEFAULT_MAX_BYTES,
        }
    }

    /// Whether it reads what was written before the clock started.
    pub fn reads_backlog(self) -> bool {
        matches!(self, Self::Backlog | Self::Drain | Self::SparseBacklog | Self::SettledBacklog)
    }

    /// What a run of this workload does, in one line.
    pub fn describe(self, shape: &Shape, protocol: Protocol, stock_client: bool) -> String {
        let partitions = counted(shape.partitions, "partition");
        let connections = counted(shape.connections, "connection");
        let mut parts = match self {
            Self::Start => return "from launch to the first acknowledged record".to_owned(),
            Self::Create => return format!("a topic of {partitions}, until all of them answer"),
            Self::IdleGroups => {
                return format!("{} with offsets in {partitions}", counted(shape.groups, "group"));
            }
            Self::Transactions => {
                let (size, records) =
                    (units::memory(shape.size as f64), counted(shape.batch, "record"));
                let producers = counted(shape.connections, "producer");
                return format!("{records} of {size} a transaction, {producers}, {partitions}");
            }
            Self::Query => return format!("one query by key at a time, over {partitions}"),
            Self::Backlog | Self::SparseBacklog | Self::SettledBacklog => {
                let (size, records) =
                    (units::memory(shape.size as f64), counted(shape.batch, "record"));
                return match shape.read_partition {
                    None => format!("{partitions} read from the start by {connections}"),
                    Some(_) => {
                        format!("one of {partitions}, written {records} of {size} at a time")
                    }
                };
            }
            Self::Drain => vec!["a backlog read from the start, beside new records".to_owned()],
            Self::Amqp | Self::DeepQueue => {
                let (size, in_flight) =
                    (units::memory(shape.size as f64), units::number(shape.in_flight.into()));
                let queue = match shape.depth {
                    0 => "through one quorum queue with confirms".to_owned(),
                    depth => {
                        format!("from a quorum queue that is {} deep", units::number(depth.into()))
                    }
                };
                return format!(
                    "{size} messages {queue}, each acknowledged, {in_flight} in flight"
                );
            }
            _ => vec![format!("{} records", units::memory(shape.size as f64))],
        };
        parts.extend(shape.compression.map(|it| format!("JSON in {}", it.codec().name())));
        parts.extend(shape.rate.map(|rate| format!("{} a second", units::number(rate as f64))));
        if stock_client {
            parts.push("stock client without linger".to_owned());
        } else {
            parts.push(match shape.partitions_per_request {
                1 => format!("{} a request", shape.batch),
                width => format!("{} to each of {width} partitions a request", shape.batch),
            });
            parts.push(format!("{connections} × {} in flight", shape.in_flight));
        }
        parts.push(partitions);
        parts.extend((shape.replicas > 1).then(|| counted(shape.replicas.into(), "replica")));
        parts.extend(shape.pin.map(|_| "one for each connection".to_owned()));
        let reader = if shape.groups > 0 { "consumer group" } else { "consumer" };
        parts.extend((shape.consumers > 0).then(|| counted(shape.consumers, reader)));
        let last = match (protocol, shape.acks) {
            (Protocol::Rocketmq, _) => "RocketMQ sends with JSON headers",
            (_, Acks::All) => "acks=all",
            (_, Acks::Leader) => "acks=1",
        };
        parts.push(last.to_owned());
        parts.join(", ")
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(clap::ValueEnum::to_possible_value(self).ok_or(fmt::Error)?.get_name())
    }
}

fn counted(count: u32, noun: &str) -> String {
    format!("{} {noun}{}", units::number(count.into()), if count == 1 { "" } else { "s" })
}
