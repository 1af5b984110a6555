//! Stores a message in one of its targets.

use std::rc::Rc;
use std::time::Duration;

use ringmq_record::BatchBuilder;

use super::Amqp;
use super::message::Draft;
use super::replies::addressed;
use super::routing::Target;
use crate::broker::queues::Cause;
use crate::broker::remote::{Cargo, Fault, FaultKind};

/// A batch of its own, so that no other message is refused with it.
struct Alone<'a>(&'a Draft<'a>);

impl Cargo for Alone<'_> {
    fn count(&self) -> u32 {
        self.0.count()
    }

    fn bytes(&self) -> usize {
        self.0.bytes()
    }

    fn write(&self, batch: &mut BatchBuilder) {
        self.0.write(batch);
    }

    fn travels_alone(&self) -> bool {
        true
    }
}

/// A queue that has been deleted meanwhile would have dropped the message anyway.
fn judge<T>(outcome: Result<T, Fault>) -> Result<(), Fault> {
    outcome
        .map(drop)
        .or_else(|fault| if fault.kind == FaultKind::UnknownTopic { Ok(()) } else { Err(fault) })
}

impl Amqp {
    /// `done` is called later, once the message is committed or has failed. But for replies and delayed
    /// messages, each target gets its messages in the order of the calls.
    pub(super) fn store(
        self: &Rc<Self>,
        draft: &Draft<'_>,
        target: &Target,
        done: impl FnOnce(Result<(), Fault>) + 'static,
    ) {
        match *target {
            Target::Partition(key) => self.relay.post(key, draft, |outcome| done(judge(outcome))),
            Target::Limited(key, ref queue) => {
                let letter = queue.clone().map(|queue| (self.clone(), queue, draft.to_record()));
                self.relay.post(key, &Alone(draft), |outcome| match (judge(outcome), letter) {
                    (Err(fault), Some((front, queue, record)))
                        if fault.kind == FaultKind::QueueFull =>
                    {
                        front.broker.clone().io().spawn(async move {
                            // The publisher is told that it was refused, whatever becomes of this.
                            _ = front.bury(queue, vec![(record, Cause::Overflow)]).await;
                            done(Err(fault));
                        });
                    }
                    (outcome, _) => done(outcome),
                });
            }
            Target::Delayed(key, delay) => {
                // The clock is rounded down.
                let due = draft.time.after(delay + Duration::from_millis(1));
                let (broker, record) = (self.broker.clone(), draft.to_record());
                self.broker
                    .io()
                    .spawn(async move { done(judge(broker.hold(key, record, due).await)) });
            }
            Target::Requester(place, ref host) => {
                let (broker, reply) =
                    (self.broker.clone(), addressed(host, &draft.to_record().pack()));
                self.broker.io().spawn(async move {
                    broker.tell_anywhere(place, reply).await;
                    done(Ok(()));
                });
            }
        }
    }
}
