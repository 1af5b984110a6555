//! Fetch: positions, size limits and long polling.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_response::PartitionData;
use rustix::process::Signal;

use crate::support::requests::*;
use crate::support::{
    Batch, Broker, Client, Codec, Node, PATIENCE, Stop, StoredBatch, assert_code,
};

fn base_offsets(data: &PartitionData) -> Vec<i64> {
    assert_code!(data.error_code, None);
    StoredBatch::all_in(data).iter().map(|batch| batch.base_offset).collect()
}

fn batch_counts(client: &mut Client, request: &FetchRequest) -> Vec<usize> {
    fetched(client.call(FETCH, request)).iter().map(|data| base_offsets(data).len()).collect()
}

fn with_partition_limit(mut request: FetchRequest, bytes: i32) -> FetchRequest {
    request.topics[0].partitions.iter_mut().for_each(|p| p.partition_max_bytes = bytes);
    request
}

/// Waits longer than the test does, so an answer proves that something woke it.
fn long_poll(request: FetchRequest, min_bytes: i32) -> FetchRequest {
    request.with_min_bytes(min_bytes).with_max_wait_ms(2 * PATIENCE.as_millis() as i32)
}

/// Gives a request that was sent earlier the time of a few round trips to reach every shard.
fn let_settle(client: &mut Client, topic: &Topic, partitions: i32) {
    for partition in 0..partitions {
        client.end_offset(topic, partition);
    }
}

/// Writes `batches` equal batches to each partition, and returns the size of one.
fn fill(
    client: &mut Client,
    topic: &Topic,
    partitions: impl Iterator<Item = i32>,
    batches: usize,
) -> i32 {
    let batch = Batch::filler(1000);
    for partition in partitions {
        for _ in 0..batches {
            client.produce(topic, partition, &batch);
        }
    }
    batch.encode().len() as i32
}

#[test]
fn an_offset_inside_a_batch_gets_the_whole_batch() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    for codec in [Codec::None, Codec::Lz4, Codec::None] {
        client.produce(&topic, 0, &Batch::of(["a", "b", "c"]).compressed(codec));
    }
    for offset in 0..=9 {
        let data = client.fetch(&topic, 0, offset);
        assert_eq!(base_offsets(&data), [0, 3, 6][offset as usize / 3..], "from {offset}");
        assert_eq!(data.high_watermark, 9);
    }
}

#[test]
fn an_offset_outside_the_log_is_out_of_range_at_once() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(2);
    client.produce(&topic, 0, &Batch::of(["a", "b"]));
    for position in [(0, 3), (0, -1), (0, i64::MAX), (0, i64::MIN), (1, 1)] {
        let data =
            only(fetched(client.call(FETCH, &long_poll(topic.fetch_request([position]), 1))));
        assert_code!(data.error_code, OffsetOutOfRange, "{position:?}");
        assert_eq!(StoredBatch::all_in(&data), []);
    }
}

#[test]
fn one_partitions_error_spares_the_others() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(4);
    client.produce(&topic, 2, &Batch::of(["a"]));
    // An offset out of range ends the wait for `min_bytes`; an unknown partition need not.
    for (failing, min_bytes, code) in [((9, 0), 1, 3), ((3, 5), 1 << 20, 1)] {
        let request = long_poll(topic.fetch_request([(0, 0), (1, 0), (2, 0), failing]), min_bytes);
        let mut results = fetched(client.call(FETCH, &request));
        results.sort_by_key(|data| data.partition_index);
        assert_eq!(results.iter().map(|data| data.error_code).collect::<Vec<_>>(), [0, 0, 0, code]);
        assert_eq!(base_offsets(&results[2]), [0]);
    }
}

#[test]
fn the_partition_limit_holds_for_each_partition() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(4);
    let size = fill(&mut client, &topic, 0..4, 4);
    for (limit, batches) in [(size, 1), (3 * size - 1, 2), (3 * size, 3), (i32::MAX, 4)] {
        let request = with_partition_limit(topic.fetch_request((0..4).map(|p| (p, 0))), limit);
        assert_eq!(batch_counts(&mut client, &request), [batches; 4], "limit {limit}");
    }
}

#[test]
fn the_response_limit_is_spent_in_request_order() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(8);
    let size = fill(&mut client, &topic, 0..8, 2);
    let order = [5, 2, 7, 0, 1, 3, 4, 6];
    let request = topic.fetch_request(order.map(|p| (p, 0))).with_max_bytes(5 * size);
    let results = fetched(client.call(FETCH, &request));
    assert_eq!(results.iter().map(|data| data.partition_index).collect::<Vec<_>>(), order);
    assert!(results.iter().all(|data| data.high_watermark == 2));
    assert_eq!(batch_counts(&mut client, &request), [2, 2, 1, 0, 0, 0, 0, 0]);
}

#[test]
fn only_the_first_partition_with_data_gets_a_batch_above_the_limits() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(8);
    fill(&mut client, &topic, 2..8, 2);
    let all = topic.fetch_request((0..8).map(|p| (p, 0)));
    for request in [
        all.clone().with_max_bytes(10),
        all.clone().with_max_bytes(0),
        with_partition_limit(all.clone(), 10),
        with_partition_limit(all.with_max_bytes(1), 0),
    ] {
        assert_eq!(batch_counts(&mut client, &request), [0, 0, 1, 0, 0, 0, 0, 0]);
    }
}

#[test]
fn an_idle_poll_is_answered_empty_after_max_wait() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(4);
    let request =
        topic.fetch_request((0..4).map(|p| (p, 0))).with_min_bytes(1).with_max_wait_ms(300);
    let started = Instant::now();
    assert_eq!(batch_counts(&mut client, &request), [0; 4]);
    assert!(started.elapsed() >= Duration::from_millis(290));
}

#[test]
fn min_bytes_0_never_waits() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    assert_eq!(batch_counts(&mut client, &long_poll(topic.fetch_request([(0, 0)]), 0)), [0]);
}

#[test]
fn a_produce_on_any_shard_wakes_every_long_poll() {
    const PARTITIONS: i32 = 8;
    let broker = Broker::start();
    let mut writer = broker.client();
    let topic = writer.new_topic(PARTITIONS);
    let mut readers = [(); 4].map(|()| broker.client());
    for written in 0..PARTITIONS {
        let ends = (0..PARTITIONS).map(|p| (p, i64::from(p < written)));
        let request = long_poll(topic.fetch_request(ends), 1);
        let polls = readers.each_mut().map(|reader| reader.send(FETCH, &request));
        let_settle(&mut writer, &topic, PARTITIONS);
        assert!(!readers.iter().any(Client::has_input), "a poll was answered without data");
        writer.produce(&topic, written, &Batch::of(["wake"]));
        for (reader, poll) in readers.iter_mut().zip(polls) {
            for data in fetched(reader.receive(poll)) {
                assert_eq!(base_offsets(&data).len(), usize::from(data.partition_index == written));
            }
        }
    }
}

#[test]
fn min_bytes_counts_all_partitions_together() {
    let broker = Broker::start();
    let (mut writer, mut reader) = (broker.client(), broker.client());
    let topic = writer.new_topic(4);
    let size = fill(&mut writer, &topic, 0..1, 1);
    let request = long_poll(topic.fetch_request((0..4).map(|p| (p, 0))), 3 * size + size / 2);
    let poll = reader.send(FETCH, &request);
    for partition in 1..4 {
        let_settle(&mut writer, &topic, 4);
        assert!(!reader.has_input(), "answered with {partition} batches");
        fill(&mut writer, &topic, partition..=partition, 1);
    }
    assert!(fetched(reader.receive(poll)).iter().all(|data| base_offsets(data) == [0]));
}

#[test]
fn less_than_min_bytes_is_delivered_after_max_wait() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    let size = fill(&mut client, &topic, 0..1, 1);
    let request = topic.fetch_request([(0, 0)]).with_min_bytes(2 * size).with_max_wait_ms(200);
    let started = Instant::now();
    assert_eq!(batch_counts(&mut client, &request), [1]);
    assert!(started.elapsed() >= Duration::from_millis(190));
}

#[test]
fn deleting_the_topic_wakes_its_long_poll() {
    let broker = Broker::start();
    let (mut admin, mut reader) = (broker.client(), broker.client());
    let topic = admin.new_topic(1);
    let poll = reader.send(FETCH, &long_poll(topic.fetch_request([(0, 0)]), 1));
    let_settle(&mut admin, &topic, 1);
    admin.delete(&topic);
    let code = only(fetched(reader.receive(poll))).error_code;
    assert!(matches!(code, 3 | 6), "{code} does not make a client refresh its metadata");
}

#[test]
fn a_long_poll_does_not_delay_a_clean_stop_and_new_clients_are_refused_meanwhile() {
    const API_VERSIONS_0: [u8; 14] = [0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 1, 0, 0];
    let mut node = Node::options().set("shards", 1).start();
    let (mut admin, mut reader) = (node.client(), node.client());
    let topic = admin.new_topic(1);
    let _poll = reader.send(FETCH, &long_poll(topic.fetch_request([(0, 0)]), 1));
    let_settle(&mut admin, &topic, 1);
    node.signal(Signal::TERM);
    let is_hung_up_on = |stream: &mut TcpStream| {
        stream.write_all(&API_VERSIONS_0).and_then(|()| stream.read_exact(&mut [0; 4])).is_err()
    };
    let newcomers = std::iter::from_fn(|| TcpStream::connect(node.kafka()).ok());
    let hang_ups: usize = newcomers.map(|mut it| usize::from(is_hung_up_on(&mut it))).sum();
    // One may have been accepted just before, and the next be waiting for that.
    assert!(hang_ups <= 3, "{hang_ups} clients were accepted only to be hung up on");
    assert!(node.wait_for_exit().success());
}

#[test]
fn read_committed_sees_everything_when_there_are_no_transactions() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    client.produce(&topic, 0, &Batch::of(["a", "b"]));
    let request = topic.fetch_request([(0, 0)]).with_isolation_level(1);
    let data = only(fetched(client.call(FETCH, &request)));
    assert_eq!((base_offsets(&data), data.last_stable_offset), (vec![0], 2));
    assert_eq!(data.aborted_transactions.unwrap_or_default(), []);
}

#[test]
fn a_request_for_a_session_is_served_in_full() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    client.produce(&topic, 0, &Batch::of(["a"]));
    let response = client.call(FETCH, &topic.fetch_request([(0, 0)]).with_session_epoch(0));
    assert_ne!(response.session_id, 0);
    assert_eq!(base_offsets(&only(fetched(response))), [0]);
}

#[test]
fn an_unknown_session_is_not_found() {
    let broker = Broker::start();
    let mut client = broker.client();
    let request = client.new_topic(1).fetch_request([(0, 0)]);
    let response = client.call(FETCH, &request.with_session_id(12345).with_session_epoch(1));
    assert_code!(response.error_code, FetchSessionIdNotFound);
}

#[test]
fn every_offset_of_interleaved_partitions_is_found_across_segments_and_restarts() {
    const PARTITIONS: i32 = 8;
    const BATCHES: i64 = 40;
    let mut node = Node::options().set("log.segment.bytes", "1MiB").start();
    let mut client = node.client();
    let topic = client.new_topic(PARTITIONS);
    let value = |partition: i32, offset: i64| format!("{partition}/{offset:03} ").repeat(4000);
    for first in (0..2 * BATCHES).step_by(2) {
        let batch = |p| (p, Batch::of([value(p, first), value(p, first + 1)]).encode());
        client.call(PRODUCE, &topic.produce_request((0..PARTITIONS).map(batch)));
    }
    for stop in [None, Some(Stop::Kill), Some(Stop::Terminate)] {
        stop.into_iter().for_each(|stop| node.restart(stop));
        let mut client = node.client();
        for partition in 0..PARTITIONS {
            let expected: Vec<_> = (0..2 * BATCHES).map(|o| value(partition, o)).collect();
            assert!(client.values(&topic, partition) == expected, "{partition} after {stop:?}");
        }
        for offset in (0..2 * BATCHES).rev() {
            let request = with_partition_limit(topic.fetch_request([(3, offset)]), 1);
            assert_eq!(base_offsets(&only(fetched(client.call(FETCH, &request)))), [offset & !1]);
        }
    }
}
