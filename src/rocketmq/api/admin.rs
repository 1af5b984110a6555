//! What `mqadmin` asks about topics and groups' settings, and changes in them.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, json};

use super::Request;
use super::offsets::time_before;
use crate::broker::access::{Operation, Resource};
use crate::broker::remote::{FaultKind, PartitionKey};
use crate::rocketmq::codes::{Refusal, Status};
use crate::rocketmq::command::Command;
use crate::rocketmq::topics::{
    DEAD_LETTER_PREFIX, GroupSettings, Listing, RETRY_PREFIX, check_topic_name, find_topic,
    queues_with,
};
use crate::rocketmq::{Outcome, RocketMq, json};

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
    let topics = topics.filter(|it| request.sees(Resource::Topic(it.name())));
    let topics = topics.map(|it| (it.name().to_owned(), Listing::of(it)));
    front.built_in_topics().into_iter().chain(topics).collect()
}

pub async fn topic_names(front: Rc<RocketMq>, request: Request) -> Outcome {
    let names: Vec<_> = listings(&front, &request).into_keys().collect();
    Ok(Command::json(&json!({"topicList": names})))
}

pub async fn all_topics(front: Rc<RocketMq>, request: Request) -> Outcome {
    let row = |(name, listing): (String, Listing)| (name.clone(), listing.config(&name));
    let table: Map<_, _> = listings(&front, &request).into_iter().map(row).collect();
    Ok(Command::json(&json!({"topicConfigTable": table})))
}

pub async fn topic(front: Rc<RocketMq>, request: Request) -> Outcome {
    let name = request.command.fields.text("topic")?;
    // These have routes before their first message.
    let is_of_group = [RETRY_PREFIX, DEAD_LETTER_PREFIX].iter().any(|it| name.starts_with(it));
    let implied = front.built_in_topic(name).or(is_of_group.then_some(Listing::ONE_QUEUE));
    let stored = find_topic(&front.broker.metadata(), name).map(Listing::of);
    Ok(Command::json(&stored.or_else(|missing| implied.ok_or(missing))?.config(name)))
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
        table.insert(front.queue_key(topic.name(), queue), row);
    }
    let rate = broker.received_a_second(topic.id()).await;
    Ok(Command::json(&json!({"offsetTable": table, "topicPutTps": rate})))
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
    Ok(Command::json(&json!(GroupConfig::new(name, front.group_settings(name)?))))
}

/// Those that were configured, and those that have offsets.
pub async fn all_groups(front: Rc<RocketMq>, request: Request) -> Outcome {
    let mut groups = front.broker.metadata().configured_groups().clone();
    for listed in front.broker.list_groups_anywhere().await {
        listed?.into_iter().for_each(|group| _ = groups.entry(group.id).or_default());
    }
    groups.retain(|name, _| request.sees(Resource::Group(name)));
    let table: BTreeMap<_, _> =
        groups.iter().map(|(name, it)| (name, GroupConfig::new(name, *it))).collect();
    Ok(Command::json(&json!({"subscriptionGroupTable": table})))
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

/// Deletes a group's offsets and locks, which it allows only while it has no members.
async fn clean_offsets(front: &RocketMq, group: &str) -> Result<(), Refusal> {
    front.broker.flush_commits(group).await;
    match front.broker.delete_group_anywhere(group).await {
        Err(fault) if fault.kind == FaultKind::UnknownGroup => Ok(()),
        outcome => Ok(outcome?),
    }
}
