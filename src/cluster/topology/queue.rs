//! A queue, with its arguments and its policy resolved.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use super::DEFAULT_HOST;
use super::arguments::{self, ORIGIN, PARTITION, REPLICAS, TOPIC, TYPE};
use super::format::{Arguments, NewQueue, Owner, QueueId, QueueRecord, Value};
use super::policy::Policy;
use super::refusal::{Refusal, RefusalKind, Subject};
use crate::cluster::TopicId;

/// A body of 16 MiB, and its properties.
const MAX_BATCH_BYTES: usize = 17 << 20;
const QUORUM_DELIVERY_LIMIT: u64 = 20;
/// Leaves room for a queue's id within Kafka's 249.
const MAX_TOPIC_NAME_BYTES: usize = 228;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueKind {
    Classic,
    Quorum,
    Stream,
}

impl QueueKind {
    pub(super) fn of(arguments: &Arguments) -> Self {
        match arguments.get(TYPE).and_then(Value::as_str) {
            Some("quorum") => Self::Quorum,
            Some("stream") => Self::Stream,
            _ => Self::Classic,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
            Self::Stream => "stream",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WhenFull {
    #[default]
    DropHead,
    Reject,
    RejectToDeadLetters,
}

/// What holds for a queue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    pub lifetime: Option<Duration>,
    pub unused_for: Option<Duration>,
    pub max_messages: Option<u64>,
    pub max_bytes: Option<u64>,
    pub when_full: WhenFull,
    pub dead_letter_exchange: Option<String>,
    pub dead_letter_key: Option<String>,
    pub max_priority: u8,
    /// Of deliveries after the first.
    pub delivery_limit: Option<u16>,
    pub has_single_consumer: bool,
    pub max_age: Option<Duration>,
    pub begins_at_end: bool,
}

impl Terms {
    fn resolve(arguments: &Arguments, policy: Option<&Policy>) -> Self {
        let kind = QueueKind::of(arguments);
        let both = |key: &str| {
            let by_policy = policy.and_then(|policy| policy.declared.definition.get(key));
            [arguments.get(&format!("x-{key}")), by_policy].into_iter().flatten()
        };
        let own_first = |key: &str| both(key).next();
        let policy_first = |key: &str| both(key).next_back();
        let count = |value: &Value| u64::try_from(value.as_int()?).ok();
        let least = |key: &str| both(key).filter_map(count).min();
        let text = |key: &str| own_first(key).and_then(Value::as_str).map(str::to_owned);

        let overflow = match kind {
            QueueKind::Classic => own_first("overflow"),
            _ => policy_first("overflow"),
        };
        let has_limit = both("delivery-limit").next().is_some();
        let default_limit =
            (kind == QueueKind::Quorum && !has_limit).then_some(QUORUM_DELIVERY_LIMIT);
        let delivery_limit = least("delivery-limit").or(default_limit);
        let mut terms = Self {
            lifetime: least("message-ttl").map(Duration::from_millis),
            unused_for: least("expires").map(Duration::from_millis),
            max_messages: least("max-length"),
            max_bytes: match kind {
                QueueKind::Stream => policy_first("max-length-bytes").and_then(count),
                _ => least("max-length-bytes"),
            },
            when_full: match overflow.and_then(Value::as_str) {
                Some("reject-publish") => WhenFull::Reject,
                Some("reject-publish-dlx") => WhenFull::RejectToDeadLetters,
                _ => WhenFull::DropHead,
            },
            dead_letter_exchange: text("dead-letter-exchange"),
            dead_letter_key: text("dead-letter-routing-key"),
            max_priority: least("max-priority").map_or(0, |it| it as u8),
            delivery_limit: delivery_limit.map(|it| it.min(u64::from(u16::MAX - 1)) as u16),
            has_single_consumer: own_first("single-active-consumer") == Some(&Value::Bool(true)),
            max_age: policy_first("max-age").and_then(Value::as_age),
            begins_at_end: arguments.get(ORIGIN).and_then(Value::as_str) == Some("end"),
        };
        // It cannot refuse what is written to the topic, and must not drop that instead.
        let cannot_limit = terms.when_full != WhenFull::DropHead || kind == QueueKind::Stream;
        if arguments.contains_key(TOPIC) && cannot_limit {
            (terms.max_messages, terms.max_bytes, terms.max_age) = (None, None, None);
            terms.when_full = WhenFull::DropHead;
        }
        terms
    }
}

impl NewQueue {
    /// The topic that it is to work through, if not one of its own.
    pub fn shared_topic(&self) -> Option<&str> {
        self.arguments.get(TOPIC)?.as_str()
    }
}

#[derive(Debug)]
pub struct Queue {
    pub id: QueueId,
    pub host: Arc<str>,
    pub name: Arc<str>,
    pub kind: QueueKind,
    pub is_durable: bool,
    pub is_auto_delete: bool,
    pub owner: Option<Owner>,
    pub arguments: Arguments,
    pub topic: TopicId,
    /// Whether the topic is not its own.
    pub is_shared: bool,
    /// Whether messages are routed to it: not if its declarer may only read the topic.
    pub is_fed: bool,
    /// The one that it reads and writes, if not all.
    pub partition: Option<i32>,
    pub policy: Option<Arc<Policy>>,
    pub terms: Terms,
}

impl Queue {
    pub(super) fn new(
        host: Arc<str>,
        QueueRecord { id, declared, owner, topic, is_fed }: QueueRecord,
        policy: Option<Arc<Policy>>,
    ) -> Self {
        let NewQueue { name, is_durable, is_auto_delete, arguments, .. } = declared;
        let (kind, is_shared) = (QueueKind::of(&arguments), arguments.contains_key(TOPIC));
        let partition = arguments.get(PARTITION).and_then(Value::as_int).unwrap_or(0) as i32;
        Self {
            id,
            host,
            name: name.into(),
            kind,
            is_durable,
            is_auto_delete,
            owner,
            topic,
            is_shared,
            is_fed,
            partition: (!is_shared || kind == QueueKind::Stream).then_some(partition),
            terms: Terms::resolve(&arguments, policy.as_deref()),
            arguments,
            policy,
        }
    }

    pub(super) fn record(&self) -> QueueRecord {
        let Self { id, is_durable, is_auto_delete, owner, topic, is_fed, .. } = *self;
        let (name, arguments) = (self.name.to_string(), self.arguments.clone());
        let is_exclusive = owner.is_some();
        let declared = NewQueue { name, is_durable, is_exclusive, is_auto_delete, arguments };
        QueueRecord { id, declared, owner, topic, is_fed }
    }

    pub fn subject(&self) -> Subject<'_> {
        Subject::queue(&self.host, &self.name)
    }

    /// Whether a message for it can be refused because it is full.
    pub fn refuses_overflow(&self) -> bool {
        let Terms { when_full, max_messages, max_bytes, .. } = self.terms;
        when_full != WhenFull::DropHead && max_messages.or(max_bytes).is_some()
    }

    /// The arguments that are kept, and do nothing.
    pub fn without_effect(&self) -> impl Iterator<Item = &str> {
        arguments::without_effect(&self.arguments)
    }

    /// Refuses all but its owner, if it has one.
    pub fn check_access(&self, connection: Option<Owner>) -> Result<(), Refusal> {
        if self.owner.is_none() || self.owner == connection { Ok(()) } else { Err(self.locked()) }
    }

    pub(super) fn locked(&self) -> Refusal {
        let text = format!(
            "cannot obtain exclusive access to locked {}: another connection has it, or it was \
             declared with another exclusive flag",
            self.subject()
        );
        Refusal::new(RefusalKind::Locked, text)
    }

    /// How many it asks for.
    pub(in crate::cluster) fn replicas(&self) -> Option<i64> {
        let given = || REPLICAS.iter().find_map(|key| self.arguments.get(*key)?.as_int());
        self.owner.map(|_| 1).or_else(given)
    }

    /// `amqp.NAME`, or `amqp-HOST.NAME`. A name that is taken, or had to be cut, ends in the id.
    pub(in crate::cluster) fn topic_name(&self, is_taken: impl Fn(&str) -> bool) -> String {
        let mut name = "amqp".to_owned();
        if *self.host != *DEFAULT_HOST {
            name.push('-');
            escape(&self.host, b"_-", &mut name);
        }
        name.push('.');
        escape(&self.name, b"._-", &mut name);
        if name.len() > MAX_TOPIC_NAME_BYTES || is_taken(&name) {
            name.truncate(MAX_TOPIC_NAME_BYTES);
            name += &format!("-{}", self.id.0);
        }
        name
    }

    /// The settings of its own topic.
    pub(in crate::cluster) fn topic_settings(&self) -> BTreeMap<String, String> {
        let limit = |limit: Option<u64>| {
            let limit = limit.filter(|_| self.kind == QueueKind::Stream);
            limit.map_or("-1".to_owned(), |it| it.to_string())
        };
        let mut settings = vec![
            ("cleanup.policy", "delete".to_owned()),
            ("max.message.bytes", MAX_BATCH_BYTES.to_string()),
            ("retention.ms", limit(self.terms.max_age.map(|age| age.as_millis() as u64))),
            ("retention.bytes", limit(self.terms.max_bytes)),
        ];
        if self.replicas() == Some(1) {
            settings.push(("min.insync.replicas", "1".to_owned()));
        }
        settings.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    }
}

fn escape(text: &str, signs: &[u8], escaped: &mut String) {
    for byte in text.bytes() {
        match byte.is_ascii_alphanumeric() || signs.contains(&byte) {
            true => escaped.push(byte.into()),
            false => write!(escaped, "_{byte:02X}").expect("a string takes all"),
        }
    }
}
