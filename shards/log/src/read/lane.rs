//! Keeps old data's reads from crowding out writes. A disk serves its queue roughly in order, so a
//! sync would otherwise wait behind all that a backlog's readers have asked for.

use std::cell::Cell;
use std::time::Duration;

use ringmq_io::Moment;
use ringmq_io::sync::{Budget, Permit};

/// One merged read. At a millisecond for each, that still gives a log 500 MB a second.
const WIDTH_BYTES: usize = 512 << 10;
/// A log that wrote this recently is likely to write again before a full queue of reads is served.
const WRITING_FOR: Duration = Duration::from_millis(100);

pub(crate) struct SlowLane {
    /// The part of the memory for reads that old data may hold while it waits.
    pub memory: Budget,
    in_flight: Budget,
    narrow_until: Cell<Moment>,
}

impl SlowLane {
    pub fn new(read_bytes: usize) -> Self {
        let memory = Budget::new(read_bytes / 4 * 3);
        Self { memory, in_flight: Budget::new(WIDTH_BYTES), narrow_until: Cell::default() }
    }

    pub fn note_write(&self, now: Moment) {
        self.narrow_until.set(now + WRITING_FOR);
    }

    /// Waits for a read's turn. The permit is held until the read completes.
    pub async fn enter(&self, bytes: usize, now: Moment) -> Permit {
        match now < self.narrow_until.get() {
            true => self.in_flight.acquire(bytes).await,
            false => self.in_flight.overdraw(bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_lite::future::{block_on, poll_once};

    use super::*;

    #[test]
    fn reads_take_turns_only_while_the_log_writes() {
        let (lane, start) = (SlowLane::new(0), Moment::default());
        lane.note_write(start);
        let first = block_on(lane.enter(WIDTH_BYTES, start));
        let mut second = pin!(lane.enter(1, start));
        assert!(block_on(poll_once(&mut second)).is_none());
        assert!(block_on(poll_once(lane.enter(WIDTH_BYTES, start + WRITING_FOR))).is_some());
        drop(first);
        assert!(block_on(poll_once(&mut second)).is_some());
    }
}
