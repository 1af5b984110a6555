//! The seam between storage code and the machine, which the simulator replaces.

use std::cell::Cell;
use std::fmt::Display;
use std::io;
use std::path::Path;
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use crate::{Access, Buffer, File, Moment, Pool, Sleep, Timers};

/// How long a loop may keep the shard to itself.
const TIME_SLICE: Duration = Duration::from_micros(500);

/// A disk operation. It may take effect from the moment it is made, polled or not.
pub type Pending<T> = Pin<Box<dyn Future<Output = io::Result<T>>>>;

/// A clock, a task queue and a file system. New, renamed and removed names survive a power cut
/// only after their directory is synced.
pub trait Platform {
    fn now(&self) -> Moment;
    fn unix_millis(&self) -> i64;
    fn random(&self) -> u64;
    /// Queues a task; never runs it before returning.
    fn spawn(&self, task: Pin<Box<dyn Future<Output = ()>>>);
    /// Ends the process. Only the simulator returns, and it runs none of the node's tasks again.
    fn halt(&self, reason: &str);

    fn open(&self, path: &Path, access: Access) -> Pending<Rc<dyn FileBackend>>;
    fn rename(&self, from: &Path, to: &Path) -> Pending<()>;
    fn remove(&self, path: &Path) -> Pending<()>;
    fn sync_directory(&self, path: &Path) -> Pending<()>;
    /// Succeeds if the directory exists. May block: for start-up.
    fn create_directory(&self, path: &Path) -> io::Result<()>;
    /// The names in a directory. May block: for start-up.
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;
    fn space(&self, path: &Path) -> io::Result<Space>;
}

/// The size of a file system, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub total: u64,
    /// What an ordinary user may still fill.
    pub available: u64,
}

/// An open file. Positions, lengths and addresses of reads and writes are multiples of
/// [`BLOCK`](crate::BLOCK).
pub trait FileBackend {
    /// Returns the buffer and how much of it was filled: all, unless the file ends sooner.
    fn read(&self, position: u64, buffer: Buffer) -> Pending<(Buffer, usize)>;
    /// Writes all of `data`. With `sync`, these bytes (and no others) are then on stable storage.
    fn write(&self, position: u64, data: Bytes, sync: bool) -> Pending<()>;
    /// Puts the file's length and every completed write on stable storage.
    fn sync(&self) -> Pending<()>;
    /// Reserves disk space up to `length`, which reads as zeros.
    fn allocate(&self, length: u64) -> Pending<()>;
    fn truncate(&self, length: u64) -> Pending<()>;
    fn length(&self) -> io::Result<u64>;
}

/// One shard's handle on its platform, timers and buffer pool. Cheap to clone.
#[derive(Clone)]
pub struct Io(Rc<Parts>);

struct Parts {
    platform: Box<dyn Platform>,
    timers: Rc<Timers>,
    pool: Pool,
    last_shared: Cell<Moment>,
}

impl Io {
    /// The caller fires `timers` as the platform's clock advances.
    pub fn new(platform: impl Platform + 'static, timers: Rc<Timers>, pool: Pool) -> Self {
        Self(Rc::new(Parts {
            platform: Box::new(platform),
            timers,
            pool,
            last_shared: Cell::default(),
        }))
    }

    pub fn pool(&self) -> &Pool {
        &self.0.pool
    }

    pub fn now(&self) -> Moment {
        self.0.platform.now()
    }

    /// When the shard last came out of its ring. Unlike [`now`](Self::now), it reads no clock.
    pub fn turn_began(&self) -> Moment {
        self.0.timers.fired_until()
    }

    /// The wall clock, which can jump.
    pub fn unix_millis(&self) -> i64 {
        self.0.platform.unix_millis()
    }

    /// A number that clients cannot guess; seeded in the simulator.
    pub fn random(&self) -> u64 {
        self.0.platform.random()
    }

    /// Runs `task` on this shard, after the tasks that are already runnable.
    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.0.platform.spawn(Box::pin(task));
    }

    /// For each round of a loop whose length a client chooses: now and then lets other tasks run.
    pub async fn share_time(&self) {
        if self.now().since(self.0.last_shared.get()) >= TIME_SLICE {
            futures_lite::future::yield_now().await;
            self.0.last_shared.set(self.now());
        }
    }

    pub fn sleep(&self, duration: Duration) -> Sleep {
        self.sleep_until(self.now() + duration)
    }

    pub fn sleep_until(&self, deadline: Moment) -> Sleep {
        self.0.timers.sleep_until(deadline)
    }

    /// Says that requests are streaming in which nothing can be done about before `moment`. Until
    /// then the shard may take them in a few at a time, rather than wake for each. The last call counts.
    pub fn doze_until(&self, moment: Moment) {
        self.0.timers.doze_until.set(moment);
    }

    /// The output of `future`, or `None` if `deadline` comes first.
    pub async fn before<T>(&self, deadline: Moment, future: impl Future<Output = T>) -> Option<T> {
        futures_lite::future::or(async { Some(future.await) }, async {
            self.sleep_until(deadline).await;
            None
        })
        .await
    }

    /// Ends the whole process after a fault that leaves the disk's state unknown.
    pub async fn halt<T>(&self, reason: impl Display) -> T {
        self.0.platform.halt(&reason.to_string());
        std::future::pending().await
    }

    pub async fn open(&self, path: &Path, access: Access) -> io::Result<File> {
        let backend = self.0.platform.open(path, access).await?;
        Ok(File::new(backend, self.pool().clone()))
    }

    pub fn rename(&self, from: &Path, to: &Path) -> Pending<()> {
        self.0.platform.rename(from, to)
    }

    pub fn remove(&self, path: &Path) -> Pending<()> {
        self.0.platform.remove(path)
    }

    pub fn sync_directory(&self, path: &Path) -> Pending<()> {
        self.0.platform.sync_directory(path)
    }

    pub fn create_directory(&self, path: &Path) -> io::Result<()> {
        self.0.platform.create_directory(path)
    }

    pub fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.0.platform.list(path)
    }

    pub fn space(&self, path: &Path) -> io::Result<Space> {
        self.0.platform.space(path)
    }
}
