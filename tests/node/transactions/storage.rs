//! Transactions stay right through restarts, retention, compaction and catching up.

use crate::admin::{delete_records, delete_records_request};
use crate::cleaning::{assert_sound, options};
use crate::support::batch::CONTROL;
use crate::support::requests::*;
use crate::support::transactions::{Style, Transactor, committed_in};
use crate::support::*;

/// Enough for markers to list earlier ones twice.
const MANY_ABORTS: usize = 300;

fn keyed(key: &str, value: impl AsRef<[u8]>) -> Batch {
    Batch::new(vec![Record { key: Some(key.to_owned().into()), ..Record::new(value) }])
}

/// Aborts many transactions and commits some, and gives the values of those.
fn mostly_abort(producer: &mut Transactor, topic: &Topic) -> Vec<String> {
    let mut committed = Vec::new();
    for number in 0..MANY_ABORTS {
        producer.transact(topic, keyed("key", "aborted"), false);
        if number % 50 == 0 {
            committed.push(number.to_string());
            producer.transact(topic, keyed("key", number.to_string()), true);
        }
    }
    committed
}

#[test]
fn open_and_aborted_transactions_outlast_restarts_and_trimming() {
    let mut node = options().start_on_fixed_port();
    let topic = node.client().new_topic(1);
    let [mut long, mut short] = Style::BOTH.map(|style| Transactor::new(node.kafka(), style));
    long.write(&topic, 0, Batch::of(["aborted last"]));
    let mut committed = mostly_abort(&mut short, &topic);
    short.write(&topic, 0, Batch::of(["committed last"]));
    committed.push("committed last".to_owned());
    for stop in [Stop::Kill, Stop::Terminate] {
        node.restart(stop);
        assert_eq!(node.client().stable_offset(&topic, 0), 0);
    }
    (long.client, short.client) = (node.client(), node.client());
    assert_code!(long.end(false), None);
    assert_code!(short.end(true), None);
    let mut client = node.client();
    // franz-go relies on this order.
    let data = wait_for("a response with the last marker, as a read may be short", || {
        let data = only(fetched(client.call(FETCH, &topic.committed_request(0, 0))));
        let mut next = 0;
        committed_in(&data, &mut next);
        (next == data.high_watermark).then_some(data)
    });
    let aborted = data.aborted_transactions.unwrap();
    assert_eq!(aborted.len(), MANY_ABORTS + 1);
    assert!(aborted.is_sorted_by_key(|it| it.first_offset), "{aborted:?}");
    assert_eq!(client.committed_values(&topic, 0), committed);
    assert_eq!(client.committed_values_by(&topic, 0, 1), committed);

    // To an aborted batch, after the first page and the first three commits.
    assert_eq!(delete_records(&mut client, 2, &delete_records_request(&topic, 0, 287)), (0, 287));
    node.restart(Stop::Kill);
    assert_eq!(node.client().committed_values_by(&topic, 0, 500), committed[3..]);
    assert_sound(node);
}

#[test]
fn compaction_drops_what_was_aborted_and_waits_for_what_is_open() {
    let mut node = options().start_on_fixed_port();
    let settings = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0"),
        ("delete.retention.ms", "100"),
        ("key.index", "true"),
    ];
    let mut client = node.client();
    let topic = client.create(&Topic::unique(), 1, &settings);
    let mut producer = Transactor::new(node.kafka(), Style::Implicit);
    let last = mostly_abort(&mut producer, &topic).pop().unwrap();
    producer.transact(&topic, keyed("other", "kept"), true);
    producer.write(&topic, 0, keyed("key", "open"));
    client.produce(&topic, 0, &keyed("other", "held back"));

    let wait_until_left =
        |client: &mut Client, visible: &[&str], records: usize, markers: usize| {
            wait_for("compaction", || {
                let seen = client.committed_values(&topic, 0);
                assert!(seen.iter().all(|it| it != "aborted" && it != "open"), "{seen:?}");
                let all = StoredBatch::all_with_gaps_in(&client.fetch(&topic, 0, 0));
                let (control, data): (Vec<_>, Vec<_>) =
                    all.iter().partition(|it| it.attributes & CONTROL != 0);
                (seen == visible && (data.len(), control.len()) == (records, markers)).then_some(())
            });
        };
    // Two markers list aborts, and one is the last batch below the open transaction.
    wait_until_left(&mut client, &[&last, "kept"], 4, 3);
    let found = node.command(&format!("query {} --key key --json", *topic.name)).json_lines();
    assert_eq!(only(found)["value"], last);

    node.restart(Stop::Kill);
    producer.client = node.client();
    assert_code!(producer.end(false), None);
    wait_until_left(&mut node.client(), &[&last, "held back"], 2, 3);
    assert_sound(node);
}

#[test]
fn a_replica_that_is_copied_knows_what_is_aborted_and_open() {
    let options = Cluster::options().set("transaction.state.log.num.partitions", 1);
    let mut cluster = Cluster::stopped(1, options).started();
    let topic = cluster.new_topic(1, -1, &[]);
    let mut producer = Transactor::new(cluster.kafka(1), Style::Implicit);
    let mut committed = mostly_abort(&mut producer, &topic);
    producer.write(&topic, 0, Batch::of(["open"]));
    let stable = cluster[1].client().stable_offset(&topic, 0);

    cluster.add();
    cluster.add();
    cluster.wait_for_layout("three replicas of everything", |layout| {
        layout.values().all(|it| it.replicas.len() == 3 && it.is_whole())
    });
    cluster.settle_with_voters();
    cluster.stop(1, Stop::Kill);
    let leader = cluster.leader_among(&[2, 3], &topic, 0);
    let mut client = cluster[leader].client();
    assert_eq!(client.stable_offset(&topic, 0), stable);
    assert_eq!(client.committed_values_by(&topic, 0, 500), committed);

    let coordinator = cluster.leader_among(&[2, 3], &Topic::named("__transaction_state"), 0);
    producer.client = cluster[coordinator].client();
    assert_code!(producer.end(true), None);
    committed.push("open".to_owned());
    client.wait_until_stable(&topic, 0, stable + 2);
    assert_eq!(client.committed_values(&topic, 0), committed);
}

#[test]
fn a_commit_is_not_acknowledged_without_a_slave_that_counts_as_in_sync() {
    // The slave must count for longer than a request waits for markers.
    let options = Cluster::options().set("peer.timeout.ms", "4s");
    let mut cluster =
        Cluster::stopped(2, options.set("transaction.state.log.num.partitions", 1)).started();
    let (topic, states) = (cluster.new_topic_on(&[&[1]], &[]), Topic::named("__transaction_state"));
    let mut producer = Transactor::new(cluster.kafka(1), Style::Implicit);
    producer.write(&topic, 0, Batch::of(["a"]));
    cluster.settle();
    assert_eq!(cluster.placement(1, &states, 0).unwrap().in_sync, [1, 2].into());

    cluster.pause(2);
    assert_code!(producer.end(true), None);
    assert_eq!(cluster.placement(1, &states, 0).unwrap().in_sync, [1].into());

    // In a cluster too, an empty id has a coordinator, which says what is wrong with it.
    producer.identity = transactions::Identity::new("", Style::Implicit);
    assert_code!(producer.client.call(3, &producer.identity.find_request()).error_code, None);
    assert_code!(producer.init(1000), InvalidRequest);
}

#[test]
fn a_transaction_ends_although_its_topic_is_gone() {
    let node = Node::start();
    let mut client = node.client();
    let [doomed, topic] = [(); 2].map(|()| client.new_topic(1));
    let mut producer = Transactor::new(node.kafka(), Style::Implicit);
    producer.write(&doomed, 0, Batch::of(["a"]));
    client.delete(&doomed);
    for value in ["b", "c"] {
        producer.transact(&topic, Batch::of([value]), true);
    }
    assert_eq!(client.committed_values(&topic, 0), ["b", "c"]);
}

#[test]
fn idle_ids_expire_and_their_number_is_bounded() {
    let options = Node::options().flag("--memory", "64MiB").set("shards", 1);
    let mut node = options.start_on_fixed_port();
    let topic = node.client().new_topic(1);
    let mut producer = Transactor::new(node.kafka(), Style::Implicit);
    let mut client = node.client();
    let mut init = |number: usize| {
        let identity = transactions::Identity::new(&format!("{number:9000}"), Style::Explicit);
        client.call(INIT_PRODUCER_ID, &identity.init_request(1000)).error_code
    };
    assert_code!((0..100).map(&mut init).find(|code| *code != 0).unwrap(), CoordinatorNotAvailable);
    node.wait_for_log("transactional.id.expiration.ms");
    producer.transact(&topic, Batch::of(["still served"]), true);

    node.reconfigure(|options| options.set("transactional.id.expiration.ms", 200));
    node.restart(Stop::Terminate);
    producer.client = node.client();
    let list = kafka_protocol::messages::ListTransactionsRequest::default();
    wait_for("expiry", || {
        producer.client.call(0, &list).transaction_states.is_empty().then_some(())
    });
    assert_code!(producer.try_write(&topic, 0, Batch::of(["a"])), InvalidProducerIdMapping);
    assert_code!(producer.init(1000), None);
}
