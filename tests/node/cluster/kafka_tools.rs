//! What Kafka's clients and tools ask of a cluster: moves, elections, the quorum, and where to read.

use std::fs;

use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::*;
use serde_json::{Value, json};

use crate::admin::{
    delete_records, delete_records_request, elect, election_request, quorum_request, reassign,
    reassign_request,
};
use crate::configs::{BROKER, DELETE, SET, describe, edit_request, throttle};
use crate::support::cluster::Cluster;
use crate::support::driver::Tool;
use crate::support::requests::*;
use crate::support::{
    Batch, Client, Stop, StoredBatch, assert_code, assert_says, scratch_dir, wait_for,
};

const UNCLEAN: i8 = 1;

/// Node `n` is in rack `rn`, and leaders stay where they are.
fn racked_cluster() -> Cluster {
    let options = Cluster::options().set("auto.leader.rebalance.enable", false);
    let mut cluster = Cluster::stopped(3, options);
    for id in cluster.ids() {
        cluster[id].reconfigure(|options| options.set("broker.rack", format!("r{id}")));
    }
    cluster.started()
}

/// Has these nodes hold partition 0, and waits until the first of them leads it.
fn lead_from(cluster: &Cluster, topic: &Topic, nodes: &[i32]) {
    place(cluster, topic, nodes);
    wait_for("the preferred leader", || {
        elect(&mut cluster.client(), 2, &election_request(topic, 0));
        (cluster.leader(topic, 0) == nodes[0]).then_some(())
    });
    cluster.settle();
}

fn place(cluster: &Cluster, topic: &Topic, nodes: &[i32]) {
    assert_code!(
        reassign(&mut cluster.client(), 1, &reassign_request(topic, 0, Some(nodes))),
        None
    );
    await_nodes(cluster, topic, nodes);
}

fn await_nodes(cluster: &Cluster, topic: &Topic, nodes: &[i32]) {
    cluster.wait_for_layout("the new replicas", |layout| {
        let partition = &layout[&(topic.name.to_string(), 0)];
        partition.replicas == nodes && partition.is_whole()
    });
}

fn led_topic(cluster: &Cluster, nodes: &[i32]) -> Topic {
    let topic = cluster.new_topic_on(&[nodes], &[]);
    lead_from(cluster, &topic, nodes);
    topic
}

/// Each move's replicas, those that it adds and those that it removes.
fn moves(client: &mut Client) -> Vec<[Vec<i32>; 3]> {
    let topics = client.call(0, &ListPartitionReassignmentsRequest::default()).topics;
    let lists = topics.into_iter().flat_map(|topic| topic.partitions);
    let lists = lists.map(|it| [it.replicas, it.adding_replicas, it.removing_replicas]);
    lists.map(|lists| lists.map(|ids| ids.iter().map(|id| id.0).collect())).collect()
}

fn set_throttle(client: &mut Client, operation: i8, rate: &str) {
    let request =
        edit_request(BROKER, "", &[("follower.replication.throttled.rate", operation, rate)]);
    assert_code!(only(client.call(1, &request).responses).error_code, None);
}

fn rack_request(topic: &Topic, offset: i64, rack: &str) -> FetchRequest {
    topic.fetch_request([(0, offset)]).with_rack_id(text(rack))
}

fn fetch_one(client: &mut Client, request: &FetchRequest) -> PartitionData {
    only(fetched(client.call(FETCH, request)))
}

/// The node that it refers to, and its number of batches.
#[track_caller]
fn gist(data: PartitionData) -> (i32, usize) {
    assert_code!(data.error_code, None);
    (data.preferred_read_replica.0, StoredBatch::all_in(&data).len())
}

#[test]
fn requests_find_their_way_in_a_cluster() {
    let mut cluster = racked_cluster();
    another_node_changes_what_was_just_made(&cluster);
    a_follower_names_the_leader(&cluster);
    consumers_read_in_their_rack(&cluster);
    moves_are_throttled_listed_and_cancelled(&cluster);
    the_preferred_replica_is_elected(&cluster);
    a_dead_node_is_not_offered(&mut cluster);
}

fn another_node_changes_what_was_just_made(cluster: &Cluster) {
    let [mut first, mut second, mut third] = [1, 2, 3].map(|id| cluster[id].client());
    let topic = Topic::unique();
    assert_code!(
        first.try_create(topic.creatable(1, &[]).with_replication_factor(2)).error_code,
        None
    );
    let mut grow = |nodes: &[i32]| {
        let nodes = nodes.iter().copied().map(BrokerId).collect();
        let assignment = CreatePartitionsAssignment::default().with_broker_ids(nodes);
        let asked = CreatePartitionsTopic::default().with_name(topic.name.clone()).with_count(2);
        let asked = asked.with_assignments(Some(vec![assignment]));
        only(second.call(3, &CreatePartitionsRequest::default().with_topics(vec![asked])).results)
            .error_code
    };
    assert_code!(grow(&[3]), InvalidReplicaAssignment);
    assert_code!(grow(&[3, 3]), InvalidReplicaAssignment);
    assert_code!(grow(&[3, 1]), None);
    assert_eq!(cluster.placement(2, &topic, 1).unwrap().replicas, [3, 1]);
    third.delete(&topic);
    let too_many = Topic::unique().creatable(1, &[]).with_replication_factor(4);
    assert_code!(first.try_create(too_many).error_code, InvalidReplicationFactor);

    let brokers = ListConfigResourcesRequest::default().with_resource_types(vec![BROKER]);
    assert_eq!(first.call(1, &brokers).config_resources.len(), 3);
    assert_code!(describe(&mut second, BROKER, "2").error_code, None);
    assert_code!(describe(&mut second, BROKER, "1").error_code, InvalidRequest);
}

fn a_follower_names_the_leader(cluster: &Cluster) {
    let topic = led_topic(cluster, &[1, 2]);
    let epoch = cluster[1].client().leader_epoch(&topic, 0);
    let leader = (1, epoch, cluster.kafka(1).to_string(), Some(text("r1")));
    let produce = topic.produce_request([(0, Batch::of(["a"]).encode())]);
    // One has a replica, and one has none.
    for mut client in [cluster[2].client(), cluster[3].client()] {
        let mut response = client.call(10, &produce);
        let (node, result) =
            (only(std::mem::take(&mut response.node_endpoints)), produced(response));
        assert_code!(result.error_code, NotLeaderOrFollower);
        let (hint, address) = (result.current_leader, format!("{}:{}", node.host, node.port));
        assert_eq!((hint.leader_id.0, hint.leader_epoch, address, node.rack), leader);

        let mut response = client.call(16, &topic.fetch_request([(0, 0)]));
        let (node, data) =
            (only(std::mem::take(&mut response.node_endpoints)), only(fetched(response)));
        assert_code!(data.error_code, NotLeaderOrFollower);
        let (hint, address) = (data.current_leader, format!("{}:{}", node.host, node.port));
        assert_eq!((hint.leader_id.0, hint.leader_epoch, address, node.rack), leader);

        assert_code!(produced(client.call(PRODUCE, &produce)).error_code, NotLeaderOrFollower);
        assert_code!(client.fetch(&topic, 0, 0).error_code, NotLeaderOrFollower);
        assert_code!(client.list_offset(&topic, 0, LATEST).error_code, NotLeaderOrFollower);
        let ends = client.call(OFFSET_FOR_LEADER_EPOCH, &topic.epoch_request(0, epoch));
        assert_code!(only(only(ends.topics).partitions).error_code, NotLeaderOrFollower);
        let deletion = delete_records(&mut client, 2, &delete_records_request(&topic, 0, -1));
        assert_code!(deletion.0, NotLeaderOrFollower);
        let _unanswered = client.send(PRODUCE, &produce.clone().with_acks(0));
        client.assert_hung_up();
    }
    assert_eq!(cluster.values(&topic, 0), [""; 0]);
}

fn consumers_read_in_their_rack(cluster: &Cluster) {
    let topic = led_topic(cluster, &[1, 2, 3]);
    let (mut leader, mut follower) = (cluster[1].client(), cluster[2].client());
    let waiting = |offset, rack| {
        rack_request(&topic, offset, rack).with_min_bytes(1).with_max_wait_ms(600_000)
    };
    leader.produce(&topic, 0, &Batch::of(["a"]));
    for (rack, expected) in
        [("r1", (-1, 1)), ("r2", (2, 0)), ("r3", (3, 0)), ("r9", (-1, 1)), ("", (-1, 1))]
    {
        assert_eq!(gist(fetch_one(&mut leader, &waiting(0, rack))), expected, "{rack:?}");
    }
    assert_eq!(gist(fetch_one(&mut follower, &waiting(0, "r2"))), (-1, 1));
    let pending = follower.send(FETCH, &waiting(1, "r2"));
    leader.produce(&topic, 0, &Batch::of(["b"]));
    assert_eq!(gist(only(fetched(follower.receive(pending)))), (-1, 1));

    // A session repeats the referral, although the offsets are no news.
    let opened = leader.call(FETCH, &waiting(2, "r2").with_session_epoch(0));
    let next = waiting(2, "r2").with_topics(Vec::new()).with_session_id(opened.session_id);
    assert_eq!(gist(only(fetched(opened))), (2, 0));
    assert_eq!(gist(fetch_one(&mut leader, &next.with_session_epoch(1))), (2, 0));

    // Only the leader knows what is beyond the end.
    assert_eq!(gist(fetch_one(&mut follower, &rack_request(&topic, 9, "r2"))), (1, 0));
    assert_code!(fetch_one(&mut leader, &waiting(9, "r2")).error_code, OffsetOutOfRange);
    assert_eq!(delete_records(&mut leader, 2, &delete_records_request(&topic, 0, 1)), (0, 1));
    let refusal = wait_for("the follower's new start", || {
        Some(fetch_one(&mut follower, &waiting(0, "r2")).error_code).filter(|code| *code != 0)
    });
    assert_code!(refusal, OffsetOutOfRange);
}

fn moves_are_throttled_listed_and_cancelled(cluster: &Cluster) {
    let (topic, mut client) = (led_topic(cluster, &[1]), cluster[3].client());
    let mut leader = cluster[1].client();
    for _ in 0..64 {
        leader.produce(&topic, 0, &Batch::filler(30_000));
    }
    let values = leader.values(&topic, 0);
    set_throttle(&mut client, SET, "131072");
    wait_for("the throttle", || throttle(&mut cluster[2].client(), "2"));
    let mut ask = |nodes: Option<&[i32]>, may_resize| {
        let request = reassign_request(&topic, 0, nodes);
        reassign(&mut client, 1, &request.with_allow_replication_factor_change(may_resize))
    };
    assert_code!(ask(Some(&[1, 2]), false), InvalidReplicationFactor);
    assert_code!(ask(Some(&[2]), false), None);
    let size_on_2 = || {
        let directory = only(
            cluster[2]
                .client()
                .call(4, &DescribeLogDirsRequest::default().with_topics(None))
                .results,
        );
        let found = directory.topics.into_iter().find(|it| it.name == topic.name);
        found.map(|it| only(it.partitions).partition_size)
    };
    let copied = wait_for("the first bytes", || size_on_2().filter(|bytes| *bytes > 0));
    assert!(copied < 64 * 30_000, "the throttle held nothing back");
    assert_eq!(moves(&mut cluster[3].client()), [[vec![2, 1], vec![2], vec![1]]]);
    assert_code!(ask(None, true), None);
    assert!(moves(&mut cluster[3].client()).is_empty());
    assert_code!(ask(None, true), NoReassignmentInProgress);
    wait_for("the copy to go", || size_on_2().is_none().then_some(()));

    assert_code!(ask(Some(&[3, 2]), true), None);
    set_throttle(&mut client, DELETE, "");
    await_nodes(cluster, &topic, &[3, 2]);
    assert!(moves(&mut client).is_empty());
    assert_eq!(cluster.values(&topic, 0), values);
    assert_code!(leader.fetch(&topic, 0, 0).error_code, NotLeaderOrFollower);
}

fn the_preferred_replica_is_elected(cluster: &Cluster) {
    let (topic, mut client) = (led_topic(cluster, &[1, 2, 3]), cluster[2].client());
    let request = election_request(&topic, 0);
    assert_code!(elect(&mut client, 2, &request).error_code, ElectionNotNeeded);
    place(cluster, &topic, &[3, 2, 1]);
    let unclean = request.clone().with_election_type(UNCLEAN);
    assert_code!(elect(&mut client, 2, &unclean).error_code, ElectionNotNeeded);
    assert_eq!(cluster.leader(&topic, 0), 1);
    let all = client.call(2, &request.with_topic_partitions(None)).replica_election_results;
    let elected = all.into_iter().find(|it| it.topic == topic.name).unwrap();
    assert_code!(only(elected.partition_result).error_code, None);
    assert_eq!(cluster.placement(2, &topic, 0).unwrap().leader, 3);
}

fn a_dead_node_is_not_offered(cluster: &mut Cluster) {
    let (shared, lone) = (led_topic(cluster, &[3, 1, 2]), led_topic(cluster, &[3]));
    let mut client = cluster[1].client();
    let unregister = UnregisterBrokerRequest::default().with_broker_id(BrokerId(3));
    assert_says(&client.call(0, &unregister).error_message.unwrap(), &["node 3 is running"]);
    cluster.stop(3, Stop::Kill);
    cluster.wait_for_layout("node 3 to be missed", |layout| {
        layout.values().all(|it| !it.in_sync.contains(&3))
    });
    assert_says(&client.call(0, &unregister).error_message.unwrap(), &["Add a node first"]);

    cluster.produce(&shared, 0, &Batch::of(["a"]));
    let data = fetch_one(&mut cluster.at_leader(&shared, 0), &rack_request(&shared, 0, "r3"));
    assert_eq!(gist(data), (-1, 1));
    for topic in [&shared, &lone] {
        let refusal = elect(&mut client, 2, &election_request(topic, 0));
        assert_code!(refusal.error_code, PreferredLeaderNotAvailable);
    }
    let refusal = elect(&mut client, 2, &election_request(&lone, 0).with_election_type(UNCLEAN));
    assert_code!(refusal.error_code, EligibleLeadersNotAvailable);
    assert_says(&refusal.error_message.unwrap(), &["ringmq cluster recover"]);

    let response = client.call(2, &quorum_request("__cluster_metadata"));
    assert_eq!(response.nodes[2].listeners[0].port, cluster.peer(3).port());
    let quorum = only(only(response.topics).partitions);
    let ends = quorum
        .current_voters
        .iter()
        .map(|it| (it.replica_id.0, it.log_end_offset >= quorum.high_watermark));
    assert_eq!(ends.collect::<Vec<_>>(), [(1, true), (2, true), (3, false)]);
    assert!([1, 2].contains(&quorum.leader_id.0) && quorum.observers.is_empty());
}

#[test]
fn stock_tools_move_elect_describe_and_read_nearby() {
    let names =
        ["kafka-reassign-partitions", "kafka-leader-election", "kafka-metadata-quorum", "kcat"];
    let [Some(reassign), Some(election), Some(quorum), Some(kcat)] = names.map(Tool::find) else {
        return;
    };
    let cluster = racked_cluster();
    let (topic, address) = (led_topic(&cluster, &[1]), cluster.kafka(2));
    let name = topic.name.as_str();
    cluster.produce(&topic, 0, &Batch::of(["a"]));

    let dir = scratch_dir();
    let file = dir.path().join("plan.json");
    let plan = json!({"version": 1, "partitions": [{"topic": name, "partition": 0, "replicas": [2, 3, 1]}]});
    fs::write(&file, plan.to_string()).unwrap();
    let run = |mode| {
        reassign
            .run(address, &format!("--reassignment-json-file {} {mode}", file.display()))
            .join("\n")
    };
    assert_says(&run("--execute --throttle 5000000"), &["Successfully started"]);
    await_nodes(&cluster, &topic, &[2, 3, 1]);
    assert_eq!(throttle(&mut cluster[3].client(), "3"), Some(5_000_000));
    assert_says(&run("--verify"), &["is completed", "Clearing topic-level throttles"]);
    assert_eq!(throttle(&mut cluster[3].client(), "3"), None);

    let elected = election.run(address, "--election-type preferred --all-topic-partitions");
    assert_says(&only(elected), &["Successfully completed", name]);
    assert_eq!(cluster.leader(&topic, 0), 2);
    let status = quorum.run(address, "describe --status").join("\n");
    assert_says(&status, &[&format!("PEER://{}", cluster.peer(3)), "CurrentObservers: []"]);

    cluster.settle();
    let read =
        kcat.run(address, &format!("-C -t {name} -o beginning -c 1 -q -J -X client.rack=r3"));
    let record: Value = serde_json::from_str(&only(read)).unwrap();
    assert_eq!((&record["payload"], &record["broker"]), (&json!("a"), &json!(3)));
}
