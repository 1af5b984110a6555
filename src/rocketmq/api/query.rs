//! Finding messages by key, unique key or id.

use std::rc::Rc;

use bytes::{Bytes, BytesMut};
use ringmq_record::Timestamp;

use super::Request;
use crate::broker::access::Operation;
use crate::broker::holding::Held;
use crate::broker::remote::{KeyQuestion, PartitionKey};
use crate::broker::{KeyQuery, PartitionError};
use crate::cluster::HOLDING_TOPIC;
use crate::rocketmq::codes::{Refusal, Status};
use crate::rocketmq::command::Command;
use crate::rocketmq::locator::Located;
use crate::rocketmq::message::{Locator, Message, Position};
use crate::rocketmq::topics::find_topic;
use crate::rocketmq::{Outcome, RocketMq};

/// An answer ends with the message that takes it past this.
const ANSWER_BYTES: usize = 1 << 20;
/// Whatever the request says, as in RocketMQ.
const UNIQUE_KEY_MATCHES: usize = 32;

/// Newest first.
pub async fn by_key(front: Rc<RocketMq>, request: Request) -> Outcome {
    let (broker, fields) = (&front.broker, &request.command.fields);
    let (name, key) = (fields.text("topic")?, fields.text("key")?);
    let limit = match fields.get("_UNIQUE_KEY_QUERY") {
        Some("true") => UNIQUE_KEY_MATCHES,
        _ => fields.value::<usize>("maxNum")?.min(KeyQuery::MAX_LIMIT),
    };
    let times =
        Timestamp(fields.value("beginTimestamp")?)..=Timestamp(fields.value("endTimestamp")?);
    let key = Bytes::copy_from_slice(key.as_bytes());
    let question = KeyQuestion { key, times, limit, max_bytes: ANSWER_BYTES };
    let queues: Vec<_> = PartitionKey::all_of(find_topic(&broker.metadata(), name)?).collect();
    let _turn = front.queries.acquire(1).await;
    let searched_at = broker.io().unix_millis();
    let (found, _) = (broker.query_anywhere(&queues, question).await)
        .map_err(|mut failed| failed.swap_remove(0).1)?;
    let mut body = BytesMut::new();
    for (place, record) in found {
        let (queue, offset) = (queues[place], record.offset);
        let locator = front.locator(queue, offset).await?;
        let position = Position { topic: name, queue: queue.index, offset, locator };
        Message::from_record(record, front.here()).encode(position, &mut body);
        if body.len() > ANSWER_BYTES {
            break;
        }
    }
    let response = match body.is_empty() {
        true => Refusal::new(Status::QUERY_NOT_FOUND, "no message of that time has the key").into(),
        false => Command::success().with_body(body),
    };
    // What the index lacks is scanned, so the answer is never behind.
    Ok(response.with("indexLastUpdateTimestamp", searched_at).with("indexLastUpdatePhyoffset", 0))
}

/// A delayed or half message is shown in the queue that it is bound for.
pub async fn by_id(front: Rc<RocketMq>, request: Request) -> Outcome {
    let (broker, locator) = (&front.broker, Locator(request.command.fields.value("offset")?));
    let _turn = front.queries.acquire(1).await;
    let Located { mut key, offset, mut message } = front.message_at(locator).await?;
    let metadata = broker.metadata();
    if metadata.topic(HOLDING_TOPIC).is_some_and(|topic| topic.id() == key.topic) {
        let (destination, record) = broker.held_message(Held { partition: key, offset }).await?;
        (key, message) = (destination, Message::from_record(record, front.here()));
    }
    let topic = metadata.topic_by_id(key.topic).ok_or(PartitionError::Unknown)?;
    request.session.identity.require_unnamed(Operation::Read, topic.name())?;
    let mut body = BytesMut::new();
    message.encode(Position { topic: topic.name(), queue: key.index, offset, locator }, &mut body);
    Ok(Command::success().with_body(body))
}
