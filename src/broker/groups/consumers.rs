//! The calls of the consumer protocol, and the node as its state machine sees it.

use std::future::ready;
use std::net::Ipv4Addr;

use ringmq_io::sync::promise;

use super::consumer::{
    Catalog, Client, ConsumerGroupDescription, Heartbeat, Intent, Listing, Revision, Standing,
};
use super::membership::Membership;
use super::table::World;
use super::{GroupError, Outcome, check_id};
use crate::broker::Broker;
use crate::broker::access::{Caller, Operation, Origin, Protocol, Resource};
use crate::cluster::{Edition, Topic, TopicId};

fn listing(topic: &Topic) -> Listing {
    (topic.id(), topic.partition_count() as i32)
}

impl Catalog for World<'_> {
    fn edition(&self) -> Edition {
        self.metadata.edition()
    }

    fn revision(&self) -> Revision {
        (self.metadata.layout(), self.metadata.security().edition())
    }

    fn find(&self, name: &str) -> Option<Listing> {
        self.metadata.topic(name).map(listing)
    }

    fn has(&self, topic: TopicId) -> bool {
        self.metadata.topic_by_id(topic).is_some()
    }

    fn search(&self, client: &Client, is_wanted: &dyn Fn(&str) -> bool) -> Vec<Listing> {
        let address = client.host.parse().unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        let origin = Origin::new(address, Protocol::Kafka);
        let caller = match &client.user {
            Some(user) => Caller::certified(user, origin, self.settings),
            None => Caller::anonymous(origin, self.settings),
        };
        let security = self.metadata.security();
        let is_visible = |name| caller.may(security, Operation::Describe, Resource::Topic(name));
        let topics = self.metadata.topics();
        topics.filter(|it| is_wanted(it.name()) && is_visible(it.name())).map(listing).collect()
    }
}

impl Broker {
    /// Answers once what it tells the member is durable.
    pub async fn consumer_heartbeat(&self, group: &str, beat: Heartbeat) -> Outcome<Standing> {
        check_id(group)?;
        if beat.intent == Intent::Join {
            self.create_offsets_topic().await?;
            if self.has_detached_members(group).await? {
                return Err(GroupError::OtherProtocol);
            }
        }
        self.at_group(group, move |table, group, partition, world| {
            let id = match beat.intent {
                Intent::Join => table.find_or_add(group, partition)?,
                _ => table.find(group).ok_or(GroupError::UnknownGroup)?,
            };
            let (scene, (reply, stored)) = (table.scene(&id, &world), promise());
            let standing = table.step(&id, world, |machine, context| {
                machine.consumer_heartbeat(beat, reply, scene, context)
            })?;
            Ok(async { stored.await.unwrap_or(Err(GroupError::NotCoordinator)).map(|()| standing) })
        })
        .await
    }

    pub async fn describe_consumer_group(&self, group: &str) -> Outcome<ConsumerGroupDescription> {
        check_id(group)?;
        self.at_group(group, |table, group, _, _| match &table.shown(group)?.machine {
            Membership::Consumer(group) => Ok(ready(Ok(group.describe()))),
            Membership::Classic(_) => Err(GroupError::OtherProtocol),
            Membership::Share(_) => Err(GroupError::IsShare),
        })
        .await
    }
}
