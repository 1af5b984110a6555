//! One group's membership under Kafka's classic protocol, as a state machine without I/O.
//!
//! Requests and the time go in. Out come replies, a record to store ([`Group::take_record`]), lines
//! for the log, and the moment at which it next needs [`Group::tick`].

mod damper;
mod join;
mod member;
mod rebalance;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ringmq_io::Moment;
use ringmq_io::sync::Promise;
use ringmq_record::Timestamp;

use self::damper::Strikes;
use self::member::Member;
use super::format::GroupRecord;
use super::{
    Caller, DETACHED, Generation, GroupDescription, GroupError, GroupKind, GroupState, Identity,
    Joined, MemberDescription, subscription,
};
use crate::config::Settings;

/// What an offered id or a join that is held back counts for, beyond the id.
const WAITING_BYTES: usize = 256;

/// Where an answer goes. Nobody need be listening.
pub type Reply<T> = Promise<Result<T, GroupError>>;

/// The world, for one step.
pub struct Context<'a> {
    pub settings: &'a Settings,
    pub now: Moment,
    pub wall: Timestamp,
    /// For a new member's id.
    pub random: u128,
    /// The most that the group may grow by.
    pub room: usize,
    /// The part of that which new members may take.
    pub room_for_newcomers: usize,
    pub log: Vec<String>,
}

/// A client's text in a log line: escaped, and cut short.
pub struct Shown<'a>(pub &'a str);

impl fmt::Display for Shown<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_BYTES: usize = 120;
        let (shown, rest) = self.0.split_at(self.0.floor_char_boundary(MAX_BYTES));
        write!(formatter, "{shown:?}{}", if rest.is_empty() { "" } else { "..." })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Empty,
    /// Waiting for joins. A group that was empty also waits for company, until `not_before`.
    Joining {
        deadline: Moment,
        not_before: Option<Moment>,
    },
    /// The deadline has passed with only absent static members. The first join ends the wait.
    Overdue,
    /// Waiting for the leader's assignment.
    Assigning,
    /// Waiting for that assignment to be durable.
    Storing,
    Stable {
        since: Moment,
    },
}

/// What began a rebalance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Cause {
    Arrival,
    Rejoin,
    #[default]
    Other,
}

/// A join that is held back. It is answered with an error that makes its client try again, so a
/// client that has gone by then disturbs nobody.
struct Held {
    until: Moment,
    is_member: bool,
    reply: Reply<Joined>,
}

#[derive(Default)]
pub struct Group {
    phase: Phase,
    generation: Generation,
    protocol_type: Arc<str>,
    protocol: String,
    /// The leader is the first.
    members: Vec<Member>,
    /// Ids that were offered to new members, oldest first, and when each offer ends.
    offers: Vec<(String, Moment)>,
    held: Vec<Held>,
    /// By when every member must have asked for its assignment.
    sync_deadline: Option<Moment>,
    emptied: Option<Timestamp>,
    last_cause: Cause,
    /// Members that went soon after they came, counted once a generation.
    visits: Strikes,
    last_visit: Option<Generation>,
    is_unsaved: bool,
    is_saving: bool,
}

impl Group {
    pub fn restore(record: GroupRecord, now: Moment) -> Self {
        let members = record.members.into_iter().map(|member| Member::restore(member, now));
        let members: Vec<_> = members.collect();
        Self {
            phase: if members.is_empty() { Phase::Empty } else { Phase::Stable { since: now } },
            generation: Generation(record.generation),
            protocol_type: record.protocol_type.into(),
            protocol: record.protocol,
            emptied: record.emptied,
            members,
            ..Self::default()
        }
    }

    /// Gives every member a whole session in which to find the node again.
    pub fn renew_sessions(&mut self, now: Moment) {
        self.members.iter_mut().for_each(|member| member.heard = now);
    }

    pub fn state(&self) -> GroupState {
        match self.phase {
            Phase::Empty => GroupState::Empty,
            Phase::Joining { .. } | Phase::Overdue => GroupState::PreparingRebalance,
            Phase::Assigning | Phase::Storing => GroupState::CompletingRebalance,
            Phase::Stable { .. } => GroupState::Stable,
        }
    }

    pub fn generation(&self) -> Generation {
        self.generation
    }

    pub fn protocol_type(&self) -> &Arc<str> {
        &self.protocol_type
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// When its last member went, if it has had any and has none now.
    pub fn emptied(&self) -> Option<Timestamp> {
        self.emptied
    }

    /// Whether its members are kept elsewhere.
    pub fn is_detached(&self) -> bool {
        &*self.protocol_type == DETACHED && self.members.is_empty()
    }

    /// Notes that it has detached members. It counts as emptied when that was last stored, which is
    /// once an `interval`, so its offsets last as long as they do.
    pub fn attend(&mut self, wall: Timestamp, interval: Duration) -> Result<(), GroupError> {
        // Members that are being restarted must find their group and its offsets as they left them.
        const RESTART: Duration = Duration::from_secs(300);
        let had_members = !self.is_detached() && !self.protocol_type.is_empty();
        let is_restarting =
            had_members && self.emptied.is_some_and(|last| last.after(RESTART) > wall);
        if self.phase != Phase::Empty || is_restarting {
            return Err(GroupError::NotEmpty);
        }
        if !self.is_detached() || self.emptied.is_none_or(|last| last.after(interval) <= wall) {
            (self.protocol_type, self.protocol) = (DETACHED.into(), String::new());
            (self.emptied, self.is_unsaved) = (Some(wall), true);
        }
        Ok(())
    }

    /// Whether it holds nothing that a new group would not.
    pub fn is_blank(&self) -> bool {
        self.phase == Phase::Empty && self.emptied.is_none() && self.offers.is_empty()
    }

    /// Forgets that the group had members, unless it has had more since `generation`.
    pub fn erase(&mut self, generation: Generation) {
        if self.phase == Phase::Empty && self.generation == generation {
            let offers = std::mem::take(&mut self.offers);
            *self = Self { offers, is_saving: self.is_saving, ..Self::default() };
        }
    }

    pub fn bytes(&self) -> usize {
        let members: usize = self.members.iter().map(Member::bytes).sum();
        let offers: usize = self.offers.iter().map(|(id, _)| WAITING_BYTES + id.len()).sum();
        let names = self.protocol_type.len() + self.protocol.len();
        names + members + offers + self.held.len() * WAITING_BYTES
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        let joining = match self.phase {
            Phase::Joining { deadline, not_before } => Some(not_before.unwrap_or(deadline)),
            _ => None,
        };
        let sessions = self.members.iter().filter_map(Member::session_end);
        let offers = self.offers.iter().map(|(_, end)| *end);
        let held = self.held.iter().map(|held| held.until);
        sessions.chain(offers).chain(held).chain(joining).chain(self.sync_deadline).min()
    }

    /// Does all that is due.
    pub fn tick(&mut self, context: &mut Context) {
        let now = context.now;
        self.offers.retain(|(_, end)| *end > now);
        self.release(|held| held.until <= now);
        let is_silent = |member: &Member| member.session_end().is_some_and(|end| end <= now);
        self.expel(is_silent, "sent no heartbeat within its session timeout", context);
        if self.sync_deadline.take_if(|deadline| *deadline <= now).is_some() {
            self.expel(
                |member| member.owes_sync,
                "did not ask for its assignment in time",
                context,
            );
        }
        self.try_to_end_joining(context);
    }

    fn release(&mut self, is_due: impl Fn(&Held) -> bool) {
        for held in self.held.extract_if(.., |held| is_due(held)) {
            held.reply.keep(Err(GroupError::HeldBack));
        }
    }

    fn find_instance(&self, instance: &str) -> Option<usize> {
        let has_it = |member: &Member| member.identity.instance_id.as_deref() == Some(instance);
        self.members.iter().position(has_it)
    }

    fn find(&self, identity: &Identity) -> Result<usize, GroupError> {
        let found = match &identity.instance_id {
            Some(instance) => self.find_instance(instance),
            None => self.members.iter().position(|member| member.id() == identity.member_id),
        };
        let index = found.ok_or(GroupError::UnknownMember)?;
        (self.members[index].id() == identity.member_id).then_some(index).ok_or(GroupError::Fenced)
    }

    /// Finds a member of this generation, and counts the request as a sign of its life.
    fn hear(&mut self, caller: &Caller, now: Moment) -> Result<usize, GroupError> {
        let index = self.find(&caller.identity)?;
        if caller.generation != self.generation {
            return Err(GroupError::WrongGeneration);
        }
        // A member that is held back counts as heard until it is let go.
        self.members[index].heard = now.max(self.members[index].heard);
        Ok(index)
    }

    pub fn heartbeat(&mut self, caller: &Caller, now: Moment) -> Result<(), GroupError> {
        self.hear(caller, now)?;
        match self.state() {
            GroupState::PreparingRebalance => Err(GroupError::Rebalancing),
            _ => Ok(()),
        }
    }

    /// Members commit while a rebalance is prepared, as they give up their partitions. Anybody
    /// may commit to a group without members.
    pub fn admit_commit(&mut self, caller: Option<&Caller>, now: Moment) -> Result<(), GroupError> {
        if self.phase == Phase::Empty && caller.is_none_or(|caller| caller.generation.0 < 0) {
            return Ok(());
        }
        self.hear(caller.ok_or(GroupError::NotEmpty)?, now)?;
        match self.state() {
            GroupState::CompletingRebalance => Err(GroupError::Rebalancing),
            _ => Ok(()),
        }
    }

    /// The topics that the members consume, if they are consumers and that can be told.
    pub fn subscriptions(&self) -> Option<HashSet<&str>> {
        let mut topics = HashSet::new();
        for member in &self.members {
            let chosen = member.metadata(&self.protocol);
            let metadata = chosen.or(member.protocols.first().map(|first| &first.metadata))?;
            subscription::read_into(metadata, &mut topics)?;
        }
        (self.members.is_empty() || self.is_of_consumers()).then_some(topics)
    }

    fn is_of_consumers(&self) -> bool {
        &*self.protocol_type == subscription::CONSUMER
    }

    pub fn describe(&self) -> GroupDescription {
        let is_stable = self.state() == GroupState::Stable;
        let shown =
            |bytes: Option<&Bytes>| bytes.filter(|_| is_stable).cloned().unwrap_or_default();
        let describe = |member: &Member| MemberDescription {
            id: member.identity.member_id.clone(),
            instance_id: member.identity.instance_id.clone(),
            client_id: member.client_id.clone(),
            host: member.host.clone(),
            metadata: shown(member.metadata(&self.protocol)),
            assignment: shown(Some(&member.assignment)),
            partitions: None,
        };
        GroupDescription {
            kind: GroupKind::Classic,
            state: self.state(),
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: is_stable.then(|| self.protocol.clone()),
            members: self.members.iter().map(describe).collect(),
        }
    }

    pub fn is_saved(&self) -> bool {
        !self.is_unsaved && !self.is_saving
    }

    /// What must be stored, one record at a time: the next comes after [`Self::stored`].
    pub fn take_record(&mut self) -> Option<GroupRecord> {
        if self.is_saving || !std::mem::take(&mut self.is_unsaved) {
            return None;
        }
        self.is_saving = true;
        Some(GroupRecord {
            generation: self.generation.0,
            protocol_type: self.protocol_type.to_string(),
            protocol: self.protocol.clone(),
            emptied: self.emptied,
            members: self.members.iter().map(Member::record).collect(),
        })
    }

    fn rebalance_timeout(&self) -> Duration {
        self.members.iter().map(|member| member.rebalance_timeout).max().unwrap_or_default()
    }
}
