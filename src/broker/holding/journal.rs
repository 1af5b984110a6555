//! A holding partition as its leader reads and writes it, in one term.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use ringmq_record::{BatchBuilder, Candidate, Codec, Offset, Timestamp};
use ringmq_replica::{Completion, Status};

use super::format::{CHECKPOINT_KEY, Entry, key_at};
use crate::broker::routing::Outcome;
use crate::broker::tenure::Tenure;

const READS_AT_ONCE: usize = 16;
/// Wanted records this close together are fetched by one read.
const NEARBY_OFFSETS: i64 = 16;
/// The first stretch in which the last checkpoint is looked for.
const FIRST_SEARCH_OFFSETS: i64 = 256;

/// One batch, which is kept whole or not at all. Nothing else may be appended while it is drafted.
pub struct Draft {
    batch: BatchBuilder,
    now: Timestamp,
    next_event: u32,
    value: Vec<u8>,
    /// The offset of the next record.
    pub next: Offset,
    pub bytes: usize,
}

impl Draft {
    pub fn push(&mut self, entry: &Entry<'_>) -> Offset {
        let (offset, number) = (key_at(self.next), self.next_event.to_be_bytes());
        let key = match entry {
            Entry::Message(_) | Entry::Page(_) => &offset[..],
            Entry::Event(_) => &number,
            Entry::Checkpoint(_) => CHECKPOINT_KEY,
        };
        self.next_event += u32::from(matches!(entry, Entry::Event(_)));
        self.value.clear();
        entry.encode(&mut self.value);
        self.batch.push(self.now, Some(key), Some(&self.value), &[]);
        self.count(key.len() + self.value.len())
    }

    /// Lets compaction take the message or page at `offset`.
    pub fn bury(&mut self, offset: Offset) {
        let key = key_at(offset);
        self.batch.push(self.now, Some(&key), None, &[]);
        self.count(key.len());
    }

    fn count(&mut self, bytes: usize) -> Offset {
        let offset = self.next;
        (self.next, self.bytes) = (offset.after(1), self.bytes + bytes);
        offset
    }
}

pub struct Journal {
    tenure: Rc<Tenure>,
    /// About how much the next leader would have to replay.
    pub tail_bytes: Cell<usize>,
}

impl Journal {
    pub fn new(tenure: Rc<Tenure>) -> Self {
        Self { tenure, tail_bytes: Cell::new(0) }
    }

    /// `events` have been appended since the last checkpoint.
    pub fn draft(&self, events: u32) -> Outcome<Draft> {
        Ok(Draft {
            batch: BatchBuilder::new(Codec::None),
            now: self.tenure.now(),
            next_event: events,
            value: Vec::new(),
            next: self.tenure.status()?.log_end,
            bytes: 0,
        })
    }

    /// See [`Tenure::append`].
    pub fn append(&self, mut draft: Draft) -> Outcome<Completion> {
        let batch = draft.batch.finish();
        let bytes = batch.len();
        let (_, completion) = self.tenure.append(batch)?;
        self.tail_bytes.set(self.tail_bytes.get() + bytes);
        Ok(completion)
    }

    /// The records that make up the ledger: from the last checkpoint, or else from the start.
    pub async fn find_tail(&self) -> Outcome<Range<Offset>> {
        let Status { start, end, .. } = self.tenure.status()?;
        let (mut searched, mut width, mut found) = (end, FIRST_SEARCH_OFFSETS, None);
        while found.is_none() && searched > start {
            let from = Offset(searched.0 - width).max(start);
            let note = |record: Candidate<'_>| {
                if record.key == Some(CHECKPOINT_KEY) {
                    found = Some(record.offset);
                }
            };
            self.tenure.visit(from..searched, note).await?;
            (searched, width) = (from, 2 * width);
        }
        Ok(found.unwrap_or(start)..end)
    }

    /// The values at `offsets`, in their order. `None` is one that compaction has taken.
    pub async fn values(&self, offsets: &[Offset]) -> Outcome<Vec<Option<Bytes>>> {
        let mut wanted: Vec<_> = offsets.iter().copied().zip(0..).collect();
        wanted.sort_unstable();
        self.tenure
            .until_committed(wanted.last().map_or(Offset(0), |(last, _)| last.after(1)))
            .await?;
        let stretches = wanted.chunk_by(|left, right| right.0.0 - left.0.0 <= NEARBY_OFFSETS);
        let reads = stream::iter(stretches).map(|stretch| self.read_stretch(stretch));
        let (mut reads, mut values) = (reads.buffered(READS_AT_ONCE), vec![None; offsets.len()]);
        while let Some(found) = reads.try_next().await? {
            found.into_iter().for_each(|(at, value)| values[at] = Some(value));
        }
        Ok(values)
    }

    /// `wanted` is sorted, and says where each value belongs.
    async fn read_stretch(&self, mut wanted: &[(Offset, usize)]) -> Outcome<Vec<(usize, Bytes)>> {
        let mut found = Vec::with_capacity(wanted.len());
        while let Some((first, last)) = wanted.first().zip(wanted.last()) {
            let keep = |record: Candidate<'_>| {
                let at = wanted.binary_search_by_key(&record.offset, |(offset, _)| *offset).ok();
                let value = at.zip(record.value);
                found.extend(value.map(|(at, it)| (wanted[at].1, Bytes::copy_from_slice(it))));
            };
            let next = self.tenure.visit_some(first.0..last.0.after(1), keep).await?;
            wanted = &wanted[wanted.partition_point(|(offset, _)| *offset < next)..];
        }
        Ok(found)
    }
}
