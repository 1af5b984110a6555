//! A log's directory: its manifest, and the files that are open for reading.

use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use lru::LruCache;
use ringmq_io::sync::Budget;
use ringmq_io::{Access, File, Io};

use crate::error::{AtPath, StorageError};
use crate::format::archive::Stored;
use crate::format::{
    FileKind, FileNumber, Generation, MANIFEST, MANIFEST_DRAFT, Manifest, SegmentRecord,
};
use crate::mirrored;

/// How many segments, and how many indexes, one log keeps open.
pub(crate) const OPEN_FILES: NonZeroUsize = NonZeroUsize::new(24).unwrap();

/// Where a log's files are. Both directories must exist, and may be the same.
#[derive(Clone, Debug)]
pub struct Directories {
    pub data: PathBuf,
    /// For all that can be rebuilt.
    pub indexes: PathBuf,
}

impl<P: AsRef<Path> + ?Sized> From<&P> for Directories {
    fn from(both: &P) -> Self {
        Self { data: both.as_ref().into(), indexes: both.as_ref().into() }
    }
}

pub(crate) struct Catalog {
    io: Io,
    directory: PathBuf,
    index_directory: PathBuf,
    /// Segments that are being unlisted, for the readers that have found them already.
    retiring: RefCell<BTreeMap<FileNumber, SegmentRecord>>,
    manifest: RefCell<Manifest>,
    next_number: Cell<FileNumber>,
    replacing: Budget,
    commits: Cell<u64>,
    open_segments: RefCell<LruCache<FileNumber, File>>,
}

impl Catalog {
    pub fn new(io: Io, directories: Directories, manifest: Manifest) -> Self {
        Self {
            io,
            directory: directories.data,
            index_directory: directories.indexes,
            retiring: RefCell::default(),
            next_number: Cell::new(manifest.next_number),
            manifest: RefCell::new(manifest),
            replacing: Budget::new(1),
            commits: Cell::new(0),
            open_segments: RefCell::new(LruCache::new(OPEN_FILES)),
        }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn path(&self, kind: FileKind, number: FileNumber) -> PathBuf {
        self.directory_for(kind).join(kind.name(number))
    }

    pub fn directory_for(&self, kind: FileKind) -> &Path {
        match kind {
            FileKind::Index | FileKind::Directory => &self.index_directory,
            FileKind::Segment | FileKind::Checkpoint => &self.directory,
        }
    }

    /// A segment that is listed, or was when the caller's hold on the log began.
    pub fn segment(&self, number: FileNumber) -> Result<SegmentRecord, StorageError> {
        let listed = self.manifest().segments.get(&number).copied();
        let record = listed.or_else(|| self.retiring.borrow().get(&number).copied());
        record.ok_or_else(|| {
            StorageError::damaged(&self.path(FileKind::Segment, number), "it is unlisted")
        })
    }

    /// Returns those of `segments` that are listed.
    pub fn begin_retiring(&self, segments: &[FileNumber]) -> Vec<FileNumber> {
        let manifest = self.manifest();
        let listed =
            segments.iter().filter_map(|number| Some((*number, *manifest.segments.get(number)?)));
        self.retiring.replace(listed.collect());
        self.retiring.borrow().keys().copied().collect()
    }

    pub fn end_retiring(&self) {
        for number in self.retiring.take().keys() {
            self.open_segments.borrow_mut().pop(number);
        }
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
        if self.index_directory != self.directory {
            self.io.sync_directory(&self.index_directory).await.at(&self.index_directory)?;
        }
        self.io.rename(&draft, &current).await.at(&current)?;
        if let Err(error) = self.sync_names().await {
            return self.io.halt(error).await;
        }
        self.note(change);
        self.commits.set(self.commits() + 1);
        Ok(())
    }

    pub fn commits(&self) -> u64 {
        self.commits.get()
    }

    pub async fn sync_names(&self) -> Result<(), StorageError> {
        self.io.sync_directory(&self.directory).await.at(&self.directory)
    }

    /// Deletes a file that the manifest does not list. One that stays is deleted at the next start.
    pub async fn discard(&self, kind: FileKind, number: FileNumber) {
        self.discard_path(&self.path(kind, number)).await;
    }

    pub async fn discard_path(&self, path: &Path) {
        if let Err(error) = self.io.remove(path).await.at(path)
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
