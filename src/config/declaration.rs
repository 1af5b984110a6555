//! What follows from the declaration of a node setting.

use super::error::SettingError;
use super::format::Kind;
use super::node::Settings;
use super::source::{Described, Explained, Source};

/// One setting, with its type erased.
pub(super) struct Declaration {
    pub key: &'static str,
    pub field: &'static str,
    pub default: &'static str,
    pub doc: &'static str,
    pub kind: fn() -> Kind,
    pub expected: fn() -> String,
    pub show: fn(&Settings) -> String,
    pub show_as_kafka: fn(&Settings) -> String,
    pub default_as_kafka: fn() -> Option<String>,
    pub parse_into: fn(&mut Settings, &str) -> Option<()>,
}

/// Each row is a doc comment and `"key" field: Type = "default", format;`.
macro_rules! node_settings {
    ($($(#[doc = $doc:literal])+ $key:literal $field:ident: $type:ty = $default:literal, $format:expr;)+) => {
        /// A node's settings.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct Settings {
            $($(#[doc = $doc])+ pub $field: $type,)+
            /// Where each of the values came from.
            pub sources: Sources,
        }

        impl Default for Settings {
            fn default() -> Self {
                Self {
                    $($field: $format.parse($default).expect(concat!("a valid default for ", $key)),)+
                    sources: Sources::default(),
                }
            }
        }

        pub(super) const DECLARATIONS: &[Declaration] = &[$(Declaration {
            key: $key,
            field: stringify!($field),
            default: $default,
            doc: concat!($($doc),+),
            kind: || $format.kind(),
            expected: || $format.expected(),
            show: |settings| $format.show(&settings.$field),
            show_as_kafka: |settings| $format.show_as_kafka(&settings.$field),
            default_as_kafka: || $format.parse($default).map(|value| $format.show_as_kafka(&value)),
            parse_into: |settings, text| $format.parse(text).map(|value| settings.$field = value),
        }),+];
    };
}
pub(super) use node_settings;

pub(super) fn variable_of(key: &str) -> String {
    format!("RINGMQ_{}", key.to_ascii_uppercase().replace('.', "_"))
}

impl Declaration {
    pub fn variable(&self) -> String {
        variable_of(self.key)
    }

    pub fn explain(&self, settings: &Settings) -> Explained {
        let (key, source) = (self.key, settings.sources.of(self.key));
        let default = (self.default_as_kafka)().filter(|_| source != Source::Default);
        let mut layers = vec![Described { key, value: (self.show_as_kafka)(settings), source }];
        layers.extend(default.map(|value| Described { key, value, source: Source::Default }));
        Explained { key, kind: (self.kind)(), doc: self.doc.trim().to_owned(), layers }
    }

    /// Sets the value. A refusal names `key`, which for a topic is not the node's key.
    pub fn assign(
        &self,
        settings: &mut Settings,
        key: &'static str,
        text: &str,
        source: Source,
    ) -> Result<(), SettingError> {
        (self.parse_into)(settings, text.trim()).ok_or_else(|| self.invalid(key, text))?;
        settings.sources.record(self.key, source);
        Ok(())
    }

    pub fn invalid(&self, key: &'static str, text: &str) -> SettingError {
        SettingError::Invalid { key, value: text.to_owned(), expected: (self.expected)() }
    }
}
