//! A machine: a disk, a wall clock, and at most one process.

use std::cell::{Cell, RefCell};
use std::io;
use std::path::Path;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Waker;

use super::disk::{Disk, Operation};
use super::executor::{Executor, Process};
use super::operations::Port;
use crate::{Access, FileBackend, Io, Moment, Pending, Platform, Pool, Space};

const FIRST_UNIX_MILLIS: i64 = 1_700_000_000_000;

/// One computer of a [`Simulation`](super::Simulation).
pub struct Machine {
    executor: Rc<Executor>,
    disk: Disk,
    /// The wall clock when the simulation began.
    epoch: Rc<Cell<i64>>,
    /// The last that was booted.
    process: RefCell<Rc<Process>>,
}

impl Machine {
    pub(super) fn new(executor: Rc<Executor>) -> Self {
        let disk = Disk::new(executor.random().fork());
        let process = Process { ended: Cell::new(true), ..Process::default() };
        let epoch = Rc::new(Cell::new(FIRST_UNIX_MILLIS));
        Self { executor, disk, epoch, process: RefCell::new(Rc::new(process)) }
    }

    pub fn disk(&self) -> &Disk {
        &self.disk
    }

    /// Starts a process without tasks.
    pub fn boot(&self, pool: Pool) -> Io {
        assert!(!self.is_running(), "the machine is running already");
        self.disk.0.borrow_mut().in_flight.clear();
        self.process.take();
        let (executor, process) = (self.executor.clone(), self.process.borrow().clone());
        let port = Port { executor, process, disk: self.disk.clone() };
        Io::new(Booted { port, epoch: self.epoch.clone() }, self.executor.timers.clone(), pool)
    }

    pub fn is_running(&self) -> bool {
        !self.process.borrow().ended.get()
    }

    /// Why the last process ended itself, if it did.
    pub fn halt_reason(&self) -> Option<String> {
        self.process.borrow().halt_reason.get().cloned()
    }

    /// Drops the process's tasks. What it wrote stays in the drive's cache.
    pub fn kill(&self) {
        self.process.borrow().ended.set(true);
        self.executor.drop_tasks(|process| process.ended.get());
    }

    /// Kills the process, and loses, keeps or tears whatever is not synced.
    pub fn cut_power(&self) {
        self.kill();
        self.disk.0.borrow_mut().cut_power();
    }

    /// Runs none of the process's tasks until it is resumed, while time goes on.
    pub fn pause(&self) {
        self.process.borrow().held.borrow_mut().get_or_insert_default();
    }

    pub fn resume(&self) {
        self.process.borrow().held.take().into_iter().flatten().for_each(Waker::wake);
    }

    /// Makes the wall clock jump, forwards or back.
    pub fn shift_clock(&self, millis: i64) {
        self.epoch.set(self.epoch.get() + millis);
    }
}

struct Booted {
    port: Port,
    epoch: Rc<Cell<i64>>,
}

impl Platform for Booted {
    fn now(&self) -> Moment {
        self.port.executor.now()
    }

    fn unix_millis(&self) -> i64 {
        self.epoch.get() + self.now().0.as_millis() as i64
    }

    fn random(&self) -> u64 {
        self.port.executor.random().u64(..)
    }

    fn spawn(&self, task: Pin<Box<dyn Future<Output = ()>>>) {
        self.port.executor.spawn(&self.port.process, task);
    }

    fn halt(&self, reason: &str) {
        self.port.process.halt_reason.get_or_init(|| reason.to_owned());
        self.port.process.ended.set(true);
        self.port.executor.drop_tasks(|process| process.ended.get());
    }

    fn open(&self, path: &Path, access: Access) -> Pending<Rc<dyn FileBackend>> {
        self.port.open(path.into(), access)
    }

    fn rename(&self, from: &Path, to: &Path) -> Pending<()> {
        self.port.rename(from.into(), to.into())
    }

    fn remove(&self, path: &Path) -> Pending<()> {
        self.port.remove(path.into())
    }

    fn sync_directory(&self, path: &Path) -> Pending<()> {
        self.port.sync_directory(path.into())
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        self.port.create_directory(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let mut drive = self.port.drive();
        drive.attempt(Operation::Inspect)?;
        let mut names = drive.names.list(path)?;
        drive.random.shuffle(&mut names);
        Ok(names)
    }

    fn space(&self, _path: &Path) -> io::Result<Space> {
        let mut drive = self.port.drive();
        drive.attempt(Operation::Inspect)?;
        Ok(drive.space())
    }
}
