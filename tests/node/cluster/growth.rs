//! A single node becomes a cluster, and a cluster takes in more nodes.

use crate::support::cluster::Layout;
use crate::support::groups::group_id;
use crate::support::{Batch, Cluster, Stop, Topic, assert_code};

const PARTITIONS: i32 = 9;

fn copies(layout: &Layout, topic: &str) -> Vec<usize> {
    let own = layout.iter().filter(|((name, _), _)| name == topic);
    own.map(|(_, placement)| placement.replicas.len()).collect()
}

fn batch(partition: i32, producer: i64) -> Batch {
    Batch::of([format!("first of {partition}"), "second".to_owned()]).sent_by(producer, 0, 0)
}

#[track_caller]
fn assert_intact(cluster: &Cluster, topic: &Topic, producer: i64) {
    for partition in 0..PARTITIONS {
        assert_eq!(cluster.produce(topic, partition, &batch(partition, producer)), 0, "a retry");
        assert_eq!(cluster.values(topic, partition), [&format!("first of {partition}"), "second"]);
    }
}

#[test]
fn a_single_node_with_data_grows_to_three_and_a_fourth_takes_its_share() {
    let mut cluster = Cluster::stopped(3, Cluster::options());
    cluster[1].reconfigure(|options| options.unflag("--peers"));
    cluster.start_nodes(&[1]);
    let (topic, single) = (cluster.new_topic(PARTITIONS, -1, &[]), cluster.new_topic(1, 1, &[]));
    let (producer, group) = (cluster.client().new_producer_id(), group_id("readers"));
    for partition in 0..PARTITIONS {
        cluster.produce(&topic, partition, &batch(partition, producer));
    }
    cluster.coordinator(&group);
    assert_code!(cluster.client().commit(&group, &topic, 2), None);
    let cluster_id = cluster.metadata(1).cluster_id;

    cluster.stop(1, Stop::Terminate);
    cluster.relist(1);
    cluster.start_all();
    let layout = cluster.settle_with_voters();
    assert_eq!(copies(&layout, &topic.name), [3; PARTITIONS as usize]);
    assert_eq!(copies(&layout, "__consumer_offsets"), [3; 3]);
    assert_eq!(copies(&layout, &single.name), [1], "it was created with one replica");
    assert_eq!(cluster.metadata(3).cluster_id, cluster_id);
    assert_ne!(cluster[3].client().new_producer_id(), producer);

    cluster.stop(1, Stop::Kill);
    assert_intact(&cluster, &topic, producer);
    assert_eq!(cluster[cluster.coordinator(&group)].client().committed(&group, &topic), 2);
    cluster.start_all();

    cluster.add();
    cluster.settle_with_voters();
    let layout = cluster.wait_for_preferred_leaders();
    for id in cluster.ids() {
        // There are 37 replicas of 13 partitions.
        let replicas = layout.values().filter(|it| it.replicas.contains(&id)).count();
        let leads = layout.values().filter(|it| it.leader == id).count();
        assert!((8..=10).contains(&replicas) && (2..=4).contains(&leads), "{id} in {layout:?}");
    }
    assert_intact(&cluster, &topic, producer);
}
