//! The response is encoded here, and not by `kafka-protocol`, which would copy the records.

use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::BrokerId;
use kafka_protocol::messages::fetch_response::NodeEndpoint;
use kafka_protocol::protocol::Encodable;
use ringmq_record::Codec;

use super::{Asked, FIRST_WITH_TOPIC_IDS};
use crate::broker::{Fetched, Isolation, PartitionError};
use crate::kafka::api::hints::{Hints, Whereabouts};
use crate::kafka::api::{put_length, put_varint, throttle_millis};
use crate::kafka::errors::{self, Hangup};
use crate::kafka::request::{Envelope, set_length};

const FIRST_WITH_LOG_START: i16 = 5;
const FIRST_WITH_SESSIONS: i16 = 7;
const FIRST_WITH_ZSTD: i16 = 10;
const FIRST_WITH_PREFERRED_REPLICA: i16 = 11;
const FIRST_FLEXIBLE: i16 = 12;

const NODES_TAG: u8 = 0;
const LEADER_TAG: u8 = 1;

/// Records shorter than this are cheaper to copy than to send as a part of their own.
const MIN_SEPARATE_BYTES: usize = 4096;

struct Encoder {
    version: i16,
    out: BytesMut,
    /// Records that are sent from their own buffers, each with its place in `out`.
    separate: Vec<(usize, Bytes)>,
}

pub(super) fn encode(
    envelope: Envelope,
    session_id: i32,
    throttle: Duration,
    asked: &[Asked],
    outcomes: Vec<Result<Fetched, PartitionError>>,
    hints: Hints,
    isolation: Isolation,
) -> Result<Vec<Bytes>, Hangup> {
    let version = envelope.version;
    let parts = outcomes.iter().flatten().flat_map(|fetched| &fetched.batches.parts);
    let copied: usize = parts.map(Bytes::len).filter(|&length| length < MIN_SEPARATE_BYTES).sum();
    let out = BytesMut::with_capacity(64 * (1 + asked.len()) + 48 * outcomes.len() + copied);
    let mut encoder = Encoder { version, out, separate: Vec::new() };
    envelope.begin(&mut encoder.out);
    encoder.out.put_i32(throttle_millis(throttle));
    if version >= FIRST_WITH_SESSIONS {
        encoder.out.put_i16(0); // error
        encoder.out.put_i32(session_id);
    }
    let (mut outcomes, mut leaders) = (outcomes.into_iter(), hints.leaders.into_iter());
    encoder.length(Some(asked.len()));
    for topic in asked {
        encoder.topic(topic);
        encoder.length(Some(topic.partitions.len()));
        for (&index, outcome) in topic.partitions.iter().zip(&mut outcomes) {
            encoder.partition(index, outcome, isolation);
            encoder.end_partition(leaders.next().flatten());
        }
        encoder.end_structure();
    }
    encoder.end_response(hints.nodes)?;
    Ok(encoder.finish())
}

impl Encoder {
    fn length(&mut self, length: Option<usize>) {
        put_length(&mut self.out, length, self.version >= FIRST_FLEXIBLE);
    }

    fn end_structure(&mut self) {
        if self.version >= FIRST_FLEXIBLE {
            self.out.put_u8(0); // tagged fields
        }
    }

    fn end_with_tagged_field(&mut self, tag: u8, contents: &[u8]) {
        self.out.put_slice(&[1, tag]);
        put_varint(&mut self.out, contents.len());
        self.out.put_slice(contents);
    }

    fn end_partition(&mut self, leader: Option<(BrokerId, i32)>) {
        let Some((id, epoch)) = leader else { return self.end_structure() };
        let contents = [&id.0.to_be_bytes()[..], &epoch.to_be_bytes(), &[0]].concat();
        self.end_with_tagged_field(LEADER_TAG, &contents);
    }

    fn end_response(&mut self, nodes: Vec<Whereabouts>) -> Result<(), Hangup> {
        if nodes.is_empty() {
            self.end_structure();
            return Ok(());
        }
        let mut contents = BytesMut::new();
        put_length(&mut contents, Some(nodes.len()), true);
        for Whereabouts { id, host, port, rack } in nodes {
            let node = NodeEndpoint::default().with_node_id(id).with_host(host).with_port(port);
            let encoded = node.with_rack(rack).encode(&mut contents, self.version);
            encoded.map_err(|error| Hangup::Unencodable(error.to_string()))?;
        }
        self.end_with_tagged_field(NODES_TAG, &contents);
        Ok(())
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
        isolation: Isolation,
    ) {
        let outcome = outcome.map_err(errors::of_read).and_then(|fetched| {
            let unreadable = self.version < FIRST_WITH_ZSTD && has_zstd(&fetched);
            if unreadable { Err(ResponseError::UnsupportedCompressionType) } else { Ok(fetched) }
        });
        let [start, stable_end, end] =
            outcome.as_ref().map_or([-1; 3], |Fetched { status, .. }| {
                [status.start.0, status.stable_end.0, status.end.0]
            });
        self.out.put_i32(index);
        self.out.put_i16(outcome.as_ref().map_or_else(ResponseError::code, |_| 0));
        self.out.put_i64(end);
        self.out.put_i64(stable_end);
        if self.version >= FIRST_WITH_LOG_START {
            self.out.put_i64(start);
        }
        let aborted =
            outcome.as_ref().map(|it| it.aborts.among(&it.batches.parts)).unwrap_or_default();
        self.length((isolation == Isolation::Committed).then_some(aborted.len()));
        for transaction in aborted {
            self.out.put_i64(transaction.producer.0);
            self.out.put_i64(transaction.first.0);
            self.end_structure();
        }
        if self.version >= FIRST_WITH_PREFERRED_REPLICA {
            let elsewhere = outcome.as_ref().ok().and_then(|fetched| fetched.elsewhere);
            self.out.put_i32(elsewhere.map_or(-1, |node| node.0));
        }
        let batches = outcome.map(|fetched| fetched.batches).unwrap_or_default();
        self.length(Some(batches.bytes));
        for part in batches.parts {
            match part.len() {
                ..MIN_SEPARATE_BYTES => self.out.put_slice(&part),
                _ => self.separate.push((self.out.len(), part)),
            }
        }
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
