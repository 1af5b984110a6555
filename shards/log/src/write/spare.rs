//! Allocates the next segment before it is needed, and notices a full disk.

use std::io;
use std::time::Duration;

use ringmq_io::{Access, File};

use super::Blank;
use crate::error::{AtPath, StorageError};
use crate::format::{FileKind, FileNumber, Manifest, SegmentRecord, Stage};
use crate::{Log, Ticket};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// Bounds replay, and the index rows in memory: writing waits when sealing is this far behind.
const MAX_CLOSED_SEGMENTS: usize = 2;

impl Log {
    pub(crate) fn needs_spare(&self) -> bool {
        let appender = self.0.appender.borrow();
        self.0.spare.borrow().is_none()
            && (appender.wants_spare() || self.0.roll.get() == appender.open_segment())
            && (self.0.closed.borrow().len() <= MAX_CLOSED_SEGMENTS || self.0.sealing_waits.get())
            && !(self.0.stopping.get() && appender.is_drained())
    }

    /// For the owner's sealing: waits for an entry, which must not in turn wait for a seal.
    pub async fn until_durable_for_sealing(&self, ticket: Ticket) {
        self.0.sealing_waits.set(true);
        self.0.files_changed.notify();
        self.until_durable(ticket).await;
        self.0.sealing_waits.set(false);
    }

    /// `unused` are listed segments in which recovery found nothing, in order.
    pub(crate) async fn prepare_segments_forever(self, unused: Vec<FileNumber>) {
        let mut unused = unused.into_iter();
        loop {
            self.0.files_changed.until(|| self.needs_spare()).await;
            let spare = match unused.next() {
                Some(number) => {
                    self.persist(async || self.list(number, Access::Modify).await).await
                }
                None => {
                    let number = self.0.catalog.new_number();
                    self.persist(async || self.create(number).await).await
                }
            };
            self.0.spare.replace(Some(spare));
            self.wake_writer();
        }
    }

    async fn create(&self, number: FileNumber) -> Result<(Blank, File), StorageError> {
        let directory = self.0.catalog.directory();
        let access = if self.reuse_file(number).await { Access::Modify } else { Access::Create };
        // Allocating the last free block would leave none for the index and the manifest.
        let needed = self.0.config.segment_bytes as u64 * 3 / 2;
        if access == Access::Create && self.0.io.space(directory).at(directory)?.available < needed
        {
            let reason = format!("less than {} MiB are free", needed.div_ceil(1 << 20));
            return Err(io::Error::new(io::ErrorKind::StorageFull, reason)).at(directory);
        }
        let listed = self.list(number, access).await;
        if listed.is_err() {
            self.0.catalog.discard(FileKind::Segment, number).await;
        }
        listed
    }

    async fn reuse_file(&self, number: FileNumber) -> bool {
        let Some(old) = self.0.retirement.take_recycled() else { return false };
        let [from, to] = [old, number].map(|file| self.0.catalog.path(FileKind::Segment, file));
        let is_renamed = self.0.io.rename(&from, &to).await.is_ok();
        if !is_renamed {
            self.0.catalog.discard_path(&from).await;
        }
        is_renamed
    }

    async fn list(
        &self,
        number: FileNumber,
        access: Access,
    ) -> Result<(Blank, File), StorageError> {
        let path = self.0.catalog.path(FileKind::Segment, number);
        let capacity = self.0.config.segment_bytes;
        let file = self.0.io.open(&path, access).await.at(&path)?;
        file.allocate(capacity as u64).await.at(&path)?;
        file.sync().await.at(&path)?;
        let generation = self.0.catalog.new_generation();
        let record =
            SegmentRecord { generation, stage: Stage::Open { allocated: capacity as u32 } };
        let change = |manifest: &mut Manifest| {
            manifest.segments.insert(number, record);
            // Any later open segment is unused too. The remains of a torn write in it would make
            // recovery believe that this one was closed, and take its torn tail for damage.
            for (_, later) in manifest.segments.range_mut(number..) {
                if matches!(later.stage, Stage::Open { .. }) {
                    later.generation = generation;
                }
            }
        };
        self.0.catalog.commit(change).await?;
        Ok((Blank { number, generation, capacity }, file))
    }

    /// Repeats `attempt` for as long as the disk is full. Any other error ends the process.
    pub(crate) async fn persist<T>(&self, attempt: impl AsyncFn() -> Result<T, StorageError>) -> T {
        let mut shortage = None;
        loop {
            match attempt().await {
                Ok(done) => {
                    if shortage.take().is_some() && !self.is_starved() {
                        tracing::info!("{:?} has room again", self.0.catalog.directory());
                    }
                    return done;
                }
                Err(error) if error.is_shortage() => {
                    if !self.is_starved() {
                        tracing::error!("{error}: produces will be refused until there is room");
                    }
                    shortage.get_or_insert_with(|| self.0.shortages.overdraw(1));
                    self.0.files_changed.notify();
                    self.0.io.sleep(RETRY_INTERVAL).await;
                }
                Err(error) => return self.0.io.halt(error).await,
            }
        }
    }
}
