//! Files that are read and written in whole blocks, past the page cache.

use std::io;
use std::rc::Rc;

use bytes::Bytes;

use crate::{BLOCK, FileBackend, Pending, Pool, whole_blocks};

/// How a file is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// Read and write an existing file.
    Modify,
    /// Start an empty file, replacing any of that name.
    Create,
}

/// An open file; it closes with its last clone.
#[derive(Clone)]
pub struct File {
    backend: Rc<dyn FileBackend>,
    pool: Pool,
}

impl File {
    pub(crate) fn new(backend: Rc<dyn FileBackend>, pool: Pool) -> Self {
        Self { backend, pool }
    }

    /// Reads `length` bytes at any position; fewer if the file ends sooner.
    pub async fn read(&self, position: u64, length: usize) -> io::Result<Bytes> {
        let skipped = (position % BLOCK as u64) as usize;
        let buffer = self.pool.allocate(whole_blocks(skipped + length));
        let (buffer, filled) = self.backend.read(position - skipped as u64, buffer).await?;
        Ok(buffer.freeze().slice(skipped.min(filled)..(skipped + length).min(filled)))
    }

    /// Writes whole blocks from the pool. With `sync` they are then on stable storage.
    pub fn write(&self, position: u64, data: Bytes, sync: bool) -> Pending<()> {
        debug_assert!(position.is_multiple_of(BLOCK as u64) && data.len().is_multiple_of(BLOCK));
        self.backend.write(position, data, sync)
    }

    /// Puts every completed write on stable storage.
    pub fn sync(&self) -> Pending<()> {
        self.backend.sync()
    }

    /// Reserves disk space up to `length`.
    pub fn allocate(&self, length: u64) -> Pending<()> {
        self.backend.allocate(length)
    }

    pub fn truncate(&self, length: u64) -> Pending<()> {
        self.backend.truncate(length)
    }

    pub fn length(&self) -> io::Result<u64> {
        self.backend.length()
    }
}
