//! What operators do with consumer groups. Each is where its partition of the offsets topic is led.

use std::collections::BTreeMap;

use ringmq_record::Offset;
use rkyv::{Archive, Deserialize, Serialize};

use super::leaders::{FAILOVER_PATIENCE, pick};
use super::{Effect, Errand, Fault, FaultKind, Outcome, PartitionKey, Service};
use crate::broker::groups::{
    CommittedOffset, GroupError, GroupSummary, MemberDescription, NewOffset, partition_of,
};
use crate::broker::{Broker, PartitionError};
use crate::cluster::OFFSETS_TOPIC;

#[derive(Debug, Archive, Serialize, Deserialize)]
pub struct GroupListing {
    pub id: String,
    /// Kafka's name for it.
    pub state: String,
    pub protocol_type: String,
    pub members: usize,
}

#[derive(Debug, Archive, Serialize, Deserialize)]
pub struct GroupReport {
    pub state: String,
    pub protocol_type: String,
    pub protocol: Option<String>,
    pub members: Vec<MemberReport>,
    pub offsets: Vec<GroupOffset>,
}

#[derive(Debug, Archive, Serialize, Deserialize)]
pub struct MemberReport {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    pub assignment: Vec<u8>,
}

#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub struct GroupOffset {
    pub topic: String,
    pub partition: i32,
    pub offset: Offset,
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
        for GroupSummary { id, state, protocol_type, members } in groups {
            let (id, protocol_type) = (id.to_string(), protocol_type.to_string());
            let listing =
                GroupListing { id, state: state.name().to_owned(), protocol_type, members };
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
        let member = |MemberDescription {
                          id, instance_id, client_id, host, assignment, ..
                      }| {
            MemberReport { id, instance_id, client_id, host, assignment: assignment.to_vec() }
        };
        let offset = |CommittedOffset { topic, partition, offset, .. }| GroupOffset {
            topic: topic.to_string(),
            partition,
            offset,
        };
        let describe = async {
            // This comes first, as it makes sure that no other node has taken the group over.
            let offsets = broker.committed_offsets(&self.0).await?;
            let group = broker.describe_stored_group(&self.0).await?;
            Ok(GroupReport {
                state: group.state.name().to_owned(),
                protocol_type: group.protocol_type.to_string(),
                protocol: group.protocol,
                members: group.members.into_iter().map(member).collect(),
                offsets: offsets.into_iter().map(offset).collect(),
            })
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
        let new = |GroupOffset { topic, partition, offset }| NewOffset {
            topic: topic.into(),
            partition,
            offset,
            ..NewOffset::default()
        };
        let offsets = self.1.into_iter().map(new).collect();
        let outcomes = broker.commit_offsets(&self.0, None, offsets).await;
        vec![outcomes.and_then(|each| each.into_iter().collect()).map_err(|error| match error {
            GroupError::UnknownMember => GroupError::NotEmpty.into(),
            error => error.into(),
        })]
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

impl Broker {
    /// None while no group has ever existed.
    pub(super) async fn group_partitions(&self) -> Vec<PartitionKey> {
        if self.metadata().topic(OFFSETS_TOPIC).is_none() {
            self.fresh_metadata().await;
        }
        self.metadata().topic(OFFSETS_TOPIC).into_iter().flat_map(PartitionKey::all_of).collect()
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

    pub async fn delete_group_anywhere(&self, group: &str) -> Outcome<()> {
        self.ask_coordinator(group, || Delete(group.to_owned())).await
    }
}
