//! Where a value came from.

use std::collections::{BTreeMap, BTreeSet};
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
pub struct Sources {
    given: BTreeMap<&'static str, Source>,
    ignored: BTreeSet<String>,
}

impl Sources {
    pub fn of(&self, key: &str) -> Source {
        self.given.get(key).cloned().unwrap_or_default()
    }

    pub(super) fn record(&mut self, key: &'static str, source: Source) {
        self.given.insert(key, source);
    }

    pub(super) fn ignore(&mut self, key: &str) {
        self.ignored.insert(key.to_owned());
    }

    /// Names the keys of RocketMQ's that were given and have no effect, if there are any.
    pub fn note_on_ignored(&self) -> Option<String> {
        let keys: Vec<_> = self.ignored.iter().map(String::as_str).collect();
        (!keys.is_empty())
            .then(|| format!("ignored, as they mean nothing here: {}", keys.join(", ")))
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
