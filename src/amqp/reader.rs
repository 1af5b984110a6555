//! Cuts a connection's bytes into frames, where they were received.

use ringmq_io::Buffer;
use ringmq_io::sync::Permit;

use super::Amqp;
use super::exception::{Code, Outcome};
use super::wire::{
    FRAME_END, FRAME_OVERHEAD_BYTES, FrameHead, FrameKind, HEAD_BYTES, MIN_FRAME_BYTES,
};
use crate::net::Connection;

/// Each connection's own buffer, and so the largest frame before a login.
const OWN_BYTES: usize = MIN_FRAME_BYTES + FRAME_OVERHEAD_BYTES;
/// Borrowed while a client sends faster than that takes it in.
const WIDE_BYTES: usize = 128 << 10;

/// A frame, or part of a body's.
pub struct Piece<'a> {
    pub kind: FrameKind,
    pub channel: u16,
    pub bytes: &'a [u8],
}

pub struct Reader {
    /// `None` once the stream has ended.
    buffer: Option<Buffer>,
    /// The connection's own, and the permit for the one that has taken its place.
    borrowed: Option<(Buffer, Permit)>,
    start: usize,
    end: usize,
    pub max_payload_bytes: usize,
    /// What is left of a body's frame that is given in pieces.
    rest: Option<FrameHead>,
    /// The size of a frame that has to be whole, and is too large for the connection's own buffer.
    needed: Option<usize>,
}

impl Reader {
    pub fn new() -> Self {
        Self {
            buffer: Some(Buffer::on_heap(OWN_BYTES)),
            borrowed: None,
            start: 0,
            end: 0,
            max_payload_bytes: OWN_BYTES - FRAME_OVERHEAD_BYTES,
            rest: None,
            needed: None,
        }
    }

    fn unread(&self) -> &[u8] {
        self.buffer.as_ref().map_or(&[], |buffer| &buffer[self.start..self.end])
    }

    /// Bytes that are in no frame.
    pub fn take_bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        let bytes = *self.unread().first_chunk()?;
        self.start += N;
        Some(bytes)
    }

    pub fn discard(&mut self) {
        (self.start, self.rest, self.needed) = (self.end, None, None);
    }

    /// `None` when more has to be received.
    pub fn next_piece(&mut self) -> Outcome<Option<Piece<'_>>> {
        let (head, skipped) = match (self.rest, self.unread().first_chunk()) {
            (Some(rest), _) => (rest, 0),
            (None, Some(head)) => (self.check(head)?, HEAD_BYTES),
            (None, None) => return Ok(None),
        };
        let (received, from) = (&self.unread()[skipped..], self.start + skipped);
        let is_large = self.rest.is_some() || head.length + FRAME_OVERHEAD_BYTES > OWN_BYTES;
        let length = match received.get(head.length) {
            Some(&FRAME_END) => {
                (self.start, self.rest, self.needed) = (from + head.length + 1, None, None);
                head.length
            }
            Some(end) => {
                let cause = format!("a frame ends with {end:#04x}, not with {FRAME_END:#04x}");
                return Err(Code::FrameError.because(cause));
            }
            // The last byte waits for the frame's end, without which the message must not be whole.
            None if is_large && head.kind == FrameKind::Body && received.len() > 1 => {
                let length = received.len() - 1;
                self.start = from + length;
                self.rest = Some(FrameHead { length: head.length - length, ..head });
                length
            }
            None => {
                let is_needed = is_large && head.kind != FrameKind::Body;
                self.needed = is_needed.then_some(head.length + FRAME_OVERHEAD_BYTES);
                return Ok(None);
            }
        };
        let bytes = self.buffer.as_ref().map_or(&[][..], |buffer| &buffer[from..from + length]);
        Ok(Some(Piece { kind: head.kind, channel: head.channel, bytes }))
    }

    fn check(&self, head: &[u8; HEAD_BYTES]) -> Outcome<FrameHead> {
        let cause = match FrameHead::decode(head) {
            Ok(head) if head.length <= self.max_payload_bytes => return Ok(head),
            Ok(FrameHead { length, .. }) => {
                format!(
                    "a frame of {length} bytes is too large: the limit is {}",
                    self.max_payload_bytes
                )
            }
            Err(kind) => format!("a frame has the unknown type {kind}"),
        };
        Err(Code::FrameError.because(cause))
    }

    /// The size of a frame that has filled the buffer and needs a [larger one](Self::borrow).
    pub fn lacks_room_for(&self) -> Option<usize> {
        let length = self.buffer.as_ref()?.len();
        self.needed.filter(|_| self.end - self.start == length)
    }

    pub fn borrow(&mut self, front: &Amqp, permit: Permit) {
        let old = self.replace_buffer(front.broker.io().pool().allocate(permit.amount()));
        let own = self.borrowed.take().map(|(own, _)| own).or(old);
        self.borrowed = own.map(|own| (own, permit));
    }

    fn replace_buffer(&mut self, mut new: Buffer) -> Option<Buffer> {
        let length = self.unread().len();
        new[..length].copy_from_slice(self.unread());
        (self.start, self.end) = (0, length);
        self.buffer.replace(new)
    }

    /// Takes a wide buffer if much more is on its way, and gives it back once nothing may be.
    pub fn fit(&mut self, front: &Amqp, is_in_message: bool) {
        let is_expecting = is_in_message || self.start < self.end;
        if self.borrowed.is_none() {
            let is_busy = is_expecting && self.end == OWN_BYTES;
            if let Some(permit) = is_busy.then(|| front.spare_memory(WIDE_BYTES)).flatten() {
                self.borrow(front, permit);
            }
        } else if self.end - self.start < OWN_BYTES
            && (!is_expecting || self.borrowed_bytes() != WIDE_BYTES)
            && let Some((own, _)) = self.borrowed.take()
        {
            self.replace_buffer(own);
        }
    }

    pub fn borrowed_bytes(&self) -> usize {
        self.borrowed.as_ref().map_or(0, |(_, permit)| permit.amount())
    }

    /// `None` at the end of the stream.
    pub async fn receive(&mut self, connection: &Connection) -> Option<()> {
        let mut buffer = self.buffer.take()?;
        buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        let (received, buffer) = connection.receive(buffer, self.end).await?;
        (self.end, self.buffer) = (self.end + received, Some(buffer));
        Some(())
    }
}
