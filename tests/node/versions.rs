//! ApiVersions, and every version of every API that it advertises.

use std::ops::RangeInclusive;

use bytes::Buf;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Request};

use crate::support::batch::at;
use crate::support::groups::{Member, commit_codes, commit_request};
use crate::support::requests::*;
use crate::support::wire::{frame, request_header};
use crate::support::{Batch, Broker, Client, Node, StoredBatch, assert_code, wait_for};

/// The advertised versions of `R` that Kafka 4 still defines. Only an outside broker may offer
/// newer ones than the tests can encode.
pub fn versions<R: Request>(broker: &Broker) -> RangeInclusive<i16> {
    let apis = broker.client().call(3, &versions_request()).api_keys;
    let api = apis.iter().find(|api| api.api_key == R::KEY).expect("the API is not advertised");
    assert!(api.min_version <= R::VERSIONS.min);
    assert!(api.max_version <= R::VERSIONS.max || matches!(broker, Broker::Outside(_)));
    R::VERSIONS.min..=api.max_version.min(R::VERSIONS.max)
}

fn send_header_only(client: &mut Client, key: i16, version: i16) {
    client.send_bytes(&frame(&request_header(key, version, 7, 2)));
}

#[test]
fn each_advertised_api_has_a_test_and_nothing_untested_below_it() {
    fn lowest<R: Request>() -> (i16, i16) {
        (R::KEY, R::VERSIONS.min)
    }
    let node = Node::start();
    let apis = node.client().call(3, &versions_request()).api_keys;
    let mut advertised: Vec<_> = apis.iter().map(|api| (api.api_key, api.min_version)).collect();
    advertised.sort();
    let mut tested = [
        // Older librdkafka compresses only for a broker that lists Produce 0.
        (ProduceRequest::KEY, 0),
        lowest::<FetchRequest>(),
        lowest::<ListOffsetsRequest>(),
        lowest::<MetadataRequest>(),
        lowest::<FindCoordinatorRequest>(),
        lowest::<ApiVersionsRequest>(),
        lowest::<CreateTopicsRequest>(),
        lowest::<DeleteTopicsRequest>(),
        lowest::<InitProducerIdRequest>(),
        lowest::<OffsetForLeaderEpochRequest>(),
        lowest::<JoinGroupRequest>(),
        lowest::<SyncGroupRequest>(),
        lowest::<HeartbeatRequest>(),
        lowest::<LeaveGroupRequest>(),
        lowest::<OffsetCommitRequest>(),
        lowest::<OffsetFetchRequest>(),
        lowest::<OffsetDeleteRequest>(),
        lowest::<ListGroupsRequest>(),
        lowest::<DescribeGroupsRequest>(),
        lowest::<DeleteGroupsRequest>(),
        // In `consumer_groups.rs` and `pending_offsets.rs`.
        lowest::<ConsumerGroupHeartbeatRequest>(),
        lowest::<ConsumerGroupDescribeRequest>(),
        lowest::<TxnOffsetCommitRequest>(),
        // In `share`.
        lowest::<ShareGroupHeartbeatRequest>(),
        lowest::<ShareGroupDescribeRequest>(),
        lowest::<ShareFetchRequest>(),
        lowest::<ShareAcknowledgeRequest>(),
        lowest::<DescribeShareGroupOffsetsRequest>(),
        lowest::<AlterShareGroupOffsetsRequest>(),
        lowest::<DeleteShareGroupOffsetsRequest>(),
        // In `transactions`.
        lowest::<AddPartitionsToTxnRequest>(),
        lowest::<AddOffsetsToTxnRequest>(),
        lowest::<EndTxnRequest>(),
        lowest::<WriteTxnMarkersRequest>(),
        lowest::<DescribeProducersRequest>(),
        lowest::<DescribeTransactionsRequest>(),
        lowest::<ListTransactionsRequest>(),
        // In `access`.
        lowest::<SaslHandshakeRequest>(),
        lowest::<SaslAuthenticateRequest>(),
        lowest::<CreateAclsRequest>(),
        lowest::<DeleteAclsRequest>(),
        lowest::<DescribeUserScramCredentialsRequest>(),
        lowest::<AlterUserScramCredentialsRequest>(),
        lowest::<DescribeClientQuotasRequest>(),
        lowest::<AlterClientQuotasRequest>(),
        // In `admin.rs` and `configs.rs`.
        lowest::<AlterConfigsRequest>(),
        lowest::<CreatePartitionsRequest>(),
        lowest::<DeleteRecordsRequest>(),
        lowest::<DescribeAclsRequest>(),
        lowest::<DescribeClusterRequest>(),
        lowest::<DescribeConfigsRequest>(),
        lowest::<DescribeLogDirsRequest>(),
        lowest::<DescribeTopicPartitionsRequest>(),
        lowest::<IncrementalAlterConfigsRequest>(),
        lowest::<ListConfigResourcesRequest>(),
        lowest::<ListPartitionReassignmentsRequest>(),
        lowest::<AlterPartitionReassignmentsRequest>(),
        lowest::<AlterReplicaLogDirsRequest>(),
        lowest::<DescribeQuorumRequest>(),
        lowest::<ElectLeadersRequest>(),
        lowest::<UnregisterBrokerRequest>(),
    ];
    tested.sort();
    assert_eq!(advertised, tested);
}

#[test]
fn api_versions() {
    let broker = Broker::start();
    let mut client = broker.client();
    let expected = client.call(3, &versions_request()).api_keys;
    for version in versions::<ApiVersionsRequest>(&broker) {
        let response = client.call(version, &versions_request());
        assert_code!(response.error_code, None, "v{version}");
        assert_eq!(response.api_keys, expected, "v{version}");
    }
}

#[test]
fn a_too_new_api_versions_gets_a_v0_answer_and_keeps_the_connection() {
    let broker = Broker::start();
    let mut client = broker.client();
    send_header_only(&mut client, ApiVersionsRequest::KEY, 999);
    let mut payload = client.receive_frame().expect("the broker hung up");
    assert_eq!(payload.get_i32(), 7);
    let response = ApiVersionsResponse::decode(&mut payload, 0).unwrap();
    assert!(payload.is_empty());
    assert_code!(response.error_code, UnsupportedVersion);
    let own = response.api_keys.iter().find(|api| api.api_key == ApiVersionsRequest::KEY).unwrap();
    assert!(own.min_version == 0 && own.max_version >= 3);
    assert_code!(client.call(3, &versions_request()).error_code, None);
}

#[test]
fn an_unknown_api_or_version_ends_the_connection() {
    let broker = Broker::start();
    for (key, version) in [(9999, 0), (-1, 0), (MetadataRequest::KEY, 999), (FetchRequest::KEY, -1)]
    {
        let mut client = broker.client();
        send_header_only(&mut client, key, version);
        client.assert_hung_up();
    }
}

#[test]
fn produce_below_v3_ends_the_connection() {
    let broker = Broker::start();
    for version in 0..3 {
        let mut client = broker.client();
        let acks_timeout_and_no_topics = [0, 1, 0, 0, 0, 100, 0, 0, 0, 0];
        let header = request_header(ProduceRequest::KEY, version, 7, 1);
        client.send_bytes(&frame(&[&header[..], &acks_timeout_and_no_topics].concat()));
        client.assert_hung_up();
    }
}

#[test]
fn metadata() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(3);
    for version in versions::<MetadataRequest>(&broker) {
        println!("v{version}");
        let response = client.call(version, &topic.metadata_request(true));
        let node = only(response.brokers);
        assert_eq!(format!("{}:{}", node.host, node.port), broker.address().to_string());
        assert_eq!(response.cluster_id.is_some_and(|id| !id.is_empty()), version >= 2);
        let described = only(response.topics);
        assert_code!(described.error_code, None);
        assert_eq!(described.name.as_ref(), Some(&topic.name));
        assert_eq!(described.topic_id == topic.id, version >= 10);
        let leaders: Vec<_> = described.partitions.iter().map(|p| p.leader_id).collect();
        assert_eq!(leaders, [node.node_id; 3]);
    }
}

#[test]
fn produce() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    let mut sent = Vec::new();
    for version in versions::<ProduceRequest>(&broker) {
        println!("v{version}");
        let value = format!("v{version}");
        let response =
            client.call(version, &topic.produce_request([(0, Batch::of([&value]).encode())]));
        let echoed = &response.responses[0];
        assert!(if version < 13 { echoed.name == topic.name } else { echoed.topic_id == topic.id });
        let result = produced(response);
        assert_code!(result.error_code, None);
        assert_eq!((result.base_offset, result.log_append_time_ms), (sent.len() as i64, -1));
        assert_eq!(result.log_start_offset, if version < 5 { -1 } else { 0 });
        sent.push(value);

        let damaged = Batch::of(["a"]).forge(at::RECORD_COUNT, &[0; 4]);
        let result = produced(client.call(version, &topic.produce_request([(0, damaged)])));
        assert_code!(result.error_code, InvalidRecord);
    }
    assert_eq!(client.values(&topic, 0), sent);
}

#[test]
fn fetch() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(2);
    let batch = Batch::of(["a", "b"]);
    client.produce(&topic, 0, &batch);
    for version in versions::<FetchRequest>(&broker) {
        println!("v{version}");
        let response = client.call(version, &topic.fetch_request([(0, 0), (1, 0), (2, 0)]));
        let echoed = &response.responses[0];
        assert!(if version < 13 {
            echoed.topic == topic.name
        } else {
            echoed.topic_id == topic.id
        });
        let [full, empty, unknown] = fetched(response).try_into().unwrap();
        assert_code!(full.error_code, None);
        assert_eq!((full.high_watermark, full.last_stable_offset), (2, 2));
        assert_eq!(full.log_start_offset, if version < 5 { -1 } else { 0 });
        assert_eq!(full.preferred_read_replica, BrokerId(-1));
        assert_eq!(only(StoredBatch::all_in(&full)).records, batch.records);
        assert_eq!((empty.partition_index, empty.error_code, empty.high_watermark), (1, 0, 0));
        // Some clients reject null records.
        assert_eq!(empty.records.as_deref(), Some(&[][..]));
        assert_code!(unknown.error_code, UnknownTopicOrPartition);
    }
}

#[test]
fn list_offsets() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    let batch = Batch::of(["a", "b"]);
    client.produce(&topic, 0, &batch);
    for version in versions::<ListOffsetsRequest>(&broker) {
        let mut cases = vec![(EARLIEST, 0), (LATEST, 2), (batch.records[0].timestamp, 0)];
        // Later versions add the earliest local offset (-4) and the latest tiered one (-5).
        cases.extend([(8, (-4, 0)), (9, (-5, -1))].iter().filter(|c| version >= c.0).map(|c| c.1));
        for (timestamp, offset) in cases {
            let result = listed(client.call(version, &topic.list_offsets_request(0, timestamp)));
            assert_eq!(
                (result.error_code, result.offset),
                (0, offset),
                "v{version} at {timestamp}"
            );
        }
    }
}

#[test]
fn offset_for_leader_epoch() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    client.produce(&topic, 0, &Batch::of(["a", "b"]));
    let epoch = client.leader_epoch(&topic, 0);
    for version in versions::<OffsetForLeaderEpochRequest>(&broker) {
        let end =
            only(only(client.call(version, &topic.epoch_request(0, epoch)).topics).partitions);
        assert_eq!((end.error_code, end.leader_epoch, end.end_offset), (0, epoch, 2), "v{version}");
    }
}

#[test]
fn find_coordinator() {
    let broker = Broker::start();
    let mut client = broker.client();
    let node = only(client.call(METADATA, &MetadataRequest::default()).brokers);
    let expected = (0, node.node_id, node.host, node.port);
    let single = FindCoordinatorRequest::default().with_key(text("group"));
    // Kafka first has to create its offsets topic.
    wait_for("a coordinator", || (client.call(0, &single).error_code == 0).then_some(()));
    for version in versions::<FindCoordinatorRequest>(&broker) {
        if version < 4 {
            let found = client.call(version, &single);
            assert_eq!((found.error_code, found.node_id, found.host, found.port), expected);
        } else {
            let keys = vec![text("one"), text("two")];
            let request = FindCoordinatorRequest::default().with_coordinator_keys(keys.clone());
            let mut answered = Vec::new();
            for found in client.call(version, &request).coordinators {
                assert_eq!((found.error_code, found.node_id, found.host, found.port), expected);
                answered.push(found.key);
            }
            assert_eq!(answered, keys);
        }
    }
}

#[test]
fn create_topics() {
    let broker = Broker::start();
    let mut client = broker.client();
    for version in versions::<CreateTopicsRequest>(&broker) {
        println!("v{version}");
        let topic = Topic::unique();
        let request = create_request(vec![topic.creatable(2, &[("max.message.bytes", "999")])]);
        let result = only(client.call(version, &request).topics);
        assert_eq!((result.error_code, &result.name), (0, &topic.name));
        assert_eq!(result.num_partitions, if version < 5 { -1 } else { 2 });
        assert_eq!(result.topic_id.is_nil(), version < 7);
        assert_code!(only(client.call(version, &request).topics).error_code, TopicAlreadyExists);
    }
}

#[test]
fn delete_topics() {
    let broker = Broker::start();
    let mut client = broker.client();
    for version in versions::<DeleteTopicsRequest>(&broker) {
        println!("v{version}");
        let topic = client.new_topic(1);
        let request = topic.delete_request(version);
        let result = only(client.call(version, &request).responses);
        assert_eq!((result.error_code, result.name), (0, Some(topic.name)));
        let again = only(client.call(version, &request).responses);
        assert_code!(again.error_code, UnknownTopicOrPartition);
    }
}

#[test]
fn init_producer_id() {
    let broker = Broker::start();
    let mut client = broker.client();
    let mut ids = vec![client.new_producer_id()];
    for version in versions::<InitProducerIdRequest>(&broker) {
        let response = client.call(version, &producer_id_request());
        assert_eq!((response.error_code, response.producer_epoch), (0, 0), "v{version}");
        assert!(response.producer_id.0 >= 0 && !ids.contains(&response.producer_id.0));
        ids.push(response.producer_id.0);
    }
}

/// Visits every version of the four requests, each in a group of its own.
#[test]
fn join_sync_heartbeat_and_leave() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    for version in versions::<JoinGroupRequest>(&broker) {
        println!("v{version}");
        let mut member = Member::new(broker.address(), &client.new_group(), &topic);
        let refused = client.call(version, &member.join.clone().with_session_timeout_ms(1));
        assert_code!(refused.error_code, InvalidSessionTimeout);
        let joined = member.join(version);
        assert_eq!((joined.generation_id, &joined.leader), (1, &joined.member_id));
        assert_eq!(joined.protocol_name, Some(text("range")));
        assert_eq!(joined.protocol_type, (version >= 7).then(|| text("consumer")));
        assert_eq!(only(joined.members).metadata, member.join.protocols[0].metadata);
        for version in versions::<SyncGroupRequest>(&broker) {
            let synced = member.sync(version);
            assert_eq!(synced.assignment, member.share());
            assert_eq!(synced.protocol_name, (version >= 5).then(|| text("range")));
        }
        for version in versions::<HeartbeatRequest>(&broker) {
            assert_code!(member.heartbeat(version), None);
        }
        let version = version.min(*versions::<LeaveGroupRequest>(&broker).end());
        assert_code!(member.leave(version), None);
        assert_code!(member.leave(version), UnknownMemberId);
    }
}

#[test]
fn offset_commit_fetch_and_delete() {
    let broker = Broker::start();
    let mut client = broker.client();
    let (group, topic) = (client.new_group(), client.new_topic(1));
    for commit in versions::<OffsetCommitRequest>(&broker) {
        let mut request = commit_request(&group, &topic, &[(0, commit.into())]);
        let epoch = if commit >= 6 { 7 } else { -1 };
        request.topics[0].partitions[0].committed_leader_epoch = epoch;
        request.topics[0].partitions[0].committed_metadata = Some(text("note"));
        assert_eq!(commit_codes(client.call(commit, &request)), [0]);
        for fetch in versions::<OffsetFetchRequest>(&broker) {
            let expected = (commit.into(), if fetch >= 5 { epoch } else { -1 }, "note".into());
            assert_eq!(client.position(fetch, &group, &topic), Ok(expected), "v{commit}, v{fetch}");
        }
    }
    assert_eq!(versions::<OffsetDeleteRequest>(&broker), 0..=0);
    assert_code!(client.delete_offset(&group, &topic), None);
    assert_eq!(client.committed(&group, &topic), -1);
}

#[test]
fn list_describe_and_delete_groups() {
    let broker = Broker::start();
    let mut client = broker.client();
    let (group, missing, topic) = (client.new_group(), client.new_group(), client.new_topic(1));
    let member = Member::new(broker.address(), &group, &topic).with_instance("i").alone();
    let mut listed = |version, request: ListGroupsRequest| {
        client.call(version, &request).groups.into_iter().find(|one| one.group_id == group)
    };
    for version in versions::<ListGroupsRequest>(&broker) {
        let found = listed(version, ListGroupsRequest::default()).unwrap();
        assert_eq!(found.protocol_type, text("consumer"));
        assert_eq!(found.group_state, text(if version >= 4 { "Stable" } else { "" }));
        assert_eq!(found.group_type, text(if version >= 5 { "classic" } else { "" }));
    }
    for (state, kind, is_listed) in
        [("STABLE", "Classic", true), ("Empty", "classic", false), ("Stable", "consumer", false)]
    {
        let request = ListGroupsRequest::default().with_states_filter(vec![text(state)]);
        assert_eq!(listed(5, request.with_types_filter(vec![text(kind)])).is_some(), is_listed);
    }
    for version in versions::<DescribeGroupsRequest>(&broker) {
        let mut describe = |id: &GroupId| {
            let request = DescribeGroupsRequest::default().with_groups(vec![id.clone()]);
            only(client.call(version, &request).groups)
        };
        let (found, dead) = (describe(&group), describe(&missing));
        assert_eq!((found.group_state, found.protocol_data), (text("Stable"), text("range")));
        let one = only(found.members);
        assert_eq!((one.client_id, one.client_host), (text("tests"), text("/127.0.0.1")));
        assert_eq!(one.member_assignment, member.share());
        assert_eq!(one.group_instance_id, (version >= 4).then(|| text("i")));
        assert_eq!((dead.group_state, dead.error_code != 0), (text("Dead"), version >= 6));
    }
    for version in versions::<DeleteGroupsRequest>(&broker) {
        assert_code!(client.commit(&missing, &topic, 1), None);
        assert_code!(client.delete_group(version, &missing), None);
        assert_code!(client.delete_group(version, &missing), GroupIdNotFound);
        assert_eq!(client.committed(&missing, &topic), -1);
    }
}
