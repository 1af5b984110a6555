//! Clients that break the protocol or its limits, beside a healthy one on the same shard.

use std::io::Write;
use std::net::Shutdown;

use kafka_protocol::messages::{ApiKey, MetadataRequest};

use crate::support::node::Options;
use crate::support::requests::*;
use crate::support::wire::{encode_request, frame, request_header};
use crate::support::{
    Batch, Client, Codec, Node, Topic, assert_code, assert_says, seeded, wait_for,
};

const MIB: usize = 1 << 20;

fn one_shard() -> Options {
    Node::options().set("shards", 1).flag("--memory", "64MiB")
}

fn assert_within_budget(node: &Node) {
    assert!(node.peak_bytes() <= 64 * MIB * 11 / 10, "{} MiB", node.peak_bytes() / MIB);
}

/// The node may hang up before it has all the bytes.
fn offer(node: &Node, bytes: &[u8]) -> Client {
    let mut client = node.client();
    let _ = client.stream.write_all(bytes);
    client
}

/// One request of each kind, in an old and in a flexible version.
fn valid_requests(topic: &Topic) -> Vec<Vec<u8>> {
    let mut requests = vec![encode_request(3, &versions_request())];
    for codec in Codec::ALL {
        let batch = Batch::of(["one", "two", "three"]).compressed(codec).encode();
        let request = topic.produce_request([(0, batch)]);
        requests.extend([7, PRODUCE].map(|version| encode_request(version, &request)));
    }
    let create = create_request(vec![Topic::named("made").creatable(1, &[("flush", "sync")])]);
    let fetch = topic.fetch_request([(0, 0), (1, 0)]);
    let doomed = Topic::named("made");
    requests.extend([4, FETCH].map(|v| encode_request(v, &fetch)));
    requests.extend([4, METADATA].map(|v| encode_request(v, &topic.metadata_request(true))));
    requests
        .extend([1, LIST_OFFSETS].map(|v| encode_request(v, &topic.list_offsets_request(0, 1))));
    requests.extend([2, 4].map(|v| encode_request(v, &topic.epoch_request(0, 0))));
    requests.extend([2, CREATE_TOPICS].map(|v| encode_request(v, &create)));
    requests.extend([1, DELETE_TOPICS].map(|v| encode_request(v, &doomed.delete_request(v))));
    requests.extend([0, INIT_PRODUCER_ID].map(|v| encode_request(v, &producer_id_request())));
    requests
}

#[test]
fn malformed_and_oversized_requests_end_only_their_connection() {
    let node = one_shard().set("socket.request.max.bytes", "1MiB").start();
    let mut healthy = node.client();
    let metadata = |version, header_version, body: &[u8]| {
        frame(
            &[&request_header(ApiKey::Metadata as i16, version, 1, header_version), body].concat(),
        )
    };
    let lengths = [i32::MIN, -1, 0, 7, MIB as i32 + 1, i32::MAX];
    let mut inputs: Vec<Vec<u8>> = lengths.map(|length| length.to_be_bytes().into()).into();
    inputs.extend([
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03".to_vec(),
        frame(&request_header(9999, 0, 1, 1)),
        metadata(9999, 2, &[]),
        metadata(-1, 1, &[]),
        metadata(1, 1, &[]),
        metadata(1, 1, &i32::MAX.to_be_bytes()),
        metadata(METADATA, 2, &[0xff, 0xff, 0xff, 0xff, 0x07]),
        // A count that is true, of elements that are far larger decoded.
        metadata(1, 1, &[&400_000i32.to_be_bytes()[..], &[0; 800_000]].concat()),
    ]);
    for input in inputs {
        println!("sending {:02x?}", &input[..input.len().min(32)]);
        offer(&node, &input).assert_hung_up();
        healthy.assert_served();
    }
    assert_says(&node.log(), &["socket.request.max.bytes", "API key 9999 is unknown"]);
    assert_within_budget(&node);
}

#[test]
fn a_request_cut_at_any_byte_has_no_effect() {
    let node = one_shard().start();
    let mut healthy = node.client();
    let topic = healthy.new_topic(1);
    let request = topic.produce_request([(0, Batch::of(["never"]).encode())]);
    let payload = encode_request(PRODUCE, &request);
    for length in 0..payload.len() {
        offer(&node, &frame(&payload[..length])).assert_hung_up();
        let mut client = offer(&node, &frame(&payload)[..length + 4]);
        client.stream.shutdown(Shutdown::Write).unwrap();
        client.assert_hung_up();
    }
    assert_eq!(healthy.end_offset(&topic, 0), 0);
}

#[test]
fn mutated_requests_are_answered_or_end_their_connection() {
    const EXTREMES: [[u8; 4]; 4] = [[0; 4], [0xff; 4], [0x7f, 0xff, 0xff, 0xff], [0x80, 0, 0, 0]];
    let mut random = seeded();
    let node = one_shard().set("log.level", "warn").start();
    let mut healthy = node.client();
    let (topic, bystander) = (healthy.new_topic(2), healthy.new_topic(1));
    let requests = valid_requests(&topic);
    for round in 0..40 {
        for _ in 0..100 {
            let mut payload = requests[random.usize(..requests.len())].clone();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..payload.len() - 4);
                match random.u8(..5) {
                    0 => payload[at] ^= 1 << random.u8(..8),
                    1 => payload[at] = random.u8(..),
                    2 => payload[at..at + 4].copy_from_slice(&EXTREMES[random.usize(..4)]),
                    3 => payload.insert(at, random.u8(..)),
                    _ => drop(payload.remove(at)),
                }
            }
            let mut client = offer(&node, &frame(&payload));
            let _ = client.stream.shutdown(Shutdown::Write);
            while client.receive_frame().is_some() {}
        }
        assert_eq!(healthy.produce(&bystander, 0, &Batch::of(["fine"])), round);
    }
    assert_eq!(healthy.values(&bystander, 0).len(), 40);
    assert!(!healthy.records(&topic, 0).is_empty(), "no mutation left a produce valid");
    assert_within_budget(&node);
}

#[test]
fn compression_bombs_are_refused_in_little_memory() {
    let limit = "max.decompressed.message.bytes";
    // Enough that the snappy bomb fits in a request; the peak must still stay below the bombs.
    let node = Node::options()
        .set("shards", 1)
        .flag("--memory", "96MiB")
        .set(limit, "16MiB")
        .set("message.max.bytes", "4MiB")
        .start();
    let mut healthy = node.client();
    let topic = healthy.new_topic(1);
    for codec in &Codec::ALL[1..] {
        let bomb = Batch::filler(72 * MIB).compressed(*codec).encode();
        let request = topic.produce_request([(0, bomb)]);
        let mut clients: Vec<_> = (0..8).map(|_| node.client()).collect();
        let pending: Vec<_> = clients.iter_mut().map(|c| c.send(PRODUCE, &request)).collect();
        healthy.assert_served();
        for (client, pending) in clients.iter_mut().zip(pending) {
            assert_code!(produced(client.receive(pending)).error_code, InvalidRecord, "{codec:?}");
        }
    }
    assert_eq!(healthy.end_offset(&topic, 0), 0);
    assert_within_budget(&node);
}

#[test]
fn a_request_that_trickles_in_is_cut_off() {
    let node = one_shard().set("connections.max.stall.ms", "1s").start();
    let mut healthy = node.client();
    let mut silent = offer(&node, &[0, 0]);
    let mut trickling = offer(&node, &(MIB as i32).to_be_bytes());
    healthy.assert_served();
    wait_for("the node to hang up", || trickling.stream.write_all(&[0]).err());
    silent.assert_hung_up();
    healthy.assert_served();
    assert_says(&node.log(), &["its request stopped arriving"]);
}

#[test]
fn large_requests_that_are_announced_and_never_sent_starve_nobody() {
    let node = one_shard().set("connections.max.stall.ms", "1h").start();
    let announcement = (2 * MIB as i32).to_be_bytes();
    let announced: Vec<_> = (0..200).map(|_| offer(&node, &announcement)).collect();
    node.client().assert_served();
    assert!(!announced.iter().any(Client::has_input), "announcing alone holds nothing");

    // These are given memory, and lose it when another client wants some.
    let beginning = [&announcement[..], &[0; 16 << 10]].concat();
    let begun: Vec<_> = (0..3).map(|_| offer(&node, &beginning)).collect();
    node.client().assert_served();
    wait_for("the node to hang up", || begun.iter().find(|client| client.has_input()));
    assert_within_budget(&node);
}

#[test]
fn a_client_that_reads_no_responses_is_cut_off() {
    let node = one_shard().set("connections.max.stall.ms", "1s").start();
    let mut healthy = node.client();
    let topic = healthy.new_topic(1);
    healthy.produce(&topic, 0, &Batch::filler(900 << 10));
    let _deaf =
        offer(&node, &frame(&encode_request(FETCH, &topic.fetch_request([(0, 0)]))).repeat(99));
    wait_for("the node to hang up", || {
        assert_eq!(healthy.records(&topic, 0).len(), 1);
        node.log().contains("stopped reading its responses").then_some(())
    });
}

fn is_admitted(client: &mut Client) -> bool {
    client.try_call(METADATA, &MetadataRequest::default()).is_some()
}

#[test]
fn connections_over_the_limit_are_closed_until_one_leaves() {
    let node = one_shard().set("max.connections", 10).start();
    let mut admitted: Vec<_> = (0..10).map(|_| node.client()).collect();
    assert!(admitted.iter_mut().all(is_admitted));
    for _ in 0..50 {
        node.client().assert_hung_up();
    }
    admitted[0].assert_served();
    assert_eq!(node.log().matches("max.connections").count(), 1);
    admitted.pop();
    wait_for("a free place", || is_admitted(&mut node.client()).then_some(()));
}

#[test]
fn clients_that_leave_during_a_long_poll_free_their_places() {
    let node = one_shard().set("max.connections", 4).start();
    let mut healthy = node.client();
    let topic = healthy.new_topic(1);
    let poll = topic.fetch_request([(0, 0)]).with_min_bytes(1).with_max_wait_ms(i32::MAX);
    for _ in 0..8 {
        let mut client = wait_for("a free place", || {
            let mut client = node.client();
            is_admitted(&mut client).then_some(client)
        });
        let _unanswered = client.send(FETCH, &poll);
    }
    healthy.assert_served();
}

#[test]
fn an_idle_connection_is_closed_but_not_one_that_waits_for_records() {
    let node = one_shard().set("connections.max.idle.ms", "2s").start();
    let mut waiting = node.client();
    let topic = waiting.new_topic(1);
    let poll = topic.fetch_request([(0, 0)]).with_min_bytes(1).with_max_wait_ms(60_000);
    let pending = waiting.send(FETCH, &poll);
    node.client().assert_hung_up();
    // The same limit ends its wait, but with an answer.
    assert_code!(only(fetched(waiting.receive(pending))).error_code, None);
}
