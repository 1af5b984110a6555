//! The first frame in each direction of a link, and who may talk to whom.
//!
//! It starts with the sender's oldest and newest version, 16 bits each, which every version can read.

use bytes::Bytes;
use ringmq_log::format::archive::Stored;
use ringmq_record::{BootId, ClusterId, NodeId, SiteId};
use rkyv::{Archive, Deserialize, Serialize};

use crate::config::{Endpoint, Version, Versions};

/// Counts the forced recoveries of a cluster's metadata.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize,
)]
pub struct Era(pub u32);

/// Whose member a node is.
#[derive(Clone, Copy, Debug, PartialEq, Archive, Serialize, Deserialize)]
pub struct Credentials {
    pub cluster: ClusterId,
    pub node: NodeId,
    pub era: Era,
    /// The cluster's version, if the node has the metadata.
    pub version: Option<Version>,
}

/// What a node says of itself.
#[derive(Clone, Debug, PartialEq, Archive, Serialize, Deserialize)]
pub struct Greeting {
    pub versions: Versions,
    pub boot: BootId,
    /// Its peer port, unless that is off.
    pub endpoint: Option<Endpoint>,
    /// Its `--peers`.
    pub peers: Vec<Endpoint>,
    /// The peer endpoints in its metadata.
    pub members: Vec<Endpoint>,
    /// `None` for an empty node.
    pub credentials: Option<Credentials>,
}

#[derive(Clone, Copy, Debug, PartialEq, Archive, Serialize, Deserialize)]
pub enum Purpose {
    Probe,
    Call,
    Replicate { from: SiteId, to: SiteId },
}

impl Purpose {
    pub(super) fn target(self) -> Option<SiteId> {
        match self {
            Self::Replicate { to, .. } => Some(to),
            _ => None,
        }
    }
}

/// Why two nodes do not work together. Each reads the same on both.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Archive, Serialize, Deserialize)]
pub enum Refusal {
    #[error("what it sent is not RingMQ's peer protocol")]
    Garbage,
    #[error("the versions are incompatible: one node has {0}, and the other {1}")]
    Versions(Versions, Versions),
    #[error("the versions are incompatible: the cluster is at version {}, and a node has only {}", .0.0, .1)]
    ClusterVersion(Version, Versions),
    #[error(
        "they belong to different clusters, {0:032x} and {1:032x}. To join another cluster, a node needs an empty data directory"
    )]
    OtherCluster(u128, u128),
    #[error("duplicate node id: node {0} is already running at {1}")]
    Duplicate(NodeId, Endpoint),
    #[error("one of them has not caught up with a forced recovery")]
    OtherEra,
    #[error("the log that it asked for is not there")]
    NoSuchSite,
}

impl Refusal {
    /// Whether it takes an operator to end it.
    pub fn is_lasting(&self) -> bool {
        !matches!(self, Self::OtherEra | Self::NoSuchSite)
    }
}

impl Greeting {
    fn frame(&self, body: Vec<u8>) -> Bytes {
        let Versions { oldest, newest } = self.versions;
        [&oldest.0.to_le_bytes()[..], &newest.0.to_le_bytes(), &body].concat().into()
    }

    fn unframe<T: Stored>(&self, frame: &[u8]) -> Result<T, Refusal> {
        let (&[a, b, c, d], body) = frame.split_first_chunk().ok_or(Refusal::Garbage)?;
        let [oldest, newest] = [[a, b], [c, d]].map(|bytes| Version(u16::from_le_bytes(bytes)));
        let versions = Versions { oldest, newest };
        if !self.versions.overlaps(versions) {
            return Err(Refusal::Versions(self.versions, versions));
        }
        T::decode(body).or(Err(Refusal::Garbage))
    }

    pub(super) fn encode_hello(&self, purpose: Purpose) -> Bytes {
        self.frame((self.clone(), purpose).encode())
    }

    pub(super) fn decode_hello(&self, frame: &[u8]) -> Result<(Self, Purpose), Refusal> {
        self.unframe(frame)
    }

    pub(super) fn encode_answer(&self, refusal: Option<&Refusal>) -> Bytes {
        self.frame((self.clone(), refusal.cloned()).encode())
    }

    pub(super) fn decode_answer(&self, frame: &[u8]) -> Result<(Self, Option<Refusal>), Refusal> {
        self.unframe(frame)
    }

    pub(super) fn has_outlived(&self, other: &Self) -> bool {
        let both = self.credentials.zip(other.credentials);
        both.is_some_and(|(own, other)| own.cluster == other.cluster && own.era > other.era)
    }

    pub(super) fn judge(&self, other: &Self, purpose: Purpose) -> Result<(), Refusal> {
        let both = self.credentials.zip(other.credentials);
        if let Some((own, other)) = both.filter(|(own, other)| own.cluster != other.cluster) {
            return Err(Refusal::OtherCluster(own.cluster.0, other.cluster.0));
        }
        for (member, node) in [(self, other), (other, self)] {
            // A node that has missed a rise learns of it from those that it must not refuse.
            let version = member.credentials.and_then(|credentials| credentials.version);
            if let Some(version) = version.filter(|version| *version > node.versions.newest) {
                return Err(Refusal::ClusterVersion(version, node.versions));
            }
        }
        match (purpose, both) {
            (Purpose::Replicate { .. }, None) => Err(Refusal::NoSuchSite),
            (Purpose::Replicate { .. }, Some((own, other))) if own.era != other.era => {
                Err(Refusal::OtherEra)
            }
            _ => Ok(()),
        }
    }
}
