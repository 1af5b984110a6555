//! Groups whose members are not kept here, but divide the work among themselves and are found
//! through [`presence`](crate::broker::presence). The coordinator has their offsets and locks.

use std::future::ready;
use std::sync::Arc;

use ringmq_io::sync::Permit;
use ringmq_record::Offset;
use rkyv::{Archive, Deserialize, Serialize};

use super::format::Change;
use super::membership::Membership;
use super::offsets::Verdicts;
use super::table::{Table, World};
use super::{
    GroupDescription, GroupError, GroupState, GroupSummary, MemberDescription, NewOffset, Outcome,
    check_id, expiry, subscription,
};
use crate::broker::commits::{Commit, Source};
use crate::broker::presence::{Sighting, Sought};
use crate::broker::remote::PartitionKey;
use crate::broker::{Broker, locate};
use crate::cluster::{OFFSETS_TOPIC, TopicId};

/// The protocol type of such a group.
pub const DETACHED: &str = "rocketmq";
/// The metadata of an offset that was reset, until a member has begun to read there.
const RESET_MARK: &str = "ringmq.reset";

/// Who moves offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Advance {
    Member,
    Operator,
    /// An operator, while members are running.
    Reset,
}

fn new_offset(key: PartitionKey, offset: Offset, mark: &str, world: World) -> Option<NewOffset> {
    let topic = world.metadata.topic_by_id(key.topic)?.name().into();
    Some(NewOffset {
        topic,
        partition: key.index,
        offset,
        metadata: mark.into(),
        ..NewOffset::default()
    })
}

impl Table {
    /// Finds or founds the group, and notes that it is in use. The caller settles it.
    pub(super) fn attend(
        &mut self,
        group: &str,
        partition: i32,
        world: World,
    ) -> Outcome<Arc<str>> {
        let id = self.find_or_add(group, partition)?;
        let machine = self.entry(&id).machine.become_classic(world.now);
        machine
            .or(Err(GroupError::NotEmpty))?
            .attend(world.wall, 4 * expiry::spacing(world.settings))?;
        Ok(id)
    }

    /// The group's changes that are not yet durable, the last first.
    pub(super) fn unwritten(&self, id: &Arc<str>) -> impl Iterator<Item = &Change> {
        let entry = &self.groups[id];
        let queue = self.queues.get(&entry.partition).filter(|_| entry.writes > 0);
        let writes = queue.into_iter().flatten().filter(move |write| write.group == *id);
        writes.flat_map(|write| &write.changes).rev()
    }

    /// The offset as it will be, and whether that is durable.
    fn latest(&self, id: &Arc<str>, source: Source) -> (Option<Commit>, bool) {
        let unwritten = self.unwritten(id).find_map(|change| match change {
            Change::Offset(changed, commit) if *changed == source => Some(commit.clone()),
            _ => None,
        });
        unwritten.map_or_else(|| (self.commits.get(id, source).cloned(), true), |it| (it, false))
    }

    fn advance(
        &mut self,
        id: &Arc<str>,
        kind: Advance,
        offsets: Vec<(PartitionKey, Offset)>,
        world: World,
    ) -> Outcome<(Verdicts, Vec<PartitionKey>)> {
        let mark = if kind == Advance::Reset { RESET_MARK } else { "" };
        let (mut changed, mut ignored) = (Vec::new(), Vec::new());
        for (key, offset) in offsets {
            match self.latest(id, key.into()) {
                (Some(old), _) if kind == Advance::Member && &*old.metadata == RESET_MARK => {
                    ignored.push(key);
                }
                (Some(old), true)
                    if (old.offset, &*old.metadata, old.expires) == (offset, mark, None) => {}
                _ => changed.extend(new_offset(key, offset, mark, world)),
            }
        }
        Ok((self.queue_commits(id, changed, world)?, ignored))
    }

    fn resume(
        &mut self,
        group: &str,
        key: PartitionKey,
        at: Option<Offset>,
        world: World,
    ) -> Outcome<(Verdicts, Option<Offset>)> {
        let Some(id) = self.find(group) else { return Ok(Default::default()) };
        let latest = self.latest(&id, key.into()).0.filter(|it| it.offset.0 >= 0);
        let reset = latest.as_ref().filter(|it| &*it.metadata == RESET_MARK).map(|it| it.offset);
        let followed = reset.filter(|reset| at.is_none_or(|at| at == *reset));
        let unmarked = followed.and_then(|offset| new_offset(key, offset, "", world));
        let verdicts = self.queue_commits(&id, Vec::from_iter(unmarked), world);
        self.settle(&id);
        let answer = match at {
            Some(_) => reset.filter(|_| followed.is_none()),
            None => latest.map(|it| it.offset),
        };
        Ok((verdicts?, answer))
    }
}

fn state_of(members: usize) -> GroupState {
    if members == 0 { GroupState::Empty } else { GroupState::Stable }
}

impl Broker {
    /// Connected clients share the memory for groups, on the shard that they are connected to.
    pub(in crate::broker) fn reserve_for_members(&self, bytes: usize) -> Outcome<Permit> {
        self.with_groups(|table, _| {
            let has_room = bytes <= table.room_for_newcomers();
            has_room.then(|| table.budget.overdraw(bytes)).ok_or(GroupError::OutOfMemory)
        })
    }

    /// The sender may have heard of a partition sooner than this node.
    pub(super) async fn learn_of(&self, mut keys: impl Iterator<Item = PartitionKey>) {
        let metadata = self.metadata();
        if keys.any(|key| {
            metadata.topic_by_id(key.topic).and_then(|it| it.partition(key.index)).is_none()
        }) {
            Box::pin(self.fresh_metadata()).await;
        }
    }

    pub(in crate::broker) async fn advance(
        &self,
        group: &str,
        kind: Advance,
        offsets: Vec<(PartitionKey, Offset)>,
    ) -> Outcome<Vec<PartitionKey>> {
        check_id(group)?;
        self.learn_of(offsets.iter().map(|it| it.0)).await;
        self.at_group(group, move |table, group, partition, world| {
            let id = table.attend(group, partition, world)?;
            let advanced = table.advance(&id, kind, offsets, world);
            table.settle(&id);
            let (verdicts, ignored) = advanced?;
            Ok(async { verdicts.once_durable().await.map(|_| ignored) })
        })
        .await
    }

    pub(in crate::broker) async fn resume(
        &self,
        group: &str,
        key: PartitionKey,
        at: Option<Offset>,
    ) -> Outcome<Option<Offset>> {
        self.confirm_coordinator(group).await?;
        self.at_group(group, move |table, group, _, world| {
            let (verdicts, offset) = table.resume(group, key, at, world)?;
            Ok(async move { verdicts.once_durable().await.map(|_| offset) })
        })
        .await
    }

    /// The groups in one partition of the offsets topic that have offsets in a topic.
    pub(in crate::broker) async fn readers_in(
        &self,
        partition: i32,
        topic: TopicId,
    ) -> Outcome<Vec<String>> {
        let place = self.metadata().topic(OFFSETS_TOPIC).and_then(|it| locate(it, partition).ok());
        let place = place.ok_or(GroupError::NotCoordinator)?;
        let list = move |broker: &Broker| {
            let broker = broker.clone();
            async move {
                broker.until_loaded(partition, place).await?;
                Ok(broker.with_groups(|table, _| {
                    let ids = table.groups.iter().filter(|(_, it)| it.partition == partition);
                    let ids = ids.filter(|(id, entry)| match &entry.machine {
                        Membership::Share(group) => group.topics().contains(&topic),
                        _ => table.commits.of(id).any(|it| it.0.topic() == topic),
                    });
                    ids.map(|(id, _)| id.to_string()).collect()
                }))
            }
        };
        self.begin_on(self.owner(place), list).await.await
    }

    /// Whether the group is detached, and some client is in it.
    pub(super) async fn has_detached_members(&self, group: &str) -> Outcome<bool> {
        let is_detached = self.at_group(group, |table, group, _, _| {
            Ok(ready(Ok(table.groups.get(group).is_some_and(|it| it.machine.is_detached()))))
        });
        let sought = || Sought::MemberIds(group.to_owned());
        Ok(is_detached.await? && !Box::pin(self.census(sought())).await.sightings.is_empty())
    }

    /// Fills in the sizes and states of the detached among `groups`.
    pub(super) async fn count_detached_members(&self, groups: &mut [GroupSummary]) {
        let mut detached = groups.iter_mut().filter(|it| &*it.protocol_type == DETACHED).peekable();
        if detached.peek().is_some() {
            let counts = Box::pin(self.member_counts()).await;
            for group in detached {
                group.members = counts.get(&*group.id).copied().unwrap_or(0);
                group.state = state_of(group.members);
            }
        }
    }

    /// As [`Self::list_stored_groups`], but a detached group counts as one of consumers, since
    /// Kafka's tools pass over any other type.
    pub async fn list_groups(&self) -> Outcome<Vec<GroupSummary>> {
        let mut groups = self.list_stored_groups().await?;
        for group in groups.iter_mut().filter(|it| &*it.protocol_type == DETACHED) {
            group.protocol_type = subscription::CONSUMER.into();
        }
        Ok(groups)
    }

    /// A detached group is shown as one of consumers, with its type as their assignor.
    pub async fn describe_group(&self, group: &str) -> Outcome<GroupDescription> {
        let stored = self.describe_stored_group(group).await?;
        if &*stored.protocol_type != DETACHED {
            return Ok(stored);
        }
        let census = Box::pin(self.census(Sought::MemberIds(group.to_owned()))).await;
        let describe = |connections: &[Sighting]| MemberDescription {
            id: connections[0].client.id.clone(),
            instance_id: None,
            client_id: connections[0].client.id.clone(),
            host: connections[0].client.host.clone(),
            ..MemberDescription::default()
        };
        let members: Vec<_> = census.clients().map(describe).collect();
        Ok(GroupDescription {
            kind: stored.kind,
            state: state_of(members.len()),
            generation: stored.generation,
            protocol_type: subscription::CONSUMER.into(),
            protocol: (!members.is_empty()).then(|| DETACHED.to_owned()),
            members,
        })
    }
}
