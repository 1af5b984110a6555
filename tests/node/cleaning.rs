//! Retention and deletion give space back, although partitions share their segments.

use crate::admin::{delete_records, delete_records_request};
use crate::support::node::Options;
use crate::support::{Batch, Client, Node, Record, Stop, Topic, assert_code, now_ms, wait_for};

const PARTITIONS: i32 = 2;
/// In each partition, of one record each.
const BATCHES: i64 = 120;
const BATCH_BYTES: usize = 100 << 10;
const HOUR_MS: i64 = 3_600_000;
/// The open and spare segments, with the neighbour and the little else that is left.
const CLEANED_BYTES: u64 = 10 << 20;

pub fn options() -> Options {
    Node::options()
        .set("shards", 2)
        .set("log.segment.bytes", "1MiB")
        .set("log.retention.check.interval.ms", 50)
}

/// Stops the node, and checks all of its files.
pub fn assert_sound(mut node: Node) {
    node.terminate();
    node.log_tool(&["verify"]).succeeded();
    assert!(!node.log().contains("the cleaner will try again"));
}

/// A topic that is kept for ever, in the same segments as those that are cleaned.
pub struct Neighbour {
    topic: Topic,
    records: Vec<Vec<Record>>,
}

impl Neighbour {
    pub fn new(client: &mut Client) -> Self {
        let topic = client.create(&Topic::unique(), PARTITIONS, &[("retention.ms", "-1")]);
        Self { topic, records: vec![Vec::new(); PARTITIONS as usize] }
    }

    pub fn append(&mut self, client: &mut Client) {
        for (partition, records) in (0..).zip(&mut self.records) {
            let value = format!("{partition}:{}", records.len());
            let record = Record { timestamp: now_ms() - 24 * HOUR_MS, ..Record::new(value) };
            client.produce(&self.topic, partition, &Batch::new(vec![record.clone()]));
            records.push(record);
        }
    }

    pub fn assert_whole(&self, client: &mut Client) {
        for (partition, records) in (0..).zip(&self.records) {
            assert_eq!(client.records(&self.topic, partition), *records);
        }
    }
}

/// A node with a large topic beside a [`Neighbour`].
struct Filled {
    node: Node,
    topic: Topic,
    neighbour: Neighbour,
}

fn value_at(offset: i64) -> String {
    format!("{offset:8}").repeat(BATCH_BYTES / 8)
}

impl Filled {
    /// The records below the offset `young` are two hours old.
    fn new(settings: &[(&str, &str)], young: i64) -> Self {
        let node = options().start();
        let mut client = node.client();
        let topic = client.create(&Topic::unique(), PARTITIONS, settings);
        let mut neighbour = Neighbour::new(&mut client);
        for offset in 0..BATCHES {
            let timestamp = now_ms() - if offset < young { 2 * HOUR_MS } else { 0 };
            let batch = Batch::new(vec![Record { timestamp, ..Record::new(value_at(offset)) }]);
            for partition in 0..PARTITIONS {
                assert_eq!(client.produce(&topic, partition, &batch), offset);
            }
            if offset % 4 == 0 {
                neighbour.append(&mut client);
            }
        }
        Self { node, topic, neighbour }
    }

    fn keeping_all() -> Self {
        let filled = Self::new(&[], 0);
        assert!(filled.node.disk_bytes() > 2 * CLEANED_BYTES);
        assert_eq!(filled.node.client().start_offset(&filled.topic, 0), 0);
        assert_eq!(filled.node.total("cleaner_bytes_written"), 0);
        filled
    }

    fn wait_for_space(&self) {
        wait_for("the directory to shrink", || {
            (self.node.disk_bytes() < CLEANED_BYTES).then_some(())
        });
        // Only the neighbour and the last records had to move.
        let written = self.node.counts("cleaner_bytes_written");
        assert!(written.iter().all(|bytes| (1..4 << 20).contains(bytes)), "{written:?}");
        self.neighbour.assert_whole(&mut self.node.client());
    }

    fn assert_starts_at(&self, start: i64) {
        let (mut client, topic) = (self.node.client(), &self.topic);
        for partition in 0..PARTITIONS {
            assert_eq!(client.start_offset(topic, partition), start);
            assert_eq!(client.end_offset(topic, partition), BATCHES);
            for below in [0, start - 1] {
                assert_code!(client.fetch(topic, partition, below).error_code, OffsetOutOfRange);
            }
            let left = client.remaining(topic, partition).into_iter();
            let expected = (start..BATCHES).map(|offset| (offset, value_at(offset)));
            assert!(left.map(|(offset, record)| (offset, record.text())).eq(expected));
            let first = if start < BATCHES { start } else { -1 };
            assert_eq!(client.list_offset(topic, partition, 0).offset, first);
        }
    }

    fn shrinks_to(mut self, start: i64) {
        let mut client = self.node.client();
        for partition in 0..PARTITIONS {
            wait_for("the start to move", || {
                (client.start_offset(&self.topic, partition) >= start).then_some(())
            });
        }
        self.wait_for_space();
        self.assert_starts_at(start);
        // So that the starts cannot be found anew after a restart.
        client.alter(&self.topic, "retention.ms", "-1");
        client.alter(&self.topic, "retention.bytes", "-1");
        for stop in [Stop::Kill, Stop::Terminate] {
            self.node.restart(stop);
            self.assert_starts_at(start);
            self.neighbour.assert_whole(&mut self.node.client());
        }
        assert_eq!(self.node.client().produce(&self.topic, 0, &Batch::of(["next"])), BATCHES);
        assert_sound(self.node);
    }
}

#[test]
fn a_retention_time_removes_what_is_older() {
    Filled::new(&[("retention.ms", &HOUR_MS.to_string())], BATCHES - 3).shrinks_to(BATCHES - 3);
}

#[test]
fn a_shortened_retention_time_can_empty_a_partition() {
    let filled = Filled::keeping_all();
    filled.node.client().alter(&filled.topic, "retention.ms", "1");
    filled.shrinks_to(BATCHES);
}

/// As in Kafka, no less than the limit stays: here, three batches.
fn size_limit() -> String {
    (5 * BATCH_BYTES / 2).to_string()
}

#[test]
fn a_retention_size_removes_what_is_beyond_it() {
    Filled::new(&[("retention.bytes", &size_limit())], 0).shrinks_to(BATCHES - 3);
}

#[test]
fn a_retention_size_applies_to_what_is_already_stored() {
    let mut filled = Filled::keeping_all();
    filled.node.restart(Stop::Kill);
    filled.node.client().alter(&filled.topic, "retention.bytes", &size_limit());
    filled.shrinks_to(BATCHES - 3);
}

#[test]
fn deleted_records_give_their_space_back() {
    let filled = Filled::keeping_all();
    for partition in 0..PARTITIONS {
        let request = delete_records_request(&filled.topic, partition, BATCHES - 2);
        assert_eq!(delete_records(&mut filled.node.client(), 2, &request), (0, BATCHES - 2));
    }
    filled.shrinks_to(BATCHES - 2);
}

#[test]
fn a_deleted_topic_gives_its_space_back_even_if_the_node_is_killed() {
    for is_killed in [false, true] {
        let mut filled = Filled::keeping_all();
        filled.node.client().delete(&filled.topic);
        if is_killed {
            filled.node.restart(Stop::Kill);
        }
        let again = filled.node.client().create(&filled.topic, PARTITIONS, &[]);
        filled.node.client().produce(&again, 0, &Batch::of(["new"]));
        wait_for("the directory to shrink", || {
            (filled.node.disk_bytes() < CLEANED_BYTES).then_some(())
        });
        filled.node.restart(Stop::Kill);
        filled.neighbour.assert_whole(&mut filled.node.client());
        assert_eq!(filled.node.client().values(&again, 0), ["new"]);
        assert_sound(filled.node);
    }
}
