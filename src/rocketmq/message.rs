//! A RocketMQ message as a record, and a record as RocketMQ's consumers read it.
//!
//! The body is the value, `KEYS` is the key, the store time is the timestamp, and every property is a
//! header. What is left is in one more header, which a record from another protocol lacks.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use ringmq_record::{BatchBuilder, Offset, Record, Timestamp};

use crate::broker::letters::ORIGIN_HEADER;
pub use crate::broker::locator::Locator;
use crate::broker::remote::{Cargo, HEADER_OVERHEAD_BYTES, RECORD_OVERHEAD_BYTES};

pub const TAGS: &str = "TAGS";
pub const KEYS: &str = "KEYS";
pub const UNIQUE_KEY: &str = "UNIQ_KEY";
pub const DELAY_LEVEL: &str = "DELAY";
/// Headers with this prefix are the node's own, and are no properties.
const RESERVED: &[u8] = b"ringmq.";

pub const MAX_PROPERTIES_BYTES: usize = i16::MAX as usize;
const NAME_END: u8 = 1;
const VALUE_END: u8 = 2;

const MAGIC: u32 = 0xDAA3_20A7;
/// For a topic whose name's length takes two bytes. Only Java clients from 5.0 read it.
const LONG_TOPIC_MAGIC: u32 = 0xDAA3_20AB;
const MAX_ORIGIN_BYTES: usize = 60;
/// Of the system flag: a transaction's state, and that there are several tags.
pub const TRANSACTION_BITS: i32 = 0b1100;
const TAGS_BIT: i32 = 0b10;
/// Those that are stored as a producer has set them.
pub const KEPT_BITS: i32 = TRANSACTION_BITS | TAGS_BIT;
const BORN_HOST_V6: i32 = 0x10;
const STORE_HOST_V6: i32 = 0x20;
const NO_HOST: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Properties(Vec<(Bytes, Bytes)>);

impl Properties {
    /// As RocketMQ does, this passes over parts that lack a name or a value.
    pub fn parse(text: &[u8]) -> Self {
        let text = Bytes::copy_from_slice(text);
        let pair = |part: &[u8]| {
            let (name, value) = part.split_at(part.iter().position(|byte| *byte == NAME_END)?);
            let is_whole = !name.is_empty() && value.len() > 1;
            is_whole.then(|| (text.slice_ref(name), text.slice_ref(&value[1..])))
        };
        let mut pairs = Vec::with_capacity(8);
        pairs.extend(text.split(|byte| *byte == VALUE_END).filter_map(pair));
        Self(pairs)
    }

    /// Says why a client may not send these.
    pub fn check(&self) -> Result<(), String> {
        if let Some((name, _)) = self.0.iter().find(|(name, _)| name.starts_with(RESERVED)) {
            let name = String::from_utf8_lossy(name);
            return Err(format!(
                "the property {name:?} has a prefix that is reserved for the node"
            ));
        }
        match self.0.iter().map(|(name, value)| name.len() + value.len() + 2).sum::<usize>() {
            ..=MAX_PROPERTIES_BYTES => Ok(()),
            bytes => Err(format!(
                "the properties have {bytes} bytes, more than the limit of {MAX_PROPERTIES_BYTES}"
            )),
        }
    }

    fn find(&self, name: &str) -> Option<&Bytes> {
        self.0.iter().rfind(|(known, _)| known == name.as_bytes()).map(|(_, value)| value)
    }

    pub fn shared(&self, name: &str) -> Option<Bytes> {
        self.find(name).cloned()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.find(name)?).ok()
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|(known, _)| known != name.as_bytes());
    }

    pub fn set(&mut self, name: &'static str, value: impl ToString) {
        self.set_shared(name, value.to_string().into());
    }

    pub fn set_shared(&mut self, name: &'static str, value: Bytes) {
        self.remove(name);
        self.0.push((name.into(), value));
    }

    /// Leaves out what would break the format, as one bad message hides all after it from a client.
    /// The last go first if they are too long, but never the tag.
    pub fn encode(&self, out: &mut BytesMut) {
        let is_plain = |text: &[u8]| {
            !text.is_empty() && !text.iter().any(|it| matches!(*it, NAME_END | VALUE_END))
        };
        let is_tag = |(name, _): &&(Bytes, Bytes)| name == TAGS.as_bytes();
        let limit = out.len() + MAX_PROPERTIES_BYTES;
        for (name, value) in
            self.0.iter().filter(is_tag).chain(self.0.iter().filter(|it| !is_tag(it)))
        {
            if is_plain(name)
                && is_plain(value)
                && out.len() + name.len() + value.len() + 2 <= limit
            {
                [name, &[NAME_END][..], value, &[VALUE_END]]
                    .into_iter()
                    .for_each(|part| out.put_slice(part));
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// Never compressed.
    pub body: Bytes,
    pub properties: Properties,
    pub flag: i32,
    /// Without the bits for compression and for the hosts' families.
    pub system_flag: i32,
    pub born_time: Timestamp,
    pub born_host: SocketAddr,
    pub store_time: Timestamp,
    /// The node that took it, which its id names.
    pub store_host: SocketAddr,
    pub reconsume_times: i32,
}

/// Where a message is, as its reader is told.
#[derive(Clone, Copy)]
pub struct Position<'a> {
    pub topic: &'a str,
    pub queue: i32,
    pub offset: Offset,
    pub locator: Locator,
}

/// RocketMQ's CRC-32, which is never negative as a Java `int`.
pub fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iso_hdlc(bytes) & i32::MAX as u32
}

fn put_host(out: &mut impl BufMut, host: SocketAddr) {
    match host.ip().to_canonical() {
        IpAddr::V4(address) => out.put_slice(&address.octets()),
        IpAddr::V6(address) => out.put_slice(&address.octets()),
    }
    out.put_i32(host.port().into());
}

fn take_host(bytes: &mut &[u8], is_v6: bool) -> Option<SocketAddr> {
    let address = match is_v6 {
        true => IpAddr::V6(bytes.try_get_u128().ok()?.into()),
        false => IpAddr::V4(bytes.try_get_u32().ok()?.into()),
    };
    Some(SocketAddr::new(address, bytes.try_get_i32().ok()? as u16))
}

/// The `msgId` of a send's response, which RocketMQ also calls the offset message id.
pub struct MessageId(pub SocketAddr, pub Locator);

impl fmt::Display for MessageId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut bytes, mut digits) = ([0; 28], [0; 56]);
        let mut rest = &mut bytes[..];
        put_host(&mut rest, self.0);
        rest.put_i64(self.1.0);
        let length = 2 * (28 - rest.len());
        for (byte, pair) in bytes.iter().zip(digits.as_chunks_mut().0) {
            *pair = [byte >> 4, byte & 15].map(|digit| b"0123456789ABCDEF"[usize::from(digit)]);
        }
        formatter.write_str(str::from_utf8(&digits[..length]).or(Err(fmt::Error))?)
    }
}

impl Cargo for [Message] {
    fn count(&self) -> u32 {
        self.len() as u32
    }

    fn bytes(&self) -> usize {
        let header = |name: usize, value: usize| name + value + HEADER_OVERHEAD_BYTES;
        let fixed = RECORD_OVERHEAD_BYTES + header(ORIGIN_HEADER.len(), MAX_ORIGIN_BYTES);
        let bytes = |Message { body, properties, .. }: &Message| {
            let headers = properties.0.iter().map(|(name, value)| header(name.len(), value.len()));
            fixed
                + body.len()
                + properties.find(KEYS).map_or(0, Bytes::len)
                + headers.sum::<usize>()
        };
        self.iter().map(bytes).sum()
    }

    /// As [`Message::into_record`] would, without taking the messages apart.
    fn write(&self, batch: &mut BatchBuilder) {
        for message in self {
            let (origin, length) = message.origin();
            let properties =
                message.properties.0.iter().map(|(name, value)| (&name[..], &value[..]));
            let headers = properties.chain([(ORIGIN_HEADER, &origin[..length])]);
            let headers: Vec<_> = headers.map(|(name, value)| (name, Some(value))).collect();
            let key = message.properties.find(KEYS).map(|key| &key[..]);
            batch.push(message.store_time, key, Some(&message.body), &headers);
        }
    }
}

impl Message {
    fn full_system_flag(&self) -> i32 {
        let bit = |host: SocketAddr, bit| if host.ip().to_canonical().is_ipv6() { bit } else { 0 };
        let hosts = bit(self.born_host, BORN_HOST_V6) | bit(self.store_host, STORE_HOST_V6);
        self.system_flag & !(BORN_HOST_V6 | STORE_HOST_V6) | hosts
    }

    /// The header for what is neither body nor property, and its length.
    fn origin(&self) -> ([u8; MAX_ORIGIN_BYTES], usize) {
        let mut origin = [0; MAX_ORIGIN_BYTES];
        let mut rest = &mut origin[..];
        rest.put_i32(self.full_system_flag());
        rest.put_i32(self.flag);
        rest.put_i32(self.reconsume_times);
        rest.put_i64(self.born_time.0);
        put_host(&mut rest, self.born_host);
        put_host(&mut rest, self.store_host);
        let length = MAX_ORIGIN_BYTES - rest.len();
        (origin, length)
    }

    pub fn into_record(self) -> Record {
        let ((origin, length), key) = (self.origin(), self.properties.shared(KEYS));
        let (origin, properties) = (Bytes::copy_from_slice(&origin[..length]), self.properties.0);
        let headers = properties.into_iter().chain([(ORIGIN_HEADER.into(), origin)]);
        let headers = headers.map(|(name, value)| (name, Some(value))).collect();
        Record {
            offset: Offset(0),
            timestamp: self.store_time,
            key,
            value: Some(self.body),
            headers,
        }
    }

    /// A record from another protocol counts as stored by `here`.
    pub fn from_record(record: Record, here: SocketAddr) -> Self {
        let Record { timestamp, key, value, headers, .. } = record;
        let mut message = Self {
            body: value.unwrap_or_default(),
            properties: Properties(Vec::with_capacity(headers.len())),
            flag: 0,
            system_flag: 0,
            born_time: timestamp,
            born_host: NO_HOST,
            store_time: timestamp,
            store_host: here,
            reconsume_times: 0,
        };
        for (name, value) in headers.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            if name == ORIGIN_HEADER {
                message.read_origin(&value);
            } else if !name.starts_with(RESERVED) {
                message.properties.0.push((name, value));
            }
        }
        if let Some(key) = key.filter(|_| message.properties.find(KEYS).is_none()) {
            message.properties.0.push((KEYS.into(), key));
        }
        message
    }

    /// Any producer can write this header, so it may hold anything.
    fn read_origin(&mut self, mut origin: &[u8]) -> Option<()> {
        let mut fixed = origin.split_off(..20)?;
        let system_flag = fixed.get_i32();
        let born_host = take_host(&mut origin, system_flag & BORN_HOST_V6 != 0)?;
        self.store_host = take_host(&mut origin, system_flag & STORE_HOST_V6 != 0)?;
        (self.system_flag, self.born_host) = (system_flag & KEPT_BITS, born_host);
        (self.flag, self.reconsume_times) = (fixed.get_i32(), fixed.get_i32());
        self.born_time = Timestamp(fixed.get_i64());
        Some(())
    }

    /// Appends it in the layout of RocketMQ's commit log.
    pub fn encode(&self, Position { topic, queue, offset, locator }: Position, out: &mut BytesMut) {
        let start = out.len();
        out.put_i32(0);
        let is_long = topic.len() > i8::MAX as usize;
        out.put_u32(if is_long { LONG_TOPIC_MAGIC } else { MAGIC });
        out.put_u32(checksum(&self.body));
        out.put_i32(queue);
        out.put_i32(self.flag);
        out.put_i64(offset.0);
        out.put_i64(locator.0);
        out.put_i32(self.full_system_flag());
        out.put_i64(self.born_time.0);
        put_host(out, self.born_host);
        out.put_i64(self.store_time.0);
        put_host(out, self.store_host);
        out.put_i32(self.reconsume_times);
        out.put_i64(0); // the offset of a prepared transaction
        out.put_i32(self.body.len() as i32);
        out.put_slice(&self.body);
        out.put_uint(topic.len() as u64, 1 + usize::from(is_long));
        out.put_slice(topic.as_bytes());
        out.put_i16(0);
        let properties = out.len();
        self.properties.encode(out);
        let (properties_bytes, bytes) = (out.len() - properties, out.len() - start);
        out[properties - 2..properties].copy_from_slice(&(properties_bytes as i16).to_be_bytes());
        out[start..start + 4].copy_from_slice(&(bytes as i32).to_be_bytes());
    }
}
