//! One shard's groups, their offsets, their deadlines and their unwritten changes. No I/O.

mod loading;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use ringmq_io::Moment;
use ringmq_io::sync::{Budget, Permit};
use ringmq_record::Timestamp;

use super::consumer::Scene;
use super::format::Change;
use super::locks::Lease;
use super::machine::{Context, Reply, Shown};
use super::membership::Membership;
use super::pending::{Attempts, PendingOffsets};
use super::{Generation, GroupError, GroupState, GroupSummary, Overrides};
use crate::broker::commits::{Commits, Source};
use crate::cluster::Metadata;
use crate::config::Settings;

/// An entry in a hash table with slack, and its deadline.
const GROUP_BYTES: usize = 768;
/// The records of a group's members may be written and read as one batch.
const MAX_MEMBERSHIP_BYTES: usize = 32 << 20;
/// Clients retry without end, so refusals that they cannot explain are logged only this often.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// What a step may know of the node.
#[derive(Clone, Copy)]
pub struct World<'a> {
    pub settings: &'a Settings,
    pub metadata: &'a Metadata,
    pub now: Moment,
    pub wall: Timestamp,
    pub random: u128,
}

pub struct Entry {
    pub machine: Membership,
    /// Ahead of their records, as the machine is.
    pub leases: BTreeMap<Source, Lease>,
    pub pending: PendingOffsets,
    pub overrides: Overrides,
    /// Of the offsets topic.
    pub partition: i32,
    /// When to look for offsets that have expired.
    pub review: Option<Moment>,
    /// Its writes that are not over.
    pub writes: usize,
    /// Its place among the deadlines.
    due: Option<Moment>,
    memory: Permit,
}

impl Entry {
    fn is_blank(&self) -> bool {
        self.is_unused() && self.overrides.is_empty()
    }

    /// Whether it has nothing but settings, and perhaps offsets.
    fn is_unused(&self) -> bool {
        self.machine.is_blank() && self.leases.is_empty() && self.pending.is_empty()
    }

    pub fn review_by(&mut self, latest: Moment) {
        self.review = Some(self.review.map_or(latest, |review| review.min(latest)));
    }
}

/// Changes to one group, and what follows once they are durable or have failed.
pub struct Write {
    pub group: Arc<str>,
    pub changes: VecDeque<Change>,
    pub purpose: Purpose,
}

pub enum Purpose {
    /// It is never split between batches.
    Membership,
    /// With the memory that the offsets will need.
    Commit(Reply<()>, Permit),
    /// Of offsets, and with a generation of the group too. Nobody waits for an expiry.
    Deletion(Option<Reply<()>>, Option<Generation>),
}

pub struct Table {
    pub groups: HashMap<Arc<str>, Entry>,
    pub commits: Commits,
    pub attempts: Attempts,
    /// The writes of each partition that has any, in the log's order.
    pub queues: HashMap<i32, VecDeque<Write>>,
    /// Partitions with a new queue, which need a writer.
    pub unattended: Vec<i32>,
    /// The partition that is half loaded. Nothing may act on its groups.
    pub replaying: Option<i32>,
    pub budget: Budget,
    commits_memory: Permit,
    deadlines: BTreeSet<(Moment, Arc<str>)>,
    next_warning: Moment,
}

impl Table {
    pub fn new(bytes: usize) -> Self {
        let budget = Budget::new(bytes);
        Self {
            groups: HashMap::new(),
            commits: Commits::default(),
            attempts: Attempts::default(),
            queues: HashMap::new(),
            unattended: Vec::new(),
            replaying: None,
            commits_memory: budget.overdraw(0),
            budget,
            deadlines: BTreeSet::new(),
            next_warning: Moment::default(),
        }
    }

    /// New groups, members and offsets leave an eighth, so that those there can still rebalance.
    pub fn room_for_newcomers(&self) -> usize {
        self.budget.available().saturating_sub(self.budget.capacity() / 8)
    }

    /// The group's id, shared with the table.
    pub fn find(&self, group: &str) -> Option<Arc<str>> {
        self.groups.get_key_value(group).map(|(id, _)| id.clone())
    }

    /// A new group lasts only if it holds something by the next [`Self::settle`].
    pub fn find_or_add(&mut self, group: &str, partition: i32) -> Result<Arc<str>, GroupError> {
        match self.find(group) {
            Some(id) => Ok(id),
            None if self.room_for_newcomers() < GROUP_BYTES + group.len() => {
                Err(GroupError::OutOfMemory)
            }
            None => Ok(self.add(group, partition)),
        }
    }

    fn add(&mut self, group: &str, partition: i32) -> Arc<str> {
        let (id, memory) = (Arc::from(group), self.budget.overdraw(GROUP_BYTES + group.len()));
        let (machine, leases, pending, overrides) = Default::default();
        let entry = Entry {
            machine,
            leases,
            pending,
            overrides,
            partition,
            review: None,
            writes: 0,
            due: None,
            memory,
        };
        self.groups.insert(Arc::clone(&id), entry);
        id
    }

    pub fn entry(&mut self, id: &str) -> &mut Entry {
        self.groups.get_mut(id).expect("a group lasts until it is settled without writes")
    }

    /// Settings alone do not make a group exist.
    fn is_shown(&self, id: &Arc<str>, entry: &Entry) -> bool {
        !entry.is_unused() || self.commits.of(id).next().is_some()
    }

    pub fn shown(&self, group: &str) -> Result<&Entry, GroupError> {
        let found = self.groups.get_key_value(group).filter(|(id, it)| self.is_shown(id, it));
        Ok(found.ok_or(GroupError::UnknownGroup)?.1)
    }

    pub fn scene<'a>(&self, id: &str, world: &'a World) -> Scene<'a> {
        let Entry { machine, overrides, .. } = &self.groups[id];
        let timing = match machine {
            Membership::Share(_) => overrides.share_timing(world.settings),
            _ => overrides.timing(world.settings),
        };
        Scene { catalog: world, timing }
    }

    /// Gives the group's machine one input.
    pub fn step<T>(
        &mut self,
        id: &Arc<str>,
        world: World,
        input: impl FnOnce(&mut Membership, &mut Context) -> T,
    ) -> T {
        let World { settings, now, wall, random, .. } = world;
        let room = self.budget.available();
        // A redeployed consumer is a stranger to its group, and throwaway groups must not lock it out.
        let room_for_newcomers = match self.commits.of(id).next() {
            Some(_) => room.saturating_sub(self.budget.capacity() / 16),
            None => self.room_for_newcomers(),
        };
        let most = MAX_MEMBERSHIP_BYTES.min(self.budget.capacity() / 2);
        let entry = self.entry(id);
        let own_room = most.saturating_sub(entry.memory.amount());
        let room_for_newcomers = room_for_newcomers.min(own_room.saturating_sub(most / 8));
        let (room, log) = (room.min(own_room), Vec::new());
        let mut context = Context { settings, now, wall, random, room, room_for_newcomers, log };
        let output = input(&mut entry.machine, &mut context);
        for line in context.log {
            tracing::info!("group {} {line}", Shown(id));
        }
        self.settle(id);
        output
    }

    /// Brings a group's record, memory and deadline up to date, or drops it if it holds nothing.
    pub fn settle(&mut self, id: &Arc<str>) {
        if let Some(changes) = self.entry(id).machine.take_changes() {
            self.write(id, changes, Purpose::Membership);
        }
        let Some(entry) = self.groups.get_mut(id) else { return };
        let leases: usize = entry.leases.values().map(Lease::bytes).sum();
        let contents = entry.machine.bytes() + leases + entry.pending.bytes(id);
        entry.memory.resize(GROUP_BYTES + id.len() + contents);
        // An expiry that followed an unfinished commit into the log would undo it.
        let is_idle = entry.writes == 0;
        let is_void = is_idle && entry.is_blank() && self.commits.of(id).next().is_none();
        let review = entry.review.filter(|_| is_idle && !is_void);
        let due = entry.machine.next_deadline().into_iter().chain(review).min();
        if due != entry.due {
            if let Some(old) = std::mem::replace(&mut entry.due, due) {
                self.deadlines.remove(&(old, id.clone()));
            }
            self.deadlines.extend(due.map(|due| (due, id.clone())));
        }
        if is_void {
            self.groups.remove(id);
        }
    }

    pub fn write(&mut self, id: &Arc<str>, changes: Vec<Change>, purpose: Purpose) {
        let entry = self.entry(id);
        entry.writes += 1;
        changes.iter().for_each(|change| entry.pending.plan(change));
        let partition = entry.partition;
        let queue = self.queues.entry(partition).or_insert_with(|| {
            self.unattended.push(partition);
            VecDeque::new()
        });
        queue.push_back(Write { group: id.clone(), changes: changes.into(), purpose });
    }

    /// Takes the outcome of writing the first `count` changes of a partition's queue.
    pub fn written(
        &mut self,
        partition: i32,
        mut count: usize,
        outcome: Result<(), GroupError>,
        world: World,
    ) {
        if outcome.is_err() {
            // Those behind were planned on the strength of these.
            let queued = self.queues.get(&partition).into_iter().flatten();
            count = queued.map(|write| write.changes.len()).sum();
        }
        while count > 0
            && let Some(mut write) = self.queues.get_mut(&partition).and_then(VecDeque::pop_front)
        {
            let done = count.min(write.changes.len());
            count -= done;
            for change in write.changes.drain(..done).filter(|_| outcome.is_ok()) {
                if let Change::Lock(source, holder) = &change
                    && let Some(lease) = self.entry(&write.group).leases.get_mut(source)
                {
                    lease.is_stored = holder.as_ref() == Some(&lease.holder);
                }
                self.entry(&write.group).pending.confirm(&change);
                if let Change::Overrides(overrides) = change {
                    self.entry(&write.group).overrides = overrides;
                }
                // The machine is ahead of its records.
                if let Change::Offset(source, commit) = change {
                    if let Some(commit) = &commit {
                        self.plan_review(&write.group, source, commit, world);
                    }
                    self.commits.set(&write.group, source, commit);
                }
            }
            self.commits_memory.resize(self.commits.bytes());
            if write.changes.is_empty() || outcome.is_err() {
                self.finish(write, outcome, world);
            } else {
                self.queues.entry(partition).or_default().push_front(write);
            }
        }
    }

    fn finish(&mut self, write: Write, outcome: Result<(), GroupError>, world: World) {
        let entry = self.entry(&write.group);
        entry.writes -= 1;
        if outcome.is_err() {
            entry.pending.abandon_plans();
        }
        match write.purpose {
            Purpose::Membership => {
                // A consumer group writes for each member in each epoch.
                if entry.machine.state() != GroupState::Reconciling {
                    entry.review_by(world.now);
                }
                return self.step(&write.group, world, |group, cx| group.stored(outcome, cx));
            }
            Purpose::Commit(reply, _reserved) => reply.keep(outcome),
            Purpose::Deletion(reply, generation) => {
                if let Some(generation) = generation.filter(|_| outcome.is_ok()) {
                    entry.machine.erase(generation);
                }
                entry.review_by(world.now + super::expiry::spacing(world.settings));
                reply.into_iter().for_each(|reply| reply.keep(outcome));
            }
        }
        self.settle(&write.group);
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        self.deadlines.first().map(|(due, _)| *due)
    }

    /// Attends to one group that is due, if any is.
    pub fn tick(&mut self, world: World) -> bool {
        let first = self.deadlines.first().filter(|(due, _)| *due <= world.now);
        let Some((_, id)) = first.cloned() else { return false };
        let entry = self.entry(&id);
        if entry.writes == 0 && entry.review.take_if(|review| *review <= world.now).is_some() {
            self.review(&id, world);
        }
        let scene = self.scene(&id, &world);
        self.step(&id, world, |machine, context| machine.tick(scene, context));
        true
    }

    pub fn summaries(&self) -> Vec<GroupSummary> {
        let summarise = |(id, Entry { machine, .. }): (&Arc<str>, &Entry)| GroupSummary {
            id: id.clone(),
            kind: machine.kind(),
            state: machine.state(),
            protocol_type: machine.protocol_type(),
            members: machine.size(),
        };
        self.groups.iter().filter(|(id, entry)| self.is_shown(id, entry)).map(summarise).collect()
    }

    /// Logs a refusal whose error code would leave its client guessing.
    pub fn warn(&mut self, group: &str, cause: impl std::fmt::Display, now: Moment) {
        if now >= self.next_warning {
            self.next_warning = now + WARNING_INTERVAL;
            tracing::warn!("group {} refuses a request: {cause}", Shown(group));
        }
    }
}
