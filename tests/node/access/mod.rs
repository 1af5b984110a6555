//! Logins, users and ACLs, through Kafka's protocol.

mod admin;
mod logins;
mod stock;
mod storage;
mod walk;
