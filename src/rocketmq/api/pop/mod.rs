//! POP, in which any consumer takes messages from any queue. The queue engine keeps each invisible
//! until it is acknowledged or its time is up.

pub mod modes;
pub mod receipts;

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use bytes::BytesMut;
use futures_lite::future::or;
use ringmq_record::Offset;

use self::receipts::{Handle, MAX_INVISIBLE, REVIVE_QUEUE, milliseconds};
use super::Request;
use super::filters::{Weighed, is_sql};
use super::polling::{
    MAX_BYTES, MAX_MESSAGE_BYTES, MAX_WAIT, QUOTA_WAIT, Wait, check_group, check_readable,
    too_large,
};
use super::retry::give_up;
use crate::broker::access::{Operation, Resource};
use crate::broker::groups::fault_of;
use crate::broker::monitor::Volume;
use crate::broker::queues::{Delivery, Origin, QueueError, Resolution, Rules, Subscription, Take};
use crate::broker::remote::PartitionKey;
use crate::net::usage::Flow;
use crate::rocketmq::codes::{Refusal, Status};
use crate::rocketmq::command::Command;
use crate::rocketmq::locator::Located;
use crate::rocketmq::message::{Locator, Message, Position};
use crate::rocketmq::session::Session;
use crate::rocketmq::topics::{find_queue, find_topic, read_queues};
use crate::rocketmq::{Outcome, RocketMq};

/// The queue id that stands for all of a topic's.
const ALL_QUEUES: i32 = -1;
/// The `initMode` of a consumer that begins at the start.
const FROM_START: i32 = 0;
const HANDLE_PROPERTY: &str = "POP_CK";

/// RocketMQ's own limit.
const MAX_MESSAGES: u32 = 32;
/// A filter may pass over this many in one queue before the next has its turn.
const MAX_PASSED_OVER: usize = 1024;
/// The wait for one queue, which a pop passes over if it has failed, and its time to recover.
const QUEUE_PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_WATCH: Duration = Duration::from_secs(10);
const WAITING_BYTES_PER_QUEUE: usize = 256;

struct Pop {
    front: Rc<RocketMq>,
    session: Rc<Session>,
    group: String,
    topic: String,
    keys: Vec<PartitionKey>,
    filter: Rc<Weighed>,
    max_messages: u32,
    max_retries: i32,
    invisible: Duration,
    is_from_start: bool,
}

/// The messages of one queue, encoded.
#[derive(Default)]
struct Catch {
    queue: i32,
    /// Of the pop, which also names the holder of their leases.
    time: i64,
    offsets: Vec<Offset>,
    body: BytesMut,
    /// How many are still ready.
    rest: u64,
}

impl Pop {
    /// With how long it may wait.
    async fn read(front: Rc<RocketMq>, request: &Request) -> Result<(Self, Duration), Refusal> {
        let (fields, session) = (&request.command.fields, request.session.clone());
        let (group, name) = (fields.text("consumerGroup")?, fields.text("topic")?);
        check_group(&front, &session, group)?;
        if fields.optional("order")? == Some(true) {
            let remark = "orderly POP is not supported; an orderly consumer must pull";
            return Err(Refusal::new(Status::INVALID_PARAMETER, remark));
        }
        let metadata = front.broker.metadata();
        if metadata.topic(name).is_none_or(|it| metadata.pop_mode(group, it.id()).is_none()) {
            // Another node may be ahead of this one.
            Box::pin(front.broker.fresh_metadata()).await;
        }
        let metadata = front.broker.metadata();
        let topic = find_topic(&metadata, name)?;
        check_readable(topic)?;
        let keys = match fields.value("queueId")? {
            ..=ALL_QUEUES => read_queues(topic),
            queue => vec![find_queue(topic, queue)?],
        };
        let expression = fields.get("exp").unwrap_or_default();
        let is_sql = is_sql(fields.get("expType"))? && !expression.is_empty();
        let wait = fields.optional::<i64>("pollTime")?.unwrap_or(0).max(0);
        let pop = Self {
            filter: front.filters.get(is_sql, expression)?,
            max_messages: fields.value::<i32>("maxMsgNums")?.clamp(1, MAX_MESSAGES as i32) as u32,
            max_retries: front.group_settings(group)?.max_retries,
            invisible: milliseconds(
                fields,
                "invisibleTime",
                Duration::from_millis(1)..=MAX_INVISIBLE,
            )?,
            is_from_start: fields.optional("initMode")? == Some(FROM_START),
            group: group.to_owned(),
            topic: name.to_owned(),
            keys,
            session,
            front,
        };
        Ok((pop, MAX_WAIT.min(Duration::from_millis(wait as u64))))
    }

    fn subscription(&self) -> Subscription {
        Subscription::PopGroup(self.group.clone())
    }

    /// Where the group begins in a queue that is new to it. In one that was added since it took to
    /// popping, every message is meant for it.
    fn origin(&self, key: PartitionKey) -> Result<Origin, Refusal> {
        let Self { group, topic, .. } = self;
        match self.front.broker.metadata().pop_mode(group, key.topic) {
            Some(queues) if self.is_from_start || key.index >= queues => Ok(Origin::Start),
            Some(_) => Ok(Origin::End),
            None => Err(Refusal::new(
                Status::NO_PERMISSION,
                format!(
                    "group {group} pulls topic {topic}; change that with `mqadmin setConsumeMode`"
                ),
            )),
        }
    }

    /// Adds a message to the catch, unless it is to be settled without being delivered.
    async fn offer(
        &self,
        key: PartitionKey,
        Delivery { record, deliveries, .. }: Delivery,
        catch: &mut Catch,
    ) -> Result<bool, Refusal> {
        let (front, offset) = (&*self.front, record.offset);
        let mut message = Message::from_record(record, front.here());
        if !self.filter.filter.matches(|name| message.properties.get(name)) {
            return Ok(false);
        }
        let (locator, retries) = (front.locator(key, offset).await?, i32::from(deliveries) - 1);
        if retries > self.max_retries.max(0) {
            message.reconsume_times = message.reconsume_times.saturating_add(retries - 1);
            give_up(front, &self.group, Located { key, offset, message }, locator).await?;
            return Ok(false);
        }
        message.reconsume_times = message.reconsume_times.saturating_add(retries);
        self.encode(message, (key, offset, locator), catch)?;
        Ok(true)
    }

    fn encode(
        &self,
        mut message: Message,
        (key, offset, locator): (PartitionKey, Offset, Locator),
        catch: &mut Catch,
    ) -> Result<(), Refusal> {
        let broker = &self.front.broker.settings().rocketmq_broker_name;
        let (time, invisible, queue) = (catch.time, self.invisible, key.index);
        message.properties.set(HANDLE_PROPERTY, Handle { time, invisible, broker, queue, offset });
        let length = catch.body.len();
        message.encode(Position { topic: &self.topic, queue, offset, locator }, &mut catch.body);
        if catch.body.len() > MAX_MESSAGE_BYTES {
            catch.body.truncate(length);
            return Err(too_large(offset));
        }
        catch.offsets.push(offset);
        Ok(())
    }

    /// Takes from one queue until something passes the filter.
    async fn take(&self, key: PartitionKey) -> Result<Catch, Refusal> {
        let broker = &self.front.broker;
        let mut catch =
            Catch { queue: key.index, time: broker.io().unix_millis(), ..Catch::default() };
        let take = Take {
            subscription: self.subscription(),
            rules: Rules { origin: self.origin(key)?, ..Rules::default() },
            holder: receipts::holder(catch.time),
            duration: self.invisible,
            max_messages: self.max_messages,
            max_bytes: MAX_BYTES as u32,
        };
        let (mut passed, mut failure) = (Vec::<Offset>::new(), None);
        while catch.offsets.is_empty() && failure.is_none() && passed.len() < MAX_PASSED_OVER {
            let taking = broker.take_anywhere(key, take.clone());
            let taken = broker.io().before(broker.io().now() + QUEUE_PATIENCE, taking).await;
            let taken = taken.unwrap_or(Err(QueueError::Unavailable));
            let deliveries;
            (deliveries, catch.rest) = taken.map_err(fault_of)?;
            if deliveries.is_empty() {
                break;
            }
            for delivery in deliveries {
                let offset = delivery.receipt.offset;
                match self.offer(key, delivery, &mut catch).await {
                    Ok(true) => {}
                    Ok(false) => passed.push(offset),
                    // It comes back when its time is up.
                    Err(refusal) => failure = Some(refusal),
                }
            }
        }
        if !passed.is_empty() {
            // If this fails, they come back and are passed over again.
            _ = broker.resolve_anywhere(key, self.subscription(), None, accepted(passed)).await;
        }
        failure.filter(|_| catch.offsets.is_empty()).map_or(Ok(catch), Err)
    }

    /// Tries the queues from a random one on. If none has messages, it gives those that work.
    async fn attempt(&self) -> Result<Result<Catch, Vec<PartitionKey>>, Refusal> {
        let first = self.front.broker.io().random() as usize % self.keys.len().max(1);
        let (mut idle, mut failure) = (Vec::new(), None);
        for &key in self.keys[first..].iter().chain(&self.keys[..first]) {
            match self.take(key).await {
                Ok(catch) if catch.offsets.is_empty() => idle.push(key),
                Ok(catch) => return Ok(Ok(catch)),
                Err(refusal) => failure = Some(refusal),
            }
        }
        failure.filter(|_| idle.is_empty()).map_or(Ok(Err(idle)), Err)
    }

    fn response(&self, Catch { queue, time, offsets, body, rest }: Catch) -> Command {
        let status = if offsets.is_empty() { Status::POLLING_TIMEOUT } else { Status::SUCCESS };
        let response = Command::response(status)
            .with("popTime", time)
            .with("invisibleTime", self.invisible.as_millis())
            .with("reviveQid", REVIVE_QUEUE)
            .with("restNum", rest);
        let Some(first) = offsets.iter().min() else { return response };
        let all: Vec<_> = offsets.iter().map(Offset::to_string).collect();
        response
            .with("startOffsetInfo", format_args!("0 {queue} {first}"))
            .with("msgOffsetInfo", format_args!("0 {queue} {}", all.join(",")))
            .with_body(body)
    }
}

/// The settlement of some messages, in runs.
fn accepted(mut offsets: Vec<Offset>) -> Vec<(Range<Offset>, Resolution)> {
    offsets.sort_unstable();
    offsets.dedup();
    let runs = offsets.chunk_by(|a, b| a.after(1) == *b);
    runs.map(|run| (run[0]..run[0].after(run.len() as u32), Resolution::Accept)).collect()
}

pub async fn pop(front: Rc<RocketMq>, request: Request) -> Outcome {
    let (pop, patience) = Pop::read(front.clone(), &request).await?;
    let (broker, io, session) = (&front.broker, front.broker.io(), &pop.session);
    let mut wait = Wait::new(request, io.now() + patience);
    loop {
        let debt = broker.charge(&session.connection, Flow::Fetch, 0).min(QUOTA_WAIT);
        let idle = match debt.is_zero() {
            false => None,
            true => match pop.attempt().await? {
                Err(idle) => Some(idle),
                Ok(catch) => {
                    let (messages, bytes) = (catch.offsets.len() as u64, catch.body.len());
                    broker.count_sent(pop.keys[0].topic, Volume { messages, bytes: bytes as u64 });
                    broker.charge(&session.connection, Flow::Fetch, bytes);
                    return Ok(pop.response(catch));
                }
            },
        };
        if !wait.has_begun {
            wait.deadline = wait.deadline.max(io.now() + debt);
        }
        wait.begin(broker, pop.filter.bytes + pop.keys.len() * WAITING_BYTES_PER_QUEUE);
        let news = async {
            match idle {
                Some(idle) if !idle.is_empty() => {
                    let is_whole = idle.len() == pop.keys.len();
                    let limit = if is_whole { LONGEST_WATCH } else { QUEUE_PATIENCE };
                    broker.until_leasable_anywhere(&idle, pop.subscription(), limit).await;
                }
                _ => io.sleep(if debt.is_zero() { MAX_WAIT } else { debt }).await,
            }
        };
        if io.now() >= wait.deadline
            || io.before(wait.deadline, or(news, session.closed())).await.is_none()
            || session.is_closed()
        {
            return Ok(pop.response(Catch { time: io.unix_millis(), ..Catch::default() }));
        }
        // The permissions may have gone meanwhile.
        session.identity.require(Operation::Read, Resource::Group(&pop.group))?;
        session.identity.require(Operation::Read, Resource::Topic(&pop.topic))?;
        io.share_time().await;
    }
}
