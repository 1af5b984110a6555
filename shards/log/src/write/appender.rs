//! Turns queued entries into writes, markers and changes of segment. It decides, and
//! [`super::driver`] does the I/O: call [`Appender::next_action`] until it gives nothing, and
//! again after any input or at [`Appender::deadline`].

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use ringmq_io::{BLOCK, Moment, Pool, whole_blocks};

use super::linger::Linger;
use super::pipeline::{Mark, Pipeline};
use crate::format::{
    Body, EntryHeader, FileNumber, Frame, Framing, Generation, MAX_HEADER_BYTES, echoed,
};
use crate::{Location, LogConfig, Placed, Ticket, Urgency};

/// Larger writes are no faster, and a reader of one batch keeps a whole write in memory.
const MAX_WRITE_BYTES: usize = 1 << 20;
/// How long the log is idle before a marker vouches for its last writes.
const MARKER_DELAY: Duration = Duration::from_millis(10);
/// The write header and the echo's header.
const WRITE_OVERHEAD: usize = 2 * MAX_HEADER_BYTES;

/// An allocated segment that the manifest lists.
#[derive(Clone, Copy)]
pub(crate) struct Blank {
    pub number: FileNumber,
    pub generation: Generation,
    pub capacity: usize,
}

pub(crate) enum Action {
    Write {
        segment: FileNumber,
        position: u32,
        data: Bytes,
        held: usize,
        sync: bool,
        end: Mark,
    },
    Sync {
        covers: Mark,
    },
    /// The segment is durable to its end. [`Appender::begin_segment`] gives the next.
    Closed {
        segment: FileNumber,
        length: u32,
    },
}

struct Queued {
    header: EntryHeader,
    payload: Bytes,
    urgency: Urgency,
}

impl Queued {
    fn max_bytes(&self) -> usize {
        MAX_HEADER_BYTES + self.payload.len()
    }

    fn max_echo_bytes(&self) -> usize {
        echoed::max_bytes(&self.header, self.payload.len())
    }
}

struct Segment {
    blank: Blank,
    framing: Framing,
    pipeline: Pipeline,
    entries: usize,
    /// What the next write repeats.
    echo: Vec<u8>,
    /// When a marker is due, unless it is the last write.
    marker_due: Option<Moment>,
    closing: bool,
}

pub(crate) struct Appender {
    config: LogConfig,
    pool: Pool,
    /// Bounded by the callers' budgets: each payload is part of an admitted request.
    queue: VecDeque<Queued>,
    queued_bytes: usize,
    last_ticket: Ticket,
    /// Entries in writes, until [`Self::take_durable`] has taken them.
    placed: VecDeque<Placed>,
    segment: Option<Segment>,
    wants_close: bool,
    linger: Linger,
    /// The last entry whose arrival has been noted.
    last_noted: Ticket,
}

impl Appender {
    pub fn new(config: LogConfig, pool: Pool) -> Self {
        Self {
            config,
            pool,
            queue: VecDeque::new(),
            queued_bytes: 0,
            last_ticket: Ticket(0),
            placed: VecDeque::new(),
            segment: None,
            wants_close: false,
            linger: Linger::new(config.linger),
            last_noted: Ticket(0),
        }
    }

    pub fn append(&mut self, header: EntryHeader, payload: Bytes, urgency: Urgency) -> Ticket {
        let entry = Queued { header, payload, urgency };
        self.queued_bytes += entry.max_bytes() + entry.max_echo_bytes();
        self.queue.push_back(entry);
        self.last_ticket.0 += 1;
        self.last_ticket
    }

    pub fn last_ticket(&self) -> Ticket {
        self.last_ticket
    }

    fn last_dequeued(&self) -> Ticket {
        Ticket(self.last_ticket.0 - self.queue.len() as u64)
    }

    /// The last entries that are written, and that are durable.
    pub fn progress(&self) -> (Ticket, Ticket) {
        match &self.segment {
            Some(segment) => (segment.pipeline.written.ticket, segment.pipeline.durable.ticket),
            None => (self.last_dequeued(), self.last_dequeued()),
        }
    }

    pub fn take_durable(&mut self) -> Option<Placed> {
        let durable = self.progress().1;
        self.placed.pop_front_if(|placed| placed.ticket <= durable)
    }

    pub fn open_segment(&self) -> Option<FileNumber> {
        self.segment.as_ref().map(|segment| segment.blank.number)
    }

    pub fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    pub fn is_drained(&self) -> bool {
        self.queue.is_empty() && self.segment.is_none()
    }

    /// Whether the next segment should be prepared. That takes several syncs, so it starts early.
    pub fn wants_spare(&self) -> bool {
        self.segment.as_ref().is_none_or(|segment| {
            segment.pipeline.issued().position as usize + self.queued_bytes
                >= segment.blank.capacity / 8
                || segment.entries >= self.config.max_entries_per_segment / 8
        })
    }

    /// Whether this segment surely takes the queue and `bytes` more, and then still has room for
    /// votes and metadata.
    pub fn has_room(&self, bytes: usize) -> bool {
        self.segment.as_ref().is_some_and(|segment| {
            let reserve = segment.blank.capacity / 16;
            let padding = 2 * BLOCK * (self.queue.len() + 1);
            let end = segment.pipeline.issued().position as usize + segment.echo.len();
            !segment.closing
                && end + self.queued_bytes + padding + bytes + reserve <= segment.blank.capacity
                && segment.entries + self.queue.len()
                    < self.config.max_entries_per_segment / 16 * 15
        })
    }

    /// Closes the segment once the queue is written.
    pub fn close_segment(&mut self) {
        self.wants_close = self.segment.is_some();
    }

    pub fn begin_segment(&mut self, blank: Blank) {
        let LogConfig { sync_interval, max_pending_bytes, .. } = self.config;
        self.segment = Some(Segment {
            blank,
            framing: Framing::new(blank.generation),
            pipeline: Pipeline::new(self.last_dequeued(), sync_interval, max_pending_bytes),
            entries: 0,
            echo: Vec::new(),
            marker_due: None,
            closing: false,
        });
    }

    pub fn write_completed(&mut self, end: Mark) {
        self.pipeline().write_completed(end);
    }

    pub fn sync_completed(&mut self, covered: Mark) {
        self.pipeline().sync_completed(covered);
    }

    fn pipeline(&mut self) -> &mut Pipeline {
        &mut self.segment.as_mut().expect("a segment closes after its last completion").pipeline
    }

    pub fn deadline(&self, now: Moment) -> Option<Moment> {
        let segment = self.segment.as_ref()?;
        let marker = segment.marker_due.filter(|_| segment.pipeline.is_idle());
        let linger = self.linger.deadline(self.queued_bytes, now);
        let marker = marker.filter(|_| self.queue.is_empty());
        [segment.pipeline.sync_deadline(), marker, linger].into_iter().flatten().min()
    }

    /// Until when there is nothing to do but let a steady stream of entries gather.
    pub fn gathers_until(&self, now: Moment) -> Option<Moment> {
        let is_idle = self.segment.as_ref()?.pipeline.is_idle();
        self.linger.deadline(self.queued_bytes, now).filter(|_| is_idle && self.linger.is_steady())
    }

    pub fn next_action(&mut self, now: Moment) -> Option<Action> {
        let pipeline = &self.segment.as_ref()?.pipeline;
        if self.last_noted < self.last_ticket {
            self.linger.arrived(now, pipeline.written.ticket < self.last_noted);
            self.last_noted = self.last_ticket;
        }
        let takes_write = pipeline.takes_write(self.queued_bytes)
            && self.linger.deadline(self.queued_bytes, now).is_none();
        let (count, max_bytes) = if takes_write { self.next_group() } else { (0, 0) };
        let segment = self.segment.as_mut()?;
        let must_close = takes_write && count == 0 && (self.wants_close || !self.queue.is_empty());
        if must_close {
            segment.pipeline.await_all();
        }
        if let Some(covers) = segment.pipeline.start_sync(now) {
            return Some(Action::Sync { covers });
        }
        if count > 0 {
            self.linger.wrote(now);
            return Some(self.write(count, max_bytes, now));
        }
        if !segment.pipeline.is_idle() || !takes_write {
            return None;
        }
        if segment.closing {
            let (number, length) = (segment.blank.number, segment.pipeline.durable.position);
            (self.segment, self.wants_close) = (None, false);
            return Some(Action::Closed { segment: number, length });
        }
        segment.closing = must_close;
        (must_close || segment.marker_due.is_some_and(|due| due <= now))
            .then(|| self.write(0, 0, now))
    }

    /// How many queued entries the next write takes, and at most how long they are. It leaves room
    /// for the closing marker. An entry that is larger than a segment gets one to itself.
    fn next_group(&self) -> (usize, usize) {
        let Some(segment) = self.segment.as_ref().filter(|segment| !segment.closing) else {
            return (0, 0);
        };
        let start = segment.pipeline.issued().position as usize;
        let (mut count, mut bytes, mut echo_bytes) = (0, 0, 0);
        for entry in &self.queue {
            let with_entry = bytes + entry.max_bytes();
            echo_bytes += entry.max_echo_bytes();
            let end = start
                + whole_blocks(WRITE_OVERHEAD + with_entry + segment.echo.len())
                + whole_blocks(WRITE_OVERHEAD + echo_bytes);
            let held = segment.entries + count;
            let fits = end <= segment.blank.capacity && held < self.config.max_entries_per_segment;
            if !fits && held > 0 || count > 0 && with_entry > MAX_WRITE_BYTES {
                break;
            }
            (count, bytes) = (count + 1, with_entry);
        }
        (count, bytes)
    }

    fn write(&mut self, count: usize, max_bytes: usize, now: Moment) -> Action {
        let mut ticket = self.last_dequeued();
        let segment = self.segment.as_mut().expect("writes are planned for a segment");
        let start = segment.pipeline.issued().position;
        let held = whole_blocks(WRITE_OVERHEAD + max_bytes + segment.echo.len());
        let mut buffer = self.pool.allocate(held);
        let durable = segment.pipeline.durable.position;
        let frame = Frame::Write { durable, closing: segment.closing };
        let mut filled = segment.framing.write(&mut buffer, start, &frame, &[], |_| {});

        let repeated_bytes = segment.echo.len();
        let mut sync = count == 0;
        for entry in self.queue.drain(..count) {
            self.queued_bytes -= entry.max_bytes() + entry.max_echo_bytes();
            let Queued { header, payload, urgency } = entry;
            let (out, position) = (&mut buffer[filled..], start + filled as u32);
            let header_bytes =
                segment.framing.write(out, position, &Frame::Entry(header), &payload, |copy| {
                    if let Body::Batch(batch) = header.body {
                        ringmq_record::place(copy, batch.extent.first, header.term);
                    }
                });
            let repeated = header_bytes + echoed::payload_bytes(&header, payload.len());
            echoed::put(&mut segment.echo, position, &out[..repeated]);

            let length = header_bytes + payload.len();
            let location =
                Location { segment: segment.blank.number, position, length: length as u32 };
            ticket.0 += 1;
            self.placed.push_back(Placed { ticket, header, location });
            sync |= urgency == Urgency::Sync;
            filled += length;
        }

        let (out, echo) = (&mut buffer[filled..], &segment.echo[..repeated_bytes]);
        filled += segment.framing.write(out, start + filled as u32, &Frame::Echo, echo, |_| {});
        filled += repeated_bytes;
        segment.echo.drain(..repeated_bytes);
        let length = whole_blocks(filled);
        buffer[filled..length].fill(0);

        let end = Mark { position: start + length as u32, ticket };
        segment.pipeline.write_issued(end, sync, now);
        segment.entries += count;
        segment.marker_due = (count > 0).then(|| now + MARKER_DELAY);
        let data = buffer.freeze().slice(..length);
        Action::Write { segment: segment.blank.number, position: start, data, held, sync, end }
    }
}
