//! Finding a message by the id that RocketMQ's clients call `offsetMsgId`.

use super::page::shown_record;
use crate::admin::caller::Caller;
use crate::admin::error::{ApiError, Code, quote};
use crate::admin::model::FoundMessage;
use crate::admin::request::{Answer, Reply, Request};
use crate::broker::Broker;
use crate::broker::access::{Operation, Resource};
use crate::broker::holding::Held;
use crate::broker::locator::Locator;
use crate::broker::remote::FaultKind;
use crate::cluster::HOLDING_TOPIC;

pub async fn find(request: Request) -> Answer {
    let Request { service, caller, name, .. } = request;
    let locator = Locator::in_message_id(&name).ok_or_else(|| {
        let message = format!("{} is no message id: 32 or 56 hexadecimal digits", quote(&name));
        ApiError::new(Code::InvalidName, message)
    })?;
    let read = async move |broker: Broker| read(&broker, &caller, locator).await;
    let (found, _turn) = service.read(read).await?;
    let absent = || ApiError::new(Code::UnknownMessage, format!("no message has the id {name}"));
    Ok(Reply::ok(&found?.ok_or_else(absent)?))
}

/// A refusal would name the topic, so what the caller may not read is absent. This runs on a shard.
async fn read(
    broker: &Broker,
    caller: &Caller,
    locator: Locator,
) -> Result<Option<FoundMessage>, ApiError> {
    let metadata = broker.fresh_metadata().await;
    let Some((mut key, low)) = broker.resolve_locator(locator) else { return Ok(None) };
    let Some(mut record) = broker.located_record(key, low).await? else { return Ok(None) };
    let offset = record.offset;
    let held = metadata.topic(HOLDING_TOPIC).is_some_and(|topic| topic.id() == key.topic);
    if held {
        (key, record) = match broker.held_message(Held { partition: key, offset }).await {
            Err(fault) if fault.kind == FaultKind::OutOfRange => return Ok(None),
            outcome => outcome?,
        };
        record.offset = offset;
    }
    let topic = metadata.topic_by_id(key.topic).map(|topic| topic.name().to_owned());
    let topic = topic.filter(|name| caller.may(Operation::Read, Resource::Topic(name)));
    Ok(topic.map(|topic| FoundMessage { topic, held, record: shown_record(key.index, record) }))
}
