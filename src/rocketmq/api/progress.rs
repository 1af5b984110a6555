//! How far a group has got, as tools are shown it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ringmq_record::Offset;
use serde_json::{Map, json};

use super::Request;
use super::offsets::time_before;
use crate::broker::access::Resource;
use crate::broker::presence::Sought;
use crate::broker::remote::{FaultKind, GroupReport};
use crate::rocketmq::codes::Refusal;
use crate::rocketmq::command::Command;
use crate::rocketmq::topics::{find_topic, read_queues};
use crate::rocketmq::{Outcome, RocketMq};

pub(super) async fn stored_group(
    front: &RocketMq,
    group: &str,
) -> Result<Option<GroupReport>, Refusal> {
    front.broker.flush_commits(group).await;
    match front.broker.describe_group_anywhere(group).await {
        Err(fault) if fault.kind == FaultKind::UnknownGroup => Ok(None),
        report => Ok(Some(report?)),
    }
}

pub async fn consume_stats(front: Rc<RocketMq>, request: Request) -> Outcome {
    let (broker, fields) = (&front.broker, &request.command.fields);
    let group = fields.text("consumerGroup")?;
    let offsets = stored_group(&front, group).await?.map(|it| it.offsets).unwrap_or_default();
    let offsets: BTreeMap<_, _> =
        offsets.iter().map(|it| ((&*it.topic, it.partition), it)).collect();
    let census = broker.census(Sought::Members(group.to_owned())).await;
    let named = ["topicList", "topic"]
        .into_iter()
        .find_map(|it| fields.get(it).filter(|it| !it.trim().is_empty()));
    let topics: BTreeSet<_> = match named {
        Some(named) => named.split(';').collect(),
        None => {
            let sharing = census.sightings.iter().filter(|it| !it.terms.is_broadcast);
            let subscribed = sharing.flat_map(|it| &it.terms.subscriptions).map(|it| &*it.topic);
            offsets.keys().map(|(topic, _)| *topic).chain(subscribed).collect()
        }
    };
    let (metadata, readers) = (broker.metadata(), census.readers());
    let (mut table, mut rate) = (Map::new(), 0.0);
    let topics = topics.into_iter().filter(|name| request.sees(Resource::Topic(name)));
    for topic in topics.filter_map(|name| find_topic(&metadata, name).ok()) {
        let keys = read_queues(topic);
        for (key, extent) in keys.iter().copied().zip(broker.extents(&keys).await) {
            // What has been deleted is not waiting to be read.
            let (extent, stored) = (extent?, offsets.get(&(topic.name(), key.index)));
            let committed = stored.map_or(extent.start, |stored| extent.start.max(stored.offset));
            let pulled = readers.binary_search_by_key(&(key.topic, key.index), |(_, it)| {
                (it.key.topic, it.key.index)
            });
            let pulled = pulled.map_or(committed, |at| committed.max(readers[at].1.next));
            // Popped messages are acknowledged in any order, so tools are given offsets whose
            // differences are the true counts.
            let before_end = |count: u64| Offset((extent.end.0 - count as i64).max(committed.0));
            let (committed, pulled) = match stored.and_then(|stored| stored.backlog) {
                Some(backlog) => (before_end(backlog.total()), before_end(backlog.ready)),
                None => (committed, pulled),
            };
            let row = json!({
                "brokerOffset": extent.end.0,
                "consumerOffset": committed.0,
                "lastTimestamp": time_before(&front, &request, key, committed).await,
                "pullOffset": pulled.0,
            });
            table.insert(front.queue_key(topic.name(), key), row);
        }
        let readings = census.sightings.iter().flat_map(|it| &it.readings);
        rate += readings
            .filter(|it| it.key.topic == topic.id())
            .map(|it| it.messages_a_second)
            .sum::<f64>();
    }
    Ok(Command::json(&json!({"consumeTps": rate, "offsetTable": table})))
}
