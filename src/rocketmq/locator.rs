//! RocketMQ's physical offsets, which any node can resolve: a zero sign bit, the partition's number in
//! 23 bits, and the low 40 bits of the offset.

use ringmq_record::Offset;

use super::RocketMq;
use super::codes::{Refusal, Status};
use super::message::{Locator, Message};
use crate::broker::remote::{FaultKind, PartitionKey};
use crate::broker::{PartitionError, Position};
use crate::cluster::PartitionNumber;

const OFFSET_BITS: u32 = 40;
const OFFSET_MASK: i64 = (1 << OFFSET_BITS) - 1;

impl Locator {
    pub fn new(number: PartitionNumber, offset: Offset) -> Self {
        Self(i64::from(number.0) << OFFSET_BITS | offset.0 & OFFSET_MASK)
    }

    fn number(self) -> PartitionNumber {
        PartitionNumber((self.0 as u64 >> OFFSET_BITS) as u32)
    }

    fn missing(self) -> Refusal {
        Refusal::new(Status::SYSTEM_ERROR, format!("no message is at the offset {}", self.0))
    }
}

/// The highest offset below `end` with the same low bits, or else the lowest of all.
pub(super) fn widen(low: Offset, end: Offset) -> Offset {
    Offset(low.0 + ((end.0 - 1 - low.0).max(0) & !OFFSET_MASK))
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
    pub fn resolve(&self, locator: Locator) -> Result<(PartitionKey, Offset), Refusal> {
        let (topic, index) =
            self.broker.metadata().numbered(locator.number()).ok_or_else(|| locator.missing())?;
        Ok((PartitionKey { topic, index }, Offset(locator.0 & OFFSET_MASK)))
    }

    /// Exact for any partition that keeps fewer than 2^40 records at a time.
    pub async fn message_at(&self, locator: Locator) -> Result<Located, Refusal> {
        if self.resolve(locator).is_err() {
            // The node that gave it out may be ahead of this one.
            self.broker.latest_metadata().await?;
        }
        let (key, low) = self.resolve(locator)?;
        if let Some(found) = self.read_one(key, low).await? {
            return Ok(found);
        }
        let end = self.broker.find_anywhere(&[key], Position::End).await.pop().transpose()?;
        let offset = widen(low, end.flatten().unwrap_or(low));
        self.read_one(key, offset).await?.ok_or_else(|| locator.missing())
    }

    async fn read_one(
        &self,
        key: PartitionKey,
        offset: Offset,
    ) -> Result<Option<Located>, Refusal> {
        let _turn = self.lookups.acquire(1).await;
        let portion = match self.broker.read_anywhere(&[(key, offset)], 1).await.pop() {
            Some(Err(fault)) if fault.kind != FaultKind::OutOfRange => return Err(fault.into()),
            Some(Ok(portion)) => portion,
            _ => return Ok(None),
        };
        let batch = portion.parts().map(|part| &part[..]).collect::<Vec<_>>().concat();
        if batch.is_empty() {
            return Ok(None);
        }
        let record =
            self.broker.record_in(&batch.into(), offset).await.map_err(PartitionError::from)?;
        Ok(record.map(|it| Located { key, offset, message: Message::from_record(it, self.here()) }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_locator_is_positive_and_leads_back_to_any_retained_offset() {
        for offset in [0, 5, OFFSET_MASK, OFFSET_MASK + 1, (7 << OFFSET_BITS) + 9] {
            let locator = Locator::new(PartitionNumber::MAX, Offset(offset));
            assert!(locator.0 > 0);
            assert_eq!(locator.number(), PartitionNumber::MAX);
            for newer in [1, 1000, OFFSET_MASK + 1] {
                let low = Offset(locator.0 & OFFSET_MASK);
                assert_eq!(widen(low, Offset(offset + newer)), Offset(offset));
            }
        }
    }
}
