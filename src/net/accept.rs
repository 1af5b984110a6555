//! Accepts clients' connections, counts them by address, and spreads them over the shards.

use std::cell::RefCell;
use std::net::{IpAddr, TcpStream};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::TrySendError;
use std::time::Duration;

use ringmq_io::ring::Listener;
use ringmq_io::{InboxSender, Io};

use super::{Complaints, Door, Tally};

const ACCEPT_RETRY: Duration = Duration::from_millis(20);

/// A connection on its way to a shard.
pub struct Accepted {
    pub(super) stream: TcpStream,
    pub door: Door,
    /// Counts it against its address, if there is a limit.
    pub(super) ticket: Option<Arc<()>>,
}

/// One shard has this, for all listeners.
pub struct Reception {
    io: Io,
    shards: Vec<InboxSender<Accepted>>,
    max_per_address: Option<u32>,
    addresses: RefCell<Tally<IpAddr, ()>>,
    complaints: RefCell<Complaints>,
}

impl Reception {
    pub fn new(
        io: Io,
        shards: Vec<InboxSender<Accepted>>,
        max_per_address: Option<u32>,
    ) -> Rc<Self> {
        let (addresses, complaints) = Default::default();
        Rc::new(Self { io, shards, max_per_address, addresses, complaints })
    }

    /// Hands each connection to the next shard in turn.
    pub async fn accept_forever(self: Rc<Self>, listener: Listener, door: Door) {
        let mut failing = false;
        for shard in self.shards.iter().cycle() {
            match listener.accept().await {
                Ok(stream) => {
                    failing = false;
                    let Some(mut accepted) = self.count(stream, door) else { continue };
                    while let Err(TrySendError::Full(returned)) = shard.try_send(accepted) {
                        accepted = returned;
                        self.io.sleep(ACCEPT_RETRY).await;
                    }
                }
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!("cannot accept a connection: {error}");
                    }
                    self.io.sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }

    /// `None` if its address has too many.
    fn count(&self, stream: TcpStream, door: Door) -> Option<Accepted> {
        let Some(limit) = self.max_per_address else {
            return Some(Accepted { stream, door, ticket: None });
        };
        let address = stream.peer_addr().ok()?.ip().to_canonical();
        let ticket = self.addresses.borrow_mut().take(address, Some(limit.into()), |()| false);
        if ticket.is_none() {
            let complaint = format!(
                "refusing connections from {address}: it has its {limit} (see max.connections.per.ip)"
            );
            if self.complaints.borrow_mut().admit(&complaint, self.io.now()) {
                tracing::warn!("{complaint}");
            }
        }
        Some(Accepted { stream, door, ticket: Some(ticket?) })
    }
}
