//! A rebalance from its cause to the stored assignment, and the ways in which members go.

use std::collections::HashMap;
use std::time::Duration;

use super::damper::Strikes;
use super::member::Member;
use super::{Cause, Context, Group, Phase, Reply, Shown};
use crate::broker::groups::{
    Assigned, Generation, GroupError, GroupState, Identity, Joined, Seat, SyncRequest,
};

/// A member that is last heard from this soon after it came counts against newcomers.
const SHORT_VISIT: Duration = Duration::from_secs(60);

impl Group {
    /// Begins a rebalance, unless one is waiting for joins: nothing extends its deadline.
    pub(super) fn rebalance(&mut self, cause: Cause, reason: String, context: &mut Context) {
        if self.state() == GroupState::PreparingRebalance {
            return self.try_to_end_joining(context);
        }
        context.log.push(format!("rebalances after generation {}: {reason}", self.generation.0));
        let now = context.now;
        let deadline = now + self.rebalance_timeout();
        let not_before = (self.phase == Phase::Empty)
            .then(|| (now + context.settings.group_initial_rebalance_delay).min(deadline));
        self.phase = Phase::Joining { deadline, not_before };
        self.last_cause = cause;
        (self.sync_deadline, self.emptied, self.is_unsaved) = (None, None, false);
        for member in &mut self.members {
            member.answer_sync(Err(GroupError::Rebalancing), now);
        }
        self.release(|held| held.is_member);
        self.try_to_end_joining(context);
    }

    pub(super) fn try_to_end_joining(&mut self, context: &mut Context) {
        let now = context.now;
        let is_absent = |member: &Member| member.joining.is_none();
        match self.phase {
            Phase::Joining { .. } if self.members.is_empty() => {}
            Phase::Joining { not_before: Some(not_before), .. } if now < not_before => return,
            Phase::Joining { deadline, .. } if now < deadline => {
                if self.members.iter().any(is_absent) {
                    self.phase = Phase::Joining { deadline, not_before: None };
                    return;
                }
            }
            Phase::Joining { .. } | Phase::Overdue => {
                // A static member keeps its place until its session ends.
                let is_late = |member: &Member| is_absent(member) && !member.is_static();
                let lost = self.remove(is_late, "did not join in time", context);
                context.log.extend(lost.map(|reason| format!("goes on: {reason}")));
            }
            _ => return,
        }
        match self.members.iter().position(|member| !is_absent(member)) {
            Some(leader) => {
                self.members.swap(0, leader);
                self.begin_generation(context);
            }
            None if self.members.is_empty() => self.become_empty(context),
            None => self.phase = Phase::Overdue,
        }
    }

    fn advance_generation(&mut self) {
        self.generation = Generation(self.generation.0.checked_add(1).unwrap_or(1));
    }

    fn become_empty(&mut self, context: &mut Context) {
        self.advance_generation();
        (self.phase, self.emptied, self.is_unsaved) = (Phase::Empty, Some(context.wall), true);
        (self.members, self.protocol) = Default::default();
        // Nobody is left to be disturbed.
        self.visits = Strikes::default();
        self.release(|_| true);
        context.log.push(format!("is empty in generation {}", self.generation.0));
    }

    fn begin_generation(&mut self, context: &mut Context) {
        self.advance_generation();
        self.protocol = self.choose_protocol().to_owned();
        self.phase = Phase::Assigning;
        self.sync_deadline = Some(context.now + self.rebalance_timeout());
        for index in 0..self.members.len() {
            let seat = self.seat(index);
            let member = &mut self.members[index];
            member.seated.get_or_insert(context.now);
            (member.owes_sync, member.former_id) = (true, None);
            member.answer_join(Ok(Joined::Seated(seat)), context.now);
        }
    }

    /// Each member votes for its favourite among the protocols that all have. The leader's order
    /// breaks a tie.
    pub(super) fn choose_protocol(&self) -> &str {
        let is_shared = |name: &&str| self.members.iter().all(|one| one.metadata(name).is_some());
        let names = self.members.iter().take(1).flat_map(|leader| &leader.protocols);
        let names = names.map(|protocol| protocol.name.as_str()).filter(is_shared);
        let mut votes: Vec<(&str, usize)> = names.map(|name| (name, 0)).collect();
        for member in &self.members {
            let mut liked = member.protocols.iter();
            let choice = liked.find_map(|it| votes.iter().position(|(name, _)| *name == it.name));
            if let Some(choice) = choice {
                votes[choice].1 += 1;
            }
        }
        votes.into_iter().rev().max_by_key(|(_, count)| *count).map_or("", |(name, _)| name)
    }

    pub(super) fn seat(&self, index: usize) -> Seat {
        let listed = if index == 0 { &self.members[..] } else { &[] };
        let list = |member: &Member| {
            (member.identity.clone(), member.metadata(&self.protocol).cloned().unwrap_or_default())
        };
        Seat {
            member_id: self.members[index].id().to_owned(),
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.members[0].id().to_owned(),
            members: listed.iter().map(list).collect(),
            skip_assignment: false,
        }
    }

    fn assigned(&self, index: usize) -> Assigned {
        Assigned {
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            assignment: self.members[index].assignment.clone(),
        }
    }

    fn admit_sync(&mut self, sync: &SyncRequest, context: &Context) -> Result<usize, GroupError> {
        let index = self.hear(&sync.caller, context.now)?;
        let differs = |sent: &Option<String>, own: &str| sent.as_ref().is_some_and(|it| it != own);
        if differs(&sync.protocol_type, &self.protocol_type)
            || differs(&sync.protocol, &self.protocol)
        {
            return Err(GroupError::InconsistentProtocol);
        }
        if self.state() == GroupState::PreparingRebalance {
            return Err(GroupError::Rebalancing);
        }
        Ok(index)
    }

    pub fn sync(&mut self, sync: SyncRequest, reply: Reply<Assigned>, context: &mut Context) {
        let index = match self.admit_sync(&sync, context) {
            Ok(index) => index,
            Err(error) => return reply.keep(Err(error)),
        };
        self.members[index].owes_sync = false;
        if !self.members.iter().any(|member| member.owes_sync) {
            self.sync_deadline = None;
        }
        if self.state() == GroupState::Stable {
            return reply.keep(Ok(self.assigned(index)));
        }
        self.members[index].answer_sync(Err(GroupError::Rebalancing), context.now);
        self.members[index].syncing = Some(reply);
        if index == 0 && self.phase == Phase::Assigning {
            let mut shares: HashMap<_, _> = sync.assignments.into_iter().collect();
            let held: usize = self.members.iter().map(|member| member.assignment.len()).sum();
            if shares.values().map(|share| share.len()).sum::<usize>() > held + context.room {
                return self.abandon_assignment(GroupError::OutOfMemory, context);
            }
            for member in &mut self.members {
                member.assignment = shares.remove(member.id()).unwrap_or_default();
            }
            (self.phase, self.is_unsaved) = (Phase::Storing, true);
        }
    }

    fn abandon_assignment(&mut self, error: GroupError, context: &mut Context) {
        for member in &mut self.members {
            member.answer_sync(Err(error), context.now);
        }
        self.rebalance(Cause::Other, format!("its assignment was not stored: {error}"), context);
    }

    /// Says what became of the last record that was taken.
    pub fn stored(&mut self, outcome: Result<(), GroupError>, context: &mut Context) {
        self.is_saving = false;
        match (self.phase, outcome) {
            // Those who wait need a later record.
            _ if self.is_unsaved => {}
            (Phase::Storing, Err(error)) => self.abandon_assignment(error, context),
            (Phase::Storing, Ok(())) => {
                self.phase = Phase::Stable { since: context.now };
                for index in 0..self.members.len() {
                    let assigned = self.assigned(index);
                    self.members[index].answer_sync(Ok(assigned), context.now);
                }
                context.log.push(format!(
                    "is stable in generation {}: members {}, protocol {}",
                    self.generation.0,
                    self.members.len(),
                    Shown(&self.protocol)
                ));
            }
            (Phase::Stable { .. }, _) => {
                for index in 0..self.members.len() {
                    if self.members[index].joining.is_some() {
                        let answer = outcome.map(|()| Joined::Seated(self.inherited_seat(index)));
                        self.members[index].answer_join(answer, context.now);
                    }
                }
            }
            _ => {}
        }
    }

    /// A returned leader must not assign again. A client that cannot be told so is told that its
    /// former self still leads.
    fn inherited_seat(&mut self, index: usize) -> Seat {
        let seat = self.seat(index);
        match self.members[index].former_id.take() {
            _ if index > 0 => seat,
            Some(leader) => Seat { leader, members: Vec::new(), ..seat },
            None => Seat { skip_assignment: true, ..seat },
        }
    }

    /// An instance id alone names a static member, which is how an operator removes one.
    pub fn leave(
        &mut self,
        leaver: &Identity,
        reason: Option<&str>,
        context: &mut Context,
    ) -> Result<(), GroupError> {
        if let Some(offer) = self.offers.iter().position(|(id, _)| *id == leaver.member_id) {
            self.offers.remove(offer);
            return Ok(());
        }
        let index = match &leaver.instance_id {
            Some(instance) if leaver.member_id.is_empty() => {
                self.find_instance(instance).ok_or(GroupError::UnknownMember)?
            }
            _ => self.find(leaver)?,
        };
        self.members[index].heard = context.now;
        let id = self.members[index].id().to_owned();
        let what = match reason.filter(|reason| !reason.is_empty()) {
            Some(reason) => format!("left, saying {}", Shown(reason)),
            None => "left".to_owned(),
        };
        self.expel(|member| member.id() == id, &what, context);
        Ok(())
    }

    /// Removes members, and has the rest share their work. This is never held back.
    pub(super) fn expel(
        &mut self,
        goes: impl Fn(&Member) -> bool,
        what: &str,
        context: &mut Context,
    ) {
        if let Some(reason) = self.remove(goes, what, context) {
            if self.state() == GroupState::PreparingRebalance {
                context.log.push(format!("goes on: {reason}"));
            }
            self.rebalance(Cause::Other, reason, context);
        }
    }

    /// Says for the log who went, if anybody did.
    fn remove(
        &mut self,
        goes: impl Fn(&Member) -> bool,
        what: &str,
        context: &Context,
    ) -> Option<String> {
        let mut gone: Vec<_> = self.members.extract_if(.., |member| goes(member)).collect();
        let was_visiting = |member: &Member| {
            !member.is_restored
                && member.seated.is_none_or(|at| member.heard.since(at) < SHORT_VISIT)
        };
        if gone.iter().any(was_visiting) && self.last_visit != Some(self.generation) {
            self.last_visit = Some(self.generation);
            self.visits.add(context.now);
        }
        for member in &mut gone {
            member.refuse_waiting(GroupError::UnknownMember, context.now);
        }
        let (first, others) = gone.split_first()?;
        self.members.shrink_to(2 * self.members.len());
        let others = match others.len() {
            0 => String::new(),
            count => format!(", as did {count} more"),
        };
        Some(format!("member {} at {} {what}{others}", Shown(first.id()), first.host))
    }
}
