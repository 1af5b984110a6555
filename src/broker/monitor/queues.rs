//! The survey of the queues, share groups and POP groups in the partitions that this node leads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::broker::Broker;
use crate::broker::exchanges::{Backlog, qualified};
use crate::broker::queues::Subscription;

#[derive(Clone, Debug)]
pub struct QueueLag {
    /// `queue`, `share-group` or `pop-group`.
    pub kind: &'static str,
    pub name: String,
    pub backlog: Backlog,
    /// The age of the first message that waits for a consumer.
    pub time: Duration,
}

impl Broker {
    pub(super) async fn survey_queues_forever(self) {
        loop {
            let depths = self.depths_here().await;
            let (metadata, now) = (self.metadata(), self.now());
            let work = depths.len() + metadata.partition_count();
            let mut sums = BTreeMap::<_, Backlog>::new();
            for (key, mut depth) in depths {
                let named = match &depth.subscription {
                    Subscription::ShareGroup(group) => ("share-group", group.clone()),
                    Subscription::PopGroup(group) => ("pop-group", group.clone()),
                    own => {
                        let Some(queue) = metadata.topology().queue_of(key.topic, own) else {
                            continue;
                        };
                        // Such a queue is a delay: its messages wait to expire.
                        if depth.consumers == 0 && queue.terms.lifetime.is_some() {
                            depth.oldest = None;
                        }
                        ("queue", qualified(&queue.host, &queue.name))
                    }
                };
                sums.entry(named).or_default().add(&depth);
                self.io().share_time().await;
            }
            let lag = |((kind, name), backlog): (_, Backlog)| {
                let oldest = backlog.oldest.filter(|time| time.0 > 0);
                let time = oldest.map_or(Duration::ZERO, |oldest| now.since(oldest));
                QueueLag { kind, name, backlog, time }
            };
            self.0.monitor.queues.replace(Arc::new(sums.into_iter().map(lag).collect()));
            drop(metadata);
            self.rest_after(work).await;
        }
    }
}
