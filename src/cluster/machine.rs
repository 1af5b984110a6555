//! The copies of the metadata that one shard's logs hold, as the state machines of their seats.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use ringmq_io::sync::Signal;
use ringmq_log::format::archive::{Undecodable, Versioned};
use ringmq_record::ReplicaId;
use ringmq_replica::{Machines, StateMachine};

use super::format::{Commands, Snapshot};
use super::{ChangeError, LocalSites, Metadata, is_seat};
use crate::config::Settings;

/// A node has one seat, and for a moment an old one beside it. Cheap to clone.
#[derive(Clone)]
pub struct Seats(Rc<Shared>);

struct Shared {
    node: Arc<Settings>,
    sites: RefCell<LocalSites>,
    copies: RefCell<BTreeMap<ReplicaId, Arc<Metadata>>>,
    changed: Signal,
}

struct Machine(Seats, ReplicaId);

impl Seats {
    pub fn new(node: Arc<Settings>) -> Self {
        let (sites, copies, changed) = Default::default();
        Self(Rc::new(Shared { node, sites, copies, changed }))
    }

    /// For a store to make the machines of the seats that it finds or is given.
    pub fn machines(&self) -> Box<Machines> {
        let seats = self.clone();
        Box::new(move |id| is_seat(id).then(|| Box::new(Machine(seats.clone(), id)) as _))
    }

    /// Empty for a seat that has applied nothing.
    pub fn metadata(&self, seat: ReplicaId) -> Arc<Metadata> {
        self.0.copies.borrow().get(&seat).cloned().unwrap_or_default()
    }

    /// The copy that has applied most.
    pub fn newest(&self) -> Arc<Metadata> {
        let copies = self.0.copies.borrow();
        copies.values().max_by_key(|copy| copy.edition()).cloned().unwrap_or_default()
    }

    /// Fails if the cluster that these copies are of works at a version that this node lacks.
    pub fn check_version(&self) -> Result<(), ChangeError> {
        let (metadata, versions) = (self.newest(), self.0.node.versions());
        match metadata.nodes().is_empty() || versions.contains(metadata.version()) {
            true => Ok(()),
            false => Err(ChangeError::Incompatible(metadata.version(), versions)),
        }
    }

    pub fn localize(&self, sites: &LocalSites) {
        self.0.sites.replace(sites.clone());
        let mut copies = self.0.copies.borrow_mut();
        copies.values_mut().for_each(|copy| Arc::make_mut(copy).localize(sites.clone()));
    }

    pub fn forget(&self, seat: ReplicaId) {
        self.0.copies.borrow_mut().remove(&seat);
    }

    /// Notified when any copy has changed.
    pub(super) fn changed(&self) -> &Signal {
        &self.0.changed
    }
}

impl Machine {
    fn change(&self, change: impl FnOnce(&mut Metadata, &Settings)) {
        let Shared { node, sites, copies, changed } = &*self.0.0;
        let blank = || {
            let mut metadata = Metadata::default();
            metadata.localize(sites.borrow().clone());
            Arc::new(metadata)
        };
        change(Arc::make_mut(copies.borrow_mut().entry(self.1).or_insert_with(blank)), node);
        changed.notify();
    }
}

impl StateMachine for Machine {
    fn apply(&mut self, commands: &[u8]) -> Result<(), Undecodable> {
        let Commands(commands) = Commands::from_stored(commands)?;
        self.change(|metadata, node| metadata.apply(commands, node));
        Ok(())
    }

    fn snapshot(&self) -> Vec<u8> {
        self.0.metadata(self.1).snapshot().to_stored()
    }

    fn restore(&mut self, snapshot: &[u8]) -> Result<(), Undecodable> {
        let snapshot = Snapshot::from_stored(snapshot)?;
        self.change(|metadata, node| metadata.restore(snapshot, node));
        Ok(())
    }

    fn can_apply(&self, commands: &[u8]) -> bool {
        Commands::from_stored(commands).is_ok()
    }

    fn can_restore(&self, snapshot: &[u8]) -> bool {
        Snapshot::from_stored(snapshot).is_ok()
    }
}
