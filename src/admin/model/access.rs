//! The bodies of the routes for sessions, users, quotas and ACLs.

use std::borrow::Cow;
use std::net::IpAddr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::broker::access::{Operation, Pattern, Permission, ResourceKind};
use crate::config::Secret;

/// The most ACLs that one request adds or removes.
pub const MAX_CHANGED_ACLS: usize = 1000;

/// A password or a secret. No answer repeats one.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(extend("format" = "password"))]
pub struct Password(pub String);

impl From<Password> for Secret {
    fn from(Password(text): Password) -> Self {
        Self::new(text.into_bytes())
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Credentials {
    pub user: String,
    pub password: Password,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Session {
    pub login_required: bool,
    /// Who is logged in.
    pub user: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct User {
    pub name: String,
    pub has_password: bool,
    pub has_rocketmq_secret: bool,
    /// Whether this node's `super.users` names it, so that no ACL applies.
    pub is_super_user: bool,
}

/// It needs a password, a secret or both.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateUser {
    pub name: String,
    pub password: Option<Password>,
    pub rocketmq_secret: Option<Password>,
}

/// A field that is left out stays as it is, and null removes it.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AlterUser {
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub password: Option<Option<Password>>,
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub rocketmq_secret: Option<Option<Password>>,
}

/// Limits on each node. Where a user's is null, the default applies.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Quota {
    /// Null is the default, for every user.
    pub user: Option<String>,
    /// A second.
    pub produce_bytes: Option<u64>,
    /// A second.
    pub fetch_bytes: Option<u64>,
    pub connections: Option<u64>,
}

/// A limit that is left out stays as it is, and null removes it.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("required" = ["user"]))]
pub struct AlterQuota {
    /// Null is the default, for every user. It cannot be left out.
    #[serde(deserialize_with = "Option::deserialize")]
    pub user: Option<String>,
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub produce_bytes: Option<Option<u64>>,
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub fetch_bytes: Option<Option<u64>>,
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub connections: Option<Option<u64>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Acl {
    /// `*` is every user.
    pub user: String,
    pub permission: Permission,
    pub operation: Operation,
    pub resource: ResourceKind,
    /// The literal `*` is every name. The cluster's is `kafka-cluster`.
    pub name: String,
    pub pattern: Pattern,
    /// The client's address. Null is any.
    pub host: Option<IpAddr>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Acls {
    pub acls: Vec<Acl>,
}

/// Tells null from a field that is left out.
fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(field: D) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

/// In JSON these are the words that the command line and the audit log use.
macro_rules! words {
    ($($kind:ident),+) => {$(
        impl Serialize for $kind {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.name())
            }
        }

        impl<'de> Deserialize<'de> for $kind {
            fn deserialize<D: Deserializer<'de>>(word: D) -> Result<Self, D::Error> {
                String::deserialize(word)?.parse().map_err(de::Error::custom)
            }
        }

        impl JsonSchema for $kind {
            fn schema_name() -> Cow<'static, str> {
                stringify!($kind).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                let words: Vec<_> = Self::ALL.iter().map(|it| it.name()).collect();
                json_schema!({ "type": "string", "enum": words })
            }
        }
    )+};
}

words!(Operation, Pattern, Permission, ResourceKind);
