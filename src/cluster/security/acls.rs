//! Finding the ACLs that apply to a request, and what they say together.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use super::format::{Acl, Operation, Pattern, Permission, ResourceKind};

/// What Kafka's clients call the cluster in an ACL.
pub const CLUSTER_NAME: &str = "kafka-cluster";
/// Every user, or every resource of a kind.
pub const WILDCARD: &str = "*";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    Cluster,
    TransactionalId(&'a str),
    VirtualHost(&'a str),
    /// Its name begins with its virtual host's, as a queue's does.
    Exchange(&'a str),
    Queue(&'a str),
}

impl<'a> Resource<'a> {
    pub fn kind(self) -> ResourceKind {
        match self {
            Self::Topic(_) => ResourceKind::Topic,
            Self::Group(_) => ResourceKind::Group,
            Self::Cluster => ResourceKind::Cluster,
            Self::TransactionalId(_) => ResourceKind::TransactionalId,
            Self::VirtualHost(_) => ResourceKind::VirtualHost,
            Self::Exchange(_) => ResourceKind::Exchange,
            Self::Queue(_) => ResourceKind::Queue,
        }
    }

    pub fn name(self) -> &'a str {
        match self {
            Self::Topic(name) | Self::Group(name) | Self::TransactionalId(name) => name,
            Self::VirtualHost(name) | Self::Exchange(name) | Self::Queue(name) => name,
            Self::Cluster => CLUSTER_NAME,
        }
    }
}

impl ResourceKind {
    /// What can be done to such a resource.
    pub fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Topic => {
                &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs]
            }
            Self::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::Cluster => &[
                Create,
                Alter,
                Describe,
                ClusterAction,
                DescribeConfigs,
                AlterConfigs,
                IdempotentWrite,
            ],
            Self::TransactionalId => &[Write, Describe],
            Self::VirtualHost => &[Read, Create, Delete, Alter, Describe],
            Self::Exchange | Self::Queue => &[Read, Write, Create, Delete, Describe],
        }
    }
}

impl Acl {
    /// Whether it speaks of an operation from an address. Only an allowance implies others.
    fn covers(&self, wanted: Operation, address: IpAddr) -> bool {
        use Operation::*;
        let is_implied = matches!(
            (self.operation, wanted),
            (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
        );
        self.host.is_none_or(|host| host == address)
            && ([All, wanted].contains(&self.operation)
                || is_implied && self.permission == Permission::Allow)
    }

    fn is_for_all(&self) -> bool {
        self.pattern == Pattern::Literal && self.name == WILDCARD
    }

    fn applies_to(&self, name: &str) -> bool {
        match self.pattern {
            Pattern::Literal => self.name == name || self.is_for_all(),
            Pattern::Prefixed => name.starts_with(&self.name),
        }
    }
}

impl fmt::Display for Acl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { user, kind, pattern, name, operation, permission, host } = self;
        write!(formatter, "{permission} {user:?} {operation} on {pattern} {kind} {name:?}")?;
        host.map_or(Ok(()), |host| write!(formatter, " from {host}"))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PatternFilter {
    #[default]
    Any,
    /// The ACLs that apply to the resource of that name, by any pattern.
    Match,
    Is(Pattern),
}

/// Picks ACLs. A field that is `None` picks all.
#[derive(Clone, Debug, Default)]
pub struct AclFilter {
    pub user: Option<String>,
    pub kind: Option<ResourceKind>,
    pub pattern: PatternFilter,
    pub name: Option<String>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
    pub host: Option<Option<IpAddr>>,
}

impl AclFilter {
    pub fn matches(&self, acl: &Acl) -> bool {
        let name = self.name.as_deref();
        let is_named = name.is_none_or(|name| name == acl.name);
        self.user.as_ref().is_none_or(|user| *user == acl.user)
            && self.kind.is_none_or(|kind| kind == acl.kind)
            && self.operation.is_none_or(|operation| operation == acl.operation)
            && self.permission.is_none_or(|permission| permission == acl.permission)
            && self.host.is_none_or(|host| host.map(|it| it.to_canonical()) == acl.host)
            && match self.pattern {
                PatternFilter::Any => is_named,
                PatternFilter::Is(pattern) => is_named && pattern == acl.pattern,
                PatternFilter::Match => name.is_none_or(|name| acl.applies_to(name)),
            }
    }
}

/// Each user's ACLs, in order. A change copies only that user's.
#[derive(Clone, Debug, Default)]
pub(super) struct Acls {
    by_user: BTreeMap<Arc<str>, Arc<Vec<Acl>>>,
    count: usize,
}

impl Acls {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn iter(&self) -> impl Iterator<Item = &Acl> {
        self.by_user.values().flat_map(|acls| acls.iter())
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        self.by_user.get(&*acl.user).is_some_and(|acls| acls.binary_search(acl).is_ok())
    }

    pub fn insert(&mut self, acl: Acl) {
        let acls = Arc::make_mut(self.by_user.entry(acl.user.as_str().into()).or_default());
        if let Err(at) = acls.binary_search(&acl) {
            acls.insert(at, acl);
            self.count += 1;
        }
    }

    pub fn remove(&mut self, acl: &Acl) {
        let Some(acls) = self.by_user.get_mut(&*acl.user).map(Arc::make_mut) else { return };
        if let Ok(at) = acls.binary_search(acl) {
            acls.remove(at);
            self.count -= 1;
        }
        if acls.is_empty() {
            self.by_user.remove(&*acl.user);
        }
    }

    /// A user's own, and those for everyone.
    fn of(&self, user: &str) -> impl Iterator<Item = &[Acl]> {
        [user, WILDCARD].map(|user| self.by_user.get(user)).into_iter().flatten().map(|it| &it[..])
    }

    /// The ACLs whose pattern takes in a name.
    fn about<'a>(
        &'a self,
        user: &str,
        kind: ResourceKind,
        name: &'a str,
    ) -> impl Iterator<Item = &'a Acl> {
        self.of(user).flat_map(move |acls| {
            let [literal, prefixed] = [Pattern::Literal, Pattern::Prefixed]
                .map(|pattern| run_of(acls, |it| (it.kind, it.pattern).cmp(&(kind, pattern))));
            let named = [name, WILDCARD].map(|name| run_of(literal, |it| (*it.name).cmp(name)));
            named.into_iter().flatten().chain(prefixes_of(name.as_bytes(), prefixed))
        })
    }

    /// Some ACL must allow it, and none may deny it.
    pub fn allow(
        &self,
        user: &str,
        address: IpAddr,
        operation: Operation,
        resource: Resource<'_>,
    ) -> bool {
        let about = self.about(user, resource.kind(), resource.name());
        let verdicts = about.filter(|acl| acl.covers(operation, address));
        verdicts.map(|acl| acl.permission).max() == Some(Permission::Allow)
    }

    /// Whether some allowance is not wholly covered by a denial.
    pub fn allow_any(
        &self,
        user: &str,
        address: IpAddr,
        operation: Operation,
        kind: ResourceKind,
    ) -> bool {
        let says = |acl: &Acl, permission| {
            acl.kind == kind && acl.permission == permission && acl.covers(operation, address)
        };
        let is_overruled = |allowance: &Acl| {
            let is_one = allowance.pattern == Pattern::Literal;
            self.about(user, kind, &allowance.name).any(|acl| {
                let is_as_wide = is_one || acl.pattern == Pattern::Prefixed;
                says(acl, Permission::Deny)
                    && (acl.is_for_all() || is_as_wide && !allowance.is_for_all())
            })
        };
        self.of(user).flatten().any(|acl| says(acl, Permission::Allow) && !is_overruled(acl))
    }
}

/// The ACLs that are equal to what is sought, of those that are in that order.
fn run_of(acls: &[Acl], compare: impl Fn(&Acl) -> Ordering) -> &[Acl] {
    let rest = &acls[acls.partition_point(|acl| compare(acl).is_lt())..];
    &rest[..rest.partition_point(|acl| compare(acl).is_eq())]
}

/// The ACLs whose names begin `name`, of those that are in the order of their names.
fn prefixes_of<'a>(mut name: &'a [u8], mut acls: &'a [Acl]) -> impl Iterator<Item = &'a Acl> {
    std::iter::from_fn(move || {
        loop {
            let not_after = acls.partition_point(|acl| acl.name.as_bytes() <= name);
            let nearest;
            (nearest, acls) = acls[..not_after].split_last()?;
            // An earlier prefix of the name is one of this ACL's name as well.
            let shared = nearest.name.bytes().zip(name).take_while(|(a, b)| a == *b).count();
            name = &name[..shared];
            if shared == nearest.name.len() {
                return Some(nearest);
            }
        }
    })
}
