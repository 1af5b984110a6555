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

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use lru::LruCache;
use ringmq_io::sync::Budget;

pub(crate) use self::recent::Recent;
pub(crate) use self::table::{PageCache, Table};
use crate::catalog::OPEN_FILES;
use crate::format::FileNumber;

pub(crate) struct Indexes {
    pub recent: RefCell<Recent>,
    pages: Rc<PageCache>,
    open_indexes: RefCell<LruCache<FileNumber, Rc<Table>>>,
    open_directories: RefCell<BTreeMap<FileNumber, Rc<Table>>>,
    rebuilding_index: Budget,
    rebuilding_directory: Budget,
}

impl Indexes {
    pub fn new(page_cache_bytes: usize) -> Self {
        Self {
            recent: RefCell::default(),
            pages: Rc::new(PageCache::new(page_cache_bytes)),
            open_indexes: RefCell::new(LruCache::new(OPEN_FILES)),
            open_directories: RefCell::default(),
            rebuilding_index: Budget::new(1),
            rebuilding_directory: Budget::new(1),
        }
    }
}
