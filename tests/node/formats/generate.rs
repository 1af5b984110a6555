//! Writes the golden directory of the present format version.

use std::fs;
use std::path::Path;
use std::process::Command as Process;

use kafka_protocol::messages::txn_offset_commit_request::*;
use kafka_protocol::messages::{AddOffsetsToTxnRequest, GroupId};
use ringmq::broker::holding::format::{self as holding, Event, LaneId};
use ringmq::cluster::format::{self as metadata, Commands, GroupEdit, GroupKey, Report, TopicId};
use ringmq_log::format::archive::Versioned;
use ringmq_record::{ReplicaId, Sequence};
use serde_json::{Value, json};

use super::{ABORTS, ERAS, LISTINGS, TIMERS, census, golden, sample, timeless, with_extension};
use crate::admin::{elect, election_request, reassign, reassign_request};
use crate::configs::{BROKER, SET, edit_request};
use crate::support::amqp::{Amqp, Greeting, Method, Properties, table};
use crate::support::consumers::Consumer;
use crate::support::groups::{Member, group_id};
use crate::support::http::password_of;
use crate::support::requests::{PRODUCE, only, produced};
use crate::support::rocketmq::{Command, Message, Remoting};
use crate::support::share::{ACCEPT, RELEASE, Sharer};
use crate::support::transactions::{Style, Transactor};
use crate::support::{
    Batch, Cluster, Codec, Node, Record, Stop, Topic, assert_code, now_ms, wait_for,
};

/// No transaction can stay open for years, so those that are open are overdue by the time that
/// anybody reads them. So are the timers in pages. This outlasts the writing.
const SOON_MS: i32 = 90_000;
const YEAR_2200_MS: i64 = 7_258_118_400_000;

#[test]
#[ignore = "writes tests/golden, which is done once for each format version"]
fn generate() {
    assert!(!golden("data.tar.zst").exists(), "a golden directory is never written again");
    let mut node = survive_a_cluster();
    node.reconfigure(|options| options.closed());
    node.restart(Stop::Terminate);
    publish_with_a_user_id(&node);
    node.reconfigure(|options| options.set("auth", "off"));
    node.restart(Stop::Terminate);
    compact(&node);
    node.restart(Stop::Terminate);

    let began = now_ms();
    write_era(&node, ERAS[0]);
    abort_many(&node);
    add_ballast(&node);
    let keys = wait_for("a key file", || with_extension(&node, "keys").pop());
    let written = |path: &Path| fs::metadata(path).and_then(|it| it.modified()).ok();
    let is_listed = || written(&keys.with_file_name("manifest")) >= written(&keys);
    wait_for("the key file to be listed", || is_listed().then_some(()));
    node.reconfigure(|options| options.set("shards", 2));
    node.restart(Stop::Terminate);
    write_era(&node, ERAS[1]);
    let timer = |number: usize| delayed(&number.to_string(), began + i64::from(SOON_MS));
    let (topic, timers) = (create(&node, "timers", &[]), Vec::from_iter((0..TIMERS).map(timer)));
    for timers in timers.chunks(1000) {
        node.client().produce(&topic, 0, &Batch::new(timers.to_vec()));
    }
    let list = |words| (words, node.command(&format!("{words} --json")).json());
    let listings = Value::from_iter(LISTINGS.map(list));
    node.kill();
    assert!(now_ms() < began + i64::from(SOON_MS), "what was to be open has ended");

    fs::write(golden("listings.json"), format!("{listings}\n")).unwrap();
    write_what_only_loss_leaves();
    census::assert_complete(&node);
    let mut tar = Process::new("tar");
    tar.args(["--create", "--file=-", "--sparse", "--hole-detection=raw", "--sort=name"]);
    tar.args(["--owner=0", "--group=0", "--numeric-owner", "--exclude=lock", "."]);
    let archive = tar.current_dir(node.data_dir()).output().unwrap();
    assert!(archive.status.success());
    fs::write(golden("data.tar.zst"), zstd::encode_all(&archive.stdout[..], 19).unwrap()).unwrap();
}

/// A damaged replica's report, and a lane whose destination has lost records.
fn write_what_only_loss_leaves() {
    let unfit = GroupEdit::Report(Report::IsUnfit(ReplicaId(1)));
    let unfit = metadata::Command::EditGroup(GroupKey::Partition(TopicId(1), 0), unfit);
    fs::write(golden("unfit.command"), Commands(vec![unfit]).to_stored()).unwrap();
    let mut event = Vec::new();
    holding::Entry::Event(Event::Renumbered(LaneId(1), Sequence(2))).encode(&mut event);
    fs::write(golden("renumbered.event"), event).unwrap();
}

fn create(node: &Node, name: &str, settings: &[(&str, &str)]) -> Topic {
    node.client().create(&Topic::named(name), 1, settings)
}

fn run(node: &Node, commands: &str) {
    for words in commands.split(';') {
        node.command(words.trim()).text();
    }
}

fn delayed(value: &str, due: i64) -> Record {
    let headers = vec![("ringmq.deliver.at".into(), Some(due.to_string().into()))];
    Record { headers, ..Record::new(value) }
}

/// Keeps the open segment more than half live, so that the cleaner leaves all its entries there.
fn add_ballast(node: &Node) {
    let zeros = Batch::of([vec![0; 256 << 10]]);
    (0..48).for_each(|_| _ = node.client().produce(&Topic::named("ballast"), 0, &zeros));
}

/// The first of three nodes, once it has lost the others. Some kinds of entry need such a past.
fn survive_a_cluster() -> Node {
    let options = timeless(Cluster::options())
        .set("shards", 1)
        .set("log.segment.bytes", "32MiB")
        .set("pretend.versions", "0-1")
        .set("peer.timeout.ms", "5s")
        .set("log.cleaner.sort.enable", false)
        .set("auto.leader.rebalance.enable", false)
        .set("offsets.topic.num.partitions", 1)
        .set("transaction.state.log.num.partitions", 1)
        .set("holding.topic.num.partitions", 1);
    let mut cluster = Cluster::stopped(3, options).started();
    cluster.settle_with_voters();
    run(&cluster[1], "cluster drain 3 --shrink --no-wait; cluster drain 3 --cancel");
    cluster.settle_with_voters();
    let place = |topic: &Topic, nodes: &[i32]| {
        let request = reassign_request(topic, 0, Some(nodes));
        assert_code!(reassign(&mut cluster.client(), 1, &request), None);
        cluster.wait_for_layout("a move", |layout| {
            let partition = &layout[&(topic.name.to_string(), 0)];
            partition.replicas == nodes && partition.is_whole()
        });
    };
    let on = |name, node| {
        let topic = Topic::named(name).creatable(1, &[("key.index", "true")]);
        let topic = cluster.create(topic.with_replication_factor(1));
        place(&topic, &[node]);
        topic
    };
    let (moved, _) = (on("moved", 2), on("ballast", 1));
    let rate = [("follower.replication.throttled.rate", SET, "123456789")];
    cluster.client().call(1, &edit_request(BROKER, "", &rate));
    for value in ["trimmed", "copied"] {
        cluster.produce(&moved, 0, &Batch::of([value]));
    }
    run(&cluster[2], "topic trim moved --before 1");
    place(&moved, &[1, 2, 3]);
    wait_for("the preferred leader", || {
        elect(&mut cluster.client(), 2, &election_request(&moved, 0));
        (cluster.leader(&moved, 0) == 1).then_some(())
    });
    cluster.produce(&moved, 0, &Batch::of(["replicated"]));
    cluster.settle_with_voters();
    add_ballast(&cluster[1]);

    [2, 3].into_iter().for_each(|id| cluster.pause(id));
    let request = moved.produce_request([(0, Batch::of(["carried"]).encode())]).with_acks(1);
    assert_code!(produced(cluster[1].client().call(PRODUCE, &request)).error_code, None);
    cluster.kill_together(&[1, 2, 3]);
    cluster.start_nodes(&[1]);
    wait_for("the batch to be carried on", || with_extension(&cluster[1], "checkpoint").pop());
    run(&cluster[1], "cluster recover  --yes");
    run(&cluster[1], "cluster remove 2 --shrink; cluster remove 3 --shrink");
    let mut node = cluster.take(1);
    add_ballast(&node);
    node.reconfigure(|it| it.unflag("--peers").unset("pretend.versions").set("peer.port", "off"));
    node
}

fn publish_with_a_user_id(node: &Node) {
    let mut client = Amqp::connect_as(node.amqp(), &Greeting::of("admin", &password_of("admin")));
    client.declare("signed", &[]);
    let signed = Properties { user_id: Some(b"admin"), ..Properties::default() };
    client.select_confirms();
    client.publish_with("", "signed", &signed, "pay");
    assert_eq!(client.confirms(1..=1), [true]);
    let zeros = Batch::of([vec![0; 256 << 10]]);
    (0..4).for_each(|_| _ = node.client_of("admin").produce(&Topic::named("ballast"), 0, &zeros));
}

fn compact(node: &Node) {
    let settings = [("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")];
    let (topic, mut client) = (create(node, "compacted", &settings), node.client());
    for (key, value) in [("a", Some("1")), ("b", Some("2")), ("a", Some("3")), ("b", None)] {
        let (key, value) = (Some(key.into()), value.map(Into::into));
        client.produce(&topic, 0, &Batch::new(vec![Record { key, value, ..Record::new("") }]));
    }
    client.alter(&topic, "segment.ms", "100");
    wait_for("compaction", || (client.remaining(&topic, 0).len() == 2).then_some(()));
    client.alter(&topic, "segment.ms", "3600000");
}

fn abort_many(node: &Node) {
    let topic = create(node, "aborts", &[]);
    let mut producer = Transactor::named(node.kafka(), "aborter", Style::Implicit, SOON_MS);
    (0..ABORTS).for_each(|_| producer.transact(&topic, Batch::of(["aborted"]), false));
    producer.transact(&topic, Batch::of(["committed"]), true);
}

fn write_era(node: &Node, era: &str) {
    let topic = write_records(node, era);
    write_groups(node, era, &topic);
    write_transactions(node, era);
    write_rocketmq(&mut node.remoting(), era);
    write_delays(node, era);
    write_topology(node, era);
    write_queues(node.amqp_client(), era);
    write_users(node, era);
}

fn write_records(node: &Node, era: &str) -> Topic {
    let topic = create(node, &format!("records-{era}"), &[("key.index", "true")]);
    let mut client = node.client();
    client.produce(&topic, 0, &Batch::of(["trimmed"]));
    let producer = client.new_producer_id();
    for (sequence, codec) in (0..).step_by(2).zip(Codec::ALL) {
        let batch = Batch::new(sample(codec)).compressed(codec);
        client.produce(&topic, 0, &batch.sent_by(producer, 0, sequence));
    }
    run(node, &format!("topic trim records-{era} --before 1"));
    run(node, &format!("topic alter records-{era} --partitions 2 --set max.message.bytes=4321"));
    topic
}

fn write_groups(node: &Node, era: &str, topic: &Topic) {
    let (mut client, group) = (node.client(), |kind| group_id(&format!("{kind}-{era}")));
    client.new_group();
    let mut member = Member::new(node.kafka(), &group("classic"), topic).alone();
    assert_code!(member.commit(topic, 3), None);
    let mut consumer = Consumer::new(node.kafka(), &group("consumer"), &[topic]);
    consumer.await_owning(&topic.partitions(2));
    assert_code!(consumer.commit(consumer.epoch, topic, 0, 5), None);

    let topic = create(node, &format!("shared-{era}"), &[]);
    let start = client.set_for_group(&group("share"), "share.auto.offset.reset", "earliest");
    assert_code!(start, None);
    client.produce(&topic, 0, &Batch::of(["accepted", "released", "accepted"]));
    let mut sharer = Sharer::new(node.kafka(), &group("share"), &topic).joined();
    assert_eq!(sharer.take(3), [(0, 2, 1)]);
    assert_code!(sharer.acknowledge(&[(0, 2, &[ACCEPT, RELEASE, ACCEPT])]), None);
}

fn write_transactions(node: &Node, era: &str) {
    let (name, group) = (format!("transactions-{era}"), group_id(&format!("transactions-{era}")));
    let topic = create(node, &name, &[]);
    let mut producer = Transactor::named(node.kafka(), &name, Style::Explicit, SOON_MS);
    producer.transact(&topic, Batch::of(["aborted"]), false);
    producer.write(&topic, 0, Batch::of(["committed"]));
    commit_within(&mut producer, &group, &topic, 1);
    assert_code!(producer.end(true), None);
    producer.write(&topic, 0, Batch::of(["open"]));
    commit_within(&mut producer, &group, &topic, 2);
    producer.client.produce(&topic, 0, &Batch::of(["held back"]));
}

fn commit_within(producer: &mut Transactor, group: &GroupId, topic: &Topic, offset: i64) {
    let Transactor { client, identity } = producer;
    let add = AddOffsetsToTxnRequest::default()
        .with_transactional_id(identity.id.clone())
        .with_producer_id(identity.producer)
        .with_producer_epoch(identity.epoch)
        .with_group_id(group.clone());
    assert_code!(client.call(3, &add).error_code, None);
    let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic = TxnOffsetCommitRequestTopic::default().with_name(topic.name.clone());
    let commit = TxnOffsetCommitRequest::default()
        .with_transactional_id(identity.id.clone())
        .with_producer_id(identity.producer)
        .with_producer_epoch(identity.epoch)
        .with_group_id(group.clone())
        .with_topics(vec![topic.with_partitions(vec![partition])]);
    assert_code!(only(only(client.call(3, &commit).topics).partitions).error_code, None);
}

/// What a reader needs to finish the held messages is in the topic's second queue.
fn write_rocketmq(client: &mut Remoting, era: &str) {
    let name = &format!("rocket-{era}");
    client.call(Command::update_topic(name, 3).with("writeQueueNums", 2)).ok();
    let message = Message { flag: 7, ..Message::new("plain") };
    client.send(name, 0, &message.with("TAGS", "paid").with("KEYS", "one two"));
    client.call(Command::new(200).with_json(json!({ "groupName": name, "retryMaxTimes": 5 }))).ok();
    let mode = json!({ "consumerGroup": format!("popper-{era}"), "topic": name, "mode": "POP" });
    client.call(Command::new(401).with_json(mode)).ok();
    assert_eq!(super::read::lock(client, name, "holder"), 1);

    client.call(Command::producer_heartbeat("checked", "producers")).ok();
    let half = |body| {
        let message = Message { system_flag: 4, ..Message::new(body) };
        message.with("TRAN_MSG", true).with("PGROUP", "producers").with("UNIQ_KEY", body)
    };
    for (body, commits) in [("rolled back", false), ("committed", true)] {
        let held = client.send(name, 0, &half(body)).physical_offset();
        client.call(super::read::decision(held, commits)).ok();
    }
    client.wait_for_messages(name, 0, 2);
    let open = client.send(name, 0, &half("open").with("CHECK_IMMUNITY_TIME_IN_SECONDS", 0));
    client.request(39);
    let distant = Message::new("distant").with("TIMER_DELIVER_MS", YEAR_2200_MS);
    let [recalled, kept] = [(); 2].map(|()| client.send(name, 0, &distant));
    client.call(super::read::recall(name, recalled.text("recallHandle"))).ok();
    for note in [&open.physical_offset().to_string()[..], kept.text("recallHandle")] {
        client.send(name, 1, &Message::new(note));
    }
}

fn write_delays(node: &Node, era: &str) {
    let (topic, mut client) = (create(node, &format!("delays-{era}"), &[]), node.client());
    let doomed = create(node, "doomed", &[]);
    client.produce(&doomed, 0, &Batch::new(vec![delayed("dropped", now_ms() + 1000)]));
    client.delete(&doomed);
    let records = vec![delayed("distant", YEAR_2200_MS), delayed("fired", now_ms() + 1500)];
    let producer = client.new_producer_id();
    client.produce(&topic, 0, &Batch::new(records).sent_by(producer, 0, 0));
    wait_for("a delivery", || client.remaining(&topic, 0).pop());
}

fn write_topology(node: &Node, era: &str) {
    let commands = "
        vhost create gone; vhost delete gone; vhost create ERA;
        exchange create gone; exchange delete gone;
        exchange create front-ERA --type topic; exchange create back-ERA --type fanout --internal;
        exchange create match --type headers --vhost ERA;
        queue create routed-ERA; queue create matched --vhost ERA;
        binding create front-ERA back-ERA --to-exchange --key 'orders.*';
        binding create back-ERA routed-ERA;
        binding create front-ERA routed-ERA --key gone; binding delete front-ERA routed-ERA --key gone;
        binding create match matched --vhost ERA --arg void=null --arg bool=true --arg int=1 \
            --arg float=1.5 --arg text=t --arg 'list=[1]';
        policy set gone x max-length=1; policy delete gone;
        policy set short-ERA '^routed-ERA$' max-length=1 --apply-to queues --priority 3;
        queue create gone --topic records-ERA; queue purge gone; queue delete gone";
    run(node, &commands.replace("ERA", era));
}

fn write_queues(mut client: Amqp, era: &str) {
    let [work, dead] = ["work", "dead"].map(|name| format!("{name}-{era}"));
    client.declare(&dead, &[]);
    let letters = [("x-dead-letter-exchange", ""), ("x-dead-letter-routing-key", &dead[..])];
    client.declare(&work, &[letters[0], letters[1], ("x-max-priority", "3")]);
    client.select_confirms();
    let hour = Properties { expiration: Some(b"3600000"), ..Properties::default() };
    client.publish("", &work, "delivered");
    client.publish("", &work, "acked");
    client.publish_with("", &work, &hour, "rejected");
    client.publish("", &work, "ready");
    assert_eq!(client.confirms(1..=4), [true; 4]);
    let [_, acked, rejected] = [(); 3].map(|()| client.get(&work, false).unwrap().tag());
    client.ack(acked);
    client.send(Method::Reject { tag: rejected, requeue: false });
    wait_for("a dead letter", || (client.count(&dead).0 == 1).then_some(()));
    let headers = table(&[("text", "t"), ("number", "5")]);
    let (priority, headers, app_id) = (Some(2), Some(headers.table()), Some(&b"shop"[..]));
    let urgent = Properties { priority, headers, app_id, ..Properties::default() };
    client.publish_with("", &work, &urgent, "urgent");
    assert_eq!(client.confirms(5..=5), [true]);
    client.close();
}

fn write_users(node: &Node, era: &str) {
    node.api().add_user(&format!("ann-{era}"), &[&format!("read topic records-{era}")]);
    node.api().add_user("gone", &["read topic gone"]);
    let commands = "
        acl remove gone; user delete gone;
        user quota ann-ERA --produce 1MiB --fetch 2MiB --connections 9;
        user quota --default --connections 99;
        acl allow bob-ERA write,create,delete,alter,describe --topic 'bob*' --host 192.0.2.1;
        acl deny bob-ERA all --group g --transactional-id t --exchange e --queue q;
        acl allow bob-ERA cluster-action,describe-configs,alter-configs,idempotent-write --cluster;
        acl allow bob-ERA read --vhost ERA";
    run(node, &commands.replace("ERA", era));
}
