//! Routing, confirms, returns, transactions, replies and delays.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::json;

use super::codec::{random_properties, random_table};
use super::{check_all, fill, wait_for_message};
use crate::support::amqp::{
    Amqp, ArrayBuilder, Greeting, Method, Properties, Table, TableBuilder, Value, consumption,
    inquiry, publication, table,
};
use crate::support::{Node, seeded};

const REPLY_QUEUE: &str = "amq.rabbitmq.reply-to";

#[test]
fn messages_are_published() {
    let node = Node::start();
    check_all(
        &node,
        &[
            as_they_were_sent,
            in_any_frames,
            through_each_kind_of_exchange,
            to_more_keys,
            with_confirms_and_returns,
            in_transactions,
            as_replies,
            after_a_delay,
        ],
    );
    let produces = "protocol=\"amqp\",kind=\"produce\"";
    assert!(
        node.scrape().sum_of("ringmq_request_duration_seconds_count", produces).unwrap() > 1000.0
    );
}

fn as_they_were_sent(_: &Node, mut client: Amqp) {
    let mut random = seeded();
    client.declare("exact", &[]);
    client.bind("exact", "amq.fanout", "", &[]);
    client.consume("exact", &[]);
    for _ in 0..100 {
        let headers = random_table(&mut random, 0);
        let sent = random_properties(&mut random, &headers);
        let body: Vec<_> =
            (0..random.usize(..3) * random.usize(..5000)).map(|_| random.u8(..)).collect();
        client.send_content(publication("amq.fanout", "any.key", false), &sent, &body);
        let message = client.receive();
        let (_, is_redelivered, exchange, key) = message.delivery();
        assert_eq!(
            (is_redelivered, exchange, key, &message.body),
            (false, "amq.fanout", "any.key", &body)
        );
        let mut got = message.properties();
        let sorted = |headers: Option<Table<'_>>| {
            headers.map(|it| format!("{:?}", BTreeMap::from_iter(it.entries())))
        };
        assert_eq!(sorted(got.headers), sorted(sent.headers));
        got.headers = sent.headers;
        assert_eq!(got, sent);
    }
}

fn in_any_frames(node: &Node, mut wide: Amqp) {
    let mut narrow =
        Amqp::connect_as(node.amqp(), &Greeting { frame_bytes: 4096, ..Greeting::default() });
    let mut random = seeded();
    wide.declare("large", &[]);
    for length in [0, 4088, 4089, 8184, 8185, 131_064, 131_065, 2 << 20] {
        let body: Vec<_> = (0..length).map(|_| random.u8(..)).collect();
        wide.publish("", "large", &body);
        wide.count("large");
        narrow.publish("", "large", &body);
        assert!(
            narrow.get("large", true).unwrap().body == body
                && wide.get("large", true).unwrap().body == body
        );
    }
    let headers = table(&[("long", &"h".repeat(60_000))]);
    wide.publish_with(
        "",
        "large",
        &Properties { headers: Some(headers.table()), ..Properties::default() },
        "x",
    );
    assert_eq!(wide.get("large", true).unwrap().properties().headers, Some(headers.table()));

    // A whole message on another channel, between the two frames of a body.
    let first =
        narrow.content(publication("", "large", false), &Properties::default(), &[b'a'; 4089]);
    let (most, last) = first.split_at(first.len() - 9);
    narrow.open_channel(2);
    narrow.send_bytes(most);
    narrow.publish("", "large", "b".repeat(9000));
    last.iter().for_each(|byte| narrow.send_bytes(&[*byte]));
    assert!(narrow.drain("large") == ["b".repeat(9000), "a".repeat(4089)]);
}

fn through_each_kind_of_exchange(_: &Node, mut client: Amqp) {
    let queues = ["direct", "topic", "headers", "spare"];
    queues.iter().for_each(|queue| client.declare(queue, &[]));
    client.declare_exchange("rest", "fanout", &[]);
    client.declare_exchange("front", "direct", &[("alternate-exchange", "rest")]);
    client.bind("direct", "front", "a.b", &[]);
    client.bind("topic", "amq.topic", "*.b.#", &[]);
    client.bind(
        "headers",
        "amq.headers",
        "",
        &[("x-match", "all"), ("size", "5"), ("colour", "red")],
    );
    client.bind("", "rest", "", &[]);
    let arguments = Table::default();
    for (destination, source) in [("amq.topic", "front"), ("front", "amq.topic")] {
        client.call(Method::ExchangeBind {
            destination,
            source,
            key: "a.b",
            no_wait: false,
            arguments,
        });
    }
    client.publish("front", "a.b", "both");
    client.publish("front", "c", "unrouted");
    for size in ["5", "6"] {
        let headers = table(&[("colour", "red"), ("size", size)]);
        client.publish_with(
            "amq.headers",
            "",
            &Properties { headers: Some(headers.table()), ..Default::default() },
            size,
        );
    }
    assert_eq!(queues.map(|queue| client.drain(queue).concat()), ["both", "both", "5", "unrouted"]);

    client.call(Method::ExchangeUnbind {
        destination: "amq.topic",
        source: "front",
        key: "a.b",
        no_wait: false,
        arguments,
    });
    client.call(Method::QueueUnbind { queue: "direct", exchange: "front", key: "a.b", arguments });
    client.publish("front", "a.b", "unbound");
    assert_eq!(queues.map(|queue| client.count(queue).0), [0, 0, 0, 1]);
    let purged = client.call(Method::QueuePurge { name: "spare", no_wait: false });
    assert_eq!(purged.method(), Method::QueuePurgeOk { messages: 1 });
    client.call(Method::ExchangeDelete { name: "front", if_unused: false, no_wait: false });
    client.publish("front", "", "lost");
    client.assert_channel_closed(404, &["no exchange 'front'"]);
}

fn to_more_keys(_: &Node, mut client: Amqp) {
    let mut headers = TableBuilder::default();
    for (header, queue) in [("To", "to"), ("CC", "cc"), ("BCC", "bcc")] {
        client.declare(queue, &[]);
        headers.put(
            header,
            ArrayBuilder::default().push(Value::text(queue)).push(Value::text("to")).value(),
        );
    }
    client.publish_with(
        "",
        "to",
        &Properties { headers: Some(headers.table()), ..Properties::default() },
        "x",
    );
    for queue in ["to", "cc", "bcc"] {
        let message = client.get(queue, true).unwrap();
        assert!(message.header("CC").is_some() && message.header("BCC").is_none());
        assert_eq!((message.delivery().3, client.count(queue).0), ("to", 0));
    }
}

fn with_confirms_and_returns(_: &Node, mut client: Amqp) {
    client.declare("roomy", &[]);
    client.declare("tight", &[("x-max-length", "2"), ("x-overflow", "reject-publish")]);
    client.declare_exchange("pair", "fanout", &[]);
    ["roomy", "tight"].iter().for_each(|queue| client.bind(queue, "pair", "", &[]));
    client.select_confirms();
    let burst =
        client.content(publication("", "roomy", true), &Properties::default(), b"x").repeat(1000);
    client.send_bytes(&burst);
    assert_eq!(client.count("roomy").0, 1000);
    let confirms = client.take_events();
    assert!(confirms.len() < 500, "{} confirms are not cumulative", confirms.len());
    assert!(matches!(confirms.last().unwrap().method(), Method::Ack { tag: 1000, .. }));

    (0..4).for_each(|_| client.publish("pair", "", "y"));
    assert_eq!(client.confirms(1001..=1004), [true, true, false, false]);
    assert_eq!((client.count("roomy").0, client.count("tight").0), (1004, 2));

    let properties = Properties { message_id: Some(b"id"), ..Properties::default() };
    client.publish("", "nowhere", "dropped");
    assert_eq!(client.confirms(1005..=1005), [true]);
    client.send_content(publication("amq.direct", "nowhere", true), &properties, b"back");
    let back = client.receive();
    assert_eq!(
        back.method(),
        Method::Return { code: 312, text: "NO_ROUTE", exchange: "amq.direct", key: b"nowhere" }
    );
    assert_eq!((back.properties(), back.text()), (properties, "back"));
    assert_eq!(client.confirms(1006..=1006), [true]);

    client.declare("light", &[("x-max-length-bytes", "10"), ("x-overflow", "reject-publish")]);
    for first in [1007, 1011] {
        ["four", "more", "over", "ok"].iter().for_each(|body| client.publish("", "light", body));
        assert_eq!(client.confirms(first..=first + 3), [true, true, false, true]);
        assert_eq!(client.drain("light"), ["four", "more", "ok"]);
    }
}

fn in_transactions(_: &Node, mut client: Amqp) {
    fill(&mut client, "tx", &[], 1);
    client.call(Method::TxSelect);
    let tag = client.get("tx", false).unwrap().tag();
    client.ack(tag);
    client.publish("", "tx", "rolled back");
    assert_eq!(client.count("tx").0, 0);
    client.call(Method::TxRollback);
    client.ack(tag);
    client.publish("", "tx", "committed");
    client.send_content(publication("", "nowhere", true), &Properties::default(), b"back");
    assert!(client.count("tx").0 == 0 && client.take_events().is_empty());
    client.call(Method::TxCommit);
    assert_eq!(client.receive().text(), "back");
    client.publish("", "tx", "never committed");
    client.reopen_channel();
    assert_eq!(client.drain("tx"), ["committed"]);

    client.declare("tx-full", &[("x-max-length", "0"), ("x-overflow", "reject-publish")]);
    client.call(Method::TxSelect);
    (0..2).for_each(|_| client.publish("", "tx-full", "x"));
    client.assert_refused(Method::TxCommit, 406, &["partial tx completion"]);
    client.call(Method::TxSelect);
    (0..3).for_each(|_| client.publish("", "tx", vec![0; 1 << 20]));
    client.assert_channel_closed(406, &["commit more often"]);
}

/// Connections go to the shards in turn.
fn as_replies(node: &Node, mut asker: Amqp) {
    ask_and_answer(&mut asker, &mut node.amqp_client());

    node.api().call("POST vhosts", json!({ "name": "other" })).ok();
    let greeting = Greeting { host: "other".into(), ..Greeting::default() };
    let (mut stranger, mut server) = (Amqp::connect_as(node.amqp(), &greeting), node.amqp_client());
    let name = ask(&mut asker, &mut server);
    stranger.publish("", &name, "from another host");
    stranger.assert_refused(inquiry(&name), 404, &["no queue"]);
    server.publish("", &name, "from its own");
    assert_eq!(asker.receive().text(), "from its own");
}

/// Gives the name to reply to.
fn ask(asker: &mut Amqp, server: &mut Amqp) -> String {
    server.declare("questions", &[]);
    asker.call(consumption(REPLY_QUEUE, "answers", true, Table::default()));
    let question = Properties { reply_to: Some(REPLY_QUEUE.as_bytes()), ..Properties::default() };
    asker.publish_with("", "questions", &question, "?");
    let question = wait_for_message(server, "questions");
    str::from_utf8(question.properties().reply_to.unwrap()).unwrap().to_owned()
}

pub fn ask_and_answer(asker: &mut Amqp, server: &mut Amqp) {
    let name = &*ask(asker, server);
    assert_eq!([REPLY_QUEUE, name].map(|name| server.count(name)), [(0, 1); 2]);
    let answer = Properties { correlation_id: Some(b"1"), ..Properties::default() };
    (0..20).for_each(|number| server.publish_with("", name, &answer, &number.to_string()));
    for number in 0..20 {
        let reply = asker.receive();
        assert_eq!((reply.text(), reply.properties()), (&*number.to_string(), answer));
    }
    asker.reopen_channel();
    server.publish("", name, "too late");
    server.assert_refused(inquiry(name), 404, &["no queue"]);
}

fn after_a_delay(_: &Node, mut client: Amqp) {
    client.declare("later", &[]);
    client.declare_exchange("delayed", "x-delayed-message", &[("x-delayed-type", "direct")]);
    client.bind("later", "delayed", "k", &[]);
    client.select_confirms();
    let (began, headers) = (Instant::now(), table(&[("x-delay", "300")]));
    client.publish_with(
        "delayed",
        "k",
        &Properties { headers: Some(headers.table()), ..Default::default() },
        "held",
    );
    assert_eq!(client.confirms(1..=1), [true]);
    let message = wait_for_message(&mut client, "later");
    assert!(began.elapsed() >= Duration::from_millis(300));
    assert_eq!((message.text(), message.delivery().2), ("held", "delayed"));
    client.publish("delayed", "k", "at once");
    assert_eq!(client.drain("later"), ["at once"]);
}
