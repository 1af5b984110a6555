//! The ring itself: the table of operations in flight, and registered buffers.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use io_uring::types::{SubmitArgs, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};
use rustix::io::Errno;
use slab::Slab;

use super::Statistics;
use super::limits::report_unregistered;
use crate::Pool;
use crate::sync::Budget;

/// Ring sizes to try, as a ring counts against locked memory. A full submission queue is just
/// submitted early, and the kernel keeps completions that do not fit.
const SUBMISSION_SLOTS: [u32; 2] = [512, 32];
const COMPLETIONS_PER_SUBMISSION: u32 = 8;
const MANY_COMPLETIONS: usize = 32;

/// Marks a cancellation, whose own completion is of no interest.
const UNTRACKED: u64 = u64::MAX;

pub(super) struct Reactor {
    ring: RefCell<IoUring>,
    operations: RefCell<Slab<Slot>>,
    registered_chunks: RefCell<Vec<bool>>,
    may_register: Cell<bool>,
    pub pool: Pool,
    /// What zero-copy sends may keep alive, which they do until their peers read.
    pub zero_copy: Budget,
    pub statistics: Arc<Statistics>,
}

/// How long a turn waits.
#[derive(Clone, Copy)]
pub(super) enum Wait {
    Not,
    /// For a completion, or at most this long.
    ForFirst(Option<Duration>),
    /// This long, unless many operations complete.
    ForMany(Duration),
}

/// Owns what the kernel may still touch, and is called with the last completion's result.
type Cleanup = Box<dyn FnOnce(i32)>;

#[derive(Default)]
struct Slot {
    result: Option<i32>,
    waker: Option<Waker>,
    cleanup: Option<Cleanup>,
    kernel_is_done: bool,
    future_is_gone: bool,
}

impl Reactor {
    pub fn new(
        core: usize,
        pool: Pool,
        register: bool,
        statistics: Arc<Statistics>,
    ) -> io::Result<Self> {
        let ring = build_ring(SUBMISSION_SLOTS[0]).or_else(|_| build_ring(SUBMISSION_SLOTS[1]))?;
        // SAFETY: an all-zero `cpu_set_t` is the empty set, and `CPU_SET` checks its bounds.
        let cores = unsafe {
            let mut cores = std::mem::zeroed();
            libc::CPU_SET(core, &mut cores);
            cores
        };
        // The kernel's workers for this ring stay off other shards' cores.
        ring.submitter().register_iowq_aff(&cores)?;
        if register {
            ring.submitter().register_buffers_sparse(pool.chunk_count() as u32)?;
        }
        Ok(Self {
            ring: RefCell::new(ring),
            operations: RefCell::default(),
            registered_chunks: RefCell::new(vec![false; pool.chunk_count()]),
            may_register: Cell::new(register),
            zero_copy: Budget::new(pool.capacity() / 8),
            pool,
            statistics,
        })
    }

    /// The registered buffer that holds all of `bytes`, registering it on its first use.
    pub fn registered_index(&self, bytes: &[u8]) -> Option<u16> {
        let (number, addresses) = self.pool.chunk_of(bytes)?;
        let registered = &mut self.registered_chunks.borrow_mut()[number];
        if !*registered && self.may_register.get() {
            let chunk = libc::iovec { iov_base: addresses.start as _, iov_len: addresses.len() };
            let ring = self.ring.borrow();
            // SAFETY: the chunk is part of the pool's mapping, which outlives the ring.
            match unsafe { ring.submitter().register_buffers_update(number as u32, &[chunk], None) }
            {
                Ok(()) => {
                    *registered = true;
                    self.statistics.registered_bytes.add(addresses.len() as u64);
                }
                Err(error) => {
                    self.may_register.set(false);
                    report_unregistered(&error);
                }
            }
        }
        registered.then_some(number as u16)
    }

    /// Queues an operation for the next [`turn`](Self::turn).
    ///
    /// # Safety
    /// `resources` must own every descriptor and all memory that `entry` refers to, at addresses
    /// that do not change when it moves.
    pub unsafe fn submit<T: 'static>(
        self: &Rc<Self>,
        entry: squeue::Entry,
        resources: T,
    ) -> Operation<T> {
        let key = self.operations.borrow_mut().insert(Slot::default());
        // SAFETY: `Operation` keeps `resources` until the kernel is done, even if it is dropped.
        unsafe { self.push(&entry.user_data(key as u64)) };
        Operation { reactor: self.clone(), key, resources: Some(resources), opens: false }
    }

    /// # Safety
    /// What `entry` refers to must stay valid until its last completion.
    unsafe fn push(&self, entry: &squeue::Entry) {
        // SAFETY: the caller's promise.
        while unsafe { self.ring.borrow_mut().submission().push(entry) }.is_err() {
            self.turn(Wait::Not);
        }
    }

    /// Submits what is queued, waits, and wakes the tasks whose operations have completed. Returns
    /// about how many bytes those have moved.
    pub fn turn(&self, wait: Wait) -> usize {
        self.statistics.ring_entries.add(1);
        let mut ring = self.ring.borrow_mut();
        let submit_and_wait = |ring: &IoUring, completions, patience: Duration| {
            let timeout = Timespec::from(patience);
            ring.submitter().submit_with_args(completions, &SubmitArgs::new().timespec(&timeout))
        };
        let entered = match wait {
            Wait::Not | Wait::ForFirst(Some(Duration::ZERO)) => {
                let queued = ring.submission().len() as u32;
                let flags = io_uring::EnterFlags::GETEVENTS.bits();
                // SAFETY: no argument is passed. GETEVENTS runs deferred completions.
                unsafe { ring.submitter().enter::<libc::sigset_t>(queued, 0, flags, None) }
            }
            Wait::ForFirst(None) => ring.submit_and_wait(1),
            Wait::ForFirst(Some(patience)) => submit_and_wait(&ring, 1, patience),
            Wait::ForMany(patience) => submit_and_wait(&ring, MANY_COMPLETIONS, patience),
        };
        if let Err(error) = entered {
            let passing = [Errno::TIME, Errno::INTR, Errno::BUSY, Errno::AGAIN];
            let errno = Errno::from_io_error(&error);
            assert!(errno.is_some_and(|errno| passing.contains(&errno)), "io_uring: {error}");
        }
        let (mut cleanups, mut moved) = (Vec::new(), 0);
        let mut operations = self.operations.borrow_mut();
        for completion in ring.completion().filter(|entry| entry.user_data() != UNTRACKED) {
            let key = completion.user_data() as usize;
            let slot = &mut operations[key];
            slot.result.get_or_insert(completion.result());
            moved += completion.result().max(0) as usize;
            if let Some(waker) = slot.waker.take() {
                waker.wake();
            }
            if !cqueue::more(completion.flags()) {
                slot.kernel_is_done = true;
                cleanups.extend(slot.cleanup.take().map(|cleanup| (cleanup, completion.result())));
                if slot.future_is_gone {
                    operations.remove(key);
                }
            }
        }
        drop((operations, ring));
        for (cleanup, result) in cleanups {
            cleanup(result);
        }
        moved
    }
}

impl Drop for Reactor {
    fn drop(&mut self) {
        // Closing a ring does not wait for its operations, so their memory must never be reused.
        std::mem::forget(self.operations.take());
    }
}

fn build_ring(slots: u32) -> io::Result<IoUring> {
    let mut basic = IoUring::builder();
    basic.setup_cqsize(slots * COMPLETIONS_PER_SUBMISSION).setup_submit_all().setup_coop_taskrun();
    // Linux 6.1 can also keep all completion work until the thread asks for it.
    let mut deferring = basic.clone();
    deferring.setup_single_issuer().setup_defer_taskrun();
    deferring.build(slots).or_else(|_| basic.build(slots))
}

/// An operation in flight. Dropping it cancels the operation, and leaves its resources in the
/// table until the kernel has let go of them.
pub(super) struct Operation<T: 'static> {
    reactor: Rc<Reactor>,
    key: usize,
    resources: Option<T>,
    opens: bool,
}

impl<T> Unpin for Operation<T> {}

impl<T> Operation<T> {
    /// Calls `cleanup` at the last completion, which for a zero-copy send follows the result.
    pub fn finally(self, cleanup: impl FnOnce(i32) + 'static) -> Self {
        self.reactor.operations.borrow_mut()[self.key].cleanup = Some(Box::new(cleanup));
        self
    }

    /// Awaits an operation whose result is a new descriptor.
    ///
    /// # Safety
    /// A successful result must be a descriptor that nothing else owns.
    pub unsafe fn descriptor(mut self) -> impl Future<Output = io::Result<OwnedFd>> {
        self.opens = true;
        // SAFETY: the caller's promise.
        async { self.await.0.map(|raw| unsafe { OwnedFd::from_raw_fd(raw as i32) }) }
    }
}

impl<T> Future for Operation<T> {
    type Output = (io::Result<usize>, T);

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let slot = &mut this.reactor.operations.borrow_mut()[this.key];
        let Some(result) = slot.result else {
            if !slot.waker.as_ref().is_some_and(|waker| waker.will_wake(context.waker())) {
                slot.waker = Some(context.waker().clone());
            }
            return Poll::Pending;
        };
        let result = usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result));
        Poll::Ready((result, this.resources.take().expect("polled after completion")))
    }
}

impl<T> Drop for Operation<T> {
    fn drop(&mut self) {
        let mut operations = self.reactor.operations.borrow_mut();
        let slot = &mut operations[self.key];
        slot.future_is_gone = true;
        let (result, kernel_is_done) = (slot.result, slot.kernel_is_done);
        if let Some(resources) = self.resources.take() {
            let (opens, earlier) = (self.opens, slot.cleanup.take());
            slot.cleanup = Some(Box::new(move |result| {
                if opens && result >= 0 {
                    // SAFETY: promised to `descriptor`, whose future never saw this result.
                    drop(unsafe { OwnedFd::from_raw_fd(result) });
                }
                earlier.into_iter().for_each(|cleanup| cleanup(result));
                drop(resources);
            }));
        }
        let finished = kernel_is_done.then(|| operations.remove(self.key));
        drop(operations);
        match (finished.and_then(|slot| slot.cleanup), result) {
            (Some(cleanup), Some(result)) => cleanup(result),
            (_, None) => {
                let cancel = opcode::AsyncCancel::new(self.key as u64).build();
                // SAFETY: a cancellation refers to no memory. It is queued before any operation
                // that reuses the key.
                unsafe { self.reactor.push(&cancel.user_data(UNTRACKED)) };
            }
            (None, Some(_)) => {}
        }
    }
}
