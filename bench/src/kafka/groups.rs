//! Joining, listing and deleting consumer groups.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::{Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, DeleteGroupsRequest,
    FindCoordinatorRequest, GroupId, HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest,
    ListGroupsRequest, OffsetCommitRequest, SyncGroupRequest, TopicName,
};
use kafka_protocol::protocol::{Encodable, StrBytes};
use ringmq_record::Offset;

use super::client::{Client, PATIENCE};
use super::cluster::{Cluster, Topic, address_of, host_and_port, is_ready, topic_name};
use super::wire::check;
use crate::interrupt;

const SESSION_MS: i32 = 45_000;
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// A group's only member.
pub struct Member {
    coordinator: String,
    topic: TopicName,
    identity: SyncGroupRequest,
}

impl Cluster {
    /// Joins the group, commits an offset for every partition of the topic, and leaves.
    pub fn visit_group(&mut self, name: &str, topic: &Topic) -> Result<()> {
        let member = self.join(name, topic)?;
        self.commit(&member, &vec![Offset(0); topic.partitions])?;
        self.leave(&member)
    }

    pub fn join(&mut self, name: &str, topic: &Topic) -> Result<Member> {
        let mut join = join_request(name, topic)?;
        let (address, joined) = until_ready(|| {
            let address = self.coordinator(name)?;
            let mut joined = self.client(&address)?.call(&join, 4..=9)?;
            if joined.error_code == ResponseError::MemberIdRequired.code() {
                join.member_id = joined.member_id;
                joined = self.client(&address)?.call(&join, 4..=9)?;
            }
            Ok((joined.error_code, (address, joined)))
        })?;
        let identity = SyncGroupRequest::default()
            .with_group_id(group_id(name))
            .with_generation_id(joined.generation_id)
            .with_assignments(vec![sole_assignment(&joined.member_id, topic)?])
            .with_member_id(joined.member_id);
        check(self.client(&address)?.call(&identity, 0..=4)?.error_code).context("syncing")?;
        Ok(Member { coordinator: address, topic: topic_name(&topic.name), identity })
    }

    pub fn heartbeat(&mut self, member: &Member) -> Result<()> {
        let request = HeartbeatRequest::default()
            .with_group_id(member.identity.group_id.clone())
            .with_generation_id(member.identity.generation_id)
            .with_member_id(member.identity.member_id.clone());
        let response = self.client(&member.coordinator)?.call(&request, 0..=4)?;
        check(response.error_code).context("sending a heartbeat")
    }

    /// `offsets` is by partition index.
    pub fn commit(&mut self, member: &Member, offsets: &[Offset]) -> Result<()> {
        let partitions = (0..).zip(offsets).map(|(index, offset)| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(index)
                .with_committed_offset(offset.0)
        });
        let topic = OffsetCommitRequestTopic::default()
            .with_name(member.topic.clone())
            .with_partitions(partitions.collect());
        let request = OffsetCommitRequest::default()
            .with_group_id(member.identity.group_id.clone())
            .with_generation_id_or_member_epoch(member.identity.generation_id)
            .with_member_id(member.identity.member_id.clone())
            .with_topics(vec![topic]);
        let response = self.client(&member.coordinator)?.call(&request, 2..=8)?;
        let mut results = response.topics.iter().flat_map(|topic| &topic.partitions);
        results.try_for_each(|result| check(result.error_code)).context("committing")
    }

    pub fn leave(&mut self, member: &Member) -> Result<()> {
        let request = LeaveGroupRequest::default()
            .with_group_id(member.identity.group_id.clone())
            .with_member_id(member.identity.member_id.clone());
        check(self.client(&member.coordinator)?.call(&request, 0..=2)?.error_code)
            .context("leaving")
    }

    /// The groups without members whose names start with `prefix`.
    pub fn count_empty_groups(&mut self, prefix: &str) -> Result<usize> {
        let mut count = 0;
        for address in self.brokers()? {
            count += list(self.client(&address)?, prefix, &["Empty"])?.len();
        }
        Ok(count)
    }

    pub fn delete_groups(&mut self, prefix: &str) -> Result<()> {
        for address in self.brokers()? {
            let client = self.client(&address)?;
            for names in list(client, prefix, &[])?.chunks(500) {
                let request = DeleteGroupsRequest::default().with_groups_names(names.to_vec());
                let results = client.call(&request, 0..=2)?.results;
                results.iter().try_for_each(|result| check(result.error_code))?;
            }
        }
        Ok(())
    }

    fn brokers(&mut self) -> Result<Vec<String>> {
        let metadata = self.metadata(None)?;
        Ok(metadata.brokers.iter().filter_map(|one| address_of(&metadata, one.node_id)).collect())
    }

    fn coordinator(&mut self, name: &str) -> Result<String> {
        let request = FindCoordinatorRequest::default().with_key(group_id(name).0);
        until_ready(|| {
            let found = self.client(&self.bootstrap.clone())?.call(&request, 0..=3)?;
            Ok((found.error_code, host_and_port(&found.host, found.port)))
        })
    }
}

/// Asks again while the error code says that a coordinator is still being made or loaded.
pub(super) fn until_ready<T>(mut ask: impl FnMut() -> Result<(i16, T)>) -> Result<T> {
    let began = Instant::now();
    loop {
        interrupt::check()?;
        let (code, answer) = ask()?;
        if is_ready(code)? {
            return Ok(answer);
        }
        ensure!(began.elapsed() < PATIENCE, "no coordinator is ready after {PATIENCE:?}");
        std::thread::sleep(RETRY_PAUSE);
    }
}

fn join_request(name: &str, topic: &Topic) -> Result<JoinGroupRequest> {
    let subscription =
        ConsumerProtocolSubscription::default().with_topics(vec![topic_name(&topic.name).0]);
    let protocol = JoinGroupRequestProtocol::default()
        .with_name(StrBytes::from_static_str("range"))
        .with_metadata(versioned(&subscription)?);
    Ok(JoinGroupRequest::default()
        .with_group_id(group_id(name))
        .with_session_timeout_ms(SESSION_MS)
        .with_rebalance_timeout_ms(SESSION_MS)
        .with_protocol_type(StrBytes::from_static_str("consumer"))
        .with_protocols(vec![protocol]))
}

fn sole_assignment(member: &StrBytes, topic: &Topic) -> Result<SyncGroupRequestAssignment> {
    let all = TopicPartition::default()
        .with_topic(topic_name(&topic.name))
        .with_partitions((0..topic.partitions.try_into()?).collect());
    let assignment = ConsumerProtocolAssignment::default().with_assigned_partitions(vec![all]);
    Ok(SyncGroupRequestAssignment::default()
        .with_member_id(member.clone())
        .with_assignment(versioned(&assignment)?))
}

/// A message of the consumers' own protocol, which the broker passes on as bytes.
fn versioned(message: &impl Encodable) -> Result<Bytes> {
    const VERSION: i16 = 0;
    let mut bytes = BytesMut::from(&VERSION.to_be_bytes()[..]);
    message.encode(&mut bytes, VERSION)?;
    Ok(bytes.freeze())
}

/// Without `states`, groups in any state.
fn list(client: &mut Client, prefix: &str, states: &[&'static str]) -> Result<Vec<GroupId>> {
    let states = states.iter().copied().map(StrBytes::from_static_str).collect();
    let response = client.call(&ListGroupsRequest::default().with_states_filter(states), 4..=4)?;
    check(response.error_code).context("listing groups")?;
    let names = response.groups.into_iter().map(|group| group.group_id);
    Ok(names.filter(|name| name.starts_with(prefix)).collect())
}

fn group_id(name: &str) -> GroupId {
    GroupId(StrBytes::from_string(name.to_owned()))
}
