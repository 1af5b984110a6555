//! Decompression in slices, so that a huge batch neither stalls a shard nor outgrows its memory.

use bytes::Bytes;
use futures_lite::future::yield_now;
use ringmq_record::{BatchError, Excerption, Offset, Record};

use super::Broker;

/// About half a millisecond of work. Most batches need only one slice.
const SLICE_BYTES: usize = 512 << 10;

impl Broker {
    /// One record of a stored batch, in a buffer of its own.
    pub async fn record_in(
        &self,
        batch: &Bytes,
        offset: Offset,
    ) -> Result<Option<Record>, BatchError> {
        let begin = || Excerption::begin(batch, offset, 1);
        let advance = |job: &mut Excerption, bytes| Ok((job.advance(bytes)?, job.memory_bytes()));
        let record = self.inflate(begin()?, begin, advance).await?.take_record()?;
        Ok(record.filter(|record| record.offset == offset))
    }

    /// Runs a job that `advance` takes through some inflated bytes, giving its outcome if it is
    /// finished and the memory that it holds. Only one job a shard is ever paused: another that
    /// needs a second slice is dropped, and made anew by `restart` when its turn comes.
    pub(super) async fn inflate<J, T>(
        &self,
        mut job: J,
        restart: impl FnOnce() -> Result<J, BatchError>,
        advance: impl Fn(&mut J, usize) -> Result<(Option<T>, usize), BatchError>,
    ) -> Result<T, BatchError> {
        // A request may hold thousands of batches, each a slice of work.
        self.io().share_time().await;
        if let (Some(outcome), _) = advance(&mut job, SLICE_BYTES)? {
            return Ok(outcome);
        }
        let memory = self.memory();
        let _turn = match memory.decoder.try_acquire(1) {
            Some(turn) => turn,
            None => {
                drop(job);
                let turn = memory.decoder.acquire(1).await;
                job = restart()?;
                turn
            }
        };
        loop {
            yield_now().await;
            match advance(&mut job, SLICE_BYTES)? {
                (Some(outcome), _) => return Ok(outcome),
                (None, held) if held > memory.limits.decoder => {
                    return Err(BatchError::Invalid(
                        "its compression window exceeds the memory budget",
                    ));
                }
                (None, _) => {}
            }
        }
    }
}
