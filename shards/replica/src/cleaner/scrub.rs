//! The scrub: reads all that is stored now and then, so that damage is found while other replicas
//! are still whole.

use std::rc::Rc;
use std::time::Duration;

use super::{Cleaner, ScrubConfig};
use crate::pace::Pace;

/// A node that has just started has better things to read.
const FIRST_PASS: Duration = Duration::from_secs(15 * 60);
/// A pass that takes longer than its interval is followed by this much rest.
const MIN_REST: Duration = Duration::from_millis(100);

impl Cleaner {
    pub(super) async fn scrub_forever(self: Rc<Self>, config: ScrubConfig) {
        let io = self.store.io();
        let pace = Pace::new(io.clone(), config.bytes_per_second);
        let mut next_pass = io.now() + config.interval.min(FIRST_PASS);
        loop {
            io.sleep_until(next_pass).await;
            let began = io.now();
            self.scrub(&pace).await;
            next_pass = (began + config.interval).max(io.now() + MIN_REST);
        }
    }

    async fn scrub(&self, pace: &Pace) {
        let (io, log) = (self.store.io(), self.store.log());
        let mut segments: Vec<_> =
            log.segments().iter().filter(|it| it.sealed).map(|it| it.number).collect();
        if segments.is_empty() {
            return;
        }
        // Progress is not stored, so a node that is often restarted must not always begin alike.
        let first = io.random() as usize % segments.len();
        segments.rotate_left(first);
        let (mut bytes, mut damaged, mut has_lost_batches) = (0, 0, false);
        for &segment in &segments {
            let spend = async |bytes| pace.spend(bytes).await;
            let found = log.scrub(segment, |id| self.fate(id), spend).await;
            (bytes, damaged) = (bytes + found.bytes, damaged + found.damaged_batches);
            has_lost_batches |= found.has_lost_batches;
            if log.is_stopping() {
                return;
            }
        }
        if has_lost_batches {
            for (id, ()) in self.store.select(|_| Some(())) {
                let offsets = self.store.with(id, |replica| replica.state.offsets());
                log.find_gap(id, offsets.unwrap_or_default()).await;
                io.share_time().await;
            }
        }
        self.activity.borrow_mut().scrubs += 1;
        tracing::info!(
            "scrubbed {:?}: {} MiB in {} segments, with {damaged} damaged batches",
            log.directory(),
            bytes >> 20,
            segments.len(),
        );
    }
}
