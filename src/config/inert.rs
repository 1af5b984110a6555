//! Kafka's topic settings that change nothing here. Applications pass them, so they are checked,
//! stored and described. A value that would promise what the node does not do is refused.

use std::time::Duration;

use super::error::SettingError;
use super::format::{BOOLEAN, Choice, Count, Format, KAFKA_MAX, Kind, Size, Time, UNLIMITED};

pub(super) struct Declaration {
    pub key: &'static str,
    /// Kafka's default, as Kafka spells it.
    pub default: &'static str,
    pub kind: fn() -> Kind,
    pub reason: &'static str,
    /// `None` if only the default is true of this node.
    pub values: Option<Values>,
}

pub(super) struct Values {
    pub expected: fn() -> String,
    respell: fn(&str) -> Option<String>,
}

macro_rules! ignored {
    ($key:literal = $default:literal, $format:expr, $reason:expr) => {
        Declaration {
            key: $key,
            default: $default,
            kind: || $format.kind(),
            reason: $reason,
            values: Some(Values {
                expected: || $format.expected(),
                respell: |text| $format.parse(text).map(|value| $format.show_as_kafka(&value)),
            }),
        }
    };
}

macro_rules! fixed {
    ($key:literal = $default:literal, $kind:ident, $reason:expr) => {
        Declaration {
            key: $key,
            default: $default,
            kind: || Kind::$kind,
            reason: $reason,
            values: None,
        }
    };
}

const SEGMENTS: &str = "partitions share the node's segment files";
const FLUSH: &str = "the setting flush decides when records are synced";
const CODEC: &str = "batches are stored as the producer compressed them";
const ALL_MOVES: &str = "every move is throttled, so any list is kept as `*`";
const LOCAL: &str = "there is no remote storage";

const ANY_TIME: Time = Time(Duration::ZERO..=UNLIMITED);
const CODECS: Choice<u8> = Choice(&[
    ("producer", 0),
    ("uncompressed", 1),
    ("gzip", 2),
    ("snappy", 3),
    ("lz4", 4),
    ("zstd", 5),
]);

/// The replicas that Kafka's throttle applies to. Its value is whether the list names any.
struct ThrottledReplicas;

impl Format for ThrottledReplicas {
    type Value = bool;

    fn kind(&self) -> Kind {
        Kind::List
    }

    fn parse(&self, text: &str) -> Option<bool> {
        let is_number = |text: &str| text.parse::<u32>().is_ok();
        let is_pair =
            |item: &str| item.split_once(':').is_some_and(|(a, b)| is_number(a) && is_number(b));
        let mut items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        items.try_fold(false, |_, item| (item == "*" || is_pair(item)).then_some(true))
    }

    fn expected(&self) -> String {
        "a list of `PARTITION:BROKER` pairs, or `*`".to_owned()
    }

    fn show(&self, names_any: &bool) -> String {
        if *names_any { "*" } else { "" }.to_owned()
    }
}

pub(super) const DECLARATIONS: &[Declaration] = &[
    ignored!("compression.gzip.level" = "-1", Count(-1..=9), CODEC),
    ignored!("compression.lz4.level" = "9", Count(1..=17), CODEC),
    ignored!("compression.type" = "producer", CODECS, CODEC),
    ignored!("compression.zstd.level" = "3", Count(-131_072..=22), CODEC),
    fixed!(
        "errors.deadletterqueue.group.enable" = "false",
        Boolean,
        "share groups keep no dead letters"
    ),
    ignored!("file.delete.delay.ms" = "60000", ANY_TIME, SEGMENTS),
    ignored!("flush.messages" = "9223372036854775807", Count(1..=i64::MAX), FLUSH),
    ignored!("flush.ms" = "9223372036854775807", ANY_TIME, FLUSH),
    ignored!("follower.replication.throttled.replicas" = "", ThrottledReplicas, ALL_MOVES),
    ignored!("index.interval.bytes" = "4096", Size(0..=KAFKA_MAX), SEGMENTS),
    ignored!("leader.replication.throttled.replicas" = "", ThrottledReplicas, ALL_MOVES),
    fixed!("local.retention.bytes" = "-2", Long, LOCAL),
    fixed!("local.retention.ms" = "-2", Long, LOCAL),
    ignored!("preallocate" = "false", BOOLEAN, SEGMENTS),
    fixed!("remote.copy.lag.bytes" = "-1", Long, LOCAL),
    fixed!("remote.copy.lag.ms" = "0", Long, LOCAL),
    fixed!("remote.log.copy.disable" = "false", Boolean, LOCAL),
    fixed!("remote.log.delete.on.disable" = "false", Boolean, LOCAL),
    fixed!("remote.storage.enable" = "false", Boolean, LOCAL),
    ignored!("segment.index.bytes" = "10485760", Size(4..=KAFKA_MAX), SEGMENTS),
    ignored!("segment.jitter.ms" = "0", ANY_TIME, SEGMENTS),
    fixed!(
        "unclean.leader.election.enable" = "false",
        Boolean,
        "a replica that lacks acknowledged records never leads"
    ),
];

pub(super) fn find(key: &str) -> Option<&'static Declaration> {
    DECLARATIONS.iter().find(|declaration| declaration.key == key)
}

impl Declaration {
    /// Checks a value, and gives it as Kafka spells it.
    pub fn respell(&self, text: &str) -> Result<String, SettingError> {
        let Self { key, default, reason, .. } = *self;
        match &self.values {
            Some(values) => (values.respell)(text.trim()).ok_or_else(|| SettingError::Invalid {
                key,
                value: text.to_owned(),
                expected: (values.expected)(),
            }),
            None if text.trim().eq_ignore_ascii_case(default) => Ok(default.to_owned()),
            None => Err(SettingError::Fixed { key, value: text.to_owned(), only: default, reason }),
        }
    }

    pub fn doc(&self) -> String {
        match self.values {
            Some(_) => format!("Has no effect: {}.", self.reason),
            None => format!("Cannot be changed: {}.", self.reason),
        }
    }
}
