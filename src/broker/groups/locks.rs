//! Leases that give a partition to one member of a detached group.
//!
//! Who holds one is stored before the holder is told, but renewals are not. A new coordinator
//! therefore gives every stored lease its whole time again.

use std::sync::Arc;
use std::time::Duration;

use ringmq_io::Moment;

use rkyv::{Archive, Deserialize, Serialize};

use super::format::Change;
use super::offsets::Verdicts;
use super::table::{Table, World};
use super::{GroupError, MAX_ID_BYTES, Outcome, check_id};
use crate::broker::Broker;
use crate::broker::commits::Source;
use crate::broker::remote::PartitionKey;

/// RocketMQ's clients renew every 20 seconds, and trust a lease for 30.
const LEASE: Duration = Duration::from_secs(60);
const LEASE_BYTES: usize = 192;

/// Each is answered with partitions: those granted, those released, or all that are held.
#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub enum LockRequest {
    Take { client: String, keys: Vec<PartitionKey> },
    Release { client: String, keys: Vec<PartitionKey> },
    List,
}

pub struct Lease {
    pub holder: String,
    pub until: Moment,
    pub is_stored: bool,
}

impl Lease {
    pub fn new(holder: String, now: Moment, is_stored: bool) -> Self {
        Self { holder, until: now + LEASE, is_stored }
    }

    pub fn bytes(&self) -> usize {
        LEASE_BYTES + self.holder.len()
    }
}

type Decision = (Vec<Change>, Vec<PartitionKey>);

impl Table {
    fn take_locks(
        &mut self,
        id: &Arc<str>,
        client: String,
        mut keys: Vec<PartitionKey>,
        world: World,
    ) -> Outcome<Decision> {
        let leases = &self.groups[id].leases;
        keys.retain(|key| {
            let topic = world.metadata.topic_by_id(key.topic);
            let lease = leases.get(&(*key).into());
            topic.is_some_and(|topic| topic.partition(key.index).is_some())
                && lease.is_none_or(|it| it.holder == client || it.until <= world.now)
        });
        let new = keys.iter().filter(|key| !leases.contains_key(&(**key).into())).count();
        if new * (LEASE_BYTES + client.len()) > self.room_for_newcomers() {
            return Err(GroupError::OutOfMemory);
        }
        let is_changing = self.unwritten(id).any(|change| matches!(change, Change::Lock(..)));
        let (entry, mut changes) = (self.entry(id), Vec::new());
        for source in keys.iter().copied().map(Source::from) {
            let old = entry.leases.get(&source);
            let is_stored =
                !is_changing && old.is_some_and(|it| it.is_stored && it.holder == client);
            changes.extend((!is_stored).then(|| Change::Lock(source, Some(client.clone()))));
            entry.leases.insert(source, Lease::new(client.clone(), world.now, is_stored));
            entry.review_by(world.now + LEASE);
        }
        Ok((changes, keys))
    }

    fn decide_locks(
        &mut self,
        id: &Arc<str>,
        request: LockRequest,
        world: World,
    ) -> Outcome<Decision> {
        let leases = &mut self.entry(id).leases;
        match request {
            LockRequest::Take { client, keys } => self.take_locks(id, client, keys, world),
            LockRequest::Release { client, mut keys } => {
                keys.retain(|key| {
                    let is_holder =
                        leases.get(&(*key).into()).is_some_and(|it| it.holder == client);
                    is_holder && leases.remove(&(*key).into()).is_some()
                });
                Ok((keys.iter().map(|key| Change::Lock((*key).into(), None)).collect(), keys))
            }
            LockRequest::List => {
                let held = leases.iter().filter(|(_, lease)| lease.until > world.now);
                Ok((Vec::new(), held.map(|(source, _)| (*source).into()).collect()))
            }
        }
    }

    fn lock(
        &mut self,
        id: &Arc<str>,
        request: LockRequest,
        world: World,
    ) -> Outcome<(Verdicts, Vec<PartitionKey>)> {
        let (changes, keys) = self.decide_locks(id, request, world)?;
        Ok((self.queue_commit(id, changes, 0), keys))
    }
}

impl Broker {
    pub(in crate::broker) async fn lock(
        &self,
        group: &str,
        request: LockRequest,
    ) -> Outcome<Vec<PartitionKey>> {
        check_id(group)?;
        if let LockRequest::Take { client, keys } = &request {
            if client.len() > MAX_ID_BYTES {
                return Err(GroupError::TooLarge("the client id is too long"));
            }
            self.learn_of(keys.iter().copied()).await;
        }
        // A coordinator that was deposed must not renew what its successor gives to another.
        self.confirm_coordinator(group).await?;
        self.at_group(group, move |table, group, partition, world| {
            let id = match request {
                LockRequest::Take { .. } => table.attend(group, partition, world)?,
                _ => table.find(group).ok_or(GroupError::UnknownGroup)?,
            };
            let locked = table.lock(&id, request, world);
            table.settle(&id);
            let (verdicts, keys) = locked?;
            Ok(async { verdicts.once_durable().await.map(|_| keys) })
        })
        .await
    }
}
