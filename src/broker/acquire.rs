//! Leasing records together with the batches that hold them, for clients that take whole batches.

use std::ops::Range;

use ringmq_io::sync::Permit;
use ringmq_log::{Batches, Read};
use ringmq_record::Offset;

use super::fetch::MIN_RESPONSE_BYTES;
use super::queues::{Leased, QueueError, Resolution, Take};
use super::remote::PartitionKey;
use super::{Broker, PartitionError, PartitionFetch, Target, locate};

/// What one partition gave. The batches may hold other records too.
#[derive(Default)]
pub struct Acquired {
    pub leases: Vec<Leased>,
    pub batches: Batches,
}

impl Acquired {
    pub fn messages(&self) -> u64 {
        self.leases.iter().map(|it| (it.offsets.end.0 - it.offsets.start.0) as u64).sum()
    }
}

fn queue_error(error: PartitionError) -> QueueError {
    match error {
        PartitionError::Unknown => QueueError::Gone,
        PartitionError::NotLeader => QueueError::NotLeader,
        PartitionError::Unreadable(unreadable) => QueueError::Unreadable(unreadable.0),
        _ => QueueError::Unavailable,
    }
}

/// Takes the offsets from `end` on out of the leases.
fn cut_off(leases: &mut Vec<Leased>, end: Offset) -> Vec<(Range<Offset>, Resolution)> {
    let mut unseen = Vec::new();
    leases.retain_mut(|Leased { offsets, .. }| {
        if offsets.end > end {
            unseen.push((offsets.start.max(end)..offsets.end, Resolution::Unseen));
            offsets.end = end;
        }
        offsets.start < end
    });
    unseen
}

impl Broker {
    /// Takes from partitions that this node leads, in turn, until `take` is met; its bytes are those
    /// of batches, and the first is given even if it is larger. Gives an outcome for each partition
    /// that has records or an error, and the permit for their memory. It does not wait for records.
    pub async fn acquire(
        &self,
        keys: &[PartitionKey],
        mut take: Take,
    ) -> (Vec<(PartitionKey, Result<Acquired, QueueError>)>, Option<Permit>) {
        let (memory, mut outcomes, mut permit) = (self.memory(), Vec::new(), None);
        let affordable = (memory.responses.available() / 2).max(MIN_RESPONSE_BYTES);
        let most = affordable.min(memory.limits.max_fetch_bytes(self.settings()));
        take.max_bytes = take.max_bytes.min(most.try_into().unwrap_or(u32::MAX)).max(1);
        let mut used = 0;
        for &key in keys {
            let outcome = self.acquire_one(key, &take, &mut permit).await;
            if let Ok(acquired) = &outcome {
                if acquired.leases.is_empty() {
                    continue;
                }
                used += acquired.batches.bytes;
                take.max_messages -= acquired.messages() as u32;
                take.max_bytes = take.max_bytes.saturating_sub(acquired.batches.bytes as u32);
            }
            outcomes.push((key, outcome));
            if take.max_messages == 0 || take.max_bytes == 0 {
                break;
            }
        }
        permit.iter_mut().for_each(|permit| permit.resize(used));
        (outcomes, permit)
    }

    /// The first partition with records waits for the memory of all.
    async fn acquire_one(
        &self,
        key: PartitionKey,
        take: &Take,
        permit: &mut Option<Permit>,
    ) -> Result<Acquired, QueueError> {
        let mut leases = self.lease(key, take.clone()).await?;
        let Some(from) = leases.first().map(|it| it.offsets.start) else {
            return Ok(Acquired::default());
        };
        let read = async {
            let metadata = self.metadata();
            let topic = metadata.topic_by_id(key.topic).ok_or(PartitionError::Unknown)?;
            let target = Target::of(locate(topic, key.index)?);
            let mut max_bytes = take.max_bytes as usize;
            if permit.is_none() {
                let first = self.first_batch_bytes(PartitionFetch { target, from, max_bytes });
                max_bytes = max_bytes.max(first.await?);
                *permit = Some(self.memory().responses.acquire(max_bytes).await);
            }
            let runs = leases.iter().map(|it| it.offsets.clone()).collect();
            let read = move |broker: &Broker| broker.clone().read_runs(target, runs, max_bytes);
            self.begin_on(self.owner(target.place), read).await.await
        };
        let read = read.await;
        let unseen = cut_off(&mut leases, read.as_ref().map_or(from, |batches| batches.next));
        if !unseen.is_empty() {
            // If this fails, the leases end by themselves.
            _ = self.resolve(key, take.subscription.clone(), Some(take.holder), unseen).await;
        }
        Ok(Acquired { leases, batches: read.map_err(queue_error)? })
    }

    /// The batches that hold some ascending ranges of offsets, as far as they fit.
    async fn read_runs(
        self,
        target: Target,
        runs: Vec<Range<Offset>>,
        max_bytes: usize,
    ) -> Result<Batches, PartitionError> {
        let (log, replica) = (self.store(target.place).log(), target.place.replica);
        let mut all = Batches::default();
        for Range { start, end } in runs {
            while all.next < end {
                let (from, max_bytes) = (start.max(all.next), max_bytes - all.bytes);
                let read =
                    log.read(Read { replica, from, end, max_bytes, whole_first_batch: false });
                match read.await {
                    Ok(batches) if batches.next > from => {
                        all.parts.extend(batches.parts);
                        (all.bytes, all.next) = (all.bytes + batches.bytes, batches.next);
                    }
                    Err(error) if all.parts.is_empty() => return Err(self.explain(target, error)),
                    _ => return Ok(all),
                }
            }
        }
        Ok(all)
    }
}
