//! The key index of one log: from a key's hash to the offsets and times of its records.
//!
//! It knows nothing of segments, as offsets never change. Rows gather in memory and are flushed
//! to immutable tables, which are merged. A row is only a hint, which the reader checks against
//! the record; what the index promises is that no record in a covered range lacks its row. When
//! it cannot keep that promise, it forgets everything and is filled again.

mod lookup;
mod manifest;
mod merge;
mod row;

use std::cell::{Cell, RefCell};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use lru::LruCache;
use ringmq_io::sync::{Budget, Signal};
use ringmq_record::{Keyed, Offset, ReplicaId};
use rkyv::{Archive, Deserialize, Serialize};

pub use self::lookup::Lookup;
use self::manifest::{Coverage, DIRECTORY, KeyFile, KeyManifest, Secret};
use self::row::{Fresh, KeyRow};
pub use self::row::{KeyHash, Posting};
use crate::format::{FileNumber, MANIFEST};
use crate::index::{Table, TableWriter};
use crate::{Log, StorageError};

const OPEN_TABLES: NonZeroUsize = NonZeroUsize::new(24).unwrap();

/// Which of a replica's rows are of no more use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Horizon {
    /// All below this.
    pub start: Offset,
    /// Of those below this, all but the last of each key.
    pub compacted_until: Offset,
}

/// One task adds rows and flushes, another tidies, and any may look keys up.
pub struct KeyIndex {
    log: Log,
    directory: PathBuf,
    state: RefCell<State>,
    /// The files changed, or the manifest needs saving.
    changed: Signal,
    open_tables: RefCell<LruCache<FileNumber, Rc<Table>>>,
    saving: Budget,
    secret_is_stored: Cell<bool>,
}

/// It changes first, and is saved afterwards: any saved manifest is true of the files it lists.
#[derive(Default)]
struct State {
    manifest: KeyManifest,
    fresh: Fresh,
    /// A file that was begun before the last wipe is never listed.
    wipes: u64,
    is_unsaved: bool,
    /// To be deleted with the next save.
    unlisted: Vec<FileNumber>,
}

impl KeyIndex {
    /// Opens the index of a log that has taken no records since recovery, or starts an empty one.
    pub async fn open(log: &Log, end_of: impl Fn(ReplicaId) -> Option<Offset>) -> Self {
        let index = Self {
            log: log.clone(),
            directory: log.index_directory().join(DIRECTORY),
            state: RefCell::default(),
            changed: Signal::default(),
            open_tables: RefCell::new(LruCache::new(OPEN_TABLES)),
            saving: Budget::new(1),
            secret_is_stored: Cell::new(false),
        };
        let io = &log.0.io;
        index.state.borrow_mut().manifest.secret = Secret(io.random(), io.random());
        let names = io.list(&index.directory).unwrap_or_default();
        if names.iter().any(|name| name == MANIFEST) {
            match index.load(&names, end_of).await {
                Ok(manifest) => {
                    index.state.borrow_mut().manifest = manifest;
                    index.secret_is_stored.set(true);
                }
                Err(error) => {
                    log.report(format_args!("{error}; rebuilding the key index"));
                    index.disown().await;
                }
            }
        }
        index.remove_unlisted(&names).await;
        index
    }

    pub fn hash(&self, key: &[u8]) -> KeyHash {
        KeyHash::new(self.state.borrow().manifest.secret, key, key.len())
    }

    /// The offsets whose records all have their rows.
    pub fn covered(&self, replica: ReplicaId) -> Option<Range<Offset>> {
        let state = self.state.borrow();
        state.manifest.replicas.get(&replica).map(|coverage| coverage.from..coverage.indexed)
    }

    /// The offset from which a replica that begins at `start` is to be [added](Self::add).
    pub fn resume(&self, replica: ReplicaId, start: Offset) -> Offset {
        let mut state = self.state.borrow_mut();
        let coverage = state.manifest.replicas.entry(replica).or_insert(Coverage::empty(start));
        if coverage.indexed < start {
            (coverage.from, coverage.indexed) = (start, start);
        }
        coverage.indexed
    }

    /// Covers `offsets`, whose only keyed record, if any, is `record`. It shows at least
    /// [`KeyHash::HASHED_BYTES`] of its key. False if the index no longer ends where they begin.
    pub fn add(&self, replica: ReplicaId, offsets: Range<Offset>, record: Option<&Keyed>) -> bool {
        let State { manifest, fresh, .. } = &mut *self.state.borrow_mut();
        let coverage = manifest.replicas.get_mut(&replica);
        let Some(coverage) = coverage.filter(|coverage| coverage.indexed == offsets.start) else {
            return false;
        };
        coverage.indexed = offsets.end;
        if let Some(record) = record {
            let hash = KeyHash::new(manifest.secret, record.key_front, record.key_bytes);
            let posting = Posting { time: record.timestamp, replica, offset: record.offset };
            fresh.push(KeyRow { hash, posting });
            coverage.rows += 1;
        }
        true
    }

    /// Stops covering a replica. Its rows go when their files are next rewritten.
    pub fn forget(&self, replica: ReplicaId) {
        let mut state = self.state.borrow_mut();
        if let Some(coverage) = state.manifest.replicas.remove(&replica) {
            let offsets = (coverage.indexed.0 - coverage.swept.start.0).max(0).cast_unsigned();
            state.manifest.orphans += coverage.rows.min(offsets);
            state.is_unsaved = true;
            self.changed.notify();
        }
    }

    /// Whether nothing more should be added before a flush. That many rows, with the slack of
    /// their vectors, take the share of memory that [`LogConfig::new`](crate::LogConfig::new) leaves.
    pub fn is_full(&self) -> bool {
        self.state.borrow().fresh.rows >= self.log.0.config.max_entries_per_segment
    }

    /// Writes the rows in memory to a file. Nothing may be added meanwhile.
    pub async fn flush(&self) -> Result<(), StorageError> {
        let (wipes, rows) = (self.state.borrow().wipes, self.state.borrow().fresh.rows);
        let fill = async |writer: &mut TableWriter<'_>| {
            for bucket in 0..Fresh::BUCKETS {
                self.state.borrow_mut().fresh.sort_bucket(bucket);
                for start in (0..).step_by(TableWriter::STRIDE) {
                    let stride: Vec<_> = (self.state.borrow().fresh.bucket(bucket).iter())
                        .skip(start)
                        .take(TableWriter::STRIDE)
                        .map(|row| row.to_table())
                        .collect();
                    if stride.is_empty() {
                        break;
                    }
                    writer.push(&stride).await?;
                }
            }
            Ok(())
        };
        let written = if rows > 0 { Some(self.write_table(fill).await?) } else { None };
        if self.replace(wipes, &[], written) {
            let State { manifest, fresh, .. } = &mut *self.state.borrow_mut();
            *fresh = Fresh::default();
            manifest.replicas.values_mut().for_each(|coverage| coverage.flushed = coverage.indexed);
        }
        self.save().await
    }

    async fn write_table(
        &self,
        fill: impl AsyncFnOnce(&mut TableWriter<'_>) -> Result<(), StorageError>,
    ) -> Result<(FileNumber, KeyFile), StorageError> {
        let number = self.state.borrow().manifest.next_number;
        self.state.borrow_mut().manifest.next_number = FileNumber(number.0.wrapping_add(1));
        let (path, generation) = (self.path(number), self.log.0.catalog.new_generation());
        let written = async {
            self.create_directory()?;
            let mut writer = TableWriter::create(&self.log.0.io, &path, generation).await?;
            fill(&mut writer).await?;
            writer.finish().await
        };
        let written = written.await;
        if written.is_err() {
            self.remove(&path).await;
        }
        Ok((number, KeyFile { generation, rows: written? }))
    }

    /// Lists `new` in place of `old`, unless there have been more than `wipes` by now.
    fn replace(&self, wipes: u64, old: &[FileNumber], new: Option<(FileNumber, KeyFile)>) -> bool {
        let mut state = self.state.borrow_mut();
        let is_current = state.wipes == wipes;
        for number in old {
            self.open_tables.borrow_mut().pop(number);
            if state.manifest.files.remove(number).is_some() {
                state.unlisted.push(*number);
            }
        }
        match new {
            Some((number, file)) if is_current && file.rows > 0 => {
                state.manifest.files.insert(number, file);
            }
            unwanted => state.unlisted.extend(unwanted.map(|(number, _)| number)),
        }
        state.is_unsaved = true;
        self.changed.notify();
        is_current
    }

    fn files(&self) -> Vec<(FileNumber, KeyFile)> {
        self.state.borrow().manifest.files.iter().map(|(&number, &file)| (number, file)).collect()
    }

    fn lists(&self, number: FileNumber) -> bool {
        self.state.borrow().manifest.files.contains_key(&number)
    }

    async fn table(&self, number: FileNumber, file: KeyFile) -> Result<Rc<Table>, StorageError> {
        if let Some(table) = self.open_tables.borrow_mut().get(&number) {
            return Ok(table.clone());
        }
        let (io, pages) = (&self.log.0.io, self.log.0.indexes.pages.clone());
        let table = Table::open(io, self.path(number), file.generation, pages).await?;
        if self.lists(number) {
            self.open_tables.borrow_mut().put(number, table.clone());
        }
        Ok(table)
    }

    /// Starts again from nothing if `error`, met in a file, means that listed rows are lost.
    fn blame(&self, number: FileNumber, error: &StorageError) {
        if !self.lists(number) || error.is_shortage() {
            return;
        }
        if error.is_too_new() {
            return self.log.report(error);
        }
        self.log.report(format_args!("{error}; rebuilding the key index"));
        let all: Vec<_> = self.files().into_iter().map(|(number, _)| number).collect();
        self.replace(0, &all, None);
        let mut state = self.state.borrow_mut();
        state.manifest.replicas.clear();
        (state.manifest.orphans, state.fresh) = (0, Fresh::default());
        state.wipes += 1;
    }

    /// How often the index has started again from nothing since it was opened.
    pub fn wipes(&self) -> u64 {
        self.state.borrow().wipes
    }

    /// Waits until [`wipes`](Self::wipes) is no longer `seen`.
    pub async fn wiped_after(&self, seen: u64) {
        self.changed.until(|| self.wipes() != seen).await;
    }
}
