//! Virtual hosts, exchanges, queues, bindings and policies, as operators manage them.

mod import;

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use serde_json::{Value, json};

use crate::support::amqp::{Amqp, Method, Table};
use crate::support::requests::text;
use crate::support::shell::Ended;
use crate::support::{Batch, Cluster, Node, Stop, Topic, assert_code, assert_says, wait_for};

/// A table's lines, with one space between cells.
#[track_caller]
fn rows(ended: Ended) -> Vec<String> {
    ended.text().lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[track_caller]
fn queue(node: &Node, words: &str) -> Value {
    node.command(&format!("queue describe {words} --json")).json()
}

fn setting(node: &Node, topic: &str, key: &str) -> Value {
    let topic = node.api().get(&format!("topics/{topic}")).ok();
    topic["settings"].as_array().unwrap().iter().find(|it| it["key"] == key).unwrap()["value"]
        .clone()
}

#[test]
fn an_operator_manages_queues_on_one_node() {
    let options = Node::options().set("shards", 2).set("metrics.interval.ms", "100ms");
    let options = options.set("metrics.max.groups", 1).set("alerts.lag.messages", 2);
    let mut node = options.set("alerts.for.ms", 0).start();
    declarations_are_checked_and_repeatable(&node);
    a_queue_has_a_topic_that_only_it_changes(&node);
    a_queue_over_a_topic_deletes_nothing_and_ends_with_it(&node);
    a_streams_retention_follows_its_policy(&node);

    let lists = |node: &Node| {
        ["vhost", "queue", "exchange", "binding", "policy"]
            .map(|it| rows(node.command(&format!("{it} list"))))
    };
    let before = lists(&node);
    node.restart(Stop::Kill);
    assert_eq!(lists(&node), before);

    node.command("vhost delete a/b").text();
    assert_eq!(rows(node.command("queue list --vhost a/b")).len(), 1);
    assert!(!node.command("topic list").text().contains("amqp-a_2Fb"));
}

fn declarations_are_checked_and_repeatable(node: &Node) {
    node.command("vhost create a/b").text();
    let create = "queue create 'é 1' --vhost a/b --arg x-message-ttl=5000 --arg colour=blue";
    assert_says(&node.command(create).stderr, &["no effect: colour"]);
    assert_says(&node.log(), &["queue 'é 1' in vhost 'a/b': these have no effect: colour"]);
    assert_says(&node.command(create).text(), &["there already"]);
    assert_eq!(queue(node, "'é 1' --vhost a/b")["topic"], "amqp-a_2Fb._C3_A9_201");

    node.command("queue create jobs --type quorum").text();
    node.command("exchange create events --type topic --auto-delete").text();
    node.command("binding create events jobs --key 'a.#'").text();
    node.command("binding create amq.match jobs --arg x-match=any --arg size=3").text();
    let described = rows(node.command("queue describe jobs")).join("\n");
    assert_says(&described, &["In effect delivery-limit=20", "/ events queue jobs a.# -"]);
    for (words, cause) in [
        ("queue create jobs", "inequivalent arg 'x-queue-type'"),
        ("queue create amq.mine", "reserved prefix"),
        ("queue create ''", "name is empty"),
        ("queue create q --vhost absent", "vhost 'absent' not found"),
        ("queue create q --type stream --auto-delete", "invalid property 'auto-delete'"),
        ("queue create q --arg x-max-length='\"5\"'", "not the string '5'"),
        ("queue delete absent", "no queue 'absent' in vhost '/'"),
        ("exchange create e --type x-random", "unknown exchange type"),
        ("exchange create e --type x-delayed-message", "x-delayed-type"),
        ("exchange delete events --if-unused", "in use"),
        ("exchange delete amq.topic", "not allowed"),
        ("binding create '' jobs", "default exchange"),
        ("binding create amq.match jobs --arg x-match=some", "one of all, any"),
        ("binding delete events jobs --key other", "no binding"),
        ("policy set p '(' expires=1", "unclosed group"),
        ("vhost delete /", "cannot be deleted"),
    ] {
        node.command(words).assert_fails(&[cause]);
    }
    node.command("binding delete events jobs --key 'a.#'").text();
    node.command("exchange describe events").assert_fails(&["no exchange 'events'"]);
}

fn a_queue_has_a_topic_that_only_it_changes(node: &Node) {
    let (mut client, topic) = (node.client(), Topic::named("amqp.jobs"));
    client.produce(&topic, 0, &Batch::of(["a", "b", &"c".repeat(2 << 20)]));
    assert_eq!(queue(node, "jobs")["ready"], 3);
    for words in
        ["delete", "alter --partitions 2", "alter --set retention.ms=1", "trim --before end"]
    {
        node.command(&format!("topic {words} amqp.jobs"))
            .assert_fails(&["belongs to the queue 'jobs'"]);
    }
    let partition = DeleteRecordsPartition::default().with_offset(-1);
    let trimmed = DeleteRecordsTopic::default().with_name(text("amqp.jobs").into());
    let trim =
        DeleteRecordsRequest::default().with_topics(vec![trimmed.with_partitions(vec![partition])]);
    assert_code!(client.call(2, &trim).topics[0].partitions[0].error_code, PolicyViolation);
    assert_eq!(client.values(&topic, 0).len(), 3);

    let alert = wait_for("the alert", || node.firing("ConsumerBehindInMessages").pop());
    assert_eq!(alert["subject"], json!({ "kind": "queue", "name": "/jobs" }));
    let ready = |part| node.scrape().sum_of("ringmq_queue_ready_messages", part);
    assert_eq!((ready("/jobs"), ready("(other)"), ready("a%2Fb")), (Some(3.0), Some(0.0), None));

    node.command("queue delete jobs --if-empty").assert_fails(&["not empty"]);
    node.command("policy set short ^jo max-length=2").text();
    wait_for("the policy's limit", || (queue(node, "jobs")["ready"] == 2).then_some(()));
    assert_eq!(node.command("queue purge jobs").text(), "Purged 2 messages from queue jobs.\n");

    client.create(&Topic::named("amqp.taken"), 1, &[]);
    node.command("queue create taken").text();
    assert_says(queue(node, "taken")["topic"].as_str().unwrap(), &["amqp.taken-"]);
    node.command("queue delete taken").text();
    assert_eq!(node.command("topic list").text().matches("amqp.taken").count(), 1);
}

fn a_queue_over_a_topic_deletes_nothing_and_ends_with_it(node: &Node) {
    let mut client = node.client();
    let topic = client.create(&Topic::named("orders"), 2, &[]);
    client.produce(&topic, 0, &Batch::of(["a"]));
    client.produce(&topic, 1, &Batch::of(["b", "c"]));
    node.command("queue create billing --topic orders").text();
    node.command("binding create amq.fanout billing").text();
    node.command("queue create tail --topic orders --type stream").assert_fails(&["from 0 to 1"]);
    node.command("queue create tail --topic orders --type stream --arg x-topic-partition=1").text();
    node.command("queue create q --topic amqp.jobs").assert_fails(&["another queue's"]);
    wait_for("the depth", || (queue(node, "billing")["ready"] == 3).then_some(()));
    assert_eq!(queue(node, "tail")["ready"], 2);
    assert_eq!(node.api().get("topics/orders/subscriptions").ok()[0]["name"], "billing");

    assert_says(&node.command("queue purge billing").text(), &["3 messages"]);
    node.command("queue purge tail").assert_fails(&["is a stream"]);
    assert_eq!(client.values(&topic, 1), ["b", "c"]);
    client.delete(&topic);
    assert!(!node.command("queue list").text().contains("tail"));
    assert!(!node.command("binding list").text().contains("billing"));
}

fn a_streams_retention_follows_its_policy(node: &Node) {
    node.command("queue create log --type stream --arg x-max-age=1h --arg x-max-length-bytes=1024")
        .text();
    let retention =
        || ["retention.ms", "retention.bytes"].map(|key| setting(node, "amqp.log", key));
    assert_eq!(retention(), ["3600000", "1024"]);
    node.command("policy set history log max-age=7D --apply-to streams").text();
    assert_eq!(retention(), ["604800000", "1024"]);
    node.command("policy delete history").text();
    assert_eq!(retention(), ["3600000", "1024"]);
}

#[test]
fn any_of_three_nodes_manages_queues() {
    let mut cluster = Cluster::start(3);
    cluster.settle_with_voters();
    cluster[1].command("vhost create prod").text();
    cluster[2].command("queue create jobs --vhost prod --type quorum").text();
    cluster[3].command("binding create amq.direct jobs --vhost prod").text();
    cluster[1].pipe("a\nb\n", "produce amqp-prod.jobs").text();
    for id in cluster.ids() {
        let jobs = queue(&cluster[id], "jobs --vhost prod");
        assert_eq!(
            (&jobs["ready"], &jobs["bindings"][0]["source"]),
            (&json!(2), &json!("amq.direct"))
        );
    }

    a_binding_holds_everywhere_at_once(&cluster);
    an_exclusive_queue_is_on_its_node_until_that_restarts(&mut cluster);

    let leader = cluster.leader(&Topic::named("amqp-prod.jobs"), 0);
    cluster.stop(leader, Stop::Kill);
    let other = cluster.others(leader)[0];
    let purge =
        || Some(cluster[other].command("queue purge jobs --vhost prod")).filter(|it| it.success);
    assert_says(&wait_for("a new leader", purge).text(), &["2 messages"]);
    cluster[other].command("policy set short '' max-length=1 --vhost prod").text();
    cluster[leader].wipe();
    cluster.start_nodes(&[leader]);
    let described = || {
        let answer = cluster[leader]
            .api()
            .call("POST queues/describe", json!({ "vhost": "prod", "name": "jobs" }));
        Some(answer.json()).filter(|it| it["in_effect"]["max-length"] == 1 && it["ready"] == 0)
    };
    assert_eq!(wait_for("the topology", described)["bindings"][0]["source"], "amq.direct");
}

fn a_binding_holds_everywhere_at_once(cluster: &Cluster) {
    let mut clients = [1, 2, 3].map(|id| Amqp::connect(cluster.amqp(id)));
    clients[0].declare("all", &[]);
    clients.iter_mut().for_each(Amqp::select_confirms);
    for round in 0..30 {
        let (key, number) = (round.to_string(), round as u64 / 3 + 1);
        clients[round % 3].bind("all", "amq.direct", &key, &[]);
        let publisher = &mut clients[(round + 1) % 3];
        publisher.publish("amq.direct", &key, "x");
        assert_eq!(publisher.confirms(number..=number), [true]);
    }
    assert_eq!(clients[0].count("all").0, 30);
}

fn an_exclusive_queue_is_on_its_node_until_that_restarts(cluster: &mut Cluster) {
    let mut owner = Amqp::connect(cluster.amqp(2));
    owner.call(Method::QueueDeclare {
        name: "mine",
        is_passive: false,
        is_durable: false,
        is_exclusive: true,
        is_auto_delete: false,
        no_wait: false,
        arguments: Table::default(),
    });
    let topic = cluster[1].api().get("topics/amqp.mine").ok();
    assert_eq!(topic["partitions"][0]["replicas"], json!([2]));
    assert_eq!(setting(&cluster[1], "amqp.mine", "flush"), "sync");
    cluster[3].command("queue delete mine").assert_fails(&["exclusive access"]);

    cluster.stop(2, Stop::Kill);
    cluster.start_nodes(&[2]);
    wait_for("its deletion", || {
        (cluster[1].api().get("topics/amqp.mine").status == 404).then_some(())
    });
    cluster.settle_with_voters();
}
