//! The offsets that groups have committed, whatever protocol they speak.
//!
//! This is the table in memory. Its owner writes each change to a log first, and applies it here
//! once it is durable.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ringmq_record::{Offset, Term, Timestamp};

use super::remote::PartitionKey;
use crate::cluster::TopicId;

/// An entry of a half-empty B-tree.
const ENTRY_BYTES: usize = 224;

/// A partition, by its topic's id, so that a new topic of the same name inherits nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Source {
    topic: u128,
    pub partition: i32,
}

impl Source {
    const FIRST: Self = Self { topic: 0, partition: i32::MIN };
    const LAST: Self = Self { topic: u128::MAX, partition: i32::MAX };

    pub fn new(topic: TopicId, partition: i32) -> Self {
        Self { topic: topic.0, partition }
    }

    pub fn topic(self) -> TopicId {
        TopicId(self.topic)
    }
}

impl From<PartitionKey> for Source {
    fn from(key: PartitionKey) -> Self {
        Self::new(key.topic, key.index)
    }
}

impl From<Source> for PartitionKey {
    fn from(source: Source) -> Self {
        Self { topic: source.topic(), index: source.partition }
    }
}

/// How far a group has read one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    pub offset: Offset,
    pub term: Option<Term>,
    pub metadata: Arc<str>,
    pub time: Timestamp,
    /// The committer's own choice, in place of the node's retention.
    pub expires: Option<Timestamp>,
}

impl Commit {
    /// When it expires, counting from when its group was `abandoned` or it was made, whichever is later.
    pub fn expiry(&self, abandoned: Option<Timestamp>, retention: Duration) -> Timestamp {
        let last_used = abandoned.map_or(self.time, |abandoned| abandoned.max(self.time));
        self.expires.unwrap_or_else(|| last_used.after(retention))
    }

    /// What it counts for. The group's id is shared in memory, but each stored record repeats it.
    fn bytes(&self, group: &str) -> usize {
        ENTRY_BYTES + group.len() + self.metadata.len()
    }
}

#[derive(Default)]
pub struct Commits {
    table: BTreeMap<(Arc<str>, Source), Commit>,
    bytes: usize,
}

impl Commits {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn get(&self, group: &Arc<str>, source: Source) -> Option<&Commit> {
        self.table.get(&(group.clone(), source))
    }

    pub fn of(&self, group: &Arc<str>) -> impl Iterator<Item = (Source, &Commit)> {
        let range = (group.clone(), Source::FIRST)..=(group.clone(), Source::LAST);
        self.table.range(range).map(|((_, source), commit)| (*source, commit))
    }

    /// How much [`Self::bytes`] would grow by with `commit`.
    pub fn growth(&self, group: &Arc<str>, source: Source, commit: &Commit) -> usize {
        let replaced = self.get(group, source).map_or(0, |old| old.bytes(group));
        commit.bytes(group).saturating_sub(replaced)
    }

    pub fn remove_all_of(&mut self, group: &Arc<str>) {
        for source in self.of(group).map(|(source, _)| source).collect::<Vec<_>>() {
            self.set(group, source, None);
        }
    }

    /// `None` removes the offset.
    pub fn set(&mut self, group: &Arc<str>, source: Source, commit: Option<Commit>) {
        let key = (group.clone(), source);
        let replaced = match commit {
            Some(commit) => {
                self.bytes += commit.bytes(group);
                self.table.insert(key, commit)
            }
            None => self.table.remove(&key),
        };
        self.bytes -= replaced.map_or(0, |old| old.bytes(group));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commit(metadata: &str) -> Commit {
        let (offset, time) = (Offset(1), Timestamp(1000));
        Commit { offset, term: None, metadata: metadata.into(), time, expires: None }
    }

    #[test]
    fn groups_are_apart_and_bytes_follow_the_contents() {
        let (mut commits, a, ab) = (Commits::default(), Arc::from("a"), Arc::from("ab"));
        let source = Source::new(TopicId(7), 0);
        commits.set(&ab, source, Some(commit("")));
        let before = commits.bytes();
        commits.set(&a, source, Some(commit("12")));
        assert_eq!(commits.of(&a).collect::<Vec<_>>(), [(source, &commit("12"))]);
        assert_eq!(commits.growth(&a, source, &commit("12345")), 3);
        assert_eq!(commits.growth(&a, source, &commit("")), 0);
        commits.set(&a, source, Some(commit("12345")));
        commits.set(&a, source, None);
        assert_eq!((commits.of(&a).count(), commits.bytes()), (0, before));
    }

    #[test]
    fn expiry_counts_from_abandonment_unless_the_committer_chose() {
        let second = Duration::from_secs(1);
        assert_eq!(commit("").expiry(None, second), Timestamp(2000));
        assert_eq!(commit("").expiry(Some(Timestamp(5000)), second), Timestamp(6000));
        let chosen = Commit { expires: Some(Timestamp(1500)), ..commit("") };
        assert_eq!(chosen.expiry(Some(Timestamp(5000)), second), Timestamp(1500));
    }

    #[test]
    fn a_commit_to_a_group_that_was_abandoned_long_ago_gets_the_whole_retention() {
        let (time, retention) = (Timestamp(900), Duration::from_secs(1));
        let commit =
            Commit { offset: Offset(0), term: None, metadata: "".into(), time, expires: None };
        assert_eq!(commit.expiry(Some(Timestamp(0)), retention), Timestamp(1900));
        assert_eq!(commit.expiry(Some(Timestamp(950)), retention), Timestamp(1950));
    }
}
