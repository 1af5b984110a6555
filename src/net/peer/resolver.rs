//! Looks up host names on a side thread, as that blocks.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::LazyLock;
use std::sync::mpsc::{self, SyncSender, TryRecvError};
use std::time::Duration;

use ringmq_io::Io;

use crate::config::Endpoint;

const MAX_WAITING: usize = 64;
/// A shard's tasks cannot be woken from another thread, so they look.
const CHECK_INTERVAL: Duration = Duration::from_millis(2);

type Lookup = (Endpoint, SyncSender<io::Result<Vec<SocketAddr>>>);

static LOOKUPS: LazyLock<SyncSender<Lookup>> = LazyLock::new(|| {
    let (sender, lookups) = mpsc::sync_channel::<Lookup>(MAX_WAITING);
    let resolve = move || {
        for (Endpoint { host, port }, answer) in lookups {
            answer.try_send((host, port).to_socket_addrs().map(Iterator::collect)).ok();
        }
    };
    // Without the thread, every lookup fails.
    std::thread::Builder::new().name("resolver".to_owned()).spawn(resolve).ok();
    sender
});

pub(super) async fn resolve(io: &Io, endpoint: &Endpoint) -> io::Result<Vec<SocketAddr>> {
    if let Ok(address) = endpoint.host.parse::<IpAddr>() {
        return Ok(vec![SocketAddr::new(address, endpoint.port)]);
    }
    let unavailable = || io::Error::other("host names cannot be looked up at the moment");
    let (answer, answered) = mpsc::sync_channel(1);
    LOOKUPS.try_send((endpoint.clone(), answer)).map_err(|_| unavailable())?;
    loop {
        io.sleep(CHECK_INTERVAL).await;
        match answered.try_recv() {
            Ok(addresses) => return addresses,
            Err(TryRecvError::Empty) => {}
            Err(TryRecvError::Disconnected) => return Err(unavailable()),
        }
    }
}
