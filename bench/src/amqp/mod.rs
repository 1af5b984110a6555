//! AMQP 0-9-1, through the server's own codec. Nothing outside this module knows its wire format.

mod client;
mod flow;

pub use client::Client;
pub use flow::{Event, Reader, Writer};

const CHANNEL: u16 = 1;
