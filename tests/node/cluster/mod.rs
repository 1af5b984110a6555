//! Clusters of real nodes.

mod anomalies;
mod failover;
