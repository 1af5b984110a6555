//! POP, on the wire.

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::support::rocketmq::{Command, Message, Remoting};
use crate::support::transactions::{Style, Transactor};
use crate::support::{Batch, Cluster, Node, Stop, Topic, wait_for};

const NO_PERMISSION: i32 = 16;
const INVALID_PARAMETER: i32 = 29;
const NO_MESSAGE: i32 = 208;
const POLLING_TIMEOUT: i32 = 210;
const HOUR: i64 = 3_600_000;

pub fn set_mode(group: &str, topic: &str, mode: &str) -> Command {
    Command::new(401).with_json(json!({ "consumerGroup": group, "topic": topic, "mode": mode }))
}

pub fn assignment(group: &str, topic: &str, client: &str, strategy: &str) -> Command {
    Command::new(400).with_json(json!({
        "consumerGroup": group, "topic": topic, "clientId": client,
        "strategyName": strategy, "messageModel": "CLUSTERING",
    }))
}

/// From any queue, without waiting.
pub fn pop(group: &str, topic: &str, invisible_ms: i64) -> Command {
    let request = Command::about(200_050, group, topic, -1).with("invisibleTime", invisible_ms);
    request.with("maxMsgNums", 32).with("pollTime", 0).with("bornTime", 0).with("initMode", 1)
}

/// Of the offsets from `start` whose bits are set.
pub fn batch_ack(group: &str, topic: &str, start: i64, bits: &[u8]) -> Command {
    let ack =
        json!({ "c": group, "t": topic, "q": 0, "so": start, "b": BASE64_STANDARD.encode(bits) });
    Command::new(200_151).with_json(json!({ "acks": [ack] }))
}

fn about(code: i32, message: &Message) -> Command {
    let request = Command::about(code, "g", &message.topic, message.queue);
    request.with("offset", message.offset).with("extraInfo", message.property("POP_CK").unwrap())
}

fn ack(message: &Message) -> Command {
    about(200_051, message)
}

fn hide(message: &Message, millis: i64) -> Command {
    about(200_053, message).with("invisibleTime", millis)
}

/// Waits for messages.
fn take(client: &mut Remoting, request: Command) -> Vec<Message> {
    client.call(request.with("pollTime", 50_000)).ok().messages()
}

fn seen(messages: &[Message]) -> Vec<(String, i32)> {
    messages.iter().map(|message| (message.text(), message.reconsume_times)).collect()
}

/// The topic `t` with these messages, which the group `g` pops.
fn prepare(client: &mut Remoting, bodies: &[&str]) {
    client.call(Command::update_topic("t", 1)).ok();
    bodies.iter().for_each(|body| drop(client.send("t", 0, &Message::new(body))));
    client.call(set_mode("g", "t", "POP")).ok();
}

/// What consumerProgress shows as the difference, and as in flight.
fn progress(client: &mut Remoting) -> [i64; 2] {
    let stats =
        client.call(Command::new(208).with("consumerGroup", "g").with("topic", "t")).ok().json();
    let row = stats["offsetTable"].as_object().unwrap().values().next().unwrap();
    let offset = |name: &str| row[name].as_i64().unwrap();
    ["brokerOffset", "pullOffset"].map(|name| offset(name) - offset("consumerOffset"))
}

#[test]
fn a_message_is_invisible_until_it_is_acknowledged_or_its_time_is_up() {
    let node = Node::start();
    let mut client = node.remoting();
    prepare(&mut client, &["a", "b", "c", "d", "e"]);
    let response = client.call(pop("g", "t", HOUR).with("maxMsgNums", 4)).ok();
    let (messages, time) = (response.messages(), response.text("popTime"));
    assert_eq!(response.texts(), ["a", "b", "c", "d"]);
    let handle = format!("1 {time} {HOUR} 0 0 ringmq 0 1");
    assert_eq!(messages[1].property("POP_CK"), Some(&*handle));
    assert_eq!([response.text("msgOffsetInfo"), response.text("restNum")], ["0 0 0,1,2,3", "1"]);
    client.call(batch_ack("g", "t", 1, &[0b101])).ok();
    assert_eq!(progress(&mut client), [3, 2]);
    assert_eq!(node.api().get("groups/g").ok()["lag"], 3);
    let listed = &node.api().get("topics/t/subscriptions").ok()[0];
    assert_eq!(listed["kind"], "pop_group");
    assert_eq!([&listed["ready"], &listed["unsettled"]], [1, 2]);

    let (popped, invisible) = (Instant::now(), Duration::from_millis(300));
    assert_eq!(seen(&take(&mut client, pop("g", "t", 300))), [("e".into(), 0)]);
    let again = take(&mut client, pop("g", "t", HOUR));
    assert!(popped.elapsed() >= invisible);
    assert_eq!(seen(&again), [("e".into(), 1)]);
    assert_eq!(client.call(pop("g", "t", HOUR)).code, POLLING_TIMEOUT);

    let changed = client.call(hide(&messages[0], 0)).ok();
    assert_eq!(changed.text("popTime"), time);
    assert_eq!(seen(&take(&mut client, pop("g", "t", HOUR))), [("a".into(), 1)]);
    client.call(hide(&messages[0], 0)).assert_refused(NO_MESSAGE, &["not leased"]);
    for message in [&messages[0], &messages[2], &again[0], &again[0]] {
        client.call(ack(message)).ok();
    }
    assert_eq!(progress(&mut client), [0, 0]);
    client.call(ack(&again[0]).with("offset", 99)).assert_refused(NO_MESSAGE, &["not leased"]);
    client.call(pop("g", "t", 0)).assert_refused(INVALID_PARAMETER, &["invisibleTime must be"]);
    client
        .call(pop("g", "t", 1).with("order", true))
        .assert_refused(INVALID_PARAMETER, &["orderly"]);
    client
        .call(batch_ack("g", "t", 0, &[255; 513]))
        .assert_refused(INVALID_PARAMETER, &["at most"]);
}

#[test]
fn a_pop_waits_for_what_is_committed_and_passes_its_filter() {
    let node = Node::start();
    let mut client = node.remoting();
    client.call(Command::update_topic("t", 3)).ok();
    for group in ["g", "tags", "sql"] {
        client.call(set_mode(group, "t", "POP")).ok();
    }
    let waiting =
        [("tags", "TAG", "red || blue"), ("sql", "SQL92", "n > 1")].map(|(group, kind, text)| {
            let request = pop(group, "t", HOUR).with("expType", kind).with("exp", text);
            client.begin(request.with("pollTime", 50_000))
        });
    let mut producer = Transactor::new(node.kafka(), Style::Explicit);
    producer.transact(&Topic::named("t"), Batch::of(["aborted"]), false);
    for (queue, tag, number) in [(0, "green", 0), (1, "blue", 1), (2, "green", 2)] {
        client.send(
            "t",
            queue,
            &Message::new(number.to_string()).with("TAGS", tag).with("n", number),
        );
    }
    assert_eq!(waiting.map(|pending| client.receive(pending).ok().texts()), [["1"], ["2"]]);
    assert_eq!(seen(&take(&mut client, pop("g", "t", HOUR).with("queueId", 0))), [("0".into(), 0)]);
    let malformed = pop("sql", "t", HOUR).with("expType", "SQL92").with("exp", "n >");
    assert_eq!(client.call(malformed).code, 23);
}

#[test]
fn a_message_that_keeps_failing_is_a_dead_letter_despite_restarts() {
    let mut node = Node::start();
    let mut client = node.remoting();
    client.call(Command::new(200).with_json(json!({ "groupName": "g", "retryMaxTimes": 1 }))).ok();
    prepare(&mut client, &["poison", "done", "last"]);
    let messages = take(&mut client, pop("g", "t", HOUR).with("maxMsgNums", 2));
    client.call(ack(&messages[1])).ok();
    node.restart(Stop::Kill);
    let mut client = node.remoting();
    let messages = take(&mut client, pop("g", "t", HOUR).with("maxMsgNums", 1));
    assert_eq!(seen(&messages), [("poison".into(), 1)]);
    client.call(hide(&messages[0], 0)).ok();
    assert_eq!(seen(&take(&mut client, pop("g", "t", HOUR))), [("last".into(), 0)]);
    let letters = client.messages("%DLQ%g", 0);
    assert_eq!(seen(&letters), [("poison".into(), 2)]);
    assert_eq!(letters[0].property("RETRY_TOPIC"), Some("t"));
}

#[test]
fn a_group_keeps_its_place_between_modes_and_can_be_reset() {
    let node = Node::start();
    let (mut client, mut other) = (node.remoting(), node.remoting());
    client.call(Command::update_topic("t", 3)).ok();
    (0..4).for_each(|number| drop(client.send("t", 0, &Message::new(number.to_string()))));
    client.call(Command::consumer_heartbeat("ann", "g", &[("t", "*")])).ok();
    other.call(Command::consumer_heartbeat("bob", "g", &[("t", "*")])).ok();
    let mut assigned = |client: &str, strategy: &str| {
        let all = other.call(assignment("g", "t", client, strategy)).ok().json();
        let each = all["messageQueueAssignments"].as_array().unwrap().iter();
        Vec::from_iter(each.map(|it| {
            format!("{} {}", it["mode"].as_str().unwrap(), it["messageQueue"]["queueId"])
        }))
    };
    assert_eq!(
        [assigned("ann", "AVG"), assigned("bob", "AVG")].concat(),
        ["PULL 0", "PULL 1", "PULL 2"]
    );
    assert_eq!(assigned("ann", "AVG_BY_CIRCLE"), ["PULL 0", "PULL 2"]);
    client.call(pop("g", "t", HOUR)).assert_refused(NO_PERMISSION, &["setConsumeMode"]);
    client.call(set_mode("g", "%RETRY%g", "POP")).assert_refused(NO_PERMISSION, &["retry topic"]);

    client.call(Command::about(15, "g", "t", 0).with("commitOffset", 1)).ok();
    client.call(set_mode("g", "t", "POP")).ok();
    assert_eq!(assigned("bob", "AVG"), ["POP -1"]);
    assert_eq!(client.call(pop("g", "t", HOUR)).ok().texts(), ["1", "2", "3"]);
    let reset = Command::about(222, "g", "t", -1).with("group", "g").with("timestamp", 0);
    client.call(reset).ok();
    assert_eq!(client.call(pop("g", "t", HOUR)).ok().texts(), ["0", "1", "2", "3"]);
    client.call(batch_ack("g", "t", 0, &[0b1011])).ok();
    client.call(set_mode("g", "t", "PULL")).ok();
    assert_eq!(client.call(Command::about(14, "g", "t", 0)).ok().text("offset"), "2");
}

#[test]
fn any_node_serves_it_and_a_failover_brings_back_only_what_was_not_acknowledged() {
    let mut cluster = Cluster::start(3);
    let topic = cluster.new_topic_on(&[&[1, 2, 3]], &[]);
    let (name, mut client) = (topic.name.as_str(), cluster[2].remoting());
    client.call(set_mode("g", name, "POP")).ok();
    let waiting = client.begin(pop("g", name, HOUR).with("pollTime", 50_000));
    cluster.produce(&topic, 0, &Batch::of(["a", "b", "c"]));
    let messages = client.receive(waiting).ok().messages();
    cluster[3].remoting().call(ack(&messages[1])).ok();
    cluster.stop(1, Stop::Kill);
    let again = wait_for("the new leader", || {
        Some(client.call(pop("g", name, HOUR))).filter(|response| response.code == 0)
    });
    assert_eq!(seen(&again.messages()), [("a".into(), 1), ("c".into(), 1)]);
}
