//! What tools ask about clients and groups, and resetting a group's offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ringmq_record::{Offset, Timestamp};
use serde_json::{Map, Value, json};

use super::Request;
use super::heartbeat::{BROADCASTING, CLUSTERING, PULL, PUSH};
use super::locks::MessageQueue;
use super::offsets::find;
use crate::broker::Position;
use crate::broker::access::{Operation, Resource};
use crate::broker::presence::{Census, Client, Sought, Subscription};
use crate::broker::remote::{FaultKind, GroupReport, PartitionKey};
use crate::rocketmq::clients::pack;
use crate::rocketmq::codes::{Refusal, Status};
use crate::rocketmq::command::{Command, Fields};
use crate::rocketmq::signature::CREDENTIAL_FIELDS;
use crate::rocketmq::topics::{RETRY_PREFIX, find_queue, find_topic};
use crate::rocketmq::{Outcome, RocketMq, json};

const RESET_CLIENT_OFFSETS: i32 = 220;

pub(super) fn answer(body: &Value) -> Outcome {
    Ok(Command::success().with_body(json::encode(body)))
}

pub(super) fn sees(request: &Request, resource: Resource<'_>) -> bool {
    request.session.identity.may(Operation::Describe, resource)
}

pub(super) fn queue_key(front: &RocketMq, topic: &str, key: PartitionKey) -> String {
    let broker_name = front.broker.settings().rocketmq_broker_name.clone();
    json::bare_key(MessageQueue { broker_name, queue_id: key.index, topic: topic.to_owned() })
}

/// Each client once, though it is connected to every node, unless two share an id.
fn connections(census: &Census) -> Vec<Value> {
    let fullest = census.clients().filter_map(|connections| {
        connections.chunk_by(|a, b| a.at.node == b.at.node).max_by_key(|on_node| on_node.len())
    });
    let describe = |Client { id, host, port, language, version }: &Client| {
        let address = format!("{host}:{port}");
        let id = if id.is_empty() { &address } else { id };
        json!({"clientAddr": address, "clientId": id, "language": language, "version": version})
    };
    fullest.flatten().map(|it| describe(&it.client)).collect()
}

fn subscription_data(subscription: &Subscription) -> Value {
    let Subscription { topic, is_sql, expression, version } = subscription;
    let tags = expression.split("||").map(str::trim);
    let tags: BTreeSet<_> = tags.filter(|tag| !is_sql && !["", "*"].contains(tag)).collect();
    // Java's `String.hashCode`.
    let hash = |tag: &&str| {
        tag.encode_utf16().fold(0i32, |sum, it| sum.wrapping_mul(31).wrapping_add(it.into()))
    };
    json!({
        "classFilterMode": false,
        "codeSet": tags.iter().map(hash).collect::<Vec<_>>(),
        "expressionType": if *is_sql { "SQL92" } else { "TAG" },
        "subString": expression,
        "subVersion": version,
        "tagsSet": tags,
        "topic": topic,
    })
}

pub async fn consumer_connections(front: Rc<RocketMq>, request: Request) -> Outcome {
    let group = request.command.fields.text("consumerGroup")?;
    let census = front.broker.census(Sought::Members(group.to_owned())).await;
    let Some(terms) = census.sightings.first().map(|it| &it.terms) else {
        let remark = format!("the consumer group[{group}] not online");
        return Err(Refusal::new(Status::CONSUMER_NOT_ONLINE, remark));
    };
    let mut all: Vec<_> = census.sightings.iter().flat_map(|it| &it.terms.subscriptions).collect();
    all.retain(|it| sees(&request, Resource::Topic(&it.topic)));
    all.sort_by_key(|it| it.version);
    let newest: BTreeMap<_, _> = all.into_iter().map(|it| (&it.topic, it)).collect();
    let table: Map<_, _> =
        newest.into_iter().map(|(topic, it)| (topic.clone(), subscription_data(it))).collect();
    answer(&json!({
        "connectionSet": connections(&census),
        "consumeFromWhere": terms.start,
        "consumeType": if terms.is_push { PUSH } else { PULL },
        "messageModel": if terms.is_broadcast { BROADCASTING } else { CLUSTERING },
        "subscriptionTable": table,
    }))
}

pub async fn producer_connections(front: Rc<RocketMq>, request: Request) -> Outcome {
    let group = request.command.fields.text("producerGroup")?;
    let census = front.broker.census(Sought::Producers(group.to_owned())).await;
    if census.sightings.is_empty() {
        let remark = format!("the producer group[{group}] not exist");
        return Err(Refusal::new(Status::SYSTEM_ERROR, remark));
    }
    answer(&json!({"connectionSet": connections(&census)}))
}

pub async fn groups_of_topic(front: Rc<RocketMq>, request: Request) -> Outcome {
    let mut groups = front.broker.groups_of_topic(request.command.fields.text("topic")?).await?;
    groups.retain(|group| sees(&request, Resource::Group(group)));
    answer(&json!({"groupList": groups}))
}

/// Passes a tool's request on to the consumer that it names, and the response back.
pub async fn ask_consumer(front: Rc<RocketMq>, request: Request) -> Outcome {
    let Command { code, fields, body, .. } = &request.command;
    let mut question = Command::request(*code).with_body(body.clone());
    for (name, value) in fields.iter().filter(|(name, _)| !CREDENTIAL_FIELDS.contains(name)) {
        question.fields.push_text(name, value);
    }
    front.call_client(fields.text("clientId")?, question).await
}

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

/// When the message before `offset` was stored, or 0 if it is gone.
pub(super) async fn time_before(
    front: &RocketMq,
    reader: &Request,
    key: PartitionKey,
    offset: Offset,
) -> i64 {
    let read = async {
        let last = Offset(Some(offset.0 - 1).filter(|last| *last >= 0)?);
        let mut stretch = front.broker.read_stretch(reader.session.line(), key, last).await.ok()?;
        Some(stretch.take_record(&front.broker).await.ok()??.timestamp.0)
    };
    read.await.unwrap_or(0)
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
    let topics = topics.into_iter().filter(|name| sees(&request, Resource::Topic(name)));
    for topic in topics.filter_map(|name| find_topic(&metadata, name).ok()) {
        let keys: Vec<_> = PartitionKey::all_of(topic).take(topic.queues().read as usize).collect();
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
            table.insert(queue_key(&front, topic.name(), key), row);
        }
        let readings = census.sightings.iter().flat_map(|it| &it.readings);
        rate += readings
            .filter(|it| it.key.topic == topic.id())
            .map(|it| it.messages_a_second)
            .sum::<f64>();
    }
    answer(&json!({"consumeTps": rate, "offsetTable": table}))
}

/// The offsets that a reset asks for.
async fn reset_targets(
    front: &RocketMq,
    fields: &Fields,
) -> Result<Vec<(PartitionKey, Offset)>, Refusal> {
    let metadata = front.broker.metadata();
    let topic = find_topic(&metadata, fields.text("topic")?)?;
    let queue = fields.optional::<i32>("queueId")?.filter(|queue| *queue >= 0);
    let keys: Vec<_> = match queue {
        Some(queue) => vec![find_queue(topic, queue)?],
        None => PartitionKey::all_of(topic).take(topic.queues().read as usize).collect(),
    };
    if let Some(offset) =
        fields.optional("offset")?.filter(|offset| queue.is_some() && *offset != -1)
    {
        let extent = front.broker.extents(&keys).await.remove(0)?;
        if !(extent.start.0..=extent.end.0).contains(&offset) {
            let remark = format!(
                "offset {offset} is outside the queue's {} to {}",
                extent.start, extent.end
            );
            return Err(Refusal::new(Status::SYSTEM_ERROR, remark));
        }
        return Ok(vec![(keys[0], Offset(offset))]);
    }
    let position = match fields.value("timestamp")? {
        ..0 => Position::End,
        time => Position::Time(Timestamp(time)),
    };
    Ok(keys.iter().copied().zip(find(front, &keys, position).await?).collect())
}

pub async fn reset_offsets(front: Rc<RocketMq>, request: Request) -> Outcome {
    let (broker, fields) = (&front.broker, &request.command.fields);
    let (group, topic) = (fields.text("group")?, fields.text("topic")?);
    let mut targets = reset_targets(&front, fields).await?;
    let stored = stored_group(&front, group).await?;
    let metadata = broker.metadata();
    let is_known = metadata.group_settings(group).is_some()
        || metadata.topic(&format!("{RETRY_PREFIX}{group}")).is_some();
    if stored.is_none() && !is_known {
        let remark = format!("group {group:?} does not exist");
        return Err(Refusal::new(Status::SUBSCRIPTION_GROUP_NOT_EXIST, remark));
    }
    // Without force, offsets only go back. A reset of one queue has no such choice.
    if fields.get("isForce") == Some("false")
        && fields.optional("queueId")?.is_none_or(|it: i32| it < 0)
    {
        for old in stored
            .iter()
            .flat_map(|it| &it.offsets)
            .filter(|it| it.topic == topic && it.offset.0 >= 0)
        {
            if let Some((_, target)) = targets.get_mut(old.partition as usize) {
                *target = old.offset.min(*target);
            }
        }
    }
    let members = broker.reset_offsets(group, &targets).await?;
    request.record(format_args!("reset the offsets of group {group:?} in topic {topic:?}"));
    let table =
        targets.iter().map(|(key, offset)| (queue_key(&front, topic, *key), offset.0.into()));
    let body = json::encode(&json!({"offsetTable": table.collect::<Map<_, _>>()}));
    let order = Command::one_way(RESET_CLIENT_OFFSETS).with("topic", topic).with("group", group);
    let order =
        order.with("timestamp", fields.get("timestamp").unwrap_or("-1")).with("isForce", true);
    let order = pack(&order.with_body(body.clone()));
    for connections in members.clients().filter(|it| it[0].terms.is_told_of_resets) {
        for connection in connections {
            if broker.tell_anywhere(connection.at, order.clone()).await {
                break;
            }
        }
    }
    Ok(Command::success().with_body(body))
}

/// Deletes a group's offsets and locks, which it allows only while it has no members.
pub async fn clean_offsets(front: &RocketMq, group: &str) -> Result<(), Refusal> {
    front.broker.flush_commits(group).await;
    match front.broker.delete_group_anywhere(group).await {
        Err(fault) if fault.kind == FaultKind::UnknownGroup => Ok(()),
        outcome => Ok(outcome?),
    }
}
