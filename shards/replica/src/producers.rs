//! Which batch may come next from each producer, which are retries, and who has a transaction open.

use std::collections::BTreeSet;
use std::time::Duration;

use ringmq_log::format::Extent;
use ringmq_record::{
    Aborted, Marker, Offset, ProducerId, ProducerLife, ProducerStamp, Role, Sequence, Timestamp,
    TransactionNumber,
};
use rustc_hash::FxHashMap;

use crate::format::{ProducedBatch, Producer, REMEMBERED_BATCHES};
use crate::{ActiveProducer, AppendError};

/// How long a client may go on retrying a batch: Kafka's default `delivery.timeout.ms`.
pub(crate) const RETRY_WINDOW: Duration = Duration::from_secs(120);

impl Producer {
    fn batches(&self) -> impl Iterator<Item = &ProducedBatch> {
        self.batches.iter().take(self.remembered.into())
    }

    /// What a batch or a marker makes of the producer.
    fn after(
        known: Option<&Self>,
        stamp: ProducerStamp,
        (extent, role): (Extent, Role),
        now: Timestamp,
    ) -> Self {
        let mut next = Self {
            last_seen: now,
            last_offset: extent.first,
            ..known.copied().unwrap_or_default()
        };
        match role {
            Role::Plain => next.remember(stamp, extent),
            Role::Member(number) => {
                next.remember(stamp, extent);
                (next.transaction, next.open_since) =
                    (number, next.open_since.or(Some(extent.first)));
            }
            Role::Commit(number) | Role::Abort { number, .. } => {
                if stamp.epoch > next.epoch {
                    (next.epoch, next.remembered) = (stamp.epoch, 0);
                }
                (next.transaction, next.open_since) = (number, None);
            }
        }
        next
    }

    fn remember(&mut self, stamp: ProducerStamp, extent: Extent) {
        if (self.epoch, self.next_sequence()) != (stamp.epoch, stamp.first_sequence) {
            (self.epoch, self.remembered) = (stamp.epoch, 0);
        }
        self.batches.rotate_right(1);
        self.batches[0] = ProducedBatch {
            first_sequence: stamp.first_sequence,
            records: (extent.end.0 - extent.first.0) as u32,
            base_offset: extent.first,
            max_time: extent.max_time,
        };
        self.remembered = (self.remembered + 1).min(REMEMBERED_BATCHES as u8);
    }

    fn next_sequence(&self) -> Sequence {
        self.batches().next().map_or(Sequence(0), |last| last.first_sequence.after(last.records))
    }

    fn check_epoch(&self, sent: ProducerLife) -> Result<(), AppendError> {
        let stale = AppendError::StaleEpoch { sent: sent.epoch, current: self.epoch };
        if sent.epoch < self.epoch { Err(stale) } else { Ok(()) }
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
    /// Where the open transactions begin, as far as they are applied.
    open: BTreeSet<Offset>,
}

impl Producers {
    pub fn restore(producers: Vec<(ProducerId, Producer)>) -> Self {
        let open = producers.iter().filter_map(|(_, producer)| producer.open_since).collect();
        Self { applied: producers.into_iter().collect(), open, ..Self::default() }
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
        known.check_epoch(stamp.life())?;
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

    /// A batch continues its producer's open transaction, or begins a later one. So one that was
    /// delayed until after its marker is refused, and no transaction is left without an end.
    pub fn check_role(&self, stamp: ProducerStamp, role: Role) -> Result<(), AppendError> {
        let known = self.latest(stamp.id);
        let open = known.filter(|known| known.open_since.is_some());
        let fits = match (role, open) {
            (Role::Member(number), Some(it)) => (number, stamp.epoch) == (it.transaction, it.epoch),
            (Role::Member(number), None) => {
                number > known.map(|it| it.transaction).unwrap_or_default()
            }
            (_, open) => open.is_none(),
        };
        fits.then_some(()).ok_or(AppendError::OutsideTransaction)
    }

    pub fn open_transaction(
        &self,
        producer: ProducerLife,
    ) -> Result<Option<TransactionNumber>, AppendError> {
        let Some(known) = self.latest(producer.id) else { return Ok(None) };
        known.check_epoch(producer)?;
        Ok(known.open_since.filter(|_| known.epoch == producer.epoch).map(|_| known.transaction))
    }

    /// Whether a marker is news. One that is repeated must not end the next transaction.
    pub fn lacks(&self, marker: Marker) -> bool {
        self.latest(marker.producer.id).is_none_or(|known| {
            (known.transaction, known.open_since.is_none()) < (marker.number, true)
        })
    }

    pub fn first_open(&self) -> Option<Offset> {
        self.open.first().copied()
    }

    pub fn active(&self) -> Vec<ActiveProducer> {
        let clients = self.applied.iter().filter(|(id, _)| !id.is_reserved());
        let describe = |(&id, it): (_, &Producer)| ActiveProducer {
            life: ProducerLife { id, epoch: it.epoch },
            last_sequence: it
                .batches()
                .next()
                .map(|last| last.first_sequence.after(last.records - 1)),
            last_seen: it.last_seen,
            open_since: it.open_since,
        };
        let mut active: Vec<_> = clients.map(describe).collect();
        active.sort_unstable_by_key(|it| it.life.id);
        active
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

    pub fn propose(&mut self, stamp: ProducerStamp, batch: (Extent, Role), now: Timestamp) {
        let producer = Producer::after(self.latest(stamp.id), stamp, batch, now);
        self.provisional.insert(stamp.id, producer);
    }

    /// Gives the transaction that this aborts, if that has batches here.
    pub fn apply(
        &mut self,
        stamp: ProducerStamp,
        batch @ (extent, role): (Extent, Role),
        time: Timestamp,
    ) -> Option<Aborted> {
        let producer = Producer::after(self.applied.get(&stamp.id), stamp, batch, time);
        let was_open = self.applied.insert(stamp.id, producer).and_then(|old| old.open_since);
        if self.provisional.get(&stamp.id).is_some_and(|ahead| ahead.last_offset == extent.first) {
            self.provisional.remove(&stamp.id);
            self.provisional.shrink_to(2 * self.provisional.len() + 1);
        }
        if was_open != producer.open_since {
            was_open.inspect(|first| _ = self.open.remove(first));
            self.open.extend(producer.open_since);
        }
        let first = was_open.filter(|_| matches!(role, Role::Abort { .. }))?;
        Some(Aborted { producer: stamp.id, first, marker: extent.first })
    }

    pub fn count(&self) -> usize {
        self.applied.len()
    }

    /// Forgets the clients' producers that were last seen at or before `time`, outside a transaction.
    pub fn expire(&mut self, time: Timestamp) {
        self.applied.retain(|id, producer| {
            producer.last_seen > time
                || producer.open_since.is_some()
                || id.is_reserved()
                || self.provisional.contains_key(id)
        });
        self.applied.shrink_to(2 * self.applied.len());
    }
}

#[cfg(test)]
mod tests {
    use ringmq_record::{ProducerEpoch, Verdict};

    use super::*;

    fn stamp(epoch: i16, sequence: i32) -> ProducerStamp {
        ProducerStamp {
            id: ProducerId(1),
            epoch: ProducerEpoch(epoch),
            first_sequence: Sequence(sequence),
        }
    }

    fn batch(offset: i64, role: Role) -> (Extent, Role) {
        (Extent { first: Offset(offset), end: Offset(offset + 1), max_time: Timestamp(0) }, role)
    }

    fn extent(offset: i64) -> (Extent, Role) {
        batch(offset, Role::Plain)
    }

    #[test]
    fn a_late_batch_opens_nothing_and_a_late_marker_ends_nothing() {
        let (mut producers, now) = (Producers::default(), Timestamp(1));
        let [first, second] = [1, 2].map(TransactionNumber);
        let marker =
            |number| Marker { producer: stamp(0, 0).life(), number, verdict: Verdict::Abort };
        assert!(producers.check_role(stamp(0, 0), Role::Member(TransactionNumber(0))).is_err());
        producers.apply(stamp(0, 0), batch(4, Role::Member(first)), now);
        producers.expire(now);
        assert!(producers.lacks(marker(first)) && producers.first_open() == Some(Offset(4)));
        assert!(producers.check_role(stamp(0, 1), Role::Plain).is_err());

        let abort = Role::Abort { number: first, lists_until: Offset(0) };
        assert_eq!(producers.apply(stamp(0, -1), batch(9, abort), now).unwrap().first, Offset(4));
        assert!(producers.first_open().is_none());
        assert!(producers.check_role(stamp(0, 1), Role::Member(first)).is_err());
        producers.propose(stamp(0, 1), batch(10, Role::Member(second)), now);
        assert!(!producers.lacks(marker(first)) && producers.lacks(marker(second)));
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
