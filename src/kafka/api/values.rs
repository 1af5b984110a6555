//! The broker's values as Kafka's messages have them, and back.

use std::time::Duration;

use bytes::{BufMut, BytesMut};
use kafka_protocol::messages::{self, BrokerId};
use kafka_protocol::protocol::StrBytes;
use ringmq_record::{NodeId, ProducerEpoch, ProducerId, ProducerLife, Term};
use uuid::Uuid;

use crate::broker::Isolation;
use crate::cluster::TopicId;
use crate::kafka::broker_id;

/// Writes the length of an array or of bytes; `None` is null.
#[inline]
pub fn put_length(out: &mut BytesMut, length: Option<usize>, flexible: bool) {
    if !flexible {
        return out.put_i32(length.map_or(-1, |length| length as i32));
    }
    put_varint(out, length.map_or(0, |length| length + 1));
}

#[inline]
pub fn put_varint(out: &mut BytesMut, mut rest: usize) {
    while rest >= 0x80 {
        out.put_u8(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.put_u8(rest as u8);
}

pub fn isolation_of(level: i8) -> Isolation {
    if level == 1 { Isolation::Committed } else { Isolation::Uncommitted }
}

/// A negative epoch means that the client knows none.
pub fn term_of(leader_epoch: i32) -> Option<Term> {
    u64::try_from(leader_epoch).ok().map(Term)
}

pub fn epoch_of(term: Term) -> i32 {
    i32::try_from(term.0).unwrap_or(i32::MAX)
}

pub fn throttle_millis(delay: Duration) -> i32 {
    delay.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i32::MAX)
}

/// A negative time is none.
pub fn duration_of(millis: i32) -> Duration {
    Duration::from_millis(millis.try_into().unwrap_or(0))
}

pub fn uuid_of(topic: TopicId) -> Uuid {
    Uuid::from_u128(topic.0)
}

pub fn life_of(id: messages::ProducerId, epoch: i16) -> ProducerLife {
    ProducerLife { id: ProducerId(id.0), epoch: ProducerEpoch(epoch) }
}

pub fn broker_ids(nodes: impl IntoIterator<Item = NodeId>) -> Vec<BrokerId> {
    nodes.into_iter().map(broker_id).collect()
}

pub fn node_ids(brokers: &[BrokerId]) -> Vec<NodeId> {
    brokers.iter().map(|broker| NodeId(broker.0)).collect()
}

pub fn text(value: impl ToString) -> StrBytes {
    value.to_string().into()
}

/// An error's text for a response. It may quote the request, whose strings are as long as a
/// response's may be.
pub fn message(error: impl ToString) -> Option<StrBytes> {
    const MAX_BYTES: usize = 512;
    let whole = error.to_string();
    Some(text(&whole[..whole.floor_char_boundary(MAX_BYTES)]))
}
