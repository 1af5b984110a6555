//! LZ4: one frame of independent blocks, which is all that Java consumers can read.
//!
//! The frame is parsed here because `lz4_flex`'s reader accepts one that is cut short, and zeroes
//! a block of the declared size, up to 4 MiB, for each batch however small.

use std::hash::Hasher;

use bytes::{Buf, Bytes, TryGetError};
use twox_hash::XxHash32;

use super::{Buffer, Step};
use crate::{BatchError, Codec};

const MAGIC: u32 = 0x184d_2204;

/// The bits of the flags that must read `VERSION_1`: the version, a reserved bit and "dictionary".
const FIXED_FLAGS: u8 = 0xc3;
const VERSION_1: u8 = 0x40;
const INDEPENDENT_BLOCKS: u8 = 0x20;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;

/// Set in a block's length if it is not compressed.
const STORED: u32 = 1 << 31;
/// Each further byte of a match's length adds at most this much output.
const MAX_EXPANSION: usize = 255;

const CUT_SHORT: BatchError = failure("it is cut short");

pub struct Decoder {
    max_block_bytes: usize,
    block_checksums: bool,
    content_size: Option<u64>,
    content_hash: Option<XxHash32>,
    written: u64,
    ended: bool,
}

impl Decoder {
    /// Takes the frame's header off `input`.
    pub fn new(input: &mut Bytes) -> Result<Self, BatchError> {
        if input.try_get_u32_le().map_err(cut_short)? != MAGIC {
            return Err(failure("it does not start with a frame"));
        }
        let &[flags, block_size] = input.first_chunk().ok_or(CUT_SHORT)?;
        if flags & FIXED_FLAGS != VERSION_1 || !matches!(block_size, 0x40 | 0x50 | 0x60 | 0x70) {
            return Err(failure("the frame's descriptor is not supported"));
        }
        if flags & INDEPENDENT_BLOCKS == 0 {
            return Err(failure("Kafka does not allow linked blocks"));
        }
        let sized = flags & CONTENT_SIZE != 0;
        let descriptor = input.get(..if sized { 10 } else { 2 }).ok_or(CUT_SHORT)?;
        let checksum = (XxHash32::oneshot(0, descriptor) >> 8) as u8;
        input.advance(2);
        let content_size = sized.then(|| input.get_u64_le());
        if input.try_get_u8().map_err(cut_short)? != checksum {
            return Err(failure("the descriptor's checksum does not match"));
        }
        Ok(Self {
            max_block_bytes: 1 << (8 + 2 * (block_size >> 4)),
            block_checksums: flags & BLOCK_CHECKSUMS != 0,
            // The reference decoder takes zero to mean unknown.
            content_size: content_size.filter(|&size| size != 0),
            content_hash: (flags & CONTENT_CHECKSUM != 0).then(|| XxHash32::with_seed(0)),
            written: 0,
            ended: false,
        })
    }

    /// Inflates one block.
    pub fn step(&mut self, input: &mut Bytes, buffer: &mut Buffer) -> Step {
        if self.ended {
            return Ok(None);
        }
        let word = input.try_get_u32_le().map_err(cut_short)?;
        let length = (word & !STORED) as usize;
        if word == 0 {
            return self.end(input).map(|()| None);
        }
        if length == 0 || length > self.max_block_bytes {
            return Err(failure("a block's length is out of range"));
        }
        let block = input.get(..length).ok_or(CUT_SHORT)?;
        let written = if word & STORED != 0 {
            buffer.front(length).copy_from_slice(block);
            length
        } else {
            let room = self.max_block_bytes.min((length * MAX_EXPANSION).next_power_of_two());
            lz4_flex::block::decompress_into(block, buffer.front(room))
                .map_err(|_| failure("a block is malformed"))?
        };
        let checksum = self.block_checksums.then(|| XxHash32::oneshot(0, block));
        input.advance(length);
        take_checksum(input, checksum)?;
        if let Some(hash) = &mut self.content_hash {
            hash.write(buffer.front(written));
        }
        self.written += written as u64;
        Ok(Some(written))
    }

    fn end(&mut self, input: &mut Bytes) -> Result<(), BatchError> {
        take_checksum(input, self.content_hash.as_ref().map(XxHash32::finish_32))?;
        if self.content_size.is_some_and(|size| size != self.written) {
            return Err(failure("the frame's declared size is wrong"));
        }
        if !input.is_empty() {
            return Err(failure("bytes follow the frame"));
        }
        self.ended = true;
        Ok(())
    }
}

fn take_checksum(input: &mut Bytes, expected: Option<u32>) -> Result<(), BatchError> {
    match expected {
        Some(expected) if input.try_get_u32_le().map_err(cut_short)? != expected => {
            Err(failure("a checksum does not match"))
        }
        _ => Ok(()),
    }
}

fn cut_short(_: TryGetError) -> BatchError {
    CUT_SHORT
}

const fn failure(cause: &'static str) -> BatchError {
    BatchError::Undecodable(Codec::Lz4, cause)
}
