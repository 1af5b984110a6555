//! What `mqadmin` asks: queries, figures, and changes to topics and groups.

use std::path::Path;

use serde_json::json;

use crate::support::rocketmq::{Command, Message, Remoting};
use crate::support::{Node, assert_says, now_ms, wait_for};

fn query(key: &str) -> Command {
    let named = Command::new(12).with("topic", "orders").with("key", key).with("maxNum", 64);
    named.with("beginTimestamp", 0).with("endTimestamp", i64::MAX)
}

fn has_key_file(path: &Path) -> bool {
    let mut inside = path.read_dir().into_iter().flatten().flatten();
    path.extension().is_some_and(|it| it == "keys") || inside.any(|it| has_key_file(&it.path()))
}

#[track_caller]
fn assert_found(node: &Node, client: &mut Remoting) {
    for (key, expected) in
        [("red", "U1 U0"), ("big", "U1"), ("red big red", "U1"), ("U1", "U1"), ("U2", "U2")]
    {
        let found = client.call(query(key)).ok().messages();
        let found: Vec<_> = found.iter().map(|it| it.property("UNIQ_KEY").unwrap()).collect();
        assert_eq!(found.join(" "), expected, "{key}");
    }
    client.call(query("re")).assert_refused(22, &["no message"]);
    client.call(query("red").with("beginTimestamp", now_ms() + 60_000)).assert_refused(22, &[]);
    for (sought, key) in [("small", json!("red small")), ("U2", json!(null))] {
        let found = node.command(&format!("query orders --key {sought} --json")).json_lines();
        assert_eq!(found.iter().map(|it| &it["key"]).collect::<Vec<_>>(), [&key]);
    }
}

#[test]
fn messages_are_found_by_each_key_and_by_id_with_and_without_the_index() {
    let node = Node::options().set("shards", 1).flag("--memory", "512MiB").start();
    let mut client = node.remoting();
    let small = Message::new("small").with("KEYS", "red small").with("UNIQ_KEY", "U0");
    let big = Message::new(vec![b'x'; 600_000]).with("KEYS", "red big red").with("UNIQ_KEY", "U1");
    let id = client.send("orders", 0, &small).physical_offset();
    client.send("orders", 0, &big);
    client.send("orders", 1, &Message::new("keyless").with("UNIQ_KEY", "U2"));
    assert_found(&node, &mut client);

    let view = |id| Command::new(33).with("offset", id);
    assert_eq!(client.call(view(id)).ok().texts(), ["small"]);
    assert_ne!(client.call(view(id + 99)).code, 0);
    let held = client.send("orders", 2, &Message::new("later").with("DELAY", 18));
    let held = client.call(view(held.physical_offset())).ok().messages().remove(0);
    assert_eq!((held.text().as_str(), held.topic.as_str()), ("later", "orders"));

    // Enough for the index to be written out.
    for _ in 0..2 {
        client.send("orders", 3, &Message::new(vec![b'x'; 3 << 20]));
    }
    node.command("topic alter orders --set key.index=true").text();
    wait_for("the key index", || has_key_file(&node.data_dir()).then_some(()));
    assert_found(&node, &mut client);
}

#[test]
fn topics_and_groups_are_managed_and_the_figures_are_true() {
    let node = Node::options().set("brokerName", "b").set("fileReservedTime", 48).start();
    let (mut client, began) = (node.remoting(), now_ms());
    let about = |code| Command::new(code).with("topic", "orders");
    client.call(Command::update_topic("orders", 2)).ok();
    client.call(Command::update_topic("TBW102", 2)).assert_refused(29, &["system topic"]);
    client.call(Command::send_batch("orders", 1, &[Message::new("a"), Message::new("b")])).ok();
    let stored = client.call(Command::pull("g", "orders", 1, 1)).ok().messages()[0].store_time;

    assert_eq!(client.call(about(351)).ok().json()["writeQueueNums"], 2);
    assert_says(&client.call(Command::new(206)).ok().json().to_string(), &["orders"]);
    let status = client.call(about(202)).ok().json();
    let rows: Vec<_> = status["offsetTable"].as_object().unwrap().values().collect();
    assert_eq!(rows[1], &json!({"minOffset": 0, "maxOffset": 2, "lastUpdateTimestamp": stored}));
    let figures = client.call(Command::new(28)).ok().json();
    let figure = |name| figures["table"][name].as_str().unwrap().parse::<i64>().unwrap();
    assert_eq!((figure("msgPutTotalTodayNow"), figure("msgGetTotalTodayNow")), (2, 1));
    assert!((began..=stored).contains(&figure("earliestMessageTimeStamp")));
    let first =
        [0, 1].map(|it| client.call(about(32).with("queueId", it)).ok().field::<i64>("timestamp"));
    assert_eq!(first, [-1, figure("earliestMessageTimeStamp")]);
    let settings = client.call(Command::new(26)).ok().body;
    assert_says(str::from_utf8(&settings).unwrap(), &["brokerName=b\n", "fileReservedTime=48\n"]);

    let barred = json!({"groupName": "g", "consumeEnable": false});
    client.call(Command::new(200).with_json(barred)).ok();
    let groups = client.call(Command::new(201)).ok().json();
    assert_eq!(groups["subscriptionGroupTable"]["g"]["consumeEnable"], false);
    client.call(Command::pull("g", "orders", 1, 0)).assert_refused(16, &[]);
    client.call(Command::new(207).with("groupName", "g").with("cleanOffset", true)).ok();
    client.call(Command::pull("g", "orders", 1, 0)).ok();

    for code in [215, 216, 102, 215] {
        client.call(about(code)).ok();
    }
    client.call(about(202)).assert_refused(17, &["orders"]);
}
