//! The codec, against bytes from the specification and against itself.

use fastrand::Rng;
use ringmq::amqp::wire::{Long, MAX_NESTING, Malformed};

use crate::support::amqp::{ArrayBuilder, Method, Properties, Table, TableBuilder, Value};
use crate::support::seeded;

fn encoded(method: Method<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    method.encode(&mut bytes);
    bytes
}

fn random_value(random: &mut Rng, depth: usize, out: &mut Vec<u8>) {
    const FIXED: [(u8, usize); 13] = [
        (b'V', 0),
        (b't', 1),
        (b'b', 1),
        (b'B', 1),
        (b's', 2),
        (b'u', 2),
        (b'I', 4),
        (b'i', 4),
        (b'f', 4),
        (b'D', 5),
        (b'l', 8),
        (b'd', 8),
        (b'T', 8),
    ];
    let mut inner = Vec::new();
    let tag = match random.usize(..if depth < 4 { 17 } else { 15 }) {
        at @ ..13 => {
            out.push(FIXED[at].0);
            return out.extend((0..FIXED[at].1).map(|_| random.u8(..)));
        }
        at @ (13 | 14) => {
            inner.extend((0..random.usize(..20)).map(|_| random.u8(..)));
            b"Sx"[at - 13]
        }
        15 => {
            (0..random.usize(..4)).for_each(|_| random_value(random, depth + 1, &mut inner));
            b'A'
        }
        _ => {
            inner = random_table(random, depth + 1);
            b'F'
        }
    };
    out.push(tag);
    out.extend((inner.len() as u32).to_be_bytes());
    out.extend(inner);
}

/// Its entries, with distinct names.
pub fn random_table(random: &mut Rng, depth: usize) -> Vec<u8> {
    let mut entries = Vec::new();
    for name in 0..random.u8(..8) {
        entries.extend([2, b'h', b'a' + name]);
        random_value(random, depth, &mut entries);
    }
    entries
}

pub fn random_properties<'a>(random: &mut Rng, headers: &'a [u8]) -> Properties<'a> {
    let mut text = || random.bool().then(|| &b"some \xff text"[..random.usize(..=11)]);
    Properties {
        content_type: text(),
        content_encoding: text(),
        correlation_id: text(),
        reply_to: text(),
        message_id: text(),
        kind: text(),
        app_id: text(),
        cluster_id: text(),
        user_id: random.bool().then_some(b"guest"),
        expiration: random.bool().then_some(b"0600000"),
        headers: random.bool().then(|| Table::decode(headers).unwrap()),
        delivery_mode: random.bool().then(|| random.u8(..)),
        priority: random.bool().then(|| random.u8(..)),
        timestamp: random.bool().then(|| random.u64(..)),
    }
}

#[test]
fn methods_have_the_bytes_of_the_specification() {
    let mut arguments = TableBuilder::default();
    let declare = Method::QueueDeclare {
        name: "q",
        is_passive: false,
        is_durable: true,
        is_exclusive: false,
        is_auto_delete: true,
        no_wait: true,
        arguments: arguments.text("k", "v").table(),
    };
    let deliver =
        Method::Deliver { consumer: "c", tag: 258, is_redelivered: true, exchange: "", key: b"k" };
    let login = Method::StartOk {
        properties: Table::default(),
        mechanism: "P",
        response: Long(b"r"),
        locale: "",
    };
    for (method, bytes) in [
        (declare, &b"\0\x32\0\x0a\0\0\x01q\x1a\0\0\0\x08\x01kS\0\0\0\x01v"[..]),
        (deliver, b"\0\x3c\0\x3c\x01c\0\0\0\0\0\0\x01\x02\x01\0\x01k"),
        (login, b"\0\x0a\0\x0b\0\0\0\0\x01P\0\0\0\x01r\0"),
        (Method::Open { host: "/" }, b"\0\x0a\0\x28\x01/\0\0"),
        (
            Method::Nack { tag: 1, multiple: false, requeue: true },
            b"\0\x3c\0\x78\0\0\0\0\0\0\0\x01\x02",
        ),
    ] {
        assert_eq!(encoded(method), bytes);
        assert_eq!(Method::decode(bytes), Ok(method));
    }
    let numbers = Table::decode(
        b"\x01ab\xff\x01bB\xff\x01cs\xff\xfe\x01di\xff\xff\xff\xff\x01eL\0\0\0\0\0\0\0\x05",
    );
    let numbers: Vec<_> = numbers.unwrap().entries().map(|(_, it)| it.as_int().unwrap()).collect();
    assert_eq!(numbers, [-1, 255, -2, u32::MAX.into(), 5]);
}

#[test]
fn whatever_decodes_survives_a_round_trip_and_nothing_panics() {
    let (mut random, mut decoded) = (seeded(), 0);
    for _ in 0..300 {
        let entries = random_table(&mut random, 0);
        let mut copy = TableBuilder::default();
        Table::decode(&entries).unwrap().entries().for_each(|(name, it)| _ = copy.put(name, it));
        assert_eq!(copy.table().bytes(), entries);

        let (properties, mut bytes) = (random_properties(&mut random, &entries), Vec::new());
        properties.encode(&mut bytes);
        assert_eq!(Properties::decode(&bytes), Ok(properties));
        assert!(Properties::decode(&bytes[..random.usize(..bytes.len())]).is_err());
        let place = random.usize(..bytes.len());
        bytes[place] = random.u8(..);
        if let Ok(damaged) = Properties::decode(&bytes) {
            let mut again = Vec::new();
            damaged.encode(&mut again);
            assert_eq!(again, bytes);
        }

        for method in Method::all() {
            let mut bytes = encoded(method);
            assert_eq!(Method::decode(&bytes), Ok(method));
            assert_eq!(
                Method::decode(&bytes[..random.usize(..bytes.len())]),
                Err(Malformed::Short)
            );
            let place = random.usize(..bytes.len());
            bytes[place] = random.u8(..);
            bytes.extend((0..random.usize(..2)).map(|_| random.u8(..)));
            if let Ok(damaged) = Method::decode(&bytes) {
                assert_eq!(Method::decode(&encoded(damaged)), Ok(damaged));
                decoded += 1;
            }
        }
    }
    assert!(decoded > 300, "{decoded}");
}

/// A table with arrays inside each other: `depth` levels in all.
pub fn nested(depth: usize) -> TableBuilder {
    let (mut array, mut table) = (ArrayBuilder::default(), TableBuilder::default());
    array.push(Value::VOID);
    for _ in 2..depth {
        let inner = std::mem::take(&mut array);
        array.push(inner.value());
    }
    table.put("deep", array.value());
    table
}

#[test]
fn nesting_has_a_limit() {
    assert!(Table::decode(nested(MAX_NESTING).table().bytes()).is_ok());
    assert_eq!(Table::decode(nested(MAX_NESTING + 1).table().bytes()), Err(Malformed::TooDeep));
}
