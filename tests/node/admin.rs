//! Adding, moving and describing partitions, deleting records, and describing the cluster.

use kafka_protocol::messages::alter_partition_reassignments_request::*;
use kafka_protocol::messages::create_partitions_request::*;
use kafka_protocol::messages::delete_records_request::*;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::*;

use crate::support::requests::*;
use crate::support::{Batch, Broker, Client, Node, Stop, assert_code, scratch_dir, wait_for};
use crate::versions::versions;

fn grow_request(topic: &Topic, count: i32) -> CreatePartitionsRequest {
    let topic = CreatePartitionsTopic::default().with_name(topic.name.clone()).with_count(count);
    let request = CreatePartitionsRequest::default().with_timeout_ms(30_000);
    request.with_topics(vec![topic.with_assignments(None)])
}

fn grow(client: &mut Client, request: &CreatePartitionsRequest) -> i16 {
    only(client.call(3, request).results).error_code
}

pub fn delete_records_request(topic: &Topic, partition: i32, offset: i64) -> DeleteRecordsRequest {
    let partition = DeleteRecordsPartition::default().with_partition_index(partition);
    let topic = DeleteRecordsTopic::default().with_name(topic.name.clone());
    let request = DeleteRecordsRequest::default().with_timeout_ms(30_000);
    request.with_topics(vec![topic.with_partitions(vec![partition.with_offset(offset)])])
}

/// The error code and the new start.
pub fn delete_records(
    client: &mut Client,
    version: i16,
    request: &DeleteRecordsRequest,
) -> (i16, i64) {
    let result = only(only(client.call(version, request).topics).partitions);
    (result.error_code, result.low_watermark)
}

/// `None` cancels a move.
pub fn reassign_request(
    topic: &Topic,
    partition: i32,
    nodes: Option<&[i32]>,
) -> AlterPartitionReassignmentsRequest {
    let nodes = nodes.map(|nodes| nodes.iter().copied().map(BrokerId).collect());
    let partition = ReassignablePartition::default().with_partition_index(partition);
    let topic = ReassignableTopic::default().with_name(topic.name.clone());
    let topic = topic.with_partitions(vec![partition.with_replicas(nodes)]);
    AlterPartitionReassignmentsRequest::default().with_topics(vec![topic])
}

pub fn reassign(
    client: &mut Client,
    version: i16,
    request: &AlterPartitionReassignmentsRequest,
) -> i16 {
    let response = client.call(version, request);
    assert_code!(response.error_code, None);
    only(only(response.responses).partitions).error_code
}

pub fn election_request(topic: &Topic, partition: i32) -> ElectLeadersRequest {
    let asked = elect_leaders_request::TopicPartitions::default().with_topic(topic.name.clone());
    ElectLeadersRequest::default()
        .with_topic_partitions(Some(vec![asked.with_partitions(vec![partition])]))
}

pub fn elect(
    client: &mut Client,
    version: i16,
    request: &ElectLeadersRequest,
) -> elect_leaders_response::PartitionResult {
    only(only(client.call(version, request).replica_election_results).partition_result)
}

pub fn quorum_request(topic: &str) -> DescribeQuorumRequest {
    use describe_quorum_request::{PartitionData, TopicData};
    let topic = TopicData::default().with_topic_name(TopicName(text(topic)));
    DescribeQuorumRequest::default()
        .with_topics(vec![topic.with_partitions(vec![PartitionData::default()])])
}

#[test]
fn every_version_adds_partitions_and_bad_requests_add_none() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(2);
    for count in [-1, 0, 1, 2] {
        assert_code!(grow(&mut client, &grow_request(&topic, count)), InvalidPartitions);
    }
    assert_code!(grow(&mut client, &grow_request(&Topic::unique(), 2)), UnknownTopicOrPartition);
    assert_code!(grow(&mut client, &grow_request(&topic, 50).with_validate_only(true)), None);
    let mut misplaced = grow_request(&topic, 3);
    let elsewhere = CreatePartitionsAssignment::default().with_broker_ids(vec![BrokerId(4711)]);
    misplaced.topics[0].assignments = Some(vec![elsewhere]);
    assert_code!(grow(&mut client, &misplaced), InvalidReplicaAssignment);

    for (version, count) in versions::<CreatePartitionsRequest>(&broker).zip(3..) {
        let result = only(client.call(version, &grow_request(&topic, count)).results);
        assert_code!(result.error_code, None);
        wait_for("the partition", || {
            (client.describe(&topic).partitions.len() == count as usize).then_some(())
        });
    }
}

#[test]
fn added_partitions_work_at_once_survive_restarts_and_go_with_their_topic() {
    let mut node = Node::start();
    let mut client = node.client();
    let (topic, neighbour) = (client.new_topic(1), client.new_topic(1));
    client.produce(&neighbour, 0, &Batch::of(["kept"]));
    assert_code!(grow(&mut client, &grow_request(&topic, i32::MAX)), PolicyViolation);
    assert_code!(grow(&mut client, &grow_request(&topic, 9)), None);
    for partition in 0..9 {
        node.client().produce(&topic, partition, &Batch::of([partition.to_string()]));
    }
    for stop in [Stop::Kill, Stop::Terminate] {
        node.restart(stop);
        for partition in 0..9 {
            assert_eq!(node.client().values(&topic, partition), [partition.to_string()]);
        }
    }
    node.client().delete(&topic);
    node.restart(Stop::Kill);
    assert_eq!(node.client().values(&neighbour, 0), ["kept"]);
    assert!(!node.log().contains("metadata does not know"));
}

#[test]
fn partitions_are_described_in_pages() {
    let broker = Broker::start();
    let mut client = broker.client();
    let stem = Topic::unique().name;
    let [a, missing, c, d] =
        ["a", "b", "c", "d"].map(|end| Topic::named(&format!("{}{end}", *stem)));
    let topics = [(&a, 3), (&c, 1), (&d, 2)].map(|(topic, count)| client.create(topic, count, &[]));
    let expected: Vec<_> =
        topics.iter().zip([3, 1, 2]).flat_map(|(t, n)| (0..n).map(|index| (t.id, index))).collect();
    let named = [&d, &missing, &a, &c].map(|t| TopicRequest::default().with_name(t.name.clone()));
    for (asked, limit) in [(&named[..], 1), (&named, 2), (&named, 3), (&named, 100), (&[], 2)] {
        let mut request = DescribeTopicPartitionsRequest::default().with_topics(asked.to_vec());
        request.response_partition_limit = limit;
        let (mut seen, mut unknown) = (Vec::new(), 0);
        loop {
            let page = client.call(0, &request);
            assert!(page.topics.iter().flat_map(|t| &t.partitions).count() <= limit as usize);
            for topic in
                page.topics.iter().filter(|t| t.name.as_ref().unwrap().starts_with(&**stem))
            {
                unknown += usize::from(topic.error_code != 0);
                assert!(topic.partitions.iter().all(|p| p.isr_nodes == [p.leader_id]));
                seen.extend(topic.partitions.iter().map(|p| (topic.topic_id, p.partition_index)));
            }
            let Some(next) = page.next_cursor else { break };
            let cursor = Cursor::default().with_topic_name(next.topic_name);
            request.cursor = Some(cursor.with_partition_index(next.partition_index));
        }
        assert_eq!((&seen, unknown), (&expected, usize::from(!asked.is_empty())), "by {limit}");
    }
    for (topic, index) in [(&a, -1), (&c, 0)] {
        let cursor = Cursor::default().with_topic_name(topic.name.clone());
        let request = DescribeTopicPartitionsRequest::default()
            .with_topics(vec![named[2].clone()])
            .with_cursor(Some(cursor.with_partition_index(index)));
        assert_code!(only(client.call(0, &request).topics).error_code, InvalidRequest);
    }
}

#[test]
fn the_cluster_is_described_as_metadata_does() {
    let broker = Broker::start();
    let mut client = broker.client();
    let metadata = client.call(METADATA, &MetadataRequest::default());
    let node = only(metadata.brokers);
    for version in versions::<DescribeClusterRequest>(&broker) {
        let cluster = client.call(version, &DescribeClusterRequest::default());
        assert_code!(cluster.error_code, None);
        assert_eq!(Some(cluster.cluster_id), metadata.cluster_id);
        assert_eq!(cluster.controller_id, node.node_id);
        let only = only(cluster.brokers);
        assert_eq!((only.broker_id, &only.host, only.port), (node.node_id, &node.host, node.port));
    }
    let controllers = DescribeClusterRequest::default().with_endpoint_type(2);
    assert_code!(client.call(1, &controllers).error_code, MismatchedEndpointType);
}

#[test]
fn a_lone_node_has_nowhere_to_move_to_and_nobody_to_elect() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    let node = client.describe(&topic).partitions[0].leader_id.0;
    for version in versions::<AlterPartitionReassignmentsRequest>(&broker) {
        let mut ask = |partition, nodes: Option<&[i32]>| {
            reassign(&mut client, version, &reassign_request(&topic, partition, nodes))
        };
        assert_code!(ask(0, Some(&[node])), None);
        assert_code!(ask(0, None), NoReassignmentInProgress);
        assert_code!(ask(1, Some(&[node])), UnknownTopicOrPartition);
        for nodes in [&[][..], &[4711], &[node, node], &[-1]] {
            assert_code!(ask(0, Some(nodes)), InvalidReplicaAssignment, "{nodes:?}");
        }
    }
    let moving = client.call(0, &ListPartitionReassignmentsRequest::default());
    assert_eq!((moving.error_code, moving.topics.len()), (0, 0));

    for version in versions::<ElectLeadersRequest>(&broker) {
        let mut ask = |partition| elect(&mut client, version, &election_request(&topic, partition));
        assert_code!(ask(0).error_code, ElectionNotNeeded);
        assert_code!(ask(1).error_code, UnknownTopicOrPartition);
        let all = client.call(version, &ElectLeadersRequest::default().with_topic_partitions(None));
        assert!(all.replica_election_results.iter().all(|it| it.partition_result.is_empty()));
    }
    let unheard_of = election_request(&topic, 0).with_election_type(7);
    assert_code!(client.call(2, &unheard_of).error_code, InvalidRequest);
    for version in versions::<UnregisterBrokerRequest>(&broker) {
        let request = UnregisterBrokerRequest::default().with_broker_id(BrokerId(4711));
        assert_code!(client.call(version, &request).error_code, BrokerIdNotRegistered);
    }
}

#[test]
fn the_quorum_of_a_lone_node_advances_with_each_change() {
    let broker = Broker::start();
    let (mut client, mut committed) = (broker.client(), 0);
    for version in versions::<DescribeQuorumRequest>(&broker) {
        client.new_topic(1);
        let response = client.call(version, &quorum_request("__cluster_metadata"));
        assert_eq!(response.nodes.len(), usize::from(version >= 2));
        let quorum = only(only(response.topics).partitions);
        assert_code!(quorum.error_code, None);
        let voter = only(quorum.current_voters);
        assert_eq!(voter.replica_id, quorum.leader_id);
        assert!((committed + 1..=voter.log_end_offset).contains(&quorum.high_watermark));
        committed = quorum.high_watermark;
        let other = only(only(client.call(version, &quorum_request("other")).topics).partitions);
        assert_code!(other.error_code, UnknownTopicOrPartition);
    }
}

#[test]
fn there_is_no_access_control() {
    let broker = Broker::start();
    let mut client = broker.client();
    let any =
        DescribeAclsRequest::default().with_resource_type_filter(1).with_pattern_type_filter(1);
    let any = any.with_operation(1).with_permission_type(1);
    for version in versions::<DescribeAclsRequest>(&broker) {
        assert_code!(client.call(version, &any).error_code, SecurityDisabled);
    }
}

#[test]
fn log_dirs_give_the_sizes_of_partitions_and_of_the_disk() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(3);
    client.produce(&topic, 1, &Batch::filler(50_000));
    let some = DescribableLogDirTopic::default().with_topic(topic.name.clone());
    let some = vec![some.with_partitions(vec![1, 0, 1, 7])];
    for version in versions::<DescribeLogDirsRequest>(&broker) {
        for (asked, count) in [(None, 3), (Some(some.clone()), 2)] {
            let request = DescribeLogDirsRequest::default().with_topics(asked);
            let directory = only(client.call(version, &request).results);
            assert!(directory.error_code == 0 && directory.log_dir.starts_with('/'));
            assert_eq!((1..=directory.total_bytes).contains(&directory.usable_bytes), version >= 4);
            let found = directory.topics.iter().find(|found| found.name == topic.name).unwrap();
            assert_eq!(found.partitions.len(), count);
            for partition in &found.partitions {
                let sizes = if partition.partition_index == 1 { 49_000..51_000 } else { 0..1 };
                assert!(sizes.contains(&partition.partition_size), "{partition:?}");
            }
        }
    }
}

#[test]
fn a_replica_is_in_one_log_dir_and_stays_there() {
    use alter_replica_log_dirs_request::*;
    let extra = scratch_dir();
    let node = Node::options().set("data.extra.dirs", extra.path().display()).start();
    let mut client = node.client();
    let topic = client.new_topic(2 * node.shards() as i32);
    let described = client.call(4, &DescribeLogDirsRequest::default().with_topics(None)).results;
    let [first, second] = described.try_into().unwrap();
    assert_eq!(second.log_dir.as_str(), extra.path().to_str().unwrap());
    let [here, there] = [&first, &second].map(|it| only(it.topics.clone()).partitions);
    assert_eq!(here.len() + there.len(), 2 * node.shards());
    for version in 1..=2 {
        let mut ask = |path: &str, index| {
            let asked = AlterReplicaLogDirTopic::default().with_name(topic.name.clone());
            let dir = AlterReplicaLogDir::default().with_path(text(path));
            let dirs = vec![dir.with_topics(vec![asked.with_partitions(vec![index])])];
            let request = AlterReplicaLogDirsRequest::default().with_dirs(dirs);
            only(only(client.call(version, &request).results).partitions).error_code
        };
        assert_code!(ask(&first.log_dir, here[0].partition_index), None);
        assert_code!(ask(&first.log_dir, there[0].partition_index), PolicyViolation);
        assert_code!(ask(&first.log_dir, 4711), ReplicaNotAvailable);
        assert_code!(ask("/nowhere", 0), LogDirNotFound);
    }
}

#[test]
fn deleting_records_moves_the_start_forward_only() {
    let broker = Broker::start();
    let mut client = broker.client();
    for version in versions::<DeleteRecordsRequest>(&broker) {
        let topic = client.new_topic(1);
        client.produce(&topic, 0, &Batch::of(["a", "b", "c"]));
        let mut delete = |partition, offset| {
            delete_records(&mut client, version, &delete_records_request(&topic, partition, offset))
        };
        assert_code!(delete(0, 4).0, OffsetOutOfRange);
        assert_code!(delete(0, -2).0, OffsetOutOfRange);
        assert_code!(delete(1, 0).0, UnknownTopicOrPartition);
        assert_eq!([delete(0, 2), delete(0, 1), delete(0, -1)], [(0, 2), (0, 2), (0, 3)]);
        assert_eq!(client.list_offset(&topic, 0, EARLIEST).offset, 3);
        assert_code!(client.fetch(&topic, 0, 2).error_code, OffsetOutOfRange);
    }
    let compacted = client.create(&Topic::unique(), 1, &[("cleanup.policy", "compact")]);
    let request = delete_records_request(&compacted, 0, -1);
    assert_code!(delete_records(&mut client, 2, &request).0, PolicyViolation);
}

#[test]
fn clients_can_only_read_the_internal_topic() {
    let node = Node::start();
    let mut client = node.client();
    let topic = Topic::named("__consumer_offsets");
    assert_code!(client.try_create(topic.creatable(1, &[])).error_code, InvalidRequest);
    let described = only(client.call(METADATA, &topic.metadata_request(true)).topics);
    let ordinary = client.new_topic(1);
    assert!(described.is_internal);
    assert!(!client.describe(&ordinary).is_internal);

    let batch = Batch::of(["a"]).encode();
    assert_code!(client.try_produce(&topic, 0, batch).error_code, InvalidTopicException);
    let request = delete_records_request(&topic, 0, -1);
    assert_code!(delete_records(&mut client, 2, &request).0, InvalidTopicException);
    assert_code!(grow(&mut client, &grow_request(&topic, 100)), InvalidRequest);
    let refusal = only(client.call(DELETE_TOPICS, &topic.delete_request(DELETE_TOPICS)).responses);
    assert_code!(refusal.error_code, InvalidRequest);
    assert!(refusal.error_message.unwrap().contains("internal"));
    assert_eq!(client.describe(&topic), described);
    assert_code!(client.fetch(&topic, 0, 0).error_code, None);
}
