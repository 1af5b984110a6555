//! The keys of RocketMQ's `broker.conf`, and the settings that they stand for.

use std::net::IpAddr;

use super::declaration::Declaration;
use super::error::SettingError;
use super::node::{DECLARATIONS, Settings};
use super::properties;
use super::source::Source;

const ROOT: &str = "storePathRootDir";
const COMMIT_LOG: &str = "storePathCommitLog";
const CONSUME_QUEUE: &str = "storePathConsumeQueue";

#[derive(Clone, Copy)]
pub(super) enum Spelling {
    Same,
    Hours,
    /// RocketMQ's words, each with ours.
    Words(&'static [(&'static str, &'static str)]),
}

use Spelling::{Hours, Same, Words};

pub(super) const KEYS: &[(&str, &str, Spelling)] = &[
    ("brokerClusterName", "rocketmq.cluster.name", Same),
    ("brokerName", "rocketmq.broker.name", Same),
    ("namesrvAddr", "rocketmq.name.servers", Same),
    ("brokerIP1", "advertise", Same),
    ("brokerIP2", "peer.advertise", Same),
    ("bindAddress", "host", Same),
    ("listenPort", "rocketmq.port", Same),
    (ROOT, "data.dir", Same),
    (COMMIT_LOG, "data.dir", Same),
    (CONSUME_QUEUE, "index.dir", Same),
    ("storePathIndex", "index.dir", Same),
    ("flushDiskType", "flush", Words(&[("SYNC_FLUSH", "sync"), ("ASYNC_FLUSH", "async")])),
    (
        "brokerRole",
        "rocketmq.acks",
        Words(&[("SYNC_MASTER", "all"), ("ASYNC_MASTER", "leader"), ("SLAVE", "all")]),
    ),
    ("fileReservedTime", "log.retention.ms", Hours),
    ("mappedFileSizeCommitLog", "log.segment.bytes", Same),
    ("mapedFileSizeCommitLog", "log.segment.bytes", Same),
    ("diskMaxUsedSpaceRatio", "disk.watermark.percent", Same),
    ("messageIndexEnable", "log.key.index", Same),
    ("autoCreateTopicEnable", "auto.create.topics.enable", Same),
    ("autoCreateSubscriptionGroup", "rocketmq.auto.create.groups", Same),
    ("defaultTopicQueueNums", "rocketmq.default.queues", Same),
    ("maxMessageSize", "rocketmq.max.message.bytes", Same),
    ("channelExpiredTimeout", "rocketmq.client.timeout.ms", Same),
    ("messageDelayLevel", "rocketmq.delay.levels", Same),
    ("transactionTimeOut", "rocketmq.transaction.timeout.ms", Same),
    ("transactionCheckInterval", "rocketmq.transaction.check.interval.ms", Same),
    ("transactionCheckMax", "rocketmq.transaction.check.max", Same),
];

/// Any of these closes the node. None opens it, since another may have closed it.
const ACCESS_CONTROL: [&str; 3] = ["aclEnable", "authenticationEnabled", "authorizationEnabled"];

/// RocketMQ has hundreds of keys, all in camel case, which none of ours is.
pub(super) fn is_key(key: &str) -> bool {
    key.len() <= 80
        && key.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && key.bytes().any(|byte| byte.is_ascii_uppercase())
        && key.bytes().any(|byte| byte.is_ascii_lowercase())
}

fn declaration(key: &str) -> &'static Declaration {
    DECLARATIONS.iter().find(|it| it.key == key).expect("RocketMQ's keys name settings")
}

/// Takes RocketMQ's keys one by one, for some depend on others.
pub(super) struct Translator {
    /// Every key that has a value anywhere.
    given: Vec<String>,
    /// Those that make a node one of several.
    replication: Vec<(String, String, Source)>,
    advertised: Option<Source>,
}

impl Translator {
    pub fn new<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let given = pairs.filter(|(_, text)| !text.trim().is_empty());
        let given = given.filter(|(key, _)| [COMMIT_LOG, CONSUME_QUEUE].contains(key));
        let given = given.map(|(key, _)| key.to_owned()).collect();
        Self { given, replication: Vec::new(), advertised: None }
    }

    pub fn set(
        &mut self,
        settings: &mut Settings,
        (key, text): (&str, &str),
        source: Source,
    ) -> Result<(), SettingError> {
        let text = text.trim();
        if text.is_empty() {
            return Ok(());
        }
        self.note_replication(key, text, &source)?;
        if let Some(key) = ACCESS_CONTROL.into_iter().find(|known| *known == key)
            && Words(&[("true", "required"), ("false", "off")]).read(key, text)? == "required"
        {
            return declaration("auth").assign(settings, key, "required", source);
        }
        let Some(&(key, ours, spelling)) = KEYS.iter().find(|(known, ..)| *known == key) else {
            refuse_to_ignore(key)?;
            settings.sources.ignore(key);
            return Ok(());
        };
        let is_given = |key| self.given.iter().any(|given| given == key);
        let mut assign =
            |ours, text: &str| declaration(ours).assign(settings, key, text, source.clone());
        match key {
            ROOT if !is_given(COMMIT_LOG) => assign(ours, text)?,
            ROOT | "storePathIndex" if is_given(CONSUME_QUEUE) => settings.sources.ignore(key),
            ROOT => assign("index.dir", &format!("{}/consumequeue", text.trim_end_matches('/')))?,
            COMMIT_LOG => {
                let (first, more) = text.split_once(',').unwrap_or((text, ""));
                assign(ours, first)?;
                if !more.is_empty() {
                    assign("data.extra.dirs", more)?;
                }
            }
            _ => assign(ours, &spelling.read(key, text)?)?,
        }
        if key == "brokerIP1" {
            self.advertised = Some(source);
        }
        Ok(())
    }

    fn note_replication(
        &mut self,
        key: &str,
        text: &str,
        source: &Source,
    ) -> Result<(), SettingError> {
        let needs_peers = match key {
            "brokerId" => {
                text.parse::<i64>().map_err(|_| invalid("brokerId", text, "a whole number"))? > 0
            }
            "brokerRole" => text.eq_ignore_ascii_case("SLAVE"),
            "enableDLegerCommitLog" | "enableControllerMode" => text.eq_ignore_ascii_case("true"),
            _ => return Ok(()),
        };
        self.replication.retain(|(known, ..)| known != key);
        self.replication.extend(needs_peers.then(|| (key.into(), text.into(), source.clone())));
        Ok(())
    }

    pub fn finish(self, settings: &mut Settings) -> Result<(), SettingError> {
        if let Some((key, text, source)) = self.replication.into_iter().next()
            && settings.peers.is_none()
        {
            let refusal = format!(
                "{key}={text} makes this node one of several, but it has no peers; start every \
                 node with the same --peers HOST,HOST,..., or remove {key} to run it alone"
            );
            return Err(SettingError::Conflict(refusal).at(source));
        }
        // RocketMQ listens on every interface, so its files name only the address to advertise.
        if let Some(source) = self.advertised
            && settings.sources.of("host") == Source::Default
        {
            let advertised = settings.advertised_host();
            let host = match advertised.parse::<IpAddr>() {
                Ok(address) if address.is_loopback() => &advertised,
                Ok(IpAddr::V6(_)) => "::",
                _ if advertised == "localhost" => return Ok(()),
                _ => "0.0.0.0",
            };
            settings.set("host", host, source)?;
        }
        Ok(())
    }
}

fn invalid(key: &'static str, text: &str, expected: &str) -> SettingError {
    SettingError::Invalid { key, value: text.to_owned(), expected: expected.to_owned() }
}

fn refuse_to_ignore(key: &str) -> Result<(), SettingError> {
    let typed = key.to_ascii_lowercase();
    let theirs = KEYS.iter().map(|(known, ..)| *known).chain(ACCESS_CONTROL).chain(["brokerId"]);
    let is_meant = |known: &&str| {
        strsim::damerau_levenshtein(&typed, &known.to_ascii_lowercase().replace('.', "")) <= 1
    };
    match theirs.chain(DECLARATIONS.iter().map(|it| it.key)).find(is_meant) {
        Some(meant) if meant != key => {
            Err(SettingError::Unknown { key: key.to_owned(), suggestion: Some(meant.to_owned()) })
        }
        _ => Ok(()),
    }
}

impl Spelling {
    fn read(self, key: &'static str, text: &str) -> Result<String, SettingError> {
        match self {
            Same => Ok(text.to_owned()),
            Hours => (text.parse::<u32>().map(|hours| format!("{hours}h")))
                .map_err(|_| invalid(key, text, "a whole number of hours")),
            Words(words) => {
                let found = words.iter().find(|(theirs, _)| theirs.eq_ignore_ascii_case(text));
                let all: Vec<_> = words.iter().map(|(theirs, _)| *theirs).collect();
                Ok(found.ok_or_else(|| invalid(key, text, &all.join(" or ")))?.1.to_owned())
            }
        }
    }

    /// `None` for what RocketMQ cannot express.
    fn write(self, value: String) -> Option<String> {
        const HOUR_MS: u64 = 3_600_000;
        match self {
            Same => Some(value).filter(|it| !["auto", "none", "off"].contains(&it.as_str())),
            Hours => (value.parse::<u64>().ok())
                .filter(|ms| ms.is_multiple_of(HOUR_MS))
                .map(|ms| (ms / HOUR_MS).to_string()),
            Words(words) => words.iter().find(|it| it.1 == value).map(|it| it.0.to_owned()),
        }
    }
}

impl Settings {
    /// Every setting as a properties file: under RocketMQ's keys, and then under its own.
    pub fn as_broker_conf(&self) -> String {
        let theirs = KEYS.iter().filter_map(|&(key, ours, spelling)| {
            let value = match key {
                "brokerIP1" => self.advertised_host(),
                "namesrvAddr" => (declaration(ours).show)(self).replace(',', ";"),
                "messageDelayLevel" => (declaration(ours).show)(self).replace("min", "m"),
                _ => (declaration(ours).show_as_kafka)(self),
            };
            Some(properties::line(key, &spelling.write(value)?))
        });
        let ours = DECLARATIONS.iter().map(|it| properties::line(it.key, &(it.show)(self)));
        theirs.chain(ours).collect()
    }
}
