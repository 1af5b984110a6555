//! The golden directory, with one thing at a time as a later release might have written it.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ringmq::cluster::{HOLDING_TOPIC, OFFSETS_TOPIC, TRANSACTION_TOPIC};
use ringmq_log::format::{ENTRY_KINDS, VERSION};
use ringmq_record::crc32c;

use super::{Entry, files_under, unpack, with_extension};
use crate::support::batch::at::{ATTRIBUTES, CRC};
use crate::support::{Node, Topic, assert_code, assert_says};

const NEXT: u8 = VERSION + 1;
const PAGE_BYTES: usize = 4096;

/// Bytes of a file that differ until this is dropped.
struct Forgery {
    file: File,
    position: u64,
    old: Vec<u8>,
}

impl Forgery {
    fn new(path: &Path, place: Range<usize>, edit: impl FnOnce(&mut [u8])) -> Self {
        let file = File::options().read(true).write(true).open(path).unwrap();
        let (position, mut old) = (place.start as u64, vec![0; place.len()]);
        file.read_exact_at(&mut old, position).unwrap();
        let mut new = old.clone();
        edit(&mut new);
        file.write_all_at(&new, position).unwrap();
        Self { file, position, old }
    }

    /// The first copy in a manifest or the like gets the next version.
    fn of_copy(path: &Path) -> Self {
        let length = u32::from_le_bytes(fs::read(path).unwrap()[12..16].try_into().unwrap());
        Self::new(path, 0..16 + length as usize, |it| with_checksum(it, |it| it[8] = NEXT))
    }

    /// The entry stays intact.
    fn of_entry(entry: &Entry, kind: Option<u8>, edit: impl FnOnce(&mut [u8])) -> Self {
        Self::new(&entry.segment, entry.position..entry.position + entry.bytes.len(), |bytes| {
            let (header, payload) = bytes.split_at_mut(entry.payload_range().start);
            edit(payload);
            with_checksum(header, |header| {
                header[4..8].copy_from_slice(&crc32c(payload).to_le_bytes());
                header[Entry::KIND] = kind.unwrap_or(header[Entry::KIND]);
            });
        })
    }
}

impl Drop for Forgery {
    fn drop(&mut self) {
        self.file.write_all_at(&self.old, self.position).unwrap();
    }
}

/// Edits bytes that begin with their CRC. That is linear, so its salt need not be known.
fn with_checksum(bytes: &mut [u8], edit: impl FnOnce(&mut [u8])) {
    let salt = u32::from_le_bytes(*bytes.first_chunk().unwrap()) ^ crc32c(&bytes[4..]);
    edit(bytes);
    let checksum = salt ^ crc32c(&bytes[4..]);
    bytes[..4].copy_from_slice(&checksum.to_le_bytes());
}

/// Each file, and when it was last written. The lock holds only a process id.
fn fingerprint(node: &Node) -> Vec<(PathBuf, SystemTime)> {
    let files = files_under(&node.data_dir()).into_iter().filter(|it| !it.ends_with("lock"));
    files.map(|path| (path.clone(), fs::metadata(path).unwrap().modified().unwrap())).collect()
}

fn name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

fn next_version() -> String {
    format!("format version {NEXT}, and this build reads up to {VERSION}")
}

fn next_kind() -> (u8, String) {
    let last = ENTRY_KINDS.end();
    (last + 1, format!("of kind {}, and this build reads up to kind {last}", last + 1))
}

#[track_caller]
fn assert_refused(node: &mut Node, causes: &[&str]) {
    let before = fingerprint(node);
    let refusal = node.try_start().expect_err("it started");
    assert_says(&refusal.log, causes);
    assert!(!refusal.log.contains("damage"), "{}", refusal.log);
    assert_eq!(fingerprint(node), before, "the refusal changed files");
}

#[test]
fn a_newer_file_or_entry_is_refused_by_name_before_any_log_is_changed() {
    let mut node = unpack();
    let (data, entries, version) = (node.data_dir(), Entry::all_in(&node), next_version());
    let small = ["manifest", "keys.secret", "keys/manifest"].map(|it| data.join("log-0").join(it));
    for path in small.iter().chain(with_extension(&node, "checkpoint").last()) {
        let _forgery = Forgery::of_copy(path);
        assert_refused(&mut node, &[path.to_str().unwrap(), &version]);
    }

    // The last entry of all is where a torn tail would be.
    let (last, (kind, complaint)) = (entries.last().unwrap(), next_kind());
    let forgery = Forgery::of_entry(last, Some(kind), |_| {});
    let place = format!("position {}", last.position);
    assert_refused(&mut node, &[name(&last.segment), &place, &complaint]);
    let verdict = node.log_tool(&["verify"]).failed();
    assert!(verdict.out.is_empty() && verdict.errors.contains(&complaint), "{}", verdict.errors);
    drop(forgery);

    for kind in ["command", "settlement", "members"] {
        let entry = entries.iter().rfind(|entry| entry.kind == kind).unwrap();
        let _forgery = Forgery::of_entry(entry, None, |payload| payload[0] = NEXT);
        assert_refused(&mut node, &[&format!("position {}", entry.position), &version]);
    }

    node.reconfigure(|options| options.set("pretend.versions", "0-0"));
    assert_refused(&mut node, &["the cluster is at version 1", "0-0"]);
    fs::write(data.join("node.toml"), format!("format = {NEXT}\nlogs = 'elsewhere'")).unwrap();
    assert_refused(&mut node, &["node.toml", &version]);
}

#[test]
fn what_is_read_later_is_refused_then_and_is_not_taken_for_damage() {
    let mut node = unpack();
    let (entries, (kind, complaint)) = (Entry::all_in(&node), next_kind());
    let last_batch = |topic: &str, kinds: &[&str]| {
        let is_wanted = |it: &&Entry| it.topic() == topic && kinds.contains(&&it.kind[..]);
        entries.iter().rfind(is_wanted).unwrap()
    };
    let mut forgeries = Vec::new();
    for (topic, first_byte) in
        [(OFFSETS_TOPIC, NEXT), (TRANSACTION_TOPIC, NEXT), (HOLDING_TOPIC, 99)]
    {
        let entry = last_batch(topic, &["batch"]);
        let value = entry.records().into_iter().find_map(|record| record.value).unwrap();
        forgeries.push(Forgery::of_entry(entry, None, |batch| {
            batch[batch.windows(value.len()).position(|it| it == value).unwrap()] = first_byte;
            let checksum = crc32c(&batch[ATTRIBUTES..]);
            batch[CRC..ATTRIBUTES].copy_from_slice(&checksum.to_be_bytes());
        }));
    }
    let batch = last_batch("records-sealed", &["batch"]);
    forgeries.push(Forgery::of_entry(batch, Some(kind), |_| {}));
    let index = last_batch("compacted", &["copy"]).segment.with_extension("index");
    let next_page = |page: &mut [u8]| with_checksum(page, |page| page[4] += 1 << 2);
    forgeries.push(Forgery::new(&index, 0..PAGE_BYTES, next_page));
    let forged_index = fs::read(&index).unwrap();

    node.start_again();
    for (topic, offset) in [("records-sealed", 9), ("compacted", 3)] {
        let answer = node.client().fetch(&Topic::named(topic), 0, offset);
        assert_code!(answer.error_code, KafkaStorageError, "{topic}");
    }
    for complaint in [
        format!(
            "{}\": the entry at position {} is {complaint}",
            name(&batch.segment),
            batch.position
        ),
        format!("{}\": page 0 has {}", name(&index), next_version()),
        format!("{OFFSETS_TOPIC}/0: a queue's lock has {}", next_version()),
        format!("{TRANSACTION_TOPIC}/0: a transactional id's state has {}", next_version()),
        format!("{HOLDING_TOPIC}/0: its value is of kind 99"),
    ] {
        node.wait_for_log(&complaint);
    }
    node.terminate();
    assert!(fs::read(&index).unwrap() == forged_index, "the index was rebuilt");
    assert!(!node.log().contains("checksum"), "{}", node.log());
}
