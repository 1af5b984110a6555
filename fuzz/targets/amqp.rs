//! AMQP's frames, methods, tables and properties, alone and on a connection.

use ringmq::amqp::wire::*;
use ringmq::net::Door;

use super::panics::within;
use super::rig::{self, Cluster, Rig, Setup};
use super::{Seeds, framed, joined};

/// A part is a frame's type, its channel in one byte, and its payload.
fn part(kind: FrameKind, channel: u8, payload: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut part = vec![kind as u8, channel];
    payload(&mut part);
    part
}

fn method(channel: u8, method: Method<'_>) -> Vec<u8> {
    part(FrameKind::Method, channel, |out| method.encode(out))
}

fn on_the_wire(part: &[u8]) -> Vec<u8> {
    let Some((&[kind, channel], payload)) = part.split_first_chunk() else { return Vec::new() };
    [&[kind, 0, channel][..], &(payload.len() as u32).to_be_bytes(), payload, &[FRAME_END]].concat()
}

/// A table that has passed the check can be walked to its end.
fn walk(table: Table<'_>) {
    let mut copy = TableBuilder::default();
    for (name, value) in table.entries() {
        look_at(value);
        copy.put(name, value);
    }
    assert_eq!(copy.table().bytes().len(), table.bytes().len());
}

fn look_at(value: Value<'_>) {
    let scalars = (value.as_bool(), value.as_int(), value.as_float(), value.as_time());
    std::hint::black_box(scalars);
    value.as_table().into_iter().for_each(walk);
    value.as_array().into_iter().flatten().for_each(look_at);
}

/// Decoding allocates nothing, and what it gives is encoded to the same.
fn payload(kind: FrameKind, payload: &[u8]) -> Result<(), Malformed> {
    let mut again = Vec::new();
    if kind == FrameKind::Method {
        let method = within(0, || Method::decode(payload))?;
        method.encode(&mut again);
        assert_eq!(Method::decode(&again), Ok(method));
    } else if kind == FrameKind::Header {
        let header = ContentHeader::decode(payload)?;
        let properties = within(0, || Properties::decode(header.properties))?;
        properties.encode(&mut again);
        assert_eq!(again, header.properties);
        properties.headers.into_iter().for_each(walk);
    }
    Ok(())
}

fn next_frame<'a>(bytes: &mut &'a [u8]) -> Option<(Result<FrameHead, u8>, &'a [u8])> {
    let head = FrameHead::decode(bytes.split_off(..HEAD_BYTES)?.try_into().ok()?);
    let (_end, payload) = bytes.split_off(..head.map_or(0, |it| it.length) + 1)?.split_last()?;
    Some((head, payload))
}

pub fn frame(part: &[u8]) -> bool {
    let frame = on_the_wire(part);
    let Some((Ok(head), bytes)) = next_frame(&mut &frame[..]) else { return false };
    assert_eq!(head.encode(), frame[..HEAD_BYTES]);
    payload(head.kind, bytes).is_ok()
}

fn publication(exchange: &str, key: &str) -> [Vec<u8>; 3] {
    let (mut inner, mut list) = (TableBuilder::default(), ArrayBuilder::default());
    inner.time("time", 1).put("flag", Value::boolean(true));
    list.push(Value::text("q"));
    let mut headers = TableBuilder::default();
    headers.text("h", "v").int("x-delay", 0).put("CC", list.value()).put("t", inner.table().into());
    let properties = Properties {
        headers: Some(headers.table()),
        priority: Some(1),
        expiration: Some(b"60000"),
        reply_to: Some(b"r"),
        timestamp: Some(1),
        ..Properties::default()
    };
    let key = key.as_bytes();
    [
        method(1, Method::Publish { exchange, key, is_mandatory: true, is_immediate: false }),
        part(FrameKind::Header, 1, |out| ContentHeader::encode(2, &properties, out)),
        part(FrameKind::Body, 1, |out| out.extend(b"hi")),
    ]
}

pub fn frames() -> Seeds {
    Method::all().into_iter().map(|it| method(1, it)).chain(publication("", "q")).collect()
}

/// Whatever is sent, the node answers in frames that decode.
pub async fn converse(rig: &Rig, cluster: &Cluster, input: &[u8]) -> bool {
    let parts = [vec![PROTOCOL_HEADER.to_vec()], framed(input, on_the_wire)].concat();
    let client = rig.converse(cluster, Door::Amqp, parts).await;
    let (mut rest, mut is_refused) = (&client.received[..], client.received.is_empty());
    while let Some((head, bytes)) = next_frame(&mut rest) {
        let kind = head.unwrap().kind;
        payload(kind, bytes).unwrap();
        let method = Method::decode(bytes).ok().filter(|_| kind == FrameKind::Method);
        is_refused |= matches!(method, Some(Method::Close { .. } | Method::ChannelClose { .. }));
    }
    !is_refused
}

pub fn session(input: &[u8]) -> bool {
    let input = input.to_vec();
    rig::run(async move |rig| {
        let cluster = rig.cluster(Setup::Alone);
        converse(rig, &cluster, &input).await
    })
}

pub fn opening(mechanism: &str, response: &[u8]) -> Seeds {
    let (properties, response) = (Table::default(), Long(response));
    vec![
        method(0, Method::StartOk { properties, mechanism, response, locale: "" }),
        method(0, Method::TuneOk { channels: 9, frame_bytes: 4096, heartbeat: 0 }),
        method(0, Method::Open { host: "/" }),
        method(1, Method::ChannelOpen),
    ]
}

fn queue(name: &str, arguments: &TableBuilder) -> Vec<u8> {
    let (is_passive, is_exclusive, is_auto_delete, no_wait) = Default::default();
    let (is_durable, arguments) = (true, arguments.table());
    let declare = Method::QueueDeclare {
        name,
        is_passive,
        is_durable,
        is_exclusive,
        is_auto_delete,
        no_wait,
        arguments,
    };
    method(1, declare)
}

fn consume(queue: &str, arguments: &TableBuilder) -> [Vec<u8>; 2] {
    let (consumer, no_local, no_ack, is_exclusive, no_wait) = Default::default();
    let arguments = arguments.table();
    let consume =
        Method::Consume { queue, consumer, no_local, no_ack, is_exclusive, no_wait, arguments };
    [method(1, Method::Qos { bytes: 0, count: 5, is_global: false }), method(1, consume)]
}

fn bind(exchange: &str, key: &str, arguments: &TableBuilder) -> Vec<u8> {
    let arguments = arguments.table();
    method(1, Method::QueueBind { queue: "q", exchange, key, no_wait: false, arguments })
}

pub fn sessions() -> Seeds {
    let table = TableBuilder::default;
    let mut limits = table();
    limits.int("x-max-length", 99).int("x-message-ttl", 9999).int("x-max-priority", 2);
    let declare = queue("q", limits.text("x-dead-letter-exchange", "amq.fanout"));
    let get = method(1, Method::Get { queue: "q", no_ack: false });
    let settled = [
        &[declare.clone(), bind("amq.topic", "a.*.#", &table())][..],
        &[method(1, Method::ConfirmSelect { no_wait: false })],
        &publication("amq.topic", "a.b"),
        &[get, method(1, Method::Nack { tag: 0, multiple: true, requeue: false })],
    ];
    let transacted = [
        &[declare, bind("amq.headers", "", table().text("x-match", "any").text("h", "v"))][..],
        &[method(1, Method::TxSelect)],
        &publication("amq.headers", ""),
        &[method(1, Method::TxCommit)],
        &consume("q", table().int("x-priority", 1)),
        &[method(1, Method::Ack { tag: 0, multiple: true })],
    ];
    let streamed = [
        &[queue("s", table().text("x-queue-type", "stream").text("x-max-age", "7D"))][..],
        &publication("", "s"),
        &consume("s", table().text("x-stream-offset", "1h")),
    ];
    let open = |rest: Seeds| joined([opening("PLAIN", b"\0guest\0guest"), rest].concat());
    [settled.concat(), transacted.concat(), streamed.concat()].map(open).into()
}
