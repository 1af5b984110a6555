//! What operators do with consumer groups. Each is where its partition of the offsets topic is led.

use std::collections::BTreeMap;

use ringmq_record::Offset;
use rkyv::{Archive, Deserialize, Serialize};

use super::leaders::{FAILOVER_PATIENCE, pick};
use super::{Effect, Errand, Fault, FaultKind, Outcome, PartitionKey, Service};
use crate::broker::groups::{
    CommittedOffset, GroupError, GroupSummary, MemberDescription, NewOffset, Overrides,
    OverridesEdit, ShareTerms, partition_of,
};
use crate::broker::queues::{Depth, Subscription};
use crate::broker::{Broker, PartitionError};
use crate::cluster::OFFSETS_TOPIC;

#[derive(Debug, Archive, Serialize, Deserialize)]
pub struct GroupListing {
    pub id: String,
    pub kind: String,
    /// Kafka's name for it.
    pub state: String,
    pub protocol_type: String,
    pub members: usize,
}

#[derive(Debug, Archive, Serialize, Deserialize)]
pub struct GroupReport {
    pub kind: String,
    pub state: String,
    pub protocol_type: String,
    pub protocol: Option<String>,
    pub members: Vec<MemberReport>,
    pub offsets: Vec<GroupOffset>,
    /// Whether some that partitions keep are missing, as those have no leader.
    pub is_partial: bool,
}

#[derive(Debug, Archive, Serialize, Deserialize)]
pub struct MemberReport {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    pub assignment: Vec<u8>,
    /// In place of `assignment`, if the node has assigned them.
    pub partitions: Option<BTreeMap<String, Vec<i32>>>,
}

#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub struct GroupOffset {
    pub topic: String,
    pub partition: i32,
    pub offset: Offset,
    /// Where the group leases single messages, `offset` is that of the first that is not settled.
    pub backlog: Option<Backlog>,
}

/// The messages of a partition that a group has yet to settle.
#[derive(Clone, Copy, Debug, Archive, Serialize, Deserialize)]
pub struct Backlog {
    pub ready: u64,
    pub leased: u64,
}

impl Backlog {
    pub fn total(self) -> u64 {
        self.ready + self.leased
    }
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct List(Vec<PartitionKey>);

impl Errand for List {
    type Answer = Vec<Outcome<Vec<GroupListing>>>;
    const SERVICE: Service = Service::ListGroups;
    const EFFECT: Effect = Effect::None;

    async fn run(self, broker: &Broker) -> Self::Answer {
        let count = broker.metadata().topic(OFFSETS_TOPIC).map_or(1, |it| it.partition_count());
        let before = broker.leading_statuses(&self.0).await;
        let groups = match broker.list_stored_groups().await {
            Ok(groups) => groups,
            Err(error) => return self.0.iter().map(|_| Err(error.into())).collect(),
        };
        let after = broker.leading_statuses(&self.0).await;
        let mut lists = BTreeMap::<i32, Vec<_>>::new();
        for GroupSummary { id, kind, state, protocol_type, members } in groups {
            let (id, protocol_type) = (id.to_string(), protocol_type.to_string());
            let (kind, state) = (kind.name().to_owned(), state.name().to_owned());
            let listing = GroupListing { id, kind, state, protocol_type, members };
            lists.entry(partition_of(&listing.id, count)).or_default().push(listing);
        }
        // Only a partition that was led all the while is sure to have had its groups listed.
        let statuses = self.0.iter().zip(before.into_iter().zip(after));
        let lists = statuses.map(|(key, (before, after))| match (before?, after?) {
            (before, after) if before.term != after.term && !after.is_only_voter => {
                Err(PartitionError::NotLeader.into())
            }
            _ => Ok(lists.remove(&key.index).unwrap_or_default()),
        });
        lists.collect()
    }
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Describe(String);

impl Errand for Describe {
    type Answer = Vec<Outcome<GroupReport>>;
    const SERVICE: Service = Service::DescribeGroup;
    const EFFECT: Effect = Effect::None;

    async fn run(self, broker: &Broker) -> Self::Answer {
        let member = |member: MemberDescription| MemberReport {
            id: member.id,
            instance_id: member.instance_id,
            client_id: member.client_id,
            host: member.host,
            assignment: member.assignment.to_vec(),
            partitions: member.partitions,
        };
        let offset = |CommittedOffset { topic, partition, offset, .. }| GroupOffset {
            topic: topic.to_string(),
            partition,
            offset,
            backlog: None,
        };
        let describe = async {
            // This comes first, as it makes sure that no other node has taken the group over.
            let offsets = broker.committed_offsets(&self.0).await?;
            let group = broker.describe_stored_group(&self.0).await?;
            let mut report = GroupReport {
                kind: group.kind.name().to_owned(),
                state: group.state.name().to_owned(),
                protocol_type: group.protocol_type.to_string(),
                protocol: group.protocol,
                members: group.members.into_iter().map(member).collect(),
                offsets: offsets.into_iter().map(offset).collect(),
                is_partial: false,
            };
            broker.add_leased(&self.0, &mut report).await?;
            Ok(report)
        };
        vec![describe.await]
    }
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Commit(String, Vec<GroupOffset>);

impl Errand for Commit {
    type Answer = Vec<Outcome<()>>;
    const SERVICE: Service = Service::Commit;
    const EFFECT: Effect = Effect::Repeatable;

    async fn run(self, broker: &Broker) -> Self::Answer {
        vec![broker.move_group(&self.0, self.1).await]
    }
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Delete(String);

impl Errand for Delete {
    type Answer = Vec<Outcome<()>>;
    const SERVICE: Service = Service::DeleteGroup;
    const EFFECT: Effect = Effect::Unrepeatable;

    async fn run(self, broker: &Broker) -> Self::Answer {
        vec![broker.delete_group(&self.0).await.map_err(Fault::from)]
    }
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Configure(String, OverridesEdit);

impl Errand for Configure {
    type Answer = Vec<Outcome<Overrides>>;
    const SERVICE: Service = Service::ConfigureGroup;
    const EFFECT: Effect = Effect::Repeatable;

    async fn run(self, broker: &Broker) -> Self::Answer {
        vec![broker.edit_group_overrides(&self.0, self.1).await.map_err(Fault::from)]
    }
}

/// A group, and a member of it.
#[derive(Archive, Serialize, Deserialize)]
pub(super) struct AskShareTerms(String, String);

impl Errand for AskShareTerms {
    type Answer = Vec<Outcome<Option<ShareTerms>>>;
    const SERVICE: Service = Service::AskShareTerms;
    const EFFECT: Effect = Effect::None;

    async fn run(self, broker: &Broker) -> Self::Answer {
        vec![broker.share_terms(&self.0, self.1).await.map_err(Fault::from)]
    }
}

impl Broker {
    /// Puts the progress that partitions keep in the place of the offsets that the coordinator does.
    async fn add_leased(&self, group: &str, report: &mut GroupReport) -> Outcome<()> {
        let (subscription, topics) = self.leased_by(group).await?;
        if topics.is_empty() {
            return Ok(());
        }
        let (metadata, keys) = (self.metadata(), self.partitions_of(&topics));
        let name = |topic| Some(metadata.topic_by_id(topic)?.name());
        report.offsets.retain(|it| topics.iter().all(|topic| name(*topic) != Some(&it.topic)));
        for (key, progress) in keys.iter().zip(self.progress(&keys, &subscription).await) {
            report.is_partial |= progress.is_err();
            let (offset, backlog) = match progress {
                Ok(Some(Depth { start, ready, leased, .. })) => {
                    (start, Some(Backlog { ready, leased }))
                }
                Ok(None) | Err(_) => (Offset(-1), None),
            };
            let (topic, partition) = (name(key.topic).unwrap_or_default().to_owned(), key.index);
            report.offsets.push(GroupOffset { topic, partition, offset, backlog });
        }
        Ok(())
    }

    /// An operator's commit, for any kind of group that this node coordinates.
    async fn move_group(&self, group: &str, offsets: Vec<GroupOffset>) -> Outcome<()> {
        let metadata = self.metadata();
        let locate = |it: &GroupOffset| {
            let key = PartitionKey { topic: metadata.topic(&it.topic)?.id(), index: it.partition };
            key.partition(&metadata).map(|_| (key, it.offset))
        };
        let located: Option<Vec<_>> = offsets.iter().map(locate).collect();
        let located = located.ok_or(GroupError::UnknownPartition)?;
        if let (Subscription::ShareGroup(_), _) = self.leased_by(group).await? {
            return self.reset_share_group(group, located).await;
        }
        let new = |GroupOffset { topic, partition, offset, .. }| NewOffset {
            topic: topic.into(),
            partition,
            offset,
            ..NewOffset::default()
        };
        let outcomes =
            self.commit_offsets(group, None, offsets.into_iter().map(new).collect()).await;
        match outcomes.and_then(|each| each.into_iter().collect()) {
            Ok(()) => self.reset_popped(group, &located).await,
            Err(GroupError::UnknownMember) => Err(GroupError::NotEmpty.into()),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn share_terms_anywhere(
        &self,
        group: &str,
        member: &str,
    ) -> Outcome<Option<ShareTerms>> {
        match self
            .ask_coordinator(group, || AskShareTerms(group.to_owned(), member.to_owned()))
            .await
        {
            Err(fault) if fault.kind == FaultKind::UnknownGroup => Ok(None),
            terms => terms,
        }
    }

    /// None while no group has ever existed.
    pub(super) async fn group_partitions(&self) -> Vec<PartitionKey> {
        self.internal_partitions(OFFSETS_TOPIC).await
    }

    pub(super) async fn ask_coordinator<T, E: Errand<Answer = Vec<Outcome<T>>>>(
        &self,
        group: &str,
        errand: impl Fn() -> E,
    ) -> Outcome<T> {
        let partitions = self.group_partitions().await;
        let home = partitions.get(partition_of(group, partitions.len().max(1)) as usize);
        let home = *home.ok_or(GroupError::UnknownGroup)?;
        let outcome = self.ask_leaders(&[home], FAILOVER_PATIENCE, |_, _| errand()).await.remove(0);
        outcome.map_err(|fault| match fault.kind {
            FaultKind::NotLeader => Fault::new(
                fault.kind,
                format!("it is in partition {} of {OFFSETS_TOPIC}: {fault}", home.index),
            ),
            _ => fault,
        })
    }

    /// The groups in each partition of the offsets topic.
    pub async fn list_groups_anywhere(&self) -> Vec<Outcome<Vec<GroupListing>>> {
        let keys = self.group_partitions().await;
        self.ask_leaders(&keys, FAILOVER_PATIENCE, |places, _| List(pick(&keys, places))).await
    }

    pub async fn describe_group_anywhere(&self, group: &str) -> Outcome<GroupReport> {
        self.ask_coordinator(group, || Describe(group.to_owned())).await
    }

    /// Commits from outside the group, which it allows only while it has no members.
    pub async fn commit_anywhere(&self, group: &str, offsets: &[GroupOffset]) -> Outcome<()> {
        self.create_offsets_topic().await?;
        self.ask_coordinator(group, || Commit(group.to_owned(), offsets.to_vec())).await
    }

    pub async fn group_overrides_anywhere(&self, group: &str) -> Outcome<Overrides> {
        match self.ask_coordinator(group, || Configure(group.to_owned(), Default::default())).await
        {
            Err(fault) if fault.kind == FaultKind::UnknownGroup => Ok(Overrides::default()),
            found => found,
        }
    }

    pub async fn edit_group_overrides_anywhere(
        &self,
        group: &str,
        edit: OverridesEdit,
    ) -> Outcome<Overrides> {
        self.create_offsets_topic().await?;
        self.ask_coordinator(group, || Configure(group.to_owned(), edit)).await
    }

    pub async fn delete_group_anywhere(&self, group: &str) -> Outcome<()> {
        self.ask_coordinator(group, || Delete(group.to_owned())).await
    }
}
