//! Checks the live batches of a sealed segment, in the order in which they lie on the disk.

use std::collections::BTreeMap;
use std::rc::Rc;

use ringmq_record::ReplicaId;

use super::disk;
use crate::error::StorageError;
use crate::format::{FileNumber, Row, Stage};
use crate::index::Table;
use crate::{Fate, Location, Log};

/// Short enough that a producer's write behind it on the disk does not wait long.
const STRETCH_BYTES: u32 = 256 << 10;
const ROWS_PER_TURN: usize = 256;

/// What the check of one segment found. The damage itself is reported and suspected.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scrubbed {
    pub bytes: u64,
    pub damaged_batches: usize,
    /// Whether its index lacks batches that it had, which [`Log::find_gap`] can then find.
    pub has_lost_batches: bool,
}

/// A segment's rows, by the stretch in which they begin.
type Stretches = BTreeMap<u32, Vec<Row>>;

impl Log {
    /// `pace` is told of the bytes that were read, and may wait.
    pub async fn scrub(
        &self,
        segment: FileNumber,
        fate: impl Fn(ReplicaId) -> Fate,
        pace: impl AsyncFn(usize),
    ) -> Scrubbed {
        let stage = || self.0.catalog.manifest().segments.get(&segment).map(|it| it.stage);
        let mut scrubbed = Scrubbed::default();
        let Some(Stage::Sealed { batches, .. }) = stage() else { return scrubbed };
        let stretches = match self.stretches(segment, &pace).await {
            Ok(stretches) => stretches,
            Err(error) if error.is_shortage() || stage().is_none() => return scrubbed,
            Err(error) if error.is_too_new() => {
                self.report(error);
                return scrubbed;
            }
            Err(error) => {
                self.report(error);
                Stretches::new()
            }
        };
        scrubbed.has_lost_batches =
            stretches.values().map(Vec::len).sum::<usize>() < batches.count as usize;
        for mut rows in stretches.into_values() {
            let held = self.0.retirement.hold();
            if stage().is_none() {
                break;
            }
            rows.retain(|row| {
                let superseded = self.0.catalog.manifest().superseded_below(row.replica, segment);
                row.extent.end > superseded.max(fate(row.replica).start)
            });
            rows.sort_unstable_by_key(|row| row.target);
            let (bytes, damaged) = self.check_stretch(segment, &rows).await;
            drop(held);
            scrubbed.bytes += bytes as u64;
            scrubbed.damaged_batches += damaged;
            pace(bytes).await;
        }
        scrubbed
    }

    async fn stretches(
        &self,
        segment: FileNumber,
        pace: &impl AsyncFn(usize),
    ) -> Result<Stretches, StorageError> {
        let held = self.0.retirement.hold();
        let whole = async |index: Rc<Table>| index.check().await.map(|()| index);
        let index = self.with_index(segment, whole).await?;
        drop(held);
        let (mut rows, mut stretches, mut count) = (index.all_rows().await?, Stretches::new(), 0);
        while let Some(row) = rows.next().await? {
            stretches.entry(row.target / STRETCH_BYTES).or_default().push(row);
            count += 1;
            if count % ROWS_PER_TURN == 0 {
                pace(ROWS_PER_TURN * size_of::<Row>()).await;
            }
        }
        Ok(stretches)
    }

    /// Gives the bytes read, and the number of damaged batches.
    async fn check_stretch(&self, segment: FileNumber, rows: &[Row]) -> (usize, usize) {
        let place =
            |row: &Row| (row.extent, Location { segment, position: row.target, length: row.bytes });
        let batches: Vec<_> = rows.iter().map(place).collect();
        let (mut bytes, mut doubtful) = (0, Vec::new());
        for read in disk::plan(&batches, usize::MAX) {
            let _memory = self.0.reading.acquire(read.size()).await;
            let mut contents = self.read_blocks(&read).await.ok();
            doubtful.extend(read.batches.clone().filter(|&at| {
                contents.as_mut().is_none_or(|(framing, contents)| {
                    read.parse(framing, contents, rows[at].replica, batches[at]).is_none()
                })
            }));
            bytes += read.size();
        }
        // One bad block fails a whole read, so each batch gets a read of its own.
        let mut damaged = 0;
        for at in doubtful {
            let (loaded, more) = self.read_some(rows[at].replica, &batches[at..=at], 0).await;
            (bytes, damaged) = (bytes + more, damaged + usize::from(loaded.is_empty()));
        }
        (bytes, damaged)
    }
}
