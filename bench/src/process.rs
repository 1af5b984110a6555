//! What a process uses, and children that end with the run.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::iter::Sum;
use std::process::Command;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::interrupt;

const STOP_PATIENCE: Duration = Duration::from_secs(10);
const BUFFERED_LINES: usize = 1024;

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    pub fn current() -> Self {
        Self(std::process::id())
    }

    /// User and system time of all threads, past and present. io_uring's workers are threads.
    pub fn cpu_time(self) -> Result<Duration> {
        let ticks = cpu_ticks(&self.read("stat")?).context("cannot parse a process's stat")?;
        Ok(Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64))
    }

    pub fn start_cpu_stopwatch(self) -> Result<CpuStopwatch> {
        Ok(CpuStopwatch { process: self, total: self.cpu_time()?, threads: self.thread_times()? })
    }

    /// The nanoseconds that each living thread has run, where the kernel keeps them.
    fn thread_times(self) -> Result<HashMap<OsString, u64>> {
        let time = |thread: fs::DirEntry| {
            let schedstat = fs::read_to_string(thread.path().join("schedstat")).ok()?;
            Some((thread.file_name(), schedstat.split(' ').next()?.parse().ok()?))
        };
        let threads = fs::read_dir(format!("/proc/{}/task", self.0))?;
        let times: HashMap<_, _> = threads.flatten().filter_map(time).collect();
        ensure!(times.values().any(|&time| time > 0), "this kernel keeps no schedstat");
        Ok(times)
    }

    /// Resident bytes that no file backs, which leaves out the page cache.
    pub fn anonymous_memory(self) -> Result<u64> {
        let status = self.read("status")?;
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
        let line = line.with_context(|| format!("process {} has ended", self.0))?;
        Ok(line.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
    }

    fn read(self, file: &str) -> Result<String> {
        fs::read_to_string(format!("/proc/{}/{file}", self.0))
            .with_context(|| format!("cannot find process {}", self.0))
    }
}

/// The sum of one reading from each process, unless there are none.
pub fn total<T: Sum>(processes: &[Process], read: fn(Process) -> Result<T>) -> Result<Option<T>> {
    (!processes.is_empty()).then(|| processes.iter().copied().map(read).sum()).transpose()
}

/// CPU time for a process so quiet that clock ticks are too coarse.
pub struct CpuStopwatch {
    process: Process,
    total: Duration,
    threads: HashMap<OsString, u64>,
}

impl CpuStopwatch {
    pub fn elapsed(&self) -> Result<Duration> {
        let now = self.process.start_cpu_stopwatch()?;
        let gain = |(id, time): (_, &u64)| time.saturating_sub(*self.threads.get(id).unwrap_or(&0));
        let living = Duration::from_nanos(now.threads.iter().map(gain).sum());
        // Only the total has the threads that ended. Its two parts are each rounded to a tick.
        let rounding = Duration::from_secs(2) / rustix::param::clock_ticks_per_second() as u32;
        Ok(living.max(now.total.saturating_sub(self.total + rounding)))
    }
}

fn cpu_ticks(stat: &str) -> Option<u64> {
    // The name before these fields may itself hold spaces and parentheses.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace().skip(11);
    Some(fields.next()?.parse::<u64>().ok()? + fields.next()?.parse::<u64>().ok()?)
}

/// A child process that is stopped when this is dropped.
pub struct Child {
    inner: std::process::Child,
    lines: Receiver<String>,
}

impl Child {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let spawned = command.stdin(std::process::Stdio::null()).spawn();
        let mut inner =
            spawned.with_context(|| format!("cannot run {:?}", command.get_program()))?;
        let (sender, lines) = mpsc::sync_channel(BUFFERED_LINES);
        if let Some(stdout) = inner.stdout.take() {
            let mut lines = BufReader::new(stdout).lines().map_while(Result::ok);
            thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
        }
        Ok(Self { inner, lines })
    }

    pub fn process(&self) -> Process {
        Process(self.inner.id())
    }

    /// The next line of its standard output, which must be piped.
    pub fn read_line(&mut self, patience: Duration) -> Result<String> {
        let began = Instant::now();
        loop {
            interrupt::check()?;
            match self.lines.recv_timeout(Duration::from_millis(200)) {
                Ok(line) => return Ok(line),
                Err(RecvTimeoutError::Disconnected) => bail!("it ended early"),
                Err(RecvTimeoutError::Timeout) => {
                    ensure!(began.elapsed() < patience, "it printed nothing for {patience:?}");
                }
            }
        }
    }

    pub fn ensure_running(&mut self) -> Result<()> {
        self.inner.try_wait()?.map_or(Ok(()), |status| bail!("it ended early ({status})"))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.ensure_running().is_ok() {
            let _ = kill_process(Pid::from_child(&self.inner), Signal::TERM);
        }
        let began = Instant::now();
        while self.ensure_running().is_ok() && began.elapsed() < STOP_PATIENCE {
            thread::sleep(Duration::from_millis(5));
        }
        let _ = self.inner.kill();
        let _ = self.inner.wait();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_time_is_found_after_an_awkward_name() {
        assert_eq!(cpu_ticks("7 (a) b (c) S 1 7 7 0 -1 4194560 90 0 0 0 120 34 5 6 20"), Some(154));
    }

    #[test]
    fn a_total_covers_every_process() {
        let id = |process: Process| Ok(process.0);
        assert_eq!(total(&[Process(1), Process(20)], id).unwrap(), Some(21));
        assert_eq!(total(&[], id).unwrap(), None);
        assert!(total(&[Process::current(), Process(0)], Process::cpu_time).is_err());
    }

    #[test]
    fn a_dropped_child_is_gone() {
        let child = Child::spawn(Command::new("sleep").arg("600")).unwrap();
        let process = child.process();
        process.cpu_time().unwrap();
        drop(child);
        assert!(process.cpu_time().is_err());
    }
}
