//! Quotas on bytes and connections. A busy machine only makes things slower, so times have lower
//! bounds alone.

use std::time::{Duration, Instant};

use kafka_protocol::messages::AlterClientQuotasRequest;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};

use crate::support::requests::{FETCH, METADATA, PRODUCE, fetched, only, produced, text};
use crate::support::rocketmq::{Command, Message};
use crate::support::tls::Authority;
use crate::support::{Batch, Client, Node, StoredBatch, Topic, assert_code, wait_for};

const RATE: usize = 400_000;

/// The time that `bytes` must take at [`RATE`], after a burst of one second's worth.
fn time_for(bytes: usize) -> Duration {
    Duration::from_secs_f64((bytes - RATE) as f64 / RATE as f64)
}

/// Gives the throttle that was reported.
fn produce(client: &mut Client, topic: &Topic, bytes: usize) -> Duration {
    let response =
        client.call(PRODUCE, &topic.produce_request([(0, Batch::filler(bytes).encode())]));
    let throttle = Duration::from_millis(response.throttle_time_ms.try_into().unwrap());
    assert_code!(produced(response).error_code, None);
    throttle
}

/// A connection counts against its user from the first request that is no part of a login.
fn is_served(client: &mut Client) -> bool {
    client.try_call(METADATA, &Topic::named("any").metadata_request(false)).is_some()
}

#[test]
fn kafka_clients_are_told_of_their_throttle_and_held_to_it_on_every_shard() {
    let options = Node::options().set("quota.producer.default", RATE);
    let node = options.set("quota.consumer.default", RATE).start();
    // Connections go to the shards in turn.
    let mut clients = [(); 4].map(|()| node.client());
    let (topic, started) = (clients[0].new_topic(1), Instant::now());
    assert_eq!(produce(&mut clients[0], &topic, 1000), Duration::ZERO);
    let throttles = clients.each_mut().map(|client| produce(client, &topic, RATE / 2));
    assert!(started.elapsed() + throttles[3] >= time_for(2 * RATE), "{throttles:?}");
    assert!(is_served(&mut clients[3]));
    assert!(started.elapsed() >= time_for(2 * RATE));

    let (started, mut offset, mut throttle) = (Instant::now(), 0, 0);
    let end = clients[3].end_offset(&topic, 0);
    while offset < end {
        let response = clients[3].call(FETCH, &topic.fetch_request([(0, offset)]));
        throttle = response.throttle_time_ms;
        let data = only(fetched(response));
        assert!(data.records.as_ref().unwrap().len() <= RATE, "more than a second's worth");
        offset += StoredBatch::all_in(&data).iter().map(|it| it.records.len() as i64).sum::<i64>();
    }
    assert!(started.elapsed() + Duration::from_millis(throttle as u64) >= time_for(2 * RATE));
    assert!(is_served(&mut clients[3]));
    assert!(started.elapsed() >= time_for(2 * RATE));
}

#[test]
fn rocketmq_sends_and_pulls_are_delayed() {
    let options = Node::options().set("quota.producer.default", RATE);
    let node = options.set("quota.consumer.default", RATE).start();
    let (mut client, message) = (node.remoting(), Message::new("m".repeat(RATE / 2)));
    client.call(Command::update_topic("slow", 1)).ok();
    let started = Instant::now();
    for _ in 0..4 {
        client.send("slow", 0, &message);
    }
    // The last one is taken on credit.
    assert!(started.elapsed() >= time_for(3 * RATE / 2));

    let (mut consumer, started, mut offset) = (node.remoting(), Instant::now(), 0);
    wait_for("all messages", || {
        let answer = consumer.call(Command::pull("group", "slow", 0, offset));
        assert_eq!(answer.field::<i64>("nextBeginOffset"), offset + answer.messages().len() as i64);
        offset = answer.field("nextBeginOffset");
        (offset == 4).then_some(())
    });
    assert!(started.elapsed() >= time_for(3 * RATE / 2));
}

fn set_quota(admin: &mut Client, user: &str, key: &str, value: f64) {
    let entity =
        EntityData::default().with_entity_type(text("user")).with_entity_name(Some(text(user)));
    let change = OpData::default().with_key(text(key)).with_value(value);
    let entry = EntryData::default().with_entity(vec![entity]).with_ops(vec![change]);
    let response = admin.call(1, &AlterClientQuotasRequest::default().with_entries(vec![entry]));
    assert_code!(only(response.entries).error_code, None);
}

#[test]
fn a_user_has_its_own_quotas_which_change_at_once() {
    let ca = Authority::new("CA");
    let options = Node::options().tls(&ca.server()).set("tls.client.ca", ca.path().display());
    let options = options.set("auth", "required").set("super.users", "User:admin;User:alice");
    let node = options.env("RINGMQ_ADMIN_PASSWORD", "admin-password").start();
    let [admin, alice] =
        ["admin", "alice"].map(|name| ca.tunnel(node.kafka(), Some(&ca.client(name))));
    let (mut admin, connect) =
        (Client::connect(admin.address()), || Client::connect(alice.address()));
    let (topic, mut first) = (admin.new_topic(1), connect());
    assert_eq!(produce(&mut first, &topic, 500_000), Duration::ZERO);

    set_quota(&mut admin, "alice", "producer_byte_rate", 100.0);
    assert!(produce(&mut first, &topic, 500_000) >= Duration::from_secs(4999));
    assert_eq!(produce(&mut admin, &topic, 500_000), Duration::ZERO);
    set_quota(&mut admin, "alice", "producer_byte_rate", 1e9);
    assert_eq!(produce(&mut first, &topic, 500_000), Duration::ZERO);

    set_quota(&mut admin, "alice", "max_connections", 2.0);
    let mut second = connect();
    assert!(is_served(&mut second) && !is_served(&mut connect()));
    node.wait_for_log("user \"alice\" has the 2 connections");
    drop(first);
    wait_for("a connection to be free", || is_served(&mut connect()).then_some(()));
}

#[test]
fn an_address_has_only_so_many_connections_over_all_ports() {
    for (key, complaint) in [
        ("max.connections.per.ip", "from 127.0.0.1: it has its 3"),
        ("max.connections.per.user", "clients without a login have the 3 connections"),
    ] {
        let node = Node::options().set(key, 3).start();
        let (mut remoting, mut clients) = (node.remoting(), [(); 2].map(|()| node.client()));
        assert!(remoting.try_call(Command::route("any")).is_some());
        assert!(clients.iter_mut().all(is_served));
        assert!(!is_served(&mut node.client()));
        assert!(node.remoting().try_call(Command::route("any")).is_none());
        node.wait_for_log(complaint);
        drop(remoting);
        wait_for("a connection to be free", || is_served(&mut node.client()).then_some(()));
    }
}
