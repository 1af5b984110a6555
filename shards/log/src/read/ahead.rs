//! Read-ahead: while one fetch of a backlog is being sent, the next is read.

use std::cell::RefCell;

use lru::LruCache;
use ringmq_io::sync::{Budget, Permit, Promised, promise};
use ringmq_record::{Offset, ReplicaId};

use super::{Loaded, Read, disk};
use crate::Log;

/// Less than this is not worth holding, and would let the table grow long.
const MIN_WINDOW_BYTES: usize = 16 << 10;

type Window = Promised<(Vec<Loaded>, Permit)>;

/// Windows that are read or being read, by the offset where a reader is expected to go on.
pub(crate) struct ReadAhead {
    windows: RefCell<LruCache<(ReplicaId, Offset), Window>>,
    memory: Budget,
}

impl ReadAhead {
    pub fn new(bytes: usize) -> Self {
        Self { windows: RefCell::new(LruCache::unbounded()), memory: Budget::new(bytes) }
    }

    pub(super) async fn take(&self, replica: ReplicaId, from: Offset) -> Option<Vec<Loaded>> {
        let window = self.windows.borrow_mut().pop(&(replica, from))?;
        window.await.map(|(loaded, _)| loaded).filter(|loaded| !loaded.is_empty())
    }

    pub fn bytes(&self) -> usize {
        self.memory.capacity() - self.memory.available()
    }

    pub fn forget(&self, is_stale: impl Fn(ReplicaId) -> bool) {
        let mut windows = self.windows.borrow_mut();
        let keys = windows.iter().map(|(key, _)| *key);
        for key in keys.filter(|(replica, _)| is_stale(*replica)).collect::<Vec<_>>() {
            windows.pop(&key);
        }
    }

    /// Drops the oldest windows, whose readers have probably gone, until `bytes` are free.
    fn make_room(&self, bytes: usize) -> Option<Permit> {
        if bytes > self.memory.capacity() / 4 {
            return None;
        }
        loop {
            if let Some(permit) = self.memory.try_acquire(bytes) {
                return Some(permit);
            }
            drop(self.windows.borrow_mut().pop_lru()?);
        }
    }
}

impl Log {
    pub(super) fn read_ahead(&self, read: Read) {
        let ahead = &self.0.ahead;
        let key = (read.replica, read.from);
        if read.from >= read.end
            || read.max_bytes < MIN_WINDOW_BYTES
            || ahead.windows.borrow().contains(&key)
        {
            return;
        }
        // Entries start and end within blocks, so a little more than the batches is read.
        let limit = read.max_bytes + read.max_bytes / 4;
        let Some(permit) = ahead.make_room(limit) else { return };
        let (done, window) = promise();
        ahead.windows.borrow_mut().put(key, window);
        let log = self.clone();
        self.0.io.spawn(async move {
            let _held = log.0.retirement.hold();
            let batches = log.locate(&Read { whole_first_batch: false, ..read }).await;
            let mut batches = batches.unwrap_or_default();
            let cached = |(_, location): &(_, _)| log.0.tail.borrow().get(*location).is_some();
            batches.truncate(batches.iter().position(cached).unwrap_or(batches.len()));
            let reads = disk::plan(&batches, limit);
            done.keep((log.read_from_disk(read.replica, &batches, &reads).await, permit));
        });
    }
}
