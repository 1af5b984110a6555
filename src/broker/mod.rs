//! Topics and partitions as any protocol sees them. Every shard has a [`Broker`], which reaches
//! any partition by routing to the shard that owns its log. No wire types appear here.

mod cleaning;
mod commits;
mod fetch;
pub mod groups;
mod inflate;
mod memory;
mod offsets;
mod produce;
mod query;
mod routing;
mod topics;
mod watermark;

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use ringmq_io::Io;
use ringmq_io::sync::Signal;
use ringmq_record::{BatchError, Offset, Term, Timestamp};
use ringmq_replica::{AppendError, Cleaner, Status, Store};

pub use self::fetch::{Fetch, Fetched, PartitionFetch};
pub use self::memory::Memory;
pub use self::offsets::{Found, Position};
pub use self::produce::PartitionBatch;
pub use self::query::KeyQuery;
use crate::cluster::{Controller, Metadata, Place};
use crate::config::{Settings, ShardBudget};
use crate::net::{Router, ShardId};

/// Why a partition did not do what was asked.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum PartitionError {
    #[error("the topic or partition does not exist")]
    Unknown,
    #[error("no topic has that id")]
    UnknownTopicId,
    #[error("the topic is internal: only the node writes to it")]
    Internal,
    #[error("the client's leader epoch is out of date")]
    OldTerm,
    #[error("the client's leader epoch is ahead of this node's")]
    FutureTerm,
    #[error("offset {0} is outside the partition")]
    OutOfRange(Offset),
    #[error("the newest record found takes more than the {0} bytes that an answer may have")]
    AnswerTooLarge(usize),
    #[error(transparent)]
    Unreadable(#[from] ringmq_log::Unreadable),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error(transparent)]
    Append(#[from] AppendError),
}

/// A partition that a request names, and the term in which the client believes it to be.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub place: Place,
    pub term: Option<Term>,
}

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
    /// The logs whose numbers leave this shard's when divided by the number of shards, in order.
    stores: Vec<Store>,
    cleaners: OnceCell<Vec<Rc<Cleaner>>>,
    watermark: watermark::Watermark,
    metadata: RefCell<MetadataView>,
    /// Only on the shard that owns the metadata's log.
    controller: Option<Controller>,
    /// There, the version of the metadata that every shard has.
    published: Cell<u64>,
    publication: Signal,
    groups: groups::Coordinator,
}

impl Broker {
    pub fn new(
        io: Io,
        settings: Arc<Settings>,
        budget: ShardBudget,
        router: Rc<Router<Broker>>,
        stores: Vec<Store>,
        controller: Option<Controller>,
    ) -> Self {
        Self(Rc::new(Shard {
            io,
            settings,
            router,
            memory: Memory::new(budget),
            stores,
            cleaners: OnceCell::new(),
            watermark: watermark::Watermark::default(),
            metadata: RefCell::default(),
            controller,
            published: Cell::new(0),
            publication: Signal::default(),
            groups: groups::Coordinator::new(budget.groups),
        }))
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

    fn owner(&self, place: Place) -> ShardId {
        ShardId(place.log.0 as usize % self.0.router.shards())
    }

    /// The store of a place that this shard owns.
    fn store(&self, place: Place) -> &Store {
        &self.0.stores[self.store_number(place)]
    }

    fn store_number(&self, place: Place) -> usize {
        place.log.0 as usize / self.0.router.shards()
    }

    fn status(&self, target: Target) -> Result<Status, PartitionError> {
        let status = self.store(target.place).status(target.place.replica);
        let status = status.ok_or(PartitionError::Unknown)?;
        match target.term {
            Some(term) if term < status.term => Err(PartitionError::OldTerm),
            Some(term) if term > status.term => Err(PartitionError::FutureTerm),
            _ => Ok(status),
        }
    }

    /// With `flush=async`, records are acknowledged a little before they are committed. This is the
    /// status once all that were acknowledged are in it.
    async fn settled_status(&self, target: Target) -> Result<Status, PartitionError> {
        let store = self.store(target.place);
        if !store.log().is_starved() {
            store.settled(target.place.replica).await?;
        }
        self.status(target)
    }

    /// A read that loses its race with the cleaner is out of range, not damaged.
    fn explain(&self, target: Target, error: ringmq_log::Unreadable) -> PartitionError {
        match self.status(target) {
            Ok(status) if error.0 < status.start => PartitionError::OutOfRange(error.0),
            Ok(_) => error.into(),
            Err(gone) => gone,
        }
    }

    /// Seals this shard's logs, so that the next start replays nothing.
    pub async fn stop(&self) {
        futures_util::future::join_all(self.0.stores.iter().map(|store| store.log().stop())).await;
    }
}
