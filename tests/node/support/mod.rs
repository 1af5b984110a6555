//! What the tests share: a node to start, a raw client for each protocol, and record batches.

pub mod amqp;
pub mod batch;
pub mod broker;
pub mod cluster;
pub mod codec;
pub mod consumers;
pub mod driver;
pub mod groups;
pub mod http;
pub mod ledger;
pub mod links;
pub mod metrics;
pub mod mount;
pub mod network;
pub mod node;
pub mod observe;
pub mod requests;
pub mod rocketmq;
pub mod sasl;
pub mod share;
pub mod shell;
pub mod socket;
pub mod tls;
pub mod transactions;
pub mod wire;

use std::io::Write;
use std::time::{Duration, Instant, SystemTime};

pub use batch::{Batch, Record, StoredBatch};
pub use broker::Broker;
pub use cluster::Cluster;
pub use codec::Codec;
pub use ledger::Ledger;
pub use node::{Node, Stop};
pub use requests::Topic;
pub use wire::Client;

/// The limit of every wait. It only ends a test that hangs, so it is far above any real delay.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "waited {PATIENCE:?} for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A directory on the build's file system: `/tmp` often lacks direct I/O.
pub fn scratch_dir() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// A random source that `TEST_SEED` repeats. A failing test shows its seed.
pub fn seeded() -> fastrand::Rng {
    let given = std::env::var("TEST_SEED").ok().map(|seed| seed.parse().expect("TEST_SEED"));
    let seed = given.unwrap_or_else(|| fastrand::u64(..));
    println!("TEST_SEED={seed}");
    fastrand::Rng::with_seed(seed)
}

/// Tells whoever runs the tests something, even if the test passes.
pub fn note(kind: &str, text: &str) {
    let thread = std::thread::current();
    let line = format!("{kind} {}: {text}\n", thread.name().unwrap_or("a test"));
    // The test runner would hide `eprintln!`.
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

/// Names a test that cannot run here. With `CI=true` that is a failure.
#[track_caller]
pub fn skip(reason: &str) {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "CI skips nothing: {reason}");
    note("SKIPPED", reason);
}

/// Asserts that an error code is the named `ResponseError`, or `None`.
macro_rules! assert_code {
    ($code:expr, None $(, $($message:tt)+)?) => {
        assert_eq!(kafka_protocol::ResponseError::try_from_code($code), None $(, $($message)+)?)
    };
    ($code:expr, $error:ident $(, $($message:tt)+)?) => {
        assert_eq!(
            kafka_protocol::ResponseError::try_from_code($code),
            Some(kafka_protocol::ResponseError::$error)
            $(, $($message)+)?
        )
    };
}
pub(crate) use assert_code;
