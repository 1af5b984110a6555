//! One shard's life: open its logs, serve, hand over, drain its connections, seal its logs.

use std::net::{TcpListener, TcpStream};
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_lite::future::or;
use ringmq_io::ring::Listener;
use ringmq_io::sync::Budget;
use ringmq_io::{Core, Inbox, InboxSender};
use ringmq_record::Timestamp;
use ringmq_replica::AppendError;

use super::plan::Plan;
use super::{Event, StartError, logs};
use crate::admin::Job;
use crate::amqp::Amqp;
use crate::broker::{Broker, Parts, ServiceError};
use crate::cluster::{ChangeError, Endpoints, EntryError, Seats};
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
    let opened = logs::open(&core, &plan, id, &seats, &orders, &events).await;
    let broker = match opened {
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
                    outcome = serve(&tcp, &peers, &broker, &connections, acceptor).await.map_err(
                        |error| match error {
                            ServiceError::Entry(EntryError::NotAdmitted(ChangeError::Storage(
                                AppendError::DiskFull,
                            ))) => StartError::DiskFull,
                            error => error.into(),
                        },
                    );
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

async fn serve(
    tcp: &Tcp,
    peers: &Rc<Peers>,
    broker: &Broker,
    own: &Rc<Connections>,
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
        let accepting = reception.clone().accept_forever(Listener::new(core, listener), door);
        // Clients retry a refused connection, but take a hang-up on their greeting for a lack of TLS.
        core.io().spawn(or(own.clone().until_draining(), accepting));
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
