//! What becomes of messages that a queue gives up on.

use super::{check_all, fill, wait_for_message};
use crate::support::amqp::{Amqp, Method, Properties, Received, Table, Value, table};
use crate::support::{Node, Stop, Topic, wait_for};

const DEFAULT_EXCHANGE: (&str, &str) = ("x-dead-letter-exchange", "");

fn to(queue: &str) -> (&str, &str) {
    ("x-dead-letter-routing-key", queue)
}

/// Each entry of `x-death` as its queue, reason and count.
fn deaths(message: &Received) -> Vec<String> {
    let entries =
        message.header("x-death").unwrap().as_array().unwrap().map(|it| it.as_table().unwrap());
    let show = |entry: Table<'_>| {
        let [queue, reason] =
            ["queue", "reason"].map(|name| entry.text(name).unwrap().escape_ascii());
        format!("{queue} {reason} {}", entry.get("count").unwrap().as_int().unwrap())
    };
    entries.map(show).collect()
}

#[test]
fn dead_letters_have_their_history() {
    check_all(
        &Node::start(),
        &[of_expiry, of_overflow, of_retries, and_do_not_circle, nor_multiply],
    );
}

fn of_expiry(_: &Node, mut client: Amqp) {
    client.declare("expired", &[]);
    client.declare("brief", &[DEFAULT_EXCHANGE, to("expired")]);
    client.bind("brief", "amq.direct", "key", &[]);
    let headers = table(&[("kept", "yes"), ("x-death", "forged")]);
    let sent = Properties {
        expiration: Some(b"1"),
        headers: Some(headers.table()),
        app_id: Some(b"a"),
        ..Default::default()
    };
    client.publish_with("amq.direct", "key", &sent, "body");
    let letter = wait_for_message(&mut client, "expired");
    assert_eq!(deaths(&letter), ["brief expired 1"]);
    assert_eq!((letter.text(), letter.delivery().2, letter.delivery().3), ("body", "", "expired"));
    assert_eq!((letter.properties().expiration, letter.properties().app_id), (None, sent.app_id));
    for (name, text) in
        [("kept", "yes"), ("x-first-death-exchange", "amq.direct"), ("x-last-death-queue", "brief")]
    {
        assert_eq!(letter.header(name), Some(Value::text(text)));
    }
    let death =
        letter.header("x-death").unwrap().as_array().unwrap().next().unwrap().as_table().unwrap();
    assert_eq!(death.text("original-expiration"), Some(&b"1"[..]));
    assert_eq!(
        Vec::from_iter(death.get("routing-keys").unwrap().as_array().unwrap()),
        [Value::text("key")]
    );
    assert!(death.get("time").unwrap().as_time().unwrap() > 1_700_000_000);
}

fn of_overflow(_: &Node, mut client: Amqp) {
    client.declare("spilt", &[]);
    for (queue, overflow, lost) in [("head", "drop-head", "0"), ("tail", "reject-publish-dlx", "1")]
    {
        fill(
            &mut client,
            queue,
            &[DEFAULT_EXCHANGE, to("spilt"), ("x-max-length", "1"), ("x-overflow", overflow)],
            2,
        );
        let letter = wait_for_message(&mut client, "spilt");
        assert_eq!((letter.text(), deaths(&letter)), (lost, vec![format!("{queue} maxlen 1")]));
    }

    // Passed on among these, one letter would become millions.
    client.declare_exchange("full", "fanout", &[]);
    client.bind("spilt", "full", "", &[]);
    for queue in (0..12).map(|number| format!("full-{number}")) {
        let refusing = ("x-overflow", "reject-publish-dlx");
        let arguments = [("x-dead-letter-exchange", "full"), ("x-max-length", "1"), refusing];
        fill(&mut client, &queue, &arguments, 1);
        client.bind(&queue, "full", "", &[]);
    }
    client.publish("", "full-0", "one too many");
    assert_eq!(client.drain("spilt"), ["one too many"]);
}

fn of_retries(_: &Node, mut client: Amqp) {
    client.declare("wait", &[DEFAULT_EXCHANGE, to("work"), ("x-message-ttl", "1")]);
    fill(&mut client, "work", &[DEFAULT_EXCHANGE, to("wait")], 1);
    client.consume("work", &[]);
    for _ in 0..3 {
        let tag = client.receive().tag();
        client.send(Method::Reject { tag, requeue: false });
    }
    let letter = client.receive();
    assert_eq!(deaths(&letter), ["wait expired 3", "work rejected 3"]);
    assert_eq!(letter.header("x-first-death-reason"), Some(Value::text("rejected")));
    assert_eq!(letter.header("x-last-death-reason"), Some(Value::text("expired")));

    client.publish_with("", "wait", &letter.properties(), "republished");
    assert_eq!(deaths(&client.receive()), ["wait expired 1"]);
}

fn and_do_not_circle(_: &Node, mut client: Amqp) {
    client.declare("witness", &[]);
    client.declare_exchange("all", "fanout", &[]);
    client.declare("round", &[("x-dead-letter-exchange", "all"), ("x-message-ttl", "1")]);
    ["witness", "round"].iter().for_each(|queue| client.bind(queue, "all", "", &[]));
    for body in ["first", "second", "third"] {
        client.publish("", "round", body);
        let letter = wait_for_message(&mut client, "witness");
        assert_eq!((letter.text(), deaths(&letter)), (body, vec!["round expired 1".to_owned()]));
    }
}

fn nor_multiply(node: &Node, mut client: Amqp) {
    // Each order of these would be a copy, and there are 479 million.
    let queues = Vec::from_iter((0..12).map(|number| format!("brief-{number}")));
    client.declare("copies", &[]);
    client.declare_exchange("brief", "fanout", &[]);
    client.bind("copies", "brief", "", &[]);
    for queue in &queues {
        client.declare(queue, &[("x-dead-letter-exchange", "brief"), ("x-message-ttl", "0")]);
        client.bind(queue, "brief", "", &[]);
    }
    client.publish("", "brief-0", "one");
    node.wait_for_log("has multiplied");
    wait_for("three generations", || (client.count("copies").0 == 1 + 11 + 11 * 10).then_some(()));

    // Its letters are written to the topic that it reads.
    node.client().create(&Topic::named("loop"), 1, &[]);
    client.declare("beside", &[("x-topic", "loop")]);
    fill(
        &mut client,
        "over",
        &[("x-topic", "loop"), DEFAULT_EXCHANGE, to("beside"), ("x-message-ttl", "0")],
        1,
    );
    wait_for("the letter", || (client.count("beside").0 == 2).then_some(()));
    wait_for("its end", || (client.count("over").0 == 0).then_some(()));
    assert_eq!([client.count("beside").0, client.count("copies").0], [2, 122]);
}

#[test]
fn a_poison_message_is_given_up_on_across_restarts() {
    let mut node = Node::start();
    let mut client = node.amqp_client();
    client.declare("poisoned", &[]);
    let arguments =
        [DEFAULT_EXCHANGE, to("poisoned"), ("x-queue-type", "quorum"), ("x-delivery-limit", "2")];
    fill(&mut client, "work", &arguments, 1);
    for attempt in 0..3 {
        let message = client.get("work", false).unwrap();
        assert_eq!(
            message.header("x-delivery-count").and_then(Value::as_int).unwrap_or(0),
            attempt
        );
        client.send(Method::Nack { tag: message.tag(), multiple: false, requeue: true });
        client.try_close_channel().unwrap();
        node.restart(Stop::Kill);
        client = node.amqp_client();
    }
    assert_eq!(deaths(&wait_for_message(&mut client, "poisoned")), ["work delivery_limit 1"]);
    assert!(client.get("work", false).is_none());
}
