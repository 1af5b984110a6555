//! A network of a test's own, in which it can have well-known ports.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

/// A network namespace with only loopback, inside a user namespace. It lasts as long as this.
pub struct PrivateNetwork {
    holder: Child,
    pid: String,
}

impl PrivateNetwork {
    /// `None` where user namespaces are not allowed, or `ip` or `nsenter` is missing.
    pub fn new() -> Option<Self> {
        const HOLD: &str =
            "PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && command -v nsenter && exec cat";
        let mut command = Command::new("unshare");
        command.args(["--user", "--map-root-user", "--net", "sh", "-c", HOLD]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let holder = command.spawn().ok()?;
        let mut network = Self { pid: holder.id().to_string(), holder };
        BufReader::new(network.holder.stdout.take()?).lines().next().map(|_| network)
    }

    /// The words that, before a command, run it in there.
    pub fn entry(&self) -> Vec<&str> {
        vec!["nsenter", "--user", "--net", "--preserve-credentials", "--target", &self.pid]
    }
}

impl Drop for PrivateNetwork {
    fn drop(&mut self) {
        let _ = self.holder.kill();
        let _ = self.holder.wait();
    }
}
