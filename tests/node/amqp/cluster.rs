//! Any node serves any queue, whichever leads it.

use std::collections::BTreeSet;

use super::fill;
use super::publishing::ask_and_answer;
use crate::support::amqp::{Amqp, Method};
use crate::support::{Cluster, Stop, Topic};

#[test]
fn any_node_serves_a_queue_and_a_consumer_outlives_its_leader() {
    let mut cluster = Cluster::start(3);
    let mut clients = [1, 2, 3].map(|id| Amqp::connect(cluster.amqp(id)));
    fill(&mut clients[0], "work", &[("x-queue-type", "quorum")], 0);
    fill(&mut clients[0], "stream", &[("x-queue-type", "stream")], 1);
    for (from, to) in [(0, 1), (1, 2), (2, 0)] {
        clients[from].publish("", "work", "x");
        assert_eq!(clients[from].count("work").0, 1);
        assert_eq!(clients[to].drain("work"), ["x"]);
        clients[to].prefetch(1);
        clients[to].consume("stream", &[("x-stream-offset", "first")]);
        assert_eq!(clients[to].receive().text(), "0");
        clients[to].reopen_channel();
    }
    let [asker, server, _] = &mut clients;
    ask_and_answer(asker, server);

    cluster.settle_with_voters();
    let leader = cluster.leader(&Topic::named("amqp.work"), 0);
    let [mut publisher, mut consumer] =
        [0, 1].map(|at| Amqp::connect(cluster.amqp(cluster.others(leader)[at])));
    publisher.select_confirms();
    (0..20).for_each(|number| publisher.publish("", "work", number.to_string()));
    assert_eq!(publisher.confirms(1..=20), [true; 20]);
    consumer.prefetch(5);
    consumer.consume("work", &[]);
    let held: Vec<_> = (0..5).map(|_| consumer.receive()).collect();
    cluster.stop(leader, Stop::Kill);

    consumer.send(Method::Ack { tag: held[4].tag(), multiple: true });
    let mut missing: BTreeSet<_> = (5..20).map(|number| number.to_string()).collect();
    while !missing.is_empty() {
        let message = consumer.receive();
        assert!(missing.remove(message.text()) || message.is_redelivered(), "{}", message.text());
        consumer.ack(message.tag());
    }
    consumer.close();
    publisher.publish("", "work", "afterwards");
    assert_eq!(publisher.confirms(21..=21), [true]);
    assert_eq!(publisher.drain("work"), ["afterwards"]);
}
