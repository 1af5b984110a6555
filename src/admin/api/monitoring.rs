//! The node's recent history, and the cluster's alerts.

use std::time::Duration;

use ringmq_record::NodeId;

use crate::admin::model::{
    Alert, AlertRule, AlertState, AlertSubject, Alerts, DiskSample, History, HistorySample,
    Latencies, Latency, MemorySample, ShardLoad,
};
use crate::admin::request::{Answer, Reply, Request};
use crate::broker::Broker;
use crate::broker::monitor::{
    MAX_SAMPLES, Percentiles, RULES, RaisedAlert, Rule, Sample, ShardSample,
};

/// Enough for a page that has missed a few polls.
const LATEST_SAMPLES: usize = 5;

pub async fn history(request: Request) -> Answer {
    last_samples(request, MAX_SAMPLES).await
}

pub async fn latest(request: Request) -> Answer {
    last_samples(request, LATEST_SAMPLES).await
}

async fn last_samples(request: Request, count: usize) -> Answer {
    let read = async move |broker: Broker| (broker.node_id(), broker.history(count).await);
    let (node, (started, samples)) = request.service.gateway.call(read).await?;
    Ok(Reply::ok(&History {
        node: node.0,
        interval_ms: request.service.settings.metrics_interval.as_millis() as u64,
        started: started.0,
        samples: samples.iter().map(|sample| describe_sample(sample)).collect(),
    }))
}

fn describe_sample(sample: &Sample) -> HistorySample {
    let millis = |time: Duration| (time.as_micros() as f64 / 1000.0) as f32;
    let latency = |it: Option<Percentiles>| {
        it.map(|it| Latency { p50: millis(it.p50), p99: millis(it.p99), p999: millis(it.p999) })
    };
    let sum = |value: fn(&ShardSample) -> f64| sample.shards.iter().map(value).sum::<f64>() as f32;
    let load = |shard: &ShardSample| ShardLoad {
        cpu: shard.cpu as f32,
        messages_in: shard.received.messages as f32,
        connections: shard.connections,
        replicas: shard.replicas,
        leaders: shard.leaders,
    };
    let (memory, (total, available)) =
        (sample.memory, sample.disk.map_or((0, 0), |space| (space.total, space.available)));
    HistorySample {
        time: sample.time.0,
        messages_in: sum(|shard| shard.received.messages),
        messages_out: sum(|shard| shard.sent.messages),
        bytes_in: sum(|shard| shard.received.bytes),
        bytes_out: sum(|shard| shard.sent.bytes),
        requests: sample.requests_a_second as f32,
        latency: Latencies {
            produce: latency(sample.produces),
            request: latency(sample.other_requests),
            sync: latency(sample.syncs),
            replication: latency(sample.replication),
        },
        cpu: sum(|shard| shard.cpu) / sample.shards.len() as f32,
        memory: MemorySample {
            resident: memory.resident,
            in_use: memory.in_use(),
            cache: memory.cache,
            budget: memory.budget,
        },
        disk: DiskSample {
            used: total.saturating_sub(available),
            total,
            written: sample.written_a_second as f32,
        },
        connections: sample.shards.iter().map(|shard| shard.connections).sum(),
        shards: sample.shards.iter().map(load).collect(),
    }
}

pub async fn alerts(request: Request) -> Answer {
    let ask = async |broker: Broker| (broker.node_id(), broker.alerts().await);
    let (here, nodes) = request.service.gateway.call(ask).await?;
    let (mut alerts, mut silent, mut omitted) = (Vec::new(), Vec::new(), 0);
    for (node, raised) in nodes {
        match raised {
            Some(raised) => {
                alerts.extend(raised.alerts.into_iter().map(|alert| describe_alert(node, alert)));
                omitted += raised.omitted;
            }
            None => silent.push(node.0),
        }
    }
    alerts.sort_by_key(|it| (it.state != AlertState::Firing, it.severity != "critical", it.since));
    let settings = &request.service.settings;
    let describe_rule = |rule: &Rule| AlertRule {
        name: rule.name.to_owned(),
        severity: rule.severity().to_owned(),
        threshold: rule.terms(settings).map(|terms| terms.threshold),
        unit: rule.unit.name().to_owned(),
        for_ms: (rule.patience)(settings).as_millis() as u64,
        description: rule.description.to_owned(),
    };
    let rules = RULES.iter().map(describe_rule).collect();
    Ok(Reply::ok(&Alerts { node: here.0, silent, omitted, alerts, rules }))
}

fn describe_alert(node: NodeId, alert: RaisedAlert) -> Alert {
    Alert {
        name: alert.name,
        state: if alert.is_firing { AlertState::Firing } else { AlertState::Pending },
        severity: alert.severity,
        node: node.0,
        subject: AlertSubject { kind: alert.subject_kind, name: alert.subject },
        since: alert.since.0,
        value: alert.value,
        threshold: alert.threshold,
        unit: alert.unit,
        summary: alert.summary,
        advice: alert.advice,
    }
}
