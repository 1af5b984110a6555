//! Requests about groups, and a member that makes them.

use std::net::SocketAddr;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::*;
use kafka_protocol::messages::offset_delete_request::*;
use kafka_protocol::messages::offset_fetch_request::*;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::requests::{only, text};
use super::wire::Pending;
use super::{Client, Topic, assert_code, wait_for};

pub const JOIN: i16 = 9;
pub const SYNC: i16 = 5;
pub const COMMIT: i16 = 8;

/// An offset, its leader epoch and its metadata.
pub type Position = (i64, i32, String);

pub fn group_id(id: &str) -> GroupId {
    GroupId(text(id))
}

/// From outside the group.
pub fn commit_request(
    group: &GroupId,
    topic: &Topic,
    offsets: &[(i32, i64)],
) -> OffsetCommitRequest {
    let partitions = offsets.iter().map(|&(partition, offset)| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(partition)
            .with_committed_offset(offset)
    });
    let topic = OffsetCommitRequestTopic::default().with_name(topic.name.clone());
    OffsetCommitRequest::default()
        .with_group_id(group.clone())
        .with_topics(vec![topic.with_partitions(partitions.collect())])
}

pub fn commit_codes(response: OffsetCommitResponse) -> Vec<i16> {
    only(response.topics).partitions.iter().map(|partition| partition.error_code).collect()
}

impl Client {
    /// A new id, whose coordinator is ready: Kafka first has to create and load its offsets topic.
    pub fn new_group(&mut self) -> GroupId {
        let group = GroupId(Topic::unique().name.0);
        let find = FindCoordinatorRequest::default().with_key(group.0.clone());
        wait_for("a coordinator", || {
            let is_found = self.call(0, &find).error_code == 0;
            (is_found && self.describe_group(&group).error_code == 0).then_some(())
        });
        group
    }

    pub fn describe_group(&mut self, group: &GroupId) -> DescribedGroup {
        only(
            self.call(5, &DescribeGroupsRequest::default().with_groups(vec![group.clone()])).groups,
        )
    }

    pub fn wait_for_group(&mut self, group: &GroupId, state: &str, members: usize) {
        wait_for(&format!("a group that is {state} with {members} members"), || {
            let group = self.describe_group(group);
            (group.group_state.as_str() == state && group.members.len() == members).then_some(())
        });
    }

    pub fn delete_group(&mut self, version: i16, group: &GroupId) -> i16 {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![group.clone()]);
        only(self.call(version, &request).results).error_code
    }

    /// Commits to partition 0 from outside the group.
    pub fn commit(&mut self, group: &GroupId, topic: &Topic, offset: i64) -> i16 {
        only(commit_codes(self.call(COMMIT, &commit_request(group, topic, &[(0, offset)]))))
    }

    /// Partition 0's position, or the error from wherever this version puts it.
    pub fn position(
        &mut self,
        version: i16,
        group: &GroupId,
        topic: &Topic,
    ) -> Result<Position, i16> {
        macro_rules! read {
            ($answer:expr) => {{
                let answer = $answer;
                if answer.error_code != 0 {
                    return Err(answer.error_code);
                }
                let found = only(only(answer.topics).partitions);
                let metadata = found.metadata.unwrap().to_string();
                match found.error_code {
                    0 => Ok((found.committed_offset, found.committed_leader_epoch, metadata)),
                    code => Err(code),
                }
            }};
        }
        let (request, name) = (OffsetFetchRequest::default(), topic.name.clone());
        if version < 8 {
            let asked = OffsetFetchRequestTopic::default().with_name(name);
            let asked = Some(vec![asked.with_partition_indexes(vec![0])]);
            return read!(
                self.call(version, &request.with_group_id(group.clone()).with_topics(asked))
            );
        }
        let asked =
            OffsetFetchRequestTopics::default().with_name(name).with_partition_indexes(vec![0]);
        let asked = OffsetFetchRequestGroup::default().with_topics(Some(vec![asked]));
        let request = request.with_groups(vec![asked.with_group_id(group.clone())]);
        read!(only(self.call(version, &request).groups))
    }

    pub fn committed(&mut self, group: &GroupId, topic: &Topic) -> i64 {
        self.position(7, group, topic).unwrap().0
    }

    /// Deletes partition 0's offset, and gives the error from either level.
    pub fn delete_offset(&mut self, group: &GroupId, topic: &Topic) -> i16 {
        let topic = OffsetDeleteRequestTopic::default().with_name(topic.name.clone());
        let topics = vec![topic.with_partitions(vec![OffsetDeleteRequestPartition::default()])];
        let request = OffsetDeleteRequest::default().with_group_id(group.clone());
        let response = self.call(0, &request.with_topics(topics));
        match response.error_code {
            0 => only(only(response.topics).partitions).error_code,
            code => code,
        }
    }
}

/// A consumer with a connection of its own.
pub struct Member {
    pub client: Client,
    /// Its next join, which holds its ids.
    pub join: JoinGroupRequest,
    pub generation: i32,
    /// Whom it must assign to, if it leads.
    pub led: Vec<StrBytes>,
}

impl Member {
    pub fn new(broker: SocketAddr, group: &GroupId, topic: &Topic) -> Self {
        let name = topic.name.as_bytes();
        let subscription = [&[0, 0, 0, 0, 0, 1, 0, name.len() as u8], name, &[0xff; 4]].concat();
        let protocol = JoinGroupRequestProtocol::default().with_name(text("range"));
        let join = JoinGroupRequest::default()
            .with_group_id(group.clone())
            .with_session_timeout_ms(120_000)
            .with_rebalance_timeout_ms(120_000)
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![protocol.with_metadata(subscription.into())]);
        Self { client: Client::connect(broker), join, generation: -1, led: Vec::new() }
    }

    pub fn with_instance(mut self, instance: &str) -> Self {
        self.join.group_instance_id = Some(text(instance));
        self
    }

    /// Joins a group that has no other members, and makes it stable.
    pub fn alone(mut self) -> Self {
        self.join(JOIN);
        assert_code!(self.sync(SYNC).error_code, None);
        self
    }

    pub fn begin_join(&mut self, version: i16) -> Pending<JoinGroupRequest> {
        if version >= 4 && self.join.member_id.is_empty() && self.join.group_instance_id.is_none() {
            let offer = self.client.call(version, &self.join);
            assert_code!(offer.error_code, MemberIdRequired);
            self.join.member_id = offer.member_id;
        }
        self.client.send(version, &self.join)
    }

    #[track_caller]
    pub fn end_join(&mut self, pending: Pending<JoinGroupRequest>) -> JoinGroupResponse {
        let response = self.client.receive(pending);
        assert_code!(response.error_code, None);
        (self.join.member_id, self.generation) =
            (response.member_id.clone(), response.generation_id);
        self.led = response.members.iter().map(|member| member.member_id.clone()).collect();
        response
    }

    #[track_caller]
    pub fn join(&mut self, version: i16) -> JoinGroupResponse {
        let pending = self.begin_join(version);
        self.end_join(pending)
    }

    /// What a leader assigns to this member.
    pub fn share(&self) -> Bytes {
        self.join.member_id.clone().into_bytes()
    }

    pub fn begin_sync(&mut self, version: i16) -> Pending<SyncGroupRequest> {
        let shares = self.led.iter().map(|id| {
            let share = SyncGroupRequestAssignment::default().with_member_id(id.clone());
            share.with_assignment(id.clone().into_bytes())
        });
        let request = SyncGroupRequest::default()
            .with_group_id(self.join.group_id.clone())
            .with_generation_id(self.generation)
            .with_member_id(self.join.member_id.clone())
            .with_group_instance_id(self.join.group_instance_id.clone())
            .with_protocol_type((version >= 5).then(|| text("consumer")))
            .with_protocol_name((version >= 5).then(|| text("range")))
            .with_assignments(shares.collect());
        self.client.send(version, &request)
    }

    pub fn sync(&mut self, version: i16) -> SyncGroupResponse {
        let pending = self.begin_sync(version);
        self.client.receive(pending)
    }

    pub fn heartbeat(&mut self, version: i16) -> i16 {
        let request = HeartbeatRequest::default()
            .with_group_id(self.join.group_id.clone())
            .with_generation_id(self.generation)
            .with_member_id(self.join.member_id.clone())
            .with_group_instance_id(self.join.group_instance_id.clone());
        self.client.call(version, &request).error_code
    }

    pub fn wait_for_rebalance(&mut self) {
        let rebalancing = ResponseError::RebalanceInProgress.code();
        wait_for("a rebalance", || (self.heartbeat(4) == rebalancing).then_some(()));
    }

    pub fn leave(&mut self, version: i16) -> i16 {
        let request = LeaveGroupRequest::default().with_group_id(self.join.group_id.clone());
        let id = self.join.member_id.clone();
        if version < 3 {
            return self.client.call(version, &request.with_member_id(id)).error_code;
        }
        let leaver =
            MemberIdentity::default().with_group_instance_id(self.join.group_instance_id.clone());
        let request = request.with_members(vec![leaver.with_member_id(id)]);
        only(self.client.call(version, &request).members).error_code
    }

    pub fn commit(&mut self, topic: &Topic, offset: i64) -> i16 {
        let request = commit_request(&self.join.group_id, topic, &[(0, offset)])
            .with_generation_id_or_member_epoch(self.generation)
            .with_member_id(self.join.member_id.clone())
            .with_group_instance_id(self.join.group_instance_id.clone());
        only(commit_codes(self.client.call(COMMIT, &request)))
    }

    /// Brings `other` into the group that this member leads alone.
    pub fn welcome(&mut self, other: &mut Self) {
        let pending = other.begin_join(JOIN);
        self.wait_for_rebalance();
        self.join(JOIN);
        other.end_join(pending);
        assert_eq!(self.sync(SYNC).assignment, self.share());
        assert_eq!(other.sync(SYNC).assignment, other.share());
    }
}
