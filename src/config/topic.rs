//! The declaration of every topic setting.

use std::collections::BTreeMap;
use std::time::Duration;

use super::cleanup::{CleanupPolicy, Ratio};
use super::error::{SettingError, closest};
use super::format::{Flush, Kind, TimestampType};
use super::node::{self, Settings};
use super::source::{Described, Explained, Source};
use super::{declaration, inert};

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
    "cleanup.policy" cleanup_policy: CleanupPolicy = log_cleanup_policy;
    "retention.ms" retention: Option<Duration> = log_retention;
    "retention.bytes" retention_bytes: Option<u64> = log_retention_bytes;
    "delete.retention.ms" delete_retention: Duration = log_cleaner_delete_retention;
    "min.compaction.lag.ms" min_compaction_lag: Duration = log_cleaner_min_compaction_lag;
    "max.compaction.lag.ms" max_compaction_lag: Duration = log_cleaner_max_compaction_lag;
    "min.cleanable.dirty.ratio" min_cleanable_dirty_ratio: Ratio = log_cleaner_min_cleanable_ratio;
    "segment.ms" roll: Duration = log_roll;
    "segment.bytes" roll_bytes: usize = log_cleaner_roll_bytes;
    "key.index" key_index: bool = log_key_index;
    "min.insync.replicas" min_insync_replicas: u16 = min_insync_replicas;
}

/// Topic settings that Kafka 4 no longer has.
pub(super) const UNSUPPORTED: &[&str] = &[
    "message.downconversion.enable",
    "message.format.version",
    "message.timestamp.difference.max.ms",
];

impl Declaration {
    pub fn node(&self) -> &'static declaration::Declaration {
        node::DECLARATIONS
            .iter()
            .find(|declaration| declaration.field == self.node_field)
            .expect("the compiler checked that the field exists")
    }

    fn assign(&self, settings: &mut Settings, text: &str) -> Result<(), SettingError> {
        self.node().assign(settings, self.key, text, Source::Topic)
    }
}

/// The error for a key that is not a topic setting.
pub(super) fn refuse(key: &str) -> SettingError {
    if UNSUPPORTED.contains(&key) {
        return SettingError::Unsupported { key: key.to_owned() };
    }
    let spellings = DECLARATIONS
        .iter()
        .flat_map(|topic| [(topic.key, topic.key), (topic.node().key, topic.key)])
        .chain(inert::DECLARATIONS.iter().map(|inert| (inert.key, inert.key)));
    let suggestion = closest(key, spellings).map(str::to_owned);
    SettingError::Unknown { key: key.to_owned(), suggestion }
}

fn merge(node: &Settings, overrides: &BTreeMap<String, String>) -> Result<Settings, SettingError> {
    let mut merged = node.clone();
    for (key, text) in overrides {
        match DECLARATIONS.iter().find(|declaration| declaration.key == key) {
            Some(declaration) => declaration.assign(&mut merged, text)?,
            None => drop(inert::find(key).ok_or_else(|| refuse(key))?.respell(text)?),
        }
    }
    Ok(merged)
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
        Ok(Self::from(&merge(node, overrides)?))
    }

    /// For stored overrides that do not resolve. Those that do still count, and no record is removed,
    /// as the others may have been there to keep it.
    pub fn salvage(node: &Settings, overrides: &BTreeMap<String, String>) -> Self {
        let mut merged = node.clone();
        for declaration in DECLARATIONS {
            if let Some(text) = overrides.get(declaration.key) {
                declaration.assign(&mut merged, text).ok();
            }
        }
        let cleanup_policy = CleanupPolicy { delete: true, compact: false };
        Self { cleanup_policy, retention: None, retention_bytes: None, ..Self::from(&merged) }
    }

    /// Checks new overrides, also against each other. [`Self::resolve`] does not do that: a change
    /// to the node's settings must not cost a stored topic its own, and with them its records.
    pub fn check(
        node: &Settings,
        overrides: &BTreeMap<String, String>,
    ) -> Result<(), SettingError> {
        merge(node, overrides)?.check_compaction_lags("")
    }

    pub fn has(key: &str) -> bool {
        DECLARATIONS.iter().any(|declaration| declaration.key == key) || inert::find(key).is_some()
    }

    /// Why a setting that topics accept has no effect, if it has none.
    pub fn why_ignored(key: &str) -> Option<&'static str> {
        inert::find(key).filter(|inert| inert.values.is_some()).map(|inert| inert.reason)
    }

    /// What a topic keeps of a value: all of it, unless it is a list without effect, which can be
    /// far longer than a topic has room for.
    pub fn stored_form(key: &str, value: String) -> String {
        let list = inert::find(key).filter(|inert| (inert.kind)() == Kind::List);
        list.and_then(|inert| inert.respell(&value).ok()).unwrap_or(value)
    }

    /// Every topic setting, with its value as Kafka spells it.
    pub fn describe(node: &Settings, overrides: &BTreeMap<String, String>) -> Vec<Described> {
        let effective =
            |setting: Explained| Described { key: setting.key, ..setting.effective().clone() };
        Self::explain(node, overrides).into_iter().map(effective).collect()
    }

    /// An override that `resolve` would refuse is not in effect, and so does not appear.
    pub fn explain(node: &Settings, overrides: &BTreeMap<String, String>) -> Vec<Explained> {
        let own = |key, value| Described { key, value, source: Source::Topic };
        let mut merged = node.clone();
        let active = DECLARATIONS.iter().map(|topic| {
            let mut setting = Explained { key: topic.key, ..topic.node().explain(node) };
            if overrides.get(topic.key).is_some_and(|text| topic.assign(&mut merged, text).is_ok())
            {
                setting.layers.insert(0, own(topic.key, (topic.node().show_as_kafka)(&merged)));
            }
            setting
        });
        let inert = inert::DECLARATIONS.iter().map(|inert| {
            let key = inert.key;
            let value = overrides.get(key).and_then(|text| inert.respell(text).ok());
            let default =
                Described { key, value: inert.default.to_owned(), source: Source::Default };
            let layers = value.map(|value| own(key, value)).into_iter().chain([default]).collect();
            Explained { key, kind: (inert.kind)(), doc: inert.doc(), layers }
        });
        active.chain(inert).collect()
    }
}
