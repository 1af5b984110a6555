//! Tells each log's cleaner what the topics' settings ask for.

use std::cell::LazyCell;
use std::future::ready;
use std::rc::Rc;

use ringmq_record::Offset;
use ringmq_replica::{Cleaner, CleanerConfig, CompactionPolicy, Policy, ScrubConfig};

use super::routing::Outcome;
use super::{Broker, PartitionError, Target};
use crate::cluster::{Metadata, Place, Topic};
use crate::config::TopicSettings;

/// Bounds the pause in which a cleaner's memory is mapped; more data takes more passes.
const MAX_WORKING_BYTES: usize = 128 << 20;

fn policy_of(settings: &TopicSettings) -> Policy {
    let deletes = settings.cleanup_policy.delete;
    Policy {
        retention: settings.retention.filter(|_| deletes),
        retention_bytes: settings.retention_bytes.filter(|_| deletes),
        compaction: settings.cleanup_policy.compact.then(|| CompactionPolicy {
            min_dirty_ratio: settings.min_cleanable_dirty_ratio.into(),
            max_lag: settings.max_compaction_lag,
            min_lag: settings.min_compaction_lag,
            delete_retention: settings.delete_retention,
            roll_after: settings.roll,
            roll_bytes: settings.roll_bytes as u64,
        }),
    }
}

impl Broker {
    /// One for each store. They start with the first metadata, which says what was deleted.
    pub(super) fn cleaners(&self) -> &[Rc<Cleaner>] {
        self.0.cleaners.get_or_init(|| {
            let (settings, limits) = (self.settings(), self.memory().limits);
            let config = CleanerConfig {
                check_interval: settings.log_retention_check_interval,
                roll_after: settings.log_roll,
                bytes_per_second: settings.log_cleaner_io_max_bytes_per_second,
                // The tail cache gives way to these two, which are never in use at once.
                key_map_bytes: (limits.pool / 2 / self.0.stores.len()).min(MAX_WORKING_BYTES),
                sort_bytes: match settings.log_cleaner_sort_enable {
                    true => (limits.pool / 4 / self.0.stores.len()).min(MAX_WORKING_BYTES),
                    false => 0,
                },
                max_inflated_bytes: limits.decoder,
                scrub: settings.log_scrub_interval.map(|interval| ScrubConfig {
                    interval,
                    bytes_per_second: settings.log_scrub_bytes_per_second,
                }),
            };
            let start = |store| {
                let broker = self.downgrade();
                let is_deleted = move |id| broker().is_some_and(|it| it.metadata().is_deleted(id));
                Cleaner::start(store, config, is_deleted)
            };
            self.0.stores.iter().map(start).collect()
        })
    }

    /// Passes on the settings of the topics that are new or changed since `old`.
    pub(super) fn apply_policies(&self, new: &Metadata, old: &Metadata) {
        self.cleaners();
        for topic in new.topics_changed_since(old) {
            let (known, policy) = (
                old.topic_by_id(topic.id()),
                LazyCell::new(|| Rc::new(policy_of(&topic.settings))),
            );
            for (index, partition) in topic.changed_since(known) {
                let before = known
                    .filter(|known| known.settings == topic.settings)
                    .and_then(|known| known.partition(index));
                let had = |place: &Place| {
                    before.is_some_and(|it| self.own_places(&it.group).any(|own| own == *place))
                };
                for place in self.own_places(&partition.group).filter(|place| !had(place)) {
                    self.apply_policy(place, topic, Rc::clone(&policy));
                }
            }
        }
    }

    fn apply_policy(&self, place: Place, topic: &Topic, policy: Rc<Policy>) {
        self.apply_key_index(place, topic);
        self.cleaners()[self.store_number(place.log)].set_policy(place.replica, policy);
    }

    /// What each shard's cleaners have written since the node started.
    pub async fn cleaner_bytes_written(&self) -> Vec<u64> {
        let count = |broker: &Broker| {
            ready(broker.0.stores.iter().map(|store| store.log().copied_bytes()).sum())
        };
        self.on_every_shard(count).await
    }

    /// Moves each partition's start up to an offset, or with `None` to its end. Gives the starts
    /// once they are durable.
    pub async fn delete_records(
        &self,
        requests: Vec<Outcome<(Target, Option<Offset>)>>,
    ) -> Vec<Outcome<Offset>> {
        let trim_all = |broker: &Broker, requests: Vec<(Target, Option<Offset>)>| {
            let broker = broker.clone();
            async move {
                // All are proposed before any is awaited, so that they share a sync.
                let mut trims = Vec::with_capacity(requests.len());
                for &(target, start) in &requests {
                    trims.push(broker.begin_trim(target, start).await);
                }
                let mut starts = Vec::with_capacity(requests.len());
                for (trim, (target, _)) in trims.into_iter().zip(requests) {
                    let start = async {
                        trim?.await?;
                        Ok(broker.status(target)?.start)
                    };
                    starts.push(start.await);
                }
                starts
            }
        };
        self.scatter(requests, |(target, _)| target.place, trim_all).await.await
    }

    async fn begin_trim(
        &self,
        target: Target,
        start: Option<Offset>,
    ) -> Outcome<ringmq_replica::Completion> {
        let end = self.settled_status(target).await?.end;
        let start = start.unwrap_or(end);
        if start > end || start < Offset(0) {
            return Err(PartitionError::OutOfRange(start));
        }
        Ok(self.store(target.place).trim(target.place.replica, start)?)
    }
}
