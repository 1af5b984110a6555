//! RingMQ: a thread-per-core io_uring message broker that stock Kafka, RocketMQ and RabbitMQ clients use.
//!
//! Each line of modules uses only the lines below it; `docs/architecture.md` says what they do.

pub mod cli;
pub mod node;

pub mod admin;
pub mod amqp;
pub mod kafka;
pub mod rocketmq;

pub mod broker;

pub mod cluster;

pub mod net;

pub mod config;
