//! What RocketMQ's name servers know a broker by, and where they are.

use super::address::{HostAndPort, PeerList};
use super::format::{Format, Kind};

/// A cluster's name becomes part of a topic's, and so has the same characters.
pub(super) struct PlainName;

impl Format for PlainName {
    type Value = String;

    fn parse(&self, text: &str) -> Option<String> {
        let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        ((1..=100).contains(&text.len()) && text.bytes().all(legal)).then(|| text.to_owned())
    }

    fn expected(&self) -> String {
        "up to 100 ASCII letters, digits, `.`, `_` and `-`".to_owned()
    }

    fn show(&self, value: &String) -> String {
        value.clone()
    }
}

/// RocketMQ separates these with semicolons.
pub(super) struct NameServers;

impl Format for NameServers {
    type Value = Vec<HostAndPort>;

    fn kind(&self) -> Kind {
        Kind::List
    }

    fn parse(&self, text: &str) -> Option<Self::Value> {
        PeerList.parse(&text.replace(';', ","))
    }

    fn expected(&self) -> String {
        PeerList.expected()
    }

    fn show(&self, value: &Self::Value) -> String {
        PeerList.show(value)
    }
}
