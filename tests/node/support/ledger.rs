//! Load that a fault interrupts, and the record of what the node promised meanwhile.
//!
//! Each partition has one idempotent producer, so a record's sequence is its offset, and its value
//! follows from its partition and offset. A record that is doubled, moved or changed shows at once.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use kafka_protocol::messages::fetch_response::PartitionData;

use super::requests::{FETCH, PRODUCE, fetched, produced};
use super::{Batch, Client, Node, StoredBatch, Topic, assert_code, wait_for};

/// As many as a partition remembers, and as stock clients send.
const IN_FLIGHT: usize = 5;
const RECORDS_PER_BATCH: i64 = 3;

pub struct Ledger {
    topic: Topic,
    producers: Vec<i64>,
    /// For each partition, the offset below which records were acknowledged, read, or audited.
    acknowledged: Vec<i64>,
    read: Vec<i64>,
    audited: Vec<i64>,
}

/// Mostly short, and now and then many blocks long.
fn value(partition: i32, offset: i64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed((offset as u64) << 16 | partition as u64);
    let longest = if random.u8(..32) == 0 { 40_000 } else { 1000 };
    let mut value = vec![0; random.usize(8..longest)];
    random.fill(&mut value);
    value
}

/// Checks a fetch from `offset`, and returns the offset after it.
fn check(partition: i32, mut offset: i64, data: &PartitionData) -> i64 {
    assert_code!(data.error_code, None, "reading partition {partition} at {offset}");
    for batch in StoredBatch::all_in(data) {
        assert_eq!(batch.base_offset, offset, "a gap or an overlap in partition {partition}");
        for record in batch.records {
            let is_right = record.value.is_some_and(|found| found == value(partition, offset));
            assert!(is_right, "partition {partition} has another record at {offset}");
            offset += 1;
        }
    }
    offset
}

impl Ledger {
    pub fn new(node: &Node, partitions: usize) -> Self {
        let mut client = node.client();
        Self {
            topic: client.new_topic(partitions as i32),
            producers: (0..partitions).map(|_| client.new_producer_id()).collect(),
            acknowledged: vec![0; partitions],
            read: vec![0; partitions],
            audited: vec![0; partitions],
        }
    }

    /// Writes and reads until `batches` are acknowledged, and goes on while `fault` ends the node.
    /// Producers begin by repeating what they had no answer to.
    pub fn load_until(&mut self, node: &mut Node, batches: usize, fault: impl FnOnce(&mut Node)) {
        let (topic, progress) = (&self.topic, &AtomicUsize::new(0));
        thread::scope(|scope| {
            let mut workers = Vec::new();
            let streams = (0..).zip(&self.producers).zip(&mut self.acknowledged);
            for ((partition, &producer), acknowledged) in streams {
                let mut writer = Writer { client: node.client(), topic, partition, producer };
                workers.push(scope.spawn(move || writer.write(acknowledged, progress)));
            }
            let (mut client, read) = (node.client(), &mut self.read);
            workers.push(scope.spawn(move || follow(&mut client, topic, read)));
            let ended_early = wait_for("acknowledgements", || {
                let ended = workers.iter().any(|worker| worker.is_finished());
                (ended || progress.load(Relaxed) >= batches).then_some(ended)
            });
            fault(node);
            assert!(!ended_early, "a client failed before the fault");
        });
    }

    /// Checks the records since the last audit, and returns how many acknowledged ones are gone.
    /// A record that was read may never be.
    #[must_use]
    pub fn audit(&mut self, node: &Node) -> i64 {
        let (mut client, mut lost) = (node.client(), 0);
        for (partition, index) in (0..).zip(0..self.producers.len()) {
            let end = client.end_offset(&self.topic, partition);
            let (audited, acknowledged) = (&mut self.audited[index], &mut self.acknowledged[index]);
            let seen = self.read[index].max(*audited);
            assert!(end >= seen, "partition {partition} was read to {seen}, and ends at {end}");
            while *audited < end {
                let next =
                    check(partition, *audited, &client.fetch(&self.topic, partition, *audited));
                assert!(next > *audited, "partition {partition} gives nothing at {audited}");
                *audited = next;
            }
            lost += (*acknowledged - end).max(0);
            *acknowledged = end.min(*acknowledged);
        }
        lost
    }

    /// Reads everything again, and returns the number of records.
    pub fn assert_whole(&mut self, node: &Node) -> i64 {
        assert_eq!(self.audit(node), 0, "acknowledged records are lost");
        self.audited.fill(0);
        assert_eq!(self.audit(node), 0, "acknowledged records are lost");
        self.audited.iter().sum()
    }

    /// How many records were read while the load ran.
    pub fn followed(&self) -> i64 {
        self.read.iter().sum()
    }
}

struct Writer<'a> {
    client: Client,
    topic: &'a Topic,
    partition: i32,
    producer: i64,
}

impl Writer<'_> {
    fn write(&mut self, acknowledged: &mut i64, progress: &AtomicUsize) {
        let Self { ref mut client, topic, partition, producer } = *self;
        let (mut next, mut pending) = (*acknowledged, VecDeque::new());
        loop {
            while pending.len() < IN_FLIGHT {
                let values = (next..next + RECORDS_PER_BATCH).map(|at| value(partition, at));
                let batch = Batch::of(values).sent_by(producer, 0, next as i32);
                let request = topic.produce_request([(partition, batch.encode())]);
                // Answers that arrived before the connection broke still count.
                let Some(sent) = client.try_send(PRODUCE, &request) else { break };
                pending.push_back(sent);
                next += RECORDS_PER_BATCH;
            }
            let response = pending.pop_front().and_then(|sent| client.try_receive(sent));
            let Some(result) = response.map(produced) else { return };
            assert_code!(result.error_code, None, "partition {partition} at {acknowledged}");
            assert_eq!(result.base_offset, *acknowledged, "partition {partition}");
            *acknowledged += RECORDS_PER_BATCH;
            progress.fetch_add(1, Relaxed);
        }
    }
}

fn follow(client: &mut Client, topic: &Topic, read: &mut [i64]) {
    loop {
        let request = topic.fetch_request((0..).zip(read.iter().copied()));
        let request = request.with_min_bytes(1).with_max_wait_ms(100);
        let Some(response) = client.try_call(FETCH, &request) else { return };
        for data in fetched(response) {
            let offset = &mut read[data.partition_index as usize];
            *offset = check(data.partition_index, *offset, &data);
        }
    }
}
