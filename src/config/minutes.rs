//! A duration that Kafka counts in minutes.

use std::time::Duration;

use super::format::{Format, Kind, Time};

const RANGE: Time = Time(Duration::from_millis(100)..=Duration::from_secs(60 * i32::MAX as u64));

/// A bare number is minutes, and any unit may follow it instead.
pub(super) struct Minutes;

impl Format for Minutes {
    type Value = Duration;

    fn parse(&self, text: &str) -> Option<Duration> {
        match text.ends_with(|last: char| last.is_ascii_digit()) {
            true => RANGE.parse(&format!("{text}min")),
            false => RANGE.parse(text),
        }
    }

    fn expected(&self) -> String {
        "a number of minutes, or a duration from 100ms".to_owned()
    }

    fn show(&self, value: &Duration) -> String {
        RANGE.show(value)
    }

    fn show_as_kafka(&self, value: &Duration) -> String {
        value.as_millis().div_ceil(60_000).to_string()
    }

    fn kind(&self) -> Kind {
        Kind::Int
    }
}
