//! Heartbeats, leaving, and the list of a group's members.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use ringmq_io::sync::promise;
use serde::Deserialize;
use serde_json::json;

use super::Request;
use super::filters::{compile, is_sql};
use crate::broker::access::{Operation, Resource};
use crate::broker::groups::{Advance, MAX_ID_BYTES};
use crate::broker::presence::{Client, Heartbeat, Subscription, Terms};
use crate::broker::remote::{Fault, FaultKind};
use crate::rocketmq::codes::{Refusal, Status};
use crate::rocketmq::command::Command;
use crate::rocketmq::session::Responder;
use crate::rocketmq::topics::{RETRY_PREFIX, check_group_name};
use crate::rocketmq::{Outcome, RocketMq, json};

/// Earlier push consumers, and Go's, take a reset of offsets as a request of its own.
pub(super) const FIRST_VERSION_5: i32 = 412;
/// A client sends its heartbeats one after another, so none waits long for its groups to be stored.
const FOUNDING_PATIENCE: Duration = Duration::from_millis(1500);
const MAX_GROUPS: usize = 1024;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HeartbeatData {
    #[serde(rename = "clientID")]
    client_id: String,
    producer_data_set: Option<Vec<ProducerData>>,
    consumer_data_set: Option<Vec<ConsumerData>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ProducerData {
    group_name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ConsumerData {
    group_name: String,
    #[serde(default)]
    consume_type: Choice,
    #[serde(default)]
    message_model: Choice,
    #[serde(default)]
    consume_from_where: Choice,
    subscription_data_set: Option<Vec<SubscriptionData>>,
}

/// A value of one of Java's enums, which C++ clients send by number.
#[derive(Default, Deserialize)]
struct Choice(Scalar);

/// A number or text, kept as it came: a tree of values could take a hundred times its size.
#[derive(Default, Deserialize)]
struct Scalar(Option<Box<serde_json::value::RawValue>>);

impl Scalar {
    fn text(&self) -> &str {
        self.0.as_ref().map_or("", |raw| raw.get().trim_matches('"'))
    }
}

impl Choice {
    fn among(&self, names: &[&'static str]) -> Option<&'static str> {
        let is_it = |&(number, name): &(u64, &&str)| {
            self.0.text().parse() == Ok(number) || self.0.text().eq_ignore_ascii_case(name)
        };
        (0..).zip(names).find(is_it).map(|(_, name)| *name)
    }
}

pub const PULL: &str = "CONSUME_ACTIVELY";
pub const PUSH: &str = "CONSUME_PASSIVELY";
pub const BROADCASTING: &str = "BROADCASTING";
pub const CLUSTERING: &str = "CLUSTERING";
pub const FROM_TIME: &str = "CONSUME_FROM_TIMESTAMP";
const STARTS: [&str; 6] = [
    "CONSUME_FROM_LAST_OFFSET",
    "CONSUME_FROM_LAST_OFFSET_AND_FROM_MIN_WHEN_BOOT_FIRST",
    "CONSUME_FROM_MIN_OFFSET",
    "CONSUME_FROM_MAX_OFFSET",
    "CONSUME_FROM_FIRST_OFFSET",
    FROM_TIME,
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SubscriptionData {
    topic: String,
    sub_string: Option<String>,
    expression_type: Option<String>,
    #[serde(default)]
    sub_version: Scalar,
}

impl SubscriptionData {
    fn read(self) -> Result<Subscription, Refusal> {
        let version = self.sub_version.text().parse().ok();
        Ok(Subscription {
            is_sql: is_sql(self.expression_type.as_deref())?,
            topic: self.topic,
            expression: self.sub_string.unwrap_or_default(),
            version: version.unwrap_or(0),
        })
    }
}

impl ConsumerData {
    fn read(self, version: i32) -> Result<(String, Terms), Refusal> {
        let subscriptions = self.subscription_data_set.into_iter().flatten();
        let mut subscriptions: Vec<_> =
            subscriptions.map(SubscriptionData::read).collect::<Result<_, _>>()?;
        subscriptions.sort_by(|a, b| a.topic.cmp(&b.topic));
        let is_push = self.consume_type.among(&[PULL, PUSH]) == Some(PUSH);
        let is_broadcast = self.message_model.among(&[BROADCASTING]).is_some();
        let terms = Terms {
            is_push,
            is_broadcast,
            is_told_of_resets: is_push && (is_broadcast || version < FIRST_VERSION_5),
            start: self.consume_from_where.among(&STARTS).unwrap_or(STARTS[0]).to_owned(),
            subscriptions,
        };
        Ok((self.group_name, terms))
    }
}

struct Registered {
    /// Those that it consumes in, and how many retry queues each has.
    groups: Vec<(String, i32)>,
    /// It is a refusal if the client may not join one of its other groups.
    answer: Outcome,
}

fn register(front: &RocketMq, request: &Request) -> Result<Registered, Refusal> {
    let Request { command, session, .. } = request;
    let data: HeartbeatData = json::decode(&command.body)?;
    let (producers, consumers) =
        (data.producer_data_set.unwrap_or_default(), data.consumer_data_set.unwrap_or_default());
    if !(1..=MAX_ID_BYTES).contains(&data.client_id.len()) || consumers.len() > MAX_GROUPS {
        let remark = format!(
            "a client must have an id of 1 to {MAX_ID_BYTES} bytes, and at most {MAX_GROUPS} consumer groups"
        );
        return Err(Refusal::new(Status::INVALID_PARAMETER, remark));
    }
    let (mut consuming, mut groups, mut answer) = (Vec::new(), Vec::new(), Ok(Command::success()));
    for consumer in consumers {
        check_group_name(&consumer.group_name)?;
        if let Err(refusal) =
            session.identity.require(Operation::Read, Resource::Group(&consumer.group_name))
        {
            answer = Err(refusal);
            continue;
        }
        // The client's other groups go on. This one's pulls are told why it does not.
        if let Ok(settings) = front.group_settings(&consumer.group_name) {
            groups.push((consumer.group_name.clone(), settings.retry_queues));
            consuming.push(consumer.read(command.version)?);
        }
    }
    let (language, version) = (command.language.to_owned(), command.version);
    let client = Client { id: data.client_id, language, version, ..session.client() };
    let producing = producers.into_iter().map(|producer| producer.group_name).collect();
    let changed = front.hear(session, Heartbeat { client, producing, consuming });
    changed.map_err(Fault::from)?.iter().for_each(|group| front.broker.announce(group));
    Ok(Registered { groups, answer })
}

/// Makes the group known to tools, and keeps its offsets from expiring.
async fn keep_group(front: &RocketMq, group: &str, retry_queues: i32) {
    let broker = &front.broker;
    if retry_queues > 0
        && let Err(refusal) =
            front.ensure_topic(&format!("{RETRY_PREFIX}{group}"), retry_queues).await
    {
        broker.warn_of_group(group, &format!("its retry topic is not created: {}", refusal.remark));
    }
    match broker.advance_anywhere(group, Advance::Member, &[]).await {
        Err(fault) if fault.kind == FaultKind::GroupActive => {
            broker.warn_of_group(group, "both Kafka's and RocketMQ's consumers are using it");
        }
        // The next heartbeat tries again.
        _ => {}
    }
}

pub async fn heartbeat(front: &Rc<RocketMq>, request: Request, responder: Responder) {
    let Registered { groups, answer } = match register(front, &request) {
        Ok(Registered { groups, answer }) if groups.is_empty() => return responder.answer(answer),
        Ok(registered) => registered,
        Err(refusal) => return responder.answer(Err(refusal)),
    };
    let (io, keeper, (done, kept)) = (front.broker.io().clone(), front.clone(), promise());
    front.broker.io().spawn(async move {
        join_all(groups.iter().map(|(group, queues)| keep_group(&keeper, group, *queues))).await;
        drop(request);
        done.keep(());
    });
    front.broker.io().spawn(async move {
        io.before(io.now() + FOUNDING_PATIENCE, kept).await;
        responder.answer(answer);
    });
}

pub async fn unregister(front: Rc<RocketMq>, request: Request) -> Outcome {
    let fields = &request.command.fields;
    let consuming = fields.get("consumerGroup");
    if let Some(group) = consuming {
        // Its last commits were one-way, and it exits once it has this answer.
        front.broker.flush_commits(group).await;
    }
    front.broker.withdraw(request.session.line(), fields.get("producerGroup"), consuming);
    Ok(Command::success())
}

pub async fn check_subscription(_: Rc<RocketMq>, request: Request) -> Outcome {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Body {
        subscription_data: Option<SubscriptionData>,
    }
    if let Some(data) = json::decode::<Body>(&request.command.body)?.subscription_data {
        let subscription = data.read()?;
        compile(subscription.is_sql, &subscription.expression)?;
    }
    Ok(Command::success())
}

/// On an error a client keeps the queues that it has, which is better than to divide them by half a
/// list.
pub async fn members(front: Rc<RocketMq>, request: Request) -> Outcome {
    let group = request.command.fields.text("consumerGroup")?;
    let ids = front.member_ids(group).await?;
    if ids.is_empty() {
        let remark = format!("no consumer for this group, {group:?}");
        return Err(Refusal::new(Status::SYSTEM_ERROR, remark));
    }
    Ok(Command::json(&json!({"consumerIdList": ids})))
}
