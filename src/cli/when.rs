//! Times and positions as people type them.

use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, Zoned};

use crate::admin::model::Point;
use crate::config::parse_duration;

/// September 2001 in milliseconds. No partition has that many records.
const MIN_EPOCH_MILLIS: i64 = 1_000_000_000_000;
/// With more digits, it is probably micro- or nanoseconds.
const MAX_EPOCH_MILLIS: i64 = 9_999_999_999_999;

const FORMS: &str = "such as \"2026-03-01 14:30\", 2026-03-01T14:30:00Z, \"10m ago\" or now";

pub const HELP: &str = "\
A TIME is 2026-03-01, \"2026-03-01 14:30\", 14:30, today or yesterday in the local zone; one with a
zone, as in 2026-03-01T14:30:00Z; \"10m ago\", -1h30m or now; or 13 digits of epoch milliseconds.";

/// Reads `start`, `end`, an offset or a time.
pub fn parse_point(text: &str) -> Result<Point, String> {
    point_at(text, &Zoned::now())
}

/// Gives milliseconds since the epoch.
pub fn parse_time(text: &str) -> Result<i64, String> {
    time_at(text, &Zoned::now())
}

/// In the local zone, in a form that [`parse_time`] reads.
pub fn show_time(millis: i64) -> String {
    match Timestamp::from_millisecond(millis) {
        Ok(time) if millis >= 0 => {
            time.to_zoned(TimeZone::system()).strftime("%FT%T%.3f%:z").to_string()
        }
        _ => millis.to_string(),
    }
}

fn point_at(text: &str, now: &Zoned) -> Result<Point, String> {
    let word = text.trim().to_ascii_lowercase();
    match (word.as_str(), word.parse::<i64>()) {
        ("start" | "beginning" | "earliest", _) => Ok(Point::Start),
        ("end" | "latest", _) => Ok(Point::End),
        (_, Ok(..0)) => Err("an offset cannot be negative, and a time needs a unit: -10m".into()),
        (_, Ok(offset @ ..MIN_EPOCH_MILLIS)) => Ok(Point::Offset(offset)),
        _ => time_at(text, now).map(Point::Time).map_err(|reason| {
            reason.replace("expected a time", "expected start, end, an offset or a time")
        }),
    }
}

fn time_at(text: &str, now: &Zoned) -> Result<i64, String> {
    let text = text.trim();
    let word = text.to_ascii_lowercase();
    if let Ok(number) = word.parse::<i64>() {
        return match number {
            0 | MIN_EPOCH_MILLIS..=MAX_EPOCH_MILLIS => Ok(number),
            _ => Err("a bare number must be epoch milliseconds, which have 13 digits".into()),
        };
    }
    let millis = |time: Result<Zoned, jiff::Error>| {
        time.map(|time| time.timestamp().as_millisecond()).map_err(|error| error.to_string())
    };
    match word.as_str() {
        "now" => return Ok(now.timestamp().as_millisecond()),
        "today" => return millis(now.start_of_day()),
        "yesterday" => return millis(now.yesterday().and_then(|day| day.start_of_day())),
        _ => {}
    }
    let ago = word.strip_suffix("ago").or(word.strip_prefix('-')).or(word.strip_prefix("now-"));
    if let Some(ago) = ago.map(str::trim).filter(|ago| ago.ends_with(char::is_alphabetic)) {
        if let Some(duration) = parse_duration(ago) {
            return millis(now.checked_sub(duration));
        }
        if let Ok(span) = ago.parse::<Span>() {
            return millis(now.checked_sub(span.abs()));
        }
    }
    if parse_duration(&word).is_some() {
        return Err(format!("that is a duration; for a time, write \"{text} ago\""));
    }
    absolute(text, now)
}

fn absolute(text: &str, now: &Zoned) -> Result<i64, String> {
    let unreadable = || format!("expected a time, {FORMS}");
    if text.contains('[') {
        let time = text.parse::<Zoned>().map_err(|error| error.to_string())?;
        return Ok(time.timestamp().as_millisecond());
    }
    if let Ok(time) = text.replace(" +", "+").replace(" -", "-").parse::<Timestamp>() {
        return Ok(time.as_millisecond());
    }
    let (text, zone) = match text.strip_suffix("UTC").or(text.strip_suffix("utc")) {
        Some(rest) => (rest.trim_end(), TimeZone::UTC),
        None => (text, now.time_zone().clone()),
    };
    let today = now.with_time_zone(zone.clone()).date();
    // The parser of a time of day would accept an offset, and ignore it.
    let is_clock = text.contains(':') && !text.contains(['+', '-']);
    let civil = match (text.parse::<DateTime>(), text.parse::<Time>()) {
        (Ok(civil), _) => civil,
        (_, Ok(time)) if is_clock => today.to_datetime(time),
        _ => return Err(unreadable()),
    };
    let candidates = zone.to_ambiguous_timestamp(civil);
    if candidates.is_ambiguous() && text.contains(':') {
        return Err("the clocks skip or repeat that time; add an offset, such as +01:00".into());
    }
    candidates.compatible().map(Timestamp::as_millisecond).map_err(|_| unreadable())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 13:00 in central Europe.
    fn now() -> Zoned {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        "2026-03-10T12:00:00Z".parse::<Timestamp>().unwrap().to_zoned(zone)
    }

    #[test]
    fn times_are_read_as_people_write_them() {
        for (typed, meant) in [
            ("now", "2026-03-10T12:00:00Z"),
            ("Today", "2026-03-09T23:00:00Z"),
            ("yesterday", "2026-03-08T23:00:00Z"),
            ("10m ago", "2026-03-10T11:50:00Z"),
            ("-10m", "2026-03-10T11:50:00Z"),
            ("now-1h30m", "2026-03-10T10:30:00Z"),
            ("1.5 days ago", "2026-03-09T00:00:00Z"),
            ("1 month ago", "2026-02-10T12:00:00Z"),
            ("09:15", "2026-03-10T08:15:00Z"),
            ("2026-03-01", "2026-02-28T23:00:00Z"),
            ("2026-07-01 14:30", "2026-07-01T12:30:00Z"),
            ("2026-03-01 14:30 UTC", "2026-03-01T14:30:00Z"),
            ("2026-03-01T14:30:00.250Z", "2026-03-01T14:30:00.25Z"),
            ("2026-03-01 14:30:00 -0500", "2026-03-01T19:30:00Z"),
            ("1772375400000", "2026-03-01T14:30:00Z"),
        ] {
            let meant = meant.parse::<Timestamp>().unwrap().as_millisecond();
            assert_eq!(point_at(typed, &now()), Ok(Point::Time(meant)), "{typed}");
        }
        assert_eq!(point_at(" 42", &now()), Ok(Point::Offset(42)));
        assert_eq!(parse_time(&show_time(1772375400123)), Ok(1772375400123));
    }

    #[test]
    fn what_is_ambiguous_is_refused() {
        for (typed, hint) in [
            ("1772375400", "13 digits"),
            ("1772375400000000", "13 digits"),
            ("10m", "10m ago"),
            ("10 ago", "expected a time"),
            ("01/02/2026", "expected a time"),
            ("2026-02-30", "expected a time"),
            ("14:30+02:00", "expected a time"),
            ("2026-03-29 02:30", "skip or repeat"),
            ("2026-10-25 02:30", "skip or repeat"),
        ] {
            assert!(time_at(typed, &now()).unwrap_err().contains(hint), "{typed}");
        }
        assert!(point_at("-10", &now()).unwrap_err().contains("unit"));
    }
}
