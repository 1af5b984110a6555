//! Gathers the offsets that clients commit one partition at a time. A shard sends each group's
//! coordinator one batch after another, so they arrive in order and share syncs.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use ringmq_io::sync::{Permit, Promise, Signal, promise};
use ringmq_record::Offset;

use super::Notice;
use crate::broker::Broker;
use crate::broker::commits::Source;
use crate::broker::groups::{Advance, GroupError};
use crate::broker::remote::{Fault, FaultKind, PartitionKey};

/// How long a commit that nobody waits for may wait for a newer one.
const LINGER: Duration = Duration::from_millis(200);
/// A group's entry here, and its task.
const GROUP_BYTES: usize = 4096;
const OFFSET_BYTES: usize = 128;

type Outcome = Result<(), Fault>;

#[derive(Default)]
struct Batch {
    offsets: BTreeMap<Source, (PartitionKey, Offset)>,
    /// Each is a request that has been admitted.
    waiters: Vec<Promise<Outcome>>,
}

struct Queue {
    batch: RefCell<Batch>,
    awaited: Signal,
    memory: RefCell<Permit>,
}

impl Queue {
    fn wait(&self) -> impl Future<Output = Outcome> + use<> {
        let (waiter, outcome) = promise();
        self.batch.borrow_mut().waiters.push(waiter);
        self.awaited.notify();
        async { outcome.await.unwrap_or(Err(GroupError::Unwritable.into())) }
    }
}

#[derive(Default)]
pub(super) struct Commits(RefCell<BTreeMap<String, Rc<Queue>>>);

impl Broker {
    fn enqueue_commit(&self, group: &str, key: PartitionKey, offset: Offset) -> Option<Rc<Queue>> {
        let queues = &mut *self.0.presence.commits.0.borrow_mut();
        let known = queues.get(group).cloned();
        let bytes = if known.is_some() { OFFSET_BYTES } else { GROUP_BYTES };
        let memory = self.memory().waiting_fetches.try_acquire(bytes)?;
        let queue = known.unwrap_or_else(|| {
            let (batch, awaited) = Default::default();
            let queue = Rc::new(Queue { batch, awaited, memory: memory.into() });
            queues.insert(group.to_owned(), queue.clone());
            self.io().spawn(self.clone().send_commits(group.to_owned(), queue.clone()));
            queue
        });
        let mut batch = queue.batch.borrow_mut();
        batch.offsets.insert(key.into(), (key, offset));
        queue.memory.borrow_mut().resize(GROUP_BYTES + batch.offsets.len() * OFFSET_BYTES);
        drop(batch);
        Some(queue)
    }

    /// For a commit that its client will repeat, and does not wait for.
    pub fn commit_soon(&self, group: &str, key: PartitionKey, offset: Offset) {
        self.enqueue_commit(group, key, offset);
    }

    /// The commit takes its place at once. The future waits until it is durable.
    pub fn commit_now(
        &self,
        group: &str,
        key: PartitionKey,
        offset: Offset,
    ) -> impl Future<Output = Outcome> + use<> {
        let waiting = self.enqueue_commit(group, key, offset).map(|queue| queue.wait());
        let unqueued = waiting.is_none().then(|| (self.clone(), group.to_owned()));
        async move {
            if let Some((broker, group)) = unqueued {
                broker.flush_commits(&group).await;
                let offsets = [(key, offset)];
                Box::pin(broker.advance_anywhere(&group, Advance::Member, &offsets)).await?;
            }
            match waiting {
                Some(waiting) => waiting.await,
                None => Ok(()),
            }
        }
    }

    /// Waits until the group's commits that this shard has taken are durable, or have failed.
    pub async fn flush_commits(&self, group: &str) {
        let waiting = self.0.presence.commits.0.borrow().get(group).map(|queue| queue.wait());
        if let Some(waiting) = waiting {
            drop(waiting.await);
        }
    }

    async fn send_commits(self, group: String, queue: Rc<Queue>) {
        let is_awaited = || !queue.batch.borrow().waiters.is_empty();
        while is_awaited() || !queue.batch.borrow().offsets.is_empty() {
            self.io().before(self.io().now() + LINGER, queue.awaited.until(is_awaited)).await;
            let Batch { offsets, waiters } = queue.batch.take();
            let offsets: Vec<_> = offsets.into_values().collect();
            let outcome = match offsets.is_empty() {
                true => Ok(()),
                false => Box::pin(self.send_batch(&group, &offsets)).await,
            };
            waiters.into_iter().for_each(|waiter| waiter.keep(outcome.clone()));
        }
        self.0.presence.commits.0.borrow_mut().remove(&group);
    }

    async fn send_batch(&self, group: &str, offsets: &[(PartitionKey, Offset)]) -> Outcome {
        let keys =
            self.advance_anywhere(group, Advance::Member, offsets).await.inspect_err(|it| {
                let cause = match it.kind {
                    FaultKind::GroupActive => "Kafka consumers are using the group",
                    _ => &it.message,
                };
                self.warn_of_group(group, &format!("its offsets cannot be stored: {cause}"));
            })?;
        if !keys.is_empty() {
            let reminder = Notice::Reset { group: group.to_owned(), keys, is_reminder: true };
            self.notify_everywhere(reminder).await;
        }
        Ok(())
    }
}
