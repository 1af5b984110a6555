//! Dead letters: a message that its queue gives up on is published again, with its history in `x-death`.

use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use ringmq_io::sync::{Promised, promise};
use ringmq_record::Record;

use super::Amqp;
use super::declare::describe;
use super::message::{Draft, Message, Publication};
use super::routing::{Target, more_keys, route};
use super::wire::{ArrayBuilder, Properties, Table, TableBuilder, Value};
use crate::broker::exchanges::{Queue, Router};
use crate::broker::queues::{Cause, DeadLetters};
use crate::broker::remote::{Cargo, Fault, FaultKind};

/// What one call has under way, however many queues the letters go to.
const MAX_UNSTORED_BYTES: usize = 1 << 20;
/// The oldest entries of a longer `x-death` are dropped.
const MAX_HISTORY_BYTES: usize = 32 << 10;
/// Of the keys in CC, in an entry.
const MAX_LISTED_KEYS: usize = 16;
const REJECTED: &str = "rejected";

type Burial = Pin<Box<dyn Future<Output = Result<(), Fault>>>>;

fn reason_of(cause: Cause) -> &'static str {
    match cause {
        Cause::Rejected => REJECTED,
        Cause::Expired => "expired",
        Cause::Overflow => "maxlen",
        Cause::TooManyDeliveries => "delivery_limit",
    }
}

/// A message's `x-death`, newest first, with one entry for each queue and reason.
struct History {
    entries: ArrayBuilder,
    is_cut: bool,
}

impl History {
    /// As in RabbitMQ 4, what a publisher has put there is not continued.
    fn after(message: &Message<'_>, queue: &str, reason: &str, seconds: i64) -> Self {
        let headers = message.properties.headers.unwrap_or_default();
        let earlier = headers.get("x-death").filter(|_| message.has_died).and_then(Value::as_array);
        let is_same = |entry: &Table<'_>| {
            (entry.text("queue"), entry.text("reason"))
                == (Some(queue.as_bytes()), Some(reason.as_bytes()))
        };
        let (same, others): (Vec<_>, Vec<_>) =
            earlier.into_iter().flatten().filter_map(Value::as_table).partition(is_same);
        let mut newest = TableBuilder::default();
        if let Some(old) = same.first() {
            let count = old.get("count").and_then(Value::as_int).unwrap_or(0);
            newest.int("count", count.saturating_add(1));
            old.entries()
                .filter(|(name, _)| *name != b"count")
                .for_each(|(name, it)| _ = newest.put(name, it));
        } else {
            let (mut keys, copies) =
                (ArrayBuilder::default(), more_keys(headers, &["CC"]).unwrap_or_default());
            for key in [message.key].into_iter().chain(copies.into_iter().take(MAX_LISTED_KEYS)) {
                keys.push(Value::text(key));
            }
            newest
                .int("count", 1)
                .text("reason", reason)
                .text("queue", queue)
                .time("time", seconds);
            newest.text("exchange", message.exchange).put("routing-keys", keys.value());
            if let Some(expiration) = message.properties.expiration {
                newest.text("original-expiration", expiration);
            }
        }
        let (mut history, mut bytes) =
            (Self { entries: ArrayBuilder::default(), is_cut: false }, 0);
        for entry in [newest.table()].into_iter().chain(others) {
            bytes += entry.bytes().len();
            history.is_cut = bytes > MAX_HISTORY_BYTES;
            if !history.is_cut {
                history.entries.push(entry.into());
            }
        }
        history
    }

    /// Whether the message has been in the queue before, and no client has rejected it since.
    fn would_circle_in(&self, queue: &str) -> bool {
        for entry in
            self.entries.value().as_array().into_iter().flatten().filter_map(Value::as_table)
        {
            if entry.text("reason") == Some(REJECTED.as_bytes()) {
                return false;
            }
            if entry.text("queue") == Some(queue.as_bytes()) {
                return true;
            }
        }
        self.is_cut
    }
}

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
                        until_stored(&queue, std::mem::take(&mut unstored)).await?;
                        bytes = 0;
                    }
                }
                self.broker.io().share_time().await;
            }
            until_stored(&queue, unstored).await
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
        let (message, reason) = (Message::of(broker, record, &queue.name), reason_of(cause));
        let history =
            History::after(&message, &queue.name, reason, broker.io().unix_millis() / 1000);
        let mut added = TableBuilder::default();
        added.put("x-death", history.entries.value());
        for which in ["first", "last"].into_iter().skip(message.has_died.into()) {
            for (what, text) in
                [("queue", &*queue.name), ("reason", reason), ("exchange", message.exchange)]
            {
                added.text(&format!("x-{which}-death-{what}"), text);
            }
        }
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
            // Full queues that pass it on to each other would multiply it at each step, in memory.
            if matches!(cause, Cause::Overflow) && targets.len() > 1 {
                for target in &mut targets {
                    if let Target::Limited(_, burier) = target {
                        *burier = None;
                    }
                }
            }
            Some((Draft::new(broker, &letter, true, &mut Vec::new()).to_record(), targets))
        })
    }
}

/// A letter that its target will never take is dropped, as one without a target is.
async fn until_stored(
    queue: &Queue,
    outcomes: Vec<Promised<Result<(), Fault>>>,
) -> Result<(), Fault> {
    let mut verdict = Ok(());
    for outcome in outcomes {
        let Some(Err(fault)) = outcome.await else { continue };
        match fault.kind {
            FaultKind::QueueFull => {}
            FaultKind::TooLarge | FaultKind::InvalidRecord => {
                tracing::warn!(
                    "dropped a dead letter of {:?}: {fault}",
                    describe(queue).to_string()
                );
            }
            _ => verdict = Err(fault),
        }
    }
    verdict
}
