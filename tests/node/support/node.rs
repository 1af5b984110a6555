//! The real `ringmq` binary, run as a child process on a data directory of its own.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use rustix::process::{Pid, Signal};
use tempfile::TempDir;

use super::observe::field;
use super::rocketmq::Remoting;
use super::{Client, PATIENCE, scratch_dir, wait_for};

pub const BINARY: &str = env!("CARGO_BIN_EXE_ringmq");

/// What nodes run: `TEST_BINARY`, or else the binary that was built with the tests.
pub fn node_binary() -> &'static str {
    static CHOSEN: LazyLock<String> =
        LazyLock::new(|| std::env::var("TEST_BINARY").unwrap_or_else(|_| BINARY.to_owned()));
    &CHOSEN
}

/// How to start a node. A later value of a flag or setting replaces an earlier one.
#[derive(Clone)]
pub struct Options {
    flags: Vec<(String, String)>,
    settings: Vec<(String, String)>,
    variables: Vec<(String, String)>,
    wrapper: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self { flags: vec![], settings: vec![], variables: vec![], wrapper: vec![] }
            .flag("--memory", "256MiB")
            .set("shards", 4)
            .set("kafka.port", 0)
            .set("http.port", 0)
            .set("rocketmq.namesrv.port", 0)
            .set("rocketmq.port", 0)
            .set("amqp.port", 0)
            .set("peer.port", "off")
            .set("log.segment.bytes", "8MiB")
    }
}

impl Options {
    pub fn flag(mut self, name: &str, value: impl ToString) -> Self {
        replace(&mut self.flags, name, value);
        self
    }

    pub fn unflag(mut self, name: &str) -> Self {
        self.flags.retain(|(known, _)| known != name);
        self
    }

    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        replace(&mut self.settings, key, value);
        self
    }

    /// Leaves a setting to the node's own default, a variable or a file.
    pub fn unset(mut self, key: &str) -> Self {
        self.settings.retain(|(name, _)| name != key);
        self
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        replace(&mut self.variables, name, value);
        self
    }

    /// Starts the node through a program that `exec`s it, such as `prlimit --memlock=0`.
    pub fn wrapped_in(mut self, wrapper: &[&str]) -> Self {
        self.wrapper = wrapper.iter().map(ToString::to_string).collect();
        self
    }

    /// Holds the clients' ports for the node's whole life, so that clients find it again after a restart.
    pub fn start_on_fixed_port(self) -> Node {
        let mut node = self.stopped();
        for key in ["kafka.port", "rocketmq.namesrv.port", "rocketmq.port", "amqp.port"] {
            node.reserve(key, Ipv4Addr::LOCALHOST);
        }
        node.start_again();
        node
    }

    pub fn start(self) -> Node {
        let mut node = self.stopped();
        node.start_again();
        node
    }

    /// A node that has not run yet.
    pub fn stopped(self) -> Node {
        Node { options: self, process: None, reservations: Vec::new(), dir: scratch_dir() }
    }

    fn command(&self, data_dir: &Path) -> Command {
        let wrapper = self.wrapper.iter().map(String::as_str);
        let mut words =
            orphan_guard().iter().copied().chain(wrapper).chain([node_binary(), "serve"]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).arg("--data-dir").arg(data_dir);
        for (name, value) in &self.flags {
            command.args([name, value]);
        }
        for (key, value) in &self.settings {
            command.args(["--set", &format!("{key}={value}")]);
        }
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"RINGMQ_") {
                command.env_remove(name);
            }
        }
        command.envs(self.variables.iter().cloned());
        command
    }
}

fn replace(pairs: &mut Vec<(String, String)>, name: &str, value: impl ToString) {
    pairs.retain(|(known, _)| known != name);
    pairs.push((name.to_owned(), value.to_string()));
}

/// Has the kernel kill the node if the tests themselves are killed, where `setpriv` is installed.
fn orphan_guard() -> &'static [&'static str] {
    const GUARD: [&str; 3] = ["setpriv", "--pdeathsig", "KILL"];
    static WORKS: LazyLock<bool> = LazyLock::new(|| {
        let probe = Command::new(GUARD[0]).args(&GUARD[1..]).arg("true").output();
        probe.is_ok_and(|probe| probe.status.success())
    });
    if *WORKS { &GUARD } else { &[] }
}

/// The child and the lines of its output. The guard fires when the parent *thread* ends, so the
/// parent is the thread that reads those lines until the child exits.
fn spawn(mut command: Command) -> (Child, mpsc::Receiver<String>) {
    let ((child_sender, child), (line_sender, lines)) = (mpsc::channel(), mpsc::channel());
    thread::spawn(move || {
        let mut child = command.spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        child_sender.send(child).unwrap();
        for line in stdout.lines().map_while(Result::ok) {
            let _ = line_sender.send(line);
        }
    });
    (child.recv().expect("cannot run the node"), lines)
}

/// Linux never gives a bound port to anybody who asks for a free one, but with `SO_REUSEADDR` on
/// both sockets the node can still listen on it, because this one does not.
pub fn reserve_port(host: Ipv4Addr) -> (OwnedFd, SocketAddr) {
    let (family, flags) = (AddressFamily::INET, SocketFlags::CLOEXEC);
    let socket = rustix::net::socket_with(family, SocketType::STREAM, flags, None).unwrap();
    sockopt::set_socket_reuseaddr(&socket, true).unwrap();
    rustix::net::bind(&socket, &SocketAddr::from((host, 0))).unwrap();
    let address = SocketAddr::try_from(rustix::net::getsockname(&socket).unwrap()).unwrap();
    (socket, address)
}

/// Dropping it kills the process, deletes its data and, if the test is failing, prints its log.
pub struct Node {
    options: Options,
    process: Option<Process>,
    reservations: Vec<OwnedFd>,
    dir: TempDir,
}

struct Process {
    child: Child,
    lines: Mutex<mpsc::Receiver<String>>,
    /// The size of the log before this start.
    earlier_log: usize,
    ready_line: String,
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A start that ended before the ready line.
#[derive(Debug)]
pub struct Refusal {
    pub status: ExitStatus,
    pub log: String,
}

impl Node {
    pub fn start() -> Self {
        Options::default().start()
    }

    pub fn options() -> Options {
        Options::default()
    }

    /// Changes the options of later starts.
    pub fn reconfigure(&mut self, change: impl FnOnce(Options) -> Options) {
        self.options = change(self.options.clone());
    }

    pub fn start_again(&mut self) {
        if let Err(refusal) = self.try_start() {
            panic!("the node did not start: {}", refusal.status);
        }
    }

    /// Gives a port setting a port that stays free for the node's whole life.
    pub fn reserve(&mut self, key: &str, host: Ipv4Addr) -> SocketAddr {
        let (reservation, address) = reserve_port(host);
        self.reservations.push(reservation);
        self.reconfigure(|options| options.set(key, address.port()));
        address
    }

    /// Starts the process and does not wait for it.
    pub fn launch(&mut self) {
        assert!(self.process.is_none(), "the node is already running");
        let log = File::options().create(true).append(true).open(self.log_path()).unwrap();
        let earlier_log = log.metadata().unwrap().len() as usize;
        let mut command = self.options.command(&self.data_dir());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log);
        let (child, lines) = spawn(command);
        let (lines, ready_line) = (Mutex::new(lines), String::new());
        self.process = Some(Process { child, lines, earlier_log, ready_line });
    }

    /// Starts the node, and kills it after `delay` or at its ready line, whichever comes first.
    pub fn kill_while_starting(&mut self, delay: Duration) {
        self.launch();
        let _ = self.running().lines.lock().unwrap().recv_timeout(delay);
        self.kill();
    }

    pub fn try_start(&mut self) -> Result<(), Refusal> {
        self.launch();
        self.await_ready()
    }

    /// Follows [`Self::launch`].
    pub fn await_ready(&mut self) -> Result<(), Refusal> {
        let process = self.process.as_mut().expect("the node is not running");
        match process.lines.get_mut().unwrap().recv_timeout(PATIENCE) {
            Ok(line) => {
                assert!(line.starts_with("ringmq ready: "), "not a ready line: {line:?}");
                process.ready_line = line;
                Ok(())
            }
            Err(mpsc::RecvTimeoutError::Timeout) => panic!("the node never became ready"),
            Err(mpsc::RecvTimeoutError::Disconnected) => {
                let (earlier_log, status) = (process.earlier_log, self.wait_for_exit());
                let log = fs::read(self.log_path()).unwrap();
                Err(Refusal { status, log: String::from_utf8_lossy(&log[earlier_log..]).into() })
            }
        }
    }

    /// Whether it has been launched and not stopped by the test.
    pub fn is_launched(&self) -> bool {
        self.process.is_some()
    }

    pub fn is_ready(&self) -> bool {
        self.process.as_ref().is_some_and(|process| !process.ready_line.is_empty())
    }

    /// SIGSTOP. Returns once no shard runs.
    pub fn pause(&self) {
        let threads = self.shard_threads();
        self.signal(Signal::STOP);
        for thread in threads {
            wait_for("a shard to stop", || {
                field(&thread.join("status"), "State").filter(|state| state.starts_with('T'))
            });
        }
    }

    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    /// Deletes the data of a node that is not running.
    pub fn wipe(&self) {
        assert!(self.process.is_none(), "the node is running");
        fs::remove_dir_all(self.data_dir()).unwrap();
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        let status = self.wait_for_exit();
        assert_eq!(status.signal(), Some(9), "the node had ended by itself: {status}");
    }

    /// SIGTERM, which must end in a clean exit.
    pub fn terminate(&mut self) {
        self.signal(Signal::TERM);
        let status = self.wait_for_exit();
        assert!(status.success(), "the node did not stop cleanly: {status}");
    }

    pub fn restart(&mut self, stop: Stop) {
        match stop {
            Stop::Terminate => self.terminate(),
            Stop::Kill => self.kill(),
        }
        self.start_again();
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.running().child), signal).unwrap();
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        let mut process = self.process.take().expect("the node is not running");
        wait_for("the node to exit", || process.child.try_wait().unwrap())
    }

    pub fn pid(&self) -> u32 {
        self.running().child.id()
    }

    pub fn kafka(&self) -> SocketAddr {
        self.announced("kafka").parse().unwrap()
    }

    /// The RocketMQ name server.
    pub fn namesrv(&self) -> SocketAddr {
        self.announced("namesrv").parse().unwrap()
    }

    /// The RocketMQ broker.
    pub fn rocketmq(&self) -> SocketAddr {
        self.announced("rocketmq").parse().unwrap()
    }

    pub fn amqp(&self) -> SocketAddr {
        self.announced("amqp").parse().unwrap()
    }

    pub fn http(&self) -> SocketAddr {
        self.announced("http").parse().unwrap()
    }

    pub fn shards(&self) -> usize {
        self.announced("shards").parse().unwrap()
    }

    pub fn client(&self) -> Client {
        Client::connect(self.kafka())
    }

    /// A connection to the RocketMQ broker.
    pub fn remoting(&self) -> Remoting {
        Remoting::connect(self.rocketmq())
    }

    pub fn data_dir(&self) -> PathBuf {
        let given = self.options.flags.iter().find(|(name, _)| name == "--data-dir");
        given.map_or_else(|| self.dir.path().join("data"), |(_, path)| path.into())
    }

    /// The standard error of every start so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into()
    }

    #[track_caller]
    pub fn wait_for_log(&self, part: &str) {
        wait_for(&format!("{part:?} in a log"), || self.log().contains(part).then_some(()));
    }

    fn log_path(&self) -> PathBuf {
        self.dir.path().join("stderr")
    }

    fn running(&self) -> &Process {
        self.process.as_ref().expect("the node is not running")
    }

    fn announced(&self, name: &str) -> &str {
        let line = &self.running().ready_line;
        let value = line.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
        value.unwrap_or_else(|| panic!("no {name} in {line:?}"))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Stop {
    Terminate,
    Kill,
}

impl Drop for Node {
    fn drop(&mut self) {
        let ended = self.process.take().and_then(|mut process| process.child.try_wait().ok()?);
        if thread::panicking() || ended.is_some() {
            let host = self.options.flags.iter().find(|(name, _)| name == "--host");
            let place = host.map_or(String::new(), |(_, host)| format!(" on {host}"));
            eprintln!("---- log of the node{place} ----\n{}", self.log());
        }
        if let Some(status) = ended.filter(|_| !thread::panicking()) {
            panic!("the node ended by itself: {status}");
        }
    }
}
