//! Committing, reading and deleting a group's offsets, on the shard that holds it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ringmq_io::sync::{Promised, promise};

use super::format::Change;
use super::table::{Purpose, Table, World};
use super::{Caller, CommittedOffset, Generation, GroupError, GroupState, NewOffset};
use crate::broker::commits::{Commit, Source, after};
use crate::cluster::Metadata;

/// A topic's name, and one of its partitions.
pub type Named = (Arc<str>, i32);

/// The outcome for each partition, which for those accepted depends on a write.
#[derive(Default)]
pub struct Verdicts {
    each: Vec<Result<(), GroupError>>,
    write: Option<Promised<Result<(), GroupError>>>,
}

impl Verdicts {
    pub fn after(write: Option<Promised<Result<(), GroupError>>>) -> Self {
        Self { each: Vec::new(), write }
    }

    pub async fn once_durable(self) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        if let Some(write) = self.write {
            write.await.unwrap_or(Err(GroupError::Unwritable))?;
        }
        Ok(self.each)
    }
}

fn source_of(metadata: &Metadata, topic: &str, partition: i32) -> Result<Source, GroupError> {
    let topic = metadata.topic(topic).filter(|topic| topic.partition(partition).is_some());
    Ok(Source::new(topic.ok_or(GroupError::UnknownPartition)?.id(), partition))
}

fn committed((topic, partition): Named, commit: &Commit) -> CommittedOffset {
    let Commit { offset, term, metadata, time, .. } = commit.clone();
    CommittedOffset { topic, partition, offset, term, metadata, time }
}

impl Table {
    pub fn commit(
        &mut self,
        group: &str,
        partition: i32,
        caller: Option<&Caller>,
        offsets: Vec<NewOffset>,
        world: World,
    ) -> Result<Verdicts, GroupError> {
        let id = match caller {
            Some(caller) if caller.generation.0 >= 0 => {
                self.find(group).ok_or(GroupError::UnknownGroup)?
            }
            _ => self.find_or_add(group, partition)?,
        };
        let admitted = self.entry(&id).machine.admit_commit(caller, world.now);
        let verdicts = admitted.and_then(|()| self.queue_commits(&id, offsets, world));
        self.settle(&id);
        verdicts
    }

    pub(super) fn queue_commits(
        &mut self,
        id: &Arc<str>,
        offsets: Vec<NewOffset>,
        world: World,
    ) -> Result<Verdicts, GroupError> {
        let mut accepted = BTreeMap::new();
        let check = |NewOffset { topic, partition, offset, term, metadata, retention }| {
            let source = source_of(world.metadata, &topic, partition)?;
            if metadata.len() > world.settings.offset_metadata_max_bytes {
                return Err(GroupError::OffsetMetadataTooLarge);
            }
            let expires = retention.map(|retention| after(world.wall, retention));
            accepted.insert(source, Commit { offset, term, metadata, time: world.wall, expires });
            Ok(())
        };
        let each = offsets.into_iter().map(check).collect();
        if accepted.is_empty() {
            return Ok(Verdicts { each, write: None });
        }
        let growth =
            accepted.iter().map(|(source, new)| self.commits.growth(id, *source, new)).sum();
        let has_members = self.entry(id).machine.size() > 0;
        if growth > if has_members { self.budget.available() } else { self.room_for_newcomers() } {
            return Err(GroupError::OutOfMemory);
        }
        let changes = accepted.into_iter().map(|(source, new)| Change::Offset(source, Some(new)));
        let (reply, write) = promise();
        self.write(id, changes.collect(), Purpose::Commit(reply, self.budget.overdraw(growth)));
        Ok(Verdicts { each, write: Some(write) })
    }

    /// The durable offsets among `wanted`, or all, in the order of topics' names and partitions.
    pub fn committed(
        &self,
        group: &str,
        wanted: Option<Vec<Named>>,
        metadata: &Metadata,
    ) -> Vec<CommittedOffset> {
        let Some(id) = self.find(group) else { return Vec::new() };
        let named = |(source, commit): (Source, &Commit)| {
            let topic = metadata.topic_by_id(source.topic())?;
            Some(committed((topic.name().into(), source.partition), commit))
        };
        let look_up = |named: Named| {
            let commit = self.commits.get(&id, source_of(metadata, &named.0, named.1).ok()?)?;
            Some(committed(named, commit))
        };
        let mut found: Vec<_> = match wanted {
            Some(wanted) => wanted.into_iter().filter_map(look_up).collect(),
            None => self.commits.of(&id).filter_map(named).collect(),
        };
        found.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        found
    }

    pub fn delete_offsets(
        &mut self,
        group: &str,
        partitions: Vec<Named>,
        metadata: &Metadata,
    ) -> Result<Verdicts, GroupError> {
        let id = self.find(group).ok_or(GroupError::UnknownGroup)?;
        let machine = &self.groups[&id].machine;
        if machine.size() > 0 && !machine.is_of_consumers() {
            return Err(GroupError::NotEmpty);
        }
        let (subscribed, mut doomed) = (machine.subscriptions(), BTreeSet::new());
        let check = |(topic, partition): Named| {
            let source = source_of(metadata, &topic, partition)?;
            if subscribed.as_ref().is_none_or(|topics| topics.contains(&*topic)) {
                return Err(GroupError::Subscribed);
            }
            doomed.insert(source);
            Ok(())
        };
        let each = partitions.into_iter().map(check).collect();
        let sources = self.sources(&id);
        let changes = sources.intersection(&doomed).map(|source| Change::Offset(*source, None));
        Ok(Verdicts { each, write: self.queue_deletion(&id, changes.collect(), None) })
    }

    pub fn delete(&mut self, group: &str) -> Result<Verdicts, GroupError> {
        let id = self.find(group).ok_or(GroupError::UnknownGroup)?;
        let machine = &self.groups[&id].machine;
        if machine.state() != GroupState::Empty {
            return Err(GroupError::NotEmpty);
        }
        let generation = Some(machine.generation());
        let changes = self.sources(&id).into_iter().map(|source| Change::Offset(source, None));
        let locks = std::mem::take(&mut self.entry(&id).leases).into_keys();
        let changes = changes.chain(locks.map(|source| Change::Lock(source, None)));
        let changes = changes.chain([Change::Membership(None)]).collect();
        Ok(Verdicts { each: Vec::new(), write: self.queue_deletion(&id, changes, generation) })
    }

    /// The partitions in which the group may have an offset once its writes are over.
    fn sources(&self, id: &Arc<str>) -> BTreeSet<Source> {
        let queued = self.queues.get(&self.groups[id].partition).into_iter().flatten();
        let queued = queued.filter(|write| write.group == *id).flat_map(|write| &write.changes);
        let queued = queued.filter_map(|change| match change {
            Change::Offset(source, Some(_)) => Some(*source),
            _ => None,
        });
        self.commits.of(id).map(|(source, _)| source).chain(queued).collect()
    }

    fn queue_deletion(
        &mut self,
        id: &Arc<str>,
        changes: Vec<Change>,
        generation: Option<Generation>,
    ) -> Option<Promised<Result<(), GroupError>>> {
        if changes.is_empty() {
            return None;
        }
        let (reply, write) = promise();
        self.write(id, changes, Purpose::Deletion(Some(reply), generation));
        self.settle(id);
        Some(write)
    }
}
