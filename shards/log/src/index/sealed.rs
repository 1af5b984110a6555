//! The index file of each sealed segment.

use std::rc::Rc;

use super::Recent;
use super::table::{Table, TableWriter};
use crate::Log;
use crate::error::StorageError;
use crate::format::{FileKind, FileNumber, Generation, Row};

/// Adds a batch's row to the directory rows of `segment`: one for each run of offsets.
pub(super) fn add_to_spans(spans: &mut Vec<Row>, segment: FileNumber, batch: &Row) {
    match spans.last_mut() {
        Some(span)
            if span.target == segment.0 && span.key() == (batch.replica, batch.extent.first) =>
        {
            span.extent.end = batch.extent.end;
            span.extent.max_time = span.extent.max_time.max(batch.extent.max_time);
            span.bytes += batch.bytes;
        }
        _ => spans.push(Row { target: segment.0, ..*batch }),
    }
}

impl Log {
    /// Writes the rows of `segment` to its index file, and returns its spans.
    pub(crate) async fn write_index(
        &self,
        segment: FileNumber,
        generation: Generation,
        source: &std::cell::RefCell<Recent>,
    ) -> Result<Vec<Row>, StorageError> {
        let path = self.0.catalog.path(FileKind::Index, segment);
        let mut writer = TableWriter::create(&self.0.io, &path, generation).await?;
        let (mut spans, mut stride) = (Vec::new(), Vec::new());
        let replicas = source.borrow().replicas(segment);
        for replica in replicas {
            let count = source.borrow().rows(segment, replica).len();
            for start in (0..count).step_by(TableWriter::STRIDE) {
                let range = start..count.min(start + TableWriter::STRIDE);
                source.borrow().rows(segment, replica)[range].clone_into(&mut stride);
                stride.iter().for_each(|row| add_to_spans(&mut spans, segment, row));
                writer.push(&stride).await?;
            }
        }
        writer.finish().await?;
        Ok(spans)
    }

    pub(super) async fn index_of(&self, segment: FileNumber) -> Result<Rc<Table>, StorageError> {
        let indexes = &self.0.indexes;
        if let Some(table) = indexes.open_indexes.borrow_mut().get(&segment) {
            return Ok(table.clone());
        }
        let path = self.0.catalog.path(FileKind::Index, segment);
        let generation = self.0.catalog.segment(segment)?.generation;
        let table = Table::open(&self.0.io, path, generation, indexes.pages.clone()).await?;
        indexes.open_indexes.borrow_mut().put(segment, table.clone());
        Ok(table)
    }

    /// Runs `search` on a segment's index. If that fails, it rebuilds the index and runs it again.
    pub(crate) async fn with_index<T>(
        &self,
        segment: FileNumber,
        mut search: impl AsyncFnMut(Rc<Table>) -> Result<T, StorageError>,
    ) -> Result<T, StorageError> {
        let mut attempt = async || search(self.index_of(segment).await?).await;
        if let Ok(found) = attempt().await {
            return Ok(found);
        }
        // Another reader may have rebuilt it meanwhile, or the error may have passed.
        let _alone = self.0.indexes.rebuilding_index.acquire(1).await;
        self.0.indexes.close(segment);
        match attempt().await {
            Err(error) if error.is_loss() => {
                self.report(format_args!("{error}; rebuilding that index"));
                Box::pin(self.rebuild_index(segment)).await?;
                attempt().await
            }
            outcome => outcome,
        }
    }

    async fn rebuild_index(&self, segment: FileNumber) -> Result<(), StorageError> {
        // An empty index in place of a missing segment's would outlast the segment's return.
        self.0.catalog.segment_file(segment).await?;
        let found = self.scan_segment(segment).await?;
        let void = self.0.catalog.manifest().void.get(&segment).cloned().unwrap_or_default();
        let batches = found.entries.into_iter().filter_map(|entry| {
            let is_void = void.binary_search(&entry.location.position).is_ok();
            let extent = entry.header.body.extent().filter(|_| !is_void)?;
            Some((entry.header.replica, extent, entry.location))
        });
        // A batch that was carried here lies behind later ones.
        let mut batches: Vec<_> = batches.collect();
        batches.sort_unstable_by_key(|(replica, extent, _)| (*replica, extent.end));
        let mut rows = Recent::default();
        for (replica, extent, location) in batches {
            rows.add(replica, extent, location);
        }
        let generation = self.0.catalog.segment(segment)?.generation;
        self.write_index(segment, generation, &rows.into()).await?;
        self.0.indexes.close(segment);
        Ok(())
    }
}
