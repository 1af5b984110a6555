//! Starting a node, wiring its shards together, and stopping it.

mod data_directory;
mod error;
mod plan;
mod shard;
mod view;

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use ringmq_io::ring::{self, CoreOptions, Doorbell};
use ringmq_io::{Inbox, InboxSender, inbox, mesh};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

pub use self::data_directory::DataDirectory;
pub use self::error::StartError;
use self::plan::Plan;
use self::shard::{Order, Report, Wiring};
use self::view::View;
use crate::admin::{self, Job};
use crate::config::Settings;
use crate::net::ShardId;

/// Accepted connections that one shard has not taken yet.
const CONNECTION_QUEUE: usize = 256;
/// The kernel lowers this to `net.core.somaxconn`.
const LISTEN_BACKLOG: i32 = 16 << 10;
const BIND_PATIENCE: Duration = Duration::from_secs(1);
/// Stopping only spares the next start its replay, so it is not worth waiting for a hung disk.
const STOP_PATIENCE: Duration = Duration::from_secs(30);

/// Runs a node until SIGTERM or SIGINT. The process is expected to end when this returns.
pub fn serve(settings: Settings) -> Result<(), StartError> {
    abort_on_panic();
    let mut signals = Signals::new([SIGTERM, SIGINT]).map_err(StartError::Process)?;
    let mut directory = DataDirectory::lock(&settings.data_dir, settings.node_id)?;
    let plan = Arc::new(Plan::new(settings, &directory)?);
    let kafka = listen(&plan.settings, "kafka.port", plan.settings.kafka_port)?;
    let http = listen(&plan.settings, "http.port", plan.settings.http_port)?;
    let addresses = [("kafka", &kafka), ("http", &http)].map(|(name, listener)| {
        listener.as_ref().map_or(format!("{name}=off"), |(_, address)| format!("{name}={address}"))
    });

    directory.create_logs(plan.logs)?;
    if let Some(path) = &plan.settings.index_dir {
        directory.use_index_directory(path, plan.logs)?;
    }
    let doorbells: Result<Vec<_>, _> = plan.cores.iter().map(|_| Doorbell::new()).collect();
    let doorbells = doorbells.map_err(StartError::Process)?;
    let (inboxes, jobs) =
        doorbells.iter().map(|doorbell| inbox(doorbell.clone(), admin::MAX_JOBS)).unzip();
    let view = Arc::new(View::new(&plan.cores, inboxes));
    let http =
        http.map(|(listener, _)| admin::start(listener, view.clone(), plan.settings.clone()));
    let _http = http.transpose().map_err(StartError::Process)?;
    let shards = Shards::spawn(&plan, &view, &doorbells, jobs, kafka)?;
    shards.await_reports()?;
    directory.record_logs(plan.logs)?;
    shards.order(Order::Serve)?;

    view.set_serving(true);
    // Nobody may be reading standard output, which is no reason not to serve.
    let _ =
        writeln!(io::stdout(), "ringmq ready: {} shards={}", addresses.join(" "), plan.cores.len());
    signals.forever().next();

    tracing::info!("stopping");
    view.set_serving(false);
    shards.order(Order::Drain)?;
    shards.order(Order::Stop)?;
    // The shards' threads end with the process, and until then the directory stays locked.
    std::mem::forget(directory);
    Ok(())
}

/// A panic on one shard must not leave the others serving.
fn abort_on_panic() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print(panic);
        std::process::abort();
    }));
}

fn listen(
    settings: &Settings,
    key: &'static str,
    port: Option<u16>,
) -> Result<Option<(TcpListener, SocketAddr)>, StartError> {
    let Some(port) = port else { return Ok(None) };
    let address = SocketAddr::new(settings.host, port);
    let bind = || {
        let listener = bind_patiently(address)?;
        rustix::net::listen(&listener, LISTEN_BACKLOG)?;
        let bound = listener.local_addr()?;
        Ok(Some((listener, bound)))
    };
    bind().map_err(|source| StartError::listening(key, address, source))
}

/// The kernel takes a ring down after its process has ended, and the ring holds the listener. So
/// a node that is restarted at once can find its own port still in use.
fn bind_patiently(address: SocketAddr) -> io::Result<TcpListener> {
    let started = Instant::now();
    loop {
        match TcpListener::bind(address) {
            Err(error)
                if error.kind() == io::ErrorKind::AddrInUse
                    && started.elapsed() < BIND_PATIENCE =>
            {
                std::thread::sleep(Duration::from_millis(5));
            }
            bound => return bound,
        }
    }
}

/// The main thread's hold on the shards: each answers each order with one report.
struct Shards {
    orders: Vec<InboxSender<Order>>,
    reports: mpsc::Receiver<Report>,
}

impl Shards {
    fn spawn(
        plan: &Arc<Plan>,
        view: &View,
        doorbells: &[Doorbell],
        jobs: Vec<Inbox<Job>>,
        kafka: Option<(TcpListener, SocketAddr)>,
    ) -> Result<Self, StartError> {
        let (handoffs, connections): (Vec<_>, Vec<_>) =
            doorbells.iter().map(|doorbell| inbox(doorbell.clone(), CONNECTION_QUEUE)).unzip();
        let kafka_port = kafka.as_ref().map_or(0, |(_, address)| address.port());
        let mut acceptor = kafka.map(|(listener, _)| (listener, handoffs));
        let (report, reports) = mpsc::sync_channel(doorbells.len());
        let mut shards = Self { orders: Vec::new(), reports };

        for (number, ((mailbox, connections), jobs)) in
            mesh(doorbells).into_iter().zip(connections).zip(jobs).enumerate()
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
                report: report.clone(),
                connections,
                jobs,
                acceptor: acceptor.take(),
                kafka_port,
            };
            let report = report.clone();
            let thread = std::thread::Builder::new().name(format!("shard-{number}"));
            let run = move || {
                if let Err(error) = ring::run(options, |core| shard::run(core, wiring)) {
                    // The main thread has gone only if another shard failed first.
                    let _ = report.send(Err(error.into()));
                }
            };
            thread.spawn(run).map_err(StartError::Process)?;
        }
        Ok(shards)
    }

    fn await_reports(&self) -> Result<(), StartError> {
        self.reports.iter().take(self.orders.len()).collect()
    }

    fn order(&self, order: Order) -> Result<(), StartError> {
        for shard in &self.orders {
            shard.try_send(order).expect("the shard has taken its last order");
        }
        if order == Order::Serve {
            return self.await_reports();
        }
        let report =
            |_| self.reports.recv_timeout(STOP_PATIENCE).unwrap_or(Err(StartError::StopTimedOut));
        self.orders.iter().try_for_each(report)
    }
}
