//! Decompresses a batch's records a step at a time, in bounded memory.

mod gzip;
mod lz4;
mod snappy;
mod zstd;

use std::cell::Cell;
use std::mem;
use std::ops::Range;

use bytes::Bytes;

use crate::{BatchError, Codec};

/// The most history that a decoder may keep: zstd's window at its highest level, 22.
const MAX_WINDOW_BYTES: usize = 128 << 20;
/// A decoder's tables and block buffers, and the chunk that it writes.
const OVERHEAD_BYTES: usize = 1 << 20;

/// The most memory that decompressing one batch can take, whatever the rules.
///
/// Only a zstd window or a huge snappy block comes near it, and either occupies no more than the
/// batch has inflated to. Everything else fits in 6 MiB.
pub const MAX_DECODER_BYTES: usize = MAX_WINDOW_BYTES + OVERHEAD_BYTES + MAX_SPARE_BYTES;

/// What a streaming decoder reads or writes in one step.
const CHUNK_BYTES: usize = 32 * 1024;
/// The largest buffer or context that a thread keeps for its next batch.
const MAX_SPARE_BYTES: usize = 5 << 20;

thread_local! {
    static SPARE_BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// The bytes that one step of a decoder wrote to the front of the buffer, or `None` at the end.
type Step = Result<Option<usize>, BatchError>;

enum Decoder {
    None,
    Gzip(gzip::Decoder),
    Snappy(snappy::Decoder),
    Lz4(lz4::Decoder),
    Zstd(zstd::Decoder),
}

/// Where a decoder writes. It is never cleared, so a thread zeroes it only once.
struct Buffer(Vec<u8>);

impl Buffer {
    fn front(&mut self, bytes: usize) -> &mut [u8] {
        if self.0.len() < bytes {
            self.0 = vec![0; bytes];
        }
        &mut self.0[..bytes]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.0.len() <= MAX_SPARE_BYTES {
            // This fails only while the thread exits.
            let _ = SPARE_BUFFER.try_with(|spare| spare.set(mem::take(&mut self.0)));
        }
    }
}

/// The uncompressed records of one batch, as a series of chunks.
pub(crate) struct Inflater {
    decoder: Decoder,
    input: Bytes,
    buffer: Buffer,
    /// In the buffer, or in the input if that is not compressed.
    unread: Range<usize>,
    inflated: usize,
    limit: usize,
}

impl Inflater {
    /// `limit` bounds what a compressed `input` may inflate to.
    pub fn new(codec: Codec, mut input: Bytes, limit: usize) -> Result<Self, BatchError> {
        let decoder = match codec {
            Codec::None => Decoder::None,
            Codec::Gzip => Decoder::Gzip(gzip::Decoder::new()),
            Codec::Snappy => Decoder::Snappy(snappy::Decoder::new(&mut input)),
            Codec::Lz4 => Decoder::Lz4(lz4::Decoder::new(&mut input)?),
            Codec::Zstd => Decoder::Zstd(zstd::Decoder::new()?),
        };
        let unread = 0..if codec == Codec::None { input.len() } else { 0 };
        Ok(Self { decoder, input, buffer: Buffer(SPARE_BUFFER.take()), unread, inflated: 0, limit })
    }

    /// What has been inflated and not yet consumed.
    pub fn chunk(&self) -> &[u8] {
        match self.decoder {
            Decoder::None => &self.input[self.unread.clone()],
            _ => &self.buffer.0[self.unread.clone()],
        }
    }

    pub fn consume(&mut self, bytes: usize) {
        self.unread.start += bytes;
    }

    /// Replaces the chunk with the next, which may be empty. Returns the compressed bytes that this
    /// took, or `None` at the end.
    pub fn refill(&mut self) -> Result<Option<usize>, BatchError> {
        let Self { input, buffer, limit, .. } = self;
        let input_before = input.len();
        let step = match &mut self.decoder {
            Decoder::None => None,
            Decoder::Gzip(decoder) => decoder.step(input, buffer)?,
            Decoder::Snappy(decoder) => decoder.step(input, buffer, *limit)?,
            Decoder::Lz4(decoder) => decoder.step(input, buffer)?,
            Decoder::Zstd(decoder) => decoder.step(input, buffer)?,
        };
        let Some(written) = step else { return Ok(None) };
        self.inflated = self.inflated.saturating_add(written);
        if self.inflated > *limit {
            return Err(BatchError::InflatesTooFar { limit: *limit });
        }
        self.unread = 0..written;
        Ok(Some(input_before - input.len()))
    }

    /// An upper estimate of the memory in use now.
    pub fn memory_bytes(&self) -> usize {
        let context = match &self.decoder {
            Decoder::Gzip(_) => gzip::CONTEXT_BYTES,
            Decoder::Zstd(decoder) => decoder.memory_bytes(self.inflated),
            Decoder::Snappy(decoder) => decoder.memory_bytes(),
            Decoder::None | Decoder::Lz4(_) => 0,
        };
        context + self.buffer.0.len()
    }
}
