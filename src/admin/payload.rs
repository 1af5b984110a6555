//! Keys, values and headers in JSON.

use std::borrow::Cow;
use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const MARK: &str = "base64";

/// Any bytes: a string where they are UTF-8, and otherwise `{"base64": "..."}`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload(pub Bytes);

impl Payload {
    pub fn from_base64(text: &str) -> Result<Self, String> {
        let bytes = BASE64_STANDARD.decode(text);
        bytes.map(|bytes| Self(bytes.into())).map_err(|error| format!("invalid base64: {error}"))
    }

    pub fn to_base64(&self) -> String {
        BASE64_STANDARD.encode(&self.0)
    }
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Ok(text) = str::from_utf8(&self.0) {
            return serializer.serialize_str(text);
        }
        let mut map = serializer.serialize_map(Some(1))?;
        map.serialize_entry(MARK, &self.to_base64())?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(EitherForm)
    }
}

impl JsonSchema for Payload {
    fn schema_name() -> Cow<'static, str> {
        "Payload".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "Any bytes: a string where they are UTF-8, and otherwise in base64.",
            "oneOf": [{ "type": "string" }, {
                "type": "object",
                "properties": { MARK: { "type": "string", "contentEncoding": "base64" } },
                "required": [MARK],
                "additionalProperties": false,
            }],
        })
    }
}

struct EitherForm;

impl<'de> Visitor<'de> for EitherForm {
    type Value = Payload;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(r#"a string or {"base64": "..."}"#)
    }

    fn visit_str<E>(self, text: &str) -> Result<Payload, E> {
        Ok(Payload(Bytes::copy_from_slice(text.as_bytes())))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Payload, A::Error> {
        if map.next_key::<String>()?.as_deref() == Some(MARK) {
            let text: String = map.next_value()?;
            if map.next_key::<de::IgnoredAny>()?.is_none() {
                return Payload::from_base64(&text).map_err(de::Error::custom);
            }
        }
        Err(de::Error::invalid_type(de::Unexpected::Map, &self))
    }
}
