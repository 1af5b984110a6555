//! Settings of a node and of its topics.
//!
//! Each is declared once, in `node.rs` or `topic.rs`. Parsing, variables, defaults and the
//! reference page all follow from that declaration.

mod address;
mod budget;
mod cleanup;
mod directories;
mod edit;
mod error;
mod file;
mod format;
mod inert;
mod levels;
mod load;
mod memory;
mod minutes;
mod names;
mod node;
mod properties;
mod reference;
mod rocketmq;
mod source;
mod topic;
mod units;

#[cfg(test)]
mod tests;

pub use address::{Endpoint, HostAndPort, Version, Versions};
pub use budget::ShardBudget;
pub use cleanup::{CleanupPolicy, Ratio};
pub use edit::{Alteration, Edit};
pub use error::SettingError;
pub use format::{Flush, Kind, TimestampType, ZeroCopy};
pub use load::Argument;
pub use node::Settings;
pub use reference::reference_page;
pub use source::{Described, Explained, Source, Sources};
pub use topic::TopicSettings;
pub use units::{parse_duration, parse_size, show_duration, show_size};
