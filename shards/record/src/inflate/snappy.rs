//! Snappy: one raw block, or snappy-java's ("xerial") series of blocks, each after its length.

use bytes::{Buf, Bytes};

use super::{Buffer, MAX_WINDOW_BYTES, Step};
use crate::codec::XERIAL_HEADER;
use crate::{BatchError, Codec};

const XERIAL_MAGIC_BYTES: usize = 8;
/// The densest element is three bytes that copy 64.
const MAX_EXPANSION: usize = 22;

pub struct Decoder {
    framed: bool,
}

impl Decoder {
    pub fn new(input: &mut Bytes) -> Self {
        Self { framed: skip_xerial_header(input) }
    }

    /// Inflates one block, unless it declares more than `limit` bytes.
    pub fn step(&self, input: &mut Bytes, buffer: &mut Buffer, limit: usize) -> Step {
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
        let written = snap::raw::Decoder::new()
            .decompress(block, buffer.front(declared))
            .map_err(|_| failure("a block is malformed"))?;
        input.advance(length);
        Ok(Some(written))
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

fn failure(cause: &'static str) -> BatchError {
    BatchError::Undecodable(Codec::Snappy, cause)
}
