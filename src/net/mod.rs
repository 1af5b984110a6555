//! Getting work to where it belongs, and client connections to a shard.

mod connections;
mod router;

pub use connections::{Connection, ConnectionLimits, Connections, accept_forever};
pub use router::{Call, Message, Router, ShardId};
