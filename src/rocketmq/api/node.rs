//! What `mqadmin` asks about the node.

use std::collections::BTreeMap;
use std::rc::Rc;

use ringmq_record::Offset;
use serde_json::json;

use super::Request;
use super::offsets::time_before;
use crate::broker::remote::PartitionKey;
use crate::rocketmq::command::{Command, VERSION};
use crate::rocketmq::{Outcome, RocketMq};

/// The oldest message is found by a read of each queue, so not among more than these.
const MAX_SURVEYED_QUEUES: usize = 256;

pub async fn settings(front: Rc<RocketMq>, _: Request) -> Outcome {
    let mut settings = front.broker.settings().clone();
    settings.rocketmq_port = settings.rocketmq_port.map(|_| front.here().port());
    Ok(Command::success().with("version", "{}").with_body(settings.as_broker_conf()))
}

async fn oldest_time(front: &RocketMq, request: &Request) -> Option<i64> {
    let metadata = front.broker.metadata();
    let queues = metadata.topics().filter(|it| !it.is_internal()).flat_map(PartitionKey::all_of);
    let queues: Vec<_> = queues.take(MAX_SURVEYED_QUEUES + 1).collect();
    if queues.len() > MAX_SURVEYED_QUEUES {
        return None;
    }
    let mut times = Vec::new();
    for (&queue, extent) in queues.iter().zip(front.broker.extents(&queues).await) {
        let extent = extent.ok()?;
        if extent.start < extent.end {
            times.push(time_before(front, request, queue, Offset(extent.start.0 + 1)).await);
        }
    }
    times.into_iter().filter(|time| *time > 0).min()
}

/// Figures that have no counterpart here, such as those of thread pools, are left out.
pub async fn status(front: Rc<RocketMq>, request: Request) -> Outcome {
    let (broker, traffic) = (&front.broker, front.broker.traffic().await);
    let mut table = BTreeMap::from([
        ("brokerActive", true.to_string()),
        ("brokerVersion", VERSION.to_string()),
        ("brokerVersionDesc", concat!("RingMQ_", env!("CARGO_PKG_VERSION")).to_owned()),
        ("msgPutTotalTodayNow", traffic.received_since_start.to_string()),
        ("msgGetTotalTodayNow", traffic.delivered_since_start.to_string()),
        ("putTps", format!("{:.1}", traffic.received_a_second)),
        ("getTransferredTps", format!("{:.1}", traffic.delivered_a_second)),
        // As 4.9 spells it.
        ("getTransferedTps", format!("{:.1}", traffic.delivered_a_second)),
    ]);
    let oldest = oldest_time(&front, &request).await;
    table.extend(oldest.map(|time| ("earliestMessageTimeStamp", time.to_string())));
    let spaces = broker.data_directories().await.into_iter().filter_map(|it| it.space);
    let used = spaces.map(|it| 1.0 - it.available as f64 / it.total.max(1) as f64).reduce(f64::max);
    table.extend(used.map(|share| ("commitLogDiskRatio", format!("{share:.4}"))));
    Ok(Command::json(&json!({"table": table})))
}
