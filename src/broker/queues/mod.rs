//! Work queues: single messages are leased, settled, delivered again and given up on. A queue runs
//! where its partition is led. `docs/queues.md` describes the design.

mod admission;
mod backlog;
mod burial;
mod consumers;
mod inbox;
mod leases;
mod machine;
mod managing;
mod protocol;
mod queue;
mod reader;
mod recall;
mod review;
mod route;
mod sessions;
mod staffing;
#[cfg(test)]
mod tests;
mod tie;
mod types;
mod worker;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::pin::Pin;
use std::rc::Rc;

use ringmq_io::sync::Budget;
use ringmq_record::{ReplicaId, SiteId};

pub use self::inbox::{Event, Inbox};
use self::protocol::SessionId;
pub(super) use self::protocol::{Address, Call, News, Parcel, Update};
use self::queue::Queue;
use self::route::Route;
use self::sessions::Session;
pub use self::types::*;
pub use self::worker::Worker;

use super::remote::Fault;

type Outcome<T> = Result<T, QueueError>;

/// Stores dead letters elsewhere. After an error it is given the same ones again.
pub type Undertaker = dyn Fn(DeadLetters) -> Pin<Box<dyn Future<Output = Result<(), Fault>>>>;

/// One shard's part in queues: as their leader, and for its own workers.
pub(super) struct Queues {
    running: RefCell<BTreeMap<ReplicaId, BTreeMap<Subscription, Rc<Queue>>>>,
    sessions: RefCell<BTreeMap<SessionId, Rc<Session>>>,
    routes: RefCell<BTreeMap<SiteId, Rc<Route>>>,
    undertaker: OnceCell<Box<Undertaker>>,
    /// Appends that wait for their queue to learn how full it is. Their requests' memory bounds them.
    lines: RefCell<BTreeMap<ReplicaId, admission::Line>>,
    /// The replicas that the metadata being installed has changed.
    changing: RefCell<Vec<ReplicaId>>,
    unreviewed: RefCell<BTreeSet<ReplicaId>>,
    is_reviewing: Cell<bool>,
    is_recalling: Cell<bool>,
    /// For leases, and for what else running queues know of single messages.
    entries: Budget,
    /// For records that have been read, and wait to be collected.
    bodies: Budget,
    /// For deliveries that wait for their connections.
    inboxes: Budget,
}

impl Queues {
    pub fn new(bytes: usize) -> Self {
        let (running, sessions, routes, undertaker, lines) = Default::default();
        let (changing, unreviewed, is_reviewing, is_recalling) = Default::default();
        let [entries, bodies, inboxes] = [2, 4, 4].map(|share| Budget::new(bytes / share));
        Self {
            running,
            sessions,
            routes,
            undertaker,
            lines,
            changing,
            unreviewed,
            is_reviewing,
            is_recalling,
            entries,
            bodies,
            inboxes,
        }
    }
}
