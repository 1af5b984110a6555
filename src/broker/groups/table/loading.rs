//! Filling the table from the records of a partition that comes to be led here, and emptying it again.

use ringmq_io::Moment;

use super::{Purpose, Table, World};
use crate::broker::groups::GroupError;
use crate::broker::groups::format::Change;
use crate::broker::groups::locks::Lease;
use crate::broker::groups::machine::Group;
use crate::broker::groups::membership::Membership;
use crate::broker::groups::share::ShareGroup;

impl Table {
    /// Applies a stored record. What was stored is kept even if the budget has shrunk since.
    pub fn replay(&mut self, group: &str, partition: i32, change: Change, now: Moment) {
        self.replaying = Some(partition);
        let id = self.find(group).unwrap_or_else(|| self.add(group, partition));
        match change {
            Change::Membership(record) => {
                let restored = record.map(|record| Group::restore(record, now));
                self.entry(&id).machine = Membership::Classic(restored.unwrap_or_default());
            }
            Change::Share(record) => {
                self.entry(&id).machine = Membership::Share(ShareGroup::restore(record).into());
            }
            Change::Epoch(record) => {
                self.entry(&id).machine.replay_consumer(|group| group.replay_epoch(record))
            }
            Change::Consumer(member, record) => {
                self.entry(&id).machine.replay_consumer(|group| group.replay_member(member, record))
            }
            Change::Pending(..) => {
                self.entry(&id).pending.plan(&change);
                self.entry(&id).pending.confirm(&change);
            }
            Change::Overrides(overrides) => self.entry(&id).overrides = overrides,
            Change::Offset(source, commit) => self.commits.set(&id, source, commit),
            Change::Lock(source, Some(holder)) => {
                self.entry(&id).leases.insert(source, Lease::new(holder, now, true));
            }
            Change::Lock(source, None) => drop(self.entry(&id).leases.remove(&source)),
        }
        if self.entry(&id).is_blank() && self.commits.of(&id).next().is_none() {
            self.groups.remove(&id);
        }
    }

    /// Starts the clocks of a partition's groups, or forgets them if it could not all be read.
    pub fn end_replay(&mut self, partition: i32, is_whole: bool, world: World) {
        self.replaying = None;
        let groups = self.groups.iter().filter(|(_, entry)| entry.partition == partition);
        for id in groups.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            let scene = self.scene(&id, &world);
            let entry = self.entry(&id);
            if is_whole {
                entry.machine.resume(scene, world.now);
                entry.review_by(world.now);
            } else {
                (entry.machine, entry.leases, entry.pending, entry.overrides) = Default::default();
                self.commits.remove_all_of(&id);
            }
            self.settle(&id);
        }
        self.commits_memory.resize(self.commits.bytes());
    }

    /// Forgets a partition's groups, which another node now has. Those who wait are sent there.
    pub fn unload(&mut self, partition: i32) {
        self.attempts.unload(partition);
        for write in self.queues.remove(&partition).into_iter().flatten() {
            if let Purpose::Commit(reply, _) | Purpose::Deletion(Some(reply), _) = write.purpose {
                reply.keep(Err(GroupError::NotCoordinator));
            }
        }
        for (id, entry) in self.groups.extract_if(|_, entry| entry.partition == partition) {
            self.commits.remove_all_of(&id);
            entry.due.map(|due| self.deadlines.remove(&(due, id)));
        }
        self.commits_memory.resize(self.commits.bytes());
    }
}
