//! The calls that a share group's coordinator answers.

use std::future::ready;
use std::time::Duration;

use ringmq_io::sync::promise;
use rkyv::{Archive, Deserialize, Serialize};

use super::consumer::{ConsumerGroupDescription, Heartbeat, Intent, Scene, Standing};
use super::machine::Context;
use super::membership::Membership;
use super::share::ShareGroup;
use super::table::{Entry, World};
use super::{GroupError, Outcome, check_id};
use crate::broker::Broker;
use crate::broker::queues::Rules;
use crate::cluster::TopicId;

/// What the leader of a partition needs to know to serve a member.
#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub struct ShareTerms {
    /// Those that it may take records of.
    pub topics: Vec<TopicId>,
    pub rules: Rules,
    pub lock_duration: Duration,
    /// When to ask again.
    pub lifetime: Duration,
}

impl Broker {
    /// Answers once the group is durable as `change` left it.
    async fn change_share_group<T: Send + 'static>(
        &self,
        group: &str,
        may_found: bool,
        change: impl FnOnce(&mut ShareGroup, Scene, &mut Context) -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        check_id(group)?;
        if may_found {
            self.create_offsets_topic().await?;
        }
        self.at_group(group, move |table, group, partition, world| {
            let is_new = table.shown(group).is_err();
            if is_new && !may_found {
                return Err(GroupError::UnknownGroup);
            }
            let id = table.find_or_add(group, partition)?;
            let Entry { overrides, writes, .. } = *table.entry(&id);
            if is_new && writes > 0 {
                // They may be the first offsets of another kind of group.
                return Err(GroupError::Loading);
            }
            let scene = Scene { catalog: &world, timing: overrides.share_timing(world.settings) };
            let (reply, stored) = promise();
            let output = table.step(&id, world, |machine, context| {
                let mut new = Box::<ShareGroup>::default();
                let group = if is_new { &mut *new } else { machine.share()? };
                let output = change(group, scene, context)?;
                group.await_stored(reply);
                if is_new {
                    *machine = Membership::Share(new);
                }
                Ok(output)
            })?;
            Ok(async { stored.await.unwrap_or(Err(GroupError::NotCoordinator)).map(|()| output) })
        })
        .await
    }

    async fn read_share_group<T: Send + 'static>(
        &self,
        group: &str,
        read: impl FnOnce(&ShareGroup, &Entry, World) -> T + Send + 'static,
    ) -> Outcome<T> {
        check_id(group)?;
        self.at_group(group, |table, group, _, world| {
            let entry = table.shown(group)?;
            match &entry.machine {
                Membership::Share(group) => Ok(ready(Ok(read(group, entry, world)))),
                _ => Err(GroupError::NotShare),
            }
        })
        .await
    }

    pub async fn share_heartbeat(&self, group: &str, beat: Heartbeat) -> Outcome<Standing> {
        self.change_share_group(group, beat.intent == Intent::Join, |group, scene, context| {
            group.heartbeat(beat, scene, context)
        })
        .await
    }

    pub async fn describe_share_group(&self, group: &str) -> Outcome<ConsumerGroupDescription> {
        self.read_share_group(group, |group, _, _| group.describe()).await
    }

    /// Those that the group has progress in, or may have.
    pub async fn shared_topics(&self, group: &str) -> Outcome<Vec<TopicId>> {
        self.read_share_group(group, |group, _, _| group.topics().iter().copied().collect()).await
    }

    /// The group must have no members. Adding topics founds it, if need be.
    pub async fn edit_shared_topics(
        &self,
        group: &str,
        added: Vec<TopicId>,
        removed: Vec<TopicId>,
    ) -> Outcome<()> {
        self.change_share_group(group, !added.is_empty(), move |group, _, context| {
            group.edit_topics(&added, &removed, context)
        })
        .await
    }

    /// `None` for one that is not a member.
    pub(in crate::broker) async fn share_terms(
        &self,
        group: &str,
        member: String,
    ) -> Outcome<Option<ShareTerms>> {
        let terms = self.read_share_group(group, move |group, Entry { overrides, .. }, world| {
            Some(ShareTerms {
                topics: group.topics_of(&member)?,
                rules: overrides.share_rules(world.settings, world.wall),
                lock_duration: overrides.lock_duration(world.settings),
                lifetime: overrides.share_timing(world.settings).heartbeat_interval,
            })
        });
        match terms.await {
            Err(GroupError::UnknownGroup | GroupError::NotShare) => Ok(None),
            terms => terms,
        }
    }
}
