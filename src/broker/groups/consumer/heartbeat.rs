//! What a heartbeat does: joining, changing a subscription, approaching the target, and leaving.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use ringmq_io::Moment;
use uuid::Builder;

use super::journal::Subject;
use super::member::{self, Member, Subscription, Tenure, share_of, sources_in};
use super::{ConsumerGroup, Heartbeat, Intent, PARTITION_BYTES, Pattern, Scene, Share, Standing};
use crate::broker::groups::machine::{Context, Shown};
use crate::broker::groups::{Generation, GroupError, Identity, MAX_ID_BYTES};

/// Each is matched against every topic when topics change.
const MAX_PATTERNS: usize = 32;
/// How soon a member asks again while another still holds a partition for it. That partition is
/// unread from its release until this member's next heartbeat. librdkafka also takes the interval
/// as the timeout of that heartbeat, which must allow for a sync.
const EAGER_INTERVAL: Duration = Duration::from_millis(250);
/// The interval grows to this fraction of the wait so far, so that a stuck member costs little.
const EAGERNESS_DECAY: u32 = 16;

fn check_lengths(beat: &Heartbeat) -> Result<(), GroupError> {
    let names = beat.identity.instance_id.iter().chain(&beat.rack);
    match names.chain([&beat.identity.member_id]).any(|name| name.len() > MAX_ID_BYTES) {
        true => Err(GroupError::TooLarge("the member id, instance id or rack is too long")),
        false => Ok(()),
    }
}

/// A member that does not say what it owns may own anything.
fn may_own_any(owned: Option<&Share>, of: &Tenure) -> bool {
    owned.is_none_or(|owned| sources_in(owned).any(|source| of.contains_key(&source)))
}

impl ConsumerGroup {
    /// The answer may be given once [`Self::await_stored`] says so. A refusal changes nothing.
    pub fn heartbeat(
        &mut self,
        mut beat: Heartbeat,
        scene: Scene,
        context: &mut Context,
    ) -> Result<Standing, GroupError> {
        check_lengths(&beat)?;
        beat.client.id.truncate(beat.client.id.floor_char_boundary(MAX_ID_BYTES));
        beat.client.id.shrink_to_fit();
        self.adopt(scene.timing, context.now);
        let (known, epoch) = match beat.intent {
            Intent::Join => (self.predecessor(&beat.identity)?, Generation::default()),
            Intent::Stay(epoch) => (Some(self.identify(&beat, epoch)?), epoch),
            Intent::Leave | Intent::StepAway => return self.part(&beat, scene, context),
        };
        // A client says everything again after an error, and then needs to be told everything.
        let is_full = beat.rebalance_timeout.is_some() && beat.owned.is_some();
        let subscription = self.admit(known.as_deref(), &mut beat, scene, context)?;
        let id = match known {
            Some(id) if beat.intent != Intent::Join => id,
            predecessor => self.seat(predecessor, &beat, context),
        };
        let owned = beat.owned.take();
        self.update(&id, beat, subscription, context);
        self.retarget(scene, context);
        let is_behind = self.members[&id].epoch != epoch;
        self.reconcile(&id, epoch, owned.as_ref());
        Ok(self.tell(&id, owned.as_ref(), is_full || is_behind, context.now))
    }

    fn member(&mut self, id: &str) -> &mut Member {
        self.members.get_mut(id).expect("the id was just found or seated")
    }

    /// The member whose place a join takes, which may be the same one.
    fn predecessor(&self, identity: &Identity) -> Result<Option<Arc<str>>, GroupError> {
        let same = self.members.get_key_value(identity.member_id.as_str()).map(|(id, _)| id);
        let holder = identity.instance_id.as_deref().and_then(|it| self.find_instance(it));
        match holder {
            Some(holder) if same.map_or(!self.members[holder].is_away, |it| it != holder) => {
                Err(GroupError::UnreleasedInstance)
            }
            _ => Ok(holder.or(same).cloned()),
        }
    }

    fn identify(&self, beat: &Heartbeat, epoch: Generation) -> Result<Arc<str>, GroupError> {
        let id = self.find(&beat.identity)?;
        let member = &self.members[&id];
        let mut owned = beat.owned.iter().flat_map(sources_in);
        let missed_an_answer = epoch == member.previous_epoch
            && owned.all(|source| member.holds_since(&source).is_some());
        match !member.is_away && (epoch == member.epoch || missed_an_answer) {
            true => Ok(id),
            false => Err(GroupError::FencedEpoch),
        }
    }

    /// Checks the limits, and gives the member's subscription if the heartbeat changes it.
    fn admit(
        &self,
        known: Option<&str>,
        beat: &mut Heartbeat,
        scene: Scene,
        context: &Context,
    ) -> Result<Option<Subscription>, GroupError> {
        let old = known.map(|id| &self.members[id].subscription);
        let is_join = beat.intent == Intent::Join;
        if old.is_none() && self.members.len() >= context.settings.group_max_size as usize {
            return Err(GroupError::TooManyMembers);
        }
        if !is_join && beat.topics.is_none() && beat.pattern.is_none() && beat.assignor.is_none() {
            return Ok(None);
        }
        let mut new = old.filter(|_| !is_join).cloned().unwrap_or_default();
        new.assignor = beat.assignor.or(new.assignor);
        if let Some(topics) = beat.topics.take() {
            new.set_topics(topics);
        }
        if let Some(pattern) = beat.pattern.take() {
            new.pattern = pattern.map(|pattern| self.share_pattern(known, pattern)).transpose()?;
        }
        if old == Some(&new) {
            return Ok(None);
        }
        if new.bytes() > context.settings.group_member_metadata_max_bytes {
            let reason = "the member's subscription exceeds group.member.metadata.max.bytes";
            return Err(GroupError::TooLarge(reason));
        }
        let topics = new.resolve(&beat.client, scene.catalog).into_iter();
        let added = topics.filter(|(topic, _)| !self.sizes.contains_key(topic));
        let needed = new.bytes() + added.map(|it| it.1 as usize * PARTITION_BYTES).sum::<usize>();
        let has_room = match old {
            Some(old) => needed <= context.room + old.bytes(),
            None => needed + member::OVERHEAD_BYTES <= context.room_for_newcomers,
        };
        has_room.then_some(Some(new)).ok_or(GroupError::OutOfMemory)
    }

    /// Members with the same expression have one automaton.
    fn share_pattern(&self, member: Option<&str>, new: Pattern) -> Result<Pattern, GroupError> {
        let others = self.members.iter().filter(|(id, _)| Some(&***id) != member);
        let mut patterns = others.filter_map(|(_, it)| it.subscription.pattern.as_ref());
        let distinct = patterns.clone().map(Pattern::text).collect::<HashSet<_>>().len();
        match patterns.find(|pattern| **pattern == new) {
            Some(same) => Ok(same.clone()),
            None if distinct < MAX_PATTERNS => Ok(new),
            None => Err(GroupError::TooLarge("the group has too many regular expressions")),
        }
    }

    /// One that takes a place over has the same partitions, and nobody else hears of it.
    fn seat(
        &mut self,
        predecessor: Option<Arc<str>>,
        beat: &Heartbeat,
        context: &mut Context,
    ) -> Arc<str> {
        let id: Arc<str> = match beat.identity.member_id.as_str() {
            "" => Builder::from_random_bytes(context.random.to_be_bytes()).as_uuid().to_string(),
            chosen => chosen.to_owned(),
        }
        .into();
        let place = predecessor.and_then(|former| self.members.remove_entry(&former));
        let member = match place {
            Some((former, member)) => {
                context.log.push(match former == id {
                    true => format!("takes member {} back", Shown(&id)),
                    false => format!("replaces member {} with {}", Shown(&former), Shown(&id)),
                });
                self.journal.note(Subject::Member(former));
                member
            }
            None => {
                self.blame(&id, &beat.client.host, "joined", context);
                Member::default()
            }
        };
        let instance_id = beat.identity.instance_id.clone();
        self.members.insert(id.clone(), Member { instance_id, is_away: false, ..member });
        self.release_revoked(&id);
        self.journal.note(Subject::Member(id.clone()));
        if self.emptied.take().is_some() {
            self.journal.note(Subject::Group);
        }
        id
    }

    fn update(
        &mut self,
        id: &Arc<str>,
        Heartbeat { client, rack, rebalance_timeout, .. }: Heartbeat,
        subscription: Option<Subscription>,
        context: &mut Context,
    ) {
        let member = self.member(id);
        let is_new = member.epoch == Generation::default();
        let rack = rack.or_else(|| member.rack.clone());
        let timeout = rebalance_timeout.unwrap_or(member.rebalance_timeout);
        let has_moved = client != member.client;
        let is_same = !has_moved && (&rack, timeout) == (&member.rack, member.rebalance_timeout);
        (member.client, member.rack, member.rebalance_timeout) = (client, rack, timeout);
        member.heard = context.now;
        if let Some(subscription) = subscription {
            member.subscription = subscription;
            let host = member.client.host.clone();
            if !is_new {
                self.blame(id, &host, "changed its subscription", context);
            }
        } else if is_same {
            return;
        }
        if has_moved {
            // Its rights may differ.
            self.survey.iter_mut().for_each(|survey| survey.expire());
        }
        self.journal.note(Subject::Member(id.clone()));
    }

    fn release_revoked(&mut self, id: &Arc<str>) {
        for source in std::mem::take(&mut self.member(id).revoking).into_keys() {
            self.held.remove(&source);
            self.journal.note(Subject::Member(id.clone()));
        }
    }

    /// Takes a member that is in epoch `told` as far towards its target as is safe.
    fn reconcile(&mut self, id: &Arc<str>, told: Generation, owned: Option<&Share>) {
        let epoch = self.epoch;
        let member = self.member(id);
        if member.has_reached(epoch) {
            return;
        }
        if !member.revoking.is_empty() && may_own_any(owned, &member.revoking) {
            return;
        }
        self.release_revoked(id);
        let Member { assigned, target, revoking, has_confirmed, revoking_since, heard, .. } =
            self.member(id);
        revoking.extend(assigned.extract_if(.., |source, _| !target.contains(source)));
        if !revoking.is_empty() {
            (*has_confirmed, *revoking_since) = (false, *heard);
            if may_own_any(owned, revoking) {
                return self.journal.note(Subject::Member(id.clone()));
            }
            self.release_revoked(id);
        }
        let Some(member) = self.members.get_mut(id) else { return };
        let had = member.assigned.len();
        let free = member.target.iter().filter(|source| self.held.insert(**source));
        member.assigned.extend(free.map(|source| (*source, epoch)));
        member.has_confirmed &= member.assigned.len() == had;
        if member.epoch != epoch {
            (member.previous_epoch, member.epoch) = (told, epoch);
        } else if member.assigned.len() == had {
            return;
        }
        self.journal.note(Subject::Member(id.clone()));
    }

    fn tell(
        &mut self,
        id: &str,
        owned: Option<&Share>,
        must_repeat: bool,
        now: Moment,
    ) -> Standing {
        let usual = self.timing.heartbeat_interval;
        let member = self.member(id);
        // One without a target may have subscribed to a topic that is just being created.
        let lacks = member.assigned.len() < member.target.len() || member.target.is_empty();
        let is_waiting = member.revoking.is_empty() && lacks;
        member.waiting_since = is_waiting.then(|| member.waiting_since.unwrap_or(now));
        let eager = |since| (now.since(since) / EAGERNESS_DECAY).max(EAGER_INTERVAL).min(usual);
        if let Some(owned) = owned {
            let is_assigned = |source| member.assigned.contains_key(&source);
            member.has_confirmed = sources_in(owned).count() == member.assigned.len()
                && sources_in(owned).all(is_assigned);
        }
        let knows = member.has_confirmed && !must_repeat;
        Standing {
            member_id: id.to_owned(),
            epoch: member.epoch,
            interval: member.waiting_since.map_or(usual, eager),
            assignment: (!knows).then(|| share_of(member.assigned.keys())),
        }
    }

    fn part(
        &mut self,
        beat: &Heartbeat,
        scene: Scene,
        context: &mut Context,
    ) -> Result<Standing, GroupError> {
        let id = self.find(&beat.identity)?;
        let member = self.member(&id);
        let epoch = member.epoch;
        if beat.intent == Intent::StepAway && member.instance_id.is_some() {
            (member.is_away, member.heard) = (true, context.now);
            let Member { assigned, target, revoking, .. } = member;
            revoking.extend(assigned.extract_if(.., |source, _| !target.contains(source)));
            self.release_revoked(&id);
            self.journal.note(Subject::Member(id.clone()));
        } else {
            self.remove(&id, "left", context);
            self.retarget(scene, context);
        }
        let interval = self.timing.heartbeat_interval;
        Ok(Standing { member_id: id.to_string(), epoch, interval, assignment: None })
    }
}
