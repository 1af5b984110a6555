//! The broker of a test that needs only the Kafka protocol.

use std::net::{SocketAddr, ToSocketAddrs};

use super::{Client, Node};

/// Names a broker to test instead of a fresh node, to check the tests themselves against Kafka.
const OUTSIDE_BROKER: &str = "TEST_BROKER";

pub enum Broker {
    Own(Box<Node>),
    Outside(SocketAddr),
}

impl Broker {
    pub fn start() -> Self {
        match std::env::var(OUTSIDE_BROKER) {
            Ok(address) => {
                let resolved = address.to_socket_addrs().ok().and_then(|mut all| all.next());
                Self::Outside(resolved.expect("TEST_BROKER must be HOST:PORT"))
            }
            Err(_) => Self::Own(Box::new(Node::start())),
        }
    }

    pub fn address(&self) -> SocketAddr {
        match self {
            Self::Own(node) => node.kafka(),
            Self::Outside(address) => *address,
        }
    }

    pub fn client(&self) -> Client {
        Client::connect(self.address())
    }
}
