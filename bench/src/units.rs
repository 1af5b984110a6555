//! Quantities as people write and read them.

use std::time::Duration;

const LONGEST: Duration = Duration::from_secs(30 * 24 * 3600);

fn parse(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (_, scale) = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
    number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0).map(|number| number * scale)
}

pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let decimal = [("", 1.0), ("B", 1.0), ("kB", 1e3), ("MB", 1e6), ("GB", 1e9), ("TB", 1e12)];
    let binary = [("KiB", 1), ("MiB", 2), ("GiB", 3), ("TiB", 4)];
    let size = parse(text, &decimal)
        .or_else(|| parse(text, &binary.map(|(name, power)| (name, 1024f64.powi(power)))));
    size.map(|size| size as u64).ok_or("expected a size such as 100, 1KiB or 6GB")
}

pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = parse(text, &[("", 1.0), ("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("h", 3600.0)]);
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .filter(|&duration| duration <= LONGEST)
        .ok_or("expected a time such as 500ms, 10s or 2m, of at most 720h")
}

/// Three significant digits, without trailing zeros; whole numbers from 100, with commas.
pub fn number(value: f64) -> String {
    if value < 100.0 {
        let decimals = if value > 0.0 { (2.0 - value.log10().floor()).min(6.0) } else { 1.0 };
        let text = format!("{value:.*}", decimals as usize);
        return text.trim_end_matches('0').trim_end_matches('.').to_owned();
    }
    let mut text = format!("{value:.0}");
    for place in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(place, ',');
    }
    text
}

fn scaled(value: f64, units: [(&str, f64); 4]) -> String {
    let fitting = units.into_iter().rfind(|(_, scale)| value >= scale * 0.9995);
    let (name, scale) = fitting.unwrap_or(units[0]);
    format!("{} {name}", number(value / scale))
}

pub fn seconds(value: f64) -> String {
    scaled(value, [("ns", 1e-9), ("µs", 1e-6), ("ms", 1e-3), ("s", 1.0)])
}

pub fn bytes(value: f64) -> String {
    scaled(value, [("B", 1.0), ("kB", 1e3), ("MB", 1e6), ("GB", 1e9)])
}

pub fn memory(value: f64) -> String {
    scaled(value, [("B", 1.0), ("KiB", 1024.0), ("MiB", 1_048_576.0), ("GiB", 1_073_741_824.0)])
}

/// `text` with its control characters spelt out, so that it cannot drive a terminal.
pub fn printable(text: &str) -> String {
    let spell = |c: char| if c.is_control() { c.escape_default().collect() } else { c.to_string() };
    text.chars().map(spell).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_sizes_and_times() {
        assert_eq!(["100", "1.5KiB", "6GB"].map(parse_size), [100, 1536, 6_000_000_000].map(Ok));
        assert_eq!(parse_duration("250ms"), Ok(Duration::from_millis(250)));
        assert_eq!(parse_duration("2m"), Ok(Duration::from_secs(120)));
        for bad in ["", "-1", "1x", "s", "nan", "1e99"] {
            assert!(parse_size(bad).is_err() && parse_duration(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn formats_for_reading() {
        let numbers = [0.0, 0.614, 2.0, 10.0, 99.99, 100.0, 1234.0, 1_234_567.0].map(number);
        assert_eq!(numbers, ["0", "0.614", "2", "10", "100", "100", "1,234", "1,234,567"]);
        assert_eq!([85e-5, 1e-3, 15.04].map(seconds), ["850 µs", "1 ms", "15 s"]);
        assert_eq!(printable("a\x1b[2J"), "a\\u{1b}[2J");
    }
}
