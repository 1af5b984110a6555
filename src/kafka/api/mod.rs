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
mod security;
mod share;
mod throttle;
mod topics;
mod transactions;
mod values;
mod versions;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::{self, ApiKey};
use kafka_protocol::protocol::{Encodable, VersionRange};
use ringmq_io::sync::Permit;
use uuid::Uuid;

pub(super) use self::configs::owner_of_settings;
pub(super) use self::fetch::Sessions;
pub(super) use self::produce::{Producing, produce};
pub(super) use self::security::quotas::echo_entity;
pub(super) use self::share::ShareSessions;
use self::values::{
    broker_ids, duration_of, epoch_of, isolation_of, life_of, message, node_ids, put_length,
    put_varint, term_of, text, throttle_millis, uuid_of,
};
use super::Kafka;
use super::errors::Hangup;
use super::request::{Envelope, Request, set_length};
use super::rules::Guarded;
use super::session::Session;
use super::shape::ShapeError;
use crate::broker::access::{Operation, Resource};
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
        const SERVED: &[(ApiKey, VersionRange)] = &[$((ApiKey::$api, versions_of::<messages::$request>())),+];

        async fn dispatch(kafka: &Kafka, mut request: Request) -> Result<Response, Hangup> {
            let envelope = request.envelope;
            match envelope.api {
                $($(ApiKey::$api => {
                    let handle = async |body| $handler(kafka, body, envelope.version).await;
                    let body = kafka.guarded(request.decode_sealed()?, handle).await;
                    kafka.respond(envelope, &body)
                })?)+
                api => Err(ShapeError::UnsupportedApi(api).into()),
            }
        }
    };
}

/// An API cannot be served without a rule.
const fn versions_of<R: Guarded>() -> VersionRange {
    super::newer::versions(R::KEY, R::VERSIONS)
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
    InitProducerId InitProducerIdRequest => transactions::init_producer_id,
    AddPartitionsToTxn AddPartitionsToTxnRequest => transactions::add_partitions_to_txn,
    AddOffsetsToTxn AddOffsetsToTxnRequest => transactions::add_offsets_to_txn,
    EndTxn EndTxnRequest => transactions::end_txn,
    WriteTxnMarkers WriteTxnMarkersRequest => transactions::admin::write_txn_markers,
    DescribeProducers DescribeProducersRequest => transactions::admin::describe_producers,
    DescribeTransactions DescribeTransactionsRequest => transactions::admin::describe_transactions,
    ListTransactions ListTransactionsRequest => transactions::admin::list_transactions,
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
    ConsumerGroupHeartbeat ConsumerGroupHeartbeatRequest,
    ConsumerGroupDescribe ConsumerGroupDescribeRequest,
    ShareGroupHeartbeat ShareGroupHeartbeatRequest,
    ShareGroupDescribe ShareGroupDescribeRequest,
    ShareFetch ShareFetchRequest,
    ShareAcknowledge ShareAcknowledgeRequest,
    DescribeShareGroupOffsets DescribeShareGroupOffsetsRequest,
    AlterShareGroupOffsets AlterShareGroupOffsetsRequest => share::offsets::alter,
    DeleteShareGroupOffsets DeleteShareGroupOffsetsRequest => share::offsets::delete,
    TxnOffsetCommit TxnOffsetCommitRequest => groups::pending::txn_offset_commit,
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
    SaslHandshake SaslHandshakeRequest,
    SaslAuthenticate SaslAuthenticateRequest,
    DescribeAcls DescribeAclsRequest => security::acls::describe_acls,
    CreateAcls CreateAclsRequest => security::acls::create_acls,
    DeleteAcls DeleteAclsRequest => security::acls::delete_acls,
    DescribeUserScramCredentials DescribeUserScramCredentialsRequest
        => security::users::describe_credentials,
    AlterUserScramCredentials AlterUserScramCredentialsRequest => security::users::alter_credentials,
    DescribeClientQuotas DescribeClientQuotasRequest => security::quotas::describe_quotas,
    AlterClientQuotas AlterClientQuotasRequest => security::quotas::alter_quotas,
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
    session: &mut Session,
    request: Request,
) -> Result<Response, Hangup> {
    match request.envelope.api {
        ApiKey::ApiVersions => versions::api_versions(kafka, &request),
        ApiKey::SaslHandshake => session.handshake(kafka, request),
        ApiKey::SaslAuthenticate => Box::pin(session.authenticate(kafka, request)).await,
        // These can be far larger than their requests, and wait for memory.
        ApiKey::Fetch => fetch::fetch(kafka, connection, request).await,
        ApiKey::Metadata => metadata::metadata(kafka, request).await,
        ApiKey::DescribeConfigs => Box::pin(configs::describe_configs(kafka, request)).await,
        ApiKey::OffsetFetch => Box::pin(groups::offsets::offset_fetch(kafka, request)).await,
        ApiKey::ListGroups => Box::pin(groups::admin::list_groups(kafka, request)).await,
        ApiKey::DescribeGroups => Box::pin(groups::admin::describe_groups(kafka, request)).await,
        ApiKey::ConsumerGroupDescribe => Box::pin(groups::consumer::describe(kafka, request)).await,
        ApiKey::ShareFetch => Box::pin(share::fetch::fetch(kafka, connection, request)).await,
        ApiKey::ShareGroupDescribe => Box::pin(share::members::describe(kafka, request)).await,
        // These have versions that `kafka-protocol` cannot encode.
        ApiKey::ShareAcknowledge => Box::pin(share::acknowledge::acknowledge(kafka, request)).await,
        ApiKey::DescribeShareGroupOffsets => {
            Box::pin(share::offsets::describe(kafka, request)).await
        }
        // These need the client id in the header.
        ApiKey::ShareGroupHeartbeat => Box::pin(share::members::heartbeat(kafka, request)).await,
        ApiKey::ConsumerGroupHeartbeat => {
            Box::pin(groups::consumer::heartbeat(kafka, request)).await
        }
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

impl Kafka {
    pub(super) fn respond(
        &self,
        envelope: Envelope,
        body: &impl Encodable,
    ) -> Result<Response, Hangup> {
        let mut encoded = BytesMut::with_capacity(256);
        envelope.encode(body, &mut encoded)?;
        Ok(self.response_of(encoded))
    }

    pub(super) fn response_of(&self, encoded: BytesMut) -> Response {
        let permit = self.broker.memory().responses.overdraw(encoded.capacity());
        Response { parts: vec![encoded.freeze()], permit }
    }

    /// For a response that was written by hand, after [`Envelope::begin`].
    fn finish_response(&self, mut out: BytesMut) -> Response {
        let length = out.len();
        set_length(&mut out, length);
        self.response_of(out)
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

impl Kafka {
    /// [`find_topic`], if the caller may do that to it. A name that it may not use is refused
    /// whether or not a topic has it.
    #[inline]
    fn permitted_topic<'a>(
        &self,
        operation: Operation,
        metadata: &'a Metadata,
        name: &str,
        id: Option<Uuid>,
    ) -> Result<&'a Topic, PartitionError> {
        let topic = find_topic(metadata, name, id);
        let name = if id.is_some() { topic?.name() } else { name };
        self.check(operation, Resource::Topic(name))?;
        topic
    }
}

fn find_target(
    topic: Result<&Topic, PartitionError>,
    partition: i32,
    leader_epoch: i32,
) -> Result<Target, PartitionError> {
    Ok(Target { term: term_of(leader_epoch), ..Target::of(locate(topic?, partition)?) })
}
