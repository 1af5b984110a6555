//! Reads the certificates again, on SIGHUP and when their files change.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use signal_hook::consts::SIGHUP;

use super::StartError;
use crate::config::Settings;
use crate::net::tls::Certificates;

const REMINDER_INTERVAL: Duration = Duration::from_secs(24 * 60 * 60);

/// Gives the certificates, and what starts the thread that keeps them current. From here on SIGHUP
/// does not end the process.
pub(super) fn load_certificates(
    settings: &Settings,
) -> Result<(Arc<Certificates>, impl FnOnce() -> io::Result<()> + use<>), StartError> {
    let hangups = catch_hangups(settings.tls_reload_interval).map_err(StartError::Process)?;
    let (certificates, seen) =
        (Arc::<Certificates>::default(), Certificates::fingerprint(settings));
    certificates.load(settings)?;
    let (watched, settings) = (certificates.clone(), settings.clone());
    let thread = std::thread::Builder::new().name("certificates".to_owned());
    let start = move || thread.spawn(move || watch(&watched, &settings, hangups, seen)).map(drop);
    Ok((certificates, start))
}

/// A read gives a byte for each signal, or fails after `interval`.
fn catch_hangups(interval: Option<Duration>) -> io::Result<UnixStream> {
    let (hangups, sender) = UnixStream::pair()?;
    hangups.set_read_timeout(Some(interval.unwrap_or(REMINDER_INTERVAL).min(REMINDER_INTERVAL)))?;
    signal_hook::low_level::pipe::register(SIGHUP, sender)?;
    Ok(hangups)
}

fn watch(certificates: &Certificates, settings: &Settings, mut hangups: UnixStream, mut seen: u64) {
    let (mut reminded, mut complaint) = (Instant::now(), None);
    loop {
        let is_told = hangups.read(&mut [0; 64]).is_ok();
        if certificates.expiry().is_none() {
            if is_told {
                tracing::info!("SIGHUP reloads certificates, and this node has none");
            }
            continue;
        }
        let found = Certificates::fingerprint(settings);
        if is_told || (found != seen && settings.tls_reload_interval.is_some()) {
            // Files that failed are tried again, as a certificate may only have been early.
            match certificates.load(settings) {
                Ok(()) => {
                    tracing::info!("reloaded the certificates");
                    (seen, complaint) = (found, None);
                }
                Err(error) if complaint.replace(found) != Some(found) || is_told => {
                    tracing::error!("keeping the old certificates: {error}");
                }
                Err(_) => {}
            }
        }
        if reminded.elapsed() >= REMINDER_INTERVAL {
            reminded = Instant::now();
            certificates.warn_of_expiry();
        }
    }
}
