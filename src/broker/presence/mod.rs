//! Who is connected, for protocols whose clients divide the work among themselves.
//!
//! Each shard knows only its own connections, and a question about a group is put to them all. So
//! there is no list to hand over at a failover, and none that can be out of date.

mod commits;
mod resets;
mod roster;
mod types;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ringmq_io::Moment;
use ringmq_io::sync::Signal;
use ringmq_record::Offset;

use self::roster::{Attendee, ENTRY_BYTES, Progress, Roster, terms_bytes};
pub use self::types::*;
use super::Broker;
use super::groups::{GroupError, Shown};
use super::remote::{Fault, PartitionKey};
use crate::net::ShardId;

/// A mistake in clients' settings lasts, so each is logged only this often.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
const MAX_WARNINGS: usize = 64;
const MAX_WARNING_BYTES: usize = 1024;

#[derive(Default)]
pub(super) struct Presence {
    roster: RefCell<Roster>,
    /// Notified after each heartbeat.
    heard: Signal,
    /// The groups whose changes are being announced, and whether each has changed again since.
    announcing: RefCell<BTreeMap<String, bool>>,
    warnings: RefCell<BTreeMap<String, Moment>>,
    commits: commits::Commits,
    resets: resets::Resets,
}

/// All that a client says in a heartbeat. Groups that it leaves out go on as they were.
pub struct Heartbeat {
    pub client: Client,
    pub producing: Vec<String>,
    pub consuming: Vec<(String, Terms)>,
}

impl Broker {
    /// Gives the groups that the client has joined by it, or subscribes to differently. `line` is
    /// called if the connection is new here, and must see to it that it [departs](Self::depart).
    pub fn hear(
        &self,
        id: LineId,
        line: impl FnOnce() -> Rc<dyn Line>,
        Heartbeat { client, producing, consuming }: Heartbeat,
    ) -> Result<Vec<String>, GroupError> {
        let (now, roster) = (self.io().now(), &mut *self.0.presence.roster.borrow_mut());
        let known = roster.get(&id);
        let new_groups =
            producing.iter().filter(|it| known.is_none_or(|k| !k.producing.contains(*it)));
        let growth = consuming.iter().map(|(group, terms)| {
            let old = known.and_then(|it| it.consuming.get(group));
            terms_bytes(group, terms)
                .saturating_sub(old.map_or(0, |it| terms_bytes(group, &it.terms)))
        });
        let growth = growth.chain(new_groups.map(|group| ENTRY_BYTES + group.len())).sum();
        let memory = self.reserve_for_members(growth)?;
        let attendee = roster.entry(id).or_insert_with(|| {
            let (client, producing, consuming) = Default::default();
            Attendee { line: line(), client, heard: now, producing, consuming, memory }
        });
        let is_renamed = !client.id.is_empty() && client.id != attendee.client.id;
        if !client.id.is_empty() || attendee.client.id.is_empty() {
            attendee.client = client;
        }
        attendee.heard = now;
        attendee.producing.extend(producing);
        let mut changed = Vec::new();
        for (group, terms) in consuming {
            let old = attendee.consuming.get(&group);
            if is_renamed || old.is_none_or(|old| old.terms.summary() != terms.summary()) {
                changed.push(group.clone());
            }
            let membership = attendee.consuming.entry(group).or_default();
            membership.terms = Rc::new(terms);
            membership.progress.retain(|_, it| it.is_recent(now));
        }
        attendee.settle();
        self.0.presence.heard.notify();
        Ok(changed)
    }

    /// Whether the connection is known to produce for the group. If so, it counts as heard from.
    pub fn hear_producer(&self, id: LineId, group: &str) -> bool {
        let roster = &mut *self.0.presence.roster.borrow_mut();
        let attendee = roster.get_mut(&id).filter(|it| it.producing.contains(group));
        attendee.map(|it| it.heard = self.io().now()).is_some()
    }

    pub fn last_heard(&self, id: LineId) -> Option<Moment> {
        self.0.presence.roster.borrow().get(&id).map(|it| it.heard)
    }

    /// Takes a connection out of a group of producers, one of consumers, or both.
    pub fn withdraw(&self, id: LineId, producing: Option<&str>, consuming: Option<&str>) {
        let mut roster = self.0.presence.roster.borrow_mut();
        let Some(attendee) = roster.get_mut(&id) else { return };
        producing.map(|group| attendee.producing.remove(group));
        let left = consuming.filter(|group| attendee.consuming.remove(*group).is_some());
        attendee.settle();
        drop(roster);
        left.into_iter().for_each(|group| self.announce(group));
    }

    /// Forgets a connection.
    pub fn depart(&self, id: LineId) {
        let attendee = self.0.presence.roster.borrow_mut().remove(&id);
        attendee.iter().flat_map(|it| it.consuming.keys()).for_each(|group| self.announce(group));
    }

    pub fn terms(&self, id: LineId, group: &str) -> Option<Rc<Terms>> {
        Some(self.0.presence.roster.borrow().get(&id)?.consuming.get(group)?.terms.clone())
    }

    /// Waits until a heartbeat has brought terms that `are_wanted`.
    pub async fn until_terms(&self, id: LineId, group: &str, are_wanted: impl Fn(&Terms) -> bool) {
        self.0
            .presence
            .heard
            .until(|| self.terms(id, group).is_some_and(|it| are_wanted(&it)))
            .await;
    }

    /// Call it when a pull begins, and again with the number of `messages` that it was given.
    pub fn note_pull(
        &self,
        id: LineId,
        group: &str,
        (key, next): (PartitionKey, Offset),
        messages: Option<usize>,
    ) {
        let (presence, now) = (&self.0.presence, self.io().now());
        self.meter_delivered(messages.unwrap_or(0) as u64);
        let roster = &mut *presence.roster.borrow_mut();
        let Some(Attendee { consuming, memory, .. }) = roster.get_mut(&id) else { return };
        let Some(membership) = consuming.get_mut(group) else { return };
        if !membership.progress.contains_key(&key.into()) {
            if self.reserve_for_members(ENTRY_BYTES).is_err() {
                return;
            }
            memory.resize(memory.amount() + ENTRY_BYTES);
        }
        let progress = membership.progress.entry(key.into()).or_insert_with(|| Progress::new(now));
        progress.note(next, messages, now);
    }

    /// Has the group's members everywhere divide the work anew, and logs their conflicts.
    pub fn announce(&self, group: &str) {
        if self.0.presence.announcing.borrow_mut().insert(group.to_owned(), true).is_some() {
            return;
        }
        let (broker, group) = (self.clone(), group.to_owned());
        self.io().spawn(async move {
            let announcing = &broker.0.presence.announcing;
            while announcing.borrow_mut().get_mut(&group).is_some_and(std::mem::take) {
                // Whoever takes over from a member must find its last offsets.
                broker.flush_commits(&group).await;
                broker.notify_everywhere(Notice::MembersChanged(group.clone())).await;
                for conflict in broker.census(Sought::Members(group.clone())).await.conflicts() {
                    broker.warn_of_group(&group, &conflict);
                }
            }
            announcing.borrow_mut().remove(&group);
        });
    }

    /// `trouble` must have clients' text escaped.
    pub fn warn_of_group(&self, group: &str, trouble: &str) {
        let (now, warnings) = (self.io().now(), &mut *self.0.presence.warnings.borrow_mut());
        let trouble = &trouble[..trouble.floor_char_boundary(MAX_WARNING_BYTES)];
        let warning = format!("group {}: {trouble}", Shown(group));
        warnings.retain(|_, logged| now.since(*logged) < WARNING_INTERVAL);
        if warnings.len() < MAX_WARNINGS && !warnings.contains_key(&warning) {
            tracing::warn!("{warning}");
            warnings.insert(warning, now);
        }
    }

    pub async fn sightings_on_node(&self, sought: Sought) -> Vec<Sighting> {
        let look = move |broker: &Broker| {
            let (node, shard) = (broker.node_id(), broker.0.router.here().0 as u32);
            let (now, roster) = (broker.io().now(), broker.0.presence.roster.borrow());
            let each = roster.iter().flat_map(|(&line, attendee)| {
                attendee.sightings(&sought, Whereabouts { node, shard, line }, now)
            });
            std::future::ready(each.collect::<Vec<_>>())
        };
        self.on_every_shard(look).await.into_iter().flatten().collect()
    }

    pub(super) async fn notify_node(&self, notice: Notice) {
        let take = move |broker: &Broker| {
            match notice {
                Notice::MembersChanged(group) => {
                    let roster = broker.0.presence.roster.borrow();
                    let members = roster.values().filter(|it| it.consuming.contains_key(&group));
                    members.for_each(|it| it.line.members_changed(&group));
                }
                Notice::Reset { group, keys, is_reminder } => {
                    broker.expect_reset(&group, &keys, is_reminder);
                }
            }
            std::future::ready(())
        };
        self.on_every_shard(take).await;
    }

    /// Gives the response, which is empty unless it `is_awaited`; `None` if the client has gone.
    pub(super) async fn deliver_on_node(
        &self,
        to: Whereabouts,
        request: Bytes,
        is_awaited: bool,
    ) -> Option<Bytes> {
        let deliver = move |broker: &Broker| {
            let line = broker.0.presence.roster.borrow().get(&to.line).map(|it| it.line.clone());
            async move {
                match is_awaited {
                    true => line?.call(&request).await,
                    false => line?.tell(&request).then(Bytes::new),
                }
            }
        };
        let shard = Some(to.shard as usize).filter(|shard| *shard < self.0.router.shards())?;
        self.begin_on(ShardId(shard), deliver).await.await
    }

    /// How many members each group has that has any.
    pub(super) async fn member_counts(&self) -> BTreeMap<String, usize> {
        let (census, mut counts) = (self.census(Sought::Consumers).await, BTreeMap::new());
        for connections in census.clients() {
            *counts.entry(connections[0].group.clone()).or_default() += 1;
        }
        counts
    }

    /// The groups that subscribe to a topic, or have offsets in it.
    pub async fn groups_of_topic(&self, topic: &str) -> Result<BTreeSet<String>, Fault> {
        let mut groups = self.groups_with_offsets_in(topic).await?;
        let metadata = self.metadata();
        let poppers = metadata.topic(topic).into_iter().flat_map(|it| metadata.poppers_of(it.id()));
        groups.extend(poppers.map(str::to_owned));
        let census = self.census(Sought::Subscribers(topic.to_owned())).await;
        groups.extend(census.sightings.into_iter().map(|it| it.group));
        Ok(groups)
    }
}
