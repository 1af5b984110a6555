//! The figures are true of known traffic, and their labels are bounded and escaped.

use serde_json::Value;

use super::{promtool, scrape_until, watchful};
use crate::support::consumers::Consumer;
use crate::support::groups::group_id;
use crate::support::rocketmq::{Command, Message};
use crate::support::{Batch, Node, Topic, assert_code, now_ms, wait_for};

const KAFKA: &str = "protocol=\"kafka\"";
const ROCKETMQ: &str = "protocol=\"rocketmq\"";

#[test]
fn figures_are_true_of_known_traffic_and_promtool_accepts_them() {
    let node = watchful(Node::options()).start();
    let (mut kafka, mut rocketmq) = (node.client(), node.remoting());
    let topic = kafka.create(&Topic::named("orders"), 2, &[]);
    let (producer, minute_ago) = (kafka.new_producer_id(), now_ms() - 60_000);
    let batch = |sequence| Batch::at([minute_ago; 10]).sent_by(producer, 0, sequence);
    // The last is a retry, which stores nothing.
    for sequence in [0, 10, 20, 20] {
        kafka.produce(&topic, 0, &batch(sequence));
    }
    assert_code!(
        kafka.try_produce(&topic, 9, batch(0).encode()).error_code,
        UnknownTopicOrPartition
    );
    assert_eq!(kafka.records(&topic, 0).len(), 30);
    assert_code!(kafka.commit(&group_id("billing"), &topic, 12), None);

    rocketmq.call(Command::update_topic("events", 1)).ok();
    for body in ["a", "b", "c"] {
        rocketmq.send("events", 0, &Message::new(body));
    }
    rocketmq.send("events", 0, &Message::new("late").with("TIMER_DELAY_MS", 3_600_000));
    assert_eq!(rocketmq.call(Command::pull("audit", "events", 0, 0)).messages().len(), 3);
    rocketmq.call(Command::about(15, "audit", "events", 0).with("commitOffset", 1)).ok();
    node.pipe("x\ny\n", "produce lines").text();
    assert_eq!(node.command("consume lines --from start --count 2").text(), "x\ny\n");

    scrape_until(&node, "ringmq_topic_messages", "lines", 2.0);
    let scrape = scrape_until(&node, "ringmq_group_lag_messages", "", 20.0);
    let bytes = 3.0 * batch(0).encode().len() as f64;
    for (name, part, value) in [
        ("ringmq_received_messages_total", "", 35.0),
        ("ringmq_sent_messages_total", "", 35.0),
        ("ringmq_topic_received_messages_total", "orders", 30.0),
        ("ringmq_topic_received_bytes_total", "orders", bytes),
        ("ringmq_topic_sent_messages_total", "orders", 30.0),
        ("ringmq_topic_sent_bytes_total", "orders", bytes),
        ("ringmq_topic_sent_messages_total", "events", 3.0),
        ("ringmq_topic_partitions", "orders", 2.0),
        ("ringmq_topic_messages", "orders", 30.0),
        ("ringmq_topic_backlog_messages", "orders", 18.0),
        ("ringmq_group_lag_messages", "\"billing\",protocol=\"kafka\"", 18.0),
        ("ringmq_group_lag_messages", "\"audit\",protocol=\"rocketmq\"", 2.0),
        ("ringmq_request_duration_seconds_count", "\"kafka\",kind=\"produce\"", 5.0),
        ("ringmq_request_duration_seconds_count", "\"rocketmq\",kind=\"produce\"", 4.0),
        ("ringmq_request_duration_seconds_count", "\"rocketmq\",kind=\"fetch\"", 1.0),
        ("ringmq_request_duration_seconds_count", "\"kafka\",kind=\"commit\"", 1.0),
        ("ringmq_failed_produces_total", KAFKA, 1.0),
        ("ringmq_connections", KAFKA, 1.0),
        ("ringmq_connections", ROCKETMQ, 1.0),
        ("ringmq_held_messages", "delayed", 1.0),
        ("ringmq_replication_duration_seconds_count", "", 0.0),
        ("ringmq_cluster_leaderless_partitions", "", 0.0),
        ("ringmq_memory_budget_bytes", "", (256 << 20) as f64),
    ] {
        assert_eq!(scrape.sum_of(name, part), Some(value), "{name} {part} in\n{}", scrape.text);
    }
    let cluster = &node.get("/api/v1/cluster").1["id"];
    assert_eq!(scrape.sum_of("ringmq_node_info", &format!("cluster_id={cluster}")), Some(1.0));
    let since_start = now_ms() as f64 / 1000.0 - scrape.sum("process_start_time_seconds").unwrap();
    let lag = scrape.sum_of("ringmq_group_lag_seconds", "billing").unwrap();
    assert!((60.0..=60.0 + since_start).contains(&lag), "{lag}");
    let produce_time = scrape.sum_of("ringmq_request_duration_seconds_sum", "produce").unwrap();
    assert!(produce_time > 0.0 && produce_time < since_start, "{produce_time}");
    assert!(scrape.sum("ringmq_sync_duration_seconds_count") >= Some(7.0));
    assert!(scrape.sum("ringmq_sync_duration_seconds_sum") > Some(0.0));
    assert!(scrape.sum("ringmq_log_written_bytes_total") > Some(bytes));
    assert!(scrape.sum("ringmq_shard_cpu_seconds_total") < scrape.sum("process_cpu_seconds_total"));
    let descriptors = std::fs::read_dir(node.proc_dir().join("fd")).unwrap().count() as f64;
    assert!((scrape.sum("process_open_fds").unwrap() - descriptors).abs() <= 4.0);
    promtool(&["check", "metrics"], &scrape.text);

    drop(kafka);
    scrape_until(&node, "ringmq_connections", KAFKA, 0.0);
    let now = now_ms();
    wait_for("a sample after the traffic", || {
        let latest = node.get("/api/v1/history/latest").1;
        let samples = latest["samples"].as_array().unwrap();
        assert!(samples.len() <= 5);
        samples.last()?["time"].as_i64().filter(|time| *time > now + 50)
    });
}

#[test]
fn a_group_of_the_new_protocol_has_its_lag_and_members() {
    let node = watchful(Node::options()).start();
    let mut client = node.client();
    let topic = client.new_topic(1);
    client.produce(&topic, 0, &Batch::of(["x"; 10]));
    let mut consumer = Consumer::new(node.kafka(), &group_id("modern"), &[&topic]);
    consumer.await_owning(&topic.partitions(1));
    assert_code!(consumer.commit(consumer.epoch, &topic, 0, 3), None);
    let scrape = scrape_until(&node, "ringmq_group_lag_messages", "modern", 7.0);
    assert_eq!(scrape.sum_of("ringmq_group_members", "modern"), Some(1.0));
}

#[test]
fn the_history_has_the_traffic_and_caches_are_not_memory_in_use() {
    const BATCHES: usize = 100;
    let options = Node::options().flag("--memory", "128MiB").set("shards", 1);
    let node = watchful(options).set("metrics.interval.ms", 200).start();
    let samples = || node.get("/api/v1/history").1["samples"].as_array().unwrap().clone();
    wait_for("a first sample", || samples().pop());
    let mut client = node.client();
    let topic = client.new_topic(1);
    for _ in 0..BATCHES {
        client.produce(&topic, 0, &Batch::filler(200 << 10));
    }
    let done = now_ms();
    let number = |value: &Value| value.as_f64().unwrap();
    let samples = wait_for("a sample after the traffic", || {
        Some(samples())
            .filter(|it| it.iter().filter(|it| it["time"].as_i64() > Some(done)).count() > 1)
    });
    let counted = samples.windows(2).map(|pair| {
        number(&pair[1]["messages_in"]) * (number(&pair[1]["time"]) - number(&pair[0]["time"]))
            / 1e3
    });
    let counted: f64 = counted.sum();
    assert!((counted - BATCHES as f64).abs() < 10.0, "{counted} in {samples:?}");
    let busy = samples.iter().find(|it| !it["latency"]["produce"].is_null()).unwrap();
    let latency = &busy["latency"]["produce"];
    assert!(0.0 < number(&latency["p50"]) && number(&latency["p50"]) <= number(&latency["p999"]));
    assert!(number(&busy["cpu"]) > 0.0 && busy["shards"][0]["connections"] == 1, "{busy}");

    let last = samples.last().unwrap();
    assert!(last["latency"]["produce"].is_null(), "{last}");
    let [resident, in_use, cache] =
        ["resident", "in_use", "cache"].map(|it| number(&last["memory"][it]));
    assert!(cache >= (8 << 20) as f64 && in_use > 0.0 && in_use + cache == resident, "{last}");
    assert!(resident <= 1.05 * node.peak_bytes() as f64);
}

#[test]
fn labels_are_bounded_and_escaped() {
    let options = Node::options().set("metrics.max.topics", 3).set("metrics.max.groups", 2);
    let node = watchful(options).start();
    let mut client = node.client();
    let topics: Vec<_> = (0..10).map(|_| client.new_topic(1)).collect();
    for topic in &topics {
        client.produce(topic, 0, &Batch::of(["x"; 10]));
    }
    // The further down, the less behind. The first may not pass for the sum of the rest.
    let groups = ["(other)", "a\"} 1\nforged{b=\"\\", "é", "c", "d"];
    for (offset, group) in (0..).zip(groups) {
        assert_code!(client.commit(&group_id(group), &topics[0], offset), None);
    }
    scrape_until(&node, "ringmq_topic_messages", "", 105.0);
    let scrape = scrape_until(&node, "ringmq_group_lag_messages", "", 40.0);
    let received = scrape.series("ringmq_topic_received_messages_total");
    assert_eq!((received.len(), received["{topic=\"(other)\"}"]), (4, 70.0), "{received:?}");
    assert_eq!(received.values().sum::<f64>(), 100.0);
    assert_eq!(scrape.sum("ringmq_topic_backlog_messages"), Some(40.0));
    let lags = scrape.series("ringmq_group_lag_messages");
    assert_eq!((lags.len(), scrape.sum("ringmq_groups")), (3, Some(5.0)), "{lags:?}");
    promtool(&["check", "metrics"], &scrape.text);

    for group in ["é", "c", "d"] {
        assert_code!(client.commit(&group_id(group), &topics[0], 10), None);
    }
    let scrape = scrape_until(&node, "ringmq_group_lag_messages", "", 19.0);
    let lags = scrape.series("ringmq_group_lag_messages");
    assert_eq!(lags[r#"{group="a\"} 1\nforged{b=\"\\",protocol="kafka"}"#], 9.0, "{lags:?}");
    assert_eq!(lags[r#"{group="(other)",protocol="kafka"}"#], 10.0, "{lags:?}");
    promtool(&["check", "metrics"], &scrape.text);

    topics.iter().for_each(|topic| client.delete(topic));
    wait_for("the deleted topics' series to go", || {
        let text = node.scrape().text;
        topics.iter().all(|topic| !text.contains(topic.name.as_str())).then_some(())
    });
}

#[test]
fn metrics_need_a_login_and_count_those_that_fail() {
    let password = "correct horse battery";
    let options = Node::options().set("auth", "required").env("RINGMQ_ADMIN_PASSWORD", password);
    let node = options.start();
    for stranger in [node.api(), node.api().with_password("admin", "wrong")] {
        assert_eq!(stranger.get("/metrics").status, 401);
    }
    let scrape = node.api().with_password("admin", password).scrape();
    assert_eq!(scrape.sum_of("ringmq_refused_logins_total", "http"), Some(1.0));
    assert_eq!(scrape.sum("ringmq_refused_logins_total"), Some(1.0));
    assert!(scrape.sum_of("ringmq_refusals_total", "http") >= Some(1.0));
}
