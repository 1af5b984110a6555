//! Pulls, which may wait for messages.

use std::rc::Rc;
use std::time::Duration;

use bytes::BytesMut;
use futures_lite::future::or;
use ringmq_io::Moment;
use ringmq_record::Offset;

use super::Request;
use super::filters::{Weighed, filter_of};
use super::offsets::queue_of;
use super::polling::{
    MAX_BYTES, MAX_MESSAGE_BYTES, MAX_WAIT, QUOTA_WAIT, Wait, check_group, check_readable,
    too_large,
};
use super::routes::broker_id;
use crate::broker::access::{Operation, Resource};
use crate::broker::monitor::Volume;
use crate::broker::remote::PartitionKey;
use crate::broker::{PartitionError, Stretch};
use crate::net::usage::Flow;
use crate::rocketmq::codes::{Refusal, Status};
use crate::rocketmq::command::Command;
use crate::rocketmq::message::{Locator, Message, Position};
use crate::rocketmq::session::Session;
use crate::rocketmq::{Outcome, RocketMq};

const HAS_COMMIT: i32 = 1;
const MAY_WAIT: i32 = 2;
/// A pull whose filter has passed over this many is answered, so that its client's offset moves.
const MAX_SCANNED: usize = 16 << 10;
const RECORDS_PER_CHECK: usize = 64;

struct Pull {
    front: Rc<RocketMq>,
    session: Rc<Session>,
    group: String,
    topic: String,
    key: PartitionKey,
    filter: Rc<Weighed>,
    max_messages: usize,
    max_bytes: usize,
    scanned: usize,
}

impl Pull {
    /// With the offset to read from, and how long it may wait.
    async fn read(
        front: Rc<RocketMq>,
        request: &Request,
    ) -> Result<(Self, Offset, Duration), Refusal> {
        let (fields, session) = (&request.command.fields, request.session.clone());
        let (group, topic) = (fields.text("consumerGroup")?, fields.text("topic")?);
        let (flag, from): (i32, _) =
            (fields.value("sysFlag")?, Offset(fields.value("queueOffset")?));
        check_group(&front, &session, group)?;
        let key = queue_of(&front, request).await?;
        front.broker.metadata().topic_by_id(key.topic).map_or(Ok(()), check_readable)?;
        let filter = filter_of(&front, request, (group, topic, flag)).await?;
        let max_messages = fields.value::<i32>("maxMsgNums")?.max(1) as usize;
        let max_bytes = fields.optional::<i32>("maxMsgBytes")?.filter(|bytes| *bytes > 0);
        let max_bytes = max_bytes.map_or(MAX_BYTES, |bytes| MAX_BYTES.min(bytes as usize));
        let wait = fields.optional::<i64>("suspendTimeoutMillis")?.filter(|_| flag & MAY_WAIT != 0);
        let wait = MAX_WAIT.min(Duration::from_millis(wait.unwrap_or(0).max(0) as u64));
        if flag & HAS_COMMIT != 0
            && let commit @ 0.. = fields.value("commitOffset")?
        {
            front.broker.commit_soon(group, key, Offset(commit));
        }
        let (group, topic) = (group.to_owned(), topic.to_owned());
        let pull =
            Self { front, session, group, topic, key, filter, max_messages, max_bytes, scanned: 0 };
        Ok((pull, from, wait))
    }

    /// The messages that pass the filter, and their number.
    async fn collect(&mut self, stretch: &mut Stretch) -> Result<(BytesMut, usize), Refusal> {
        let (front, mut body, mut count) = (&*self.front, BytesMut::new(), 0);
        if stretch.is_outside || stretch.next >= stretch.end {
            return Ok((body, count));
        }
        let (number, here) = (front.number(self.key).await?, front.here());
        while count < self.max_messages && self.scanned < MAX_SCANNED {
            let record = match stretch.take_record(&front.broker).await {
                Ok(Some(record)) => record,
                Ok(None) => break,
                Err(error) => return Err(PartitionError::from(error).into()),
            };
            self.scanned += 1;
            if self.scanned.is_multiple_of(RECORDS_PER_CHECK) {
                front.broker.io().share_time().await;
            }
            let (offset, length) = (record.offset, body.len());
            let message = Message::from_record(record, here);
            if !self.filter.filter.matches(|name| message.properties.get(name)) {
                continue;
            }
            let (topic, locator) = (&*self.topic, Locator::new(number, offset));
            message.encode(Position { topic, queue: self.key.index, offset, locator }, &mut body);
            if count > 0 && body.len() > self.max_bytes {
                body.truncate(length);
                stretch.step_back(offset);
                break;
            }
            if body.len() > MAX_MESSAGE_BYTES {
                return Err(too_large(offset));
            }
            count += 1;
        }
        Ok((body, count))
    }

    /// Steers the queue's next pull to its leader, which has new messages first.
    fn response(&self, status: Status, next: Offset, stretch: &Stretch) -> Command {
        let metadata = self.front.broker.metadata();
        let partition =
            metadata.topic_by_id(self.key.topic).and_then(|it| it.partition(self.key.index));
        let leader =
            partition.and_then(|it| it.group.leader_node()).filter(|_| !metadata.is_alone());
        let leader = leader.filter(|id| metadata.node(*id).is_some_and(|node| node.is_up));
        Command::response(status)
            .with("suggestWhichBrokerId", leader.map_or(0, broker_id))
            .with("nextBeginOffset", next)
            .with("minOffset", stretch.start)
            .with("maxOffset", stretch.end)
    }

    async fn wait(&self, stretch: Stretch, deadline: Moment) {
        let broker = &self.front.broker;
        let reset = broker.until_reset_is_expected(self.session.line(), &self.group, self.key);
        let news = or(broker.until_longer(self.key, stretch), or(reset, self.session.closed()));
        broker.io().before(deadline, news).await;
    }
}

pub async fn pull(front: Rc<RocketMq>, request: Request) -> Outcome {
    let (mut pull, from, patience) = Pull::read(front.clone(), &request).await?;
    let (broker, line, key) = (&front.broker, pull.session.line(), pull.key);
    let (mut next, mut wait) = (from, Wait::new(request, broker.io().now() + patience));
    broker.note_pull(line, &pull.group, (key, from), None);
    loop {
        let reset = broker.reset_for(line, &pull.group, (key, from)).await?;
        let mut stretch = broker.read_stretch(line, key, next).await?;
        let nearest = stretch.is_outside.then(|| next.min(stretch.end).max(stretch.start));
        if let Some(elsewhere) = reset.or(nearest) {
            broker.note_pull(line, &pull.group, (key, elsewhere), Some(0));
            return Ok(pull.response(Status::PULL_OFFSET_MOVED, elsewhere, &stretch));
        }
        let has_more = stretch.next < stretch.end;
        let debt = broker.charge(&pull.session.connection, Flow::Fetch, 0).min(QUOTA_WAIT);
        let is_throttled = has_more && !debt.is_zero();
        let (body, count) = match is_throttled {
            true => Default::default(),
            false => pull.collect(&mut stretch).await?,
        };
        if is_throttled && !wait.has_begun {
            wait.deadline = wait.deadline.max(broker.io().now() + debt);
        }
        next = stretch.next;
        let is_over = broker.io().now() >= wait.deadline || pull.session.is_closed();
        // A pull that is already waiting is not woken for messages that it does not want.
        let has_skipped =
            next > from && (!wait.has_begun || is_over || pull.scanned >= MAX_SCANNED);
        let status = match count {
            1.. => Some(Status::SUCCESS),
            0 if has_skipped || (is_throttled && is_over) => Some(Status::PULL_RETRY_IMMEDIATELY),
            0 => is_over.then_some(Status::PULL_NOT_FOUND),
        };
        if let Some(status) = status {
            broker
                .count_sent(key.topic, Volume { messages: count as u64, bytes: body.len() as u64 });
            broker.charge(&pull.session.connection, Flow::Fetch, body.len());
            let response = pull.response(status, next, &stretch).with_body(body);
            broker.note_pull(line, &pull.group, (key, next), Some(count));
            broker.shelve(line, key, stretch);
            return Ok(response);
        }
        wait.begin(broker, pull.filter.bytes);
        if is_throttled {
            drop(stretch);
            let until = wait.deadline.min(broker.io().now() + debt);
            broker.io().before(until, pull.session.closed()).await;
        } else if next >= stretch.end {
            pull.wait(stretch, wait.deadline).await;
            // The permission may have gone meanwhile.
            pull.session.identity.require(Operation::Read, Resource::Topic(&pull.topic))?;
        } else {
            drop(stretch);
            futures_lite::future::yield_now().await;
        }
    }
}
