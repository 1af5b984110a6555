//! What clients say of themselves, and what other nodes are told of them.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use ringmq_record::{NodeId, Offset};
use rkyv::{Archive, Deserialize, Serialize};

use crate::broker::remote::PartitionKey;

/// Tells a shard's connections apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub struct LineId(pub u64);

/// A client's connection. Only its front end can read the requests and responses.
pub trait Line {
    /// Whether the client could be sent it.
    fn tell(&self, request: &Bytes) -> bool;
    fn call<'a>(&'a self, request: &'a Bytes) -> Pin<Box<dyn Future<Output = Option<Bytes>> + 'a>>;
    fn members_changed(&self, group: &str);
}

/// A connection's place in the cluster.
#[derive(Clone, Copy, Debug, Archive, Serialize, Deserialize)]
pub struct Whereabouts {
    pub node: NodeId,
    pub shard: u32,
    pub line: LineId,
}

#[derive(Clone, Debug, Default, Archive, Serialize, Deserialize)]
pub struct Client {
    /// Empty for a producer that has sent messages, but no heartbeat.
    pub id: String,
    pub host: String,
    pub port: u16,
    pub language: String,
    pub version: i32,
}

#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Subscription {
    pub topic: String,
    /// Otherwise the expression lists tags.
    pub is_sql: bool,
    pub expression: String,
    /// Grows whenever the client may have changed it.
    pub version: i64,
}

impl Subscription {
    /// The same for all ways of writing one set of tags.
    pub fn meaning(&self) -> String {
        let tags: BTreeSet<_> = self.expression.split("||").map(str::trim).collect();
        match self.expression.trim() {
            sql if self.is_sql => format!("where {sql}"),
            "" => "*".to_owned(),
            _ => tags.into_iter().collect::<Vec<_>>().join(" || "),
        }
    }
}

/// How a client takes part in a group.
#[derive(Clone, Debug, Default, Archive, Serialize, Deserialize)]
pub struct Terms {
    /// Whether its library pulls by itself.
    pub is_push: bool,
    /// Whether it reads every partition, and keeps its own offsets.
    pub is_broadcast: bool,
    /// Whether a reset of offsets is sent to it, rather than given in answer to a pull.
    pub is_told_of_resets: bool,
    /// Where it begins without an offset, in its protocol's words.
    pub start: String,
    /// In the order of their topics.
    pub subscriptions: Vec<Subscription>,
}

impl Terms {
    pub fn subscription(&self, topic: &str) -> Option<&Subscription> {
        let found = self.subscriptions.binary_search_by(|it| it.topic.as_str().cmp(topic));
        self.subscriptions.get(found.ok()?)
    }

    /// Equal for members that agree.
    pub(super) fn summary(&self) -> String {
        let topics = self.subscriptions.iter().map(|it| format!("{} ({})", it.topic, it.meaning()));
        let model = if self.is_broadcast { ", broadcast" } else { "" };
        topics.collect::<Vec<_>>().join(", ") + model
    }
}

/// A partition that a member has pulled from lately.
#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub struct Reading {
    pub key: PartitionKey,
    pub next: Offset,
    /// Since its last pull began.
    pub idle: Duration,
    pub messages_a_second: f64,
}

/// One connection, in one role.
#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub struct Sighting {
    pub at: Whereabouts,
    pub client: Client,
    pub group: String,
    /// Only in answer to [`Sought::Members`].
    pub terms: Terms,
    pub readings: Vec<Reading>,
}

#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub enum Sought {
    /// A group's consumers, with their terms and readings.
    Members(String),
    MemberIds(String),
    /// The consumers of all groups.
    Consumers,
    /// The consumers of a topic.
    Subscribers(String),
    Producers(String),
    Client(String),
}

/// What every shard is told.
#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub enum Notice {
    MembersChanged(String),
    /// The group's offsets were reset. A reminder says that its members have not yet followed.
    Reset {
        group: String,
        keys: Vec<PartitionKey>,
        is_reminder: bool,
    },
}

/// The connections that were found.
#[derive(Debug, Default)]
pub struct Census {
    /// In the order of groups and client ids.
    pub sightings: Vec<Sighting>,
    /// A node that is up, and did not answer.
    pub silent: Option<NodeId>,
}

impl Census {
    /// The connections of each client. A consumer has one to every node.
    pub fn clients(&self) -> impl Iterator<Item = &[Sighting]> {
        self.sightings.chunk_by(|a, b| {
            (&a.group, &a.client.id) == (&b.group, &b.client.id) && !a.client.id.is_empty()
        })
    }

    /// The member that has pulled from a partition last.
    pub fn readers(&self) -> Vec<(&Sighting, &Reading)> {
        let all = self.sightings.iter().flat_map(|it| it.readings.iter().map(move |at| (it, at)));
        let mut readers: Vec<_> = all.collect();
        readers.sort_by_key(|(_, it)| (it.key.topic, it.key.index, it.idle));
        readers.dedup_by_key(|(_, it)| it.key);
        readers
    }

    /// What is wrong with one group's members, each as a sentence.
    pub fn conflicts(&self) -> Vec<String> {
        let (mut conflicts, mut camps) = (Vec::new(), BTreeMap::new());
        for connections in self.clients() {
            let id = &connections[0].client.id;
            if let Some([a, b]) = connections.windows(2).find(|it| it[0].at.node == it[1].at.node) {
                let (a, b) = (&a.client, &b.client);
                conflicts.push(format!(
                    "{}:{} and {}:{} share the client id {id:?}, so both get the same messages; \
                     give each its own instanceName",
                    a.host, a.port, b.host, b.port
                ));
            }
            // A change reaches the nodes one after another.
            let age = |it: &&Sighting| it.terms.subscriptions.iter().map(|it| it.version).max();
            let newest = connections.iter().max_by_key(age).unwrap_or(&connections[0]);
            camps.entry(newest.terms.summary()).or_insert(id);
        }
        if let [(first, a), (second, b), ..] = &camps.into_iter().collect::<Vec<_>>()[..] {
            conflicts.push(format!(
                "its members subscribe differently, so some messages reach none of them: \
                 {a:?} to {first:?}, and {b:?} to {second:?}"
            ));
        }
        conflicts
    }
}
