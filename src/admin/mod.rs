//! The HTTP listener. It runs on a side thread, so that no request takes time from a shard.

mod api;
mod caller;
mod console;
mod dispatch;
mod error;
mod gateway;
mod guard;
mod login;
mod memory;
pub mod model;
mod openapi;
mod payload;
mod request;
mod routes;
mod rule;
mod server;
mod tickets;
mod tls;

#[cfg(test)]
mod tests;

pub use api::assignment::decode as read_assignment;
pub use gateway::{Job, MAX_JOBS};
pub use server::start;

/// What the HTTP listener may ask of the node. One thread serves every request, so no method may
/// wait for a shard.
pub trait NodeView: Send + Sync {
    /// Whether clients are being served.
    fn is_serving(&self) -> bool;

    /// The body of `GET /api/v1/shards`.
    fn shards(&self) -> serde_json::Value;

    /// Hands `job` to any shard, or drops it if none takes it.
    fn submit(&self, job: Job);
}
