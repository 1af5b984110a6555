//! Who may call a route.

use std::fmt;

use super::caller::Caller;
use super::error::ApiError;
use crate::broker::access::{Operation, Resource, ResourceKind};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rule {
    /// Anybody, under any name that reaches the node.
    Probe,
    /// Anybody, also by a link from another site. For files that hold none of the node's data.
    Page,
    /// Anybody but pages of other sites.
    BeforeLogin,
    /// Any user. For what is the same for all.
    LoggedIn,
    /// Any user. The handler leaves out what the caller may not see.
    Filtered,
    /// Any user gets as far as the handler, which asks for a permission that depends on the body.
    InHandler,
    Cluster(Operation),
    /// On the topic that the path names.
    Topic(Operation),
    /// On the group that the path names.
    Group(Operation),
    /// On the transactional id that the path names.
    TransactionalId(Operation),
    /// The handler asks for this permission on the vhost, exchange or queue that the request names.
    Named(Operation, ResourceKind),
}

impl Rule {
    pub fn needs_login(self) -> bool {
        !matches!(self, Self::Probe | Self::Page | Self::BeforeLogin)
    }

    /// `name` is the one in the path.
    pub fn check_permission(self, caller: &Caller, name: &str) -> Result<(), ApiError> {
        match self {
            Self::Probe | Self::Page | Self::BeforeLogin => Ok(()),
            Self::LoggedIn | Self::Filtered | Self::InHandler | Self::Named(..) => Ok(()),
            Self::Cluster(operation) => caller.require(operation, Resource::Cluster),
            Self::Topic(operation) => caller.require(operation, Resource::Topic(name)),
            Self::Group(operation) => caller.require(operation, Resource::Group(name)),
            Self::TransactionalId(operation) => {
                caller.require(operation, Resource::TransactionalId(name))
            }
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Probe | Self::Page | Self::BeforeLogin => formatter.write_str("anybody"),
            Self::LoggedIn => formatter.write_str("any user"),
            Self::Filtered => formatter.write_str("filtered by permission"),
            Self::InHandler => formatter.write_str("depends on the request"),
            Self::Named(operation, kind) => write!(formatter, "{operation} on the {kind}"),
            Self::Cluster(operation) => write!(formatter, "{operation} on the cluster"),
            Self::Topic(operation) => write!(formatter, "{operation} on the topic"),
            Self::Group(operation) => write!(formatter, "{operation} on the group"),
            Self::TransactionalId(operation) => {
                write!(formatter, "{operation} on the transactional id")
            }
        }
    }
}
