//! Stock Kafka clients, behind the drivers that `scripts/install-tools` builds from `tests/clients`.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use bytes::Bytes;
use rustix::process::{Pid, Signal};
use tempfile::TempDir;

use super::{Codec, Record, Topic, scratch_dir, skip, wait_for};

pub struct Driver {
    pub name: &'static str,
    program: PathBuf,
}

impl Driver {
    /// `None`, with the skip reported, if the client is not installed.
    pub fn find(name: &'static str) -> Option<Self> {
        let program = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tools/drivers").join(name);
        if !program.exists() {
            skip(&format!("the {name} client is not installed; run scripts/install-tools"));
            return None;
        }
        Some(Self { name, program })
    }

    /// Sends each record to its partition, with the client's own timestamp.
    pub fn produce(
        &self,
        broker: SocketAddr,
        topic: &Topic,
        codec: Codec,
        records: &[(i32, Record)],
    ) {
        let input: String = records.iter().map(|(p, record)| line(*p, record) + "\n").collect();
        self.spawn("produce", broker, &[&topic.name, &codec.name()], &input).finish();
    }

    /// Reads `count` records from the start of the topic's partitions, as [`consumed_line`]s.
    pub fn consume(&self, broker: SocketAddr, topic: &Topic, partitions: i32, count: usize) -> Run {
        self.spawn(
            "consume",
            broker,
            &[&topic.name, &partitions.to_string(), &count.to_string()],
            "",
        )
    }

    pub fn run(&self, command: &str, broker: SocketAddr, arguments: &[&str]) -> Vec<String> {
        self.spawn(command, broker, arguments, "").finish()
    }

    fn spawn(&self, command: &str, broker: SocketAddr, arguments: &[&str], input: &str) -> Run {
        let dir = scratch_dir();
        let file = |name| dir.path().join(name);
        fs::write(file("stdin"), input).unwrap();
        let child = Command::new(&self.program)
            .args([command, &broker.to_string()])
            .args(arguments)
            .stdin(File::open(file("stdin")).unwrap())
            .stdout(File::create(file("stdout")).unwrap())
            .stderr(File::create(file("stderr")).unwrap())
            .process_group(0)
            .spawn()
            .unwrap();
        Run { title: format!("{} {command} {}", self.name, arguments.join(" ")), child, dir }
    }
}

/// A running driver. Dropping it ends the driver and its children.
pub struct Run {
    title: String,
    child: Child,
    dir: TempDir,
}

impl Run {
    /// The lines of its output, once it has succeeded.
    pub fn finish(mut self) -> Vec<String> {
        let status = wait_for(&self.title, || self.child.try_wait().unwrap());
        assert!(status.success(), "{} failed: {status}", self.title);
        self.read("stdout").lines().map(str::to_owned).collect()
    }

    pub fn has_output(&self) -> bool {
        !self.read("stdout").is_empty()
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.path().join(name)).unwrap_or_default()).into()
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = rustix::process::kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
        // The test runner shows this only if the test fails.
        eprintln!("---- {} ----\n{}", self.title, self.read("stderr"));
    }
}

/// How a driver prints a record that it has consumed.
pub fn consumed_line(offset: i64, partition: i32, record: &Record) -> String {
    format!("{offset} {}", line(partition, record))
}

fn line(partition: i32, record: &Record) -> String {
    let word =
        |field: Option<&Bytes>| field.map_or(" -".to_owned(), |bytes| format!(" x{bytes:x}"));
    let headers = record.headers.iter().flat_map(|(name, value)| [Some(name), value.as_ref()]);
    let fields = [record.key.as_ref(), record.value.as_ref()].into_iter().chain(headers);
    partition.to_string() + &fields.map(word).collect::<String>()
}
