//! Gives out RocketMQ's physical offsets, and finds the messages at them.

use ringmq_record::Offset;

use super::RocketMq;
use super::codes::{Refusal, Status};
use super::message::{Locator, Message};
use crate::broker::PartitionError;
use crate::broker::remote::PartitionKey;
use crate::cluster::PartitionNumber;

fn missing(locator: Locator) -> Refusal {
    Refusal::new(Status::SYSTEM_ERROR, format!("no message is at the offset {}", locator.0))
}

/// A message, and where it is.
pub struct Located {
    pub key: PartitionKey,
    pub offset: Offset,
    pub message: Message,
}

impl RocketMq {
    /// For [`Locator::new`]. Only a partition's first use waits, for the controller.
    pub async fn number(&self, key: PartitionKey) -> Result<PartitionNumber, Refusal> {
        let known = || self.broker.metadata().topic_by_id(key.topic)?.number(key.index);
        if let Some(number) = known() {
            return Ok(number);
        }
        Box::pin(self.broker.number_partitions(key.topic)).await?;
        known().ok_or_else(|| PartitionError::Unknown.into())
    }

    pub async fn locator(&self, key: PartitionKey, offset: Offset) -> Result<Locator, Refusal> {
        Ok(Locator::new(self.number(key).await?, offset))
    }

    /// The offset is exact for a partition that has had fewer than 2^40 records.
    pub async fn resolve(&self, locator: Locator) -> Result<(PartitionKey, Offset), Refusal> {
        if self.broker.resolve_locator(locator).is_none() {
            // The node that gave it out may be ahead of this one.
            self.broker.latest_metadata().await?;
        }
        self.broker.resolve_locator(locator).ok_or_else(|| missing(locator))
    }

    /// Exact for any partition that keeps fewer than 2^40 records at a time.
    pub async fn message_at(&self, locator: Locator) -> Result<Located, Refusal> {
        let (key, low) = self.resolve(locator).await?;
        let _turn = self.lookups.acquire(1).await;
        let record = self.broker.located_record(key, low).await?.ok_or_else(|| missing(locator))?;
        Ok(Located {
            key,
            offset: record.offset,
            message: Message::from_record(record, self.here()),
        })
    }
}
