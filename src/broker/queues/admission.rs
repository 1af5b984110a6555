//! Keeps out of a partition what its queue has no room for, if that queue refuses publishes.

use std::collections::VecDeque;

use ringmq_io::sync::{Promised, promise};
use ringmq_record::{CheckedBatch, Inflated, Offset};

use super::queue::Queue;
use super::{Outcome, Overflow, Rules, Subscription};
use crate::broker::Broker;
use crate::broker::remote::PartitionKey;
use crate::cluster::{Place, TopicId};

pub type Line = Vec<Box<dyn FnOnce(&Broker)>>;

/// What a queue has let into its log, and has not counted yet. Its limit on bytes bounds that.
#[derive(Default)]
pub struct Admitted {
    /// Those under which it has learnt how full it is.
    rules: Option<Rules>,
    /// Where each batch ends, and its bytes.
    batches: VecDeque<(Offset, u64)>,
    bytes: u64,
}

impl Admitted {
    fn add(&mut self, end: Offset, bytes: u64) {
        if bytes > 0 {
            self.batches.push_back((end, bytes));
            self.bytes += bytes;
        }
    }

    /// A batch that would end beyond the log was not appended after all.
    fn bytes_below(&mut self, log_end: Offset) -> u64 {
        while let Some((_, bytes)) = self.batches.pop_back_if(|(end, _)| *end > log_end) {
            self.bytes -= bytes;
        }
        self.bytes
    }

    pub fn note_counted(&mut self, until: Offset) {
        while let Some((_, bytes)) = self.batches.pop_front_if(|(end, _)| *end <= until) {
            self.bytes -= bytes;
        }
    }
}

/// A compressed batch counts as it is stored, until it has been read.
fn value_bytes(batch: &CheckedBatch) -> usize {
    let mut bytes = 0;
    let counted = Inflated::new(batch.bytes(), 0).and_then(|records| {
        records.visit(|record, _| bytes += record.value.map_or(0, <[u8]>::len))
    });
    counted.map_or(batch.bytes().len(), |()| bytes)
}

impl Queue {
    fn admits(&self, batch: &CheckedBatch) -> bool {
        let machine = self.machine.borrow();
        let (Overflow::Refuse, Ok(status)) = (machine.rules().overflow, self.status()) else {
            return true;
        };
        let mut admitted = self.admitted.borrow_mut();
        let end = status.log_end.after(batch.record_count());
        let bytes = machine.rules().max_bytes.map_or(0, |_| value_bytes(batch) as u64);
        let fits = machine.fits(end, admitted.bytes_below(status.log_end) + bytes);
        if fits {
            admitted.add(end, bytes);
        }
        fits
    }
}

/// All of these are for the shard that has the partition.
impl Broker {
    /// Whether the queue that a partition exists for, if any, takes a batch.
    #[inline]
    pub(in crate::broker) fn queue_admits(&self, place: Place, batch: &CheckedBatch) -> bool {
        let running = self.0.queues.running.borrow();
        let owner = running.get(&place.replica).and_then(|own| own.get(&Subscription::Owner));
        owner.is_none_or(|queue| queue.admits(batch))
    }

    /// Whether [`Self::queue_admits`] may be asked now. A queue that has just been declared, limited
    /// or taken over does not know yet how full it is.
    #[inline]
    pub(in crate::broker) fn is_queue_prepared(&self, topic: TopicId, place: Place) -> bool {
        if self.0.queues.lines.borrow().contains_key(&place.replica) {
            return false;
        }
        if !self.metadata().topology().owner_of(topic).is_some_and(|it| it.refuses_overflow()) {
            return true;
        }
        let queue = self.running(place, &Subscription::Owner);
        let rules = self.standing_rules(topic, &Subscription::Owner);
        queue.is_some_and(|queue| queue.admitted.borrow().rules == rules)
    }

    /// Runs `append` once the queue is prepared, and after those that waited before it.
    pub(in crate::broker) fn once_queue_is_prepared<T: 'static>(
        &self,
        topic: TopicId,
        place: Place,
        append: impl FnOnce(&Self) -> T + 'static,
    ) -> Promised<T> {
        let ((done, outcome), mut lines) = (promise(), self.0.queues.lines.borrow_mut());
        let line = lines.entry(place.replica).or_default();
        line.push(Box::new(move |broker| done.keep(append(broker))));
        if line.len() == 1 {
            self.io().spawn(self.clone().serve_line(topic, place));
        }
        outcome
    }

    async fn serve_line(self, topic: TopicId, place: Place) {
        // What fails here fails the appends too, or leaves the queue to judge by what it has read.
        self.prepare_queue(topic).await.ok();
        let line = self.0.queues.lines.borrow_mut().remove(&place.replica);
        line.into_iter().flatten().for_each(|append| append(&self));
    }

    async fn prepare_queue(&self, topic: TopicId) -> Outcome<()> {
        let key = PartitionKey { topic, index: 0 };
        let queue = self.open_queue(key, &Subscription::Owner, None).await?;
        self.review(&queue);
        let rules = queue.machine.borrow().rules();
        if rules.max_bytes.is_some() {
            queue.catch_up(|_, _| {}).await?;
            queue.stir();
        }
        queue.admitted.borrow_mut().rules = Some(rules);
        Ok(())
    }
}
