//! The RocketMQ front end: on the wire, and with stock clients.

mod stock;
