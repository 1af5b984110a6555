//! Users, ACLs and quotas as they are stored. A released type is never edited: add a new one.

use std::collections::BTreeMap;
use std::net::IpAddr;

use rkyv::{Archive, Deserialize, Serialize};

use crate::config::Secret;

/// Counts the changes to users, ACLs and quotas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct SecurityEdition(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub enum Mechanism {
    Sha256,
    Sha512,
}

/// What SCRAM keeps of a password, which cannot be worked out from it.
#[derive(Clone, Debug, PartialEq, Archive, Serialize, Deserialize)]
pub struct Credential {
    pub salt: Vec<u8>,
    pub iterations: u32,
    pub stored_key: Secret,
    pub server_key: Secret,
}

#[derive(Clone, Debug, Default, PartialEq, Archive, Serialize, Deserialize)]
pub struct User {
    /// A later user of the same name does not share it.
    pub created: SecurityEdition,
    pub changed: SecurityEdition,
    pub sha256: Option<Credential>,
    pub sha512: Option<Credential>,
    /// Kept as it was given: RocketMQ's signatures can be checked in no other way.
    pub rocketmq_secret: Option<Secret>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub enum ResourceKind {
    Topic,
    Group,
    Cluster,
    TransactionalId,
    VirtualHost,
    Exchange,
    Queue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub enum Pattern {
    Literal,
    Prefixed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub enum Operation {
    All,
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    ClusterAction,
    DescribeConfigs,
    AlterConfigs,
    IdempotentWrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub enum Permission {
    Allow,
    Deny,
}

/// One rule. Lookups rely on the order of the first four fields.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub struct Acl {
    /// `*` is everyone who has logged in.
    pub user: String,
    pub kind: ResourceKind,
    pub pattern: Pattern,
    /// A literal `*` is every resource of the kind.
    pub name: String,
    pub operation: Operation,
    pub permission: Permission,
    /// `None` is any address.
    pub host: Option<IpAddr>,
}

/// What one user may use of each node. `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Quotas {
    /// Bytes a second.
    pub produce_bytes: Option<u64>,
    pub fetch_bytes: Option<u64>,
    pub connections: Option<u64>,
}

#[derive(Debug, Archive, Serialize, Deserialize)]
pub enum SecurityCommand {
    SetUser(String, Option<User>),
    AddAcls(Vec<Acl>),
    RemoveAcls(Vec<Acl>),
    /// For a user, or the default.
    SetQuotas(Option<String>, Quotas),
    SetDecoyKey(Secret),
}

#[derive(Debug, Archive, Serialize, Deserialize)]
pub struct SecurityRecord {
    pub edition: SecurityEdition,
    pub users: BTreeMap<String, User>,
    pub acls: Vec<Acl>,
    pub default_quotas: Quotas,
    pub quotas: BTreeMap<String, Quotas>,
    pub decoy_key: Option<Secret>,
    pub has_had_admin: bool,
}
