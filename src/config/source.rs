//! Where a value came from.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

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
