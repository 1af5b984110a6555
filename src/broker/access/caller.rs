//! The client behind a connection or a session, and the checks of what it asks for.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use super::audit::{self, Entry};
use super::{Operation, Resource, ResourceKind, Security, User};
use crate::broker::letters::{DEAD_LETTER_PREFIX, RETRY_PREFIX};
use crate::cluster::security::SecurityEdition;
use crate::config::{Auth, Settings};

const MAX_QUOTED_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Kafka,
    RocketMq,
    Amqp,
    Http,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kafka => "kafka",
            Self::RocketMq => "rocketmq",
            Self::Amqp => "amqp",
            Self::Http => "http",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub address: IpAddr,
    pub protocol: Protocol,
}

impl Origin {
    /// A listener on `::` sees IPv4 clients at IPv6 addresses, which no ACL names.
    pub fn new(address: IpAddr, protocol: Protocol) -> Self {
        Self { address: address.to_canonical(), protocol }
    }
}

/// A refusal. It says nothing of whether the resource exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not allowed: this needs the permission {operation} on the {kind}")]
pub struct Denied {
    pub operation: Operation,
    pub kind: ResourceKind,
}

impl Denied {
    /// Its text, with the name of what was asked for.
    pub fn about(self, resource: Resource<'_>) -> String {
        let name = match governing(self.operation, resource).1 {
            Resource::Cluster => return self.to_string(),
            named => named.name(),
        };
        format!("{self} {:?}", &name[..name.floor_char_boundary(MAX_QUOTED_BYTES)])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Rank {
    /// Logins are not required.
    Unchecked,
    Super,
    Ordinary,
}

/// The stored user as it was at the login.
#[derive(Clone, Copy, Debug)]
struct Account {
    created: SecurityEdition,
    changed: SecurityEdition,
}

#[derive(Clone, Debug)]
pub struct Caller {
    name: Option<Arc<str>>,
    /// `None` for the name in a certificate.
    account: Option<Account>,
    rank: Rank,
    origin: Origin,
}

impl Caller {
    /// A client that has not logged in.
    pub fn anonymous(origin: Origin, settings: &Settings) -> Self {
        let rank = if settings.auth == Auth::Off { Rank::Unchecked } else { Rank::Ordinary };
        Self { name: None, account: None, rank, origin }
    }

    /// A client whose certificate has been verified.
    pub fn certified(name: &str, origin: Origin, settings: &Settings) -> Self {
        let mut caller = Self { name: Some(name.into()), ..Self::anonymous(origin, settings) };
        if caller.rank == Rank::Ordinary && settings.super_users.iter().any(|it| it == name) {
            caller.rank = Rank::Super;
        }
        caller
    }

    pub(super) fn logged_in(name: &str, user: &User, origin: Origin, settings: &Settings) -> Self {
        let account = Some(Account { created: user.created, changed: user.changed });
        Self { account, ..Self::certified(name, origin, settings) }
    }

    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub fn origin(&self) -> Origin {
        self.origin
    }

    pub fn with_origin(&self, origin: Origin) -> Self {
        Self { origin, ..self.clone() }
    }

    /// Whether ACLs do not apply to it.
    pub fn is_unrestricted(&self) -> bool {
        self.rank != Rank::Ordinary
    }

    /// Whether it needs no login, or has logged in as a user that has not been deleted since.
    #[inline]
    pub fn is_admitted(&self, security: &Security) -> bool {
        self.rank == Rank::Unchecked
            || self.name.is_some() && self.holds(security, |then, now| then.created == now.created)
    }

    /// Whether what it logged in with would still do.
    pub fn has_same_secrets(&self, security: &Security) -> bool {
        self.holds(security, |then, now| then.changed == now.changed)
    }

    fn holds(&self, security: &Security, compare: impl Fn(Account, &User) -> bool) -> bool {
        let stored = self.name().zip(self.account);
        stored.is_none_or(|(name, then)| security.user(name).is_some_and(|now| compare(then, now)))
    }

    #[inline]
    fn passes(&self, security: &Security, acls_allow: impl FnOnce(&str) -> bool) -> bool {
        self.is_admitted(security)
            && (self.is_unrestricted() || self.name().is_some_and(acls_allow))
    }

    /// Leaves no trace, for sifting lists.
    #[inline]
    pub fn may(&self, security: &Security, operation: Operation, resource: Resource<'_>) -> bool {
        self.passes(security, |name| {
            let (operation, resource) = governing(operation, resource);
            security.allows(name, self.origin.address, operation, resource)
        })
    }

    /// Whether it may do that to at least one resource of a kind.
    pub fn may_any(&self, security: &Security, operation: Operation, kind: ResourceKind) -> bool {
        let address = self.origin.address;
        self.passes(security, |name| security.allows_any(name, address, operation, kind))
    }

    /// Writes a refusal to the audit log.
    #[inline]
    pub fn check(
        &self,
        security: &Security,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Result<(), Denied> {
        match self.may(security, operation, resource) {
            true => Ok(()),
            false => Err(self.refuse(operation, resource)),
        }
    }

    #[cold]
    fn refuse(&self, operation: Operation, resource: Resource<'_>) -> Denied {
        let (operation, resource) = governing(operation, resource);
        let kind = resource.kind();
        match resource {
            Resource::Cluster => self.record_refusal(format_args!("{operation} on the cluster")),
            _ => self.record_refusal(format_args!("{operation} on {kind} {:?}", resource.name())),
        }
        Denied { operation, kind }
    }

    /// The permission may be on the cluster, or on the topic.
    pub fn check_create_topic(&self, security: &Security, name: &str) -> Result<(), Denied> {
        match self.may(security, Operation::Create, Resource::Cluster) {
            true => Ok(()),
            false => self.check(security, Operation::Create, Resource::Topic(name)),
        }
    }

    /// All that it may do to a resource.
    pub fn operations(
        &self,
        security: &Security,
        resource: Resource<'_>,
    ) -> impl Iterator<Item = Operation> {
        let all = resource.kind().operations().iter().copied();
        all.filter(move |operation| self.may(security, *operation, resource))
    }

    /// Writes a change that it has made to the audit log.
    pub fn record(&self, change: fmt::Arguments<'_>) {
        audit::change(Entry { user: self.name(), origin: self.origin, what: change });
    }

    pub fn record_first_use(&self, topic: &str) {
        self.record(format_args!("created topic {topic:?} by using it"));
    }

    pub fn record_refusal(&self, what: fmt::Arguments<'_>) {
        audit::refusal(Entry { user: self.name(), origin: self.origin, what });
    }
}

/// The messages in a RocketMQ group's retry and dead-letter topics are that group's.
fn governing(operation: Operation, resource: Resource<'_>) -> (Operation, Resource<'_>) {
    let Resource::Topic(topic) = resource else { return (operation, resource) };
    match (operation, topic.strip_prefix(RETRY_PREFIX).or(topic.strip_prefix(DEAD_LETTER_PREFIX))) {
        (Operation::Read | Operation::Write, Some(group)) => {
            (Operation::Read, Resource::Group(group))
        }
        (Operation::Describe, Some(group)) => (operation, Resource::Group(group)),
        _ => (operation, resource),
    }
}
