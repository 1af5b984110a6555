//! Waking a shard from another thread.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustix::event::{EventfdFlags, eventfd};

/// Tells a shard to look at its queues. It costs a system call only if the shard is asleep.
#[derive(Clone)]
pub struct Doorbell(Arc<Bell>);

// A cache line of its own, as other cores write to it.
#[repr(align(128))]
struct Bell {
    rung: AtomicBool,
    asleep: AtomicBool,
    event: OwnedFd,
}

impl Doorbell {
    pub fn new() -> io::Result<Self> {
        let event = eventfd(0, EventfdFlags::CLOEXEC)?;
        Ok(Self(Arc::new(Bell { rung: false.into(), asleep: false.into(), event })))
    }

    pub fn ring(&self) {
        if !self.0.rung.swap(true, SeqCst) && self.0.asleep.load(SeqCst) {
            // Fails only when the counter is full, and then the shard is woken anyway.
            let _ = rustix::io::write(&self.0.event, &1u64.to_ne_bytes());
        }
    }

    /// Announces sleep, and says whether it may begin. Each side writes its flag before it reads
    /// the other's, so one of them always notices.
    pub(super) fn may_sleep(&self) -> bool {
        self.0.asleep.store(true, SeqCst);
        !self.0.rung.load(SeqCst)
    }

    /// Announces waking, and says whether anybody rang.
    pub(super) fn answer(&self) -> bool {
        self.0.asleep.store(false, SeqCst);
        self.0.rung.swap(false, SeqCst)
    }

    pub(super) fn descriptor(&self) -> RawFd {
        self.0.event.as_raw_fd()
    }
}
