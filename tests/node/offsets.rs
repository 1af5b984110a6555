//! ListOffsets.

use crate::support::requests::*;
use crate::support::{Batch, Broker, Client, Codec, Node, Record, Stop, assert_code, now_ms};

const NO_MATCH: (i64, i64) = (-1, -1);

/// The offset and timestamp found in partition 0.
#[track_caller]
fn look_up(client: &mut Client, topic: &Topic, target: i64) -> (i64, i64) {
    let result = client.list_offset(topic, 0, target);
    assert_code!(result.error_code, None);
    (result.offset, result.timestamp)
}

/// Compares lookups at, and just after, every timestamp of the log with a plain scan.
#[track_caller]
fn check_lookups(client: &mut Client, topic: &Topic, timestamps: &[i64]) {
    let scan = |target| (0..).zip(timestamps.iter().copied()).find(|&(_, time)| time >= target);
    for target in timestamps.iter().flat_map(|&time| [time, time + 1]).chain([0, i64::MAX]) {
        assert_eq!(look_up(client, topic, target), scan(target).unwrap_or(NO_MATCH), "at {target}");
    }
    let greatest = *timestamps.iter().max().unwrap();
    assert_eq!(Some(look_up(client, topic, MAX_TIMESTAMP)), scan(greatest));
    assert_eq!(look_up(client, topic, EARLIEST), (0, -1));
    assert_eq!(look_up(client, topic, LATEST), (timestamps.len() as i64, -1));
}

fn check_batches(codec: Codec, batches: &[&[i64]]) {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    // Recent, so that no broker's retention removes them.
    let start = now_ms() - 100_000;
    let mut timestamps = Vec::new();
    for batch in batches {
        let times = batch.iter().map(|time| start + time);
        client.produce(&topic, 0, &Batch::at(times.clone()).compressed(codec));
        timestamps.extend(times);
        check_lookups(&mut client, &topic, &timestamps);
    }
}

#[test]
fn an_empty_partition_starts_and_ends_at_zero_and_matches_no_time() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    assert_eq!(look_up(&mut client, &topic, EARLIEST), (0, -1));
    assert_eq!(look_up(&mut client, &topic, LATEST), (0, -1));
    assert_eq!(look_up(&mut client, &topic, 0), NO_MATCH);
    assert_eq!(look_up(&mut client, &topic, MAX_TIMESTAMP), NO_MATCH);
}

#[test]
fn a_time_is_found_inside_a_batch_of_any_codec() {
    for codec in Codec::ALL {
        check_batches(codec, &[&[10, 20, 30], &[40], &[50, 60, 70]]);
    }
}

#[test]
fn the_first_match_wins_when_time_goes_backwards() {
    check_batches(
        Codec::Zstd,
        &[&[50, 10, 60], &[20, 30], &[55, 90, 70], &[5], &[80, 100, 95], &[1]],
    );
}

#[test]
fn the_first_of_equal_times_wins() {
    check_batches(Codec::None, &[&[10, 20, 20], &[20, 20], &[30, 30], &[30]]);
}

#[test]
fn one_request_covers_partitions_of_every_shard_and_unknown_ones() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(8);
    let mut request = topic.list_offsets_request(8, LATEST).with_isolation_level(1);
    for partition in 0..8 {
        client.produce(&topic, partition, &Batch::of(vec!["a"; partition as usize + 1]));
        let more = only(topic.list_offsets_request(partition, LATEST).topics);
        request.topics[0].partitions.extend(more.partitions);
    }
    let mut results = only(client.call(LIST_OFFSETS, &request).topics).partitions;
    results.sort_by_key(|result| result.partition_index);
    let offsets: Vec<_> = results.iter().map(|result| result.offset).collect();
    assert_eq!(offsets, [1, 2, 3, 4, 5, 6, 7, 8, -1]);
    assert_code!(results[8].error_code, UnknownTopicOrPartition);
}

#[test]
fn times_are_found_across_many_segments_and_restarts() {
    const SEED: u64 = 0x5eed;
    println!("seed {SEED}");
    let mut random = fastrand::Rng::with_seed(SEED);
    let mut node = Node::options().set("log.segment.bytes", "1MiB").start();
    let topic = node.client().new_topic(8);
    let start = now_ms() - 1_000_000;
    let mut timestamps = Vec::new();
    for stop in [Stop::Kill, Stop::Terminate, Stop::Kill] {
        let mut client = node.client();
        for _ in 0..40 {
            // Time drifts forward, with jumps both ways that span several segments.
            let drift = start + 100 * timestamps.len() as i64;
            let jump = if random.u8(..8) == 0 { random.i64(-6000..6000) } else { 0 };
            let record = |_| Record {
                timestamp: drift + jump + random.i64(0..400),
                ..Record::new(
                    std::iter::repeat_with(|| random.u8(..)).take(30_000).collect::<Vec<_>>(),
                )
            };
            let batch = Batch::new((0..3).map(record).collect());
            let batch = batch.compressed(Codec::ALL[random.usize(..5)]);
            timestamps.extend(batch.records.iter().map(|record| record.timestamp));
            // The neighbours share segments with partition 0, and their later times must not count.
            let neighbours = (1..8).map(|partition| (partition, Batch::of(["now"]).encode()));
            client.call(PRODUCE, &topic.produce_request(neighbours.chain([(0, batch.encode())])));
        }
        check_lookups(&mut client, &topic, &timestamps);
        node.restart(stop);
        check_lookups(&mut node.client(), &topic, &timestamps);
    }
}
