//! Properties of the codecs: what is written reads back, and nothing that is read panics.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use bytes::{Buf, Bytes, BytesMut};
use fastrand::Rng;
use ringmq_record::{BATCH_HEADER_BYTES, BatchBuilder, Codec, Offset, Record, Timestamp, records};
use serde_json::{Value, json};

use ringmq::broker::remote::Cargo;
use ringmq::rocketmq::command::{Command, Encoding};
use ringmq::rocketmq::json;
use ringmq::rocketmq::message::{
    Locator, MAX_PROPERTIES_BYTES, Message, MessageId, Position, Properties,
};

use crate::support::seeded;

const CASES: usize = 500;

fn for_random_cases(mut check: impl FnMut(&mut Rng)) {
    let mut rng = seeded();
    (0..CASES).for_each(|_| check(&mut rng));
}

/// Rich in what the formats give a meaning to.
fn text(rng: &mut Rng) -> String {
    let alphabet: Vec<_> = "ab0-\"\\{}[]:, \n\0\u{1}\u{2}é消😀".chars().collect();
    (0..rng.usize(..12)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect()
}

fn bytes(rng: &mut Rng, most: usize) -> Bytes {
    (0..rng.usize(..=most)).map(|_| rng.u8(..)).collect()
}

fn damage(rng: &mut Rng, whole: &[u8]) -> Bytes {
    let mut bytes = whole.to_vec();
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..=bytes.len());
        match rng.u8(..4) {
            0 => bytes.truncate(at),
            1 => bytes.insert(at, b"\"\\{}:,\0\xff"[rng.usize(..8)]),
            _ => bytes.get_mut(at).into_iter().for_each(|byte| *byte = rng.u8(..)),
        }
    }
    bytes.into()
}

fn host(rng: &mut Rng) -> SocketAddr {
    let (v4, v6) = (IpAddr::V4(rng.u32(..).into()), IpAddr::V6(rng.u128(1 << 64..).into()));
    SocketAddr::new(if rng.bool() { v4 } else { v6 }, rng.u16(..))
}

fn properties_text(rng: &mut Rng) -> String {
    let pair = |rng: &mut Rng| {
        let name = if rng.u8(..4) == 0 { "KEYS".to_owned() } else { text(rng) };
        format!("{name}\u{1}{}\u{2}", text(rng))
    };
    (0..rng.usize(..6)).map(|_| pair(rng)).collect()
}

fn message(rng: &mut Rng) -> Message {
    Message {
        body: bytes(rng, 300),
        properties: Properties::parse(properties_text(rng).as_bytes()),
        flag: rng.i32(..),
        system_flag: rng.i32(0..8) << 1,
        born_time: Timestamp(rng.i64(..)),
        born_host: host(rng),
        store_time: Timestamp(rng.i64(0..)),
        store_host: host(rng),
        reconsume_times: rng.i32(..),
    }
}

#[test]
fn commands_read_back_in_both_encodings_and_damaged_ones_do_not_panic() {
    for_random_cases(|rng| {
        let code = rng.i16(..).into();
        let mut command = [Command::request, Command::one_way][rng.usize(..2)](code);
        command.encoding = if rng.bool() { Encoding::Json } else { Encoding::Binary };
        (command.opaque, command.body) = (rng.i32(..), bytes(rng, 40));
        command.remark = Some(text(rng)).filter(|remark| !remark.is_empty());
        (0..rng.usize(..20)).for_each(|_| command.fields.push(&text(rng), text(rng)));
        let mut frame = BytesMut::new();
        command.encode_head(&mut frame);
        frame.extend_from_slice(&command.body);
        assert_eq!(frame.get_u32() as usize, frame.len());
        assert_eq!(Command::decode(&frame.clone().freeze()).unwrap(), command);
        for damaged in (0..10).filter_map(|_| Command::decode(&damage(rng, &frame)).ok()) {
            assert!(damaged.body.len() < frame.len() && damaged.fields.iter().count() <= 64);
        }
    });
}

#[test]
fn bare_values_of_fields_are_taken_as_text() {
    let header = br#"{"code":10,"extFields":{"a":-1,"b":true,"c":null,"d":7},"language":"ZIG"}"#;
    let frame = [&(header.len() as u32).to_be_bytes()[..], header].concat();
    let command = Command::decode(&frame.into()).unwrap();
    assert_eq!(Vec::from_iter(command.fields.iter()), [("a", "-1"), ("b", "true"), ("d", "7")]);
}

#[test]
fn properties_that_were_written_once_stay_the_same() {
    for_random_cases(|rng| {
        let rewrite = |text: &[u8]| {
            let mut out = BytesMut::new();
            Properties::parse(text).encode(&mut out);
            out
        };
        let once = rewrite(properties_text(rng).as_bytes());
        assert_eq!(rewrite(&once), once);
        let (name, value) =
            (format!("n{}", rng.u32(..)), text(rng).replace(['\u{1}', '\u{2}'], ""));
        let more = [&once[..], format!("{name}\u{1}v{value}").as_bytes()].concat();
        assert_eq!(Properties::parse(&rewrite(&more)).get(&name), Some(&*format!("v{value}")));
    });
}

#[test]
fn messages_read_back_from_a_batch_that_is_within_their_estimate() {
    for_random_cases(|rng| {
        let messages: Vec<_> = (0..rng.usize(1..5)).map(|_| message(rng)).collect();
        let mut builder = BatchBuilder::new(Codec::None);
        messages.write(&mut builder);
        let batch = builder.finish();
        assert!(batch.len() <= BATCH_HEADER_BYTES + messages.bytes());
        let stored = records(&batch, usize::MAX).unwrap();
        assert_eq!(stored.len(), messages.len());
        for (record, message) in stored.into_iter().zip(messages) {
            assert_eq!(Record { offset: record.offset, ..message.clone().into_record() }, record);
            assert_eq!(Message::from_record(record, host(rng)), message);
        }
    });
}

#[test]
fn any_record_is_laid_out_so_that_clients_can_read_past_it() {
    for_random_cases(|rng| {
        let mut record = message(rng).into_record();
        for (_, value) in &mut record.headers {
            *value = value.as_ref().filter(|_| rng.u8(..8) > 0).map(|value| damage(rng, value));
        }
        record.headers.push((bytes(rng, 4), Some(vec![b'x'; rng.usize(32_000..33_000)].into())));
        let (message, topic) =
            (Message::from_record(record, host(rng)), "t".repeat(rng.usize(1..=262)));
        let mut out = BytesMut::new();
        let position = Position { topic: &topic, queue: 0, offset: Offset(0), locator: Locator(0) };
        message.encode(position, &mut out);

        assert_eq!(out.get_i32() as usize, 4 + out.len());
        let is_long = out.get_u32() == 0xDAA3_20AB;
        out.advance(28);
        let flags = out.get_i32();
        assert_eq!(flags & 1, 0, "it claims to be compressed");
        out.advance(44 + 12 * (flags & 0x30).count_ones() as usize);
        let body = out.get_i32();
        assert_eq!(out.split_to(body as usize), message.body);
        let name = if is_long { out.get_i16() } else { out.get_i8().into() };
        assert_eq!(out.split_to(name as usize), topic);
        assert_eq!(out.get_i16() as usize, out.len());
        assert!(out.len() <= MAX_PROPERTIES_BYTES);
        for pair in out.split_inclusive(|byte| *byte == 2) {
            assert_eq!(pair.iter().filter(|byte| **byte == 1).count(), 1);
        }
    });
}

#[test]
fn a_message_id_is_the_host_and_the_locator_in_hex() {
    let id = MessageId("10.0.0.255:10911".parse().unwrap(), Locator(0x1AB));
    assert_eq!(id.to_string(), "0A0000FF00002A9F00000000000001AB");
    assert_eq!(MessageId("[::1]:1".parse().unwrap(), Locator(1)).to_string().len(), 56);
}

/// A value to encode, and what it decodes to.
fn fastjson(rng: &mut Rng, depth: u8) -> (Value, Value) {
    let same = |value: Value| (value.clone(), value);
    match rng.u8(..if depth == 0 { 3 } else { 6 }) {
        0 => same(rng.i64(..).into()),
        1 => same(text(rng).into()),
        2 => same(rng.bool().then(|| rng.bool()).into()),
        3 => {
            let items: (Vec<_>, Vec<_>) =
                (0..rng.u8(..4)).map(|_| fastjson(rng, depth - 1)).unzip();
            (items.0.into(), items.1.into())
        }
        _ => {
            let (mut written, mut read) = (json!({}), json!({}));
            for number in 0..rng.i64(0..4) {
                let bare = |key: Value| (json::bare_key(&key), key.to_string());
                let keys = match rng.u8(..3) {
                    0 => bare((number - 2).into()),
                    1 => bare(json!({ "queueId": number, "topic": text(rng) })),
                    _ => [format!("k{}", text(rng))].map(|key| (key.clone(), key))[0].clone(),
                };
                (written[keys.0], read[keys.1]) = fastjson(rng, depth - 1);
            }
            (written, read)
        }
    }
}

#[test]
fn fastjson_reads_back_and_damaged_text_does_not_panic() {
    for_random_cases(|rng| {
        let (written, read) = fastjson(rng, 4);
        let body = json::encode(&written);
        assert_eq!(json::decode::<Value>(&body), Ok(read.clone()));
        assert_eq!(json::decode::<Value>(format!("{read:#}").as_bytes()), Ok(read));
        let damaged = damage(rng, &body);
        if let Ok(standard) = serde_json::from_slice::<Value>(&damaged) {
            assert_eq!(json::decode::<Value>(&damaged), Ok(standard));
        } else if let Err(refusal) = json::decode::<Value>(&damaged) {
            assert!(refusal.remark.contains("not the expected JSON"));
        }
    });
}

#[test]
fn fastjson_has_bare_keys_and_a_limit_on_depth() {
    let addresses = json!({ json::bare_key(0): "a:1" });
    assert_eq!(json::encode(&addresses), r#"{0:"a:1"}"#);
    let read = json::decode::<BTreeMap<i64, String>>(b"{ 0 : \"a:1\",\n-2:\"b\"}");
    assert_eq!(read, Ok([(0, "a:1".to_owned()), (-2, "b".to_owned())].into()));
    for opening in ["[", "{", "{1:"] {
        assert!(json::decode::<Value>(opening.repeat(100_000).as_bytes()).is_err());
    }
}
