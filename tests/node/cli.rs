//! The commands that talk to a node.

use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{GroupId, JoinGroupRequest, SyncGroupRequest};
use serde_json::{Value, json};

use crate::support::requests::text;
use crate::support::shell::Running;
use crate::support::{Batch, Node, Topic, assert_code, wait_for};

/// 2026-01-01T00:00:00Z.
const NEW_YEAR: i64 = 1_767_225_600_000;
const HOUR: i64 = 3_600_000;

fn column(rows: &[Value], name: &str) -> Value {
    rows.iter().map(|row| row[name].clone()).collect()
}

fn setting(node: &Node, key: &str) -> Value {
    let topic = node.command("topic describe t --json").json();
    let found = topic["settings"].as_array().unwrap().iter().find(|it| it["key"] == key).unwrap();
    json!([found["value"], found["source"]])
}

#[test]
fn a_topic_is_created_altered_trimmed_and_deleted() {
    let node = Node::options().set("flush", "async").start();
    node.command("topic create t --partitions 2 --set retention.ms=2d --set flush=sync").text();
    assert_eq!(setting(&node, "retention.ms"), json!(["172800000", "topic"]));
    node.pipe("a\nb\nc\n", "produce t --partition 1").text();
    node.command("topic alter t --partitions 3 --set retention.bytes=1.5GiB --unset flush").text();
    assert_eq!(setting(&node, "retention.bytes"), json!(["1610612736", "topic"]));
    assert_eq!(setting(&node, "flush"), json!(["async", "--set"]));
    assert!(node.command("topic describe t").text().contains("172800000 (2d)"));

    let listed = &node.command("topic list --json").json()[0];
    assert_eq!([&listed["partitions"], &listed["messages"]], [3, 3]);
    assert!(listed["bytes"].as_u64().unwrap() > 0);
    node.command("topic trim t --before 2 --partition 1").text();
    let rest = node.command("consume t --from 0 --to-end");
    assert!(rest.stderr.contains("no longer has offsets 0 to 1"), "{rest:?}");
    assert_eq!(rest.text(), "c\n");

    node.command("topic create t").assert_fails(&["already exists"]);
    node.command("topic create u --partitions -1").assert_fails(&["at least 1"]);
    node.command("topic create 'a/b c'").assert_fails(&["name is invalid"]);
    node.command("topic alter t --set retention=7d").assert_fails(&["did you mean retention.ms"]);
    node.command("topic alter t --set flush=sync --unset flush").assert_fails(&["twice"]);
    node.command("topic delete t").text();
    node.command("consume t").assert_fails(&["does not exist"]);
    assert_eq!(node.command("topic list").text(), "NAME  PARTITIONS  MESSAGES  SIZE\n");
}

#[test]
fn lines_come_back_as_they_went() {
    let node = Node::start();
    let mut input: Vec<u8> = (0..25_000).flat_map(|n| format!("{n}\n").into_bytes()).collect();
    input.extend(b"\n\xff\0\x1b[2J\r.\n");
    input.extend([vec![b'x'; 1_000_000], vec![b'\n']].concat());
    assert_eq!(node.pipe(&input, "produce t --json").json(), json!({ "stored": 25_003 }));
    assert!(node.command("consume t --count 25003").stdout == input);
    assert_eq!(node.command("consume t --from 17 --count 2").text(), "17\n18\n");
    assert_eq!(node.command("consume t | head -1").text(), "0\n");
    node.command("consume t --from 30000").assert_fails(&["beyond the end", "25003"]);
}

#[test]
fn files_from_other_systems_are_understood() {
    let node = Node::start();
    node.pipe("\u{feff}a\r\n\r\nb", "produce cooked").text();
    assert_eq!(node.command("consume cooked --to-end").text(), "a\n\nb\n");
    node.pipe("\u{feff}a\r\n", "produce raw --raw").text();
    assert_eq!(node.command("consume raw --to-end").text(), "\u{feff}a\r\n");
    node.pipe("k=a\n\n \n", "produce keyed -s =").text();
    assert_eq!(node.command("consume keyed --to-end").text(), "a\n");
    node.pipe("", "produce empty").text();
    assert_eq!(node.command("consume empty --to-end").text(), "");
    node.pipe("a\rb\r", "produce old").assert_fails(&["carriage returns", "Stored 0"]);
    node.pipe(b"\xff\xfea\0\n\0", "produce wide").assert_fails(&["UTF-16", "Stored 0"]);
}

#[test]
fn keys_are_placed_as_kafka_places_them_and_found_again() {
    let node = Node::start();
    node.command("topic create t --partitions 7").text();
    // From the test of murmur2 in Kafka's UtilsTest.
    let hashes = [("21", -973932308), ("foobar", -790332482), ("abc", 479470107)];
    node.pipe("21=a=b\nfoobar=\nabc=c\n21=d\n", "produce t -s = --tombstones -H from=test").text();
    let records = node.command("consume t --count 4 --json").json_lines();
    for (key, hash) in hashes {
        let record = records.iter().find(|record| record["key"] == key).unwrap();
        assert_eq!(record["partition"], (hash & i32::MAX) % 7);
        assert_eq!(record["headers"], json!([{ "key": "from", "value": "test" }]));
        assert_eq!(record["value"].is_null(), key == "foobar");
    }
    let query = |words: &str| node.command(&format!("query t --json {words}")).json_lines();
    assert_eq!(column(&query("--key 21 --from -1h --to now"), "value"), json!(["d", "a=b"]));
    assert_eq!(column(&query("--key-base64 MjE= --limit 1"), "value"), json!(["d"]));
    assert!(query("--key 21 --to '1h ago'").is_empty() && query("--key 2").is_empty());
}

#[test]
fn a_failed_produce_names_the_line_and_stores_those_before_it() {
    let node = Node::start();
    node.command("topic create t --set max.message.bytes=1k").text();
    let input = format!("a\nb\n{}\nc\n", "x".repeat(2000));
    node.pipe(input, "produce t").assert_fails(&["line 3", "max.message.bytes", "Stored 2 "]);
    node.pipe("x".repeat(10 << 20), "produce t").assert_fails(&["line 1", "2MiB", "0 messages."]);
    node.pipe("k:d\n \ne\n", "produce t -s :").assert_fails(&["line 3", "separator", "Stored 1 "]);
    node.pipe("f\n", "produce t --partition 1").assert_fails(&["no partition 1", "Stored 0 "]);
    assert_eq!(node.command("consume t --to-end").text(), "a\nb\nd\n");
}

#[test]
fn a_slow_pipe_reaches_a_follower_in_a_new_partition() {
    let node = Node::start();
    node.pipe("old\n", "produce t").text();
    let follower = node.begin_command("consume t --count 3");
    assert_eq!(follower.line(), "old\n");
    node.command("topic alter t --partitions 2").text();
    let mut producer = node.begin_command("produce t --partition 1");
    producer.write(b"first\nsec");
    assert_eq!(follower.line(), "first\n");
    producer.finish(b"ond\n").text();
    assert_eq!(follower.finish(b"").text(), "second\n");
}

#[test]
fn a_group_resumes_and_is_reset() {
    let node = Node::start();
    let mut client = node.client();
    let topic = client.create(&Topic::named("t"), 1, &[("retention.ms", "-1")]);
    client.produce(&topic, 0, &Batch::at((0..5).map(|hours| NEW_YEAR + hours * HOUR)));
    let read = |words: &str| {
        column(&node.command(&format!("consume t --json {words}")).json_lines(), "offset")
    };
    assert_eq!(read("--from '2026-01-01 02:30' --to-end"), json!([3, 4]));
    assert_eq!(read("--group 'a/b c' --count 2"), json!([0, 1]));
    node.command("consume t --group 'a/b c' > /dev/full").assert_fails(&["cannot write"]);
    assert_eq!(read("--group 'a/b c' --count 1"), json!([2]));

    node.command("consume t --group '' --to-end").assert_fails(&["group id"]);

    let lag = || node.command("group describe 'a/b c' --json").json()["lag"].clone();
    assert_eq!(lag(), 2);
    for (words, expected) in
        [("start --dry-run", 2), ("start", 5), ("end", 0), ("1", 4), ("2026-01-01T04:00:00Z", 1)]
    {
        node.command(&format!("group reset 'a/b c' --to {words}")).text();
        assert_eq!(lag(), expected, "{words}");
    }
    node.command("group reset 'a/b c' --to 1767225600").assert_fails(&["beyond"]);
    assert_eq!(lag(), 1);
    assert_eq!(read("--group late --from end --to-end"), json!([]));
    client.produce(&topic, 0, &Batch::of(["new"]));
    assert_eq!(read("--group late --from end --to-end"), json!([5]));

    node.command("group delete 'a/b c'").text();
    let groups = node.command("group list --json").json();
    assert_eq!(column(groups.as_array().unwrap(), "name"), json!(["late"]));
    node.command("group describe 'a/b c'").assert_fails(&["does not exist"]);
}

#[test]
fn a_group_with_members_is_shown_and_left_alone() {
    let node = Node::start();
    node.command("topic create t --partitions 2").text();
    node.command("group reset g --to start --topic t").text();
    let (mut client, group) = (node.client(), GroupId(text("g")));
    let join = JoinGroupRequest::default()
        .with_group_id(group.clone())
        .with_session_timeout_ms(120_000)
        .with_rebalance_timeout_ms(120_000)
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name(text("range\x1b[2J"))]);
    let joined = wait_for("a seat", || Some(client.call(3, &join)).filter(|it| it.error_code == 0));
    let assignment = SyncGroupRequestAssignment::default()
        .with_member_id(joined.member_id.clone())
        .with_assignment(Bytes::from_static(b"\0\0\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\x01\0\0\0\0"));
    let sync = SyncGroupRequest::default()
        .with_group_id(group)
        .with_generation_id(joined.generation_id)
        .with_member_id(joined.member_id.clone())
        .with_assignments(vec![assignment]);
    assert_code!(client.call(2, &sync).error_code, None);

    let described = node.command("group describe g --json").json();
    assert_eq!(described["members"][0]["assignment"], json!({ "t": [1] }));
    let owners = column(described["partitions"].as_array().unwrap(), "member");
    assert_eq!(owners, json!([null, joined.member_id.as_str()]));
    let table = node.command("group describe g").text();
    assert!(table.contains("t:1") && table.contains(r"range\u{1b}[2J"), "{table}");
    for words in ["group reset g --to end", "group delete g", "consume t --group g"] {
        node.command(words).assert_fails(&["stop its consumers"]);
    }
}

#[test]
fn a_terminal_gets_no_raw_bytes() {
    let node = Node::start();
    node.pipe(b"k=\x1b[2J\xff\n\x07=\xc2\x9b\n", "produce t -s =").text();
    let shown = node.on_terminal("", "consume t --count 2 -s =").text();
    assert_eq!(shown, "k=\\u{1b}[2J\\xff\r\n\\u{7}=\\u{9b}\r\n");
    for words in ["consume t --count 2 --json", "query t --key k"] {
        let shown = node.on_terminal("", words).text();
        assert!(!shown.replace("\r\n", "").contains(char::is_control), "{shown:?}");
    }
}

#[test]
fn deleting_from_a_terminal_asks_first() {
    let node = Node::start();
    assert!(node.on_terminal("typed\n\x04", "produce t").text().contains("Stored 1 message in t"));
    node.command("consume t --group g --count 1").text();
    for words in ["group delete g", "topic trim t --before end", "topic delete t"] {
        let declined = node.on_terminal("\n", words);
        assert!(!declined.success && String::from_utf8_lossy(&declined.stdout).contains("[y/N]"));
        assert_eq!(node.command("consume t --to-end").text(), "typed\n");
    }
    node.on_terminal("y\n", "group delete g").text();
    assert!(!node.on_terminal("", "topic delete t --yes").text().contains("[y/N]"));
    assert_eq!(node.command("topic list --json").json(), json!([]));
}

#[test]
fn a_wrong_address_is_explained() {
    let node = Node::start();
    let words = format!("topic list --broker {}", node.kafka());
    Running::start(&words).finish(b"").assert_fails(&["Kafka port", "9644"]);
    // A connection's own end holds a port on which nothing listens.
    let held = std::net::TcpStream::connect(node.kafka()).unwrap();
    let words = format!("topic list --broker {}", held.local_addr().unwrap());
    Running::start(&words).finish(b"").assert_fails(&["nothing listens", "ringmq serve"]);
}

#[test]
fn help_has_examples_and_shells_have_completions() {
    let run = |words: &str| Running::start(words).finish(b"").text();
    let topic = ["", "create", "list", "describe", "alter", "delete", "trim"];
    let group = ["", "list", "describe", "reset", "delete"];
    let others = ["", "produce", "consume", "query", "completions"].map(String::from);
    let (topic, group) =
        (topic.map(|it| format!("topic {it}")), group.map(|it| format!("group {it}")));
    for command in others.iter().chain(&topic).chain(&group) {
        assert!(run(&format!("{command} --help")).contains("Examples:"), "{command}");
    }
    for shell in ["bash", "zsh", "fish"] {
        assert!(run(&format!("completions {shell}")).contains("dry-run"), "{shell}");
    }
}
