//! The series of queues, share groups and POP groups.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::exposition::Exposition;
use super::{MESSAGES_PER_MILLISECOND, REST};
use crate::broker::monitor::QueueLag;

/// The `limit` that are furthest behind, and for each kind one that stands for the rest.
fn furthest_behind(queues: &[QueueLag], limit: usize) -> Vec<QueueLag> {
    let weight = |lag: &QueueLag| {
        let messages = lag.backlog.ready + lag.backlog.unsettled;
        u128::from(messages).max(lag.time.as_millis() * MESSAGES_PER_MILLISECOND)
    };
    let mut ranked: Vec<_> = queues.iter().collect();
    ranked.sort_by_key(|lag| (lag.name == REST, Reverse(weight(lag))));
    let (own, rest) = ranked.split_at(ranked.partition_point(|lag| lag.name != REST).min(limit));
    let mut sums = BTreeMap::new();
    for &lag in rest {
        let add = |sum: &mut QueueLag| {
            sum.backlog.ready += lag.backlog.ready;
            sum.backlog.unsettled += lag.backlog.unsettled;
            sum.backlog.consumers += lag.backlog.consumers;
            sum.time = sum.time.max(lag.time);
        };
        sums.entry(lag.kind)
            .and_modify(add)
            .or_insert_with(|| QueueLag { name: REST.into(), ..*lag });
    }
    own.iter().copied().cloned().chain(sums.into_values()).collect()
}

pub fn write(out: &mut Exposition, queues: &[QueueLag], limit: usize) {
    let shown = furthest_behind(queues, limit);
    let each = |out: &mut Exposition, value: fn(&QueueLag) -> f64| {
        for lag in &shown {
            out.series(&[("queue", &lag.name), ("kind", &lag.kind)], value(lag));
        }
    };
    out.gauge("ringmq_queues", "Queues, share groups and POP groups at work on this node.")
        .series(&[], queues.len());
    out.gauge("ringmq_queue_ready_messages", "Messages that wait for a consumer.");
    each(out, |lag| lag.backlog.ready as f64);
    out.gauge("ringmq_queue_lag_seconds", "The age of the first of them.");
    each(out, |lag| lag.time.as_secs_f64());
    out.gauge("ringmq_queue_unsettled_messages", "Messages that are delivered and not settled.");
    each(out, |lag| lag.backlog.unsettled as f64);
    out.gauge("ringmq_queue_consumers", "The consumers of a queue.");
    each(out, |lag| lag.backlog.consumers.into());
}
