//! Declared queues, as the queue engine sees them.

use std::sync::Arc;
use std::time::Duration;

use crate::broker::Broker;
use crate::broker::queues::{Origin, Overflow, Rules, Subscription};
use crate::cluster::topology::{
    HostChange, Queue, QueueId, QueueKind, Topology, TopologyChange, WhenFull,
};
use crate::cluster::{Edition, TopicId};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

impl Queue {
    /// A stream does not use it.
    pub fn subscription(&self) -> Subscription {
        match self.is_shared {
            true => Subscription::Queue(Edition(self.id.0)),
            false => Subscription::Owner,
        }
    }

    fn rules(&self) -> Option<Rules> {
        let terms = &self.terms;
        (self.kind != QueueKind::Stream).then(|| Rules {
            origin: if terms.begins_at_end { Origin::End } else { Origin::Start },
            max_priority: terms.max_priority,
            lifetime: terms.lifetime,
            max_messages: terms.max_messages,
            max_bytes: terms.max_bytes,
            overflow: match terms.when_full {
                WhenFull::DropHead => Overflow::DropOldest,
                WhenFull::Reject | WhenFull::RejectToDeadLetters => Overflow::Refuse,
            },
            max_deliveries: terms.delivery_limit.map(|redeliveries| redeliveries + 1),
            has_dead_letters: terms.dead_letter_exchange.is_some(),
            has_single_consumer: terms.has_single_consumer,
            unused_for: terms.unused_for,
            ends_with_consumers: self.is_auto_delete,
        })
    }
}

impl Topology {
    pub fn queue_of(&self, topic: TopicId, subscription: &Subscription) -> Option<&Arc<Queue>> {
        match subscription {
            Subscription::Owner => self.owner_of(topic),
            Subscription::Queue(edition) => self.sharer_of(topic, QueueId(edition.0)),
            Subscription::ShareGroup(_) | Subscription::PopGroup(_) => None,
        }
    }
}

impl Broker {
    /// The queues over a topic, but for streams. They are at work whether or not anybody consumes.
    pub(in crate::broker) fn standing_queues(&self, topic: TopicId) -> Vec<Subscription> {
        let metadata = self.metadata();
        let queues = metadata.topology().queues_over(topic);
        queues.filter(|it| it.kind != QueueKind::Stream).map(|it| it.subscription()).collect()
    }

    pub(in crate::broker) fn standing_rules(
        &self,
        topic: TopicId,
        subscription: &Subscription,
    ) -> Option<Rules> {
        self.metadata().topology().queue_of(topic, subscription)?.rules()
    }

    /// Deletes a queue that its own rules have ended. If that fails, it is still there afterwards.
    pub(in crate::broker) async fn retire_queue(&self, topic: TopicId, subscription: Subscription) {
        let queue = self.metadata().topology().queue_of(topic, &subscription).cloned();
        let Some(queue) = queue else { return };
        let deletion = HostChange::DeleteQueue(queue.name.to_string(), queue.id);
        let deletion = TopologyChange::In(queue.host.to_string(), deletion);
        if let Err(refusal) = self.change_topology(deletion).await {
            tracing::warn!("cannot delete the unused {}: {refusal}", queue.subject());
            self.io().sleep(PAUSE_AFTER_FAILURE).await;
        }
    }
}
