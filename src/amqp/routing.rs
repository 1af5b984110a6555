//! Finds the partitions that a message goes to.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::declare::value_of;
use super::exception::{Code, Outcome};
use super::message::Publication;
use super::wire::{Table, Value};
use crate::broker::Broker;
use crate::broker::exchanges::{
    Envelope, Exchange, MAX_MORE_KEYS, Queue, Router, Stop, VirtualHost, WhenFull,
};
use crate::broker::presence::Whereabouts;
use crate::broker::remote::PartitionKey;

/// Larger tables are indexed, as a headers exchange may look into them for each of its bindings.
const SMALL_TABLE_BYTES: usize = 512;

pub enum Target {
    Partition(PartitionKey),
    /// Its queue refuses what does not fit, and is named if that is to become a dead letter.
    Limited(PartitionKey, Option<Arc<Queue>>),
    Delayed(PartitionKey, Duration),
    /// With the virtual host that the reply was published in.
    Requester(Whereabouts, Arc<str>),
}

/// The routing keys in the headers CC and BCC.
pub fn more_keys<'a>(headers: Table<'a>, names: &[&str]) -> Outcome<Vec<&'a [u8]>> {
    let mut keys = Vec::new();
    for (name, value) in names.iter().filter_map(|name| Some((name, headers.get(name)?))) {
        let cause = || format!("invalid message: the header {name} is not an array");
        let items = value.as_array().ok_or_else(|| Code::PreconditionFailed.because(cause()))?;
        keys.extend(items.filter_map(Value::as_text));
    }
    if keys.len() > MAX_MORE_KEYS || keys.iter().any(|key| key.len() > u8::MAX.into()) {
        let cause =
            format!("invalid message: CC and BCC take {MAX_MORE_KEYS} keys of up to 255 bytes");
        return Err(Code::PreconditionFailed.because(cause));
    }
    Ok(keys)
}

/// Some clients can send only strings.
fn delay_of(headers: Table<'_>) -> Option<Duration> {
    let delay = headers.get("x-delay")?;
    let millis = (delay.as_int().or_else(|| delay.as_float().map(|millis| millis as i64)))
        .or_else(|| str::from_utf8(delay.as_text()?).ok()?.parse().ok());
    u64::try_from(millis?).ok().filter(|millis| *millis > 0).map(Duration::from_millis)
}

/// Adds the targets whose queues `are_taken`. What a delayed exchange holds is routed at once, too.
pub fn route(
    broker: &Broker,
    (host, exchange): (&VirtualHost, &Exchange),
    message: &Publication<'_>,
    are_taken: impl Fn(&Queue) -> bool,
    (router, targets): (&mut Router, &mut Vec<Target>),
) -> Outcome {
    let (headers, index) = (message.properties.headers.unwrap_or_default(), OnceCell::new());
    let header = |name: &str| {
        let found = match headers.bytes().len() {
            ..SMALL_TABLE_BYTES => headers.get(name),
            _ => index
                .get_or_init(|| BTreeMap::from_iter(headers.entries()))
                .get(name.as_bytes())
                .copied(),
        };
        found.map(value_of)
    };
    let (more_keys, delay) = (more_keys(headers, &["CC", "BCC"])?, delay_of(headers));
    let envelope = |wants_delay| Envelope {
        key: message.key,
        more_keys: &more_keys,
        header: &header,
        wants_delay,
    };
    // Several queues may read one topic, which must get one copy.
    let (mut shared, mut delayers) = (Vec::new(), Vec::new());
    let mut reach = |queue: &Arc<Queue>, delay: Option<Duration>| {
        if !are_taken(queue)
            || queue.is_shared && shared.contains(&(queue.topic, queue.partition, delay))
        {
            return;
        }
        shared.extend(queue.is_shared.then_some((queue.topic, queue.partition, delay)));
        let index = queue.partition.unwrap_or_else(|| partition_for(broker, queue, message.key));
        let key = PartitionKey { topic: queue.topic, index };
        targets.push(match delay {
            Some(delay) => Target::Delayed(key, delay),
            None if queue.refuses_overflow() => {
                let buries = queue.terms.when_full == WhenFull::RejectToDeadLetters;
                Target::Limited(key, buries.then(|| queue.clone()))
            }
            None => Target::Partition(key),
        });
    };
    router.route(host, exchange, &envelope(delay.is_some()), |stop| match stop {
        Stop::Queue(queue) => reach(queue, None),
        Stop::Delay(exchange) => delayers.push(exchange),
    });
    for exchange in delayers {
        router.route(host, exchange, &envelope(false), |stop| {
            if let Stop::Queue(queue) = stop {
                reach(queue, delay);
            }
        });
    }
    Ok(())
}

/// As Kafka's producers choose it.
fn partition_for(broker: &Broker, queue: &Queue, key: &[u8]) -> i32 {
    let count =
        broker.metadata().topic_by_id(queue.topic).map_or(1, |topic| topic.partition_count());
    let hash = match key {
        [] => broker.io().random() as u32,
        key => murmur2::murmur2(key, murmur2::KAFKA_SEED),
    };
    ((hash & 0x7fff_ffff) as usize % count) as i32
}
