//! The bytes that a queue with a limit has let into its log, and has not read yet.

use std::collections::VecDeque;

use ringmq_record::Offset;

/// That limit bounds it.
#[derive(Default)]
pub struct Admitted {
    /// Where each batch ends, and its bytes.
    batches: VecDeque<(Offset, u64)>,
    bytes: u64,
}

impl Admitted {
    pub fn add(&mut self, end: Offset, bytes: u64) {
        if bytes > 0 {
            self.batches.push_back((end, bytes));
            self.bytes += bytes;
        }
    }

    /// A batch that would end beyond the log was not appended after all.
    pub fn bytes_below(&mut self, log_end: Offset) -> u64 {
        while let Some((_, bytes)) = self.batches.pop_back_if(|(end, _)| *end > log_end) {
            self.bytes -= bytes;
        }
        self.bytes
    }

    pub fn note_read(&mut self, until: Offset) {
        while let Some((_, bytes)) = self.batches.pop_front_if(|(end, _)| *end <= until) {
            self.bytes -= bytes;
        }
    }
}
