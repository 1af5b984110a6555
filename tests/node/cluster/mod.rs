//! Clusters of real nodes.

mod addresses;
mod anomalies;
mod catching_up;
mod cli;
mod directories;
mod failover;
mod groups;
mod growth;
mod kafka_tools;
mod refusals;
mod repair;
mod tls;
mod upgrades;
