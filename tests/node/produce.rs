//! Produce: acknowledgements, pipelining and what is stored.

use bytes::Bytes;

use crate::support::batch::{LOG_APPEND_TIME, at};
use crate::support::requests::*;
use crate::support::{Batch, Broker, Codec, Node, Record, Stop, assert_code, now_ms, wait_for};

#[test]
fn records_come_back_as_sent_in_every_codec() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    let field = |bytes: &'static [u8]| Some(Bytes::from_static(bytes));
    let headers = vec![("a".into(), field(b"1")), ("a".into(), None), ("".into(), field(b""))];
    let records = vec![
        Record { key: field(b"\0\xff"), headers, ..Record::new("plain") },
        Record { key: field(b""), ..Record::new("") },
        Record { value: None, ..Record::new("") },
        Record::new("long ".repeat(40_000)),
    ];
    for (number, codec) in (0..).zip(Codec::ALL) {
        let batch = Batch::new(records.clone()).compressed(codec);
        assert_eq!(client.produce(&topic, 0, &batch), 4 * number);
    }
    let stored = client.fetch_all(&topic, 0);
    assert_eq!(stored.iter().map(|batch| batch.codec).collect::<Vec<_>>(), Codec::ALL);
    let epoch = client.leader_epoch(&topic, 0);
    for batch in stored {
        assert!(batch.records == records, "{:?} changed the records", batch.codec);
        assert_eq!(batch.leader_epoch, epoch);
    }
}

#[test]
fn acks_1_and_all_are_answered_with_the_offset() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    for (acks, offset) in [(1, 0), (-1, 2), (1, 4)] {
        let request = topic.produce_request([(0, Batch::of(["a", "b"]).encode())]).with_acks(acks);
        let result = produced(client.call(PRODUCE, &request));
        assert_eq!((result.error_code, result.base_offset), (0, offset));
    }
    wait_for("the commit", || (client.end_offset(&topic, 0) == 6).then_some(()));
}

#[test]
fn acks_0_is_stored_and_never_answered() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    for value in ["a", "b"] {
        let request = topic.produce_request([(0, Batch::of([value]).encode())]).with_acks(0);
        let _unanswered = client.send(PRODUCE, &request);
    }
    // An answer to either would arrive in place of this one.
    assert_eq!(client.produce(&topic, 0, &Batch::of(["c"])), 2);
    assert_eq!(client.values(&topic, 0), ["a", "b", "c"]);
}

#[test]
fn acks_0_is_stored_although_the_client_leaves_at_once() {
    let broker = Broker::start();
    let mut reader = broker.client();
    let topic = reader.new_topic(1);
    let mut writer = broker.client();
    let request = topic.produce_request([(0, Batch::of(["parting"]).encode())]).with_acks(0);
    for _ in 0..20 {
        let _unanswered = writer.send(PRODUCE, &request);
    }
    drop(writer);
    wait_for("the records", || (reader.end_offset(&topic, 0) == 20).then_some(()));
}

#[test]
fn an_error_with_acks_0_ends_the_connection() {
    let broker = Broker::start();
    let topic = broker.client().new_topic(1);
    let batch = Batch::of(["a"]);
    for failing in [(1, batch.encode()), (0, batch.forge(at::RECORD_COUNT, &2i32.to_be_bytes()))] {
        let mut client = broker.client();
        let _unanswered = client.send(PRODUCE, &topic.produce_request([failing]).with_acks(0));
        client.assert_hung_up();
    }
}

#[test]
fn other_acks_are_refused() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    for acks in [2, -2, i16::MAX] {
        let request = topic.produce_request([(0, Batch::of(["a"]).encode())]).with_acks(acks);
        let result = produced(client.call(PRODUCE, &request));
        assert_code!(result.error_code, InvalidRequiredAcks);
        assert_eq!(result.base_offset, -1);
    }
    assert_eq!(client.end_offset(&topic, 0), 0);
}

#[test]
fn each_partition_of_a_request_succeeds_or_fails_alone() {
    let broker = Broker::start();
    let mut client = broker.client();
    let (topic, missing) = (client.new_topic(8), Topic::unique());
    let good = Batch::of(["good"]);
    let bad = good.forge(at::RECORD_COUNT, &2i32.to_be_bytes());
    let batches = (-1..=8).map(|p| (p, if p == 3 { bad.clone() } else { good.encode() }));
    let mut request = topic.produce_request(batches);
    request.topic_data.extend(missing.produce_request([(0, good.encode())]).topic_data);

    let mut answers = 0;
    for response in client.call(PRODUCE, &request).responses {
        for result in response.partition_responses {
            match (response.name == topic.name, result.index) {
                (false, _) | (_, -1 | 8) => {
                    assert_code!(result.error_code, UnknownTopicOrPartition)
                }
                (_, 3) => assert_code!(result.error_code, InvalidRecord),
                _ => assert_code!(result.error_code, None),
            }
            assert_eq!(result.base_offset, if result.error_code == 0 { 0 } else { -1 });
            answers += 1;
        }
    }
    assert_eq!(answers, 11);
    let ends: Vec<_> = (0..8).map(|partition| client.end_offset(&topic, partition)).collect();
    assert_eq!(ends, [1, 1, 1, 0, 1, 1, 1, 1]);
    assert_code!(client.describe(&missing).error_code, UnknownTopicOrPartition);
}

#[test]
fn pipelined_produces_keep_their_order_across_shards() {
    const PARTITIONS: i32 = 8;
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(PARTITIONS);
    let mut sent = vec![Vec::new(); PARTITIONS as usize];
    let (mut bytes, mut pending) = (Vec::new(), Vec::new());
    for number in 0..400 {
        let partition = (number * 5 + number / 7) % PARTITIONS;
        // Large and compressed batches take longer to check, which invites overtaking.
        let value = format!("{number} ").repeat(if number % 11 == 0 { 20_000 } else { 1 });
        let batch = Batch::of([&value]).compressed(Codec::ALL[number as usize % 5]);
        let acks = [-1, 1, -1, 0, 1, -1, -1][number as usize % 7];
        let request = topic.produce_request([(partition, batch.encode())]).with_acks(acks);
        let queued = client.queue(&mut bytes, PRODUCE, &request);
        let values = &mut sent[partition as usize];
        if acks != 0 {
            pending.push((queued, partition, values.len() as i64));
        }
        values.push(value);
    }
    client.send_bytes(&bytes);
    for (queued, partition, offset) in pending {
        let result = produced(client.receive(queued));
        assert_eq!((result.error_code, result.index, result.base_offset), (0, partition, offset));
    }
    for (partition, values) in (0..).zip(sent) {
        let end = values.len() as i64;
        wait_for("the commit", || (client.end_offset(&topic, partition) == end).then_some(()));
        assert!(client.values(&topic, partition) == values, "partition {partition} differs");
    }
}

#[test]
fn a_pipelined_read_sees_the_writes_before_it_and_none_after() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(4);
    let (mut bytes, mut rounds) = (Vec::new(), Vec::new());
    for round in 0..40 {
        let (partition, offset) = (round % 4, i64::from(round / 4));
        let write = topic.produce_request([(partition, Batch::of(["a"]).encode())]);
        rounds.push((
            offset,
            client.queue(&mut bytes, PRODUCE, &write),
            client.queue(&mut bytes, 3, &versions_request()),
            client.queue(&mut bytes, LIST_OFFSETS, &topic.list_offsets_request(partition, LATEST)),
            client.queue(&mut bytes, FETCH, &topic.fetch_request([(partition, offset)])),
        ));
    }
    client.send_bytes(&bytes);
    for (offset, write, versions, list, fetch) in rounds {
        assert_eq!(produced(client.receive(write)).base_offset, offset);
        assert_code!(client.receive(versions).error_code, None);
        assert_eq!(listed(client.receive(list)).offset, offset + 1);
        assert_eq!(only(fetched(client.receive(fetch))).high_watermark, offset + 1);
    }
}

#[test]
fn a_pipelined_produce_lands_between_the_creation_and_deletion_around_it() {
    let node = Node::start();
    let mut client = node.client();
    let topic = Topic::unique();
    let write = topic.produce_request([(3, Batch::of(["a"]).encode())]);
    let mut bytes = Vec::new();
    let early = client.queue(&mut bytes, PRODUCE, &write);
    let create =
        client.queue(&mut bytes, CREATE_TOPICS, &create_request(vec![topic.creatable(4, &[])]));
    let timely = client.queue(&mut bytes, PRODUCE, &write);
    let delete = client.queue(&mut bytes, DELETE_TOPICS, &topic.delete_request(DELETE_TOPICS));
    let late = client.queue(&mut bytes, PRODUCE, &write);
    client.send_bytes(&bytes);

    assert_code!(produced(client.receive(early)).error_code, UnknownTopicOrPartition);
    assert_code!(only(client.receive(create).topics).error_code, None);
    assert_code!(produced(client.receive(timely)).error_code, None);
    assert_code!(only(client.receive(delete).responses).error_code, None);
    assert_code!(produced(client.receive(late)).error_code, UnknownTopicOrPartition);
}

#[test]
fn a_request_may_arrive_a_byte_at_a_time() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    let mut bytes = Vec::new();
    let request = topic.produce_request([(0, Batch::of(["slow"]).encode())]);
    let pending = client.queue(&mut bytes, PRODUCE, &request);
    bytes.chunks(1).for_each(|byte| client.send_bytes(byte));
    assert_eq!(produced(client.receive(pending)).base_offset, 0);
    assert_eq!(client.values(&topic, 0), ["slow"]);
}

#[test]
fn concurrent_connections_find_their_records_at_the_acknowledged_offsets() {
    let broker = Broker::start();
    let topic = broker.client().new_topic(1);
    let write = |writer: i32| {
        let mut client = broker.client();
        let values = (0..25).map(|number| format!("{writer}/{number}"));
        values.map(|v| (client.produce(&topic, 0, &Batch::of([&v])), v)).collect::<Vec<_>>()
    };
    let mut acknowledged: Vec<_> = std::thread::scope(|scope| {
        let writers: Vec<_> = (0..8).map(|writer| scope.spawn(move || write(writer))).collect();
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    });
    acknowledged.sort();
    assert_eq!(acknowledged, (0..).zip(broker.client().values(&topic, 0)).collect::<Vec<_>>());
}

#[test]
fn log_append_time_replaces_the_producers_time() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create(&Topic::unique(), 1, &[("message.timestamp.type", "LogAppendTime")]);
    let before = now_ms();
    for codec in Codec::ALL {
        let batch = Batch::at([5, before + 1_000_000_000]).compressed(codec);
        let result = client.try_produce(&topic, 0, batch.encode());
        assert_code!(result.error_code, None);
        assert!((before..=now_ms()).contains(&result.log_append_time_ms));
        let stored = client.fetch_all(&topic, 0).pop().unwrap();
        assert_eq!(stored.attributes, codec as i16 | LOG_APPEND_TIME);
        assert_eq!(stored.max_timestamp, result.log_append_time_ms);
    }
    let first = client.list_offset(&topic, 0, before);
    assert_eq!((first.offset, first.timestamp), (0, client.fetch_all(&topic, 0)[0].max_timestamp));
    assert_eq!(client.list_offset(&topic, 0, now_ms() + 1).offset, -1);
}

#[test]
fn both_flush_modes_keep_acknowledged_records_through_restarts() {
    let mut node = Node::start();
    let topics = ["sync", "async"]
        .map(|mode| node.client().create(&Topic::named(mode), 1, &[("flush", mode)]));
    let mut sent = Vec::new();
    for stop in [Stop::Kill, Stop::Terminate, Stop::Kill] {
        let value = format!("before {stop:?}");
        for topic in &topics {
            assert_eq!(node.client().produce(topic, 0, &Batch::of([&value])), sent.len() as i64);
        }
        sent.push(value);
        node.restart(stop);
        for topic in &topics {
            assert_eq!(node.client().values(topic, 0), sent);
        }
    }
}
