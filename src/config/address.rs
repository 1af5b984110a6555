//! Where other nodes are, and which versions of their protocol a node speaks.

use std::fmt;

use rkyv::{Archive, Deserialize, Serialize};

use super::format::{Format, HostName, Kind};

/// A host name or an IP address, and a port.
#[derive(Clone, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // It may have come from another process.
        let (host, port) = (self.host.escape_debug(), self.port);
        match self.host.contains(':') {
            true => write!(formatter, "[{host}]:{port}"),
            false => write!(formatter, "{host}:{port}"),
        }
    }
}

/// An endpoint as people give it, perhaps without its port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostAndPort(String, Option<u16>);

impl HostAndPort {
    pub fn or_port(&self, port: u16) -> Endpoint {
        Endpoint { host: self.0.clone(), port: self.1.unwrap_or(port) }
    }
}

pub(super) struct Reachable;

impl Format for Reachable {
    type Value = HostAndPort;

    fn parse(&self, text: &str) -> Option<HostAndPort> {
        let host = |text: &str| HostName.parse(text).map(|host| host.to_ascii_lowercase());
        if let Some(host) = host(text) {
            return Some(HostAndPort(host, None));
        }
        let (name, port) = text.rsplit_once(':')?;
        let port = port.parse().ok().filter(|&port| port != 0)?;
        Some(HostAndPort(host(name)?, Some(port)))
    }

    fn expected(&self) -> String {
        "`HOST` or `HOST:PORT`".to_owned()
    }

    fn show(&self, value: &HostAndPort) -> String {
        value.1.map_or_else(|| value.0.clone(), |port| value.or_port(port).to_string())
    }
}

pub(super) struct PeerList;

impl PeerList {
    const LIMIT: usize = 64;
}

impl Format for PeerList {
    type Value = Vec<HostAndPort>;

    fn kind(&self) -> Kind {
        Kind::List
    }

    fn parse(&self, text: &str) -> Option<Self::Value> {
        let peers = text.split(',').map(str::trim).filter(|peer| !peer.is_empty());
        let peers: Vec<_> = peers.map(|peer| Reachable.parse(peer)).collect::<Option<_>>()?;
        (1..=Self::LIMIT).contains(&peers.len()).then_some(peers)
    }

    fn expected(&self) -> String {
        format!("a list of up to {} of `HOST` or `HOST:PORT`", Self::LIMIT)
    }

    fn show(&self, value: &Self::Value) -> String {
        value.iter().map(|peer| Reachable.show(peer)).collect::<Vec<_>>().join(",")
    }
}

pub(super) struct RackName;

impl Format for RackName {
    type Value = String;

    fn parse(&self, text: &str) -> Option<String> {
        let is_name = (1..=128).contains(&text.len()) && !text.chars().any(char::is_control);
        is_name.then(|| text.to_owned())
    }

    fn expected(&self) -> String {
        "a name of up to 128 bytes".to_owned()
    }

    fn show(&self, value: &String) -> String {
        value.clone()
    }
}

/// One version of what nodes send each other and store.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize,
)]
pub struct Version(pub u16);

/// The versions that a build can work at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Versions {
    pub oldest: Version,
    pub newest: Version,
}

impl Versions {
    pub const OF_THIS_BUILD: Self = Self { oldest: Version(1), newest: Version(1) };

    pub fn contains(self, version: Version) -> bool {
        (self.oldest..=self.newest).contains(&version)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.oldest.max(other.oldest) <= self.newest.min(other.newest)
    }
}

impl fmt::Display for Versions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.oldest.0, self.newest.0)
    }
}

pub(super) struct VersionRange;

impl Format for VersionRange {
    type Value = Versions;

    fn parse(&self, text: &str) -> Option<Versions> {
        let (oldest, newest) = text.split_once('-').unwrap_or((text, text));
        let [oldest, newest] = [oldest, newest].map(|it| it.trim().parse().ok().map(Version));
        Some(Versions { oldest: oldest?, newest: newest? }).filter(|it| it.oldest <= it.newest)
    }

    fn expected(&self) -> String {
        "a range such as `1-2`".to_owned()
    }

    fn show(&self, value: &Versions) -> String {
        value.to_string()
    }
}
