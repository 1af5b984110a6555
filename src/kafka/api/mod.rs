//! The requests that the node serves, a module for each family.

mod cluster;
mod configs;
mod coordinator;
mod elections;
mod fetch;
mod groups;
mod hints;
mod log_dirs;
mod metadata;
mod offsets;
mod partitions;
mod produce;
mod quorum;
mod reassignments;
mod records;
#[cfg(test)]
mod reference;
mod refusal;
mod throttle;
mod topics;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{self, ApiKey, ApiVersionsResponse, BrokerId};
use kafka_protocol::protocol::{Encodable, Message, StrBytes, VersionRange};
use ringmq_io::sync::Permit;
use ringmq_record::{NodeId, Term};
use uuid::Uuid;

pub(super) use self::fetch::Sessions;
pub(super) use self::produce::{Producing, produce};
use super::Kafka;
use super::errors::Hangup;
use super::request::{Envelope, Request};
use super::shape::ShapeError;
use crate::broker::{PartitionError, Target, locate};
use crate::cluster::{Metadata, Topic, TopicId};
use crate::net::Connection;

/// An encoded response, and the permit for its memory.
pub(super) struct Response {
    pub parts: Vec<Bytes>,
    pub permit: Permit,
}

/// Declares each API once, for ApiVersions and for dispatch. A handler takes the decoded request
/// and its version, and gives the response.
macro_rules! apis {
    ($($api:ident $request:ident $(=> $handler:path)?,)+) => {
        const SERVED: &[(ApiKey, VersionRange)] = &[$((ApiKey::$api, messages::$request::VERSIONS)),+];

        async fn dispatch(kafka: &Kafka, mut request: Request) -> Result<Response, Hangup> {
            let envelope = request.envelope;
            match envelope.api {
                $($(ApiKey::$api => {
                    let body = $handler(kafka, request.decode()?, envelope.version).await;
                    kafka.respond(envelope, &body)
                })?)+
                api => Err(ShapeError::UnsupportedApi(api).into()),
            }
        }
    };
}

apis! {
    Produce ProduceRequest,
    Fetch FetchRequest,
    ListOffsets ListOffsetsRequest => offsets::list_offsets,
    Metadata MetadataRequest,
    FindCoordinator FindCoordinatorRequest => coordinator::find_coordinator,
    ApiVersions ApiVersionsRequest,
    CreateTopics CreateTopicsRequest => topics::create_topics,
    DeleteTopics DeleteTopicsRequest => topics::delete_topics,
    InitProducerId InitProducerIdRequest => coordinator::init_producer_id,
    OffsetForLeaderEpoch OffsetForLeaderEpochRequest => offsets::offset_for_leader_epoch,
    JoinGroup JoinGroupRequest,
    SyncGroup SyncGroupRequest,
    Heartbeat HeartbeatRequest => groups::membership::heartbeat,
    LeaveGroup LeaveGroupRequest => groups::membership::leave_group,
    OffsetCommit OffsetCommitRequest => groups::offsets::offset_commit,
    OffsetFetch OffsetFetchRequest,
    OffsetDelete OffsetDeleteRequest => groups::offsets::offset_delete,
    ListGroups ListGroupsRequest,
    DescribeGroups DescribeGroupsRequest,
    DeleteGroups DeleteGroupsRequest => groups::admin::delete_groups,
    CreatePartitions CreatePartitionsRequest => partitions::create_partitions,
    DescribeTopicPartitions DescribeTopicPartitionsRequest => partitions::describe_topic_partitions,
    DescribeConfigs DescribeConfigsRequest,
    AlterConfigs AlterConfigsRequest => configs::alter_configs,
    IncrementalAlterConfigs IncrementalAlterConfigsRequest => configs::incremental_alter_configs,
    ListConfigResources ListConfigResourcesRequest => configs::list_config_resources,
    DescribeCluster DescribeClusterRequest => cluster::describe_cluster,
    DescribeLogDirs DescribeLogDirsRequest => log_dirs::describe_log_dirs,
    AlterReplicaLogDirs AlterReplicaLogDirsRequest => log_dirs::alter_replica_log_dirs,
    DeleteRecords DeleteRecordsRequest => records::delete_records,
    DescribeAcls DescribeAclsRequest => cluster::describe_acls,
    ListPartitionReassignments ListPartitionReassignmentsRequest
        => reassignments::list_partition_reassignments,
    AlterPartitionReassignments AlterPartitionReassignmentsRequest
        => reassignments::alter_partition_reassignments,
    ElectLeaders ElectLeadersRequest => elections::elect_leaders,
    DescribeQuorum DescribeQuorumRequest => quorum::describe_quorum,
    UnregisterBroker UnregisterBrokerRequest => cluster::unregister_broker,
}

/// Handles any request but Produce.
pub(super) async fn answer(
    kafka: &Kafka,
    connection: &Connection,
    request: Request,
) -> Result<Response, Hangup> {
    match request.envelope.api {
        ApiKey::ApiVersions => api_versions(kafka, &request),
        // These can be far larger than their requests, and wait for memory.
        ApiKey::Fetch => fetch::fetch(kafka, connection, request).await,
        ApiKey::Metadata => metadata::metadata(kafka, request).await,
        ApiKey::DescribeConfigs => Box::pin(configs::describe_configs(kafka, request)).await,
        ApiKey::OffsetFetch => Box::pin(groups::offsets::offset_fetch(kafka, request)).await,
        ApiKey::ListGroups => Box::pin(groups::admin::list_groups(kafka, request)).await,
        ApiKey::DescribeGroups => Box::pin(groups::admin::describe_groups(kafka, request)).await,
        // These wait for other clients.
        ApiKey::JoinGroup => {
            Box::pin(groups::membership::join_group(kafka, connection, request)).await
        }
        ApiKey::SyncGroup => {
            Box::pin(groups::membership::sync_group(kafka, connection, request)).await
        }
        _ => Box::pin(dispatch(kafka, request)).await,
    }
}

fn api_versions(kafka: &Kafka, request: &Request) -> Result<Response, Hangup> {
    let advertised = SERVED.iter().map(|&(api, versions)| {
        // librdkafka compresses only if Produce 0 is listed. Kafka lists it too, and refuses it.
        let min = if api == ApiKey::Produce { 0 } else { versions.min };
        ApiVersion::default()
            .with_api_key(api as i16)
            .with_min_version(min)
            .with_max_version(versions.max)
    });
    let response = ApiVersionsResponse::default().with_api_keys(advertised.collect());
    if request.is_readable() {
        return kafka.respond(request.envelope, &response);
    }
    let response = response.with_error_code(ResponseError::UnsupportedVersion.code());
    kafka.respond(request.envelope.with_version(0), &response)
}

impl Kafka {
    fn respond(&self, envelope: Envelope, body: &impl Encodable) -> Result<Response, Hangup> {
        let mut encoded = BytesMut::with_capacity(256);
        envelope.encode(body, &mut encoded)?;
        Ok(self.response_of(encoded))
    }

    fn response_of(&self, encoded: BytesMut) -> Response {
        let permit = self.broker.memory().responses.overdraw(encoded.capacity());
        Response { parts: vec![encoded.freeze()], permit }
    }

    /// Waits for the memory to build a response that can be far larger than its request.
    async fn room_for(&self, bytes: usize) -> Option<Permit> {
        /// A response this small does not queue behind fetches.
        const SMALL_BYTES: usize = 64 << 10;
        match bytes {
            ..SMALL_BYTES => None,
            _ => Some(self.broker.memory().responses.acquire(bytes).await),
        }
    }
}

/// Writes the length of an array or of bytes; `None` is null.
#[inline]
fn put_length(out: &mut BytesMut, length: Option<usize>, flexible: bool) {
    if !flexible {
        return out.put_i32(length.map_or(-1, |length| length as i32));
    }
    put_varint(out, length.map_or(0, |length| length + 1));
}

#[inline]
fn put_varint(out: &mut BytesMut, mut rest: usize) {
    while rest >= 0x80 {
        out.put_u8(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.put_u8(rest as u8);
}

/// The topic that a request names: by its id, in versions that have one.
fn find_topic<'a>(
    metadata: &'a Metadata,
    name: &str,
    id: Option<Uuid>,
) -> Result<&'a Topic, PartitionError> {
    match id {
        Some(id) => {
            metadata.topic_by_id(TopicId(id.as_u128())).ok_or(PartitionError::UnknownTopicId)
        }
        None => metadata.topic(name).ok_or(PartitionError::Unknown),
    }
}

fn find_target(
    topic: Result<&Topic, PartitionError>,
    partition: i32,
    leader_epoch: i32,
) -> Result<Target, PartitionError> {
    Ok(Target { term: term_of(leader_epoch), ..Target::of(locate(topic?, partition)?) })
}

/// A negative epoch means that the client knows none.
fn term_of(leader_epoch: i32) -> Option<Term> {
    u64::try_from(leader_epoch).ok().map(Term)
}

fn epoch_of(term: Term) -> i32 {
    i32::try_from(term.0).unwrap_or(i32::MAX)
}

fn broker_ids(nodes: impl IntoIterator<Item = NodeId>) -> Vec<BrokerId> {
    nodes.into_iter().map(super::broker_id).collect()
}

fn node_ids(brokers: &[BrokerId]) -> Vec<NodeId> {
    brokers.iter().map(|broker| NodeId(broker.0)).collect()
}

fn text(value: impl ToString) -> StrBytes {
    value.to_string().into()
}

/// An error's text for a response. It may quote the request, whose strings are as long as a
/// response's may be.
fn message(error: impl ToString) -> Option<StrBytes> {
    const MAX_BYTES: usize = 512;
    let whole = error.to_string();
    Some(text(&whole[..whole.floor_char_boundary(MAX_BYTES)]))
}
