//! Getting work to the shard or node where it belongs, and client connections to a shard.

mod connections;
pub mod peer;
mod router;

pub use connections::{Audience, Connection, ConnectionLimits, Connections, Door, accept_forever};
pub use router::{Call, Message, Router, ShardId};
