//! Messages that do not go straight to their queue: delay levels, timers and their recall.

use std::rc::Rc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use ringmq_record::{Offset, Timestamp};

use super::{Request, transactions};
use crate::broker::holding::{Held, Ticket};
use crate::broker::remote::{FaultKind, PartitionKey};
use crate::rocketmq::codes::{Refusal, Status};
use crate::rocketmq::command::Command;
use crate::rocketmq::message::{DELAY_LEVEL, Locator, Message, Properties, UNIQUE_KEY};
use crate::rocketmq::topics::{RETRY_PREFIX, find_topic};
use crate::rocketmq::{Outcome, RocketMq};

/// In their order of precedence, each with its unit in milliseconds if it counts from now.
const TIMERS: [(&str, Option<i64>); 3] =
    [("TIMER_DELAY_SEC", Some(1000)), ("TIMER_DELAY_MS", Some(1)), ("TIMER_DELIVER_MS", None)];
/// Marks a message whose timer has run, so that it does not run again if a client passes it on.
const TIMER_END: &str = "TIMER_OUT_MS";
const HANDLE_VERSION: &str = "v1";

/// What the sender of a held message is told.
pub struct Diverted {
    pub locator: Locator,
    pub offset: Offset,
    pub recall_handle: Option<String>,
}

/// Clients decode the first five words, and choose a broker by the third.
#[derive(Debug, PartialEq)]
struct Handle {
    topic: String,
    broker: String,
    due: Timestamp,
    unique_key: String,
    partition: i32,
    offset: Offset,
}

impl Handle {
    fn encode(&self) -> String {
        let Self { topic, broker, due, unique_key, partition, offset } = self;
        let key = unique_key.replace(' ', "_");
        URL_SAFE
            .encode(format!("{HANDLE_VERSION} {topic} {broker} {due} {key} {partition} {offset}"))
    }

    fn decode(text: &str) -> Option<Self> {
        let text = String::from_utf8(URL_SAFE.decode(text).ok()?).ok()?;
        let words: Vec<_> = text.splitn(8, ' ').collect();
        let [HANDLE_VERSION, topic, broker, due, unique_key, partition, offset] = words[..] else {
            return None;
        };
        Some(Self {
            topic: topic.into(),
            broker: broker.into(),
            due: Timestamp(due.parse().ok()?),
            unique_key: unique_key.into(),
            partition: partition.parse().ok()?,
            offset: Offset(offset.parse().ok()?),
        })
    }
}

pub(super) fn number(properties: &Properties, name: &str) -> Result<Option<i64>, Refusal> {
    let illegal = |text| {
        let remark = format!("the property {name} must be a whole number, not {text:?}");
        Refusal::new(Status::MESSAGE_ILLEGAL, remark)
    };
    properties.get(name).map(|text| text.parse().map_err(|_| illegal(text))).transpose()
}

fn has_level(properties: &Properties) -> bool {
    properties
        .get(DELAY_LEVEL)
        .is_some_and(|level| level.parse().map_or(true, |level: i64| level > 0))
}

fn has_timer(properties: &Properties) -> bool {
    TIMERS.iter().any(|(name, _)| properties.get(name).is_some())
        && properties.get(TIMER_END).is_none()
}

pub fn forget_delay(properties: &mut Properties) {
    properties.remove(DELAY_LEVEL);
    TIMERS.iter().for_each(|(name, _)| properties.remove(name));
}

/// Whether a message asks to be held.
pub fn wants(message: &Message) -> bool {
    let properties = &message.properties;
    has_level(properties) || has_timer(properties) || transactions::is_half(message)
}

impl RocketMq {
    /// When a message is due, and whether by a timer. It then no longer asks to be delayed.
    fn take_due(&self, properties: &mut Properties) -> Result<Option<(Timestamp, bool)>, Refusal> {
        // The clock is rounded down.
        let now = Timestamp(self.broker.io().unix_millis() + 1);
        if let Some(level) = number(properties, DELAY_LEVEL)?.filter(|level| *level > 0) {
            let levels = &self.broker.settings().rocketmq_delay_levels;
            forget_delay(properties);
            return Ok(Some((now.after(levels[(level as usize).min(levels.len()) - 1]), false)));
        }
        for (name, unit) in if has_timer(properties) { &TIMERS[..] } else { &[] } {
            if let Some(count) = number(properties, name)? {
                let after = |unit: i64| now.0.saturating_add(count.saturating_mul(unit));
                let due = unit.map_or(count, after).max(0);
                properties.set(TIMER_END, due);
                return Ok(Some((Timestamp(due), true)));
            }
        }
        Ok(None)
    }

    /// Holds a message for `queue` until its time, or its transaction's commit.
    pub async fn divert(
        &self,
        queue: PartitionKey,
        mut message: Message,
    ) -> Result<Diverted, Refusal> {
        let is_half = transactions::is_half(&message);
        let due = self.take_due(&mut message.properties)?;
        let unique_key = message.properties.get(UNIQUE_KEY).unwrap_or("null").to_owned();
        let time = due.map(|(time, _)| time);
        let Held { partition, offset } = if is_half {
            self.begin_transaction(queue, message, time).await?
        } else {
            transactions::forget_transaction(&mut message);
            self.broker.hold(queue, message.into_record(), time.unwrap_or_default()).await?
        };
        let metadata = self.broker.metadata();
        let topic = metadata.topic_by_id(queue.topic).map(|topic| topic.name());
        let topic = topic.filter(|name| !is_half && !name.starts_with(RETRY_PREFIX));
        let handle = topic.zip(due.filter(|(_, is_timer)| *is_timer)).map(|(topic, (due, _))| {
            let (topic, broker) =
                (topic.into(), self.broker.settings().rocketmq_broker_name.clone());
            Handle { topic, broker, due, unique_key, partition: partition.index, offset }.encode()
        });
        let locator = self.locator(partition, offset).await?;
        Ok(Diverted { locator, offset, recall_handle: handle })
    }
}

pub async fn recall(front: Rc<RocketMq>, request: Request) -> Outcome {
    let (fields, metadata) = (&request.command.fields, front.broker.metadata());
    let refuse =
        |why: &str| Refusal::new(Status::ILLEGAL_OPERATION, format!("recall failed: {why}"));
    let topic = find_topic(&metadata, fields.text("topic")?)?;
    let handle = Handle::decode(fields.text("recallHandle")?);
    let handle = handle.ok_or_else(|| refuse("the recall handle is invalid"))?;
    if handle.topic != topic.name() {
        return Err(refuse("the handle is for another topic"));
    }
    if handle.broker != front.broker.settings().rocketmq_broker_name {
        return Err(refuse("the handle is for another broker"));
    }
    let ticket = Ticket { due: handle.due, partition: handle.partition, offset: handle.offset };
    let held = front.broker.held_at(ticket).ok_or_else(|| refuse("no such message is held"))?;
    match front.broker.recall(held, handle.due, topic.id()).await {
        Ok(()) => Ok(Command::success().with("msgId", handle.unique_key)),
        Err(fault) if matches!(fault.kind, FaultKind::NotAllowed | FaultKind::OutOfRange) => {
            Err(refuse(&fault.message))
        }
        Err(fault) => Err(fault.into()),
    }
}
