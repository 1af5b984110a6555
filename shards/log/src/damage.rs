//! The offsets at which reads have failed, for an owner that can get their batches elsewhere.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::{ControlFlow, Range};

use ringmq_io::sync::Signal;
use ringmq_record::{Offset, ReplicaId};

use crate::Log;
use crate::format::{Extent, FileNumber};

/// Damage beyond this is forgotten until it is met again.
const MAX_SUSPECTS: usize = 1024;

#[derive(Default)]
pub(crate) struct Suspects {
    offsets: RefCell<BTreeSet<(ReplicaId, Offset)>>,
    found: Signal,
}

/// What a second look at an offset finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Diagnosis {
    /// No damage, or none that matters any more.
    Sound,
    /// Its batch cannot be read. [`Log::mend`] can replace it once the segment is sealed.
    Batch { extent: Extent, segment: FileNumber, is_sealed: bool },
    /// Even a rebuilt index does not say where its batch is.
    Unindexed,
}

impl Log {
    pub(crate) fn suspect(&self, replica: ReplicaId, offset: Offset) {
        let Suspects { offsets, found } = &self.0.suspects;
        if offsets.borrow().len() < MAX_SUSPECTS && offsets.borrow_mut().insert((replica, offset)) {
            found.notify();
        }
    }

    /// Waits for reads to fail, and takes their offsets.
    pub async fn next_suspects(&self) -> BTreeSet<(ReplicaId, Offset)> {
        let Suspects { offsets, found } = &self.0.suspects;
        found.until_some(|| Some(offsets.take()).filter(|taken| !taken.is_empty())).await
    }

    /// Reads a committed offset from the disk. Call it from the task that takes the suspects.
    pub async fn diagnose(&self, replica: ReplicaId, offset: Offset) -> Diagnosis {
        // Only damage raises a new suspicion: a lack of descriptors, say, does not.
        let acquit = |offset| self.0.suspects.offsets.borrow_mut().remove(&(replica, offset));
        acquit(offset);
        let (_held, mut found) = (self.0.retirement.hold(), None);
        let visit = |extent, location| {
            found = Some((extent, location));
            ControlFlow::Break(())
        };
        let walked = self.walk(replica, offset..offset.after(1), |_| false, visit).await;
        let Some((extent, location)) = found.filter(|_| walked.is_ok()) else {
            return if acquit(offset) { Diagnosis::Unindexed } else { Diagnosis::Sound };
        };
        let (loaded, _) = self.read_some(replica, &[(extent, location)], 0).await;
        if !(acquit(extent.last()) && loaded.is_empty()) {
            return Diagnosis::Sound;
        }
        let is_sealed = self.0.catalog.manifest().directory_of(location.segment).is_some();
        Diagnosis::Batch { extent, segment: location.segment, is_sealed }
    }

    /// Looks up every batch of `offsets`, and suspects the first offset that none holds.
    pub async fn find_gap(&self, replica: ReplicaId, offsets: Range<Offset>) {
        let _ = self.walk(replica, offsets, |_| false, |_, _| ControlFlow::Continue(())).await;
    }
}
