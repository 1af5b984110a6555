//! The JSON API.

use std::io::Write;
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::support::http::Response;
use crate::support::{Batch, Codec, Node, PATIENCE, Topic};

const JSON: &str = "Content-Type: application/json\r\n";

/// `headers` may replace the `Host`.
fn send(node: &Node, request: &str, headers: &str, body: &str) -> TcpStream {
    let own = |name: &str, value: String| match headers.contains(name) {
        true => String::new(),
        false => format!("{name}: {value}\r\n"),
    };
    let own = own("Host", node.http().to_string()) + &own("Content-Length", body.len().to_string());
    let mut stream = TcpStream::connect(node.http()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let text = format!("{request} HTTP/1.1\r\nConnection: close\r\n{own}{headers}\r\n{body}");
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

fn receive(stream: TcpStream) -> (u16, Value) {
    let response = Response::read(stream);
    (response.status, response.json())
}

fn begin(node: &Node, request: &str, body: &Value) -> TcpStream {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    send(node, &request.replacen(' ', " /api/v1/", 1), JSON, &body)
}

#[track_caller]
fn call(node: &Node, request: &str, body: Value) -> Value {
    let (status, answer) = receive(begin(node, request, &body));
    assert!(status < 300, "{request}: {status} {answer}");
    answer
}

fn from(offset: impl Into<Value>) -> Value {
    json!({ "positions": [{ "partition": 0, "offset": offset.into() }] })
}

#[test]
fn binary_fields_come_back_as_they_went() {
    let node = Node::start();
    let headers =
        json!([{ "key": "h", "value": { "base64": "gA==" } }, { "key": "h", "value": null }]);
    let records = json!([
        { "key": { "base64": "/wA=" }, "value": "é\u{0}", "headers": headers, "timestamp": 5 },
        { "key": "", "value": null, "timestamp": 7 },
    ]);
    let produced = call(&node, "POST topics/t/records", json!({ "records": records }));
    assert_eq!(produced["batches"], json!([{ "partition": 0, "offset": 0, "count": 2 }]));

    let fetched = call(&node, "POST topics/t/fetch", from(0));
    for (at, sent) in records.as_array().unwrap().iter().enumerate() {
        for (field, value) in sent.as_object().unwrap() {
            assert_eq!(&fetched["records"][at][field], value);
        }
    }
    let stored = node.client().records(&Topic::named("t"), 0);
    assert_eq!(stored[0].key.as_deref(), Some(&b"\xff\0"[..]));
    for (at, offset) in [(json!({ "time": 6 }), 1), (json!({ "time": 8 }), 2), (json!("start"), 0)]
    {
        assert_eq!(call(&node, "POST topics/t/offsets", json!({ "at": at }))[0]["offset"], offset);
    }
}

#[test]
fn a_compressed_batch_is_read_in_bounded_pages() {
    let node = Node::start();
    let mut client = node.client();
    let topic = client.create(&Topic::named("t"), 1, &[]);
    let values: Vec<_> = (0..40).map(|number| format!("{number}{}", "x".repeat(65_000))).collect();
    client.produce(&topic, 0, &Batch::of(&values).compressed(Codec::Zstd));

    let (mut read, mut next) = (Vec::new(), json!(0));
    while read.len() < values.len() {
        let page = call(&node, "POST topics/t/fetch", from(next));
        let records = page["records"].as_array().unwrap();
        assert!((1..=17).contains(&records.len()));
        read.extend(records.iter().map(|record| record["value"].as_str().unwrap().to_owned()));
        next = page["positions"][0]["offset"].clone();
    }
    assert!(read == values);

    client.produce(&topic, 0, &Batch::of(["x".repeat(20 << 20)]).compressed(Codec::Zstd));
    let (status, error) = receive(begin(&node, "POST topics/t/fetch", &from(40)));
    assert_eq!((status, &error["code"]), (500, &json!("unreadable")), "{error}");
}

#[test]
fn a_fetch_waits_for_a_record() {
    let node = Node::start();
    call(&node, "POST topics", json!({ "name": "t" }));
    let mut request = from(0);
    request["wait_ms"] = 1.into();
    assert_eq!(call(&node, "POST topics/t/fetch", request.clone())["records"], json!([]));
    request["wait_ms"] = 60_000.into();
    let waiting = begin(&node, "POST topics/t/fetch", &request);
    call(&node, "POST topics/t/records", json!({ "records": [{ "value": "late" }] }));
    assert_eq!(receive(waiting).1["records"][0]["value"], "late");
}

#[test]
fn refusals_name_their_cause_and_change_nothing() {
    let node = Node::start();
    let topic =
        json!({ "name": "orders", "partitions": 2, "settings": { "max.message.bytes": "1k" } });
    let before = call(&node, "POST topics", topic.clone());
    let second = |record: Value| json!({ "records": [{ "value": "fine" }, record] });
    let (create, alter, produce) =
        ("POST topics", "PATCH topics/orders", "POST topics/orders/records");
    #[rustfmt::skip]
    let cases = [
        (create, topic, 409, "topic_exists", "orders"),
        (create, json!({ "name": "a b" }), 400, "invalid_name", "ASCII"),
        (create, json!({ "name": "a", "partitions": 0 }), 400, "invalid_request", "at least 1"),
        (create, json!({ "name": "a", "partitions": i32::MAX }), 409, "limit_reached", "memory"),
        (create, json!({ "name": "a", "partition": 1 }), 400, "invalid_request", "unknown field"),
        (create, json!({ "name": "__consumer_offsets" }), 403, "not_allowed", "internal"),
        ("GET topics/order", Value::Null, 404, "unknown_topic", "did you mean \"orders\""),
        ("DELETE topics/orders?dry_run=true", Value::Null, 400, "invalid_request", "query"),
        ("PUT topics/orders", Value::Null, 405, "wrong_method", "PATCH"),
        (alter, json!({ "partitions": 1, "settings": { "flush": "async" } }), 400, "invalid_request", "has 2"),
        (alter, json!({ "partitions": 3, "settings": { "flush": "never" } }), 400, "invalid_setting", "never"),
        (produce, second(json!({ "partition": 2 })), 404, "unknown_partition", "partition 2"),
        (produce, second(json!({ "value": "x".repeat(2000) })), 413, "too_large", "max.message.bytes"),
        (produce, second(json!({ "value": { "base64": "!" } })), 400, "invalid_request", "base64"),
        (produce, second(json!({ "value": { "id": 1 } })), 400, "invalid_request", "a string"),
        (produce, json!({ "records": vec![json!({}); 10_001] }), 400, "invalid_request", "10000"),
        ("POST topics/orders/fetch", from(5), 416, "offset_out_of_range", "offset 5"),
        ("POST topics/orders/delete-records", json!({ "before": { "offset": 5 } }), 416, "offset_out_of_range", "beyond"),
        ("POST topics/orders/query", json!({ "key": "k", "from": 2, "to": 1 }), 400, "invalid_request", "after"),
        ("GET groups/a%2Fb", Value::Null, 404, "unknown_group", "a/b"),
        ("POST groups/g/reset", json!({ "to": "start" }), 404, "unknown_group", "does not exist"),
    ];
    for (request, body, status, code, cause) in cases {
        let (actual, error) = receive(begin(&node, request, &body));
        assert_eq!((actual, &error["code"]), (status, &json!(code)), "{request}: {error}");
        assert!(error["message"].as_str().unwrap().contains(cause), "{request}: {error}");
    }
    let huge = format!("{JSON}Content-Length: 100000000\r\n");
    assert_eq!(receive(send(&node, "POST /api/v1/topics", &huge, "")).0, 413);

    let after = call(&node, "GET topics/orders", Value::Null);
    assert_eq!(after["settings"], before["settings"]);
    let partitions = after["partitions"].as_array().unwrap();
    assert_eq!(partitions.iter().map(|it| &it["end"]).collect::<Vec<_>>(), [0, 0]);
}

#[test]
fn a_web_page_cannot_drive_the_api() {
    let node = Node::options().flag("--advertise", "mq.test").start();
    call(&node, "POST topics", json!({ "name": "t" }));
    for (headers, code) in [
        (String::new(), "not_json"),
        ("Content-Type: text/plain; application/json\r\n".to_owned(), "not_json"),
        (format!("{JSON}Origin: http://other.test\r\n"), "cross_site"),
        (format!("{JSON}Origin: http://127.0.0.1:1\r\n"), "cross_site"),
        (format!("{JSON}Origin: null\r\n"), "cross_site"),
        (format!("{JSON}Sec-Fetch-Site: cross-site\r\n"), "cross_site"),
        (format!("{JSON}Host: other.test\r\nOrigin: http://other.test\r\n"), "foreign_host"),
        (format!("{JSON}Host: localhost.other.test\r\n"), "foreign_host"),
    ] {
        let (_, error) = receive(send(&node, "DELETE /api/v1/topics/t", &headers, ""));
        assert_eq!(error["code"], code, "{headers}");
    }
    for (path, host, status) in [
        ("/api/v1/topics/t", "other.test", 403),
        ("/health", "other.test", 200),
        ("/api/v1/topics/t", "MQ.test:9644", 200),
        ("/api/v1/topics/t", "localhost", 200),
        ("/api/v1/topics/t", "[::1]:9644", 200),
    ] {
        let headers = format!("Host: {host}\r\nOrigin: http://{host}\r\n");
        assert_eq!(receive(send(&node, &format!("GET {path}"), &headers, "")).0, status, "{host}");
    }
}
