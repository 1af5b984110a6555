//! The handshake, and each way to have a channel or a connection closed.

use std::time::{Duration, Instant};

use ringmq::amqp::wire::{FrameKind, PROTOCOL_HEADER};
use rustix::process::Signal;

use super::codec::nested;
use super::fill;
use crate::support::amqp::{
    Amqp, Greeting, Method, Properties, Table, Value, consumption, declaration,
    exchange_declaration, inquiry, publication, table,
};
use crate::support::{Node, assert_says, seeded};

fn refusal_of(node: &Node, greeting: Greeting) -> (u16, String) {
    Amqp::silent(node.amqp()).greet(&greeting).unwrap().closing().unwrap()
}

#[test]
fn the_handshake_agrees_on_terms_or_says_why_not() {
    let node = Node::options().set("connections.max.login.ms", "3s").start();
    let (mut slow, began) = (Amqp::silent(node.amqp()), Instant::now());
    let start = slow.start().unwrap();
    let Method::Start { major: 0, minor: 9, properties, mechanisms, .. } = start.method() else {
        panic!("{start:?}")
    };
    assert_eq!(
        (properties.text("product"), mechanisms.0),
        (Some(&b"RingMQ"[..]), &b"PLAIN AMQPLAIN"[..])
    );
    let capabilities = properties.get("capabilities").and_then(Value::as_table).unwrap();
    assert_eq!(capabilities.entries().filter(|(_, it)| it.as_bool() == Some(true)).count(), 9);

    let mut beating =
        Amqp::connect_as(node.amqp(), &Greeting { heartbeat: 1, ..Greeting::default() });
    for header in [b"AMQP\0\x01\0\0", b"GET / HT"] {
        let mut client = Amqp::silent(node.amqp());
        client.send_bytes(header);
        assert_eq!(client.read_bytes(8).unwrap(), PROTOCOL_HEADER);
        client.assert_hung_up();
    }
    node.wait_for_log("AMQP 1.0");

    let usual = Greeting::default;
    for (greeting, code, cause) in [
        (Greeting { mechanism: "GSSAPI", ..usual() }, 403, "the mechanisms are"),
        (Greeting { mechanism: "EXTERNAL", ..usual() }, 403, "no client certificate"),
        (Greeting { response: b"guest".into(), ..usual() }, 403, "malformed"),
        (Greeting { host: "absent".into(), ..usual() }, 530, "absent"),
    ] {
        let refusal = refusal_of(&node, greeting);
        assert_eq!(refusal.0, code, "{refusal:?}");
        assert_says(&refusal.1, &[cause]);
    }
    assert_says(
        &refusal_of(&node, Greeting { channels: 2048, ..usual() }).1,
        &["NOT_ALLOWED", "channel_max"],
    );
    assert_says(
        &refusal_of(&node, Greeting { frame_bytes: 4095, ..usual() }).1,
        &["NOT_ALLOWED", "frame_max"],
    );
    let response = table(&[("LOGIN", "anyone"), ("PASSWORD", "any")]).table().bytes().to_vec();
    Amqp::connect_as(node.amqp(), &Greeting { mechanism: "AMQPLAIN", response, ..usual() }).close();

    let mut large = Amqp::silent(node.amqp());
    large.start().unwrap();
    large.send_bytes(&[1, 0, 0, 0, 0, 0x20, 0]);
    large.assert_closed(501, &["8192 bytes is too large"]);

    beating.assert_hung_up();
    assert!(beating.heartbeats > 0 && began.elapsed() >= Duration::from_secs(2));
    node.wait_for_log("missed two heartbeats");
    slow.assert_hung_up();
    node.wait_for_log("connections.max.login.ms");
}

#[test]
fn protocol_errors_close_the_connection_and_harm_nobody_else() {
    let mut node = Node::start();
    let mut bystander = node.amqp_client();
    fill(&mut bystander, "q", &[], 1);
    bystander.declare("stream", &[("x-queue-type", "stream")]);
    let none = Table::default();
    for (channel, method, code, cause) in [
        (1, Method::GetEmpty, 503, "only a server sends basic.get-empty"),
        (1, Method::CloseOk, 503, "channel 0"),
        (0, Method::Open { host: "/" }, 503, "connection.open"),
        (0, Method::TxSelect, 504, "channel 0"),
        (1, Method::ChannelOpen, 504, "second 'channel.open'"),
        (2, Method::TxSelect, 504, "expected 'channel.open'"),
        (2048, Method::ChannelOpen, 530, "channel_max"),
        (
            1,
            Method::Publish { exchange: "", key: b"", is_mandatory: false, is_immediate: true },
            540,
            "immediate",
        ),
        (1, Method::Qos { bytes: 1, count: 0, is_global: false }, 540, "prefetch_size"),
        (1, Method::Recover { requeue: false }, 540, "requeue=false"),
        (1, Method::Flow { is_active: false }, 540, "active=false"),
        (1, Method::Get { queue: "stream", no_ack: false }, 540, "stream"),
        (1, consumption("stream", "", true, none), 540, "automatic acknowledgement"),
        (1, declaration("deep", nested(5000).table()), 501, "nested more than 32"),
    ] {
        let mut client = node.amqp_client();
        client.channel = channel;
        client.send(method);
        client.assert_closed(code, &[cause]);
    }

    let header = |length: u8| [0, 60, 0, 0, 0, 0, 0, 0, 0, 0, 0, length, 0, 0].to_vec();
    let mut publish = Vec::new();
    publication("", "q", false).encode(&mut publish);
    let (method, head, body) = (FrameKind::Method, FrameKind::Header, FrameKind::Body);
    for (frames, code, cause) in [
        (vec![(method, vec![0, 60, 0, 99])], 503, "no method 60.99"),
        (vec![(method, vec![0, 60, 0, 80, 1])], 501, "middle of a field"),
        (vec![(method, b"\0\x3c\0\x46\0\0\x01\xff\0".into())], 501, "UTF-8"),
        (vec![(FrameKind::Heartbeat, vec![])], 505, "channel 1"),
        (vec![(body, vec![1])], 505, "expected a method"),
        (vec![(method, publish.clone()), (body, vec![1])], 505, "expected a content header"),
        (
            vec![(method, publish.clone()), (head, header(1)), (method, publish.clone())],
            505,
            "content body",
        ),
        (
            vec![(method, publish.clone()), (head, header(1)), (body, vec![1, 2])],
            501,
            "longer than",
        ),
        (vec![(method, publish.clone()), (head, header(0)[..13].into())], 501, "middle of a field"),
    ] {
        let mut client = node.amqp_client();
        frames.iter().for_each(|(kind, payload)| client.send_frame(*kind, payload));
        client.assert_closed(code, &[cause]);
    }
    for (bytes, cause) in [
        (&[9, 0, 1, 0, 0, 0, 0, 0xCE][..], "unknown type 9"),
        (&[8, 0, 0, 0, 0, 0, 0, 0], "ends with 0x00"),
        (&[3, 0, 1, 0xFF, 0xFF, 0xFF, 0xFF], "too large"),
    ] {
        let mut client = node.amqp_client();
        client.send_bytes(bytes);
        client.assert_closed(501, &[cause]);
    }
    let mut client = node.amqp_client();
    client.declare("idle", &[]);
    client.consume("idle", &[]);
    client.send(consumption("idle", "idle", false, none));
    client.assert_closed(530, &["reuse consumer tag 'idle'"]);

    let mut random = seeded();
    for _ in 0..100 {
        let mut client = node.amqp_client();
        let mut bytes =
            client.content(publication("amq.topic", "a.b", true), &Properties::default(), b"body");
        for _ in 0..3 {
            let place = random.usize(..bytes.len());
            bytes[place] = random.u8(..);
        }
        client.send_bytes(&bytes);
    }
    assert_eq!(bystander.drain("q"), ["0"]);
    node.signal(Signal::TERM);
    bystander.assert_closed(320, &["CONNECTION_FORCED", "shutdown"]);
    assert!(node.wait_for_exit().success());
}

#[test]
fn other_errors_close_only_the_channel() {
    let node = Node::options().set("amqp.max.message.bytes", "200KiB").start();
    let (mut client, mut other, none) = (node.amqp_client(), node.amqp_client(), Table::default());
    client.assert_refused(
        Method::Get { queue: "", no_ack: true },
        404,
        &["no previously declared queue"],
    );
    fill(&mut client, "q", &[], 1);
    client.declare("stream", &[("x-queue-type", "stream")]);
    let exclusive = |name| Method::QueueDeclare {
        name,
        is_passive: false,
        is_durable: false,
        is_exclusive: true,
        is_auto_delete: false,
        no_wait: false,
        arguments: none,
    };
    other.call(exclusive("mine"));
    let long_name = "é".repeat(127);
    for (method, code, cause) in [
        (declaration("amq.own", none), 403, "amq."),
        (exchange_declaration("", "direct", none), 403, "default exchange"),
        (inquiry("absent"), 404, "NOT_FOUND - no queue 'absent' in vhost '/'"),
        (inquiry(&long_name), 404, "éé"),
        (consumption("absent", "", false, none), 404, "absent"),
        (inquiry("mine"), 405, "exclusive"),
        (Method::Get { queue: "mine", no_ack: true }, 405, "exclusive"),
        (declaration("q", table(&[("x-message-ttl", "5")]).table()), 406, "inequivalent"),
        (consumption("q", "", false, table(&[("x-priority", "high")]).table()), 406, "x-priority"),
        (consumption("stream", "", false, none), 406, "prefetch count is not set"),
        (consumption("amq.rabbitmq.reply-to", "", false, none), 406, "cannot acknowledge"),
        (
            Method::QueueDelete { name: "q", if_unused: false, if_empty: true, no_wait: false },
            406,
            "not empty",
        ),
        (Method::Ack { tag: 7, multiple: true }, 406, "unknown delivery tag 7"),
        (Method::TxCommit, 406, "not transactional"),
        (Method::TxRollback, 406, "not transactional"),
    ] {
        client.assert_refused(method, code, &[cause]);
    }
    client.select_confirms();
    client.assert_refused(Method::TxSelect, 406, &["from confirm to tx"]);
    client.call(Method::TxSelect);
    client.assert_refused(Method::ConfirmSelect { no_wait: false }, 406, &["from tx to confirm"]);

    client.publish("absent", "", "lost");
    let close = client.receive();
    assert!(
        matches!(close.method(), Method::ChannelClose { code: 404, class: 60, method: 40, .. }),
        "{close:?}"
    );
    // All is discarded until close-ok, but for a close that has crossed the node's.
    client.publish("", "q", "discarded");
    client.try_close_channel().unwrap();
    client.send(Method::ChannelCloseOk);
    client.open_channel(1);

    let (plain, copies, large) =
        (Properties::default(), table(&[("CC", "q")]), table(&[("x", &"x".repeat(70_000))]));
    for (properties, cause) in [
        (Properties { user_id: Some(b"other"), ..plain }, "authenticated user was 'guest'"),
        (Properties { expiration: Some(b"-1"), ..plain }, "invalid expiration '-1'"),
        (
            Properties { reply_to: Some(b"amq.rabbitmq.reply-to"), ..plain },
            "reply consumer does not exist",
        ),
        (Properties { headers: Some(copies.table()), ..plain }, "CC is not an array"),
        (Properties { headers: Some(large.table()), ..plain }, "more than 65536"),
    ] {
        client.publish_with("", "q", &properties, "refused");
        client.assert_channel_closed(406, &[cause]);
    }
    client.publish("", "q", vec![0; (200 << 10) + 1]);
    client.assert_channel_closed(406, &["message size 204801", "amqp.max.message.bytes"]);
    assert_eq!(client.drain("q"), ["0"]);
    other.close();
    client.assert_refused(inquiry("mine"), 404, &["mine"]);
}
