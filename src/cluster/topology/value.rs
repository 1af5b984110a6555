//! Reading arguments, and the forms that they must have.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::format::Value;
use super::limits::MAX_NAME_BYTES;
use super::refusal::Printable;

/// Ten years, as in RabbitMQ.
pub const MAX_LIFETIME_MS: i64 = 315_360_000_000;

impl Value {
    pub fn text(text: &str) -> Self {
        Self::Text(text.into())
    }

    pub fn as_str(&self) -> Option<&str> {
        let Self::Text(bytes) = self else { return None };
        str::from_utf8(bytes).ok()
    }

    pub fn as_int(&self) -> Option<i64> {
        if let Self::Int(number) = self { Some(*number) } else { None }
    }

    pub fn as_age(&self) -> Option<Duration> {
        parse_age(self.as_str()?).filter(|age| !age.is_zero())
    }
}

/// Such as `7D`. A month has 30 days, and a year 365.
pub fn parse_age(text: &str) -> Option<Duration> {
    const DAY: u64 = 86_400;
    let units = [('s', 1), ('m', 60), ('h', 3600), ('D', DAY), ('M', 30 * DAY), ('Y', 365 * DAY)];
    let (count, unit) = units.iter().find_map(|it| Some((text.strip_suffix(it.0)?, it.1)))?;
    let count = count.parse::<u32>().ok().filter(|_| !count.starts_with('+'))?;
    Some(Duration::from_secs((u64::from(count) * unit).min(100 * 365 * DAY)))
}

impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Void => formatter.write_str("void"),
            Self::Bool(flag) => flag.fmt(formatter),
            Self::Int(number) => number.fmt(formatter),
            Self::Float(bits) => write!(formatter, "{:?}", f64::from_bits(*bits)),
            Self::Text(bytes) => Printable(&String::from_utf8_lossy(bytes)).fmt(formatter),
            Self::Other(_) => formatter.write_str("a compound value"),
        }
    }
}

pub(super) enum Form {
    Any,
    Flag,
    Int(RangeInclusive<i64>),
    Name,
    OneOf(&'static [&'static str]),
    Age,
}

impl Form {
    pub const COUNT: Self = Self::Int(0..=i64::MAX);
    pub const POSITIVE: Self = Self::Int(1..=i64::MAX);
    pub const LIFETIME: Self = Self::Int(0..=MAX_LIFETIME_MS);
    pub const IDLE_TIME: Self = Self::Int(1..=MAX_LIFETIME_MS);
    /// A negative one is no limit.
    pub const LIMIT: Self = Self::Int(i64::MIN..=i64::MAX);
    pub const OVERFLOW: Self = Self::OneOf(&["drop-head", "reject-publish", "reject-publish-dlx"]);

    /// The error says what was expected.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        let (text, number) = (value.as_str(), value.as_int());
        let expected = match self {
            Self::Flag if !matches!(value, Value::Bool(_)) => "true or false".to_owned(),
            Self::Int(_) if number.is_none() => "an integer".to_owned(),
            Self::Int(range) if number.is_some_and(|it| !range.contains(&it)) => {
                match *range.end() {
                    i64::MAX => format!("at least {}", range.start()),
                    end => format!("{} to {end}", range.start()),
                }
            }
            Self::Name if text.is_none_or(|it| it.len() > MAX_NAME_BYTES) => {
                format!("a string of up to {MAX_NAME_BYTES} bytes")
            }
            Self::OneOf(words) if text.is_none_or(|it| !words.contains(&it)) => {
                format!("one of {}", words.join(", "))
            }
            Self::Age if value.as_age().is_none() => {
                "a number and one of Y, M, D, h, m and s, such as 7D".to_owned()
            }
            _ => return Ok(()),
        };
        Err(match value {
            Value::Text(_) => format!("expected {expected}, not the string '{value}'"),
            _ => format!("expected {expected}, not {value}"),
        })
    }
}
