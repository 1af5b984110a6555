//! Cuts a connection's bytes into requests that each have their length before them.

use std::ops::RangeInclusive;

use bytes::Bytes;
use ringmq_io::Buffer;
use ringmq_io::sync::Permit;

use super::Broker;
use crate::net::Connection;
use crate::net::tls::HANDSHAKE_RECORD;

/// Each connection's own buffer. Only a request that has filled it is given memory of its
/// declared length, so announcing a large request holds nothing.
const BUFFER_BYTES: usize = 8 << 10;
const PREFIX_BYTES: usize = 4;
/// No protocol has a shorter request.
const MIN_FRAME_BYTES: usize = 8;

#[derive(Debug, thiserror::Error)]
#[error(
    "{}a request of {length} bytes is not within 8 and {limit} (socket.request.max.bytes, or less if \
     --memory is small or the protocol demands it, and before a login)",
    if is_tls(*.length) { "it seems to speak TLS, which is off on this port: " } else { "" }
)]
pub struct FrameLength {
    length: i32,
    limit: usize,
}

fn is_tls(length: i32) -> bool {
    matches!(length.to_be_bytes(), [HANDSHAKE_RECORD, 3, ..])
}

/// A request without its length.
pub struct Frame {
    pub bytes: Bytes,
    /// For a frame that was larger than the connection's buffer.
    pub permit: Option<Permit>,
}

pub struct Frames<'a> {
    broker: &'a Broker,
    connection: &'a Connection,
    max_bytes: usize,
    /// For a client that has not logged in.
    narrowed: Option<RangeInclusive<usize>>,
    /// `None` once the stream has ended.
    buffer: Option<Buffer>,
    start: usize,
    end: usize,
}

impl<'a> Frames<'a> {
    pub fn new(broker: &'a Broker, connection: &'a Connection, max_bytes: usize) -> Self {
        let max_bytes = broker.memory().limits.max_request_bytes(broker.settings()).min(max_bytes);
        let buffer = Some(Buffer::on_heap(BUFFER_BYTES));
        Self { broker, connection, max_bytes, narrowed: None, buffer, start: 0, end: 0 }
    }

    /// Takes only frames of these lengths from now on, or with `None` any request again.
    pub fn narrow(&mut self, lengths: Option<RangeInclusive<usize>>) {
        self.narrowed = lengths;
    }

    /// The length of the next request, once it is known that it needs memory of its own. `None`
    /// also if [`Self::next`] has an error to give.
    pub async fn large_length(&mut self) -> Option<usize> {
        loop {
            let received = &self.buffer.as_ref()?[self.start..self.end];
            if let Some((prefix, body)) = received.split_first_chunk() {
                let length = self.check_length(i32::from_be_bytes(*prefix)).ok();
                let length = length.filter(|length| *length > body.len())?;
                if received.len() == BUFFER_BYTES {
                    return Some(length);
                }
            }
            self.buffer = self.fill().await;
        }
    }

    /// The next request, or `None` at the end of the stream.
    pub async fn next(&mut self) -> Result<Option<Frame>, FrameLength> {
        if let Some(pause) = self.connection.usage.pause.take() {
            Box::pin(self.broker.sit_out_pause(self.connection, pause)).await;
        }
        while let Some(buffer) = &self.buffer {
            if let Some((prefix, body)) = buffer[self.start..self.end].split_first_chunk() {
                let length = self.check_length(i32::from_be_bytes(*prefix))?;
                if let Some(whole) = body.get(..length) {
                    self.connection.pause_receiving();
                    self.start += PREFIX_BYTES + length;
                    return Ok(Some(Frame {
                        bytes: self.broker.io().pool().copy(whole),
                        permit: None,
                    }));
                }
                if self.end - self.start == BUFFER_BYTES {
                    return Ok(self.large_frame(length).await);
                }
            }
            self.buffer = self.fill().await;
        }
        Ok(None)
    }

    fn check_length(&self, length: i32) -> Result<usize, FrameLength> {
        let allowed = self.narrowed.clone().unwrap_or(MIN_FRAME_BYTES..=self.max_bytes);
        let checked = usize::try_from(length).ok().filter(|length| allowed.contains(length));
        checked.ok_or(FrameLength { length, limit: *allowed.end() })
    }

    async fn fill(&mut self) -> Option<Buffer> {
        let mut buffer = self.buffer.take()?;
        buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        let (received, buffer) = self.connection.receive(buffer, self.end).await?;
        self.end += received;
        Some(buffer)
    }

    async fn large_frame(&mut self, length: usize) -> Option<Frame> {
        self.connection.pause_receiving();
        let permit = self.broker.memory().large_requests.acquire(length).await;
        self.connection.set_held_memory(length);
        let mut frame = self.broker.io().pool().allocate(length);
        let mut filled = BUFFER_BYTES - PREFIX_BYTES;
        frame[..filled].copy_from_slice(&self.buffer.as_ref()?[PREFIX_BYTES..]);
        (self.start, self.end) = (0, 0);
        while filled < length {
            let received;
            (received, frame) = self.connection.receive(frame, filled).await?;
            filled += received;
        }
        self.connection.set_held_memory(0);
        self.connection.pause_receiving();
        Some(Frame { bytes: frame.freeze(), permit: Some(permit) })
    }
}
