//! The node's recent past: what happened between each two readings.

use std::time::Duration;

use ringmq_io::{Histogram, Space};
use ringmq_record::Timestamp;

use super::meters::{RequestKind, Volume};
use super::partitions::Replicas;
use super::reading::{Load, MemoryUse, Reading};

/// A quarter of an hour, at the usual interval.
pub const MAX_SAMPLES: usize = 450;

#[derive(Clone, Copy, Debug)]
pub struct Percentiles {
    pub p50: Duration,
    pub p99: Duration,
    pub p999: Duration,
}

impl Percentiles {
    fn of(times: &Histogram) -> Option<Self> {
        let [p50, p99, p999] = [0.5, 0.99, 0.999].map(|share| times.quantile(share));
        Some(Self { p50: p50?, p99: p99?, p999: p999? })
    }
}

/// Each a second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rate {
    pub messages: f64,
    pub bytes: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ShardSample {
    /// Of its core, from 0 to 1.
    pub cpu: f64,
    pub received: Rate,
    pub sent: Rate,
    pub connections: u64,
    pub replicas: usize,
    pub leaders: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub time: Timestamp,
    pub shards: Vec<ShardSample>,
    pub requests_a_second: f64,
    pub produces: Option<Percentiles>,
    /// Without those that wait on purpose.
    pub other_requests: Option<Percentiles>,
    pub syncs: Option<Percentiles>,
    pub replication: Option<Percentiles>,
    pub memory: MemoryUse,
    /// The fullest.
    pub disk: Option<Space>,
    pub written_a_second: f64,
}

/// From 0 to 1.
pub fn fullness(space: Space) -> f64 {
    1.0 - space.available as f64 / space.total.max(1) as f64
}

impl Reading {
    fn request_times(&self, is_meant: impl Fn(RequestKind) -> bool) -> Histogram {
        let mut sum = Histogram::default();
        let all = self.clients.iter().flat_map(|clients| clients.requests());
        all.filter(|(kind, _)| is_meant(*kind)).for_each(|(_, times)| sum.add(times));
        sum
    }

    /// What happened since `earlier`.
    pub(super) fn sample(&self, earlier: &Self, replicas: &[Replicas]) -> Sample {
        let seconds = self.moment.since(earlier.moment).as_secs_f64().max(1e-3);
        let a_second = |now: u64, then: u64| now.saturating_sub(then) as f64 / seconds;
        let rate = |now: Volume, then: Volume| Rate {
            messages: a_second(now.messages, then.messages),
            bytes: a_second(now.bytes, then.bytes),
        };
        let shard = |(number, (now, then)): (usize, (&Load, &Load))| ShardSample {
            cpu: (now.cpu.saturating_sub(then.cpu).as_secs_f64() / seconds).min(1.0),
            received: rate(now.flow.received, then.flow.received),
            sent: rate(now.flow.sent, then.flow.sent),
            connections: now.connections,
            replicas: now.replicas,
            leaders: replicas.get(number).map_or(0, |replicas| replicas.leaders),
        };
        let requests = |is_meant: fn(RequestKind) -> bool| {
            self.request_times(is_meant).since(&earlier.request_times(is_meant))
        };
        let (now, then) = (&self.storage, &earlier.storage);
        let spaces = self.directories.iter().filter_map(|directory| directory.space);
        Sample {
            time: self.time,
            shards: self.shards.iter().zip(&earlier.shards).enumerate().map(shard).collect(),
            requests_a_second: a_second(requests(|_| true).count(), 0),
            produces: Percentiles::of(&requests(|kind| kind == RequestKind::Produce)),
            other_requests: Percentiles::of(&requests(|it| {
                it != RequestKind::Produce && !it.waits()
            })),
            syncs: Percentiles::of(&now.syncs.since(&then.syncs)),
            replication: Percentiles::of(&now.replication.since(&then.replication)),
            memory: self.memory,
            disk: spaces.max_by(|left, right| fullness(*left).total_cmp(&fullness(*right))),
            written_a_second: a_second(
                now.written_bytes + now.copied_bytes,
                then.written_bytes + then.copied_bytes,
            ),
        }
    }
}
