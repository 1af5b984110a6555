//! Consumer groups. Each lives on the shard that leads its partition of the offsets topic, and any
//! shard reaches it through the calls here.

mod census;
pub mod consumer;
mod consumers;
mod coordinator;
mod detached;
mod expiry;
pub mod format;
mod leasing;
mod locks;
mod machine;
mod membership;
mod offsets;
mod overrides;
mod pending;
mod share;
mod sharers;
pub(crate) mod subscription;
mod table;
mod types;
mod within;

use std::future::ready;

use futures_util::future::Either;
use ringmq_io::sync::promise;
use ringmq_record::NodeId;

pub(super) use self::coordinator::Coordinator;
pub use self::detached::{Advance, DETACHED};
pub use self::format::partition_of;
pub use self::leasing::fault_of;
pub use self::locks::LockRequest;
pub(super) use self::machine::Shown;
use self::machine::{Context, Group, Reply};
pub use self::offsets::Named;
pub use self::overrides::{EARLIEST, Knob, Overrides, OverridesEdit};
pub use self::share::{ASSIGNOR as SHARE_ASSIGNOR, SHARE};
pub use self::sharers::ShareTerms;
pub use self::subscription::CONSUMER;
use self::table::{Table, World};
pub use self::types::*;
pub use self::within::{PendingError, Within};
use super::{Broker, Target};
use crate::cluster::{NewTopic, OFFSETS_TOPIC, Place};

const OFFSETS_TOPIC_SETTINGS: [(&str, &str); 6] = [
    ("cleanup.policy", "compact"),
    ("flush", "sync"),
    ("min.insync.replicas", "1"),
    // The budget for groups bounds their records, and no limit meant for clients applies.
    ("max.message.bytes", "2147483647"),
    ("message.timestamp.before.max.ms", "9223372036854775807"),
    ("message.timestamp.after.max.ms", "9223372036854775807"),
];

type Outcome<T> = Result<T, GroupError>;

/// Where a group is.
#[derive(Clone, Copy)]
struct Home {
    place: Place,
    partition: i32,
}

fn check_id(group: &str) -> Outcome<()> {
    (1..=MAX_ID_BYTES).contains(&group.len()).then_some(()).ok_or(GroupError::InvalidGroupId)
}

impl Broker {
    /// Creates the topic that groups are stored in, unless it exists.
    pub async fn create_offsets_topic(&self) -> Outcome<()> {
        if self.metadata().topic(OFFSETS_TOPIC).is_some() {
            return Ok(());
        }
        let topic = NewTopic {
            name: OFFSETS_TOPIC.to_owned(),
            partitions: Some(self.settings().offsets_topic_num_partitions as i32),
            overrides: OFFSETS_TOPIC_SETTINGS.map(|(key, value)| (key.into(), value.into())).into(),
            internal: true,
            ..NewTopic::default()
        };
        Box::pin(self.create_unless_known(topic)).await.map_err(|fault| {
            tracing::warn!("groups are out of service: {fault}");
            GroupError::Unwritable
        })
    }

    /// The node that leads the partition that a group is stored in, which this creates if need be.
    pub async fn coordinator_of(&self, group: &str) -> Outcome<NodeId> {
        let created = self.create_offsets_topic().await;
        if self.metadata().is_alone() {
            return Ok(self.node_id());
        }
        created?;
        let metadata = self.metadata();
        let topic = metadata.topic(OFFSETS_TOPIC).ok_or(GroupError::Unwritable)?;
        let partition = topic.partition(format::partition_of(group, topic.partition_count()));
        let leadership = self.leaderships(&metadata, partition.into_iter()).await.pop();
        Ok(leadership.and_then(|it| it.leader).ok_or(GroupError::Unwritable)?.0)
    }

    /// Before the offsets topic exists, no group does, but a node among others may not know of it yet.
    fn home(&self, group: &str) -> Outcome<Home> {
        let metadata = self.metadata();
        let absent =
            if metadata.is_alone() { GroupError::UnknownGroup } else { GroupError::NotCoordinator };
        let topic = metadata.topic(OFFSETS_TOPIC).ok_or(absent)?;
        let partition = format::partition_of(group, topic.partition_count());
        let place = super::locate(topic, partition).or(Err(GroupError::NotCoordinator))?;
        Ok(Home { place, partition })
    }

    /// Waits for something of the replica that stores a group, which only its leader can do.
    async fn at_home_replica<E: Send + 'static, F: Future<Output = Result<(), E>> + 'static>(
        &self,
        group: &str,
        wait: fn(&Broker, Place) -> F,
    ) -> Outcome<()> {
        let Home { place, .. } = self.home(group)?;
        let waiting = self.begin_on(self.owner(place), move |broker| wait(broker, place));
        waiting.await.await.or(Err(GroupError::NotCoordinator))
    }

    /// Makes sure that no other node has taken the group over, and has newer offsets.
    async fn confirm_coordinator(&self, group: &str) -> Outcome<()> {
        self.at_home_replica(group, |broker, place| broker.confirm(Target::of(place))).await
    }

    /// Waits until promoting a slave would lose nothing that the group has stored so far.
    async fn reach_coordinators_slave(&self, group: &str) -> Outcome<()> {
        self.at_home_replica(group, |broker, it| broker.store(it).reach_slave(it.replica)).await
    }

    /// Runs `step` where the group is, once that is loaded, and waits there for what it returns.
    async fn at_group<T: Send + 'static, F: Future<Output = Outcome<T>> + 'static>(
        &self,
        group: &str,
        step: impl FnOnce(&mut Table, &str, i32, World) -> Outcome<F> + Send + 'static,
    ) -> Outcome<T> {
        let (Home { place, partition }, group) = (self.home(group)?, group.to_owned());
        let work = move |broker: &Broker| {
            let broker = broker.clone();
            async move {
                broker.until_loaded(partition, place).await?;
                let begun =
                    broker.with_groups(|table, world| step(table, &group, partition, world));
                broker.note_refusal(&group, async { begun?.await }.await)
            }
        };
        self.begin_on(self.owner(place), work).await.await
    }

    fn note_refusal<T>(&self, group: &str, outcome: Outcome<T>) -> Outcome<T> {
        if let Err(error @ (GroupError::OutOfMemory | GroupError::TooLarge(_))) = &outcome {
            self.with_groups(|table, world| table.warn(group, error, world.now));
        }
        outcome
    }

    /// Hands a request to a group, which then accounts for its memory, and returns the wait for
    /// the reply. Only a request that `may_found` a group can find one that does not exist.
    async fn park<T, I>(
        &self,
        group: &str,
        may_found: bool,
        input: I,
    ) -> Outcome<impl Future<Output = Outcome<T>> + use<T, I>>
    where
        T: Send + 'static,
        I: FnOnce(&mut Group, Reply<T>, &mut Context) + Send + 'static,
    {
        self.at_group(group, |_, _, _, _| Ok(ready(Ok(())))).await?;
        let (Home { place, partition }, group) = (self.home(group)?, group.to_owned());
        let work = move |broker: &Broker| {
            let (reply, replied) = promise();
            let parked = broker.with_groups(|table, world| {
                broker.0.groups.check_loaded(partition)?;
                let id = match may_found {
                    true => table.find_or_add(&group, partition)?,
                    false => table.find(&group).ok_or(GroupError::UnknownGroup)?,
                };
                table.step(&id, world, |machine, context| {
                    let machine = if may_found {
                        machine.become_classic(world.now)
                    } else {
                        machine.classic()
                    };
                    machine.map(|machine| input(machine, reply, context))
                })
            });
            let broker = broker.clone();
            let waiting = match parked {
                Ok(()) => Either::Left(replied),
                Err(error) => Either::Right(ready(Some(Err(error)))),
            };
            async move {
                broker.note_refusal(&group, waiting.await.unwrap_or(Err(GroupError::Rebalancing)))
            }
        };
        Ok(self.begin_on(self.owner(place), work).await)
    }

    /// The returned future waits for the rebalance. Dropping it does not withdraw the join.
    pub async fn join_group(
        &self,
        group: &str,
        join: Join,
    ) -> Outcome<impl Future<Output = Outcome<Joined>> + use<>> {
        check_id(group)?;
        self.create_offsets_topic().await?;
        let may_found = join.identity.member_id.is_empty();
        if may_found && self.has_detached_members(group).await? {
            return Err(GroupError::InconsistentProtocol);
        }
        self.park(group, may_found, |machine, reply, context| machine.join(join, reply, context))
            .await
    }

    /// The returned future waits until the leader's assignment is durable.
    pub async fn sync_group(
        &self,
        group: &str,
        sync: SyncRequest,
    ) -> Outcome<impl Future<Output = Outcome<Assigned>> + use<>> {
        check_id(group)?;
        self.park(group, false, |machine, reply, context| machine.sync(sync, reply, context)).await
    }

    pub async fn heartbeat(&self, group: &str, caller: Caller) -> Outcome<()> {
        check_id(group)?;
        self.at_group(group, move |table, group, _, world| {
            let id = table.find(group).ok_or(GroupError::UnknownGroup)?;
            Ok(ready(
                table.step(&id, world, |machine, _| {
                    machine.classic()?.heartbeat(&caller, world.now)
                }),
            ))
        })
        .await
    }

    /// Removes members, each with the reason that it gave, and gives an outcome for each.
    pub async fn leave_group(
        &self,
        group: &str,
        leavers: Vec<(Identity, Option<String>)>,
    ) -> Outcome<Vec<Outcome<()>>> {
        check_id(group)?;
        self.at_group(group, move |table, group, _, world| {
            let id = table.find(group).ok_or(GroupError::UnknownGroup)?;
            let scene = table.scene(&id, &world);
            Ok(ready(Ok(table.step(&id, world, |machine, context| {
                let leavers = leavers.iter();
                leavers
                    .map(|(who, reason)| machine.leave(who, reason.as_deref(), scene, context))
                    .collect()
            }))))
        })
        .await
    }

    /// Gives an outcome for each offset, once those accepted are durable. Without a `caller` it is
    /// an operator's commit, which a group with members refuses.
    pub async fn commit_offsets(
        &self,
        group: &str,
        caller: Option<Caller>,
        offsets: Vec<NewOffset>,
    ) -> Outcome<Vec<Outcome<()>>> {
        self.prepare_commit(group, caller.as_ref()).await?;
        self.at_group(group, move |table, group, partition, world| {
            Ok(table.commit(group, partition, caller.as_ref(), offsets, world)?.once_durable())
        })
        .await
    }

    async fn prepare_commit(&self, group: &str, caller: Option<&Caller>) -> Outcome<()> {
        // Old clients that assign their own partitions commit under the empty id.
        if !group.is_empty() {
            check_id(group)?;
        }
        self.create_offsets_topic().await?;
        let is_outsider = caller.is_none_or(|caller| caller.generation.0 < 0);
        match is_outsider && self.has_detached_members(group).await? {
            true => Err(GroupError::NotEmpty),
            false => Ok(()),
        }
    }

    /// In the order of topics' names and partitions. A group that does not exist has none.
    pub async fn committed_offsets(&self, group: &str) -> Outcome<Vec<CommittedOffset>> {
        Ok(self.query_offsets(group, OffsetQuery::default()).await?.committed)
    }

    pub async fn query_offsets(&self, group: &str, query: OffsetQuery) -> Outcome<FoundOffsets> {
        let found = async {
            self.confirm_coordinator(group).await?;
            self.at_group(group, |table, group, _, world| {
                Ok(ready(table.committed(group, query, world.metadata)))
            })
            .await
        };
        match found.await {
            Err(GroupError::UnknownGroup) => Ok(FoundOffsets::default()),
            found => found,
        }
    }

    pub async fn delete_offsets(
        &self,
        group: &str,
        partitions: Vec<Named>,
    ) -> Outcome<Vec<Outcome<()>>> {
        check_id(group)?;
        if self.has_detached_members(group).await? {
            return Err(GroupError::NotEmpty);
        }
        self.at_group(group, |table, group, _, world| {
            Ok(table.delete_offsets(group, partitions, world.metadata)?.once_durable())
        })
        .await
    }

    /// Deletes a group without members, and its offsets.
    pub async fn delete_group(&self, group: &str) -> Outcome<()> {
        if self.has_detached_members(group).await? {
            return Err(GroupError::NotEmpty);
        }
        Box::pin(self.forget_leases(group)).await?;
        self.at_group(group, |table, group, _, _| Ok(table.delete(group)?.once_durable())).await?;
        tracing::info!("deleted group {}", Shown(group));
        Ok(())
    }

    /// Without the members of a detached group.
    pub(super) async fn describe_stored_group(&self, group: &str) -> Outcome<GroupDescription> {
        self.at_group(group, |table, group, _, world| {
            Ok(ready(Ok(table.shown(group)?.machine.describe(world.metadata))))
        })
        .await
    }

    /// Those that this node coordinates, in the order of their ids. Groups in a damaged partition make
    /// it fail rather than go missing.
    pub(super) async fn list_stored_groups(&self) -> Outcome<Vec<GroupSummary>> {
        let list = |broker: &Broker| {
            let broker = broker.clone();
            async move {
                for (partition, place) in broker.own_group_partitions(&broker.metadata()) {
                    match broker.until_loaded(partition, place).await {
                        Ok(()) | Err(GroupError::NotCoordinator) => {}
                        Err(error) => return Err(error),
                    }
                }
                Ok(broker.with_groups(|table, _| table.summaries()))
            }
        };
        let lists: Outcome<Vec<_>> = self.on_every_shard(list).await.into_iter().collect();
        let mut groups: Vec<_> = lists?.into_iter().flatten().collect();
        groups.sort_by(|a, b| a.id.cmp(&b.id));
        self.count_detached_members(&mut groups).await;
        Ok(groups)
    }
}
