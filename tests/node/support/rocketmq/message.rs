//! A RocketMQ message, and its stored form.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use bytes::{Buf, Bytes};

use super::{take_sized, utf8};

/// A message to send, or one that was read, which also says where it is stored.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub body: Bytes,
    pub properties: BTreeMap<String, String>,
    pub flag: i32,
    pub system_flag: i32,
    pub reconsume_times: i32,
    pub topic: String,
    pub queue: i32,
    pub offset: i64,
    pub physical_offset: i64,
    pub born_time: i64,
    pub born_host: Option<SocketAddr>,
    pub store_time: i64,
    pub store_host: Option<SocketAddr>,
}

impl Message {
    pub fn new(body: impl AsRef<[u8]>) -> Self {
        Self { body: Bytes::copy_from_slice(body.as_ref()), ..Self::default() }
    }

    pub fn with(mut self, property: &str, value: impl ToString) -> Self {
        self.properties.insert(property.to_owned(), value.to_string());
        self
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        self.properties.get(name).map(String::as_str)
    }

    pub fn text(&self) -> String {
        utf8(self.body.clone())
    }

    pub fn properties_text(&self) -> String {
        self.properties.iter().map(|(name, value)| format!("{name}\x01{value}\x02")).collect()
    }

    #[track_caller]
    pub(super) fn decode(all: &mut Bytes) -> Self {
        let size = all.get_i32();
        let mut bytes = all.split_to(size as usize - 4);
        assert_eq!(bytes.get_u32(), 0xDAA3_20A7, "a message's magic");
        let (checksum, queue, flag) = (bytes.get_u32(), bytes.get_i32(), bytes.get_i32());
        let (offset, physical_offset) = (bytes.get_i64(), bytes.get_i64());
        let system_flag = bytes.get_i32();
        let mut time_and_host = |v6_bit: i32| {
            let time = bytes.get_i64();
            let host = match system_flag & v6_bit {
                0 => IpAddr::V4(bytes.get_u32().into()),
                _ => IpAddr::V6(bytes.get_u128().into()),
            };
            (time, Some(SocketAddr::new(host, bytes.get_i32() as u16)))
        };
        let (born_time, born_host) = time_and_host(0x10);
        let (store_time, store_host) = time_and_host(0x20);
        let (reconsume_times, _prepared_offset) = (bytes.get_i32(), bytes.get_i64());
        let (body, topic) = (take_sized(&mut bytes, 4), utf8(take_sized(&mut bytes, 1)));
        let properties = utf8(take_sized(&mut bytes, 2));
        assert!(bytes.is_empty(), "bytes follow a message's properties");
        let mut crc = flate2::Crc::new();
        crc.update(&body);
        assert_eq!(checksum, crc.sum() & 0x7FFF_FFFF, "a message's checksum");
        let pairs = properties.split_terminator('\x02').map(|it| it.split_once('\x01').unwrap());
        Self {
            body,
            properties: pairs.map(|(name, value)| (name.into(), value.into())).collect(),
            flag,
            system_flag,
            reconsume_times,
            topic,
            queue,
            offset,
            physical_offset,
            born_time,
            born_host,
            store_time,
            store_host,
        }
    }
}
