//! Signatures and permissions.

use std::collections::BTreeSet;

use ringmq::rocketmq::REQUEST_CODES;
use serde_json::json;

use super::pop::{assignment, batch_ack, pop, set_mode};
use crate::support::http::{Http, secret_of};
use crate::support::rocketmq::{Command, Encoding, Message, Remoting, frame};
use crate::support::tls::Authority;
use crate::support::{Node, PATIENCE, assert_says};

const NO_PERMISSION: i32 = 16;
const REPLIES: &str = "DefaultCluster_REPLY_TOPIC";

enum Access {
    AnyUser,
    /// Any user is answered, but sees the name `hidden` only with these permissions.
    Shows(&'static [&'static str]),
    /// Each of them, and nothing more.
    Needs(&'static [&'static str]),
}

fn closed_node() -> (Node, Http) {
    let options =
        Node::options().closed().set("shards", 2).set("rocketmq.transaction.timeout.ms", "1h");
    let options = options.set("super.users", "User:admin;User:former");
    let node = options.set("connection.failed.authentication.delay.ms", "1ms").start();
    let admin = node.api().as_user("admin");
    (node, admin)
}

fn half(body: &str) -> Message {
    Message { system_flag: 4, ..Message::new(body) }
        .with("TRAN_MSG", true)
        .with("PGROUP", "producers")
}

/// The same send, under the long names of its fields.
fn with_long_names(code: i32, mut send: Command) -> Command {
    let names = [
        "producerGroup",
        "topic",
        "defaultTopic",
        "defaultTopicQueueNums",
        "queueId",
        "sysFlag",
        "bornTimestamp",
        "flag",
        "properties",
    ];
    let values = std::mem::take(&mut send.fields).into_values();
    Command { code, fields: names.map(String::from).into_iter().zip(values).collect(), ..send }
}

/// Each with the status that it gets once it is allowed. The topic and the group are both `hidden`.
#[rustfmt::skip]
fn examples(owner: &mut Remoting) -> Vec<(Command, Access, i32)> {
    use Access::*;
    const WRITE: Access = Needs(&["write topic hidden"]);
    const READ: Access = Needs(&["read topic hidden"]);
    const CONSUME: Access = Needs(&["read topic hidden", "read group hidden"]);
    const SEE_TOPIC: Access = Needs(&["describe topic hidden"]);
    const SEE_GROUP: Access = Needs(&["describe group hidden"]);
    const REPLY: Access = Needs(&["write topic DefaultCluster_REPLY_TOPIC"]);
    let message = Message::new("m").with("KEYS", "k");
    let stored = owner.send("hidden", 0, &message).physical_offset();
    let open = owner.send("hidden", 0, &half("open")).physical_offset();
    let timed = owner.send("hidden", 0, &message.clone().with("TIMER_DELAY_SEC", 3600));
    owner.call(Command::consumer_heartbeat("owner", "hidden", &[("hidden", "*")])).ok();

    let about = |code| Command::about(code, "hidden", "hidden", 0);
    let send = |topic| Command::send(topic, 0, &message);
    let reply = Command::send("hidden", 0, &Message::new("r").with("REPLY_TO_CLIENT", "absent"));
    let queues = json!([{ "brokerName": "ringmq", "topic": "hidden", "queueId": 0 }]);
    let locks = json!({ "consumerGroup": "hidden", "clientId": "c", "mqSet": queues });
    vec![
        (Command::route("hidden"), SEE_TOPIC, 0),
        (Command::route("TBW102"), AnyUser, 0),
        (Command::route("%RETRY%hidden"), SEE_GROUP, 0),
        (Command::new(106), AnyUser, 0),
        (Command::new(101), AnyUser, 22),
        (Command::new(102), AnyUser, 0),
        (about(216), AnyUser, 0),
        (Command::new(46).with_json(json!({})), AnyUser, 0),

        (send("hidden"), WRITE, 0),
        (send("new"), Needs(&["write topic new", "create topic new"]), 0),
        (send("%RETRY%hidden"), Needs(&["read group hidden"]), 0),
        (with_long_names(10, send("hidden")), WRITE, 0),
        (Command::send_batch("hidden", 0, &[message.clone(), message.clone()]), WRITE, 0),
        (with_long_names(324, reply.clone()), REPLY, 1),
        (Command { code: 325, ..reply }, REPLY, 1),
        (about(370).with("recallHandle", timed.text("recallHandle")), WRITE, 0),
        (Command::new(37).with("topic", "new").with("producerGroup", "producers")
            .with("commitLogOffset", open).with("commitOrRollback", 8), WRITE, 0),

        (Command::consumer_heartbeat("walker", "hidden", &[]), Needs(&["read group hidden"]), 0),
        (about(38), SEE_GROUP, 0),
        (about(35), AnyUser, 0),
        (Command::pull("hidden", "hidden", 0, 0), CONSUME, 0),
        (Command { code: 361, ..Command::pull("hidden", "hidden", 0, 0) }, CONSUME, 0),
        (about(15).with("commitOffset", 1), CONSUME, 0),
        (about(14), Needs(&["describe topic hidden", "describe group hidden"]), 0),
        (Command::new(36).with("group", "hidden").with("offset", stored).with("delayLevel", -1), CONSUME, 0),
        (Command::pull("other", "%DLQ%hidden", 0, 0), Needs(&["read group other", "read group hidden"]), 0),
        (Command::new(41).with_json(locks.clone()), CONSUME, 0),
        (Command::new(42).with_json(locks), CONSUME, 0),
        (about(29).with("timestamp", 0), SEE_TOPIC, 0),
        (about(30), SEE_TOPIC, 0),
        (about(31), SEE_TOPIC, 0),
        (about(32), SEE_TOPIC, 0),
        (about(12).with("key", "k").with("maxNum", 1).with("beginTimestamp", 0).with("endTimestamp", i64::MAX), READ, 0),
        (Command::new(33).with("offset", stored), READ, 0),

        (set_mode("hidden", "hidden", "POP"), Needs(&["alter-configs group hidden", "describe topic hidden"]), 0),
        (assignment("hidden", "hidden", "c", "AVG"), Needs(&["describe group hidden", "describe topic hidden"]), 0),
        (pop("hidden", "hidden", 60_000), CONSUME, 0),
        (about(200_051).with("offset", 1), CONSUME, 0),
        (about(200_053).with("offset", 1).with("extraInfo", "0 0").with("invisibleTime", 0), CONSUME, 208),
        (batch_ack("hidden", "hidden", 1, &[1]), CONSUME, 0),

        (Command::new(26), Needs(&["describe-configs cluster"]), 0),
        (Command::new(28), Needs(&["describe cluster"]), 0),
        (Command::new(204).with("producerGroup", "absent"), Needs(&["describe cluster"]), 1),
        (Command::new(21), Shows(&["describe topic hidden"]), 0),
        (Command::new(206), Shows(&["describe topic hidden"]), 0),
        (Command::new(201), Shows(&["describe group hidden"]), 0),
        (about(202), SEE_TOPIC, 0),
        (about(351), SEE_TOPIC, 0),
        (about(300), SEE_TOPIC, 0),
        (about(203), SEE_GROUP, 0),
        (about(208), SEE_GROUP, 0),
        (about(352).with("group", "hidden"), SEE_GROUP, 0),
        (about(307).with("clientId", "absent"), SEE_GROUP, 1),
        (about(309).with("clientId", "absent"), Needs(&["read group hidden"]), 1),
        (about(222).with("group", "hidden").with("queueId", -1).with("timestamp", 0), CONSUME, 0),
        (Command::update_topic("made", 2), Needs(&["create topic made"]), 0),
        (Command::update_topic("made", 2), Needs(&["create topic made"]), 0),
        (Command::update_topic("made", 3), Needs(&["alter topic made"]), 0),
        (Command::new(200).with_json(json!({ "groupName": "hidden" })), Needs(&["alter-configs group hidden"]), 0),
        (Command::new(207).with("groupName", "hidden"), Needs(&["delete group hidden"]), 0),
        (about(215), Needs(&["delete topic hidden"]), 0),
    ]
}

#[test]
fn every_request_has_its_rule() {
    let (node, admin) = closed_node();
    admin.add_user("owner", &["all topic *", "all group *"]);
    admin.add_user("walker", &[]);
    let mut owner = node.remoting().signing_as("owner");
    let examples = examples(&mut owner);
    let walked: BTreeSet<_> = examples.iter().map(|(request, ..)| request.code).collect();
    assert_eq!(walked, REQUEST_CODES.iter().copied().collect(), "each code needs an example here");

    let mut walker = node.remoting().signing_as("walker");
    for (request, access, status) in examples {
        println!("{request:?}");
        for port in [node.namesrv(), node.rocketmq()] {
            Remoting::connect(port)
                .call(request.clone())
                .assert_refused(NO_PERMISSION, &["not signed"]);
        }
        let mut call = || walker.call(request.clone());
        let shows = |response: &Command| String::from_utf8_lossy(&response.body).contains("hidden");
        match access {
            Access::AnyUser => admin.permit_only("walker", &[]),
            Access::Shows(needs) => {
                admin.permit_all_but_each("walker", needs, |_| assert!(!shows(&call().ok())))
            }
            Access::Needs(needs) => admin.permit_all_but_each("walker", needs, |_| {
                call().assert_refused(NO_PERMISSION, &["needs the permission"]);
            }),
        }
        let response = call();
        assert_eq!(response.code, status, "{response:?}");
        assert!(!matches!(access, Access::Shows(_)) || shows(&response), "{response:?}");
        assert!(!format!("{response:?}").contains("swordfish"), "{response:?}");
        // The caller may see only one of the two, so these answers must lack the other.
        assert!(
            ![203, 208, 300].contains(&request.code)
                || !format!("{response:?}").contains(r#"\"hidden"#),
            "{response:?}"
        );
    }
    let log = node.log();
    assert!(!log.contains("swordfish"));
    assert_says(&log, &["request 310 is not signed", r#"refused write on topic "hidden""#]);
    assert_says(&log, &[r#"deleted topic "hidden""#, "reset the offsets", r#"set topic "made""#]);
    assert_says(&log, &[r#"created topic "new" by using it user="#]);
}

#[test]
fn signatures_on_one_node() {
    let (node, admin) = closed_node();
    admin.add_user("ann", &["all topic t", "read group g", &format!("all topic {REPLIES}")]);
    admin.add_user("bob", &["read group bobs"]);
    a_signature_is_for_one_request(&node);
    each_client_signs_in_its_own_way(&node);
    refusals_that_would_lose_messages_are_withheld(&node);
    the_node_sends_clients_only_what_they_may_have(&node, &admin);
    changes_count_on_open_connections(&node, &admin);
}

fn signed_by_ann(request: Command) -> Command {
    request.signed("ann", &secret_of("ann"))
}

fn a_signature_is_for_one_request(node: &Node) {
    let (mut client, send) =
        (node.remoting(), Command::send("t", 0, &Message::new(vec![7; 3 << 20])));
    // A producer's first request can be as large as any.
    client.call(signed_by_ann(send.clone())).ok();
    client.call(Command::route("t")).assert_refused(NO_PERMISSION, &["not signed"]);
    let wrong = [
        signed_by_ann(send).with_body("other"),
        signed_by_ann(Command::route("u")).with("topic", "t"),
        signed_by_ann(Command::route("t")).with("Signature", "?"),
        signed_by_ann(Command::route("t")).without("Signature"),
        Command::route("t").signed("ann", &secret_of("bob")),
        Command::route("t").signed("absent", "-"),
        Command::route("t").signed("admin", ""),
    ];
    let remarks: BTreeSet<_> =
        wrong.map(|it| client.call(it)).map(|it| (it.code, it.remark)).into();
    assert!(remarks.len() == 1 && remarks.first().unwrap().0 == NO_PERMISSION, "{remarks:?}");

    let signature = signed_by_ann(Command::route("tt")).text("Signature").to_owned();
    let fields = format!(r#""AccessKey":"ann","Signature":"{signature}","topic":"t","topic":"t""#);
    client.send_bytes(&frame(
        0,
        format!(r#"{{"code":105,"opaque":-5,"extFields":{{{fields}}}}}"#).as_bytes(),
        b"",
    ));
    client.take(|it| it.opaque == -5).unwrap().assert_refused(NO_PERMISSION, &["signature"]);
}

fn each_client_signs_in_its_own_way(node: &Node) {
    let (mut client, route) = (node.remoting(), || Command::route("t"));
    let of_version =
        |version| signed_by_ann(Command { version, ..route() }).with("_UNIQUE_KEY_QUERY", true);
    let of_go = || Command { language: "GO", ..route() };
    for (request, status) in [
        (signed_by_ann(route().encoded_as(Encoding::Binary)), 0),
        (signed_by_ann(route().with("SecurityToken", "x")), 0),
        (signed_by_ann(route()).with("SecurityToken", "x"), NO_PERMISSION),
        (signed_by_ann(of_go()).with("SecurityToken", "x"), 0),
        (signed_by_ann(route()).with("__ZONE_NAME", "east"), 0),
        (signed_by_ann(route().with("__ZONE_NAME", "east")), 0),
        (of_version(399), 0),
        (of_version(401), NO_PERMISSION),
    ] {
        assert_eq!(client.call(request.clone()).code, status, "{request:?}");
    }
}

fn refusals_that_would_lose_messages_are_withheld(node: &Node) {
    let mut bob = node.remoting().signing_as("bob");
    let back = Command::new(36).with("group", "g").with("offset", 0).with("delayLevel", 0);
    let _ = bob.begin(Command { language: "GO", ..back });
    let _ = bob.begin(Command { version: 409, ..Command::about(14, "g", "t", 0) });
    bob.call(Command::about(14, "g", "t", 0)).assert_refused(NO_PERMISSION, &[r#"group "g""#]);
    assert_eq!(bob.drain(), []);
}

fn the_node_sends_clients_only_what_they_may_have(node: &Node, admin: &Http) {
    let [mut ann, mut bob, mut tool] =
        ["ann", "bob", "ann"].map(|it| node.remoting().signing_as(it));
    bob.call(Command::producer_heartbeat("bob", "producers")).ok();
    for _ in 0..8 {
        ann.send("t", 0, &half("paid").with("CHECK_IMMUNITY_TIME_IN_SECONDS", 0));
    }
    (0..8).for_each(|_| assert_eq!(ann.request(39).texts(), ["paid"]));
    let reply = Command::send(REPLIES, 0, &Message::new("r").with("REPLY_TO_CLIENT", "bob"));
    ann.call(Command { code: 325, ..reply }).assert_refused(1, &["receiving client", REPLIES]);
    assert_eq!(bob.drain(), []);

    // One group that it may not join does not keep a client out of its others.
    let mut beat = Command::consumer_heartbeat("bob", "g", &[]).json();
    let mut own = beat["consumerDataSet"][0].clone();
    own["groupName"] = "bobs".into();
    beat["consumerDataSet"].as_array_mut().unwrap().push(own);
    bob.call(Command::new(34).with_json(beat)).assert_refused(NO_PERMISSION, &[r#"group "g""#]);
    bob.call(Command::new(38).with("consumerGroup", "bobs")).ok();
    tool.call(Command::new(38).with("consumerGroup", "g")).assert_refused(1, &["no consumer"]);

    admin.permit_only("bob", &["read group g"]);
    let asking = tool.begin(Command::new(307).with("consumerGroup", "g").with("clientId", "bob"));
    let question = bob.request(307);
    assert_eq!(question.fields.keys().collect::<Vec<_>>(), ["clientId", "consumerGroup"]);
    bob.answer(&question, Command::new(0));
    tool.receive(asking).ok();

    admin.add_user("former", &[]);
    let mut former = node.remoting().signing_as("former");
    former.call(Command::producer_heartbeat("former", "others")).ok();
    admin.call("DELETE users/former", json!(null)).ok();
    let question = Command::new(307).with("consumerGroup", "g").with("clientId", "former");
    tool.call(question).assert_refused(NO_PERMISSION, &["receiving client"]);
}

fn changes_count_on_open_connections(node: &Node, admin: &Http) {
    let mut ann = node.remoting().signing_as("ann");
    let waiting = ann.begin(Command::pull("g", "t", 1, 0).held(PATIENCE));
    ann.call(Command::route("t")).ok();
    admin.permit_only("ann", &["write topic t", "read group g"]);
    ann.send("t", 1, &Message::new("no longer hers to read"));
    ann.receive(waiting).assert_refused(NO_PERMISSION, &["read on the topic"]);

    admin.call("PATCH users/ann", json!({ "password": "new" })).ok();
    ann.call(Command::route("t")).ok();
    admin.call("PATCH users/ann", json!({ "rocketmq_secret": "new" })).ok();
    ann.call(Command::route("t")).assert_refused(NO_PERMISSION, &["signature"]);
    let mut ann = ann.signing("ann", "new");
    ann.call(Command::route("t")).ok();
    admin.call("DELETE users/ann", json!(null)).ok();
    ann.call(Command::route("t")).assert_refused(NO_PERMISSION, &["signature"]);
}

#[test]
fn strangers_get_little_and_a_certificate_needs_no_signature() {
    let authority = Authority::new("test CA");
    let options = Node::options().closed().set("shards", 1).tls(&authority.server());
    let options =
        options.set("tls.client.ca", authority.path().display()).set("tls.client.auth", "optional");
    let options = options.set("rocketmq.max.message.bytes", "64KiB").set("http.tls", "off");
    let node = options.set("connections.max.login.ms", "2s").start();
    node.api().as_user("admin").permit_only("device", &["write topic t", "create topic t"]);
    let tunnels =
        [None, Some(&authority.client("device"))].map(|own| authority.tunnel(node.rocketmq(), own));
    let mut certified = Remoting::connect(tunnels[1].address());
    certified.send("t", 0, &Message::new("m"));

    let [mut idle, mut slow, mut large] = [(); 3].map(|()| Remoting::connect(tunnels[0].address()));
    slow.send_bytes(&frame(0, b"{}", &[0; 60_000])[..20_000]);
    large.send_bytes(&frame(0, b"{}", &[0; 1 << 20])[..20_000]);
    [&mut large, &mut idle, &mut slow].into_iter().for_each(Remoting::assert_hung_up);
    node.wait_for_log("too large before a login");
    certified.call(Command::route("u")).assert_refused(NO_PERMISSION, &["describe on the topic"]);
}
