//! Making batches of records, and appending them.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use ringmq_record::{BATCH_HEADER_BYTES, BatchBuilder, Codec, Timestamp};

use super::{failure, find_key, find_topic};
use crate::admin::error::{ApiError, Code};
use crate::admin::gateway::Gateway;
use crate::admin::model::{NewRecord, Payload, Produce, Produced, StoredBatch};
use crate::admin::request::{Answer, Reply, Request};
use crate::broker::Broker;
use crate::broker::access::Caller;
use crate::broker::remote::PartitionKey;
use crate::cluster::{ChangeError, Metadata, NewTopic, Topic};

/// Checking a batch of this size does not hold up a shard.
const MAX_BATCH_BYTES: usize = 256 << 10;
/// The most that a record takes besides its key, value and headers, and a header besides its own.
const RECORD_FRAMING_BYTES: usize = 36;
const HEADER_FRAMING_BYTES: usize = 10;

pub async fn produce(mut request: Request) -> Answer {
    let Produce { records } = request.parse()?;
    let (gateway, name) = (&request.service.gateway, request.name.clone());
    let mut metadata = gateway.metadata_with(&name).await?;
    if metadata.topic(&name).is_none() && request.service.settings.auto_create_topics_enable {
        request.caller.require_creation(&name)?;
        let (caller, name) = (request.caller.identity.clone(), name.clone());
        metadata = gateway.call(move |broker| create(broker, caller, name)).await??;
    }
    Ok(Reply::ok(&store(gateway, metadata, name, records).await?))
}

pub(super) async fn store(
    gateway: &Gateway,
    metadata: Arc<Metadata>,
    name: String,
    records: Vec<NewRecord>,
) -> Result<Produced, ApiError> {
    let topic = find_topic(&metadata, &name)?;
    if topic.is_internal() {
        return Err(ChangeError::Internal.into());
    }
    let batches = make_batches(topic, records)?;
    let append = async move |broker| append(&broker, find_topic(&metadata, &name)?, batches).await;
    gateway.call(append).await?
}

async fn create(broker: Broker, caller: Caller, name: String) -> Result<Arc<Metadata>, ApiError> {
    let topic = NewTopic { name: name.clone(), ..NewTopic::default() };
    match broker.create_topics(vec![topic], false).await.remove(0) {
        Ok(_) => caller.record_first_use(&name),
        Err(ChangeError::Exists(_)) => {}
        Err(error) => return Err(error.into()),
    }
    Ok(Arc::clone(&broker.metadata()))
}

/// Where Kafka's default partitioner puts a key.
fn partition_of(key: &[u8], partitions: usize) -> i32 {
    ((murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) as usize % partitions) as i32
}

/// Records for one partition.
struct Batch<B> {
    partition: i32,

    /// The index of the first in the request.
    first: usize,
    count: usize,
    max_bytes: usize,
    records: B,
}

/// A record that is too large ends up in a batch of its own, so that the refusal can name it.
fn make_batches(topic: &Topic, records: Vec<NewRecord>) -> Result<Vec<Batch<Bytes>>, ApiError> {
    fn bytes(field: &Option<Payload>) -> Option<&[u8]> {
        field.as_ref().map(|payload| &payload.0[..])
    }
    let length = |field: Option<&[u8]>| field.map_or(0, <[u8]>::len);
    let limit = topic.settings.max_message_bytes.min(MAX_BATCH_BYTES);
    let now = jiff::Timestamp::now().as_millisecond();
    let partitions = topic.partition_count();
    // As in Kafka's producers, records without keys stay together, for larger batches.
    let sticky = fastrand::usize(..partitions) as i32;

    let mut batches: Vec<Batch<BatchBuilder>> = Vec::new();
    let mut open: BTreeMap<i32, usize> = BTreeMap::new();
    for (index, record) in records.into_iter().enumerate() {
        let (key, value) = (bytes(&record.key), bytes(&record.value));
        check(topic, &record).map_err(|error| error.for_record(index))?;
        let by_key = key.map(|key| partition_of(key, partitions));
        let partition = record.partition.or(by_key).unwrap_or(sticky);
        find_key(topic, partition).map_err(|error| error.for_record(index))?;
        let headers = record.headers.iter();
        let headers: Vec<_> = headers.map(|it| (&it.key.0[..], bytes(&it.value))).collect();
        let header_bytes = headers.iter().map(|(key, value)| key.len() + length(*value));
        let size = header_bytes.map(|bytes| bytes + HEADER_FRAMING_BYTES).sum::<usize>()
            + (RECORD_FRAMING_BYTES + length(key) + length(value));

        if open.get(&partition).is_none_or(|&at| batches[at].max_bytes + size > limit) {
            open.insert(partition, batches.len());
            let (records, max_bytes) = (BatchBuilder::new(Codec::None), BATCH_HEADER_BYTES);
            batches.push(Batch { partition, first: index, count: 0, max_bytes, records });
        }
        let batch = &mut batches[open[&partition]];
        batch.records.push(Timestamp(record.timestamp.unwrap_or(now)), key, value, &headers);
        batch.count += 1;
        batch.max_bytes += size;
    }
    let finish = |Batch::<BatchBuilder> { partition, first, count, max_bytes, mut records }| {
        Batch { partition, first, count, max_bytes, records: records.finish() }
    };
    Ok(batches.into_iter().map(finish).collect())
}

fn check(topic: &Topic, record: &NewRecord) -> Result<(), ApiError> {
    let reason = if record.key.is_none() && topic.settings.cleanup_policy.compact {
        "the topic is compacted, so every record needs a key"
    } else if record.timestamp.is_some_and(|time| time < 0) {
        "the timestamp is negative"
    } else if record.headers.iter().any(|header| str::from_utf8(&header.key.0).is_err()) {
        "a header's key must be UTF-8"
    } else {
        return Ok(());
    };
    Err(ApiError::new(Code::InvalidRecord, reason))
}

/// Appends nothing unless every batch is valid. This runs on a shard.
async fn append(
    broker: &Broker,
    topic: &Topic,
    batches: Vec<Batch<Bytes>>,
) -> Result<Produced, ApiError> {
    for batch in &batches {
        broker.vet_batch(topic, batch.records.clone()).await.map_err(|fault| {
            let mut error = ApiError::from(fault);
            if error.code == Code::TooLarge {
                error.message += " (max.message.bytes)";
            }
            ApiError { record: (batch.count == 1).then_some(batch.first), ..error }
        })?;
    }
    let key = |index| PartitionKey { topic: topic.id(), index };
    let keyed: Vec<_> = batches.iter().map(|it| (key(it.partition), it.records.clone())).collect();
    let outcomes = broker.append_anywhere(&keyed).await;
    let (mut produced, mut faults) = (Produced { stored: 0, batches: Vec::new() }, Vec::new());
    for (&Batch { partition, count, .. }, outcome) in batches.iter().zip(&outcomes) {
        match outcome {
            Ok(offset) => {
                produced.stored += count;
                produced.batches.push(StoredBatch { partition, offset: offset.0, count });
            }
            Err(fault) => faults.push((partition, fault)),
        }
    }
    match failure(faults.into_iter()) {
        Some(error) => Err(ApiError { stored: Some(produced.stored), ..error }),
        None => Ok(produced),
    }
}
