//! The replicas that share one commit log.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future::yield_now;
use ringmq_io::sync::{Promise, promise};
use ringmq_io::{Io, Moment};
use ringmq_log::format::ReplicaState;
use ringmq_log::{Directories, Log, LogConfig, Recovery, StorageError, Ticket, Urgency};
use ringmq_record::{CheckedBatch, Offset, ReplicaId, Term, Timestamp};
use rustc_hash::FxHashMap;

use crate::keys::Keys;
use crate::producers::RETRY_WINDOW;
use crate::replay::replay;
use crate::replica::{Accepted, Replica, Room};
use crate::{AppendError, Appended, Completion, StateMachine, Status, Watch};

/// A checkpoint lets other tasks run after this many replicas.
const REPLICAS_PER_TURN: usize = 128;
const EARLY_EXPIRY_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_EXPIRY_INTERVAL: Duration = Duration::from_secs(600);

/// Sizes and intervals of one store.
#[derive(Clone, Copy, Debug)]
pub struct StoreConfig {
    pub log: LogConfig,
    /// An idempotent producer is forgotten in a partition this long after its last batch.
    pub producer_expiry: Duration,
    /// At this many pairs of producer and partition, those that can no longer retry are forgotten
    /// early, and new ones are refused until then.
    pub max_producers: usize,
}

/// A commit log and its replicas, on the shard that owns them. Cheap to clone.
#[derive(Clone)]
pub struct Store(Rc<Shared>);

struct Shared {
    io: Io,
    log: Log,
    keys: Keys,
    config: StoreConfig,
    replicas: RefCell<FxHashMap<ReplicaId, Box<Replica>>>,
    /// Since the last checkpoint.
    deleted: RefCell<Vec<ReplicaId>>,
    /// Appends that are answered once they are written, in order.
    awaiting_write: RefCell<VecDeque<(Ticket, Promise<()>)>>,
    producers: Cell<usize>,
    next_early_expiry: Cell<Moment>,
    /// Counts the deletions and the moves of a start.
    removals: Cell<u64>,
}

impl Store {
    /// Recovers a log. Its replicas stay idle until they are
    /// [started](Self::start); those that have a state machine are named in `machines`.
    pub async fn open(
        io: &Io,
        directories: impl Into<Directories>,
        config: StoreConfig,
        machines: Vec<(ReplicaId, Box<dyn StateMachine>)>,
    ) -> Result<Self, StorageError> {
        let mut recovery = Recovery::begin(io, directories, config.log).await?;
        let replicas = replay(&mut recovery, machines).await?;
        let producers = replicas.values().map(|replica| replica.state.producers.count()).sum();
        let log = recovery.start().await?;
        let store = Self(Rc::new(Shared {
            io: io.clone(),
            keys: Keys::open(io, &log, &replicas).await,
            log,
            config,
            replicas: RefCell::new(replicas),
            deleted: RefCell::default(),
            awaiting_write: RefCell::default(),
            producers: Cell::new(producers),
            next_early_expiry: Cell::default(),
            removals: Cell::new(0),
        }));
        let shared = Rc::downgrade(&store.0);
        store.log().expect_missing(move |id, offset| {
            let is_wanted = |replica: &mut Replica| offset >= replica.state.applied.start;
            shared.upgrade().and_then(|shared| Self(shared).with(id, is_wanted)) != Some(true)
        });
        io.spawn(store.clone().apply_forever());
        io.spawn(store.clone().checkpoint_forever());
        io.spawn(store.clone().expire_producers_forever());
        store.spawn_key_tasks();
        Ok(store)
    }

    /// The log, for reading the offsets that [`status`](Self::status) gives.
    pub fn log(&self) -> &Log {
        &self.0.log
    }

    pub(crate) fn keys(&self) -> &Keys {
        &self.0.keys
    }

    pub(crate) fn now(&self) -> Timestamp {
        Timestamp(self.0.io.unix_millis())
    }

    pub(crate) fn with<T>(
        &self,
        id: ReplicaId,
        action: impl FnOnce(&mut Replica) -> T,
    ) -> Option<T> {
        self.0.replicas.borrow_mut().get_mut(&id).map(|replica| action(replica))
    }

    pub(crate) fn io(&self) -> &Io {
        &self.0.io
    }

    pub(crate) fn update_each(&self, mut update: impl FnMut(ReplicaId, &mut Replica)) {
        self.0.replicas.borrow_mut().iter_mut().for_each(|(id, replica)| update(*id, replica));
    }

    /// The replicas for which `pick` gives something, in the order of their ids.
    pub(crate) fn select<T>(
        &self,
        mut pick: impl FnMut(&mut Replica) -> Option<T>,
    ) -> Vec<(ReplicaId, T)> {
        let mut picked = Vec::new();
        self.update_each(|id, replica| picked.extend(pick(replica).map(|value| (id, value))));
        picked.sort_unstable_by_key(|(id, _)| *id);
        picked
    }

    pub(crate) fn removals(&self) -> u64 {
        self.0.removals.get()
    }

    /// Every replica, started or not.
    pub fn replicas(&self) -> Vec<ReplicaId> {
        self.0.replicas.borrow().keys().copied().collect()
    }

    /// Makes a replica lead its group, creating it if it is new.
    pub fn start(&self, id: ReplicaId) {
        let mut replicas = self.0.replicas.borrow_mut();
        let replica = replicas.entry(id).or_default();
        if replica.group.is_some() {
            return;
        }
        if replica.state.lost_entries {
            let directory = self.0.log.directory();
            tracing::error!("{directory:?} is damaged: entries of replica {id} are lost");
        }
        replica.start(id, &self.0.log, self.now());
    }

    /// Forgets a replica. Those who wait for it get [`AppendError::UnknownReplica`].
    pub fn delete(&self, id: ReplicaId) {
        if let Some(replica) = self.0.replicas.borrow_mut().remove(&id) {
            self.0.producers.set(self.0.producers.get() - replica.state.producers.count());
            self.0.deleted.borrow_mut().push(id);
            self.0.removals.set(self.removals() + 1);
        }
    }

    /// `None` unless the replica is started.
    pub fn status(&self, id: ReplicaId) -> Option<Status> {
        self.with(id, |replica| replica.status())?
    }

    /// The greatest known term up to `term`, and the offset where its records end.
    pub fn end_of_term(&self, id: ReplicaId, term: Term) -> Option<(Term, Offset)> {
        self.with(id, |replica| replica.state.end_of_term(term, replica.status()?.log_end))?
    }

    /// The term of the record at `offset`.
    pub fn term_at(&self, id: ReplicaId, offset: Offset) -> Option<Term> {
        self.with(id, |replica| replica.state.term_at(offset))
    }

    /// Gives a batch its offsets and queues it, at once. The completion is for the answer: the
    /// batch is then committed, or with [`Urgency::Deferred`] at least written.
    pub fn append(
        &self,
        id: ReplicaId,
        batch: CheckedBatch,
        urgency: Urgency,
    ) -> Result<(Appended, Completion), AppendError> {
        self.append_if(true, id, batch, urgency)
    }

    /// Without `has_room`, a retry is still recognised, and a new batch is refused as on a full disk.
    pub fn append_if(
        &self,
        has_room: bool,
        id: ReplicaId,
        batch: CheckedBatch,
        urgency: Urgency,
    ) -> Result<(Appended, Completion), AppendError> {
        let for_producers = batch.producer().is_none() || self.has_room_for_producers();
        let room = Room { on_disk: has_room, for_producers };
        let mut replicas = self.0.replicas.borrow_mut();
        let replica = replicas.get_mut(&id).ok_or(AppendError::UnknownReplica)?;
        let (appended, accepted) = replica.append(batch, urgency, room, &self.0.log, self.now())?;
        let completion = match accepted {
            Accepted::New(ticket) if urgency == Urgency::Deferred => {
                let (done, waiting) = promise();
                self.0.awaiting_write.borrow_mut().push_back((ticket, done));
                Completion::after(waiting)
            }
            Accepted::Retry if appended.base_offset < replica.state.applied.end => {
                Completion::done()
            }
            _ => replica.when_applied(),
        };
        Ok((appended, completion))
    }

    /// Queues a command for the replica's state machine; it completes once it is applied.
    pub fn propose(&self, id: ReplicaId, command: Bytes) -> Result<Completion, AppendError> {
        let propose = |replica: &mut Replica| {
            replica.propose(command, &self.0.log, self.now()).map(|()| replica.when_applied())
        };
        self.with(id, propose).ok_or(AppendError::UnknownReplica)?
    }

    /// Moves the replica's start up to `start`, or to its end if that is lower. It completes once
    /// that is committed.
    pub fn trim(&self, id: ReplicaId, start: Offset) -> Result<Completion, AppendError> {
        let trim = |replica: &mut Replica| {
            let start = start.min(replica.state.applied.end);
            replica.trim(start, &self.0.log, self.now()).map(|()| replica.when_applied())
        };
        self.with(id, trim).ok_or(AppendError::UnknownReplica)?
    }

    /// Makes the trims that wait for room count at once, so that their space can be freed.
    pub(crate) async fn force_trims(&self) -> Result<(), StorageError> {
        let starts = self.select(|replica| {
            Some(replica.cleaning.trimmed_to).filter(|start| *start > replica.state.applied.start)
        });
        if !starts.is_empty() {
            self.0.log.store_starts(&starts).await?;
            for (id, start) in starts {
                self.with(id, |replica| replica.state.trim(start));
            }
            self.0.removals.set(self.removals() + 1);
        }
        Ok(())
    }

    /// The offset below which each of the replica's keys has one record.
    pub fn compacted_until(&self, id: ReplicaId) -> Offset {
        let done = self.0.log.compaction(id).filter(|done| !done.keeps_tombstones);
        done.map_or(Offset(0), |done| done.end)
    }

    /// Completes once all that the replica has queued so far is applied, its election included.
    pub fn settled(&self, id: ReplicaId) -> Completion {
        self.with(id, Replica::when_applied).unwrap_or_else(Completion::done)
    }

    /// Counts the replica's commits in `watch`, which is satisfied at once if the replica is gone
    /// or no longer ends at `seen_end`.
    pub fn watch(&self, id: ReplicaId, seen_end: Offset, watch: &Rc<Watch>) {
        match self.0.replicas.borrow_mut().get_mut(&id) {
            Some(replica) if replica.state.applied.end == seen_end => replica.watches.add(watch),
            _ => drop(watch.count(usize::MAX)),
        }
    }

    async fn apply_forever(self) {
        loop {
            let seen = self.apply_progress();
            self.0.log.progress_beyond(seen).await;
        }
    }

    fn apply_progress(&self) -> (Ticket, Ticket) {
        let Shared { log, replicas, awaiting_write, producers, .. } = &*self.0;
        let (written, durable) = log.progress();
        while let Some((_, done)) =
            awaiting_write.borrow_mut().pop_front_if(|(ticket, _)| *ticket <= written)
        {
            done.keep(());
        }
        while let Some(placed) = log.take_durable() {
            let mut replicas = replicas.borrow_mut();
            let Some(replica) = replicas.get_mut(&placed.replica) else { continue };
            let Some(group) = &mut replica.group else { continue };
            // Raft hears of a replica's entries together, with the last that is durable.
            if group.placed(placed.ticket, placed.location, durable) {
                let (before, start) =
                    (replica.state.producers.count(), replica.state.applied.start);
                replica.persisted(durable, log);
                self.0
                    .removals
                    .set(self.removals() + u64::from(replica.state.applied.start > start));
                producers.set(producers.get() + replica.state.producers.count() - before);
            }
        }

        (written, durable)
    }

    async fn checkpoint_forever(self) {
        loop {
            let closed = self.0.log.next_closed().await;
            // In a group of one, what is durable is committed, so this covers the whole segment.
            self.apply_progress();
            let mut states: Vec<ReplicaState> = Vec::new();
            states.extend(self.0.deleted.take().into_iter().map(|id| (id, None)));
            let due = |replica: &Replica| replica.changed || closed.needs_all_replicas;
            let due: Vec<_> = (self.0.replicas.borrow().iter())
                .filter_map(|(id, replica)| due(replica).then_some(*id))
                .collect();
            // Replicas may be saved at different times, as replay skips what each has applied.
            for some in due.chunks(REPLICAS_PER_TURN) {
                for &id in some {
                    let state = self.with(id, |replica| {
                        replica.changed = false;
                        replica.state.checkpoint()
                    });
                    states.push((id, state));
                }
                yield_now().await;
            }
            self.0.log.seal(closed, states).await;
        }
    }

    async fn expire_producers_forever(self) {
        let expiry = self.0.config.producer_expiry;
        loop {
            self.0
                .io
                .sleep((expiry / 4).clamp(Duration::from_millis(10), LONGEST_EXPIRY_INTERVAL))
                .await;
            if self.0.producers.get() > 0 {
                self.expire_producers(self.now().before(expiry));
            }
        }
    }

    fn expire_producers(&self, until: Timestamp) {
        let mut left = 0;
        for replica in self.0.replicas.borrow_mut().values_mut() {
            let before = replica.state.producers.count();
            replica.state.producers.expire(until);
            replica.changed |= replica.state.producers.count() < before;
            left += replica.state.producers.count();
        }
        self.0.producers.set(left);
    }

    fn has_room_for_producers(&self) -> bool {
        let has_room = || self.0.producers.get() < self.0.config.max_producers;
        if !has_room() && self.0.io.now() >= self.0.next_early_expiry.get() {
            self.0.next_early_expiry.set(self.0.io.now() + EARLY_EXPIRY_INTERVAL);
            self.expire_producers(self.now().before(RETRY_WINDOW));
            if !has_room() {
                self.0.log.report(format_args!(
                    "{:?} has the {} pairs of idempotent producer and partition that --memory \
                     allows: new ones are refused until some have been idle for {RETRY_WINDOW:?}",
                    self.0.log.directory(),
                    self.0.config.max_producers,
                ));
            }
        }
        has_room()
    }
}
