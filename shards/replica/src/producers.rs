//! Idempotence: which batch may come next from each producer, and which are retries.

use std::time::Duration;

use ringmq_log::format::Extent;
use ringmq_record::{ProducerId, ProducerStamp, Sequence, Timestamp};
use rustc_hash::FxHashMap;

use crate::AppendError;
use crate::format::{ProducedBatch, Producer, REMEMBERED_BATCHES};

/// How long a client may go on retrying a batch: Kafka's default `delivery.timeout.ms`.
pub(crate) const RETRY_WINDOW: Duration = Duration::from_secs(120);

impl Producer {
    fn batches(&self) -> impl Iterator<Item = &ProducedBatch> {
        self.batches.iter().take(self.remembered.into())
    }

    fn with_batch(
        known: Option<&Self>,
        stamp: ProducerStamp,
        extent: Extent,
        now: Timestamp,
    ) -> Self {
        let continues = |known: &&Self| {
            known.epoch == stamp.epoch && known.next_sequence() == stamp.first_sequence
        };
        let (mut batches, remembered) = known
            .filter(continues)
            .map(|known| (known.batches, known.remembered))
            .unwrap_or_default();
        batches.rotate_right(1);
        batches[0] = ProducedBatch {
            first_sequence: stamp.first_sequence,
            records: (extent.end.0 - extent.first.0) as u32,
            base_offset: extent.first,
            max_time: extent.max_time,
        };
        let remembered = (remembered + 1).min(REMEMBERED_BATCHES as u8);
        Self { epoch: stamp.epoch, batches, remembered, last_seen: now }
    }

    fn next_sequence(&self) -> Sequence {
        self.batches[0].first_sequence.after(self.batches[0].records)
    }
}

/// The producers of one partition. Their number is bounded by the store, which expires them.
#[derive(Default)]
pub(crate) struct Producers {
    applied: FxHashMap<ProducerId, Producer>,
    /// The producers with batches in flight, as they will be if those commit.
    provisional: FxHashMap<ProducerId, Producer>,
    /// When a batch of a producer that is not known here was last refused for lack of room.
    newcomer_refused: Option<Timestamp>,
}

impl Producers {
    pub fn restore(producers: Vec<(ProducerId, Producer)>) -> Self {
        Self { applied: producers.into_iter().collect(), ..Self::default() }
    }

    pub fn snapshot(&self) -> Vec<(ProducerId, Producer)> {
        self.applied.iter().map(|(id, producer)| (*id, *producer)).collect()
    }

    fn latest(&self, id: ProducerId) -> Option<&Producer> {
        self.provisional.get(&id).or_else(|| self.applied.get(&id))
    }

    /// Whether a batch may be appended; for a retry, the original.
    pub fn check(
        &self,
        stamp: ProducerStamp,
        records: u32,
    ) -> Result<Option<ProducedBatch>, AppendError> {
        // A producer that is unknown or has expired may go on from anywhere.
        let Some(known) = self.latest(stamp.id) else { return Ok(None) };
        if stamp.epoch < known.epoch {
            return Err(AppendError::StaleEpoch { sent: stamp.epoch, current: known.epoch });
        }
        let same_epoch = stamp.epoch == known.epoch;
        let is_retry = |batch: &&ProducedBatch| {
            same_epoch && (batch.first_sequence, batch.records) == (stamp.first_sequence, records)
        };
        if let Some(original) = known.batches().find(is_retry) {
            return Ok(Some(*original));
        }
        let expected = if same_epoch { known.next_sequence() } else { Sequence(0) };
        if stamp.first_sequence != expected {
            return Err(AppendError::OutOfOrder { sent: stamp.first_sequence, expected });
        }
        Ok(None)
    }

    /// Decides on the first batch here of a producer, given the `room` for it. After a refusal, the
    /// batches that were pipelined behind the refused one must not get in ahead of its retry.
    pub fn admit(
        &mut self,
        stamp: ProducerStamp,
        room: Result<(), AppendError>,
        now: Timestamp,
    ) -> Result<(), AppendError> {
        if room.is_err() {
            self.newcomer_refused = Some(now);
        }
        room?;
        let (sent, expected) = (stamp.first_sequence, Sequence(0));
        match self.newcomer_refused {
            Some(time) if sent != expected && time > now.before(RETRY_WINDOW) => {
                Err(AppendError::OutOfOrder { sent, expected })
            }
            _ => Ok(()),
        }
    }

    /// Notes that a newcomer's first batch may have been turned away, here or by the last leader.
    pub fn suspect_gaps(&mut self, now: Timestamp) {
        self.newcomer_refused = Some(now);
    }

    /// Forgets the batches in flight, which a leader that steps down no longer answers for.
    pub fn withdraw(&mut self) {
        self.provisional = FxHashMap::default();
    }

    pub fn knows(&self, id: ProducerId) -> bool {
        self.latest(id).is_some()
    }

    pub fn propose(&mut self, stamp: ProducerStamp, extent: Extent, now: Timestamp) {
        let producer = Producer::with_batch(self.latest(stamp.id), stamp, extent, now);
        self.provisional.insert(stamp.id, producer);
    }

    pub fn apply(&mut self, stamp: ProducerStamp, extent: Extent, time: Timestamp) {
        let producer = Producer::with_batch(self.applied.get(&stamp.id), stamp, extent, time);
        self.applied.insert(stamp.id, producer);
        let caught_up = |ahead: &Producer| ahead.batches[0].base_offset == extent.first;
        if self.provisional.get(&stamp.id).is_some_and(caught_up) {
            self.provisional.remove(&stamp.id);
            self.provisional.shrink_to(2 * self.provisional.len() + 1);
        }
    }

    pub fn count(&self) -> usize {
        self.applied.len()
    }

    /// Forgets the clients' producers that were last seen at or before `time`.
    pub fn expire(&mut self, time: Timestamp) {
        self.applied.retain(|id, producer| {
            producer.last_seen > time || id.is_reserved() || self.provisional.contains_key(id)
        });
        self.applied.shrink_to(2 * self.applied.len());
    }
}

#[cfg(test)]
mod tests {
    use ringmq_record::{Offset, ProducerEpoch};

    use super::*;

    fn stamp(epoch: i16, sequence: i32) -> ProducerStamp {
        ProducerStamp {
            id: ProducerId(1),
            epoch: ProducerEpoch(epoch),
            first_sequence: Sequence(sequence),
        }
    }

    fn extent(offset: i64) -> Extent {
        Extent { first: Offset(offset), end: Offset(offset + 1), max_time: Timestamp(0) }
    }

    #[test]
    fn a_batch_in_flight_counts_for_order_and_retries_but_is_not_checkpointed() {
        let mut producers = Producers::default();
        producers.propose(stamp(0, 0), extent(7), Timestamp(1));
        assert_eq!(producers.check(stamp(0, 0), 1).unwrap().unwrap().base_offset, Offset(7));
        assert!(producers.check(stamp(0, 1), 1).unwrap().is_none());
        assert!(matches!(producers.check(stamp(0, 2), 1), Err(AppendError::OutOfOrder { .. })));
        assert!(producers.snapshot().is_empty());
    }

    #[test]
    fn a_newcomers_second_batch_does_not_overtake_its_refused_first() {
        let (mut producers, now) = (Producers::default(), Timestamp(1));
        assert!(producers.admit(stamp(0, 0), Err(AppendError::DiskFull), now).is_err());
        assert!(producers.admit(stamp(0, 1), Ok(()), now).is_err());
        assert!(producers.admit(stamp(0, 0), Ok(()), now).is_ok());
        assert!(producers.admit(stamp(0, 1), Ok(()), now.after(RETRY_WINDOW)).is_ok());
    }

    #[test]
    fn a_reserved_producer_never_expires() {
        let (mut producers, id) = (Producers::default(), ProducerId::reserved(3));
        producers.apply(ProducerStamp { id, ..stamp(0, 0) }, extent(0), Timestamp(5));
        producers.expire(Timestamp(i64::MAX));
        assert!(producers.knows(id));
    }

    #[test]
    fn an_expired_producer_goes_on_from_anywhere() {
        let mut producers = Producers::default();
        producers.apply(stamp(3, 0), extent(0), Timestamp(5));
        producers.expire(Timestamp(4));
        assert!(matches!(producers.check(stamp(2, 9), 1), Err(AppendError::StaleEpoch { .. })));
        producers.expire(Timestamp(5));
        assert!(producers.check(stamp(2, 9), 1).unwrap().is_none());
    }
}
