//! What a shard needs from the machine: tasks, time, memory, files, sockets and mailboxes.
//!
//! Storage code sees only [`Io`], which is backed either by a shard's ring ([`Core`]) or by the
//! simulator. All of RingMQ's `unsafe` is in [`ring`] and in the pool's memory mappings.

mod file;
mod histogram;
mod mailbox;
mod platform;
mod pool;
pub mod ring;
pub mod sim;
pub mod sync;
mod time;

pub use file::{Access, File};
pub use histogram::Histogram;
pub use mailbox::{Inbox, InboxSender, Mailbox, Wiring, inbox, mesh};
pub use platform::{FileBackend, Io, Pending, Platform, Space};
pub use pool::{BLOCK, Buffer, Pool, whole_blocks};
pub use ring::Core;
pub use time::{Moment, Sleep, Timers};
