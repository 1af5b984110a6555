//! One file's bytes: what a reader sees, what is on stable storage, and the changes in between.

use std::rc::Rc;

use fastrand::Rng;

use super::DiskStatistics;
use crate::BLOCK;

const SECTOR: usize = 512;

type Block = Rc<[u8; BLOCK]>;

#[derive(Clone)]
pub(super) enum Change {
    Block(usize, Block),
    Grow(usize),
    Shrink(usize),
}

impl Change {
    fn supersedes(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::Block(number, _), Self::Block(earlier, _)) => number == earlier,
            (Self::Shrink(length), Self::Block(earlier, _)) => earlier * BLOCK >= *length,
            _ => false,
        }
    }
}

/// Blocks are shared between images until they differ; a missing one is zeros.
#[derive(Clone, Default)]
pub(super) struct Image {
    blocks: Vec<Option<Block>>,
    pub length: usize,
}

impl Image {
    fn slot(&mut self, number: usize) -> &mut Option<Block> {
        self.blocks.resize(self.blocks.len().max(number + 1), None);
        &mut self.blocks[number]
    }

    pub fn block_mut(&mut self, number: usize) -> &mut [u8; BLOCK] {
        Rc::make_mut(self.slot(number).get_or_insert_with(|| Rc::new([0; BLOCK])))
    }

    pub fn apply(&mut self, change: &Change) {
        match *change {
            Change::Block(number, ref block) => *self.slot(number) = Some(block.clone()),
            Change::Grow(length) => self.length = self.length.max(length),
            Change::Shrink(length) => {
                self.length = self.length.min(length);
                self.blocks.truncate(length.div_ceil(BLOCK));
                if !length.is_multiple_of(BLOCK) {
                    self.block_mut(length / BLOCK)[length % BLOCK..].fill(0);
                }
            }
        }
    }

    /// Reads from the start of a block, and returns how much of `out` the file filled.
    pub fn read(&self, position: usize, out: &mut [u8]) -> usize {
        let filled = self.length.saturating_sub(position).min(out.len());
        for (number, out) in (position / BLOCK..).zip(out[..filled].chunks_mut(BLOCK)) {
            match self.blocks.get(number) {
                Some(Some(block)) => out.copy_from_slice(&block[..out.len()]),
                _ => out.fill(0),
            }
        }
        filled
    }
}

/// Names the operation that made a change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Serial(pub u64);

#[derive(Default)]
pub(super) struct Contents {
    pub visible: Image,
    durable: Image,
    cached: Vec<(Serial, Change)>,
}

impl Contents {
    pub fn change(&mut self, by: Serial, change: Change) {
        self.visible.apply(&change);
        self.cached.push((by, change));
    }

    pub fn write(&mut self, by: Serial, position: usize, data: &[u8]) {
        for (number, block) in (position / BLOCK..).zip(data.as_chunks().0) {
            self.change(by, Change::Block(number, Rc::new(*block)));
        }
        self.change(by, Change::Grow(position + data.len()));
    }

    /// The operations with changes that are not durable.
    pub fn unsynced(&self) -> Vec<Serial> {
        let mut serials: Vec<_> = self.cached.iter().map(|(by, _)| *by).collect();
        serials.dedup();
        serials
    }

    /// Makes the changes of `operations` durable, and so every truncation before them.
    pub fn sync(&mut self, operations: &[Serial]) {
        let last = self.cached.iter().rposition(|(by, _)| operations.contains(by));
        for (at, (by, change)) in std::mem::take(&mut self.cached).into_iter().enumerate() {
            let earlier_truncation = matches!(change, Change::Shrink(_)) && Some(at) < last;
            if operations.contains(&by) || earlier_truncation {
                self.cached.retain(|(_, earlier)| !change.supersedes(earlier));
                self.durable.apply(&change);
            } else {
                self.cached.push((by, change));
            }
        }
    }

    /// Each operation that is not durable is lost, kept or torn, whatever became of the others.
    pub fn cut_power(&mut self, random: &mut Rng, statistics: &mut DiskStatistics) {
        for changes in std::mem::take(&mut self.cached).chunk_by(|left, right| left.0 == right.0) {
            let changes = changes.iter().map(|(_, change)| change);
            match random.u8(..3) {
                0 => statistics.lost_writes += 1,
                1 => changes.for_each(|change| self.durable.apply(change)),
                _ => {
                    statistics.torn_writes += 1;
                    let kept = [0.5, 0.9, 0.98][random.usize(..3)];
                    changes.for_each(|change| self.tear(change, || random.f32() < kept));
                }
            }
        }
        self.durable.apply(&Change::Shrink(self.durable.length));
        self.visible = self.durable.clone();
    }

    fn tear(&mut self, change: &Change, mut survives: impl FnMut() -> bool) {
        match change {
            Change::Block(number, block) => {
                let sectors = self.durable.block_mut(*number).chunks_mut(SECTOR);
                for (stored, written) in sectors.zip(block.chunks(SECTOR)).filter(|_| survives()) {
                    stored.copy_from_slice(written);
                }
            }
            _ if survives() => self.durable.apply(change),
            _ => {}
        }
    }

    /// Changes the medium itself, which no sync or power cut undoes.
    pub fn damage(&mut self, harm: impl Fn(&mut Image)) {
        harm(&mut self.visible);
        harm(&mut self.durable);
    }
}
