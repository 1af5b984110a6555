//! The values of the settings for retention and compaction.

use std::time::Duration;

use super::format::{Format, Kind, Time, UNLIMITED};
use super::units::{parse_size, show_size};

/// How a topic's old records go. With neither, they stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CleanupPolicy {
    /// By age or size.
    pub delete: bool,
    /// When a later record has the same key.
    pub compact: bool,
}

pub(super) struct Policies;

impl Format for Policies {
    type Value = CleanupPolicy;

    fn kind(&self) -> Kind {
        Kind::List
    }

    fn parse(&self, text: &str) -> Option<CleanupPolicy> {
        let mut policy = CleanupPolicy { delete: false, compact: false };
        for word in text.split(',').filter(|_| !text.is_empty()) {
            match word.trim() {
                "delete" => policy.delete = true,
                "compact" => policy.compact = true,
                _ => return None,
            }
        }
        Some(policy)
    }

    fn expected(&self) -> String {
        "`delete`, `compact`, `compact,delete`, or nothing".to_owned()
    }

    fn show(&self, value: &CleanupPolicy) -> String {
        let words = [value.compact.then_some("compact"), value.delete.then_some("delete")];
        words.into_iter().flatten().collect::<Vec<_>>().join(",")
    }
}

/// A number from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ratio(f64);

// It is never NaN.
impl Eq for Ratio {}

impl From<Ratio> for f64 {
    fn from(ratio: Ratio) -> Self {
        ratio.0
    }
}

pub(super) struct Fraction;

impl Format for Fraction {
    type Value = Ratio;

    fn kind(&self) -> Kind {
        Kind::Double
    }

    fn parse(&self, text: &str) -> Option<Ratio> {
        text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio)).map(Ratio)
    }

    fn expected(&self) -> String {
        "a number from 0 to 1".to_owned()
    }

    fn show(&self, value: &Ratio) -> String {
        format!("{:?}", value.0)
    }
}

fn is_no_limit(text: &str) -> bool {
    text == "-1" || text.eq_ignore_ascii_case("unlimited")
}

/// A duration, or Kafka's -1 for none.
pub(super) struct TimeLimit;

impl TimeLimit {
    const ANY: Time = Time(Duration::ZERO..=UNLIMITED);
}

impl Format for TimeLimit {
    type Value = Option<Duration>;

    fn kind(&self) -> Kind {
        Kind::Long
    }

    fn parse(&self, text: &str) -> Option<Self::Value> {
        if is_no_limit(text) { Some(None) } else { Self::ANY.parse(text).map(Some) }
    }

    fn expected(&self) -> String {
        "a duration, or `unlimited` or -1".to_owned()
    }

    fn show(&self, value: &Self::Value) -> String {
        Self::ANY.show(&value.unwrap_or(UNLIMITED))
    }

    fn show_as_kafka(&self, value: &Self::Value) -> String {
        value.map_or_else(|| "-1".to_owned(), |limit| Self::ANY.show_as_kafka(&limit))
    }
}

/// A size, or Kafka's -1 for none.
pub(super) struct SizeLimit;

impl Format for SizeLimit {
    type Value = Option<u64>;

    fn kind(&self) -> Kind {
        Kind::Long
    }

    fn parse(&self, text: &str) -> Option<Self::Value> {
        if is_no_limit(text) {
            return Some(None);
        }
        parse_size(text)
            .filter(|&bytes| i64::try_from(bytes).is_ok())
            .map(|bytes| Some(bytes as u64))
    }

    fn expected(&self) -> String {
        "a size, or `unlimited` or -1".to_owned()
    }

    fn show(&self, value: &Self::Value) -> String {
        value.map_or_else(|| "unlimited".to_owned(), |bytes| show_size(bytes as usize))
    }

    fn show_as_kafka(&self, value: &Self::Value) -> String {
        value.map_or_else(|| "-1".to_owned(), |bytes| bytes.to_string())
    }
}
