//! The offsets and locks of groups whose members may talk to any node.

use std::collections::BTreeSet;

use ringmq_record::Offset;
use rkyv::{Archive, Deserialize, Serialize};

use super::leaders::{FAILOVER_PATIENCE, pick};
use super::{Effect, Errand, Fault, FaultKind, Outcome, PartitionKey, Service};
use crate::broker::Broker;
use crate::broker::groups::{Advance, LockRequest};
use crate::cluster::TopicId;

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Store(String, Advance, Vec<(PartitionKey, Offset)>);

impl Errand for Store {
    type Answer = Vec<Outcome<Vec<PartitionKey>>>;
    const SERVICE: Service = Service::StoreOffsets;
    const EFFECT: Effect = Effect::Repeatable;

    async fn run(self, broker: &Broker) -> Self::Answer {
        vec![broker.advance(&self.0, self.1, self.2).await.map_err(Fault::from)]
    }
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Resume(String, PartitionKey, Option<Offset>);

impl Errand for Resume {
    type Answer = Vec<Outcome<Option<Offset>>>;
    const SERVICE: Service = Service::Resume;
    const EFFECT: Effect = Effect::Repeatable;

    async fn run(self, broker: &Broker) -> Self::Answer {
        vec![broker.resume(&self.0, self.1, self.2).await.map_err(Fault::from)]
    }
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Lock(String, LockRequest);

impl Errand for Lock {
    type Answer = Vec<Outcome<Vec<PartitionKey>>>;
    const SERVICE: Service = Service::Lock;
    const EFFECT: Effect = Effect::Repeatable;

    async fn run(self, broker: &Broker) -> Self::Answer {
        vec![broker.lock(&self.0, self.1).await.map_err(Fault::from)]
    }
}

/// Partitions of the offsets topic, and the topic whose readers are sought in them.
#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Readers(Vec<PartitionKey>, TopicId);

impl Errand for Readers {
    type Answer = Vec<Outcome<Vec<String>>>;
    const SERVICE: Service = Service::FindReaders;
    const EFFECT: Effect = Effect::None;

    async fn run(self, broker: &Broker) -> Self::Answer {
        let mut lists = Vec::new();
        for key in self.0 {
            lists.push(broker.readers_in(key.index, self.1).await.map_err(Fault::from));
        }
        lists
    }
}

fn or_nothing<T: Default>(outcome: Outcome<T>) -> Outcome<T> {
    match outcome {
        Err(fault) if fault.kind == FaultKind::UnknownGroup => Ok(T::default()),
        outcome => outcome,
    }
}

impl Broker {
    /// Stores those of the offsets that have changed, and keeps the group from expiring. Gives the
    /// partitions whose offsets were ignored, as a reset is under way.
    pub async fn advance_anywhere(
        &self,
        group: &str,
        kind: Advance,
        offsets: &[(PartitionKey, Offset)],
    ) -> Outcome<Vec<PartitionKey>> {
        self.create_offsets_topic().await?;
        self.ask_coordinator(group, || Store(group.to_owned(), kind, offsets.to_vec())).await
    }

    /// Where a member should read from. One that is already `at` an offset is told only of a reset.
    pub async fn resume_anywhere(
        &self,
        group: &str,
        key: PartitionKey,
        at: Option<Offset>,
    ) -> Outcome<Option<Offset>> {
        // Otherwise a node that has not heard of the topic would say that there is no offset.
        self.create_offsets_topic().await?;
        self.ask_coordinator(group, || Resume(group.to_owned(), key, at)).await
    }

    pub async fn lock_anywhere(
        &self,
        group: &str,
        request: LockRequest,
    ) -> Outcome<Vec<PartitionKey>> {
        if matches!(request, LockRequest::Take { .. }) {
            self.create_offsets_topic().await?;
        }
        or_nothing(self.ask_coordinator(group, || Lock(group.to_owned(), request.clone())).await)
    }

    pub async fn holds_locks(&self, group: &str) -> Outcome<bool> {
        Ok(!self.lock_anywhere(group, LockRequest::List).await?.is_empty())
    }

    pub(in crate::broker) async fn groups_with_offsets_in(
        &self,
        topic: &str,
    ) -> Outcome<BTreeSet<String>> {
        let Some(topic) = self.metadata().topic(topic).map(|it| it.id()) else {
            return Ok(BTreeSet::new());
        };
        let keys = self.group_partitions().await;
        let ask = |places: &[usize], _| Readers(pick(&keys, places), topic);
        let lists: Outcome<Vec<_>> =
            self.ask_leaders(&keys, FAILOVER_PATIENCE, ask).await.into_iter().collect();
        Ok(lists?.into_iter().flatten().collect())
    }
}
