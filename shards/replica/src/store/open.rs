//! Opening a store in two steps, so that a node can look at all its logs before it changes any.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use ringmq_io::Io;
use ringmq_io::sync::Signal;
use ringmq_log::{Directories, Recovery, StorageError};
use ringmq_record::BootId;

use super::transfer::Transfers;
use super::{Shared, Store, StoreConfig};
use crate::Machines;
use crate::deleted::Deleted;
use crate::keys::Keys;
use crate::replay::{Replicas, replay};
use crate::replica::Replica;
use crate::sites::Sites;

/// A log that has been replayed, and not written to.
pub struct Recovered {
    io: Io,
    config: StoreConfig,
    machines: Box<Machines>,
    recovery: Recovery,
    replicas: Replicas,
    deleted: Deleted,
}

impl Store {
    /// Both steps at once. The replicas stay idle until they are [joined](Self::join).
    pub async fn open(
        io: &Io,
        directories: impl Into<Directories>,
        config: StoreConfig,
        machines: Box<Machines>,
    ) -> Result<Self, StorageError> {
        Recovered::read(io, directories, config, machines).await?.start().await
    }
}

impl Recovered {
    pub async fn read(
        io: &Io,
        directories: impl Into<Directories>,
        config: StoreConfig,
        machines: Box<Machines>,
    ) -> Result<Self, StorageError> {
        let mut recovery = Recovery::begin(io, directories, config.log).await?;
        let (replicas, deleted) = replay(&mut recovery, &machines).await?;
        Ok(Self { io: io.clone(), config, machines, recovery, replicas, deleted })
    }

    pub async fn start(self) -> Result<Store, StorageError> {
        let Self { ref io, config, machines, recovery, replicas, deleted } = self;
        let producers = replicas.values().map(|replica| replica.state.producers.count()).sum();
        let entry_bytes = replicas.values().map(|replica| replica.entries.borrow().bytes()).sum();
        let log = recovery.start().await?;
        let store = Store(Rc::new(Shared {
            io: io.clone(),
            keys: Keys::open(io, &log, &replicas).await,
            log,
            config,
            machines,
            replicas: RefCell::new(replicas),
            sites: Sites::new(BootId(io.random()), config.replication).into(),
            agenda: RefCell::default(),
            prod: Signal::default(),
            for_owner: Signal::default(),
            transfers: Transfers::new(io, &config.replication),
            entry_bytes: Cell::new(entry_bytes),
            is_leaving: Cell::new(false),
            deleted: deleted.into(),
            awaiting: Default::default(),
            producers: Cell::new(producers),
            next_early_expiry: Cell::default(),
            removals: Cell::new(0),
        }));
        let shared = Rc::downgrade(&store.0);
        store.log().expect_missing(move |id, offset| {
            let is_wanted = |replica: &mut Replica| offset >= replica.state.applied.start;
            shared.upgrade().and_then(|shared| Store(shared).with(id, is_wanted)) != Some(true)
        });
        io.spawn(store.clone().apply_forever());
        io.spawn(store.clone().checkpoint_forever());
        io.spawn(store.clone().tick_forever());
        io.spawn(store.clone().expire_producers_forever());
        store.spawn_key_tasks();
        Ok(store)
    }
}
