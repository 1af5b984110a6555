//! Resetting a group's offsets, and telling its members.

use std::rc::Rc;

use ringmq_record::{Offset, Timestamp};
use serde_json::{Map, json};

use super::Request;
use super::offsets::find;
use super::progress::stored_group;
use crate::broker::Position;
use crate::broker::remote::PartitionKey;
use crate::rocketmq::codes::{Refusal, Status};
use crate::rocketmq::command::{Command, Fields};
use crate::rocketmq::topics::{RETRY_PREFIX, find_queue, find_topic, read_queues};
use crate::rocketmq::{Outcome, RocketMq, json};

const RESET_CLIENT_OFFSETS: i32 = 220;

/// The offsets that a reset asks for.
async fn reset_targets(
    front: &RocketMq,
    fields: &Fields,
) -> Result<Vec<(PartitionKey, Offset)>, Refusal> {
    let metadata = front.broker.metadata();
    let topic = find_topic(&metadata, fields.text("topic")?)?;
    let queue = fields.optional::<i32>("queueId")?.filter(|queue| *queue >= 0);
    let keys = match queue {
        Some(queue) => vec![find_queue(topic, queue)?],
        None => read_queues(topic),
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
    let table = targets.iter().map(|(key, offset)| (front.queue_key(topic, *key), offset.0.into()));
    let body = json::encode(&json!({"offsetTable": table.collect::<Map<_, _>>()}));
    let order = Command::one_way(RESET_CLIENT_OFFSETS).with("topic", topic).with("group", group);
    let order =
        order.with("timestamp", fields.get("timestamp").unwrap_or("-1")).with("isForce", true);
    let order = order.with_body(body.clone()).pack();
    for connections in members.clients().filter(|it| it[0].terms.is_told_of_resets) {
        for connection in connections {
            if broker.tell_anywhere(connection.at, order.clone()).await {
                break;
            }
        }
    }
    Ok(Command::success().with_body(body))
}
