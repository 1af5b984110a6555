//! Counts what is live in each sealed segment, by reading the directory files from end to end.

use std::collections::BTreeMap;

use futures_lite::future::yield_now;
use ringmq_record::{Offset, ReplicaId};
use rustc_hash::FxHashMap;

use super::{Class, Fate};
use crate::Log;
use crate::error::StorageError;
use crate::format::{FileNumber, MAX_HEADER_BYTES, PAGE_ROWS, Row, Stage};

const ROWS_PER_TURN: usize = 1024;
/// At most what the echo repeats of a copy, whose header has few fields.
const ECHO_BYTES: u64 = MAX_HEADER_BYTES as u64 / 2;
/// A segment is small if this many like it fit in one.
const SMALL_SHARE: usize = 16;

/// The sealed segments of a log, as they were when the survey began.
#[derive(Debug, Default)]
pub struct Survey {
    pub segments: BTreeMap<FileNumber, SegmentUsage>,
    pub replicas: FxHashMap<ReplicaId, ReplicaUsage>,
}

#[derive(Clone, Copy, Debug)]
pub struct SegmentUsage {
    pub bytes: u64,
    /// Estimated where a span is partly dead, but zero only if nothing is live.
    pub live_bytes: u64,
    /// That of some of its live data.
    pub class: Option<Class>,
    /// What a copy takes for 100 live bytes: small batches have much to repeat in the echo.
    pub copy_percent: u64,
    /// Whether it is far from full, both of bytes and of batches.
    pub is_small: bool,
    /// Whether a copy, which is sorted by replica, would be far quicker to read.
    pub is_scattered: bool,
}

/// A replica's live data.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReplicaUsage {
    pub sealed_bytes: u64,
    /// The part of those that compaction has not seen.
    pub uncompacted_bytes: u64,
    pub sealed_end: Offset,
    pub unsealed_bytes: u64,
}

/// About how many of a span's bytes lie at or above `from`; at least one if any do.
fn bytes_from(span: &Row, from: Offset) -> u64 {
    let (first, end) = (span.extent.first, span.extent.end);
    if from >= end {
        return 0;
    }
    let offsets = |from: Offset| (end.0 - from.0) as u128;
    (u128::from(span.bytes) * offsets(from.max(first))).div_ceil(offsets(first)) as u64
}

impl Log {
    pub async fn survey(&self, fate: impl Fn(ReplicaId) -> Fate) -> Result<Survey, StorageError> {
        loop {
            match self.survey_once(&fate).await {
                Ok(survey) => return Ok(survey),
                Err((_, error)) if !error.is_loss() => return Err(error),
                Err((directory, error)) => self.repair_directory(directory, error).await?,
            }
        }
    }

    async fn survey_once(
        &self,
        fate: &impl Fn(ReplicaId) -> Fate,
    ) -> Result<Survey, (FileNumber, StorageError)> {
        // Spans must not move between files meanwhile: one that is missed would count as dead.
        let _alone = self.0.indexes.rebuilding_directory.acquire(1).await;
        let mut survey = Survey::default();
        let directories: Vec<_> = {
            let manifest = self.0.catalog.manifest();
            for (&number, record) in &manifest.segments {
                if let Stage::Sealed { length, batches, .. } = record.stage {
                    let config = &self.0.config;
                    let echo_bytes = u64::from(batches.count) * ECHO_BYTES;
                    let usage = SegmentUsage {
                        bytes: length.into(),
                        live_bytes: 0,
                        class: None,
                        copy_percent: 100 + 100 * echo_bytes / u64::from(batches.bytes).max(1),
                        is_small: length as usize <= config.segment_bytes / SMALL_SHARE
                            && batches.count as usize
                                <= config.max_entries_per_segment / SMALL_SHARE,
                        is_scattered: batches.is_scattered,
                    };
                    survey.segments.insert(number, usage);
                }
            }
            manifest.directories.keys().copied().collect()
        };
        for directory in directories {
            let counted = self.survey_directory(directory, fate, &mut survey).await;
            counted.map_err(|error| (directory, error))?;
        }
        for (segment, replica, rows) in self.0.indexes.recent.borrow().all() {
            if !survey.segments.contains_key(&segment) {
                let start = fate(replica).start;
                let live = &rows[rows.partition_point(|row| row.extent.end <= start)..];
                let bytes: u64 = live.iter().map(|row| u64::from(row.bytes)).sum();
                survey.replicas.entry(replica).or_default().unsealed_bytes += bytes;
            }
        }
        Ok(survey)
    }

    async fn survey_directory(
        &self,
        directory: FileNumber,
        fate: &impl Fn(ReplicaId) -> Fate,
        survey: &mut Survey,
    ) -> Result<(), StorageError> {
        let table = self.open_directory(directory).await?.expect("only merges unlist a file");
        let mut spans = table.all_rows().await?;
        let (mut rows, mut stale_rows) = (0, 0);
        while let Some(span) = spans.next().await? {
            rows += 1;
            if rows % ROWS_PER_TURN == 0 {
                yield_now().await;
            }
            let manifest = self.0.catalog.manifest();
            let segment = FileNumber(span.target);
            let usage = survey.segments.get_mut(&segment);
            let Some(usage) = usage.filter(|_| manifest.is_current(directory, &span)) else {
                stale_rows += 1;
                continue;
            };
            let Fate { start, class } = fate(span.replica);
            let from = start.max(manifest.superseded_below(span.replica, segment));
            let live_bytes = bytes_from(&span, from);
            if live_bytes > 0 {
                (usage.live_bytes, usage.class) = (usage.live_bytes + live_bytes, Some(class));
                let compaction = manifest.compactions.get(&span.replica);
                let compacted = compaction.map_or(from, |compaction| compaction.end.max(from));
                let replica = survey.replicas.entry(span.replica).or_default();
                replica.sealed_bytes += live_bytes;
                replica.uncompacted_bytes += bytes_from(&span, compacted);
                replica.sealed_end = replica.sealed_end.max(span.extent.end);
            }
        }
        if stale_rows > PAGE_ROWS.max(rows / 2) {
            self.0.indexes.stale_directory.set(Some(directory));
            self.0.files_changed.notify();
        }
        Ok(())
    }
}
