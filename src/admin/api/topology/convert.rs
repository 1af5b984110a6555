//! Between the topology and the API's bodies.

use serde_json::{Value as Json, json};

use crate::admin::model::{
    BindingDefinition, Definition, DestinationType, ExchangeDefinition, ExchangeSummary,
    PolicyDefinition, QueueDefinition, QueueDepth, QueueSummary, Table,
};
use crate::broker::exchanges::{
    Arguments, Backlog, Binding, Destination, Exchange, NewExchange, NewPolicy, NewQueue, Queue,
    QueueKind, Terms, Value, WhenFull,
};
use crate::cluster::Metadata;
use crate::cluster::topology::{Declarer, HostChange, TopologyChange};

fn arguments(table: Table) -> Arguments {
    let value = |json: Json| match json {
        Json::Null => Value::Void,
        Json::Bool(flag) => Value::Bool(flag),
        Json::Number(number) => match number.as_i64() {
            Some(whole) => Value::Int(whole),
            None => Value::Float(number.as_f64().unwrap_or_default().to_bits()),
        },
        Json::String(text) => Value::Text(text.into()),
        compound => Value::Other(compound.to_string().into()),
    };
    table.into_iter().map(|(key, json)| (key, value(json))).collect()
}

pub fn table(arguments: &Arguments) -> Table {
    let json = |value: &Value| match value {
        Value::Void => Json::Null,
        Value::Bool(flag) => json!(flag),
        Value::Int(number) => json!(number),
        Value::Float(bits) => json!(f64::from_bits(*bits)),
        Value::Text(bytes) => json!(String::from_utf8_lossy(bytes)),
        Value::Other(bytes) => serde_json::from_slice(bytes).unwrap_or(json!(value.to_string())),
    };
    arguments.iter().map(|(key, value)| (key.clone(), json(value))).collect()
}

pub fn binding(definition: BindingDefinition) -> (String, Binding) {
    let BindingDefinition { vhost, source, destination, routing_key: key, .. } = definition;
    let destination = match definition.destination_type {
        DestinationType::Queue => Destination::Queue(destination),
        DestinationType::Exchange => Destination::Exchange(destination),
    };
    (vhost, Binding { destination, source, key, arguments: arguments(definition.arguments) })
}

impl From<Definition> for TopologyChange {
    fn from(definition: Definition) -> Self {
        match definition {
            Definition::Vhost(vhost) => Self::AddHost(vhost.name),
            Definition::Policy(policy) => {
                let PolicyDefinition { vhost, name, pattern, apply_to, priority, definition } =
                    policy;
                let definition = arguments(definition);
                let policy = NewPolicy { name, pattern, apply_to, priority, definition };
                Self::In(vhost, HostChange::SetPolicy(policy))
            }
            Definition::Exchange(ExchangeDefinition {
                vhost,
                name,
                kind,
                durable: is_durable,
                auto_delete: is_auto_delete,
                internal: is_internal,
                arguments: table,
            }) => {
                let arguments = arguments(table);
                let exchange =
                    NewExchange { name, kind, is_durable, is_auto_delete, is_internal, arguments };
                Self::In(vhost, HostChange::DeclareExchange(exchange))
            }
            Definition::Queue(QueueDefinition {
                vhost,
                name,
                durable,
                auto_delete,
                arguments: table,
            }) => {
                let queue = NewQueue {
                    name,
                    is_durable: durable,
                    is_exclusive: false,
                    is_auto_delete: auto_delete,
                    arguments: arguments(table),
                };
                let declarer = Declarer { connection: None, may_feed: true };
                Self::In(vhost, HostChange::DeclareQueue(queue, declarer))
            }
            Definition::Binding(definition) => {
                let (vhost, binding) = binding(definition);
                Self::In(vhost, HostChange::Bind(binding))
            }
        }
    }
}

pub fn shown_binding(vhost: &str, binding: &Binding) -> BindingDefinition {
    BindingDefinition {
        vhost: vhost.to_owned(),
        source: binding.source.clone(),
        destination: binding.destination.name().to_owned(),
        destination_type: match binding.destination {
            Destination::Queue(_) => DestinationType::Queue,
            Destination::Exchange(_) => DestinationType::Exchange,
        },
        routing_key: binding.key.clone(),
        arguments: table(&binding.arguments),
    }
}

pub fn shown_policy(vhost: &str, policy: &NewPolicy) -> PolicyDefinition {
    let NewPolicy { name, pattern, apply_to, priority, definition } = policy.clone();
    let (vhost, definition) = (vhost.to_owned(), table(&definition));
    PolicyDefinition { vhost, name, pattern, apply_to, priority, definition }
}

pub fn shown_exchange(vhost: &str, exchange: &Exchange) -> ExchangeSummary {
    let declared = &exchange.declared;
    ExchangeSummary {
        vhost: vhost.to_owned(),
        name: declared.name.clone(),
        kind: declared.kind.clone(),
        durable: declared.is_durable,
        auto_delete: declared.is_auto_delete,
        internal: declared.is_internal,
        built_in: exchange.is_built_in(),
        arguments: table(&declared.arguments),
        policy: exchange.policy.as_ref().map(|policy| policy.name().to_owned()),
        alternate: exchange.alternate().map(str::to_owned),
        bindings: exchange.bindings().len(),
    }
}

/// Only a queue that is not a stream knows its consumers.
pub fn shown_depth(backlog: Option<Backlog>, knows_consumers: bool) -> QueueDepth {
    QueueDepth {
        ready: backlog.map(|it| it.ready),
        unsettled: backlog.map(|it| it.unsettled),
        consumers: backlog.map(|it| it.consumers).filter(|_| knows_consumers),
        oldest: backlog.and_then(|it| it.oldest).map(|time| time.0),
    }
}

pub fn shown_queue(metadata: &Metadata, queue: &Queue, backlog: Option<Backlog>) -> QueueSummary {
    QueueSummary {
        vhost: queue.host.to_string(),
        name: queue.name.to_string(),
        kind: queue.kind.name().to_owned(),
        durable: queue.is_durable,
        auto_delete: queue.is_auto_delete,
        exclusive: queue.owner.is_some(),
        topic: metadata.topic_by_id(queue.topic).map(|it| it.name().to_owned()).unwrap_or_default(),
        shared: queue.is_shared,
        policy: queue.policy.as_ref().map(|policy| policy.name().to_owned()),
        depth: shown_depth(backlog, queue.kind != QueueKind::Stream),
    }
}

pub fn shown_terms(terms: &Terms) -> Table {
    let overflow = match terms.when_full {
        WhenFull::DropHead => None,
        WhenFull::Reject => Some("reject-publish"),
        WhenFull::RejectToDeadLetters => Some("reject-publish-dlx"),
    };
    let settings = [
        ("message-ttl", json!(terms.lifetime.map(|it| it.as_millis() as u64))),
        ("expires", json!(terms.unused_for.map(|it| it.as_millis() as u64))),
        ("max-length", json!(terms.max_messages)),
        ("max-length-bytes", json!(terms.max_bytes)),
        ("overflow", json!(overflow)),
        ("dead-letter-exchange", json!(terms.dead_letter_exchange)),
        ("dead-letter-routing-key", json!(terms.dead_letter_key)),
        ("max-priority", json!(Some(terms.max_priority).filter(|it| *it > 0))),
        ("delivery-limit", json!(terms.delivery_limit)),
        ("single-active-consumer", json!(terms.has_single_consumer.then_some(true))),
        ("max-age", json!(terms.max_age.map(|it| format!("{}s", it.as_secs())))),
    ];
    let given = settings.into_iter().filter(|(_, value)| !value.is_null());
    given.map(|(key, value)| (key.to_owned(), value)).collect()
}
