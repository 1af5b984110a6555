//! A request that has passed the guard and been admitted, and the envelope of its response.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{ApiKey, RequestHeader};
use kafka_protocol::protocol::{Decodable, Encodable};
use ringmq_io::sync::Permit;

use super::errors::Hangup;
use super::newer;
use super::rules::{Guarded, Sealed, Unscreened};

use super::shape::{self, MAX_BYTES_PER_ELEMENT, ShapeError};
use crate::broker::{Frame, Memory};

/// What a request costs beyond its frame and its elements: its future and its response.
const REQUEST_OVERHEAD_BYTES: usize = 1024;

/// What a response must repeat or follow of its request.
#[derive(Clone, Copy)]
pub struct Envelope {
    pub api: ApiKey,
    pub version: i16,
    correlation_id: i32,
}

impl Envelope {
    pub fn with_version(self, version: i16) -> Self {
        Self { version, ..self }
    }

    /// Writes the response's header after room for its length, which [`set_length`] fills.
    pub fn begin(self, out: &mut BytesMut) {
        out.put_i32(0);
        out.put_i32(self.correlation_id);
        if self.api.response_header_version(self.version) >= 1 {
            out.put_u8(0);
        }
    }

    /// Appends a whole response to `out`.
    pub fn encode(self, body: &impl Encodable, out: &mut BytesMut) -> Result<(), Hangup> {
        let start = out.len();
        self.begin(out);
        if let Err(error) = body.encode(out, self.version) {
            out.truncate(start);
            return Err(Hangup::Unencodable(error.to_string()));
        }
        let length = out.len() - start;
        set_length(&mut out[start..], length);
        Ok(())
    }
}

/// Fills in the prefix of a response that has `length` bytes with it.
pub fn set_length(response: &mut [u8], length: usize) {
    response[..4].copy_from_slice(&(length as u32 - 4).to_be_bytes());
}

/// The memory that a request holds until it is answered.
pub struct Admission {
    _frame: Option<Permit>,
    _decoded: Permit,
}

pub struct Request {
    pub envelope: Envelope,
    /// `None` for an ApiVersions request that is too new to be read.
    frame: Option<Bytes>,
    pub admission: Admission,
}

impl Request {
    /// The API, its version and the correlation id.
    pub const MIN_BYTES: usize = 8;

    pub fn api_of(frame: &Frame) -> Result<ApiKey, Hangup> {
        let key = (&frame.bytes[..]).get_i16();
        ApiKey::try_from(key).map_err(|()| Hangup::UnknownApi(key))
    }

    /// Checks the frame's shape, and waits for the memory to decode it.
    pub async fn admit(api: ApiKey, frame: Frame, memory: &Memory) -> Result<Self, Hangup> {
        let Frame { bytes, permit } = frame;
        let mut start = &bytes[size_of::<i16>()..];
        let (version, correlation_id) = (start.get_i16(), start.get_i32());
        // Enough to name every partition. Only one such request is admitted at a time.
        let max_elements = 2 * memory.limits.requests / MAX_BYTES_PER_ELEMENT;
        let elements = match shape::check(api, version, &bytes, max_elements) {
            Err(ShapeError::UnsupportedVersion(ApiKey::ApiVersions, _)) => None,
            checked => Some(checked?),
        };
        let unaccounted = if permit.is_some() { 0 } else { bytes.len() };
        let cost =
            REQUEST_OVERHEAD_BYTES + unaccounted + elements.unwrap_or(0) * MAX_BYTES_PER_ELEMENT;
        Ok(Self {
            envelope: Envelope { api, version, correlation_id },
            frame: elements.map(|_| bytes),
            admission: Admission { _frame: permit, _decoded: memory.requests.acquire(cost).await },
        })
    }

    pub fn is_readable(&self) -> bool {
        self.frame.is_some()
    }

    /// Decodes the body, once. Its strings and records share the frame.
    pub fn decode<T: Unscreened>(&mut self) -> Result<T, Hangup> {
        self.decode_with_header().map(|(_, body)| body)
    }

    /// The same for a request whose rule comes before its handler.
    pub fn decode_sealed<T: Guarded>(&mut self) -> Result<Sealed<T>, Hangup> {
        let (header, body) = self.decode_with_header()?;
        Ok(Sealed::new(header, body))
    }

    fn decode_with_header<T: Decodable>(&mut self) -> Result<(RequestHeader, T), Hangup> {
        let Envelope { api, version, .. } = self.envelope;
        let mut frame = self.frame.take().ok_or(ShapeError::UnsupportedVersion(api, version))?;
        RequestHeader::decode(&mut frame, api.request_header_version(version))
            .and_then(|header| {
                let (mut body, version) = newer::as_known(api, version, frame);
                Ok((header, T::decode(&mut body, version)?))
            })
            .map_err(|error| Hangup::Undecodable(error.to_string()))
    }
}
