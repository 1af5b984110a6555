//! Who may join a group, and what a join sets off.

use std::time::Duration;

use ringmq_io::Moment;
use uuid::Builder;

use super::member::{self, Member};
use super::{Cause, Context, Group, Held, Phase, Reply, Shown, WAITING_BYTES};
use crate::broker::groups::{GroupError, GroupState, Join, Joined, MAX_ID_BYTES, MAX_PROTOCOLS};

/// A join that is held back is answered before its client's patience ends.
const MAX_HOLD: Duration = Duration::from_secs(10);
const MIN_HOLD: Duration = Duration::from_millis(100);

/// Who a join is from.
#[derive(Clone, Copy)]
enum Joiner {
    Stranger,
    /// It has come back with the id of this offer.
    Invited(usize),
    Member(usize),
    /// A new process with this static member's instance id.
    Successor(usize),
}

impl Joiner {
    fn member(self) -> Option<usize> {
        match self {
            Self::Member(index) | Self::Successor(index) => Some(index),
            Self::Stranger | Self::Invited(_) => None,
        }
    }
}

fn check_limits(join: &Join, context: &Context) -> Result<(), GroupError> {
    let settings = context.settings;
    let sessions = settings.group_min_session_timeout..=settings.group_max_session_timeout;
    let names = join.protocols.iter().map(|protocol| &protocol.name);
    let mut names = names.chain([&join.protocol_type]).chain(&join.identity.instance_id);
    let metadata: usize = join.protocols.iter().map(|protocol| protocol.metadata.len()).sum();
    if !sessions.contains(&join.session_timeout) {
        Err(GroupError::InvalidSessionTimeout)
    } else if join.protocols.len() > MAX_PROTOCOLS {
        Err(GroupError::TooLarge("the member offers too many protocols"))
    } else if names.any(|name| name.len() > MAX_ID_BYTES) {
        Err(GroupError::TooLarge("the instance id or a protocol's name is too long"))
    } else if metadata > settings.group_member_metadata_max_bytes {
        Err(GroupError::TooLarge("the member's metadata exceeds group.member.metadata.max.bytes"))
    } else {
        Ok(())
    }
}

fn new_id(join: &Join, context: &Context) -> String {
    // A client recognises its own former id by this prefix.
    let prefix = join.identity.instance_id.as_ref().unwrap_or(&join.client_id);
    format!("{prefix}-{}", Builder::from_random_bytes(context.random.to_be_bytes()).as_uuid())
}

/// Who did `what`, for the log.
fn account(id: &str, join: &Join, what: &str) -> String {
    let reason = join.reason.as_deref().filter(|reason| !reason.is_empty());
    let reason = reason.map(|reason| format!(", saying {}", Shown(reason))).unwrap_or_default();
    format!("member {} at {} {what}{reason}", Shown(id), join.host)
}

impl Group {
    pub fn join(&mut self, mut join: Join, reply: Reply<Joined>, context: &mut Context) {
        join.client_id.truncate(join.client_id.floor_char_boundary(MAX_ID_BYTES));
        join.client_id.shrink_to_fit();
        let joiner = match self.admit(&join, context) {
            Ok(joiner) => joiner,
            Err(error) => return reply.keep(Err(error)),
        };
        if let Some(calm) = self.calm_after(joiner, &join, context.now) {
            return self.hold(joiner, &join, calm, reply, context);
        }
        match joiner {
            Joiner::Stranger if join.can_take_id_first && join.identity.instance_id.is_none() => {
                let id = new_id(&join, context);
                if self.offers.len() >= context.settings.group_max_size as usize {
                    // Its client, if it is still there, is told to start again.
                    self.offers.remove(0);
                }
                self.offers.push((id.clone(), context.now + join.session_timeout));
                reply.keep(Ok(Joined::IdOffered(id)));
            }
            Joiner::Stranger => self.add(new_id(&join, context), join, reply, context),
            Joiner::Invited(offer) => {
                let (id, _) = self.offers.remove(offer);
                self.add(id, join, reply, context);
            }
            Joiner::Member(index) => self.rejoin(index, join, reply, context),
            Joiner::Successor(index) => self.succeed(index, join, reply, context),
        }
    }

    fn identify(&self, join: &Join) -> Result<Joiner, GroupError> {
        let (id, instance) = (&join.identity.member_id, join.identity.instance_id.as_deref());
        if id.is_empty() {
            let predecessor = instance.and_then(|instance| self.find_instance(instance));
            return Ok(predecessor.map_or(Joiner::Stranger, Joiner::Successor));
        }
        match self.offers.iter().position(|(offered, _)| offered == id) {
            Some(offer) if instance.is_none() => Ok(Joiner::Invited(offer)),
            _ => self.find(&join.identity).map(Joiner::Member),
        }
    }

    fn admit(&self, join: &Join, context: &Context) -> Result<Joiner, GroupError> {
        check_limits(join, context)?;
        let joiner = self.identify(join)?;
        let is_shared = |name: &str| {
            let mut members = self.members.iter().enumerate();
            members.all(|(at, other)| Some(at) == joiner.member() || other.metadata(name).is_some())
        };
        if join.protocol_type.is_empty()
            || !self.members.is_empty() && join.protocol_type != *self.protocol_type
            || !join.protocols.iter().any(|protocol| is_shared(&protocol.name))
        {
            return Err(GroupError::InconsistentProtocol);
        }
        let wanted = member::bytes_of(&join.identity, &join.client_id, &join.protocols);
        let room = match joiner.member().map(|index| &self.members[index]) {
            Some(old) => context.room + old.bytes() - old.assignment.len(),
            None if self.members.len() >= context.settings.group_max_size as usize => {
                return Err(GroupError::TooManyMembers);
            }
            None => context.room_for_newcomers,
        };
        if wanted > room { Err(GroupError::OutOfMemory) } else { Ok(joiner) }
    }

    /// Whether a member's join would begin a rebalance.
    fn is_disturbed_by(&self, index: usize, join: &Join) -> bool {
        let has_changed = self.members[index].protocols != join.protocols;
        match self.state() {
            // The leader joins again when the topics that it assigns have changed.
            GroupState::Stable => has_changed || index == 0,
            GroupState::CompletingRebalance => has_changed,
            _ => false,
        }
    }

    /// If a join must be held back, the earliest that it could be let in.
    fn calm_after(&self, joiner: Joiner, join: &Join, now: Moment) -> Option<Moment> {
        let state = self.state();
        let strikes = match joiner {
            // Those that were held back together come in together.
            Joiner::Stranger
                if state != GroupState::PreparingRebalance || self.last_cause != Cause::Arrival =>
            {
                self.visits
            }
            Joiner::Member(index) if self.is_disturbed_by(index, join) => {
                self.members[index].strikes
            }
            Joiner::Successor(index) if state == GroupState::CompletingRebalance => {
                self.members[index].strikes
            }
            _ => return None,
        };
        let since = if let Phase::Stable { since } = self.phase { since } else { now };
        Some(since + strikes.delay(now)?).filter(|calm| *calm > now)
    }

    fn hold(
        &mut self,
        joiner: Joiner,
        join: &Join,
        calm: Moment,
        reply: Reply<Joined>,
        context: &mut Context,
    ) {
        let is_crowded = self.held.len() >= context.settings.group_max_size as usize;
        if is_crowded || context.room_for_newcomers < WAITING_BYTES {
            return reply.keep(Err(GroupError::HeldBack));
        }
        let until = calm.min(context.now + (join.rebalance_timeout / 2).clamp(MIN_HOLD, MAX_HOLD));
        if let Some(index) = joiner.member() {
            self.members[index].heard = until;
        }
        context.log.push(format!(
            "holds back client {} at {} for {:.1?}, after too many rebalances",
            Shown(&join.client_id),
            join.host,
            until.since(context.now)
        ));
        self.held.push(Held { until, is_member: joiner.member().is_some(), reply });
    }

    fn add(&mut self, id: String, join: Join, reply: Reply<Joined>, context: &mut Context) {
        let reason = account(&id, &join, "joined");
        if self.members.is_empty() {
            self.protocol_type = join.protocol_type.as_str().into();
            // Most groups are small, and a list would start with room for four.
            self.members.reserve_exact(1);
        }
        let mut member = Member { identity: join.identity.clone(), ..Member::default() };
        member.identity.member_id = id;
        member.update(join, reply);
        self.members.push(member);
        if let Phase::Joining { deadline, not_before: Some(not_before) } = &mut self.phase {
            let delay = context.settings.group_initial_rebalance_delay;
            *not_before = (context.now + delay).min(*deadline);
        }
        self.rebalance(Cause::Arrival, reason, context);
    }

    fn rejoin(&mut self, index: usize, join: Join, reply: Reply<Joined>, context: &mut Context) {
        if self.state() != GroupState::PreparingRebalance && !self.is_disturbed_by(index, &join) {
            // It has missed its answer.
            self.members[index].heard = context.now;
            return reply.keep(Ok(Joined::Seated(self.seat(index))));
        }
        let what = match self.members[index].protocols == join.protocols {
            true => "is the leader, and joined again",
            false => "changed its subscription or metadata",
        };
        let reason = account(self.members[index].id(), &join, what);
        self.members[index].update(join, reply);
        self.rebalance_for(index, reason, context);
    }

    /// A static member's new process takes its place, and in a stable group its assignment.
    fn succeed(&mut self, index: usize, join: Join, reply: Reply<Joined>, context: &mut Context) {
        let id = new_id(&join, context);
        let reason = account(&id, &join, "took over its instance id");
        let member = &mut self.members[index];
        member.refuse_waiting(GroupError::Fenced, context.now);
        let former_id = std::mem::replace(&mut member.identity.member_id, id);
        member.former_id = (!join.can_skip_assignment).then_some(former_id);
        member.update(join, reply);
        if self.state() == GroupState::Stable && self.choose_protocol() == self.protocol {
            // It is answered once its new id is durable.
            self.is_unsaved = true;
            context.log.push(format!("stays stable: {reason}"));
        } else {
            // The leader may be assigning to the former id.
            self.rebalance_for(index, reason, context);
        }
    }

    fn rebalance_for(&mut self, index: usize, reason: String, context: &mut Context) {
        // One rejoin after a change of membership is how cooperative assignors hand over.
        let is_repeat =
            self.state() != GroupState::PreparingRebalance && self.last_cause == Cause::Rejoin;
        if is_repeat && self.members.len() > 1 {
            self.members[index].strikes.add(context.now);
        }
        self.rebalance(Cause::Rejoin, reason, context);
    }
}
