//! The replicas that share one commit log.

mod checkpoint;
mod membership;
mod open;
mod peers;
mod subscriptions;
mod transactions;
mod transfer;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ringmq_io::sync::{Promise, Signal, promise};
use ringmq_io::{Io, Moment};
use ringmq_log::{Log, LogConfig, StorageError, Ticket};
use ringmq_record::{CheckedBatch, Offset, ProducerStamp, ReplicaId, Term, Timestamp};

pub use self::open::Recovered;
pub use self::peers::ReplicationConfig;
use self::transfer::Transfers;
use crate::deleted::Deleted;
use crate::group::{Accepted, Agenda, Context, Room};
use crate::keys::Keys;
use crate::producers::RETRY_WINDOW;
use crate::replay::Replicas;
use crate::replica::Replica;
use crate::sites::Sites;
use crate::{AppendError, Appended, Completion, Demands, Leader, Machines, Status, Watch};

/// How long a read or a trim waits for followers.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);
const EARLY_EXPIRY_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_EXPIRY_INTERVAL: Duration = Duration::from_secs(600);

/// Sizes and intervals of one store.
#[derive(Clone, Copy, Debug)]
pub struct StoreConfig {
    pub log: LogConfig,
    pub replication: ReplicationConfig,
    /// An idempotent producer is forgotten in a partition this long after its last batch.
    pub producer_expiry: Duration,
    /// At this many pairs of producer and partition, those that can no longer retry are forgotten
    /// early, and new ones are refused until then.
    pub max_producers: usize,
}

/// A commit log and its replicas, on the shard that owns them. Cheap to clone.
#[derive(Clone)]
pub struct Store(Rc<Shared>);

type LocalWaiter = (Ticket, Promise<Result<(), AppendError>>);

struct Shared {
    io: Io,
    log: Log,
    keys: Keys,
    config: StoreConfig,
    machines: Box<Machines>,
    replicas: RefCell<Replicas>,
    sites: RefCell<Sites>,
    agenda: RefCell<Agenda>,
    /// The ticker has something to do before its time.
    prod: Signal,
    /// There is news, or a site without a link.
    for_owner: Signal,
    transfers: Transfers,
    entry_bytes: Cell<usize>,
    is_leaving: Cell<bool>,
    deleted: RefCell<Deleted>,
    /// Appends that are answered once they are written here, and once they are synced here.
    awaiting: [RefCell<VecDeque<LocalWaiter>>; 2],
    producers: Cell<usize>,
    next_early_expiry: Cell<Moment>,
    /// Counts the deletions and the moves of a start.
    removals: Cell<u64>,
}

impl Store {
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

    /// Gives a replica an input, and carries out what follows from it.
    pub(crate) fn drive<T>(
        &self,
        id: ReplicaId,
        input: impl FnOnce(&mut Replica, &mut Context) -> T,
    ) -> Option<T> {
        let shared = &*self.0;
        let mut replicas = shared.replicas.borrow_mut();
        let replica = replicas.get_mut(&id)?;
        let (sites, agenda) = (&mut *shared.sites.borrow_mut(), &mut *shared.agenda.borrow_mut());
        let usage = |replica: &Replica| {
            let state = &replica.state;
            (state.producers.count(), replica.entries.borrow().bytes(), replica.kept_start())
        };
        let (before, was_asleep, news) = (
            usage(replica),
            agenda.awake.is_empty(),
            (agenda.news.len(), agenda.leadership_changes.len()),
        );
        let (io, log, config) = (&shared.io, &shared.log, &shared.config.replication);
        let mut cx =
            Context { io, log, config, sites, agenda, entry_bytes: shared.entry_bytes.get() };
        let output = input(replica, &mut cx);
        replica.flush(&mut cx);

        let after = usage(replica);
        shared.producers.set(shared.producers.get() + after.0 - before.0);
        shared.entry_bytes.set(shared.entry_bytes.get() + after.1 - before.1);
        shared.removals.set(self.removals() + u64::from(after.2 > before.2));
        for (id, job) in agenda.jobs.drain(..) {
            io.spawn(self.clone().run(id, job));
        }
        if agenda.is_urgent || was_asleep && !agenda.awake.is_empty() {
            shared.prod.notify();
        }
        if (agenda.news.len(), agenda.leadership_changes.len()) != news
            || !sites.unlinked.is_empty()
        {
            shared.for_owner.notify();
        }
        Some(output)
    }

    pub fn io(&self) -> &Io {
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

    /// The pairs of idempotent producer and partition that it remembers.
    pub fn producer_count(&self) -> usize {
        self.0.producers.get()
    }

    /// Every replica, started or not.
    pub fn replicas(&self) -> Vec<ReplicaId> {
        self.0.replicas.borrow().keys().copied().collect()
    }

    /// Forgets a replica. Those who wait for it get [`AppendError::UnknownReplica`].
    pub fn delete(&self, id: ReplicaId) {
        // Its followers may yet commit what it was waiting for.
        if self.status(id).is_some_and(|status| status.leader == Leader::This)
            && self.membership(id).is_some_and(|it| it.members.len() > 1)
        {
            self.drive(id, Replica::step_down);
        }
        if let Some(replica) = self.0.replicas.borrow_mut().remove(&id) {
            self.0.producers.set(self.0.producers.get() - replica.state.producers.count());
            self.0.deleted.borrow_mut().add(id, self.0.log.last_ticket());
            self.0.entry_bytes.set(self.0.entry_bytes.get() - replica.entries.borrow().bytes());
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

    /// Gives a batch its offsets and queues it, at once. The completion is for the answer.
    pub fn append(
        &self,
        id: ReplicaId,
        batch: CheckedBatch,
        demands: impl Into<Demands>,
    ) -> Result<(Appended, Completion), AppendError> {
        let demands = demands.into();
        let for_producers = batch.producer().is_none() || self.has_room_for_producers();
        let room = Room { on_disk: demands.has_room, for_producers };
        let appended = self.drive(id, |replica, cx| replica.append(batch, demands, room, cx));
        let (appended, accepted) = match appended.ok_or(AppendError::UnknownReplica)? {
            // That ends a producer, and a leader that has been deposed lacks its latest batches.
            Err(error @ AppendError::OutOfOrder { .. })
                if self.status(id).is_some_and(|it| !it.is_only_voter) =>
            {
                let nowhere = Appended {
                    base_offset: Offset(-1),
                    max_time: Timestamp::NONE,
                    start: Offset(-1),
                };
                return Ok((nowhere, self.settled(id).then_refuse(error)));
            }
            outcome => outcome?,
        };
        let (queue, ticket) = match accepted {
            Accepted::Written(ticket) => (&self.0.awaiting[0], ticket),
            Accepted::Synced(ticket) => (&self.0.awaiting[1], ticket),
            Accepted::Replicated(completion) => return Ok((appended, completion)),
        };
        let (done, waiting) = promise();
        queue.borrow_mut().push_back((ticket, done));
        Ok((appended, Completion::after(waiting)))
    }

    /// Whether [`append`](Self::append) would now take a batch for new, and not for a retry.
    pub fn foresee(
        &self,
        id: ReplicaId,
        producer: Option<ProducerStamp>,
        records: u32,
        demands: Demands,
    ) -> Result<bool, AppendError> {
        let foreseen =
            self.with(id, |replica| replica.foresee(producer, records, demands, self.now()));
        foreseen.ok_or(AppendError::UnknownReplica)?
    }

    /// Notes that a batch was refused on its way here, so that its producer's next does not overtake it.
    pub fn turn_away(&self, id: ReplicaId, producer: ProducerStamp) {
        self.with(id, |replica| {
            if replica.newcomer(Some(producer)).is_some() {
                replica.state.producers.suspect_gaps(self.now());
            }
        });
    }

    /// Queues a command for the replica's state machine; it completes once it is applied. Its first
    /// byte is its format version.
    pub fn propose(&self, id: ReplicaId, command: Bytes) -> Result<Completion, AppendError> {
        self.drive(id, |replica, cx| replica.propose(command, cx))
            .ok_or(AppendError::UnknownReplica)?
    }

    /// Moves the replica's start up to `start`, or to its end if that is lower. It completes once
    /// that is committed.
    pub fn trim(&self, id: ReplicaId, start: Offset) -> Result<Completion, AppendError> {
        let trim =
            self.drive(id, |replica, cx| replica.trim(start.min(replica.state.applied.end), cx));
        trim.ok_or(AppendError::UnknownReplica)?
    }

    /// As [`trim`](Self::trim), for records that retention has taken. A follower without room for
    /// its leader's entries drops them by itself.
    pub(crate) fn expire(&self, id: ReplicaId, start: Offset) -> Result<Completion, AppendError> {
        match self.trim(id, start) {
            Err(AppendError::NotLeader) if self.0.log.is_starved() => {
                self.with(id, |replica| replica.cleaning.trimmed_to = start);
                Ok(Completion::done())
            }
            outcome => outcome,
        }
    }

    /// Makes the trims that wait for room count at once, so that their space can be freed.
    pub(crate) async fn force_trims(&self) -> Result<(), StorageError> {
        let starts = self.select(|replica| {
            Some(replica.cleaning.trimmed_to.max(replica.state.applied.start))
                .filter(|start| *start > replica.kept_start())
        });
        if !starts.is_empty() {
            self.0.log.store_starts(&starts).await?;
            for (id, start) in starts {
                self.with(id, |replica| {
                    replica.state.trim(start);
                    replica
                        .former_start
                        .iter_mut()
                        .for_each(|(_, former)| *former = start.max(*former));
                });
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

    /// Completes once all that a leader has queued so far is applied, its election included, and a
    /// majority has confirmed that it leads.
    pub fn settled(&self, id: ReplicaId) -> Completion {
        let confirmed = self.drive(id, |replica, cx| replica.confirm(PATIENCE, cx));
        confirmed.unwrap_or(Completion::failed(AppendError::UnknownReplica))
    }

    /// Counts the replica's commits in `watch`, which is satisfied at once if the replica is gone
    /// or no longer ends at `seen_end`.
    pub fn watch(&self, id: ReplicaId, seen_end: Offset, watch: &Rc<Watch>) {
        match self.0.replicas.borrow_mut().get_mut(&id) {
            Some(replica) if replica.state.applied.end == seen_end => replica.watches.add(watch),
            _ => drop(watch.count(usize::MAX)),
        }
    }

    /// Waits until a record is durable, and its replica has acted on it.
    async fn until_absorbed(&self, ticket: Ticket) {
        self.0.log.until_durable(ticket).await;
        self.apply_progress();
    }

    async fn apply_forever(self) {
        loop {
            let seen = self.apply_progress();
            self.0.log.progress_beyond(seen).await;
        }
    }

    fn apply_progress(&self) -> (Ticket, Ticket) {
        let Shared { log, awaiting, agenda, sites, .. } = &*self.0;
        let (written, durable) = log.progress();
        while let Some(placed) = log.take_durable() {
            self.0.deleted.borrow_mut().note_written(placed.location.segment);
            self.drive(placed.header.replica, |replica, cx| replica.placed(&placed, cx));
        }
        for (queue, reached) in awaiting.iter().zip([written, durable]) {
            while let Some((_, done)) = queue.borrow_mut().pop_front_if(|(it, _)| *it <= reached) {
                done.keep(Ok(()));
            }
        }
        let held = &mut agenda.borrow_mut().held;
        while let Some((_, site, message, payloads)) = held.pop_front_if(|held| held.0 <= durable) {
            sites.borrow_mut().send(site, message, payloads.into_iter());
        }
        (written, durable)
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
            let has_forgotten = replica.state.producers.count() < before;
            replica.state.applied.forgot_producers |= has_forgotten;
            replica.changed |= has_forgotten;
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
