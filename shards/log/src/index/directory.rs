//! Which segment holds an offset, without a list of segments in memory for each replica.
//!
//! Sealing writes a segment's spans to a directory file of their own. Files of similar size are
//! merged, so a search looks into a few of them however many segments there are.

use std::collections::BTreeMap;
use std::rc::Rc;

use ringmq_io::sync::promise;
use ringmq_record::{Offset, ReplicaId};

use super::sealed::add_to_spans;
use super::table::{Table, TableWriter};
use crate::Log;
use crate::error::StorageError;
use crate::format::{DirectoryRecord, FileKind, FileNumber, Manifest, PAGE_ROWS, Row, Stage};

const MERGE_WIDTH: usize = 4;
/// Rebuilding collects about this many spans in memory for each file.
const REBUILD_ROWS: usize = 32 << 10;

/// A directory file that is written, and not yet listed.
pub(crate) struct NewDirectory {
    pub number: FileNumber,
    record: DirectoryRecord,
}

impl NewDirectory {
    /// Lists the file as the one for the sealed segments that `covers` picks.
    pub fn list(&self, manifest: &mut Manifest, covers: impl Fn(FileNumber, FileNumber) -> bool) {
        manifest.directories.insert(self.number, self.record);
        for (&segment, record) in &mut manifest.segments {
            if let Stage::Sealed { directory, .. } = &mut record.stage
                && covers(segment, *directory)
            {
                *directory = self.number;
            }
        }
    }
}

impl Log {
    pub(crate) async fn write_directory(
        &self,
        number: FileNumber,
        spans: &[Row],
    ) -> Result<NewDirectory, StorageError> {
        let path = self.0.catalog.path(FileKind::Directory, number);
        let generation = self.0.catalog.new_generation();
        let mut writer = TableWriter::create(&self.0.io, &path, generation).await?;
        for stride in spans.chunks(TableWriter::STRIDE) {
            writer.push(stride).await?;
        }
        Ok(NewDirectory {
            number,
            record: DirectoryRecord { generation, rows: writer.finish().await? },
        })
    }

    /// Opens a directory file; `None` if it has been merged away.
    pub(crate) async fn open_directory(
        &self,
        number: FileNumber,
    ) -> Result<Option<Rc<Table>>, StorageError> {
        let indexes = &self.0.indexes;
        if let Some(table) = indexes.open_directories.borrow().get(&number) {
            return Ok(Some(table.clone()));
        }
        let listed = || self.0.catalog.manifest().directories.get(&number).copied();
        let Some(record) = listed() else { return Ok(None) };
        let path = self.0.catalog.path(FileKind::Directory, number);
        let table = Table::open(&self.0.io, path, record.generation, indexes.pages.clone()).await;
        if listed().is_none() {
            return Ok(None);
        }
        Ok(Some(indexes.open_directories.borrow_mut().entry(number).or_insert(table?).clone()))
    }

    /// The span that holds `offset`, among the sealed segments.
    pub(super) async fn find_span(
        &self,
        replica: ReplicaId,
        offset: Offset,
    ) -> Result<Option<Row>, StorageError> {
        // Every file may be bad, and so may one that a rebuild or a merge lists meanwhile.
        let mut repairs_left = 2 * self.0.catalog.manifest().directories.len();
        // Files get rising numbers, but are not listed in that order.
        let mut searched = Vec::new();
        loop {
            let listed = self.0.catalog.manifest().directories.keys().copied().collect::<Vec<_>>();
            let Some(&number) = listed.iter().find(|number| !searched.contains(*number)) else {
                return Ok(None);
            };
            searched.push(number);
            match self.search_directory(number, replica, offset).await {
                Ok(None) => {}
                Err(error) if repairs_left > 0 && error.is_loss() => {
                    repairs_left -= 1;
                    self.repair_directory(number, error).await?;
                }
                outcome => return outcome,
            }
        }
    }

    async fn search_directory(
        &self,
        number: FileNumber,
        replica: ReplicaId,
        offset: Offset,
    ) -> Result<Option<Row>, StorageError> {
        let Some(table) = self.open_directory(number).await? else { return Ok(None) };
        let mut spans = table.seek(replica, offset).await?;
        while let Some(span) = spans.next().await?.filter(|span| span.replica == replica) {
            let manifest = self.0.catalog.manifest();
            if manifest.is_current(number, &span) {
                let superseded = manifest.superseded_below(replica, FileNumber(span.target));
                return Ok((span.extent.first.max(superseded) <= offset).then_some(span));
            }
        }
        Ok(None)
    }

    /// Runs [`Self::rebuild_directory`] to its end, even if the reader that asked goes away.
    pub(crate) async fn repair_directory(
        &self,
        bad: FileNumber,
        why: StorageError,
    ) -> Result<(), StorageError> {
        let ((done, outcome), log) = (promise(), self.clone());
        self.0.io.spawn(async move { done.keep(log.rebuild_directory(bad, why).await) });
        outcome.await.expect("the task ends only with the shard")
    }

    /// Replaces a bad directory file by reading the indexes of its segments.
    async fn rebuild_directory(
        &self,
        bad: FileNumber,
        why: StorageError,
    ) -> Result<(), StorageError> {
        let _alone = self.0.indexes.rebuilding_directory.acquire(1).await;
        if !self.0.catalog.manifest().directories.contains_key(&bad) {
            return Ok(());
        }
        self.report(format_args!("{why}; rebuilding that directory file"));
        let _held = self.0.retirement.hold();
        let segments: Vec<_> = {
            let manifest = self.0.catalog.manifest();
            let segments = manifest.segments.keys().copied();
            segments.filter(|&segment| manifest.directory_of(segment) == Some(bad)).collect()
        };
        let (mut spans, mut first) = (Vec::new(), 0);
        for (at, &segment) in segments.iter().enumerate() {
            match self.spans_of(segment).await {
                Ok(found) => spans.extend(found),
                // The segment is gone too: its offsets will read as damaged.
                Err(error) if error.is_missing() && self.is_gone(segment).await => {
                    self.report(error)
                }
                Err(error) => return Err(error),
            }
            if spans.len() >= REBUILD_ROWS || at + 1 == segments.len() {
                spans.sort_unstable_by_key(Row::key);
                let new = self.write_directory(self.0.catalog.new_number(), &spans).await?;
                let covered = segments[first]..=segment;
                let covers = |segment, directory| directory == bad && covered.contains(&segment);
                self.0.catalog.commit(|manifest| new.list(manifest, covers)).await?;
                (spans, first) = (Vec::new(), at + 1);
            }
        }
        self.retire_directories(&[bad], |_| {}).await
    }

    /// A segment without spans counts as dead, so a missing index must not pass for this.
    async fn is_gone(&self, segment: FileNumber) -> bool {
        self.0.catalog.segment_file(segment).await.is_err_and(|error| error.is_missing())
    }

    async fn spans_of(&self, segment: FileNumber) -> Result<Vec<Row>, StorageError> {
        self.with_index(segment, async |index| {
            let (mut rows, mut spans) = (index.all_rows().await?, Vec::new());
            while let Some(row) = rows.next().await? {
                add_to_spans(&mut spans, segment, &row);
            }
            Ok(spans)
        })
        .await
    }

    async fn retire_directories(
        &self,
        old: &[FileNumber],
        replace: impl Fn(&mut Manifest),
    ) -> Result<(), StorageError> {
        let change = |manifest: &mut Manifest| {
            replace(manifest);
            manifest.directories.retain(|number, _| !old.contains(number));
        };
        self.0.catalog.commit(change).await?;
        for &number in old {
            self.0.indexes.open_directories.borrow_mut().remove(&number);
            self.0.catalog.discard(FileKind::Directory, number).await;
        }
        self.0.files_changed.notify();
        Ok(())
    }

    /// A directory file that is mostly stale, or enough of about the same size.
    fn directories_to_merge(&self) -> Option<Vec<FileNumber>> {
        if let Some(stale) = self.0.indexes.stale_directory.take() {
            return Some(vec![stale]);
        }
        let mut tiers: BTreeMap<u32, Vec<FileNumber>> = BTreeMap::new();
        for (&number, record) in &self.0.catalog.manifest().directories {
            let pages = record.rows.div_ceil(PAGE_ROWS as u64).max(1);
            tiers.entry(pages.ilog(MERGE_WIDTH as u64)).or_default().push(number);
        }
        tiers.into_values().find(|tier| tier.len() >= MERGE_WIDTH)
    }

    pub(crate) async fn merge_directories_forever(self) {
        loop {
            let inputs = self.0.files_changed.until_some(|| self.directories_to_merge()).await;
            let output = self.0.catalog.new_number();
            let outcome = match self.merge(&inputs, output).await {
                Ok(()) => continue,
                Err((blamed, error)) => {
                    self.0.catalog.discard(FileKind::Directory, output).await;
                    match blamed {
                        Some(input) if !error.is_too_new() => {
                            self.rebuild_directory(input, error).await
                        }
                        _ => Err(error),
                    }
                }
            };
            // Searches still work, in more files.
            if let Err(error) = outcome {
                self.report(format_args!("cannot merge directory files: {error}"));
                self.0.io.sleep(std::time::Duration::from_secs(10)).await;
            }
        }
    }

    /// An error comes with the input that it is blamed on.
    async fn merge(
        &self,
        inputs: &[FileNumber],
        number: FileNumber,
    ) -> Result<(), (Option<FileNumber>, StorageError)> {
        let _alone = self.0.indexes.rebuilding_directory.acquire(1).await;
        let mut heads = Vec::new();
        for &input in inputs {
            let blame = |error| (Some(input), error);
            let Some(table) = self.open_directory(input).await.map_err(blame)? else {
                return Ok(());
            };
            let mut rows = table.all_rows().await.map_err(blame)?;
            heads.extend(rows.next().await.map_err(blame)?.map(|row| (row, rows, input)));
        }
        let unblamed = |error| (None, error);
        let path = self.0.catalog.path(FileKind::Directory, number);
        let generation = self.0.catalog.new_generation();
        let mut writer =
            TableWriter::create(&self.0.io, &path, generation).await.map_err(unblamed)?;
        while let Some(least) = (0..heads.len()).min_by_key(|&at| heads[at].0.key()) {
            let (row, rows, input) = &mut heads[least];
            if self.0.catalog.manifest().is_current(*input, row) {
                writer.push(&[*row]).await.map_err(unblamed)?;
            }
            match rows.next().await.map_err(|error| (Some(*input), error))? {
                Some(next) => *row = next,
                None => drop(heads.swap_remove(least)),
            }
        }
        let rows = writer.finish().await.map_err(unblamed)?;
        let merged = NewDirectory { number, record: DirectoryRecord { generation, rows } };
        let covers = |_, directory| inputs.contains(&directory);
        self.retire_directories(inputs, |manifest| merged.list(manifest, covers))
            .await
            .map_err(unblamed)
    }
}
