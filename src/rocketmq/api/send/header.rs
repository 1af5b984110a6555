//! What a send says beside its body, under long names or one-letter ones.

use std::str::FromStr;

use crate::rocketmq::codes::Refusal;
use crate::rocketmq::command::{Command, parse_field, required};

const WITH_LONG_NAMES: [i32; 2] = [10, 324];
const BATCH: i32 = 320;

/// In the order of their letters, from `a`.
const NAMES: [&str; 13] = [
    "producerGroup",
    "topic",
    "defaultTopic",
    "defaultTopicQueueNums",
    "queueId",
    "sysFlag",
    "bornTimestamp",
    "flag",
    "properties",
    "reconsumeTimes",
    "unitMode",
    "maxReconsumeTimes",
    "batch",
];

pub struct SendHeader<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    /// The topic whose route the producer borrowed if there was none, and the queues that it wants.
    pub template: &'a str,
    pub template_queues: i32,
    /// Negative for any.
    pub queue: i32,
    pub system_flag: i32,
    pub born_time: i64,
    pub flag: i32,
    pub properties: &'a str,
    pub reconsume_times: i32,
    pub max_reconsume_times: Option<i32>,
    pub is_batch: bool,
}

struct Values<'a>([Option<&'a str>; NAMES.len()]);

impl<'a> Values<'a> {
    fn get(&self, letter: u8) -> (&'static str, Option<&'a str>) {
        let at = usize::from(letter - b'a');
        (NAMES[at], self.0[at])
    }

    fn text(&self, letter: u8) -> Result<&'a str, Refusal> {
        let (name, text) = self.get(letter);
        required(name, text)
    }

    fn value<T: FromStr>(&self, letter: u8) -> Result<T, Refusal> {
        parse_field(self.get(letter).0, self.text(letter)?)
    }

    fn optional<T: FromStr>(&self, letter: u8) -> Result<Option<T>, Refusal> {
        self.get(letter).1.map(|_| self.value(letter)).transpose()
    }
}

impl<'a> SendHeader<'a> {
    pub fn of(command: &'a Command) -> Result<Self, Refusal> {
        let (mut values, is_long) = (Values([None; _]), WITH_LONG_NAMES.contains(&command.code));
        for (name, value) in command.fields.iter() {
            let at = match name.as_bytes() {
                _ if is_long => NAMES.iter().position(|known| *known == name),
                [letter @ b'a'..=b'm'] => Some(usize::from(letter - b'a')),
                _ => None,
            };
            at.into_iter().for_each(|at| values.0[at] = Some(value));
        }
        Ok(Self {
            group: values.text(b'a')?,
            topic: values.text(b'b')?,
            template: values.text(b'c')?,
            template_queues: values.value(b'd')?,
            queue: values.value(b'e')?,
            system_flag: values.value(b'f')?,
            born_time: values.value(b'g')?,
            flag: values.value(b'h')?,
            properties: values.get(b'i').1.unwrap_or_default(),
            reconsume_times: values.optional(b'j')?.unwrap_or(0),
            max_reconsume_times: values.optional(b'l')?,
            is_batch: command.code == BATCH || values.get(b'm').1 == Some("true"),
        })
    }
}
