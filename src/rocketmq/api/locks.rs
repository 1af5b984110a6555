//! The locks on queues that orderly consumers take.

use std::rc::Rc;

use serde::Deserialize;
use serde_json::json;

use super::Request;
use crate::broker::access::{Operation, Resource};
use crate::broker::groups::LockRequest;
use crate::broker::remote::PartitionKey;
use crate::rocketmq::codes::Refusal;
use crate::rocketmq::command::Command;
use crate::rocketmq::topics::{MessageQueue, check_group_name, find_queue, find_topic};
use crate::rocketmq::{Outcome, RocketMq, json};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Body {
    consumer_group: String,
    client_id: String,
    mq_set: Option<Vec<MessageQueue>>,
}

/// With the queues among those named that exist.
fn read(
    front: &RocketMq,
    request: &Request,
) -> Result<(Body, Vec<(PartitionKey, MessageQueue)>), Refusal> {
    let (mut body, metadata): (Body, _) =
        (json::decode(&request.command.body)?, front.broker.metadata());
    check_group_name(&body.consumer_group)?;
    let identity = &request.session.identity;
    identity.require(Operation::Read, Resource::Group(&body.consumer_group))?;
    for queue in body.mq_set.iter().flatten() {
        identity.require(Operation::Read, Resource::Topic(&queue.topic))?;
    }
    let with_key = |queue: MessageQueue| {
        Some((find_queue(find_topic(&metadata, &queue.topic).ok()?, queue.queue_id).ok()?, queue))
    };
    let queues = body.mq_set.take().into_iter().flatten().filter_map(with_key).collect();
    Ok((body, queues))
}

pub async fn lock(front: Rc<RocketMq>, request: Request) -> Outcome {
    let (body, queues) = read(&front, &request)?;
    front.group_settings(&body.consumer_group)?;
    let take =
        LockRequest::Take { client: body.client_id, keys: queues.iter().map(|it| it.0).collect() };
    let granted = front.broker.lock_anywhere(&body.consumer_group, take).await?;
    // They come back in the order in which they were asked for.
    let mut granted = granted.into_iter().peekable();
    let locked = queues.into_iter().filter(|(key, _)| granted.next_if_eq(key).is_some());
    let locked: Vec<_> = locked.map(|(_, queue)| queue).collect();
    Ok(Command::json(&json!({"lockOKMQSet": locked})))
}

pub async fn unlock(front: Rc<RocketMq>, request: Request) -> Outcome {
    let (body, queues) = read(&front, &request)?;
    // The next holder begins at the offset that this one committed last.
    front.broker.flush_commits(&body.consumer_group).await;
    let keys = queues.into_iter().map(|it| it.0).collect();
    let release = LockRequest::Release { client: body.client_id, keys };
    front.broker.lock_anywhere(&body.consumer_group, release).await?;
    Ok(Command::success())
}
