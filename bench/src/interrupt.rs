//! Turns Ctrl-C into an error, so that a run unwinds and cleans up.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

static PENDING: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static EVER: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn install() -> Result<()> {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, Arc::clone(&PENDING))?;
        signal_hook::flag::register(signal, Arc::clone(&EVER))?;
    }
    Ok(())
}

/// Fails once for each signal: the first ends the run, a second the cleaning up.
pub fn check() -> Result<()> {
    ensure!(!PENDING.swap(false, Ordering::Relaxed), "interrupted");
    Ok(())
}

pub fn happened() -> bool {
    EVER.load(Ordering::Relaxed)
}
