//! One replica: its applied state, its Raft group, and who waits for them.

use std::collections::VecDeque;

use bytes::Bytes;
use ringmq_io::sync::{Promise, promise};
use ringmq_log::format::{BatchInfo, Body, Extent};
use ringmq_log::{Log, Ticket, Urgency};
use ringmq_record::{CheckedBatch, Offset, RaftIndex, ReplicaId, Timestamp};

use crate::cleaner::Cleaning;
use crate::group::{Content, Group};
use crate::state::State;
use crate::watch::Watches;
use crate::{AppendError, Appended, Completion, Status};

#[derive(Default)]
pub(crate) struct Replica {
    pub state: State,
    /// `None` for a replica that was found on disk, until the metadata says that it is ours.
    pub group: Option<Group>,
    /// The offset after the last batch that was proposed.
    log_end: Offset,
    /// In the order of their indexes.
    waiting: VecDeque<(RaftIndex, Promise<()>)>,
    pub watches: Watches,
    pub cleaning: Cleaning,
    /// Whether the last checkpoint is out of date.
    pub changed: bool,
}

/// What the node can still take.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub on_disk: bool,
    pub for_producers: bool,
}

/// What an accepted batch waits for.
pub(crate) enum Accepted {
    New(Ticket),
    Retry,
}

impl Replica {
    pub fn start(&mut self, id: ReplicaId, log: &Log, now: Timestamp) {
        self.group = Some(Group::elect(id, &mut self.state, log, now));
        self.log_end = self.state.applied.end;
        self.changed = true;
    }

    pub fn status(&self) -> Option<Status> {
        let applied = &self.state.applied;
        Some(Status {
            is_elected: self.group.as_ref()?.term() == self.state.term(),
            term: self.state.term(),
            start: applied.start,
            end: applied.end,
            log_end: self.log_end,
            bytes: if applied.start < applied.end { self.cleaning.bytes } else { 0 },
        })
    }

    pub fn append(
        &mut self,
        batch: CheckedBatch,
        urgency: Urgency,
        room: Room,
        log: &Log,
        now: Timestamp,
    ) -> Result<(Appended, Accepted), AppendError> {
        let group = self.group.as_mut().ok_or(AppendError::UnknownReplica)?;
        let (producer, records) = (batch.producer(), batch.record_count());
        if let Some(stamp) = producer
            && let Some(original) = self.state.producers.check(stamp, records)?
        {
            let (base_offset, max_time) = (original.base_offset, original.max_time);
            let start = self.state.applied.start;
            return Ok((Appended { base_offset, max_time, start }, Accepted::Retry));
        }
        let on_disk = room.on_disk && log.admits(batch.bytes().len());
        let on_disk = on_disk.then_some(()).ok_or(AppendError::DiskFull);
        match producer.filter(|stamp| !self.state.producers.knows(stamp.id)) {
            Some(stamp) => {
                let in_memory =
                    room.for_producers.then_some(()).ok_or(AppendError::TooManyProducers);
                self.state.producers.admit(stamp, on_disk.and(in_memory), now)?;
            }
            None => on_disk?,
        }
        // A batch without timestamps would otherwise expire at once.
        let max_time = Some(batch.max_timestamp()).filter(|time| time.0 >= 0).unwrap_or(now);
        let first = self.log_end;
        let extent = Extent { first, end: first.after(records), max_time };
        self.log_end = extent.end;
        if let Some(stamp) = producer {
            self.state.producers.propose(stamp, extent, now);
        }
        let body = Body::Batch(BatchInfo { extent, producer });
        let ticket =
            group.propose(Content { body, payload: batch.into_bytes(), urgency }, log, now);
        let appended = Appended { base_offset: first, max_time, start: self.state.applied.start };
        Ok((appended, Accepted::New(ticket)))
    }

    pub fn propose(
        &mut self,
        command: Bytes,
        log: &Log,
        now: Timestamp,
    ) -> Result<(), AppendError> {
        let group = self.group.as_mut().ok_or(AppendError::UnknownReplica)?;
        if !log.admits(2 * command.len()) {
            return Err(AppendError::DiskFull);
        }
        let content = Content { body: Body::Command, payload: command, urgency: Urgency::Sync };
        group.propose(content, log, now);
        Ok(())
    }

    /// Proposes a new start, which is not above the end. A full disk does not refuse this.
    pub fn trim(&mut self, start: Offset, log: &Log, now: Timestamp) -> Result<(), AppendError> {
        let group = self.group.as_mut().ok_or(AppendError::UnknownReplica)?;
        let is_waiting = self.cleaning.trimmed_to > self.state.applied.start;
        if start <= self.state.applied.start.max(self.cleaning.trimmed_to) {
            return Ok(());
        }
        // One at a time is enough to get a stuck log going, and keeps its queue short.
        if is_waiting && log.is_starved() {
            return Err(AppendError::DiskFull);
        }
        self.cleaning.trimmed_to = start;
        let content =
            Content { body: Body::Trim(start), payload: Bytes::new(), urgency: Urgency::Sync };
        group.propose(content, log, now);
        Ok(())
    }

    /// Completes when all that has been proposed is applied.
    pub fn when_applied(&mut self) -> Completion {
        match self.group.as_ref().map(Group::last_index) {
            Some(last) if last > self.state.applied.index => {
                let (done, waiting) = promise();
                self.waiting.push_back((last, done));
                Completion::after(waiting)
            }
            _ => Completion::done(),
        }
    }

    /// Applies what is committed now that the log is durable up to `durable`.
    pub fn persisted(&mut self, durable: Ticket, log: &Log) {
        let Some(group) = &mut self.group else { return };
        let mut bytes = 0;
        group.persisted(durable, |slot| {
            let applied = self.state.apply(&slot.header, Some(&slot.payload));
            applied.expect("this process encoded the command");
            if let Body::Batch(batch) = slot.header.body {
                let location = slot.location.expect("entries are durable before they are applied");
                log.publish(slot.header.replica, batch.extent, location);
                bytes += location.length as usize;
            }
        });
        self.changed = true;
        let applied = self.state.applied.index;
        while let Some((_, done)) = self.waiting.pop_front_if(|(index, _)| *index <= applied) {
            done.keep(());
        }
        if bytes > 0 {
            self.cleaning.bytes += bytes as u64;
            self.watches.count(bytes);
        }
    }
}
