//! What clients ask of a store that is being cleaned, each answer checked against the model.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use fastrand::Rng;
use ringmq_io::Io;
use ringmq_log::{Read, Unreadable, Urgency};
use ringmq_record::{
    BatchBuilder, Codec, Offset, ProducerEpoch, ProducerId, ProducerStamp, Record, ReplicaId,
    Sequence, Timestamp,
};
use ringmq_replica::{AppendError, Cleaner, Store};

use super::model::Model;
use crate::support::checked;

#[derive(Clone)]
pub struct Clients {
    pub io: Io,
    pub store: Store,
    pub cleaner: Rc<Cleaner>,
    pub model: Rc<RefCell<Model>>,
}

/// All that a reader found in a replica.
#[derive(Default)]
pub struct Contents {
    pub records: Vec<Record>,
    pub bytes: u64,
}

impl Clients {
    pub fn now(&self) -> Timestamp {
        Timestamp(self.io.unix_millis())
    }

    pub fn request<F: Future + 'static>(&self, task: impl FnOnce(Self) -> F) {
        let (model, task) = (self.model.clone(), task(self.clone()));
        model.borrow_mut().unanswered += 1;
        self.io.spawn(async move {
            task.await;
            model.borrow_mut().unanswered -= 1;
        });
    }

    /// The offsets that can be read, unless the replica is deleted.
    pub fn observe(&self, id: ReplicaId) -> Option<Range<Offset>> {
        let status = self.store.status(id)?;
        self.model.borrow_mut().partitions.get_mut(&id)?.observe(status, self.now());
        Some(status.start..status.end)
    }

    /// Appends up to five records with values below `size`. Says whether there was room.
    pub fn append(&self, id: ReplicaId, keys: u32, size: usize, random: &mut Rng) -> bool {
        let codec = if random.bool() { Codec::None } else { random.choice(Codec::ALL).unwrap() };
        let mut builder = BatchBuilder::new(codec);
        let mut model = self.model.borrow_mut();
        let partition = model.partitions.get_mut(&id).unwrap();
        if random.bool() {
            let next = partition.batches.iter().rev().find_map(|(_, batch)| {
                Some(batch.producer()?.first_sequence.after(batch.record_count()))
            });
            let first_sequence = next.unwrap_or(Sequence(0));
            builder.producer(ProducerStamp {
                id: ProducerId(7),
                epoch: ProducerEpoch(0),
                first_sequence,
            });
        }
        for _ in 0..random.u8(1..=5) {
            let key = match random.u8(..40) {
                0 => None,
                1 => Some(String::new()),
                _ => Some(random.u32(..keys).to_string()),
            };
            let mut value = vec![0; if random.u8(..10) == 0 { 0 } else { random.usize(..size) }];
            random.fill(&mut value);
            let value = (random.u8(..6) > 0).then_some(&value[..]);
            let skew = if random.u8(..40) == 0 { 20_000 } else { 300 };
            let time = Timestamp(self.now().0 + random.i64(-skew..skew));
            let headers = &[(&b"name"[..], Some(&b"header"[..]))][..random.usize(..2)];
            builder.push(time, key.as_ref().map(String::as_bytes), value, headers);
        }
        let batch = checked(builder.finish());
        let (appended, completion) = match self.store.append(id, batch.clone(), Urgency::Sync) {
            Err(AppendError::DiskFull) if self.store.log().is_starved() => return false,
            outcome => outcome.unwrap(),
        };
        assert_eq!(appended.base_offset, partition.end());
        partition.append(batch, self.now());
        let end = partition.end();
        drop(model);
        self.request(|clients| async move {
            let answer = completion.await;
            if let Some(partition) = clients.model.borrow_mut().partitions.get_mut(&id) {
                answer.unwrap();
                partition.durable = end.max(partition.durable);
            }
        });
        true
    }

    /// The producer's last batch is known, whatever has become of its records.
    pub fn retry(&self, id: ReplicaId) {
        let mut model = self.model.borrow_mut();
        let partition = &model.partitions[&id];
        let last = partition.batches.iter().rfind(|(_, batch)| batch.producer().is_some());
        let Some((offsets, batch)) = last else { return };
        let (appended, _) = self.store.append(id, batch.clone(), Urgency::Sync).unwrap();
        assert_eq!(appended.base_offset, offsets.start, "a retry was stored twice");
        let is_removed = offsets.end <= partition.start;
        model.count("retries of removed batches", is_removed.into());
    }

    pub fn trim(&self, id: ReplicaId, start: Offset) {
        let start = start.min(self.observe(id).unwrap().end);
        let completion = match self.store.trim(id, start) {
            Err(AppendError::DiskFull) if self.store.log().is_starved() => return,
            outcome => outcome.unwrap(),
        };
        if let Some(partition) = self.model.borrow_mut().partitions.get_mut(&id) {
            partition.allowed_start = start.max(partition.allowed_start);
        }
        self.request(|clients| async move {
            let answer = completion.await;
            if let Some(partition) = clients.model.borrow_mut().partitions.get_mut(&id) {
                answer.unwrap();
                partition.start = start.max(partition.start);
            }
        });
    }

    fn check_failure(&self, id: ReplicaId, Unreadable(offset): Unreadable, began: u64) {
        let mut model = self.model.borrow_mut();
        let partition = &model.partitions[&id];
        let cause = if offset < partition.start {
            "reads overtaken by the start"
        } else if partition.harmed.iter().any(|harmed| harmed.contains(&offset)) {
            "damaged reads"
        } else {
            assert!(
                model.reads_may_fail || began < model.troubled_until,
                "promise broken: offset {offset} of replica {id} is unreadable: {:#?}",
                self.store.log().faults()
            );
            "failed reads"
        };
        model.count(cause, 1);
    }

    /// A consumer's fetches, which step over damage.
    pub async fn consume(self, mut read: Read, fetches: usize) -> Contents {
        let mut contents = Contents::default();
        for _ in 0..fetches {
            let Some(offsets) = self.observe(read.replica) else { break };
            read.from = read.from.max(offsets.start);
            if read.from >= read.end {
                break;
            }
            let began = self.model.borrow_mut().event();
            let outcome = self.store.log().read(read).await;
            if self.observe(read.replica).is_none() {
                break;
            }
            match outcome {
                Ok(batches) => {
                    let mut model = self.model.borrow_mut();
                    let events = began..model.event();
                    let partition = model.partitions.get_mut(&read.replica).unwrap();
                    let found = partition.check_read(read.from, &batches, events, self.now());
                    let has_gaps = (found.len() as i64) < batches.next.0 - read.from.0;
                    model.count("reads across gaps", has_gaps.into());
                    contents.records.extend(found);
                    contents.bytes += batches.bytes as u64;
                    read.from = batches.next;
                }
                Err(error) => {
                    self.check_failure(read.replica, error, began);
                    read.from = read.from.after(1);
                }
            }
        }
        contents
    }

    pub async fn look_up_time(self, id: ReplicaId, time: Timestamp) {
        let Some(offsets) = self.observe(id) else { return };
        let began = self.model.borrow_mut().event();
        let found = self.store.log().first_batch_reaching(id, offsets.clone(), time).await;
        let Some(Range { start, .. }) = self.observe(id) else { return };
        let found = match found {
            Ok(found) => found,
            Err(error) => return self.check_failure(id, error, began),
        };
        let mut model = self.model.borrow_mut();
        let partition = &model.partitions[&id];
        let reaches = |offset: &Offset| partition.at(*offset).record.timestamp >= time;
        let passed = start.0..found.map_or(offsets.end, |batch| batch.first).0;
        for offset in passed.map(Offset).filter(reaches) {
            assert!(partition.may_be_gone(offset, self.now()), "a lookup passed over {offset}");
        }
        if let Some(batch) = found {
            let (own, _) = partition.batch_holding(Offset(batch.end.0 - 1));
            assert!((own.start.0..own.end.0).map(Offset).any(|at| reaches(&at)), "too early");
        }
        model.count("time lookups", 1);
    }
}
