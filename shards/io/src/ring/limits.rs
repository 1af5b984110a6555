//! What the kernel allows this process, and what to tell the operator when it is not enough.

use std::io;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, CpuSet, capabilities, sched_getaffinity};

/// Why a shard could not start.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(
        "io_uring is forbidden here ({0}). In a container, use a seccomp profile that allows \
         io_uring_setup, io_uring_enter and io_uring_register (Docker's default does not); on a \
         host, run `sysctl kernel.io_uring_disabled=0`"
    )]
    Forbidden(io::Error),
    #[error(
        "this kernel lacks the io_uring features that RingMQ needs ({0}). Use Linux 5.19 or later"
    )]
    OldKernel(io::Error),
    #[error(
        "there is not enough locked memory for an io_uring ({0}). Raise the limit with \
         `ulimit -l` or systemd's LimitMEMLOCK, or use fewer cores"
    )]
    LockedMemory(io::Error),
    #[error("cannot start a shard on core {core}: {reason}")]
    Other { core: usize, reason: String },
}

impl SetupError {
    pub(super) fn from_ring(core: usize, error: io::Error) -> Self {
        match Errno::from_io_error(&error) {
            Some(Errno::PERM | Errno::ACCESS | Errno::NOSYS) => Self::Forbidden(error),
            Some(Errno::INVAL) => Self::OldKernel(error),
            Some(Errno::NOMEM) => Self::LockedMemory(error),
            _ => Self::Other { core, reason: error.to_string() },
        }
    }
}

/// The cores that this process may run on.
pub fn allowed_cores() -> io::Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect())
}

/// Raises the process's soft limits, and says whether pools of `pool_bytes` in all may be
/// registered. Call it before starting any thread, when it is fastest.
///
/// Locked memory is counted for the user, not the process, and rings need some too. So a limit
/// that does not cover the pools is left alone, for other processes to start with.
pub fn prepare_process(pool_bytes: usize) -> bool {
    glommio::early_init();
    for resource in [Resource::Nofile, Resource::Memlock] {
        let mut limit = getrlimit(resource);
        limit.current = limit.maximum;
        // The limits in force are read again wherever they matter.
        let _ = setrlimit(resource, limit);
    }
    match lockable_bytes() {
        Some(limit) if limit <= pool_bytes as u64 => {
            report_unregistered(&format_args!("the limit is {} KiB", limit / 1024));
            false
        }
        _ => true,
    }
}

/// The limit on locked memory, unless there is none or this process is exempt.
pub fn lockable_bytes() -> Option<u64> {
    let exempt =
        capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    getrlimit(Resource::Memlock).current.filter(|_| !exempt)
}

pub(super) fn report_unregistered(cause: &dyn std::fmt::Display) {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        tracing::warn!(
            "locked memory is too low to register buffers ({cause}), so plain writes and sends \
             are used, at a few percent more CPU. To avoid that, raise the limit above the memory \
             budget with `ulimit -l` or systemd's LimitMEMLOCK"
        );
    });
}
