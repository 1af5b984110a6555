//! Keeps the key index's files few, and gives back the space of rows that are of no more use.

use std::collections::BTreeMap;

use ringmq_record::{Offset, ReplicaId};
use rustc_hash::FxHashMap;

use super::manifest::{Coverage, KeyFile};
use super::row::{KeyHash, KeyRow};
use super::{Horizon, KeyIndex};
use crate::StorageError;
use crate::format::FileNumber;
use crate::index::{Leaves, TableWriter};

/// This many files of about one size are merged.
const MERGE_WIDTH: usize = 4;
const MAX_INPUTS: usize = 12;
/// A file has at most this many times the rows of one flush, as its writer holds a row for each
/// page, and a merge needs the disk space of its output.
const MAX_FLUSHES_PER_FILE: u64 = 128;
/// With this many files waiting to be merged, no more should be made.
const MAX_BACKLOG: usize = 48;

type Files = Vec<(FileNumber, KeyFile)>;
type Horizons = FxHashMap<ReplicaId, Horizon>;

impl KeyIndex {
    fn max_file_rows(&self) -> u64 {
        self.log.0.config.max_entries_per_segment as u64 * MAX_FLUSHES_PER_FILE
    }

    /// The files that may still grow, by size.
    fn tiers(&self) -> Vec<Files> {
        let mut tiers: BTreeMap<u32, Files> = BTreeMap::new();
        for (number, file) in self.files() {
            if file.rows <= self.max_file_rows() / MERGE_WIDTH as u64 {
                tiers.entry(file.rows.ilog(MERGE_WIDTH as u64)).or_default().push((number, file));
            }
        }
        tiers.into_values().filter(|tier| tier.len() >= MERGE_WIDTH).collect()
    }

    /// Takes as many of `files` as one merge can, and at least one.
    fn take_inputs(&self, files: &mut Files) -> Files {
        let mut rows = 0;
        let fitting = files.iter().take(MAX_INPUTS).take_while(|(_, file)| {
            rows += file.rows;
            rows <= self.max_file_rows()
        });
        let count = fitting.count().max(1);
        files.drain(..count).collect()
    }

    /// Waits until merging has kept up well enough for another flush.
    pub async fn room_for_file(&self) {
        self.changed.until(|| self.tiers().iter().map(Vec::len).sum::<usize>() < MAX_BACKLOG).await;
    }

    /// Waits until there is a file, or anything else for [`tidy`](Self::tidy).
    pub async fn in_use(&self) {
        let state = &self.state;
        let in_use = || state.borrow().is_unsaved || !state.borrow().manifest.files.is_empty();
        self.changed.until(in_use).await;
    }

    /// Waits until [`tidy`](Self::tidy) has work even if no horizon has moved.
    pub async fn untidy(&self) {
        self.changed.until(|| self.state.borrow().is_unsaved || !self.tiers().is_empty()).await;
    }

    /// Forgets the replicas that have no horizon. Then rewrites every file if half of all rows may
    /// be useless, and otherwise does one merge if any is due.
    pub async fn tidy(
        &self,
        horizon_of: impl Fn(ReplicaId) -> Option<Horizon>,
    ) -> Result<(), StorageError> {
        let replicas: Vec<_> = self.state.borrow().manifest.replicas.keys().copied().collect();
        let mut horizons = Horizons::default();
        for replica in replicas {
            match horizon_of(replica) {
                Some(horizon) => drop(horizons.insert(replica, horizon)),
                None => self.forget(replica),
            }
        }
        let mut files = self.files();
        let rows: u64 = files.iter().map(|(_, file)| file.rows).sum();
        let (mut useless, mut any_is_live) = (self.state.borrow().manifest.orphans, false);
        for (replica, coverage) in &mut self.state.borrow_mut().manifest.replicas {
            let horizon = horizons[replica];
            coverage.from = coverage.from.max(horizon.start);
            useless += useless_rows(coverage, horizon);
            any_is_live |= coverage.from < coverage.flushed;
        }
        if rows > 0 && !any_is_live {
            // This needs no space, unlike a merge.
            let all: Vec<_> = files.iter().map(|(number, _)| *number).collect();
            self.replace(self.wipes(), &all, None);
            self.sweep(Files::new(), &horizons).await?;
        } else if rows > 0 && useless >= rows.div_ceil(2) {
            files.sort_by_key(|(_, file)| file.rows);
            self.sweep(files, &horizons).await?;
        } else if let Some(tier) = self.tiers().first_mut() {
            self.merge(self.take_inputs(tier), &horizons).await?;
        }
        self.save().await
    }

    async fn sweep(&self, mut files: Files, horizons: &Horizons) -> Result<(), StorageError> {
        let orphans = self.state.borrow().manifest.orphans;
        let within_files = |(&replica, coverage): (&ReplicaId, &Coverage)| {
            (replica, horizons[&replica].up_to(coverage.flushed))
        };
        let swept: Vec<_> =
            self.state.borrow().manifest.replicas.iter().map(within_files).collect();
        while !files.is_empty() {
            self.merge(self.take_inputs(&mut files), horizons).await?;
            self.save().await?;
        }
        let mut state = self.state.borrow_mut();
        state.manifest.orphans = state.manifest.orphans.saturating_sub(orphans);
        for (replica, horizon) in swept {
            state.manifest.replicas.entry(replica).and_modify(|coverage| coverage.swept = horizon);
        }
        state.is_unsaved = true;
        Ok(())
    }

    async fn merge(&self, inputs: Files, horizons: &Horizons) -> Result<(), StorageError> {
        let (wipes, numbers) = (self.wipes(), inputs.iter().map(|(number, _)| *number));
        let numbers: Vec<_> = numbers.collect();
        if !numbers.iter().all(|&number| self.lists(number)) {
            return Ok(());
        }
        let fill = async |writer: &mut TableWriter<'_>| {
            let mut heads = Vec::new();
            for &(number, file) in &inputs {
                let blame = |error: &StorageError| self.blame(number, error);
                let mut rows = Leaves::new(self.table(number, file).await.inspect_err(blame)?);
                let first = rows.next().await.inspect_err(blame)?;
                heads.extend(first.map(|row| (KeyRow::from_table(row), rows, number)));
            }
            let mut sieve = Sieve { horizons, previous: None, last_compacted: None };
            while let Some(least) = (0..heads.len()).min_by_key(|&at| heads[at].0.order()) {
                let (row, rows, number) = &mut heads[least];
                if sieve.keeps(*row) {
                    writer.push(&[row.to_table()]).await?;
                }
                match rows.next().await.inspect_err(|error| self.blame(*number, error))? {
                    Some(next) => *row = KeyRow::from_table(next),
                    None => drop(heads.swap_remove(least)),
                }
            }
            Ok(())
        };
        let merged = self.write_table(fill).await?;
        self.replace(wipes, &numbers, Some(merged));
        Ok(())
    }
}

impl Horizon {
    fn up_to(self, end: Offset) -> Self {
        Self { start: self.start.min(end), compacted_until: self.compacted_until.min(end) }
    }
}

/// At most how many of a replica's rows in files have become useless since the last sweep.
fn useless_rows(coverage: &Coverage, horizon: Horizon) -> u64 {
    let (now, then) = (horizon.up_to(coverage.flushed), coverage.swept);
    let expired = now.start.0 - then.start.0;
    let compacted = now.compacted_until.0 - then.compacted_until.max(now.start).0;
    (expired.max(0) + compacted.max(0)).cast_unsigned().min(coverage.rows)
}

/// Picks the rows worth keeping from those of a merge, in order.
struct Sieve<'a> {
    horizons: &'a Horizons,
    previous: Option<KeyRow>,
    /// The greatest offset seen of a key in a compacted range.
    last_compacted: Option<(KeyHash, ReplicaId, Offset)>,
}

impl Sieve<'_> {
    fn keeps(&mut self, row: KeyRow) -> bool {
        let Some(horizon) = self.horizons.get(&row.posting.replica) else { return false };
        // A replica that is forgotten and then indexed again has its rows twice.
        if self.previous.replace(row) == Some(row) || row.posting.offset < horizon.start {
            return false;
        }
        if row.posting.offset >= horizon.compacted_until || !row.hash.is_of_whole_key() {
            return true;
        }
        // Rows come by falling time, so unless clocks went back a key's last record comes first.
        let this = Some((row.hash, row.posting.replica, row.posting.offset));
        let is_later = this > self.last_compacted;
        self.last_compacted = self.last_compacted.max(this);
        is_later
    }
}
