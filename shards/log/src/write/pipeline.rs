//! Group commit: which writes and syncs of one segment are in flight, and what their completions
//! make true. No I/O happens here.

use std::collections::VecDeque;
use std::time::Duration;

use ringmq_io::Moment;

use crate::Ticket;

/// A second write keeps the disk busy while the first one's answers go out. More would only
/// make groups smaller, unless they are large already.
const SMALL_WRITES_IN_FLIGHT: usize = 2;
const LARGE_WRITE_BYTES: usize = 256 << 10;

/// A point in the log: the end of a write, and its last entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mark {
    pub position: u32,
    pub ticket: Ticket,
}

struct Write {
    end: Mark,
    syncs_itself: bool,
    complete: bool,
}

pub(super) struct Pipeline {
    /// The writes that are not yet known to be durable, in order.
    writes: VecDeque<Write>,
    in_flight: usize,
    issued: Mark,
    /// Everything up to here has been written: it survives the process.
    pub written: Mark,
    /// Everything up to here survives a power cut.
    pub durable: Mark,
    /// Somebody waits for the log to be durable up to here.
    awaited: Mark,
    sync_in_flight: bool,
    sync_deadline: Option<Moment>,
    sync_interval: Duration,
    max_pending_bytes: usize,
}

impl Pipeline {
    /// For an empty segment, after entries up to `ticket` in earlier ones.
    pub fn new(ticket: Ticket, sync_interval: Duration, max_pending_bytes: usize) -> Self {
        let start = Mark { position: 0, ticket };
        Self {
            writes: VecDeque::new(),
            in_flight: 0,
            issued: start,
            written: start,
            durable: start,
            awaited: start,
            sync_in_flight: false,
            sync_deadline: None,
            sync_interval,
            max_pending_bytes,
        }
    }

    pub fn issued(&self) -> Mark {
        self.issued
    }

    pub fn is_idle(&self) -> bool {
        self.writes.is_empty() && !self.sync_in_flight
    }

    fn pending_bytes(&self) -> usize {
        (self.issued.position - self.durable.position) as usize
    }

    /// Whether entries of `queued_bytes` should be written now, rather than wait for more.
    pub fn takes_write(&self, queued_bytes: usize) -> bool {
        self.pending_bytes() < self.max_pending_bytes
            && (self.in_flight < SMALL_WRITES_IN_FLIGHT || queued_bytes >= LARGE_WRITE_BYTES)
    }

    pub fn write_issued(&mut self, end: Mark, syncs_itself: bool, now: Moment) {
        self.writes.push_back(Write { end, syncs_itself, complete: false });
        self.in_flight += 1;
        self.issued = end;
        if !syncs_itself {
            self.sync_deadline.get_or_insert(now + self.sync_interval);
        }
        if syncs_itself || self.pending_bytes() >= self.max_pending_bytes / 2 {
            self.awaited = end;
        }
    }

    pub fn write_completed(&mut self, end: Mark) {
        self.in_flight -= 1;
        let at = self.writes.partition_point(|write| write.end < end);
        self.writes[at].complete = true;
        let unwritten = self.writes.partition_point(|write| write.end <= self.written);
        let completed = self.writes.range(unwritten..).take_while(|write| write.complete);
        self.written = completed.last().map_or(self.written, |write| write.end);
        self.advance(self.durable);
    }

    /// Asks for everything issued so far to be made durable without delay.
    pub fn await_all(&mut self) {
        self.awaited = self.issued;
    }

    pub fn sync_deadline(&self) -> Option<Moment> {
        self.sync_deadline
    }

    /// Starts a sync if one is due, and returns what it will cover.
    pub fn start_sync(&mut self, now: Moment) -> Option<Mark> {
        if self.sync_deadline.take_if(|deadline| *deadline <= now).is_some() {
            self.await_all();
        }
        // A completed write at the front can only be one that did not sync itself.
        let blocked = self.writes.front().is_some_and(|write| write.complete);
        let due = blocked && self.awaited > self.durable && !self.sync_in_flight;
        self.sync_in_flight |= due;
        due.then_some(self.written)
    }

    pub fn sync_completed(&mut self, covered: Mark) {
        self.sync_in_flight = false;
        self.advance(covered);
    }

    fn advance(&mut self, synced: Mark) {
        while let Some(write) = self
            .writes
            .pop_front_if(|write| write.end <= synced || write.complete && write.syncs_itself)
        {
            self.durable = write.end;
        }
        if self.writes.is_empty() {
            self.sync_deadline = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERVAL: Duration = Duration::from_millis(10);
    const START: Moment = Moment(Duration::ZERO);

    fn mark(number: u32) -> Mark {
        Mark { position: number * 4096, ticket: Ticket(number.into()) }
    }

    fn pipeline(syncs: &[bool]) -> Pipeline {
        let mut pipeline = Pipeline::new(Ticket(0), INTERVAL, 1 << 20);
        for (number, &sync) in (1..).zip(syncs) {
            pipeline.write_issued(mark(number), sync, START);
        }
        pipeline
    }

    #[test]
    fn durability_is_a_prefix_although_writes_complete_out_of_order() {
        let mut pipeline = pipeline(&[true, true]);
        pipeline.write_completed(mark(2));
        assert_eq!((pipeline.written, pipeline.durable), (mark(0), mark(0)));
        pipeline.write_completed(mark(1));
        assert_eq!((pipeline.written, pipeline.durable), (mark(2), mark(2)));
        assert_eq!(pipeline.start_sync(START + INTERVAL), None);
    }

    #[test]
    fn an_unsynced_write_is_synced_at_its_deadline() {
        let mut pipeline = pipeline(&[false]);
        pipeline.write_completed(mark(1));
        assert_eq!((pipeline.written, pipeline.durable), (mark(1), mark(0)));
        assert_eq!(pipeline.start_sync(START), None);
        assert_eq!(pipeline.start_sync(START + INTERVAL), Some(mark(1)));
        pipeline.sync_completed(mark(1));
        assert!(pipeline.is_idle());
    }

    #[test]
    fn a_synced_write_behind_an_unsynced_one_waits_for_a_sync_that_starts_at_once() {
        let mut pipeline = pipeline(&[false, true]);
        pipeline.write_completed(mark(2));
        assert_eq!(pipeline.start_sync(START), None);
        pipeline.write_completed(mark(1));
        assert_eq!(pipeline.durable, mark(0));
        assert_eq!(pipeline.start_sync(START), Some(mark(2)));
    }
}
