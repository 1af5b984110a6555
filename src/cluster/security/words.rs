//! The words that people use for the parts of an ACL.

use std::fmt;
use std::str::FromStr;

use super::format::{Mechanism, Operation, Pattern, Permission, ResourceKind};

#[derive(Debug, thiserror::Error)]
#[error("expected one of {}", .0.join(", "))]
pub struct UnknownWord(&'static [&'static str]);

macro_rules! words {
    ($type:ty: $($variant:ident $word:literal),+ $(,)?) => {
        impl $type {
            pub const ALL: [Self; [$($word),+].len()] = [$(Self::$variant),+];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),+
                }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(self.name())
            }
        }

        impl FromStr for $type {
            type Err = UnknownWord;

            fn from_str(text: &str) -> Result<Self, UnknownWord> {
                let found = Self::ALL.into_iter().find(|it| is_spelling_of(it.name(), text));
                found.ok_or(UnknownWord(&[$($word),+]))
            }
        }
    };
}

/// Kafka's tools write `describe-configs` as `DescribeConfigs` and `DESCRIBE_CONFIGS`.
fn is_spelling_of(word: &str, text: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = u8> {
        text.bytes().filter(|byte| !b"-_".contains(byte)).map(|byte| byte.to_ascii_lowercase())
    }
    letters(word).eq(letters(text))
}

words!(Mechanism: Sha256 "SCRAM-SHA-256", Sha512 "SCRAM-SHA-512");
words!(Pattern: Literal "literal", Prefixed "prefixed");
words!(Permission: Allow "allow", Deny "deny");
words!(ResourceKind:
    Topic "topic", Group "group", Cluster "cluster", TransactionalId "transactional-id",
    VirtualHost "vhost", Exchange "exchange", Queue "queue");
words!(Operation:
    All "all", Read "read", Write "write", Create "create", Delete "delete", Alter "alter",
    Describe "describe", ClusterAction "cluster-action", DescribeConfigs "describe-configs",
    AlterConfigs "alter-configs", IdempotentWrite "idempotent-write");
