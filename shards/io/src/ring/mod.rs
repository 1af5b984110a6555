//! The real platform: a pinned thread whose one io_uring carries every socket, disk, timer and
//! wake-up operation, and is the only place where the thread sleeps.

mod disk;
mod doorbell;
mod limits;
mod reactor;
mod socket;
mod statistics;
mod thread;

pub use doorbell::Doorbell;
pub use limits::{SetupError, allowed_cores, lockable_bytes, prepare_process};
pub use socket::{Listener, Socket, ZeroCopy};
pub use statistics::{Counter, Statistics};
pub use thread::{Core, CoreOptions, run};
