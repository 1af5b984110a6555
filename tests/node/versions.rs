//! ApiVersions, and every version of every API that it advertises.

use std::ops::RangeInclusive;

use bytes::Buf;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Request};

use crate::support::batch::at;
use crate::support::requests::*;
use crate::support::wire::{frame, request_header};
use crate::support::{Batch, Broker, Client, Node, StoredBatch, assert_code, wait_for};

/// The advertised versions of `R` that Kafka 4 still defines. Only an outside broker may offer
/// newer ones than the tests can encode.
fn versions<R: Request>(broker: &Broker) -> RangeInclusive<i16> {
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
fn each_advertised_api_has_a_test_here_and_nothing_untested_below_it() {
    fn lowest<R: Request>() -> (i16, i16) {
        (R::KEY, R::VERSIONS.min)
    }
    let node = Node::start();
    let apis = node.client().call(3, &versions_request()).api_keys;
    let mut advertised: Vec<_> = apis.iter().map(|api| (api.api_key, api.min_version)).collect();
    advertised.sort();
    let tested = [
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
    ];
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
