//! A log's directory: its manifest, and the files that are open for reading.

use std::cell::{Cell, Ref, RefCell};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use lru::LruCache;
use ringmq_io::sync::Budget;
use ringmq_io::{Access, File, Io};

use crate::error::{AtPath, StorageError};
use crate::format::archive::Stored;
use crate::format::{FileKind, FileNumber, Generation, MANIFEST, MANIFEST_DRAFT, Manifest};
use crate::mirrored;

/// How many segments, and how many indexes, one log keeps open.
pub(crate) const OPEN_FILES: NonZeroUsize = NonZeroUsize::new(24).unwrap();

pub(crate) struct Catalog {
    io: Io,
    directory: PathBuf,
    manifest: RefCell<Manifest>,
    next_number: Cell<FileNumber>,
    replacing: Budget,
    open_segments: RefCell<LruCache<FileNumber, File>>,
}

impl Catalog {
    pub fn new(io: Io, directory: PathBuf, manifest: Manifest) -> Self {
        Self {
            io,
            directory,
            next_number: Cell::new(manifest.next_number),
            manifest: RefCell::new(manifest),
            replacing: Budget::new(1),
            open_segments: RefCell::new(LruCache::new(OPEN_FILES)),
        }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn path(&self, kind: FileKind, number: FileNumber) -> PathBuf {
        self.directory.join(kind.name(number))
    }

    pub fn manifest(&self) -> Ref<'_, Manifest> {
        self.manifest.borrow()
    }

    pub fn new_number(&self) -> FileNumber {
        self.next_number.replace(FileNumber(self.next_number.get().0 + 1))
    }

    pub fn new_generation(&self) -> Generation {
        Generation(self.io.random())
    }

    /// Notes something that recovery would find out again, to be stored with the next commit.
    /// `change` must not be one that a commit in progress could undo harmfully.
    pub fn note(&self, change: impl FnOnce(&mut Manifest)) {
        change(&mut self.manifest.borrow_mut());
    }

    /// Replaces the manifest with a changed one, durably, and only then in memory. New files must
    /// be synced already. After an error the manifest is unchanged, on disk and here.
    pub async fn commit(&self, change: impl Fn(&mut Manifest)) -> Result<(), StorageError> {
        let _alone = self.replacing.acquire(1).await;
        let mut changed = self.manifest().clone();
        change(&mut changed);
        changed.next_number = self.next_number.get();
        let (draft, current) = (self.directory.join(MANIFEST_DRAFT), self.directory.join(MANIFEST));
        mirrored::write(&self.io, &draft, &changed.encode()).await?;
        // The names of the files that it lists must not be lost where the manifest is not.
        self.sync_names().await?;
        self.io.rename(&draft, &current).await.at(&current)?;
        if let Err(error) = self.sync_names().await {
            return self.io.halt(error).await;
        }
        self.note(change);
        Ok(())
    }

    pub async fn sync_names(&self) -> Result<(), StorageError> {
        self.io.sync_directory(&self.directory).await.at(&self.directory)
    }

    /// Deletes a file that the manifest does not list. One that stays is deleted at the next start.
    pub async fn discard(&self, kind: FileKind, number: FileNumber) {
        let path = self.path(kind, number);
        if let Err(error) = self.io.remove(&path).await.at(&path)
            && !error.is_missing()
        {
            tracing::warn!("cannot delete {error}");
        }
    }

    pub async fn segment_file(&self, segment: FileNumber) -> Result<File, StorageError> {
        if let Some(file) = self.open_segments.borrow_mut().get(&segment) {
            return Ok(file.clone());
        }
        let path = self.path(FileKind::Segment, segment);
        let file = self.io.open(&path, Access::Read).await.at(&path)?;
        self.open_segments.borrow_mut().put(segment, file.clone());
        Ok(file)
    }
}
