//! Errands to transactions' coordinators, and from them to their participants.

use futures_util::future::{join, join_all};
use ringmq_record::{Marker, ProducerLife, TransactionNumber};
use rkyv::{Archive, Deserialize, Serialize};

use super::leaders::{FAILOVER_PATIENCE, faults, pick};
use super::{Effect, Errand, Fault, Outcome, PartitionKey, Service};
use crate::broker::transactions::{
    Enrol, Enrolment, Participant, Selection, TransactionError, TransactionReport,
};
use crate::broker::{Broker, PartitionError};
use crate::cluster::{Edition, TRANSACTION_TOPIC};

/// What a coordinator says, if the errand has found it.
type Said<T> = Result<T, TransactionError>;

/// Has the sender look for the coordinator again if it is not here.
fn located<T>(said: Said<T>) -> Outcome<Said<T>> {
    match said {
        Err(TransactionError::NotCoordinator) => Err(PartitionError::NotLeader.into()),
        said => Ok(said),
    }
}

#[derive(Clone, Archive, Serialize, Deserialize)]
pub(super) struct Join(String, Enrol);

impl Errand for Join {
    type Answer = Vec<Outcome<Said<TransactionNumber>>>;
    const SERVICE: Service = Service::Enrol;
    const EFFECT: Effect = Effect::Repeatable;

    async fn run(self, broker: &Broker) -> Self::Answer {
        vec![located(broker.enrol_here(&self.0, self.1).await)]
    }
}

#[derive(Clone, Archive, Serialize, Deserialize)]
pub(super) struct Abort(String);

impl Errand for Abort {
    type Answer = Vec<Outcome<Said<()>>>;
    const SERVICE: Service = Service::AbortTransaction;
    const EFFECT: Effect = Effect::Unrepeatable;

    async fn run(self, broker: &Broker) -> Self::Answer {
        vec![located(broker.abort_here(&self.0).await)]
    }
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct List(Vec<PartitionKey>, Selection);

impl Errand for List {
    type Answer = Vec<Outcome<Said<Vec<TransactionReport>>>>;
    const SERVICE: Service = Service::ListTransactions;
    const EFFECT: Effect = Effect::None;

    async fn run(self, broker: &Broker) -> Self::Answer {
        let lists = self.0.iter().map(|key| broker.transactions_in(key.index, self.1.clone()));
        join_all(lists).await.into_iter().map(located).collect()
    }
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Mark(Vec<PartitionKey>, Marker);

impl Errand for Mark {
    type Answer = Vec<Outcome<()>>;
    const SERVICE: Service = Service::Mark;
    const EFFECT: Effect = Effect::Repeatable;

    async fn run(self, broker: &Broker) -> Self::Answer {
        let metadata = broker.metadata();
        let markers = self.0.iter().map(|key| Ok((key.target(&metadata)?.place, self.1)));
        faults(broker.write_markers(markers.collect()).await, |()| ())
    }
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct MarkGroup(String, Marker);

impl Errand for MarkGroup {
    type Answer = Vec<Outcome<()>>;
    const SERVICE: Service = Service::MarkGroup;
    const EFFECT: Effect = Effect::Repeatable;

    async fn run(self, broker: &Broker) -> Self::Answer {
        vec![broker.end_group_transaction(&self.0, self.1).await.map_err(Fault::from)]
    }
}

impl Broker {
    /// Makes sure that a producer's open transaction has these participants, and gives its number.
    pub async fn enrol(
        &self,
        id: &str,
        producer: ProducerLife,
        participants: Vec<Participant>,
        how: Enrolment,
    ) -> Said<TransactionNumber> {
        let metadata = self.metadata();
        let request = Enrol { producer, participants, how, metadata: metadata.edition() };
        if metadata.is_alone() {
            return self.enrol_here(id, request).await;
        }
        let home = self.transaction_home(id).await?;
        Box::pin(self.ask_leader(home, FAILOVER_PATIENCE, Join(id.to_owned(), request))).await?
    }

    /// Aborts an id's open transaction, as its timeout would.
    pub async fn abort_transaction(&self, id: &str) -> Said<()> {
        let home = self.transaction_home(id).await?;
        self.ask_leader(home, FAILOVER_PATIENCE, Abort(id.to_owned())).await?
    }

    pub async fn transactions_anywhere(
        &self,
        selection: Selection,
    ) -> Said<Vec<TransactionReport>> {
        let keys = self.internal_partitions(TRANSACTION_TOPIC).await;
        let list = |places: &[usize], _| List(pick(&keys, places), selection.clone());
        let mut reports = Vec::new();
        for outcome in self.ask_leaders(&keys, FAILOVER_PATIENCE, list).await {
            reports.extend(outcome??);
        }
        Ok(reports)
    }

    /// Sends a marker to the `participants`, and leaves those that still lack it. They were all in
    /// the metadata by `known_since`.
    pub(in crate::broker) async fn mark(
        &self,
        participants: &mut Vec<Participant>,
        marker: Marker,
        known_since: Edition,
    ) -> Outcome<()> {
        let (mut keys, mut groups) = (Vec::new(), Vec::new());
        for participant in participants.drain(..) {
            match participant {
                Participant::Partition(key) => keys.push(key),
                Participant::Group(group) => groups.push(group),
            }
        }
        let mark = |places: &[usize], _| Mark(pick(&keys, places), marker);
        let mark_group = async |group: &String| {
            self.create_offsets_topic().await?;
            self.ask_coordinator(group, || MarkGroup(group.clone(), marker)).await
        };
        let marking = self.ask_leaders(&keys, FAILOVER_PATIENCE, mark);
        let outcomes = join(marking, join_all(groups.iter().map(mark_group))).await;

        let (metadata, mut outcome) = (self.metadata(), Ok(()));
        let is_deleted = |it: &Participant| {
            matches!(it, Participant::Partition(key) if key.partition(&metadata).is_none())
                && metadata.edition() >= known_since
        };
        let partitions = keys.into_iter().map(Participant::Partition).zip(outcomes.0);
        let groups = groups.into_iter().map(Participant::Group).zip(outcomes.1);
        for (participant, marked) in partitions.chain(groups) {
            if marked.is_err() && !is_deleted(&participant) {
                participants.push(participant);
                outcome = marked;
            }
        }
        outcome
    }
}
