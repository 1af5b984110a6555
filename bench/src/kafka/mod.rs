//! The Kafka protocol. Nothing outside this module knows a wire type.

mod client;
mod cluster;
mod fetch;
mod groups;
mod produce;
mod records;
mod single;
mod sink;
mod transactions;
mod wire;

pub use cluster::{Cluster, Leader, Topic};
pub use fetch::Fetcher;
pub use groups::Member;
pub use produce::{Acks, ProduceFrames};
pub use records::Compression;
pub use sink::Sink;
pub use transactions::{Progress, Transactor};
pub use wire::Frame;
