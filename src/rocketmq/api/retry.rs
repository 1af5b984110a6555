//! Messages that a consumer sends back: retried after a delay, or in the end kept as dead letters.

use std::rc::Rc;

use ringmq_record::{Offset, Timestamp};

use super::Request;
use super::holding::forget_delay;
use super::rules::misreads_refusal;
use super::transactions::forget_transaction;
use crate::broker::access::Operation;
use crate::broker::remote::PartitionKey;
use crate::rocketmq::RocketMq;
use crate::rocketmq::codes::{Refusal, Status};
use crate::rocketmq::command::Command;
use crate::rocketmq::locator::Located;
use crate::rocketmq::message::{DELAY_LEVEL, Locator, Message, MessageId, TRANSACTION_BITS};
use crate::rocketmq::session::Responder;
use crate::rocketmq::topics::{DEAD_LETTER_PREFIX, RETRY_PREFIX};

const RETRY_TOPIC: &str = "RETRY_TOPIC";
const ORIGIN_MESSAGE_ID: &str = "ORIGIN_MESSAGE_ID";
/// Ten seconds, with the usual levels.
const FIRST_LEVEL: i32 = 3;

fn copy_for_retry(
    front: &RocketMq,
    Located { key, mut message, .. }: Located,
    locator: Locator,
) -> Message {
    let properties = &mut message.properties;
    if properties.get(RETRY_TOPIC).is_none()
        && let Some(topic) = front.broker.metadata().topic_by_id(key.topic)
    {
        properties.set(RETRY_TOPIC, topic.name());
    }
    if properties.get(ORIGIN_MESSAGE_ID).is_none() {
        properties.set(ORIGIN_MESSAGE_ID, MessageId(message.store_host, locator));
    }
    // What held the message back when it was first sent must not do so again.
    forget_delay(properties);
    forget_transaction(&mut message);
    Message {
        system_flag: message.system_flag & !TRANSACTION_BITS,
        store_time: Timestamp(front.broker.io().unix_millis()),
        store_host: front.here(),
        reconsume_times: message.reconsume_times.saturating_add(1),
        ..message
    }
}

async fn own_queue(front: &RocketMq, name: String, queues: i32) -> Result<PartitionKey, Refusal> {
    let topic = front.ensure_topic(&name, queues).await?;
    let shape = front.broker.metadata().topic_by_id(topic).map(|it| it.queues());
    let shape = shape.filter(|it| it.may_write && it.write > 0).ok_or_else(|| {
        Refusal::new(Status::NO_PERMISSION, format!("topic {name} may not be written"))
    })?;
    Ok(PartitionKey { topic, index: (front.broker.io().random() % shape.write as u64) as i32 })
}

pub async fn dead_letter(
    front: &RocketMq,
    group: &str,
    mut message: Message,
) -> Result<(PartitionKey, Offset), Refusal> {
    message.properties.remove(DELAY_LEVEL);
    let key = own_queue(front, format!("{DEAD_LETTER_PREFIX}{group}"), 1).await?;
    Ok((key, front.store(key, vec![message]).await?))
}

/// Keeps a message that has failed once more as a dead letter.
pub(super) async fn give_up(
    front: &RocketMq,
    group: &str,
    failed: Located,
    locator: Locator,
) -> Result<(), Refusal> {
    dead_letter(front, group, copy_for_retry(front, failed, locator)).await.map(drop)
}

async fn take_back(front: &Rc<RocketMq>, request: &Request) -> Result<(), Refusal> {
    let fields = &request.command.fields;
    let (group, locator) = (fields.text("group")?, Locator(fields.value("offset")?));
    let (level, settings) = (fields.value::<i32>("delayLevel")?, front.group_settings(group)?);
    if settings.retry_queues <= 0 {
        return Ok(());
    }
    let max_retries = fields.optional("maxReconsumeTimes")?.unwrap_or(settings.max_retries);
    let failed = front.message_at(locator).await?;
    // Holding partitions have locators too, but what is in them has reached no consumer.
    let metadata = front.broker.metadata();
    let Some(topic) = metadata.topic_by_id(failed.key.topic).filter(|it| !it.is_internal()) else {
        let remark = format!("the message at the offset {} has not been delivered", locator.0);
        return Err(Refusal::new(Status::SYSTEM_ERROR, remark));
    };
    // Or else a group could have any topic copied to its own.
    request.session.identity.require_unnamed(Operation::Read, topic.name())?;
    let retries = failed.message.reconsume_times;
    let mut message = copy_for_retry(front, failed, locator);
    if level < 0 || retries >= max_retries {
        return dead_letter(front, group, message).await.map(drop);
    }
    let key = own_queue(front, format!("{RETRY_PREFIX}{group}"), settings.retry_queues).await?;
    let level = if level == 0 { FIRST_LEVEL.saturating_add(retries.max(0)) } else { level };
    message.properties.set(DELAY_LEVEL, level);
    front.divert(key, message).await.map(drop)
}

/// Go 2.1.2 takes any answer for success, and would drop the message. Without one, it keeps it.
pub async fn send_back(front: &Rc<RocketMq>, request: Request, responder: Responder) {
    let (io, front) = (front.broker.io(), front.clone());
    io.spawn(async move {
        let Command { fields, .. } = &request.command;
        match take_back(&front, &request).await {
            Err(Refusal { remark, .. }) if misreads_refusal(&request.command) => {
                let trouble = format!("a message cannot be taken back for a retry: {remark:?}");
                front.broker.warn_of_group(fields.get("group").unwrap_or_default(), &trouble);
            }
            outcome => responder.answer(outcome.map(|()| Command::success())),
        }
    });
}
