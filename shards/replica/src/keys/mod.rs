//! Finding records by key: through the log's key index as far as that reaches, and by scanning.

mod follow;
mod reader;
mod search;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;

use ringmq_io::sync::{Budget, Signal};
use ringmq_io::{Io, Moment};
use ringmq_log::{KeyIndex, Log, StorageError, Unreadable};
use ringmq_record::{BatchError, Offset, ReplicaId};
use rustc_hash::FxHashMap;

pub use self::search::{Hit, KeySearch};
use crate::Store;
use crate::replica::Replica;

/// Further searches of a log wait their turn.
const SEARCHES_AT_ONCE: usize = 4;

/// Why a search by key has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    #[error("the partition does not exist")]
    UnknownReplica,
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("the records found take more than {0} bytes; ask for fewer, or for a shorter time")]
    TooLarge(usize),
}

/// What a replica's topic asks of the key index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyIndexing {
    pub enabled: bool,
    pub compacted: bool,
}

#[derive(Clone)]
struct Followed {
    is_compacted: bool,
    decoder: Budget,
    /// When to try again after a batch could not be read.
    damaged_until: Moment,
}

/// A store's key index, and the replicas that it follows.
pub(crate) struct Keys {
    io: Io,
    index: KeyIndex,
    followed: RefCell<BTreeMap<ReplicaId, Followed>>,
    /// Counts the changes to `followed`.
    settings: Cell<u64>,
    settings_changed: Signal,
    /// Of the batches whose rows are only in memory.
    unflushed_bytes: Cell<usize>,
    is_failing: Cell<bool>,
    /// The estimated work since a reader of keys last let other tasks run.
    work_nanos: Cell<usize>,
    searches: Budget,
}

impl Keys {
    pub async fn open(io: &Io, log: &Log, replicas: &FxHashMap<ReplicaId, Box<Replica>>) -> Self {
        let end_of = |id| replicas.get(&id).map(|replica| replica.state.applied.end);
        Self {
            io: io.clone(),
            index: KeyIndex::open(log, end_of).await,
            followed: RefCell::default(),
            settings: Cell::new(0),
            settings_changed: Signal::default(),
            unflushed_bytes: Cell::new(0),
            is_failing: Cell::new(false),
            work_nanos: Cell::new(0),
            searches: Budget::new(SEARCHES_AT_ONCE),
        }
    }

    fn complain(&self, error: &StorageError) {
        if !self.is_failing.replace(true) {
            tracing::warn!("the key index is paused, and queries scan what it lacks: {error}");
        }
    }
}

impl Store {
    /// Says whether a started replica's keys are indexed. Until that is said, the index keeps what
    /// it has of the replica. `decoder` admits long decompressions.
    pub fn index_keys(&self, replica: ReplicaId, indexing: KeyIndexing, decoder: &Budget) {
        let keys = self.keys();
        if indexing.enabled {
            let (is_compacted, decoder) = (indexing.compacted, decoder.clone());
            let followed = Followed { is_compacted, decoder, damaged_until: Moment::default() };
            keys.followed.borrow_mut().insert(replica, followed);
            keys.settings.set(keys.settings.get() + 1);
            keys.settings_changed.notify();
        } else {
            keys.followed.borrow_mut().remove(&replica);
            keys.index.forget(replica);
        }
    }

    /// The offsets of a replica that a search by key need not scan.
    pub fn indexed_keys(&self, replica: ReplicaId) -> Option<Range<Offset>> {
        self.keys().index.covered(replica)
    }
}
