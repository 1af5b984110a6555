//! Pulls, which may wait for messages.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::BytesMut;
use futures_lite::future::or;
use ringmq_io::Moment;
use ringmq_record::Offset;

use super::Request;
use super::heartbeat::is_sql;
use super::offsets::queue_of;
use super::routes::broker_id;
use crate::broker::access::{Operation, Resource};
use crate::broker::filter::Filter;
use crate::broker::monitor::Volume;
use crate::broker::presence::{Sought, Subscription, Terms};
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
const HAS_SUBSCRIPTION: i32 = 4;

/// A response takes no further message that would make it longer.
pub(super) const MAX_BYTES: usize = 256 << 10;
/// What a client's frame has room for.
pub(super) const MAX_MESSAGE_BYTES: usize = (16 << 20) - 4096;
/// A pull whose filter has passed over this many is answered, so that its client's offset moves.
const MAX_SCANNED: usize = 16 << 10;
const RECORDS_PER_CHECK: usize = 64;
pub(super) const MAX_WAIT: Duration = Duration::from_secs(60);
/// A waiting pull's task and request.
pub(super) const WAITING_BYTES: usize = 4096;
/// Without memory for a wait, a pull keeps its admission, and so waits only this long.
pub(super) const CRAMPED_WAIT: Duration = Duration::from_millis(200);
/// A pull of a user that is over its quota looks again after this, and is held at least as long.
pub(super) const QUOTA_WAIT: Duration = Duration::from_secs(1);
/// A pull can overtake the heartbeat that has its subscription.
const HEARTBEAT_PATIENCE: Duration = Duration::from_millis(500);
const MAX_CACHED_FILTER_BYTES: usize = 64 << 10;
/// How many times its text a compiled filter can take.
const FILTER_GROWTH: usize = 16;
const FILTER_ENTRY_BYTES: usize = 128;

pub(super) fn compile(is_sql: bool, expression: &str) -> Result<Filter, Refusal> {
    let filter = if is_sql { Filter::sql(expression) } else { Filter::tags(expression) };
    filter.map_err(|error| Refusal::new(Status::SUBSCRIPTION_PARSE_FAILED, error))
}

/// A waiting pull may be the last to hold its filter, and so pays for it.
pub(super) struct Weighed {
    pub filter: Filter,
    pub bytes: usize,
}

type Compiled = HashMap<String, Rc<Weighed>>;

/// The filters that a shard has compiled: of tags, and of SQL.
#[derive(Default)]
pub struct Filters(RefCell<([Compiled; 2], usize)>);

impl Filters {
    pub(super) fn get(&self, is_sql: bool, expression: &str) -> Result<Rc<Weighed>, Refusal> {
        let (known, bytes) = &mut *self.0.borrow_mut();
        if let Some(filter) = known[usize::from(is_sql)].get(expression) {
            return Ok(filter.clone());
        }
        let filter = Rc::new(Weighed {
            filter: compile(is_sql, expression)?,
            bytes: FILTER_GROWTH * expression.len(),
        });
        if *bytes > MAX_CACHED_FILTER_BYTES {
            (*known, *bytes) = Default::default();
        }
        *bytes += FILTER_ENTRY_BYTES + expression.len();
        known[usize::from(is_sql)].insert(expression.to_owned(), filter.clone());
        Ok(filter)
    }
}

/// The subscription of a client that has sent no heartbeat on this connection, if others tell it.
async fn subscription_elsewhere(
    front: &RocketMq,
    session: &Session,
    (group, topic, version): (&str, &str, i64),
) -> Option<Subscription> {
    let census = front.broker.census(Sought::Members(group.to_owned())).await;
    let host = session.client().host;
    let neighbours = census.sightings.iter().filter(|it| it.client.host == host);
    let mut found: Vec<_> = neighbours.filter_map(|it| it.terms.subscription(topic)).collect();
    if found.iter().any(|it| it.version == version) {
        found.retain(|it| it.version == version);
    }
    let newest = *found.iter().max_by_key(|it| it.version)?;
    let is_certain = found.iter().all(|it| it.meaning() == newest.meaning());
    (is_certain && newest.version >= version).then(|| newest.clone())
}

/// The filter of this client's own subscription, whatever the group's other members say.
async fn filter_of(
    front: &RocketMq,
    Request { command, session, .. }: &Request,
    (group, topic, flag): (&str, &str, i32),
) -> Result<Rc<Weighed>, Refusal> {
    let (broker, fields, line) = (&front.broker, &command.fields, session.line());
    if flag & HAS_SUBSCRIPTION != 0 {
        let expression = fields.get("subscription").unwrap_or_default();
        // Go's push consumer labels every pull TAG.
        let terms = broker.terms(line, group);
        let own = terms.as_ref().and_then(|terms| terms.subscription(topic));
        let is_own_sql = own.is_some_and(|it| it.is_sql && it.expression == expression);
        return front.filters.get(is_own_sql || is_sql(fields.get("expressionType"))?, expression);
    }
    let version = fields.optional("subVersion")?.unwrap_or(0);
    let is_current =
        |terms: &Terms| terms.subscription(topic).is_some_and(|it| it.version >= version);
    if !broker.terms(line, group).is_some_and(|terms| is_current(&terms)) {
        let elsewhere = Box::pin(subscription_elsewhere(front, session, (group, topic, version)));
        if let Some(found) = elsewhere.await {
            return front.filters.get(found.is_sql, &found.expression);
        }
        let heard = broker.until_terms(line, group, is_current);
        broker.io().before(broker.io().now() + HEARTBEAT_PATIENCE, heard).await;
    }
    match broker.terms(line, group).as_ref().and_then(|terms| terms.subscription(topic)) {
        Some(own) if own.version >= version => front.filters.get(own.is_sql, &own.expression),
        Some(_) => Err(Refusal::new(
            Status::SUBSCRIPTION_NOT_LATEST,
            "the consumer's subscription is newer than its last heartbeat",
        )),
        None => Err(Refusal::new(
            Status::SUBSCRIPTION_NOT_EXIST,
            format!("no heartbeat of this consumer has subscribed group {group} to topic {topic}"),
        )),
    }
}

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

pub(super) fn check_permission(
    front: &RocketMq,
    session: &Session,
    group: &str,
) -> Result<(), Refusal> {
    let settings = front.group_settings(group)?;
    let is_broadcast =
        || front.broker.terms(session.line(), group).is_some_and(|it| it.is_broadcast);
    let forbidden = match settings.may_consume {
        false => "consume",
        true if !settings.may_broadcast && is_broadcast() => "consume by broadcast",
        true => return Ok(()),
    };
    Err(Refusal::new(Status::NO_PERMISSION, format!("group {group} may not {forbidden}")))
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
        check_permission(&front, &session, group)?;
        let key = queue_of(&front, request).await?;
        if front.broker.metadata().topic_by_id(key.topic).is_some_and(|it| !it.queues().may_read) {
            return Err(Refusal::new(
                Status::NO_PERMISSION,
                format!("topic {topic} may not be read"),
            ));
        }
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
                let remark =
                    format!("the message at offset {offset} is too large for a frame of 16 MiB");
                return Err(Refusal::new(Status::SYSTEM_ERROR, remark));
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
    let (mut pull, from, wait) = Pull::read(front.clone(), &request).await?;
    let (broker, line, key) = (&front.broker, pull.session.line(), pull.key);
    let (mut admitted, mut _waiting) = (Some(request), None);
    let (mut next, mut deadline, mut has_waited) = (from, broker.io().now() + wait, false);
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
        if is_throttled && !has_waited {
            deadline = deadline.max(broker.io().now() + debt);
        }
        next = stretch.next;
        let is_over = broker.io().now() >= deadline || pull.session.is_closed();
        // A pull that is already waiting is not woken for messages that it does not want.
        let has_skipped = next > from && (!has_waited || is_over || pull.scanned >= MAX_SCANNED);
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
        if !std::mem::replace(&mut has_waited, true) {
            _waiting =
                broker.memory().waiting_fetches.try_acquire(WAITING_BYTES + pull.filter.bytes);
            match _waiting {
                Some(_) => drop(admitted.take()),
                None => deadline = deadline.min(broker.io().now() + CRAMPED_WAIT),
            }
        }
        if is_throttled {
            drop(stretch);
            broker.io().before(deadline.min(broker.io().now() + debt), pull.session.closed()).await;
        } else if next >= stretch.end {
            pull.wait(stretch, deadline).await;
            // The permission may have gone meanwhile.
            pull.session.identity.require(Operation::Read, Resource::Topic(&pull.topic))?;
        } else {
            drop(stretch);
            futures_lite::future::yield_now().await;
        }
    }
}
