//! What blocking and non-blocking connections share.

use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 256 << 20;

pub fn connect(address: &str) -> Result<TcpStream> {
    let mut outcome = Err(anyhow!("the name has no address"));
    let candidates = address.to_socket_addrs();
    for candidate in candidates.with_context(|| format!("cannot resolve {address:?}"))? {
        outcome = TcpStream::connect_timeout(&candidate, CONNECT_TIMEOUT).map_err(Into::into);
        if outcome.is_ok() {
            break;
        }
    }
    let stream = outcome.with_context(|| format!("cannot connect to {address:?}"))?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// The length that the four bytes before a response announce.
pub fn response_length(prefix: [u8; 4]) -> Result<usize> {
    let length = u32::from_be_bytes(prefix) as usize;
    ensure!(length <= MAX_RESPONSE_BYTES, "a response of {length} bytes is over the 256 MiB limit");
    Ok(length)
}
