//! The Kafka front end: it decodes requests, calls the broker, and encodes its answers.

mod acl_codes;
mod api;
mod connection;
mod errors;
mod kinds;
mod newer;
mod request;
mod rules;
mod session;
pub mod shape;

use std::cell::RefCell;
use std::rc::Rc;

use kafka_protocol::messages::BrokerId;
use ringmq_record::NodeId;

use crate::broker::Broker;
use crate::broker::access::{Caller, Origin, Protocol};
use crate::cluster::Node;
use crate::config::Endpoint;
use crate::net::{Audience, Connection};

/// One shard's Kafka front end, for the clients of one listener.
pub struct Listener {
    broker: Broker,
    audience: Audience,
    sessions: Rc<api::Sessions>,
}

/// The front end as one connection's requests see it. Cheap to clone.
#[derive(Clone)]
pub struct Kafka {
    broker: Broker,
    audience: Audience,
    sessions: Rc<api::Sessions>,
    caller: Rc<RefCell<Caller>>,
    shares: Rc<api::ShareSessions>,
}

fn broker_id(node: NodeId) -> BrokerId {
    BrokerId(node.0)
}

impl Kafka {
    /// In the order of [`Audience`].
    pub fn for_each_audience(broker: &Broker) -> [Rc<Listener>; 2] {
        let sessions = Rc::new(api::Sessions::new(broker.memory().limits.fetch_sessions));
        let front_end = |audience| {
            Rc::new(Listener { broker: broker.clone(), audience, sessions: sessions.clone() })
        };
        [Audience::Internal, Audience::External].map(front_end)
    }

    fn id(&self) -> BrokerId {
        broker_id(self.broker.node_id())
    }

    /// Where tools are to send changes. Any node passes them on, so it only has to be reachable.
    fn controller_id(&self) -> BrokerId {
        let metadata = self.broker.metadata();
        let node = metadata.node(self.broker.controller_id());
        node.filter(|node| self.endpoint(node).is_some()).map_or(self.id(), |it| broker_id(it.id))
    }

    /// Where this listener's clients reach a node, if they can.
    fn endpoint<'a>(&'a self, node: &'a Node) -> Option<&'a Endpoint> {
        let endpoints = self.broker.endpoints(node);
        match self.audience {
            Audience::Internal => endpoints.kafka.as_ref(),
            Audience::External => endpoints.external_kafka.as_ref(),
        }
    }
}

impl Listener {
    /// Serves a client until either side ends the connection.
    pub async fn serve(self: Rc<Self>, connection: Rc<Connection>) {
        let Some(peer) = connection.peer() else { return };
        let (origin, settings) = (Origin::new(peer.ip(), Protocol::Kafka), self.broker.settings());
        let caller = match connection.certificate_name() {
            Some(name) => Caller::certified(name, origin, settings),
            None => Caller::anonymous(origin, settings),
        };
        let kafka = Kafka {
            broker: self.broker.clone(),
            audience: self.audience,
            sessions: self.sessions.clone(),
            caller: Rc::new(caller.into()),
            shares: Rc::default(),
        };
        connection::serve(&kafka, &connection).await;
        kafka.shares.end_all().await;
    }
}
