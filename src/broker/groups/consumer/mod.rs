//! One group's membership under Kafka's consumer protocol (KIP-848), as a state machine without I/O.
//!
//! Each change of members, subscriptions or topics begins an epoch, with a target for every member.
//! Members approach theirs one by one, in their heartbeats: first they give up what is no longer
//! theirs, then they are given what nobody else holds. There is no moment at which all must meet.

mod assignor;
mod catalog;
mod heartbeat;
pub(super) mod journal;
mod member;
mod pattern;
mod target;
#[cfg(test)]
mod tests;
mod types;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use ringmq_io::Moment;
use ringmq_record::Timestamp;

pub use self::assignor::Assignor;
use self::assignor::Sizes;
pub use self::catalog::{Catalog, Listing, Revision};
use self::journal::{Journal, Subject};
use self::member::Member;
pub use self::pattern::Pattern;
use self::target::Survey;
pub use self::types::*;
use super::format::{Change, ConsumerRecord, EpochRecord};
use super::machine::{Context, Reply, Shown};
use super::{Caller, Generation, GroupError, GroupState, Identity};
use crate::broker::commits::Source;
use crate::cluster::{Edition, TopicId};

/// A partition in a member's target, in what one holds, and among all that are held.
const PARTITION_BYTES: usize = 256;
/// A record that is behind, with the longest id, which may be that of a member that has gone.
const BACKLOG_BYTES: usize = super::MAX_ID_BYTES + 64;

#[derive(Clone, Copy, Debug, Default)]
pub struct Timing {
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
}

/// What a step knows beyond its [`Context`].
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub catalog: &'a dyn Catalog,
    pub timing: Timing,
}

#[derive(Default)]
pub struct ConsumerGroup {
    epoch: Generation,
    members: BTreeMap<Arc<str>, Member>,
    /// The partitions that some member may be reading.
    held: HashSet<Source>,
    /// The topics that the targets divide.
    sizes: Sizes,
    /// The sum of `sizes`.
    partitions: usize,
    /// Of the metadata that the epoch began with.
    edition: Edition,
    survey: Option<Survey>,
    /// Why a new epoch is due.
    cause: Option<String>,
    timing: Timing,
    emptied: Option<Timestamp>,
    journal: Journal,
}

impl ConsumerGroup {
    pub fn replay_epoch(&mut self, EpochRecord { epoch, edition, emptied }: EpochRecord) {
        (self.epoch, self.edition, self.emptied) = (Generation(epoch), edition, emptied);
    }

    pub fn replay_member(&mut self, id: Arc<str>, record: Option<Box<ConsumerRecord>>) {
        match record {
            Some(record) => self.members.insert(id, Member::restore(*record)),
            None => self.members.remove(&id),
        };
    }

    /// Ends the replay, and gives every member its whole timeouts in which to find the node again.
    pub fn resume(&mut self, timing: Timing, now: Moment) {
        self.timing = timing;
        self.held = self.members.values().flat_map(Member::held).copied().collect();
        for member in self.members.values_mut() {
            (member.heard, member.revoking_since) = (now, now);
        }
    }

    pub fn state(&self) -> GroupState {
        // One that is away moves to the epoch when it returns.
        let is_settled = |member: &Member| {
            member.has_reached(if member.is_away { member.epoch } else { self.epoch })
        };
        if self.members.is_empty() {
            GroupState::Empty
        } else if self.cause.is_some() {
            GroupState::Assigning
        } else if self.members.values().all(is_settled) {
            GroupState::Stable
        } else {
            GroupState::Reconciling
        }
    }

    pub fn generation(&self) -> Generation {
        self.epoch
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    pub fn emptied(&self) -> Option<Timestamp> {
        self.emptied
    }

    /// Whether it has no members, and none are stored.
    pub fn is_vacant(&self) -> bool {
        self.members.is_empty() && self.journal.backlog() == 0
    }

    pub fn is_blank(&self) -> bool {
        self.is_vacant() && self.emptied.is_none() && self.epoch == Generation::default()
    }

    pub fn bytes(&self) -> usize {
        let members: usize = self.members.iter().map(|(id, member)| member.bytes(id)).sum();
        let partitions = self.partitions.max(self.held.len()) * PARTITION_BYTES;
        size_of::<Self>() + members + partitions + self.journal.backlog() * BACKLOG_BYTES
    }

    /// The one that most members ask for.
    fn assignor(&self) -> Assignor {
        let votes = |assignor: &Assignor| {
            self.members.values().filter(|it| it.subscription.assignor == Some(*assignor)).count()
        };
        Assignor::ALL.into_iter().rev().max_by_key(votes).unwrap_or_default()
    }

    /// The topics that members name, and those that they are to read.
    pub fn subscriptions(&self) -> (HashSet<&str>, HashSet<TopicId>) {
        let named = self.members.values().flat_map(|member| member.subscription.topics());
        let read = self.held.iter().map(|source| source.topic()).chain(self.sizes.keys().copied());
        (named.map(String::as_str).collect(), read.collect())
    }

    pub fn describe(&self) -> ConsumerGroupDescription {
        ConsumerGroupDescription {
            state: self.state(),
            epoch: self.epoch,
            assignor: self.assignor(),
            members: self.members.iter().map(|(id, member)| member.describe(id)).collect(),
        }
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        let sessions = self.members.values().map(|it| it.heard + self.timing.session_timeout);
        let revocations = self.members.values().filter_map(Member::revocation_end);
        sessions.chain(revocations).chain(self.journal.next_deadline()).min()
    }

    /// Does all that is due.
    pub fn tick(&mut self, scene: Scene, context: &mut Context) {
        let now = context.now;
        self.adopt(scene.timing, now);
        self.journal.tick(now);
        let offence = |member: &Member| {
            if member.heard + self.timing.session_timeout <= now {
                Some("sent no heartbeat within the session timeout")
            } else if member.revocation_end().is_some_and(|end| end <= now) {
                Some("did not give up its partitions within its rebalance timeout")
            } else {
                None
            }
        };
        let late = self.members.iter().filter_map(|(id, it)| Some((id.clone(), offence(it)?)));
        for (id, offence) in late.collect::<Vec<_>>() {
            self.remove(&id, offence, context);
        }
        if self.cause.is_some() {
            self.retarget(scene, context);
        }
    }

    /// Members hear of a new interval only in their next heartbeat, so a shorter session must not
    /// end before the old interval has.
    fn adopt(&mut self, timing: Timing, now: Moment) {
        if timing.session_timeout < self.timing.session_timeout {
            let told = now + self.timing.heartbeat_interval;
            self.members.values_mut().for_each(|member| member.heard = member.heard.max(told));
        }
        self.timing = timing;
    }

    fn find_instance(&self, instance: &str) -> Option<&Arc<str>> {
        let mut members = self.members.iter();
        members.find(|(_, it)| it.instance_id.as_deref() == Some(instance)).map(|(id, _)| id)
    }

    fn find(&self, identity: &Identity) -> Result<Arc<str>, GroupError> {
        let found = match &identity.instance_id {
            Some(instance) => self.find_instance(instance),
            None => self.members.get_key_value(identity.member_id.as_str()).map(|(id, _)| id),
        };
        let id = found.ok_or(GroupError::UnknownMember)?;
        (**id == *identity.member_id).then(|| id.clone()).ok_or(GroupError::Fenced)
    }

    /// Notes that `what` a member did calls for a new epoch.
    fn blame(&mut self, id: &str, host: &str, what: &str, context: &mut Context) {
        let cause = format!("member {} at {host} {what}", Shown(id));
        context.log.extend(self.cause.replace(cause).map(|it| format!("will rebalance: {it}")));
    }

    fn remove(&mut self, id: &Arc<str>, what: &str, context: &mut Context) {
        let Some(member) = self.members.remove(id) else { return };
        member.held().for_each(|source| _ = self.held.remove(source));
        self.journal.note(Subject::Member(id.clone()));
        self.blame(id, &member.client.host, what, context);
        if self.members.is_empty() {
            self.emptied = Some(context.wall);
        }
    }

    /// An operator's removal of a member, which an instance id alone can name.
    pub fn dismiss(
        &mut self,
        who: &Identity,
        scene: Scene,
        context: &mut Context,
    ) -> Result<(), GroupError> {
        let id = match &who.instance_id {
            Some(instance) if who.member_id.is_empty() => {
                self.find_instance(instance).cloned().ok_or(GroupError::UnknownMember)?
            }
            _ => self.find(who)?,
        };
        self.remove(&id, "was removed by an operator", context);
        self.retarget(scene, context);
        Ok(())
    }

    /// A member that has not heard of its epoch yet may commit for the partitions that it has held
    /// since the one that it names, as nobody else can have read them (KIP-1251).
    pub fn admit_commit(
        &self,
        caller: Option<&Caller>,
        mut sources: impl Iterator<Item = Source>,
    ) -> Result<(), GroupError> {
        if self.members.is_empty() && caller.is_none_or(|caller| caller.generation.0 < 0) {
            return Ok(());
        }
        let Caller { identity, generation } = caller.ok_or(GroupError::NotEmpty)?;
        let member = self.members.get(&*identity.member_id).ok_or(GroupError::UnknownMember)?;
        let is_own = |it| member.holds_since(&it).is_some_and(|since| since <= *generation);
        let is_in_time =
            *generation == member.epoch || *generation < member.epoch && sources.all(is_own);
        (is_in_time && !member.is_away).then_some(()).ok_or(GroupError::StaleEpoch)
    }

    pub fn admit_fetch(&self, Caller { identity, generation }: &Caller) -> Result<(), GroupError> {
        let member = self.members.get(&*identity.member_id).ok_or(GroupError::UnknownMember)?;
        (*generation == member.epoch && !member.is_away).then_some(()).ok_or(GroupError::StaleEpoch)
    }

    /// What must be stored, atomically. The next changes come after [`Self::stored`].
    pub fn take_changes(&mut self) -> Option<Vec<Change>> {
        let change = |subject: &Subject| match subject {
            Subject::Member(id) => {
                let record = self.members.get(id).map(|member| Box::new(member.record()));
                Change::Consumer(id.clone(), record)
            }
            Subject::Group => {
                let (epoch, edition, emptied) = (self.epoch.0, self.edition, self.emptied);
                Change::Epoch(EpochRecord { epoch, edition, emptied })
            }
        };
        Some(self.journal.begin()?.iter().map(change).collect())
    }

    pub fn stored(&mut self, outcome: Result<(), GroupError>, now: Moment) {
        self.journal.end(outcome, now);
    }

    /// Answers once a member may be told of its standing, or of its departure.
    pub fn await_stored(&mut self, member: &str, reply: Reply<()>) {
        self.journal.await_stored(&Subject::Member(member.into()), reply);
    }
}
