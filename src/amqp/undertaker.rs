//! Dead letters: a message that its queue gives up on is published again, with its history in `x-death`.

use std::fmt::Display;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use ringmq_io::sync::{Promised, promise};
use ringmq_record::Record;

use super::Amqp;
use super::history::History;
use super::message::{Brood, Draft, Message, Publication};
use super::routing::{Target, route};
use super::wire::Properties;
use crate::broker::exchanges::{Queue, Router, Topology};
use crate::broker::queues::{Cause, DeadLetters};
use crate::broker::remote::{Cargo, Fault, FaultKind};

/// What one call has under way, however many queues the letters go to.
const MAX_UNSTORED_BYTES: usize = 1 << 20;
/// Queues that pass their dead letters on to each other would multiply them at each step.
const MAX_BROOD: Brood = Brood(10);

type Burial = Pin<Box<dyn Future<Output = Result<(), Fault>>>>;

impl Amqp {
    pub(super) fn serve_as_undertaker(self: &Rc<Self>) {
        let front = Rc::downgrade(self);
        self.broker.bury_with(Box::new(move |DeadLetters { partition, subscription, letters }| {
            let Some(front) = front.upgrade() else { return Box::pin(std::future::pending()) };
            let queue = front
                .broker
                .metadata()
                .topology()
                .queue_of(partition.topic, &subscription)
                .cloned();
            match queue {
                Some(queue) => front.bury(queue, letters),
                None => Box::pin(std::future::ready(Ok(()))),
            }
        }));
    }

    /// An error is worth another try, which may repeat some of the letters.
    pub(super) fn bury(self: Rc<Self>, queue: Arc<Queue>, letters: Vec<(Record, Cause)>) -> Burial {
        Box::pin(async move {
            let (mut router, mut unstored, mut bytes) = (Router::default(), Vec::new(), 0);
            for (record, cause) in letters {
                let Some((letter, targets)) = self.address(&queue, &record, cause, &mut router)
                else {
                    continue;
                };
                let draft = Draft::of(&letter);
                for target in &targets {
                    let (done, outcome) = promise();
                    self.store(&draft, target, move |outcome| done.keep(outcome));
                    unstored.push(outcome);
                    bytes += draft.bytes();
                    if bytes >= MAX_UNSTORED_BYTES {
                        self.until_stored(&queue, std::mem::take(&mut unstored)).await?;
                        bytes = 0;
                    }
                }
                self.broker.io().share_time().await;
            }
            self.until_stored(&queue, unstored).await
        })
    }

    /// The letter that a message becomes, and where it goes.
    fn address(
        &self,
        queue: &Queue,
        record: &Record,
        cause: Cause,
        router: &mut Router,
    ) -> Option<(Record, Vec<Target>)> {
        let (broker, metadata) = (&self.broker, self.broker.metadata());
        let (host, name) =
            (metadata.topology().host(&queue.host)?, queue.terms.dead_letter_exchange.as_deref()?);
        let (exchange, new_key) = (host.exchange(name)?, queue.terms.dead_letter_key.as_deref());
        let message = Message::of(broker, record, &queue.name);
        let history =
            History::after(&message, &queue.name, cause, broker.io().unix_millis() / 1000);
        // Routing cannot prevent this where the letter is written to a topic that its queue reads.
        if history.has_circled {
            return None;
        }
        let added = history.headers(&message, &queue.name, cause);
        let is_kept = |name: &[u8]| new_key.is_none() || name != b"CC";
        message.with_properties(added.table(), is_kept, |properties| {
            let properties = Properties { expiration: None, ..*properties };
            let key = new_key.map_or(message.key, str::as_bytes);
            let letter = Publication { exchange: name, key, properties, body: message.body() };
            let (mut targets, is_taken) =
                (Vec::new(), |next: &Queue| !history.would_circle_in(&next.name));
            if route(broker, (host, exchange), &letter, is_taken, (router, &mut targets)).is_err() {
                // A record from another protocol may have a CC that is no list of keys.
                let plain = Publication { properties: Properties::default(), ..letter };
                route(broker, (host, exchange), &plain, is_taken, (router, &mut targets)).ok()?;
            }
            let earlier = if cause == Cause::Rejected { Brood::default() } else { message.brood };
            let brood = multiply(metadata.topology(), earlier, &targets).unwrap_or_else(|| {
                targets.retain(|target| count_heirs(metadata.topology(), target) == 0);
                self.complain_of_loss(
                    queue,
                    "it has multiplied among queues with dead-letter exchanges",
                );
                earlier
            });
            // Between full queues it would multiply in memory, without being stored at all.
            if cause == Cause::Overflow && targets.len() > 1 {
                for target in &mut targets {
                    if let Target::Limited(_, burier) = target {
                        *burier = None;
                    }
                }
            }
            Some((Draft::new(broker, &letter, Some(brood), &mut Vec::new()).to_record(), targets))
        })
    }

    fn complain_of_loss(&self, queue: &Queue, cause: impl Display) {
        let complaint = format!("dropped a dead letter of {}: {cause}", queue.subject());
        if self.complaints.borrow_mut().admit(&complaint, self.broker.io().now()) {
            tracing::warn!("{complaint}");
        }
    }

    /// A letter that its target will never take is dropped, as one without a target is.
    async fn until_stored(
        &self,
        queue: &Queue,
        outcomes: Vec<Promised<Result<(), Fault>>>,
    ) -> Result<(), Fault> {
        let mut verdict = Ok(());
        for outcome in outcomes {
            let Some(Err(fault)) = outcome.await else { continue };
            match fault.kind {
                FaultKind::QueueFull => {}
                FaultKind::TooLarge | FaultKind::InvalidRecord => {
                    self.complain_of_loss(queue, fault)
                }
                _ => verdict = Err(fault),
            }
        }
        verdict
    }
}

/// How many of the queues that read a target could pass a letter on.
fn count_heirs(topology: &Topology, target: &Target) -> usize {
    let (Target::Partition(key) | Target::Limited(key, _) | Target::Delayed(key, _)) = target
    else {
        return 0;
    };
    topology.queues_over(key.topic).filter(|it| it.terms.dead_letter_exchange.is_some()).count()
}

/// `None` if that makes too many. A letter that is the only one may go to any number of queues.
fn multiply(topology: &Topology, earlier: Brood, targets: &[Target]) -> Option<Brood> {
    let heirs: usize = targets.iter().map(|target| count_heirs(topology, target)).sum();
    let brood = Brood(earlier.0 + heirs.next_power_of_two().ilog2() as u8);
    (brood <= MAX_BROOD.max(earlier) || earlier == Brood::default()).then_some(brood)
}
