//! The RocketMQ protocol. Nothing outside this module knows its wire format.

mod send;
mod sink;
mod topics;
mod wire;

pub use send::SendFrames;
pub use sink::Sink;
pub use topics::{Cluster, Queue};
