//! What tools ask about the clients that are connected.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde_json::{Map, Value, json};

use super::Request;
use super::heartbeat::{BROADCASTING, CLUSTERING, PULL, PUSH};
use crate::broker::access::Resource;
use crate::broker::presence::{Census, Client, Sought, Subscription};
use crate::rocketmq::codes::{Refusal, Status};
use crate::rocketmq::command::Command;
use crate::rocketmq::signature::CREDENTIAL_FIELDS;
use crate::rocketmq::{Outcome, RocketMq};

/// Each client once, though it is connected to every node, unless two share an id.
fn connections(census: &Census) -> Vec<Value> {
    let fullest = census.clients().filter_map(|connections| {
        connections.chunk_by(|a, b| a.at.node == b.at.node).max_by_key(|on_node| on_node.len())
    });
    let describe = |Client { id, host, port, language, version }: &Client| {
        let address = format!("{host}:{port}");
        let id = if id.is_empty() { &address } else { id };
        json!({"clientAddr": address, "clientId": id, "language": language, "version": version})
    };
    fullest.flatten().map(|it| describe(&it.client)).collect()
}

fn subscription_data(subscription: &Subscription) -> Value {
    let Subscription { topic, is_sql, expression, version } = subscription;
    let tags = expression.split("||").map(str::trim);
    let tags: BTreeSet<_> = tags.filter(|tag| !is_sql && !["", "*"].contains(tag)).collect();
    // Java's `String.hashCode`.
    let hash = |tag: &&str| {
        tag.encode_utf16().fold(0i32, |sum, it| sum.wrapping_mul(31).wrapping_add(it.into()))
    };
    json!({
        "classFilterMode": false,
        "codeSet": tags.iter().map(hash).collect::<Vec<_>>(),
        "expressionType": if *is_sql { "SQL92" } else { "TAG" },
        "subString": expression,
        "subVersion": version,
        "tagsSet": tags,
        "topic": topic,
    })
}

pub async fn consumer_connections(front: Rc<RocketMq>, request: Request) -> Outcome {
    let group = request.command.fields.text("consumerGroup")?;
    let census = front.broker.census(Sought::Members(group.to_owned())).await;
    let Some(terms) = census.sightings.first().map(|it| &it.terms) else {
        let remark = format!("the consumer group[{group}] not online");
        return Err(Refusal::new(Status::CONSUMER_NOT_ONLINE, remark));
    };
    let mut all: Vec<_> = census.sightings.iter().flat_map(|it| &it.terms.subscriptions).collect();
    all.retain(|it| request.sees(Resource::Topic(&it.topic)));
    all.sort_by_key(|it| it.version);
    let newest: BTreeMap<_, _> = all.into_iter().map(|it| (&it.topic, it)).collect();
    let table: Map<_, _> =
        newest.into_iter().map(|(topic, it)| (topic.clone(), subscription_data(it))).collect();
    Ok(Command::json(&json!({
        "connectionSet": connections(&census),
        "consumeFromWhere": terms.start,
        "consumeType": if terms.is_push { PUSH } else { PULL },
        "messageModel": if terms.is_broadcast { BROADCASTING } else { CLUSTERING },
        "subscriptionTable": table,
    })))
}

pub async fn producer_connections(front: Rc<RocketMq>, request: Request) -> Outcome {
    let group = request.command.fields.text("producerGroup")?;
    let census = front.broker.census(Sought::Producers(group.to_owned())).await;
    if census.sightings.is_empty() {
        let remark = format!("the producer group[{group}] not exist");
        return Err(Refusal::new(Status::SYSTEM_ERROR, remark));
    }
    Ok(Command::json(&json!({"connectionSet": connections(&census)})))
}

pub async fn groups_of_topic(front: Rc<RocketMq>, request: Request) -> Outcome {
    let mut groups = front.broker.groups_of_topic(request.command.fields.text("topic")?).await?;
    groups.retain(|group| request.sees(Resource::Group(group)));
    Ok(Command::json(&json!({"groupList": groups})))
}

/// Passes a tool's request on to the consumer that it names, and the response back.
pub async fn ask_consumer(front: Rc<RocketMq>, request: Request) -> Outcome {
    let Command { code, fields, body, .. } = &request.command;
    let mut question = Command::request(*code).with_body(body.clone());
    for (name, value) in fields.iter().filter(|(name, _)| !CREDENTIAL_FIELDS.contains(name)) {
        question.fields.push_text(name, value);
    }
    front.call_client(fields.text("clientId")?, question).await
}
