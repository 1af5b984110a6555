//! Sends: of one message or a batch, answered or one-way.

mod body;
mod header;

use std::fmt::Write;
use std::rc::Rc;

use bytes::Bytes;
use ringmq_io::sync::Permit;
use ringmq_record::{Offset, Timestamp};

pub use self::body::check_size;
use self::body::{COMPRESSED, illegal};
pub use self::header::SendHeader;
use super::{Request, holding, reply, retry};
use crate::broker::remote::PartitionKey;
use crate::cluster::{PartitionNumber, Topic};
use crate::rocketmq::codes::{Refusal, Status};
use crate::rocketmq::command::Command;
use crate::rocketmq::message::{
    KEPT_BITS, KEYS, Locator, Message, MessageId, Properties, TRANSACTION_BITS, UNIQUE_KEY,
};
use crate::rocketmq::session::Responder;
use crate::rocketmq::topics::{
    RETRY_PREFIX, TEMPLATE_TOPIC, check_topic_name, find_topic, no_such_queue,
};
use crate::rocketmq::{Outcome, RocketMq};

/// RocketMQ's brokers keep their own records in these, so its tools would misread ours.
const FORBIDDEN_TOPICS: [&str; 6] = [
    "SCHEDULE_TOPIC_XXXX",
    "RMQ_SYS_TRANS_HALF_TOPIC",
    "RMQ_SYS_TRANS_OP_HALF_TOPIC",
    "TRANS_CHECK_MAX_TIME_TOPIC",
    "SELF_TEST_TOPIC",
    "OFFSET_MOVED_EVENT",
];
/// So many fit the least memory that a shard has for them.
const MAX_BATCH_MESSAGES: usize = 20_000;
/// What a message of a batch takes beyond its place in the request: decoded, stored, and as an id.
const ITEM_OVERHEAD_BYTES: usize = 512;

/// A send that has been checked.
struct Accepted {
    key: PartitionKey,
    number: PartitionNumber,
    /// At least one.
    messages: Vec<Message>,
    is_batch: bool,
    /// For a send to a group's retry topic: the group, and how often its messages may be retried.
    retry: Option<(String, i32)>,
    /// For what it takes beyond its request.
    room: Option<Permit>,
}

/// Returns once the messages are queued, so that the connection's next come after them.
pub async fn send(front: &Rc<RocketMq>, request: Request, responder: Responder) {
    let accepted = match accept(front, &request).await {
        Ok(accepted) => accepted,
        Err(refusal) => return responder.answer(Err(refusal)),
    };
    let admission = request.admission;
    if accepted.retry.is_none() && !holding::wants(&accepted.messages[0]) {
        return post(front, accepted, move |outcome| {
            responder.answer(outcome);
            drop(admission);
        });
    }
    let (io, front) = (front.broker.io(), front.clone());
    io.spawn(async move {
        responder.answer(store_elsewhere(&front, accepted).await);
        drop(admission);
    });
}

fn post(front: &Rc<RocketMq>, accepted: Accepted, answer: impl FnOnce(Outcome) + 'static) {
    let Accepted { key, number, messages, is_batch, room, .. } = accepted;
    let (count, host) = (messages.len() as u32, messages[0].store_host);
    let unique_key = messages[0].properties.shared(UNIQUE_KEY).filter(|_| !is_batch);
    let broker = front.broker.clone();
    let stored = move |first: Offset| {
        broker.meter_received(key.topic, count.into());
        let id = |place| MessageId(host, Locator::new(number, first.after(place)));
        let mut ids = String::with_capacity(33 * count as usize);
        for place in 0..count {
            let _ = write!(ids, "{}{}", if place == 0 { "" } else { "," }, id(place));
        }
        receipt(&ids, key.index, first, unique_key)
    };
    front.sends.post(key, &messages[..], move |outcome| {
        answer(outcome.map(stored).map_err(Refusal::from));
        drop(room);
    });
}

fn receipt(ids: &str, queue: i32, offset: Offset, unique_key: Option<Bytes>) -> Command {
    let mut response = Command::success().with("queueId", queue).with("queueOffset", offset.0);
    response.fields.push_text("msgId", ids);
    // Without this, the Go client traces nothing.
    response.fields.push_text("TRACE_ON", "true");
    if let Some(unique_key) = unique_key.as_deref().and_then(|it| str::from_utf8(it).ok()) {
        response.fields.push_text("transactionId", unique_key);
    }
    response
}

/// For one message that is held back, or has been retried too often.
async fn store_elsewhere(front: &Rc<RocketMq>, accepted: Accepted) -> Outcome {
    let Accepted { key, mut messages, retry, room: _room, .. } = accepted;
    let message = messages.swap_remove(0);
    let (host, unique_key) = (message.store_host, message.properties.shared(UNIQUE_KEY));
    let answer = |locator, offset| {
        front.broker.meter_received(key.topic, 1);
        receipt(&MessageId(host, locator).to_string(), key.index, offset, unique_key)
    };
    let is_dead = match &retry {
        Some((_, limit)) if message.reconsume_times > *limit => true,
        // An orderly consumer retries by itself, and sends a message here when it gives up.
        Some((group, _)) => front.broker.holds_locks(group).await?,
        None => false,
    };
    let (key, offset) = match retry.filter(|_| is_dead) {
        Some((group, _)) => retry::dead_letter(front, &group, message).await?,
        None if holding::wants(&message) => {
            let diverted = front.divert(key, message).await?;
            let mut response = answer(diverted.locator, diverted.offset);
            diverted.recall_handle.iter().for_each(|it| response.fields.push("recallHandle", it));
            return Ok(response);
        }
        None => (key, front.store(key, vec![message]).await?),
    };
    Ok(answer(front.locator(key, offset).await?, offset))
}

async fn accept(front: &Rc<RocketMq>, request: &Request) -> Result<Accepted, Refusal> {
    let header = SendHeader::of(&request.command)?;
    if FORBIDDEN_TOPICS.contains(&header.topic) {
        let remark = format!("sending to the system topic {} is forbidden", header.topic);
        return Err(Refusal::new(Status::NO_PERMISSION, remark));
    }
    let retry = match header.topic.strip_prefix(RETRY_PREFIX) {
        Some(_) if header.is_batch => return Err(illegal("a retry topic takes no batches")),
        Some(group) => {
            let settings = front.group_settings(group)?;
            Some((group.to_owned(), header.max_reconsume_times.unwrap_or(settings.max_retries)))
        }
        None => None,
    };
    let (mut body, mut room) = (request.command.body.clone(), None);
    check_size(front, &body)?;
    if header.system_flag & COMPRESSED != 0 {
        let (plain, permit) = Box::pin(body::inflate(front, body, header.system_flag)).await?;
        (body, room) = (plain, Some(permit));
    }

    let mut metadata = front.broker.metadata();
    if metadata.topic(header.topic).is_none() {
        Box::pin(create_topic(front, request, &header)).await?;
        metadata = front.broker.metadata();
    }
    let topic = find_topic(&metadata, header.topic)?;
    let key = choose_queue(front, topic, header.queue)?;
    let number = match topic.number(key.index) {
        Some(number) => number,
        None => front.number(key).await?,
    };

    let new_message = |flag, body, properties: &[u8]| {
        let mut message = Message {
            body,
            properties: Properties::parse(properties),
            flag,
            system_flag: header.system_flag & KEPT_BITS,
            born_time: Timestamp(header.born_time),
            born_host: request.session.peer,
            store_time: Timestamp(front.broker.io().unix_millis()),
            store_host: front.here(),
            reconsume_times: header.reconsume_times,
        };
        complete(front, topic, &mut message.properties).map(|()| message)
    };
    let messages = if header.is_batch {
        Box::pin(split_batch(front, &body, &mut room, new_message)).await?
    } else {
        vec![new_message(header.flag, body, header.properties.as_bytes())?]
    };
    if retry.is_none() {
        reply::note_requester(front, &request.session, header.group, &messages[0]);
    }
    if header.system_flag & TRANSACTION_BITS != 0 {
        // A check-back may come before its first heartbeat.
        front.note_producer(&request.session, header.group);
    }
    Ok(Accepted { key, number, messages, is_batch: header.is_batch, retry, room })
}

async fn split_batch(
    front: &RocketMq,
    body: &Bytes,
    room: &mut Option<Permit>,
    new_message: impl Fn(i32, Bytes, &[u8]) -> Result<Message, Refusal>,
) -> Result<Vec<Message>, Refusal> {
    let count = body::items(body).count();
    if !(1..=MAX_BATCH_MESSAGES).contains(&count) {
        return Err(illegal(format!(
            "a batch must have 1 to {MAX_BATCH_MESSAGES} messages, not {count}"
        )));
    }
    match room {
        // Waiting for more of the same budget could deadlock.
        Some(room) => room.resize(room.amount() + count * ITEM_OVERHEAD_BYTES),
        None => *room = Some(front.unpacked.acquire(count * ITEM_OVERHEAD_BYTES).await),
    }
    let mut messages = Vec::with_capacity(count);
    for item in body::items(body) {
        let body::Item { flag, body: part, properties } = item?;
        let message = new_message(flag, body.slice_ref(part), properties)?;
        if holding::wants(&message) {
            return Err(illegal("a batch cannot hold delayed or transactional messages"));
        }
        messages.push(message);
        front.broker.io().share_time().await;
    }
    Ok(messages)
}

/// Adds the properties that a broker does, and checks them all.
fn complete(front: &RocketMq, topic: &Topic, properties: &mut Properties) -> Result<(), Refusal> {
    if properties.get(UNIQUE_KEY).is_none() {
        let io = front.broker.io();
        properties.set(UNIQUE_KEY, format!("{:016X}{:016X}", io.random(), io.random()));
    }
    // A reply's topic is named after it.
    properties.set_shared("CLUSTER", front.cluster_name.clone());
    if topic.settings.cleanup_policy.compact && properties.get(KEYS).is_none() {
        return Err(illegal("the topic is compacted, so a message needs a key"));
    }
    properties.check().map_err(illegal)
}

async fn create_topic(
    front: &RocketMq,
    request: &Request,
    header: &SendHeader<'_>,
) -> Result<(), Refusal> {
    let (settings, name) = (front.broker.settings(), header.topic);
    check_topic_name(name)?;
    let refused = |why| {
        let remark = format!("topic {name} does not exist, and {why}; use `mqadmin updateTopic`");
        Err(Refusal::new(Status::TOPIC_NOT_EXIST, remark))
    };
    let queues = match header.template {
        _ if name.starts_with(RETRY_PREFIX) => 1,
        // It may have been created through another node a moment ago.
        _ if front.broker.latest_metadata().await?.topic(name).is_some() => return Ok(()),
        _ if !settings.auto_create_topics_enable => {
            return refused("auto.create.topics.enable is off");
        }
        TEMPLATE_TOPIC => {
            request.session.identity.require_creation(name)?;
            header.template_queues.clamp(1, settings.rocketmq_default_queues)
        }
        _ => return refused("the producer's createTopicKey is not TBW102"),
    };
    front.ensure_topic(name, queues).await?;
    // A retry topic is part of its group, and any member's heartbeat makes it too.
    if !name.starts_with(RETRY_PREFIX) {
        request.session.identity.caller().record_first_use(name);
    }
    Ok(())
}

fn choose_queue(front: &RocketMq, topic: &Topic, wanted: i32) -> Result<PartitionKey, Refusal> {
    let queues = topic.queues();
    if !queues.may_write || queues.write == 0 {
        let remark =
            format!("topic {} is not writable: see its perm and writeQueueNums", topic.name());
        return Err(Refusal::new(Status::NO_PERMISSION, remark));
    }
    // A queue that is still read takes the sends of producers whose route is out of date.
    let index = match (wanted, queues.read.max(queues.write)) {
        (..0, _) => (front.broker.io().random() % queues.write as u64) as i32,
        (_, count) if wanted >= count => return Err(no_such_queue(topic, wanted, count)),
        _ => wanted,
    };
    Ok(PartitionKey { topic: topic.id(), index })
}
