//! The RocketMQ front end: on the wire, and with stock clients.

mod access;
mod admin;
mod bounds;
mod codecs;
mod conf;
mod consuming;
mod filters;
mod holding;
mod pop;
mod sending;
mod stock;
mod wire;
