//! The JSON of RocketMQ's bodies. Its library, fastjson, writes a map's keys as whatever they are:
//! `{0:"host:10911"}`, or `{{"queueId":0,"topic":"t"}:5}`.

use std::io::Write;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::codes::{Refusal, Status};

/// Begins a key that is written without quotes. Unicode reserves it for such uses.
const BARE: char = '\u{fdd0}';

/// A map's key that [`encode`] writes as the number or object that it is.
pub fn bare_key(key: impl Serialize) -> String {
    format!("{BARE}{}", serde_json::to_value(key).unwrap_or_default())
}

/// Without whitespace, as the Go client splits some maps by hand.
pub fn encode(value: &Value) -> Bytes {
    let mut out = Vec::new();
    write(value, &mut out).expect("a vector takes any bytes");
    out.into()
}

fn write(value: &Value, out: &mut Vec<u8>) -> std::io::Result<()> {
    match value {
        Value::Array(items) => {
            out.push(b'[');
            for (at, item) in items.iter().enumerate() {
                out.extend((at > 0).then_some(b','));
                write(item, out)?;
            }
            out.write_all(b"]")
        }
        Value::Object(entries) => {
            out.push(b'{');
            for (at, (key, item)) in entries.iter().enumerate() {
                out.extend((at > 0).then_some(b','));
                // A client's text can begin with the mark too, and must stay one key.
                match key.strip_prefix(BARE).and_then(|it| it.parse::<Value>().ok()) {
                    Some(bare) => serde_json::to_writer(&mut *out, &bare)?,
                    None => serde_json::to_writer(&mut *out, key)?,
                }
                out.push(b':');
                write(item, out)?;
            }
            out.write_all(b"}")
        }
        plain => Ok(serde_json::to_writer(out, plain)?),
    }
}

/// A bare key arrives as its text: it can be read into an integer, or decoded in turn.
pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(&quote_keys(body)).map_err(|error| {
        Refusal::new(Status::SYSTEM_ERROR, format!("the body is not the expected JSON: {error}"))
    })
}

/// What is malformed stays so, for the parser to report.
fn quote_keys(mut rest: &[u8]) -> Vec<u8> {
    let (mut out, mut open, mut expects_key) = (Vec::with_capacity(rest.len()), Vec::new(), false);
    while let Some(&byte) = rest.first() {
        let is_bare = expects_key && matches!(byte, b'{' | b'-' | b'0'..=b'9');
        let (token, after) = rest.split_at(match byte {
            _ if is_bare => key_length(rest),
            b'"' => string_length(rest),
            _ => 1,
        });
        match byte {
            _ if is_bare => {
                let key = String::from_utf8_lossy(token.trim_ascii_end());
                out.extend(Value::from(key).to_string().bytes());
            }
            b'{' | b'[' => open.push(byte),
            b'}' | b']' => drop(open.pop()),
            _ => {}
        }
        if !is_bare {
            out.extend_from_slice(token);
        }
        if !byte.is_ascii_whitespace() {
            expects_key = !is_bare && matches!(byte, b'{' | b',') && open.last() == Some(&b'{');
        }
        rest = after;
    }
    out
}

/// With its quotes.
fn string_length(text: &[u8]) -> usize {
    let mut at = 1;
    while at < text.len() && text[at] != b'"' {
        at += if text[at] == b'\\' { 2 } else { 1 };
    }
    text.len().min(at + 1)
}

/// Up to its colon.
fn key_length(text: &[u8]) -> usize {
    let (mut at, mut depth) = (0, 0usize);
    while at < text.len() && (text[at] != b':' || depth > 0) {
        match text[at] {
            b'"' => at += string_length(&text[at..]) - 1,
            b'{' => depth += 1,
            b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        at += 1;
    }
    at
}
