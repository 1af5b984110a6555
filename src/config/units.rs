//! Sizes and durations as people type them.

use std::time::Duration;

pub(super) const KIB: usize = 1 << 10;
pub(super) const MIB: usize = 1 << 20;
pub(super) const GIB: usize = 1 << 30;
pub(super) const TIB: usize = 1 << 40;

const SECOND_MS: u64 = 1000;
const MINUTE_MS: u64 = 60 * SECOND_MS;
const HOUR_MS: u64 = 60 * MINUTE_MS;
const DAY_MS: u64 = 24 * HOUR_MS;

/// Reads `4096`, `256MiB`, `1.5g` or `10 MB`. Only `kB`, `MB`, `GB` and `TB` are powers of 1000.
pub fn parse_size(text: &str) -> Option<usize> {
    let bytes = parse_scaled(text, |unit| {
        Some(match unit {
            "" | "b" | "byte" | "bytes" => 1,
            "k" | "ki" | "kib" => 1 << 10,
            "m" | "mi" | "mib" => 1 << 20,
            "g" | "gi" | "gib" => 1 << 30,
            "t" | "ti" | "tib" => 1 << 40,
            "kb" => 1_000,
            "mb" => 1_000_000,
            "gb" => 1_000_000_000,
            "tb" => 1_000_000_000_000,
            _ => return None,
        })
    })?;
    bytes.try_into().ok()
}

/// Reads `250ms`, `10s`, `1.5 hours` or `7d`. A bare number is milliseconds.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let milliseconds = parse_scaled(text, |unit| {
        Some(match unit {
            "" | "ms" | "millisecond" | "milliseconds" => 1,
            "s" | "sec" | "secs" | "second" | "seconds" => SECOND_MS,
            "m" | "min" | "mins" | "minute" | "minutes" => MINUTE_MS,
            "h" | "hr" | "hrs" | "hour" | "hours" => HOUR_MS,
            "d" | "day" | "days" => DAY_MS,
            "w" | "week" | "weeks" => 7 * DAY_MS,
            _ => return None,
        })
    })?;
    Some(Duration::from_millis(milliseconds))
}

/// Multiplies in integers, because Kafka's "no limit", `i64::MAX`, does not survive a float.
fn parse_scaled(text: &str, scale_of: fn(&str) -> Option<u64>) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let unit_start = text.find(|c: char| !matches!(c, '0'..='9' | '.' | '_')).unwrap_or(text.len());
    let number = text[..unit_start].replace('_', "");
    let scale = scale_of(text[unit_start..].trim_start())?;
    let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
    if scale == 1 && !fraction.is_empty() {
        // A forgotten unit, or a thousands separator.
        return None;
    }
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    (digits.checked_mul(scale.into())? / divisor).try_into().ok()
}

/// Writes a size exactly, in the largest unit that divides it.
pub fn show_size(bytes: usize) -> String {
    [(TIB, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")]
        .into_iter()
        .find(|(scale, _)| bytes != 0 && bytes.is_multiple_of(*scale))
        .map_or_else(|| bytes.to_string(), |(scale, unit)| format!("{}{unit}", bytes / scale))
}

/// Writes a duration to the millisecond, in the largest unit that divides it.
pub fn show_duration(duration: Duration) -> String {
    let milliseconds = duration.as_millis();
    let (scale, unit) = [(DAY_MS, "d"), (HOUR_MS, "h"), (MINUTE_MS, "min"), (SECOND_MS, "s")]
        .into_iter()
        .find(|(scale, _)| milliseconds != 0 && milliseconds.is_multiple_of((*scale).into()))
        .unwrap_or((1, "ms"));
    format!("{}{unit}", milliseconds / u128::from(scale))
}
