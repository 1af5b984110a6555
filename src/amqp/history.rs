//! Where and why a message has died: its `x-death`, and whether it goes in circles.

use super::message::Message;
use super::routing::more_keys;
use super::wire::{ArrayBuilder, Table, TableBuilder, Value};
use crate::broker::queues::Cause;

/// The oldest entries of a longer `x-death` are dropped.
const MAX_HISTORY_BYTES: usize = 32 << 10;
/// Of the keys in CC, in an entry.
const MAX_LISTED_KEYS: usize = 16;
const REJECTED: &str = "rejected";

fn reason_of(cause: Cause) -> &'static str {
    match cause {
        Cause::Rejected => REJECTED,
        Cause::Expired => "expired",
        Cause::Overflow => "maxlen",
        Cause::TooManyDeliveries => "delivery_limit",
    }
}

/// A message's `x-death`, newest first, with one entry for each queue and reason.
pub struct History {
    entries: ArrayBuilder,
    is_cut: bool,
    /// It has died in this queue before, and come back without a client.
    pub has_circled: bool,
}

impl History {
    /// As in RabbitMQ 4, what a publisher has put there is not continued.
    pub fn after(message: &Message<'_>, queue: &str, cause: Cause, seconds: i64) -> Self {
        let reason = reason_of(cause);
        let headers = message.properties.headers.unwrap_or_default();
        let earlier = headers.get("x-death").filter(|_| message.has_died);
        let has_circled = cause != Cause::Rejected && find_circle(earlier, queue) == Some(true);
        let is_same = |entry: &Table<'_>| {
            (entry.text("queue"), entry.text("reason"))
                == (Some(queue.as_bytes()), Some(reason.as_bytes()))
        };
        let (same, others): (Vec<_>, Vec<_>) = entries_of(earlier).partition(is_same);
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
            (Self { entries: ArrayBuilder::default(), is_cut: false, has_circled }, 0);
        for entry in [newest.table()].into_iter().chain(others) {
            bytes += entry.bytes().len();
            history.is_cut = bytes > MAX_HISTORY_BYTES;
            if !history.is_cut {
                history.entries.push(entry.into());
            }
        }
        history
    }

    /// Whether the message has died in the queue before, and no client has rejected it since.
    pub fn would_circle_in(&self, queue: &str) -> bool {
        find_circle(Some(self.entries.value()), queue).unwrap_or(self.is_cut)
    }

    /// The headers that tell of this death. Those of the first one are set only once.
    pub fn headers(&self, message: &Message<'_>, queue: &str, cause: Cause) -> TableBuilder {
        let mut headers = TableBuilder::default();
        headers.put("x-death", self.entries.value());
        let facts =
            [("queue", queue), ("reason", reason_of(cause)), ("exchange", message.exchange)];
        for which in ["first", "last"].into_iter().skip(message.has_died.into()) {
            for (what, text) in facts {
                headers.text(&format!("x-{which}-death-{what}"), text);
            }
        }
        headers
    }
}

fn entries_of(history: Option<Value<'_>>) -> impl Iterator<Item = Table<'_>> {
    history.and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_table)
}

/// Whether the queue comes before any rejection. `None` if there is neither.
fn find_circle(history: Option<Value<'_>>, queue: &str) -> Option<bool> {
    entries_of(history).find_map(|entry| match entry.text("reason") == Some(REJECTED.as_bytes()) {
        true => Some(false),
        false => (entry.text("queue") == Some(queue.as_bytes())).then_some(true),
    })
}
