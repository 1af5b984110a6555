//! Several real nodes that form a cluster. Node `n` is `cluster[n]`, on host `127.0.0.(n + 1)`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::{Index, IndexMut};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::*;
use rustix::process::Signal;
use serde_json::Value;

use super::links::Links;
use super::node::Options;
use super::requests::{FETCH, LATEST, METADATA, fetched, only, text};
use super::{Batch, Client, Node, PATIENCE, Stop, StoredBatch, Topic, assert_code, wait_for};

/// A consumer that names a rack is served by followers too. No node is in this one.
pub const NO_RACK: &str = "nowhere";

pub struct Cluster {
    seats: BTreeMap<i32, Seat>,
    options: Options,
    /// The founders' `--peers`.
    peers: String,
    links: Option<Links>,
    paused: BTreeSet<i32>,
}

struct Seat {
    node: Node,
    kafka: SocketAddr,
    namesrv: SocketAddr,
    rocketmq: SocketAddr,
    amqp: SocketAddr,
    peer: SocketAddr,
}

/// A partition, as one node describes it.
#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub leader: i32,
    pub epoch: i32,
    /// The preferred leader is first.
    pub replicas: Vec<i32>,
    pub in_sync: BTreeSet<i32>,
}

impl From<&MetadataResponsePartition> for Placement {
    fn from(partition: &MetadataResponsePartition) -> Self {
        Self {
            leader: partition.leader_id.0,
            epoch: partition.leader_epoch,
            replicas: partition.replica_nodes.iter().map(|id| id.0).collect(),
            in_sync: partition.isr_nodes.iter().map(|id| id.0).collect(),
        }
    }
}

impl Placement {
    pub fn is_whole(&self) -> bool {
        self.in_sync.contains(&self.leader) && self.in_sync.len() == self.replicas.len()
    }
}

/// Every partition, by topic name and index.
pub type Layout = BTreeMap<(String, i32), Placement>;

pub fn layout_of(metadata: &MetadataResponse) -> Layout {
    let partitions = metadata.topics.iter().flat_map(|topic| {
        let name = topic.name.as_ref().map_or("", |name| name.as_str());
        topic.partitions.iter().map(|it| ((name.to_owned(), it.partition_index), it.into()))
    });
    partitions.collect()
}

pub fn is_retriable(code: i16) -> bool {
    ResponseError::try_from_code(code)
        .is_some_and(|error| error.is_retriable() || error == ResponseError::ConcurrentTransactions)
}

impl Cluster {
    /// Options for nodes that cost little.
    pub fn options() -> Options {
        Node::options()
            .flag("--memory", "128MiB")
            .set("shards", 2)
            .set("log.segment.bytes", "2MiB")
            .set("offsets.topic.num.partitions", 3)
            .set("transaction.state.log.num.partitions", 3)
            .set("leader.rebalance.delay.ms", "200ms")
    }

    pub fn start(size: i32) -> Self {
        Self::stopped(size, Self::options()).started()
    }

    /// Founders that have not run yet, so that each can still be reconfigured.
    pub fn stopped(size: i32, options: Options) -> Self {
        Self::of(size, options, None)
    }

    /// The same, with links that can be cut.
    pub fn stopped_with_links(size: i32, options: Options) -> Self {
        Self::of(size, options, Some(Links::default()))
    }

    fn of(size: i32, options: Options, links: Option<Links>) -> Self {
        let (seats, peers, paused) = Default::default();
        let mut cluster = Self { seats, options, peers, links, paused };
        for _ in 0..size {
            cluster.add_seat();
        }
        cluster.peers = cluster.list_nodes();
        for seat in cluster.seats.values_mut() {
            seat.node.reconfigure(|options| options.flag("--peers", &cluster.peers));
        }
        cluster
    }

    fn add_seat(&mut self) -> i32 {
        let id = self.seats.keys().last().map_or(1, |last| last + 1);
        let host = Self::host(id);
        let mut node = self.options.clone().flag("--host", host).stopped();
        let (kafka, mut peer) = (node.reserve("kafka.port", host), node.reserve("peer.port", host));
        let namesrv = node.reserve("rocketmq.namesrv.port", host);
        let rocketmq = node.reserve("rocketmq.port", host);
        let amqp = node.reserve("amqp.port", host);
        if let Some(links) = &mut self.links {
            peer = links.relay(peer);
            node.reconfigure(|options| options.set("peer.advertise", peer));
        }
        self.seats.insert(id, Seat { node, kafka, namesrv, rocketmq, amqp, peer });
        id
    }

    pub fn started(mut self) -> Self {
        self.start_all();
        self.settle();
        self
    }

    /// Starts the nodes that are not running, together: a founder is not ready before the others.
    pub fn start_all(&mut self) {
        let stopped: Vec<_> =
            self.ids().into_iter().filter(|id| !self[*id].is_launched()).collect();
        self.start_nodes(&stopped);
    }

    pub fn start_nodes(&mut self, ids: &[i32]) {
        for &id in ids {
            self[id].launch();
        }
        for &id in ids {
            if let Err(refusal) = self[id].await_ready() {
                panic!("node {id} did not start: {}", refusal.status);
            }
        }
    }

    /// A node that is not on the founders' list and has not run yet. It is told its id.
    pub fn add_stopped(&mut self) -> i32 {
        let (peers, id) = (self.list_nodes(), self.add_seat());
        self[id].reconfigure(|options| options.flag("--peers", peers).flag("--node-id", id));
        id
    }

    /// Gives a node the present nodes as its `--peers`, which an empty one needs once the founders
    /// are gone.
    pub fn relist(&mut self, id: i32) {
        let peers = self.list_nodes();
        self[id].reconfigure(|options| options.flag("--peers", peers));
    }

    fn list_nodes(&self) -> String {
        self.seats.values().map(|seat| seat.peer.to_string()).collect::<Vec<_>>().join(",")
    }

    /// Starts a node that joins.
    pub fn add(&mut self) -> i32 {
        let id = self.add_stopped();
        self[id].start_again();
        id
    }

    /// Takes a node out of the test's hands, as after `ringmq cluster remove`.
    pub fn take(&mut self, id: i32) -> Node {
        self.seats.remove(&id).expect("no such node").node
    }

    pub fn host(id: i32) -> Ipv4Addr {
        Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + id as u32)
    }

    pub fn ids(&self) -> Vec<i32> {
        self.seats.keys().copied().collect()
    }

    pub fn others(&self, id: i32) -> Vec<i32> {
        self.seats.keys().copied().filter(|other| *other != id).collect()
    }

    /// The nodes that are ready and not paused.
    pub fn running(&self) -> Vec<i32> {
        let answers = |id: &i32| self[*id].is_ready() && !self.paused.contains(id);
        self.ids().into_iter().filter(answers).collect()
    }

    /// A node's Kafka address, which is the same after a restart.
    pub fn kafka(&self, id: i32) -> SocketAddr {
        self.seats[&id].kafka
    }

    /// Its RocketMQ name server, likewise.
    pub fn namesrv(&self, id: i32) -> SocketAddr {
        self.seats[&id].namesrv
    }

    /// Its RocketMQ broker, likewise.
    pub fn rocketmq(&self, id: i32) -> SocketAddr {
        self.seats[&id].rocketmq
    }

    pub fn amqp(&self, id: i32) -> SocketAddr {
        self.seats[&id].amqp
    }

    /// Where other nodes reach it.
    pub fn peer(&self, id: i32) -> SocketAddr {
        self.seats[&id].peer
    }

    pub fn peers(&self) -> &str {
        &self.peers
    }

    pub fn stop(&mut self, id: i32, stop: Stop) {
        match stop {
            Stop::Terminate => self[id].terminate(),
            Stop::Kill => self[id].kill(),
        }
        self.paused.remove(&id);
    }

    /// `kill -9`, so that none has time to notice the end of another.
    pub fn kill_together(&mut self, ids: &[i32]) {
        ids.iter().for_each(|id| self[*id].signal(Signal::KILL));
        ids.iter().for_each(|id| self.stop(*id, Stop::Kill));
    }

    pub fn pause(&mut self, id: i32) {
        self[id].pause();
        self.paused.insert(id);
    }

    pub fn resume(&mut self, id: i32) {
        self[id].resume();
        self.paused.remove(&id);
    }

    pub fn links(&self) -> &Links {
        self.links.as_ref().expect("this cluster was made without links to cut")
    }

    /// One way only.
    pub fn cut(&self, from: i32, to: i32) {
        self.links().cut(Self::host(from).into(), Self::host(to).into());
    }

    /// Cuts a node off from the others. Clients still reach it.
    pub fn isolate(&self, id: i32) {
        for other in self.others(id) {
            self.cut(id, other);
            self.cut(other, id);
        }
    }

    /// A connection to some running node.
    pub fn client(&self) -> Client {
        self[self.running()[0]].client()
    }

    /// All topics, as one node sees them.
    pub fn metadata(&self, id: i32) -> MetadataResponse {
        self[id].client().call(METADATA, &MetadataRequest::default().with_topics(None))
    }

    /// A partition, as one node sees it.
    pub fn placement(&self, id: i32, topic: &Topic, partition: i32) -> Option<Placement> {
        let partitions = self[id].client().describe(topic).partitions;
        partitions.iter().find(|it| it.partition_index == partition).map(Placement::from)
    }

    /// Waits until the running nodes list each other and no more, and agree on a layout in which
    /// every partition is led and has all its replicas in sync.
    #[track_caller]
    pub fn settle(&self) -> Layout {
        self.wait_for_layout("every partition to be whole", |it| {
            it.values().all(Placement::is_whole)
        })
    }

    /// The same, once each partition is led by its first replica.
    #[track_caller]
    pub fn wait_for_preferred_leaders(&self) -> Layout {
        self.wait_for_layout("the preferred leaders to lead", |layout| {
            layout.values().all(|it| it.is_whole() && it.leader == it.replicas[0])
        })
    }

    /// What `ringmq cluster status` shows on a node.
    pub fn status(&self, id: i32) -> Value {
        self[id].get("/api/v1/cluster").1
    }

    /// The same as [`Self::settle`], once no replica moves and three nodes vote on the metadata.
    #[track_caller]
    pub fn settle_with_voters(&self) -> Layout {
        let is_calm = |id: &i32| {
            let status = self.status(*id);
            let nodes = status["nodes"].as_array().map_or(&[][..], Vec::as_slice);
            nodes.iter().filter(|node| node["voter"] == true).count() >= 3
                && nodes.iter().all(|node| node["duty"] != "filling")
                && status["moving"] == 0
                && !status["controller"].is_null()
        };
        self.wait_for_layout("the cluster to be whole and calm", |layout| {
            layout.values().all(Placement::is_whole) && self.running().iter().all(is_calm)
        })
    }

    /// Waits until the running nodes list each other and no more, and agree on such a layout.
    #[track_caller]
    pub fn wait_for_layout(&self, what: &str, is_wanted: impl Fn(&Layout) -> bool) -> Layout {
        let (running, deadline) = (self.running(), Instant::now() + PATIENCE);
        let view = |id: &i32| {
            let metadata = self.metadata(*id);
            let brokers: BTreeSet<_> = metadata.brokers.iter().map(|it| it.node_id.0).collect();
            (brokers, layout_of(&metadata))
        };
        loop {
            let mut views: Vec<_> = running.iter().map(view).collect();
            let (brokers, layout) = &views[0];
            if views.iter().all(|view| *view == views[0])
                && brokers.iter().eq(&running)
                && is_wanted(layout)
            {
                return views.remove(0).1;
            }
            assert!(Instant::now() < deadline, "waited for {what}; {running:?} see {views:?}");
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// A topic with a new name. `replicas` may be -1, for the default.
    pub fn new_topic(&self, partitions: i32, replicas: i16, settings: &[(&str, &str)]) -> Topic {
        self.create(
            Topic::unique().creatable(partitions, settings).with_replication_factor(replicas),
        )
    }

    /// A topic with a new name, and these nodes for each partition. The first of them leads.
    pub fn new_topic_on(&self, partitions: &[&[i32]], settings: &[(&str, &str)]) -> Topic {
        let assignments = partitions.iter().zip(0..).map(|(nodes, index)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(nodes.iter().copied().map(BrokerId).collect())
        });
        let topic = Topic::unique().creatable(-1, settings).with_replication_factor(-1);
        self.create(topic.with_assignments(assignments.collect()))
    }

    /// Returns once every running node knows the topic's leaders, and all its replicas are in sync.
    pub fn create(&self, topic: create_topics_request::CreatableTopic) -> Topic {
        let result = self.client().try_create(topic);
        assert_code!(result.error_code, None, "{:?}", result.error_message);
        self.wait_for_layout("a new topic to be whole", |layout| {
            let own = layout.iter().filter(|((name, _), _)| name == result.name.as_str());
            own.filter(|(_, it)| it.is_whole()).count() == result.num_partitions as usize
        });
        Topic { name: result.name, id: result.topic_id }
    }

    /// Waits for a running node that serves the partition as its leader.
    #[track_caller]
    pub fn leader(&self, topic: &Topic, partition: i32) -> i32 {
        self.leader_among(&self.running(), topic, partition)
    }

    #[track_caller]
    pub fn leader_among(&self, ids: &[i32], topic: &Topic, partition: i32) -> i32 {
        let leads = |id: &i32| {
            self.placement(*id, topic, partition).is_some_and(|it| it.leader == *id)
                && self[*id].client().list_offset(topic, partition, LATEST).error_code == 0
        };
        wait_for("a leader", || ids.iter().copied().find(leads))
    }

    /// A connection to a partition's present leader.
    #[track_caller]
    pub fn at_leader(&self, topic: &Topic, partition: i32) -> Client {
        self[self.leader(topic, partition)].client()
    }

    /// Sends a batch with `acks=all` to whichever node leads, until it is acknowledged.
    #[track_caller]
    pub fn produce(&self, topic: &Topic, partition: i32, batch: &Batch) -> i64 {
        wait_for("an acknowledgement", || {
            let result =
                self.at_leader(topic, partition).try_produce(topic, partition, batch.encode());
            assert!(result.error_code == 0 || is_retriable(result.error_code), "{result:?}");
            (result.error_code == 0).then_some(result.base_offset)
        })
    }

    /// A partition's values, as text, from its leader.
    #[track_caller]
    pub fn values(&self, topic: &Topic, partition: i32) -> Vec<String> {
        self.at_leader(topic, partition).values(topic, partition)
    }

    /// Waits until one node's own replica of partition 0 holds these values and no others.
    #[track_caller]
    pub fn wait_for_copy(&self, id: i32, topic: &Topic, wanted: &[&str]) {
        let request = topic.fetch_request([(0, 0)]).with_rack_id(text(NO_RACK));
        wait_for(&format!("node {id} to have {wanted:?}"), || {
            let data = only(fetched(self[id].client().call(FETCH, &request)));
            let records = StoredBatch::all_in(&data).into_iter().flat_map(|batch| batch.records);
            records.map(|record| record.text()).eq(wanted.iter().copied()).then_some(())
        });
    }

    /// Waits for a running node that serves the group as its coordinator.
    #[track_caller]
    pub fn coordinator(&self, group: &GroupId) -> i32 {
        let find = FindCoordinatorRequest::default().with_coordinator_keys(vec![group.0.clone()]);
        let coordinates = |id: &i32| {
            let mut client = self[*id].client();
            let found = only(client.call(4, &find).coordinators);
            (found.error_code, found.node_id.0) == (0, *id)
                && client.describe_group(group).error_code == 0
        };
        wait_for("a coordinator", || self.running().into_iter().find(coordinates))
    }
}

impl Index<i32> for Cluster {
    type Output = Node;

    fn index(&self, id: i32) -> &Node {
        &self.seats[&id].node
    }
}

impl IndexMut<i32> for Cluster {
    fn index_mut(&mut self, id: i32) -> &mut Node {
        &mut self.seats.get_mut(&id).expect("no such node").node
    }
}
