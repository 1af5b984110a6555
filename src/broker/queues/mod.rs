//! Work queues: single messages are leased, settled, delivered again and given up on. A queue runs
//! where its partition is led. `docs/queues.md` describes the design.

mod admitted;
mod backlog;
mod consumers;
mod inbox;
mod leases;
mod machine;
mod managing;
mod queue;
mod reader;
mod route;
mod sessions;
mod staffing;
#[cfg(test)]
mod tests;
mod tie;
mod types;
mod worker;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::rc::Rc;

use ringmq_io::sync::Budget;
use ringmq_record::{ReplicaId, SiteId};

pub use self::inbox::{Event, Inbox};
use self::queue::Queue;
use self::route::Route;
pub(super) use self::sessions::{Address, Call, News, Parcel, Update};
use self::sessions::{Session, SessionId};
pub(super) use self::tie::unwrap;
pub use self::types::*;
pub use self::worker::Worker;
use super::Broker;
use super::remote::Fault;

/// Stores dead letters elsewhere. After an error it is given the same ones again.
pub type Undertaker = dyn Fn(DeadLetters) -> Pin<Box<dyn Future<Output = Result<(), Fault>>>>;

/// One shard's part in queues: as their leader, and for its own workers.
pub(super) struct Queues {
    running: RefCell<BTreeMap<ReplicaId, BTreeMap<Subscription, Rc<Queue>>>>,
    sessions: RefCell<BTreeMap<SessionId, Rc<Session>>>,
    routes: RefCell<BTreeMap<SiteId, Rc<Route>>>,
    undertaker: OnceCell<Box<Undertaker>>,
    is_outdated: Cell<bool>,
    is_reviewing: Cell<bool>,
    /// For leases, and for what else running queues know of single messages.
    entries: Budget,
    /// For records that have been read, and wait to be collected.
    bodies: Budget,
    inboxes: Budget,
}

impl Queues {
    pub fn new(bytes: usize) -> Self {
        let (running, sessions, routes, undertaker, is_outdated, is_reviewing) = Default::default();
        let [entries, bodies, inboxes] = [2, 4, 4].map(|share| Budget::new(bytes / share));
        Self {
            running,
            sessions,
            routes,
            undertaker,
            is_outdated,
            is_reviewing,
            entries,
            bodies,
            inboxes,
        }
    }
}

impl Broker {
    /// Says what becomes of this shard's dead letters.
    pub fn bury_with(&self, undertaker: Box<Undertaker>) {
        self.0.queues.undertaker.get_or_init(|| undertaker);
    }
}
