//! Snappy: one raw block, or snappy-java's ("xerial") series of blocks, each after its length.

use bytes::{Buf, Bytes};

use super::{Buffer, CHUNK_BYTES, MAX_WINDOW_BYTES, Step};
use crate::codec::XERIAL_HEADER;
use crate::{BatchError, Codec, varint};

const XERIAL_MAGIC_BYTES: usize = 8;
/// The densest element is three bytes that copy 64.
const MAX_EXPANSION: usize = 22;
/// The largest block that is inflated in one step, which covers clients' default batch sizes.
const MAX_STEP_BYTES: usize = 1 << 20;

const MALFORMED: BatchError = failure("a block is malformed");

pub struct Decoder {
    framed: bool,
    large: Option<LargeBlock>,
}

impl Decoder {
    pub fn new(input: &mut Bytes) -> Self {
        Self { framed: skip_xerial_header(input), large: None }
    }

    /// Inflates one block, or part of a large one, unless it declares more than `limit` bytes.
    pub fn step(&mut self, input: &mut Bytes, buffer: &mut Buffer, limit: usize) -> Step {
        if let Some(large) = &mut self.large {
            let written = large.step(buffer).ok_or(MALFORMED)?;
            if written == 0 {
                self.large = None;
            }
            return Ok(Some(written));
        }
        if input.is_empty() {
            return Ok(None);
        }
        // snappy-java reads streams that were laid end to end.
        if self.framed && skip_xerial_header(input) {
            return Ok(Some(0));
        }
        let length = match self.framed {
            true => input.try_get_u32().map_err(|_| failure("it is cut short"))? as usize,
            false => input.len(),
        };
        let block = input.get(..length).ok_or(failure("it is cut short"))?;
        let declared = snap::raw::decompress_len(block)
            .ok()
            .filter(|&declared| declared <= length.saturating_mul(MAX_EXPANSION))
            .ok_or(failure("a block declares an impossible length"))?;
        let limit = limit.min(MAX_WINDOW_BYTES);
        if declared > limit {
            return Err(BatchError::InflatesTooFar { limit });
        }
        if declared > MAX_STEP_BYTES {
            self.large = Some(LargeBlock::new(input.split_to(length)).ok_or(MALFORMED)?);
            return Ok(Some(0));
        }
        let written = snap::raw::Decoder::new()
            .decompress(block, buffer.front(declared))
            .map_err(|_| MALFORMED)?;
        input.advance(length);
        Ok(Some(written))
    }

    pub fn memory_bytes(&self) -> usize {
        self.large.as_ref().map_or(0, |large| large.output.len())
    }
}

/// A block that is inflated here, a chunk at a time, because `snap` cannot pause.
struct LargeBlock {
    elements: Bytes,
    declared: usize,
    /// Kept whole, since a copy may reach back to any of it. Pages are touched only as it fills.
    output: Vec<u8>,
    delivered: usize,
}

impl LargeBlock {
    fn new(block: Bytes) -> Option<Self> {
        let mut rest = &block[..];
        let declared = varint::take_u32(&mut rest)? as usize;
        let output = Vec::with_capacity(declared);
        Some(Self { elements: block.slice_ref(rest), declared, output, delivered: 0 })
    }

    /// Writes the next chunk, which is empty at the end. `None` if the block is malformed.
    fn step(&mut self, buffer: &mut Buffer) -> Option<usize> {
        let elements = self.elements.clone();
        let mut rest = &elements[..];
        while !rest.is_empty() && self.output.len() < self.delivered + CHUNK_BYTES {
            self.inflate_element(&mut rest)?;
        }
        self.elements = elements.slice_ref(rest);
        let fresh = &self.output[self.delivered..];
        let written = fresh.len().min(CHUNK_BYTES);
        buffer.front(written).copy_from_slice(&fresh[..written]);
        self.delivered += written;
        (written > 0 || self.delivered == self.declared).then_some(written)
    }

    /// The low two bits of an element's tag say whether it is a literal, or how wide its offset is.
    fn inflate_element(&mut self, rest: &mut &[u8]) -> Option<()> {
        let mut number = |bytes: usize| rest.try_get_uint_le(bytes).ok().map(|n| n as usize);
        let room = self.declared - self.output.len();
        let tag = number(1)?;
        let high = tag >> 2;
        let (length, offset) = match tag & 3 {
            0 => {
                let length = 1 + if high < 60 { high } else { number(high - 59)? };
                let literal = rest.split_off(..length).filter(|_| length <= room)?;
                self.output.extend_from_slice(literal);
                return Some(());
            }
            1 => (4 + (high & 7), (high >> 3) << 8 | number(1)?),
            2 => (1 + high, number(2)?),
            _ => (1 + high, number(4)?),
        };
        let start =
            self.output.len().checked_sub(offset).filter(|_| offset > 0 && length <= room)?;
        let end = self.output.len() + length;
        // A copy longer than its offset repeats what it has just written.
        while self.output.len() < end {
            let bytes = (end - self.output.len()).min(self.output.len() - start);
            self.output.extend_from_within(start..start + bytes);
        }
        Some(())
    }
}

fn skip_xerial_header(input: &mut Bytes) -> bool {
    let found = input.len() >= XERIAL_HEADER.len()
        && input.starts_with(&XERIAL_HEADER[..XERIAL_MAGIC_BYTES]);
    if found {
        input.advance(XERIAL_HEADER.len());
    }
    found
}

const fn failure(cause: &'static str) -> BatchError {
    BatchError::Undecodable(Codec::Snappy, cause)
}
