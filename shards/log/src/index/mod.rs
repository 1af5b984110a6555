//! Finding a replica's batches by offset or time.
//!
//! A batch is indexed when it is committed: in memory until its segment is sealed, and then in
//! the segment's index file. The directory says which segment holds an offset. Both kinds of file
//! are disposable, and are rebuilt when they are found missing or damaged.

mod directory;
mod recent;
mod sealed;
mod table;
mod walk;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use lru::LruCache;
use ringmq_io::sync::Budget;

pub(crate) use self::directory::NewDirectory;
pub(crate) use self::recent::Recent;
pub(crate) use self::table::{Cursor, Leaves, PageCache, Table, TableWriter};
use crate::catalog::OPEN_FILES;
use crate::format::FileNumber;

pub(crate) struct Indexes {
    pub recent: RefCell<Recent>,
    pub pages: Rc<PageCache>,
    open_indexes: RefCell<LruCache<FileNumber, Rc<Table>>>,
    open_directories: RefCell<BTreeMap<FileNumber, Rc<Table>>>,
    /// Held while many indexes are opened ahead of a reader, which bounds their descriptors.
    reading_ahead: Budget,
    rebuilding_index: Budget,
    /// Held while spans move between directory files.
    pub rebuilding_directory: Budget,
    /// A directory file in which most rows no longer count.
    pub stale_directory: Cell<Option<FileNumber>>,
}

impl Indexes {
    pub fn new(page_cache_bytes: usize) -> Self {
        Self {
            recent: RefCell::default(),
            pages: Rc::new(PageCache::new(page_cache_bytes)),
            open_indexes: RefCell::new(LruCache::new(OPEN_FILES)),
            open_directories: RefCell::default(),
            reading_ahead: Budget::new(1),
            rebuilding_index: Budget::new(1),
            rebuilding_directory: Budget::new(1),
            stale_directory: Cell::new(None),
        }
    }

    pub fn close(&self, segment: FileNumber) {
        self.open_indexes.borrow_mut().pop(&segment);
    }
}
