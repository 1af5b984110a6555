//! Whole nodes on simulated disks and clocks, with one topic.

use std::any::Any;
use std::cell::{OnceCell, RefCell};
use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use ringmq::amqp::Amqp;
use ringmq::broker::{Broker, Parts};
use ringmq::cluster::{Endpoints, NewTopic, Seats};
use ringmq::config::{Endpoint, Settings, ShardBudget, Source};
use ringmq::fuzzing::{Job, NodeView, start_admin};
use ringmq::kafka::{Kafka, Listener};
use ringmq::net::peer::Peers;
use ringmq::net::{Connection, Door, Router, ShardId};
use ringmq::rocketmq::RocketMq;
use ringmq_io::sim::{Machine, Simulation};
use ringmq_io::{Io, Pool};
use ringmq_replica::{Store, StoreConfig};

use super::wire::{Plug, Wire, endpoint};
use super::{Client, listen};

pub const TOPIC: &str = "t";
pub const DIRECTORY: &str = "/log";
/// In simulated time.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const MEMORY: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setup {
    Alone,
    /// It demands a login. The password of `admin` is `a-password`.
    Closed,
    /// It seals a segment, and writes a key file, every few records.
    Cramped,
    Three,
}

impl Setup {
    fn settings(self) -> Settings {
        let own: &[_] = match self {
            Self::Alone | Self::Cramped => &[],
            Self::Closed => &[("auth", "required"), ("admin.password", "a-password")],
            Self::Three => &[("peers", "node:1,node:2,node:3")],
        };
        let common = [
            ("offsets.topic.num.partitions", "1"),
            ("holding.topic.num.partitions", "1"),
            ("transaction.state.log.num.partitions", "1"),
            ("group.initial.rebalance.delay.ms", "0"),
            ("connection.failed.authentication.delay.ms", "0"),
            ("log.key.index", "true"),
        ];
        let mut settings = Settings::default();
        for (key, value) in common.iter().chain(own) {
            settings.set(key, value, Source::Default).unwrap();
        }
        settings
    }

    pub fn store_config(self) -> StoreConfig {
        let budget = ShardBudget::new(MEMORY, 1);
        let mut config = ringmq::node::store_config(&self.settings(), budget, 1);
        config.log.segment_bytes = 1 << 20;
        if self == Self::Cramped {
            (config.log.segment_bytes, config.log.max_entries_per_segment) = (128 << 10, 24);
        }
        config
    }
}

#[derive(Clone)]
pub struct Node {
    pub broker: Broker,
    pub store: Store,
    pub peers: Rc<Peers>,
}

pub struct Cluster {
    pub nodes: Vec<Node>,
    pub machines: Vec<Machine>,
    pub wire: Rc<Wire>,
    kafka: [Rc<Listener>; 2],
    rocketmq: Rc<RocketMq>,
    amqp: Rc<Amqp>,
    http: OnceCell<(Box<dyn Any>, SocketAddr, mpsc::Receiver<Job>)>,
    simulation: Simulation,
}

struct Jobs(mpsc::Sender<Job>);

impl NodeView for Jobs {
    fn is_serving(&self) -> bool {
        true
    }

    fn shards(&self) -> serde_json::Value {
        serde_json::json!([])
    }

    fn submit(&self, job: Job) {
        self.0.send(job).ok();
    }
}

async fn start(io: Io, setup: Setup, plug: Plug) -> Node {
    let (settings, wire, number) = (Arc::new(setup.settings()), plug.0.clone(), plug.1);
    let seats = Seats::new(settings.clone());
    let opening = Store::open(&io, Path::new(DIRECTORY), setup.store_config(), seats.machines());
    let (store, peers) = (opening.await.unwrap(), Peers::new(io.clone(), plug));
    let broker = Broker::new(Parts {
        router: Router::alone(io.clone()),
        io,
        settings,
        // So little that a few timers make pages and checkpoints.
        budget: ShardBudget { holding: 1024, ..ShardBudget::new(MEMORY, 1) },
        peers: peers.clone(),
        seats,
        stores: vec![store.clone()],
    });
    wire.brokers.borrow_mut()[number] = Some(broker.clone());
    // Only advertised. An address needs no lookup.
    let clients = Some(Endpoint { host: "127.0.0.1".to_owned(), port: 1 });
    let endpoints = Endpoints {
        peer: Some(endpoint(number)),
        kafka: clients.clone(),
        rocketmq: clients,
        ..Endpoints::default()
    };
    broker.enter(endpoints).await.unwrap();
    broker.set_up_admin().await.unwrap();
    broker.until_ready().await;
    Node { broker, store, peers }
}

impl Cluster {
    pub fn found(setup: Setup, pool: &Pool) -> Self {
        let size = if setup == Setup::Three { 3 } else { 1 };
        let (simulation, wire) = (Simulation::new(1), Rc::new(Wire::default()));
        wire.brokers.replace(vec![None; size]);
        let machines: Vec<_> = (0..size).map(|_| simulation.add_machine()).collect();
        let started = Rc::new(RefCell::new(vec![None; size]));
        for (number, machine) in machines.iter().enumerate() {
            machine.disk().create_directory(Path::new(DIRECTORY));
            let (io, started) = (machine.boot(pool.clone()), started.clone());
            let starting = start(io.clone(), setup, Plug(wire.clone(), number));
            io.spawn(async move {
                let node = starting.await;
                started.borrow_mut()[number] = Some(node);
            });
        }
        // The password is hashed on a thread, which takes real time.
        let is_up = || started.borrow().iter().all(Option::is_some);
        while !simulation.run_until(PATIENCE, is_up) {
            assert!(setup == Setup::Closed, "the nodes do not start");
        }
        let nodes: Vec<Node> = started.take().into_iter().flatten().collect();
        let broker = nodes[0].broker.clone();
        let cluster = Self {
            kafka: Kafka::for_each_audience(&broker),
            rocketmq: RocketMq::new(broker.clone()),
            amqp: Amqp::new(broker.clone(), ShardId(0)),
            http: OnceCell::new(),
            nodes,
            machines,
            wire,
            simulation,
        };
        let (partitions, replicas) = (Some(3), Some(size as i16));
        let topic = NewTopic { name: TOPIC.into(), partitions, replicas, ..NewTopic::default() };
        let creating = async move { broker.create_topics(vec![topic], false).await.remove(0) };
        cluster.run(PATIENCE, creating).unwrap().unwrap();
        cluster
    }

    /// On the first node.
    pub fn run<T: 'static>(
        &self,
        limit: Duration,
        task: impl Future<Output = T> + 'static,
    ) -> Option<T> {
        self.simulation.run(self.nodes[0].broker.io(), limit, task)
    }

    pub fn run_for(&self, duration: Duration) {
        self.simulation.run_for(duration);
        let halt = self.machines.iter().find_map(Machine::halt_reason);
        assert_eq!(halt, None, "a node has stopped itself");
    }

    pub fn serve(&self, door: Door, connection: Rc<Connection>) {
        let io = self.nodes[0].broker.io();
        match door {
            Door::Kafka(to) => io.spawn(self.kafka[to as usize].clone().serve(connection)),
            Door::RocketMq => io.spawn(self.rocketmq.clone().serve(connection)),
            Door::Amqp => io.spawn(self.amqp.clone().serve(connection)),
        }
    }

    /// All that the first node's HTTP listener answers before it hangs up.
    pub fn ask_over_http(&self, request: &[u8]) -> Vec<u8> {
        let broker = &self.nodes[0].broker;
        let (_, address, jobs) = self.http.get_or_init(|| {
            let ((listener, address), (sender, jobs)) = (listen(), mpsc::channel());
            let (view, settings) = (Arc::new(Jobs(sender)), Arc::new(broker.settings().clone()));
            (
                Box::new(start_admin(listener, view, settings, Arc::default()).unwrap()),
                address,
                jobs,
            )
        });
        let mut client = Client::connect(*address);
        client.send(request);
        while !client.is_closed {
            if let Ok(job) = jobs.recv_timeout(Duration::from_micros(50)) {
                job(broker);
            }
            self.run_for(Duration::from_millis(5));
            client.receive();
        }
        client.received
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.wire.brokers.take();
        self.wire.tapped.take();
    }
}
