//! Keeps producers from filling the disk, so that votes, metadata and the cleaner have room.

use std::cell::Cell;
use std::future::ready;
use std::time::Duration;

use ringmq_io::sync::Signal;
use ringmq_io::{Moment, Space};

use super::Broker;
use crate::config::Settings;

const NEAR_INTERVAL: Duration = Duration::from_millis(50);
const FAR_INTERVAL: Duration = Duration::from_secs(1);
/// More than any disk takes in [`FAR_INTERVAL`].
const FAR_BYTES: u64 = 16 << 30;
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

/// One shard's knowledge of the disk.
#[derive(Default)]
pub(super) struct Watermark {
    level: Cell<Level>,
    changed: Signal,
}

impl Watermark {
    pub fn is_reached(&self) -> bool {
        self.level.get() >= Level::Slowed
    }

    /// Waits while the cleaner is catching up, and says whether there is room.
    pub async fn admits(&self) -> bool {
        self.changed.until(|| self.level.get() != Level::Slowed).await;
        !self.is_reached()
    }
}

/// What is left free at the watermark.
fn reserve(settings: &Settings, space: Space) -> u64 {
    let by_share = space.total / 100 * u64::from(100 - settings.disk_watermark_percent);
    by_share.min(settings.disk_watermark_free_bytes as u64)
}

impl Broker {
    /// Looks at the disk once, and from then on in the background. Call it on one shard.
    pub(super) async fn watch_disk(&self) {
        let mut over_since = None;
        let mut pause = self.check_disk(&mut over_since).await;
        let broker = self.clone();
        self.io().spawn(async move {
            loop {
                broker.io().sleep(pause).await;
                pause = broker.check_disk(&mut over_since).await;
            }
        });
    }

    /// Returns how soon to look again.
    async fn check_disk(&self, over_since: &mut Option<Moment>) -> Duration {
        let (settings, now) = (self.settings(), self.io().now());
        // A disk that cannot be measured is still noticed when it refuses a segment.
        let Ok(space) = self.io().space(&settings.data_dir) else { return FAR_INTERVAL };
        let reserve = reserve(settings, space);
        let (level, before) = match space.available {
            free if free < reserve => {
                let patience = MAX_WAIT.saturating_sub(now.since(*over_since.get_or_insert(now)));
                let before = self.0.watermark.level.get();
                // Until they have hurried for a moment, the cleaners do not know what they can free.
                let is_early = before != Level::Full && patience + 4 * NEAR_INTERVAL > MAX_WAIT;
                let waits = is_early || !patience.is_zero() && self.expects_space(patience).await;
                (if waits { Level::Slowed } else { Level::Full }, before)
            }
            free => {
                *over_since = None;
                (
                    if free / 2 < reserve { Level::Tight } else { Level::Roomy },
                    self.0.watermark.level.get(),
                )
            }
        };
        if level != before {
            let free = space.available >> 20;
            if level == Level::Full {
                tracing::error!(
                    "the disk of {:?} is over its watermark, with {free} MiB free: produces are \
                     refused until {} MiB are. Free some space, or shorten retention",
                    settings.data_dir,
                    reserve >> 20
                );
            } else if before == Level::Full && level < Level::Slowed {
                tracing::info!(
                    "the disk is below its watermark, with {free} MiB free: it has room again"
                );
            }
            self.on_every_shard(move |broker: &Broker| {
                broker.set_level(level);
                ready(())
            })
            .await;
        }
        if space.available > 2 * reserve + FAR_BYTES { FAR_INTERVAL } else { NEAR_INTERVAL }
    }

    async fn expects_space(&self, within: Duration) -> bool {
        let ask = move |broker: &Broker| {
            ready(broker.cleaners().iter().any(|cleaner| cleaner.expects_to_free(within)))
        };
        self.on_every_shard(ask).await.contains(&true)
    }

    fn set_level(&self, level: Level) {
        self.0.watermark.level.set(level);
        self.0.watermark.changed.notify();
        self.cleaners().iter().for_each(|cleaner| cleaner.set_tight(level >= Level::Tight));
    }
}
