//! The RocketMQ protocol. Nothing outside this module knows its wire format.

mod send;
mod topics;
mod wire;

pub use send::SendFrames;
pub use topics::{Cluster, Queue};
