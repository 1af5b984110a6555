//! Groups that lease single messages, and whose progress the queue engine therefore keeps: share
//! groups, and RocketMQ's groups in the topics that they pop.

use futures_util::{StreamExt, stream};
use ringmq_record::Offset;

use super::{Advance, GroupError};
use crate::broker::Broker;
use crate::broker::queues::{Depth, QueueError, Subscription};
use crate::broker::remote::{Fault, FaultKind, PartitionKey};
use crate::cluster::TopicId;

/// Changes that are in flight together share syncs.
const RESETS_AT_ONCE: usize = 64;

/// `None` where a subscription has not begun.
pub type Progress = Result<Option<Depth>, QueueError>;

pub fn fault_of(error: QueueError) -> Fault {
    let kind = match error {
        QueueError::Gone => FaultKind::UnknownTopic,
        QueueError::NotLeader => FaultKind::NotLeader,
        QueueError::Unavailable => FaultKind::Unavailable,
        QueueError::OutOfMemory => FaultKind::OutOfMemory,
        QueueError::Unreadable(_) => FaultKind::Unreadable,
        QueueError::Exclusive | QueueError::NotLeased => FaultKind::Other,
    };
    Fault::new(kind, error)
}

impl Broker {
    /// Topics that are gone have none.
    pub fn partitions_of(&self, topics: &[TopicId]) -> Vec<PartitionKey> {
        let metadata = self.metadata();
        let topics = topics.iter().filter_map(|topic| metadata.topic_by_id(*topic));
        topics.flat_map(PartitionKey::all_of).collect()
    }

    pub async fn progress(&self, keys: &[PartitionKey], of: &Subscription) -> Vec<Progress> {
        let own = |all: Vec<Depth>| all.into_iter().find(|depth| depth.subscription == *of);
        self.depths(keys).await.into_iter().map(|all| all.map(own)).collect()
    }

    /// Begins a subscription again at each offset, or forgets it where there is none.
    pub async fn reset_each(
        &self,
        subscription: &Subscription,
        targets: impl IntoIterator<Item = (PartitionKey, Option<Offset>)>,
    ) -> Vec<Result<(), QueueError>> {
        let reset = |(key, to)| self.reset_subscription(key, subscription.clone(), to);
        stream::iter(targets).map(reset).buffered(RESETS_AT_ONCE).collect().await
    }

    async fn reset_all(
        &self,
        subscription: &Subscription,
        offsets: impl IntoIterator<Item = (PartitionKey, Offset)>,
    ) -> Result<(), Fault> {
        let targets = offsets.into_iter().map(|(key, offset)| (key, Some(offset)));
        let outcomes = self.reset_each(subscription, targets).await;
        outcomes.into_iter().collect::<Result<_, _>>().map_err(fault_of)
    }

    pub async fn forget_progress(
        &self,
        subscription: &Subscription,
        topics: &[TopicId],
    ) -> Result<(), QueueError> {
        let targets = self.partitions_of(topics).into_iter().map(|key| (key, None));
        let outcomes = self.reset_each(subscription, targets).await;
        outcomes.into_iter().filter(|it| *it != Err(QueueError::Gone)).collect()
    }

    /// How a group that this node coordinates leases, and from which topics.
    pub(in crate::broker) async fn leased_by(
        &self,
        group: &str,
    ) -> Result<(Subscription, Vec<TopicId>), GroupError> {
        match self.shared_topics(group).await {
            Ok(topics) => Ok((Subscription::ShareGroup(group.to_owned()), topics)),
            Err(GroupError::NotShare | GroupError::UnknownGroup | GroupError::InvalidGroupId) => {
                let topics = self.metadata().popped_by(group).collect();
                Ok((Subscription::PopGroup(group.to_owned()), topics))
            }
            Err(error) => Err(error),
        }
    }

    /// For a group that this node coordinates, and is about to delete.
    pub(super) async fn forget_leases(&self, group: &str) -> Result<(), GroupError> {
        let (subscription, topics) = self.leased_by(group).await?;
        if topics.is_empty() {
            return Ok(());
        }
        if self.describe_stored_group(group).await.is_ok_and(|it| !it.members.is_empty()) {
            return Err(GroupError::NotEmpty);
        }
        self.forget_progress(&subscription, &topics).await.or(Err(GroupError::Leaderless))
    }

    /// The group must have no members, and this node must coordinate it.
    pub(in crate::broker) async fn reset_share_group(
        &self,
        group: &str,
        offsets: Vec<(PartitionKey, Offset)>,
    ) -> Result<(), Fault> {
        let topics = offsets.iter().map(|(key, _)| key.topic).collect();
        self.edit_shared_topics(group, topics, Vec::new()).await?;
        self.reset_all(&Subscription::ShareGroup(group.to_owned()), offsets).await
    }

    /// Has a group follow a reset of its offsets in the topics that it pops.
    pub(in crate::broker) async fn reset_popped(
        &self,
        group: &str,
        offsets: &[(PartitionKey, Offset)],
    ) -> Result<(), Fault> {
        let metadata = self.metadata();
        let popped =
            offsets.iter().filter(|(key, _)| metadata.pop_mode(group, key.topic).is_some());
        self.reset_all(&Subscription::PopGroup(group.to_owned()), popped.copied()).await
    }

    /// Has a group pop a topic, from these offsets in the partitions that they name.
    pub async fn begin_popping(
        &self,
        group: &str,
        topic: TopicId,
        offsets: Vec<(PartitionKey, Offset)>,
    ) -> Result<(), Fault> {
        // This founds the group, and fails if it is one of Kafka's.
        self.advance_anywhere(group, Advance::Operator, &[]).await?;
        self.reset_all(&Subscription::PopGroup(group.to_owned()), offsets).await?;
        let set = self.set_pop_mode(group.to_owned(), topic, true).await;
        set.map_err(|error| Fault::new(FaultKind::Other, error))
    }

    /// Has a group pull a topic, from the first message in each partition that is not acknowledged.
    pub async fn end_popping(&self, group: &str, topic: TopicId) -> Result<(), Fault> {
        let (subscription, keys) =
            (Subscription::PopGroup(group.to_owned()), self.partitions_of(&[topic]));
        let mut offsets = Vec::new();
        for (key, progress) in keys.iter().zip(self.progress(&keys, &subscription).await) {
            offsets.extend(progress.map_err(fault_of)?.map(|depth| (*key, depth.start)));
        }
        self.advance_anywhere(group, Advance::Operator, &offsets).await?;
        let set = self.set_pop_mode(group.to_owned(), topic, false).await;
        set.map_err(|error| Fault::new(FaultKind::Other, error))?;
        self.forget_progress(&subscription, &[topic]).await.map_err(fault_of)
    }
}
