//! Random requests, written by `kafka-protocol`'s encoder.

use std::collections::BTreeMap;

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::messages::create_topics_request::*;
use kafka_protocol::messages::delete_topics_request::*;
use kafka_protocol::messages::fetch_request::*;
use kafka_protocol::messages::list_offsets_request::*;
use kafka_protocol::messages::metadata_request::*;
use kafka_protocol::messages::offset_for_leader_epoch_request::*;
use kafka_protocol::messages::produce_request::*;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, Request, StrBytes, VersionRange};
use uuid::Uuid;

pub struct Api {
    pub key: ApiKey,
    pub versions: VersionRange,
    /// A frame of the given version, and how many elements it has.
    pub generate: Box<Generate>,
    /// Whether the decoder accepts the frame.
    pub decode: fn(Bytes, i16) -> bool,
}

type Generate = dyn Fn(&mut Rng, i16) -> (Vec<u8>, usize);

pub fn apis() -> Vec<Api> {
    vec![
        api(api_versions),
        api(create_topics),
        api(delete_topics),
        api(fetch),
        api(find_coordinator),
        api(init_producer_id),
        api(list_offsets),
        api(metadata),
        api(offset_for_leader_epoch),
        api(produce),
        api(transactions::add_partitions_to_txn),
        api(transactions::add_offsets_to_txn),
        api(transactions::end_txn),
        api(transactions::write_txn_markers),
        api(transactions::describe_producers),
        api(transactions::describe_transactions),
        api(transactions::list_transactions),
        api(groups::delete_groups),
        api(groups::describe_groups),
        api(groups::heartbeat),
        api(groups::join_group),
        api(groups::leave_group),
        api(groups::list_groups),
        api(groups::offset_commit),
        api(groups::offset_delete),
        api(groups::offset_fetch),
        api(groups::sync_group),
        api(groups::consumer_group_describe),
        api(groups::consumer_group_heartbeat),
        api(groups::txn_offset_commit),
        api(share::heartbeat),
        api(share::describe),
        api(share::fetch),
        api(share::acknowledge),
        api(share::describe_offsets),
        api(share::alter_offsets),
        api(share::delete_offsets),
        api(admin::alter_configs),
        api(admin::create_partitions),
        api(admin::delete_records),
        api(admin::describe_acls),
        api(admin::describe_cluster),
        api(admin::describe_configs),
        api(admin::describe_log_dirs),
        api(admin::describe_topic_partitions),
        api(admin::incremental_alter_configs),
        api(admin::list_config_resources),
        api(admin::list_partition_reassignments),
        api(admin::alter_partition_reassignments),
        api(admin::alter_replica_log_dirs),
        api(admin::describe_quorum),
        api(admin::elect_leaders),
        api(admin::unregister_broker),
        api(security::sasl_handshake),
        api(security::sasl_authenticate),
        api(security::create_acls),
        api(security::delete_acls),
        api(security::describe_credentials),
        api(security::alter_credentials),
        api(security::describe_quotas),
        api(security::alter_quotas),
    ]
}

fn api<R: Request + 'static>(body: fn(&mut Source) -> R) -> Api {
    let generate = move |rng: &mut Rng, version| {
        let header_version = R::header_version(version);
        let mut source =
            Source { rng: rng.fork(), version, flexible: header_version == 2, elements: 0 };
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(rng.i32(..))
            .with_client_id(source.nullable())
            .with_unknown_tagged_fields(source.tags());
        let mut frame = Vec::new();
        header.encode(&mut frame, header_version).unwrap();
        body(&mut source).encode(&mut frame, version).unwrap();
        (frame, source.elements)
    };
    Api {
        key: ApiKey::try_from(R::KEY).unwrap(),
        versions: R::VERSIONS,
        generate: Box::new(generate),
        decode: |mut frame, version| {
            RequestHeader::decode(&mut frame, R::header_version(version)).is_ok()
                && R::decode(&mut frame, version).is_ok()
        },
    }
}

/// Makes values, and counts the elements among them.
struct Source {
    rng: Rng,
    version: i16,
    flexible: bool,
    elements: usize,
}

impl Source {
    fn bytes(&mut self) -> Bytes {
        let length = if self.rng.u8(..10) == 0 { 130 } else { self.rng.usize(..6) };
        (0..length).map(|_| self.rng.alphanumeric() as u8).collect()
    }

    fn text<T: From<StrBytes>>(&mut self) -> T {
        StrBytes::from_utf8(self.bytes()).unwrap().into()
    }

    fn nullable<T: From<StrBytes>>(&mut self) -> Option<T> {
        self.rng.bool().then(|| self.text())
    }

    fn id(&mut self) -> Uuid {
        Uuid::from_u128(self.rng.u128(1..))
    }

    fn array<T>(&mut self, mut element: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let length = self.rng.usize(..4);
        self.elements += length;
        (0..length).map(|_| element(self)).collect()
    }

    fn tags(&mut self) -> BTreeMap<i32, Bytes> {
        let count = if self.flexible { self.rng.i32(0..3) } else { 0 };
        self.elements += count as usize;
        (0..count).map(|index| (10 + 200 * index, self.bytes())).collect()
    }

    /// Whether to send a tagged field that the decoder knows from version `since`.
    fn known_tag(&mut self, since: i16) -> bool {
        let present = self.version >= since && self.rng.bool();
        self.elements += usize::from(present);
        present
    }
}

/// A structure with unknown tagged fields and the fields given, each only if its condition holds.
macro_rules! make {
    ($source:ident, $type:ty { $($field:ident $(if ($condition:expr))?: $value:expr),* $(,)? }) => {{
        let mut made = <$type>::default().with_unknown_tagged_fields($source.tags());
        $(if true $(&& $condition)? { made.$field = $value; })*
        made
    }};
}

mod admin;
mod groups;
mod security;
mod share;
mod transactions;

fn api_versions(s: &mut Source) -> ApiVersionsRequest {
    make!(s, ApiVersionsRequest {
        client_software_name if (s.version >= 3): s.text(),
        client_software_version if (s.version >= 3): s.text(),
    })
}

fn create_topics(s: &mut Source) -> CreateTopicsRequest {
    let assignment = |s: &mut Source| {
        make!(s, CreatableReplicaAssignment { broker_ids: s.array(|s| s.rng.i32(..).into()) })
    };
    let topic = |s: &mut Source| {
        make!(
            s,
            CreatableTopic {
                name: s.text(),
                num_partitions: s.rng.i32(..),
                assignments: s.array(assignment),
                configs: s.array(|s| make!(
                    s,
                    CreatableTopicConfig { name: s.text(), value: s.nullable() }
                )),
            }
        )
    };
    make!(s, CreateTopicsRequest { topics: s.array(topic), validate_only: s.rng.bool() })
}

fn delete_topics(s: &mut Source) -> DeleteTopicsRequest {
    let topic =
        |s: &mut Source| make!(s, DeleteTopicState { name: s.nullable(), topic_id: s.id() });
    make!(s, DeleteTopicsRequest {
        topics if (s.version >= 6): s.array(topic),
        topic_names if (s.version <= 5): s.array(Source::text),
        timeout_ms: s.rng.i32(..),
    })
}

fn fetch(s: &mut Source) -> FetchRequest {
    let partition = |s: &mut Source| {
        make!(s, FetchPartition {
            fetch_offset: s.rng.i64(..),
            partition_max_bytes: s.rng.i32(..),
            replica_directory_id if (s.known_tag(17)): s.id(),
            high_watermark if (s.known_tag(18)): s.rng.i64(..1000),
        })
    };
    let topic = |s: &mut Source| {
        make!(s, FetchTopic {
            topic if (s.version <= 12): s.text(),
            topic_id if (s.version >= 13): s.id(),
            partitions: s.array(partition),
        })
    };
    let forgotten = |s: &mut Source| {
        make!(s, ForgottenTopic {
            topic if (s.version <= 12): s.text(),
            topic_id if (s.version >= 13): s.id(),
            partitions: s.array(|s| s.rng.i32(..)),
        })
    };
    make!(s, FetchRequest {
        topics: s.array(topic),
        forgotten_topics_data if (s.version >= 7): s.array(forgotten),
        rack_id if (s.version >= 11): s.text(),
        cluster_id if (s.known_tag(12)): Some(s.text()),
        replica_state if (s.known_tag(15)): make!(s, ReplicaState { replica_epoch: s.rng.i64(0..) }),
    })
}

fn find_coordinator(s: &mut Source) -> FindCoordinatorRequest {
    make!(s, FindCoordinatorRequest {
        key if (s.version <= 3): s.text(),
        coordinator_keys if (s.version >= 4): s.array(Source::text),
    })
}

fn init_producer_id(s: &mut Source) -> InitProducerIdRequest {
    make!(s, InitProducerIdRequest { transactional_id: s.nullable() })
}

fn list_offsets(s: &mut Source) -> ListOffsetsRequest {
    let partition = |s: &mut Source| make!(s, ListOffsetsPartition { timestamp: s.rng.i64(..) });
    let topic = |s: &mut Source| {
        make!(s, ListOffsetsTopic { name: s.text(), partitions: s.array(partition) })
    };
    make!(s, ListOffsetsRequest { topics: s.array(topic) })
}

fn metadata(s: &mut Source) -> MetadataRequest {
    let topic = |s: &mut Source| make!(s, MetadataRequestTopic { topic_id if (s.version >= 10): s.id(), name: s.nullable() });
    make!(s, MetadataRequest { topics: s.rng.bool().then(|| s.array(topic)) })
}

fn offset_for_leader_epoch(s: &mut Source) -> OffsetForLeaderEpochRequest {
    let partition =
        |s: &mut Source| make!(s, OffsetForLeaderPartition { leader_epoch: s.rng.i32(..) });
    let topic = |s: &mut Source| {
        make!(s, OffsetForLeaderTopic { topic: s.text(), partitions: s.array(partition) })
    };
    make!(s, OffsetForLeaderEpochRequest { topics: s.array(topic) })
}

fn produce(s: &mut Source) -> ProduceRequest {
    let partition = |s: &mut Source| {
        make!(s, PartitionProduceData { records: s.rng.bool().then(|| s.bytes()) })
    };
    let topic = |s: &mut Source| {
        make!(s, TopicProduceData {
            name if (s.version <= 12): s.text(),
            topic_id if (s.version >= 13): s.id(),
            partition_data: s.array(partition),
        })
    };
    make!(s, ProduceRequest { transactional_id: s.nullable(), topic_data: s.array(topic) })
}
