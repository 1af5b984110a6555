//! The buffers that were written last, for readers that keep up.

use std::collections::VecDeque;

use bytes::Bytes;
use ringmq_io::Pool;

use crate::Location;
use crate::format::FileNumber;

/// Enough for readers that keep up. Memory that is touched for the first time stalls the shard,
/// so the cache grows beyond this only once readers miss it.
const INITIAL_BYTES: usize = 8 << 20;

struct Written {
    segment: FileNumber,
    position: u32,
    data: Bytes,
    /// The size of the buffer that `data` is part of.
    held: usize,
}

pub(crate) struct TailCache {
    pool: Pool,
    writes: VecDeque<Written>,
    held: usize,
    allowance: usize,
    limit: usize,
}

impl TailCache {
    pub fn new(pool: Pool, limit: usize) -> Self {
        Self { pool, writes: VecDeque::new(), held: 0, allowance: limit.min(INITIAL_BYTES), limit }
    }

    pub fn push(&mut self, segment: FileNumber, position: u32, data: Bytes, held: usize) {
        self.writes.push_back(Written { segment, position, data, held });
        self.held += held;
        self.shrink();
    }

    /// The cache is what gives way when requests, reads and slow consumers fill the pool.
    fn shrink(&mut self) {
        while (self.held > self.allowance || self.pool.used() > self.pool.capacity() / 2)
            && let Some(oldest) = self.writes.pop_front()
        {
            self.held -= oldest.held;
        }
    }

    pub fn bytes(&self) -> usize {
        self.held
    }

    /// Notes that a reader had to go to the disk.
    pub fn missed(&mut self) {
        self.allowance = self.allowance.max(2 * self.held).min(self.limit);
        self.shrink();
    }

    /// The entry at `location`, and the size of the buffer that it keeps alive.
    pub fn get(&self, location: Location) -> Option<(Bytes, usize)> {
        let place = (location.segment, location.position);
        let after = self.writes.partition_point(|write| (write.segment, write.position) <= place);
        let write = self.writes.get(after.checked_sub(1)?)?;
        let start = location.position.checked_sub(write.position)? as usize;
        let range = start..start + location.length as usize;
        (write.segment == location.segment && range.end <= write.data.len())
            .then(|| (write.data.slice(range), write.held))
    }
}
