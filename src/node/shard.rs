//! One shard's life: open its logs, serve, drain its connections, seal its logs.

use std::net::{TcpListener, TcpStream};
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use ringmq_io::ring::Listener;
use ringmq_io::{Core, Inbox, InboxSender};
use ringmq_replica::{StateMachine, Store};

use super::plan::Plan;
use super::{DataDirectory, StartError};
use crate::admin::Job;
use crate::broker::Broker;
use crate::cluster::{Controller, METADATA, Machine};
use crate::kafka::Kafka;
use crate::net::{Connections, Message, Router, ShardId, accept_forever};

/// Enough for the produces in flight to be answered, so that their clients need not repeat them.
const DRAIN_PATIENCE: Duration = Duration::from_millis(500);

/// Given to all shards, each after all have reported on the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    Serve,
    Drain,
    Stop,
}

pub(super) type Report = Result<(), StartError>;

/// What a shard's thread is started with.
pub(super) struct Wiring {
    pub id: ShardId,
    pub plan: Arc<Plan>,
    pub mailbox: ringmq_io::Wiring<Message<Broker>>,
    pub orders: Inbox<Order>,
    pub report: mpsc::SyncSender<Report>,
    pub connections: Inbox<TcpStream>,
    pub jobs: Inbox<Job>,
    /// For the first shard, which accepts for all.
    pub acceptor: Option<(TcpListener, Vec<InboxSender<TcpStream>>)>,
    pub kafka_port: u16,
}

pub(super) async fn run(core: Core, wiring: Wiring) {
    let Wiring {
        id,
        plan,
        mailbox,
        orders,
        report,
        connections: accepted,
        jobs,
        mut acceptor,
        kafka_port,
    } = wiring;
    // There is room for one report from each shard. Nobody is left to read it after a failure.
    let report = |outcome: Report| drop(report.try_send(outcome));
    let io = core.io();
    let router = Router::new(&core, id, plan.cores.len(), mailbox);
    let broker = match open(&core, &plan, router.clone()).await {
        Ok(broker) => broker,
        Err(error) => {
            report(Err(error));
            return std::future::pending().await;
        }
    };
    io.spawn(router.serve_forever(broker.clone()));

    let connections = Connections::new(&core, plan.connections);
    let patrolled = broker.clone();
    io.spawn(connections.clone().patrol_forever(move || patrolled.memory().is_wanted()));
    let kafka = Kafka::new(broker.clone(), kafka_port);
    io.spawn(serve_connections(core.clone(), accepted, connections.clone(), kafka));
    io.spawn(serve_jobs(core.clone(), jobs, broker.clone()));
    report(Ok(()));

    loop {
        let mut outcome = Ok(());
        match orders.receive(&core).await {
            Order::Serve if id == ShardId(0) => {
                outcome = broker.start_controller().await.or(Err(StartError::DiskFull));
                if let Some((listener, shards)) = acceptor.take().filter(|_| outcome.is_ok()) {
                    io.spawn(accept_forever(io.clone(), Listener::new(&core, listener), shards));
                }
            }
            Order::Serve => {}
            Order::Drain => connections.drain(DRAIN_PATIENCE).await,
            Order::Stop => broker.stop().await,
        }
        report(outcome);
    }
}

async fn open(core: &Core, plan: &Plan, router: Rc<Router<Broker>>) -> Result<Broker, StartError> {
    let (io, settings, id) = (core.io(), &plan.settings, router.here());
    let (mut stores, mut controller) = (Vec::new(), None);
    for log in plan.logs_of(id) {
        let machine = (log == METADATA.log).then(|| Machine::new(settings.clone()));
        let boxed = |machine: &Machine| {
            (METADATA.replica, Box::new(machine.clone()) as Box<dyn StateMachine>)
        };
        let directories = DataDirectory::log_directories(settings, log);
        let machines = machine.iter().map(boxed).collect();
        let store = Store::open(io, directories, plan.store_config(id), machines).await?;
        if let Some(machine) = machine {
            let partitions = plan.budget.partitions * plan.cores.len();
            let (io, store, settings) = (io.clone(), store.clone(), settings.clone());
            controller = Some(Controller::new(io, store, machine, settings, plan.logs, partitions));
        }
        stores.push(store);
    }
    Ok(Broker::new(io.clone(), settings.clone(), plan.budget, router, stores, controller))
}

async fn serve_jobs(core: Core, jobs: Inbox<Job>, broker: Broker) {
    loop {
        jobs.receive(&core).await(&broker);
    }
}

async fn serve_connections(
    core: Core,
    accepted: Inbox<TcpStream>,
    connections: Rc<Connections>,
    kafka: Rc<Kafka>,
) {
    loop {
        if let Some(connection) = connections.admit(accepted.receive(&core).await) {
            core.io().spawn(kafka.clone().serve(connection));
        }
    }
}
