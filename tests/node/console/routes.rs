//! Delayed messages, dead letters, message ids and lag over HTTP, and the console's files.

use serde_json::{Value, json};

use super::make_dead_letter;
use crate::support::rocketmq::Message;
use crate::support::{Cluster, Node, assert_says, now_ms, seeded};

const DAY_MS: i64 = 24 * 3600 * 1000;

#[track_caller]
fn assert_refused(node: &Node, request: &str, body: Value, code: &str) {
    assert_eq!(node.api().call(request, body.clone()).json()["code"], code, "{request} {body}");
}

#[track_caller]
fn call(node: &Node, request: &str, body: Value) -> Value {
    node.api().call(request, body).ok()
}

/// Sends each number with a delay of a day and that many milliseconds.
fn delay(node: &Node, topic: &str, numbers: &[i64], now: i64) {
    let record = |n: &i64| {
        let header = json!({ "key": "ringmq.deliver.at", "value": (now + DAY_MS + n).to_string() });
        json!({ "key": n.to_string(), "value": n.to_string(), "headers": [header] })
    };
    for numbers in numbers.chunks(5000) {
        let records: Vec<_> = numbers.iter().map(record).collect();
        call(node, &format!("POST topics/{topic}/records"), json!({ "records": records }));
    }
}

/// Follows `next` until it has at least `count` messages, or all.
fn delayed(node: &Node, mut request: Value, count: usize) -> Vec<Value> {
    let mut messages = Vec::new();
    while messages.len() < count {
        let list = call(node, "POST delayed", request.clone());
        messages.extend(list["messages"].as_array().unwrap().iter().cloned());
        request["after"] = list["next"].clone();
        if list["next"].is_null() {
            break;
        }
    }
    messages
}

fn numbers(messages: &[Value]) -> Vec<i64> {
    messages.iter().map(|it| it["value"].as_str().unwrap().parse().unwrap()).collect()
}

/// With this little memory most of the timers are in runs on disk, and the rest in the heap.
#[test]
fn delayed_messages_are_listed_in_order_from_memory_and_disk() {
    const TIMERS: i64 = 40_000;
    let node = Cluster::options().set("holding.topic.num.partitions", 1).start();
    assert_eq!(call(&node, "POST delayed", json!({})), json!({ "messages": [], "next": null }));
    let (mut rare, mut common): (Vec<_>, Vec<_>) = (0..TIMERS).partition(|n| n % 4001 == 7);
    seeded().shuffle(&mut common);
    let now = now_ms();
    delay(&node, "rare", &rare, now);
    delay(&node, "common", &common, now);

    let listed = delayed(&node, json!({ "topic": "rare", "limit": 3 }), usize::MAX);
    assert_eq!(numbers(&listed), rare);
    assert_eq!(listed[0]["due"], now + DAY_MS + 7);
    let cancel = json!({ "ticket": listed[1]["ticket"] });
    assert_refused(&node, "POST topics/common/delayed/cancel", cancel.clone(), "unknown_message");
    call(&node, "POST topics/rare/delayed/cancel", cancel);
    let cancelled = rare.remove(1);
    for limit in [1, 2, 200] {
        let request = json!({ "topic": "rare", "limit": limit });
        assert_eq!(numbers(&delayed(&node, request, usize::MAX)), rare);
    }
    for (start, first) in [(&Value::Null, 0), (&listed[1]["ticket"], cancelled + 1)] {
        let listed = delayed(&node, json!({ "after": start, "limit": 100 }), 300);
        assert_eq!(numbers(&listed)[..300], Vec::from_iter(first..first + 300));
    }
    for body in [json!({ "after": "1.2" }), json!({ "limit": 0 }), json!({ "limit": 201 })] {
        assert_refused(&node, "POST delayed", body, "invalid_request");
    }
}

#[test]
fn every_node_serves_the_consoles_routes() {
    let options = Cluster::options().set("rocketmq.transaction.timeout.ms", "1h");
    let cluster = Cluster::stopped(3, options.set("holding.topic.num.partitions", 3)).started();
    let mut client = cluster[1].remoting();
    let id = make_dead_letter(&mut client);
    let half = Message { system_flag: 4, ..Message::new("-1") };
    let half = client.send("payments", 1, &half.with("TRAN_MSG", true).with("PGROUP", "p"));
    call(&cluster[1], "POST topics", json!({ "name": "t", "partitions": 6 }));
    // Equal times in different holding partitions must not confuse the paging.
    let (times, now) = (Vec::from_iter(0..12), now_ms());
    ["t", "payments"].into_iter().for_each(|topic| delay(&cluster[1], topic, &times, now));
    let start = json!([{ "partition": 0, "offset": 0 }]);
    call(
        &cluster[1],
        "POST groups/g/commit",
        json!({ "topic": "%DLQ%refunds", "positions": start }),
    );

    for (round, node) in cluster.ids().into_iter().map(|id| &cluster[id]).enumerate() {
        let listed = delayed(node, json!({ "limit": 4 }), usize::MAX);
        let expected = [-1].into_iter().chain(times.iter().flat_map(|n| [*n, *n]));
        assert_eq!(numbers(&listed), Vec::from_iter(expected));
        assert_eq!(
            (&listed[0]["waits_for"], &listed[0]["due"]),
            (&json!("decision"), &Value::Null)
        );

        let find = |id: &str| {
            let found = call(node, &format!("GET messages/{id}"), Value::Null);
            json!([found["topic"], found["held"], found["record"]["value"]])
        };
        assert_eq!(find(&id), json!(["payments", false, "poison"]));
        assert_eq!(find(half.text("msgId")), json!(["payments", true, "-1"]));

        let lags = call(node, "POST lag", json!({ "groups": ["g", "none"] }));
        assert_eq!((&lags[0]["lag"], &lags[1]["lag"]), (&json!(1), &json!(0)));
        assert!(lags[0]["oldest"].as_i64().unwrap() <= now);
        assert_eq!(call(node, "GET topics/%25DLQ%25refunds/groups", Value::Null), json!([lags[0]]));

        let resent =
            call(node, "POST topics/%25DLQ%25refunds/resend", json!({ "positions": start }));
        assert_eq!(resent, json!({ "topic": "%RETRY%refunds", "stored": 1 }));
        let again = client.wait_for_messages("%RETRY%refunds", 0, round + 1).remove(round);
        assert_eq!((&again.text()[..], again.reconsume_times, again.flag), ("poison", 0, 7));
        assert_eq!(again.property("RETRY_TOPIC"), Some("payments"));
    }
    assert_eq!(client.messages("%DLQ%refunds", 0)[0].reconsume_times, 1);

    let (node, resend) = (&cluster[2], "POST topics/payments/resend");
    let at = |offsets: &[i64]| {
        Vec::from_iter(offsets.iter().map(|offset| json!({ "partition": 0, "offset": offset })))
    };
    call(node, "POST topics", json!({ "name": "copies", "partitions": 1 }));
    for (body, code) in [
        (json!({ "positions": at(&[0]) }), "invalid_request"),
        (json!({ "positions": at(&[0, 0]), "to": "copies" }), "invalid_request"),
        (json!({ "positions": at(&[0, 999]), "to": "copies" }), "unknown_message"),
        (json!({ "positions": at(&[0]), "to": "missing" }), "unknown_topic"),
        (json!({ "positions": at(&[0]), "to": "__held_messages" }), "not_allowed"),
    ] {
        assert_refused(node, resend, body, code);
    }
    call(node, resend, json!({ "positions": at(&[0]), "to": "copies" }));
    assert_eq!(client.texts("copies", 0), ["poison"]);
    assert_refused(node, "GET messages/xyz", Value::Null, "invalid_name");
    assert_refused(
        node,
        &format!("GET messages/{}", "7F".repeat(16)),
        Value::Null,
        "unknown_message",
    );
}

#[test]
fn every_file_of_the_console_is_in_the_binary_under_a_strict_policy() {
    let node = Node::start();
    let linked = node.api().with("Sec-Fetch-Site", "cross-site").get("/");
    assert_eq!(linked.status, 200);
    let policy = linked.header("content-security-policy").unwrap();
    assert_says(policy, &["default-src 'none'", "frame-ancestors 'none'", "trusted-types 'none'"]);
    assert!(!policy.contains("unsafe-"));
    node.api().with("Host", "another.example").get("/").assert_refused(403, "foreign_host", &[]);
    node.api().get("/console/../Cargo.toml").assert_refused(404, "unknown_path", &[]);
    for directory in ["core", "pages", "parts", "styles"] {
        let source = format!("{}/console/{directory}", env!("CARGO_MANIFEST_DIR"));
        for file in std::fs::read_dir(source).unwrap().map(Result::unwrap) {
            let path = format!("/console/{directory}/{}", file.file_name().display());
            let content = std::fs::read_to_string(file.path()).unwrap();
            assert!(node.api().get(&path).text == content, "{path} is not embedded");
        }
    }
}
