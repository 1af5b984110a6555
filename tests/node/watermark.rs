//! The disk watermark: producers are slowed or refused before the disk is full.

use std::fs;

use crate::cleaning::{Neighbour, assert_sound, options};
use crate::support::mount::MemoryMount;
use crate::support::{Batch, Client, Node, Stop, Topic, assert_code, wait_for};

const DISK_BYTES: u64 = 64 << 20;
const BATCH_BYTES: usize = 100 << 10;
const REFUSING: &str = "is over its watermark";
const LIFTED: &str = "is below its watermark";

fn small_disk() -> Option<MemoryMount> {
    MemoryMount::new("tmpfs", &format!("size={DISK_BYTES}"))
}

/// The watermark is low, because a disk in memory fills much between two looks at it.
fn start_on(disk: &MemoryMount) -> Node {
    let options = options().flag("--data-dir", disk.path().join("data").display());
    options.set("disk.watermark.percent", 50).start()
}

fn is_accepted(client: &mut Client, topic: &Topic) -> bool {
    let code = client.try_produce(topic, 0, Batch::filler(BATCH_BYTES).encode()).error_code;
    if code != 0 {
        assert_code!(code, KafkaStorageError);
    }
    code == 0
}

fn times_said(node: &Node, text: &str) -> usize {
    node.log().matches(text).count()
}

#[test]
fn each_data_directory_has_a_watermark() {
    let Some(disk) = small_disk() else { return };
    let (second, ballast) = (disk.path().join("second"), disk.path().join("ballast"));
    let options =
        options().set("data.extra.dirs", second.display()).set("disk.watermark.percent", 0);
    let node = options.set("disk.watermark.free.bytes", DISK_BYTES / 2).start();
    let mut client = node.client();
    let topic = client.new_topic(2);
    let mut accepted = || {
        let mut code = |at| client.try_produce(&topic, at, Batch::of(["x"]).encode()).error_code;
        [code(0), code(1)].iter().filter(|code| **code == 0).count()
    };
    assert_eq!(accepted(), 2);
    fs::write(&ballast, vec![1; 36 << 20]).unwrap();
    wait_for("the report", || {
        (times_said(&node, &format!("{second:?} {REFUSING}")) == 1).then_some(())
    });
    assert_eq!(accepted(), 1);
    fs::remove_file(ballast).unwrap();
    wait_for("room", || (accepted() == 2).then_some(()));
}

#[test]
fn another_file_raises_the_watermark_and_its_removal_lifts_it() {
    let Some(disk) = small_disk() else { return };
    let node = start_on(&disk);
    let mut client = node.client();
    let (topic, ballast) = (client.new_topic(1), disk.path().join("ballast"));
    assert!(is_accepted(&mut client, &topic));
    fs::write(&ballast, vec![1; 36 << 20]).unwrap();
    wait_for("a refusal", || (!is_accepted(&mut client, &topic)).then_some(()));

    let end = client.end_offset(&topic, 0);
    for _ in 0..20 {
        assert!(!is_accepted(&mut node.client(), &topic));
    }
    assert_eq!(client.records(&topic, 0).len() as i64, end);
    let group = client.new_group();
    assert_code!(client.commit(&group, &topic, end), None);
    assert_eq!(client.committed(&group, &topic), end);
    assert_eq!((times_said(&node, REFUSING), times_said(&node, LIFTED)), (1, 0));

    fs::remove_file(ballast).unwrap();
    wait_for("room", || is_accepted(&mut client, &topic).then_some(()));
    assert_eq!((times_said(&node, REFUSING), times_said(&node, LIFTED)), (1, 1));
    assert_sound(node);
}

#[test]
fn deleting_the_topic_that_filled_the_disk_lifts_the_watermark() {
    let Some(disk) = small_disk() else { return };
    let node = start_on(&disk);
    let mut client = node.client();
    let (large, other) = (client.new_topic(1), client.new_topic(1));
    let mut neighbour = Neighbour::new(&mut client);
    neighbour.append(&mut client);
    while is_accepted(&mut client, &large) {}
    assert!((DISK_BYTES / 3..DISK_BYTES * 7 / 8).contains(&node.disk_bytes()));
    assert!(!is_accepted(&mut client, &other));

    client.delete(&large);
    wait_for("room", || is_accepted(&mut client, &other).then_some(()));
    neighbour.assert_whole(&mut client);
    assert_eq!((times_said(&node, REFUSING), times_said(&node, LIFTED)), (1, 1));
    assert_sound(node);
}

#[test]
fn both_settings_must_be_passed_and_then_hold_from_the_start() {
    let mut node = options().start();
    let topic = node.client().new_topic(1);
    for (percent, free, accepts) in [(0, "0", true), (100, "1024TiB", true), (0, "1024TiB", false)]
    {
        node.reconfigure(|options| {
            options.set("disk.watermark.percent", percent).set("disk.watermark.free.bytes", free)
        });
        node.restart(Stop::Kill);
        assert_eq!(is_accepted(&mut node.client(), &topic), accepts, "{percent}% and {free}");
    }
    assert_eq!(node.client().records(&topic, 0).len(), 2);
    assert_eq!(times_said(&node, REFUSING), 1);
}

#[test]
fn a_flood_with_short_retention_is_slowed_and_never_refused() {
    let Some(disk) = small_disk() else { return };
    let mut node = start_on(&disk);
    let mut client = node.client();
    let flooded = client.create(&Topic::unique(), 2, &[("retention.ms", "3000")]);
    let mut neighbour = Neighbour::new(&mut client);
    // Twice the disk, so this ends only if the producer waited for records to expire.
    for turn in 0..2 * DISK_BYTES / BATCH_BYTES as u64 {
        client.produce(&flooded, turn as i32 % 2, &Batch::filler(BATCH_BYTES));
        if turn % 16 == 0 {
            neighbour.append(&mut client);
        }
    }
    assert_eq!(times_said(&node, REFUSING), 0);
    node.restart(Stop::Kill);
    neighbour.assert_whole(&mut node.client());
    assert_sound(node);
}
