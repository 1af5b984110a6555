//! Publishers that are held up, by a quota, the disk or memory.

use std::fs;
use std::time::{Duration, Instant};

use ringmq::amqp::wire::{FrameKind, put_frame};

use super::fill;
use crate::support::amqp::{Method, Properties, publication};
use crate::support::mount::MemoryMount;
use crate::support::{Node, wait_for};

#[test]
fn quotas_slow_publishes_and_deliveries() {
    const RATE: usize = 200_000;
    let node = Node::options()
        .set("quota.producer.default", RATE)
        .set("quota.consumer.default", RATE)
        .start();
    let mut client = node.amqp_client();
    client.declare("q", &[]);
    // A second's worth passes at once, and the last message is paid for afterwards.
    let (began, least) = (Instant::now(), Duration::from_millis(250));
    (0..6).for_each(|_| client.publish("", "q", [b'x'; RATE / 4]));
    assert!(client.count("q").0 == 6 && began.elapsed() >= least);
    let began = Instant::now();
    assert!(client.drain("q").len() == 6 && began.elapsed() >= least);
}

#[test]
fn a_full_disk_blocks_publishes_but_not_the_acks_behind_them() {
    let Some(disk) = MemoryMount::new("tmpfs", "size=64m") else { return };
    let options = crate::cleaning::options().flag("--data-dir", disk.path().join("data").display());
    let node = options.set("disk.watermark.percent", 50).start();
    let (mut client, ballast) = (node.amqp_client(), disk.path().join("ballast"));
    fill(&mut client, "q", &[], 2);
    client.prefetch(1);
    client.consume("q", &[]);
    let first = client.receive();
    client.select_confirms();
    fs::write(&ballast, vec![1; 36 << 20]).unwrap();
    node.wait_for_log("is over its watermark");
    client.publish("", "q", "waits");
    assert_eq!(client.receive().method(), Method::Blocked { reason: "low on disk" });
    client.ack(first.tag());
    assert_eq!(client.receive().text(), "1");
    fs::remove_file(ballast).unwrap();
    assert_eq!(client.receive().method(), Method::Unblocked);
    assert_eq!(client.confirms(1..=1), [true]);
}

#[test]
fn a_flood_stays_within_memory_and_a_stalled_message_gives_way() {
    let node = Node::options().flag("--memory", "128MiB").set("shards", 1).start();
    let (mut stalled, mut client) = (node.amqp_client(), node.amqp_client());
    let queues = ["a", "b", "c", "d"];
    for queue in queues {
        client.declare(queue, &[]);
        client.bind(queue, "amq.fanout", "", &[]);
    }
    let large =
        stalled.content(publication("", "a", false), &Properties::default(), &vec![0; 4 << 20]);
    let empty = stalled.content(publication("", "a", false), &Properties::default(), &[]);
    let (start, rest) = large.split_at(empty.len());
    let mut first_part = Vec::new();
    put_frame(&mut first_part, FrameKind::Body, 1, |out| out.push(0));
    stalled.send_bytes(&[start, &first_part].concat());
    stalled.open_channel(2);
    client.send_bytes(&[start, &rest[..10_000]].concat());
    // It is spared for as long as it is heard from.
    wait_for("the other to wait", || {
        stalled.prefetch(1);
        client.has_input().then_some(())
    });
    assert_eq!(client.receive().method(), Method::Blocked { reason: "low on memory" });
    stalled.assert_hung_up();
    assert_eq!(client.receive().method(), Method::Unblocked);
    client.send_bytes(&rest[10_000..]);
    assert_eq!(client.count("a").0, 1);

    let burst = client
        .content(publication("amq.fanout", "", false), &Properties::default(), &[0; 20_000])
        .repeat(100);
    (0..20).for_each(|_| client.send_bytes(&burst));
    assert_eq!(client.count("d").0, 2000);
    let peak = node.peak_bytes();
    assert!(peak < 128 << 20, "{peak}");
}

#[test]
fn stalled_consumers_with_large_messages_hold_up_no_others() {
    let node = Node::options().flag("--memory", "128MiB").set("shards", 1).start();
    let (mut stalled, mut client) = (node.amqp_client(), node.amqp_client());
    // Its channel's only place is taken, so what comes for its other consumer has to wait.
    fill(&mut stalled, "first", &[], 1);
    stalled.call(Method::Qos { bytes: 0, count: 1, is_global: true });
    stalled.consume("first", &[]);
    let mut tag = stalled.receive().tag();
    stalled.declare("large", &[]);
    (0..3).for_each(|number| stalled.publish("", "large", vec![number; 4 << 20]));
    assert_eq!(stalled.count("large").0, 3);
    stalled.consume("large", &[]);

    client.declare("small", &[]);
    client.consume("small", &[]);
    for text in ["one", "two"] {
        client.publish("", "small", text);
        assert_eq!(client.receive().text(), text);
    }
    wait_for("the large ones to be back", || (client.count("large") == (3, 1)).then_some(()));
    for number in 0..3 {
        stalled.ack(tag);
        let message = stalled.receive();
        assert_eq!((message.text().as_bytes()[0], message.is_redelivered()), (number, false));
        tag = message.tag();
    }
}

#[test]
fn channels_are_refused_when_their_memory_is_used_up() {
    let node = Node::options().flag("--memory", "64MiB").set("shards", 1).start();
    let (mut first, mut second) = (node.amqp_client(), node.amqp_client());
    (2..=2047).for_each(|channel| first.open_channel(channel));
    let refusal = (2..=2047).find_map(|channel| {
        second.channel = channel;
        second.try_call(Method::ChannelOpen).unwrap().closing()
    });
    assert_eq!(
        refusal,
        Some((506, "RESOURCE_ERROR - --memory allows no more channels".to_owned()))
    );
    first.close();
    node.amqp_client().close();
}

#[test]
fn a_stream_waits_for_acks_when_their_memory_is_short() {
    const MESSAGES: usize = 12_000;
    let node = Node::options().flag("--memory", "64MiB").set("shards", 1).start();
    let mut client = node.amqp_client();
    fill(&mut client, "stream", &[("x-queue-type", "stream")], MESSAGES);
    client.prefetch(u16::MAX);
    client.consume("stream", &[("x-stream-offset", "first")]);
    let (mut received, mut quiet_rounds) = (0, 0);
    while quiet_rounds < 50 {
        client.count("stream");
        let more = client.take_events().len();
        received += more;
        quiet_rounds = if more == 0 && received > 0 { quiet_rounds + 1 } else { 0 };
    }
    assert!(received < MESSAGES, "{received}");
    client.send(Method::Ack { tag: 0, multiple: true });
    for number in received..MESSAGES {
        let message = client.receive();
        assert_eq!(message.text(), number.to_string());
        if number % 1000 == 0 {
            client.send(Method::Ack { tag: 0, multiple: true });
        }
    }
}
