//! Transactions as their partitions see them: letting batches in, and writing markers.

use ringmq_record::{
    BatchError, Marker, ProducerLife, ProducerStamp, Role, TransactionNumber, Verdict,
};
use ringmq_replica::{ActiveProducer, AppendError};

use super::{Enrolment, Participant, Selection, TransactionError};
use crate::broker::remote::PartitionKey;
use crate::broker::routing::Outcome;
use crate::broker::{Broker, PartitionBatch, PartitionError, Target};
use crate::cluster::{GroupKey, Place};

const SEVERAL_PRODUCERS: BatchError =
    BatchError::Invalid("another transactional batch in its request has another producer");

/// A producer's standing in one partition.
enum Standing {
    Inside(TransactionNumber),
    Outside(PartitionKey),
}

fn member(batch: &Outcome<PartitionBatch>) -> Option<(Place, ProducerStamp)> {
    let it = batch.as_ref().ok().filter(|it| it.batch.role() != Role::Plain)?;
    Some((it.place, it.batch.producer()?))
}

impl Broker {
    fn standing(&self, place: Place, producer: ProducerLife) -> Outcome<Standing> {
        if let Some(number) = self.store(place).open_transaction(place.replica, producer)? {
            return Ok(Standing::Inside(number));
        }
        match self.0.hosted.borrow().get(&place.replica) {
            Some(&GroupKey::Partition(topic, index)) => {
                Ok(Standing::Outside(PartitionKey { topic, index }))
            }
            _ => Err(PartitionError::Unknown),
        }
    }

    /// Tells the transactional ones among `batches` which transaction they are part of. Only the
    /// first for a partition needs the coordinator.
    pub async fn enrol_batches(
        &self,
        id: &str,
        how: Enrolment,
        batches: &mut [Outcome<PartitionBatch>],
    ) {
        let members: Vec<_> = batches.iter().filter_map(member).collect();
        let Some(producer) = members.first().map(|(_, stamp)| stamp.life()) else { return };
        let places = members.iter().map(|(place, stamp)| match stamp.life() == producer {
            true => Ok(*place),
            false => Err(SEVERAL_PRODUCERS.into()),
        });
        let ask = async move |broker: &Broker, place| broker.standing(place, producer);
        let standings = self.ask_each(places.collect(), |place| *place, ask).await;
        let outside = standings.iter().filter_map(|standing| match standing {
            Ok(Standing::Outside(key)) => Some(Participant::Partition(*key)),
            _ => None,
        });
        let enrolled = match outside.collect::<Vec<_>>() {
            outside if outside.is_empty() => Err(TransactionError::NotEnrolled),
            outside => self.enrol(id, producer, outside, how).await,
        };
        let batches = batches.iter_mut().filter(|batch| member(batch).is_some());
        for ((batch, standing), (place, stamp)) in batches.zip(standings).zip(members) {
            let number = standing.and_then(|standing| match standing {
                Standing::Inside(number) => Ok(number),
                Standing::Outside(_) => Ok(enrolled?),
            });
            match number {
                Ok(number) => batch.iter_mut().for_each(|it| it.batch.join(number)),
                Err(error) => {
                    *batch = Err(error);
                    self.turn_away(place, stamp).await;
                }
            }
        }
    }

    /// For the batches of a request that names no transactional id.
    pub fn refuse_transactional(batches: &mut [Outcome<PartitionBatch>]) {
        for batch in batches.iter_mut().filter(|batch| member(batch).is_some()) {
            *batch = Err(TransactionError::MissingId.into());
        }
    }

    /// Gives each outcome once the marker is durable.
    pub(in crate::broker) async fn write_markers(
        &self,
        markers: Vec<Outcome<(Place, Marker)>>,
    ) -> Vec<Outcome<()>> {
        let write_all = |broker: &Broker, markers: Vec<(Place, Marker)>| {
            let write =
                |(place, it): (Place, _)| broker.store(place).end_transaction(place.replica, it);
            let writes: Vec<_> = markers.into_iter().map(write).collect();
            async move {
                let mut outcomes = Vec::with_capacity(writes.len());
                for write in writes {
                    outcomes.push(async { Ok(write?.await?) }.await);
                }
                outcomes
            }
        };
        self.scatter(markers, |(place, _)| *place, write_all).await.await
    }

    /// Aborts what a producer has open in a partition that is led here. That is its whole
    /// transaction, unless no coordinator knows of it any more.
    pub async fn abort_in_partition(&self, place: Place, producer: ProducerLife) -> Outcome<()> {
        let ask = async move |broker: &Broker, place| broker.standing(place, producer);
        let standing = self.ask_each(vec![Ok(place)], |place| *place, ask).await.remove(0)?;
        let Standing::Inside(number) = standing else {
            return Err(AppendError::OutsideTransaction.into());
        };
        let selection = Selection {
            producers: vec![producer.id],
            may_be_stale: false,
            ..Selection::unfinished()
        };
        if let Some(known) = self.transactions_anywhere(selection).await?.first() {
            self.abort_transaction(&known.id).await?;
        }
        // The coordinator may have known of a later one only. If not, this marker is a repeat.
        let marker = Marker { producer, number, verdict: Verdict::Abort };
        self.write_markers(vec![Ok((place, marker))]).await.remove(0)
    }

    /// Of a partition that is led here.
    pub async fn producers(&self, target: Target) -> Outcome<Vec<ActiveProducer>> {
        let ask = async |broker: &Broker, target: Target| {
            broker.settled_status(target).await?;
            Ok(broker.store(target.place).producers(target.place.replica))
        };
        self.ask_each(vec![Ok(target)], |target| target.place, ask).await.remove(0)
    }
}
