//! The addresses of hosts that are not peers.

use std::io;
use std::net::SocketAddr;

use ringmq_io::Io;

use super::resolver::resolve;
use crate::config::Endpoint;

/// IPv4 comes first.
pub async fn look_up(io: &Io, endpoint: &Endpoint) -> io::Result<Vec<SocketAddr>> {
    let mut addresses = resolve(io, endpoint).await?;
    addresses.sort_by_key(SocketAddr::is_ipv6);
    Ok(addresses)
}
