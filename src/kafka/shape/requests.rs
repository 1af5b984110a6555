//! The shape of each request's body, in the order in which `kafka-protocol` decodes it.
//!
//! To add an API, list its fields here, with every tagged field that the decoder knows, and give it
//! a generator in `tests/kafka_shape/requests.rs`.

use kafka_protocol::messages::{self, ApiKey};
use kafka_protocol::protocol::{Message, VersionRange};

use super::{BOOL, BYTES, INT8, INT16, INT32, INT32_ARRAY, INT64, STRING, STRING_ARRAY, UUID};
use super::{Field, admin, array, groups, security, share, structure, transactions};

/// The versions of `api` that can be decoded, and their fields.
pub(super) fn shape(api: ApiKey) -> Option<(VersionRange, &'static [Field])> {
    Some(match api {
        ApiKey::ApiVersions => (messages::ApiVersionsRequest::VERSIONS, API_VERSIONS),
        ApiKey::CreateTopics => (messages::CreateTopicsRequest::VERSIONS, CREATE_TOPICS),
        ApiKey::DeleteTopics => (messages::DeleteTopicsRequest::VERSIONS, DELETE_TOPICS),
        ApiKey::Fetch => (messages::FetchRequest::VERSIONS, FETCH),
        ApiKey::FindCoordinator => (messages::FindCoordinatorRequest::VERSIONS, FIND_COORDINATOR),
        ApiKey::InitProducerId => (messages::InitProducerIdRequest::VERSIONS, INIT_PRODUCER_ID),
        ApiKey::ListOffsets => (messages::ListOffsetsRequest::VERSIONS, LIST_OFFSETS),
        ApiKey::Metadata => (messages::MetadataRequest::VERSIONS, METADATA),
        ApiKey::OffsetForLeaderEpoch => {
            (messages::OffsetForLeaderEpochRequest::VERSIONS, OFFSET_FOR_LEADER_EPOCH)
        }
        ApiKey::ConsumerGroupDescribe => {
            (messages::ConsumerGroupDescribeRequest::VERSIONS, groups::CONSUMER_GROUP_DESCRIBE)
        }
        ApiKey::ConsumerGroupHeartbeat => {
            (messages::ConsumerGroupHeartbeatRequest::VERSIONS, groups::CONSUMER_GROUP_HEARTBEAT)
        }
        ApiKey::ShareGroupHeartbeat => {
            (messages::ShareGroupHeartbeatRequest::VERSIONS, share::HEARTBEAT)
        }
        ApiKey::ShareGroupDescribe => {
            (messages::ShareGroupDescribeRequest::VERSIONS, share::DESCRIBE)
        }
        ApiKey::ShareFetch => (messages::ShareFetchRequest::VERSIONS, share::FETCH),
        ApiKey::ShareAcknowledge => {
            (messages::ShareAcknowledgeRequest::VERSIONS, share::ACKNOWLEDGE)
        }
        ApiKey::DescribeShareGroupOffsets => {
            (messages::DescribeShareGroupOffsetsRequest::VERSIONS, share::DESCRIBE_OFFSETS)
        }
        ApiKey::AlterShareGroupOffsets => {
            (messages::AlterShareGroupOffsetsRequest::VERSIONS, share::ALTER_OFFSETS)
        }
        ApiKey::DeleteShareGroupOffsets => {
            (messages::DeleteShareGroupOffsetsRequest::VERSIONS, share::DELETE_OFFSETS)
        }
        ApiKey::TxnOffsetCommit => {
            (messages::TxnOffsetCommitRequest::VERSIONS, groups::TXN_OFFSET_COMMIT)
        }
        ApiKey::DeleteGroups => (messages::DeleteGroupsRequest::VERSIONS, groups::DELETE_GROUPS),
        ApiKey::DescribeGroups => {
            (messages::DescribeGroupsRequest::VERSIONS, groups::DESCRIBE_GROUPS)
        }
        ApiKey::Heartbeat => (messages::HeartbeatRequest::VERSIONS, groups::HEARTBEAT),
        ApiKey::JoinGroup => (messages::JoinGroupRequest::VERSIONS, groups::JOIN_GROUP),
        ApiKey::LeaveGroup => (messages::LeaveGroupRequest::VERSIONS, groups::LEAVE_GROUP),
        ApiKey::ListGroups => (messages::ListGroupsRequest::VERSIONS, groups::LIST_GROUPS),
        ApiKey::OffsetCommit => (messages::OffsetCommitRequest::VERSIONS, groups::OFFSET_COMMIT),
        ApiKey::OffsetDelete => (messages::OffsetDeleteRequest::VERSIONS, groups::OFFSET_DELETE),
        ApiKey::OffsetFetch => (messages::OffsetFetchRequest::VERSIONS, groups::OFFSET_FETCH),
        ApiKey::SyncGroup => (messages::SyncGroupRequest::VERSIONS, groups::SYNC_GROUP),
        ApiKey::Produce => (messages::ProduceRequest::VERSIONS, PRODUCE),
        ApiKey::AlterConfigs => (messages::AlterConfigsRequest::VERSIONS, admin::ALTER_CONFIGS),
        ApiKey::CreatePartitions => {
            (messages::CreatePartitionsRequest::VERSIONS, admin::CREATE_PARTITIONS)
        }
        ApiKey::DeleteRecords => (messages::DeleteRecordsRequest::VERSIONS, admin::DELETE_RECORDS),
        ApiKey::SaslHandshake => {
            (messages::SaslHandshakeRequest::VERSIONS, security::SASL_HANDSHAKE)
        }
        ApiKey::SaslAuthenticate => {
            (messages::SaslAuthenticateRequest::VERSIONS, security::SASL_AUTHENTICATE)
        }
        ApiKey::DescribeAcls => (messages::DescribeAclsRequest::VERSIONS, security::ACL),
        ApiKey::CreateAcls => (messages::CreateAclsRequest::VERSIONS, security::ACLS),
        ApiKey::DeleteAcls => (messages::DeleteAclsRequest::VERSIONS, security::ACLS),
        ApiKey::DescribeUserScramCredentials => (
            messages::DescribeUserScramCredentialsRequest::VERSIONS,
            security::DESCRIBE_CREDENTIALS,
        ),
        ApiKey::AlterUserScramCredentials => {
            (messages::AlterUserScramCredentialsRequest::VERSIONS, security::ALTER_CREDENTIALS)
        }
        ApiKey::DescribeClientQuotas => {
            (messages::DescribeClientQuotasRequest::VERSIONS, security::DESCRIBE_QUOTAS)
        }
        ApiKey::AlterClientQuotas => {
            (messages::AlterClientQuotasRequest::VERSIONS, security::ALTER_QUOTAS)
        }
        ApiKey::DescribeCluster => {
            (messages::DescribeClusterRequest::VERSIONS, admin::DESCRIBE_CLUSTER)
        }
        ApiKey::DescribeConfigs => {
            (messages::DescribeConfigsRequest::VERSIONS, admin::DESCRIBE_CONFIGS)
        }
        ApiKey::DescribeLogDirs => {
            (messages::DescribeLogDirsRequest::VERSIONS, admin::DESCRIBE_LOG_DIRS)
        }
        ApiKey::DescribeTopicPartitions => {
            (messages::DescribeTopicPartitionsRequest::VERSIONS, admin::DESCRIBE_TOPIC_PARTITIONS)
        }
        ApiKey::IncrementalAlterConfigs => {
            (messages::IncrementalAlterConfigsRequest::VERSIONS, admin::INCREMENTAL_ALTER_CONFIGS)
        }
        ApiKey::ListConfigResources => {
            (messages::ListConfigResourcesRequest::VERSIONS, admin::LIST_CONFIG_RESOURCES)
        }
        ApiKey::ListPartitionReassignments => (
            messages::ListPartitionReassignmentsRequest::VERSIONS,
            admin::LIST_PARTITION_REASSIGNMENTS,
        ),
        ApiKey::AlterPartitionReassignments => (
            messages::AlterPartitionReassignmentsRequest::VERSIONS,
            admin::ALTER_PARTITION_REASSIGNMENTS,
        ),
        ApiKey::AlterReplicaLogDirs => {
            (messages::AlterReplicaLogDirsRequest::VERSIONS, admin::ALTER_REPLICA_LOG_DIRS)
        }
        ApiKey::DescribeQuorum => {
            (messages::DescribeQuorumRequest::VERSIONS, admin::DESCRIBE_QUORUM)
        }
        ApiKey::ElectLeaders => (messages::ElectLeadersRequest::VERSIONS, admin::ELECT_LEADERS),
        ApiKey::UnregisterBroker => {
            (messages::UnregisterBrokerRequest::VERSIONS, admin::UNREGISTER_BROKER)
        }
        ApiKey::AddPartitionsToTxn => {
            (messages::AddPartitionsToTxnRequest::VERSIONS, transactions::ADD_PARTITIONS_TO_TXN)
        }
        ApiKey::AddOffsetsToTxn => {
            (messages::AddOffsetsToTxnRequest::VERSIONS, transactions::ADD_OFFSETS_TO_TXN)
        }
        ApiKey::EndTxn => (messages::EndTxnRequest::VERSIONS, transactions::END_TXN),
        ApiKey::WriteTxnMarkers => {
            (messages::WriteTxnMarkersRequest::VERSIONS, transactions::WRITE_TXN_MARKERS)
        }
        ApiKey::DescribeProducers => {
            (messages::DescribeProducersRequest::VERSIONS, transactions::DESCRIBE_PRODUCERS)
        }
        ApiKey::DescribeTransactions => {
            (messages::DescribeTransactionsRequest::VERSIONS, transactions::DESCRIBE_TRANSACTIONS)
        }
        ApiKey::ListTransactions => {
            (messages::ListTransactionsRequest::VERSIONS, transactions::LIST_TRANSACTIONS)
        }
        _ => return None,
    })
}

const API_VERSIONS: &[Field] = &[
    STRING.since(3), // client software name
    STRING.since(3), // client software version
];

const CREATE_TOPICS: &[Field] = &[
    array(&[
        STRING,                       // name
        INT32,                        // partitions
        INT16,                        // replication factor
        array(&[INT32, INT32_ARRAY]), // assignments: partition, brokers
        array(&[STRING, STRING]),     // settings: name, value
    ]),
    INT32, // timeout
    BOOL,  // validate only
];

const DELETE_TOPICS: &[Field] = &[
    array(&[STRING, UUID]).since(6), // topics: name, id
    STRING_ARRAY.until(5),           // topic names
    INT32,                           // timeout
];

const FETCH: &[Field] = &[
    INT32.until(14), // replica
    INT32,           // max wait
    INT32,           // min bytes
    INT32,           // max bytes
    INT8,            // isolation level
    INT32.since(7),  // session id
    INT32.since(7),  // session epoch
    array(&[STRING.until(12), UUID.since(13), array(FETCH_PARTITION)]),
    array(&[STRING.until(12), UUID.since(13), INT32_ARRAY]).since(7), // forgotten topics
    STRING.since(11),                                                 // rack
    STRING.tagged(0),                                                 // cluster id
    structure(&[INT32, INT64]).since(15).tagged(1),                   // replica: id, epoch
];

const FETCH_PARTITION: &[Field] = &[
    INT32,                     // partition
    INT32.since(9),            // current leader epoch
    INT64,                     // offset
    INT32.since(12),           // last fetched epoch
    INT64.since(5),            // log start offset
    INT32,                     // max bytes
    UUID.since(17).tagged(0),  // replica directory
    INT64.since(18).tagged(1), // high watermark
];

const FIND_COORDINATOR: &[Field] = &[
    STRING.until(3),       // key
    INT8.since(1),         // key type
    STRING_ARRAY.since(4), // keys
];

const INIT_PRODUCER_ID: &[Field] = &[
    STRING,         // transactional id
    INT32,          // transaction timeout
    INT64.since(3), // producer id
    INT16.since(3), // producer epoch
];

const LIST_OFFSETS: &[Field] = &[
    INT32,         // replica
    INT8.since(2), // isolation level
    array(&[
        STRING,                                 // topic
        array(&[INT32, INT32.since(4), INT64]), // partition, current leader epoch, timestamp
    ]),
    INT32.since(10), // timeout
];

const METADATA: &[Field] = &[
    array(&[UUID.since(10), STRING]), // topics: id, name
    BOOL.since(4),                    // allow auto-creation
    BOOL.since(8).until(10),          // include the cluster's authorized operations
    BOOL.since(8),                    // include the topics' authorized operations
];

const OFFSET_FOR_LEADER_EPOCH: &[Field] = &[
    INT32.since(3), // replica
    array(&[
        STRING,                        // topic
        array(&[INT32, INT32, INT32]), // partition, current leader epoch, leader epoch
    ]),
];

const PRODUCE: &[Field] = &[
    STRING, // transactional id
    INT16,  // acks
    INT32,  // timeout
    array(&[
        STRING.until(12),       // topic name
        UUID.since(13),         // topic id
        array(&[INT32, BYTES]), // partition, records
    ]),
];
