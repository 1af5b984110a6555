//! Transactions as the command line and RocketMQ's consumers see them.

use std::time::Duration;

use serde_json::json;

use crate::support::requests::only;
use crate::support::rocketmq::Command;
use crate::support::transactions::{Style, Transactor};
use crate::support::*;

#[test]
fn a_transaction_that_holds_readers_back_is_found_and_aborted_whole() {
    let node = Node::start();
    let mut client = node.client();
    let topic = client.create(&Topic::named("orders"), 2, &[]);
    let mut producer = Transactor::named(node.kafka(), "billing/7", Style::Implicit, 600_000);
    producer.transact(&topic, Batch::of(["committed"]), true);
    for partition in 0..2 {
        producer.write(&topic, partition, Batch::of(["stuck"]));
    }
    client.produce(&topic, 0, &Batch::of(["held back"]));

    let list = node.command("transaction list --json").json();
    let held =
        |partition, count| json!({"topic": "orders", "partition": partition, "held_back": count});
    assert_eq!(list["transactions"][0]["partitions"], json!([held(0, 2), held(1, 1)]));
    assert_says(
        &node.command("transaction list").text(),
        &["billing/7", "open", "orders-0, orders-1"],
    );

    node.command("transaction abort nobody --yes").assert_fails(&["no producer has"]);
    node.command("transaction abort billing/7 --yes").text();
    node.command("transaction abort billing/7 --yes").assert_fails(&["no transaction is open"]);
    assert_code!(producer.end(true), InvalidTxnState);
    assert_eq!(client.stable_offset(&topic, 1), 2);
    assert_eq!(node.command("consume orders --count 2").text(), "committed\nheld back\n");
    assert_eq!(node.command("transaction list --json").json()["transactions"], json!([]));
}

#[test]
fn rocketmq_consumers_see_only_what_is_committed() {
    let node = Node::start();
    let topic = node.client().create(&Topic::named("orders"), 1, &[]);
    let mut producer = Transactor::new(node.kafka(), Style::Explicit);
    producer.transact(&topic, Batch::of(["aborted"]), false);
    producer.transact(&topic, Batch::of(["first"]), true);
    producer.write(&topic, 0, Batch::of(["second"]));

    let mut consumer = node.remoting();
    let pull = |offset| Command::pull("readers", "orders", 0, offset);
    let pulled = consumer.call(pull(0));
    assert_eq!(only(pulled.texts()), "first");
    assert_eq!((pulled.field("nextBeginOffset"), pulled.field("maxOffset")), (4, 4));
    let waiting = consumer.begin(pull(4).held(Duration::from_secs(50)));
    assert_code!(producer.end(true), None);
    assert_eq!(only(consumer.receive(waiting).texts()), "second");
}

#[test]
fn a_transaction_cannot_have_delayed_records() {
    let node = Node::start();
    let topic = node.client().new_topic(1);
    let headers = vec![("ringmq.delay.ms".into(), Some("1".into()))];
    let delayed = Batch::new(vec![Record { headers, ..Record::new("later") }]);
    let mut producer = Transactor::new(node.kafka(), Style::Implicit);
    assert_code!(producer.try_write(&topic, 0, delayed), InvalidRecord);
}
