//! What clients ask of a running store, each answer checked against the model.

use std::cell::RefCell;
use std::rc::Rc;

use fastrand::Rng;
use ringmq_io::Io;
use ringmq_log::{Read, Urgency};
use ringmq_record::{
    CheckedBatch, Offset, ProducerEpoch, ProducerId, ProducerStamp, ReplicaId, Sequence, Timestamp,
};
use ringmq_replica::{AppendError, Completion, Store};

use crate::model::{Model, Stored};
use crate::support::{METADATA, batch};

/// How many of a producer's last batches can be retried.
const RETRY_WINDOW: usize = 5;

pub struct Traffic {
    pub io: Io,
    pub store: Store,
    pub model: Rc<RefCell<Model>>,
    pub random: Rng,
    pub segment_bytes: usize,
    pub deferred_share: f32,
}

impl Traffic {
    pub fn any_replica(&mut self) -> ReplicaId {
        *self.random.choice(self.model.borrow().partitions.keys()).unwrap()
    }

    fn request(&self, task: impl AsyncFnOnce(&Store, &RefCell<Model>) + 'static) {
        let (store, model) = (self.store.clone(), self.model.clone());
        model.borrow_mut().unanswered += 1;
        self.io.spawn(async move {
            task(&store, &model).await;
            model.borrow_mut().unanswered -= 1;
        });
    }

    pub fn any_size(&mut self) -> usize {
        let limit = match self.random.u8(..100) {
            0 => 2 * self.segment_bytes,
            1..12 => 10_000,
            _ => 400,
        };
        self.random.usize(..limit)
    }

    fn make(&mut self, padding: usize, stamp: Option<ProducerStamp>) -> (u64, CheckedBatch) {
        let lengths = &mut self.model.borrow_mut().lengths;
        let serial = lengths.len() as u64;
        let times: Vec<_> =
            (0..self.random.u8(1..5)).map(|_| serial as i64 + self.random.i64(0..50)).collect();
        let batch = batch(serial, padding, &times, stamp);
        lengths.push(batch.bytes().len());
        (serial, batch)
    }

    fn urgency(&mut self) -> Urgency {
        if self.random.f32() < self.deferred_share { Urgency::Deferred } else { Urgency::Sync }
    }

    pub fn append(&mut self, id: ReplicaId, padding: usize) -> Option<Offset> {
        let made = self.make(padding, None);
        self.append_new(id, made)
    }

    fn append_new(
        &mut self,
        id: ReplicaId,
        (serial, batch): (u64, CheckedBatch),
    ) -> Option<Offset> {
        let urgency = self.urgency();
        let (appended, completion) = match self.store.append(id, batch.clone(), urgency) {
            Err(AppendError::DiskFull) if self.store.log().is_starved() => {
                self.model.borrow_mut().count("appends refused for space", 1);
                return None;
            }
            outcome => outcome.unwrap(),
        };
        let status = self.store.status(id).unwrap();
        let (first, end) = (appended.base_offset, appended.base_offset.after(batch.record_count()));
        {
            let mut model = self.model.borrow_mut();
            model
                .count("batches over a segment", (batch.bytes().len() > self.segment_bytes).into());
            let partition = model.partitions.get_mut(&id).unwrap();
            assert_eq!(first, partition.end(), "the offset of a new batch of replica {id}");
            let term = status.is_elected.then_some(status.term);
            partition.batches.push(Stored { serial, batch, first, end, term });
        }
        self.await_answer(id, end, urgency, completion);
        Some(first)
    }

    fn await_answer(&self, id: ReplicaId, end: Offset, urgency: Urgency, completion: Completion) {
        self.request(async move |_, model| {
            let answer = completion.await;
            let mut model = model.borrow_mut();
            let Some(partition) = model.partitions.get_mut(&id) else { return };
            answer.unwrap();
            let promised = match urgency {
                Urgency::Sync => &mut partition.durable,
                Urgency::Deferred => &mut partition.written,
            };
            *promised = end.max(*promised);
            model.count("acknowledgements", 1);
        });
    }

    /// An idempotent producer sends its next batch, an earlier one again, or one too far ahead.
    pub fn produce(&mut self, id: ReplicaId) {
        let (number, padding) = (self.random.usize(..2), self.any_size());
        let shared = self.model.clone();
        let mut producer = std::mem::take(
            &mut shared.borrow_mut().partitions.get_mut(&id).unwrap().producers[number],
        );
        let stored = producer.stored.len();
        let next = producer.made[..stored].last().map_or(Sequence(0), |(_, last)| {
            last.producer().unwrap().first_sequence.after(last.record_count())
        });
        let stamp = |first_sequence| {
            Some(ProducerStamp {
                id: ProducerId(number as i64),
                epoch: ProducerEpoch(0),
                first_sequence,
            })
        };
        match self.random.u8(..10) {
            0..3 if stored > 0 => {
                let at = self.random.usize(stored.saturating_sub(RETRY_WINDOW)..stored);
                let (batch, urgency) = (producer.made[at].1.clone(), self.urgency());
                let end = producer.stored[at].after(batch.record_count());
                let (appended, completion) = self.store.append(id, batch, urgency).unwrap();
                assert_eq!(appended.base_offset, producer.stored[at], "a retry was stored twice");
                self.await_answer(id, end, urgency, completion);
                shared.borrow_mut().count("retries", 1);
            }
            3 if stored > 0 => {
                let sent = next.after(1);
                let (_, batch) = self.make(0, stamp(sent));
                let refusal = self.store.append(id, batch, Urgency::Sync).err();
                assert_eq!(refusal, Some(AppendError::OutOfOrder { sent, expected: next }));
            }
            _ => {
                if producer.made.len() == stored {
                    producer.made.push(self.make(padding, stamp(next)));
                } else {
                    shared.borrow_mut().count("lost batches sent again", 1);
                }
                producer.stored.extend(self.append_new(id, producer.made[stored].clone()));
            }
        }
        shared.borrow_mut().partitions.get_mut(&id).unwrap().producers[number] = producer;
    }

    pub fn command(&mut self) {
        let number = self.random.u64(..);
        let mut command = [&[ringmq_log::format::VERSION][..], &number.to_le_bytes()].concat();
        command.resize(9 + self.any_size() / 2, 0xc0);
        let completion = match self.store.propose(METADATA, command.into()) {
            Err(AppendError::DiskFull) if self.store.log().is_starved() => return,
            outcome => outcome.unwrap(),
        };
        self.model.borrow_mut().commands.push(number);
        let count = self.model.borrow().commands.len();
        self.request(async move |_, model| {
            completion.await.unwrap();
            let durable = &mut model.borrow_mut().durable_commands;
            *durable = count.max(*durable);
        });
    }

    /// Checks a replica's offsets and terms, and returns its high watermark, which is a promise.
    pub fn observe(&mut self, id: ReplicaId) -> Offset {
        let status = self.store.status(id).unwrap();
        let mut model = self.model.borrow_mut();
        let partition = model.partitions.get_mut(&id).unwrap();
        assert_eq!((status.start, status.log_end), (Offset(0), partition.end()));
        assert!(status.end >= partition.durable, "replica {id} hides acknowledged records");
        assert!(status.term >= partition.term, "promise broken: a term of replica {id} is lost");
        assert!(!status.is_elected || status.term > partition.earlier_term, "a term was reused");
        (partition.durable, partition.term) = (status.end, status.term);

        let committed = &partition.batches[..partition.holding(status.end)];
        if let Some(Stored { first, end, term: Some(term), .. }) = self.random.choice(committed) {
            let (found, term_end) = self.store.end_of_term(id, *term).unwrap();
            assert!(found == *term && term_end >= *end, "term {term} does not hold {first}");
            assert_eq!(self.store.term_at(id, Offset(term_end.0 - 1)), Some(*term));
            assert!(term_end >= status.end || self.store.term_at(id, term_end) > Some(*term));
        }
        status.end
    }

    /// A consumer's few fetches, from the tail or from anywhere.
    pub fn read(&mut self, id: ReplicaId) {
        let end = self.observe(id);
        if end.0 == 0 {
            return;
        }
        let earliest = if self.random.bool() { 0 } else { (end.0 - 10).max(0) };
        let from = Offset(self.random.i64(earliest..end.0));
        let max_bytes = [0, 300, 3000, 17_000, 40_000][self.random.usize(..5)];
        let whole_first_batch = self.random.u8(..4) > 0;
        let fetches = self.random.usize(1..4);
        self.consume(Read { replica: id, from, end, max_bytes, whole_first_batch }, fetches);
    }

    pub fn consume(&self, mut read: Read, mut fetches: usize) {
        self.request(async move |store, model| {
            while fetches > 0 && read.from < read.end {
                let period = model.borrow().fault_periods;
                let outcome = store.log().read(read).await;
                let next = model.borrow_mut().check_read(store, read, period, outcome);
                let Some(next) = next else { return };
                (read.from, fetches) = (next, fetches - 1);
            }
        });
    }

    pub fn look_up_time(&mut self, id: ReplicaId) {
        let end = self.observe(id);
        let range = Offset(self.random.i64(0..=end.0))..end;
        let time = Timestamp(self.random.i64(0..self.model.borrow().lengths.len() as i64 + 60));
        let period = self.model.borrow().fault_periods;
        self.request(async move |store, model| {
            let found = store.log().first_batch_reaching(id, range.clone(), time).await;
            let found = found.map(|found| found.map(|extent| (extent.first, extent.end)));
            model.borrow_mut().check_search(id, range.clone(), period, found, |batches| {
                batches.iter().find(|batch| batch.max_time() >= time).map(|at| (at.first, at.end))
            });
            let greatest = store.log().max_time(id, range.clone()).await;
            model.borrow_mut().check_search(id, range, period, greatest, |batches| {
                batches.iter().map(Stored::max_time).max()
            });
        });
    }
}
