//! Counts what a response carries.

use super::{Asked, Outcome};
use crate::broker::monitor::Volume;
use crate::broker::{Broker, Fetched};
use crate::kafka::api::find_topic;

pub(super) fn count_sent(
    broker: &Broker,
    by_id: bool,
    asked: &[Asked],
    outcomes: &[Outcome<Fetched>],
) {
    let (metadata, mut outcomes) = (broker.metadata(), outcomes.iter());
    for Asked { name, id, partitions } in asked {
        let mut sent = Volume::default();
        for Fetched { batches, .. } in outcomes.by_ref().take(partitions.len()).flatten() {
            let headers =
                batches.parts.iter().flat_map(|part| ringmq_record::split(part)).flatten();
            let counts =
                headers.filter(|it| !it.is_control()).map(|it| u64::from(it.record_count()));
            sent += Volume { messages: counts.sum(), bytes: batches.bytes as u64 };
        }
        if sent.messages > 0
            && let Ok(topic) = find_topic(&metadata, name, by_id.then_some(*id))
        {
            broker.count_sent(topic.id(), sent);
        }
    }
}
