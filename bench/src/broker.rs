//! The broker under test: one that runs already, a given command, or a node of our own.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Advice, FsWord, fadvise, statfs};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tempfile::TempDir;

use crate::cli::{BrokerOptions, Protocol};
use crate::process::{Child, Process, total};
use crate::{interrupt, socket, tls};

const START_PATIENCE: Duration = Duration::from_secs(120);
const TMPFS_MAGIC: FsWord = 0x0102_1994;

pub struct Broker {
    pub address: String,
    /// The HTTP listener of our own node.
    pub own_http: Option<String>,
    /// Those that are known: one for each node of a cluster.
    pub processes: Vec<Process>,
    /// When it was launched, if this run did that.
    pub launched: Option<Instant>,
    // Dropped in this order: the node stops before its directory goes.
    _child: Option<Child>,
    own_directory: Option<TempDir>,
}

impl Broker {
    pub fn obtain(options: &BrokerOptions, protocol: Protocol) -> Result<Self> {
        let Some(address) = options.address(protocol) else {
            return Self::start_node(options, protocol);
        };
        options.tls_ca.as_deref().map(tls::trust).transpose()?;
        if let Some((program, arguments)) = options.command.split_first() {
            return Self::launch(address, program, arguments);
        }
        let pids: BTreeSet<u32> = options.pid.iter().copied().collect();
        let processes: Vec<Process> = pids.into_iter().map(Process).collect();
        total(&processes, Process::cpu_time)?;
        Ok(Self {
            address,
            own_http: None,
            processes,
            launched: None,
            _child: None,
            own_directory: None,
        })
    }

    /// The data directory of our own node.
    pub fn own_directory(&self) -> Option<&Path> {
        self.own_directory.as_ref().map(TempDir::path)
    }

    fn launch(address: String, program: &OsString, arguments: &[OsString]) -> Result<Self> {
        ensure!(socket::connect(&address).is_err(), "something listens on {address} already");
        let launched = Instant::now();
        let mut child = Child::spawn(Command::new(program).args(arguments).stdout(Stdio::null()))?;
        while let Err(error) = socket::connect(&address) {
            child.ensure_running().context("the broker's command failed")?;
            interrupt::check()?;
            if launched.elapsed() > START_PATIENCE {
                return Err(error);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        let (processes, launched) = (vec![child.process()], Some(launched));
        Ok(Self {
            address,
            own_http: None,
            processes,
            launched,
            _child: Some(child),
            own_directory: None,
        })
    }

    fn start_node(options: &BrokerOptions, protocol: Protocol) -> Result<Self> {
        let program = std::env::current_exe()?.with_file_name("ringmq");
        ensure!(program.exists(), "{program:?} is missing; build it, or name a --broker");
        let parent = options.scratch.clone().map_or_else(disk_backed_directory, Ok)?;
        let directory = TempDir::with_prefix_in("ringmq-bench-", &parent)
            .with_context(|| format!("cannot make a data directory in {parent:?}"))?;
        let allowed = sched_getaffinity(None)?;
        let mut cores: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&c| allowed.is_set(c)).collect();
        let own_core = if options.cores.is_none() && cores.len() > 1 { cores.pop() } else { None };
        let cores = cores.iter().map(usize::to_string).collect::<Vec<_>>().join(",");

        let mut command = Command::new(program);
        command.arg("serve").arg("--data-dir").arg(directory.path());
        command.args(["--cores", options.cores.as_ref().unwrap_or(&cores)]);
        command.args(options.memory.iter().flat_map(|size| ["--memory", size]));
        command.args(["--set", "kafka.port=0", "--set", "http.port=0", "--set", "peer.port=off"]);
        command.args(["--set", "rocketmq.namesrv.port=0", "--set", "rocketmq.port=0"]);
        command.args(["--set", "amqp.port=0"]);
        // Or a line for each rebalance of each group would bury the result.
        command.args(["--set", "log.level=warn"]);
        let tls = options.tls.then(|| tls::certify_own_node(directory.path())).transpose()?;
        let settings = tls.iter().flatten().chain(&options.set);
        command.args(settings.flat_map(|setting| ["--set", setting]));
        let launched = Some(Instant::now());
        let mut child = Child::spawn(command.stdout(Stdio::piped()))?;
        let line = child.read_line(START_PATIENCE).context("the node did not start")?;
        let listener = match protocol {
            Protocol::Kafka => "kafka=",
            Protocol::Rocketmq => "namesrv=",
            Protocol::Amqp => "amqp=",
        };
        let address = line.split(' ').find_map(|word| word.strip_prefix(listener));
        let address = address.with_context(|| format!("the node printed {line:?}"))?.to_owned();
        if let Some(core) = own_core {
            let mut set = CpuSet::new();
            set.set(core);
            sched_setaffinity(None, &set)?;
        }
        let processes = vec![child.process()];
        let own_http =
            line.split_whitespace().find_map(|word| word.strip_prefix("http=")).map(Into::into);
        Ok(Self {
            address,
            own_http,
            processes,
            launched,
            _child: Some(child),
            own_directory: Some(directory),
        })
    }
}

/// A sync costs nothing in memory, so figures from there would mislead.
fn disk_backed_directory() -> Result<PathBuf> {
    [std::env::temp_dir(), "/var/tmp".into(), ".".into()]
        .into_iter()
        .find(|path| statfs(path).is_ok_and(|stats| stats.f_type != TMPFS_MAGIC))
        .context("found no directory on a disk; name one with --scratch")
}

/// Writes back every file under `path` and drops it from the page cache. Needs no root.
pub fn drop_caches(path: &Path) -> Result<()> {
    let evict = || -> std::io::Result<Vec<PathBuf>> {
        let kind = fs::metadata(path)?;
        if kind.is_dir() {
            return fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect();
        }
        if kind.is_file() {
            let file = File::open(path)?;
            file.sync_data()?;
            fadvise(&file, 0, None, Advice::DontNeed)?;
        }
        Ok(Vec::new())
    };
    match evict() {
        Ok(children) => children.iter().try_for_each(|child| drop_caches(child)),
        // A running broker deletes files as it likes.
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error).with_context(|| format!("cannot drop {path:?} from the cache")),
    }
}
