//! RocketMQ's delay levels.

use std::time::Duration;

use super::format::{Format, Time, UNLIMITED};

const DELAY: Time = Time(Duration::from_millis(1)..=UNLIMITED);
const MAX_LEVELS: usize = 256;

/// Durations between spaces, in which `m` is minutes.
pub(super) struct Levels;

impl Format for Levels {
    type Value = Vec<Duration>;

    fn parse(&self, text: &str) -> Option<Vec<Duration>> {
        let level = |word: &str| match word.strip_suffix('m') {
            Some(minutes) => DELAY.parse(&format!("{minutes}min")),
            None => DELAY.parse(word),
        };
        let levels: Vec<_> = text.split_whitespace().map(level).collect::<Option<_>>()?;
        (1..=MAX_LEVELS).contains(&levels.len()).then_some(levels)
    }

    fn expected(&self) -> String {
        format!("1 to {MAX_LEVELS} durations between spaces, such as `1s 5m 2h 1d`")
    }

    fn show(&self, levels: &Vec<Duration>) -> String {
        let words: Vec<_> = levels.iter().map(|it| DELAY.show(it).replace("min", "m")).collect();
        words.join(" ")
    }
}
