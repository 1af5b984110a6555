//! What producers and consumers see when nodes die, hang or are cut off.

use crate::support::{Batch, Cluster, Stop};

#[test]
fn a_killed_or_cut_off_leader_is_replaced_and_takes_the_lead_back() {
    let mut cluster = Cluster::stopped_with_links(3, Cluster::options()).started();
    let topic = cluster.new_topic_on(&[&[2, 3, 1]], &[]);
    assert_eq!(cluster.produce(&topic, 0, &Batch::of(["a"])), 0);
    cluster.stop(2, Stop::Kill);
    assert_eq!(cluster.produce(&topic, 0, &Batch::of(["b"])), 1);
    cluster.start_all();
    cluster.leader_among(&[2], &topic, 0);
    cluster.isolate(2);
    cluster.leader_among(&[1, 3], &topic, 0);
    cluster.links().heal();
    cluster.leader_among(&[2], &topic, 0);
    cluster.settle();
    assert_eq!(cluster.values(&topic, 0), ["a", "b"]);
}
