//! Transactions as a partition stores them: the batches of one, and the marker that ends it.

use bytes::Bytes;
use rkyv::{Archive, Deserialize, Serialize};

use crate::format::flag_as_marker;
use crate::varint::{put_i64, take_i64};
use crate::walk::take_record;
use crate::{
    BatchBuilder, BatchHeader, Codec, Offset, ProducerEpoch, ProducerId, ProducerStamp, Sequence,
    Timestamp, TransactionNumber, split,
};

/// The record header in which an abort marker lists earlier aborts. Clients pass over it.
const LIST_HEADER: &[u8] = b"ringmq.aborted";
/// A version and a coordinator's epoch. Here a transaction's number fences instead.
const MARKER_VALUE: [u8; 6] = [0; 6];

/// A producer in one of its epochs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct ProducerLife {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
}

impl ProducerStamp {
    pub fn life(self) -> ProducerLife {
        ProducerLife { id: self.id, epoch: self.epoch }
    }
}

/// How a transaction ends. The numbers are Kafka's types of control record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Verdict {
    Abort = 0,
    Commit = 1,
}

/// What a batch has to do with transactions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Role {
    #[default]
    Plain,
    Member(TransactionNumber),
    Commit(TransactionNumber),
    Abort {
        number: TransactionNumber,
        /// It lists the aborts below this offset that no earlier marker lists.
        lists_until: Offset,
    },
}

/// The end of one transaction, as its coordinator announces it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Marker {
    /// An epoch above that of the transaction's batches fences them.
    pub producer: ProducerLife,
    pub number: TransactionNumber,
    pub verdict: Verdict,
}

impl Marker {
    pub fn stamp(&self) -> ProducerStamp {
        let ProducerLife { id, epoch } = self.producer;
        ProducerStamp { id, epoch, first_sequence: Sequence(-1) }
    }

    /// Kafka's control batch.
    pub fn batch(&self, now: Timestamp, listed: &[Aborted]) -> Bytes {
        let (mut list, mut previous) = (Vec::new(), 0);
        for Aborted { producer, first, marker } in listed {
            put_i64(&mut list, producer.0);
            put_i64(&mut list, marker.0 - std::mem::replace(&mut previous, marker.0));
            put_i64(&mut list, marker.0 - first.0);
        }
        let header = (!listed.is_empty()).then_some((LIST_HEADER, Some(&list[..])));
        let key = (self.verdict as u32).to_be_bytes();
        let mut builder = BatchBuilder::new(Codec::None);
        builder.producer(self.stamp());
        builder.push(now, Some(&key), Some(&MARKER_VALUE), header.as_slice());
        let mut batch = Vec::from(builder.finish());
        flag_as_marker(&mut batch);
        batch.into()
    }
}

impl BatchHeader<'_> {
    /// A marker's verdict, and the aborts that it lists. `None` for any other batch.
    pub fn marker(&self) -> Option<(Verdict, Vec<Aborted>)> {
        let (mut payload, mut list) = (self.is_control().then(|| self.payload())?, &[][..]);
        let note = |name: &[u8], value| {
            if let (LIST_HEADER, Some(value)) = (name, value) {
                list = value;
            }
        };
        let record = take_record(&mut payload, note).ok()?;
        let verdict = match record.key? {
            [0, 0, 0, 0] => Verdict::Abort,
            [0, 0, 0, 1] => Verdict::Commit,
            _ => return None,
        };
        let (mut listed, mut marker) = (Vec::new(), Offset(0));
        while !list.is_empty() {
            let producer = ProducerId(take_i64(&mut list)?);
            marker = Offset(marker.0.checked_add(take_i64(&mut list)?)?);
            let first = Offset(marker.0.checked_sub(take_i64(&mut list)?)?);
            listed.push(Aborted { producer, first, marker });
        }
        Some((verdict, listed))
    }
}

/// An aborted transaction in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub struct Aborted {
    pub producer: ProducerId,
    pub first: Offset,
    pub marker: Offset,
}

/// The aborted transactions that reach into some range of a partition.
#[derive(Debug, Default)]
pub struct Aborts(Vec<Aborted>);

impl From<Vec<Aborted>> for Aborts {
    fn from(mut aborted: Vec<Aborted>) -> Self {
        aborted.sort_unstable();
        Self(aborted)
    }
}

impl Aborts {
    fn of(&self, batch: &BatchHeader<'_>) -> Option<&Aborted> {
        let stamp = batch.producer().filter(|_| batch.is_transactional() && !batch.is_control())?;
        let (id, offset) = (stamp.id, batch.base_offset());
        let later = self.0.partition_point(|it| (it.producer, it.first) <= (id, offset));
        self.0[..later].last().filter(|it| it.producer == id && offset < it.marker)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a batch is a marker, or was aborted.
    pub fn hides(&self, batch: &BatchHeader<'_>) -> bool {
        batch.is_control() || self.of(batch).is_some()
    }

    /// Those with a batch in `parts`, by their first offsets. The others may have lost their markers
    /// to compaction, and a client that knew of them would then skip what follows.
    pub fn among(&self, parts: &[Bytes]) -> Vec<Aborted> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let batches = parts.iter().flat_map(|part| split(part)).flatten();
        let mut found: Vec<_> = batches.filter_map(|batch| self.of(&batch).copied()).collect();
        found.sort_unstable_by_key(|it| it.first);
        found.dedup();
        found
    }

    /// `parts` without the batches that this hides.
    pub fn strip(&self, parts: Vec<Bytes>) -> Vec<Bytes> {
        let mut kept = Vec::with_capacity(parts.len());
        for part in parts {
            let (mut from, mut at) = (0, 0);
            for batch in split(&part).flatten() {
                if self.hides(&batch) {
                    kept.push(part.slice(from..at));
                    from = at + batch.total_bytes();
                }
                at += batch.total_bytes();
            }
            kept.push(part.slice(from..));
        }
        kept.retain(|part| !part.is_empty());
        kept
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Term, place};

    fn marker(id: i64, verdict: Verdict) -> Marker {
        let producer = ProducerLife { id: ProducerId(id), epoch: ProducerEpoch(2) };
        Marker { producer, number: TransactionNumber(1), verdict }
    }

    fn aborted(id: i64, first: i64, marker: i64) -> Aborted {
        Aborted { producer: ProducerId(id), first: Offset(first), marker: Offset(marker) }
    }

    fn at(offset: i64, batch: Bytes) -> Vec<u8> {
        let mut batch = batch.to_vec();
        place(&mut batch, Offset(offset), Term(1));
        batch
    }

    fn member(id: i64) -> Bytes {
        let mut builder = BatchBuilder::new(Codec::None);
        builder.producer(marker(id, Verdict::Abort).stamp()).transactional();
        builder.push(Timestamp(1), None, Some(b"value"), &[]).finish()
    }

    #[test]
    fn a_marker_gives_back_its_verdict_and_its_list() {
        for (verdict, listed) in [
            (Verdict::Commit, vec![]),
            (Verdict::Abort, vec![aborted(9, 3, 40), aborted(2, 0, 41)]),
        ] {
            let batch = marker(7, verdict).batch(Timestamp(5), &listed);
            let header = BatchHeader::parse(&batch).unwrap();
            assert!(header.crc_matches() && header.is_transactional());
            assert_eq!(header.marker(), Some((verdict, listed)));
        }
        assert_eq!(BatchHeader::parse(&member(7)).unwrap().marker(), None);
    }

    #[test]
    fn only_the_aborted_transaction_of_a_producer_is_hidden() {
        let abort = marker(7, Verdict::Abort).batch(Timestamp(1), &[]);
        let batches = [at(0, member(7)), at(1, member(8)), at(2, abort), at(3, member(7))];
        let parts = vec![Bytes::from(batches.concat())];
        let aborts = Aborts::from(vec![aborted(8, 4, 9), aborted(7, 0, 2)]);
        assert_eq!(aborts.among(&parts), [aborted(7, 0, 2)]);
        assert_eq!(aborts.strip(parts), [batches[1].clone(), batches[3].clone()]);
    }
}
