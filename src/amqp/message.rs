//! An AMQP message as a record, and any record as an AMQP message.
//!
//! The body is the value, the routing key is the key, and headers that are strings are headers. What is
//! left is in one more header, which a record from another protocol lacks.

use std::io::Write;

use bytes::Bytes;
use ring::hmac;
use ringmq_record::{BatchBuilder, Offset, Record, Timestamp};

use super::wire::{MAX_FRAME_BYTES, Properties, Table, TableBuilder, Value};
use crate::broker::Broker;
use crate::broker::queues::{LIFETIME_HEADER, PRIORITY_HEADER};
use crate::broker::remote::{Cargo, HEADER_OVERHEAD_BYTES, RECORD_OVERHEAD_BYTES};
use crate::config::Auth;

/// A byte of flags, the exchange as a short string, and the properties without the string headers.
const ENVELOPE_HEADER: &[u8] = b"ringmq.amqp";
/// Says that a node has checked `user-id`. It is the last header, and signs all before it.
const SEAL_HEADER: &[u8] = b"ringmq.amqp.seal";
const RESERVED: &[u8] = b"ringmq.";
/// The lowest flag: its `x-death` is the node's, and not a publisher's. The others are its [`Brood`].
const HAS_DIED: u8 = 1;

/// More of them stay in the envelope.
const MAX_RECORD_HEADERS: usize = 1024;
/// So that a delivery's properties fit a frame, whoever wrote its record.
const MAX_TABLE_BYTES: usize = MAX_FRAME_BYTES - (8 << 10);
const PERSISTENT: u8 = 2;

/// A dead letter is one of at most 2 to the power of this many copies that can die again, counted
/// since a client published or rejected the message.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Brood(pub u8);

/// A message as it is published.
#[derive(Clone, Copy)]
pub struct Publication<'a> {
    pub exchange: &'a str,
    pub key: &'a [u8],
    pub properties: Properties<'a>,
    pub body: &'a [u8],
}

/// A record that borrows its parts.
pub struct Draft<'a> {
    pub time: Timestamp,
    key: &'a [u8],
    body: &'a [u8],
    headers: Vec<(&'a [u8], Option<&'a [u8]>)>,
}

impl Publication<'_> {
    /// The error is an `expiration` that is no number of milliseconds.
    pub fn lifetime(&self) -> Result<Option<u64>, &[u8]> {
        let parse = |text: &[u8]| str::from_utf8(text).ok()?.parse().ok();
        self.properties.expiration.map(|text| parse(text).ok_or(text)).transpose()
    }
}

impl<'a> Draft<'a> {
    /// `buffer` is for what the publication does not have in one piece. BCC is left out. Only a
    /// dead letter has a `brood`.
    pub fn new(
        broker: &Broker,
        message: &Publication<'a>,
        brood: Option<Brood>,
        buffer: &'a mut Vec<u8>,
    ) -> Self {
        let (mut headers, mut kept) = (Vec::with_capacity(4), TableBuilder::default());
        for (name, value) in message.properties.headers.unwrap_or_default().entries() {
            match value.as_text() {
                _ if name == b"BCC" => {}
                Some(text) if !name.starts_with(RESERVED) && headers.len() < MAX_RECORD_HEADERS => {
                    headers.push((name, Some(text)));
                }
                _ => _ = kept.put(name, value),
            }
        }
        buffer.clear();
        let flags = brood.map_or(0, |Brood(brood)| brood << 1 | HAS_DIED);
        buffer.extend([flags, message.exchange.len() as u8]);
        buffer.extend_from_slice(message.exchange.as_bytes());
        let table = message.properties.headers.map(|_| kept.table());
        Properties { headers: table, ..message.properties }.encode(buffer);
        let envelope_end = buffer.len();
        let priority = message.properties.priority.filter(|it| *it > 0).map(u64::from);
        let [priority_end, lifetime_end] =
            [priority, message.lifetime().unwrap_or_default()].map(|number| {
                if let Some(number) = number {
                    write!(buffer, "{}", number.min(u32::MAX.into()))
                        .expect("writing to memory cannot fail");
                }
                buffer.len()
            });
        if let Some(key) = seal_key(broker, &message.properties) {
            let seal = seal(&key, message.key, message.body, &headers, &buffer[..envelope_end]);
            buffer.extend_from_slice(seal.as_ref());
        }
        let buffer: &'a [u8] = buffer;
        let own = [
            (PRIORITY_HEADER, &buffer[envelope_end..priority_end]),
            (LIFETIME_HEADER, &buffer[priority_end..lifetime_end]),
            (ENVELOPE_HEADER, &buffer[..envelope_end]),
            (SEAL_HEADER, &buffer[lifetime_end..]),
        ];
        headers.extend(
            own.into_iter().filter(|it| !it.1.is_empty()).map(|(name, it)| (name, Some(it))),
        );
        Self {
            time: Timestamp(broker.io().unix_millis()),
            key: message.key,
            body: message.body,
            headers,
        }
    }

    pub fn of(record: &'a Record) -> Self {
        let (key, body) = (record.key.as_deref(), record.value.as_deref());
        let headers =
            record.headers.iter().map(|(name, value)| (&name[..], value.as_deref())).collect();
        Self {
            time: record.timestamp,
            key: key.unwrap_or_default(),
            body: body.unwrap_or_default(),
            headers,
        }
    }

    pub fn to_record(&self) -> Record {
        let copy = Bytes::copy_from_slice;
        let headers =
            self.headers.iter().map(|(name, value)| (copy(name), value.map(copy))).collect();
        let (key, value) = (Some(copy(self.key)), Some(copy(self.body)));
        Record { offset: Offset(0), timestamp: self.time, key, value, headers }
    }

    /// What [`Self::to_record`] takes.
    pub fn record_bytes(&self) -> usize {
        self.bytes() + size_of::<Record>() + self.headers.len() * 4 * size_of::<Bytes>()
    }
}

impl Cargo for Draft<'_> {
    fn count(&self) -> u32 {
        1
    }

    fn bytes(&self) -> usize {
        let header = |(name, value): &(&[u8], Option<&[u8]>)| {
            HEADER_OVERHEAD_BYTES + name.len() + value.map_or(0, <[u8]>::len)
        };
        let headers: usize = self.headers.iter().map(header).sum();
        RECORD_OVERHEAD_BYTES + self.key.len() + self.body.len() + headers
    }

    fn write(&self, batch: &mut BatchBuilder) {
        batch.push(self.time, Some(self.key), Some(self.body), &self.headers);
    }
}

/// `None` unless there is a `user-id`, and it means something.
fn seal_key(broker: &Broker, properties: &Properties<'_>) -> Option<hmac::Key> {
    let is_needed = properties.user_id.is_some() && broker.settings().auth == Auth::Required;
    is_needed.then(|| broker.with_security(|it| hmac::Key::new(hmac::HMAC_SHA256, it.decoy_key())))
}

fn seal(
    secret: &hmac::Key,
    key: &[u8],
    body: &[u8],
    headers: &[(&[u8], Option<&[u8]>)],
    envelope: &[u8],
) -> hmac::Tag {
    let headers = headers.iter().filter(|(name, _)| !name.starts_with(RESERVED));
    let headers = headers.flat_map(|(name, value)| [Some(*name), *value]);
    let mut context = hmac::Context::with_key(secret);
    for part in [SEAL_HEADER, envelope, key, body].map(Some).into_iter().chain(headers) {
        context.update(&part.map_or(u64::MAX, |it| it.len() as u64).to_be_bytes());
        context.update(part.unwrap_or_default());
    }
    context.sign()
}

/// A record as an AMQP consumer gets it.
pub struct Message<'a> {
    pub exchange: &'a str,
    pub key: &'a [u8],
    /// Its headers are only those of the envelope: see [`Self::with_properties`].
    pub properties: Properties<'a>,
    pub has_died: bool,
    pub brood: Brood,
    is_foreign: bool,
    record: &'a Record,
}

fn header<'a>(record: &'a Record, name: &[u8]) -> Option<&'a [u8]> {
    record.headers.iter().rfind(|(known, _)| known == name)?.1.as_deref()
}

impl<'a> Message<'a> {
    /// Any producer can write any header, so nothing in the record is taken on trust.
    pub fn of(broker: &Broker, record: &'a Record, queue: &'a str) -> Self {
        let Some(mut message) = Self::published(record) else {
            return Self::foreign(record, queue);
        };
        if let Some(secret) = seal_key(broker, &message.properties) {
            let (draft, envelope) = (Draft::of(record), header(record, ENVELOPE_HEADER));
            let right =
                seal(&secret, draft.key, draft.body, &draft.headers, envelope.unwrap_or_default());
            let found = header(record, SEAL_HEADER).unwrap_or_default();
            if !bool::from(subtle::ConstantTimeEq::ct_eq(found, right.as_ref())) {
                message.properties.user_id = None;
            }
        }
        message
    }

    fn published(record: &'a Record) -> Option<Self> {
        let (&[flags, length], rest) = header(record, ENVELOPE_HEADER)?.split_first_chunk()?;
        let (exchange, properties) = rest.split_at_checked(length.into())?;
        Some(Self {
            exchange: str::from_utf8(exchange).ok()?,
            key: record.key.as_deref().unwrap_or_default(),
            properties: Properties::decode(properties).ok()?,
            has_died: flags & HAS_DIED != 0,
            brood: Brood(flags >> 1),
            is_foreign: false,
            record,
        })
    }

    /// As if it had been sent through the default exchange.
    fn foreign(record: &'a Record, queue: &'a str) -> Self {
        let is_short = |text: &&[u8]| text.len() <= u8::MAX.into() && str::from_utf8(text).is_ok();
        let priority =
            header(record, PRIORITY_HEADER).and_then(|it| str::from_utf8(it).ok()?.parse().ok());
        let properties = Properties {
            content_type: header(record, b"content-type").filter(is_short),
            delivery_mode: Some(PERSISTENT),
            priority,
            message_id: header(record, b"UNIQ_KEY").filter(is_short),
            timestamp: u64::try_from(record.timestamp.0).ok().map(|millis| millis / 1000),
            ..Properties::default()
        };
        let key = record.key.as_deref().filter(is_short).unwrap_or(queue.as_bytes());
        Self {
            exchange: "",
            key,
            properties,
            has_died: false,
            brood: Brood(0),
            is_foreign: true,
            record,
        }
    }

    pub fn body(&self) -> &'a Bytes {
        static EMPTY: Bytes = Bytes::new();
        self.record.value.as_ref().unwrap_or(&EMPTY)
    }

    /// Gives the properties with all headers: those `added`, and then the others that `are_kept`.
    pub fn with_properties<T>(
        &self,
        added: Table<'_>,
        are_kept: impl Fn(&[u8]) -> bool,
        look: impl FnOnce(&Properties<'_>) -> T,
    ) -> T {
        let is_plain = |name: &[u8]| {
            !name.starts_with(RESERVED)
                && name.len() <= u8::MAX.into()
                && str::from_utf8(name).is_ok()
        };
        let value_of = |value: Option<&'a [u8]>| match value {
            Some(bytes) if self.is_foreign && str::from_utf8(bytes).is_err() => {
                Value::binary(bytes)
            }
            Some(text) => Value::text(text),
            None => Value::VOID,
        };
        let plain = self.record.headers.iter().filter(|(name, _)| is_plain(name));
        let plain = plain.map(|(name, value)| (&name[..], value_of(value.as_deref())));
        let own = self.properties.headers.unwrap_or_default().entries().chain(plain);
        let mut all = TableBuilder::default();
        added.entries().for_each(|(name, value)| _ = all.put(name, value));
        for (name, value) in own.filter(|(name, _)| are_kept(name) && added.get(name).is_none()) {
            if all.table().bytes().len() + name.len() + value.parts().1.len() < MAX_TABLE_BYTES {
                all.put(name, value);
            }
        }
        let has_headers = self.properties.headers.is_some() || !all.table().bytes().is_empty();
        look(&Properties { headers: has_headers.then(|| all.table()), ..self.properties })
    }
}
