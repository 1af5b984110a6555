//! A disk without room: produces are refused, and reads and restarts go on.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use crate::support::mount::MemoryMount;
use crate::support::node::Options;
use crate::support::{Batch, Client, Node, Stop, Topic, assert_code, assert_says, wait_for};

const PARTITIONS: i32 = 4;
const SMALL_DISK: &str = "size=48m";

/// Without a watermark, so that the disk really fills.
fn options(disk: &Path) -> Options {
    Node::options()
        .flag("--data-dir", disk.join("data").display())
        .set("log.segment.bytes", "1MiB")
        .set("disk.watermark.percent", 100)
}

/// Writes until the file has `bytes` or the disk is full.
fn write_ballast(path: &Path, bytes: usize) {
    let mut file = File::create(path).unwrap();
    let written = (0..bytes / 4096).try_for_each(|_| file.write_all(&[1; 4096]));
    if let Err(error) = written.and(file.sync_all()) {
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    }
}

/// A topic, and the values that each of its partitions acknowledged.
struct Written {
    topic: Topic,
    values: Vec<Vec<String>>,
}

impl Written {
    fn new(node: &Node) -> Self {
        let topic = node.client().new_topic(PARTITIONS);
        Self { topic, values: vec![Vec::new(); PARTITIONS as usize] }
    }

    fn try_append(&mut self, client: &mut Client, partition: i32) -> bool {
        let values = &mut self.values[partition as usize];
        let value = format!("{partition}:{};", values.len()).repeat(10_000);
        let result = client.try_produce(&self.topic, partition, Batch::of([&value]).encode());
        if result.error_code != 0 {
            assert_code!(result.error_code, KafkaStorageError);
            return false;
        }
        assert_eq!(result.base_offset, values.len() as i64);
        values.push(value);
        true
    }

    fn append_until_refused(&mut self, node: &Node) {
        let mut client = node.client();
        while (0..PARTITIONS).filter(|&at| self.try_append(&mut client, at)).count() > 0 {}
    }

    fn assert_readable(&self, node: &Node) {
        for (partition, values) in (0..).zip(&self.values) {
            let stored = node.client().values(&self.topic, partition);
            assert!(stored == *values, "{} records of {}", stored.len(), values.len());
        }
    }

    fn outlasts_the_shortage(mut self, mut node: Node, ballast: &Path) {
        self.append_until_refused(&node);
        assert_says(&node.log(), &["produces will be refused until there is room"]);
        self.assert_readable(&node);
        for stop in [Stop::Kill, Stop::Terminate] {
            node.restart(stop);
            self.assert_readable(&node);
            self.append_until_refused(&node);
        }
        fs::remove_file(ballast).unwrap();
        let mut client = node.client();
        for partition in 0..PARTITIONS {
            wait_for("room", || self.try_append(&mut client, partition).then_some(()));
        }
        node.restart(Stop::Kill);
        self.assert_readable(&node);
        node.terminate();
        node.log_tool(&["verify"]).succeeded();
    }
}

pub fn filled_by_the_node(disk: &Path) {
    let ballast = disk.join("ballast");
    write_ballast(&ballast, 24 << 20);
    let node = options(disk).start();
    Written::new(&node).outlasts_the_shortage(node, &ballast);
}

pub fn filled_by_another_file(disk: &Path) {
    let node = options(disk).start();
    let mut written = Written::new(&node);
    for partition in 0..PARTITIONS {
        assert!(written.try_append(&mut node.client(), partition));
    }
    let ballast = disk.join("ballast");
    write_ballast(&ballast, usize::MAX);
    written.outlasts_the_shortage(node, &ballast);
}

#[test]
fn a_disk_that_the_node_fills_refuses_produces_until_there_is_room() {
    if let Some(disk) = MemoryMount::new("tmpfs", SMALL_DISK) {
        filled_by_the_node(&disk.path());
    }
}

#[test]
fn a_disk_that_another_file_fills_refuses_produces_until_there_is_room() {
    if let Some(disk) = MemoryMount::new("tmpfs", SMALL_DISK) {
        filled_by_another_file(&disk.path());
    }
}

#[test]
fn a_first_start_without_room_for_a_segment_names_the_cure() {
    let Some(disk) = MemoryMount::new("tmpfs", SMALL_DISK) else { return };
    let mut node = options(&disk.path()).set("log.segment.bytes", "64MiB").stopped();
    assert_says(&node.try_start().unwrap_err().log, &["no room", "log.segment.bytes"]);
    node.reconfigure(|options| options.set("log.segment.bytes", "1MiB"));
    node.start_again();
    node.client().assert_served();
}
