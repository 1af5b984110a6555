//! What one request can make the node decode, hold or take over.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use bytes::Bytes;

use crate::support::groups::Member;
use crate::support::rocketmq::{Command, Message};
use crate::support::{Batch, Codec, Node, PATIENCE, Record, Topic, wait_for};

const MIB: usize = 1 << 20;

#[test]
fn small_requests_stay_small() {
    let node = Node::options().set("shards", 1).start();
    headers_beyond_the_cap_are_not_decoded(&node);
    a_heartbeat_grows_no_tree(&node);
    one_message_is_read_without_its_batch(&node);
    a_waiting_pull_pays_for_its_filter(&node);
    a_restarting_kafka_group_keeps_its_offsets(&node);
    malformed_requests_do_not_fill_the_log(&node);
}

fn with_blank_headers(count: usize) -> Record {
    Record { headers: vec![(Bytes::new(), None); count], ..Record::new("v") }
}

#[track_caller]
fn assert_cheap(node: &Node, work: impl FnOnce()) {
    let before = node.peak_bytes();
    work();
    // The kernel's count is approximate, and may even fall.
    let growth = node.peak_bytes().saturating_sub(before);
    assert!(growth < 40 * MIB, "the peak rose by {} MiB", growth / MIB);
}

fn headers_beyond_the_cap_are_not_decoded(node: &Node) {
    let (mut kafka, mut client) = (node.client(), node.remoting());
    let topic = kafka.new_topic(1);
    let ending_with = |blanks, name: &'static str, value: &'static str| {
        let mut record = with_blank_headers(blanks);
        record.headers.push((name.into(), Some(value.into())));
        record
    };
    let records = [16_383, 16_384].map(|blanks| ending_with(blanks, "TAGS", "last"));
    kafka.produce(&topic, 0, &Batch::new(records.into()));
    let tagged = client.call(Command::pull("g", &topic.name, 0, 0).filtered("TAG", "last")).ok();
    let offsets: Vec<_> = tagged.messages().iter().map(|message| message.offset).collect();
    assert_eq!((offsets, tagged.field("nextBeginOffset")), (vec![0], 2));

    let padded = Command::route("t").with("padding", "x".repeat(128 << 10));
    assert_eq!(client.try_call(padded), None);
    node.wait_for_log("more than 131072 bytes");
}

fn a_heartbeat_grows_no_tree(node: &Node) {
    let tree = format!("[{}0]", r#"{"":0},"#.repeat(MIB / 7));
    let plain = Command::consumer_heartbeat("c", "g", &[("t", "*")]).json().to_string();
    for (usual, field) in
        [(r#""subVersion":1"#, "subVersion"), (r#""messageModel":"CLUSTERING""#, "messageModel")]
    {
        assert!(plain.contains(usual));
        let body = plain.replace(usual, &format!(r#""{field}":{tree}"#));
        assert_cheap(node, || drop(node.remoting().call(Command::new(34).with_body(body)).ok()));
    }
}

fn one_message_is_read_without_its_batch(node: &Node) {
    let mut client = node.remoting();
    let first = client.send("wide", 0, &Message::new("first")).physical_offset();
    let batch = Batch::new(vec![with_blank_headers(4000); 400]).compressed(Codec::Zstd);
    node.client().produce(&Topic::named("wide"), 0, &batch);
    assert_cheap(node, || {
        let found = client.call(Command::new(33).with("offset", first + 1)).ok();
        assert_eq!(found.messages()[0].offset, 1);
    });
}

/// So few pulls would all wait their full time, if each paid only for itself.
fn a_waiting_pull_pays_for_its_filter(node: &Node) {
    let mut client = node.remoting();
    client.call(Command::update_topic("quiet", 1)).ok();
    let began = Instant::now();
    for number in 0..40 {
        let tag = format!("{number}{}", "x".repeat(30_000));
        let _ =
            client.begin(Command::pull("g", "quiet", 0, 0).filtered("TAG", &tag).held(PATIENCE));
    }
    assert_eq!(client.take(|_| true).unwrap().code, 19);
    assert!(began.elapsed() < PATIENCE / 2);
}

fn a_restarting_kafka_group_keeps_its_offsets(node: &Node) {
    let (mut kafka, mut client) = (node.client(), node.remoting());
    let (topic, group) = (kafka.new_topic(1), kafka.new_group());
    let mut member = Member::new(node.kafka(), &group, &topic).alone();
    assert_eq!((member.commit(&topic, 7), member.leave(3)), (0, 0));
    kafka.wait_for_group(&group, "Empty", 0);

    client.call(Command::consumer_heartbeat("c", &group, &[(&topic.name, "*")])).ok();
    node.wait_for_log("both Kafka's and RocketMQ's consumers");
    let commit = client.call(Command::about(15, &group, &topic.name, 0).with("commitOffset", 0));
    assert_ne!(commit.code, 0, "{commit:?}");
    assert_eq!(kafka.committed(&group, &topic), 7);
}

fn malformed_requests_do_not_fill_the_log(node: &Node) {
    let header = format!(r#"{{"code":"{}"}}"#, "x".repeat(4000));
    let lengths = [4 + header.len() as u32, header.len() as u32].map(u32::to_be_bytes);
    let frame = [lengths.as_flattened(), header.as_bytes()].concat();
    let log = wait_for("a gap in the log", || {
        for _ in 0..400 {
            let mut stream = TcpStream::connect(node.rocketmq()).unwrap();
            stream.write_all(&frame).unwrap();
            assert_eq!(stream.read(&mut [0]).unwrap_or(0), 0);
        }
        Some(node.log()).filter(|log| log.contains("too many closed connections"))
    });
    assert!(log.contains("not the JSON of a command"));
    assert!(!log.contains(&"x".repeat(1000)));
}
