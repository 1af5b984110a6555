//! Queries by key, with the indexes in a directory of their own.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::requests::Topic;
use crate::support::{Batch, Codec, Node, Record, now_ms, scratch_dir, wait_for};

const PARTITIONS: i32 = 4;
const BATCHES: i64 = 80;
const KEYS: i64 = 2000;

fn key_files(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    let within = |path: PathBuf| match path.extension() {
        Some(extension) if extension == "keys" => vec![path],
        _ => key_files(&path),
    };
    paths.flat_map(within).collect()
}

/// Record `n` has the key `n % KEYS`, the value `n`, and a time that rises with `n`.
fn fill(node: &Node, topic: &Topic) {
    let (mut client, start) = (node.client(), now_ms() - 1_000_000);
    for batch in 0..BATCHES {
        let record = |number: i64| Record {
            timestamp: start + number,
            key: Some(format!("key-{}", number % KEYS).into()),
            ..Record::new(format!("{number:<1000}"))
        };
        let records = Batch::new((batch * 400..(batch + 1) * 400).map(record).collect());
        let codec = if batch % 7 == 0 { Codec::Zstd } else { Codec::None };
        client.produce(topic, batch as i32 % PARTITIONS, &records.compressed(codec));
    }
}

#[track_caller]
fn assert_answers(node: &Node) {
    for key in [0, 777, KEYS - 1, KEYS] {
        let found = node.command(&format!("query orders --key key-{key} --limit 10 --json"));
        let value =
            |record: &serde_json::Value| record["value"].as_str().unwrap().trim().parse().unwrap();
        let found: Vec<i64> = found.json_lines().iter().map(value).collect();
        let all = (0..BATCHES * 400).rev().filter(|number| number % KEYS == key);
        assert_eq!(found, all.take(10).collect::<Vec<_>>());
    }
}

#[test]
fn the_key_index_lives_elsewhere_and_is_rebuilt_when_it_is_lost() {
    let scratch = scratch_dir();
    let indexes = scratch.path().join("indexes");
    let mut node = Node::options().set("index.dir", indexes.display()).start();
    let settings = [("key.index", "true")];
    let topic = node.client().create(&Topic::named("orders"), PARTITIONS, &settings);
    let await_files = || wait_for("key files", || key_files(&indexes).pop());
    fill(&node, &topic);
    assert_answers(&node);
    await_files();
    assert_eq!(key_files(&node.data_dir()), [] as [PathBuf; 0]);

    node.kill();
    node.start_again();
    assert_answers(&node);

    node.terminate();
    fs::remove_dir_all(&indexes).unwrap();
    node.start_again();
    assert_answers(&node);
    await_files();
    assert_answers(&node);

    node.command("topic alter orders --set key.index=false").text();
    wait_for("the key files to go", || key_files(&indexes).is_empty().then_some(()));
    assert_answers(&node);
}
