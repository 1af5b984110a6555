//! What is settled stays so, and what was locked comes back.

use crate::support::groups::group_id;
use crate::support::share::{ACCEPT, REJECT, RELEASE, Sharer};
use crate::support::{Batch, Cluster, Node, Stop, assert_code, wait_for};

/// Leaves the first of five records released, and the last locked.
fn settle_some(sharer: &mut Sharer) {
    assert_eq!(sharer.take(9), [(0, 4, 1)]);
    assert_code!(sharer.acknowledge(&[(0, 3, &[RELEASE, ACCEPT, REJECT, ACCEPT])]), None);
}

#[test]
fn members_settings_and_progress_outlast_a_restart() {
    let mut node = Node::start();
    let mut client = node.client();
    let topic = client.new_topic(1);
    let group = client.new_share_group(&[("share.delivery.count.limit", "2")]);
    client.produce(&topic, 0, &Batch::of(["a", "b", "c", "d", "e"]));
    let mut ann = Sharer::new(node.kafka(), &group, &topic).joined();
    settle_some(&mut ann);
    node.restart(Stop::Kill);
    ann.reconnect(node.kafka(), node.kafka());
    assert_code!(ann.beat(), None);
    assert_eq!(ann.take(9), [(0, 0, 2), (4, 4, 2)]);
    assert_code!(ann.acknowledge(&[(0, 0, &[RELEASE]), (4, 4, &[RELEASE])]), None);
    assert_eq!(node.client().share_offsets(&group), [(5, 0)]);
}

#[test]
fn a_group_goes_on_after_its_leader_and_coordinator_is_killed() {
    let mut cluster = Cluster::start(3);
    let group = group_id("workers");
    cluster.coordinator(&group);
    cluster.wait_for_preferred_leaders();
    let victim = cluster.coordinator(&group);
    let others = cluster.others(victim);
    let topic = cluster.new_topic_on(&[&[victim, others[0], others[1]]], &[]);
    let mut client = cluster[others[0]].client();
    assert_code!(client.set_for_group(&group, "share.auto.offset.reset", "earliest"), None);
    cluster.produce(&topic, 0, &Batch::of(["a", "b", "c", "d", "e"]));
    let mut ann = Sharer::new(cluster.kafka(victim), &group, &topic).joined();

    ann.reconnect(cluster.kafka(victim), cluster.kafka(others[0]));
    let misled = ann.send(&ann.fetch_request(9, &[]));
    let partition = &misled.responses[0].partitions[0];
    assert_code!(partition.error_code, NotLeaderOrFollower);
    assert_eq!(
        [partition.current_leader.leader_id, misled.node_endpoints[0].node_id.0],
        [victim; 2]
    );
    ann.reconnect(cluster.kafka(victim), cluster.kafka(victim));
    settle_some(&mut ann);

    cluster.stop(victim, Stop::Kill);
    let (coordinator, leader) =
        (cluster.coordinator(&group), cluster.leader_among(&others, &topic, 0));
    ann.reconnect(cluster.kafka(coordinator), cluster.kafka(leader));
    wait_for("the member's heartbeat", || (ann.beat() == 0).then_some(()));
    assert_eq!(ann.take(9), [(0, 0, 2), (4, 4, 2)]);
    ann.close(&[(0, 0, &[ACCEPT]), (4, 4, &[ACCEPT])]);
    for node in others {
        let shown = cluster[node].api().get("groups/workers").ok();
        assert_eq!([&shown["lag"], &shown["partitions"][0]["committed"]], [0, 5]);
    }
}
