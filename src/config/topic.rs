//! The declaration of every topic setting.

use std::collections::BTreeMap;
use std::time::Duration;

use super::error::{SettingError, closest};
use super::format::{Flush, TimestampType};
use super::node::{self, Settings};
use super::source::{Described, Source};

/// A topic's override of a node setting, whose format, bounds and meaning it shares.
pub(super) struct Declaration {
    pub key: &'static str,
    node_field: &'static str,
}

/// Each row is `"key" field: Type = the node's field;`.
macro_rules! topic_settings {
    ($($key:literal $field:ident: $type:ty = $node_field:ident;)+) => {
        /// A topic's effective settings.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct TopicSettings {
            $(#[doc = concat!("Overrides [`Settings::", stringify!($node_field), "`].")]
            pub $field: $type,)+
        }

        /// The settings of a topic without overrides.
        impl From<&Settings> for TopicSettings {
            fn from(node: &Settings) -> Self {
                Self { $($field: node.$node_field,)+ }
            }
        }

        pub(super) const DECLARATIONS: &[Declaration] =
            &[$(Declaration { key: $key, node_field: stringify!($node_field) }),+];
    };
}

topic_settings! {
    "flush" flush: Flush = flush;
    "max.message.bytes" max_message_bytes: usize = message_max_bytes;
    "message.timestamp.type" message_timestamp_type: TimestampType = log_message_timestamp_type;
    "message.timestamp.before.max.ms" message_timestamp_before_max: Duration =
        log_message_timestamp_before_max;
    "message.timestamp.after.max.ms" message_timestamp_after_max: Duration =
        log_message_timestamp_after_max;
}

/// Kafka's other topic settings, which are refused rather than ignored.
pub(super) const UNSUPPORTED: &[&str] = &[
    "cleanup.policy",
    "compression.gzip.level",
    "compression.lz4.level",
    "compression.type",
    "compression.zstd.level",
    "delete.retention.ms",
    "file.delete.delay.ms",
    "flush.messages",
    "flush.ms",
    "follower.replication.throttled.replicas",
    "index.interval.bytes",
    "leader.replication.throttled.replicas",
    "local.retention.bytes",
    "local.retention.ms",
    "max.compaction.lag.ms",
    "message.downconversion.enable",
    "message.format.version",
    "message.timestamp.difference.max.ms",
    "min.cleanable.dirty.ratio",
    "min.compaction.lag.ms",
    "min.insync.replicas",
    "preallocate",
    "remote.log.copy.disable",
    "remote.log.delete.on.disable",
    "remote.storage.enable",
    "retention.bytes",
    "retention.ms",
    "segment.bytes",
    "segment.index.bytes",
    "segment.jitter.ms",
    "segment.ms",
    "unclean.leader.election.enable",
];

impl Declaration {
    pub fn node(&self) -> &'static node::Declaration {
        node::DECLARATIONS
            .iter()
            .find(|declaration| declaration.field == self.node_field)
            .expect("the compiler checked that the field exists")
    }

    fn find(key: &str) -> Result<&'static Self, SettingError> {
        if let Some(declaration) = DECLARATIONS.iter().find(|declaration| declaration.key == key) {
            return Ok(declaration);
        }
        if UNSUPPORTED.contains(&key) {
            return Err(SettingError::Unsupported { key: key.to_owned() });
        }
        let spellings = DECLARATIONS
            .iter()
            .flat_map(|topic| [(topic.key, topic.key), (topic.node().key, topic.key)]);
        let suggestion = closest(key, spellings).map(str::to_owned);
        Err(SettingError::Unknown { key: key.to_owned(), suggestion })
    }

    fn assign(&self, settings: &mut Settings, text: &str) -> Result<(), SettingError> {
        self.node().assign(settings, self.key, text, Source::Topic)
    }
}

impl TopicSettings {
    /// Lays a topic's overrides over the node's settings.
    pub fn resolve(
        node: &Settings,
        overrides: &BTreeMap<String, String>,
    ) -> Result<Self, SettingError> {
        if overrides.is_empty() {
            return Ok(Self::from(node));
        }
        let mut merged = node.clone();
        for (key, text) in overrides {
            Declaration::find(key)?.assign(&mut merged, text)?;
        }
        Ok(Self::from(&merged))
    }

    /// Every topic setting, with its value as Kafka spells it. An override that `resolve` would
    /// refuse is not in effect, and so does not appear.
    pub fn describe(node: &Settings, overrides: &BTreeMap<String, String>) -> Vec<Described> {
        let mut merged = node.clone();
        let describe = |topic: &Declaration| {
            if let Some(text) = overrides.get(topic.key) {
                topic.assign(&mut merged, text).ok();
            }
            let value = (topic.node().show_as_kafka)(&merged);
            Described { key: topic.key, value, source: merged.sources.of(topic.node().key) }
        };
        DECLARATIONS.iter().map(describe).collect()
    }
}
