//! For the parsers that sit behind a connection: simulated nodes, and a ring for their sockets.
//!
//! Nodes reach each other only in memory, so no input can make one dial out. A ring takes over its
//! thread, so all of this runs on one of its own.

mod cluster;
mod wire;

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use futures_lite::FutureExt;
use futures_lite::future::yield_now;
use ringmq::net::tls::ShardTls;
use ringmq::net::{Accepted, ConnectionLimits, Connections, Door, Reception};
use ringmq_io::ring::{self, CoreOptions, Doorbell, Listener, ZeroCopy};
use ringmq_io::{Core, Inbox, Pool, inbox};

pub use self::cluster::{Cluster, DIRECTORY, PATIENCE, Setup, TOPIC};
pub use self::wire::{Plug, Traffic, endpoint};

/// Inputs share a cluster, as founding one takes far longer than running them.
const INPUTS_PER_CLUSTER: usize = 256;
/// In simulated milliseconds: a conversation is over once each has passed without an answer.
const SILENCES: [u64; 4] = [1, 2, 20, 200];
const MAX_ROUNDS: usize = 200;

type Job = Box<dyn for<'a> FnOnce(&'a mut Rig) -> Pin<Box<dyn Future<Output = ()> + 'a>> + Send>;

static JOBS: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
    let (sender, jobs) = mpsc::channel();
    std::thread::Builder::new().stack_size(16 << 20).spawn(|| serve(jobs)).unwrap();
    sender
});

pub fn run<T: Send + 'static>(work: impl AsyncFnOnce(&mut Rig) -> T + Send + 'static) -> T {
    let (answer, answered) = mpsc::channel();
    let job: Job = Box::new(|rig| Box::pin(async move { drop(answer.send(work(rig).await)) }));
    JOBS.send(job).expect("the rig has stopped");
    answered.recv().expect("the rig has panicked")
}

fn serve(jobs: mpsc::Receiver<Job>) {
    let doorbell = Doorbell::new().unwrap();
    let options = CoreOptions {
        core: rustix::thread::sched_getcpu(),
        pool_bytes: 1 << 20,
        register_buffers: false,
        doorbell: doorbell.clone(),
        statistics: Arc::default(),
    };
    let work = async move |core| {
        let mut rig = Rig::new(core, doorbell);
        for job in jobs {
            if AssertUnwindSafe(job(&mut rig)).catch_unwind().await.is_err() {
                // What a panic leaves behind may not even be fit to drop.
                std::mem::forget(std::mem::take(&mut rig.clusters));
            }
        }
    };
    ring::run(options, work).unwrap();
}

pub fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// The client's end of a connection.
pub struct Client {
    stream: TcpStream,
    pub received: Vec<u8>,
    pub is_closed: bool,
}

impl Client {
    pub fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_nonblocking(true).unwrap();
        // It ends with a reset, or thousands of closed connections would use up the ports.
        rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO)).unwrap();
        Self { stream, received: Vec::new(), is_closed: false }
    }

    /// Says nothing if the node has hung up.
    pub fn send(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).ok();
    }

    /// Says whether anything came.
    pub fn receive(&mut self) -> bool {
        let had = self.received.len();
        let outcome = self.stream.read_to_end(&mut self.received);
        self.is_closed |= !outcome.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        self.received.len() > had
    }
}

pub struct Rig {
    pub core: Core,
    pub tls: Rc<ShardTls>,
    pub pool: Pool,
    address: SocketAddr,
    accepted: Inbox<Accepted>,
    /// Each with the number of its uses.
    clusters: BTreeMap<Setup, (Rc<Cluster>, usize)>,
}

impl Rig {
    fn new(core: Core, doorbell: Doorbell) -> Self {
        let ((listener, address), (sender, accepted)) = (listen(), inbox(doorbell, 4));
        let reception = Reception::new(core.io().clone(), vec![sender], None);
        core.io().spawn(reception.accept_forever(Listener::new(&core, listener), Door::Amqp));
        let tls = ShardTls::new(core.io().clone(), Arc::default(), 0, PATIENCE);
        let pool = Pool::new(cluster::MEMORY);
        Self { core, tls, pool, address, accepted, clusters: BTreeMap::new() }
    }

    pub fn cluster(&mut self, setup: Setup) -> Rc<Cluster> {
        self.clusters.retain(|_, (_, uses)| *uses < INPUTS_PER_CLUSTER);
        let found = || (Rc::new(Cluster::found(setup, &self.pool)), 0);
        let (cluster, uses) = self.clusters.entry(setup).or_insert_with(found);
        *uses += 1;
        cluster.clone()
    }

    /// Lets the ring submit and complete what it can, which it does every few rounds of tasks.
    pub async fn turn(&self) {
        for _ in 0..6 {
            yield_now().await;
        }
    }

    /// Sends `parts` one by one to a front end of the first node, and takes all that it answers.
    pub async fn converse(&self, cluster: &Cluster, door: Door, parts: Vec<Vec<u8>>) -> Client {
        let mut client = Client::connect(self.address);
        let limits = ConnectionLimits {
            count: 1,
            idle: PATIENCE,
            stall: PATIENCE,
            zero_copy: ZeroCopy::Never,
        };
        let connections = Connections::new(&self.core, limits, self.tls.clone());
        let accepted = self.accepted.receive(&self.core).await;
        cluster.serve(door, connections.admit(accepted).await.unwrap());
        let round = async |millis| {
            self.turn().await;
            cluster.run_for(Duration::from_millis(millis));
        };
        round(0).await;
        for part in parts {
            client.send(&part);
            round(2).await;
        }
        let mut silences = 0;
        for _ in 0..MAX_ROUNDS {
            let Some(&millis) = SILENCES.get(silences).filter(|_| !client.is_closed) else { break };
            round(millis).await;
            self.turn().await;
            silences = if client.receive() { 0 } else { silences + 1 };
        }
        client
    }
}
