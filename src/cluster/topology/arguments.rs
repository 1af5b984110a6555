//! The arguments of queues: which there are, for which types, and which a redeclaration must repeat.

use super::format::{Arguments, NewQueue, Value};
use super::queue::QueueKind::{self, Classic, Quorum, Stream};
use super::refusal::{Refusal, Subject};
use super::value::Form;

pub(super) const TYPE: &str = "x-queue-type";
pub(super) const TOPIC: &str = "x-topic";
pub(super) const ORIGIN: &str = "x-topic-origin";
pub(super) const PARTITION: &str = "x-topic-partition";
pub(super) const REPLICAS: [&str; 2] = ["x-quorum-initial-group-size", "x-initial-cluster-size"];

const ALL: &[QueueKind] = &[Classic, Quorum, Stream];
const QUEUES: &[QueueKind] = &[Classic, Quorum];

struct Known {
    key: &'static str,
    form: Form,
    kinds: &'static [QueueKind],
    is_compared: bool,
    has_effect: bool,
}

const fn works(key: &'static str, form: Form, kinds: &'static [QueueKind]) -> Known {
    Known { key, form, kinds, is_compared: true, has_effect: true }
}

const fn inert(key: &'static str, form: Form, kinds: &'static [QueueKind]) -> Known {
    Known { key, form, kinds, is_compared: true, has_effect: false }
}

const KNOWN: &[Known] = &[
    // It is compared as a kind, which has a default.
    Known { is_compared: false, ..works(TYPE, Form::OneOf(&["classic", "quorum", "stream"]), ALL) },
    works("x-expires", Form::IDLE_TIME, QUEUES),
    works("x-message-ttl", Form::LIFETIME, QUEUES),
    works("x-dead-letter-exchange", Form::Name, QUEUES),
    works("x-dead-letter-routing-key", Form::Name, QUEUES),
    works("x-max-length", Form::COUNT, QUEUES),
    works("x-max-length-bytes", Form::COUNT, ALL),
    works("x-max-priority", Form::Int(0..=255), &[Classic]),
    works("x-overflow", Form::OVERFLOW, QUEUES),
    works("x-single-active-consumer", Form::Flag, QUEUES),
    // RabbitMQ lets a redeclaration differ in this.
    Known { is_compared: false, ..works("x-delivery-limit", Form::LIMIT, QUEUES) },
    works("x-max-age", Form::Age, &[Stream]),
    works(REPLICAS[0], Form::POSITIVE, &[Quorum]),
    works(REPLICAS[1], Form::POSITIVE, &[Stream]),
    works(TOPIC, Form::Name, ALL),
    works(ORIGIN, Form::OneOf(&["start", "end"]), QUEUES),
    works(PARTITION, Form::Int(0..=i32::MAX as i64), &[Stream]),
    inert("x-dead-letter-strategy", Form::OneOf(&["at-most-once", "at-least-once"]), &[Quorum]),
    inert("x-max-in-memory-length", Form::COUNT, &[Quorum]),
    inert("x-max-in-memory-bytes", Form::COUNT, &[Quorum]),
    inert("x-queue-mode", Form::OneOf(&["default", "lazy"]), &[Classic]),
    inert("x-queue-version", Form::Int(1..=2), &[Classic]),
    inert("x-queue-leader-locator", Form::Name, ALL),
    inert("x-stream-max-segment-size-bytes", Form::COUNT, &[Stream]),
    inert("x-stream-filter-size-bytes", Form::COUNT, &[Stream]),
];

fn known(key: &str) -> Option<&'static Known> {
    KNOWN.iter().find(|known| known.key == key)
}

/// Those that are kept, and do nothing.
pub(super) fn without_effect(arguments: &Arguments) -> impl Iterator<Item = &str> {
    arguments.keys().map(String::as_str).filter(|key| known(key).is_none_or(|it| !it.has_effect))
}

pub(super) fn check_forms(subject: Subject<'_>, arguments: &Arguments) -> Result<(), Refusal> {
    for (key, value) in arguments {
        let form = known(key).map_or(&Form::Any, |known| &known.form);
        form.check(value).map_err(|fault| subject.invalid(key, fault))?;
    }
    Ok(())
}

pub(super) fn compare(
    subject: Subject<'_>,
    received: &Arguments,
    current: &Arguments,
) -> Result<(), Refusal> {
    let [new, old] = [received, current].map(|it| Some(QueueKind::of(it).name()));
    subject.compare(TYPE, new, old)?;
    let mut keys = KNOWN.iter().filter(|known| known.is_compared).map(|known| known.key);
    keys.try_for_each(|key| subject.compare(key, received.get(key), current.get(key)))
}

/// Refuses what does not go together.
pub(super) fn check_new(subject: Subject<'_>, queue: &NewQueue) -> Result<(), Refusal> {
    let (arguments, kind) = (&queue.arguments, QueueKind::of(&queue.arguments));
    let properties = [
        (queue.is_auto_delete, "auto-delete"),
        (queue.is_exclusive, "exclusive-owner"),
        (!queue.is_durable, "non-durable"),
    ];
    if let Some((_, property)) = properties.iter().find(|it| it.0 && kind != Classic) {
        return Err(Refusal::precondition(format!("invalid property '{property}' for {subject}")));
    }
    let (has, is_shared) = (|key| arguments.contains_key(key), arguments.contains_key(TOPIC));
    for (key, value) in arguments {
        let fault = match key.as_str() {
            key if known(key).is_some_and(|known| !known.kinds.contains(&kind)) => {
                &format!("a queue of type {} does not take it", kind.name())
            }
            "x-dead-letter-routing-key" if !has("x-dead-letter-exchange") => {
                "it needs x-dead-letter-exchange"
            }
            ORIGIN | PARTITION if !is_shared => "it needs x-topic",
            _ if !is_shared => continue,
            "x-max-priority" if *value != Value::Int(0) => "a queue over a topic has no priorities",
            "x-overflow" if value.as_str() != Some("drop-head") => {
                "a queue over a topic cannot refuse what is written to that topic"
            }
            "x-max-age" | "x-max-length-bytes" if kind == Stream => {
                "a stream over a topic has that topic's retention"
            }
            key if REPLICAS.contains(&key) => "a queue over a topic has that topic's replicas",
            _ => continue,
        };
        return Err(subject.invalid(key, fault));
    }
    Ok(())
}
