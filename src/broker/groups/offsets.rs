//! Committing, reading and deleting a group's offsets, on the shard that holds it.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::once;
use std::sync::Arc;

use ringmq_io::sync::{Promised, promise};

use super::format::Change;
use super::membership::Membership;
use super::table::{Purpose, Table, World};
use super::{
    Caller, CommittedOffset, FoundOffsets, Generation, GroupError, GroupState, NewOffset,
    OffsetQuery,
};
use crate::broker::commits::{Commit, Source};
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

    pub fn with_each(self, each: Vec<Result<(), GroupError>>) -> Self {
        Self { each, ..self }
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

/// Gives an outcome for each offset, and those that pass.
pub(super) fn check_offsets(
    offsets: Vec<NewOffset>,
    world: World,
) -> (Vec<Result<(), GroupError>>, BTreeMap<Source, Commit>) {
    let mut accepted = BTreeMap::new();
    let check = |NewOffset { topic, partition, offset, term, metadata, retention }| {
        let source = source_of(world.metadata, &topic, partition)?;
        if metadata.len() > world.settings.offset_metadata_max_bytes {
            return Err(GroupError::OffsetMetadataTooLarge);
        }
        let expires = retention.map(|retention| world.wall.after(retention));
        accepted.insert(source, Commit { offset, term, metadata, time: world.wall, expires });
        Ok(())
    };
    (offsets.into_iter().map(check).collect(), accepted)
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
        let id = self.find_for_commit(group, partition, caller)?;
        let (each, accepted) = check_offsets(offsets, world);
        let sources = accepted.keys().copied();
        let admitted = self.entry(&id).machine.admit_commit(caller, sources, world.now);
        let verdicts = admitted.and_then(|()| self.queue_accepted(&id, accepted));
        self.settle(&id);
        Ok(verdicts?.with_each(each))
    }

    /// Only a commit from outside can found a group. The caller settles it.
    pub(super) fn find_for_commit(
        &mut self,
        group: &str,
        partition: i32,
        caller: Option<&Caller>,
    ) -> Result<Arc<str>, GroupError> {
        match caller {
            Some(caller) if caller.generation.0 >= 0 => {
                self.find(group).ok_or(GroupError::UnknownGroup)
            }
            _ => self.find_or_add(group, partition),
        }
    }

    pub(super) fn queue_commits(
        &mut self,
        id: &Arc<str>,
        offsets: Vec<NewOffset>,
        world: World,
    ) -> Result<Verdicts, GroupError> {
        let (each, accepted) = check_offsets(offsets, world);
        Ok(self.queue_accepted(id, accepted)?.with_each(each))
    }

    fn queue_accepted(
        &mut self,
        id: &Arc<str>,
        accepted: BTreeMap<Source, Commit>,
    ) -> Result<Verdicts, GroupError> {
        let growth =
            accepted.iter().map(|(source, new)| self.commits.growth(id, *source, new)).sum();
        if growth > self.room_for_offsets(id) {
            return Err(GroupError::OutOfMemory);
        }
        let changes =
            accepted.into_iter().flat_map(|(source, new)| self.set(id, source, Some(new)));
        let changes = changes.collect();
        Ok(self.queue_commit(id, changes, growth))
    }

    /// The changes that give a partition this offset, whatever transactions that are open do.
    fn set(
        &self,
        id: &str,
        source: Source,
        commit: Option<Commit>,
    ) -> impl Iterator<Item = Change> {
        once(Change::Offset(source, commit)).chain(self.groups[id].pending.superseded(source))
    }

    pub(super) fn room_for_offsets(&self, id: &str) -> usize {
        let has_members = self.groups[id].machine.size() > 0;
        if has_members { self.budget.available() } else { self.room_for_newcomers() }
    }

    /// `growth` is the memory that the offsets among the changes will need.
    pub(super) fn queue_commit(
        &mut self,
        id: &Arc<str>,
        changes: Vec<Change>,
        growth: usize,
    ) -> Verdicts {
        if changes.is_empty() {
            return Verdicts::default();
        }
        let (reply, write) = promise();
        self.write(id, changes, Purpose::Commit(reply, self.budget.overdraw(growth)));
        Verdicts::after(Some(write))
    }

    /// Only durable offsets are found.
    pub fn committed(
        &self,
        group: &str,
        OffsetQuery { wanted, caller }: OffsetQuery,
        metadata: &Metadata,
    ) -> Result<FoundOffsets, GroupError> {
        let mut found = FoundOffsets::default();
        let Some((id, entry)) = self.groups.get_key_value(group) else { return Ok(found) };
        if let (Membership::Consumer(group), Some(caller)) = (&entry.machine, &caller) {
            group.admit_fetch(caller)?;
        }
        let named = |source: Source| {
            Some(((metadata.topic_by_id(source.topic())?.name().into(), source.partition), source))
        };
        let located = |named: Named| {
            source_of(metadata, &named.0, named.1).ok().map(|source| (named, source))
        };
        let mut asked: Vec<(Named, Source)> = match wanted {
            Some(wanted) => wanted.into_iter().filter_map(located).collect(),
            None => self.commits.of(id).filter_map(|(source, _)| named(source)).collect(),
        };
        asked.sort_unstable();
        for (named, source) in asked {
            found.unstable.extend(entry.pending.affect(source).then(|| named.clone()));
            found.committed.extend(self.commits.get(id, source).map(|it| committed(named, it)));
        }
        Ok(found)
    }

    pub fn delete_offsets(
        &mut self,
        group: &str,
        partitions: Vec<Named>,
        metadata: &Metadata,
    ) -> Result<Verdicts, GroupError> {
        let id = self.find(group).ok_or(GroupError::UnknownGroup)?;
        let machine = &self.shown(group)?.machine;
        if machine.size() > 0 && !machine.is_of_consumers() {
            return Err(GroupError::NotEmpty);
        }
        let (subscribed, mut doomed) = (machine.subscriptions(), BTreeSet::new());
        let check = |(topic, partition): Named| {
            let source = source_of(metadata, &topic, partition)?;
            let known = subscribed.as_ref().zip(metadata.topic(&topic));
            if known.is_none_or(|(subscribed, topic)| subscribed.contains(topic)) {
                return Err(GroupError::Subscribed);
            }
            doomed.insert(source);
            Ok(())
        };
        let each = partitions.into_iter().map(check).collect();
        let sources = self.sources(&id);
        let changes = sources.intersection(&doomed).flat_map(|source| self.set(&id, *source, None));
        let changes = changes.collect();
        Ok(Verdicts { each, write: self.queue_deletion(&id, changes, None) })
    }

    pub fn delete(&mut self, group: &str) -> Result<Verdicts, GroupError> {
        let id = self.find(group).ok_or(GroupError::UnknownGroup)?;
        let machine = &self.shown(group)?.machine;
        if machine.state() != GroupState::Empty {
            return Err(GroupError::NotEmpty);
        }
        let generation = Some(machine.generation());
        let locks = std::mem::take(&mut self.entry(&id).leases).into_keys();
        let changes = self.sources(&id).into_iter().flat_map(|source| self.set(&id, source, None));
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
        let pending = self.groups[id].pending.sources();
        self.commits.of(id).map(|(source, _)| source).chain(queued).chain(pending).collect()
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
