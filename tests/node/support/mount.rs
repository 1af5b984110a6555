//! File systems of a test's own: in memory without root, or on an ext4 image with it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::{scratch_dir, skip, wait_for};

/// A mount in a user namespace that lasts as long as its one process. Others reach it through
/// that process's working directory, so a node on it runs as any other does.
pub struct MemoryMount {
    holder: Child,
    _point: TempDir,
}

impl MemoryMount {
    /// `None`, with the skip reported, where user namespaces are not allowed.
    pub fn new(kind: &str, options: &str) -> Option<Self> {
        const HOLD: &str = r#"mount -t "$1" -o "$2" none "$3" && cd "$3" && echo && exec cat"#;
        let point = scratch_dir();
        let holder = Command::new("unshare")
            .args(["--user", "--map-root-user", "--mount", "sh", "-c", HOLD, "sh", kind, options])
            .arg(point.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        let mount = holder.ok().and_then(|holder| {
            let mut mount = Self { holder, _point: point };
            BufReader::new(mount.holder.stdout.take()?).lines().next().map(|_| mount)
        });
        if mount.is_none() {
            skip(&format!("cannot mount a {kind} in a user namespace with `unshare`"));
        }
        mount
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/cwd", self.holder.id()).into()
    }
}

impl Drop for MemoryMount {
    fn drop(&mut self) {
        let _ = self.holder.kill();
        let _ = self.holder.wait();
    }
}

/// A new ext4 image, mounted through a loop device. Needs root.
pub struct Image(TempDir);

impl Image {
    pub fn new(bytes: u64) -> Self {
        let image = Self(scratch_dir());
        File::create(image.file()).unwrap().set_len(bytes).unwrap();
        fs::create_dir(image.path()).unwrap();
        run(Command::new("mkfs.ext4").args(["-q", "-b", "4096", "-m", "0"]).arg(image.file()));
        image.mount();
        image
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("mounted")
    }

    /// Drops all that the file system has not written, its journal too, and fails all later I/O.
    pub fn cut_power(&self) {
        let helper = script("cut_power.py");
        run(Command::new("python3").arg(helper).arg(self.path()).arg(self.file()));
    }

    pub fn restore_power(&self) {
        // The kernel closes the files of a dead process's rings a little after it.
        wait_for("the image to unmount", || self.unmount(&[]).then_some(()));
        self.mount();
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("image")
    }

    fn mount(&self) {
        run(Command::new("mount")
            .args(["-t", "ext4", "-o", "loop"])
            .args([self.file(), self.path()]));
    }

    fn unmount(&self, flags: &[&str]) -> bool {
        let output = Command::new("umount").args(flags).arg(self.path()).output();
        output.is_ok_and(|output| output.status.success())
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        self.unmount(&["--lazy"]);
    }
}

/// A helper for a system call that safe Rust cannot make.
pub fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/node/support").join(name)
}

fn run(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}
