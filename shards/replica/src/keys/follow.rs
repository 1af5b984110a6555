//! The tasks that keep the key index up with the replicas.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_lite::future::or;
use ringmq_io::sync::Budget;
use ringmq_log::{Horizon, KeyHash, StorageError};
use ringmq_record::{Keyed, Offset, ReplicaId};

use super::reader::READ_BYTES;
use super::{Followed, KeyError};
use crate::Store;

/// Records gather for this long, and a little more for each replica, before they are indexed.
const PAUSE: Duration = Duration::from_millis(10);
const PAUSE_PER_REPLICA: Duration = Duration::from_micros(10);
/// Rows stay in memory only while a start would not have to read more than this to remake them,
/// and less once the log has been quiet for a while.
const MAX_UNFLUSHED_BYTES: usize = 256 << 20;
const MAX_UNFLUSHED_BYTES_AT_REST: usize = 4 << 20;
const REST: Duration = Duration::from_secs(1);
/// How often the index is compared with what has expired, been compacted or been deleted.
const TIDY_INTERVAL: Duration = Duration::from_secs(30);
/// After a failure, such as a full disk.
const RETRY: Duration = Duration::from_secs(10);

impl Store {
    pub(crate) fn spawn_key_tasks(&self) {
        self.keys().io.spawn(self.clone().index_keys_forever());
        self.keys().io.spawn(self.clone().tidy_keys_forever());
    }

    async fn index_keys_forever(self) {
        let (keys, io) = (self.keys(), &self.keys().io);
        keys.settings_changed.until(|| keys.settings.get() > 0).await;
        loop {
            let (progress, wipes) = (self.log().progress(), keys.index.wipes());
            let settings = keys.settings.get();
            let followed = keys.followed.borrow().len();
            io.sleep(PAUSE + PAUSE_PER_REPLICA * followed as u32).await;
            if let Err(error) = self.catch_up().await {
                keys.complain(&error);
                io.sleep(RETRY).await;
                continue;
            }
            let work = || {
                let is_idle = keys.followed.borrow().is_empty();
                let log = self.log();
                let written = async move {
                    if is_idle {
                        std::future::pending::<()>().await;
                    }
                    log.progress_beyond(progress).await;
                };
                let set = keys.settings_changed.until(|| keys.settings.get() != settings);
                or(written, or(set, keys.index.wiped_after(wipes)))
            };
            if keys.unflushed_bytes.get() > MAX_UNFLUSHED_BYTES_AT_REST
                && io.before(io.now() + REST, work()).await.is_none()
                && let Err(error) = self.flush_keys().await
            {
                keys.complain(&error);
            }
            work().await;
        }
    }

    /// Indexes a slice of each replica in turn, until none has more than a slice left.
    async fn catch_up(&self) -> Result<(), StorageError> {
        let keys = self.keys();
        loop {
            let mut due: Vec<_> = keys.followed.borrow().keys().copied().collect();
            let began = keys.io.now();
            // Those with nothing to add are asked again only now and then.
            while !due.is_empty() && keys.io.now().since(began) < PAUSE {
                for replica in std::mem::take(&mut due) {
                    if keys.index.is_full() || keys.unflushed_bytes.get() > MAX_UNFLUSHED_BYTES {
                        keys.index.room_for_file().await;
                        self.flush_keys().await?;
                    }
                    if self.index_slice(replica).await? {
                        due.push(replica);
                    }
                }
            }
            if due.is_empty() {
                return Ok(());
            }
        }
    }

    /// Says whether the replica had more.
    async fn index_slice(&self, replica: ReplicaId) -> Result<bool, StorageError> {
        let keys = self.keys();
        let Some(status) = self.status(replica) else {
            keys.followed.borrow_mut().remove(&replica);
            return Ok(false);
        };
        let Some(Followed { decoder, damaged_until, .. }) =
            keys.followed.borrow().get(&replica).cloned()
        else {
            return Ok(false);
        };
        let from = keys.index.resume(replica, status.start);
        if from >= status.stable_end || keys.io.now() < damaged_until {
            return Ok(false);
        }
        match self.index_read(replica, from, status.stable_end, &decoder).await {
            Ok(outcome) => outcome.map(|next| next < status.stable_end),
            // The index stops short of damage, which queries then meet as they scan.
            Err(_) => {
                if let Some(followed) = keys.followed.borrow_mut().get_mut(&replica) {
                    followed.damaged_until = keys.io.now() + RETRY;
                }
                Ok(false)
            }
        }
    }

    /// Returns how far it got. The outer error is the replica's, and the inner the index's.
    async fn index_read(
        &self,
        replica: ReplicaId,
        mut next: Offset,
        end: Offset,
        decoder: &Budget,
    ) -> Result<Result<Offset, StorageError>, KeyError> {
        let keys = self.keys();
        let sizes = (READ_BYTES, KeyHash::HASHED_BYTES);
        let mut reader = self.read_keys(replica, next..end, sizes, decoder).await?;
        keys.unflushed_bytes.set(keys.unflushed_bytes.get() + reader.bytes);
        if reader.offsets.start != next {
            return Ok(Ok(next));
        }
        let (mut is_current, mut has_more) = (true, true);
        while has_more && is_current {
            let visit = |record: Keyed<'_>| {
                if is_current && record.offset >= next {
                    for row in record.under_each_key() {
                        is_current &=
                            keys.index.add(replica, next..row.offset.after(1), Some(&row));
                        next = row.offset.after(1);
                    }
                }
                Ok(())
            };
            has_more = reader.advance(visit).await?;
            if keys.index.is_full()
                && let Err(error) = self.flush_keys().await
            {
                return Ok(Err(error));
            }
        }
        let is_current = is_current && keys.index.add(replica, next..reader.offsets.end, None);
        Ok(Ok(if is_current { reader.offsets.end } else { Offset(0) }))
    }

    async fn flush_keys(&self) -> Result<(), StorageError> {
        self.keys().index.flush().await?;
        self.keys().unflushed_bytes.set(0);
        self.keys().is_failing.set(false);
        Ok(())
    }

    async fn tidy_keys_forever(self) {
        let (keys, io) = (self.keys(), &self.keys().io);
        loop {
            keys.index.in_use().await;
            io.before(io.now() + TIDY_INTERVAL, keys.index.untidy()).await;
            let existing: BTreeSet<_> = self.replicas().into_iter().collect();
            let horizon = |replica| existing.contains(&replica).then(|| self.horizon(replica));
            if let Err(error) = keys.index.tidy(horizon).await {
                keys.complain(&error);
                io.sleep(RETRY).await;
            }
        }
    }

    /// A replica that is not started yet, or whose topic's settings are not known, loses nothing.
    fn horizon(&self, replica: ReplicaId) -> Horizon {
        let followed = self.keys().followed.borrow();
        let is_compacted = followed.get(&replica).is_some_and(|followed| followed.is_compacted);
        Horizon {
            start: self.status(replica).map(|status| status.start).unwrap_or_default(),
            compacted_until: if is_compacted { self.compacted_until(replica) } else { Offset(0) },
        }
    }
}
