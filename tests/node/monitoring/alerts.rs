//! One node raises and clears its alerts, and tells of them in every way.

use serde_json::{Value, json};

use super::{scrape_until, wait_for_alert, wait_for_no_alert, watchful};
use crate::support::groups::{Member, group_id};

use crate::support::node::Options;
use crate::support::tls::Authority;
use crate::support::transactions::{Style, Transactor};
use crate::support::{Batch, Node, assert_code, assert_says, now_ms, wait_for};

/// The machine's own disk may be nearly full, and a start keeps a shard busy.
fn options() -> Options {
    watchful(Node::options()).set("alerts.disk.percent", "off").set("alerts.cpu.percent", "off")
}

#[test]
fn a_stalled_consumer_raises_its_alerts_until_it_catches_up() {
    let options = options().set("alerts.lag.ms", 300).set("alerts.lag.messages", 15);
    let node = options.set("log.format", "json").start();
    let (mut client, name) = (node.client(), "bill\u{1b}[2J\ning");
    let topic = client.new_topic(1);
    let mut member = Member::new(node.kafka(), &group_id(name), &topic).alone();
    assert_code!(member.commit(&topic, 0), None);
    assert_eq!(node.command("alerts --check").text(), "No alerts.\n");

    let began = now_ms();
    client.produce(&topic, 0, &Batch::at([began; 10]));
    let alert = wait_for_alert(&node, "ConsumerBehindInTime");
    assert_eq!(alert["subject"], json!({"kind": "group", "name": name}));
    assert!(alert["value"].as_f64() > Some(0.3) && alert["threshold"] == 0.3, "{alert}");
    assert!((began + 300..=now_ms()).contains(&alert["since"].as_i64().unwrap()), "{alert}");
    assert!(node.firing("ConsumerBehindInMessages").is_empty());
    client.produce(&topic, 0, &Batch::of(["x"; 10]));
    assert_eq!(wait_for_alert(&node, "ConsumerBehindInMessages")["value"], 20.0);
    assert_eq!(node.scrape().sum_of("ringmq_alerts", "state=\"firing\""), Some(2.0));
    let shown = node.command("alerts").text();
    assert_says(&shown, &["firing", "is 20 messages behind", "ringmq group describe"]);
    assert!(!shown.contains('\u{1b}'), "{shown}");
    node.command("alerts --check").assert_fails(&["2 alerts firing"]);

    assert_code!(member.commit(&topic, 20), None);
    scrape_until(&node, "ringmq_alerts", "", 0.0);
    assert_eq!(node.command("alerts --json").json()["alerts"], json!([]));
    let lines: Vec<Value> =
        node.log().lines().map(|it| serde_json::from_str(it).expect(it)).collect();
    assert!(lines.iter().all(|it| it["time"].is_string() && it["message"].is_string()));
    let told: Vec<_> = lines.iter().filter(|it| it["alert"] == "ConsumerBehindInTime").collect();
    assert_eq!(told.iter().map(|it| &it["level"]).collect::<Vec<_>>(), ["warn", "info"]);
    assert_says(told[1]["message"].as_str().unwrap(), &["cleared", "bill"]);
}

#[test]
fn each_of_the_nodes_resources_raises_its_alert() {
    let authority = Authority::new("test CA");
    let node = watchful(Node::options())
        .tls(&authority.server())
        .set("kafka.tls", "off")
        .set("http.tls", "off")
        .set("alerts.certificate.ms", "unlimited")
        .set("alerts.cpu.percent", 0)
        .set("alerts.cpu.for.ms", "1d")
        .set("alerts.memory.percent", 1)
        .set("alerts.disk.percent", 0)
        .set("alerts.write.capacity.messages.per.second", 1)
        .start();
    assert_eq!(
        wait_for_alert(&node, "MemoryHigh")["subject"],
        json!({"kind": "node", "name": "1"})
    );
    let directory = wait_for_alert(&node, "DiskFilling")["subject"]["name"].clone();
    assert_eq!(directory, node.data_dir().to_str().unwrap());
    assert_says(
        wait_for_alert(&node, "CertificateExpiring")["summary"].as_str().unwrap(),
        &["days"],
    );
    assert!(node.scrape().sum("ringmq_certificate_expiry_timestamp_seconds").is_some());

    // It is over its threshold too, but not yet for a day.
    let scrape = scrape_until(&node, "ringmq_alerts", "\"CpuHigh\",state=\"pending\"", 1.0);
    assert_eq!(scrape.sum_of("ringmq_alerts", "\"CpuHigh\",state=\"firing\""), Some(0.0));

    let mut client = node.client();
    let topic = client.new_topic(1);
    wait_for("WriteRateHigh", || {
        client.produce(&topic, 0, &Batch::of(["x"; 100]));
        node.firing("WriteRateHigh").pop()
    });
    wait_for_no_alert(&node, "WriteRateHigh");
}

#[test]
fn an_open_transaction_raises_its_alert_and_what_readers_never_get_is_no_lag() {
    let node = options().set("alerts.transaction.ms", 100).start();
    let mut client = node.client();
    let topic = client.new_topic(1);
    let mut producer = Transactor::named(node.kafka(), "payments", Style::Explicit, 600_000);
    producer.write(&topic, 0, Batch::of(["x"; 3]));
    assert_eq!(wait_for_alert(&node, "TransactionStuck")["subject"]["name"], "payments");
    let scrape = scrape_until(&node, "ringmq_transaction_held_back_messages", "", 3.0);
    assert_eq!(scrape.sum("ringmq_open_transactions"), Some(1.0));
    assert!(scrape.sum("ringmq_oldest_transaction_age_seconds") > Some(0.1));
    assert_code!(producer.end(true), None);
    wait_for_no_alert(&node, "TransactionStuck");
    scrape_until(&node, "ringmq_transaction_held_back_messages", "", 0.0);

    producer.transact(&topic, Batch::of(["aborted"; 20]), false);
    client.wait_until_stable(&topic, 0, 25);
    assert_code!(client.commit(&group_id("ledger"), &topic, 3), None);
    let scrape = scrape_until(&node, "ringmq_group_lag_messages", "ledger", 0.0);
    assert_eq!(scrape.sum("ringmq_group_lag_seconds"), Some(0.0));
    client.produce(&topic, 0, &Batch::of(["x"; 2]));
    scrape_until(&node, "ringmq_group_lag_messages", "ledger", 2.0);
}
