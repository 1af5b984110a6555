//! Settings of a node and of its topics.
//!
//! Each is declared once, in `node.rs` or `topic.rs`. Parsing, variables, defaults and the
//! reference page all follow from that declaration.

mod budget;
mod error;
mod file;
mod format;
mod load;
mod memory;
mod node;
mod reference;
mod source;
mod topic;
mod units;

#[cfg(test)]
mod tests;

pub use budget::ShardBudget;
pub use error::SettingError;
pub use format::{Flush, TimestampType, ZeroCopy};
pub use load::Argument;
pub use node::Settings;
pub use reference::reference_page;
pub use source::{Described, Source, Sources};
pub use topic::TopicSettings;
pub use units::{parse_duration, parse_size, show_duration, show_size};
