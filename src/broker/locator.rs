//! RocketMQ's physical offsets, which any node can resolve: a zero sign bit, the partition's number in
//! 23 bits, and the low 40 bits of the offset.

use ringmq_record::{BatchHeader, Offset, Record};

use super::remote::{Fault, FaultKind, PartitionKey};
use super::{Broker, PartitionError, Position};
use crate::cluster::PartitionNumber;

const OFFSET_BITS: u32 = 40;
const OFFSET_MASK: i64 = (1 << OFFSET_BITS) - 1;

/// A message's place in the whole cluster, which RocketMQ calls its physical offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Locator(pub i64);

impl Locator {
    pub fn new(number: PartitionNumber, offset: Offset) -> Self {
        Self(i64::from(number.0) << OFFSET_BITS | offset.0 & OFFSET_MASK)
    }

    /// A message id is an IPv4 or IPv6 address, a port and a locator, in hexadecimal.
    pub fn in_message_id(id: &str) -> Option<Self> {
        let is_id = matches!(id.len(), 32 | 56) && id.bytes().all(|it| it.is_ascii_hexdigit());
        i64::from_str_radix(is_id.then(|| &id[id.len() - 16..])?, 16).ok().map(Self)
    }

    fn number(self) -> PartitionNumber {
        PartitionNumber((self.0 as u64 >> OFFSET_BITS) as u32)
    }
}

/// The highest offset below `end` with the same low bits, or else the lowest of all.
pub fn widen(low: Offset, end: Offset) -> Offset {
    Offset(low.0 + ((end.0 - 1 - low.0).max(0) & !OFFSET_MASK))
}

impl Broker {
    /// The offset is exact for a partition that has had fewer than 2^40 records.
    pub fn resolve_locator(&self, locator: Locator) -> Option<(PartitionKey, Offset)> {
        let (topic, index) = self.metadata().numbered(locator.number())?;
        Some((PartitionKey { topic, index }, Offset(locator.0 & OFFSET_MASK)))
    }

    /// Takes what [`Self::resolve_locator`] gives. Exact for any partition that keeps fewer than 2^40 records
    /// at a time.
    pub async fn located_record(
        &self,
        key: PartitionKey,
        low: Offset,
    ) -> Result<Option<Record>, Fault> {
        if let Some(found) = self.record_at(key, low).await? {
            return Ok(Some(found));
        }
        let end = self.find_anywhere(&[key], Position::End).await.pop().transpose()?;
        self.record_at(key, widen(low, end.flatten().unwrap_or(low))).await
    }

    /// It holds the record's whole batch meanwhile, so callers take turns.
    pub async fn record_at(
        &self,
        key: PartitionKey,
        offset: Offset,
    ) -> Result<Option<Record>, Fault> {
        let portion = match self.read_anywhere(&[(key, offset)], 1).await.pop() {
            Some(Err(fault)) if fault.kind != FaultKind::OutOfRange => return Err(fault),
            Some(Ok(portion)) => portion,
            _ => return Ok(None),
        };
        let batch = portion.parts().map(|part| &part[..]).collect::<Vec<_>>().concat();
        // A transaction's marker takes an offset, but is no message.
        if batch.is_empty() || BatchHeader::parse(&batch).is_ok_and(|header| header.is_control()) {
            return Ok(None);
        }
        Ok(self.record_in(&batch.into(), offset).await.map_err(PartitionError::from)?)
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
