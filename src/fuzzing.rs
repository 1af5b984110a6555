//! The private parsers, for the targets in `fuzz/`. Nothing else may use this.

use clap::CommandFactory;

pub use crate::admin::{Job, NodeView, read_assignment, start as start_admin};
pub use crate::broker::groups::subscription::read_into as read_subscription;
pub use crate::cli::topology::definitions::read as read_definitions;
use crate::cluster::topology::policy::Target;
pub use crate::cluster::topology::trie::{Matcher, Trie};
use crate::cluster::topology::{DEFAULT_HOST, NewPolicy, Policy, Value};

pub fn command_line() -> clap::Command {
    crate::cli::CommandLine::command()
}

pub fn policy_applies(pattern: &str, name: &str) -> bool {
    let policy = NewPolicy {
        name: "policy".to_owned(),
        pattern: pattern.to_owned(),
        apply_to: "all".to_owned(),
        priority: 0,
        definition: [("expires".to_owned(), Value::Int(1))].into(),
    };
    Policy::new(DEFAULT_HOST, policy).is_ok_and(|it| it.applies_to(Target::Exchange, name))
}
