//! What producers and consumers see when nodes die, hang or are cut off.

use kafka_protocol::messages::produce_response::PartitionProduceResponse;

use crate::support::cluster::is_retriable;
use crate::support::groups::group_id;
use crate::support::requests::{LATEST, PRODUCE, produced};
use crate::support::{Batch, Cluster, Node, Stop, Topic, assert_code, wait_for};

const ALL: i16 = -1;

/// One attempt, which the node gives up soon.
fn send(node: &Node, topic: &Topic, acks: i16, value: &str) -> PartitionProduceResponse {
    let request = topic.produce_request([(0, Batch::of([value]).encode())]);
    produced(node.client().call(PRODUCE, &request.with_acks(acks).with_timeout_ms(300)))
}

#[track_caller]
fn assert_retriable(code: i16) {
    assert!(is_retriable(code), "error {code} is not one that a client retries");
}

#[track_caller]
fn wait_for_in_sync(cluster: &Cluster, asked: &[i32], topic: &Topic, wanted: &[i32]) {
    for &id in asked {
        wait_for(&format!("node {id} to say that {wanted:?} are in sync"), || {
            cluster.placement(id, topic, 0).filter(|it| it.in_sync.iter().eq(wanted))
        });
    }
}

#[test]
fn a_cut_off_leader_stops_answering_and_later_takes_the_lead_back() {
    let cluster = Cluster::stopped_with_links(3, Cluster::options()).started();
    let topic = cluster.new_topic_on(&[&[2, 3, 1]], &[]);
    let producer = cluster.client().new_producer_id();
    let batch = |value, sequence| Batch::of([value]).sent_by(producer, 0, sequence);
    assert_eq!(cluster.produce(&topic, 0, &batch("a", 0)), 0);
    let first_epoch = cluster[2].client().leader_epoch(&topic, 0);

    cluster.isolate(2);
    let unconfirmed = send(&cluster[2], &topic, ALL, "never confirmed");
    assert_retriable(unconfirmed.error_code);
    assert_eq!(unconfirmed.base_offset, -1);
    let mut heir = cluster[cluster.leader_among(&[1, 3], &topic, 0)].client();
    let second_epoch = heir.leader_epoch(&topic, 0);
    assert!(second_epoch > first_epoch);
    assert_eq!(heir.produce(&topic, 0, &batch("a", 0)), 0, "a retry was not recognised");
    let gap = heir.try_produce(&topic, 0, batch("c", 2).encode());
    assert_code!(gap.error_code, OutOfOrderSequenceNumber);
    assert_eq!(heir.produce(&topic, 0, &batch("b", 1)), 1);

    assert_retriable(cluster[2].client().list_offset(&topic, 0, LATEST).error_code);
    wait_for("the old leader to step down", || {
        cluster.placement(2, &topic, 0).filter(|it| it.leader != 2)
    });
    assert_code!(send(&cluster[2], &topic, 1, "refused").error_code, NotLeaderOrFollower);
    assert_code!(cluster[2].client().fetch(&topic, 0, 2).error_code, NotLeaderOrFollower);

    cluster.links().heal();
    cluster.leader_among(&[2], &topic, 0);
    assert!(cluster[2].client().leader_epoch(&topic, 0) > second_epoch);
    assert_eq!(cluster.produce(&topic, 0, &batch("b", 1)), 1, "a retry was not recognised");
    assert_eq!(cluster.values(&topic, 0), ["a", "b"]);
}

#[test]
fn the_isr_is_truthful_and_without_a_majority_nothing_is_acknowledged() {
    let mut cluster = Cluster::start(3);
    let strict = cluster.new_topic_on(&[&[1, 2, 3]], &[("min.insync.replicas", "3")]);
    let plain = cluster.new_topic_on(&[&[1, 2, 3]], &[]);
    let group = group_id("readers");
    cluster.coordinator(&group);
    cluster.produce(&strict, 0, &Batch::of(["on three"]));

    cluster.stop(3, Stop::Kill);
    wait_for_in_sync(&cluster, &[1, 2], &strict, &[1, 2]);
    assert_code!(send(&cluster[1], &strict, ALL, "refused").error_code, NotEnoughReplicas);
    assert_code!(send(&cluster[1], &strict, 1, "acks=1").error_code, None);
    cluster.produce(&plain, 0, &Batch::of(["on two"]));

    cluster.start_all();
    wait_for_in_sync(&cluster, &[1, 2, 3], &strict, &[1, 2, 3]);
    cluster.produce(&strict, 0, &Batch::of(["on three again"]));
    cluster.wait_for_copy(3, &strict, &["on three", "acks=1", "on three again"]);

    cluster.settle();
    cluster.kill_together(&[2, 3]);
    assert_retriable(send(&cluster[1], &plain, ALL, "unknown").error_code);
    assert_retriable(cluster[1].client().commit(&group, &plain, 1));
    wait_for("the last node to give up the lead", || {
        cluster.placement(1, &plain, 0).filter(|it| it.leader == -1)
    });
    for acks in [1, ALL] {
        assert_code!(send(&cluster[1], &plain, acks, "refused").error_code, NotLeaderOrFollower);
    }

    cluster.start_nodes(&[3]);
    cluster.produce(&plain, 0, &Batch::of(["on two again"]));
    let mut values = cluster.values(&plain, 0);
    values.retain(|value| value != "unknown");
    assert_eq!(values, ["on two", "on two again"]);
}

#[test]
fn a_master_outlives_its_slave_and_a_slave_waits_for_its_master() {
    let mut cluster = Cluster::start(2);
    let topic = cluster.new_topic(1, -1, &[]);
    assert_eq!(cluster.placement(1, &topic, 0).unwrap().replicas, [1, 2]);

    cluster.pause(2);
    cluster.produce(&topic, 0, &Batch::of(["slave hung"]));
    let in_sync = cluster.placement(1, &topic, 0).unwrap().in_sync;
    assert_eq!(in_sync, [1].into(), "acknowledged without a slave that counts as in sync");
    cluster.stop(2, Stop::Kill);
    cluster[1].restart(Stop::Kill);
    cluster.produce(&topic, 0, &Batch::of(["slave dead"]));

    cluster.start_all();
    cluster.wait_for_copy(2, &topic, &["slave hung", "slave dead"]);
    cluster.stop(1, Stop::Kill);
    assert_code!(send(&cluster[2], &topic, 1, "refused").error_code, NotLeaderOrFollower);
    cluster.start_all();
    assert_eq!(cluster.leader(&topic, 0), 1);
    assert_eq!(cluster.values(&topic, 0), ["slave hung", "slave dead"]);
}
