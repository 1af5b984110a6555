//! Idempotent producers: sequences, epochs and producer ids.

use std::collections::HashSet;

use kafka_protocol::ResponseError::{self, InvalidProducerEpoch, OutOfOrderSequenceNumber};

use crate::support::requests::*;
use crate::support::{Batch, Broker, Client, Node, Stop};

struct Producer {
    client: Client,
    topic: Topic,
    partition: i32,
    id: i64,
}

impl Producer {
    fn new(mut client: Client) -> Self {
        Self { topic: client.new_topic(4), partition: 0, id: client.new_producer_id(), client }
    }

    fn batch(&self, epoch: i16, sequence: i32, records: usize) -> Batch {
        Batch::of(vec![format!("{epoch}/{sequence}"); records]).sent_by(self.id, epoch, sequence)
    }

    /// The base offset that the broker answers with.
    fn send(&mut self, epoch: i16, sequence: i32, records: usize) -> Result<i64, ResponseError> {
        let batch = self.batch(epoch, sequence, records).encode();
        let result = self.client.try_produce(&self.topic, self.partition, batch);
        ResponseError::try_from_code(result.error_code).map_or(Ok(result.base_offset), Err)
    }

    fn end(&mut self) -> i64 {
        self.client.end_offset(&self.topic, self.partition)
    }
}

#[test]
fn a_retry_of_one_of_the_last_five_batches_gets_its_first_offset() {
    let broker = Broker::start();
    let mut producer = Producer::new(broker.client());
    producer.client.produce(&producer.topic, 0, &Batch::of(["from somebody else"]));
    for sequence in (0..14).step_by(2) {
        assert_eq!(producer.send(0, sequence, 2), Ok(i64::from(sequence) + 1));
    }
    producer.client = broker.client();
    for sequence in [4, 12, 8, 6, 10, 4] {
        assert_eq!(producer.send(0, sequence, 2), Ok(i64::from(sequence) + 1));
    }
    assert_eq!(producer.send(0, 2, 2), Err(OutOfOrderSequenceNumber));
    assert_eq!(producer.end(), 15);
    let last = producer.client.fetch_all(&producer.topic, 0).pop().unwrap();
    assert_eq!((last.producer_id, last.producer_epoch, last.first_sequence), (producer.id, 0, 12));
}

#[test]
fn a_gap_or_an_overlap_is_out_of_order() {
    let broker = Broker::start();
    let mut producer = Producer::new(broker.client());
    assert_eq!(producer.send(0, 0, 3), Ok(0));
    for (sequence, records) in [(4, 1), (2, 2), (0, 2), (0, 4), (1, 2)] {
        assert_eq!(producer.send(0, sequence, records), Err(OutOfOrderSequenceNumber));
    }
    assert_eq!(producer.send(0, 3, 1), Ok(3));
}

#[test]
fn a_retry_that_overtakes_the_answer_is_stored_once() {
    let broker = Broker::start();
    let mut producer = Producer::new(broker.client());
    let mut second = broker.client();
    let (mut bytes, mut copy, mut pending) = (Vec::new(), Vec::new(), Vec::new());
    for sequence in 0..5 {
        let request =
            producer.topic.produce_request([(0, producer.batch(0, sequence, 1).encode())]);
        let twice = [(); 2].map(|()| producer.client.queue(&mut bytes, PRODUCE, &request));
        pending.push((twice, second.queue(&mut copy, PRODUCE, &request)));
    }
    producer.client.send_bytes(&bytes);
    second.send_bytes(&copy);
    for (offset, (twice, elsewhere)) in (0..).zip(pending) {
        let answer = second.receive(elsewhere);
        assert!(broker.client().end_offset(&producer.topic, 0) > offset, "answered before commit");
        for response in twice.map(|p| producer.client.receive(p)).into_iter().chain([answer]) {
            let result = produced(response);
            assert_eq!((result.error_code, result.base_offset), (0, offset));
        }
    }
    assert_eq!(producer.end(), 5);
}

#[test]
fn a_new_epoch_starts_at_zero_and_fences_the_old() {
    let broker = Broker::start();
    let mut producer = Producer::new(broker.client());
    assert_eq!(producer.send(0, 0, 2), Ok(0));
    assert_eq!(producer.send(1, 2, 1), Err(OutOfOrderSequenceNumber));
    // The same sequences as the first batch, yet not a retry of it.
    assert_eq!(producer.send(1, 0, 2), Ok(2));
    assert_eq!(producer.send(0, 2, 1), Err(InvalidProducerEpoch));
    assert_eq!(producer.send(0, 0, 2), Err(InvalidProducerEpoch));
    assert_eq!(producer.send(5, 0, 1), Ok(4));
}

#[test]
fn an_unknown_producer_may_start_at_any_sequence() {
    let broker = Broker::start();
    let mut producer = Producer::new(broker.client());
    producer.client.produce(&producer.topic, 0, &Batch::of(["from somebody else"]));
    assert_eq!(producer.send(3, 1000, 2), Ok(1));
    assert_eq!(producer.send(3, 1000, 2), Ok(1));
    assert_eq!(producer.send(3, 1003, 1), Err(OutOfOrderSequenceNumber));
    assert_eq!(producer.send(3, 1002, 1), Ok(3));
}

#[test]
fn sequences_wrap_between_batches_and_inside_one() {
    let broker = Broker::start();
    let mut producer = Producer::new(broker.client());
    for (partition, records, next) in [(0, 2, 0), (1, 5, 3)] {
        producer.partition = partition;
        producer.client.produce(&producer.topic, partition, &Batch::of(["from somebody else"]));
        assert_eq!(producer.send(0, i32::MAX - 1, records), Ok(1));
        assert_eq!(producer.send(0, next + 1, 1), Err(OutOfOrderSequenceNumber));
        assert_eq!(producer.send(0, next, 1), Ok(1 + records as i64));
        assert_eq!(producer.send(0, i32::MAX - 1, records), Ok(1));
    }
}

#[test]
fn sequences_belong_to_one_producer_and_partition() {
    let broker = Broker::start();
    let mut producer = Producer::new(broker.client());
    for offset in 0..2 {
        producer.id = producer.client.new_producer_id();
        for partition in 0..4 {
            producer.partition = partition;
            assert_eq!(producer.send(0, 0, 1), Ok(offset));
        }
    }
}

#[test]
fn a_refused_batch_uses_no_sequence() {
    let broker = Broker::start();
    let mut producer = Producer::new(broker.client());
    assert_eq!(producer.send(0, 0, 1), Ok(0));
    let oversized = Batch::filler(1_100_000).sent_by(producer.id, 0, 1).encode();
    assert_ne!(producer.client.try_produce(&producer.topic, 0, oversized).error_code, 0);
    assert_eq!(producer.send(0, 2, 1), Err(OutOfOrderSequenceNumber));
    assert_eq!(producer.send(0, 1, 1), Ok(1));
}

#[test]
fn a_recreated_topic_has_forgotten_its_producers() {
    let broker = Broker::start();
    let mut producer = Producer::new(broker.client());
    assert_eq!(producer.send(1, 0, 3), Ok(0));
    producer.client.delete(&producer.topic);
    producer.topic = producer.client.create(&producer.topic, 1, &[]);
    assert_eq!(producer.send(0, 0, 3), Ok(0));
    assert_eq!(producer.end(), 3);
}

/// Stricter than Kafka, whose snapshots keep only each producer's last batch.
#[test]
fn sequences_and_epochs_survive_restarts() {
    let mut node = Node::start();
    let mut producer = Producer::new(node.client());
    let mut next = 0;
    // A kill after a clean stop needs both the checkpoint and the log that follows it.
    for stop in [Stop::Kill, Stop::Terminate, Stop::Kill, Stop::Kill, Stop::Terminate] {
        for _ in 0..3 {
            assert_eq!(producer.send(2, next, 1), Ok(next.into()));
            next += 1;
        }
        node.restart(stop);
        producer.client = node.client();
        for sequence in (next - 5).max(0)..next {
            assert_eq!(producer.send(2, sequence, 1), Ok(sequence.into()), "after {stop:?}");
        }
        assert_eq!(producer.send(2, next + 1, 1), Err(OutOfOrderSequenceNumber));
        assert_eq!(producer.send(1, next, 1), Err(InvalidProducerEpoch));
        assert_eq!(producer.end(), i64::from(next));
    }
}

#[test]
fn a_quiet_producer_is_remembered_many_segments_later() {
    let mut node = Node::options().set("log.segment.bytes", "1MiB").start();
    let mut producer = Producer::new(node.client());
    assert_eq!(producer.send(0, 0, 1), Ok(0));
    for _ in 0..100 {
        producer.client.produce(&producer.topic, 0, &Batch::filler(100_000));
    }
    node.restart(Stop::Kill);
    producer.client = node.client();
    assert_eq!(producer.send(0, 0, 1), Ok(0));
    assert_eq!(producer.send(0, 1, 1), Ok(101));
}

#[test]
fn producer_ids_never_repeat() {
    let mut node = Node::start();
    let mut seen = HashSet::new();
    for stop in [Stop::Kill, Stop::Terminate, Stop::Kill, Stop::Kill] {
        // Several connections, to reach several shards; many ids, to use up a reserved block.
        for mut client in [(); 8].map(|()| node.client()) {
            for _ in 0..150 {
                let id = client.new_producer_id();
                assert!(seen.insert(id), "producer id {id} was given twice");
            }
        }
        node.restart(stop);
    }
}
