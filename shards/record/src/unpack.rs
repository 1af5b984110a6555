//! Inflates one message's body, as RocketMQ's producers compress it, a step at a time.

use bytes::{Buf, Bytes};
use flate2::{Decompress, FlushDecompress, Status};

use crate::inflate::Inflater;
use crate::{BatchError, Codec};

/// What zlib reads, and at least has room to write, in one step.
const CHUNK_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    Zlib,
    Lz4,
    Zstd,
}

enum Decoder {
    Zlib(Box<Decompress>, Bytes),
    Framed(Inflater),
}

pub struct Unpacker {
    decoder: Decoder,
    output: Vec<u8>,
    limit: usize,
}

impl Unpacker {
    /// `limit` bounds what `input` may inflate to.
    pub fn new(packing: Packing, input: Bytes, limit: usize) -> Result<Self, BatchError> {
        let decoder = match packing {
            Packing::Zlib => Decoder::Zlib(Decompress::new(true).into(), input),
            Packing::Lz4 => Decoder::Framed(Inflater::new(Codec::Lz4, input, limit)?),
            Packing::Zstd => Decoder::Framed(Inflater::new(Codec::Zstd, input, limit)?),
        };
        Ok(Self { decoder, output: Vec::new(), limit })
    }

    /// Reads and writes about `budget` more bytes; `None` means that more remain.
    pub fn advance(&mut self, mut budget: usize) -> Result<Option<Bytes>, BatchError> {
        while budget > 0 {
            let before = self.output.len();
            let read = self.step()?;
            if self.output.len() > self.limit {
                return Err(BatchError::InflatesTooFar { limit: self.limit });
            }
            match read {
                Some(read) => budget = budget.saturating_sub(read + self.output.len() - before),
                None => {
                    return Ok(Some(std::mem::take(&mut self.output).into_boxed_slice().into()));
                }
            }
        }
        Ok(None)
    }

    /// Gives the bytes that it read, or `None` at the end.
    fn step(&mut self) -> Result<Option<usize>, BatchError> {
        let failure = |cause| BatchError::Undecodable(Codec::Gzip, cause);
        match &mut self.decoder {
            Decoder::Framed(inflater) => {
                let read = inflater.refill()?;
                Ok(read.inspect(|_| self.output.extend_from_slice(inflater.chunk())))
            }
            Decoder::Zlib(stream, input) => {
                let (taken, chunk) = (stream.total_in(), &input[..input.len().min(CHUNK_BYTES)]);
                let (written, had) = (stream.total_out(), self.output.len());
                self.output.resize(had + CHUNK_BYTES, 0);
                let status =
                    stream.decompress(chunk, &mut self.output[had..], FlushDecompress::None);
                let (read, written) = (stream.total_in() - taken, stream.total_out() - written);
                self.output.truncate(had + written as usize);
                input.advance(read as usize);
                match status.or(Err(failure("a header, block or checksum is wrong")))? {
                    Status::StreamEnd if input.is_empty() => Ok(None),
                    Status::StreamEnd => Err(failure("bytes follow the stream")),
                    _ if read + written == 0 => Err(failure("it is cut short")),
                    _ => Ok(Some(read as usize)),
                }
            }
        }
    }

    /// An upper estimate of what the decoder holds now, without its output.
    pub fn memory_bytes(&self) -> usize {
        match &self.decoder {
            Decoder::Zlib(..) => 64 << 10,
            Decoder::Framed(inflater) => inflater.memory_bytes(),
        }
    }
}
