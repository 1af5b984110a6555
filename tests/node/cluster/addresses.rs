//! Racks, and the addresses that each listener's clients are given.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::{FindCoordinatorRequest, MetadataRequest};

use crate::support::groups::group_id;
use crate::support::requests::METADATA;
use crate::support::{Batch, Client, Cluster};

const RACKS: [&str; 4] = ["east", "east", "west", "north"];

fn rack(id: i32) -> &'static str {
    RACKS[id as usize - 1]
}

/// Nothing ever connects to it.
fn outside(id: i32) -> String {
    format!("edge-{id}.invalid:{}", 19_000 + id)
}

fn brokers(client: &mut Client) -> BTreeMap<i32, (String, String)> {
    let brokers = client.call(METADATA, &MetadataRequest::default()).brokers.into_iter();
    let rows = brokers.map(|it| {
        (it.node_id.0, (format!("{}:{}", it.host.as_str(), it.port), it.rack.unwrap().to_string()))
    });
    rows.collect()
}

#[test]
fn replicas_span_racks_and_each_listener_gives_its_own_addresses() {
    let mut cluster = Cluster::stopped(4, Cluster::options());
    let mut external = BTreeMap::new();
    for id in cluster.ids() {
        external.insert(id, cluster[id].reserve("kafka.external.port", Cluster::host(id)));
        cluster[id].reconfigure(|options| {
            options.set("broker.rack", rack(id)).set("kafka.external.advertise", outside(id))
        });
    }
    let cluster = cluster.started();
    let (topic, group) = (cluster.new_topic(8, 3, &[]), group_id("readers"));
    cluster.coordinator(&group);
    let layout = cluster.settle_with_voters();
    for placement in layout.values() {
        let racks: BTreeSet<_> = placement.replicas.iter().copied().map(rack).collect();
        assert_eq!(racks.len(), 3, "{layout:?}");
    }
    let leaders: BTreeSet<_> = layout.values().map(|placement| placement.leader).collect();
    assert_eq!(leaders.len(), 4, "{layout:?}");

    let expected = |address: &dyn Fn(i32) -> String| -> BTreeMap<_, _> {
        cluster.ids().into_iter().map(|id| (id, (address(id), rack(id).to_owned()))).collect()
    };
    for id in cluster.ids() {
        let mut outsider = Client::connect(external[&id]);
        assert_eq!(brokers(&mut outsider), expected(&outside));
        assert_eq!(
            brokers(&mut cluster[id].client()),
            expected(&|id| cluster.kafka(id).to_string())
        );
        let found = outsider.call(3, &FindCoordinatorRequest::default().with_key(group.0.clone()));
        assert_eq!(format!("{}:{}", found.host.as_str(), found.port), outside(found.node_id.0));
    }
    Client::connect(external[&cluster.leader(&topic, 0)]).produce(&topic, 0, &Batch::of(["in"]));
    assert_eq!(cluster.values(&topic, 0), ["in"]);
}
