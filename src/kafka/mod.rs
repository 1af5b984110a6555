//! The Kafka front end: it decodes requests, calls the broker, and encodes its answers.

mod api;
mod connection;
mod errors;
mod frames;
mod request;
pub mod shape;

use std::rc::Rc;

use kafka_protocol::messages::BrokerId;
use kafka_protocol::protocol::StrBytes;

use crate::broker::Broker;
use crate::net::Connection;

/// One shard's Kafka front end.
pub struct Kafka {
    broker: Broker,
    /// This node, as clients are told to reach it.
    id: BrokerId,
    host: StrBytes,
    port: i32,
    sessions: api::Sessions,
}

impl Kafka {
    pub fn new(broker: Broker, port: u16) -> Rc<Self> {
        let settings = broker.settings();
        let (id, host) = (BrokerId(settings.node_id.0), settings.advertised_host().into());
        let sessions = api::Sessions::new(broker.memory().limits.fetch_sessions);
        Rc::new(Self { broker, id, host, port: port.into(), sessions })
    }

    /// Serves a client until either side ends the connection.
    pub async fn serve(self: Rc<Self>, connection: Rc<Connection>) {
        connection::serve(&self, &connection).await;
    }
}
