//! Runs `ringmq`'s commands as a user's shell would, with pipes or on a terminal.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;

use serde_json::Value;

use super::node::node_binary;
use super::{Node, PATIENCE, wait_for};

/// A command that has ended.
#[derive(Debug)]
pub struct Ended {
    pub success: bool,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Ended {
    #[track_caller]
    pub fn text(self) -> String {
        assert!(self.success, "{}{}", String::from_utf8_lossy(&self.stdout), self.stderr);
        String::from_utf8(self.stdout).unwrap()
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    #[track_caller]
    pub fn json_lines(self) -> Vec<Value> {
        self.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn assert_fails(self, causes: &[&str]) {
        assert!(!self.success, "{self:?}");
        assert!(causes.iter().all(|cause| self.stderr.contains(cause)), "{}", self.stderr);
    }
}

/// A command that is running. Dropping it kills it.
pub struct Running {
    child: Child,
    lines: mpsc::Receiver<Vec<u8>>,
}

impl Running {
    fn spawn(command: &mut Command) -> Self {
        command
            .env("TZ", "UTC")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut stdout = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            let mut line = Vec::new();
            while stdout.read_until(b'\n', &mut line).unwrap() > 0 {
                let _ = sender.send(std::mem::take(&mut line));
            }
        });
        Self { child, lines }
    }

    /// `words` are as a shell takes them.
    pub fn start(words: &str) -> Self {
        Self::start_with(&[], words)
    }

    pub fn start_with(variables: &[(&str, &str)], words: &str) -> Self {
        let line = format!("exec '{}' {words}", node_binary());
        Self::spawn(Command::new("sh").envs(variables.iter().copied()).args(["-c", &line]))
    }

    /// A command that fails need not read its input.
    pub fn write(&mut self, input: &[u8]) {
        let _ = self.child.stdin.as_mut().unwrap().write_all(input);
    }

    pub fn line(&self) -> String {
        String::from_utf8(self.lines.recv_timeout(PATIENCE).unwrap()).unwrap()
    }

    pub fn finish(mut self, input: &[u8]) -> Ended {
        self.write(input);
        drop(self.child.stdin.take());
        self.wait()
    }

    fn wait(mut self) -> Ended {
        let status = wait_for("the command to end", || self.child.try_wait().unwrap());
        let stderr = std::io::read_to_string(self.child.stderr.take().unwrap()).unwrap();
        Ended { success: status.success(), stdout: self.lines.iter().flatten().collect(), stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Node {
    pub fn begin_command(&self, words: &str) -> Running {
        Running::start(&format!("--broker {} {words}", self.http()))
    }

    pub fn command(&self, words: &str) -> Ended {
        self.pipe(b"", words)
    }

    pub fn pipe(&self, input: impl AsRef<[u8]>, words: &str) -> Ended {
        self.begin_command(words).finish(input.as_ref())
    }

    /// All that the terminal showed is in `stdout`.
    pub fn on_terminal(&self, typed: &str, words: &str) -> Ended {
        let line = format!("exec '{}' {words} --broker {}", node_binary(), self.http());
        let mut script = Command::new("script");
        let mut running =
            Running::spawn(script.env("SHELL", "sh").args(["-qec", &line, "/dev/null"]));
        running.write(typed.as_bytes());
        running.wait()
    }
}
