//! What producers and consumers are told. These also pass against Kafka, with `TEST_BROKER`.

use kafka_protocol::messages::*;

use crate::support::requests::*;
use crate::support::transactions::{Identity, Style, Transactor, added, committed_in};
use crate::support::{Batch, Broker, assert_code};

#[test]
fn readers_see_a_transaction_whole_or_not_at_all() {
    let broker = Broker::start();
    let mut client = broker.client();
    for style in Style::BOTH {
        let topic = client.new_topic(2);
        let [mut first, mut second] = [(); 2].map(|()| Transactor::new(broker.address(), style));
        client.produce(&topic, 0, &Batch::of(["plain"]));
        first.write(&topic, 0, Batch::of(["a1", "a2"]));
        second.write(&topic, 0, Batch::of(["b"]));
        first.write(&topic, 1, Batch::of(["a3"]));
        assert_code!(second.end(false), None);
        assert_eq!(client.committed_values(&topic, 0), ["plain"]);
        assert_eq!((client.stable_offset(&topic, 0), client.stable_offset(&topic, 1)), (1, 0));
        let uncommitted = client.fetch(&topic, 0, 0);
        assert_eq!((uncommitted.last_stable_offset, uncommitted.aborted_transactions), (1, None));

        // The marker wakes a reader who waits for more than its few bytes.
        let mut reader = broker.client();
        let waiting = topic.committed_request(0, 1).with_min_bytes(120).with_max_wait_ms(120_000);
        let waiting = reader.send(FETCH, &waiting);
        assert_code!(first.end(true), None);
        let woken = only(fetched(reader.receive(waiting)));
        assert_eq!(committed_in(&woken, &mut 1).len(), 2);

        second.transact(&topic, Batch::of(["c"]), true);
        client.wait_until_stable(&topic, 0, 8);
        client.wait_until_stable(&topic, 1, 2);
        for max_bytes in [1, 1 << 20] {
            assert_eq!(
                client.committed_values_by(&topic, 0, max_bytes),
                ["plain", "a1", "a2", "c"]
            );
        }
        assert_eq!(client.committed_values(&topic, 1), ["a3"]);
    }
}

#[test]
fn a_new_instance_aborts_and_fences_the_old() {
    let broker = Broker::start();
    let mut client = broker.client();
    for style in Style::BOTH {
        let topic = client.new_topic(2);
        let mut old = Transactor::new(broker.address(), style);
        old.write(&topic, 0, Batch::of(["old"]));
        let mut new = Transactor::named(broker.address(), &old.identity.id, style, 60_000);
        assert_eq!(client.stable_offset(&topic, 0), 2);
        new.write(&topic, 0, Batch::of(["new"]));

        assert_code!(old.try_write(&topic, 0, Batch::of(["late"])), InvalidProducerEpoch);
        assert_code!(old.try_write(&topic, 1, Batch::of(["late"])), InvalidProducerEpoch);
        assert_code!(old.add(&topic, 1), ProducerFenced);
        assert_code!(old.end(true), ProducerFenced);
        assert_code!(
            old.client.call(1, &old.identity.end_request(true)).error_code,
            InvalidProducerEpoch
        );
        assert_code!(new.end(true), None);
        assert_code!(old.init(60_000), ProducerFenced);
        client.wait_until_stable(&topic, 0, 4);
        assert_eq!(client.committed_values(&topic, 0), ["new"]);
    }
}

#[test]
fn an_end_can_be_repeated_but_not_reversed() {
    let broker = Broker::start();
    let topic = broker.client().new_topic(1);
    for style in Style::BOTH {
        let mut producer = Transactor::new(broker.address(), style);
        assert_code!(producer.end(true), InvalidTxnState);
        producer.write(&topic, 0, Batch::of(["a"]));
        let before = producer.identity.clone();
        assert_code!(producer.end(true), None);
        let after = std::mem::replace(&mut producer.identity, before.clone());
        assert_eq!(after.epoch - before.epoch, i16::from(style == Style::Implicit));
        assert_code!(producer.end(false), InvalidTxnState);
        assert_code!(producer.end(true), None);
        assert_eq!(producer.identity.epoch, after.epoch);
        if style == Style::Implicit {
            producer.write(&topic, 0, Batch::of(["b"]));
            assert_code!(
                producer.client.call(5, &before.end_request(true)).error_code,
                ProducerFenced
            );
            assert_code!(producer.end(false), None);
        }
    }
    broker.client().wait_until_stable(&topic, 0, 6);
    assert_eq!(broker.client().committed_values(&topic, 0), ["a", "a"]);
}

#[test]
fn a_write_outside_its_transaction_is_refused() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(2);
    let mut producer = Transactor::new(broker.address(), Style::Explicit);
    let stray = producer.identity.clone().produce_request(&topic, 1, Batch::of(["stray"]));
    assert_code!(producer.send(&stray), InvalidTxnState);
    producer.write(&topic, 0, Batch::of(["a"]));
    assert_code!(produced(client.call(11, &stray)).error_code, TransactionAbortable);
    let nameless = stray.with_transactional_id(None);
    assert_code!(producer.send(&nameless), TransactionalIdAuthorizationFailed);
    let plain =
        Batch::of(["plain"]).sent_by(producer.identity.producer.0, producer.identity.epoch, 1);
    assert_code!(client.try_produce(&topic, 0, plain.encode()).error_code, InvalidTxnState);

    let mut codes = added(client.call(3, &producer.identity.add_request(&topic, &[1, 2])));
    codes.sort();
    assert_code!(codes[0], UnknownTopicOrPartition);
    assert_code!(codes[1], OperationNotAttempted);

    assert_code!(producer.end(true), None);
    client.wait_until_stable(&topic, 0, 2);
    assert_code!(producer.try_write(&topic, 0, Batch::of(["delayed"])), InvalidTxnState);
    assert_eq!((client.end_offset(&topic, 0), client.end_offset(&topic, 1)), (2, 0));

    producer.identity.producer.0 += 1_000_000;
    assert_code!(producer.add(&topic, 0), InvalidProducerIdMapping);
    assert_code!(producer.end(false), InvalidProducerIdMapping);
}

#[test]
fn bad_ids_and_timeouts_are_refused() {
    let broker = Broker::start();
    let mut producer = Transactor::new(broker.address(), Style::Explicit);
    for timeout_ms in [0, -1, 900_001] {
        assert_code!(producer.init(timeout_ms), InvalidTransactionTimeout);
    }
    assert_code!(producer.init(900_000), None);
    producer.identity = Identity::new("", Style::Explicit);
    assert_code!(producer.init(1000), InvalidRequest);
}

#[test]
fn an_abandoned_transaction_is_aborted_at_its_timeout() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    let [mut explicit, mut implicit] = Style::BOTH.map(|style| {
        let mut it = Transactor::named(broker.address(), &Topic::unique().name, style, 2000);
        it.write(&topic, 0, Batch::of(["abandoned"]));
        it
    });
    client.produce(&topic, 0, &Batch::of(["held back"]));
    client.wait_until_stable(&topic, 0, 5);
    assert_eq!(client.committed_values(&topic, 0), ["held back"]);
    assert_code!(explicit.try_write(&topic, 0, Batch::of(["late"])), InvalidProducerEpoch);
    assert_code!(explicit.end(true), ProducerFenced);
    assert_code!(implicit.end(true), InvalidTxnState);
    // Nobody else has taken the id, so it may go on.
    assert_code!(implicit.end(false), None);
    implicit.transact(&topic, Batch::of(["again"]), true);
}

#[test]
fn tools_find_a_transaction_and_abort_it() {
    use write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    let idle = Transactor::new(broker.address(), Style::Explicit).identity;
    let mut open = Transactor::new(broker.address(), Style::Explicit);
    client.produce(&topic, 0, &Batch::of(["plain"]));
    open.write(&topic, 0, Batch::of(["a", "b"]));
    let open = open.identity;

    let mut list = |request: ListTransactionsRequest| {
        let both = request.with_producer_id_filters(vec![idle.producer, open.producer]);
        let found = client.call(2, &both).transaction_states.into_iter();
        let mut states: Vec<_> = found.map(|it| it.transaction_state.to_string()).collect();
        states.sort();
        states
    };
    let all = ListTransactionsRequest::default;
    assert_eq!(list(all()), ["Empty", "Ongoing"]);
    assert_eq!(list(all().with_state_filters(vec![text("Ongoing"), text("?")])), ["Ongoing"]);
    let pattern = format!("t.*{}", &idle.id[1..]);
    assert_eq!(list(all().with_transactional_id_pattern(Some(text(&pattern)))), ["Empty"]);

    let ids = vec![open.id.clone(), TransactionalId(Topic::unique().name.0)];
    let described =
        client.call(0, &DescribeTransactionsRequest::default().with_transactional_ids(ids));
    let [found, unknown] = &described.transaction_states[..] else { panic!("{described:?}") };
    assert_code!(unknown.error_code, TransactionalIdNotFound);
    assert_eq!((found.producer_id, found.transaction_timeout_ms), (open.producer, 60_000));
    assert_eq!((&found.topics[0].topic, &found.topics[0].partitions[..]), (&topic.name, &[0][..]));

    let asked = describe_producers_request::TopicRequest::default().with_name(topic.name.clone());
    let request = DescribeProducersRequest::default()
        .with_topics(vec![asked.with_partition_indexes(vec![0])]);
    let state = only(only(only(client.call(0, &request).topics).partitions).active_producers);
    assert_eq!(
        (state.producer_id, state.last_sequence, state.current_txn_start_offset),
        (open.producer, 1, 1)
    );

    let partition = WritableTxnMarkerTopic::default().with_name(topic.name.clone());
    let marker = WritableTxnMarker::default()
        .with_producer_id(open.producer)
        .with_producer_epoch(open.epoch);
    let marker = marker.with_topics(vec![partition.with_partition_indexes(vec![0])]);
    let answer = client.call(1, &WriteTxnMarkersRequest::default().with_markers(vec![marker]));
    assert_code!(only(only(only(answer.markers).topics).partitions).error_code, None);
    client.wait_until_stable(&topic, 0, 4);
    assert_eq!(client.committed_values(&topic, 0), ["plain"]);
}
