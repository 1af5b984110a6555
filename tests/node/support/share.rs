//! A member of a share group, and the versions of its requests that `kafka-protocol` lacks.

use std::io::Write;
use std::net::SocketAddr;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Request, StrBytes};
use uuid::Uuid;

use super::requests::{only, text};
use super::wire::{frame, request_header};
use super::{Client, StoredBatch, Topic, assert_code, wait_for};

pub const ACCEPT: i8 = 1;
pub const RELEASE: i8 = 2;
pub const REJECT: i8 = 3;
pub const RENEW: i8 = 4;
pub const GROUP_RESOURCE: i8 = 32;

/// A first offset, a last one, and their types.
pub type Acknowledgement<'a> = (i64, i64, &'a [i8]);
/// A first offset, a last one, and how often they have been delivered.
pub type Lease = (i64, i64, i16);

fn skip_string(bytes: &mut &[u8]) {
    let length = take_length(bytes);
    bytes.advance(length);
}

fn take_length(bytes: &mut &[u8]) -> usize {
    ringmq_record::varint::take_u32(bytes).unwrap().saturating_sub(1) as usize
}

/// Takes the numbers that the version after the crate's last has added out of a response.
fn take_added(api: ApiKey, body: &[u8]) -> (Vec<u8>, Vec<i64>) {
    let (mut rest, mut places) = (&body[4..], Vec::new());
    match api {
        ApiKey::ShareAcknowledge => {
            rest.advance(2);
            skip_string(&mut rest);
            places.push((body.len() - rest.len(), 4));
        }
        ApiKey::DescribeShareGroupOffsets => {
            for _group in 0..take_length(&mut rest) {
                skip_string(&mut rest);
                for _topic in 0..take_length(&mut rest) {
                    skip_string(&mut rest);
                    rest.advance(16);
                    for _partition in 0..take_length(&mut rest) {
                        rest.advance(4 + 8 + 4);
                        places.push((body.len() - rest.len(), 8));
                        rest.advance(8 + 2);
                        skip_string(&mut rest);
                        rest.advance(1);
                    }
                    rest.advance(1);
                }
                rest.advance(2);
                skip_string(&mut rest);
                rest.advance(1);
            }
        }
        _ => {}
    }
    let numbers = places.iter().map(|&(at, width)| (&body[at..]).get_int(width)).collect();
    let mut known = body.to_vec();
    places.iter().rev().for_each(|&(at, width)| drop(known.drain(at..at + width)));
    (known, numbers)
}

impl Client {
    /// Asks in the version after the crate's last. Also gives the numbers that its response adds.
    pub fn try_call_newer<R: Request>(
        &mut self,
        request: &R,
        renews: bool,
    ) -> Option<(R::Response, Vec<i64>)> {
        let (api, known, mut body) = (R::KEY.try_into().unwrap(), R::VERSIONS.max, Vec::new());
        request.encode(&mut body, known).unwrap();
        let added = match api {
            ApiKey::ShareFetch => Some((24, vec![1, renews.into()])),
            ApiKey::ShareAcknowledge => Some((4, vec![renews.into()])),
            _ => None,
        };
        if let Some((distance, fields)) = added {
            let mut rest = &body[..];
            (0..2).for_each(|_| skip_string(&mut rest));
            let at = body.len() - rest.len() + distance;
            body.splice(at..at, fields);
        }
        let whole = [request_header(R::KEY, known + 1, 0, 2), body].concat();
        self.stream.write_all(&frame(&whole)).ok()?;
        let (body, numbers) = take_added(api, &self.receive_frame()?[5..]);
        let mut body = Bytes::from(body);
        let response = R::Response::decode(&mut body, known).unwrap();
        assert!(body.is_empty(), "bytes follow the response to {api:?}");
        Some((response, numbers))
    }

    pub fn set_for_group(&mut self, group: &GroupId, key: &str, value: &str) -> i16 {
        let config = AlterableConfig::default().with_name(text(key)).with_value(Some(text(value)));
        let resource = AlterConfigsResource::default().with_resource_type(GROUP_RESOURCE);
        let resource = resource.with_resource_name(group.0.clone()).with_configs(vec![config]);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        only(self.call(1, &request).responses).error_code
    }

    /// A new group that begins at the start of its partitions, with these settings too.
    pub fn new_share_group(&mut self, settings: &[(&str, &str)]) -> GroupId {
        let group = self.new_group();
        for (key, value) in [("share.auto.offset.reset", "earliest")].iter().chain(settings) {
            assert_code!(self.set_for_group(&group, key, value), None, "{key}");
        }
        group
    }

    /// The start offset and the lag of each partition that the group has.
    pub fn share_offsets(&mut self, group: &GroupId) -> Vec<(i64, i64)> {
        let asked = DescribeShareGroupOffsetsRequestGroup::default().with_topics(None);
        let request = DescribeShareGroupOffsetsRequest::default()
            .with_groups(vec![asked.with_group_id(group.clone())]);
        let (response, lags) = self.try_call_newer(&request, false).unwrap();
        assert_eq!(self.call(0, &request).groups.len(), 1);
        let group = only(response.groups);
        assert_code!(group.error_code, None);
        let partitions = group.topics.iter().flat_map(|topic| &topic.partitions);
        partitions.map(|partition| partition.start_offset).zip(lags).collect()
    }
}

/// It reads partition 0 of one topic.
pub struct Sharer {
    pub coordinator: Client,
    pub leader: Client,
    pub group: GroupId,
    pub id: StrBytes,
    pub topic: (TopicName, Uuid),
    pub member_epoch: i32,
    /// Of its next request to the leader.
    pub session_epoch: i32,
    pub version: i16,
    /// How many partitions it was last told that it has.
    pub assigned: usize,
}

impl Sharer {
    pub fn new(broker: SocketAddr, group: &GroupId, topic: &Topic) -> Self {
        Self {
            coordinator: Client::connect(broker),
            leader: Client::connect(broker),
            group: group.clone(),
            id: Topic::unique().name.0,
            topic: (topic.name.clone(), topic.id),
            member_epoch: 0,
            session_epoch: 0,
            version: 2,
            assigned: 0,
        }
    }

    pub fn joined(mut self) -> Self {
        wait_for("an assignment", || (self.beat() == 0 && self.assigned > 0).then_some(()));
        self
    }

    pub fn beat(&mut self) -> i16 {
        let request = ShareGroupHeartbeatRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_member_epoch(self.member_epoch)
            .with_subscribed_topic_names(
                (self.member_epoch == 0).then(|| vec![self.topic.0.clone()]),
            );
        let response = self.coordinator.call(1, &request);
        if response.error_code == 0 {
            self.member_epoch = response.member_epoch;
        }
        if let Some(assignment) = response.assignment {
            self.assigned = assignment.topic_partitions.iter().map(|it| it.partitions.len()).sum();
        }
        response.error_code
    }

    #[track_caller]
    pub fn leave(&mut self) {
        self.member_epoch = -1;
        assert_code!(self.beat(), None);
    }

    /// As after a restart or a failover.
    pub fn reconnect(&mut self, coordinator: SocketAddr, leader: SocketAddr) {
        (self.coordinator, self.leader) = (Client::connect(coordinator), Client::connect(leader));
        self.session_epoch = 0;
    }

    fn call<R: Request>(&mut self, request: &R, renews: bool) -> (R::Response, Vec<i64>) {
        match self.version {
            1 => (self.leader.call(1, request), Vec::new()),
            _ => self.leader.try_call_newer(request, renews).expect("the broker hung up"),
        }
    }

    pub fn fetch_request(&self, most: i32, acknowledged: &[Acknowledgement]) -> ShareFetchRequest {
        use share_fetch_request::{AcknowledgementBatch, FetchPartition, FetchTopic};
        let batch = |&(first, last, types): &Acknowledgement| {
            let batch = AcknowledgementBatch::default().with_acknowledge_types(types.to_vec());
            batch.with_first_offset(first).with_last_offset(last)
        };
        let partition = FetchPartition::default()
            .with_acknowledgement_batches(acknowledged.iter().map(batch).collect());
        let topic =
            FetchTopic::default().with_topic_id(self.topic.1).with_partitions(vec![partition]);
        let is_named = self.session_epoch == 0 || !acknowledged.is_empty();
        ShareFetchRequest::default()
            .with_group_id(Some(self.group.clone()))
            .with_member_id(Some(self.id.clone()))
            .with_share_session_epoch(self.session_epoch)
            .with_max_wait_ms(50)
            .with_max_records(most)
            .with_batch_size(most)
            .with_topics(Vec::from_iter(is_named.then_some(topic)))
    }

    pub fn send(&mut self, request: &ShareFetchRequest) -> ShareFetchResponse {
        let (response, _) = self.call(request, false);
        self.session_epoch += i32::from(response.error_code == 0);
        response
    }

    /// One fetch, which waits only briefly.
    #[track_caller]
    pub fn fetch(&mut self, most: i32, acknowledged: &[Acknowledgement]) -> Vec<Lease> {
        leases_in(self.send(&self.fetch_request(most, acknowledged)))
    }

    /// Fetches until it is given something.
    pub fn take(&mut self, most: i32) -> Vec<Lease> {
        wait_for("records", || Some(self.fetch(most, &[])).filter(|leases| !leases.is_empty()))
    }

    /// Gives the request's error, or else the partition's.
    pub fn acknowledge(&mut self, acknowledged: &[Acknowledgement]) -> i16 {
        use share_acknowledge_request::{
            AcknowledgePartition, AcknowledgeTopic, AcknowledgementBatch,
        };
        let batch = |&(first, last, types): &Acknowledgement| {
            let batch = AcknowledgementBatch::default().with_acknowledge_types(types.to_vec());
            batch.with_first_offset(first).with_last_offset(last)
        };
        let partition = AcknowledgePartition::default()
            .with_acknowledgement_batches(acknowledged.iter().map(batch).collect());
        let topic = AcknowledgeTopic::default().with_topic_id(self.topic.1);
        let topic = topic.with_partitions(vec![partition]);
        let request = ShareAcknowledgeRequest::default()
            .with_group_id(Some(self.group.clone()))
            .with_member_id(Some(self.id.clone()))
            .with_share_session_epoch(self.session_epoch)
            .with_topics(Vec::from_iter((!acknowledged.is_empty()).then_some(topic)));
        let renews = acknowledged.iter().any(|(.., types)| types.contains(&RENEW));
        let (response, lock_millis) = self.call(&request, renews);
        if response.error_code != 0 {
            return response.error_code;
        }
        assert!(!renews || lock_millis[0] > 0, "a renewal is told how long it lasts");
        self.session_epoch += 1;
        response.responses.first().map_or(0, |topic| topic.partitions[0].error_code)
    }

    #[track_caller]
    pub fn close(&mut self, acknowledged: &[Acknowledgement]) {
        self.session_epoch = -1;
        assert_code!(self.acknowledge(acknowledged), None);
    }
}

/// Checks that there is no error, and that each leased offset has its record in the response.
#[track_caller]
pub fn leases_in(response: ShareFetchResponse) -> Vec<Lease> {
    assert_code!(response.error_code, None);
    let mut leases = Vec::new();
    for partition in response.responses.into_iter().flat_map(|topic| topic.partitions) {
        assert_code!(partition.error_code, None, "{:?}", partition.error_message);
        assert_code!(partition.acknowledge_error_code, None);
        let data = fetch_response::PartitionData::default().with_records(partition.records);
        let batches = StoredBatch::all_with_gaps_in(&data);
        for lease in partition.acquired_records {
            for offset in lease.first_offset..=lease.last_offset {
                assert_eq!(batches.iter().filter(|it| it.offsets.contains(&offset)).count(), 1);
            }
            leases.push((lease.first_offset, lease.last_offset, lease.delivery_count));
        }
    }
    leases
}
