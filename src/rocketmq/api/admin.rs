//! What `mqadmin` asks about topics, groups' settings and the node, and changes in them.

use std::collections::BTreeMap;
use std::rc::Rc;

use ringmq_record::Offset;
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};

use super::Request;
use super::consumers::{answer, clean_offsets, queue_key, sees, time_before};
use crate::broker::access::{Operation, Resource};
use crate::broker::remote::PartitionKey;
use crate::rocketmq::codes::{Refusal, Status};
use crate::rocketmq::command::Command;
use crate::rocketmq::topics::{
    DEAD_LETTER_PREFIX, GroupSettings, Listing, RETRY_PREFIX, check_topic_name, find_queue,
    find_topic, queues_with,
};
use crate::rocketmq::{Outcome, RocketMq, json};

/// The oldest message is found by a read of each queue, so not among more than these.
const MAX_SURVEYED_QUEUES: usize = 256;

fn changeable<'a>(front: &RocketMq, request: &'a Request) -> Result<&'a str, Refusal> {
    let name = request.command.fields.text("topic")?;
    match front.built_in_topic(name) {
        Some(_) => {
            Err(Refusal::new(Status::INVALID_PARAMETER, format!("{name} is a system topic")))
        }
        None => Ok(name),
    }
}

pub async fn update_topic(front: Rc<RocketMq>, request: Request) -> Outcome {
    let fields = &request.command.fields;
    let (read, write) = (fields.value("readQueueNums")?, fields.value("writeQueueNums")?);
    let queues = queues_with(read, write, fields.value("perm")?);
    let (name, identity) = (changeable(&front, &request)?, &request.session.identity);
    let old = front.broker.latest_metadata().await?.topic(name).map(|topic| topic.queues());
    if old.is_none() || !identity.may(Operation::Alter, Resource::Topic(name)) {
        identity.require_creation(name)?;
    }
    // Programs create their topics at every start, which alters nothing.
    if old.is_some_and(|old| old != queues) {
        identity.require(Operation::Alter, Resource::Topic(name))?;
    }
    front.shape_topic(name, queues).await?;
    request.record(format_args!("set topic {name:?} to {queues:?}"));
    Ok(Command::success())
}

/// A topic that does not exist counts as deleted.
pub async fn delete_topic(front: Rc<RocketMq>, request: Request) -> Outcome {
    let (name, metadata) = (changeable(&front, &request)?, front.broker.latest_metadata().await?);
    if let Some(topic) = metadata.topic(name) {
        front.broker.delete_topic(topic.id()).await?;
        request.record(format_args!("deleted topic {name:?}"));
    }
    Ok(Command::success())
}

/// Routes follow the topics themselves, and no keys and values are stored, so a name server has
/// nothing of its own to forget.
pub async fn forget(front: Rc<RocketMq>, _: Request) -> Outcome {
    front.broker.fresh_metadata().await;
    Ok(Command::success())
}

/// All that RocketMQ's clients can name, and this one may see.
fn listings(front: &RocketMq, request: &Request) -> BTreeMap<String, Listing> {
    let metadata = front.broker.metadata();
    let topics = metadata.topics().filter(|it| !it.is_internal());
    let topics = topics.filter(|it| check_topic_name(it.name()).is_ok());
    let topics = topics.filter(|it| sees(request, Resource::Topic(it.name())));
    let topics = topics.map(|it| (it.name().to_owned(), Listing::of(it)));
    front.built_in_topics().into_iter().chain(topics).collect()
}

pub async fn topic_names(front: Rc<RocketMq>, request: Request) -> Outcome {
    answer(&json!({"topicList": listings(&front, &request).into_keys().collect::<Vec<_>>()}))
}

fn topic_config(name: &str, Listing { read, write, permission }: Listing) -> serde_json::Value {
    json!({"topicName": name, "readQueueNums": read, "writeQueueNums": write, "perm": permission})
}

pub async fn all_topics(front: Rc<RocketMq>, request: Request) -> Outcome {
    let row = |(name, listing): (String, _)| (name.clone(), topic_config(&name, listing));
    let table: Map<_, _> = listings(&front, &request).into_iter().map(row).collect();
    answer(&json!({"topicConfigTable": table}))
}

pub async fn topic(front: Rc<RocketMq>, request: Request) -> Outcome {
    let name = request.command.fields.text("topic")?;
    // These have routes before their first message.
    let is_of_group = [RETRY_PREFIX, DEAD_LETTER_PREFIX].iter().any(|it| name.starts_with(it));
    let implied = front.built_in_topic(name).or(is_of_group.then_some(Listing::ONE_QUEUE));
    let stored = find_topic(&front.broker.metadata(), name).map(Listing::of);
    answer(&topic_config(name, stored.or_else(|missing| implied.ok_or(missing))?))
}

pub async fn topic_status(front: Rc<RocketMq>, request: Request) -> Outcome {
    let (broker, metadata) = (&front.broker, front.broker.metadata());
    let topic = find_topic(&metadata, request.command.fields.text("topic")?)?;
    let shown = topic.queues().read.max(topic.queues().write) as usize;
    let queues: Vec<_> = PartitionKey::all_of(topic).take(shown).collect();
    let mut table = Map::new();
    for (&queue, extent) in queues.iter().zip(broker.extents(&queues).await) {
        let extent = extent?;
        let row = json!({
            "minOffset": extent.start.0,
            "maxOffset": extent.end.0,
            "lastUpdateTimestamp": time_before(&front, &request, queue, extent.end).await,
        });
        table.insert(queue_key(&front, topic.name(), queue), row);
    }
    answer(
        &json!({"offsetTable": table, "topicPutTps": broker.received_a_second(topic.id()).await}),
    )
}

/// The part of RocketMQ's `SubscriptionGroupConfig` that has a meaning here.
#[derive(Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GroupConfig {
    group_name: String,
    consume_enable: bool,
    consume_broadcast_enable: bool,
    consume_message_orderly: bool,
    retry_max_times: i32,
    retry_queue_nums: i32,
    notify_consumer_ids_changed_enable: bool,
}

impl GroupConfig {
    fn new(name: &str, settings: GroupSettings) -> Self {
        Self {
            group_name: name.to_owned(),
            consume_enable: settings.may_consume,
            consume_broadcast_enable: settings.may_broadcast,
            consume_message_orderly: settings.is_orderly,
            retry_max_times: settings.max_retries,
            retry_queue_nums: settings.retry_queues,
            notify_consumer_ids_changed_enable: settings.notifies_members,
        }
    }
}

impl Default for GroupConfig {
    fn default() -> Self {
        Self::new("", GroupSettings::default())
    }
}

pub async fn update_group(front: Rc<RocketMq>, request: Request) -> Outcome {
    let config: GroupConfig = json::decode(&request.command.body)?;
    let name = &config.group_name;
    request.session.identity.require(Operation::AlterConfigs, Resource::Group(name))?;
    let settings = GroupSettings {
        may_consume: config.consume_enable,
        may_broadcast: config.consume_broadcast_enable,
        is_orderly: config.consume_message_orderly,
        max_retries: config.retry_max_times,
        retry_queues: config.retry_queue_nums,
        notifies_members: config.notify_consumer_ids_changed_enable,
    };
    front.set_group_settings(name, Some(settings)).await?;
    request.record(format_args!("set group {name:?} to {settings:?}"));
    Ok(Command::success())
}

pub async fn group(front: Rc<RocketMq>, request: Request) -> Outcome {
    let name = request.command.fields.text("group")?;
    answer(&json!(GroupConfig::new(name, front.group_settings(name)?)))
}

/// Those that were configured, and those that have offsets.
pub async fn all_groups(front: Rc<RocketMq>, request: Request) -> Outcome {
    let mut groups = front.broker.metadata().configured_groups().clone();
    for listed in front.broker.list_groups_anywhere().await {
        listed?.into_iter().for_each(|group| _ = groups.entry(group.id).or_default());
    }
    groups.retain(|name, _| sees(&request, Resource::Group(name)));
    let table: BTreeMap<_, _> =
        groups.iter().map(|(name, it)| (name, GroupConfig::new(name, *it))).collect();
    answer(&json!({"subscriptionGroupTable": table}))
}

pub async fn delete_group(front: Rc<RocketMq>, request: Request) -> Outcome {
    let fields = &request.command.fields;
    let name = fields.text("groupName")?;
    if fields.optional("cleanOffset")? == Some(true) {
        clean_offsets(&front, name).await?;
    }
    front.set_group_settings(name, None).await?;
    request.record(format_args!("deleted group {name:?}"));
    Ok(Command::success())
}

pub async fn node_settings(front: Rc<RocketMq>, _: Request) -> Outcome {
    let mut settings = front.broker.settings().clone();
    settings.rocketmq_port = settings.rocketmq_port.map(|_| front.here().port());
    Ok(Command::success().with("version", "{}").with_body(settings.as_broker_conf()))
}

/// -1 for an empty queue.
pub async fn first_time(front: Rc<RocketMq>, request: Request) -> Outcome {
    let (fields, metadata) = (&request.command.fields, front.broker.metadata());
    let queue =
        find_queue(find_topic(&metadata, fields.text("topic")?)?, fields.value("queueId")?)?;
    let extent = front.broker.extents(&[queue]).await.swap_remove(0)?;
    let time = time_before(&front, &request, queue, Offset(extent.start.0 + 1)).await;
    Ok(Command::success().with("timestamp", if time > 0 { time } else { -1 }))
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
pub async fn node_status(front: Rc<RocketMq>, request: Request) -> Outcome {
    let (broker, traffic) = (&front.broker, front.broker.traffic().await);
    let mut table = BTreeMap::from([
        ("brokerActive", true.to_string()),
        ("brokerVersion", crate::rocketmq::command::VERSION.to_string()),
        ("brokerVersionDesc", concat!("RingMQ_", env!("CARGO_PKG_VERSION")).to_owned()),
        ("msgPutTotalTodayNow", traffic.received_since_start.to_string()),
        ("msgGetTotalTodayNow", broker.delivered_messages().await.to_string()),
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
    answer(&json!({"table": table}))
}
