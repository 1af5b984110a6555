//! Removing the offsets that nobody will come back for, and the groups that are left with none.

use std::sync::Arc;
use std::time::Duration;

use ringmq_io::Moment;
use ringmq_record::Timestamp;

use super::GroupState;
use super::format::Change;
use super::machine::Shown;
use super::table::{Entry, Purpose, Table, World};
use crate::broker::commits::{Commit, Source};
use crate::config::Settings;

/// How long a group with neither members nor offsets can still be seen.
const LINGER: Duration = Duration::from_secs(600);

/// The least time between two reviews that a group sets for itself, as each reads all its offsets.
pub fn spacing(settings: &Settings) -> Duration {
    settings.offsets_retention_minutes.min(LINGER) / 10
}

fn moment_of(time: Timestamp, world: World) -> Moment {
    world.now + time.since(world.wall).max(spacing(world.settings))
}

impl Table {
    /// Makes sure that the group is reviewed by the time that a new commit could expire.
    pub fn plan_review(&mut self, id: &str, source: Source, commit: &Commit, world: World) {
        let latest = match world.metadata.topic_by_id(source.topic()) {
            Some(_) => {
                moment_of(commit.expiry(None, world.settings.offsets_retention_minutes), world)
            }
            None => world.now,
        };
        self.entry(id).review_by(latest);
    }

    /// Has every group with an offset in a deleted topic reviewed.
    pub fn topics_were_deleted(&mut self, world: World) {
        let is_gone = |source: Source| world.metadata.topic_by_id(source.topic()).is_none();
        let is_stale = |id: &&Arc<str>| self.commits.of(id).any(|(source, _)| is_gone(source));
        let loaded =
            self.groups.iter().filter(|(_, entry)| Some(entry.partition) != self.replaying);
        for id in loaded.map(|(id, _)| id).filter(is_stale).cloned().collect::<Vec<_>>() {
            self.entry(&id).review_by(world.now);
            self.settle(&id);
        }
    }

    /// As in Kafka, an empty group's offsets age from when its last member went. Those of topics
    /// that a stable group no longer subscribes to, or of a group that never had members, age from
    /// their commits.
    pub fn review(&mut self, id: &Arc<str>, world: World) {
        let (Entry { machine, pending, .. }, retention) =
            (&self.groups[id], world.settings.offsets_retention_minutes);
        let is_settled = matches!(machine.state(), GroupState::Empty | GroupState::Stable);
        let subscribed = machine.subscriptions().filter(|_| is_settled);
        let (mut changes, mut expiries) = (Vec::new(), Vec::new());
        for (source, commit) in self.commits.of(id) {
            let expiry = match (world.metadata.topic_by_id(source.topic()), &subscribed) {
                (None, _) => world.wall,
                (Some(topic), Some(subscribed))
                    if !subscribed.contains(topic) && !pending.affect(source) =>
                {
                    commit.expiry(machine.emptied(), retention)
                }
                _ => continue,
            };
            match expiry <= world.wall {
                true => changes.push(Change::Offset(source, None)),
                false => expiries.push(expiry),
            }
        }
        if !changes.is_empty() {
            let (id, count) = (Shown(id), changes.len());
            tracing::info!("group {id} drops {count} offsets, expired or of deleted topics");
        }
        let mut erased = None;
        // A group that pops has its progress in its partitions, and must stay to show it.
        let pops = world.metadata.popped_by(id).next().is_some();
        let emptied = machine.emptied().filter(|_| pending.is_empty() && !pops);
        let generation = machine.generation();
        self.entry(id).leases.retain(|source, lease| {
            match lease.until <= world.now {
                true => changes.push(Change::Lock(*source, None)),
                false => expiries.push(world.wall.after(lease.until.since(world.now))),
            }
            lease.until > world.now
        });
        if let Some(emptied) = emptied.filter(|_| expiries.is_empty()) {
            let end = emptied.after(retention.min(LINGER));
            if end <= world.wall {
                changes.push(Change::Membership(None));
                erased = Some(generation);
            } else {
                expiries.push(end);
            }
        }
        self.entry(id).review = expiries.into_iter().min().map(|next| moment_of(next, world));
        if !changes.is_empty() {
            self.write(id, changes, Purpose::Deletion(None, erased));
        }
    }
}
