//! Topics and partitions as any protocol sees them. Every shard has a [`Broker`], which reaches
//! any partition by routing to the shard that owns its log. No wire types appear here.

pub mod access;
mod acquire;
mod changes;
mod cleaning;
mod commits;
mod directories;
pub mod exchanges;
mod fetch;
pub mod filter;
mod frames;
pub mod groups;
mod health;
pub mod holding;
mod hosting;
mod inflate;
mod leaders;
pub(crate) mod letters;
mod links;
pub(crate) mod locator;
mod membership;
mod memory;
pub(crate) mod monitor;
mod offsets;
pub(crate) mod presence;
mod produce;
mod query;
pub mod queues;
mod quota;
mod recovery;
pub mod remote;
mod roster;
mod routing;
mod stretch;
mod target;
mod tenure;
mod traffic;
pub mod transactions;
mod unpack;
mod watermark;

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use ringmq_io::Io;
use ringmq_io::sync::{Budget, Signal};
use ringmq_record::{LogId, NodeId, ReplicaId, Timestamp};
use ringmq_replica::{Cleaner, Store};
use rustc_hash::FxHashMap;

pub use self::acquire::Acquired;
pub use self::directories::DirectoryStatus;
pub use self::fetch::{Fetch, Fetched, PartitionFetch, Vicinity};
pub use self::frames::{Frame, FrameLength, Frames};
pub use self::health::{Health, Trouble};
pub use self::leaders::{Leadership, locate};
pub use self::membership::ServiceError;
pub use self::memory::Memory;
pub use self::offsets::Position;
pub use self::produce::{Durability, PartitionBatch};
pub use self::query::KeyQuery;
pub use self::quota::TooManyConnections;
pub use self::recovery::{Cure, Promotion, Recovery, RecoveryError, RecoveryTerms, Remedy};
pub use self::stretch::Stretch;
pub use self::target::{Isolation, PartitionError, Target};
pub use self::watermark::reserve as disk_reserve;
use crate::cluster::{Agent, Edition, Endpoints, GroupKey, LocalSites, Metadata, Place, Seats};
use crate::config::{Settings, ShardBudget};
use crate::net::peer::{Carrier, Peers};
use crate::net::{Router, ShardId};

/// A snapshot of the metadata, behind a count that no other core touches.
pub type MetadataView = Rc<Arc<Metadata>>;

/// One shard's view of the node. Cheap to clone.
#[derive(Clone)]
pub struct Broker(Rc<Shard>);

struct Shard {
    io: Io,
    settings: Arc<Settings>,
    router: Rc<Router<Broker>>,
    memory: Memory,
    /// For the changes that other nodes ask of this shard.
    errands: Budget,
    /// The logs whose numbers leave this shard's when divided by the number of shards, in order.
    stores: Vec<Store>,
    cleaners: OnceCell<Vec<Rc<Cleaner>>>,
    watermark: watermark::Watermark,
    metadata: RefCell<MetadataView>,
    /// Notified when that has been replaced.
    installed: Signal,
    /// The metadata that the replicas follow, which is a moment ahead of what clients see.
    hosting: RefCell<Arc<Metadata>>,
    hosted: RefCell<FxHashMap<ReplicaId, GroupKey>>,
    node: Cell<NodeId>,
    site_map: OnceCell<SiteMap>,
    peers: Rc<Peers>,
    /// One for each store.
    carriers: OnceCell<Vec<Rc<Carrier>>>,
    seats: Seats,
    /// Only on the shard that owns the seat's log.
    agent: OnceCell<Rc<Agent>>,
    /// There, the edition of the metadata that every shard has.
    published: Cell<Edition>,
    publication: Signal,
    groups: groups::Coordinator,
    holding: holding::Holding,
    transactions: transactions::Transactions,
    queues: queues::Queues,
    presence: presence::Presence,
    meter: traffic::Meter,
    meters: monitor::Meters,
    monitor: monitor::Monitor,
    shelf: stretch::Shelf,
    /// Only one shard keeps these.
    accounts: quota::Accounts,
}

/// What every shard knows of the node, once its logs are open.
#[derive(Clone)]
struct SiteMap {
    sites: LocalSites,
    /// The log with the node's seat.
    home: LogId,
    endpoints: Endpoints,
}

/// What one shard's broker is made of.
pub struct Parts {
    pub io: Io,
    pub settings: Arc<Settings>,
    pub budget: ShardBudget,
    pub router: Rc<Router<Broker>>,
    pub peers: Rc<Peers>,
    /// The stores were opened with its machines.
    pub seats: Seats,
    pub stores: Vec<Store>,
}

impl Broker {
    /// It serves once the node has [entered](Self::enter) its cluster.
    pub fn new(Parts { io, settings, budget, router, peers, seats, stores }: Parts) -> Self {
        Self(Rc::new(Shard {
            meters: monitor::Meters::default(),
            monitor: monitor::Monitor::new(&settings),
            io,
            settings,
            router,
            memory: Memory::new(budget),
            errands: Budget::new(budget.requests / 2),
            stores,
            cleaners: OnceCell::new(),
            watermark: watermark::Watermark::default(),
            metadata: RefCell::default(),
            installed: Signal::default(),
            hosting: RefCell::default(),
            hosted: RefCell::default(),
            node: Cell::default(),
            site_map: OnceCell::new(),
            peers,
            carriers: OnceCell::new(),
            seats,
            agent: OnceCell::new(),
            published: Cell::default(),
            publication: Signal::default(),
            groups: groups::Coordinator::new(budget.groups),
            holding: holding::Holding::new(budget.holding),
            transactions: transactions::Transactions::new(budget.transactions),
            queues: queues::Queues::new(budget.queues),
            presence: presence::Presence::default(),
            meter: traffic::Meter::default(),
            shelf: stretch::Shelf::default(),
            accounts: quota::Accounts::default(),
        }))
    }

    /// For the closures that the broker's own parts hold, which must not keep it alive.
    fn downgrade(&self) -> impl Fn() -> Option<Self> + use<> {
        let shard = Rc::downgrade(&self.0);
        move || shard.upgrade().map(Self)
    }

    pub fn node_id(&self) -> NodeId {
        self.0.node.get()
    }

    pub fn io(&self) -> &Io {
        &self.0.io
    }

    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub fn memory(&self) -> &Memory {
        &self.0.memory
    }

    pub fn metadata(&self) -> MetadataView {
        self.0.metadata.borrow().clone()
    }

    fn now(&self) -> Timestamp {
        Timestamp(self.0.io.unix_millis())
    }

    fn site_map(&self) -> &SiteMap {
        self.0.site_map.get().expect("the node has entered its cluster")
    }

    fn agent(&self) -> &Agent {
        self.0.agent.get().expect("this is the seat's shard")
    }

    fn home_shard(&self) -> ShardId {
        self.shard_of(self.site_map().home)
    }

    fn shard_of(&self, log: LogId) -> ShardId {
        ShardId(log.0 as usize % self.0.router.shards())
    }

    fn owner(&self, place: Place) -> ShardId {
        self.shard_of(place.log)
    }

    /// The store of a place that this shard owns.
    fn store(&self, place: Place) -> &Store {
        self.store_of(place.log)
    }

    fn store_of(&self, log: LogId) -> &Store {
        &self.0.stores[self.store_number(log)]
    }

    fn store_number(&self, log: LogId) -> usize {
        log.0 as usize / self.0.router.shards()
    }

    /// Seals this shard's logs, so that the next start replays nothing.
    pub async fn stop(&self) {
        futures_util::future::join_all(self.0.stores.iter().map(|store| store.log().stop())).await;
    }
}
