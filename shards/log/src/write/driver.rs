//! Carries out what the [`Appender`](super::Appender) decides.

use bytes::Bytes;
use futures_lite::future;
use ringmq_io::{File, Moment};

use super::appender::Action;
use super::pipeline::Mark;
use crate::Log;
use crate::error::AtPath;
use crate::format::{FileKind, FileNumber, Stage};

impl Log {
    /// Runs after the tasks that woke it, so that one write takes all that they appended.
    pub(crate) async fn write_forever(self) {
        let mut open: Option<(FileNumber, File)> = None;
        let mut alarm: Option<(Moment, _)> = None;
        loop {
            self.0.writer_has_work.set(false);
            // One reading, so that no deadline can pass between the decision and the alarm.
            let now = self.0.io.now();
            loop {
                if open.is_none() {
                    open = self.begin_segment();
                }
                let Some((segment, file)) = &open else { break };
                // An early close waits for the next segment, so that appends need not.
                if self.0.roll.get() == Some(*segment) && self.0.spare.borrow().is_some() {
                    self.0.appender.borrow_mut().close_segment();
                }
                let action = self.0.appender.borrow_mut().next_action(now);
                match action {
                    Some(Action::Write { segment, position, data, held, sync, end }) => {
                        self.0.tail.borrow_mut().push(segment, position, data.clone(), held);
                        self.0.slow_lane.note_write(now);
                        let place = (segment, file.clone(), position);
                        self.0.io.spawn(self.clone().write(place, data, sync, end, now));
                    }
                    Some(Action::Sync { covers }) => {
                        self.0.io.spawn(self.clone().sync(*segment, file.clone(), covers, now));
                    }
                    Some(Action::Closed { segment, length }) => {
                        self.0
                            .catalog
                            .note(|listed| listed.set_stage(segment, Stage::Closed { length }));
                        self.0.closed.borrow_mut().push_back(segment);
                        self.0.files_changed.notify();
                        open = None;
                    }
                    None => break,
                }
            }
            if self.needs_spare() {
                self.0.files_changed.notify();
            }

            self.0.io.doze_until(self.0.appender.borrow().gathers_until(now).unwrap_or_default());
            // An alarm that is too early is kept, which spares a busy log a timer for each write.
            if let Some(deadline) = self.0.appender.borrow().deadline(now)
                && alarm.as_ref().is_none_or(|(set_for, _)| deadline < *set_for)
            {
                alarm = Some((deadline, self.0.io.sleep_until(deadline)));
            }
            let work = self.0.writer.until(|| self.0.writer_has_work.get());
            future::or(work, async {
                match &mut alarm {
                    Some((_, sleep)) => sleep.await,
                    None => future::pending().await,
                }
            })
            .await;
            alarm.take_if(|(set_for, _)| *set_for <= self.0.io.now());
        }
    }

    pub(crate) fn wake_writer(&self) {
        if !self.0.writer_has_work.replace(true) {
            self.0.writer.notify();
        }
    }

    fn begin_segment(&self) -> Option<(FileNumber, File)> {
        if self.0.stopping.get() && self.0.appender.borrow().is_drained() {
            return None;
        }
        let (blank, file) = self.0.spare.take()?;
        let mut appender = self.0.appender.borrow_mut();
        appender.begin_segment(blank);
        // Only sealing writes a checkpoint, and a quiet log could take days to fill a segment.
        let repairs = self.0.checkpoint_is_damaged.get() && self.0.closed.borrow().is_empty();
        if self.0.stopping.get() || repairs {
            appender.close_segment();
        }
        self.0.files_changed.notify();
        Some((blank.number, file))
    }

    async fn write(
        self,
        place: (FileNumber, File, u32),
        data: Bytes,
        sync: bool,
        end: Mark,
        began: Moment,
    ) {
        let (segment, file, position) = place;
        // Only a file system that cannot preallocate runs out of space here.
        self.persist(async || match file.write(position.into(), data.clone(), sync).await {
            Ok(()) => Ok(()),
            failed => failed.at(&self.0.catalog.path(FileKind::Segment, segment)),
        })
        .await;
        self.0.writing.borrow_mut().bytes += data.len() as u64;
        if sync {
            self.count_sync(began);
        }
        self.0.appender.borrow_mut().write_completed(end);
        self.0.progressed.notify();
        self.wake_writer();
    }

    fn count_sync(&self, began: Moment) {
        self.0.writing.borrow_mut().syncs.record(self.0.io.turn_began().since(began));
    }

    async fn sync(self, segment: FileNumber, file: File, covers: Mark, began: Moment) {
        // Never retried: the kernel may have dropped the data, and would then report success.
        if let Err(error) = file.sync().await {
            let path = self.0.catalog.path(FileKind::Segment, segment);
            return self.0.io.halt(format_args!("cannot sync {path:?}: {error}")).await;
        }
        self.count_sync(began);
        self.0.appender.borrow_mut().sync_completed(covers);
        self.0.progressed.notify();
        self.wake_writer();
    }
}
