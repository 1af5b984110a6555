//! Receipt handles, and what consumers do with them: acknowledge, or change a message's invisibility.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::future::join_all;
use ringmq_record::Offset;
use serde::Deserialize;

use super::accepted;
use crate::broker::access::{Operation, Resource};
use crate::broker::groups::fault_of;
use crate::broker::queues::{HolderId, QueueError, Resolution, Subscription};
use crate::broker::remote::PartitionKey;
use crate::rocketmq::api::Request;
use crate::rocketmq::codes::{Refusal, Status};
use crate::rocketmq::command::{Command, Fields, parse_field};
use crate::rocketmq::topics::{find_queue, find_topic, named_queue};
use crate::rocketmq::{Outcome, RocketMq, json};

pub(super) const MAX_INVISIBLE: Duration = Duration::from_hours(24);
/// RocketMQ keeps invisible messages in queues of their own, and handles name one.
pub(super) const REVIVE_QUEUE: i32 = 0;
const MAX_BATCH_MESSAGES: usize = 4096;
const MAX_BATCH_QUEUES: usize = 256;

/// As `ExtraInfoUtil` reads it. Each message is the first of its own checkpoint, as a batch
/// acknowledgement has a bit for every offset from there on.
pub(super) struct Handle<'a> {
    pub time: i64,
    pub invisible: Duration,
    pub broker: &'a str,
    pub queue: i32,
    pub offset: Offset,
}

impl fmt::Display for Handle<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { time, invisible, broker, queue, offset } = self;
        let invisible = invisible.as_millis();
        write!(formatter, "{offset} {time} {invisible} {REVIVE_QUEUE} 0 {broker} {queue} {offset}")
    }
}

/// A message is popped again only after some time, so that of the pop tells its holders apart.
pub(super) fn holder(time: i64) -> HolderId {
    HolderId(time as u64)
}

pub(super) fn milliseconds(
    fields: &Fields,
    name: &str,
    range: RangeInclusive<Duration>,
) -> Result<Duration, Refusal> {
    let millis: i64 = fields.value(name)?;
    let duration = u64::try_from(millis).ok().map(Duration::from_millis);
    duration.filter(|duration| range.contains(duration)).ok_or_else(|| {
        let (least, most) = (range.start().as_millis(), range.end().as_millis());
        let remark = format!("{name} must be {least} to {most} milliseconds, not {millis}");
        Refusal::new(Status::INVALID_PARAMETER, remark)
    })
}

fn check_offset(offset: Option<i64>) -> Result<Offset, Refusal> {
    let offset = offset.filter(|offset| (0..i64::MAX).contains(offset)).map(Offset);
    offset.ok_or_else(|| Refusal::new(Status::NO_MESSAGE, "no message can have that offset"))
}

fn refusal(error: QueueError) -> Refusal {
    match error {
        QueueError::NotLeased => Refusal::new(Status::NO_MESSAGE, error),
        _ => fault_of(error).into(),
    }
}

/// The message that a request names.
fn named(
    front: &RocketMq,
    fields: &Fields,
) -> Result<(Subscription, PartitionKey, Offset), Refusal> {
    let key = named_queue(&front.broker.metadata(), fields)?;
    let subscription = Subscription::PopGroup(fields.text("consumerGroup")?.to_owned());
    Ok((subscription, key, check_offset(Some(fields.value("offset")?))?))
}

/// A late one counts too: the message has been dealt with, whoever holds it now.
pub async fn acknowledge(front: Rc<RocketMq>, request: Request) -> Outcome {
    let (subscription, key, offset) = named(&front, &request.command.fields)?;
    let settling = front.broker.resolve_anywhere(key, subscription, None, accepted(vec![offset]));
    settling.await.map_err(refusal)?;
    Ok(Command::success())
}

#[derive(Deserialize)]
struct BatchBody {
    acks: Vec<BatchAck>,
}

#[derive(Deserialize)]
struct BatchAck {
    #[serde(alias = "consumerGroup")]
    c: String,
    #[serde(alias = "topic")]
    t: String,
    #[serde(alias = "queueId")]
    q: i32,
    #[serde(alias = "startOffset")]
    so: i64,
    /// In Base64, a bit for each offset from the start on, the lowest first.
    #[serde(alias = "bitSet")]
    b: String,
}

pub async fn acknowledge_batch(front: Rc<RocketMq>, request: Request) -> Outcome {
    let (BatchBody { acks }, metadata) =
        (json::decode(&request.command.body)?, front.broker.metadata());
    let (mut queues, mut count) = (BTreeMap::<_, Vec<_>>::new(), 0);
    for BatchAck { c: group, t: topic, q: queue, so: start, b: bits } in acks {
        request.session.identity.require(Operation::Read, Resource::Group(&group))?;
        request.session.identity.require(Operation::Read, Resource::Topic(&topic))?;
        let key = find_queue(find_topic(&metadata, &topic)?, queue)?;
        let bits = BASE64_STANDARD.decode(bits).map_err(|error| {
            Refusal::new(Status::INVALID_PARAMETER, format!("a bit set is not Base64: {error}"))
        })?;
        let offsets = queues.entry((group, key)).or_default();
        let set = (0..8 * bits.len()).filter(|bit| bits[bit / 8] >> (bit % 8) & 1 == 1);
        for bit in set.take(MAX_BATCH_MESSAGES + 1) {
            offsets.push(check_offset(start.checked_add(bit as i64))?);
            count += 1;
        }
        if count > MAX_BATCH_MESSAGES || queues.len() > MAX_BATCH_QUEUES {
            let remark = format!(
                "a batch acknowledges at most {MAX_BATCH_MESSAGES} messages in {MAX_BATCH_QUEUES} queues"
            );
            return Err(Refusal::new(Status::INVALID_PARAMETER, remark));
        }
    }
    let settle = |((group, key), offsets)| {
        front.broker.resolve_anywhere(key, Subscription::PopGroup(group), None, accepted(offsets))
    };
    let outcomes = join_all(queues.into_iter().map(settle)).await;
    outcomes.into_iter().collect::<Result<(), _>>().map_err(refusal)?;
    Ok(Command::success())
}

/// The new handle keeps the time of the pop, and counts the invisibility from then.
pub async fn change_invisibility(front: Rc<RocketMq>, request: Request) -> Outcome {
    let fields = &request.command.fields;
    let (subscription, key, offset) = named(&front, fields)?;
    let time = fields.text("extraInfo")?.split(' ').nth(1).unwrap_or_default();
    let time: i64 = parse_field("extraInfo's popTime", time)?;
    let invisible = milliseconds(fields, "invisibleTime", Duration::ZERO..=MAX_INVISIBLE)?;
    let elapsed = front.broker.io().unix_millis().saturating_sub(time);
    let change = vec![(offset..offset.after(1), Resolution::Extend(invisible))];
    let changing = front.broker.resolve_anywhere(key, subscription, Some(holder(time)), change);
    changing.await.map_err(refusal)?;
    Ok(Command::success()
        .with("popTime", time)
        .with("invisibleTime", elapsed.saturating_add(invisible.as_millis() as i64))
        .with("reviveQid", REVIVE_QUEUE))
}
