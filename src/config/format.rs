//! The kinds of value that settings take: how each is read, bounded and written.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use ringmq_record::NodeId;

use super::units::{parse_duration, parse_size, show_duration, show_size};

/// Kafka's sizes and counts are signed 32-bit numbers.
pub(super) const KAFKA_MAX: usize = i32::MAX as usize;

/// What a value is, once it is spelled as Kafka does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Boolean,
    Text,
    Int,
    Long,
    Double,
    /// Comma-separated text, for which a TOML array may stand.
    List,
    /// Text that is never shown.
    Password,
}

pub(super) trait Format {
    type Value;

    fn kind(&self) -> Kind {
        Kind::Text
    }

    /// Returns nothing for text that is malformed or out of bounds.
    fn parse(&self, text: &str) -> Option<Self::Value>;

    /// What `parse` takes, for errors and the reference page.
    fn expected(&self) -> String;

    /// Text that `parse` reads back as `value`.
    fn show(&self, value: &Self::Value) -> String;

    /// Kafka's clients expect numbers without units.
    fn show_as_kafka(&self, value: &Self::Value) -> String {
        self.show(value)
    }
}

/// When a producer is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    /// Once its records are on stable storage.
    Sync,
    /// Once they are written; the sync follows on a timer.
    Async,
}

/// Whose clock gives a record its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimestampType {
    CreateTime,
    LogAppendTime,
}

/// When responses are sent without a copy into the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ZeroCopy {
    /// For large buffers, until the kernel reports that it copied.
    Auto,
    Always,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

/// One of a few words, in any case.
pub(super) struct Choice<T: 'static>(pub &'static [(&'static str, T)]);

pub(super) const BOOLEAN: Choice<bool> = Choice(&[("true", true), ("false", false)]);

impl<T: Copy + PartialEq> Format for Choice<T> {
    type Value = T;

    fn kind(&self) -> Kind {
        if matches!(self.0, [("true", _), ("false", _)]) { Kind::Boolean } else { Kind::Text }
    }

    fn parse(&self, text: &str) -> Option<T> {
        self.0.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|(_, value)| *value)
    }

    fn expected(&self) -> String {
        let words: Vec<String> = self.0.iter().map(|(word, _)| format!("`{word}`")).collect();
        match words.split_last() {
            Some((last, rest)) if !rest.is_empty() => format!("{} or {last}", rest.join(", ")),
            _ => words.concat(),
        }
    }

    fn show(&self, value: &T) -> String {
        self.0.iter().filter(|(_, choice)| choice == value).map(|(word, _)| *word).collect()
    }
}

/// A value, or a word that stands for none.
pub(super) struct Or<F>(pub &'static str, pub F);

impl<F: Format> Format for Or<F> {
    type Value = Option<F::Value>;

    fn kind(&self) -> Kind {
        match self.1.kind() {
            kind @ (Kind::List | Kind::Password) => kind,
            _ => Kind::Text,
        }
    }

    fn parse(&self, text: &str) -> Option<Self::Value> {
        if text.eq_ignore_ascii_case(self.0) { Some(None) } else { self.1.parse(text).map(Some) }
    }

    fn expected(&self) -> String {
        format!("{}, or `{}`", self.1.expected(), self.0)
    }

    fn show(&self, value: &Self::Value) -> String {
        value.as_ref().map_or_else(|| self.0.to_owned(), |value| self.1.show(value))
    }

    fn show_as_kafka(&self, value: &Self::Value) -> String {
        value.as_ref().map_or_else(|| self.0.to_owned(), |value| self.1.show_as_kafka(value))
    }
}

pub(super) struct Count<T>(pub RangeInclusive<T>);

impl<T: std::str::FromStr + std::fmt::Display + PartialOrd> Format for Count<T> {
    type Value = T;

    fn kind(&self) -> Kind {
        if size_of::<T>() > size_of::<i32>() { Kind::Long } else { Kind::Int }
    }

    fn parse(&self, text: &str) -> Option<T> {
        text.parse().ok().filter(|count| self.0.contains(count))
    }

    fn expected(&self) -> String {
        format!("a whole number from {} to {}", self.0.start(), self.0.end())
    }

    fn show(&self, value: &T) -> String {
        value.to_string()
    }
}

pub(super) const PORT: Or<Count<u16>> = Or("off", Count(0..=u16::MAX));

pub(super) struct NodeNumber;

impl NodeNumber {
    const RANGE: Count<i32> = Count(0..=i32::MAX);
}

impl Format for NodeNumber {
    type Value = NodeId;

    fn kind(&self) -> Kind {
        Kind::Int
    }

    fn parse(&self, text: &str) -> Option<NodeId> {
        Self::RANGE.parse(text).map(NodeId)
    }

    fn expected(&self) -> String {
        Self::RANGE.expected()
    }

    fn show(&self, value: &NodeId) -> String {
        value.to_string()
    }
}

pub(super) struct Size(pub RangeInclusive<usize>);

impl Format for Size {
    type Value = usize;

    fn kind(&self) -> Kind {
        if *self.0.end() > KAFKA_MAX { Kind::Long } else { Kind::Int }
    }

    fn parse(&self, text: &str) -> Option<usize> {
        parse_size(text).filter(|bytes| self.0.contains(bytes))
    }

    fn expected(&self) -> String {
        format!("a size from {} to {}", show_size(*self.0.start()), show_size(*self.0.end()))
    }

    fn show(&self, value: &usize) -> String {
        show_size(*value)
    }

    fn show_as_kafka(&self, value: &usize) -> String {
        value.to_string()
    }
}

pub(super) struct Time(pub RangeInclusive<Duration>);

/// How Kafka says "no limit".
pub(super) const UNLIMITED: Duration = Duration::from_millis(i64::MAX as u64);

impl Format for Time {
    type Value = Duration;

    fn kind(&self) -> Kind {
        Kind::Long
    }

    fn parse(&self, text: &str) -> Option<Duration> {
        let is_unlimited = text.eq_ignore_ascii_case("unlimited");
        let duration = if is_unlimited { UNLIMITED } else { parse_duration(text)? };
        self.0.contains(&duration).then_some(duration)
    }

    fn expected(&self) -> String {
        let shortest = show_duration(*self.0.start());
        match *self.0.end() {
            UNLIMITED => format!("a duration from {shortest}, or `unlimited`"),
            longest => format!("a duration from {shortest} to {}", show_duration(longest)),
        }
    }

    fn show(&self, value: &Duration) -> String {
        if *value == UNLIMITED { "unlimited".to_owned() } else { show_duration(*value) }
    }

    fn show_as_kafka(&self, value: &Duration) -> String {
        value.as_millis().to_string()
    }
}

pub(super) struct Directory;

impl Format for Directory {
    type Value = PathBuf;

    fn parse(&self, text: &str) -> Option<PathBuf> {
        // Only a shell expands `~`, and nobody wants a directory of that name.
        let is_path = !text.is_empty() && !text.starts_with('~') && !text.contains('\0');
        is_path.then(|| text.into())
    }

    fn expected(&self) -> String {
        "a path that does not start with `~`".to_owned()
    }

    fn show(&self, value: &PathBuf) -> String {
        value.display().to_string()
    }
}

pub(super) struct Address;

impl Format for Address {
    type Value = IpAddr;

    fn parse(&self, text: &str) -> Option<IpAddr> {
        let unbracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        unbracketed.unwrap_or(text).parse().ok()
    }

    fn expected(&self) -> String {
        "an IPv4 or IPv6 address, without a port".to_owned()
    }

    fn show(&self, value: &IpAddr) -> String {
        value.to_string()
    }
}

/// A name or address that a client can connect to.
pub(super) struct HostName;

impl Format for HostName {
    type Value = String;

    fn parse(&self, text: &str) -> Option<String> {
        const MAX_NAME_BYTES: usize = 253;
        if let Some(address) = Address.parse(text) {
            return (!address.is_unspecified()).then(|| address.to_string());
        }
        let is_name = text.len() <= MAX_NAME_BYTES
            && text.bytes().any(|byte| byte.is_ascii_alphabetic())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
        is_name.then(|| text.to_owned())
    }

    fn expected(&self) -> String {
        "a host name or an address that is not a wildcard, without a port".to_owned()
    }

    fn show(&self, value: &String) -> String {
        value.clone()
    }
}

/// Core numbers and ranges of them, kept in the order given.
pub(super) struct Cores;

impl Cores {
    /// The size of the C library's affinity mask.
    const LIMIT: usize = 1024;
}

impl Format for Cores {
    type Value = Vec<usize>;

    fn kind(&self) -> Kind {
        Kind::List
    }

    fn parse(&self, text: &str) -> Option<Vec<usize>> {
        let number = |text: &str| text.trim().parse().ok().filter(|core| *core < Self::LIMIT);
        let mut cores = Vec::new();
        for part in text.split(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let range = number(first)?..=number(last)?;
            if range.is_empty() || cores.iter().any(|core| range.contains(core)) {
                return None;
            }
            cores.extend(range);
        }
        Some(cores)
    }

    fn expected(&self) -> String {
        format!("a list such as `0,2-5` of distinct cores below {}", Self::LIMIT)
    }

    fn show(&self, value: &Vec<usize>) -> String {
        show_cores(value)
    }
}

/// As `--cores` takes them, such as `0,2-5`.
pub fn show_cores(cores: &[usize]) -> String {
    let runs = cores.chunk_by(|core, next| core + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}
