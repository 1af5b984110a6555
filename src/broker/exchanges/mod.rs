//! Declaring, binding and deleting exchanges and queues, with the permissions that each takes.
//! The [topology](crate::cluster::topology) holds them, and routes.

mod backlog;
mod changes;
mod declarations;
mod owners;
mod standing;
mod visit;

pub use self::backlog::Backlog;
pub(super) use self::changes::CatchUp;
pub use self::visit::{Visit, exchange_in_acls, qualified};
pub use crate::cluster::topology::{
    Arguments, Binding, DEFAULT_HOST, Destination, Envelope, Exchange, MAX_LIFETIME_MS,
    MAX_MORE_KEYS, NewExchange, NewPolicy, NewQueue, Queue, QueueId, QueueKind, Refusal,
    RefusalKind, Router, Stop, Terms, Topology, Value, VirtualHost, WhenFull, parse_age,
};
