//! Turns a panic on any thread into a value.

use std::backtrace::Backtrace;
use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;

pub struct Panic {
    /// The file and the line.
    pub place: String,
    message: String,
    backtrace: Backtrace,
}

/// Those that follow are its consequences.
static FIRST: Mutex<Option<Panic>> = Mutex::new(None);

impl fmt::Display for Panic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "panicked at {}: {}\n{}", self.place, self.message, self.backtrace)
    }
}

pub fn watch() {
    panic::set_hook(Box::new(|panic| {
        FIRST.lock().unwrap().get_or_insert_with(|| Panic {
            place: panic.location().map(|it| format!("{}:{}", it.file(), it.line())).unwrap(),
            message: panic.payload_as_str().unwrap_or_default().to_owned(),
            backtrace: Backtrace::force_capture(),
        });
    }));
}

pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T, Panic> {
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    let first = FIRST.lock().unwrap().take();
    first.map_or_else(|| Ok(outcome.expect("panics are watched")), Err)
}

/// Panics if `work` holds more than `bytes` of the heap at any time.
#[track_caller]
pub fn within<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    let mut outcome = None;
    // The counter does not survive being unwound through.
    let used =
        allocation_counter::measure(|| outcome = Some(panic::catch_unwind(AssertUnwindSafe(work))));
    let value = outcome.unwrap().unwrap_or_else(|payload| panic::resume_unwind(payload));
    assert!(used.bytes_max <= bytes as u64, "{} bytes were allocated of {bytes}", used.bytes_max);
    value
}
