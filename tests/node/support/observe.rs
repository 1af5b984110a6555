//! A node as an operator sees it: through HTTP, `/proc` and `ringmq log`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use super::node::BINARY;
use super::{Batch, Client, Node, StoredBatch};

impl Node {
    /// The status and body of an HTTP response.
    pub fn get(&self, path: &str) -> (u16, Value) {
        let response = self.api().get(path);
        (response.status, response.json())
    }

    /// One field of `/api/v1/shards`, for each shard.
    pub fn counts(&self, name: &str) -> Vec<u64> {
        let (_, shards) = self.get("/api/v1/shards");
        shards.as_array().unwrap().iter().map(|shard| shard[name].as_u64().unwrap()).collect()
    }

    pub fn total(&self, name: &str) -> u64 {
        self.counts(name).iter().sum()
    }

    pub fn proc_dir(&self) -> PathBuf {
        format!("/proc/{}", self.pid()).into()
    }

    /// The `/proc` directory of each shard's thread, in order.
    pub fn shard_threads(&self) -> Vec<PathBuf> {
        let threads = files_in(&self.proc_dir().join("task"));
        let find = |shard| {
            let name = format!("shard-{shard}");
            let named = threads.iter().filter(|thread| {
                field(&thread.join("status"), "Name").is_some_and(|found| found == name)
            });
            // A thread has its parent's name until it takes its own, and the parent is older.
            named.min_by_key(|thread| (thread.as_os_str().len(), *thread)).expect(&name).clone()
        };
        (0..self.shards()).map(find).collect()
    }

    /// The most resident memory that the process has had.
    pub fn peak_bytes(&self) -> usize {
        let peak = field(&self.proc_dir().join("status"), "VmHWM").unwrap();
        peak.strip_suffix(" kB").unwrap().parse::<usize>().unwrap() << 10
    }

    /// What the files of the data directory take on the disk.
    pub fn disk_bytes(&self) -> u64 {
        allocated_bytes(&self.data_dir())
    }

    /// Runs `ringmq log` on the node's directory.
    pub fn log_tool(&self, arguments: &[&str]) -> Printed {
        log_tool(&self.data_dir(), arguments)
    }
}

impl Client {
    /// Writes a record to a new topic and reads it back.
    #[track_caller]
    pub fn assert_served(&mut self) {
        let topic = self.new_topic(1);
        let batch = Batch::filler(100 << 10);
        self.produce(&topic, 0, &batch);
        let stored = StoredBatch::all_in(&self.fetch(&topic, 0, 0));
        assert!(stored.len() == 1 && stored[0].records == batch.records, "another record came");
    }
}

/// The value of a `Name: value` line, if the file still exists.
pub fn field(file: &Path, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().into()))
}

fn allocated_bytes(path: &Path) -> u64 {
    match fs::metadata(path) {
        Ok(found) if found.is_dir() => files_in(path).iter().map(|it| allocated_bytes(it)).sum(),
        found => found.map_or(0, |file| file.blocks() * 512),
    }
}

pub fn files_in(directory: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> =
        fs::read_dir(directory).unwrap().flatten().map(|file| file.path()).collect();
    files.sort();
    files
}

#[derive(Debug)]
pub struct Printed {
    pub code: i32,
    pub out: String,
    pub errors: String,
}

impl Printed {
    pub fn json_lines(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.code, 0, "{self:?}");
        self
    }

    #[track_caller]
    pub fn failed(self) -> Self {
        assert_eq!(self.code, 1, "{self:?}");
        self
    }
}

pub fn log_tool(directory: &Path, arguments: &[&str]) -> Printed {
    let output = Command::new(BINARY).arg("log").args(arguments).arg(directory).output().unwrap();
    Printed {
        code: output.status.code().expect("ringmq log crashed"),
        out: String::from_utf8(output.stdout).unwrap(),
        errors: String::from_utf8(output.stderr).unwrap(),
    }
}
