//! Offsets that were committed within a transaction, until its marker arrives.
//!
//! Each is a record of its own. Whatever sets an offset deletes the pending ones that came before
//! it, so that none of them can take it back, and their order needs no place in the log.

use std::collections::BTreeMap;
use std::sync::Arc;

use ringmq_io::sync::promise;
use ringmq_record::{Marker, ProducerId, TransactionNumber, Verdict};

use super::format::Change;
use super::offsets::{Verdicts, check_offsets};
use super::table::{Purpose, Table, World};
use super::{Caller, GroupError, NewOffset, Outcome};
use crate::broker::Broker;
use crate::broker::commits::{Commit, Source};

/// As much as for the offset that it becomes, with its producer.
const PENDING_BYTES: usize = 288;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pending {
    pub number: TransactionNumber,
    /// Above that of each offset that was pending for the partition when this one came.
    pub rank: u64,
    pub commit: Commit,
}

impl Pending {
    fn bytes(&self) -> usize {
        PENDING_BYTES + self.commit.metadata.len()
    }
}

#[derive(Clone, Default)]
struct Shelf {
    offsets: BTreeMap<(Source, ProducerId), Pending>,
    bytes: usize,
}

impl Shelf {
    fn apply(&mut self, change: &Change) {
        let Change::Pending(source, producer, pending) = change else { return };
        self.bytes += pending.as_ref().map_or(0, Pending::bytes);
        let replaced = match pending {
            Some(pending) => self.offsets.insert((*source, *producer), pending.clone()),
            None => self.offsets.remove(&(*source, *producer)),
        };
        self.bytes -= replaced.as_ref().map_or(0, Pending::bytes);
    }

    fn of(&self, source: Source) -> impl Iterator<Item = (ProducerId, &Pending)> {
        let range = (source, ProducerId(i64::MIN))..=(source, ProducerId(i64::MAX));
        self.offsets.range(range).map(|((_, producer), pending)| (*producer, pending))
    }

    /// Those of a marker's transaction, and of its producer's earlier ones.
    fn ended_by(&self, marker: Marker) -> impl Iterator<Item = (Source, &Pending)> {
        let own = self.offsets.iter().filter(move |((_, producer), pending)| {
            *producer == marker.producer.id && pending.number <= marker.number
        });
        own.map(|((source, _), pending)| (*source, pending))
    }
}

/// One group's pending offsets.
#[derive(Default)]
pub struct PendingOffsets {
    durable: Shelf,
    /// As they will be once the group's writes are over.
    planned: Shelf,
}

impl PendingOffsets {
    pub fn plan(&mut self, change: &Change) {
        self.planned.apply(change);
    }

    pub fn confirm(&mut self, change: &Change) {
        self.durable.apply(change);
    }

    /// Call it when all of the group's writes have failed.
    pub fn abandon_plans(&mut self) {
        self.planned = self.durable.clone();
    }

    pub fn is_empty(&self) -> bool {
        self.durable.offsets.is_empty() && self.planned.offsets.is_empty()
    }

    /// Each stored record repeats the group's id.
    pub fn bytes(&self, group: &str) -> usize {
        self.durable.bytes + self.planned.bytes + self.planned.offsets.len() * group.len()
    }

    pub fn affect(&self, source: Source) -> bool {
        self.durable.of(source).chain(self.planned.of(source)).next().is_some()
    }

    /// With repeats.
    pub fn sources(&self) -> impl Iterator<Item = Source> {
        self.durable.offsets.keys().chain(self.planned.offsets.keys()).map(|(source, _)| *source)
    }

    /// The changes that must follow one that sets or deletes a partition's offset.
    pub fn superseded(&self, source: Source) -> impl Iterator<Item = Change> {
        self.planned.of(source).map(move |(producer, _)| Change::Pending(source, producer, None))
    }
}

/// Names a commit that is waiting for the transaction's coordinator.
pub type Ticket = (ProducerId, u64);

/// Those commits, each with the last of its producer's transactions that has ended meanwhile.
#[derive(Default)]
pub struct Attempts {
    waiting: BTreeMap<Ticket, Attempt>,
    issued: u64,
}

struct Attempt {
    partition: i32,
    ended: Option<TransactionNumber>,
}

impl Attempts {
    pub(super) fn begin(&mut self, producer: ProducerId, partition: i32) -> Ticket {
        self.issued += 1;
        self.waiting.insert((producer, self.issued), Attempt { partition, ended: None });
        (producer, self.issued)
    }

    pub(super) fn withdraw(&mut self, ticket: Ticket) {
        self.waiting.remove(&ticket);
    }

    /// Markers go to the partition's next leader, so these attempts could miss one.
    pub fn unload(&mut self, partition: i32) {
        self.waiting.retain(|_, attempt| attempt.partition != partition);
    }
}

impl Table {
    pub(super) fn commit_pending(
        &mut self,
        group: &str,
        (ticket, number): (Ticket, TransactionNumber),
        caller: Option<&Caller>,
        offsets: Vec<NewOffset>,
        world: World,
    ) -> Outcome<Verdicts> {
        let attempt = self.attempts.waiting.remove(&ticket).ok_or(GroupError::NotCoordinator)?;
        if attempt.ended >= Some(number) {
            return Err(GroupError::TransactionEnded);
        }
        let id = self.find_for_commit(group, attempt.partition, caller)?;
        let (each, accepted) = check_offsets(offsets, world);
        let sources = accepted.keys().copied();
        // A producer that names no member is fenced by its own epoch alone.
        let machine = &mut self.entry(&id).machine;
        let admitted = match caller.map(|it| machine.admit_commit(Some(it), sources, world.now)) {
            None | Some(Ok(()) | Err(GroupError::Rebalancing)) => Ok(()),
            Some(refusal) => refusal,
        };
        let queued = admitted.and_then(|()| self.queue_pending(&id, ticket.0, number, accepted));
        self.settle(&id);
        Ok(queued?.with_each(each))
    }

    fn queue_pending(
        &mut self,
        id: &Arc<str>,
        producer: ProducerId,
        number: TransactionNumber,
        commits: BTreeMap<Source, Commit>,
    ) -> Outcome<Verdicts> {
        let (planned, mut growth) = (&self.groups[id].pending.planned, 0);
        let change = |(source, commit)| {
            let rank = planned.of(source).map(|(_, it)| it.rank + 1).max().unwrap_or(0);
            let pending = Pending { number, rank, commit };
            growth += 2 * pending.bytes() + id.len();
            Change::Pending(source, producer, Some(pending))
        };
        let changes: Vec<_> = commits.into_iter().map(change).collect();
        if growth > self.room_for_offsets(id) {
            return Err(GroupError::OutOfMemory);
        }
        Ok(self.queue_commit(id, changes, 0))
    }

    /// `None` if there is nothing to write.
    pub(super) fn end_transaction(
        &mut self,
        group: &str,
        marker: Marker,
        world: World,
    ) -> Option<Verdicts> {
        let producer = marker.producer.id;
        for (_, attempt) in self.attempts.waiting.range_mut((producer, 0)..=(producer, u64::MAX)) {
            attempt.ended = attempt.ended.max(Some(marker.number));
        }
        let id = self.find(group)?;
        let PendingOffsets { durable, planned } = &self.groups[&id].pending;
        let (mut changes, mut deletions, mut growth) = (Vec::new(), Vec::new(), 0);
        for (source, pending) in planned.ended_by(marker) {
            if marker.verdict == Verdict::Commit && pending.number == marker.number {
                let commit = Commit { time: world.wall, ..pending.commit.clone() };
                growth += self.commits.growth(&id, source, &commit);
                changes.push(Change::Offset(source, Some(commit)));
                let earlier = planned.of(source).filter(|(_, other)| other.rank < pending.rank);
                changes.extend(earlier.map(|(other, _)| Change::Pending(source, other, None)));
            }
            deletions.push(Change::Pending(source, producer, None));
        }
        // Last, so that a write that is cut short leaves them for the marker's next delivery.
        changes.append(&mut deletions);
        if changes.is_empty() {
            // An earlier delivery, or whatever superseded them, is still being written. Repeating
            // one of its changes is the way to wait for it.
            let (source, _) = durable.ended_by(marker).next()?;
            let latest = planned.offsets.get(&(source, producer)).cloned();
            changes.push(Change::Pending(source, producer, latest));
        }
        let verdicts = match marker.verdict {
            Verdict::Commit => self.queue_commit(&id, changes, growth),
            Verdict::Abort => {
                let (reply, write) = promise();
                self.write(&id, changes, Purpose::Deletion(Some(reply), None));
                Verdicts::after(Some(write))
            }
        };
        self.settle(&id);
        Some(verdicts)
    }
}

impl Broker {
    /// Commits or drops a transaction's offsets. A marker may come twice, or late.
    pub async fn end_group_transaction(&self, group: &str, marker: Marker) -> Outcome<()> {
        let deliver = || {
            self.at_group(group, move |table, group, _, world| {
                let verdicts = table.end_transaction(group, marker, world);
                let is_written = verdicts.is_some();
                let written = verdicts.unwrap_or_default().once_durable();
                Ok(async move { written.await.map(|_| is_written) })
            })
        };
        let delivered = async {
            // Without a write, nothing has shown that no other node has taken the group over.
            if !deliver().await? {
                self.confirm_coordinator(group).await?;
                deliver().await?;
                self.reach_coordinators_slave(group).await?;
            }
            Ok(())
        };
        match delivered.await {
            Err(GroupError::UnknownGroup) => Ok(()),
            delivered => delivered,
        }
    }
}
