//! Looking at a log's files without changing them.

use std::path::PathBuf;
use std::rc::Rc;

use crate::Log;
use crate::error::StorageError;
use crate::format::{FileKind, FileNumber, Stage};
use crate::index::{PageCache, Table};

/// A segment that the manifest lists.
#[derive(Debug)]
pub struct SegmentSummary {
    pub number: FileNumber,
    pub path: PathBuf,
    pub sealed: bool,
}

impl Log {
    pub fn segments(&self) -> Vec<SegmentSummary> {
        let manifest = self.0.catalog.manifest();
        let summary = |(&number, record): (_, &crate::format::SegmentRecord)| SegmentSummary {
            number,
            path: self.0.catalog.path(FileKind::Segment, number),
            sealed: matches!(record.stage, Stage::Sealed { .. }),
        };
        manifest.segments.iter().map(summary).collect()
    }

    /// Reads every index and directory file, and returns what is wrong with them.
    pub async fn check_indexes(&self) -> Vec<StorageError> {
        let manifest = self.0.catalog.manifest().clone();
        let sealed = manifest
            .segments
            .iter()
            .filter(|(number, _)| manifest.lists(FileKind::Index, **number));
        let indexes = sealed.map(|(number, record)| (FileKind::Index, *number, record.generation));
        let directories = manifest.directories.iter();
        let directories =
            directories.map(|(number, record)| (FileKind::Directory, *number, record.generation));
        let mut faults = Vec::new();
        for (kind, number, generation) in indexes.chain(directories) {
            let path = self.0.catalog.path(kind, number);
            let checked = async {
                let cache = Rc::new(PageCache::new(0));
                Table::open(&self.0.io, path, generation, cache).await?.check().await
            };
            faults.extend(checked.await.err());
        }
        faults
    }
}
