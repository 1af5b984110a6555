//! A group's members, under whichever of Kafka's protocols they speak. A group of consumers changes
//! protocol only while it has none, and a share group never does.

use std::collections::HashSet;
use std::sync::Arc;

use ringmq_io::Moment;
use ringmq_record::Timestamp;

use super::consumer::{ConsumerGroup, Heartbeat, Intent, Scene, Share, Standing};
use super::format::{Change, GroupRecord};
use super::machine::{Context, Group, Reply};
use super::share::{ASSIGNOR, SHARE, ShareGroup};
use super::subscription::CONSUMER;
use super::{
    Caller, Generation, GroupDescription, GroupError, GroupKind, GroupState, Identity,
    MemberDescription, Outcome,
};
use crate::broker::commits::Source;
use crate::cluster::{Metadata, Topic, TopicId};

#[expect(clippy::large_enum_variant, reason = "every group that only has offsets is a classic one")]
pub enum Membership {
    Classic(Group),
    Consumer(Box<ConsumerGroup>),
    Share(Box<ShareGroup>),
}

impl Default for Membership {
    fn default() -> Self {
        Self::Classic(Group::default())
    }
}

/// The topics that a group's members consume.
pub struct Subscribed<'a>(HashSet<&'a str>, HashSet<TopicId>);

impl Subscribed<'_> {
    pub fn contains(&self, topic: &Topic) -> bool {
        self.0.contains(topic.name()) || self.1.contains(&topic.id())
    }
}

/// Methods that all kinds of group have.
macro_rules! of_either {
    ($($name:ident -> $output:ty,)+) => {
        impl Membership {
            $(pub fn $name(&self) -> $output {
                match self {
                    Self::Classic(group) => group.$name(),
                    Self::Consumer(group) => group.$name(),
                    Self::Share(group) => group.$name(),
                }
            })+
        }
    };
}

of_either! {
    state -> GroupState,
    generation -> Generation,
    size -> usize,
    emptied -> Option<Timestamp>,
    is_blank -> bool,
    bytes -> usize,
    next_deadline -> Option<Moment>,
}

impl Membership {
    pub fn kind(&self) -> GroupKind {
        match self {
            Self::Classic(_) => GroupKind::Classic,
            Self::Consumer(_) => GroupKind::Consumer,
            Self::Share(_) => GroupKind::Share,
        }
    }

    pub fn protocol_type(&self) -> Arc<str> {
        match self {
            Self::Classic(group) => group.protocol_type().clone(),
            Self::Consumer(_) => CONSUMER.into(),
            Self::Share(_) => SHARE.into(),
        }
    }

    pub fn is_detached(&self) -> bool {
        matches!(self, Self::Classic(group) if group.is_detached())
    }

    pub fn is_of_consumers(&self) -> bool {
        &*self.protocol_type() == CONSUMER
    }

    /// For the request of a classic member.
    pub fn classic(&mut self) -> Outcome<&mut Group> {
        match self {
            Self::Classic(group) => Ok(group),
            _ => Err(GroupError::UnknownMember),
        }
    }

    pub fn share(&mut self) -> Outcome<&mut ShareGroup> {
        match self {
            Self::Share(group) => Ok(group),
            _ => Err(GroupError::NotShare),
        }
    }

    /// For a request that may bring the first member of a classic group.
    pub fn become_classic(&mut self, now: Moment) -> Outcome<&mut Group> {
        match self {
            Self::Classic(_) => {}
            Self::Share(_) => return Err(GroupError::InconsistentProtocol),
            Self::Consumer(old) if old.size() > 0 => return Err(GroupError::InconsistentProtocol),
            Self::Consumer(old) if !old.is_vacant() => return Err(GroupError::Loading),
            Self::Consumer(old) => {
                let record = GroupRecord {
                    generation: old.generation().0,
                    protocol_type: CONSUMER.to_owned(),
                    protocol: String::new(),
                    emptied: old.emptied(),
                    members: Vec::new(),
                };
                *self = Self::Classic(Group::restore(record, now));
            }
        }
        self.classic()
    }

    /// The answer may be given once `stored` has been.
    pub fn consumer_heartbeat(
        &mut self,
        beat: Heartbeat,
        stored: Reply<()>,
        scene: Scene,
        context: &mut Context,
    ) -> Outcome<Standing> {
        let hear = |group: &mut ConsumerGroup, beat, context| {
            let standing = group.heartbeat(beat, scene, context)?;
            group.await_stored(&standing.member_id, stored);
            Ok(standing)
        };
        match self {
            Self::Consumer(group) => hear(group, beat, context),
            Self::Share(_) => Err(GroupError::IsShare),
            Self::Classic(_) if beat.intent != Intent::Join => Err(GroupError::UnknownMember),
            Self::Classic(old) if old.size() > 0 => Err(GroupError::OtherProtocol),
            Self::Classic(old) if !old.is_saved() => Err(GroupError::Loading),
            Self::Classic(_) => {
                let mut group = Box::<ConsumerGroup>::default();
                let standing = hear(&mut group, beat, context)?;
                *self = Self::Consumer(group);
                Ok(standing)
            }
        }
    }

    /// LeaveGroup, which operators send to either kind of group.
    pub fn leave(
        &mut self,
        who: &Identity,
        reason: Option<&str>,
        scene: Scene,
        context: &mut Context,
    ) -> Outcome<()> {
        match self {
            Self::Classic(group) => group.leave(who, reason, context),
            Self::Consumer(group) => group.dismiss(who, scene, context),
            Self::Share(_) => Err(GroupError::UnknownMember),
        }
    }

    pub fn tick(&mut self, scene: Scene, context: &mut Context) {
        match self {
            Self::Classic(group) => group.tick(context),
            Self::Consumer(group) => group.tick(scene, context),
            Self::Share(group) => group.tick(context),
        }
    }

    /// What must be stored. The next changes come after [`Self::stored`].
    pub fn take_changes(&mut self) -> Option<Vec<Change>> {
        match self {
            Self::Classic(group) => Some(vec![Change::Membership(Some(group.take_record()?))]),
            Self::Consumer(group) => group.take_changes(),
            Self::Share(group) => group.take_changes(),
        }
    }

    pub fn stored(&mut self, outcome: Outcome<()>, context: &mut Context) {
        match self {
            Self::Classic(group) => group.stored(outcome, context),
            Self::Consumer(group) => group.stored(outcome, context.now),
            Self::Share(group) => group.stored(outcome, context.now),
        }
    }

    /// For a stored record of a consumer group, whose members can precede its epoch after compaction.
    pub fn replay_consumer(&mut self, replay: impl FnOnce(&mut ConsumerGroup)) {
        if !matches!(self, Self::Consumer(_)) {
            *self = Self::Consumer(Box::default());
        }
        if let Self::Consumer(group) = self {
            replay(group);
        }
    }

    pub fn resume(&mut self, scene: Scene, now: Moment) {
        match self {
            Self::Classic(group) => group.renew_sessions(now),
            Self::Consumer(group) => group.resume(scene.timing, now),
            Self::Share(group) => group.resume(scene.timing, now),
        }
    }

    /// Forgets that the group had members, unless it has had more since `generation`.
    pub fn erase(&mut self, generation: Generation) {
        match self {
            Self::Classic(group) => group.erase(generation),
            Self::Consumer(group) if group.is_vacant() && group.generation() == generation => {
                *self = Self::default();
            }
            Self::Share(group) if group.is_vacant() && group.generation() == generation => {
                *self = Self::default();
            }
            Self::Consumer(_) | Self::Share(_) => {}
        }
    }

    pub fn admit_commit(
        &mut self,
        caller: Option<&Caller>,
        sources: impl Iterator<Item = Source>,
        now: Moment,
    ) -> Outcome<()> {
        match self {
            Self::Classic(group) => group.admit_commit(caller, now),
            Self::Consumer(group) => group.admit_commit(caller, sources),
            Self::Share(_) => Err(GroupError::IsShare),
        }
    }

    /// `None` if that cannot be told.
    pub fn subscriptions(&self) -> Option<Subscribed<'_>> {
        let (names, ids) = match self {
            Self::Classic(group) => (group.subscriptions()?, HashSet::new()),
            Self::Consumer(group) => group.subscriptions(),
            Self::Share(group) => group.subscriptions(),
        };
        Some(Subscribed(names, ids))
    }

    pub fn describe(&self, metadata: &Metadata) -> GroupDescription {
        let group = match self {
            Self::Classic(group) => return group.describe(),
            Self::Consumer(group) => group.describe(),
            Self::Share(group) => group.describe(),
        };
        let by_name = |share: Share| {
            let name = |topic| Some(metadata.topic_by_id(topic)?.name().to_owned());
            share.into_iter().filter_map(|(topic, all)| Some((name(topic)?, all))).collect()
        };
        let members = group.members.into_iter().map(|member| MemberDescription {
            id: member.identity.member_id,
            instance_id: member.identity.instance_id,
            client_id: member.client.id,
            host: member.client.host,
            partitions: Some(by_name(member.assignment)),
            ..MemberDescription::default()
        });
        let assignor =
            if self.kind() == GroupKind::Share { ASSIGNOR } else { group.assignor.name() };
        GroupDescription {
            kind: self.kind(),
            state: group.state,
            generation: group.epoch,
            protocol_type: self.protocol_type(),
            protocol: (self.size() > 0).then(|| assignor.to_owned()),
            members: members.collect(),
        }
    }
}
