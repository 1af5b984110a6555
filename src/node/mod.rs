//! Starting a node, wiring its shards together, and stopping it.

mod data_directory;
mod disks;
mod error;
mod listeners;
mod logs;
mod needs;
mod plan;
mod record;
mod reload;
mod shard;
mod view;

use std::io::{self, Write};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use ringmq_io::ring::{self, CoreOptions, Doorbell};
use ringmq_io::{Inbox, InboxSender, inbox, mesh};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

pub use self::data_directory::stored_logs;
use self::disks::{Disks, Opened};
pub use self::error::StartError;
use self::listeners::Listeners;
pub use self::needs::{Needs, try_listening};
use self::plan::Plan;
pub use self::plan::store_config;
use self::shard::{Acceptor, Order, Wiring};
use self::view::View;
use crate::admin::{self, Job};
use crate::cluster::Endpoints;
use crate::config::Settings;
use crate::net::{Audience, Door, ShardId};

/// Accepted connections that one shard has not taken yet.
const CONNECTION_QUEUE: usize = 256;
/// Stopping only spares the next start its replay, so it is not worth waiting for a hung disk.
const STOP_PATIENCE: Duration = Duration::from_secs(30);

/// What the main thread waits for.
enum Event {
    /// A shard's answer to [`Order::OpenFound`].
    Opened(Opened),
    Report(Result<(), StartError>),
    Signal,
}

/// Runs a node until SIGTERM or SIGINT. The process is expected to end when this returns.
pub fn serve(settings: Settings) -> Result<(), StartError> {
    abort_on_panic();
    let signals = Signals::new([SIGTERM, SIGINT]).map_err(StartError::Process)?;
    let (certificates, watch_certificates) = reload::load_certificates(&settings)?;
    let mut disks = Disks::lock(&settings)?;
    if let Some(path) = &settings.index_dir {
        disks.use_index_directory(path)?;
    }
    let plan = Arc::new(Plan::new(settings, certificates, &disks)?);
    // Only now: with a second thread, the plan's setup of the process takes 10 ms longer.
    watch_certificates().map_err(StartError::Process)?;
    let mut listeners = Listeners::bind(&plan.settings)?;
    let (endpoints, addresses) = (listeners.endpoints(&plan.settings), listeners.describe());

    let doorbells: Result<Vec<_>, _> = plan.cores.iter().map(|_| Doorbell::new()).collect();
    let doorbells = doorbells.map_err(StartError::Process)?;
    let (inboxes, jobs) =
        doorbells.iter().map(|doorbell| inbox(doorbell.clone(), admin::MAX_JOBS)).unzip();
    let view = Arc::new(View::new(&plan.cores, inboxes));
    let http = listeners.http.take().map(|listener| {
        admin::start(listener, view.clone(), plan.settings.clone(), plan.certificates.clone())
    });
    let _http = http.transpose().map_err(StartError::Process)?;
    let shards = Shards::spawn(&plan, &view, &doorbells, jobs, listeners, endpoints)?;
    // The shards' threads end with the process, and until then the directories stay locked.
    let mut disks = std::mem::ManuallyDrop::new(disks);
    shards.await_reports()?;
    shards.order(Order::OpenFound);
    let logs = disks.settle(shards.await_opened()?, plan.settings.peers.is_some())?;
    plan.logs.get_or_init(|| logs);
    shards.order(Order::OpenTheRest);
    shards.await_reports()?;
    disks.record()?;
    shards.forward(signals)?;
    // That may wait for other nodes for ever, and what it has written so far is durable.
    if !shards.serve()? {
        return Ok(());
    }
    disks.give_up_missing()?;

    view.set_serving(true);
    // Nobody may be reading standard output, which is no reason not to serve.
    let _ = writeln!(io::stdout(), "ringmq ready: {addresses} shards={}", plan.cores.len());
    shards.events.recv().ok();

    tracing::info!("stopping");
    view.set_serving(false);
    [Order::HandOver, Order::Drain, Order::Stop]
        .into_iter()
        .try_for_each(|order| shards.wind_down(order))
}

/// A panic on one shard must not leave the others serving.
fn abort_on_panic() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print(panic);
        std::process::abort();
    }));
}

/// The main thread's hold on the shards: each answers each order with one report.
struct Shards {
    orders: Vec<InboxSender<Order>>,
    sender: mpsc::SyncSender<Event>,
    events: mpsc::Receiver<Event>,
}

impl Shards {
    fn spawn(
        plan: &Arc<Plan>,
        view: &View,
        doorbells: &[Doorbell],
        jobs: Vec<Inbox<Job>>,
        listeners: Listeners,
        endpoints: Endpoints,
    ) -> Result<Self, StartError> {
        let (connections, accepted): (Vec<_>, Vec<_>) =
            doorbells.iter().map(|doorbell| inbox(doorbell.clone(), CONNECTION_QUEUE)).unzip();
        let (links, linked): (Vec<_>, Vec<_>) =
            doorbells.iter().map(|doorbell| inbox(doorbell.clone(), CONNECTION_QUEUE)).unzip();
        let clients = [
            (listeners.kafka, Door::Kafka(Audience::Internal)),
            (listeners.external_kafka, Door::Kafka(Audience::External)),
            (listeners.name_server, Door::RocketMq),
            (listeners.rocketmq, Door::RocketMq),
            (listeners.amqp, Door::Amqp),
        ];
        let clients =
            clients.into_iter().filter_map(|(listener, door)| Some((listener?, door))).collect();
        let mut acceptor =
            Some(Acceptor { endpoints, clients, connections, peer: listeners.peer, links });
        let (sender, events) = mpsc::sync_channel(doorbells.len() + 1);
        let mut shards = Self { orders: Vec::new(), sender, events };

        let inboxes = accepted.into_iter().zip(linked).zip(jobs);
        for (number, (mailbox, ((connections, links), jobs))) in
            mesh(doorbells).into_iter().zip(inboxes).enumerate()
        {
            let (order, orders) = inbox(doorbells[number].clone(), 1);
            shards.orders.push(order);
            let options = CoreOptions {
                core: plan.cores[number],
                pool_bytes: plan.budget.pool,
                register_buffers: plan.register_buffers,
                doorbell: doorbells[number].clone(),
                statistics: view.statistics(number),
            };
            let wiring = Wiring {
                id: ShardId(number),
                plan: plan.clone(),
                mailbox,
                orders,
                events: shards.sender.clone(),
                connections,
                links,
                jobs,
                acceptor: acceptor.take(),
            };
            let events = shards.sender.clone();
            let thread = std::thread::Builder::new().name(format!("shard-{number}"));
            let run = move || {
                if let Err(error) = ring::run(options, |core| shard::run(core, wiring)) {
                    // The main thread has gone only if another shard failed first.
                    let _ = events.send(Event::Report(Err(error.into())));
                }
            };
            thread.spawn(run).map_err(StartError::Process)?;
        }
        Ok(shards)
    }

    /// Makes the first signal an event.
    fn forward(&self, mut signals: Signals) -> Result<(), StartError> {
        let (sender, thread) =
            (self.sender.clone(), std::thread::Builder::new().name("signals".to_owned()));
        let forward =
            move || signals.forever().take(1).try_for_each(|_| sender.send(Event::Signal).ok());
        thread.spawn(forward).map(drop).map_err(StartError::Process)
    }

    fn await_opened(&self) -> Result<Vec<Opened>, StartError> {
        let opened = |event| match event {
            Event::Opened(opened) => Ok(opened),
            Event::Report(Err(error)) => Err(error),
            Event::Report(Ok(())) | Event::Signal => unreachable!("that order has another answer"),
        };
        self.events.iter().take(self.orders.len()).map(opened).collect()
    }

    /// Says whether all came before a signal.
    fn await_reports(&self) -> Result<bool, StartError> {
        for event in self.events.iter().take(self.orders.len()) {
            match event {
                Event::Report(outcome) => outcome?,
                Event::Signal => return Ok(false),
                Event::Opened(_) => unreachable!("that answers another order"),
            }
        }
        Ok(true)
    }

    fn order(&self, order: Order) {
        for shard in &self.orders {
            shard.try_send(order).expect("the shard has taken its last order");
        }
    }

    fn serve(&self) -> Result<bool, StartError> {
        self.order(Order::Serve);
        self.await_reports()
    }

    fn wind_down(&self, order: Order) -> Result<(), StartError> {
        self.order(order);
        self.orders.iter().try_for_each(|_| match self.events.recv_timeout(STOP_PATIENCE) {
            Ok(Event::Report(outcome)) => outcome,
            _ => Err(StartError::StopTimedOut),
        })
    }
}
