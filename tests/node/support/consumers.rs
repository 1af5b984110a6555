//! A member of a group under the consumer protocol.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::*;
use uuid::Uuid;

use super::groups::{commit_codes, commit_request};
use super::requests::only;
use super::{Client, Topic, assert_code, wait_for};

pub type Partitions = BTreeSet<(Uuid, i32)>;

impl Topic {
    pub fn partitions(&self, count: i32) -> Partitions {
        (0..count).map(|partition| (self.id, partition)).collect()
    }
}

impl Client {
    pub fn describe_consumers(&mut self, version: i16, group: &GroupId) -> DescribedGroup {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group.clone()]);
        only(self.call(version, &request).groups)
    }
}

pub struct Consumer {
    pub client: Client,
    pub version: i16,
    /// Its first heartbeat, which holds its ids.
    pub join: ConsumerGroupHeartbeatRequest,
    pub epoch: i32,
    /// It obeys an assignment at once, and says so in its next heartbeat.
    pub owned: Partitions,
    /// All that it has had to give up.
    pub revoked: Partitions,
}

impl Consumer {
    pub fn new(broker: SocketAddr, group: &GroupId, topics: &[&Topic]) -> Self {
        let join = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group.clone())
            .with_member_id(Topic::unique().name.0)
            .with_rebalance_timeout_ms(120_000)
            .with_subscribed_topic_names(Some(topics.iter().map(|it| it.name.clone()).collect()))
            .with_topic_partitions(Some(Vec::new()));
        let (client, (owned, revoked)) = (Client::connect(broker), Default::default());
        Self { client, version: 1, join, epoch: 0, owned, revoked }
    }

    pub fn request(&self) -> ConsumerGroupHeartbeatRequest {
        if self.epoch == 0 {
            return self.join.clone();
        }
        let owned = self.owned.iter().map(|&(topic, partition)| {
            TopicPartitions::default().with_topic_id(topic).with_partitions(vec![partition])
        });
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.join.group_id.clone())
            .with_member_id(self.join.member_id.clone())
            .with_instance_id(self.join.instance_id.clone())
            .with_member_epoch(self.epoch)
            .with_topic_partitions(Some(owned.collect()))
    }

    /// Sends its next heartbeat with a change, and gives the error.
    pub fn beat_with(&mut self, change: impl FnOnce(&mut ConsumerGroupHeartbeatRequest)) -> i16 {
        let mut request = self.request();
        change(&mut request);
        let response = self.client.call(self.version, &request);
        if response.error_code == 0 {
            self.epoch = response.member_epoch;
            self.join.member_id = response.member_id.unwrap();
        }
        if let Some(assignment) = response.assignment {
            let topics = assignment.topic_partitions.iter();
            let owned = topics.flat_map(|it| it.partitions.iter().map(|one| (it.topic_id, *one)));
            let before = std::mem::replace(&mut self.owned, owned.collect());
            self.revoked.extend(before.difference(&self.owned));
        }
        response.error_code
    }

    #[track_caller]
    pub fn beat(&mut self) {
        assert_code!(self.beat_with(|_| ()), None);
    }

    /// Sends heartbeats until it owns exactly `partitions`.
    #[track_caller]
    pub fn await_owning(&mut self, partitions: &Partitions) {
        wait_for("the member's partitions", || {
            self.beat();
            (self.owned == *partitions).then_some(())
        });
    }

    #[track_caller]
    pub fn leave(&mut self, epoch: i32) {
        assert_code!(self.beat_with(|it| it.member_epoch = epoch), None);
        assert_eq!(self.epoch, epoch);
    }

    pub fn commit(&mut self, epoch: i32, topic: &Topic, partition: i32, offset: i64) -> i16 {
        let request = commit_request(&self.join.group_id, topic, &[(partition, offset)])
            .with_generation_id_or_member_epoch(epoch)
            .with_member_id(self.join.member_id.clone());
        only(commit_codes(self.client.call(9, &request)))
    }
}

/// Has all send heartbeats until their group is stable and they own `total` partitions. At no time
/// may two own the same one.
#[track_caller]
pub fn settle(members: &mut [Consumer], total: usize) {
    wait_for("a stable group", || {
        let mut owned = 0;
        for index in 0..members.len() {
            members[index].beat();
            let all: Vec<_> = members.iter().flat_map(|member| &member.owned).collect();
            owned = all.len();
            assert_eq!(BTreeSet::from_iter(all).len(), owned, "a partition has two owners");
        }
        let Consumer { client, join, .. } = &mut members[0];
        let is_stable = *client.describe_consumers(1, &join.group_id).group_state == *"Stable";
        (is_stable && owned == total).then_some(())
    });
}
