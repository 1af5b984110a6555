//! Every advertised version of the requests about transactions.

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::*;

use crate::support::requests::*;
use crate::support::transactions::{Identity, Style, Transactor, added};
use crate::support::{Batch, Broker, Client, assert_code};
use crate::versions::versions;

fn describe(client: &mut Client, version: i16, it: &Identity) -> (String, Vec<(String, Vec<i32>)>) {
    let request =
        DescribeTransactionsRequest::default().with_transactional_ids(vec![it.id.clone()]);
    let found = only(client.call(version, &request).transaction_states);
    assert_code!(found.error_code, None, "v{version}");
    assert_eq!((found.producer_id, found.producer_epoch), (it.producer, it.epoch));
    let topics = found.topics.into_iter().map(|it| (it.topic.to_string(), it.partitions));
    (found.transaction_state.to_string(), topics.collect())
}

/// A producer, and the instance that it has fenced.
fn successor(broker: &Broker) -> (Transactor, Identity) {
    let old = Transactor::new(broker.address(), Style::Explicit).identity;
    (Transactor::named(broker.address(), &old.id, Style::Explicit, 60_000), old)
}

#[track_caller]
fn assert_fenced(code: i16, version: i16) {
    if version < 2 {
        assert_code!(code, InvalidProducerEpoch, "v{version}");
    } else {
        assert_code!(code, ProducerFenced, "v{version}");
    }
}

fn add(client: &mut Client, version: i16, request: AddPartitionsToTxnRequest, verify: bool) -> i16 {
    if version < 4 {
        return only(added(client.call(version, &request)));
    }
    let transaction = AddPartitionsToTxnTransaction::default()
        .with_transactional_id(request.v3_and_below_transactional_id.clone())
        .with_producer_id(request.v3_and_below_producer_id)
        .with_producer_epoch(request.v3_and_below_producer_epoch)
        .with_topics(request.v3_and_below_topics)
        .with_verify_only(verify);
    let many = AddPartitionsToTxnRequest::default().with_transactions(vec![transaction]);
    let result = only(client.call(version, &many).results_by_transaction);
    assert_eq!(result.transactional_id, request.v3_and_below_transactional_id);
    only(only(result.topic_results).results_by_partition).partition_error_code
}

#[test]
fn add_partitions_and_offsets() {
    let broker = Broker::start();
    let mut client = broker.client();
    let (group, topic) = (client.new_group(), client.new_topic(2));
    for version in versions::<AddPartitionsToTxnRequest>(&broker) {
        println!("AddPartitionsToTxn v{version}");
        let (Transactor { identity: new, .. }, old) = successor(&broker);
        let mut add = |it: &Identity, partition, verify| {
            add(&mut client, version, it.add_request(&topic, &[partition]), verify)
        };
        assert_fenced(add(&old, 0, false), version);
        assert_code!(add(&new, 2, false), UnknownTopicOrPartition);
        assert_code!(add(&new, 1, false), None);
        if version >= 4 {
            assert_code!(add(&new, 1, true), None);
            assert_code!(add(&new, 0, true), TransactionAbortable);
        }
        assert_eq!(describe(&mut client, 0, &new).1, [(topic.name.to_string(), vec![1])]);
    }
    for version in versions::<AddOffsetsToTxnRequest>(&broker) {
        let (Transactor { identity: new, .. }, old) = successor(&broker);
        let mut add = |it: &Identity| {
            let request = AddOffsetsToTxnRequest::default()
                .with_transactional_id(it.id.clone())
                .with_producer_id(it.producer)
                .with_producer_epoch(it.epoch);
            client.call(version, &request.with_group_id(group.clone())).error_code
        };
        assert_fenced(add(&old), version);
        assert_code!(add(&new), None, "v{version}");
        assert_eq!(only(describe(&mut client, 0, &new).1).0, "__consumer_offsets");
    }
}

#[test]
fn end_and_write_markers() {
    use write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
    let broker = Broker::start();
    let mut client = broker.client();
    let (topic, mut committed) = (client.new_topic(1), Vec::new());
    for version in versions::<EndTxnRequest>(&broker) {
        let (mut producer, old) = successor(&broker);
        assert_fenced(client.call(version, &old.end_request(true)).error_code, version);
        for commits in [false, true] {
            let value = format!("v{version} {commits}");
            producer.write(&topic, 0, Batch::of([&value]));
            let it = &mut producer.identity;
            let ended = client.call(version, &it.end_request(commits));
            assert_code!(ended.error_code, None, "v{version}");
            if version >= 5 {
                assert_eq!((ended.producer_id, ended.producer_epoch), (it.producer, it.epoch + 1));
                it.adopt(ended.producer_id, ended.producer_epoch);
            }
            committed.extend(commits.then_some(value));
        }
    }
    for version in versions::<WriteTxnMarkersRequest>(&broker) {
        let mut producer = Transactor::new(broker.address(), Style::Explicit);
        producer.write(&topic, 0, Batch::of(["aborted by an operator"]));
        let end = client.end_offset(&topic, 0);
        let partition = WritableTxnMarkerTopic::default().with_name(topic.name.clone());
        let marker = WritableTxnMarker::default()
            .with_producer_id(producer.identity.producer)
            .with_producer_epoch(producer.identity.epoch)
            .with_topics(vec![partition.with_partition_indexes(vec![0])]);
        let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
        let answer = only(client.call(version, &request).markers);
        assert_eq!(answer.producer_id, producer.identity.producer);
        assert_code!(only(only(answer.topics).partitions).error_code, None, "v{version}");
        client.wait_until_stable(&topic, 0, end + 1);
    }
    assert_eq!(client.committed_values(&topic, 0), committed);
}

#[test]
fn list_and_describe() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    let mut producer = Transactor::new(broker.address(), Style::Explicit);
    producer.write(&topic, 0, Batch::of(["a", "b"]));
    let it = producer.identity;
    for version in versions::<DescribeTransactionsRequest>(&broker) {
        let topics = vec![(topic.name.to_string(), vec![0])];
        assert_eq!(describe(&mut client, version, &it), ("Ongoing".to_owned(), topics));
    }
    for version in versions::<DescribeProducersRequest>(&broker) {
        let asked =
            describe_producers_request::TopicRequest::default().with_name(topic.name.clone());
        let request = DescribeProducersRequest::default()
            .with_topics(vec![asked.with_partition_indexes(vec![0, 1])]);
        let [known, unknown] =
            only(client.call(version, &request).topics).partitions.try_into().unwrap();
        let state = only(known.active_producers);
        assert_eq!((state.producer_id, state.current_txn_start_offset), (it.producer, 0));
        assert_code!(unknown.error_code, UnknownTopicOrPartition);
    }
    for version in versions::<ListTransactionsRequest>(&broker) {
        let own = || ListTransactionsRequest::default().with_producer_id_filters(vec![it.producer]);
        let states = vec![text("Ongoing"), text("?")];
        let listed = client.call(version, &own().with_state_filters(states));
        assert_eq!(listed.unknown_state_filters, [text("?")]);
        assert_eq!(only(listed.transaction_states).transactional_id, it.id);
        let mut count =
            |it: ListTransactionsRequest| client.call(version, &it).transaction_states.len();
        if version >= 1 {
            assert_eq!(count(own().with_duration_filter(i64::MAX)), 0);
        }
        if version >= 2 {
            assert_eq!(count(own().with_transactional_id_pattern(Some(text("another")))), 0);
        }
    }
}
