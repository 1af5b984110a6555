//! Getting work to the shard or node where it belongs, and client connections to a shard.

mod accept;
pub mod brake;
mod complaints;
mod connections;
pub mod peer;
mod router;
mod stream;
mod tally;
pub mod tls;
pub mod usage;

pub use accept::{Accepted, Reception};
pub use complaints::Complaints;
pub use connections::{Audience, Connection, ConnectionLimits, Connections, Door};
pub use router::{Message, Router, ShardId};
pub use tally::Tally;
