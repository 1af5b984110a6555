//! Questions about a partition's offsets and terms.

use ringmq_log::{Read, Unreadable};
use ringmq_record::{Offset, Search, Term, TimeSearch, Timestamp};
use ringmq_replica::Status;

use super::routing::Outcome;
use super::{Broker, PartitionError, Target};
use crate::cluster::Place;

/// A place in a partition.
#[derive(Clone, Copy, Debug)]
pub enum Position {
    Start,
    End,
    /// The first record with this timestamp or a later one.
    Time(Timestamp),
    /// The first record with the greatest timestamp.
    MaxTime,
}

/// Where a [`Position`] is.
#[derive(Clone, Copy, Debug)]
pub struct Found {
    pub offset: Offset,
    /// The record's, if it was looked up by time.
    pub time: Option<Timestamp>,
    pub term: Term,
}

impl Broker {
    /// Of the replicas here, whether they lead or not.
    pub async fn statuses(
        &self,
        places: impl Iterator<Item = Outcome<Place>>,
    ) -> Vec<Outcome<Status>> {
        let ask = async |broker: &Broker, place| broker.replica_status(Target::of(place));
        self.ask_each(places.collect(), |place| *place, ask).await
    }

    /// For each term, the greatest that the partition had up to it, and where that one ends.
    pub async fn ends_of_terms(
        &self,
        questions: Vec<Outcome<(Target, Option<Term>)>>,
    ) -> Vec<Outcome<Option<(Term, Offset)>>> {
        let ask = async |broker: &Broker, (target, term): (Target, Option<Term>)| {
            // A low answer would look like a loss of records.
            broker.settled_status(target).await?;
            Ok(term.and_then(|term| {
                broker.store(target.place).end_of_term(target.place.replica, term)
            }))
        };
        self.ask_each(questions, |(target, _)| target.place, ask).await
    }

    pub async fn find_offsets(
        &self,
        questions: Vec<Outcome<(Target, Position)>>,
    ) -> Vec<Outcome<Option<Found>>> {
        let find_all = |broker: &Broker, questions: Vec<(Target, Position)>| {
            // All are confirmed at once, as each takes a round trip.
            let confirming: Vec<_> =
                questions.iter().map(|(target, _)| broker.confirm(*target)).collect();
            let broker = broker.clone();
            async move {
                let mut outcomes = Vec::with_capacity(questions.len());
                for (confirmed, (target, position)) in confirming.into_iter().zip(questions) {
                    outcomes.push(match confirmed.await {
                        Ok(()) => broker.find_offset(target, position).await,
                        Err(error) => Err(error),
                    });
                    broker.io().share_time().await;
                }
                outcomes
            }
        };
        self.scatter(questions, |(target, _)| target.place, find_all).await.await
    }

    async fn find_offset(&self, target: Target, position: Position) -> Outcome<Option<Found>> {
        loop {
            match self.search(target, position).await {
                Err(PartitionError::Unreadable(error)) => match self.explain(target, error) {
                    // The start has moved on, and so does the search.
                    PartitionError::OutOfRange(_) => {}
                    error => return Err(error),
                },
                outcome => return outcome,
            }
        }
    }

    async fn search(&self, target: Target, position: Position) -> Outcome<Option<Found>> {
        let (store, replica) = (self.store(target.place), target.place.replica);
        let status = self.status(target)?;
        let (start, end) = (status.start, target.isolation.end_of(status));
        let time = match position {
            Position::Start | Position::End => None,
            Position::Time(time) => Some(time),
            Position::MaxTime => match store.log().max_time(replica, start..end).await? {
                None => return Ok(None),
                greatest => greatest,
            },
        };
        let (offset, time) = match (time, position) {
            (Some(time), _) => {
                match Box::pin(self.find_time(target.place, start, end, time)).await? {
                    Some((offset, time)) => (offset, Some(time)),
                    None => return Ok(None),
                }
            }
            (None, Position::Start) => (start, None),
            (None, _) => (end, None),
        };
        let term = store.term_at(replica, offset).ok_or(PartitionError::Unknown)?;
        Ok(Some(Found { offset, time, term }))
    }

    async fn find_time(
        &self,
        place: Place,
        mut from: Offset,
        end: Offset,
        time: Timestamp,
    ) -> Outcome<Option<(Offset, Timestamp)>> {
        let (log, replica) = (self.store(place).log(), place.replica);
        // A batch that reaches the time may do so only with records below the start.
        while let Some(extent) = log.first_batch_reaching(replica, from..end, time).await? {
            from = from.max(extent.first);
            let read = Read { replica, from, end, max_bytes: 0, whole_first_batch: true };
            let batch = log.read(read).await?.parts.pop().ok_or(Unreadable(from))?;
            let begin = || TimeSearch::begin(batch.clone(), time, from);
            let advance = |search: &mut TimeSearch, bytes| {
                let outcome =
                    Some(search.advance(bytes)?).filter(|found| *found != Search::Pending);
                Ok((outcome, search.memory_bytes()))
            };
            if let Search::Found(offset, time) = self.inflate(begin()?, begin, advance).await? {
                return Ok(Some((offset, time)));
            }
            from = extent.end;
        }
        Ok(None)
    }
}
