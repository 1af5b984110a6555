//! Kafka's requests, alone and on a connection, and the consumer protocol's blobs.

#[path = "../../tests/kafka_shape"]
mod shape {
    pub mod requests;
}

use std::collections::HashSet;

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, Request, StrBytes};
use ringmq::fuzzing::{read_assignment, read_subscription};
use ringmq::kafka::shape::{MAX_BYTES_PER_ELEMENT, check};
use ringmq::net::{Audience, Door};
use ringmq_record::{BatchBuilder, Codec, Timestamp};

use self::shape::requests::{Api, apis};
use super::panics::within;
use super::rig::{self, Cluster, Rig, Setup, TOPIC};
use super::{Seeds, VERBATIM, framed, joined};

/// An error has a message, and a backtrace if the environment asks for them.
const ERROR_BYTES: usize = 16 << 10;

thread_local! {
    static APIS: Vec<Api> = apis();
}

/// The walk allocates nothing, and what passes it is decoded within what it is charged.
pub fn request(frame: &[u8]) -> bool {
    let Some(&[a, b, c, d]) = frame.first_chunk() else { return false };
    let (key, version) = (i16::from_be_bytes([a, b]), i16::from_be_bytes([c, d]));
    APIS.with(|apis| {
        let Some(api) = apis.iter().find(|api| api.key as i16 == key) else { return false };
        let Ok(elements) = within(0, || check(api.key, version, frame, usize::MAX)) else {
            return false;
        };
        let frame = Bytes::copy_from_slice(frame);
        version <= api.versions.max
            && within(elements * MAX_BYTES_PER_ELEMENT + ERROR_BYTES, || {
                (api.decode)(frame, version)
            })
    })
}

fn generated(versions: fn(&Api) -> Vec<i16>) -> Seeds {
    let rng = &mut Rng::with_seed(1);
    let mut each = |api: &Api| -> Seeds {
        versions(api).into_iter().map(|version| (api.generate)(rng, version).0).collect()
    };
    APIS.with(|apis| apis.iter().flat_map(&mut each).collect())
}

pub fn requests() -> Seeds {
    generated(|api| (api.versions.min..=api.versions.max).collect())
}

fn with_length(frame: &[u8]) -> Vec<u8> {
    [&(frame.len() as u32).to_be_bytes(), frame].concat()
}

pub async fn converse(rig: &Rig, cluster: &Cluster, input: &[u8]) -> bool {
    let door = Door::Kafka(Audience::Internal);
    let client = rig.converse(cluster, door, framed(input, with_length)).await;
    !client.is_closed || !client.received.is_empty()
}

pub fn session(input: &[u8]) -> bool {
    let input = input.to_vec();
    rig::run(async move |rig| {
        let cluster = rig.cluster(Setup::Alone);
        converse(rig, &cluster, &input).await
    })
}

pub fn encode<R: Request>(version: i16, body: R) -> Vec<u8> {
    let header = RequestHeader::default().with_request_api_key(R::KEY);
    let mut frame = Vec::new();
    header
        .with_request_api_version(version)
        .encode(&mut frame, R::header_version(version))
        .unwrap();
    body.encode(&mut frame, version).unwrap();
    frame
}

fn text<T: From<StrBytes>>(text: &'static str) -> T {
    StrBytes::from_static_str(text).into()
}

fn produce(records: usize, value_bytes: usize) -> Vec<u8> {
    use produce_request::{PartitionProduceData, TopicProduceData};
    let mut batch = BatchBuilder::new(Codec::None);
    for key in 0..records as u8 {
        batch.push(Timestamp(1), Some(&[key]), Some(&vec![7; value_bytes]), &[]);
    }
    let partition = PartitionProduceData::default().with_records(Some(batch.finish()));
    let topic = TopicProduceData::default().with_name(text(TOPIC));
    let topics = vec![topic.with_partition_data(vec![partition])];
    encode(9, ProduceRequest::default().with_acks(-1).with_timeout_ms(99).with_topic_data(topics))
}

fn read() -> [Vec<u8>; 2] {
    use fetch_request::{FetchPartition, FetchTopic};
    use list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
    let partitions = vec![FetchPartition::default().with_partition_max_bytes(999)];
    let fetched = FetchTopic::default().with_topic(text(TOPIC)).with_partitions(partitions);
    let partitions = vec![ListOffsetsPartition::default().with_timestamp(1)];
    let listed = ListOffsetsTopic::default().with_name(text(TOPIC)).with_partitions(partitions);
    [
        encode(11, FetchRequest::default().with_session_epoch(0).with_topics(vec![fetched])),
        encode(5, ListOffsetsRequest::default().with_topics(vec![listed])),
    ]
}

fn groups() -> [Vec<u8>; 4] {
    use join_group_request::JoinGroupRequestProtocol;
    use offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
    let committed = OffsetCommitRequestTopic::default()
        .with_name(text(TOPIC))
        .with_partitions(vec![OffsetCommitRequestPartition::default()]);
    let protocol = JoinGroupRequestProtocol::default()
        .with_name(text("range"))
        .with_metadata(subscription().into());
    let join = JoinGroupRequest::default()
        .with_group_id(text("classic"))
        .with_session_timeout_ms(10_000)
        .with_protocol_type(text("consumer"));
    let consumer = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text("modern"))
        .with_member_id(text("m"))
        .with_rebalance_timeout_ms(1000)
        .with_subscribed_topic_regex(Some(text("t.*")))
        .with_topic_partitions(Some(Vec::new()));
    let sharer = ShareGroupHeartbeatRequest::default()
        .with_group_id(text("shared"))
        .with_member_id(text("m"))
        .with_subscribed_topic_names(Some(vec![text(TOPIC)]));
    let commit = OffsetCommitRequest::default().with_group_id(text("g"));
    [
        encode(7, commit.with_topics(vec![committed])),
        encode(1, consumer),
        encode(1, sharer),
        encode(3, join.with_protocols(vec![protocol])),
    ]
}

fn transaction() -> [Vec<u8>; 3] {
    use add_partitions_to_txn_request::AddPartitionsToTxnTopic;
    let topic = AddPartitionsToTxnTopic::default().with_name(text(TOPIC)).with_partitions(vec![1]);
    let begin = InitProducerIdRequest::default().with_transactional_id(Some(text("x")));
    let add = AddPartitionsToTxnRequest::default().with_v3_and_below_transactional_id(text("x"));
    [
        encode(1, begin.with_transaction_timeout_ms(1000)),
        encode(1, add.with_v3_and_below_topics(vec![topic])),
        encode(1, EndTxnRequest::default().with_transactional_id(text("x"))),
    ]
}

fn configure() -> [Vec<u8>; 2] {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    const TOPIC_RESOURCE: i8 = 2;
    const GROUP_RESOURCE: i8 = 32;
    let edits = [
        (TOPIC_RESOURCE, TOPIC, "retention.ms", "-1"),
        (GROUP_RESOURCE, "shared", "share.auto.offset.reset", "by_duration:P1DT2H3M4S"),
    ];
    edits.map(|(kind, name, key, value)| {
        let edit = AlterableConfig::default().with_name(text(key)).with_value(Some(text(value)));
        let resource = AlterConfigsResource::default().with_resource_type(kind);
        let resource = resource.with_resource_name(text(name)).with_configs(vec![edit]);
        encode(0, IncrementalAlterConfigsRequest::default().with_resources(vec![resource]))
    })
}

/// Those that name what exists, and so leave something stored.
pub fn conversations() -> Seeds {
    let [fetch, list] = read();
    let writes = joined([produce(30, 1), fetch, list]);
    vec![writes, joined(configure()), joined(transaction()), joined(groups())]
}

pub fn sessions() -> Seeds {
    // Larger than a connection's own buffer.
    let large = [&[VERBATIM][..], &with_length(&produce(1, 8200))].concat();
    // A made-up produce may have `acks=0`, whose only way to refuse is to hang up.
    let latest =
        |api: &Api| Vec::from_iter((api.key != ApiKey::Produce).then_some(api.versions.max));
    [conversations(), vec![large], generated(latest)].concat()
}

pub fn consumer_blob(blob: &[u8]) -> bool {
    within(1024 + 64 * blob.len(), || {
        read_subscription(blob, &mut HashSet::new()).is_some() | read_assignment(blob).is_some()
    })
}

fn versioned(blob: impl Encodable) -> Vec<u8> {
    let mut bytes = vec![0, 1];
    blob.encode(&mut bytes, 1).unwrap();
    bytes
}

fn subscription() -> Vec<u8> {
    versioned(ConsumerProtocolSubscription::default().with_topics(vec![text(TOPIC)]))
}

pub fn consumer_blobs() -> Seeds {
    let topic = consumer_protocol_assignment::TopicPartition::default().with_topic(text(TOPIC));
    let topics = vec![topic.with_partitions(vec![2, 0])];
    vec![
        subscription(),
        versioned(ConsumerProtocolAssignment::default().with_assigned_partitions(topics)),
    ]
}
