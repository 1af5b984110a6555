//! Commands with JSON headers, and a blocking connection for those around a measurement.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::BufMut;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::socket::{self, Stream};

/// The ordinal of RocketMQ 5.3.3.
const VERSION: i32 = 479;
const PATIENCE: Duration = Duration::from_secs(60);

/// A whole frame. Its header ends with the request's number and a brace.
pub fn encode(code: i32, opaque: i32, fields: &Value, body: &[u8]) -> Vec<u8> {
    let header = format!(
        r#"{{"code":{code},"extFields":{fields},"flag":0,"language":"JAVA","serializeTypeCurrentRPC":"JSON","version":{VERSION},"opaque":{opaque}}}"#
    );
    let mut frame = Vec::with_capacity(8 + header.len() + body.len());
    frame.put_u32((4 + header.len() + body.len()) as u32);
    frame.put_u32(header.len() as u32);
    frame.put_slice(header.as_bytes());
    frame.put_slice(body);
    frame
}

/// `F` is what is read of its fields.
#[derive(Deserialize)]
pub struct Header<'a, F> {
    pub code: i32,
    pub opaque: i32,
    #[serde(borrow)]
    remark: Option<Cow<'a, str>>,
    #[serde(rename = "extFields")]
    pub fields: Option<F>,
}

impl<'a, F: Deserialize<'a>> Header<'a, F> {
    /// The header and the body of a frame without its length.
    pub fn split(frame: &'a [u8]) -> Result<(Self, &'a [u8])> {
        // The first byte, which is the header's type, is 0 for JSON.
        let parts = frame
            .split_first_chunk()
            .and_then(|(length, rest)| rest.split_at_checked(u32::from_be_bytes(*length) as usize));
        let (header, body) = parts.context("a response has no RocketMQ header in JSON")?;
        Ok((serde_json::from_slice(header).context("a response has a bad header")?, body))
    }

    pub fn check(&self) -> Result<()> {
        let (code, remark) = (self.code, self.remark.as_deref().unwrap_or_default());
        ensure!(code == 0, "the broker answered code {code}: {remark}");
        Ok(())
    }
}

pub struct Response {
    pub fields: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

pub struct Client(Stream);

impl Client {
    pub fn connect(address: &str) -> Result<Self> {
        let stream = Stream::connect(address)?;
        stream.socket().set_read_timeout(Some(PATIENCE))?;
        stream.socket().set_write_timeout(Some(PATIENCE))?;
        Ok(Self(stream))
    }

    pub fn call(&mut self, code: i32, fields: &[(&str, &str)]) -> Result<Response> {
        self.call_unless(None, code, fields)?.context("the broker gave no answer")
    }

    /// `None` if the response has the code `refusal`.
    pub fn call_unless(
        &mut self,
        refusal: Option<i32>,
        code: i32,
        fields: &[(&str, &str)],
    ) -> Result<Option<Response>> {
        let fields = json!(fields.iter().copied().collect::<BTreeMap<_, _>>());
        self.0.write_all(&encode(code, 0, &fields, &[]))?;
        let mut prefix = [0; 4];
        self.0.read_exact(&mut prefix).context("no RocketMQ response came")?;
        let mut frame = vec![0; socket::response_length(prefix)?];
        self.0.read_exact(&mut frame)?;
        let (header, body) = Header::split(&frame)?;
        if Some(header.code) == refusal {
            return Ok(None);
        }
        header.check()?;
        Ok(Some(Response { fields: header.fields.unwrap_or_default(), body: body.to_vec() }))
    }
}
