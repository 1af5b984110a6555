//! Stock clients, behind the drivers that `scripts/install-tools` builds from `tests/clients`.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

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
        installed("drivers", name).map(|program| Self { name, program })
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

    /// Starts a member of a group, which leaves at [`Run::finish`].
    pub fn join(&self, broker: SocketAddr, arguments: &[&str]) -> Run {
        Run::start(&self.program, &[&["join", &broker.to_string()], arguments].concat(), None)
    }

    fn spawn(&self, command: &str, broker: SocketAddr, arguments: &[&str], input: &str) -> Run {
        let broker = broker.to_string();
        Run::start(&self.program, &[&[command, &broker], arguments].concat(), Some(input))
    }
}

/// kcat or one of Kafka's own tools, with no driver in between.
pub struct Tool {
    program: PathBuf,
    broker_flag: &'static str,
}

impl Tool {
    /// `None`, with the skip reported, if the tool is not installed.
    pub fn find(name: &str) -> Option<Self> {
        let broker_flag = if name == "kcat" { "-b" } else { "--bootstrap-server" };
        installed("stock", name).map(|program| Self { program, broker_flag })
    }

    /// Spaces separate the arguments.
    pub fn start(&self, broker: SocketAddr, arguments: &str, input: &str) -> Run {
        let line = format!("{} {broker} {arguments}", self.broker_flag);
        Run::start(&self.program, &line.split(' ').collect::<Vec<_>>(), Some(input))
    }

    /// The lines of its output that are not blank, with one space between words.
    pub fn run(&self, broker: SocketAddr, arguments: &str) -> Vec<String> {
        let lines = self.start(broker, arguments, "").finish();
        let squeeze = |line: &String| line.split_whitespace().collect::<Vec<_>>().join(" ");
        lines.iter().map(squeeze).filter(|line| !line.is_empty()).collect()
    }
}

pub fn installed(directory: &str, name: &str) -> Option<PathBuf> {
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tools");
    let program = tools.join(directory).join(name);
    if !program.exists() {
        skip(&format!("{name} is not installed; run scripts/install-tools"));
        return None;
    }
    Some(program)
}

/// A running driver or tool. Dropping it ends it and its children, with `kill -9`.
pub struct Run {
    title: String,
    child: Child,
    dir: TempDir,
}

impl Run {
    /// Without `input`, its standard input stays open until [`Self::finish`].
    pub fn start(program: &Path, arguments: &[&str], input: Option<&str>) -> Self {
        let dir = scratch_dir();
        let file = |name| dir.path().join(name);
        let stdin = input.map_or_else(Stdio::piped, |input| {
            fs::write(file("stdin"), input).unwrap();
            File::open(file("stdin")).unwrap().into()
        });
        let child = Command::new(program)
            .args(arguments)
            .stdin(stdin)
            .stdout(File::create(file("stdout")).unwrap())
            .stderr(File::create(file("stderr")).unwrap())
            .process_group(0)
            .spawn()
            .unwrap();
        let name = program.file_name().unwrap().display();
        Self { title: format!("{name} {}", arguments.join(" ")), child, dir }
    }

    /// The lines of its output, once it has succeeded.
    pub fn finish(mut self) -> Vec<String> {
        let status = self.wait();
        assert!(status.success(), "{} failed: {status}\n{}", self.title, self.read("stdout"));
        self.lines()
    }

    /// All that it printed, once it has failed.
    pub fn refusal(mut self) -> String {
        assert!(!self.wait().success(), "{} succeeded", self.title);
        self.read("stdout") + &self.read("stderr")
    }

    /// The whole lines of its output so far. It must still be running.
    pub fn lines_so_far(&mut self) -> Vec<String> {
        assert_eq!(self.child.try_wait().unwrap(), None, "{} has ended", self.title);
        self.lines()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn has_output(&self) -> bool {
        !self.read("stdout").is_empty()
    }

    fn wait(&mut self) -> ExitStatus {
        drop(self.child.stdin.take());
        wait_for(&self.title, || self.child.try_wait().unwrap())
    }

    fn lines(&self) -> Vec<String> {
        let output = self.read("stdout");
        let whole = output.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        whole.map(str::to_owned).collect()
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
