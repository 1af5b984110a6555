//! Consumers on the wire: members, pulls, offsets, locks, retries, and what tools see of them.

use std::time::Duration;

use kafka_protocol::messages::ListGroupsRequest;
use serde_json::{Value, json};

use crate::support::groups::{Member, group_id};
use crate::support::rocketmq::{Command, Message, Remoting};
use crate::support::{
    Batch, Cluster, Codec, Node, Stop, Topic, assert_code, assert_says, wait_for,
};

/// Longer than any test.
const LONG: Duration = Duration::from_secs(50);

fn join(mut client: Remoting, id: &str, group: &str, topic: &str, tags: &str) -> Remoting {
    client.call(Command::consumer_heartbeat(id, group, &[(topic, tags)])).ok();
    client
}

fn members(client: &mut Remoting, group: &str) -> Value {
    let response = client.call(Command::new(38).with("consumerGroup", group));
    if response.code == 0 { response.json()["consumerIdList"].take() } else { Value::Null }
}

/// As a push consumer pulls: by the subscription of its heartbeat.
fn push_pull(group: &str, topic: &str, queue: i32, offset: i64) -> Command {
    let pull = Command::pull(group, topic, queue, offset).without("subscription");
    pull.with("sysFlag", 0).with("subVersion", 1)
}

fn commit(group: &str, topic: &str, offset: i64) -> Command {
    Command::about(15, group, topic, 0).with("commitOffset", offset)
}

fn committed(client: &mut Remoting, group: &str, topic: &str) -> i64 {
    client.call(Command::about(14, group, topic, 0)).ok().field("offset")
}

fn lock_request(code: i32, group: &str, id: &str, topic: &str, queues: &[i32]) -> Command {
    let queue = |queue| json!({"brokerName": "ringmq", "queueId": queue, "topic": topic});
    let queues: Vec<_> = queues.iter().map(queue).collect();
    Command::new(code).with_json(json!({"consumerGroup": group, "clientId": id, "mqSet": queues}))
}

fn lock(client: &mut Remoting, group: &str, id: &str, topic: &str, queues: &[i32]) -> Vec<i64> {
    let granted = client.call(lock_request(41, group, id, topic, queues)).ok().json();
    let granted = granted["lockOKMQSet"].as_array().unwrap().iter();
    granted.map(|queue| queue["queueId"].as_i64().unwrap()).collect()
}

#[track_caller]
fn assert_next(response: &Command, code: i32, next: i64) {
    assert_eq!((response.code, response.field("nextBeginOffset")), (code, next), "{response:?}");
}

fn tagged(text: &str, tag: &str) -> Message {
    Message::new(text).with("TAGS", tag)
}

#[test]
fn consumers_on_one_node() {
    let options = Node::options().set("offsets.topic.num.partitions", 3);
    let mut node = options.set("rocketmq.delay.levels", "1s").start();
    pulls_wait_filter_and_stay_in_range(&node);
    kafka_batches_come_in_pieces(&node);
    members_are_listed_and_conflicts_reported(&node);
    a_reset_outlasts_stale_commits(&node);
    failures_are_retried_and_then_dead(&node);

    let mut client = node.remoting();
    assert_eq!(lock(&mut client, "kept", "a", "pulled", &[0, 1, 99]), [0, 1]);
    client.call(lock_request(42, "kept", "a", "pulled", &[1])).ok();
    client.call(commit("kept", "pulled", 2)).ok();
    let (mut kafka, store) = (node.client(), Topic::named("__consumer_offsets"));
    let mut written = || [0, 1, 2].map(|partition| kafka.end_offset(&store, partition));
    let before = written();
    client.call(commit("kept", "pulled", 2)).ok();
    assert_eq!(lock(&mut client, "kept", "a", "pulled", &[0]), [0]);
    assert_eq!(written(), before, "an unchanged offset or a renewal was written");
    node.restart(Stop::Kill);
    let mut client = node.remoting();
    assert_eq!(committed(&mut client, "kept", "pulled"), 2);
    assert_eq!(lock(&mut client, "kept", "b", "pulled", &[0, 1]), [1]);
    sql_is_checked_and_applied(&node);
}

fn pulls_wait_filter_and_stay_in_range(node: &Node) {
    let (mut producer, pull) = (node.remoting(), |at| push_pull("pullers", "pulled", 0, at));
    producer.send("pulled", 0, &tagged("first", "B").with("n", 7));
    producer.call(pull(0)).assert_refused(24, &["pullers", "pulled"]);
    let mut consumer = join(node.remoting(), "c", "pullers", "pulled", "A");
    assert_next(&consumer.call(pull(0).held(LONG)), 20, 1);
    assert_next(&consumer.call(pull(1)), 19, 1);
    assert_next(&consumer.call(pull(1).held(Duration::from_millis(20))), 19, 1);
    assert_next(&consumer.call(pull(9)), 21, 1);

    let held = consumer.begin(pull(1).with("sysFlag", 1).with("commitOffset", 1).held(LONG));
    wait_for("the pull's commit", || {
        (committed(&mut producer, "pullers", "pulled") == 1).then_some(())
    });
    producer.send("pulled", 0, &tagged("unwanted", "B"));
    producer.send("pulled", 0, &tagged("wanted", "A"));
    let found = consumer.receive(held);
    assert_next(&found, 0, 3);
    assert_eq!(found.texts(), ["wanted"]);
    assert_eq!((found.field("minOffset"), found.field("maxOffset")), (0, 3));
    // Another connection of the same client has had no heartbeat.
    assert_eq!(producer.call(pull(0)).texts(), ["wanted"]);

    consumer.call(Command::pull("lite", "absent", 0, 0)).assert_refused(17, &["absent"]);
    consumer.call(Command::pull("lite", "pulled", 4, 0)).assert_refused(29, &["queueId 4"]);
    consumer.call(Command::new(34).with_body("{")).assert_refused(1, &["JSON"]);

    let mut offset = |code, time: i64| {
        let request = Command::about(code, "", "pulled", 0).with("timestamp", time);
        consumer.call(request).ok().field::<i64>("offset")
    };
    assert_eq!([offset(31, 0), offset(30, 0), offset(29, 0), offset(29, i64::MAX)], [0, 3, 0, 3]);
    let unknown = Command::about(14, "new", "pulled", 0);
    assert_eq!(consumer.call(unknown.clone()).ok().text("offset"), "0");
    assert_eq!(consumer.call(unknown.with("setZeroIfNotFound", false)).code, 22);
}

fn sql_is_checked_and_applied(node: &Node) {
    let mut consumer = node.remoting();
    let sql = |text| Command {
        code: 361,
        ..Command::pull("lite", "pulled", 0, 0).filtered("SQL92", text)
    };
    assert_eq!(consumer.call(sql("n > 5")).texts(), ["first"]);
    assert_eq!(consumer.call(sql("n >")).code, 23);
    let check =
        json!({"subscriptionData": {"topic": "t", "subString": "(", "expressionType": "SQL92"}});
    assert_eq!(consumer.call(Command::new(46).with_json(check)).code, 23);
}

fn kafka_batches_come_in_pieces(node: &Node) {
    let (mut kafka, mut client) = (node.client(), node.remoting());
    let topic = kafka.new_topic(1);
    let mut sent = Vec::new();
    for codec in [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
        let values: Vec<_> = (0..300).map(|n| format!("{n:1500}{codec:?}")).collect();
        kafka.produce(&topic, 0, &Batch::of(&values).compressed(codec));
        sent.extend(values);
    }
    assert!(client.texts(&topic.name, 0) == sent);
    let pull = Command::pull("readers", &topic.name, 0, 450);
    assert!(client.call(pull.clone()).texts() == sent[450..482]);
    assert_next(&client.call(pull.with("maxMsgBytes", 4000)), 0, 452);
    assert!(client.call(Command::pull("readers", &topic.name, 0, 452)).texts() == sent[452..484]);
}

fn members_are_listed_and_conflicts_reported(node: &Node) {
    let (mut kafka, group) = (node.client(), group_id("team"));
    let topic = kafka.new_topic(1);
    let name = topic.name.as_str();
    let mut a = join(node.remoting(), "a", "team", name, "A || B");
    let mut b = join(node.remoting(), "b", "team", name, "B||A");
    assert_eq!(a.request(40).text("consumerGroup"), "team");
    assert_eq!(members(&mut a, "team"), json!(["a", "b"]));
    let sent = ["A", "C", "A"].map(|tag| a.send(name, 0, &tagged(tag, tag)));
    assert_next(&b.call(push_pull("team", name, 0, 0)), 0, sent.len() as i64);
    b.call(commit("team", name, 1)).ok();

    let described = node.command("group describe team --json").json();
    assert_eq!(described["members"][1]["assignment"], json!({name: [0]}));
    let summary = ["state", "protocol_type", "lag", "warnings"].map(|it| described[it].clone());
    assert_eq!(summary, [json!("Stable"), json!("rocketmq"), json!(2), Value::Null]);
    let listed = kafka.call(4, &ListGroupsRequest::default()).groups;
    assert!(listed.iter().any(|it| it.group_id == group && it.group_state.as_str() == "Stable"));
    assert_eq!(kafka.describe_group(&group).members.len(), 2);
    assert_eq!(kafka.committed(&group, &topic), 1);
    assert_code!(kafka.delete_group(2, &group), NonEmptyGroup);
    let mut intruder = Member::new(node.kafka(), &group, &topic);
    let joining = intruder.begin_join(3);
    assert_code!(intruder.client.receive(joining).error_code, InconsistentGroupProtocol);
    node.command("group reset team --to start").assert_fails(&["has members"]);

    let stats = a.call(Command::new(208).with("consumerGroup", "team")).ok().json();
    let row = stats["offsetTable"].as_object().unwrap().values().next().unwrap();
    let figures = ["consumerOffset", "pullOffset", "brokerOffset"].map(|it| row[it].as_i64());
    assert_eq!(figures, [1, 3, 3].map(Some));
    assert_eq!(row["lastTimestamp"], a.messages(name, 0)[0].store_time);
    assert!(stats["consumeTps"].as_f64().unwrap() > 0.0);
    let connections = a.call(Command::new(203).with("consumerGroup", "team")).ok().json();
    assert_eq!(connections["connectionSet"][1]["clientId"], "b");
    assert_eq!(connections["subscriptionTable"][name]["codeSet"], json!([65, 66]));
    let readers = a.call(Command::new(300).with("topic", name)).ok().json();
    assert_eq!(readers["groupList"], json!(["team"]));

    let mut twin = join(node.remoting(), "b", "team", name, "B||A");
    let mut odd = join(node.remoting(), "c", "team", name, "C");
    assert_eq!(odd.call(push_pull("team", name, 0, 0)).texts(), ["C"]);
    assert_eq!(twin.call(push_pull("team", name, 0, 0)).texts(), ["A", "A"]);
    let conflicts = ["share the client id", "subscribe differently"];
    assert_says(&node.command("group describe team").text(), &conflicts);
    wait_for("the warnings", || conflicts.iter().all(|it| node.log().contains(it)).then_some(()));

    odd.call(Command::new(35).with("clientID", "c").with("consumerGroup", "team")).ok();
    assert_eq!(members(&mut odd, "team"), json!(["a", "b"]));
    drop((a, b, twin));
    wait_for("the members to go", || members(&mut odd, "team").is_null().then_some(()));
    assert_eq!(odd.call(Command::new(203).with("consumerGroup", "team")).code, 206);
    node.command("group reset team --to end").text();
    assert_eq!(committed(&mut odd, "team", name), 3);
    node.command("group delete team --yes").text();
}

fn a_reset_outlasts_stale_commits(node: &Node) {
    let mut tool = node.remoting();
    let reset = |group| {
        let named = Command::new(222).with("group", group).with("topic", "pulled");
        named.with("timestamp", 0).with("isForce", true)
    };
    tool.call(reset("nobody")).assert_refused(26, &["nobody"]);
    let mut new = join(node.remoting(), "new", "five", "pulled", "*");
    new.call(commit("five", "pulled", 3)).ok();
    let held = new.begin(push_pull("five", "pulled", 0, 3).held(LONG));
    assert_eq!(tool.call(reset("five")).ok().json()["offsetTable"].as_object().unwrap().len(), 4);
    assert_next(&new.receive(held), 21, 0);
    new.call(commit("five", "pulled", 3)).ok();
    assert_eq!(committed(&mut new, "five", "pulled"), 0);
    new.call(commit("five", "pulled", 1)).ok();
    assert_next(&new.call(push_pull("five", "pulled", 0, 1)), 0, 3);
    assert_eq!(committed(&mut new, "five", "pulled"), 1);

    let mut old = node.remoting();
    old.call(Command {
        version: 401,
        ..Command::consumer_heartbeat("old", "four", &[("pulled", "*")])
    })
    .ok();
    old.call(commit("four", "pulled", 3)).ok();
    tool.call(reset("four")).ok();
    let order = old.request(220);
    assert_eq!((order.text("group"), order.text("topic")), ("four", "pulled"));
    assert_next(&old.call(push_pull("four", "pulled", 0, 3)), 19, 3);
    old.call(commit("four", "pulled", 3)).ok();
    assert_eq!(committed(&mut old, "four", "pulled"), 0);
}

fn failures_are_retried_and_then_dead(node: &Node) {
    let mut client = node.remoting();
    let sent = client.send("failing", 2, &tagged("poison", "A"));
    let back = |offset: i64| {
        let named = Command::new(36).with("group", "retrying").with("offset", offset);
        named.with("delayLevel", 0).with("maxReconsumeTimes", 1)
    };
    client.call(back(sent.physical_offset())).ok();
    let retried = client.call(Command::pull("retrying", "%RETRY%retrying", 0, 0).held(LONG));
    client.call(back(retried.messages()[0].physical_offset)).ok();
    let dead = client.messages("%DLQ%retrying", 0);
    for (times, message) in [(1, &retried.messages()[0]), (2, &dead[0])] {
        assert_eq!((message.reconsume_times, &*message.text()), (times, "poison"));
        assert_eq!(message.property("RETRY_TOPIC"), Some("failing"));
        assert_eq!(message.property("ORIGIN_MESSAGE_ID"), Some(sent.text("msgId")));
    }
    client.call(back(sent.physical_offset() + 1)).assert_refused(1, &["no message"]);
}

#[test]
fn a_silent_member_expires_and_the_others_are_told() {
    let options = Cluster::options().set("rocketmq.client.timeout.ms", "400ms");
    let node = options.start();
    let _silent = join(node.remoting(), "silent", "team", "t", "*");
    let (mut lively, mut notices) = (node.remoting(), 0);
    wait_for("the expiry", || {
        lively.call(Command::consumer_heartbeat("lively", "team", &[("t", "*")])).ok();
        notices += lively.drain().iter().filter(|it| it.code == 40).count();
        (members(&mut lively, "team") == json!(["lively"]) && notices > 0).then_some(())
    });
}

#[test]
fn any_node_serves_a_group_through_the_death_of_its_coordinator() {
    let mut cluster = Cluster::start(3);
    cluster.coordinator(&group_id("team"));
    cluster.wait_for_preferred_leaders();
    let victim = cluster.coordinator(&group_id("team"));
    let [near, far] = cluster.others(victim)[..] else { unreachable!() };
    let topic = cluster.new_topic_on(&[&[victim, near, far], &[near, victim, far]], &[]);
    let (name, lone) = (topic.name.as_str(), cluster.new_topic_on(&[&[near]], &[]));
    let connect = |id| Remoting::connect(cluster.rocketmq(id));
    let mut a = join(connect(near), "a", "team", name, "*");
    let mut b = join(connect(far), "b", "team", name, "*");
    let _also_b = join(connect(victim), "b", "team", name, "*");
    let gone = join(connect(victim), "gone", "team", name, "*");
    for id in cluster.ids() {
        assert_eq!(members(&mut connect(id), "team"), json!(["a", "b", "gone"]));
    }
    a.drain();
    drop(gone);
    while members(&mut a, "team") != json!(["a", "b"]) {
        a.request(40);
    }

    // A follower serves a held pull, and so does a node without a replica.
    for name in [name, lone.name.as_str()] {
        let held = b.begin(Command::pull("team", name, 0, 0).held(LONG));
        a.send(name, 0, &Message::new("news"));
        assert_eq!(b.receive(held).texts(), ["news"]);
        assert_next(&b.call(Command::pull("team", name, 0, 5)), 21, 1);
    }
    let steered = b.call(Command::pull("team", &lone.name, 0, 0));
    let route = b.call(Command::route(&lone.name)).ok().json();
    let address = &route["brokerDatas"][0]["brokerAddrs"][steered.text("suggestWhichBrokerId")];
    assert_eq!(*address, cluster.rocketmq(near).to_string());

    let asked = a.begin(Command::new(307).with("consumerGroup", "team").with("clientId", "b2"));
    a.receive(asked).assert_refused(1, &["b2", "not online"]);
    let mut producer = connect(far);
    producer.call(Command::producer_heartbeat("p", "makers")).ok();
    let found = a.call(Command::new(204).with("producerGroup", "makers")).ok().json();
    assert_eq!(found["connectionSet"][0]["clientId"], "p");
    let asked = a.begin(Command::new(307).with("consumerGroup", "team").with("clientId", "p"));
    let question = producer.request(307);
    producer.answer(&question, Command::new(0).with_body("running"));
    assert_eq!(a.receive(asked).ok().body, "running");

    assert_eq!(lock(&mut a, "team", "a", name, &[0]), [0]);
    a.call(commit("team", name, 1)).ok();
    cluster.stop(victim, Stop::Kill);
    cluster.coordinator(&group_id("team"));
    assert_eq!(members(&mut b, "team"), json!(["a", "b"]));
    assert_eq!(committed(&mut b, "team", name), 1);
    assert_eq!(lock(&mut b, "team", "b", name, &[0, 1]), [1]);
    assert_eq!(lock(&mut a, "team", "a", name, &[0, 1]), [0]);
    a.call(lock_request(42, "team", "a", name, &[0, 1])).ok();
    assert_eq!(lock(&mut a, "team", "c", name, &[0, 1]), [0]);
}
