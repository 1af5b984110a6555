//! The RocketMQ front end: a name server and a broker. `docs/rocketmq.md` says how its terms map to
//! topics, partitions and groups.

mod api;
mod codes;
mod command;
mod message;
mod session;

use std::cell::Cell;
use std::rc::Rc;

use self::codes::Refusal;
use self::command::Command;
use self::session::SessionId;
use crate::broker::Broker;
use crate::net::Connection;

type Outcome = Result<Command, Refusal>;

/// One shard's RocketMQ front end.
pub struct RocketMq {
    broker: Broker,
    last_session: Cell<u64>,
}

impl RocketMq {
    pub fn new(broker: Broker) -> Rc<Self> {
        Rc::new(Self { broker, last_session: Cell::new(0) })
    }

    /// Serves a client until either side ends the connection.
    pub async fn serve(self: Rc<Self>, connection: Rc<Connection>) {
        self.last_session.set(self.last_session.get() + 1);
        session::serve(&self, SessionId(self.last_session.get()), connection).await;
    }
}
