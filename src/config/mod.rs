//! Settings of a node and of its topics.
//!
//! Each is declared once, in `node.rs` or `topic.rs`. Parsing, variables, defaults and the
//! reference page all follow from that declaration.

mod access;
mod address;
mod budget;
mod cleanup;
mod conflicts;
mod declaration;
mod directories;
mod edit;
mod error;
mod file;
mod format;
mod hosts;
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
mod tls;
mod topic;
mod units;

#[cfg(test)]
mod tests;

pub use access::{Auth, Secret};
pub use address::{Endpoint, HostAndPort, Version, Versions};
pub use budget::ShardBudget;
pub use edit::{Alteration, Edit};
pub use error::SettingError;
pub use format::{Flush, Kind, LogFormat, TimestampType, ZeroCopy, show_cores};
pub use load::{Argument, PASSWORD_VARIABLE, USER_VARIABLE};
pub use node::Settings;
pub use reference::reference_page;
pub use source::{Described, Explained, Source};
pub use tls::{ClientListener, PairFiles, TlsMode};
pub use topic::TopicSettings;
pub use units::{parse_duration, parse_size, show_duration, show_size};
