//! Reads a whole table in large pieces, past the page cache.

use std::collections::VecDeque;
use std::rc::Rc;

use ringmq_io::BLOCK;

use super::Table;
use crate::error::{AtPath, StorageError};
use crate::format::{Page, Row};

const PAGES_PER_READ: usize = 16;

/// The rows of a table, in order.
pub(crate) struct Leaves {
    table: Rc<Table>,
    rows: VecDeque<Row>,
    /// `None` after the last leaf.
    next_page: Option<u32>,
}

impl Leaves {
    pub fn new(table: Rc<Table>) -> Self {
        Self { table, rows: VecDeque::new(), next_page: Some(0) }
    }

    pub async fn next(&mut self) -> Result<Option<Row>, StorageError> {
        if let Some(first) = self.next_page.filter(|_| self.rows.is_empty()) {
            Box::pin(self.read(first)).await?;
        }
        Ok(self.rows.pop_front())
    }

    async fn read(&mut self, first: u32) -> Result<(), StorageError> {
        let Table { file, path, generation, .. } = &*self.table;
        let position = u64::from(first) * BLOCK as u64;
        let mut bytes = file.read(position, PAGES_PER_READ * BLOCK).await.at(path)?;
        for number in (first..).take(PAGES_PER_READ) {
            let page = bytes.split_to(BLOCK.min(bytes.len()));
            let page = Page::check(page, path, *generation, number)?;
            let role = page.role();
            self.rows.extend((0..).map_while(|at| page.row(at).filter(|_| role.leaf)));
            self.next_page = (role.leaf && !role.root).then_some(number + 1);
            if self.next_page.is_none() {
                break;
            }
        }
        Ok(())
    }
}
