//! Reads the batches of many replicas in the order in which they lie on disk. Replica by replica,
//! each batch of a scattered segment would take a read of its own.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use futures_util::future::join_all;
use ringmq_io::{Buffer, Pool};
use ringmq_record::ReplicaId;

use crate::format::{Extent, FileNumber, Framing};
use crate::read::plan;
use crate::{Location, Log};

/// The part of a segment that is read, and held, at a time. Longer batches are not gathered.
const AREA_BYTES: u32 = 512 << 10;
/// What each batch takes in the lists here.
pub(super) const BOOKKEEPING_BYTES: usize = 128;

/// Batches of one replica, in the order of their offsets.
#[derive(Default)]
pub(super) struct Chunk {
    pub replica: ReplicaId,
    pub batches: Vec<(Extent, Location)>,
}

struct Wanted {
    number: usize,
    replica: ReplicaId,
    batch: (Extent, Location),
}

/// The batches of some chunks, numbered in their order.
pub(super) struct Gathered {
    buffer: Buffer,
    /// Empty for a batch that was not read.
    places: Vec<Range<usize>>,
}

impl Gathered {
    pub fn copy_of(&self, number: usize, pool: &Pool) -> Option<Bytes> {
        let place = self.places.get(number).filter(|place| !place.is_empty())?;
        Some(pool.copy(&self.buffer[place.clone()]))
    }
}

impl Log {
    /// Leaves out what is damaged or gone, and reports nothing: an ordinary read does that.
    pub(super) async fn gather(&self, chunks: &[Chunk], pace: impl AsyncFn(usize)) -> Gathered {
        let io = &self.0.io;
        let mut areas: BTreeMap<(FileNumber, u32), Vec<Wanted>> = BTreeMap::new();
        let (mut count, mut bytes) = (0, 0);
        for Chunk { replica, batches } in chunks {
            for (number, &batch @ (_, at)) in (count..).zip(batches) {
                if at.length <= AREA_BYTES {
                    let area = areas.entry((at.segment, at.position / AREA_BYTES)).or_default();
                    area.push(Wanted { number, replica: *replica, batch });
                    bytes += at.length as usize;
                }
            }
            count += batches.len();
            io.share_time().await;
        }
        let (mut buffer, mut places) = (io.pool().allocate(bytes), vec![0..0; count]);
        let mut filled = 0;
        for ((segment, _), mut wanted) in areas {
            wanted.sort_unstable_by_key(|wanted| wanted.batch.1.position);
            let reads = plan(&wanted.iter().map(|it| it.batch).collect::<Vec<_>>(), usize::MAX);
            let read_bytes = reads.iter().map(|read| read.size()).sum();
            let held = (self.0.reading.acquire(read_bytes).await, self.0.retirement.hold());
            let Ok((generation, file)) = self.open_to_read(segment).await else { continue };
            let mut framing = Framing::new(generation);
            let contents = join_all(reads.iter().map(|read| self.read_from(&file, read))).await;
            for (read, contents) in reads.iter().zip(contents) {
                let Ok(contents) = contents else { continue };
                for &Wanted { number, replica, batch } in &wanted[read.batches.clone()] {
                    if let Some(found) = read.parse(&mut framing, &contents, replica, batch) {
                        places[number] = filled..filled + found.len();
                        filled += found.len();
                        buffer[places[number].clone()].copy_from_slice(&contents[found]);
                    }
                }
            }
            drop(held);
            pace(read_bytes).await;
        }
        Gathered { buffer, places }
    }
}
