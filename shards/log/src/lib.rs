//! A commit log that many replicas share: group commit, indexes, caches and recovery.
//!
//! The log knows entries, not Raft. Its owner appends them, takes them back in order once they are
//! durable, publishes the batches that are committed, and supplies a checkpoint for each segment
//! that closes. `docs/storage.md` describes the files and what recovery does with them.

mod catalog;
mod clean;
mod damage;
mod error;
pub mod format;
mod index;
mod inspect;
mod keys;
mod mirrored;
mod read;
mod recovery;
mod report;
mod scan;
mod seal;
mod write;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ringmq_io::sync::{Budget, Signal};
use ringmq_io::{File, Histogram, Io, whole_blocks};
use ringmq_record::{Offset, ReplicaId};
use rkyv::{Archive, Deserialize, Serialize};

use self::catalog::Catalog;
pub use self::catalog::Directories;
use self::clean::Retirement;
pub use self::clean::{Class, Copier, Fate, ReplicaUsage, RewriteError, SegmentUsage, Survey};
pub use self::damage::Diagnosis;
use self::damage::Suspects;
pub use self::error::{StorageError, Unreadable};
use self::format::{EntryHeader, Extent, FileKind, FileNumber, Identity, Manifest};
use self::index::Indexes;
pub use self::inspect::SegmentSummary;
pub use self::keys::{Horizon, KeyHash, KeyIndex, Lookup, Posting};
pub use self::read::{Batches, Loaded, Read, Scrubbed};
use self::read::{ReadAhead, SlowLane, TailCache};
pub use self::recovery::Recovery;
use self::report::Faults;
pub use self::scan::{Scan, ScannedEntry};
pub use self::seal::Closed;
use self::write::{Appender, Blank};

/// The most descriptors that one log holds: segments, indexes, key files, and a margin.
pub const MAX_OPEN_FILES: usize = 4 * catalog::OPEN_FILES.get();

/// Sizes and intervals of one log.
#[derive(Clone, Copy, Debug)]
pub struct LogConfig {
    pub segment_bytes: usize,
    /// A segment also closes at this many entries, as its index is in memory until then.
    pub max_entries_per_segment: usize,
    /// How soon a write that nobody waits to be synced is synced.
    pub sync_interval: Duration,
    /// The longest time between two writes that a small group of entries is held back for.
    pub linger: Duration,
    /// Writing pauses while this much is written and not yet durable.
    pub max_pending_bytes: usize,
    pub tail_cache_bytes: usize,
    pub page_cache_bytes: usize,
    /// For disk reads in progress.
    pub read_bytes: usize,
    pub read_ahead_bytes: usize,
}

impl LogConfig {
    /// For a log with `pool_bytes` of its shard's pool, of which it leaves a third to requests
    /// and responses, and a 32nd to the rows that the key index holds on the heap.
    pub fn new(segment_bytes: usize, sync_interval: Duration, pool_bytes: usize) -> Self {
        Self {
            segment_bytes: whole_blocks(segment_bytes),
            max_entries_per_segment: (pool_bytes / 2048).clamp(4 << 10, 128 << 10),
            sync_interval,
            linger: Duration::ZERO,
            max_pending_bytes: (pool_bytes / 16).min(16 << 20),
            tail_cache_bytes: pool_bytes / 3,
            page_cache_bytes: pool_bytes / 32,
            read_bytes: pool_bytes / 12,
            read_ahead_bytes: pool_bytes / 8,
        }
    }
}

/// An appended entry's place in the order of its log, since the log was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// Whether somebody waits for an entry to be durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Sync,
    /// It is written at once, and synced within [`LogConfig::sync_interval`].
    Deferred,
}

/// Where an entry is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Location {
    pub segment: FileNumber,
    pub position: u32,
    pub length: u32,
}

/// An entry that has become durable.
#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub ticket: Ticket,
    pub header: EntryHeader,
    pub location: Location,
}

/// What a log's writer has done since the log was opened.
#[derive(Clone, Debug, Default)]
pub struct Writing {
    pub bytes: u64,
    /// Of writes that sync themselves, and of syncs.
    pub syncs: Histogram,
}

/// One open log, on the shard that owns it. Cheap to clone.
#[derive(Clone)]
pub struct Log(Rc<Shared>);

struct Shared {
    io: Io,
    config: LogConfig,
    catalog: Catalog,
    indexes: Indexes,
    faults: Faults,
    suspects: Suspects,

    appender: RefCell<Appender>,
    writer: Signal,
    writer_has_work: Cell<bool>,
    /// More entries are written or durable.
    progressed: Signal,

    spare: RefCell<Option<(Blank, File)>>,
    /// Segments that wait to be sealed, oldest first.
    closed: RefCell<VecDeque<FileNumber>>,
    checkpoint_is_damaged: Cell<bool>,
    /// Batches in segments below this can no longer be published.
    first_unsealed: Cell<FileNumber>,
    /// Whether the owner has given up sealing, so that stopping need not wait.
    leaves_unsealed: Cell<bool>,
    /// Whether writing must not wait for the next seal.
    sealing_waits: Cell<bool>,
    /// Each task that waits for disk space holds a permit.
    shortages: Budget,
    stopping: Cell<bool>,
    /// A segment that is to be closed before it is full.
    roll: Cell<Option<FileNumber>>,
    /// Something in this group changed, or the open segment did.
    files_changed: Signal,

    tail: RefCell<TailCache>,
    ahead: ReadAhead,
    reading: Budget,
    slow_lane: SlowLane,

    retirement: Retirement,
    is_dead: RefCell<Box<IsDead>>,
    copied_bytes: Cell<u64>,
    writing: RefCell<Writing>,
}

/// Whether a replica's offset is no longer wanted.
type IsDead = dyn Fn(ReplicaId, Offset) -> bool;

impl Log {
    fn new(io: Io, config: LogConfig, catalog: Catalog) -> Self {
        Self(Rc::new(Shared {
            config,
            catalog,
            indexes: Indexes::new(config.page_cache_bytes),
            faults: Faults::new(),
            suspects: Suspects::default(),
            appender: RefCell::new(Appender::new(config, io.pool().clone())),
            writer: Signal::default(),
            writer_has_work: Cell::new(false),
            progressed: Signal::default(),
            spare: RefCell::new(None),
            closed: RefCell::default(),
            checkpoint_is_damaged: Cell::new(false),
            first_unsealed: Cell::default(),
            leaves_unsealed: Cell::new(false),
            sealing_waits: Cell::new(false),
            shortages: Budget::new(1),
            stopping: Cell::new(false),
            roll: Cell::new(None),
            files_changed: Signal::default(),
            tail: RefCell::new(TailCache::new(io.pool().clone(), config.tail_cache_bytes)),
            ahead: ReadAhead::new(config.read_ahead_bytes),
            reading: Budget::new(config.read_bytes),
            slow_lane: SlowLane::new(config.read_bytes),
            retirement: Retirement::new(),
            is_dead: RefCell::new(Box::new(|_, _| false)),
            copied_bytes: Cell::new(0),
            writing: RefCell::default(),
            io,
        }))
    }

    pub fn directory(&self) -> &Path {
        self.0.catalog.directory()
    }

    pub fn segment_bytes(&self) -> usize {
        self.0.config.segment_bytes
    }

    /// Where the files that can be rebuilt are.
    pub fn index_directory(&self) -> &Path {
        self.0.catalog.directory_for(FileKind::Index)
    }

    /// Says which offsets the cleaner may have removed, so that a read which loses that race is
    /// not reported as damage.
    pub fn expect_missing(&self, is_dead: impl Fn(ReplicaId, Offset) -> bool + 'static) {
        *self.0.is_dead.borrow_mut() = Box::new(is_dead);
    }

    /// The open segment, if it holds committed batches.
    pub fn filling_segment(&self) -> Option<FileNumber> {
        let open = self.0.appender.borrow().open_segment();
        open.filter(|&segment| self.0.indexes.recent.borrow().has_batches(segment))
    }

    /// Closes the open segment soon, so that the cleaner can reach its batches.
    pub fn roll(&self) {
        self.0.roll.set(self.filling_segment());
        self.wake_writer();
    }

    /// Changes whenever the log's files do.
    pub fn revision(&self) -> u64 {
        self.0.catalog.commits()
    }

    /// What the cleaner has written since the log was opened.
    pub fn copied_bytes(&self) -> u64 {
        self.0.copied_bytes.get()
    }

    pub fn writing(&self) -> Writing {
        self.0.writing.borrow().clone()
    }

    /// The memory of its caches, which give way when the pool is needed.
    pub fn cached_bytes(&self) -> usize {
        self.0.tail.borrow().bytes() + self.0.ahead.bytes() + self.0.indexes.pages.bytes()
    }

    fn count_copied(&self, bytes: u64) {
        self.0.copied_bytes.set(self.copied_bytes() + bytes);
    }

    /// Queues an entry, which is written with all others that the runnable tasks append. The
    /// stored copy of a batch gets its base offset and leader epoch from `header`.
    pub fn append(&self, header: EntryHeader, payload: Bytes, urgency: Urgency) -> Ticket {
        self.wake_writer();
        self.0.appender.borrow_mut().append(header, payload, urgency)
    }

    /// Whether the log waits for disk space.
    pub fn is_starved(&self) -> bool {
        self.0.shortages.available() == 0
    }

    /// Whether `bytes` of a client's data should be appended. On a full disk they are refused
    /// while the open segment still has room for the log's own entries.
    pub fn admits(&self, bytes: usize) -> bool {
        !self.is_starved() || self.0.appender.borrow().has_room(bytes)
    }

    /// Waits until the log can be written, or is found to lack the space.
    pub async fn opened(&self) {
        let shared = &self.0;
        shared
            .files_changed
            .until(|| shared.appender.borrow().open_segment().is_some() || self.is_starved())
            .await;
    }

    /// The last entry that is written, and so survives the process, and the last that is durable.
    pub fn progress(&self) -> (Ticket, Ticket) {
        self.0.appender.borrow().progress()
    }

    /// Waits until [`progress`](Self::progress) is no longer `seen`.
    pub async fn progress_beyond(&self, seen: (Ticket, Ticket)) {
        self.0.progressed.until(|| self.progress() != seen).await;
    }

    /// The next entry that has become durable.
    pub fn take_durable(&self) -> Option<Placed> {
        let placed = self.0.appender.borrow_mut().take_durable()?;
        self.0.indexes.recent.borrow_mut().note_written(&placed.header, placed.location);
        Some(placed)
    }

    /// Makes a committed batch readable. A replica's batches come in the order of their offsets.
    pub fn publish(&self, replica: ReplicaId, extent: Extent, location: Location) {
        if location.segment >= self.0.first_unsealed.get() {
            self.0.indexes.recent.borrow_mut().add(replica, extent, location);
        }
    }

    /// A replica's published batches in the segments after `closed`.
    pub fn published_after(&self, replica: ReplicaId, closed: &Closed) -> Vec<(Extent, Location)> {
        self.0.indexes.recent.borrow().batches_after(replica, closed.segment())
    }

    /// The last entry that was appended.
    pub fn last_ticket(&self) -> Ticket {
        self.0.appender.borrow().last_ticket()
    }

    /// The bytes that wait to be written.
    pub fn queued_bytes(&self) -> usize {
        self.0.appender.borrow().queued_bytes()
    }

    pub async fn until_durable(&self, ticket: Ticket) {
        self.0.progressed.until(|| self.progress().1 >= ticket).await;
    }

    pub fn identity(&self) -> Identity {
        self.0.catalog.manifest().identity.clone()
    }

    /// Stores a change of identity, which only one task may make at a time.
    pub async fn set_identity(&self, identity: Identity) -> Result<(), StorageError> {
        if identity == self.identity() {
            return Ok(());
        }
        self.0.catalog.commit(|manifest: &mut Manifest| manifest.identity = identity.clone()).await
    }

    pub fn is_stopping(&self) -> bool {
        self.0.stopping.get()
    }

    /// Lets [`stop`](Self::stop) end although a segment is not sealed. The next start replays it.
    pub fn leave_unsealed(&self) {
        self.0.leaves_unsealed.set(true);
        self.0.sealing_waits.set(true);
        self.0.files_changed.notify();
    }

    /// Writes what is queued and closes the open segment, then waits until the owner has sealed
    /// it, so that the next start replays nothing. On a full disk it gives up, losing nothing.
    pub async fn stop(&self) {
        let shared = &self.0;
        shared.stopping.set(true);
        shared.appender.borrow_mut().close_segment();
        self.wake_writer();
        let sealed = || {
            shared.appender.borrow().is_drained()
                && (shared.closed.borrow().is_empty() || shared.leaves_unsealed.get())
        };
        shared.files_changed.until(|| sealed() || self.is_starved()).await;
    }
}
