//! The key index's own manifest: its files, and how far they cover each replica.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ringmq_record::{Offset, ReplicaId};
use rkyv::with::{AsVec, Skip};
use rkyv::{Archive, Deserialize, Serialize};

use super::{Horizon, KeyIndex};
use crate::error::{AtPath, StorageError};
use crate::format::archive::Stored;
use crate::format::{FileNumber, Generation, MANIFEST, MANIFEST_DRAFT};
use crate::{Log, mirrored};

/// In the log's own directory: the secret of the one index that belongs to the log.
const SECRET: &str = "keys.secret";
/// In the log's directory for indexes.
pub(super) const DIRECTORY: &str = "keys";
const EXTENSION: &str = ".keys";
/// More rows than a log can have.
const MAX_COUNT: u64 = 1 << 48;

/// Random. It keys the hashes, and ties an index to its log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub(super) struct Secret(pub u64, pub u64);

#[derive(Debug, Default, Archive, Serialize, Deserialize)]
pub(super) struct KeyManifest {
    pub secret: Secret,
    pub next_number: FileNumber,
    pub files: BTreeMap<FileNumber, KeyFile>,
    #[rkyv(with = AsVec)]
    pub replicas: BTreeMap<ReplicaId, Coverage>,
    /// About how many rows belong to replicas that were forgotten since the last sweep.
    pub orphans: u64,
}

#[derive(Clone, Copy, Debug, Archive, Serialize, Deserialize)]
pub(super) struct KeyFile {
    pub generation: Generation,
    pub rows: u64,
}

/// Every keyed record from `from` has a row: in the files up to `flushed`, and then in memory up
/// to `indexed`.
#[derive(Clone, Copy, Debug, Archive, Serialize, Deserialize)]
pub(super) struct Coverage {
    pub from: Offset,
    pub flushed: Offset,
    #[rkyv(with = Skip)]
    pub indexed: Offset,
    /// How many rows were ever added.
    pub rows: u64,
    /// What the last sweep went by.
    pub swept: Horizon,
}

impl KeyManifest {
    /// Whether an index could have written it, so that no sum or difference of its numbers overflows.
    fn is_plausible(&self) -> bool {
        let is_offset = |offset: &Offset| (0..i64::MAX / 2).contains(&offset.0);
        let is_sound = |&Coverage { from, flushed, rows, swept, .. }: &Coverage| {
            rows < MAX_COUNT
                && [from, flushed, swept.start, swept.compacted_until].iter().all(is_offset)
        };
        self.orphans < MAX_COUNT
            && self.next_number.0 < u32::MAX
            && self.files.keys().all(|number| *number < self.next_number)
            && self.files.values().all(|file| (1..MAX_COUNT).contains(&file.rows))
            && self.replicas.values().all(is_sound)
    }
}

impl Coverage {
    pub fn empty(start: Offset) -> Self {
        let swept = Horizon { start, compacted_until: start };
        Self { from: start, flushed: start, indexed: start, rows: 0, swept }
    }
}

impl KeyIndex {
    pub(super) fn path(&self, number: FileNumber) -> PathBuf {
        self.directory.join(format!("{number:010}{EXTENSION}"))
    }

    /// Fails if a later release has written the index, which opening it would take for damage.
    pub(crate) async fn check_format(log: &Log) -> Result<(), StorageError> {
        let (io, directory) = (&log.0.io, log.index_directory().join(DIRECTORY));
        if io.list(&directory).unwrap_or_default().iter().all(|name| name != MANIFEST) {
            return Ok(());
        }
        let faults = [
            mirrored::read::<KeyManifest>(io, &directory.join(MANIFEST)).await.err(),
            mirrored::read::<Secret>(io, &log.directory().join(SECRET)).await.err(),
        ];
        faults.into_iter().flatten().find(StorageError::is_too_new).map_or(Ok(()), Err)
    }

    /// The stored manifest, if there is one and it describes this log as it is now.
    pub(super) async fn load(
        &self,
        names: &[String],
        end_of: impl Fn(ReplicaId) -> Option<Offset>,
    ) -> Result<KeyManifest, StorageError> {
        let (io, path) = (&self.log.0.io, self.directory.join(MANIFEST));
        let mut manifest = mirrored::read::<KeyManifest>(io, &path).await?.value;
        let secret = mirrored::read::<Secret>(io, &self.log.directory().join(SECRET)).await?.value;
        let is_ahead = |(&replica, coverage): (&ReplicaId, &Coverage)| {
            end_of(replica).is_some_and(|end| end < coverage.flushed)
        };
        if secret != manifest.secret || manifest.replicas.iter().any(is_ahead) {
            return Err(StorageError::damaged(&path, "it was made for another log"));
        }
        if !manifest.is_plausible() {
            return Err(StorageError::damaged(&path, "it holds impossible numbers"));
        }
        for path in manifest.files.keys().map(|&number| self.path(number)) {
            if !names.iter().any(|name| path.ends_with(name)) {
                return Err(StorageError::damaged(&path, "it is missing"));
            }
        }
        manifest.replicas.values_mut().for_each(|coverage| coverage.indexed = coverage.flushed);
        Ok(manifest)
    }

    /// Deletes what a crash or another log left behind.
    pub(super) async fn remove_unlisted(&self, names: &[String]) {
        let files = self.state.borrow().manifest.files.clone();
        let listed: Vec<_> = files.into_keys().map(|number| self.path(number)).collect();
        for name in names.iter().filter(|name| name.ends_with(EXTENSION)) {
            let path = self.directory.join(name);
            if !listed.contains(&path) {
                self.remove(&path).await;
            }
        }
    }

    /// Makes sure that a manifest that was refused is never taken for good later.
    pub(super) async fn disown(&self) {
        let (io, directory) = (&self.log.0.io, self.log.directory());
        self.remove(&directory.join(SECRET)).await;
        self.remove(&self.directory.join(MANIFEST)).await;
        if let Err(error) = io.sync_directory(directory).await.at(directory) {
            self.log.report(error);
        }
    }

    /// A file that stays is deleted at the next start.
    pub(super) async fn remove(&self, path: &Path) {
        if let Err(error) = self.log.0.io.remove(path).await.at(path)
            && !error.is_missing()
        {
            tracing::warn!("cannot delete {error}");
        }
    }

    pub(super) fn create_directory(&self) -> Result<(), StorageError> {
        let directories = [self.log.index_directory(), &self.directory];
        directories.into_iter().try_for_each(|path| self.log.0.io.create_directory(path).at(path))
    }

    /// Stores the manifest, and deletes the files that it no longer lists. They go even if that
    /// fails, as it may have been for lack of space: a crash then costs a rebuild.
    pub(super) async fn save(&self) -> Result<(), StorageError> {
        let _alone = self.saving.acquire(1).await;
        let (contents, unlisted) = {
            let mut state = self.state.borrow_mut();
            if !std::mem::take(&mut state.is_unsaved) {
                return Ok(());
            }
            (state.manifest.encode(), std::mem::take(&mut state.unlisted))
        };
        let outcome = self.replace_manifest(&contents).await;
        self.state.borrow_mut().is_unsaved |= outcome.is_err();
        for number in unlisted {
            self.remove(&self.path(number)).await;
        }
        outcome
    }

    async fn replace_manifest(&self, contents: &[u8]) -> Result<(), StorageError> {
        let (io, directory) = (&self.log.0.io, &self.directory);
        if !self.secret_is_stored.get() {
            let (home, secret) = (self.log.directory(), self.state.borrow().manifest.secret);
            mirrored::write(io, &home.join(SECRET), &secret.encode()).await?;
            io.sync_directory(home).await.at(home)?;
            self.create_directory()?;
            io.sync_directory(self.log.index_directory()).await.at(directory)?;
            self.secret_is_stored.set(true);
        }
        self.create_directory()?;
        let (draft, current) = (directory.join(MANIFEST_DRAFT), directory.join(MANIFEST));
        mirrored::write(io, &draft, contents).await?;
        io.sync_directory(directory).await.at(directory)?;
        io.rename(&draft, &current).await.at(&current)?;
        io.sync_directory(directory).await.at(directory)
    }
}
