//! The frame between a method and its body.

use super::Table;
use super::field::{Decoder, Encoder, Field, Malformed};

const BASIC: u16 = 60;

/// Each row has its flag's bit.
macro_rules! properties {
    ($($bit:literal $name:ident: $type:ty,)+) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Properties<'a> {
            $(pub $name: Option<$type>,)+
        }

        impl<'a> Properties<'a> {
            pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
                let mut from = Decoder::new(bytes);
                let flags = from.take::<u16>()?;
                if flags & !($(1 << $bit)|+) != 0 {
                    return Err(Malformed::UnknownProperty);
                }
                $(let $name = if flags & 1 << $bit == 0 { None } else { Some(from.take()?) };)+
                from.finish().map(|()| Self { $($name),+ })
            }

            pub fn encode(&self, out: &mut Vec<u8>) {
                let to = &mut Encoder::new(out);
                ($(u16::from(self.$name.is_some()) << $bit)|+).put(to);
                $(if let Some(value) = self.$name {
                    value.put(to);
                })+
            }
        }
    };
}

properties! {
    15 content_type: &'a [u8],
    14 content_encoding: &'a [u8],
    13 headers: Table<'a>,
    12 delivery_mode: u8,
    11 priority: u8,
    10 correlation_id: &'a [u8],
    9 reply_to: &'a [u8],
    8 expiration: &'a [u8],
    7 message_id: &'a [u8],
    6 timestamp: u64,
    5 kind: &'a [u8],
    4 user_id: &'a [u8],
    3 app_id: &'a [u8],
    2 cluster_id: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    pub body_bytes: u64,
    /// For [`Properties::decode`].
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    pub fn decode(payload: &'a [u8]) -> Result<Self, Malformed> {
        let mut from = Decoder::new(payload);
        let (class, _weight, body_bytes) = (from.take()?, from.take::<u16>()?, from.take()?);
        match class {
            BASIC => Ok(Self { body_bytes, properties: from.rest }),
            _ => Err(Malformed::NotBasic(class)),
        }
    }

    pub fn encode(body_bytes: usize, properties: &Properties<'_>, out: &mut Vec<u8>) {
        let to = &mut Encoder::new(out);
        BASIC.put(to);
        0u16.put(to);
        (body_bytes as u64).put(to);
        properties.encode(out);
    }
}
