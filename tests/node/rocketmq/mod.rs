//! The RocketMQ front end: on the wire, and with stock clients.

mod holding;
mod consuming;
mod admin;
mod conf;
mod filters;
mod stock;
mod codecs;
mod sending;
mod wire;
