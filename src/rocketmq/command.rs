//! A request or response, and its two encodings.
//!
//! After a frame's length come one byte for the encoding, three for the header's length, the header
//! and the body.

use std::borrow::Cow;
use std::fmt::{self, Display, Write};
use std::str::FromStr;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::de::{DeserializeSeed, Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize};

use super::codes::{Refusal, Status};
use super::json;

/// RocketMQ 5.3.3, in `MQVersion`'s numbering.
pub const VERSION: i32 = 479;

const RESPONSE: i32 = 1;
const ONE_WAY: i32 = 2;
const JAVA: u8 = 0;
pub const MAX_FIELDS: usize = 64;
/// Enough for most sends.
const USUAL_FIELDS: usize = 16;
const USUAL_FIELDS_BYTES: usize = 320;
pub const MAX_HEADER_BYTES: usize = 128 << 10;
/// `LanguageCode`'s names, by number.
const LANGUAGES: [&str; 14] = [
    "JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO", "PHP",
    "OMS", "RUST", "NODE_JS",
];
const OTHER_LANGUAGE: &str = LANGUAGES[7];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    #[default]
    Json,
    Binary,
}

/// Why a frame is not a command. It cannot be answered, as its `opaque` is unknown.
#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    #[error("header encoding {0} is unknown")]
    Encoding(u8),
    #[error(
        "the header's lengths do not fit its frame, or it has more than {MAX_HEADER_BYTES} bytes or {MAX_FIELDS} fields"
    )]
    Lengths,
    #[error("the header is not UTF-8")]
    Text,
    #[error("the header is not the JSON of a command: {0:?}")]
    Json(String),
}

/// A command's `extFields`: names and values end to end, which costs two allocations for all.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Fields {
    text: String,
    /// Where each name, and its value, ends.
    ends: Vec<(usize, usize)>,
}

impl Fields {
    pub fn push(&mut self, name: &str, value: impl Display) {
        self.push_with(name, |text| write!(text, "{value}").expect("a string takes any text"));
    }

    /// The same, without the cost of formatting.
    pub fn push_text(&mut self, name: &str, value: &str) {
        self.push_with(name, |text| text.push_str(value));
    }

    fn push_with(&mut self, name: &str, write: impl FnOnce(&mut String)) {
        if self.ends.is_empty() {
            self.text.reserve(USUAL_FIELDS_BYTES);
            self.ends.reserve(USUAL_FIELDS);
        }
        self.text.push_str(name);
        let name_end = self.text.len();
        write(&mut self.text);
        self.ends.push((name_end, self.text.len()));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let starts = std::iter::once(0).chain(self.ends.iter().map(|(_, end)| *end));
        starts
            .zip(&self.ends)
            .map(|(start, &(middle, end))| (&self.text[start..middle], &self.text[middle..end]))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    pub fn text(&self, name: &str) -> Result<&str, Refusal> {
        required(name, self.get(name))
    }

    pub fn optional<T: FromStr>(&self, name: &str) -> Result<Option<T>, Refusal> {
        self.get(name).map(|_| self.value(name)).transpose()
    }

    pub fn value<T: FromStr>(&self, name: &str) -> Result<T, Refusal> {
        parse_field(name, self.text(name)?)
    }
}

pub fn required<'a>(name: &str, text: Option<&'a str>) -> Result<&'a str, Refusal> {
    text.ok_or_else(|| Refusal::new(Status::SYSTEM_ERROR, format!("the field {name} is missing")))
}

pub fn parse_field<T: FromStr>(name: &str, text: &str) -> Result<T, Refusal> {
    text.parse().map_err(|_| {
        Refusal::new(Status::SYSTEM_ERROR, format!("the field {name} cannot be {text:?}"))
    })
}

impl fmt::Debug for Fields {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}

impl Serialize for Fields {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

/// Borrowed unless it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Reads the value of a field into its place. Some clients send numbers and truth values bare.
struct Slot<'a>(&'a mut Fields, &'a str);

impl<'de> DeserializeSeed<'de> for Slot<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl Visitor<'_> for Slot<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_str<E>(self, value: &str) -> Result<(), E> {
        self.0.push_text(self.1, value);
        Ok(())
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.0.push(self.1, value);
        Ok(())
    }

    fn visit_i64<E>(self, value: i64) -> Result<(), E> {
        self.0.push(self.1, value);
        Ok(())
    }

    fn visit_u64<E>(self, value: u64) -> Result<(), E> {
        self.0.push(self.1, value);
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Collector;
        impl<'de> Visitor<'de> for Collector {
            type Value = Fields;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a map of strings")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Fields, A::Error> {
                let mut fields = Fields::default();
                while let Some(Text(name)) = map.next_key()? {
                    if fields.ends.len() == MAX_FIELDS {
                        return Err(serde::de::Error::custom("too many fields"));
                    }
                    map.next_value_seed(Slot(&mut fields, &name))?;
                }
                Ok(fields)
            }
        }
        deserializer.deserialize_map(Collector)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct JsonHeader<'a> {
    code: i32,
    #[serde(default, borrow)]
    language: Cow<'a, str>,
    #[serde(default)]
    version: i32,
    #[serde(default)]
    opaque: i32,
    #[serde(default)]
    flag: i32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    remark: Option<Cow<'a, str>>,
    #[serde(default)]
    ext_fields: Option<Cow<'a, Fields>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    /// A request's code, or a response's status.
    pub code: i32,
    pub language: &'static str,
    pub version: i32,
    /// What a response repeats of its request.
    pub opaque: i32,
    flag: i32,
    pub remark: Option<String>,
    pub fields: Fields,
    pub body: Bytes,
    pub encoding: Encoding,
}

impl Command {
    pub fn request(code: i32) -> Self {
        let (remark, fields, body, encoding) = Default::default();
        Self {
            code,
            language: LANGUAGES[0],
            version: VERSION,
            opaque: 0,
            flag: 0,
            remark,
            fields,
            body,
            encoding,
        }
    }

    pub fn one_way(code: i32) -> Self {
        Self { flag: ONE_WAY, ..Self::request(code) }
    }

    pub fn response(status: Status) -> Self {
        Self { flag: RESPONSE, ..Self::request(status.0) }
    }

    pub fn success() -> Self {
        Self::response(Status::SUCCESS)
    }

    /// A success, with a body in [RocketMQ's JSON](json).
    pub fn json(body: &serde_json::Value) -> Self {
        Self::success().with_body(json::encode(body))
    }

    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        self.fields.push(name, value);
        self
    }

    pub fn with_body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn is_response(&self) -> bool {
        self.flag & RESPONSE != 0
    }

    pub fn is_one_way(&self) -> bool {
        self.flag & ONE_WAY != 0
    }

    /// `frame` is without its length.
    pub fn decode(frame: &Bytes) -> Result<Self, Malformed> {
        let (&[encoding, a, b, c], rest) = frame.split_first_chunk().ok_or(Malformed::Lengths)?;
        let length = u32::from_be_bytes([0, a, b, c]) as usize;
        let (header, body) = rest
            .split_at_checked(length)
            .filter(|_| length <= MAX_HEADER_BYTES)
            .ok_or(Malformed::Lengths)?;
        let command = match encoding {
            0 => Self::decode_json(header)?,
            1 => Self::decode_binary(header)?,
            other => return Err(Malformed::Encoding(other)),
        };
        Ok(command.with_body(frame.slice_ref(body)))
    }

    fn decode_json(header: &[u8]) -> Result<Self, Malformed> {
        let header = str::from_utf8(header).or(Err(Malformed::Text))?;
        let JsonHeader { code, language, version, opaque, flag, remark, ext_fields } =
            serde_json::from_str(header).map_err(|error| Malformed::Json(error.to_string()))?;
        let language =
            LANGUAGES.into_iter().find(|known| *known == language).unwrap_or(OTHER_LANGUAGE);
        let (remark, fields) =
            (remark.map(Cow::into_owned), ext_fields.unwrap_or_default().into_owned());
        Ok(Self { language, version, opaque, flag, remark, fields, ..Self::request(code) })
    }

    fn decode_binary(mut header: &[u8]) -> Result<Self, Malformed> {
        fn take<'a>(bytes: &mut &'a [u8], prefix: usize) -> Result<&'a [u8], Malformed> {
            let length = bytes.try_get_uint(prefix).or(Err(Malformed::Lengths))?;
            bytes.split_off(..length as usize).ok_or(Malformed::Lengths)
        }
        let text = |bytes| str::from_utf8(bytes).or(Err(Malformed::Text));
        let mut fixed = header.split_off(..13).ok_or(Malformed::Lengths)?;
        let mut command = Self::request(fixed.get_i16().into());
        command.language = LANGUAGES.get(usize::from(fixed.get_u8())).unwrap_or(&OTHER_LANGUAGE);
        (command.version, command.opaque, command.flag) =
            (fixed.get_i16().into(), fixed.get_i32(), fixed.get_i32());
        command.remark =
            Some(text(take(&mut header, 4)?)?).filter(|it| !it.is_empty()).map(str::to_owned);
        let mut fields = take(&mut header, 4)?;
        while !fields.is_empty() {
            if command.fields.ends.len() == MAX_FIELDS {
                return Err(Malformed::Lengths);
            }
            command.fields.push_text(text(take(&mut fields, 2)?)?, text(take(&mut fields, 4)?)?);
        }
        Ok(Self { encoding: Encoding::Binary, ..command })
    }

    /// As it travels between shards and nodes: its frame, without the length.
    pub fn pack(&self) -> Bytes {
        let mut frame = BytesMut::new();
        self.encode_head(&mut frame);
        frame.extend_from_slice(&self.body);
        frame.freeze().slice(4..)
    }

    /// Appends all of the frame but the body.
    pub fn encode_head(&self, out: &mut BytesMut) {
        let start = out.len();
        out.put_u64(0);
        match self.encoding {
            Encoding::Json => {
                let Self { code, version, opaque, flag, .. } = *self;
                let (language, remark) =
                    (self.language.into(), self.remark.as_deref().map(Cow::from));
                let ext_fields = Some(Cow::Borrowed(&self.fields));
                let header =
                    JsonHeader { code, language, version, opaque, flag, remark, ext_fields };
                serde_json::to_writer(out.writer(), &header).expect("a header is plain JSON");
            }
            Encoding::Binary => self.encode_binary(out),
        }
        let header = (out.len() - start - 8) as u32;
        out[start..start + 4].copy_from_slice(&(4 + header + self.body.len() as u32).to_be_bytes());
        out[start + 4..start + 8]
            .copy_from_slice(&(header | (self.encoding as u32) << 24).to_be_bytes());
    }

    fn encode_binary(&self, out: &mut BytesMut) {
        let put = |out: &mut BytesMut, text: &str, prefix| {
            out.put_uint(text.len() as u64, prefix);
            out.put_slice(text.as_bytes());
        };
        out.put_i16(self.code as i16);
        out.put_u8(
            LANGUAGES.iter().position(|it| *it == self.language).map_or(JAVA, |it| it as u8),
        );
        out.put_i16(self.version as i16);
        out.put_i32(self.opaque);
        out.put_i32(self.flag);
        put(out, self.remark.as_deref().unwrap_or_default(), 4);
        out.put_u32((self.fields.text.len() + 6 * self.fields.ends.len()) as u32);
        for (name, value) in self.fields.iter() {
            put(out, name, 2);
            put(out, value, 4);
        }
    }
}

impl From<Refusal> for Command {
    fn from(Refusal { status, remark }: Refusal) -> Self {
        Self { remark: Some(remark), ..Self::response(status) }
    }
}
