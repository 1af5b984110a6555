//! A machine's disk as a test sees it: its faults, and ways to harm what it stores.

use std::cell::RefCell;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;

use super::contents::{Change, Contents, Image, Serial};
use super::names::{Edit, Names, Node};
use crate::{BLOCK, Space};

const EIO: i32 = 5;

/// A kind of request that can be made to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Open,
    Read,
    Write,
    Sync,
    /// Allocating and truncating.
    Resize,
    Rename,
    Remove,
    CreateDirectory,
    SyncDirectory,
    /// Asking for names, a length or the free space.
    Inspect,
}

/// How a disk behaves. By default it is sound, and as good as endless.
#[derive(Clone, Copy, Debug)]
pub struct Faults {
    /// The usual limit on each stage of an operation; one in 32 takes up to ten times as long.
    pub latency: Duration,
    /// The chance that an operation fails. A write that fails may have been made in part.
    pub error_rate: f64,
    /// Confines errors to one kind of operation.
    pub failing: Option<Operation>,
    /// Files grow only while their lengths add up to no more than this.
    pub capacity: u64,
    /// Whether syncs succeed without doing anything.
    pub ignores_syncs: bool,
}

impl Default for Faults {
    fn default() -> Self {
        Self {
            latency: Duration::from_micros(200),
            error_rate: 0.0,
            failing: None,
            capacity: 1 << 50,
            ignores_syncs: false,
        }
    }
}

/// What a disk has been through.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DiskStatistics {
    pub reads: u64,
    pub errors: u64,
    pub lost_writes: u64,
    pub torn_writes: u64,
    pub lost_names: u64,
}

pub(super) struct Drive {
    pub names: Names,
    pub faults: Faults,
    pub statistics: DiskStatistics,
    pub random: Rng,
    /// Operations that have begun and not completed, which no sync has to cover.
    pub in_flight: Vec<Serial>,
    operations: u64,
}

impl Drive {
    pub fn new_serial(&mut self) -> Serial {
        self.operations += 1;
        Serial(self.operations)
    }

    pub fn latency(&mut self) -> Duration {
        let limit = self.faults.latency * if self.random.u8(..32) == 0 { 10 } else { 1 };
        Duration::from_nanos(self.random.u64(..=limit.as_nanos() as u64))
    }

    pub fn attempt(&mut self, operation: Operation) -> io::Result<()> {
        let exposed = self.faults.failing.is_none_or(|failing| failing == operation);
        if exposed && self.random.f64() < self.faults.error_rate {
            self.statistics.errors += 1;
            return Err(io::Error::from_raw_os_error(EIO));
        }
        Ok(())
    }

    fn used(&self) -> u64 {
        self.names.files().map(|file| file.borrow().visible.length as u64).sum()
    }

    pub fn space(&self) -> Space {
        let total = self.faults.capacity;
        Space { total, available: total.saturating_sub(self.used()) }
    }

    pub fn check_room(&self, file: &RefCell<Contents>, length: usize) -> io::Result<()> {
        let growth = length.saturating_sub(file.borrow().visible.length) as u64;
        if growth > 0 && growth > self.space().available {
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(())
    }

    pub fn cut_power(&mut self) {
        self.statistics.lost_names += self.names.cut_power(&mut self.random);
        for file in self.names.files() {
            file.borrow_mut().cut_power(&mut self.random, &mut self.statistics);
        }
    }
}

/// One machine's disk, reached behind the back of its process. Paths are absolute, and the methods
/// panic if they name nothing.
#[derive(Clone)]
pub struct Disk(pub(super) Rc<RefCell<Drive>>);

impl Disk {
    pub(super) fn new(random: Rng) -> Self {
        let (names, faults, statistics, in_flight) = Default::default();
        let drive = Drive { names, faults, statistics, random, in_flight, operations: 0 };
        Self(Rc::new(RefCell::new(drive)))
    }

    pub fn faults(&self) -> Faults {
        self.0.borrow().faults
    }

    pub fn set_faults(&self, change: impl FnOnce(&mut Faults)) {
        let mut faults = self.faults();
        change(&mut faults);
        self.0.borrow_mut().faults = faults;
    }

    pub fn statistics(&self) -> DiskStatistics {
        self.0.borrow().statistics
    }

    /// The lengths of all files together.
    pub fn used(&self) -> u64 {
        self.0.borrow().used()
    }

    /// The names in a directory, in order.
    pub fn list(&self, directory: &Path) -> Vec<String> {
        let names = self.0.borrow().names.list(directory);
        names.unwrap_or_else(|error| panic!("{directory:?}: {error}"))
    }

    fn with_file<T>(&self, path: &Path, action: impl FnOnce(&mut Contents) -> T) -> T {
        let file = self.0.borrow().names.file(path);
        action(&mut file.unwrap_or_else(|error| panic!("{path:?}: {error}")).borrow_mut())
    }

    pub fn read(&self, path: &Path) -> Vec<u8> {
        self.with_file(path, |file| {
            let mut bytes = vec![0; file.visible.length];
            file.visible.read(0, &mut bytes);
            bytes
        })
    }

    /// Makes a durable directory.
    pub fn create_directory(&self, path: &Path) {
        let edit = Edit { removed: None, added: Some((path.into(), Node::Directory)) };
        self.0.borrow_mut().names.force(&edit);
    }

    /// Makes a durable file, in place of any of that name.
    pub fn create(&self, path: &Path, bytes: &[u8]) {
        let edit = Edit { removed: None, added: Some((path.into(), Node::File(Rc::default()))) };
        self.0.borrow_mut().names.force(&edit);
        self.damage(path, |image| {
            image.length = bytes.len();
            for (number, part) in bytes.chunks(BLOCK).enumerate() {
                image.block_mut(number)[..part.len()].copy_from_slice(part);
            }
        });
    }

    fn damage(&self, path: &Path, harm: impl Fn(&mut Image)) {
        self.with_file(path, |file| file.damage(harm));
    }

    pub fn flip_bit(&self, path: &Path, position: usize, bit: u8) {
        self.damage(path, |image| image.block_mut(position / BLOCK)[position % BLOCK] ^= 1 << bit);
    }

    /// Zeroes the block that holds `position`.
    pub fn zero_block(&self, path: &Path, position: usize) {
        self.damage(path, |image| image.block_mut(position / BLOCK).fill(0));
    }

    pub fn truncate(&self, path: &Path, length: usize) {
        self.damage(path, |image| image.apply(&Change::Shrink(length)));
    }

    pub fn delete(&self, path: &Path) {
        self.with_file(path, |_| {});
        self.0.borrow_mut().names.force(&Edit { removed: Some(path.into()), added: None });
    }
}
