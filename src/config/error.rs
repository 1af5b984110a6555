//! Why a setting was refused.

use std::io;
use std::path::PathBuf;

use super::source::Source;

/// The most of a user's text that an error repeats.
const MAX_QUOTED_CHARS: usize = 80;

/// Why a setting was refused. Keys and values from users are escaped and cut short when shown.
#[derive(Debug, thiserror::Error)]
pub enum SettingError {
    #[error("unknown setting {}; {}", quote(key), advise(suggestion.as_deref()))]
    Unknown { key: String, suggestion: Option<String> },
    #[error("the variable {} is not a setting; {}", quote(name), advise(suggestion.as_deref()))]
    UnknownVariable { name: String, suggestion: Option<String> },
    #[error("{key} is a Kafka setting that is not supported by this version of RingMQ")]
    Unsupported { key: String },
    #[error("invalid value {} for {key}: expected {expected}", quote(value))]
    Invalid { key: &'static str, value: String, expected: String },
    #[error("{key} can only be {only:?}, not {}, because {reason}", quote(value))]
    Fixed { key: &'static str, value: String, only: &'static str, reason: &'static str },
    #[error("{key} is not a setting; use {instead}, which takes a unit, as in `12{unit}`")]
    OtherUnit { key: String, instead: String, unit: &'static str },
    #[error("{0} is not a list, so nothing can be appended or subtracted")]
    NotAList(&'static str),
    #[error("{key} is already set on line {first_line}")]
    Repeated { key: &'static str, first_line: usize },
    /// Values that are each valid, but not together.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Syntax(String),
    #[error("cannot read the configuration file {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{place}: {error}")]
    At { place: Source, error: Box<SettingError> },
}

impl SettingError {
    pub(super) fn at(self, place: Source) -> Self {
        Self::At { place, error: Box::new(self) }
    }
}

pub(super) fn quote(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((cut, _)) => format!("{:?}...", &text[..cut]),
        None => format!("{text:?}"),
    }
}

fn advise(suggestion: Option<&str>) -> String {
    match suggestion {
        Some(key) => format!("did you mean {key}?"),
        None => "`ringmq settings` lists them all".to_owned(),
    }
}

/// What the user probably meant by `typed`, among pairs of a spelling and its key.
pub(super) fn closest(
    typed: &str,
    spellings: impl Iterator<Item = (&'static str, &'static str)>,
) -> Option<&'static str> {
    const MIN_LIKENESS: f64 = 0.65;
    let typed: String = typed.chars().take(MAX_QUOTED_CHARS).collect();
    let typed = typed.to_lowercase().replace(['_', '-'], ".");
    spellings
        .map(|(spelling, key)| (strsim::normalized_damerau_levenshtein(&typed, spelling), key))
        .filter(|(likeness, _)| *likeness >= MIN_LIKENESS)
        .max_by(|left, right| left.0.total_cmp(&right.0))
        .map(|(_, key)| key)
}
