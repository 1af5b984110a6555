//! Damaged files: what the node serves and reports, and what `ringmq log` shows.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::observe::{files_in, log_tool};
use crate::support::requests::{FETCH, fetched};
use crate::support::{
    Batch, Node, Stop, StoredBatch, Topic, assert_code, assert_says, scratch_dir, wait_for,
};

const BLOCK: u64 = 4096;
/// One record each. However many markers lie between, the last few share the third segment.
const BATCHES: i64 = 50;
const VICTIM: i32 = 0;
/// One on another shard, and one whose batches lie between the victim's.
const OTHERS: [i32; 2] = [1, 4];

fn value(partition: i32, offset: i64) -> String {
    format!("{partition}:{offset:02};").repeat(4200)
}

fn values(partition: i32, offsets: Range<i64>) -> Vec<String> {
    offsets.map(|offset| value(partition, offset)).collect()
}

fn stopped_node(stop: Stop) -> (Node, Topic) {
    let mut node = Node::options().set("log.segment.bytes", "1MiB").start();
    let mut client = node.client();
    let topic = client.new_topic(5);
    for offset in 0..BATCHES {
        for partition in [VICTIM].into_iter().chain(OTHERS) {
            client.produce(&topic, partition, &Batch::of([value(partition, offset)]));
        }
    }
    match stop {
        Stop::Terminate => node.terminate(),
        Stop::Kill => node.kill(),
    }
    (node, topic)
}

fn assert_whole(node: &Node, topic: &Topic, partitions: &[i32]) {
    for &partition in partitions {
        assert!(node.client().values(topic, partition) == values(partition, 0..BATCHES));
    }
}

fn read(path: &Path, range: Range<u64>) -> Vec<u8> {
    fs::read(path).unwrap()[range.start as usize..range.end as usize].to_vec()
}

fn overwrite(path: &Path, position: u64, bytes: &[u8]) {
    File::options().write(true).open(path).unwrap().write_all_at(bytes, position).unwrap();
}

pub fn flip_bit(path: &Path, position: u64) {
    overwrite(path, position, &[read(path, position..position + 1)[0] ^ 0x10]);
}

fn zero_block(path: &Path, position: u64) {
    overwrite(path, position / BLOCK * BLOCK, &[0; BLOCK as usize]);
}

/// The segment and bytes of one of the victim's batches.
fn locate(node: &Node, topic: &Topic, offset: i64, sealed: bool) -> (PathBuf, Range<u64>) {
    let partition = format!("{}/{VICTIM}", topic.name.as_str());
    let entries = node.log_tool(&["inspect", "--entries", "--json"]).succeeded().json_lines();
    let is_it = |row: &&Value| row["partition"] == partition && row["offsets"][0] == offset;
    let entry = entries.iter().find(is_it).unwrap();
    let segments = node.log_tool(&["inspect", "--json"]).succeeded().json_lines();
    let segment = segments.iter().find(|row| row["segment"] == entry["segment"]).unwrap();
    assert_eq!(segment["sealed"], sealed);
    let (position, bytes) = (entry["position"].as_u64().unwrap(), entry["bytes"].as_u64().unwrap());
    (entry["segment"].as_str().unwrap().into(), position..position + bytes)
}

/// Reads the victim from `offset` until its end or an error; returns the values and the error.
fn read_victim(node: &Node, topic: &Topic, offset: i64) -> (Vec<String>, i16) {
    let (mut client, mut values) = (node.client(), Vec::new());
    loop {
        let data = client.fetch(topic, VICTIM, offset + values.len() as i64);
        let batches = StoredBatch::all_in(&data);
        if batches.is_empty() {
            return (values, data.error_code);
        }
        values.extend(batches.iter().map(|batch| batch.records[0].text()));
    }
}

/// A first batch above the limit makes the other partitions give way, unless it is damaged.
fn assert_starves_nobody(node: &Node, topic: &Topic, damaged: i64) {
    let request = topic.fetch_request([(VICTIM, damaged), (OTHERS[0], 0)]).with_max_bytes(10);
    let results = fetched(node.client().call(FETCH, &request));
    assert_code!(results[0].error_code, KafkaStorageError);
    assert_eq!(StoredBatch::all_in(&results[1]).len(), 1);
}

fn damaged_batch_is_an_error(stop: Stop, offset: i64) {
    type Harm = fn(&Path, u64);
    let harms: [(&str, Harm, u64); 4] = [
        ("a bit of the header", flip_bit, 11),
        ("a bit of the payload", flip_bit, 2 * BLOCK),
        ("the header's block", zero_block, 0),
        ("a block of the payload", zero_block, 2 * BLOCK),
    ];
    for (name, harm, within) in harms {
        println!("damaging {name}");
        let (mut node, topic) = stopped_node(stop);
        let (segment, bytes) = locate(&node, &topic, offset, matches!(stop, Stop::Terminate));
        harm(&segment, bytes.start + within);
        let damaged = read(&segment, bytes.clone());

        // The second start has the damage in a sealed segment, with records after it.
        for end in [BATCHES, BATCHES + 1] {
            node.start_again();
            assert_eq!(node.client().end_offset(&topic, VICTIM), end);
            let (before, error) = read_victim(&node, &topic, 0);
            assert!(before == values(VICTIM, 0..offset), "{} records came first", before.len());
            assert_code!(error, KafkaStorageError);
            assert_starves_nobody(&node, &topic, offset);
            assert_eq!(
                node.client().produce(&topic, VICTIM, &Batch::of([value(VICTIM, end)])),
                end
            );
            let after = read_victim(&node, &topic, offset + 1);
            assert!(after == (values(VICTIM, offset + 1..end + 1), 0), "later records are wrong");
            assert_whole(&node, &topic, &OTHERS);
            node.terminate();
        }
        assert_says(&node.log(), &["ERROR", "damaged", segment.to_str().unwrap()]);
        assert!(read(&segment, bytes) == damaged, "the damaged bytes were not kept");
        let offsets = format!("{}/{VICTIM}: offsets {offset} to {offset}", topic.name.as_str());
        let verdict = node.log_tool(&["verify"]).failed();
        assert_says(&verdict.out, &[segment.to_str().unwrap(), &offsets, "DAMAGED"]);
    }
}

#[test]
fn damage_in_a_sealed_segment_is_an_error_at_that_batch() {
    damaged_batch_is_an_error(Stop::Terminate, 7);
}

#[test]
fn damage_in_an_unsealed_segment_is_an_error_at_that_batch() {
    damaged_batch_is_an_error(Stop::Kill, BATCHES - 4);
}

#[test]
fn damage_to_a_sealed_last_batch_keeps_the_end_offset() {
    damaged_batch_is_an_error(Stop::Terminate, BATCHES - 1);
}

#[test]
fn damage_to_an_unsealed_last_batch_keeps_the_end_offset() {
    damaged_batch_is_an_error(Stop::Kill, BATCHES - 1);
}

#[test]
fn the_scrub_reports_damage_that_nobody_reads_and_keeps_it() {
    let (mut node, topic) = stopped_node(Stop::Terminate);
    let (segment, bytes) = locate(&node, &topic, 7, true);
    flip_bit(&segment, bytes.start + BLOCK);
    let damaged = read(&segment, bytes.clone());
    node.reconfigure(|options| options.set("log.scrub.interval.ms", 100));
    node.start_again();
    wait_for("the scrub", || node.log().contains("with 1 damaged batches").then_some(()));
    assert_says(&node.log(), &["ERROR", segment.to_str().unwrap(), "offsets 7 to 7"]);
    assert!(read(&segment, bytes) == damaged, "the damaged bytes were not kept");
}

fn indexes(node: &Node) -> Vec<PathBuf> {
    let mut files = files_in(&node.data_dir().join("log-0"));
    files
        .retain(|file| file.extension().is_some_and(|kind| kind == "index" || kind == "directory"));
    assert!(files.len() >= 3, "{files:?}");
    files
}

#[test]
fn deleted_and_damaged_indexes_are_rebuilt() {
    let (mut node, topic) = stopped_node(Stop::Terminate);
    let delete: fn(&Path) = |file| fs::remove_file(file).unwrap();
    let flip: fn(&Path) = |file| flip_bit(file, 20);
    let truncate: fn(&Path) = |file| fs::write(file, "").unwrap();
    for (harm, verdict) in [(delete, 0), (flip, 1), (truncate, 1)] {
        indexes(&node).iter().for_each(|file| harm(file));
        let printed = node.log_tool(&["verify"]);
        assert_eq!(printed.code, verdict, "{printed:?}");
        assert_says(&printed.out, &["rebuilds this file"]);
        node.start_again();
        assert_whole(&node, &topic, &[VICTIM]);
        assert_whole(&node, &topic, &OTHERS);
        node.terminate();
        node.log_tool(&["verify"]).succeeded();
    }
}

#[test]
fn one_bad_copy_of_a_manifest_is_repaired_and_two_are_refused() {
    let (mut node, topic) = stopped_node(Stop::Terminate);
    let manifest = node.data_dir().join("log-0/manifest");
    let copy = |number: u64| number * fs::metadata(&manifest).unwrap().len() / 2 + 20;
    for number in [0, 1] {
        flip_bit(&manifest, copy(number));
        assert_says(&node.log_tool(&["verify"]).failed().out, &["manifest"]);
        node.start_again();
        assert_says(&node.log(), &["ERROR", "manifest"]);
        assert_whole(&node, &topic, &[VICTIM]);
        node.terminate();
        node.log_tool(&["verify"]).succeeded();
    }
    flip_bit(&manifest, copy(0));
    flip_bit(&manifest, copy(1));
    let files = files_in(manifest.parent().unwrap());
    assert_says(&node.try_start().unwrap_err().log, &["log-0/manifest", "both of its copies"]);
    assert_eq!(files_in(manifest.parent().unwrap()), files);
}

#[test]
fn inspect_and_verify_describe_a_sound_node_and_change_nothing() {
    let (node, topic) = stopped_node(Stop::Kill);
    let contents = || -> Vec<_> {
        files_in(&node.data_dir().join("log-0")).into_iter().map(|f| fs::read(f).unwrap()).collect()
    };
    let before = contents();
    let segments = node.log_tool(&["inspect", "--json"]).succeeded().json_lines();
    let total = |name: &str| segments.iter().map(|row| row[name].as_i64().unwrap()).sum::<i64>();
    assert_eq!((total("records"), total("damaged_bytes")), (3 * BATCHES, 0));
    let table = node.log_tool(&["inspect"]).succeeded().out;
    assert_says(&table, &["SEGMENT", "RECORDS", " sealed", " unsealed"]);
    assert_eq!(table.lines().count(), 1 + segments.len());

    let entries = node.log_tool(&["inspect", "--entries", "--json"]).succeeded().json_lines();
    assert_eq!(entries.len() as i64, total("entries"));
    let table = node.log_tool(&["inspect", "--entries"]).succeeded().out;
    assert_says(&table, &["OFFSETS", "(metadata)", &format!("{}/4", topic.name.as_str()), "49-49"]);

    assert_says(&node.log_tool(&["verify"]).succeeded().out, &["no damage"]);
    let expected =
        json!({ "segments": segments.len(), "entries": entries.len(), "faults": [], "notes": [] });
    assert_eq!(node.log_tool(&["verify", "--json"]).succeeded().json_lines(), [expected]);
    assert!(contents() == before, "looking changed the files");
}

#[test]
fn inspect_and_verify_refuse_a_running_node_and_a_wrong_directory() {
    let (node, empty) = (Node::start(), scratch_dir());
    for command in ["inspect", "verify"] {
        assert_says(&node.log_tool(&[command]).failed().errors, &["is running", "Stop it"]);
        for wrong in [empty.path(), &empty.path().join("missing"), &node.data_dir().join("log-0")] {
            assert_says(&log_tool(wrong, &[command]).failed().errors, &["no logs", "--data-dir"]);
        }
    }
    assert_eq!(files_in(empty.path()), [] as [PathBuf; 0]);
}
