//! Reads the golden directory back through the protocols.

use std::fs;

use serde_json::{Value, json};

use super::{ABORTS, ERAS, LISTINGS, TIMERS, census, golden, sample, unpack};
use crate::configs::throttle;
use crate::support::amqp::{self, Amqp, Greeting};
use crate::support::groups::group_id;
use crate::support::http::password_of;
use crate::support::requests::{FETCH, fetched, only};
use crate::support::rocketmq::{Command, Remoting};
use crate::support::sasl::{sha256, sha512};
use crate::support::share::Sharer;
use crate::support::{
    Batch, Client, Codec, Node, Stop, StoredBatch, Topic, assert_code, assert_says, wait_for,
};

#[test]
fn the_golden_directory_has_every_kind_of_record_and_is_read_whole() {
    let mut node = unpack();
    node.log_tool(&["verify"]).succeeded();
    census::assert_complete(&node);
    node.start_again();
    read_listings(&node);
    read_the_rare(&mut node.client());
    for era in ERAS {
        read_records(&node, era);
        read_groups(&node, era);
        read_transactions(&mut node.client(), era);
        read_rocketmq(&node, era);
        read_queues(node.amqp_client(), era);
    }
    node.reconfigure(|options| options.set("auth", "required"));
    node.restart(Stop::Terminate);
    log_in(&node);
    assert!(!node.log().contains("ERROR"), "{}", node.log());
}

/// How many queues the client is granted, of one.
pub fn lock(client: &mut Remoting, name: &str, id: &str) -> usize {
    let queues = json!([{ "brokerName": "ringmq", "queueId": 0, "topic": name }]);
    let request = json!({ "consumerGroup": name, "clientId": id, "mqSet": queues });
    let answer = client.call(Command::new(41).with_json(request)).ok().json();
    answer["lockOKMQSet"].as_array().unwrap().len()
}

pub fn decision(physical_offset: i64, commits: bool) -> Command {
    let named = Command::new(37).with("producerGroup", "producers");
    let decision = if commits { 8 } else { 12 };
    named.with("commitLogOffset", physical_offset).with("commitOrRollback", decision)
}

pub fn recall(topic: &str, handle: &str) -> Command {
    Command::new(370).with("topic", topic).with("recallHandle", handle)
}

fn existing(client: &mut Client, name: &str) -> Topic {
    let topic = Topic::named(name);
    Topic { id: client.describe(&topic).topic_id, ..topic }
}

/// A later release may show more fields.
fn says_as_much(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(name, value)| says_as_much(&now[name], value))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(a, b)| says_as_much(a, b))
        }
        _ => now == then,
    }
}

fn read_listings(node: &Node) {
    let then: Value = serde_json::from_slice(&fs::read(golden("listings.json")).unwrap()).unwrap();
    for words in LISTINGS {
        let now = node.command(&format!("{words} --json")).json();
        assert!(says_as_much(&now, &then[words]), "{words} was {}, and is {now}", then[words]);
    }
}

fn read_the_rare(client: &mut Client) {
    let moved = client.remaining(&Topic::named("moved"), 0);
    assert_eq!(
        Vec::from_iter(moved.iter().map(|it| it.1.text())),
        ["copied", "replicated", "carried"]
    );
    assert_eq!(throttle(client, "1"), Some(123_456_789));

    let compacted = client.remaining(&Topic::named("compacted"), 0).into_iter();
    let compacted: Vec<_> = compacted.map(|(at, it)| (at, it.key.unwrap(), it.value)).collect();
    assert_eq!(compacted, [(2, "a".into(), Some("3".into())), (3, "b".into(), None)]);

    let aborts = Topic::named("aborts");
    assert_eq!(client.end_offset(&aborts, 0), 2 * (ABORTS as i64 + 1));
    assert_eq!(client.committed_values(&aborts, 0), ["committed"]);

    let timers = Topic::named("timers");
    wait_for("the timers", || (client.end_offset(&timers, 0) >= 2 * TIMERS as i64).then_some(()));
    let fired = client.remaining(&timers, 0).into_iter();
    let mut fired: Vec<usize> = fired.map(|(_, it)| it.text().parse().unwrap()).collect();
    fired.sort_unstable();
    assert!(fired.into_iter().eq(0..TIMERS), "a timer was lost or repeated");
}

fn read_records(node: &Node, era: &str) {
    let (topic, mut client) = (Topic::named(&format!("records-{era}")), node.client());
    assert_eq!((client.start_offset(&topic, 0), client.end_offset(&topic, 1)), (1, 0));
    let batches = StoredBatch::all_in(&client.fetch(&topic, 0, 1));
    let found: Vec<_> = batches.iter().map(|it| (it.codec, it.records.clone())).collect();
    assert_eq!(found, Codec::ALL.map(|codec| (codec, sample(codec))));
    let late = sample(Codec::Lz4)[0].timestamp;
    assert_eq!(client.list_offset(&topic, 0, late).offset, 7);
    let hits = node.command(&format!("query records-{era} --key Snappy --json")).json_lines();
    assert_eq!(only(hits)["offset"], 5);
    let too_large = client.try_produce(&topic, 0, Batch::filler(5000).encode());
    assert_code!(too_large.error_code, MessageTooLarge);

    let producer = batches[0].producer_id;
    let batch = |sequence| Batch::new(sample(Codec::Zstd)).sent_by(producer, 0, sequence);
    assert_eq!(client.produce(&topic, 0, &batch(8)), 9, "a retry was not recognised");
    let gap = client.try_produce(&topic, 0, batch(12).encode());
    assert_code!(gap.error_code, OutOfOrderSequenceNumber);
    assert!(client.new_producer_id() > producer);
}

fn read_groups(node: &Node, era: &str) {
    let (mut client, group) = (node.client(), |kind| group_id(&format!("{kind}-{era}")));
    let topic = existing(&mut client, &format!("records-{era}"));
    client.wait_for_group(&group("classic"), "Stable", 1);
    assert_eq!(client.committed(&group("classic"), &topic), 3);
    let member = only(client.describe_consumers(0, &group("consumer")).members);
    assert_eq!(only(member.assignment.topic_partitions).partitions, [0, 1]);
    assert_eq!(client.committed(&group("consumer"), &topic), 5);

    let topic = existing(&mut client, &format!("shared-{era}"));
    let mut sharer = Sharer::new(node.kafka(), &group("share"), &topic).joined();
    assert_eq!(sharer.take(9), [(1, 1, 2)]);
}

/// The transaction that was open is long overdue, so the node aborts it with one more marker.
fn read_transactions(client: &mut Client, era: &str) {
    let name = format!("transactions-{era}");
    let (topic, group) = (Topic::named(&name), group_id(&name));
    client.wait_until_stable(&topic, 0, 7);
    assert_eq!(client.committed_values(&topic, 0), ["committed", "held back"]);
    assert_eq!(wait_for("a stable offset", || client.position(7, &group, &topic).ok()).0, 1);
}

fn read_rocketmq(node: &Node, era: &str) {
    let (name, mut client) = (&format!("rocket-{era}"), node.remoting());
    let messages = client.messages(name, 0);
    assert_eq!(Vec::from_iter(messages.iter().map(|it| it.text())), ["plain", "committed"]);
    assert_eq!((messages[0].flag, messages[0].property("TAGS")), (7, Some("paid")));
    let by_id = Command::new(33).with("offset", messages[0].physical_offset);
    assert_eq!(client.call(by_id).ok().texts(), ["plain"]);
    assert_eq!(node.command(&format!("query {name} --key two")).text().matches("plain").count(), 1);
    let route = Remoting::connect(node.namesrv()).call(Command::route(name)).ok().json();
    let queues = &route["queueDatas"][0];
    assert_eq!([&queues["readQueueNums"], &queues["writeQueueNums"]], [3, 2]);
    let groups = client.call(Command::new(201)).ok().json();
    assert_eq!(groups["subscriptionGroupTable"][name]["retryMaxTimes"], 5);
    let asked = json!({
        "consumerGroup": format!("popper-{era}"), "topic": name, "clientId": "c",
        "strategyName": "AVG", "messageModel": "CLUSTERING",
    });
    let assignment = client.call(Command::new(400).with_json(asked)).ok().json();
    assert_eq!(assignment["messageQueueAssignments"][0]["mode"], "POP");
    assert_eq!([lock(&mut client, name, "other"), lock(&mut client, name, "holder")], [0, 1]);

    let held = |topic: &str| node.api().call("POST delayed", json!({ "topic": topic })).ok();
    assert_eq!(held(name)["messages"].as_array().unwrap().len(), 2, "one half, and one delayed");
    let notes = client.texts(name, 1);
    client.call(recall(name, &notes[1])).ok();
    client.call(decision(notes[0].parse().unwrap(), true)).ok();
    assert_eq!(client.wait_for_messages(name, 0, 3)[2].text(), "open");

    let name = format!("delays-{era}");
    assert_eq!(client.texts(&name, 0), ["fired"]);
    assert_says(&held(&name)["messages"].to_string(), &["distant"]);
}

fn read_queues(mut client: Amqp, era: &str) {
    let [work, dead, routed] = ["work", "dead", "routed"].map(|name| format!("{name}-{era}"));
    let left: Vec<_> = std::iter::from_fn(|| client.get(&work, true)).collect();
    assert_eq!(Vec::from_iter(left.iter().map(|it| it.text())), ["urgent", "delivered", "ready"]);
    assert!(left[1].is_redelivered());
    let urgent = left[0].properties();
    assert_eq!((urgent.priority, urgent.app_id), (Some(2), Some(&b"shop"[..])));
    assert_eq!(left[0].header("text"), Some(amqp::Value::text("t")));
    assert_eq!(left[0].header("number").unwrap().as_int(), Some(5));
    let letter = client.get(&dead, true).unwrap();
    assert_eq!(letter.text(), "rejected");
    assert_eq!(letter.header("x-first-death-queue"), Some(amqp::Value::text(&work)));

    // Through both exchanges, into a queue that its policy keeps to one message.
    client.select_confirms();
    for key in ["orders.old", "orders.new", "gone"] {
        client.publish(&format!("front-{era}"), key, key);
    }
    assert_eq!(client.confirms(1..=3), [true; 3]);
    wait_for("the head to be dropped", || (client.count(&routed).0 == 1).then_some(()));
    assert_eq!(client.drain(&routed), ["orders.new"]);
}

fn log_in(node: &Node) {
    for (era, scram) in ERAS.into_iter().zip([sha256(), sha512()]) {
        let (user, mut client) = (format!("ann-{era}"), node.client());
        assert_code!(client.scram(scram, &user, &password_of(&user)).error_code, None);
        let mut fetch = |name: &str| {
            let request = Topic::named(name).fetch_request([(0, 1)]);
            only(fetched(client.call(FETCH, &request))).error_code
        };
        assert_code!(fetch(&format!("records-{era}")), None);
        assert_code!(fetch("moved"), TopicAuthorizationFailed);
        let end = Command::about(30, "readers", &format!("records-{era}"), 0);
        assert_eq!(node.remoting().signing_as(&user).call(end).ok().field::<i64>("offset"), 11);
    }
    let mut admin = Amqp::connect_as(node.amqp(), &Greeting::of("admin", &password_of("admin")));
    assert_eq!(admin.get("signed", true).unwrap().properties().user_id, Some(&b"admin"[..]));
}
