//! Zstandard: one frame, or several end to end.

use std::cell::Cell;

use bytes::{Buf, Bytes};
use zstd::zstd_safe::{DCtx, DParameter, ErrorCode, InBuffer, OutBuffer, get_error_name};

use super::{Buffer, CHUNK_BYTES, MAX_SPARE_BYTES, MAX_WINDOW_BYTES, OVERHEAD_BYTES, Step};
use crate::{BatchError, Codec};

thread_local! {
    static SPARE: Cell<Option<DCtx<'static>>> = const { Cell::new(None) };
}

pub struct Decoder {
    /// `None` after the last frame.
    context: Option<DCtx<'static>>,
}

impl Decoder {
    pub fn new() -> Result<Self, BatchError> {
        let mut context = SPARE.take().unwrap_or_else(DCtx::create);
        context
            .set_parameter(DParameter::WindowLogMax(MAX_WINDOW_BYTES.ilog2()))
            .map_err(failure)?;
        Ok(Self { context: Some(context) })
    }

    pub fn step(&mut self, input: &mut Bytes, buffer: &mut Buffer) -> Step {
        let Some(context) = &mut self.context else { return Ok(None) };
        let mut source = InBuffer::around(&input[..input.len().min(CHUNK_BYTES)]);
        let mut target = OutBuffer::around(buffer.front(CHUNK_BYTES));
        let frame_ended =
            context.decompress_stream(&mut target, &mut source).map_err(failure)? == 0;
        let (read, written) = (source.pos(), target.pos());
        input.advance(read);
        if frame_ended && input.is_empty() {
            SPARE.set(self.context.take().filter(|context| context.sizeof() <= MAX_SPARE_BYTES));
        } else if read == 0 && written == 0 {
            return Err(BatchError::Undecodable(Codec::Zstd, "it is cut short"));
        }
        Ok(Some(written))
    }

    /// The window is reserved whole, but its pages are touched only as output fills them.
    pub fn memory_bytes(&self, inflated: usize) -> usize {
        let reserved = self.context.as_ref().map_or(0, DCtx::sizeof);
        reserved.min(inflated.saturating_add(OVERHEAD_BYTES).max(MAX_SPARE_BYTES))
    }
}

fn failure(code: ErrorCode) -> BatchError {
    BatchError::Undecodable(Codec::Zstd, get_error_name(code))
}
