//! Reading many partitions within one size limit, and waiting until they have enough.

use std::borrow::Cow;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future;
use futures_util::future::select_all;
use ringmq_io::sync::Permit;
use ringmq_log::{Batches, Read};
use ringmq_record::{Aborts, NodeId, Offset, ReplicaId};
use ringmq_replica::{Leader, Status, Watch};

use super::routing::Outcome;
use super::{Broker, Isolation, PartitionError, Target};
use crate::cluster::Place;

/// When memory for responses is short, fetches shrink to this before they wait for it.
pub(super) const MIN_RESPONSE_BYTES: usize = 64 << 10;

/// A read of many partitions asks this often whether other tasks should run.
const PARTITIONS_PER_CHECK: usize = 32;

/// What to read from one partition.
#[derive(Clone, Copy, Debug)]
pub struct PartitionFetch {
    pub target: Target,
    pub from: Offset,
    pub max_bytes: usize,
}

/// A read of several partitions. Earlier ones are served first.
#[derive(Debug)]
pub struct Fetch {
    pub partitions: Vec<Outcome<PartitionFetch>>,
    pub min_bytes: usize,
    /// The first partition with records gives one batch even if it exceeds this, and its own limit.
    pub max_bytes: usize,
    pub max_wait: Duration,
}

/// The nodes that a reader would rather read from.
pub type Vicinity = Arc<[NodeId]>;

/// What one partition gave.
#[derive(Debug)]
pub struct Fetched {
    pub status: Status,
    /// How far the reader's isolation lets it read.
    pub end: Offset,
    pub batches: Batches,
    /// Known only to a reader of what is committed.
    pub aborts: Aborts,
    /// The node to read from instead. Then there are no batches.
    pub elsewhere: Option<NodeId>,
}

impl Fetched {
    fn nothing(status: Status, asked: PartitionFetch, elsewhere: Option<NodeId>) -> Self {
        let batches = Batches { next: asked.from, ..Batches::default() };
        let end = asked.target.isolation.end_of(status);
        Self { status, end, batches, aborts: Aborts::default(), elsewhere }
    }

    /// Without markers and what was aborted, for readers that know of neither.
    pub fn into_parts(self) -> Vec<bytes::Bytes> {
        self.aborts.strip(self.batches.parts)
    }

    fn has_more(&self) -> bool {
        self.elsewhere.is_none() && self.batches.next < self.end
    }

    /// Whether waiting cannot help. A reader that is ahead of a follower gives it time to catch up.
    fn is_final(&self) -> bool {
        self.has_more() || self.elsewhere.is_some() && self.batches.next <= self.status.log_end
    }
}

fn total_bytes(outcomes: &[Outcome<Fetched>]) -> usize {
    outcomes.iter().flatten().map(|fetched| fetched.batches.bytes).sum()
}

/// Drops the batches that do not fit in `left` bytes, favouring earlier partitions.
fn cut_to(outcomes: &mut [Outcome<Fetched>], mut left: usize) {
    for Fetched { batches, .. } in outcomes.iter_mut().flatten() {
        if batches.bytes > left {
            let mut kept = Batches::default();
            for part in &batches.parts {
                let mut length = 0;
                let excess = ringmq_record::split(part).flatten().find(|batch| {
                    let fits = kept.bytes + length + batch.total_bytes() <= left;
                    length += if fits { batch.total_bytes() } else { 0 };
                    !fits
                });
                kept.parts.extend((length > 0).then(|| part.slice(..length)));
                kept.bytes += length;
                if let Some(excess) = excess {
                    kept.next = excess.base_offset();
                    break;
                }
            }
            *batches = kept;
        }
        left -= batches.bytes;
    }
}

impl Broker {
    /// Gives an outcome for each partition, and the permit for the memory that they hold. Waiting
    /// ends early when `abandoned` does.
    pub async fn fetch(
        &self,
        fetch: &Fetch,
        abandoned: impl Future<Output = ()>,
    ) -> (Vec<Outcome<Fetched>>, Permit) {
        self.fetch_near(fetch, None, abandoned).await
    }

    /// With a vicinity, followers in sync serve too, and a leader outside it refers to one inside.
    pub async fn fetch_near(
        &self,
        fetch: &Fetch,
        near: Option<Vicinity>,
        abandoned: impl Future<Output = ()>,
    ) -> (Vec<Outcome<Fetched>>, Permit) {
        let (mut deadline, mut abandoned) = (self.io().now() + fetch.max_wait, pin!(abandoned));
        loop {
            let (outcomes, permit) = self.read_once(fetch, near.as_ref()).await;
            let missing = fetch.min_bytes.saturating_sub(total_bytes(&outcomes));

            let is_final =
                |outcome: &Outcome<Fetched>| outcome.as_ref().map_or(true, Fetched::is_final);
            if missing == 0 || outcomes.iter().any(is_final) || self.io().now() >= deadline {
                return (outcomes, permit);
            }
            let targets = fetch.partitions.iter().flatten().map(|partition| partition.target);
            let ends = outcomes.into_iter().flatten().map(|fetched| fetched.status.end);
            let watched = self.by_owner(targets.zip(ends), |(target, _)| target.place);
            drop(permit);
            let share = missing.div_ceil(watched.len().max(1));
            let mut waits = Vec::new();
            for (shard, partitions) in watched {
                let wait = move |broker: &Broker| {
                    let watch = Watch::new(share);
                    for (Target { place, .. }, end) in partitions {
                        broker.store(place).watch(place.replica, end, &watch);
                    }
                    async move { watch.wait().await }
                };
                waits.push(Box::pin(self.begin_on(shard, wait).await));
            }
            let (io, until) = (self.io(), deadline);
            let waited = async {
                if waits.is_empty() {
                    io.sleep_until(until).await;
                } else {
                    io.before(until, select_all(waits)).await;
                }
            };
            let given_up = async {
                abandoned.as_mut().await;
                deadline = io.now();
            };
            future::or(waited, given_up).await;
        }
    }

    async fn read_once(
        &self,
        fetch: &Fetch,
        near: Option<&Vicinity>,
    ) -> (Vec<Outcome<Fetched>>, Permit) {
        let mut partitions = Cow::Borrowed(&fetch.partitions[..]);
        if near.is_some() {
            partitions
                .to_mut()
                .iter_mut()
                .flatten()
                .for_each(|it| it.target.accepts_follower = true);
        }
        loop {
            match self.read_within(&partitions, fetch.max_bytes, near).await {
                Ok(read) => return read,
                // The others gave way to a batch that cannot be read, and must not starve for it.
                Err((failed, error)) => partitions.to_mut()[failed] = Err(error),
            }
        }
    }

    async fn read_within(
        &self,
        asked: &[Outcome<PartitionFetch>],
        max_bytes: usize,
        near: Option<&Vicinity>,
    ) -> Result<(Vec<Outcome<Fetched>>, Permit), (usize, PartitionError)> {
        let responses = &self.memory().responses;
        let partitions = || asked.iter().flatten();
        let owners = self.count_owners(partitions().map(|partition| partition.target.place)).max(1);
        let max_bytes = max_bytes.min(self.memory().limits.max_fetch_bytes(self.settings()));
        let wanted =
            partitions().map(|partition| partition.max_bytes).fold(0, usize::saturating_add);
        // Owners read at the same time, and any of them may have all the records. Each reads as
        // much as there is memory for, and what exceeds the limit is cut afterwards.
        let affordable = (responses.available() / 2).max(MIN_RESPONSE_BYTES) / owners;
        let share = max_bytes.min(wanted).min(affordable);
        let mut permit = responses.acquire(wanted.min(share * owners)).await;
        let mut outcomes = self.read_on_owners(asked.to_vec(), share, false, near.cloned()).await;

        let has_records = |outcome: &Outcome<Fetched>| {
            outcome.as_ref().is_ok_and(|fetched| fetched.batches.bytes > 0 || fetched.has_more())
        };
        if let Some(first) = outcomes.iter().position(has_records)
            && outcomes[first].as_ref().is_ok_and(|fetched| fetched.batches.bytes == 0)
            && let Ok(partition) = asked[first]
        {
            // Its first batch did not fit, and the consumer would never get past it.
            cut_to(&mut outcomes, 0);
            drop(permit);
            let bytes = self.first_batch_bytes(partition).await.map_err(|error| (first, error))?;
            permit = responses.acquire(bytes.max(share)).await;
            let outcome =
                self.read_on_owners(vec![Ok(partition)], share, true, None).await.remove(0);
            outcomes[first] = Ok(outcome.map_err(|error| (first, error))?);
        } else {
            cut_to(&mut outcomes, max_bytes);
        }
        permit.resize(total_bytes(&outcomes));
        Ok((outcomes, permit))
    }

    pub(super) async fn first_batch_bytes(&self, partition: PartitionFetch) -> Outcome<usize> {
        let ask = async |broker: &Broker, PartitionFetch { target, from, .. }| {
            let bytes = broker.store(target.place).log().batch_bytes(target.place.replica, from);
            bytes.await.map_err(|error| broker.explain(target, error))
        };
        self.ask_each(vec![Ok(partition)], |partition| partition.target.place, ask).await.remove(0)
    }

    /// Each owner reads up to `share` bytes.
    async fn read_on_owners(
        &self,
        partitions: Vec<Outcome<PartitionFetch>>,
        share: usize,
        whole_first_batch: bool,
        near: Option<Vicinity>,
    ) -> Vec<Outcome<Fetched>> {
        let read_all = move |broker: &Broker, partitions: Vec<PartitionFetch>| {
            let broker = broker.clone();
            async move {
                let (mut outcomes, mut left) = (Vec::with_capacity(partitions.len()), share);
                for partition in partitions {
                    let outcome = match near.as_ref().and_then(|near| broker.refer(partition, near))
                    {
                        Some(referral) => Ok(referral),
                        None => broker.read_partition(partition, left, whole_first_batch).await,
                    };
                    left = left.saturating_sub(total_bytes(std::slice::from_ref(&outcome)));
                    outcomes.push(outcome);
                    if outcomes.len() % PARTITIONS_PER_CHECK == 0 {
                        broker.io().share_time().await;
                    }
                }
                outcomes
            }
        };
        self.scatter(partitions, |partition| partition.target.place, read_all).await.await
    }

    /// The answer that sends a reader to a better replica, if there is one.
    fn refer(&self, partition: PartitionFetch, near: &[NodeId]) -> Option<Fetched> {
        let PartitionFetch { target, from, .. } = partition;
        let status = self.status(target).ok()?;
        let node = match status.leader {
            Leader::This if (status.start..=status.end).contains(&from) => {
                self.follower_among(target.place, near)?
            }
            // Not an error, as older librdkafka stays with a follower that answers with one.
            Leader::Other(leader, _) => {
                self.leader_instead(target.place, leader, from > status.log_end)?
            }
            _ => return None,
        };
        Some(Fetched::nothing(status, partition, Some(node)))
    }

    /// A follower that both this leader and the metadata, which it goes by, have as in sync.
    fn follower_among(&self, place: Place, near: &[NodeId]) -> Option<NodeId> {
        if near.is_empty() || near.contains(&self.node_id()) {
            return None;
        }
        let metadata = self.metadata();
        let group = metadata.group(*self.0.hosted.borrow().get(&place.replica)?)?;
        let mut candidates = group.target().members.iter().filter(|it| {
            near.contains(&it.node) && group.in_sync.contains(&it.replica) && metadata.is_online(it)
        });
        let is_in_sync = |replica| {
            self.store(place).standing(place.replica).is_some_and(|it| it.in_sync.contains(replica))
        };
        Some(candidates.find(|it| is_in_sync(&it.replica))?.node)
    }

    /// The leader's node, if this follower is out of sync or `is_behind` its reader.
    fn leader_instead(&self, place: Place, leader: ReplicaId, is_behind: bool) -> Option<NodeId> {
        let metadata = self.metadata();
        let group = metadata.group(*self.0.hosted.borrow().get(&place.replica)?)?;
        let node = group.member(leader)?.node;
        (is_behind || !group.in_sync.contains(&place.replica)).then_some(node)
    }

    async fn read_partition(
        &self,
        partition: PartitionFetch,
        limit: usize,
        whole_first_batch: bool,
    ) -> Outcome<Fetched> {
        let PartitionFetch { target, from, max_bytes, .. } = partition;
        let mut status = self.status(target)?;
        let is_outside = |status: Status| from < status.start || from > status.log_end;
        if is_outside(status) && status.leader == Leader::This {
            // A wrong answer makes a consumer skip or repeat records, and another may lead by now.
            status = Box::pin(self.settled_status(target)).await?;
            if is_outside(status) {
                return Err(PartitionError::OutOfRange(from));
            }
        } else if from < status.start {
            // A start moves only by committed entries, so the leader's is no lower.
            return Err(PartitionError::OutOfRange(from));
        }
        let max_bytes = max_bytes.min(limit);
        let nothing = Fetched::nothing(status, partition, None);
        if from >= nothing.end || max_bytes == 0 && !whole_first_batch {
            return Ok(nothing);
        }
        let (store, replica) = (self.store(target.place), target.place.replica);
        let read = Read { replica, from, end: nothing.end, max_bytes, whole_first_batch };
        let reading = Box::pin(async {
            let batches = store.log().read(read).await?;
            let aborts = match target.isolation {
                Isolation::Uncommitted => Aborts::default(),
                Isolation::Committed => store.aborts(replica, from..batches.next).await?,
            };
            Ok(Fetched { batches, aborts, ..nothing })
        });
        reading.await.map_err(|error| self.explain(target, error))
    }
}
