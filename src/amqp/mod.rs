//! The AMQP 0-9-1 front end, as RabbitMQ speaks it. `docs/amqp.md` says what is served, and how
//! messages map to records.
//!
//! A session exists only after a login, and reaches exchanges and queues only through its
//! [`Visit`](crate::broker::exchanges::Visit), which checks a permission for each thing that it does.

mod assembly;
mod channel;
mod confirms;
mod consume;
mod declare;
mod deliver;
mod exception;
mod handshake;
mod history;
mod message;
mod methods;
mod outbox;
mod output;
mod publish;
mod reader;
mod replies;
mod routing;
mod session;
mod settle;
mod store;
mod streams;
mod undertaker;
mod watch;
pub mod wire;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use ringmq_io::sync::{Permit, Signal};
use ringmq_replica::Acks;
use rustc_hash::FxHashMap;

use self::exception::Code;
use self::session::{Session, SessionId};
use crate::broker::Broker;
use crate::broker::remote::Relay;
use crate::net::{Complaints, Connection, ShardId};

/// For clients to be told that the node stops, and for their acks to be committed.
const STOP_PATIENCE: Duration = Duration::from_secs(3);

/// One shard's AMQP front end.
pub struct Amqp {
    broker: Broker,
    shard: ShardId,
    relay: Rc<Relay>,
    max_body_bytes: usize,
    last_session: Cell<u64>,
    sessions: RefCell<FxHashMap<SessionId, Rc<Session>>>,
    /// Notified when one has begun or ended.
    attendance: Signal,
    spare_buffers: output::Spares,
    complaints: RefCell<Complaints>,
    is_stopping: Cell<bool>,
}

impl Amqp {
    pub fn new(broker: Broker, shard: ShardId) -> Rc<Self> {
        let affordable = broker.memory().limits.large_requests / 2;
        let front = Rc::new(Self {
            shard,
            relay: Relay::new(broker.clone(), Acks::All),
            max_body_bytes: broker.settings().amqp_max_message_bytes.min(affordable),
            last_session: Cell::new(0),
            sessions: RefCell::default(),
            attendance: Signal::default(),
            spare_buffers: output::Spares::default(),
            complaints: RefCell::default(),
            is_stopping: Cell::new(false),
            broker,
        });
        front.serve_as_undertaker();
        front.broker.io().spawn(front.clone().review_forever());
        front
    }

    /// Serves a client until either side ends the connection.
    pub async fn serve(self: Rc<Self>, connection: Rc<Connection>) {
        self.last_session.set(self.last_session.get() + 1);
        let id = SessionId((self.shard.0 as u64) << 48 | self.last_session.get());
        session::serve(&self, id, connection).await;
    }

    /// Closes every connection, while the node can still commit what that takes.
    pub async fn stop(&self) {
        self.is_stopping.set(true);
        self.sessions.borrow().values().for_each(|session| session.end_for_shutdown());
        let (io, are_gone) = (self.broker.io(), || self.sessions.borrow().is_empty());
        io.before(io.now() + STOP_PATIENCE, self.attendance.until(are_gone)).await;
    }

    /// Memory that its holder can do without, or may keep for long: half of the budget stays free.
    fn spare_memory(&self, bytes: usize) -> Option<Permit> {
        let responses = &self.broker.memory().responses;
        let is_roomy = responses.available() >= responses.capacity() / 2 + bytes;
        is_roomy.then(|| responses.try_acquire(bytes)).flatten()
    }

    /// For a channel or a consumer, or its use of a queue.
    fn lasting_memory(&self, bytes: usize, what: &str) -> exception::Outcome<Permit> {
        let permit = self.broker.memory().waiting_fetches.try_acquire(bytes);
        permit.ok_or_else(|| Code::ResourceError.because(format!("--memory allows no more {what}")))
    }
}
