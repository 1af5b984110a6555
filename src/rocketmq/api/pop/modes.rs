//! Whether a group pulls a topic or pops it, and the queues of consumers that leave that to the node.

use std::rc::Rc;

use serde::Deserialize;
use serde_json::json;

use super::ALL_QUEUES;
use crate::broker::access::{Operation, Resource};
use crate::broker::remote::PartitionKey;
use crate::cluster::Topic;
use crate::rocketmq::api::Request;
use crate::rocketmq::api::heartbeat::BROADCASTING;
use crate::rocketmq::api::offsets::is_young;
use crate::rocketmq::api::progress::stored_group;
use crate::rocketmq::codes::{Refusal, Status};
use crate::rocketmq::command::Command;
use crate::rocketmq::topics::{RETRY_PREFIX, find_topic};
use crate::rocketmq::{Outcome, RocketMq, json};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "UPPERCASE")]
enum Mode {
    #[default]
    Pull,
    Pop,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SetMode {
    topic: String,
    consumer_group: String,
    #[serde(default)]
    mode: Mode,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Query {
    topic: String,
    consumer_group: String,
    client_id: String,
    #[serde(default)]
    strategy_name: String,
    #[serde(default)]
    message_model: String,
}

/// The group goes on from its offsets. Without one, it begins as a group that pulls would.
async fn begin_popping(front: &RocketMq, group: &str, topic: &Topic) -> Result<(), Refusal> {
    let mut stored = stored_group(front, group).await?.map(|it| it.offsets).unwrap_or_default();
    stored.retain(|it| it.topic == topic.name() && it.offset.0 >= 0);
    let (keys, mut offsets) = (Vec::from_iter(PartitionKey::all_of(topic)), Vec::new());
    for (key, extent) in keys.iter().zip(front.broker.extents(&keys).await) {
        let (extent, stored) = (extent?, stored.iter().find(|it| it.partition == key.index));
        let young = is_young(&extent, keys.len()).then_some(extent.start);
        let offset = stored.map(|it| it.offset.min(extent.end).max(extent.start)).or(young);
        offsets.extend(offset.map(|offset| (*key, offset)));
    }
    Ok(front.broker.begin_popping(group, topic.id(), offsets).await?)
}

pub async fn set_mode(front: Rc<RocketMq>, request: Request) -> Outcome {
    let SetMode { topic: name, consumer_group: group, mode } = json::decode(&request.command.body)?;
    request.session.identity.require(Operation::AlterConfigs, Resource::Group(&group))?;
    request.session.identity.require(Operation::Describe, Resource::Topic(&name))?;
    if name.starts_with(RETRY_PREFIX) {
        return Err(Refusal::new(Status::NO_PERMISSION, "a retry topic is always pulled"));
    }
    front.group_settings(&group)?;
    let metadata = front.broker.fresh_metadata().await;
    let topic = find_topic(&metadata, &name)?;
    match (metadata.pop_mode(&group, topic.id()), mode) {
        (None, Mode::Pop) => begin_popping(&front, &group, topic).await?,
        (Some(_), Mode::Pull) => front.broker.end_popping(&group, topic.id()).await?,
        _ => return Ok(Command::success()),
    }
    request.record(format_args!("set group {group:?} to {mode:?} topic {name:?}"));
    front.broker.announce(&group);
    Ok(Command::success())
}

/// A consumer's queues by one of the two strategies that RocketMQ's broker has.
async fn divide(front: &RocketMq, query: &Query, queues: i32) -> Result<Vec<i32>, Refusal> {
    let mut ids = front.member_ids(&query.consumer_group).await?;
    ids.sort_unstable();
    let Ok(rank) = ids.binary_search(&query.client_id) else { return Ok(Vec::new()) };
    let (rank, members) = (rank as i32, ids.len() as i32);
    let start = |rank: i32| rank * (queues / members) + rank.min(queues % members);
    match query.strategy_name.as_str() {
        "AVG" => Ok((start(rank)..start(rank + 1)).collect()),
        "AVG_BY_CIRCLE" => Ok((rank..queues).step_by(ids.len()).collect()),
        other => Err(Refusal::new(
            Status::INVALID_PARAMETER,
            format!("the node divides queues by AVG or AVG_BY_CIRCLE, not {other:?}"),
        )),
    }
}

/// On an error a client keeps the queues that it has.
pub async fn assign(front: Rc<RocketMq>, request: Request) -> Outcome {
    let query: Query = json::decode(&request.command.body)?;
    let (name, group) = (&query.topic, &query.consumer_group);
    request.session.identity.require(Operation::Describe, Resource::Group(group))?;
    request.session.identity.require(Operation::Describe, Resource::Topic(name))?;
    let metadata = front.broker.fresh_metadata().await;
    let topic = find_topic(&metadata, name).ok();
    let queues = topic.map(Topic::queues).filter(|it| it.may_read).map_or(0, |it| it.read);
    let is_popped = topic.is_some_and(|topic| metadata.pop_mode(group, topic.id()).is_some());
    let (mode, own) = match queues {
        0 => (Mode::Pull, Vec::new()),
        _ if query.message_model == BROADCASTING => (Mode::Pull, (0..queues).collect()),
        _ if is_popped => (Mode::Pop, vec![ALL_QUEUES]),
        _ => (Mode::Pull, divide(&front, &query, queues).await?),
    };
    let assign = |id| json!({"messageQueue": front.message_queue(name, id), "mode": mode});
    let assignments = own.into_iter().map(assign);
    Ok(Command::json(&json!({"messageQueueAssignments": Vec::from_iter(assignments)})))
}
