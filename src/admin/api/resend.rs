//! Storing copies of records, such as dead letters, for another attempt.

use std::collections::BTreeSet;

use ringmq_record::Offset;

use super::page::{cost, shown_record};
use super::{count_within, find_key, find_topic, produce};
use crate::admin::error::{ApiError, Code};
use crate::admin::model::{NewRecord, Position, Record, Resend, Resent};
use crate::admin::request::{Answer, Reply, Request};
use crate::broker::Broker;
use crate::broker::access::{Operation, Resource};
use crate::broker::letters::{forget_attempts, retry_topic_for};
use crate::broker::remote::PartitionKey;
use crate::config::show_size;

const MAX_RESENT: usize = 100;

pub async fn resend(mut request: Request) -> Answer {
    let Resend { positions, to } = request.parse()?;
    count_within("the number of positions", positions.len(), MAX_RESENT)?;
    let retry_topic = retry_topic_for(&request.name);
    let to = to.or(retry_topic.clone()).ok_or_else(|| {
        ApiError::invalid("name a topic in `to`; only a %DLQ% topic has a default")
    })?;
    request.caller.require(Operation::Write, Resource::Topic(&to))?;

    let service = &request.service;
    let metadata = service.gateway.metadata_with(&request.name).await?;
    let (source, mut listed) = (find_topic(&metadata, &request.name)?, BTreeSet::new());
    let locate =
        |&Position { partition, offset }: &Position| match listed.insert((partition, offset)) {
            true => Ok((find_key(source, partition)?, Offset(offset))),
            false => Err(ApiError::invalid(format!("offset {offset} is listed twice"))
                .in_partition(partition)),
        };
    let places = positions.iter().map(locate).collect::<Result<Vec<_>, _>>()?;

    let max_bytes = service.memory.body_bytes;
    let read = async move |broker: Broker| copy(&broker, places, max_bytes).await;
    let (records, _turn) = service.read(read).await?;
    let records = records?;
    // The group's next heartbeat would make it too.
    if let Some(name) = retry_topic.filter(|name| *name == to && metadata.topic(name).is_none()) {
        service.gateway.call(async move |broker| broker.ensure_queues(name, 1).await).await??;
    }
    let metadata = service.gateway.metadata_with(&to).await?;
    let stored = produce::store(&service.gateway, metadata, to.clone(), records).await?.stored;
    Ok(Reply::ok(&Resent { topic: to, stored }))
}

/// This runs on a shard.
async fn copy(
    broker: &Broker,
    places: Vec<(PartitionKey, Offset)>,
    max_bytes: usize,
) -> Result<Vec<NewRecord>, ApiError> {
    let (mut copies, mut bytes) = (Vec::new(), 0);
    for (key, offset) in places {
        if bytes > max_bytes {
            let message = format!("the records are over {}; resend fewer", show_size(max_bytes));
            return Err(ApiError::new(Code::TooLarge, message));
        }
        let in_partition = |error: ApiError| error.in_partition(key.index);
        let found = broker.record_at(key, offset).await.map_err(|it| in_partition(it.into()))?;
        let mut record = found.ok_or_else(|| {
            in_partition(ApiError::new(Code::UnknownMessage, format!("no record is at {offset}")))
        })?;
        forget_attempts(&mut record);
        let record = shown_record(key.index, record);
        bytes += cost(&record);
        let Record { key, value, headers, .. } = record;
        copies.push(NewRecord { partition: None, timestamp: None, key, value, headers });
    }
    Ok(copies)
}
