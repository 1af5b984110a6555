//! One member of a consumer group.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ringmq_io::Moment;

use super::catalog::{Catalog, Listing};
use super::{Assignor, Client, ConsumerDescription, Pattern, Share};
use crate::broker::commits::Source;
use crate::broker::groups::format::ConsumerRecord;
use crate::broker::groups::{Generation, Identity};
use crate::cluster::TopicId;

/// What a member holds beyond its strings and partitions: itself in a half-empty B-tree, the first
/// nodes of its own trees, and a waiting request.
pub const OVERHEAD_BYTES: usize = 2048;
const TOPIC_OVERHEAD_BYTES: usize = 48;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Subscription {
    /// In order.
    topics: Vec<String>,
    /// Of `topics`.
    bytes: usize,
    pub pattern: Option<Pattern>,
    pub assignor: Option<Assignor>,
}

impl Subscription {
    pub fn topics(&self) -> &[String] {
        &self.topics
    }

    pub fn set_topics(&mut self, mut topics: Vec<String>) {
        topics.sort_unstable();
        topics.dedup();
        topics.shrink_to_fit();
        self.bytes = topics.iter().map(|name| TOPIC_OVERHEAD_BYTES + name.len()).sum();
        self.topics = topics;
    }

    pub fn bytes(&self) -> usize {
        self.bytes + self.pattern.as_ref().map_or(0, Pattern::bytes)
    }

    /// The topics that it stands for, in the order of their ids.
    pub fn resolve(&self, client: &Client, catalog: &dyn Catalog) -> Vec<Listing> {
        let mut found: Vec<_> = self.topics.iter().filter_map(|name| catalog.find(name)).collect();
        if let Some(pattern) = &self.pattern {
            found.extend(catalog.search(client, &|name| pattern.matches(name)));
        }
        found.sort_unstable();
        found.dedup();
        found
    }
}

/// Partitions, each with the member's epoch when it was given them.
pub type Tenure = BTreeMap<Source, Generation>;

#[derive(Default)]
pub struct Member {
    pub instance_id: Option<String>,
    pub client: Client,
    pub rack: Option<String>,
    pub rebalance_timeout: Duration,
    pub subscription: Subscription,
    pub epoch: Generation,
    /// The one that it is still in if the answer with `epoch` was lost.
    pub previous_epoch: Generation,
    /// Whether it is static and has stopped.
    pub is_away: bool,
    /// What it may read.
    pub assigned: Tenure,
    /// What it was told to give up, and may still be reading.
    pub revoking: Tenure,
    /// What it is to have in the group's epoch.
    pub target: BTreeSet<Source>,
    /// Whether it has said that it owns just `assigned`. Until then every answer repeats that.
    pub has_confirmed: bool,
    pub heard: Moment,
    /// When it was told to give up `revoking`.
    pub revoking_since: Moment,
    /// Since when it has been waiting for partitions.
    pub waiting_since: Option<Moment>,
}

pub fn share_of<'a>(sources: impl IntoIterator<Item = &'a Source>) -> Share {
    let mut share = Share::new();
    for source in sources {
        match share.last_mut() {
            Some((topic, partitions)) if *topic == source.topic() => {
                partitions.push(source.partition);
            }
            _ => share.push((source.topic(), vec![source.partition])),
        }
    }
    share
}

pub fn sources_in(share: &Share) -> impl Iterator<Item = Source> {
    share
        .iter()
        .flat_map(|(topic, all)| all.iter().map(|partition| Source::new(*topic, *partition)))
}

impl Member {
    /// Without its partitions, which the group counts.
    pub fn bytes(&self, id: &str) -> usize {
        let names = [&self.instance_id, &self.rack, &self.client.user].into_iter().flatten();
        let names = names.chain([&self.client.id, &self.client.host]).map(String::len);
        OVERHEAD_BYTES + id.len() + names.sum::<usize>() + self.subscription.bytes()
    }

    /// Since when it has had a partition that it may still be reading.
    pub fn holds_since(&self, source: &Source) -> Option<Generation> {
        self.assigned.get(source).or(self.revoking.get(source)).copied()
    }

    pub fn held(&self) -> impl Iterator<Item = &Source> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    /// Within an epoch that it has reached, it is only ever given more of its target.
    pub fn has_reached(&self, epoch: Generation) -> bool {
        self.epoch == epoch && self.revoking.is_empty() && self.assigned.len() == self.target.len()
    }

    pub fn revocation_end(&self) -> Option<Moment> {
        (!self.revoking.is_empty()).then(|| self.revoking_since + self.rebalance_timeout)
    }

    pub fn describe(&self, id: &str) -> ConsumerDescription {
        ConsumerDescription {
            identity: Identity { member_id: id.to_owned(), instance_id: self.instance_id.clone() },
            client: self.client.clone(),
            rack: self.rack.clone(),
            epoch: (!self.is_away).then_some(self.epoch),
            topics: self.subscription.topics.clone(),
            pattern: self.subscription.pattern.as_ref().map(|it| it.text().to_owned()),
            assignment: share_of(self.assigned.keys()),
            target: share_of(&self.target),
        }
    }

    pub fn record(&self) -> ConsumerRecord {
        let list = |tenure: &Tenure| {
            tenure.iter().map(|(it, since)| (it.topic(), it.partition, since.0)).collect()
        };
        let Subscription { topics, pattern, assignor, .. } = &self.subscription;
        ConsumerRecord {
            instance_id: self.instance_id.clone(),
            client_id: self.client.id.clone(),
            host: self.client.host.clone(),
            user: self.client.user.clone(),
            rack: self.rack.clone(),
            rebalance_timeout_ms: self.rebalance_timeout.as_millis().try_into().unwrap_or(u32::MAX),
            topics: topics.clone(),
            pattern: pattern.as_ref().map(|pattern| pattern.text().to_owned()),
            assignor: assignor.map(|assignor| assignor.name().to_owned()),
            epoch: self.epoch.0,
            previous_epoch: self.previous_epoch.0,
            is_away: self.is_away,
            assigned: list(&self.assigned),
            revoking: list(&self.revoking),
        }
    }

    /// Its target is what it has, until the group has looked at the topics.
    pub fn restore(record: ConsumerRecord) -> Self {
        let tenure = |list: Vec<(TopicId, i32, i32)>| -> Tenure {
            let entry = |(topic, index, since)| (Source::new(topic, index), Generation(since));
            list.into_iter().map(entry).collect()
        };
        let mut subscription = Subscription {
            pattern: record.pattern.map(Pattern::stored),
            assignor: record.assignor.as_deref().and_then(Assignor::named),
            ..Subscription::default()
        };
        subscription.set_topics(record.topics);
        let assigned = tenure(record.assigned);
        Self {
            instance_id: record.instance_id,
            client: Client { id: record.client_id, host: record.host, user: record.user },
            rack: record.rack,
            rebalance_timeout: Duration::from_millis(record.rebalance_timeout_ms.into()),
            subscription,
            epoch: Generation(record.epoch),
            previous_epoch: Generation(record.previous_epoch),
            is_away: record.is_away,
            target: assigned.keys().copied().collect(),
            assigned,
            revoking: tenure(record.revoking),
            ..Self::default()
        }
    }
}
