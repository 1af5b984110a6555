//! Fetch. Sessions are declined, which the protocol allows, so every request lists its partitions.
//!
//! The response is encoded here, and not by `kafka-protocol`, which would copy the records.

use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use ringmq_record::{Codec, Offset};
use uuid::Uuid;

use super::{Response, find_target, find_topic};
use crate::broker::{Fetch, Fetched, PartitionError, PartitionFetch};
use crate::kafka::Kafka;
use crate::kafka::errors::{self, Hangup};
use crate::kafka::request::{Envelope, Request, set_length};
use crate::net::Connection;

const FIRST_WITH_LOG_START: i16 = 5;
const FIRST_WITH_SESSIONS: i16 = 7;
const FIRST_WITH_ZSTD: i16 = 10;
const FIRST_WITH_PREFERRED_REPLICA: i16 = 11;
const FIRST_FLEXIBLE: i16 = 12;
const FIRST_WITH_TOPIC_IDS: i16 = 13;

const READ_COMMITTED: i8 = 1;

/// What a waiting fetch holds for each topic or partition, on this shard and on the owner's.
const WAITING_BYTES_PER_ITEM: usize = 160;
/// Records shorter than this are cheaper to copy than to send as a part of their own.
const MIN_SEPARATE_BYTES: usize = 4096;

/// What the response repeats of one requested topic.
struct Asked {
    name: String,
    id: Uuid,
    partitions: Vec<i32>,
}

pub async fn fetch(
    kafka: &Kafka,
    connection: &Connection,
    mut request: Request,
) -> Result<Response, Hangup> {
    let body: FetchRequest = request.decode()?;
    let (broker, envelope) = (&kafka.broker, request.envelope);
    if body.session_epoch > 0 {
        let error = ResponseError::FetchSessionIdNotFound.code();
        return kafka.respond(envelope, &FetchResponse::default().with_error_code(error));
    }
    let read_committed = body.isolation_level == READ_COMMITTED;
    let (asked, mut fetch) = plan(kafka, body, envelope.version);

    // A long wait must not hold memory that producers need. Without room to wait in, answer now.
    let names: usize = asked.iter().map(|topic| topic.name.len()).sum();
    let cost = names + (asked.len() + fetch.partitions.len()) * WAITING_BYTES_PER_ITEM;
    let held = broker.memory().waiting_fetches.try_acquire(cost).ok_or(request.admission);
    if held.is_err() {
        fetch.max_wait = Duration::ZERO;
    }

    let (outcomes, mut permit) = broker.fetch(&fetch, connection.abandoned()).await;
    let parts = encode(envelope, &asked, outcomes, read_committed);
    permit.resize(parts.iter().map(Bytes::len).sum());
    Ok(Response { parts, permit })
}

fn plan(kafka: &Kafka, request: FetchRequest, version: i16) -> (Vec<Asked>, Fetch) {
    let size = |bytes: i32| usize::try_from(bytes).unwrap_or(0);
    let metadata = kafka.broker.metadata();
    let (mut asked, mut partitions) = (Vec::new(), Vec::new());
    for wanted in request.topics {
        let id = (version >= FIRST_WITH_TOPIC_IDS).then_some(wanted.topic_id);
        let topic = find_topic(&metadata, &wanted.topic, id);
        partitions.extend(wanted.partitions.iter().map(|partition| {
            Ok(PartitionFetch {
                target: find_target(topic, partition.partition, partition.current_leader_epoch)?,
                from: Offset(partition.fetch_offset),
                max_bytes: size(partition.partition_max_bytes),
                max_batch_bytes: topic?.settings.max_message_bytes,
            })
        }));
        asked.push(Asked {
            name: wanted.topic.to_string(),
            id: wanted.topic_id,
            partitions: wanted.partitions.iter().map(|partition| partition.partition).collect(),
        });
    }
    let max_wait = Duration::from_millis(size(request.max_wait_ms) as u64);
    let fetch = Fetch {
        partitions,
        min_bytes: size(request.min_bytes),
        max_bytes: size(request.max_bytes),
        // A client that vanishes without closing is not noticed while its fetch waits.
        max_wait: max_wait.min(kafka.broker.settings().connections_max_idle),
    };
    (asked, fetch)
}

struct Encoder {
    version: i16,
    out: BytesMut,
    /// Records that are sent from their own buffers, each with its place in `out`.
    separate: Vec<(usize, Bytes)>,
}

fn encode(
    envelope: Envelope,
    asked: &[Asked],
    outcomes: Vec<Result<Fetched, PartitionError>>,
    read_committed: bool,
) -> Vec<Bytes> {
    let version = envelope.version;
    let parts = outcomes.iter().flatten().flat_map(|fetched| &fetched.batches.parts);
    let copied: usize = parts.map(Bytes::len).filter(|&length| length < MIN_SEPARATE_BYTES).sum();
    let out = BytesMut::with_capacity(64 * (1 + asked.len()) + 48 * outcomes.len() + copied);
    let mut encoder = Encoder { version, out, separate: Vec::new() };
    envelope.begin(&mut encoder.out);
    encoder.out.put_i32(0); // throttle time
    if version >= FIRST_WITH_SESSIONS {
        encoder.out.put_i16(0); // error
        encoder.out.put_i32(0); // session
    }
    let mut outcomes = outcomes.into_iter();
    encoder.length(Some(asked.len()));
    for topic in asked {
        encoder.topic(topic);
        encoder.length(Some(topic.partitions.len()));
        for (&index, outcome) in topic.partitions.iter().zip(&mut outcomes) {
            encoder.partition(index, outcome, read_committed);
        }
        encoder.end_structure();
    }
    encoder.end_structure();
    encoder.finish()
}

impl Encoder {
    /// The length of an array or of records; `None` is null.
    fn length(&mut self, length: Option<usize>) {
        if self.version < FIRST_FLEXIBLE {
            return self.out.put_i32(length.map_or(-1, |length| length as i32));
        }
        let mut rest = length.map_or(0, |length| length + 1);
        while rest >= 0x80 {
            self.out.put_u8(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.out.put_u8(rest as u8);
    }

    fn end_structure(&mut self) {
        if self.version >= FIRST_FLEXIBLE {
            self.out.put_u8(0); // tagged fields
        }
    }

    fn topic(&mut self, topic: &Asked) {
        match self.version {
            FIRST_WITH_TOPIC_IDS.. => return self.out.put_slice(topic.id.as_bytes()),
            FIRST_FLEXIBLE => self.length(Some(topic.name.len())),
            _ => self.out.put_i16(topic.name.len() as i16),
        }
        self.out.put_slice(topic.name.as_bytes());
    }

    fn partition(
        &mut self,
        index: i32,
        outcome: Result<Fetched, PartitionError>,
        read_committed: bool,
    ) {
        let outcome = outcome.map_err(errors::of_partition).and_then(|fetched| {
            let unreadable = self.version < FIRST_WITH_ZSTD && has_zstd(&fetched);
            if unreadable { Err(ResponseError::UnsupportedCompressionType) } else { Ok(fetched) }
        });
        let (start, end) = outcome
            .as_ref()
            .map_or((-1, -1), |fetched| (fetched.status.start.0, fetched.status.end.0));
        self.out.put_i32(index);
        self.out.put_i16(outcome.as_ref().map_or_else(ResponseError::code, |_| 0));
        self.out.put_i64(end);
        self.out.put_i64(end); // last stable offset
        if self.version >= FIRST_WITH_LOG_START {
            self.out.put_i64(start);
        }
        self.length(read_committed.then_some(0)); // aborted transactions
        if self.version >= FIRST_WITH_PREFERRED_REPLICA {
            self.out.put_i32(-1);
        }
        let batches = outcome.map(|fetched| fetched.batches).unwrap_or_default();
        self.length(Some(batches.bytes));
        for part in batches.parts {
            match part.len() {
                ..MIN_SEPARATE_BYTES => self.out.put_slice(&part),
                _ => self.separate.push((self.out.len(), part)),
            }
        }
        self.end_structure();
    }

    fn finish(mut self) -> Vec<Bytes> {
        let length =
            self.out.len() + self.separate.iter().map(|(_, part)| part.len()).sum::<usize>();
        set_length(&mut self.out, length);
        let (out, mut parts, mut done) = (self.out.freeze(), Vec::new(), 0);
        for (at, records) in self.separate {
            parts.extend([out.slice(done..at), records]);
            done = at;
        }
        parts.push(out.slice(done..));
        parts.retain(|part| !part.is_empty());
        parts
    }
}

fn has_zstd(fetched: &Fetched) -> bool {
    let mut batches = fetched.batches.parts.iter().flat_map(|part| ringmq_record::split(part));
    batches.any(|batch| batch.is_ok_and(|batch| batch.codec() == Codec::Zstd))
}
