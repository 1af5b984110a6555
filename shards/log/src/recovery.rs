//! Opening a log, as the recovery table in `docs/storage.md` says.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ringmq_io::{Access, File, Io};
use ringmq_record::{ReplicaId, SiteId};

use crate::catalog::{Catalog, Directories};
use crate::error::{AtPath, StorageError};
use crate::format::{
    Checkpoint, FileKind, FileNumber, Identity, MANIFEST, Manifest, SegmentRecord, Stage,
};
use crate::scan::{End, Scan, ScannedEntry, scan, was_written};
use crate::{KeyIndex, Log, LogConfig, mirrored};

/// A log that is being opened. Take the checkpoint, replay every segment, then start it. Nothing
/// is written before the start, so this also serves to look at a log.
pub struct Recovery {
    log: Log,
    unsealed: VecDeque<FileNumber>,
    /// Segments at the end that hold nothing.
    unused: Vec<FileNumber>,
    is_new: bool,
}

impl Recovery {
    /// Reads the manifest.
    pub async fn begin(
        io: &Io,
        directories: impl Into<Directories>,
        config: LogConfig,
    ) -> Result<Self, StorageError> {
        let directories = directories.into();
        let directory = &directories.data;
        let path = directory.join(MANIFEST);
        let (manifest, is_new, damaged) = match mirrored::read::<Manifest>(io, &path).await {
            Ok(read) => (read.value, false, read.one_copy_is_bad),
            Err(error) if error.is_missing() => {
                let names = io.list(directory).at(directory)?;
                if names.iter().any(|name| FileKind::parse(name).is_some()) {
                    let reason = "it is missing, although the log has other files";
                    return Err(StorageError::damaged(&path, reason));
                }
                let identity = Identity { site: SiteId(io.random()), ..Identity::default() };
                (Manifest { identity, ..Manifest::default() }, true, false)
            }
            Err(error) => return Err(error),
        };
        let unsealed = manifest.segments.keys().copied();
        let unsealed: VecDeque<_> =
            unsealed.filter(|&number| manifest.directory_of(number).is_none()).collect();
        let first_unsealed = unsealed.front().copied().unwrap_or(manifest.next_number);
        let log = Log::new(io.clone(), config, Catalog::new(io.clone(), directories, manifest));
        log.0.first_unsealed.set(first_unsealed);
        if damaged {
            log.report(StorageError::damaged(&path, "one of its two copies fails its checksum"));
        }
        log.read_reserve().await?;
        KeyIndex::check_format(&log).await?;
        Ok(Self { log, unsealed, unused: Vec::new(), is_new })
    }

    /// The log, for [`Log::publish`] during replay.
    pub fn log(&self) -> &Log {
        &self.log
    }

    /// Each replica's state, as of some time after the last sealed segment.
    pub async fn checkpoint(&self) -> Result<BTreeMap<ReplicaId, Vec<u8>>, StorageError> {
        let shared = &self.log.0;
        let mut replicas = BTreeMap::new();
        let records = shared.catalog.manifest().checkpoints.clone();
        for record in records {
            let path = shared.catalog.path(FileKind::Checkpoint, record.number);
            let read = mirrored::read::<Checkpoint>(&shared.io, &path).await?;
            if read.one_copy_is_bad {
                let reason = "one of its two copies fails its checksum";
                self.log.report(StorageError::damaged(&path, reason));
                shared.checkpoint_is_damaged.set(true);
            }
            for (replica, state) in read.value.replicas {
                match state {
                    Some(state) => replicas.insert(replica, state),
                    None => replicas.remove(&replica),
                };
            }
        }
        Ok(replicas)
    }

    /// Notes that entries were lost. That is stored before sealing can hide it.
    pub fn doubt(&self) {
        self.log.0.catalog.note(|manifest| manifest.identity.is_doubtful = true);
    }

    /// The entries of the next unsealed segment. The checkpoint may already reflect some.
    pub async fn next_segment(&mut self) -> Result<Option<Vec<ScannedEntry>>, StorageError> {
        let Some(segment) = self.unsealed.pop_front() else { return Ok(None) };
        let found = self.log.scan_segment(segment).await?;
        let shared = &self.log.0;
        if found.may_have_lost_entries {
            self.doubt();
        }
        for entry in &found.entries {
            shared.indexes.recent.borrow_mut().note_written(&entry.header, entry.location);
        }
        let was_open =
            matches!(shared.catalog.manifest().segments[&segment].stage, Stage::Open { .. });
        if was_open && found.entries.is_empty() && found.damage.is_empty() {
            self.unused.push(segment);
            return Ok(Some(found.entries));
        }
        let empty = self.unused.drain(..).map(|unused| (unused, 0));
        for (segment, length) in empty.chain([(segment, found.length)]) {
            shared.catalog.note(|manifest| manifest.set_stage(segment, Stage::Closed { length }));
            shared.closed.borrow_mut().push_back(segment);
        }
        Ok(Some(found.entries))
    }

    /// Makes what was replayed durable, and starts writing.
    pub async fn start(self) -> Result<Log, StorageError> {
        assert!(self.unsealed.is_empty(), "every segment is replayed first");
        let (log, shared) = (&self.log, &self.log.0);
        let catalog = &shared.catalog;
        // A killed process leaves writes and renames that a power cut could still undo.
        let replayed = shared.closed.borrow().clone();
        for segment in replayed {
            if let Some(file) = log.open_if_present(segment).await? {
                file.sync().await.at(&catalog.path(FileKind::Segment, segment))?;
            }
        }
        catalog.sync_names().await?;
        log.confirm_reserve().await?;
        if self.is_new {
            catalog.commit(|_| {}).await?;
        }
        for directory in BTreeSet::from([log.directory(), log.index_directory()]) {
            for name in shared.io.list(directory).at(directory)? {
                if let Some((kind, number)) = FileKind::parse(&name)
                    && !{ catalog.manifest().lists(kind, number) }
                {
                    catalog.discard_path(&directory.join(name)).await;
                }
            }
        }
        shared.io.spawn(log.clone().write_forever());
        shared.io.spawn(log.clone().prepare_segments_forever(self.unused));
        shared.io.spawn(log.clone().merge_directories_forever());
        shared.io.spawn(log.clone().shed_forever());
        let cutter = log.clone();
        shared.io.spawn(async move { cutter.cut_sealed_segments().await });
        Ok(self.log)
    }
}

impl Log {
    async fn open_if_present(&self, segment: FileNumber) -> Result<Option<File>, StorageError> {
        let path = self.0.catalog.path(FileKind::Segment, segment);
        match self.0.io.open(&path, Access::Read).await.at(&path) {
            Err(error) if error.is_missing() => Ok(None),
            opened => opened.map(Some),
        }
    }

    async fn has_written_successor(&self, segment: FileNumber) -> Result<bool, StorageError> {
        let successor = {
            let manifest = self.0.catalog.manifest();
            let later = manifest.segments.range(segment..).skip(1);
            let mut unsealed =
                later.filter(|(_, record)| !matches!(record.stage, Stage::Sealed { .. }));
            unsealed.next().map(|(&number, record)| (number, record.generation))
        };
        let Some((number, generation)) = successor else { return Ok(false) };
        let Some(file) = self.open_if_present(number).await? else { return Ok(false) };
        was_written(&file, generation).await.at(&self.0.catalog.path(FileKind::Segment, number))
    }

    /// Reads a whole segment, and reports its damage.
    pub async fn scan_segment(&self, segment: FileNumber) -> Result<Scan, StorageError> {
        let path = self.0.catalog.path(FileKind::Segment, segment);
        let SegmentRecord { generation, stage } = self.0.catalog.segment(segment)?;
        let (end, expected) = match stage {
            Stage::Closed { length } | Stage::Sealed { length, .. } => (End::At(length), length),
            Stage::Open { allocated } => match self.has_written_successor(segment).await? {
                true => (End::AtClosingMarker, allocated),
                false => (End::Unknown, allocated),
            },
        };
        let (mut found, present) = match self.open_if_present(segment).await? {
            Some(file) => {
                let found = scan(&file, segment, generation, end).await.at(&path)?;
                let found = found.map_err(|newer| StorageError::too_new(&path, newer))?;
                (found, file.length().at(&path)?)
            }
            None => (Scan::default(), 0),
        };
        if present < expected.into() && found.damage.last().is_none_or(|last| last.end < expected) {
            found.damage.push(present as u32..expected);
        }
        found.may_have_lost_entries |= present < expected.into();
        self.report_damage(segment, &found);
        Ok(found)
    }
}
