//! Delays, timers, recalls and transactions, from RocketMQ's and Kafka's producers.

use std::collections::BTreeSet;

use crate::support::node::Options;
use crate::support::rocketmq::{Command, Message, Remoting};
use crate::support::{
    Batch, Cluster, Codec, Node, Record, Stop, Topic, assert_code, now_ms, wait_for,
};

const COMMIT: i32 = 8;
const ROLLBACK: i32 = 12;
const ILLEGAL_OPERATION: i32 = 604;
const YEAR_MS: i64 = 365 * 24 * 3600 * 1000;

fn hasty(options: Options) -> Options {
    options
        .set("rocketmq.delay.levels", "100ms 300ms")
        .set("rocketmq.transaction.timeout.ms", "1h")
        .set("rocketmq.transaction.check.interval.ms", "100ms")
        .set("holding.topic.num.partitions", 1)
}

fn half(body: &str) -> Message {
    let message = Message { system_flag: 4, ..Message::new(body) };
    message.with("TRAN_MSG", true).with("PGROUP", "producers").with("UNIQ_KEY", body)
}

fn end(physical_offset: i64, decision: i32) -> Command {
    let named = Command::new(37).with("producerGroup", "producers");
    named.with("commitLogOffset", physical_offset).with("commitOrRollback", decision)
}

fn recall(topic: &str, sent: &Command) -> Command {
    Command::new(370).with("topic", topic).with("recallHandle", sent.text("recallHandle"))
}

fn texts(messages: &[Message]) -> Vec<String> {
    messages.iter().map(Message::text).collect()
}

fn with_header(value: &str, name: &'static str, millis: impl ToString) -> Record {
    Record { headers: vec![(name.into(), Some(millis.to_string().into()))], ..Record::new(value) }
}

#[test]
fn held_messages_are_released_once_and_on_time() {
    let mut node = hasty(Node::options()).set("rocketmq.transaction.check.max", 3).start();
    delays_and_timers_fire(&mut node.remoting());
    the_first_decision_stands(&mut node.remoting());
    an_undecided_message_is_checked_and_then_set_aside(&mut node.remoting());
    kafka_records_wait_by_a_header(&node);

    let mut client = node.remoting();
    let open = client.send("paid", 0, &half("across a restart")).physical_offset();
    node.restart(Stop::Kill);
    let mut client = node.remoting();
    client.call(end(open, COMMIT)).ok();
    client.send("late", 0, &Message::new("last").with("DELAY", 1));
    assert_eq!(texts(&client.wait_for_messages("paid", 0, 2)), ["kept", "across a restart"]);
    assert_eq!(client.wait_for_messages("late", 0, 6)[5].text(), "last");
}

fn delays_and_timers_fire(client: &mut Remoting) {
    let distant = Message::new("recalled").with("TIMER_DELAY_MS", YEAR_MS).with("UNIQ_KEY", "K");
    let distant = client.send("late", 0, &distant);
    let shown = client.call(Command::new(33).with("offset", distant.physical_offset())).ok();
    assert_eq!(shown.texts(), ["recalled"]);
    assert_eq!(client.call(recall("late", &distant)).ok().text("msgId"), "K");
    client.send("other", 0, &Message::new("plain"));
    client.call(recall("other", &distant)).assert_refused(ILLEGAL_OPERATION, &["another topic"]);
    let forged = recall("late", &distant).with("recallHandle", "djEgeA==");
    client.call(forged).assert_refused(ILLEGAL_OPERATION, &["invalid"]);
    let illegal = Command::send("late", 0, &Message::new("x").with("TIMER_DELAY_MS", "soon"));
    client.call(illegal).assert_refused(13, &["TIMER_DELAY_MS", "soon"]);

    let soon = Message::new("recalled").with("TIMER_DELAY_MS", 900);
    let soon = client.send("recalls", 0, &soon);
    // On a stalled machine it may be too late.
    let is_recalled = client.call(recall("recalls", &soon)).code == 0;

    let began = now_ms();
    let asked = [
        ("past", "TIMER_DELIVER_MS", 1, 0),
        ("level 1", "DELAY", 1, 100),
        ("millis", "TIMER_DELAY_MS", 200, 200),
        ("beyond the last level", "DELAY", 99, 300),
        ("second", "TIMER_DELAY_SEC", 1, 1000),
    ];
    let send =
        |&(body, name, value, _)| client.send("late", 0, &Message::new(body).with(name, value));
    let sent: Vec<_> = asked.iter().map(send).collect();
    let mut seen = BTreeSet::new();
    while seen.len() < asked.len() {
        for message in client.wait_for_messages("late", 0, seen.len() + 1).split_off(seen.len()) {
            let (body, .., least) = asked.iter().find(|it| it.0 == message.text()).unwrap();
            assert!(now_ms().min(message.store_time) >= began + least, "{body} is early");
            assert_eq!(message.property("DELAY"), None);
            assert!(seen.insert(body), "{body} came twice");
        }
    }
    client.call(recall("late", &sent[2])).assert_refused(ILLEGAL_OPERATION, &["already due"]);
    client.send("recalls", 0, &Message::new("after").with("DELAY", 1));
    let first = client.wait_for_messages("recalls", 0, 1).remove(0).text();
    assert_eq!(first, if is_recalled { "after" } else { "recalled" });
}

fn the_first_decision_stands(client: &mut Remoting) {
    let [dropped, kept] =
        ["dropped", "kept"].map(|it| client.send("paid", 0, &half(it)).physical_offset());
    client.call(end(kept, 0)).ok();
    let stranger = end(kept, COMMIT).with("producerGroup", "others");
    client.call(stranger).assert_refused(1, &["another producer group"]);
    assert_eq!(client.messages("paid", 0), []);
    client.call(end(dropped, ROLLBACK)).ok();
    client.call(end(dropped, COMMIT)).assert_refused(ILLEGAL_OPERATION, &["first decision"]);
    client.call(end(kept, COMMIT)).ok();
    client.call(end(kept, COMMIT)).assert_refused(ILLEGAL_OPERATION, &["first decision"]);
    let read = client.wait_for_messages("paid", 0, 1);
    assert_eq!(texts(&read), ["kept"]);
    assert_eq!((read[0].system_flag & 12, read[0].property("TRAN_MSG")), (COMMIT, None));
}

fn an_undecided_message_is_checked_and_then_set_aside(client: &mut Remoting) {
    client.call(Command::producer_heartbeat("checked", "producers")).ok();
    let message = half("undecided").with("CHECK_IMMUNITY_TIME_IN_SECONDS", 0);
    let sent = client.send("paid", 1, &message);
    let check = client.request(39);
    assert_eq!(check.field::<i64>("commitLogOffset"), sent.physical_offset());
    assert_eq!(check.text("transactionId"), "undecided");
    let shown = check.messages().remove(0);
    assert_eq!((&shown.topic[..], shown.queue, &shown.text()[..]), ("paid", 1, "undecided"));
    let aside = client.wait_for_messages("TRANS_CHECK_MAX_TIME_TOPIC", 0, 1).remove(0);
    assert_eq!((&aside.text()[..], aside.property("REAL_TOPIC")), ("undecided", Some("paid")));
    assert_eq!(client.messages("paid", 1), []);
}

fn kafka_records_wait_by_a_header(node: &Node) {
    let mut client = node.client();
    let (topic, producer, began) = (client.new_topic(1), client.new_producer_id(), now_ms());
    let mixed = Batch::new(vec![
        with_header("relative", "ringmq.delay.ms", 150),
        Record::new("plain"),
        with_header("distant", "ringmq.deliver.at", began + YEAR_MS),
    ]);
    let mixed = mixed.compressed(Codec::Gzip).sent_by(producer, 0, 0);
    assert_eq!(client.produce(&topic, 0, &mixed), 0);
    assert_eq!(client.produce(&topic, 0, &mixed), 0, "a retry was not recognised");
    let gap =
        Batch::new(vec![with_header("refused", "ringmq.delay.ms", 0)]).sent_by(producer, 0, 9);
    assert_code!(client.try_produce(&topic, 0, gap.encode()).error_code, OutOfOrderSequenceNumber);
    let bad = Batch::new(vec![with_header("refused", "ringmq.delay.ms", "soon")]);
    assert_code!(client.try_produce(&topic, 0, bad.encode()).error_code, InvalidRecord);
    let reserved = Batch::of(["refused"]).sent_by(i64::MAX, 0, 0);
    assert_code!(client.try_produce(&topic, 0, reserved.encode()).error_code, InvalidRecord);
    let doomed = client.new_topic(1);
    client.produce(&doomed, 0, &Batch::new(vec![with_header("doomed", "ringmq.delay.ms", 150)]));
    client.delete(&doomed);
    let last = Batch::new(vec![with_header("last", "ringmq.delay.ms", 200)]);
    client.produce(&topic, 0, &last.sent_by(producer, 0, 3));

    let read = wait_for("the delayed records", || {
        Some(client.remaining(&topic, 0)).filter(|read| read.len() >= 3)
    });
    let values: Vec<_> = read.iter().map(|(_, record)| record.text()).collect();
    assert_eq!(values, ["plain", "relative", "last"]);
    assert_eq!((read[0].0, &read[1].1.headers), (1, &vec![]));
    assert!(read[1].1.timestamp >= began + 150);
    assert_eq!(node.remoting().texts(&topic.name, 0), values);
}

#[test]
fn killing_the_holder_loses_nothing_and_repeats_nothing() {
    const TIMERS: i64 = 600;
    let options = hasty(Cluster::options()).set("rocketmq.transaction.check.max", 1000);
    let mut cluster = Cluster::stopped(3, options).started();
    let topic = cluster.new_topic_on(&[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]], &[]);
    let (name, held) = (&topic.name[..], Topic::named("__held_messages"));
    let open = cluster[1].remoting().send(name, 0, &half("committed")).physical_offset();
    cluster.settle();
    let victim = cluster.leader(&held, 0);
    let mut client = cluster[cluster.others(victim)[0]].remoting();
    let dropped = client.send(name, 0, &half("dropped")).physical_offset();
    client.call(end(dropped, ROLLBACK)).ok();
    let asked = half("checked").with("CHECK_IMMUNITY_TIME_IN_SECONDS", 1);
    client.send(name, 0, &asked);

    // More than may queue for a destination, which is then out of reach.
    let lonely = cluster.new_topic_on(&[&[victim]], &[]);
    let stranded: Vec<_> = (0..3000).map(|number| number.to_string()).collect();
    let stranded_due = now_ms() + 1000;
    let delayed = stranded.iter().map(|it| with_header(it, "ringmq.deliver.at", stranded_due));
    cluster.produce(&lonely, 0, &Batch::new(delayed.collect()));

    let first_due = now_ms() + 300;
    let timer = |number: i64| {
        let message =
            Message::new(number.to_string()).with("TIMER_DELIVER_MS", first_due + 2 * number);
        client.begin(Command::send(name, (number % 3) as i32, &message))
    };
    let sends: Vec<_> = (0..TIMERS).map(timer).collect();
    sends.into_iter().for_each(|pending| drop(client.receive(pending).ok()));
    client.wait_for_messages(name, 1, 5);
    cluster.stop(victim, Stop::Kill);

    // A request that was on its way to the dead node has an unknown outcome.
    let mut decider = cluster[cluster.others(victim)[1]].remoting();
    let mut decide = |request: Command| {
        let has_ended = |code| matches!(code, 0 | ILLEGAL_OPERATION);
        wait_for("a decision", || {
            Some(decider.call(request.clone()).code).filter(|it| has_ended(*it))
        })
    };
    decide(end(open, COMMIT));
    assert_eq!(decide(end(dropped, COMMIT)), ILLEGAL_OPERATION);
    decide(end(client.request(39).field("commitLogOffset"), COMMIT));

    // Messages that are put off lose their order, but these are too few for that.
    let mut seen = BTreeSet::new();
    for queue in 0..3 {
        let last =
            Message::new("last").with("TIMER_DELIVER_MS", now_ms().max(first_due + 2 * TIMERS));
        client.send(name, queue, &last);
    }
    for queue in 0..3 {
        let mut read = wait_for("the last message", || {
            Some(client.messages(name, queue)).filter(|it| texts(it).contains(&"last".into()))
        });
        assert_eq!(read.pop().unwrap().text(), "last");
        for message in read {
            let due = message.property("TIMER_DELIVER_MS").map_or(0, |it| it.parse().unwrap());
            assert!(message.store_time >= due, "{} is early", message.text());
            assert!(seen.insert(message.text()), "{} came twice", message.text());
        }
    }
    let wanted = (0..TIMERS).map(|it| it.to_string()).chain(["committed".into(), "checked".into()]);
    assert_eq!(seen, wanted.collect());

    cluster.start_nodes(&[victim]);
    let mut reader = cluster.at_leader(&lonely, 0);
    let read = wait_for("the stranded records", || {
        Some(reader.remaining(&lonely, 0)).filter(|read| read.len() >= stranded.len())
    });
    let values: BTreeSet<_> = read.iter().map(|(_, record)| record.text()).collect();
    assert_eq!((read.len(), values), (stranded.len(), stranded.into_iter().collect()));
}

#[test]
fn a_holding_partition_that_is_started_empty_delivers_all_that_comes_after() {
    let options = hasty(Cluster::options()).set("default.replication.factor", 1);
    let mut cluster = Cluster::stopped(3, options).started();
    cluster[1].remoting().send("first", 0, &Message::new("creates the topic").with("DELAY", 1));
    cluster.settle();
    let holder = cluster.leader(&Topic::named("__held_messages"), 0);
    let other = cluster.others(holder)[0];
    let topic = cluster.new_topic_on(&[&[other]], &[]);
    let mut client = cluster[other].remoting();
    let mut deliver = |body: &str, count: usize| {
        let send = Command::send(&topic.name, 0, &Message::new(body).with("DELAY", 1));
        wait_for("the message to be held", || (client.call(send.clone()).code == 0).then_some(()));
        texts(&client.wait_for_messages(&topic.name, 0, count))
    };
    deliver("before", 1);

    cluster.stop(holder, Stop::Kill);
    cluster[holder].wipe();
    cluster.start_nodes(&[holder]);
    wait_for("the partition to be started empty", || {
        let outcome = cluster[other].command("cluster recover --yes --start-empty --json");
        (outcome.success && outcome.json().to_string().contains("__held_messages")).then_some(())
    });
    assert_eq!(deliver("after", 2), ["before", "after"]);
}
