//! Clusters of real nodes.

mod failover;
