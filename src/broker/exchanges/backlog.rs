//! What waits in queues, summed over their partitions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ringmq_record::Timestamp;

use crate::broker::Broker;
use crate::broker::queues::{Depth, QueueError, Subscription};
use crate::broker::remote::PartitionKey;
use crate::cluster::TopicId;
use crate::cluster::topology::{Queue, QueueKind};

/// The partitions that their leaders are asked about at once.
const PARTITIONS_PER_ROUND: usize = 2048;

#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    pub ready: u64,
    /// Delivered, and not yet settled.
    pub unsettled: u64,
    pub consumers: u32,
    /// The timestamp of the first message that waits.
    pub oldest: Option<Timestamp>,
}

impl Backlog {
    /// Takes in one more partition. A consumer is counted in each of them.
    pub fn add(&mut self, depth: &Depth) {
        self.ready += depth.ready;
        self.unsettled += depth.leased;
        self.consumers = self.consumers.max(depth.consumers);
        self.oldest = self.oldest.into_iter().chain(depth.oldest).min();
    }
}

/// The subscriptions of one topic.
pub type Backlogs = Result<BTreeMap<Subscription, Backlog>, QueueError>;

impl Broker {
    /// A topic that has been deleted is left out.
    pub async fn backlogs(&self, topics: BTreeSet<TopicId>) -> BTreeMap<TopicId, Backlogs> {
        let (metadata, mut all) = (self.metadata(), BTreeMap::new());
        let topics = topics.into_iter().filter_map(|id| metadata.topic_by_id(id));
        let keys: Vec<_> = topics.flat_map(PartitionKey::all_of).collect();
        for keys in keys.chunks(PARTITIONS_PER_ROUND) {
            for (key, depths) in keys.iter().zip(self.depths(keys).await) {
                match (
                    all.entry(key.topic).or_insert_with(|| Backlogs::Ok(BTreeMap::new())),
                    depths,
                ) {
                    (Ok(sums), Ok(depths)) => {
                        depths.iter().for_each(|it| {
                            sums.entry(it.subscription.clone()).or_default().add(it)
                        });
                    }
                    (sums, Err(error)) => *sums = Err(error),
                    (Err(_), Ok(_)) => {}
                }
            }
            self.io().share_time().await;
        }
        all
    }

    /// `None` for a queue without a leader. All that a stream holds counts as ready.
    pub async fn queue_backlogs(&self, queues: &[Arc<Queue>]) -> Vec<Option<Backlog>> {
        let read_by = |queue: &Arc<Queue>| {
            let index = queue.partition.filter(|_| queue.kind == QueueKind::Stream)?;
            Some(PartitionKey { topic: queue.topic, index })
        };
        let (streams, mut extents) =
            (Vec::from_iter(queues.iter().filter_map(read_by)), Vec::new());
        for keys in streams.chunks(PARTITIONS_PER_ROUND) {
            extents.extend(self.extents(keys).await);
        }
        let topics = queues.iter().filter(|it| it.kind != QueueKind::Stream).map(|it| it.topic);
        let (backlogs, mut extents) = (self.backlogs(topics.collect()).await, extents.into_iter());
        let backlog = |queue: &Arc<Queue>| {
            if queue.kind == QueueKind::Stream {
                let extent = extents.next()?.ok()?;
                let ready = (extent.end.0 - extent.start.0) as u64;
                return Some(Backlog { ready, ..Backlog::default() });
            }
            let of_topic = backlogs.get(&queue.topic)?.as_ref().ok()?;
            Some(of_topic.get(&queue.subscription()).copied().unwrap_or_default())
        };
        queues.iter().map(backlog).collect()
    }
}
