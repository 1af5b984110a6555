//! The cluster's state, for people.

use crate::admin::model::{ClusterStatus, Duty, NodeStatus, Placement, TroubledPartition};
use crate::cli::terminal::{cell, counted, escape, listed, titled_table};

const MAX_SHOWN: usize = 20;

pub(super) fn describe(status: &ClusterStatus) -> String {
    let ClusterStatus { id, version, node, leaderless, under_replicated, moving, .. } = status;
    let nodes = counted(status.nodes.len() as i64, "node");
    let mut text = escape(&format!("Cluster {id}: {nodes}, version {version}")) + "\n";
    if status.controller.is_none() {
        text += &format!(
            "There is no controller: node {node} cannot reach a majority of the metadata's voters, \
             and what it\nknows may be out of date. If they are gone for good, see `ringmq cluster \
             recover --help`.\n"
        );
    }
    let titles =
        ["NODE", "ADDRESS", "RACK", "STATE", "DUTY", "REPLICAS", "LEADERS", "VERSIONS", "METADATA"];
    let rows = status.nodes.iter().map(|node| node_row(node, status.controller));
    text += &format!(
        "\n{}\n{}: {leaderless} without a leader, {under_replicated} under-replicated, \
         {moving} moving\n",
        titled_table(titles, rows),
        counted(status.partitions as i64, "partition")
    );
    if !status.troubled.is_empty() {
        let titles = ["TOPIC", "PARTITION", "TROUBLE", "LEADER", "REPLICAS", "IN-SYNC"];
        let shown = &status.troubled[..status.troubled.len().min(MAX_SHOWN)];
        text += &format!("\n{}", titled_table(titles, shown.iter().map(troubled_row)));
        if shown.len() < status.troubled.len() {
            text += "There are more; `ringmq topic describe` shows all of a topic's.\n";
        }
    }
    text
}

fn node_row(node: &NodeStatus, controller: Option<i32>) -> [String; 9] {
    let duty = match node.duty {
        Duty::Filling => "filling",
        Duty::Serving => "serving",
        Duty::Draining => "draining",
        Duty::Drained => "drained",
        Duty::Leaving => "leaving",
    };
    let role = match node.voter {
        _ if controller == Some(node.id) => "controller",
        true => "voter",
        false => "copy",
    };
    let [oldest, newest] = node.versions;
    [
        node.id.to_string(),
        cell(node.address.as_ref()),
        cell(node.rack.as_ref()),
        if node.up { "up" } else { "down" }.to_owned(),
        duty.to_owned(),
        node.replicas.to_string(),
        node.leaders.to_string(),
        if oldest == newest { oldest.to_string() } else { format!("{oldest}-{newest}") },
        role.to_owned(),
    ]
}

fn troubled_row(row: &TroubledPartition) -> [String; 6] {
    let Placement { leader, replicas, in_sync } = &row.placement;
    let (partition, trouble) = (row.partition.to_string(), row.trouble.replace('_', "-"));
    [row.topic.clone(), partition, trouble, cell(*leader), listed(replicas), listed(in_sync)]
}
