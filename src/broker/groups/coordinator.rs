//! The I/O around one shard's table of groups: loading it, writing its changes, and its one timer.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future::yield_now;
use ringmq_io::Moment;
use ringmq_io::sync::Signal;
use ringmq_log::{Read, Unreadable};
use ringmq_record::{BatchBuilder, Codec, Term};
use ringmq_replica::{Acks, AppendError, Leader};

use super::GroupError;
use super::format::Change;
use super::table::{Purpose, Table, World};
use crate::broker::{Broker, Durability, PartitionError, Target, locate};
use crate::cluster::{Metadata, OFFSETS_TOPIC, Place};

/// A batch takes no more changes once it has this much.
const BATCH_BYTES: usize = 256 << 10;
const READ_BYTES: usize = 256 << 10;
/// A load that takes longer, as on a full disk, gives requests an error on which they try again.
const LOAD_PATIENCE: Duration = Duration::from_secs(20);
const RELOAD_PAUSE: Duration = Duration::from_secs(2);
const GROUPS_PER_TURN: usize = 64;

/// In which term a partition was loaded, and how that ended.
type Load = (Term, Result<(), GroupError>);

pub struct Coordinator {
    pub(super) table: RefCell<Table>,
    /// The partitions that this shard leads.
    loads: RefCell<HashMap<i32, Load>>,
    loaded: Signal,
    /// Whether leaderships may have changed since they were last compared with the loads.
    is_outdated: Cell<bool>,
    outdated: Signal,
    load_deadline: Cell<Option<Moment>>,
    /// What the timer task sleeps until.
    alarm: Cell<Option<Moment>>,
    alarm_is_late: Signal,
}

impl Coordinator {
    pub fn new(bytes: usize) -> Self {
        Self {
            table: RefCell::new(Table::new(bytes)),
            loads: RefCell::default(),
            loaded: Signal::default(),
            is_outdated: Cell::new(false),
            outdated: Signal::default(),
            load_deadline: Cell::new(None),
            alarm: Cell::new(None),
            alarm_is_late: Signal::default(),
        }
    }

    pub(in crate::broker) fn leadership_changed(&self) {
        self.is_outdated.set(true);
        self.outdated.notify();
        self.loaded.notify();
    }

    fn loaded_term(&self, partition: i32) -> Option<Term> {
        self.loads.borrow().get(&partition).map(|(term, _)| *term)
    }

    pub(super) fn check_loaded(&self, partition: i32) -> Result<(), GroupError> {
        self.loads
            .borrow()
            .get(&partition)
            .map_or(Err(GroupError::NotCoordinator), |(_, outcome)| *outcome)
    }

    fn is_alarm_late(&self) -> bool {
        let next = self.table.borrow().next_deadline();
        next.is_some_and(|next| self.alarm.get().is_none_or(|alarm| next < alarm))
    }
}

impl Broker {
    /// Runs `step` on this shard's groups, and sets off the writes and the timer that it needs.
    pub(super) fn with_groups<T>(&self, step: impl FnOnce(&mut Table, World) -> T) -> T {
        let (io, coordinator, metadata) = (self.io(), &self.0.groups, self.metadata());
        let random = u128::from(io.random()) << 64 | u128::from(io.random());
        let (settings, now, wall) = (self.settings(), io.now(), self.now());
        let mut table = coordinator.table.borrow_mut();
        let output = step(&mut table, World { settings, metadata: &metadata, now, wall, random });
        let unattended = std::mem::take(&mut table.unattended);
        drop(table);
        for partition in unattended {
            io.spawn(self.clone().write_groups(partition, coordinator.loaded_term(partition)));
        }
        if coordinator.is_alarm_late() {
            coordinator.alarm_is_late.notify();
        }
        output
    }

    /// Call it when this shard's metadata has replaced `old`.
    pub(in crate::broker) fn update_groups(&self, old: &Metadata) {
        let new = self.metadata();
        if old.topic(OFFSETS_TOPIC).is_none() && new.topic(OFFSETS_TOPIC).is_some() {
            self.io().spawn(self.clone().coordinate_forever());
            self.io().spawn(self.clone().load_forever());
        }
        if new.topic(OFFSETS_TOPIC).is_some() {
            self.0.groups.leadership_changed();
        }
        if new.has_lost_topics_since(old) {
            self.with_groups(Table::topics_were_deleted);
        }
    }

    async fn coordinate_forever(self) {
        let coordinator = &self.0.groups;
        loop {
            while self.with_groups(|table, world| (0..GROUPS_PER_TURN).all(|_| table.tick(world))) {
                yield_now().await;
            }
            let alarm = coordinator.table.borrow().next_deadline();
            coordinator.alarm.set(alarm);
            let sooner = coordinator.alarm_is_late.until(|| coordinator.is_alarm_late());
            match alarm {
                Some(alarm) => self.io().before(alarm, sooner).await.unwrap_or_default(),
                None => sooner.await,
            }
        }
    }

    /// The partitions of the offsets topic that this shard has a replica of.
    pub(super) fn own_group_partitions(&self, metadata: &Metadata) -> Vec<(i32, Place)> {
        let partitions =
            metadata.topic(OFFSETS_TOPIC).into_iter().flat_map(|topic| topic.partitions());
        let places = (0..).zip(partitions).filter_map(|(index, it)| Some((index, it.place()?)));
        places.filter(|(_, place)| self.owner(*place) == self.0.router.here()).collect()
    }

    /// The term that a partition's groups belong to, if it leads here. That is `None` until it has
    /// applied all that earlier leaders committed, which an only voter always has.
    fn coordinating_term(&self, place: Place) -> Result<Option<Term>, GroupError> {
        let status = self.store(place).status(place.replica).filter(|it| it.leader == Leader::This);
        let status = status.ok_or(GroupError::NotCoordinator)?;
        Ok((status.is_elected || status.is_only_voter).then_some(status.term))
    }

    pub(super) async fn until_loaded(
        &self,
        partition: i32,
        place: Place,
    ) -> Result<(), GroupError> {
        let coordinator = &self.0.groups;
        let ended = || match self.coordinating_term(place) {
            Err(error) => Some(Err(error)),
            Ok(term) => coordinator
                .loads
                .borrow()
                .get(&partition)
                .filter(|it| Some(it.0) == term)
                .map(|it| it.1),
        };
        if let Some(outcome) = ended() {
            return outcome;
        }
        let (io, loaded) = (self.io(), coordinator.loaded.until_some(ended));
        // One deadline for all, as requests that take turns would otherwise add up their waits.
        let deadline = coordinator.load_deadline.get().unwrap_or(io.now() + LOAD_PATIENCE);
        coordinator.load_deadline.set(Some(deadline));
        io.before(deadline, loaded).await.unwrap_or(Err(GroupError::Loading))
    }

    /// Loads the groups of the partitions that this shard comes to lead, and drops the others'.
    async fn load_forever(self) {
        let coordinator = &self.0.groups;
        loop {
            coordinator.outdated.until(|| coordinator.is_outdated.take()).await;
            let own = self.own_group_partitions(&self.metadata()).into_iter();
            let led: Vec<_> = own
                .filter_map(|(it, place)| Some((it, place, self.coordinating_term(place).ok()??)))
                .collect();
            let is_over = |partition: &i32, (term, _): &mut (Term, _)| {
                !led.iter().any(|it| (it.0, it.2) == (*partition, *term))
            };
            let ended: Vec<_> = coordinator.loads.borrow_mut().extract_if(is_over).collect();
            for (partition, _) in ended {
                self.with_groups(|table, _| table.unload(partition));
            }
            if let Some(&(partition, place, term)) =
                led.iter().find(|it| coordinator.loaded_term(it.0).is_none())
            {
                self.load_groups(partition, place, term).await;
                coordinator.is_outdated.set(true);
            } else {
                coordinator.load_deadline.set(None);
            }
        }
    }

    async fn load_groups(&self, partition: i32, place: Place, term: Term) {
        let replayed = self.replay_groups(partition, place).await;
        let is_current = self.coordinating_term(place) == Ok(Some(term));
        let outcome = replayed.map_err(|error| {
            if is_current {
                self.0.peers.complain(format!(
                    "the groups in partition {partition} of {OFFSETS_TOPIC} are out of service, \
 as their offsets could be out of date: {error}"
                ));
            }
            GroupError::Damaged
        });
        if is_current {
            self.0.groups.loads.borrow_mut().insert(partition, (term, outcome));
        }
        self.with_groups(|table, world| {
            table.end_replay(partition, is_current && outcome.is_ok(), world)
        });
        self.0.groups.loaded.notify();
        if outcome.is_err() && !self.metadata().is_alone() {
            self.io().spawn(self.clone().load_again(partition, term));
        }
    }

    /// By then the damage may have been repaired from another replica.
    async fn load_again(self, partition: i32, term: Term) {
        self.io().sleep(RELOAD_PAUSE).await;
        self.0
            .groups
            .loads
            .borrow_mut()
            .retain(|it, load| (*it, *load) != (partition, (term, Err(GroupError::Damaged))));
        self.0.groups.leadership_changed();
    }

    async fn replay_groups(&self, partition: i32, place: Place) -> Result<(), PartitionError> {
        let (store, replica) = (self.store(place), place.replica);
        let status = self.status(Target::of(place))?;
        let (mut from, end) = (status.start, status.end);
        while from < end {
            let read = Read { replica, from, end, max_bytes: READ_BYTES, whole_first_batch: true };
            let batches = store.log().read(read).await?;
            if batches.next <= from {
                return Err(Unreadable(from).into());
            }
            for part in &batches.parts {
                for batch in ringmq_record::split(part) {
                    self.replay_batch(partition, &part.slice_ref(batch?.bytes()))?;
                }
            }
            from = batches.next;
            yield_now().await;
        }
        Ok(())
    }

    fn replay_batch(&self, partition: i32, batch: &Bytes) -> Result<(), PartitionError> {
        let (mut table, now) = (self.0.groups.table.borrow_mut(), self.io().now());
        for record in ringmq_record::records(batch, self.settings().max_decompressed_message_bytes)?
        {
            let key = record.key.unwrap_or_default();
            let decoded = Change::decode(&key, record.value.as_deref());
            let (group, change) = decoded.map_err(|error| {
                self.cannot_decode(OFFSETS_TOPIC, partition, record.offset, error)
            })?;
            table.replay(group, partition, change, now);
        }
        Ok(())
    }

    /// Writes a partition's queue until it is empty. What arrives during one sync shares the next.
    async fn write_groups(self, partition: i32, term: Option<Term>) {
        let is_current = || self.0.groups.loaded_term(partition) == term;
        while is_current()
            && let Some((batch, count)) = self.next_group_batch(partition)
        {
            let appended = self.append_group_batch(partition, batch, term).await;
            if !is_current() {
                return;
            }
            self.with_groups(|table, world| {
                let first = table.queues.get(&partition).and_then(|queue| queue.front());
                let outcome = appended.map_err(|error| match error {
                    PartitionError::NotLeader
                    | PartitionError::Append(AppendError::NotLeader | AppendError::Undecided) => {
                        GroupError::NotCoordinator
                    }
                    _ => GroupError::Unwritable,
                });
                if let (Err(error), Err(GroupError::Unwritable), Some(first)) =
                    (appended, outcome, first)
                {
                    table.warn(&first.group.clone(), error, world.now);
                }
                table.written(partition, count, outcome, world);
            });
            // A refusal comes without a wait.
            yield_now().await;
        }
    }

    /// The changes at the front of the queue, and their number. An empty queue is removed.
    fn next_group_batch(&self, partition: i32) -> Option<(Bytes, usize)> {
        let (mut table, now) = (self.0.groups.table.borrow_mut(), self.now());
        let (mut batch, mut count, mut bytes) = (BatchBuilder::new(Codec::None), 0, 0);
        let writes = table.queues.get(&partition)?.iter();
        let changes = writes.flat_map(|write| (1..).zip(&write.changes).map(move |it| (write, it)));
        for (write, (number, change)) in changes {
            let (key, value) = (change.key(&write.group), change.value());
            batch.push(now, Some(&key), value.as_deref(), &[]);
            count += 1;
            bytes += key.len() + value.map_or(0, |value| value.len());
            let is_atomic = matches!(write.purpose, Purpose::Membership);
            if bytes >= BATCH_BYTES && (!is_atomic || number == write.changes.len()) {
                break;
            }
        }
        if count == 0 {
            table.queues.remove(&partition);
            return None;
        }
        Some((batch.finish(), count))
    }

    async fn append_group_batch(
        &self,
        partition: i32,
        batch: Bytes,
        term: Option<Term>,
    ) -> Result<(), PartitionError> {
        let metadata = self.metadata();
        let topic = metadata.topic(OFFSETS_TOPIC).ok_or(PartitionError::Unknown)?;
        let place = locate(topic, partition)?;
        let checked = self.check_batch(topic, place, batch, false).await;
        // Without a deadline, an outcome is unknown only if the groups are about to be dropped.
        self.produce(vec![checked], Durability { acks: Acks::All, patience: None, term })
            .await
            .await
            .into_iter()
            .try_for_each(|outcome| outcome.map(drop))
    }
}
