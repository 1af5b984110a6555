//! Kafka transactions.

mod operators;
mod protocol;
mod stock;
mod storage;
mod versions;
