//! Keeps producers from filling a disk, so that votes, metadata and the cleaner have room.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::ready;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ringmq_io::sync::Signal;
use ringmq_io::{Moment, Space};
use ringmq_record::LogId;
use ringmq_replica::Cleaner;

use super::Broker;
use crate::config::Settings;

const NEAR_INTERVAL: Duration = Duration::from_millis(50);
const FAR_INTERVAL: Duration = Duration::from_secs(1);
/// More than any disk takes in [`FAR_INTERVAL`].
const FAR_BYTES: u64 = 16 << 30;
/// Until they have hurried for a moment, the cleaners do not know what they can free.
const MIN_WAIT: Duration = Duration::from_millis(200);
/// How long producers wait for the cleaner: less than clients wait for an answer, which is 30 s.
const MAX_WAIT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    #[default]
    Roomy,
    /// Less than twice the watermark's reserve is free: the cleaner hurries.
    Tight,
    /// Over the watermark, but space is about to come back: produces wait.
    Slowed,
    /// Produces are refused.
    Full,
}

/// One stay over the watermark.
struct Shortage {
    since: Moment,
    /// Whether the log has said that produces are refused.
    is_reported: bool,
}

/// One data directory, as the shard that watches it knows it.
struct Disk {
    path: PathBuf,
    logs: Arc<[LogId]>,
    level: Level,
    shortage: Option<Shortage>,
}

/// One shard's knowledge of the disks.
#[derive(Default)]
pub(super) struct Watermark {
    levels: RefCell<BTreeMap<LogId, Level>>,

    changed: Signal,
}

impl Watermark {
    fn level(&self, log: LogId) -> Level {
        self.levels.borrow().get(&log).copied().unwrap_or_default()
    }

    pub fn is_reached(&self, log: LogId) -> bool {
        self.level(log) >= Level::Slowed
    }

    /// Waits while the cleaner is catching up, and says whether the log's disk has room.
    pub async fn admits(&self, log: LogId) -> bool {
        self.changed.until(|| self.level(log) != Level::Slowed).await;
        !self.is_reached(log)
    }
}

/// What is left free at the watermark.
pub fn reserve(settings: &Settings, space: Space) -> u64 {
    let by_share = space.total / 100 * u64::from(100 - settings.disk_watermark_percent);
    by_share.min(settings.disk_watermark_free_bytes as u64)
}

impl Broker {
    /// Whether any of this node's disks is over its watermark.
    pub fn is_disk_short(&self) -> bool {
        self.0.watermark.levels.borrow().values().any(|level| *level >= Level::Slowed)
    }

    pub async fn until_disk_has_room(&self) {
        self.0.watermark.changed.until(|| !self.is_disk_short()).await;
    }

    /// Looks at each disk once, and from then on in the background. Call it on one shard.
    pub(super) async fn watch_disk(&self) {
        let mut directories: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (log, path) in self.log_homes().await {
            directories.entry(path).or_default().push(log);
        }
        for (path, logs) in directories {
            let mut disk = Disk { path, logs: logs.into(), level: Level::Roomy, shortage: None };
            let (mut pause, broker) = (self.check_disk(&mut disk).await, self.clone());
            self.io().spawn(async move {
                loop {
                    broker.io().sleep(pause).await;
                    pause = broker.check_disk(&mut disk).await;
                }
            });
        }
    }

    /// Returns how soon to look again.
    async fn check_disk(&self, disk: &mut Disk) -> Duration {
        let (Disk { path, logs, shortage, .. }, settings, now) =
            (&mut *disk, self.settings(), self.io().now());
        // A disk that cannot be measured is still noticed when it refuses a segment.
        let Ok(space) = self.io().space(path) else { return FAR_INTERVAL };
        let (reserve, free_mib) = (reserve(settings, space), space.available >> 20);
        let level = if space.available < reserve {
            let shortage = shortage.get_or_insert(Shortage { since: now, is_reported: false });
            let level = self.level_after(now.since(shortage.since), logs).await;
            if level == Level::Full && !std::mem::replace(&mut shortage.is_reported, true) {
                tracing::error!(
                    "the disk of {path:?} is over its watermark, with {free_mib} MiB free: produces \
                     are refused until {} MiB are. Free some space, or shorten retention",
                    reserve >> 20
                );
            }
            level
        } else {
            if shortage.take().is_some_and(|shortage| shortage.is_reported) {
                tracing::info!(
                    "the disk of {path:?} is below its watermark, with {free_mib} MiB free: it has \
                     room again"
                );
            }
            if space.available / 2 < reserve { Level::Tight } else { Level::Roomy }
        };
        if level != std::mem::replace(&mut disk.level, level) {
            let logs = disk.logs.clone();
            self.on_every_shard(move |broker: &Broker| {
                broker.set_level(&logs, level);
                ready(())
            })
            .await;
        }
        if space.available > 2 * reserve + FAR_BYTES { FAR_INTERVAL } else { NEAR_INTERVAL }
    }

    /// The level of a disk that has been over its watermark for this long.
    async fn level_after(&self, over_for: Duration, logs: &Arc<[LogId]>) -> Level {
        let patience = MAX_WAIT.saturating_sub(over_for);
        let waits = over_for < MIN_WAIT
            || !patience.is_zero() && self.expects_space(patience, logs.clone()).await;
        if waits { Level::Slowed } else { Level::Full }
    }

    async fn expects_space(&self, within: Duration, logs: Arc<[LogId]>) -> bool {
        let ask = move |broker: &Broker| {
            ready(broker.cleaners_of(&logs).any(|cleaner| cleaner.expects_to_free(within)))
        };
        self.on_every_shard(ask).await.contains(&true)
    }

    /// Those that this shard has.
    fn cleaners_of(&self, logs: &[LogId]) -> impl Iterator<Item = &Cleaner> {
        let own = logs.iter().filter(|log| self.shard_of(**log) == self.0.router.here());
        own.map(|log| &*self.cleaners()[self.store_number(*log)])
    }

    fn set_level(&self, logs: &[LogId], level: Level) {
        let Watermark { levels, changed } = &self.0.watermark;
        levels.borrow_mut().extend(logs.iter().map(|log| (*log, level)));
        changed.notify();
        self.cleaners_of(logs).for_each(|cleaner| cleaner.set_tight(level >= Level::Tight));
    }
}
