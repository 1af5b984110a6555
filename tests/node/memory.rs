//! The process stays within `--memory`, whatever its clients do.

use std::io::{ErrorKind, Read, Write};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::messages::MetadataRequest;

use crate::support::requests::*;
use crate::support::wire::{encode_request, frame};
use crate::support::{Batch, Client, Node, Stop, StoredBatch, Topic, assert_code, note};

const MIB: usize = 1 << 20;
const BUDGET: usize = 256 * MIB;
const CLIENTS: i32 = 200;
const PARTITIONS: i32 = 16;
/// How soon a blocked client notices that the test is over.
const GLANCE: Duration = Duration::from_millis(100);

fn assert_within_budget(node: &Node, when: &str) {
    let peak = node.peak_bytes();
    note("RESULT", &format!("{when}: peak of {} MiB in {} MiB", peak / MIB, BUDGET / MIB));
    assert!(peak <= BUDGET * 11 / 10);
}

/// The bytes that some clients may still send.
struct Allowance(AtomicUsize);

impl Allowance {
    fn take(&self, bytes: usize) -> bool {
        let left = self.0.fetch_update(Relaxed, Relaxed, |left| Some(left.saturating_sub(bytes)));
        left != Ok(0)
    }
}

struct Flood<'a> {
    node: &'a Node,
    is_over: AtomicBool,
}

impl Flood<'_> {
    /// Sends the same requests again and again, and comes back when it is cut off.
    fn repeat(
        &self,
        reads: bool,
        allowance: &Allowance,
        requests: impl Fn(&mut Client) -> Vec<u8>,
    ) {
        while !self.is_over.load(Relaxed) {
            let mut client = self.node.client();
            let (requests, mut stream) = (requests(&mut client), &client.stream);
            stream.set_write_timeout(Some(GLANCE)).unwrap();
            let mut rest = &requests[..0];
            while !self.is_over.load(Relaxed) {
                if rest.is_empty() {
                    if !allowance.take(requests.len()) {
                        return;
                    }
                    rest = &requests;
                }
                match stream.write(rest) {
                    Ok(sent) => rest = &rest[sent..],
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    Err(_) => break,
                }
                while reads
                    && client.has_input()
                    && stream.read(&mut [0; 16 << 10]).unwrap_or(0) > 0
                {}
            }
        }
    }
}

/// Ends the flood, also when the test fails.
struct Finish<'a>(&'a AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn flooding_producers_and_stalled_consumers_stay_within_the_budget() {
    let node = Node::options().unset("log.segment.bytes").start();
    let mut healthy = node.client();
    let (topic, own) = (&healthy.new_topic(PARTITIONS), healthy.new_topic(4));
    let (small, large) = (Batch::filler(1000), Batch::filler(MIB - 100));
    for partition in (0..PARTITIONS).cycle().take(128) {
        healthy.produce(topic, partition, &large);
    }
    let (small, large) = (&small.encode(), &large.encode());
    let [small_bytes, large_bytes, fetch_bytes] =
        &[500 * MIB, 1400 * MIB, usize::MAX].map(|bytes| Allowance(bytes.into()));
    let flood = &Flood { node: &node, is_over: AtomicBool::new(false) };

    let (mut rounds, mut slowest) = (0, Duration::ZERO);
    thread::scope(|scope| {
        let _finish = Finish(&flood.is_over);
        for number in 0..CLIENTS {
            let partition = number % PARTITIONS;
            let (batch, count, allowance) = if number < CLIENTS / 2 {
                (small, 64, small_bytes)
            } else {
                (large, 1, large_bytes)
            };
            let produce = topic.produce_request([(partition, batch.clone())]);
            let produces =
                move |_: &mut Client| frame(&encode_request(PRODUCE, &produce)).repeat(count);
            scope.spawn(move || flood.repeat(number % 5 != 0, allowance, produces));

            let fetches = move |client: &mut Client| {
                let at_tail = number % 3 == 0;
                let offset = if at_tail { client.end_offset(topic, partition) } else { 0 };
                let fetch = topic.fetch_request([(partition, offset)]);
                frame(&encode_request(FETCH, &fetch.with_min_bytes(1).with_max_wait_ms(500)))
                    .repeat(64)
            };
            scope.spawn(move || flood.repeat(false, fetch_bytes, fetches));
        }
        while rounds < 4 || large_bytes.0.load(Relaxed) > 0 {
            let (began, partition) = (Instant::now(), rounds % 4);
            let batch = Batch::of([format!("round {rounds}")]);
            let offset = healthy.produce(&own, partition, &batch);
            let read = only(StoredBatch::all_in(&healthy.fetch(&own, partition, offset)));
            assert_eq!(read.records, batch.records);
            (rounds, slowest) = (rounds + 1, slowest.max(began.elapsed()));
        }
    });
    let batches: i64 = (0..PARTITIONS).map(|partition| healthy.end_offset(topic, partition)).sum();
    assert!(batches > 1000, "the flood stored only {batches} batches");
    let when = format!("{batches} batches, {rounds} healthy round trips of up to {slowest:.1?}");
    assert_within_budget(&node, &when);
    healthy.assert_served();
}

#[test]
fn as_many_partitions_as_are_allowed_stay_within_the_budget() {
    let mut node = Node::start();
    let mut client = node.client();
    let (mut topics, mut size) = (Vec::new(), 512);
    while size > 0 {
        let topic = Topic::unique();
        let result = client.try_create(topic.creatable(size, &[]));
        if result.error_code == 0 {
            topics.push((topic, size));
        } else {
            assert_code!(result.error_code, PolicyViolation);
            size /= 2;
        }
    }
    let partitions: i32 = topics.iter().map(|(_, size)| size).sum();
    assert!(node.log().contains(&format!("up to {partitions} partitions")));

    let producer = client.new_producer_id();
    for round in 0..3 {
        let batch = Batch::filler(2000).sent_by(producer, 0, round).encode();
        for (topic, size) in &topics {
            let request = topic.produce_request((0..*size).map(|index| (index, batch.clone())));
            for result in only(client.call(PRODUCE, &request).responses).partition_responses {
                assert_code!(result.error_code, None);
            }
        }
    }
    for when in ["written", "after a kill"] {
        let mut clients: Vec<_> = (0..16).map(|_| node.client()).collect();
        let everything = MetadataRequest::default().with_topics(None);
        let pending: Vec<_> = clients.iter_mut().map(|c| c.send(METADATA, &everything)).collect();
        for (client, pending) in clients.iter_mut().zip(pending) {
            assert_eq!(client.receive(pending).topics.len(), topics.len());
        }
        for (topic, size) in &topics {
            let request = topic.fetch_request((0..*size).map(|index| (index, 0)));
            let read = fetched(clients[0].call(FETCH, &request));
            assert!(read.iter().all(|data| (data.error_code, data.high_watermark) == (0, 3)));
        }
        assert_within_budget(&node, &format!("{partitions} partitions, {when}"));
        node.restart(Stop::Kill);
    }
}
