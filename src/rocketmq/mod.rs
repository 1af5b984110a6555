//! The RocketMQ front end: a name server and a broker. `docs/rocketmq.md` says how its terms map to
//! topics, partitions and groups.

mod api;
mod clients;
pub mod codes;
pub mod command;
pub mod json;
mod kinds;
mod locator;
mod login;
pub mod message;
mod registration;
mod session;
mod signature;
mod store;
mod topics;

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;

use bytes::Bytes;
use ringmq_io::sync::Budget;
use ringmq_replica::Acks;

pub use self::api::REQUEST_CODES;
use self::codes::Refusal;
use self::command::Command;
pub use self::registration::Registration;
use self::session::SessionId;
use crate::broker::Broker;
use crate::broker::remote::Relay;
use crate::config::Endpoint;
use crate::net::Connection;
use crate::net::peer::look_up;

type Outcome = Result<Command, Refusal>;

/// One shard's RocketMQ front end.
pub struct RocketMq {
    broker: Broker,
    last_session: Cell<u64>,
    filters: api::filters::Filters,
    /// Once the advertised host has been looked up.
    address: Cell<Option<SocketAddr>>,
    cluster_name: Bytes,
    /// For producers' messages, and for those that the node moves, which always wait for a majority.
    sends: Rc<Relay>,
    own_writes: Rc<Relay>,
    /// For what sends take beyond their requests, once they are inflated or split.
    unpacked: Budget,
    /// Each holds its answer in memory, so they take turns.
    queries: Budget,
    /// Connections that have not logged in take turns to send a large request.
    strangers: Budget,
    /// Turns to read one message, each of which holds its whole batch meanwhile.
    lookups: Budget,
}

impl RocketMq {
    pub fn new(broker: Broker) -> Rc<Self> {
        let front = Rc::new(Self {
            broker: broker.clone(),
            last_session: Cell::new(0),
            queries: Budget::new(2),
            strangers: Budget::new(1),
            lookups: Budget::new(4),
            filters: api::filters::Filters::default(),
            address: Cell::new(None),
            cluster_name: broker.settings().rocketmq_cluster_name.clone().into(),
            sends: Relay::new(broker.clone(), broker.settings().rocketmq_acks),
            own_writes: Relay::new(broker.clone(), Acks::All),
            unpacked: Budget::new(broker.memory().limits.decoder),
        });
        front.serve_inquiries();
        front
    }

    fn advertised(&self) -> Option<Endpoint> {
        let metadata = self.broker.metadata();
        let endpoints = self.broker.endpoints(metadata.node(self.broker.node_id())?);
        endpoints.rocketmq.clone().or_else(|| endpoints.name_server.clone())
    }

    /// This node's broker, as message ids name it. They have no room for a host's name.
    pub fn here(&self) -> SocketAddr {
        self.address.get().unwrap_or_else(|| {
            let Endpoint { host, port } = self.advertised().unwrap_or_default();
            SocketAddr::new(host.parse().unwrap_or(self.broker.settings().host), port)
        })
    }

    /// Serves a client until either side ends the connection.
    pub async fn serve(self: Rc<Self>, connection: Rc<Connection>) {
        if let Some(endpoint) = self.address.get().is_none().then(|| self.advertised()).flatten() {
            let found = look_up(self.broker.io(), &endpoint).await.unwrap_or_default();
            self.address.set(Some(found.first().copied().unwrap_or_else(|| self.here())));
        }
        self.last_session.set(self.last_session.get() + 1);
        session::serve(&self, SessionId(self.last_session.get()), connection).await;
    }
}
