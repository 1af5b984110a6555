//! An immutable B-tree in a file: the leaves in order, then each level above, and the root last.

mod leaves;

use std::cell::{Cell, RefCell};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use lru::LruCache;
use ringmq_io::{Access, BLOCK, File, Io};
use ringmq_record::{Offset, ReplicaId};

pub(crate) use self::leaves::Leaves;
use crate::error::{AtPath, StorageError};
use crate::format::{Generation, PAGE_ROWS, Page, PageRole, Row};

/// Pages are written this many at a time, which is also how long the shard is kept busy.
const PAGES_PER_WRITE: usize = 32;

/// The pages that were read last, of all of a log's tables.
pub(crate) struct PageCache {
    pages: RefCell<LruCache<(u64, u32), Page>>,
    tables_opened: Cell<u64>,
}

impl PageCache {
    pub fn new(bytes: usize) -> Self {
        let pages = NonZeroUsize::new(bytes / BLOCK).unwrap_or(NonZeroUsize::MIN);
        // Sized by use: the map would otherwise take its whole memory at once.
        let mut cache = LruCache::unbounded();
        cache.resize(pages);
        Self { pages: RefCell::new(cache), tables_opened: Cell::new(0) }
    }

    pub fn bytes(&self) -> usize {
        self.pages.borrow().len() * BLOCK
    }
}

pub(crate) struct Table {
    path: PathBuf,
    file: File,
    generation: Generation,
    pages: u32,
    cache: Rc<PageCache>,
    /// Tells this file's cached pages from those of a file that it replaced.
    cache_key: u64,
}

impl Table {
    pub async fn open(
        io: &Io,
        path: PathBuf,
        generation: Generation,
        cache: Rc<PageCache>,
    ) -> Result<Rc<Self>, StorageError> {
        let file = io.open(&path, Access::Read).await.at(&path)?;
        let pages = (file.length().at(&path)? / BLOCK as u64) as u32;
        let cache_key = cache.tables_opened.replace(cache.tables_opened.get() + 1);
        Ok(Rc::new(Self { path, file, generation, pages, cache, cache_key }))
    }

    async fn page(&self, number: u32) -> Result<Page, StorageError> {
        if let Some(page) = self.cache.pages.borrow_mut().get(&(self.cache_key, number)) {
            return Ok(page.clone());
        }
        let bytes = self.file.read(u64::from(number) * BLOCK as u64, BLOCK).await.at(&self.path)?;
        let page = Page::check(bytes, &self.path, self.generation, number)?;
        self.cache.pages.borrow_mut().put((self.cache_key, number), page.clone());
        Ok(page)
    }

    /// The rows from the first of `replica` that ends above `offset`.
    pub async fn seek(
        self: &Rc<Self>,
        replica: ReplicaId,
        offset: Offset,
    ) -> Result<Cursor, StorageError> {
        let mut number = self.pages.saturating_sub(1);
        let mut page = self.page(number).await?;
        if !page.role().root {
            return Err(StorageError::damaged(&self.path, "it is cut short"));
        }
        loop {
            let at = page.first_above((replica, offset));
            match page.row(at).filter(|_| !page.role().leaf) {
                Some(child) if child.target < number => number = child.target,
                Some(_) => return Err(StorageError::damaged(&self.path, "its pages form a loop")),
                None => return Ok(Cursor { table: self.clone(), number, page, at }),
            }
            page = self.page(number).await?;
        }
    }

    /// Reads every page.
    pub async fn check(self: &Rc<Self>) -> Result<(), StorageError> {
        for number in 0..self.pages {
            self.page(number).await?;
        }
        self.all_rows().await.map(drop)
    }

    pub async fn all_rows(self: &Rc<Self>) -> Result<Cursor, StorageError> {
        self.seek(ReplicaId(0), Offset(i64::MIN)).await
    }
}

pub(crate) struct Cursor {
    table: Rc<Table>,
    number: u32,
    page: Page,
    at: usize,
}

impl Cursor {
    pub async fn next(&mut self) -> Result<Option<Row>, StorageError> {
        while self.page.role().leaf {
            if let Some(row) = self.page.row(self.at) {
                self.at += 1;
                return Ok(Some(row));
            }
            if self.page.role().root {
                break;
            }
            self.page = self.table.page(self.number + 1).await?;
            (self.number, self.at) = (self.number + 1, 0);
        }
        Ok(None)
    }
}

/// Writes a table from rows in order.
pub(crate) struct TableWriter<'a> {
    io: &'a Io,
    path: &'a Path,
    file: File,
    generation: Generation,
    pending: Vec<Row>,
    /// The last row of each page of the level being written.
    parents: Vec<Row>,
    pages: u32,
    rows: u64,
}

impl<'a> TableWriter<'a> {
    /// How many rows may be pushed at once without making a write longer than usual.
    pub const STRIDE: usize = PAGES_PER_WRITE * PAGE_ROWS;

    pub async fn create(
        io: &'a Io,
        path: &'a Path,
        generation: Generation,
    ) -> Result<Self, StorageError> {
        // A reader may have the old file open, and must not see it change.
        let _ = io.remove(path).await;
        let file = io.open(path, Access::Create).await.at(path)?;
        let (pending, parents) = Default::default();
        Ok(Self { io, path, file, generation, pending, parents, pages: 0, rows: 0 })
    }

    pub async fn push(&mut self, rows: &[Row]) -> Result<(), StorageError> {
        self.rows += rows.len() as u64;
        self.pending.extend_from_slice(rows);
        while self.pending.len() > Self::STRIDE {
            self.write_pages(PageRole { leaf: true, root: false }).await?;
        }
        Ok(())
    }

    async fn write_pages(&mut self, role: PageRole) -> Result<(), StorageError> {
        let taken = self.pending.len().min(Self::STRIDE);
        let mut buffer = self.io.pool().allocate(taken.div_ceil(PAGE_ROWS).max(1) * BLOCK);
        let position = u64::from(self.pages) * BLOCK as u64;
        let mut pages = self.pending[..taken].chunks(PAGE_ROWS);
        for out in buffer.chunks_mut(BLOCK) {
            let rows = pages.next().unwrap_or_default();
            Page::write(out, self.generation, self.pages, role, rows);
            self.parents.extend(rows.last().map(|last| Row { target: self.pages, ..*last }));
            self.pages += 1;
        }
        self.pending.drain(..taken);
        self.file.write(position, buffer.freeze(), false).await.at(self.path)
    }

    /// Syncs the file, and returns its number of rows.
    pub async fn finish(mut self) -> Result<u64, StorageError> {
        let mut leaf = true;
        while !self.parents.is_empty() || self.pending.len() > PAGE_ROWS {
            while !self.pending.is_empty() {
                self.write_pages(PageRole { leaf, root: false }).await?;
            }
            (self.pending, leaf) = (std::mem::take(&mut self.parents), false);
        }
        self.write_pages(PageRole { leaf, root: true }).await?;
        self.file.sync().await.at(self.path)?;
        Ok(self.rows)
    }
}
