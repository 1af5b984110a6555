//! What surrounds every payload.

use super::Method;

pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\0\0\x09\x01";
pub const HEAD_BYTES: usize = 7;
pub const FRAME_END: u8 = 0xCE;
pub const FRAME_OVERHEAD_BYTES: usize = HEAD_BYTES + 1;
/// The range of the largest frame, with its overhead, that a client may ask for.
pub const MIN_FRAME_BYTES: usize = 4096;
pub const MAX_FRAME_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameHead {
    pub kind: FrameKind,
    pub channel: u16,
    /// Of the payload.
    pub length: usize,
}

impl FrameHead {
    /// The error is the unknown type.
    pub fn decode(&[kind, c0, c1, ref length @ ..]: &[u8; HEAD_BYTES]) -> Result<Self, u8> {
        let kind = match kind {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            unknown => return Err(unknown),
        };
        let length = u32::from_be_bytes(*length) as usize;
        Ok(Self { kind, channel: u16::from_be_bytes([c0, c1]), length })
    }

    pub fn encode(self) -> [u8; HEAD_BYTES] {
        let [c0, c1] = self.channel.to_be_bytes();
        let [l0, l1, l2, l3] = (self.length as u32).to_be_bytes();
        [self.kind as u8, c0, c1, l0, l1, l2, l3]
    }
}

/// Appends a frame around what `payload` appends.
pub fn put_frame(
    out: &mut Vec<u8>,
    kind: FrameKind,
    channel: u16,
    payload: impl FnOnce(&mut Vec<u8>),
) {
    let start = out.len();
    out.extend_from_slice(&[0; HEAD_BYTES]);
    payload(out);
    let head = FrameHead { kind, channel, length: out.len() - start - HEAD_BYTES };
    out[start..start + HEAD_BYTES].copy_from_slice(&head.encode());
    out.push(FRAME_END);
}

pub fn put_method(out: &mut Vec<u8>, channel: u16, method: Method<'_>) {
    put_frame(out, FrameKind::Method, channel, |out| method.encode(out));
}
