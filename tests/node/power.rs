//! Power cuts on a real ext4. They need root, so `scripts/power-cut` runs them.

use std::fs::{self, File};
use std::io::Write;

use crate::support::mount::Image;
use crate::support::node::Options;
use crate::support::{Ledger, Node, note, seeded};

fn cuts() -> u64 {
    std::env::var("POWER_CUTS").map_or(10, |cuts| cuts.parse().expect("POWER_CUTS"))
}

/// Stops the node first, so that it answers nobody once the disk is gone.
fn cut_power(node: &mut Node, image: &Image) {
    node.pause();
    // A failed cut must not leave the clients waiting for a stopped node.
    let cut = std::panic::catch_unwind(|| image.cut_power());
    node.kill();
    cut.unwrap();
}

/// Returns how many acknowledged records were lost.
fn cut_under_load(options: Options) -> i64 {
    let mut random = seeded();
    let image = Image::new((256 + 128 * cuts()) << 20);
    let options = options.flag("--data-dir", image.path().join("data").display());
    let mut node = options.set("log.segment.bytes", "2MiB").start();
    let (mut ledger, mut lost) = (Ledger::new(&node, 8), 0);
    for _ in 0..cuts() {
        let topic = node.client().new_topic(1);
        ledger.load_until(&mut node, random.usize(100..5000), |node| cut_power(node, &image));
        image.restore_power();
        node.start_again();
        lost += ledger.audit(&node);
        assert_eq!(node.client().describe(&topic).topic_id, topic.id, "a new topic is lost");
    }
    let kept = ledger.assert_whole(&node);
    node.terminate();
    node.log_tool(&["verify"]).succeeded();
    assert!(!node.log().contains("ERROR"), "a power cut was taken for damage");
    note("RESULT", &format!("{} cuts, {kept} records kept, {lost} acknowledged lost", cuts()));
    lost
}

#[test]
#[ignore = "needs root: scripts/power-cut"]
fn cuts_lose_nothing_that_was_acknowledged() {
    assert_eq!(cut_under_load(Node::options()), 0);
}

/// That acknowledged records do go shows that the method can see a missing sync.
#[test]
#[ignore = "needs root: scripts/power-cut"]
fn cuts_with_flush_async_lose_acknowledged_records_but_none_that_was_read() {
    let options = Node::options().set("flush", "async").set("flush.async.interval.ms", "1s");
    assert!(cut_under_load(options) > 0, "the cuts took nothing, so they prove nothing");
}

#[test]
#[ignore = "needs root: scripts/power-cut"]
fn a_cut_takes_an_unsynced_file_and_leaves_a_synced_one() {
    let image = Image::new(64 << 20);
    let (synced, unsynced) = (image.path().join("synced"), image.path().join("unsynced"));
    let mut file = File::create(&synced).unwrap();
    file.write_all(b"kept").and_then(|()| file.sync_all()).unwrap();
    drop(file);
    fs::write(&unsynced, "lost").unwrap();
    image.cut_power();
    image.restore_power();
    assert_eq!(fs::read(synced).unwrap(), b"kept");
    assert_eq!(fs::read(unsynced).unwrap_or_default(), b"");
}

#[test]
#[ignore = "needs root: scripts/power-cut"]
fn a_full_ext4_refuses_produces_until_there_is_room() {
    crate::full_disk::filled_by_the_node(&Image::new(64 << 20).path());
    crate::full_disk::filled_by_another_file(&Image::new(64 << 20).path());
}
