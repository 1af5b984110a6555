//! Publishers that are held up, by a quota, the disk or memory.

use std::fs;
use std::time::{Duration, Instant};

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
    stalled.send_bytes(&large[..large.len() - 100]);
    wait_for("the stalled one to be closed", || {
        client.send_bytes(&large);
        client.count("a");
        stalled.has_input().then_some(())
    });
    stalled.assert_hung_up();
    assert_eq!(client.receive().method(), Method::Blocked { reason: "low on memory" });

    let burst = client
        .content(publication("amq.fanout", "", false), &Properties::default(), &[0; 20_000])
        .repeat(100);
    (0..20).for_each(|_| client.send_bytes(&burst));
    assert_eq!(client.count("d").0, 2000);
    let peak = node.peak_bytes();
    assert!(peak < 128 << 20, "{peak}");
}
