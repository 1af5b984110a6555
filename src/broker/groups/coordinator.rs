//! The I/O around one shard's table of groups: loading it, writing its changes, and its one timer.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future::yield_now;
use ringmq_io::Moment;
use ringmq_io::sync::Signal;
use ringmq_log::{Read, Unreadable};
use ringmq_record::{BatchBuilder, Codec};

use super::GroupError;
use super::format::Change;
use super::table::{Table, World};
use crate::broker::{Broker, PartitionError, Target};
use crate::cluster::{Metadata, OFFSETS_TOPIC, Place};

/// A batch takes no more changes once it has this much.
const BATCH_BYTES: usize = 256 << 10;
const READ_BYTES: usize = 256 << 10;
/// A load that takes longer, as on a full disk, gives requests an error on which they try again.
const LOAD_PATIENCE: Duration = Duration::from_secs(20);
const GROUPS_PER_TURN: usize = 64;

pub struct Coordinator {
    table: RefCell<Table>,
    /// How the load of each of this shard's partitions ended.
    loads: RefCell<HashMap<i32, Result<(), GroupError>>>,
    loaded: Signal,
    load_deadline: OnceCell<Moment>,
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
            load_deadline: OnceCell::new(),
            alarm: Cell::new(None),
            alarm_is_late: Signal::default(),
        }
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
            io.spawn(self.clone().write_groups(partition));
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
            self.io().spawn(self.clone().load_groups());
        }
        if old.topics().any(|topic| new.topic_by_id(topic.id()).is_none()) {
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

    /// This shard's partitions of the offsets topic.
    pub(super) fn own_group_partitions(&self, metadata: &Metadata) -> Vec<(i32, Place)> {
        let places = metadata.topic(OFFSETS_TOPIC).into_iter().flat_map(|topic| topic.places());
        (0..).zip(places).filter(|(_, place)| self.owner(*place) == self.0.router.here()).collect()
    }

    pub(super) async fn until_loaded(&self, partition: i32) -> Result<(), GroupError> {
        let coordinator = &self.0.groups;
        let ended = || coordinator.loads.borrow().get(&partition).copied();
        if let Some(outcome) = ended() {
            return outcome;
        }
        let (io, loaded) = (self.io(), coordinator.loaded.until_some(ended));
        // One deadline for all, as requests that take turns would otherwise add up their waits.
        let deadline = *coordinator.load_deadline.get_or_init(|| io.now() + LOAD_PATIENCE);
        io.before(deadline, loaded).await.unwrap_or(Err(GroupError::Loading))
    }

    async fn load_groups(self) {
        for (partition, place) in self.own_group_partitions(&self.metadata()) {
            let outcome = self.replay_groups(partition, place).await.map_err(|error| {
                tracing::error!(
                    "the groups in partition {partition} of {OFFSETS_TOPIC} are out of service, \
                     as their offsets could be out of date: {error}"
                );
                GroupError::Damaged
            });
            self.with_groups(|table, world| {
                table.end_replay(partition, outcome.is_ok(), world.now)
            });
            self.0.groups.loads.borrow_mut().insert(partition, outcome);
            self.0.groups.loaded.notify();
        }
    }

    async fn replay_groups(&self, partition: i32, place: Place) -> Result<(), PartitionError> {
        let (store, replica, target) =
            (self.store(place), place.replica, Target { place, term: None });
        let mut status = self.status(target)?;
        if status.end < status.log_end {
            // The election commits what was acknowledged just before a crash.
            store.settled(replica).await?;
            status = self.status(target)?;
        }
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
            let (group, change) = decoded.ok_or(Unreadable(record.offset))?;
            table.replay(group, partition, change, now);
        }
        Ok(())
    }

    /// Writes a partition's queue until it is empty. What arrives during one sync shares the next.
    async fn write_groups(self, partition: i32) {
        while let Some((batch, count)) = self.next_group_batch(partition) {
            let appended = self.append_group_batch(partition, batch).await;
            self.with_groups(|table, world| {
                let first = table.queues.get(&partition).and_then(|queue| queue.front());
                if let (Err(error), Some(first)) = (appended, first) {
                    table.warn(&first.group.clone(), error, world.now);
                }
                table.written(partition, count, appended.or(Err(GroupError::Unwritable)), world);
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
        let changes = writes.flat_map(|write| write.changes.iter().map(move |it| (write, it)));
        for (write, change) in changes {
            let (key, value) = (change.key(&write.group), change.value());
            batch.push(now, Some(&key), value.as_deref(), &[]);
            count += 1;
            bytes += key.len() + value.map_or(0, |value| value.len());
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        if count == 0 {
            table.queues.remove(&partition);
            return None;
        }
        Some((batch.finish(), count))
    }

    async fn append_group_batch(&self, partition: i32, batch: Bytes) -> Result<(), PartitionError> {
        let metadata = self.metadata();
        let topic = metadata.topic(OFFSETS_TOPIC).ok_or(PartitionError::Unknown)?;
        let place = topic.place(partition).ok_or(PartitionError::Unknown)?;
        let checked = self.check_batch(topic, place, batch, false).await;
        self.produce(vec![checked])
            .await
            .await
            .into_iter()
            .try_for_each(|outcome| outcome.map(drop))
    }
}
