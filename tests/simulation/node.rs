//! One machine, and the broker that runs on it: one shard, with one or two logs.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use ringmq::broker::{Broker, Parts};
use ringmq::cluster::{Endpoints, Seats};
use ringmq::config::{Settings, ShardBudget};
use ringmq::net::Router;
use ringmq::net::peer::Peers;
use ringmq_io::sim::Machine;
use ringmq_io::{Io, Pool};
use ringmq_replica::{Store, StoreConfig};

use crate::network::{Host, Network, Socket, endpoint};

pub const MEMORY: usize = 64 << 20;

#[derive(Clone)]
pub struct Running {
    pub broker: Broker,
    pub stores: Vec<Store>,
}

pub struct Node {
    pub host: Host,
    pub machine: Machine,
    pub settings: Arc<Settings>,
    pub config: StoreConfig,
    pub logs: usize,
    pub pool: Pool,
    pub network: Rc<Network>,
    /// Set once it has entered the cluster.
    pub running: RefCell<Option<Running>>,
    /// Why its last start failed.
    pub failure: RefCell<Option<String>>,
    /// Whether it is being removed, and so is not expected back.
    pub is_retired: Cell<bool>,
}

impl Node {
    pub fn directories(&self) -> impl Iterator<Item = PathBuf> + use<> {
        (0..self.logs).map(|log| PathBuf::from(format!("/log-{log}")))
    }

    pub fn broker(&self) -> Option<Broker> {
        Some(self.running.borrow().as_ref().filter(|_| self.machine.is_running())?.broker.clone())
    }

    pub fn start(self: &Rc<Self>) {
        self.stop(true);
        self.failure.take();
        self.network.power_on(self.host);
        self.directories().for_each(|directory| self.machine.disk().create_directory(&directory));
        let (io, node) = (self.machine.boot(self.pool.clone()), self.clone());
        io.clone().spawn(async move {
            if let Err(error) = node.serve(io.clone()).await {
                node.failure.replace(Some(error.to_string()));
                io.halt(error).await
            }
        });
    }

    async fn serve(&self, io: Io) -> Result<(), Box<dyn std::error::Error>> {
        let (settings, mut stores) = (self.settings.clone(), Vec::new());
        let seats = Seats::new(settings.clone());
        for directory in self.directories() {
            stores
                .push(Store::open(&io, directory.as_path(), self.config, seats.machines()).await?);
        }
        let peers = Peers::new(io.clone(), Socket(self.network.clone(), self.host));
        // So little that a few timers make runs, merges and checkpoints.
        let budget =
            ShardBudget { holding: 1024 << (self.host % 2), ..ShardBudget::new(MEMORY, 1) };
        let router = Router::alone(io.clone());
        let broker = Broker::new(Parts {
            io,
            settings,
            budget,
            router,
            peers,
            seats,
            stores: stores.clone(),
        });
        let listening = broker.clone();
        self.network.listen(self.host, move |link| {
            listening.io().spawn(listening.clone().serve_link(link))
        });
        broker.enter(Endpoints { peer: Some(endpoint(self.host)), ..Endpoints::default() }).await?;
        self.running.replace(Some(Running { broker: broker.clone(), stores }));
        broker.until_ready().await;
        Ok(())
    }

    /// Kills the process, or without `keeps_power` the machine.
    pub fn stop(&self, keeps_power: bool) {
        self.network.hang_up(self.host, keeps_power);
        self.running.take();
        if keeps_power { self.machine.kill() } else { self.machine.cut_power() }
    }

    /// As on SIGTERM.
    pub fn stop_cleanly(&self) {
        let Some(broker) = self.broker() else { return };
        broker.io().clone().spawn(async move {
            broker.leave().await;
            broker.stop().await;
            broker.io().halt("it was stopped").await
        });
    }

    pub fn wipe(&self) {
        self.stop(false);
        self.files().iter().for_each(|file| self.machine.disk().delete(file));
    }

    pub fn files(&self) -> Vec<PathBuf> {
        let list =
            |it: PathBuf| self.machine.disk().list(&it).into_iter().map(move |name| it.join(name));
        self.directories().flat_map(list).collect()
    }
}
