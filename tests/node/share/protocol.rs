//! Sessions, locks and acknowledgements.

use std::time::{Duration, Instant};

use kafka_protocol::messages::share_fetch_request::ForgottenTopic;

use crate::support::share::{ACCEPT, REJECT, RELEASE, RENEW, Sharer, leases_in};
use crate::support::transactions::{Style, Transactor};
use crate::support::{Batch, Broker, Codec, Node, assert_code, wait_for};

const LOCK: &str = "share.record.lock.duration.ms";

#[test]
fn members_divide_a_partition_and_settle_each_record() {
    let broker = Broker::start();
    let mut client = broker.client();
    for version in [1, 2] {
        let (topic, group) = (client.new_topic(1), client.new_share_group(&[]));
        for values in [["a", "b", "c"], ["d", "e", "f"]] {
            client.produce(&topic, 0, &Batch::of(values).compressed(Codec::Zstd));
        }
        let [mut ann, mut bob] = [(); 2]
            .map(|()| Sharer { version, ..Sharer::new(broker.address(), &group, &topic) }.joined());
        assert_eq!(ann.take(3), [(0, 2, 1)]);
        assert_eq!(bob.take(3), [(3, 5, 1)]);
        assert_eq!(ann.fetch(3, &[]), []);
        assert_code!(ann.acknowledge(&[(3, 3, &[ACCEPT])]), InvalidRecordState);
        assert_code!(ann.acknowledge(&[(0, 2, &[ACCEPT, RELEASE, REJECT])]), None);
        assert_eq!(bob.take(9), [(1, 1, 2)]);
        assert_eq!(bob.fetch(9, &[(1, 1, &[ACCEPT]), (3, 4, &[ACCEPT])]), []);
        bob.close(&[]);
        assert_eq!(ann.take(9), [(5, 5, 2)]);
        ann.close(&[(5, 5, &[ACCEPT])]);
        wait_for("no lag", || (client.share_offsets(&group)[0].1 == 0).then_some(()));
    }
}

#[test]
fn sessions_keep_their_order_and_bad_acknowledgements_change_nothing() {
    let broker = Broker::start();
    let mut client = broker.client();
    let (topic, group) = (client.new_topic(1), client.new_share_group(&[]));
    client.produce(&topic, 0, &Batch::of(["a", "b", "c"]));
    let mut ann = Sharer::new(broker.address(), &group, &topic).joined();
    assert_code!(ann.acknowledge(&[]), InvalidShareSessionEpoch);
    assert_code!(ann.send(&ann.fetch_request(1, &[(0, 0, &[ACCEPT])])).error_code, InvalidRequest);
    let later = ann.fetch_request(1, &[]).with_share_session_epoch(7);
    assert_code!(ann.send(&later).error_code, ShareSessionNotFound);
    assert_eq!(ann.take(3), [(0, 2, 1)]);
    let wrong = later.with_share_session_epoch(ann.session_epoch + 1);
    assert_code!(ann.send(&wrong).error_code, InvalidShareSessionEpoch);
    assert_code!(ann.acknowledge(&[(1, 0, &[ACCEPT])]), InvalidRequest);
    assert_code!(ann.acknowledge(&[(0, 2, &[ACCEPT, ACCEPT])]), InvalidRequest);
    assert_code!(ann.acknowledge(&[(0, 1, &[ACCEPT]), (0, 2, &[ACCEPT])]), InvalidRequest);
    assert_code!(ann.acknowledge(&[(0, 0, &[9])]), InvalidRequest);
    assert_code!(ann.acknowledge(&[(0, 2, &[RELEASE])]), None);

    let forgotten = ForgottenTopic::default().with_topic_id(topic.id).with_partitions(vec![0]);
    let request = ann.fetch_request(3, &[]).with_forgotten_topics_data(vec![forgotten]);
    assert_eq!(leases_in(ann.send(&request)), []);
    ann.session_epoch = 0;
    assert_eq!(ann.take(3), [(0, 2, 2)]);
}

#[test]
fn a_fetch_waits_for_records_and_is_given_only_what_is_committed() {
    let node = Node::start();
    let mut client = node.client();
    let (topic, group) = (client.new_topic(1), client.new_group());
    client.produce(&topic, 0, &Batch::of(["before the group"]));
    assert_code!(client.set_for_group(&group, "share.isolation.level", "read_committed"), None);
    assert_code!(
        client.set_for_group(&group, "share.isolation.level", "read_uncommitted"),
        InvalidConfig
    );
    let mut ann = Sharer::new(node.kafka(), &group, &topic).joined();
    assert_eq!(ann.fetch(9, &[]), []);
    let mut producer = Transactor::new(node.kafka(), Style::Explicit);
    producer.transact(&topic, Batch::of(["aborted", "too"]), false);
    producer.write(&topic, 0, Batch::of(["open"]));
    assert_eq!(ann.fetch(9, &[]), []);

    let waiting = ann.leader.send(1, &ann.fetch_request(9, &[]).with_max_wait_ms(600_000));
    assert_code!(producer.end(true), None);
    assert_eq!(leases_in(ann.leader.receive(waiting)), [(4, 4, 1)]);
    ann.session_epoch += 1;
    assert_code!(ann.acknowledge(&[(4, i64::MAX - 1, &[ACCEPT])]), InvalidRecordState);
    assert_code!(ann.acknowledge(&[(4, 4, &[ACCEPT])]), None);
    wait_for("no lag", || (client.share_offsets(&group) == [(6, 0)]).then_some(()));
    assert_eq!(node.scrape().sum("ringmq_sent_messages_total"), Some(1.0));
}

#[test]
fn locks_end_unless_renewed_and_deliveries_are_limited() {
    let node = Node::start();
    let mut client = node.client();
    let topic = client.new_topic(1);
    client.produce(&topic, 0, &Batch::of(["poison"]));
    let group = client.new_share_group(&[(LOCK, "100"), ("share.delivery.count.limit", "3")]);
    let mut ann = Sharer::new(node.kafka(), &group, &topic).joined();
    for count in 1..=3 {
        assert_eq!(ann.take(9), [(0, 0, count)]);
    }
    wait_for("the limit", || (client.share_offsets(&group) == [(1, 0)]).then_some(()));
    assert_eq!(ann.fetch(9, &[]), []);

    let (group, lock) = (client.new_share_group(&[(LOCK, "2000")]), Duration::from_secs(2));
    let [mut ann, mut bob] = [(); 2].map(|()| Sharer::new(node.kafka(), &group, &topic).joined());
    assert_eq!(ann.take(9), [(0, 0, 1)]);
    let taken = Instant::now();
    while taken.elapsed() < lock * 5 / 4 {
        assert_code!(ann.acknowledge(&[(0, 0, &[RENEW])]), None);
        assert_eq!(bob.fetch(9, &[]), []);
    }
    assert_eq!(bob.take(9), [(0, 0, 2)]);
    assert_code!(ann.acknowledge(&[(0, 0, &[RENEW])]), InvalidRecordState);
}

#[test]
fn records_go_back_when_their_member_does() {
    let node = Node::options().set("group.min.session.timeout.ms", 100).start();
    let mut client = node.client();
    let topic = client.new_topic(1);
    client.produce(&topic, 0, &Batch::of(["a"]));
    let group = client.new_share_group(&[(LOCK, "3600000"), ("share.heartbeat.interval.ms", "50")]);
    let [mut ann, mut bob, mut cid] =
        [(); 3].map(|()| Sharer::new(node.kafka(), &group, &topic).joined());
    assert_eq!(ann.take(9), [(0, 0, 1)]);
    ann.reconnect(node.kafka(), node.kafka());
    assert_eq!(bob.take(9), [(0, 0, 2)]);
    bob.leave();
    assert_eq!(cid.take(9), [(0, 0, 3)]);
    let refused = bob.send(&bob.fetch_request(9, &[]));
    assert_code!(refused.responses[0].partitions[0].error_code, UnknownTopicOrPartition);

    assert_code!(client.set_for_group(&group, "share.session.timeout.ms", "100"), None);
    assert_code!(cid.beat(), None);
    wait_for("the expiry", || node.log().contains("sent no heartbeat").then_some(()));
    assert_code!(cid.beat(), UnknownMemberId);
    assert_eq!(ann.take(9), [(0, 0, 4)]);
}

#[test]
fn responses_and_sessions_are_bounded() {
    let node = Node::start();
    let mut client = node.client();
    let (topic, group) = (client.new_topic(1), client.new_share_group(&[]));
    for _ in 0..3 {
        client.produce(&topic, 0, &Batch::of(["a", "b"]));
    }
    let mut ann = Sharer::new(node.kafka(), &group, &topic).joined();
    assert_eq!(leases_in(ann.send(&ann.fetch_request(9, &[]).with_max_bytes(1))), [(0, 0, 1)]);
    // The values fit, but not their batches. What is left out does not count as delivered.
    assert_eq!(leases_in(ann.send(&ann.fetch_request(9, &[]).with_max_bytes(20))), [(1, 1, 1)]);
    assert_eq!(ann.take(9), [(2, 5, 1)]);

    let codes = (0..8).map(|number| {
        (ann.id, ann.session_epoch) = (format!("other-{number}").into(), 0);
        ann.send(&ann.fetch_request(0, &[])).error_code
    });
    let codes: Vec<_> = codes.collect();
    assert_eq!(codes[..7], [0; 7]);
    assert_code!(codes[7], ShareSessionLimitReached);
}
