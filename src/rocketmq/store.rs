//! Storing messages in a queue that any node may lead.

use ringmq_io::sync::promise;
use ringmq_record::Offset;

use super::RocketMq;
use super::codes::{Refusal, Status};
use super::message::Message;
use crate::broker::remote::PartitionKey;

impl RocketMq {
    /// Stores all of the messages, at least one, or none. Waits for a majority whatever
    /// `rocketmq.acks` says, and gives the first one's offset.
    pub async fn store(
        &self,
        key: PartitionKey,
        messages: Vec<Message>,
    ) -> Result<Offset, Refusal> {
        let (done, outcome) = promise();
        self.own_writes.post(key, &messages[..], move |outcome| done.keep(outcome));
        drop(messages);
        let dropped = || Refusal::new(Status::SERVICE_NOT_AVAILABLE, "the node is stopping");
        Ok(outcome.await.ok_or_else(dropped)??)
    }
}
