//! The read path.

mod ahead;
mod disk;
mod lane;
mod scrub;
mod tail;

use std::ops::ControlFlow;

use bytes::Bytes;
use ringmq_io::Pool;
use ringmq_record::{BATCH_HEADER_BYTES, Offset, ReplicaId};

pub(crate) use self::ahead::ReadAhead;
pub(crate) use self::disk::plan;
pub(crate) use self::lane::SlowLane;
pub use self::scrub::Scrubbed;
pub(crate) use self::tail::TailCache;
use crate::error::Unreadable;
use crate::format::{Extent, MAX_HEADER_BYTES, header_bytes};
use crate::{Location, Log};

/// Smaller batches are copied, which is cheaper than sending them as parts of their own.
const MIN_SHARED_BYTES: usize = 32 << 10;
/// Bounds the time and the bookkeeping of one read of tiny batches.
const MAX_BATCHES: usize = 4096;

/// A request for the batches from the one that holds `from` up to `end`, which are committed.
#[derive(Clone, Copy, Debug)]
pub struct Read {
    pub replica: ReplicaId,
    pub from: Offset,
    pub end: Offset,
    pub max_bytes: usize,
    /// Whether the first batch is returned even if it is larger than `max_bytes`.
    pub whole_first_batch: bool,
}

/// Whole batches, in order. There may be fewer than would have fitted.
#[derive(Debug, Default)]
pub struct Batches {
    pub parts: Vec<Bytes>,
    pub bytes: usize,
    /// The offset after the last batch.
    pub next: Offset,
}

/// One stored batch.
pub struct Loaded {
    pub extent: Extent,
    pub batch: Bytes,
    /// The size of the buffer that `batch` keeps alive.
    held: usize,
}

impl Loaded {
    /// The batch, copied if it would keep a far larger buffer alive.
    pub fn detached(&self, pool: &Pool) -> Bytes {
        if self.batch.len() < self.held / 2 { pool.copy(&self.batch) } else { self.batch.clone() }
    }
}

impl Log {
    /// Like [`read`](Self::read), for the cleaner: batch by batch, and leaving the caches alone.
    pub async fn read_each(&self, read: Read) -> Result<Vec<Loaded>, Unreadable> {
        Ok(self.load(&read).await?.0)
    }

    /// Reads the first of `batches`, which need not be published, and some of those that follow.
    pub async fn read_at(&self, replica: ReplicaId, batches: &[(Extent, Location)]) -> Vec<Loaded> {
        let _held = self.0.retirement.hold();
        // The cleaner may have moved them since their places were noted.
        let is_there = |(_, at): &&(_, Location)| self.0.catalog.segment(at.segment).is_ok();
        self.load_located(replica, &batches[..batches.iter().take_while(is_there).count()]).await.0
    }

    /// Reads batches up to the first that is damaged. If that is the very first, it is an error.
    pub async fn read(&self, read: Read) -> Result<Batches, Unreadable> {
        let (mut loaded, from_disk) = match self.0.ahead.take(read.replica, read.from).await {
            Some(loaded) => (loaded, true),
            None => self.load(&read).await?,
        };
        let mut bytes = 0;
        let fitting = loaded.iter().enumerate().take_while(|(at, loaded)| {
            bytes += loaded.batch.len();
            loaded.extent.first < read.end
                && (bytes <= read.max_bytes || *at == 0 && read.whole_first_batch)
        });
        loaded.truncate(fitting.count());
        let next = loaded.last().map_or(read.from, |last| last.extent.end);
        if from_disk && next > read.from {
            // No cache would help a reader that is further back.
            if self.is_recent(read.replica, next) || next >= read.end {
                self.0.tail.borrow_mut().missed();
            }
            self.read_ahead(Read { from: next, ..read });
        }
        Ok(self.assemble(&loaded, next))
    }

    /// The batches that may fit, judged by their entries, whose headers are a little extra.
    async fn locate(&self, read: &Read) -> Result<Vec<(Extent, Location)>, Unreadable> {
        let (mut batches, mut bytes) = (Vec::new(), 0);
        let visit = |extent, location: Location| {
            bytes +=
                (location.length as usize).saturating_sub(MAX_HEADER_BYTES).max(BATCH_HEADER_BYTES);
            if bytes > read.max_bytes && !(batches.is_empty() && read.whole_first_batch) {
                return ControlFlow::Break(());
            }
            batches.push((extent, location));
            if batches.len() < MAX_BATCHES {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        };
        match self.walk_eagerly(read.replica, read.from..read.end, read.max_bytes, visit).await {
            Err(error) if batches.is_empty() => Err(error),
            _ => Ok(batches),
        }
    }

    /// Also says whether the disk was read.
    async fn load(&self, read: &Read) -> Result<(Vec<Loaded>, bool), Unreadable> {
        let _held = self.0.retirement.hold();
        let batches = self.locate(read).await?;
        match self.load_located(read.replica, &batches).await {
            (loaded, true) if loaded.is_empty() => Err(Unreadable(read.from)),
            loaded => Ok(loaded),
        }
    }

    async fn load_located(
        &self,
        replica: ReplicaId,
        batches: &[(Extent, Location)],
    ) -> (Vec<Loaded>, bool) {
        let cached = |&(extent, location): &(Extent, Location)| {
            let (entry, held) = self.0.tail.borrow().get(location)?;
            Some(Loaded { extent, batch: entry.slice(header_bytes(&entry)..), held })
        };
        let loaded: Vec<_> = batches.iter().map_while(cached).collect();
        if !loaded.is_empty() || batches.is_empty() {
            return (loaded, false);
        }
        (Box::pin(self.read_some(replica, batches, usize::MAX)).await.0, true)
    }

    /// Large batches are shared with the cache. A consumer that stalls then keeps their whole
    /// buffers alive, so when the pool is crowded only those that fill a buffer are shared.
    fn assemble(&self, loaded: &[Loaded], next: Offset) -> Batches {
        let pool = self.0.io.pool();
        let crowded = pool.used() > pool.capacity() / 8 * 5;
        let is_shared = |loaded: &Loaded| {
            let length = loaded.batch.len();
            length >= MIN_SHARED_BYTES && (!crowded || length >= loaded.held / 2)
        };
        let mut parts = Vec::new();
        for run in loaded.chunk_by(|left, right| !is_shared(left) && !is_shared(right)) {
            if is_shared(&run[0]) {
                parts.push(run[0].batch.clone());
                continue;
            }
            let mut copy = pool.allocate_unaligned(run.iter().map(|small| small.batch.len()).sum());
            let mut filled = 0;
            for Loaded { batch, .. } in run {
                copy[filled..filled + batch.len()].copy_from_slice(batch);
                filled += batch.len();
            }
            parts.push(copy.freeze());
        }
        Batches { bytes: parts.iter().map(Bytes::len).sum(), parts, next }
    }
}
