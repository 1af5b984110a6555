//! Appending batches: checked on the connection's shard, and given offsets on the partition's.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::Either;
use futures_util::{StreamExt, stream};

use ringmq_log::Urgency;
use ringmq_record::{
    BatchError, Blame, Check, Checked, CheckedBatch, Culprits, ProducerStamp, Role, Rules, Term,
};
use ringmq_replica::{Acks, Appended, Demands};

use super::monitor::Volume;
use super::remote::PartitionKey;
use super::routing::Outcome;
use super::{Broker, PartitionError};
use crate::cluster::{Place, Topic, TopicId};
use crate::config::{Flush, TimestampType};

/// Of the batches in one request.
const HOLDS_AT_ONCE: usize = 16;

/// A checked batch on its way to a partition.
pub struct PartitionBatch {
    topic: TopicId,
    pub(super) place: Place,
    pub(super) batch: CheckedBatch,
    urgency: Urgency,
    /// The node's own records may use the room that the watermark keeps.
    is_internal: bool,
    has_room: bool,
    /// Known if some of its records are to be held.
    delayed_for: Option<PartitionKey>,
}

/// What a producer waits for.
#[derive(Clone, Copy, Debug)]
pub struct Durability {
    pub acks: Acks,
    /// How long it waits for other replicas; `None` is for as long as this node leads.
    pub patience: Option<Duration>,
    /// The only term in which the batches may be appended.
    pub term: Option<Term>,
}

impl Durability {
    /// `acks=all`.
    pub fn full(patience: Duration) -> Self {
        Self { acks: Acks::All, patience: Some(patience), term: None }
    }
}

fn key_of(topic: &Topic, place: Place) -> Option<PartitionKey> {
    let index = topic.partitions().position(|partition| partition.place() == Some(place))?;
    Some(PartitionKey { topic: topic.id(), index: index as i32 })
}

impl Broker {
    /// Checks what a client sent for one partition of `topic`.
    pub async fn check_batch(
        &self,
        topic: &Topic,
        place: Place,
        records: impl std::borrow::Borrow<Bytes>,
        allow_zstd: bool,
    ) -> Outcome<PartitionBatch> {
        let records: &Bytes = records.borrow();
        let (settings, rules) = (&topic.settings, self.rules_of(topic, allow_zstd));
        let batch = match Check::begin(records.clone(), &rules)? {
            Checked::Done(batch) => batch,
            compressed => {
                Box::pin(self.check_compressed(compressed, records.clone(), &rules)).await?
            }
        };
        if batch.producer().is_some_and(|stamp| stamp.id.is_reserved()) {
            return Err(BatchError::Invalid("its producer id is one of the node's own").into());
        }
        let is_transactional = batch.role() != Role::Plain;
        if is_transactional && batch.asks_delay() {
            return Err(BatchError::Invalid("a transaction cannot have delayed records").into());
        }
        // A power cut must not take part of a committed transaction.
        let syncs = settings.flush == Flush::Sync || is_transactional;
        let urgency = if syncs { Urgency::Sync } else { Urgency::Deferred };
        let delayed_for = batch.asks_delay().then(|| key_of(topic, place)).flatten();
        Ok(PartitionBatch {
            topic: topic.id(),
            place,
            batch,
            urgency,
            delayed_for,
            is_internal: topic.is_internal(),
            has_room: true,
        })
    }

    #[inline]
    fn rules_of(&self, topic: &Topic, allow_zstd: bool) -> Rules {
        let settings = &topic.settings;
        let millis = |limit: Duration| i64::try_from(limit.as_millis()).unwrap_or(i64::MAX);
        Rules {
            max_batch_bytes: settings.max_message_bytes,
            max_decompressed_bytes: self.settings().max_decompressed_message_bytes,
            now: self.now(),
            log_append_time: settings.message_timestamp_type == TimestampType::LogAppendTime,
            timestamp_before_max_ms: millis(settings.message_timestamp_before_max),
            timestamp_after_max_ms: millis(settings.message_timestamp_after_max),
            require_keys: settings.cleanup_policy.compact,
            allow_zstd,
        }
    }

    /// The first records of a refused batch that are at fault, if that can be told.
    pub async fn blame(&self, topic: &Topic, records: &Bytes, most: usize) -> Culprits {
        let rules = self.rules_of(topic, true);
        let begin = || Blame::begin(records, &rules, most);
        let advance = |job: &mut Blame, bytes| Ok((job.advance(bytes)?, job.memory_bytes()));
        async { self.inflate(begin()?, begin, advance).await }.await.unwrap_or_default()
    }

    async fn check_compressed(
        &self,
        begun: Checked,
        records: Bytes,
        rules: &Rules,
    ) -> Result<CheckedBatch, BatchError> {
        let advance = |job: &mut Checked, bytes| match job {
            Checked::Done(batch) => Ok((Some(batch.clone()), 0)),
            Checked::Compressed(check) => Ok((check.advance(bytes)?, check.memory_bytes())),
        };
        self.inflate(begun, || Check::begin(records, rules), advance).await
    }

    async fn hold_all_delayed(
        &self,
        batches: Vec<Outcome<PartitionBatch>>,
        Durability { acks, patience, term }: Durability,
    ) -> Vec<Outcome<PartitionBatch>> {
        let hold = |batch: Outcome<PartitionBatch>| async move {
            let mut it = batch?;
            if let Some(destination) = it.delayed_for {
                let demands =
                    Demands { acks, urgency: it.urgency, patience, term, has_room: it.has_room };
                it.batch = self.hold_delayed(destination, it.place, &it.batch, demands).await?;
            }
            Ok(it)
        };
        stream::iter(batches).map(hold).buffered(HOLDS_AT_ONCE).collect().await
    }

    /// Notes that a batch was refused on its way, so that its producer's next does not overtake it.
    pub(super) async fn turn_away(&self, place: Place, producer: ProducerStamp) {
        let note = move |broker: &Broker| {
            broker.store(place).turn_away(place.replica, producer);
            std::future::ready(())
        };
        self.begin_on(self.owner(place), note).await.await;
    }

    /// Queues each batch behind those that this shard sent its partition before. The returned
    /// future gives the outcomes once the batches are as durable as their topics demand.
    pub async fn produce(
        &self,
        mut batches: Vec<Outcome<PartitionBatch>>,
        durability @ Durability { acks, patience, term }: Durability,
    ) -> impl Future<Output = Vec<Outcome<Appended>>> + use<> {
        let watermark = &self.0.watermark;
        for batch in batches.iter_mut().flatten().filter(|batch| !batch.is_internal) {
            batch.has_room =
                !watermark.is_reached(batch.place.log) || watermark.admits(batch.place.log).await;
        }
        if batches.iter().flatten().any(|batch| batch.delayed_for.is_some()) {
            batches = Box::pin(self.hold_all_delayed(batches, durability)).await;
        }
        let append_all = move |broker: &Broker, batches: Vec<PartitionBatch>| {
            let append = move |broker: &Broker, it: PartitionBatch| {
                let PartitionBatch { topic, place, batch, urgency, has_room, .. } = it;
                if !broker.queue_admits(place, &batch) {
                    return Err(PartitionError::QueueFull);
                }
                let (store, demands) =
                    (broker.store(place), Demands { acks, urgency, patience, term, has_room });
                let (messages, bytes) = (batch.record_count().into(), batch.bytes().len() as u64);
                let last_entry = store.log().last_ticket();
                let appended = store.append(place.replica, batch, demands);
                // A retry succeeds without a new entry.
                if appended.is_ok() && !it.is_internal && store.log().last_ticket() != last_entry {
                    broker.count_received(topic, Volume { messages, bytes });
                }
                Ok(appended?)
            };
            let begin = |it: PartitionBatch| match broker.is_queue_prepared(it.topic, it.place) {
                true => Either::Left(append(broker, it)),
                false => Either::Right(broker.once_queue_is_prepared(
                    it.topic,
                    it.place,
                    move |broker| append(broker, it),
                )),
            };
            let appends: Vec<_> = batches.into_iter().map(begin).collect();
            async move {
                let mut outcomes = Vec::with_capacity(appends.len());
                for append in appends {
                    let append = match append {
                        Either::Left(append) => append,
                        Either::Right(line) => line.await.unwrap_or(Err(PartitionError::NotLeader)),
                    };
                    outcomes.push(match append {
                        Ok((appended, completion)) => {
                            completion.await.map(|()| appended).map_err(Into::into)
                        }
                        Err(error) => Err(error),
                    });
                }
                outcomes
            }
        };
        self.scatter(batches, |batch: &PartitionBatch| batch.place, append_all).await
    }
}
