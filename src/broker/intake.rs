//! Counts the messages that producers have sent through this node one by one, and that were stored.

use super::Broker;

impl Broker {
    pub fn count_received(&self, messages: u32) {
        self.0.received.update(|count| count + u64::from(messages));
    }

    /// On all shards, since the node started.
    pub async fn received_messages(&self) -> u64 {
        let count = |broker: &Broker| std::future::ready(broker.0.received.get());
        self.on_every_shard(count).await.into_iter().sum()
    }
}
