//! The promise that later releases read what this one stores, and that it refuses theirs.
//!
//! `tests/golden/v1` was written once, by [`generate`], and must never be written again. A release
//! that raises the format version adds a directory of its own beside it.

mod census;
mod generate;
mod newer;
mod read;

use std::fs;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use bytes::Bytes;

use crate::support::node::Options;
use crate::support::observe::files_in;
use crate::support::{Codec, Node, Record};

/// The same is written twice: once to be read from sealed segments and a checkpoint, and once to be
/// replayed after a kill.
const ERAS: [&str; 2] = ["sealed", "replayed"];
/// Enough for a marker to list them.
const ABORTS: usize = 130;
/// Enough to be written out in pages.
const TIMERS: usize = 16_000;
/// Their output at the time is in `listings.json`.
const LISTINGS: [&str; 8] = [
    "vhost list",
    "exchange list",
    "binding list",
    "policy list",
    "user list",
    "user quota ann-sealed",
    "user quota --default",
    "acl list",
];

fn golden(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/v1").join(file)
}

/// Nothing expires, however late it is read.
fn timeless(options: Options) -> Options {
    options
        .set("log.retention.ms", -1)
        .set("log.cleaner.delete.retention.ms", i64::MAX)
        .set("offsets.retention.minutes", i32::MAX)
        .set("group.consumer.session.timeout.ms", "1h")
        .set("group.share.session.timeout.ms", "1h")
        .set("rocketmq.transaction.timeout.ms", "1h")
        .set("rocketmq.transaction.check.interval.ms", "365d")
}

/// A node that has not run yet, on a copy of the golden directory.
fn unpack() -> Node {
    let node = timeless(Node::options()).set("shards", 3).stopped();
    fs::create_dir(node.data_dir()).unwrap();
    let archive = zstd::decode_all(&fs::read(golden("data.tar.zst")).unwrap()[..]).unwrap();
    let mut tar = Command::new("tar");
    tar.args(["--extract", "--file=-", "--no-same-owner"]).current_dir(node.data_dir());
    let mut tar = tar.stdin(Stdio::piped()).spawn().unwrap();
    tar.stdin.take().unwrap().write_all(&archive).unwrap();
    assert!(tar.wait().unwrap().success());
    node
}

/// The records of the batch in each codec.
fn sample(codec: Codec) -> Vec<Record> {
    let headers = vec![("trace".into(), Some("7".into())), ("null".into(), None)];
    let (key, timestamp) = (Some(format!("{codec:?}").into()), 1_700_000_000_000 + codec as i64);
    vec![
        Record { timestamp, key, value: Some(b"\0\xffbytes"[..].into()), headers },
        Record { timestamp, ..Record::default() },
    ]
}

fn files_under(directory: &Path) -> Vec<PathBuf> {
    let within = |path: PathBuf| if path.is_dir() { files_under(&path) } else { vec![path] };
    files_in(directory).into_iter().flat_map(within).collect()
}

fn with_extension(node: &Node, extension: &str) -> Vec<PathBuf> {
    let has_it = |path: &PathBuf| path.extension().is_some_and(|it| it == extension);
    files_under(&node.data_dir()).into_iter().filter(has_it).collect()
}

/// An entry in a stopped node's files.
struct Entry {
    segment: PathBuf,
    position: usize,
    /// As `ringmq log` names them.
    kind: String,
    partition: String,
    bytes: Bytes,
}

impl Entry {
    const KIND: usize = 9;

    /// In the order of their logs and positions.
    fn all_in(node: &Node) -> Vec<Self> {
        let rows = node.log_tool(&["inspect", "--entries", "--json"]).succeeded().json_lines();
        let mut entries = Vec::new();
        for rows in rows.chunk_by(|row, next| row["segment"] == next["segment"]) {
            let segment = PathBuf::from(rows[0]["segment"].as_str().unwrap());
            let file = Bytes::from(fs::read(&segment).unwrap());
            entries.extend(rows.iter().map(|row| {
                let [position, length] =
                    ["position", "bytes"].map(|it| row[it].as_u64().unwrap() as usize);
                let [kind, partition] =
                    ["kind", "partition"].map(|it| row[it].as_str().unwrap().to_owned());
                let bytes = file.slice(position..position + length);
                Self { segment: segment.clone(), position, kind, partition, bytes }
            }));
        }
        entries
    }

    fn payload_range(&self) -> Range<usize> {
        Self::KIND + usize::from(self.bytes[Self::KIND - 1])..self.bytes.len()
    }

    fn payload(&self) -> Bytes {
        self.bytes.slice(self.payload_range())
    }

    fn topic(&self) -> &str {
        self.partition.split('/').next().unwrap()
    }

    fn records(&self) -> Vec<ringmq_record::Record> {
        ringmq_record::records(&self.payload(), 1 << 20).unwrap()
    }
}
