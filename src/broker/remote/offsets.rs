//! Partitions' offsets, and deleting the records before them.

use std::time::Duration;

use ringmq_record::{Offset, Timestamp};
use ringmq_replica::{Leader, Status};
use rkyv::{Archive, Deserialize, Serialize};

use super::leaders::{FAILOVER_PATIENCE, faults, pick};
use super::{Effect, Errand, Outcome, PartitionKey, Service};
use crate::broker::{Broker, PartitionError, Position};

/// A survey is of use with gaps, and is wanted most while there are some.
const SURVEY_PATIENCE: Duration = Duration::from_millis(500);

/// What a partition holds.
#[derive(Clone, Copy, Debug, Archive, Serialize, Deserialize)]
pub struct Extent {
    pub start: Offset,
    pub end: Offset,
    /// No transaction is open below this.
    pub stable_end: Offset,
    /// Of one replica.
    pub bytes: u64,
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Measure(Vec<PartitionKey>);

impl Errand for Measure {
    type Answer = Vec<Outcome<Extent>>;
    const SERVICE: Service = Service::Measure;
    const EFFECT: Effect = Effect::None;

    async fn run(self, broker: &Broker) -> Self::Answer {
        let extent =
            |Status { start, end, stable_end, bytes, .. }| Extent { start, end, stable_end, bytes };
        faults(broker.leading_statuses(&self.0).await, extent)
    }
}

/// A [`Position`] that travels.
#[derive(Clone, Copy, Archive, Serialize, Deserialize)]
enum Sought {
    Start,
    End,
    Time(Timestamp),
    MaxTime,
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Find(Vec<PartitionKey>, Sought);

impl Errand for Find {
    type Answer = Vec<Outcome<Option<Offset>>>;
    const SERVICE: Service = Service::Find;
    const EFFECT: Effect = Effect::None;

    async fn run(self, broker: &Broker) -> Self::Answer {
        let position = match self.1 {
            Sought::Start => Position::Start,
            Sought::End => Position::End,
            Sought::Time(time) => Position::Time(time),
            Sought::MaxTime => Position::MaxTime,
        };
        let metadata = broker.metadata();
        let questions = self.0.iter().map(|key| Ok((key.target(&metadata)?, position))).collect();
        faults(broker.find_offsets(questions).await, |found| found.map(|found| found.offset))
    }
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Trim(Vec<(PartitionKey, Offset)>);

impl Errand for Trim {
    type Answer = Vec<Outcome<Offset>>;
    const SERVICE: Service = Service::Trim;
    const EFFECT: Effect = Effect::Repeatable;

    async fn run(self, broker: &Broker) -> Self::Answer {
        let metadata = broker.metadata();
        let cuts = self.0.iter().map(|(key, start)| Ok((key.target(&metadata)?, Some(*start))));
        faults(broker.delete_records(cuts.collect()).await, |start| start)
    }
}

impl Broker {
    /// Of those that lead here, and have applied what earlier leaders committed.
    pub(super) async fn leading_statuses(
        &self,
        keys: &[PartitionKey],
    ) -> Vec<Result<Status, PartitionError>> {
        let metadata = self.metadata();
        let places = keys.iter().map(|key| Ok(key.target(&metadata)?.place));
        let leads = |it: &Status| it.leader == Leader::This && (it.is_elected || it.is_only_voter);
        let check =
            |status: Result<_, _>| Some(status?).filter(leads).ok_or(PartitionError::NotLeader);
        self.statuses(places).await.into_iter().map(check).collect()
    }

    /// Asks each partition's leader, without waiting for an election.
    pub async fn extents(&self, keys: &[PartitionKey]) -> Vec<Outcome<Extent>> {
        self.ask_leaders(keys, SURVEY_PATIENCE, |places, _| Measure(pick(keys, places))).await
    }

    /// [`Self::find_offsets`] on any node.
    pub async fn find_anywhere(
        &self,
        keys: &[PartitionKey],
        position: Position,
    ) -> Vec<Outcome<Option<Offset>>> {
        let sought = match position {
            Position::Start => Sought::Start,
            Position::End => Sought::End,
            Position::Time(time) => Sought::Time(time),
            Position::MaxTime => Sought::MaxTime,
        };
        self.ask_leaders(keys, FAILOVER_PATIENCE, |places, _| Find(pick(keys, places), sought))
            .await
    }

    /// [`Self::delete_records`] on any node.
    pub async fn trim_anywhere(&self, cuts: &[(PartitionKey, Offset)]) -> Vec<Outcome<Offset>> {
        let keys: Vec<_> = cuts.iter().map(|(key, _)| *key).collect();
        self.ask_leaders(&keys, FAILOVER_PATIENCE, |places, _| Trim(pick(cuts, places))).await
    }
}
