//! RingMQ: a thread-per-core io_uring message broker that stock Kafka, RocketMQ and RabbitMQ clients use.
//!
//! This library is no API: it exists for the `ringmq` binary, the tests, the fuzzers and the bench,
//! and any release may change it.
//!
//! Each line of modules uses only the lines below it; `docs/architecture.md` says what they do.

#[doc(hidden)]
pub mod fuzzing;

pub mod cli;
pub mod node;

mod admin;
pub mod amqp;
pub mod kafka;
pub mod rocketmq;

pub mod broker;

pub mod cluster;

pub mod net;

pub mod config;
