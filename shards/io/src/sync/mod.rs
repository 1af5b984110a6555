//! Ways for the tasks of one shard to wait for each other. None of them crosses threads.

mod budget;
mod promise;
mod signal;

pub use budget::{Budget, Permit};
pub use promise::{Promise, Promised, promise};
pub use signal::Signal;
