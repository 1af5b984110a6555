//! Errands to the leaders of holding partitions, and from them to their messages' destinations.

use std::time::Duration;

use bytes::Bytes;
use ringmq_record::{Offset, Record, Sequence, Timestamp};
use rkyv::{Archive, Deserialize, Serialize};

use super::blob::Blob;
use super::leaders::{FAILOVER_PATIENCE, pick};
use super::{Effect, Errand, Fault, FaultKind, Outcome, PartitionKey, Service};
use crate::broker::holding::{Consignment, Decision, Held, Owner, Survey, SurveyTerms};
use crate::broker::{Broker, PartitionError};
use crate::cluster::TopicId;

/// A courier has its own way to wait for a destination.
const SHORT_PATIENCE: Duration = Duration::from_millis(150);

#[derive(Clone, Archive, Serialize, Deserialize)]
pub(super) struct Hold(PartitionKey, Consignment);

impl Errand for Hold {
    type Answer = Vec<Outcome<Offset>>;
    const SERVICE: Service = Service::Hold;
    const EFFECT: Effect = Effect::Unrepeatable;

    async fn run(self, broker: &Broker) -> Self::Answer {
        vec![broker.with_keeper(self.0, async move |keeper| keeper.take_in(self.1).await).await]
    }
}

#[derive(Clone, Archive, Serialize, Deserialize)]
pub(super) struct Show(PartitionKey, Offset);

impl Errand for Show {
    type Answer = Vec<Outcome<(PartitionKey, Blob)>>;
    const SERVICE: Service = Service::ShowHeld;
    const EFFECT: Effect = Effect::None;

    async fn run(self, broker: &Broker) -> Self::Answer {
        vec![broker.with_keeper(self.0, async move |keeper| keeper.show(self.1).await).await]
    }
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct List(Vec<PartitionKey>, SurveyTerms);

impl Errand for List {
    type Answer = Vec<Outcome<Survey>>;
    const SERVICE: Service = Service::SurveyHeld;
    const EFFECT: Effect = Effect::None;

    async fn run(self, broker: &Broker) -> Self::Answer {
        let (Self(partitions, terms), mut surveys) = (self, Vec::new());
        for key in partitions {
            surveys.push(broker.with_keeper(key, async move |it| it.survey(terms).await).await);
        }
        surveys
    }
}

#[derive(Clone, Archive, Serialize, Deserialize)]
pub(super) struct Recall(PartitionKey, Offset, Timestamp, TopicId);

impl Errand for Recall {
    type Answer = Vec<Outcome<()>>;
    const SERVICE: Service = Service::Recall;
    // A second attempt may be refused as too late, though the first has worked.
    const EFFECT: Effect = Effect::Unrepeatable;

    async fn run(self, broker: &Broker) -> Self::Answer {
        let Self(partition, offset, due, topic) = self;
        vec![
            broker
                .with_keeper(partition, async move |it| it.recall(offset, due, topic).await)
                .await,
        ]
    }
}

#[derive(Clone, Archive, Serialize, Deserialize)]
pub(super) struct Decide(PartitionKey, Offset, Owner, Decision);

impl Errand for Decide {
    type Answer = Vec<Outcome<bool>>;
    const SERVICE: Service = Service::Decide;
    const EFFECT: Effect = Effect::Repeatable;

    async fn run(self, broker: &Broker) -> Self::Answer {
        let Self(partition, offset, owner, decision) = self;
        let deciding =
            broker.with_keeper(partition, async move |it| it.decide(offset, owner, decision).await);
        vec![deciding.await]
    }
}

#[derive(Clone, Archive, Serialize, Deserialize)]
pub(super) struct Deliver(PartitionKey, Blob);

impl Errand for Deliver {
    type Answer = Vec<Outcome<Sequence>>;
    const SERVICE: Service = Service::Deliver;
    const EFFECT: Effect = Effect::Repeatable;
    const PATIENCE: Duration = Duration::from_secs(4);

    async fn run(self, broker: &Broker) -> Self::Answer {
        let Self(destination, Blob(batch)) = self;
        let delivering = async {
            let place = destination.target(&broker.metadata())?.place;
            broker.accept_delivery(destination, place, batch).await
        };
        vec![delivering.await.map_err(Fault::from)]
    }
}

impl Fault {
    /// Whether it is what an election or a move causes, and so no news.
    pub(in crate::broker) fn is_about_leadership(&self) -> bool {
        matches!(self.kind, FaultKind::NotLeader | FaultKind::Undecided | FaultKind::UnknownTopic)
    }
}

impl Broker {
    pub(in crate::broker) async fn consign_to(
        &self,
        partition: PartitionKey,
        consignment: Consignment,
    ) -> Outcome<Offset> {
        self.ask_leader(partition, FAILOVER_PATIENCE, Hold(partition, consignment)).await
    }

    /// Gives the sequence that the destination expects next.
    pub(in crate::broker) async fn deliver_anywhere(
        &self,
        destination: PartitionKey,
        batch: Bytes,
    ) -> Outcome<Sequence> {
        self.ask_leader(destination, SHORT_PATIENCE, Deliver(destination, Blob(batch))).await
    }

    pub(in crate::broker) async fn survey_anywhere(
        &self,
        partitions: &[PartitionKey],
        terms: SurveyTerms,
    ) -> Vec<Outcome<Survey>> {
        let list = |places: &[usize], _| List(pick(partitions, places), terms);
        self.ask_leaders(partitions, FAILOVER_PATIENCE, list).await
    }

    /// A held message and its destination. One that is finished is found until it is compacted.
    pub async fn held_message(&self, held: Held) -> Outcome<(PartitionKey, Record)> {
        let show = Show(held.partition, held.offset);
        let (destination, Blob(packed)) =
            self.ask_leader(held.partition, FAILOVER_PATIENCE, show).await?;
        Ok((destination, Record::unpack(&packed).map_err(PartitionError::from)?))
    }

    /// Withdraws a message that is held for `topic` until `due`, if that has not come.
    pub async fn recall(&self, held: Held, due: Timestamp, topic: TopicId) -> Outcome<()> {
        let recall = Recall(held.partition, held.offset, due, topic);
        self.ask_leader(held.partition, FAILOVER_PATIENCE, recall).await
    }

    /// Ends a transaction, and says whether it was still open. That may also be denied if this very
    /// decision ended it just before a failover.
    pub async fn decide(&self, held: Held, group: &str, decision: Decision) -> Outcome<bool> {
        let decide = Decide(held.partition, held.offset, Owner::of(group), decision);
        self.ask_leader(held.partition, FAILOVER_PATIENCE, decide).await
    }
}
