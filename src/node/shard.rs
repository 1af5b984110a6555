//! One shard's life: open its logs, serve, hand over, drain its connections, seal its logs.

use std::collections::BTreeMap;
use std::net::{TcpListener, TcpStream};
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use ringmq_io::ring::Listener;
use ringmq_io::sync::Budget;
use ringmq_io::{Core, Inbox, InboxSender, Io};
use ringmq_log::StorageError;
use ringmq_record::{LogId, Timestamp};
use ringmq_replica::{AppendError, Recovered, Store};

use super::disks::Opened;
use super::plan::Plan;
use super::{Event, StartError};
use crate::admin::Job;
use crate::amqp::Amqp;
use crate::broker::{Broker, Parts, ServiceError};
use crate::cluster::{ChangeError, Endpoints, EntryError, Seats, is_seat};
use crate::kafka::Kafka;
use crate::net::peer::Peers;
use crate::net::peer::tcp::Tcp;
use crate::net::tls::ShardTls;
use crate::net::{Accepted, Connections, Door, Message, Reception, Router, ShardId};
use crate::rocketmq::{Registration, RocketMq};

/// Enough for the produces in flight to be answered, so that their clients need not repeat them.
const DRAIN_PATIENCE: Duration = Duration::from_millis(500);
/// The links from other nodes that one shard serves at a time.
const MAX_LINKS: usize = 4096;

type Found = Vec<(LogId, Result<Recovered, StorageError>)>;

/// Given to all shards, each after all have reported on the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    /// No log that was found is of a later release, so they may be written to.
    OpenFound,
    /// The plan has all its logs now.
    OpenTheRest,
    Serve,
    HandOver,
    Drain,
    Stop,
}

/// The listeners, for the first shard, which accepts for all.
pub(super) struct Acceptor {
    pub endpoints: Endpoints,
    pub clients: Vec<(TcpListener, Door)>,
    pub connections: Vec<InboxSender<Accepted>>,
    pub peer: Option<TcpListener>,
    pub links: Vec<InboxSender<TcpStream>>,
}

/// What a shard's thread is started with.
pub(super) struct Wiring {
    pub id: ShardId,
    pub plan: Arc<Plan>,
    pub mailbox: ringmq_io::Wiring<Message<Broker>>,
    pub orders: Inbox<Order>,
    pub events: mpsc::SyncSender<Event>,
    pub connections: Inbox<Accepted>,
    pub links: Inbox<TcpStream>,
    pub jobs: Inbox<Job>,
    pub acceptor: Option<Acceptor>,
}

pub(super) async fn run(core: Core, wiring: Wiring) {
    let Wiring {
        id,
        plan,
        mailbox,
        orders,
        events,
        connections: accepted,
        links,
        jobs,
        mut acceptor,
    } = wiring;
    // There is room for one report from each shard. Nobody is left to read it after a failure.
    let report = |outcome| drop(events.try_send(Event::Report(outcome)));
    let io = core.io();
    let router = Router::new(&core, id, plan.cores.len(), mailbox);
    let tls = ShardTls::new(
        io.clone(),
        plan.certificates.clone(),
        plan.budget.tls,
        plan.settings.tls_handshake_timeout,
    );
    let tcp = Tcp {
        core: core.clone(),
        host: plan.settings.host,
        zero_copy: plan.connections.zero_copy,
        tls: tls.clone(),
    };
    let peers = Peers::new(io.clone(), tcp.clone());
    let seats = Seats::new(plan.settings.clone());
    let found = match read_found(io, &plan, id, &seats).await {
        Ok(found) => found,
        Err(error) => {
            report(Err(error));
            return std::future::pending().await;
        }
    };
    report(Ok(()));
    assert_eq!(orders.receive(&core).await, Order::OpenFound);
    let (stores, opened) = open_found(found, &seats).await;
    drop(events.try_send(Event::Opened(opened)));
    assert_eq!(orders.receive(&core).await, Order::OpenTheRest);
    let broker = match open_the_rest(io, &plan, id, &seats, stores).await {
        Ok(stores) => Broker::new(Parts {
            io: io.clone(),
            settings: plan.settings.clone(),
            budget: plan.budget,
            router: router.clone(),
            peers: peers.clone(),
            seats,
            stores,
        }),
        Err(error) => {
            report(Err(error));
            return std::future::pending().await;
        }
    };
    io.spawn(router.serve_forever(broker.clone()));

    let connections = Connections::new(&core, plan.connections, tls);
    let patrolled = broker.clone();
    io.spawn(connections.clone().patrol_forever(move || patrolled.memory().is_wanted()));
    let (rocketmq, mut registration) = (RocketMq::new(broker.clone()), None);
    let amqp = Amqp::new(broker.clone(), id);
    io.spawn(serve_connections(
        core.clone(),
        accepted,
        connections.clone(),
        broker.clone(),
        rocketmq.clone(),
        amqp.clone(),
    ));
    io.spawn(serve_links(tcp.clone(), peers.clone(), links, broker.clone()));
    io.spawn(serve_jobs(core.clone(), jobs, broker.clone()));
    report(Ok(()));

    loop {
        let mut outcome = Ok(());
        match orders.receive(&core).await {
            Order::OpenFound | Order::OpenTheRest => unreachable!("those are the first orders"),
            Order::Serve => {
                if let Some(acceptor) = acceptor.take() {
                    outcome =
                        serve(&tcp, &peers, &broker, acceptor).await.map_err(|error| match error {
                            ServiceError::Entry(EntryError::NotAdmitted(ChangeError::Storage(
                                AppendError::DiskFull,
                            ))) => StartError::DiskFull,
                            error => error.into(),
                        });
                    if outcome.is_ok() {
                        let certificates = plan.certificates.clone();
                        let expiry = move || certificates.expiry().map(|it| Timestamp(1000 * it));
                        broker.start_monitor(plan.connections.count, expiry);
                        io.spawn(broker.clone().release_orphans_forever());
                    }
                    registration = outcome
                        .is_ok()
                        .then(|| Registration::start(rocketmq.clone(), core.clone()));
                }
            }
            Order::HandOver => {
                if let Some(registration) = &registration {
                    registration.stop().await;
                }
                amqp.stop().await;
                broker.leave().await;
                broker.outlast_relays().await;
            }
            Order::Drain => connections.drain(DRAIN_PATIENCE).await,
            Order::Stop => broker.stop().await,
        }
        report(outcome);
    }
}

/// Changes nothing on disk, and fails only for what a later release has written.
async fn read_found(
    io: &Io,
    plan: &Plan,
    shard: ShardId,
    seats: &Seats,
) -> Result<Found, StartError> {
    let (mut found, config) = (Vec::new(), plan.store_config(shard));
    for (log, directories) in plan.logs_of(shard, &plan.found_logs) {
        match Recovered::read(io, directories.clone(), config, seats.machines()).await {
            Err(error) if error.is_too_new() => return Err(error.into()),
            outcome => found.push((log, outcome)),
        }
    }
    seats.check_version().map_err(|error| ServiceError::from(EntryError::from(error)))?;
    Ok(found)
}

async fn open_found(found: Found, seats: &Seats) -> (BTreeMap<LogId, Store>, Opened) {
    let (mut stores, mut opened) = (BTreeMap::new(), Opened::default());
    for (log, recovered) in found {
        match async { recovered?.start().await }.await {
            Ok(store) => drop(stores.insert(log, store)),
            Err(error) => opened.failures.push((log, error)),
        }
    }
    opened.has_owner = stores.values().any(|store| store.log().identity().owner.is_some());
    for seat in stores.values().flat_map(Store::replicas).filter(|id| is_seat(*id)) {
        let metadata = seats.metadata(seat);
        opened.seats.extend((!metadata.nodes().is_empty()).then(|| (seat, !metadata.is_alone())));
    }
    (stores, opened)
}

async fn open_the_rest(
    io: &Io,
    plan: &Plan,
    shard: ShardId,
    seats: &Seats,
    mut found: BTreeMap<LogId, Store>,
) -> Result<Vec<Store>, StartError> {
    let (logs, mut stores) = (plan.logs.get().expect("the order says so"), Vec::new());
    for (log, directories) in plan.logs_of(shard, logs) {
        stores.push(match found.remove(&log) {
            Some(store) => store,
            None => {
                Store::open(io, directories.clone(), plan.store_config(shard), seats.machines())
                    .await?
            }
        });
    }
    Ok(stores)
}

async fn serve(
    tcp: &Tcp,
    peers: &Rc<Peers>,
    broker: &Broker,
    acceptor: Acceptor,
) -> Result<(), ServiceError> {
    let (Acceptor { endpoints, clients, connections, peer, links }, core) = (acceptor, &tcp.core);
    if let Some(listener) = peer {
        let broker = broker.clone();
        // A node whose link is dropped dials again.
        let hand_over = move |stream, site| {
            drop(broker.shard_for_link(site).map(|it| links[it.0].try_send(stream)))
        };
        core.io().spawn(tcp.clone().accept_forever(
            Listener::new(core, listener),
            peers.clone(),
            hand_over,
        ));
    }
    broker.enter(endpoints).await?;
    broker.set_up_admin().await?;
    let limit = broker.settings().max_connections_per_ip;
    let reception = Reception::new(core.io().clone(), connections, limit);
    for (listener, door) in clients {
        let listener = Listener::new(core, listener);
        core.io().spawn(reception.clone().accept_forever(listener, door));
    }
    broker.until_ready().await;
    Ok(())
}

async fn serve_jobs(core: Core, jobs: Inbox<Job>, broker: Broker) {
    loop {
        jobs.receive(&core).await(&broker);
    }
}

async fn serve_links(tcp: Tcp, peers: Rc<Peers>, links: Inbox<TcpStream>, broker: Broker) {
    let seats = Budget::new(MAX_LINKS);
    loop {
        let stream = links.receive(&tcp.core).await;
        if let Some(seat) = seats.try_acquire(1) {
            let (io, tcp, peers, broker) =
                (tcp.core.io(), tcp.clone(), peers.clone(), broker.clone());
            io.spawn(async move {
                if let Some(link) = tcp.adopt(stream, &peers).await {
                    broker.serve_link(link).await;
                }
                drop(seat);
            });
        }
    }
}

async fn serve_connections(
    core: Core,
    accepted: Inbox<Accepted>,
    connections: Rc<Connections>,
    broker: Broker,
    rocketmq: Rc<RocketMq>,
    amqp: Rc<Amqp>,
) {
    let kafka = Kafka::for_each_audience(&broker);
    loop {
        let accepted = accepted.receive(&core).await;
        let (io, door, connections) = (core.io().clone(), accepted.door, connections.clone());
        let (kafka, rocketmq, amqp) = (kafka.clone(), rocketmq.clone(), amqp.clone());
        core.io().spawn(async move {
            let Some(connection) = connections.admit(accepted).await else { return };
            // Tasks of their own, each no larger than its protocol needs.
            match door {
                Door::Kafka(audience) => {
                    io.spawn(kafka[audience as usize].clone().serve(connection))
                }
                Door::RocketMq => io.spawn(rocketmq.serve(connection)),
                Door::Amqp => io.spawn(amqp.serve(connection)),
            }
        });
    }
}
