//! Where a value came from.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use super::format::Kind;

/// The place that gave a setting its value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Source {
    #[default]
    Default,
    File {
        path: PathBuf,
        line: usize,
    },
    /// The environment variable of this name.
    Variable(String),
    /// This command-line flag, such as `--memory` or `--set`.
    Flag(&'static str),
    /// The topic's own override.
    Topic,
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => formatter.write_str("default"),
            Self::File { path, line } => write!(formatter, "{}:{line}", path.display()),
            Self::Variable(name) => formatter.write_str(name),
            Self::Flag(flag) => formatter.write_str(flag),
            Self::Topic => formatter.write_str("topic"),
        }
    }
}

/// The source of each of a node's settings.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sources(BTreeMap<&'static str, Source>);

impl Sources {
    pub fn of(&self, key: &str) -> Source {
        self.0.get(key).cloned().unwrap_or_default()
    }

    pub(super) fn record(&mut self, key: &'static str, source: Source) {
        self.0.insert(key, source);
    }
}

/// A setting's effective value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Described {
    pub key: &'static str,
    pub value: String,
    pub source: Source,
}

/// All that is known of a setting, with values as Kafka spells them.
#[derive(Clone, Debug)]
pub struct Explained {
    pub kind: Kind,
    pub doc: String,
    /// The value in effect, then each that it hides, down to the default.
    pub layers: Vec<Described>,
    pub(super) key: &'static str,
}

impl Explained {
    pub fn key(&self) -> &'static str {
        self.key
    }

    pub fn effective(&self) -> &Described {
        &self.layers[0]
    }
}
