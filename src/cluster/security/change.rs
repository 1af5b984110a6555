//! The changes that nodes ask of the controller, and its checks of them. A released type is never
//! edited: add a new one.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use ring::rand::SystemRandom;
use rkyv::{Archive, Deserialize, Serialize};

use super::format::{
    Acl, Credential, Quotas, ResourceKind, SecurityCommand, SecurityEdition, User,
};
use super::{CLUSTER_NAME, Security, WILDCARD};
use crate::config::Secret;

/// Every node keeps them all in memory.
const MAX_USERS: usize = 5_000;
const MAX_ACLS: usize = 20_000;
/// Keeps one change well within one entry of the log.
pub const ACLS_AT_ONCE: usize = 500;
const MAX_USER_NAME_BYTES: usize = 255;
const MAX_RESOURCE_NAME_BYTES: usize = 512;
const SALT_BYTES: RangeInclusive<usize> = 1..=128;
/// Kafka's bounds.
pub const ITERATIONS: RangeInclusive<u32> = 4096..=16_384;

#[derive(Clone, Debug, PartialEq, thiserror::Error, Archive, Serialize, Deserialize)]
pub enum SecurityError {
    #[error("{0}")]
    Invalid(String),
    #[error("the user does not exist")]
    UnknownUser,
    #[error("the user exists already")]
    UserExists,
    #[error("the user has no such credential")]
    NoCredential,
    #[error("{0}")]
    TooMany(String),
    #[error("too many passwords are waiting to be hashed; try again")]
    Busy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Archive, Serialize, Deserialize)]
pub enum Update<T> {
    #[default]
    Keep,
    Set(T),
    Remove,
}

impl<T> Update<T> {
    fn onto(self, old: Option<T>) -> Option<T> {
        match self {
            Self::Keep => old,
            Self::Set(new) => Some(new),
            Self::Remove => None,
        }
    }
}

/// What must be so for a change to a user to be made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Expect {
    #[default]
    Any,
    New,
    Existing,
    /// Each credential that is removed exists.
    Credentials,
    /// The cluster [awaits its admin](Security::awaits_admin).
    NoAdminYet,
}

/// A user that is left with no way to log in is deleted.
#[derive(Clone, Debug, Default, Archive, Serialize, Deserialize)]
pub struct UserChange {
    pub name: String,
    pub sha256: Update<Credential>,
    pub sha512: Update<Credential>,
    pub rocketmq_secret: Update<Secret>,
    pub expect: Expect,
}

#[derive(Clone, Copy, Debug, Default, Archive, Serialize, Deserialize)]
pub struct QuotaChange {
    pub produce_bytes: Update<u64>,
    pub fetch_bytes: Update<u64>,
    pub connections: Update<u64>,
}

#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub enum SecurityChange {
    User(Box<UserChange>),
    AddAcls(Vec<Acl>),
    RemoveAcls(Vec<Acl>),
    /// For a user, or the default.
    Quotas(Option<String>, QuotaChange),
}

fn require(holds: bool, fault: impl FnOnce() -> String) -> Result<(), SecurityError> {
    if holds { Ok(()) } else { Err(SecurityError::Invalid(fault())) }
}

fn require_room(count: usize, limit: usize, what: &str) -> Result<(), SecurityError> {
    match count <= limit {
        true => Ok(()),
        false => Err(SecurityError::TooMany(format!("a cluster can have at most {limit} {what}"))),
    }
}

pub fn check_user_name(name: &str) -> Result<(), SecurityError> {
    require((1..=MAX_USER_NAME_BYTES).contains(&name.len()), || {
        format!("a user's name must have 1 to {MAX_USER_NAME_BYTES} bytes")
    })?;
    require(name != WILDCARD && name.trim() == name && !name.contains(char::is_control), || {
        "a user's name cannot be *, have control characters, or begin or end with a space".into()
    })
}

impl Acl {
    /// Refuses an ACL that is too long, or could never apply.
    pub fn check(&self) -> Result<(), SecurityError> {
        if self.user != WILDCARD {
            check_user_name(&self.user)?;
        }
        require((1..=MAX_RESOURCE_NAME_BYTES).contains(&self.name.len()), || {
            format!("a resource's name must have 1 to {MAX_RESOURCE_NAME_BYTES} bytes")
        })?;
        require(self.kind != ResourceKind::Cluster || self.name == CLUSTER_NAME, || {
            format!("the only name of the cluster is {CLUSTER_NAME}")
        })
    }
}

impl Credential {
    pub fn check(&self) -> Result<(), SecurityError> {
        require(ITERATIONS.contains(&self.iterations), || {
            format!("the iterations must be from {} to {}", ITERATIONS.start(), ITERATIONS.end())
        })?;
        require(SALT_BYTES.contains(&self.salt.len()), || {
            format!("the salt must have {} to {} bytes", SALT_BYTES.start(), SALT_BYTES.end())
        })
    }
}

impl QuotaChange {
    pub fn check(&self, user: Option<&str>) -> Result<(), SecurityError> {
        user.map_or(Ok(()), check_user_name)?;
        let values = [self.produce_bytes, self.fetch_bytes, self.connections];
        require(!values.contains(&Update::Set(0)), || "a quota must be at least 1".to_owned())
    }
}

impl Security {
    /// The commands that make a change, if it is sound.
    pub(in crate::cluster) fn decide(
        &self,
        change: SecurityChange,
    ) -> Result<Vec<SecurityCommand>, SecurityError> {
        Ok(match change {
            SecurityChange::User(change) => {
                let mut commands = vec![self.change_user(*change)?];
                if self.decoy_key.is_none() {
                    let key = ring::rand::generate::<[u8; 32]>(&SystemRandom::new());
                    let key = key.expect("the kernel has random bytes").expose();
                    commands.push(SecurityCommand::SetDecoyKey(Secret::new(key)));
                }
                commands
            }
            SecurityChange::AddAcls(acls) => {
                acls.iter().try_for_each(Acl::check)?;
                let canonical =
                    |acl: Acl| Acl { host: acl.host.map(|it| it.to_canonical()), ..acl };
                let new: BTreeSet<_> =
                    acls.into_iter().map(canonical).filter(|it| !self.acls.contains(it)).collect();
                require_room(self.acls.count() + new.len(), MAX_ACLS, "ACLs")?;
                vec![SecurityCommand::AddAcls(new.into_iter().collect())]
            }
            SecurityChange::RemoveAcls(acls) => vec![SecurityCommand::RemoveAcls(acls)],
            SecurityChange::Quotas(user, change) => {
                change.check(user.as_deref())?;
                let old = self.stored_quotas(user.as_deref());
                let new = Quotas {
                    produce_bytes: change.produce_bytes.onto(old.produce_bytes),
                    fetch_bytes: change.fetch_bytes.onto(old.fetch_bytes),
                    connections: change.connections.onto(old.connections),
                };
                if user.is_some() && old == Quotas::default() && new != old {
                    require_room(self.quotas.len() + 1, MAX_USERS, "users with quotas")?;
                }
                vec![SecurityCommand::SetQuotas(user, new)]
            }
        })
    }

    fn change_user(&self, change: UserChange) -> Result<SecurityCommand, SecurityError> {
        let UserChange { name, sha256, sha512, rocketmq_secret, expect } = change;
        check_user_name(&name)?;
        let changed = SecurityEdition(self.edition.0 + 1);
        let exists = self.user(&name).is_some();
        let old = self.user(&name).cloned().unwrap_or(User { created: changed, ..User::default() });
        let removes_nothing = [(&sha256, &old.sha256), (&sha512, &old.sha512)]
            .iter()
            .any(|(update, old)| **update == Update::Remove && old.is_none());
        match expect {
            Expect::New if exists => return Err(SecurityError::UserExists),
            Expect::Existing if !exists => return Err(SecurityError::UnknownUser),
            Expect::Credentials if removes_nothing => return Err(SecurityError::NoCredential),
            Expect::NoAdminYet if !self.awaits_admin() => return Err(SecurityError::UserExists),
            _ => {}
        }
        let new = User {
            created: old.created,
            changed,
            sha256: sha256.onto(old.sha256),
            sha512: sha512.onto(old.sha512),
            rocketmq_secret: rocketmq_secret.onto(old.rocketmq_secret),
        };
        new.sha256.iter().chain(&new.sha512).try_for_each(Credential::check)?;
        let length = new.rocketmq_secret.as_ref().map(|secret| secret.expose().len());
        require(length.is_none_or(|length| (1..=Secret::MAX_BYTES).contains(&length)), || {
            format!("a RocketMQ secret must have 1 to {} bytes", Secret::MAX_BYTES)
        })?;
        let can_log_in = new.sha256.is_some() || new.sha512.is_some() || length.is_some();
        require(can_log_in || exists, || "a user needs a password or a RocketMQ secret".into())?;
        // A lost admin can always be made anew.
        if !exists && name != super::ADMIN {
            require_room(self.users.len() + 1, MAX_USERS, "users")?;
        }
        Ok(SecurityCommand::SetUser(name, can_log_in.then_some(new)))
    }
}
