//! Kafka's numbers for the parts of an ACL.

use crate::broker::access::{Operation, Pattern, Permission, ResourceKind};

const UNKNOWN: i8 = 0;
/// In a filter, for any of the parts.
pub const ANY: i8 = 1;
/// In a filter, for the patterns that take in a name.
pub const MATCH: i8 = 2;

pub fn of_kind(kind: ResourceKind) -> i8 {
    match kind {
        ResourceKind::Topic => 2,
        ResourceKind::Group => 3,
        ResourceKind::Cluster => 4,
        ResourceKind::TransactionalId => 5,
        ResourceKind::VirtualHost | ResourceKind::Exchange | ResourceKind::Queue => UNKNOWN,
    }
}

pub fn of_pattern(pattern: Pattern) -> i8 {
    match pattern {
        Pattern::Literal => 3,
        Pattern::Prefixed => 4,
    }
}

pub fn of_permission(permission: Permission) -> i8 {
    match permission {
        Permission::Deny => 2,
        Permission::Allow => 3,
    }
}

pub fn of_operation(operation: Operation) -> i8 {
    match operation {
        Operation::All => 2,
        Operation::Read => 3,
        Operation::Write => 4,
        Operation::Create => 5,
        Operation::Delete => 6,
        Operation::Alter => 7,
        Operation::Describe => 8,
        Operation::ClusterAction => 9,
        Operation::DescribeConfigs => 10,
        Operation::AlterConfigs => 11,
        Operation::IdempotentWrite => 12,
    }
}

pub fn kind(code: i8) -> Option<ResourceKind> {
    ResourceKind::ALL.into_iter().find(|it| of_kind(*it) == code && is_known(*it))
}

/// Kafka's clients neither see nor delete the ACLs of other kinds.
pub fn is_known(kind: ResourceKind) -> bool {
    of_kind(kind) != UNKNOWN
}

pub fn pattern(code: i8) -> Option<Pattern> {
    Pattern::ALL.into_iter().find(|it| of_pattern(*it) == code)
}

pub fn permission(code: i8) -> Option<Permission> {
    Permission::ALL.into_iter().find(|it| of_permission(*it) == code)
}

pub fn operation(code: i8) -> Option<Operation> {
    Operation::ALL.into_iter().find(|it| of_operation(*it) == code)
}
