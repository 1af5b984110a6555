//! Gzip: one member, or several end to end.

use std::cell::Cell;
use std::io::{self, BufRead, ErrorKind, Read};
use std::mem;

use bytes::{Buf, Bytes};
use flate2::bufread::GzDecoder;

use super::{Buffer, CHUNK_BYTES, Step};
use crate::{BatchError, Codec};

/// Deflate's window and tables, and a header's three optional fields of up to 64 KiB.
pub const CONTEXT_BYTES: usize = 256 * 1024;

type Context = Box<GzDecoder<Ration>>;

thread_local! {
    static SPARE: Cell<Option<Context>> = const { Cell::new(None) };
}

/// Input that blocks once its allowance is spent, so that a long run of empty deflate blocks
/// cannot hold the thread.
#[derive(Default)]
struct Ration {
    input: Bytes,
    allowance: usize,
}

impl BufRead for Ration {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        match self.allowance {
            0 => Err(ErrorKind::WouldBlock.into()),
            allowance => Ok(&self.input[..allowance.min(self.input.len())]),
        }
    }

    fn consume(&mut self, bytes: usize) {
        self.input.advance(bytes);
        self.allowance -= bytes;
    }
}

impl Read for Ration {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        let bytes = self.fill_buf()?.read(output)?;
        self.consume(bytes);
        Ok(bytes)
    }
}

pub struct Decoder {
    /// `None` after the last member.
    context: Option<Context>,
}

impl Decoder {
    pub fn new() -> Self {
        let fresh = || Box::new(GzDecoder::new(Ration::default()));
        Self { context: Some(SPARE.take().unwrap_or_else(fresh)) }
    }

    pub fn step(&mut self, input: &mut Bytes, buffer: &mut Buffer) -> Step {
        let Some(context) = &mut self.context else { return Ok(None) };
        *context.get_mut() = Ration { input: mem::take(input), allowance: CHUNK_BYTES };
        let outcome = context.read(buffer.front(CHUNK_BYTES));
        *input = mem::take(context.get_mut()).input;
        match outcome {
            Ok(0) => {
                context.reset(Ration::default());
                if input.is_empty() {
                    SPARE.set(self.context.take());
                }
                Ok(Some(0))
            }
            Ok(written) => Ok(Some(written)),
            Err(error) => match error.kind() {
                ErrorKind::WouldBlock => Ok(Some(0)),
                ErrorKind::UnexpectedEof => {
                    Err(BatchError::Undecodable(Codec::Gzip, "it is cut short"))
                }
                _ => Err(BatchError::Undecodable(
                    Codec::Gzip,
                    "a header, block or checksum is wrong",
                )),
            },
        }
    }
}
