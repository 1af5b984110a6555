//! The name server. All nodes together are one broker, whose master is the client's entry node.

use std::net::IpAddr;
use std::rc::Rc;

use ringmq_record::NodeId;
use serde_json::{Map, Value, json};

use super::Request;
use crate::cluster::{Metadata, Node};
use crate::config::Endpoint;
use crate::rocketmq::codes::{Refusal, Status};
use crate::rocketmq::command::Command;
use crate::rocketmq::topics::{Listing, RETRY_PREFIX, check_topic_name, find_topic};
use crate::rocketmq::{Outcome, RocketMq, json};

pub const MASTER_ID: i64 = 0;
/// From RocketMQ 4.9.4 on, clients are sent routes in standard JSON.
const FIRST_WITH_QUOTED_KEYS: i32 = 401;

/// The id under which a node of a cluster is listed as a slave: its own, unless that is a master's.
pub fn broker_id(node: NodeId) -> i64 {
    if node.0 == 0 { 1 << 31 } else { node.0.into() }
}

/// A client takes the node with its highest score, so it stays there while other nodes come and go.
/// Every node, of any version, must compute the same.
fn score(client: IpAddr, node: NodeId) -> u64 {
    let mix = |mut bits: u64| {
        bits = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        bits ^ bits >> 31
    };
    let client = match client {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    };
    mix(mix(mix((client >> 64) as u64) ^ client as u64) ^ node.0 as u64)
}

impl RocketMq {
    /// The nodes that are up and have a broker's port, in the order of their ids.
    pub fn live_brokers<'a>(
        &'a self,
        metadata: &'a Metadata,
    ) -> impl Iterator<Item = (&'a Node, &'a Endpoint)> + Clone {
        let live = metadata.nodes().iter().filter(|it| it.is_up || it.id == self.broker.node_id());
        live.filter_map(|node| Some((node, self.broker.endpoints(node).rocketmq.as_ref()?)))
    }
}

/// RocketMQ's `BrokerData`.
fn broker_data(front: &RocketMq, client: IpAddr, quotes_keys: bool) -> Result<Value, Refusal> {
    let (metadata, settings) = (front.broker.metadata(), front.broker.settings());
    let live = front.live_brokers(&metadata);
    let entry = live.clone().max_by_key(|(node, _)| (node.is_open(), score(client, node.id)));
    let (_, master) = entry.ok_or_else(|| {
        Refusal::new(Status::SERVICE_NOT_AVAILABLE, "no node that is up has a rocketmq.port")
    })?;
    let slaves = live.filter(|_| !metadata.is_alone()).map(|(node, at)| (broker_id(node.id), at));
    let key = |id: i64| if quotes_keys { id.to_string() } else { json::bare_key(id) };
    let addresses: Map<_, _> = std::iter::once((MASTER_ID, master))
        .chain(slaves)
        .map(|(id, endpoint)| (key(id), endpoint.to_string().into()))
        .collect();
    Ok(json!({
        "cluster": settings.rocketmq_cluster_name,
        "brokerName": settings.rocketmq_broker_name,
        "brokerAddrs": addresses,
        "enableActingMaster": false,
    }))
}

fn listing(front: &RocketMq, name: &str) -> Result<Listing, Refusal> {
    find_topic(&front.broker.metadata(), name).map(Listing::of).or_else(|missing| {
        // A consumer asks for its group's before anything has made that.
        if name.starts_with(RETRY_PREFIX) && check_topic_name(name).is_ok() {
            return Ok(Listing::ONE_QUEUE);
        }
        front.built_in_topic(name).ok_or(missing)
    })
}

pub async fn route(front: Rc<RocketMq>, request: Request) -> Outcome {
    let Command { fields, version, .. } = &request.command;
    let Listing { read, write, permission } = listing(&front, fields.text("topic")?)?;
    let quotes_keys =
        *version >= FIRST_WITH_QUOTED_KEYS || fields.get("acceptStandardJsonOnly") == Some("true");
    let route = json!({
        "brokerDatas": [broker_data(&front, request.session.peer.ip(), quotes_keys)?],
        "queueDatas": [{
            "brokerName": front.broker.settings().rocketmq_broker_name,
            "readQueueNums": read,
            "writeQueueNums": write,
            "perm": permission,
            "topicSysFlag": 0,
        }],
        "filterServerTable": {},
    });
    Ok(Command::json(&route))
}

pub async fn cluster(front: Rc<RocketMq>, request: Request) -> Outcome {
    let settings = front.broker.settings();
    let (cluster, broker) = (&settings.rocketmq_cluster_name, &settings.rocketmq_broker_name);
    let tables = json!({
        "brokerAddrTable": { broker: broker_data(&front, request.session.peer.ip(), false)? },
        "clusterAddrTable": { cluster: [broker] },
    });
    Ok(Command::json(&tables))
}

/// Tools look some settings up in a name server's table of values, which is always empty here.
pub async fn stored_value(_: Rc<RocketMq>, _: Request) -> Outcome {
    Err(Refusal::new(Status::QUERY_NOT_FOUND, "this name server stores no values"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_clients_spread_evenly_over_the_nodes() {
        let mut clients = [0; 3];
        for host in 0..3000u32 {
            let client = IpAddr::from((0x0A00_0000 + host).to_be_bytes());
            let entry = (0..3usize).max_by_key(|at| score(client, NodeId(*at as i32 + 1)));
            clients[entry.unwrap()] += 1;
        }
        assert!(clients.iter().all(|count| (900..1100).contains(count)), "{clients:?}");
    }
}
