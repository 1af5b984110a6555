//! Deletes retired segments a little at a time. Freeing a whole one at once can hold up the disk's
//! writes for a tenth of a second, above all where the file system discards freed blocks.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::Duration;

use ringmq_io::sync::Signal;
use ringmq_io::{Access, Moment};

use crate::format::{FileKind, FileNumber};
use crate::{Log, Ticket};

const STEP_BYTES: u64 = 1 << 20;
/// The pause after a step, in multiples of the time that the step took.
const REST: u32 = 3;
/// A log that has written nothing for this long has no latency to protect.
const IDLE_TIME: Duration = Duration::from_secs(1);
/// Beyond this, files are deleted at once.
const MAX_WAITING: usize = 1024;

#[derive(Default)]
pub(super) struct Shedding {
    waiting: RefCell<VecDeque<FileNumber>>,
    arrived: Signal,
    /// Whether the space is needed more than smooth writes are.
    hurries: Cell<bool>,
    /// The log's progress, and when it was first seen.
    progress: Cell<((Ticket, Ticket), Moment)>,
}

impl Log {
    /// Deletes an unlisted segment, soon.
    pub(super) async fn shed(&self, segment: FileNumber) {
        let shedding = &self.0.retirement.shedding;
        if shedding.hurries.get() || shedding.waiting.borrow().len() >= MAX_WAITING {
            return self.0.catalog.discard(FileKind::Segment, segment).await;
        }
        shedding.waiting.borrow_mut().push_back(segment);
        shedding.arrived.notify();
    }

    pub(super) fn hurry_shedding(&self, hurries: bool) {
        self.0.retirement.shedding.hurries.set(hurries);
    }

    pub(crate) async fn shed_forever(self) {
        let shedding = &self.0.retirement.shedding;
        loop {
            let segment =
                shedding.arrived.until_some(|| shedding.waiting.borrow_mut().pop_front()).await;
            // Whatever stops the shrinking, deleting is still right, and reports its own errors.
            let _ = self.shrink(segment).await;
            self.0.catalog.discard(FileKind::Segment, segment).await;
        }
    }

    async fn shrink(&self, segment: FileNumber) -> std::io::Result<()> {
        let io = &self.0.io;
        let file =
            io.open(&self.0.catalog.path(FileKind::Segment, segment), Access::Modify).await?;
        let mut length = file.length()?;
        while length > STEP_BYTES && self.should_shed_gently() {
            let began = io.now();
            length -= STEP_BYTES;
            file.truncate(length).await?;
            io.sleep(io.now().since(began) * REST).await;
        }
        Ok(())
    }

    fn should_shed_gently(&self) -> bool {
        let (shedding, now) = (&self.0.retirement.shedding, self.0.io.now());
        if shedding.progress.get().0 != self.progress() {
            shedding.progress.set((self.progress(), now));
        }
        !shedding.hurries.get() && now.since(shedding.progress.get().1) < IDLE_TIME
    }
}
