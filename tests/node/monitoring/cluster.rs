//! Each fact is reported by one node, and the loss of nodes raises alerts on the others.

use serde_json::json;

use super::{wait_for_alert, wait_for_no_alert, watchful};
use crate::support::groups::group_id;
use crate::support::{Batch, Cluster, Stop, wait_for};

/// Waits until a metric's series on all running nodes add up to `value`.
#[track_caller]
fn wait_for_sum(cluster: &Cluster, name: &str, part: &str, value: f64) {
    wait_for(&format!("{name} with {part} to add up to {value}"), || {
        let each = cluster.running().into_iter().map(|id| cluster[id].scrape().sum_of(name, part));
        (each.flatten().reduce(|sum, value| sum + value) == Some(value)).then_some(())
    });
}

#[test]
fn sums_are_right_and_dead_nodes_raise_alerts_until_they_are_back() {
    let options = watchful(Cluster::options()).set("metrics.interval.ms", 100);
    let mut cluster = Cluster::stopped(3, options).started();
    let topic = cluster.new_topic_on(&[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]], &[]);
    let (name, group) = (topic.name.as_str(), group_id("billing"));
    cluster.new_topic_on(&[&[3]], &[]);
    for partition in 0..3 {
        cluster.produce(&topic, partition, &Batch::of(["x"; 10]));
    }
    wait_for("a coordinator", || {
        cluster.ids().into_iter().find(|id| cluster[*id].client().commit(&group, &topic, 4) == 0)
    });
    cluster.settle_with_voters();
    for (metric, part, value) in [
        ("ringmq_received_messages_total", "", 30.0),
        ("ringmq_topic_messages", name, 30.0),
        ("ringmq_topic_backlog_messages", name, 6.0),
        ("ringmq_group_lag_messages", "billing", 6.0),
        // With the three of the offsets topic.
        ("ringmq_cluster_partitions", "", 7.0),
        ("ringmq_leaders", "", 7.0),
        ("ringmq_replicas", "", 19.0),
        ("ringmq_cluster_node_up", "", 3.0),
        ("ringmq_cluster_under_replicated_partitions", "", 0.0),
    ] {
        wait_for_sum(&cluster, metric, part, value);
    }
    let replicated = |id| cluster[id].scrape().sum("ringmq_replication_duration_seconds_sum");
    assert!(cluster.ids().into_iter().filter_map(replicated).sum::<f64>() > 0.0);

    cluster.stop(3, Stop::Kill);
    wait_for_sum(&cluster, "ringmq_cluster_leaderless_partitions", "", 1.0);
    wait_for_sum(&cluster, "ringmq_cluster_under_replicated_partitions", "", 7.0);
    wait_for_sum(&cluster, "ringmq_followers_out_of_sync", "", 6.0);
    wait_for_sum(&cluster, "ringmq_group_lag_messages", "billing", 6.0);
    wait_for_sum(&cluster, "ringmq_alerts", "\"NodeDown\",state=\"firing\"", 1.0);
    for id in [1, 2] {
        assert_eq!(wait_for_alert(&cluster[id], "NodeDown")["subject"]["name"], "3");
        wait_for_alert(&cluster[id], "PartitionsLeaderless");
        wait_for_alert(&cluster[id], "PartitionsUnderReplicated");
        assert_eq!(cluster[id].get("/api/v1/alerts").1["silent"], json!([3]));
    }

    // The last node has no controller to rely on.
    cluster.stop(1, Stop::Kill);
    wait_for_sum(&cluster, "ringmq_cluster_has_controller", "", 0.0);
    wait_for_sum(&cluster, "ringmq_cluster_leaderless_partitions", "", 7.0);
    wait_for_sum(&cluster, "ringmq_alerts", "\"NodeDown\",state=\"firing\"", 2.0);

    cluster.start_all();
    cluster.settle();
    for alert in ["NodeDown", "PartitionsLeaderless", "PartitionsUnderReplicated"] {
        wait_for_no_alert(&cluster[1], alert);
    }
    wait_for_sum(&cluster, "ringmq_cluster_node_up", "", 3.0);
}
