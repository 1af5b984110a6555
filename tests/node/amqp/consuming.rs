//! Consumers, their prefetch and their settlements.

use super::{check_all, fill, receive_exactly, texts};
use crate::support::amqp::{
    Amqp, Greeting, Method, Properties, Table, TableBuilder, Value, consumption, inquiry, table,
};
use crate::support::{Node, Stop, wait_for};

#[test]
fn messages_are_consumed() {
    check_all(
        &Node::start(),
        &[
            within_a_prefetch,
            within_a_shared_prefetch,
            within_celerys_prefetch,
            and_given_back,
            without_acks,
            until_a_cancel,
            by_one_consumer_alone,
            by_priority,
            from_many_queues,
            from_a_stream,
        ],
    );
}

fn within_a_prefetch(_: &Node, mut client: Amqp) {
    fill(&mut client, "prefetch", &[], 10);
    client.prefetch(3);
    client.consume("prefetch", &[]);
    assert_eq!(texts(&receive_exactly(&mut client, "prefetch", 3, 7)), ["0", "1", "2"]);
    client.prefetch(5);
    client.send(Method::Ack { tag: 2, multiple: true });
    assert_eq!(texts(&receive_exactly(&mut client, "prefetch", 2, 5)), ["3", "4"]);
    let got = client.get("prefetch", false).unwrap();
    assert!(matches!(got.method(), Method::GetOk { tag: 6, messages: 4, .. }), "{got:?}");
    client.ack(4);
    assert_eq!(client.receive().text(), "6");
    client.reopen_channel();
    assert_eq!(client.drain("prefetch"), ["2", "4", "5", "6", "7", "8", "9"]);
}

fn within_a_shared_prefetch(_: &Node, mut client: Amqp) {
    client.call(Method::Qos { bytes: 0, count: 2, is_global: true });
    for queue in ["shared-1", "shared-2"] {
        fill(&mut client, queue, &[], 3);
        client.consume(queue, &[]);
    }
    receive_exactly(&mut client, "shared-1", 2, 1);
    client.call(Method::Qos { bytes: 0, count: 6, is_global: true });
    receive_exactly(&mut client, "shared-2", 4, 0);
}

fn within_celerys_prefetch(node: &Node, _: Amqp) {
    let mut client =
        Amqp::connect_as(node.amqp(), &Greeting { product: "py-amqp", ..Greeting::default() });
    fill(&mut client, "celery", &[], 5);
    client.prefetch(1);
    client.consume("celery", &[]);
    receive_exactly(&mut client, "celery", 1, 4);
    client.prefetch(3);
    receive_exactly(&mut client, "celery", 2, 2);
}

fn and_given_back(node: &Node, mut client: Amqp) {
    fill(&mut client, "back", &[("x-queue-type", "quorum")], 3);
    let first = client.get("back", false).unwrap();
    assert!(!first.is_redelivered() && first.header("x-delivery-count").is_none());
    client.send(Method::Reject { tag: 1, requeue: true });
    client.consume("back", &[]);
    let all = receive_exactly(&mut client, "back", 3, 0);
    assert_eq!(texts(&all), ["0", "1", "2"]);
    assert_eq!(all[0].header("x-delivery-count").and_then(Value::as_int), Some(1));
    assert!(all[0].is_redelivered() && !all[1].is_redelivered());
    client.send(Method::Nack { tag: all[0].tag(), multiple: false, requeue: false });
    client.call(Method::Recover { requeue: true });
    assert_eq!(texts(&receive_exactly(&mut client, "back", 2, 0)), ["1", "2"]);
    client.send(Method::Nack { tag: 0, multiple: true, requeue: true });
    assert_eq!(texts(&receive_exactly(&mut client, "back", 2, 0)), ["1", "2"]);
    drop(client);
    let mut heir = node.amqp_client();
    heir.consume("back", &[]);
    assert_eq!(heir.receive().header("x-delivery-count").and_then(Value::as_int), Some(3));
}

fn without_acks(_: &Node, mut client: Amqp) {
    fill(&mut client, "no-ack", &[], 2000);
    client.prefetch(1);
    client.call(consumption("no-ack", "", true, Table::default()));
    let all = receive_exactly(&mut client, "no-ack", 2000, 0);
    assert!(
        all.iter()
            .zip(0..)
            .all(|(it, number)| it.text() == format!("{number}") && it.tag() == number + 1)
    );
    client.assert_refused(Method::Ack { tag: 1, multiple: false }, 406, &["unknown delivery tag"]);
    assert_eq!(client.count("no-ack"), (0, 0));
}

fn until_a_cancel(node: &Node, mut client: Amqp) {
    fill(&mut client, "cancel", &[], 1);
    client.consume("cancel", &[]);
    let tag = client.receive().tag();
    client.call(Method::Cancel { consumer: "cancel", no_wait: false });
    client.publish("", "cancel", "later");
    assert_eq!(client.count("cancel"), (1, 0));
    client.ack(tag);
    client.consume("cancel", &[]);
    assert_eq!(client.receive().text(), "later");
    node.amqp_client().call(Method::QueueDelete {
        name: "cancel",
        if_unused: false,
        if_empty: false,
        no_wait: false,
    });
    assert_eq!(client.receive().method(), Method::Cancel { consumer: "cancel", no_wait: true });
    client.ack(tag + 1);

    let (is_passive, is_durable, is_exclusive, no_wait, arguments) = Default::default();
    let is_auto_delete = true;
    let declared = client.call(Method::QueueDeclare {
        name: "",
        is_passive,
        is_durable,
        is_exclusive,
        is_auto_delete,
        no_wait,
        arguments,
    });
    let Method::QueueDeclareOk { name, .. } = declared.method() else { panic!("{declared:?}") };
    client.call(consumption("", "last", false, arguments));
    client.call(Method::Cancel { consumer: "last", no_wait: false });
    client.assert_refused(inquiry(name), 404, &["amq.gen-"]);
}

fn by_one_consumer_alone(node: &Node, mut client: Amqp) {
    client.declare("alone", &[]);
    let (consumer, no_local, no_ack, no_wait, arguments) = Default::default();
    client.call(Method::Consume {
        queue: "alone",
        consumer,
        no_local,
        no_ack,
        is_exclusive: true,
        no_wait,
        arguments,
    });
    node.amqp_client().assert_refused(
        consumption("alone", "", false, arguments),
        403,
        &["in exclusive use"],
    );
}

fn by_priority(node: &Node, mut low: Amqp) {
    low.declare("ranked", &[("x-max-priority", "5")]);
    for priority in [1, 200, 3] {
        low.publish_with(
            "",
            "ranked",
            &Properties { priority: Some(priority), ..Default::default() },
            &priority.to_string(),
        );
    }
    assert_eq!(low.drain("ranked"), ["200", "3", "1"]);
    let mut high = node.amqp_client();
    low.consume("ranked", &[]);
    high.prefetch(2);
    high.consume("ranked", &[("x-priority", "9")]);
    ["a", "b", "c"].iter().for_each(|body| high.publish("", "ranked", body));
    assert_eq!(
        [high.receive().text(), high.receive().text(), low.receive().text()],
        ["a", "b", "c"]
    );
}

/// More than a channel stays attached to.
fn from_many_queues(_: &Node, mut client: Amqp) {
    let queues: Vec<_> = (0..20).map(|number| format!("many-{number}")).collect();
    for queue in &queues {
        fill(&mut client, queue, &[], 1);
        let tag = client.get(queue, false).unwrap().tag();
        if tag > 1 {
            client.ack(tag);
        }
    }
    assert_eq!(client.count(&queues[0]).0, 0);
    client.reopen_channel();
    assert_eq!(queues.iter().map(|queue| client.drain(queue).len()).sum::<usize>(), 1);
}

fn from_a_stream(node: &Node, mut client: Amqp) {
    fill(&mut client, "stream", &[("x-queue-type", "stream")], 5);
    let mut since_1970 = TableBuilder::default();
    since_1970.time("x-stream-offset", 1);
    let from = |start| table(&[("x-stream-offset", start)]);
    for (arguments, first) in
        [(from("first"), 0), (from("2"), 2), (from("last"), 4), (from("1h"), 0), (since_1970, 0)]
    {
        client.prefetch(1);
        client.call(consumption("stream", "", false, arguments.table()));
        for offset in first..5 {
            let message = client.receive();
            assert_eq!(message.header("x-stream-offset").and_then(Value::as_int), Some(offset));
            assert!(message.text() == offset.to_string() && !client.has_input());
            client.ack(message.tag());
        }
        client.reopen_channel();
    }
    client.prefetch(1);
    client.assert_refused(
        consumption("stream", "", false, from("soon").table()),
        406,
        &["x-stream-offset"],
    );
    client.prefetch(10);
    client.consume("stream", &[]);
    let mut other = node.amqp_client();
    other.publish("", "stream", "next");
    assert_eq!(client.receive().text(), "next");
    other.call(Method::QueueDelete {
        name: "stream",
        if_unused: false,
        if_empty: false,
        no_wait: false,
    });
    assert_eq!(client.receive().method(), Method::Cancel { consumer: "stream", no_wait: true });
}

#[test]
fn close_ok_commits_acks_and_a_missing_ack_times_out() {
    let mut node = Node::start();
    let mut client = node.amqp_client();
    fill(&mut client, "q", &[], 100);
    client.consume("q", &[]);
    (0..100).for_each(|_| drop(client.receive()));
    client.send(Method::Ack { tag: 99, multiple: true });
    client.try_close_channel().unwrap();
    node.reconfigure(|options| options.set("amqp.consumer.timeout.ms", 200));
    node.restart(Stop::Kill);
    let mut client = node.amqp_client();
    client.consume("q", &[]);
    assert_eq!(client.receive().text(), "99");
    client.assert_channel_closed(406, &["acknowledgement on channel 1 timed out"]);
    wait_for("it to be back", || (client.count("q") == (1, 0)).then_some(()));
}
