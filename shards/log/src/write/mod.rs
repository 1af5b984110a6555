//! The write path: group commit into the open segment, and preparing the next.

mod appender;
mod driver;
mod linger;
mod pipeline;
mod spare;

pub(crate) use appender::{Action, Appender, Blank};
