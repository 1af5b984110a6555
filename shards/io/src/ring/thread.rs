//! A shard's thread: glommio places it and schedules its tasks, and our ring does the waiting.
//!
//! glommio can park with runnable tasks, and only notices other threads at its preemption timer.
//! So it is never allowed to park: a root task stays runnable, and sleeps in our ring whenever no
//! other task was woken. Nothing may use glommio's own timers, channels, files or sockets.

use std::cell::Cell;
use std::future::poll_fn;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::Path;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant, SystemTime};

use futures_lite::future::yield_now;
use glommio::{GlommioError, LocalExecutorBuilder, Placement, ReactorErrorKind};
use io_uring::{opcode, types::Fd};

use super::reactor::{Reactor, Wait};
use super::{Doorbell, SetupError, Statistics, disk};
use crate::sync::Signal;
use crate::{Access, FileBackend, Io, Moment, Pending, Platform, Pool, Space, Timers};

/// How often tasks may wake each other before the ring gets its turn. A few rounds let a request
/// reach the log, and a completed write its sockets, within one system call.
const ROUNDS_PER_TURN: usize = 4;

/// The most that dozing delays anything.
const LONGEST_DOZE: Duration = Duration::from_micros(250);
/// A turn that moves this much shows a transfer, which dozing would slow down at every step.
const TRANSFER_BYTES: usize = 64 << 10;
const ALERT_AFTER_TRANSFER: Duration = Duration::from_millis(5);

const NEVER: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Larger than any disk, and still safe to take percentages of.
const UNLIMITED_BYTES: u64 = 1 << 56;

/// The exit status after [`Io::halt`]: `EX_IOERR`.
const HALT_STATUS: i32 = 74;

thread_local! {
    static TASK_IS_RUNNABLE: Cell<bool> = const { Cell::new(false) };
}

/// What one shard is started with.
pub struct CoreOptions {
    /// The core to pin the thread to.
    pub core: usize,
    pub pool_bytes: usize,
    pub register_buffers: bool,
    pub doorbell: Doorbell,
    pub statistics: Arc<Statistics>,
}

/// A running shard's ring. Cheap to clone.
#[derive(Clone)]
pub struct Core(Rc<Running>);

struct Running {
    io: Io,
    reactor: Rc<Reactor>,
    timers: Rc<Timers>,
    doorbell: Doorbell,
    doorbell_rings: Cell<u64>,
    doorbell_rang: Signal,
    alert_until: Cell<Moment>,
}

/// Makes the calling thread a shard, and runs `main` on it. Other tasks end with `main`.
pub fn run<T: 'static, F: Future<Output = T> + 'static>(
    options: CoreOptions,
    main: impl FnOnce(Core) -> F + 'static,
) -> Result<T, SetupError> {
    let CoreOptions { core, pool_bytes, register_buffers, doorbell, statistics } = options;
    let failed = |reason: String| SetupError::Other { core, reason };
    // Pinned first, so that the ring's and the pool's memory is near the core.
    let mut cores = rustix::thread::CpuSet::new();
    cores.set(core);
    rustix::thread::sched_setaffinity(None, &cores).map_err(|error| failed(error.to_string()))?;
    let reactor = Reactor::new(core, Pool::new(pool_bytes), register_buffers, statistics)
        .map_err(|error| SetupError::from_ring(core, error))?;

    let builder = LocalExecutorBuilder::new(Placement::Fixed(core));
    match builder.io_memory(0).ring_depth(8).preempt_timer(NEVER).make() {
        Ok(executor) => Ok(executor.run(Core::new(reactor, doorbell, None).drive(main))),
        // glommio insists on locked memory for rings of its own, which we never use.
        Err(error) if lacks_locked_memory(&error) => {
            let queue = Rc::new(async_executor::LocalExecutor::new());
            let root = queue.spawn(Core::new(reactor, doorbell, Some(queue.clone())).drive(main));
            while !root.is_finished() {
                queue.try_tick();
            }
            Ok(futures_lite::future::block_on(root))
        }
        Err(error) => Err(failed(error.to_string())),
    }
}

fn lacks_locked_memory(error: &GlommioError<()>) -> bool {
    match error {
        GlommioError::ReactorError(ReactorErrorKind::MemLockLimit(..)) => true,
        // The builder turns that error into text.
        GlommioError::IoError(error) => {
            error.kind() == io::ErrorKind::OutOfMemory || error.to_string().contains("MemLockLimit")
        }
        _ => false,
    }
}

type PlainQueue = Rc<async_executor::LocalExecutor<'static>>;

impl Core {
    fn new(reactor: Reactor, doorbell: Doorbell, plain_queue: Option<PlainQueue>) -> Self {
        let (reactor, timers) = (Rc::new(reactor), Rc::new(Timers::default()));
        let platform = Ring { reactor: reactor.clone(), started: Instant::now(), plain_queue };
        Self(Rc::new(Running {
            io: Io::new(platform, timers.clone(), reactor.pool.clone()),
            reactor,
            timers,
            doorbell,
            doorbell_rings: Cell::new(0),
            doorbell_rang: Signal::default(),
            alert_until: Cell::default(),
        }))
    }

    pub fn io(&self) -> &Io {
        &self.0.io
    }

    pub(super) fn reactor(&self) -> &Rc<Reactor> {
        &self.0.reactor
    }

    pub(crate) fn statistics(&self) -> &Statistics {
        &self.0.reactor.statistics
    }

    /// How often the doorbell was answered. Read it before looking at a queue.
    pub(crate) fn doorbell_rings(&self) -> u64 {
        self.0.doorbell_rings.get()
    }

    pub(crate) async fn doorbell_after(&self, rings: u64) {
        self.0.doorbell_rang.until(|| self.doorbell_rings() != rings).await;
    }

    async fn drive<T: 'static, F: Future<Output = T> + 'static>(
        self,
        main: impl FnOnce(Core) -> F + 'static,
    ) -> T {
        let outcome = Rc::new(Cell::new(None));
        let (core, slot) = (self.clone(), outcome.clone());
        self.io().spawn(async move { slot.set(Some(main(core).await)) });
        self.io().spawn(self.clone().listen_to_doorbell());
        loop {
            for _ in 0..ROUNDS_PER_TURN {
                if !TASK_IS_RUNNABLE.replace(false) {
                    break;
                }
                yield_now().await;
            }
            if let Some(outcome) = outcome.take() {
                return outcome;
            }
            self.turn();
        }
    }

    fn wait(&self) -> Wait {
        let Running { io, timers, doorbell, alert_until, .. } = &*self.0;
        if TASK_IS_RUNNABLE.get() || !doorbell.may_sleep() {
            return Wait::Not;
        }
        let now = io.now();
        let patience = timers.next_deadline().map(|deadline| deadline.since(now).min(NEVER));
        let doze = timers.doze_until.get().since(now).min(patience.unwrap_or(NEVER));
        match doze.is_zero() || now < alert_until.get() {
            true => Wait::ForFirst(patience),
            false => Wait::ForMany(doze.min(LONGEST_DOZE)),
        }
    }

    fn turn(&self) {
        let Running { io, reactor, timers, doorbell, doorbell_rings, doorbell_rang, alert_until } =
            &*self.0;
        let moved = reactor.turn(self.wait());
        timers.fire(io.now());
        if moved >= TRANSFER_BYTES {
            alert_until.set(io.turn_began() + ALERT_AFTER_TRANSFER);
        }
        if doorbell.answer() {
            doorbell_rings.set(doorbell_rings.get() + 1);
            doorbell_rang.notify();
        }
    }

    /// Keeps a read of the doorbell's event in the ring, so that ringing ends a sleep.
    #[allow(unsafe_code)]
    async fn listen_to_doorbell(self) {
        let mut resources = (vec![0u8; 8], self.0.doorbell.clone());
        loop {
            let entry =
                opcode::Read::new(Fd(resources.1.descriptor()), resources.0.as_mut_ptr(), 8);
            // SAFETY: the operation owns the buffer and keeps the event open.
            (_, resources) = unsafe { self.reactor().submit(entry.build(), resources) }.await;
        }
    }
}

/// Tells the root task that there is work, whenever the task behind it is woken.
struct FlaggingWaker(Waker);

impl Wake for FlaggingWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        TASK_IS_RUNNABLE.set(true);
        self.0.wake_by_ref();
    }
}

struct Ring {
    reactor: Rc<Reactor>,
    started: Instant,
    /// Schedules the tasks where glommio cannot start.
    plain_queue: Option<PlainQueue>,
}

impl Platform for Ring {
    fn now(&self) -> Moment {
        Moment(self.started.elapsed())
    }

    fn unix_millis(&self) -> i64 {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
    }

    fn random(&self) -> u64 {
        // The standard library keys these from the kernel's random source.
        RandomState::new().hash_one(self.now().0)
    }

    fn spawn(&self, mut task: Pin<Box<dyn Future<Output = ()>>>) {
        let mut flagging = None;
        let task = poll_fn(move |context| {
            let wrap = || Waker::from(Arc::new(FlaggingWaker(context.waker().clone())));
            task.as_mut().poll(&mut Context::from_waker(flagging.get_or_insert_with(wrap)))
        });
        TASK_IS_RUNNABLE.set(true);
        match &self.plain_queue {
            Some(queue) => queue.spawn(task).detach(),
            // Unlike `spawn_local`, this does not run the task on the spot.
            None => drop(
                glommio::spawn_local_into(task, glommio::TaskQueueHandle::default())
                    .expect("the default task queue exists")
                    .detach(),
            ),
        }
    }

    fn halt(&self, reason: &str) {
        tracing::error!("stopping at once: {reason}");
        std::process::exit(HALT_STATUS);
    }

    fn open(&self, path: &Path, access: Access) -> Pending<Rc<dyn FileBackend>> {
        let (reactor, path) = (self.reactor.clone(), path.to_owned());
        Box::pin(async move { Ok(Rc::new(disk::open(&reactor, &path, access).await?) as _) })
    }

    fn rename(&self, from: &Path, to: &Path) -> Pending<()> {
        let (reactor, from, to) = (self.reactor.clone(), from.to_owned(), to.to_owned());
        Box::pin(async move { disk::rename(&reactor, &from, &to).await })
    }

    fn remove(&self, path: &Path) -> Pending<()> {
        let (reactor, path) = (self.reactor.clone(), path.to_owned());
        Box::pin(async move { disk::remove(&reactor, &path).await })
    }

    fn sync_directory(&self, path: &Path) -> Pending<()> {
        let (reactor, path) = (self.reactor.clone(), path.to_owned());
        Box::pin(async move { disk::sync_directory(&reactor, &path).await })
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        std::fs::create_dir_all(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let names = std::fs::read_dir(path)?;
        names.map(|name| Ok(name?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn space(&self, path: &Path) -> io::Result<Space> {
        let disk = rustix::fs::statvfs(path)?;
        // Some file systems, such as ramfs and many in user space, state no size.
        if disk.f_blocks == 0 {
            return Ok(Space { total: UNLIMITED_BYTES, available: UNLIMITED_BYTES });
        }
        Ok(Space { total: disk.f_blocks * disk.f_frsize, available: disk.f_bavail * disk.f_frsize })
    }
}
