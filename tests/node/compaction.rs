//! Compaction keeps the last record of each key, at its offset.

use std::collections::BTreeMap;

use crate::cleaning::{Neighbour, assert_sound, options};
use crate::group_offsets::commit_with;
use crate::support::requests::MAX_TIMESTAMP;
use crate::support::*;

/// A compacted partition, and all that was written to it.
struct Table {
    topic: Topic,
    written: Vec<Record>,
}

fn record(key: impl ToString, value: Option<&str>) -> Record {
    let value = value.map(|value| value.to_owned().into());
    Record { key: Some(key.to_string().into()), value, ..Record::new("") }
}

impl Table {
    /// It is compacted as soon as may be.
    fn new(client: &mut Client, settings: &[(&str, &str)]) -> Self {
        let eager = [
            ("cleanup.policy", "compact"),
            ("segment.ms", "100"),
            ("min.cleanable.dirty.ratio", "0"),
        ];
        let topic = client.create(&Topic::unique(), 1, &[&eager, settings].concat());
        Self { topic, written: Vec::new() }
    }

    fn write(&mut self, client: &mut Client, batch: &Batch) {
        assert_eq!(client.produce(&self.topic, 0, batch), self.written.len() as i64);
        self.written.extend(batch.records.iter().cloned());
    }

    fn at(&self, offsets: impl IntoIterator<Item = i64>) -> Vec<(i64, Record)> {
        offsets.into_iter().map(|at| (at, self.written[at as usize].clone())).collect()
    }

    fn last_of_each_key(&self) -> Vec<(i64, Record)> {
        let last: BTreeMap<_, _> = self.written.iter().map(|record| &record.key).zip(0..).collect();
        let mut offsets: Vec<_> = last.into_values().collect();
        offsets.sort();
        self.at(offsets)
    }

    /// Each read on the way must hold all of `expected`, and nothing that was not written.
    #[track_caller]
    fn wait_until(&self, client: &mut Client, expected: &[(i64, Record)]) {
        wait_for("compaction", || {
            let left = client.remaining(&self.topic, 0);
            assert!(left == self.at(left.iter().map(|(offset, _)| *offset)), "a record changed");
            for (offset, _) in expected {
                assert!(left.binary_search_by_key(offset, |(at, _)| *at).is_ok(), "{offset} went");
            }
            (left.len() == expected.len()).then_some(())
        });
        assert_eq!(client.start_offset(&self.topic, 0), 0);
        assert_eq!(client.end_offset(&self.topic, 0), self.written.len() as i64);
    }
}

#[test]
fn the_last_record_of_each_key_stays_in_every_codec_through_kills() {
    let (mut random, mut node) = (seeded(), options().start());
    let mut table = Table::new(&mut node.client(), &[]);
    let mut neighbour = Neighbour::new(&mut node.client());
    for _ in 0..4 {
        let mut client = node.client();
        for codec in Codec::ALL.repeat(10) {
            let mut any = || {
                let value: String = (0..4096).map(|_| random.alphanumeric()).collect();
                let headers = vec![("header".into(), Some(random.u32(..).to_string().into()))];
                let value = (random.u8(..10) > 0).then_some(value.as_str());
                Record { headers, ..record(random.u8(..200), value) }
            };
            let batch = Batch::new((0..25).map(|_| any()).collect());
            table.write(&mut client, &batch.compressed(codec));
            neighbour.append(&mut client);
        }
        wait_for("the cleaner", || (node.total("cleaner_bytes_written") > 0).then_some(()));
        node.restart(Stop::Kill);
    }
    let expected = table.last_of_each_key();
    table.wait_until(&mut node.client(), &expected);
    wait_for("the directory to shrink", || (node.disk_bytes() < 10 << 20).then_some(()));
    node.restart(Stop::Kill);
    assert!(node.client().remaining(&table.topic, 0) == expected);
    neighbour.assert_whole(&mut node.client());
    assert_sound(node);
}

#[test]
fn a_thinned_batch_keeps_its_codec_and_is_found_by_time() {
    let node = options().start();
    let mut client = node.client();
    let (mut table, began) = (Table::new(&mut client, &[]), now_ms() - 1000);
    for codec in Codec::ALL {
        let keys = ["shared", &codec.name(), "shared"].map(str::to_owned);
        let times = began + table.written.len() as i64..;
        let dated = |(key, timestamp)| Record { timestamp, ..record(key, Some("value")) };
        let batch = Batch::new(keys.into_iter().zip(times).map(dated).collect());
        table.write(&mut client, &batch.compressed(codec));
    }
    let kept = [1, 4, 7, 10, 13, 14];
    table.wait_until(&mut client, &table.at(kept));
    for offset in 0..15 {
        let next = kept.into_iter().find(|&kept| kept >= offset).unwrap();
        let found = client.list_offset(&table.topic, 0, began + offset);
        assert_eq!((found.offset, found.timestamp), (next, began + next));
        let batches = StoredBatch::all_with_gaps_in(&client.fetch(&table.topic, 0, offset));
        let holder = batches.iter().find(|batch| batch.offsets.contains(&next)).unwrap();
        assert_eq!(holder.codec, Codec::ALL[next as usize / 3]);
    }
    assert_eq!(client.list_offset(&table.topic, 0, MAX_TIMESTAMP).offset, 14);
    assert_eq!(client.list_offset(&table.topic, 0, began + 15).offset, -1);
    assert_sound(node);
}

#[test]
fn a_tombstone_stays_for_its_retention_and_a_reader_still_reaches_the_end() {
    let mut node = options().start();
    let mut client = node.client();
    let mut table = Table::new(&mut client, &[("delete.retention.ms", "3600000")]);
    for (key, value) in [("gone", Some("1")), ("kept", Some("2")), ("gone", None)] {
        table.write(&mut client, &Batch::new(vec![record(key, value)]));
    }
    table.wait_until(&mut client, &table.at([1, 2]));
    node.restart(Stop::Kill);
    let mut client = node.client();
    // A later pass leaves it too.
    table.write(&mut client, &Batch::new(vec![record("late", Some("3")), record("late", None)]));
    table.wait_until(&mut client, &table.at([1, 2, 4]));

    client.alter(&table.topic, "delete.retention.ms", "100");
    table.wait_until(&mut client, &table.at([1]));
    node.restart(Stop::Kill);
    assert_eq!(node.client().remaining(&table.topic, 0), table.at([1]));
    table.write(&mut node.client(), &Batch::new(vec![record("gone", Some("back"))]));
    assert_eq!(node.client().remaining(&table.topic, 0), table.at([1, 5]));
    assert_sound(node);
}

#[test]
fn records_within_the_minimum_lag_are_left_alone() {
    let node = options().start();
    let mut client = node.client();
    let mut table = Table::new(&mut client, &[("min.compaction.lag.ms", "3600000")]);
    for age in [7_200_000, 7_200_000, 0, 0] {
        let dated = Record { timestamp: now_ms() - age, ..record("key", Some("value")) };
        table.write(&mut client, &Batch::new(vec![dated]));
    }
    table.wait_until(&mut client, &table.at([1, 2, 3]));
    client.alter(&table.topic, "min.compaction.lag.ms", "0");
    table.wait_until(&mut client, &table.at([3]));
    assert_sound(node);
}

#[test]
fn a_record_without_a_key_is_refused_in_every_codec() {
    let node = options().start();
    let mut client = node.client();
    let table = Table::new(&mut client, &[]);
    for codec in Codec::ALL {
        let batch = Batch::new(vec![record("key", Some("value")), Record::new("keyless")]);
        let result = client.try_produce(&table.topic, 0, batch.compressed(codec).encode());
        assert_code!(result.error_code, InvalidRecord);
    }
    assert_eq!(client.end_offset(&table.topic, 0), 0);
}

#[test]
fn an_idempotent_producer_goes_on_after_all_its_records_are_gone() {
    let mut node = options().start();
    let mut client = node.client();
    let (mut table, producer) = (Table::new(&mut client, &[]), client.new_producer_id());
    let batch = Batch::new(vec![record("key", Some("value"))]);
    let numbered = |sequence| batch.clone().sent_by(producer, 0, sequence);
    for batch in [numbered(0), numbered(1), batch.clone()] {
        table.write(&mut client, &batch);
    }
    table.wait_until(&mut client, &table.at([2]));
    node.restart(Stop::Kill);
    let mut client = node.client();
    assert_eq!(client.produce(&table.topic, 0, &numbered(1)), 1, "a retry is recognised");
    let skipping = client.try_produce(&table.topic, 0, numbered(3).encode());
    assert_code!(skipping.error_code, OutOfOrderSequenceNumber);
    table.write(&mut client, &numbered(2));
    table.wait_until(&mut client, &table.at([3]));
    assert_sound(node);
}

#[test]
fn committed_offsets_are_compacted_and_survive_a_kill() {
    const COMMITS: i64 = 600;
    let mut node = options()
        .set("offsets.topic.num.partitions", 1)
        .set("offset.metadata.max.bytes", 32_000)
        .start();
    let mut client = node.client();
    let (topic, metadata) = (client.new_topic(1), "x".repeat(32_000));
    let [quiet, deleted, busy] = [(); 3].map(|()| client.new_group());
    for group in [&quiet, &deleted] {
        assert_code!(client.commit(group, &topic, 7), None);
    }
    assert_code!(client.delete_group(2, &deleted), None);
    for offset in 1..=COMMITS {
        assert_code!(commit_with(&mut client, &busy, &topic, offset, &metadata), None);
    }
    let offsets = Topic::named("__consumer_offsets");
    assert!(client.end_offset(&offsets, 0) > COMMITS);
    // The open segment holds up to 32 commits.
    wait_for("compaction", || (client.remaining(&offsets, 0).len() < 40).then_some(()));
    wait_for("the directory to shrink", || (node.disk_bytes() < 10 << 20).then_some(()));
    for stop in [Stop::Kill, Stop::Terminate] {
        node.restart(stop);
        let committed = [&quiet, &deleted, &busy].map(|group| {
            wait_for("the offsets to load", || node.client().position(7, group, &topic).ok()).0
        });
        assert_eq!(committed, [7, -1, COMMITS]);
    }
    assert_sound(node);
}
