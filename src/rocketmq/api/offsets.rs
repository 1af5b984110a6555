//! Groups' offsets, and the offsets at a queue's ends or at a time.

use std::rc::Rc;

use ringmq_record::{Offset, Timestamp};

use super::Request;
use super::heartbeat::FROM_TIME;
use crate::broker::Position;
use crate::broker::access::{Operation, Resource};
use crate::broker::groups::Advance;
use crate::broker::remote::{Extent, Fault, PartitionKey};
use crate::rocketmq::codes::{Refusal, Status};
use crate::rocketmq::command::Command;
use crate::rocketmq::session::Responder;
use crate::rocketmq::topics::{RETRY_PREFIX, check_group_name, named_queue};
use crate::rocketmq::{Outcome, RocketMq};

/// RocketMQ starts a new group at 0, whatever it asks for, while that message is still in memory.
/// Here that is while the topic has less than this.
const YOUNG_TOPIC_BYTES: u64 = 1 << 30;

pub(super) fn is_young(queue: &Extent, queues: usize) -> bool {
    queue.start.0 == 0 && queue.bytes.saturating_mul(queues as u64) < YOUNG_TOPIC_BYTES
}

/// The queue that a request names, even if this node does not have it yet.
pub(super) async fn queue_of(front: &RocketMq, request: &Request) -> Result<PartitionKey, Refusal> {
    let fields = &request.command.fields;
    if let Ok(key) = named_queue(&front.broker.metadata(), fields) {
        return Ok(key);
    }
    // A retry topic has a route before it exists, and another node may be ahead of this one.
    let topic = fields.text("topic")?;
    let may_join =
        |group: &&str| request.session.identity.may(Operation::Read, Resource::Group(group));
    match topic.strip_prefix(RETRY_PREFIX).filter(may_join) {
        Some(group) => {
            let queues = front.group_settings(group)?.retry_queues.max(1);
            Box::pin(front.ensure_topic(topic, queues)).await?;
        }
        None => drop(Box::pin(front.broker.fresh_metadata()).await),
    }
    named_queue(&front.broker.metadata(), fields)
}

/// Past the newest message, a time means the end.
pub(super) async fn find(
    front: &RocketMq,
    keys: &[PartitionKey],
    position: Position,
) -> Result<Vec<Offset>, Fault> {
    // Asked first, so that a message that arrives between the two questions is not passed over.
    let ends = match position {
        Position::Time(_) => front.broker.find_anywhere(keys, Position::End).await,
        _ => Vec::new(),
    };
    let (found, mut ends) = (front.broker.find_anywhere(keys, position).await, ends.into_iter());
    let or_end = |found: Result<Option<Offset>, Fault>| {
        let end = ends.next().transpose()?.flatten();
        Ok(found?.or(end).unwrap_or_default())
    };
    found.into_iter().map(or_end).collect()
}

async fn answer_with(front: &RocketMq, request: &Request, position: Position) -> Outcome {
    let key = queue_of(front, request).await?;
    Ok(Command::success().with("offset", find(front, &[key], position).await?[0]))
}

pub async fn max_offset(front: Rc<RocketMq>, request: Request) -> Outcome {
    answer_with(&front, &request, Position::End).await
}

pub async fn min_offset(front: Rc<RocketMq>, request: Request) -> Outcome {
    answer_with(&front, &request, Position::Start).await
}

pub async fn offset_at_time(front: Rc<RocketMq>, request: Request) -> Outcome {
    let fields = &request.command.fields;
    let time: i64 = fields.value("timestamp")?;
    if !fields.get("boundaryType").is_some_and(|it| it.eq_ignore_ascii_case("upper")) {
        return answer_with(&front, &request, Position::Time(Timestamp(time))).await;
    }
    // The last message at or before the time.
    let keys = [queue_of(&front, &request).await?];
    let later = find(&front, &keys, Position::Time(Timestamp(time.saturating_add(1)))).await?[0];
    let start = find(&front, &keys, Position::Start).await?[0];
    Ok(Command::success().with("offset", start.0.max(later.0 - 1)))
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

/// -1 for an empty queue.
pub async fn first_time(front: Rc<RocketMq>, request: Request) -> Outcome {
    let queue = named_queue(&front.broker.metadata(), &request.command.fields)?;
    let extent = front.broker.extents(&[queue]).await.swap_remove(0)?;
    let time = time_before(&front, &request, queue, Offset(extent.start.0 + 1)).await;
    Ok(Command::success().with("timestamp", if time > 0 { time } else { -1 }))
}

/// The offset that the group has stored, or else 0 if it should begin there.
async fn starting_offset(
    front: &RocketMq,
    request: &Request,
    (group, key): (&str, PartitionKey),
) -> Result<Option<Offset>, Fault> {
    let (broker, fields) = (&front.broker, &request.command.fields);
    broker.flush_commits(group).await;
    let stored = broker.resume_anywhere(group, key, None).await?;
    let is_retry = fields.get("topic").is_some_and(|topic| topic.starts_with(RETRY_PREFIX));
    let wants_time =
        broker.terms(request.session.line(), group).is_some_and(|it| it.start == FROM_TIME);
    if stored.is_some()
        || fields.get("setZeroIfNotFound") == Some("false")
        || wants_time && !is_retry
    {
        return Ok(stored);
    }
    let extent = broker.extents(&[key]).await.remove(0)?;
    let queues = broker.metadata().topic_by_id(key.topic).map_or(1, |it| it.partition_count());
    Ok((is_young(&extent, queues) || is_retry).then_some(extent.start))
}

/// Java 4.9 takes any error for "no offset", and would skip or repeat the whole queue. So while the
/// offset cannot be had there is no answer, and the client tries again.
pub async fn committed_offset(front: &Rc<RocketMq>, request: Request, responder: Responder) {
    let (io, front) = (front.broker.io(), front.clone());
    io.spawn(async move {
        let fields = &request.command.fields;
        let named = async {
            let group = fields.text("consumerGroup")?;
            check_group_name(group)?;
            Ok::<_, Refusal>((group, queue_of(&front, &request).await?))
        };
        let (group, key) = match named.await {
            Ok(named) => named,
            Err(refusal) if refusal.status == Status::SERVICE_NOT_AVAILABLE => return,
            Err(refusal) => return responder.answer(Err(refusal)),
        };
        match starting_offset(&front, &request, (group, key)).await {
            Ok(Some(offset)) => responder.answer(Ok(Command::success().with("offset", offset))),
            Ok(None) => {
                let remark = format!("group {group} has no offset in this queue");
                responder.answer(Err(Refusal::new(Status::QUERY_NOT_FOUND, remark)));
            }
            Err(fault) => {
                front.broker.warn_of_group(group, &format!("an offset cannot be read: {fault}"))
            }
        }
    });
}

pub async fn commit_offset(front: &Rc<RocketMq>, request: Request, responder: Responder) {
    let (broker, fields) = (&front.broker, &request.command.fields);
    let named = async {
        let (group, offset) =
            (fields.text("consumerGroup")?, Offset(fields.value("commitOffset")?));
        front.group_settings(group)?;
        if offset.0 < 0 {
            return Err(Refusal::new(
                Status::INVALID_PARAMETER,
                format!("the offset {offset} is negative"),
            ));
        }
        Ok((group.to_owned(), queue_of(front, &request).await?, offset))
    };
    let (group, key, offset) = match named.await {
        Ok(named) => named,
        Err(refusal) => return responder.answer(Err(refusal)),
    };
    // A tool's commit overrides a reset that is under way.
    let is_tool =
        !request.command.is_one_way() && broker.terms(request.session.line(), &group).is_none();
    let (queued, front) =
        ((!is_tool).then(|| broker.commit_now(&group, key, offset)), front.clone());
    broker.io().spawn(async move {
        let stored = match queued {
            Some(queued) => queued.await,
            None => {
                front.broker.flush_commits(&group).await;
                let offsets = [(key, offset)];
                Box::pin(front.broker.advance_anywhere(&group, Advance::Operator, &offsets))
                    .await
                    .map(drop)
            }
        };
        responder.answer(stored.map(|()| Command::success()).map_err(Refusal::from));
        drop(request);
    });
}
