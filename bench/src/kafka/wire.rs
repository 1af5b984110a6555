//! Request framing, and a response reader that neither copies nor allocates.

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::{Encodable, Request, StrBytes};

/// Length, API key, version and correlation id.
const HEAD_BYTES: usize = 12;

/// An encoded request. Clones share the body, and differ only in the correlation id in the head.
#[derive(Clone)]
pub struct Frame {
    pub head: [u8; HEAD_BYTES],
    pub body: Bytes,
}

impl Frame {
    /// Encodes into `buffer`, whose memory is reused once earlier frames from it are dropped.
    pub fn encode<R: Request>(request: &R, version: i16, buffer: &mut BytesMut) -> Result<Self> {
        buffer.reserve(request.compute_size(version)? + 64);
        buffer.put_i32(0);
        RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_client_id(Some(StrBytes::from_static_str("ringmq-bench")))
            .encode(buffer, R::header_version(version))?;
        request.encode(buffer, version)?;
        let length = i32::try_from(buffer.len() - 4).context("a request is larger than 2 GiB")?;
        buffer[..4].copy_from_slice(&length.to_be_bytes());
        let head = buffer.split_to(HEAD_BYTES)[..].try_into()?;
        Ok(Self { head, body: buffer.split().freeze() })
    }

    pub fn numbered(mut self, correlation_id: i32) -> Self {
        self.head[HEAD_BYTES - 4..].copy_from_slice(&correlation_id.to_be_bytes());
        self
    }
}

/// Fails on any error code, with its name.
pub fn check(code: i16) -> Result<()> {
    match ResponseError::try_from_code(code) {
        None => Ok(()),
        Some(error) => bail!("the broker answered {error} (error code {code})"),
    }
}

/// Reads fields in either of Kafka's encodings, classic or flexible.
pub struct Reader<'a> {
    rest: &'a [u8],
    flexible: bool,
}

impl<'a> Reader<'a> {
    /// Starts at the body of a response, which must answer `correlation_id`.
    pub fn open(response: &'a [u8], flexible: bool, correlation_id: i32) -> Result<Self> {
        let mut reader = Self { rest: response, flexible };
        let found = reader.i32()?;
        ensure!(found == correlation_id, "response {found} came where {correlation_id} was due");
        reader.skip_tags()?;
        Ok(reader)
    }

    pub fn flexible(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, flexible: true }
    }

    pub fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).ok_or_else(|| anyhow!("a response ends in mid-field"))
    }

    pub fn i16(&mut self) -> Result<i16> {
        Ok(i16::from_be_bytes(self.take(2)?.try_into()?))
    }

    pub fn i32(&mut self) -> Result<i32> {
        Ok(i32::from_be_bytes(self.take(4)?.try_into()?))
    }

    /// The length of an array or byte string. Null counts as empty.
    pub fn length(&mut self) -> Result<usize> {
        if self.flexible {
            Ok(self.varint()?.saturating_sub(1))
        } else {
            Ok(usize::try_from(self.i32()?).unwrap_or(0))
        }
    }

    pub fn skip_string(&mut self) -> Result<()> {
        let length =
            if self.flexible { self.length()? } else { usize::try_from(self.i16()?).unwrap_or(0) };
        self.take(length).map(drop)
    }

    pub fn skip_tags(&mut self) -> Result<()> {
        if self.flexible {
            for _ in 0..self.varint()? {
                self.varint()?;
                let length = self.varint()?;
                self.take(length)?;
            }
        }
        Ok(())
    }

    fn varint(&mut self) -> Result<usize> {
        let mut value = 0;
        for shift in (0..35).step_by(7) {
            let byte = self.take(1)?[0];
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        bail!("a response holds an overlong number")
    }
}

/// A response as a broker would send it, without its length.
#[cfg(test)]
pub fn encode_response<R>(response: &R, version: i16, correlation_id: i32) -> Vec<u8>
where
    R: Encodable + kafka_protocol::protocol::HeaderVersion,
{
    let mut bytes = Vec::new();
    kafka_protocol::messages::ResponseHeader::default()
        .with_correlation_id(correlation_id)
        .encode(&mut bytes, R::header_version(version))
        .unwrap();
    response.encode(&mut bytes, version).unwrap();
    bytes
}
