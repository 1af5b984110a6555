//! The records of the offsets topic. A released layout is never edited: add a new one.
//!
//! The cleaner compares keys byte by byte, so they are encoded by hand. A value is an `rkyv` enum,
//! or null to delete its key.
//!
//! | Key | Bytes |
//! |---|---|
//! | a group's members | `0x80`, the group id |
//! | an offset | `0x81`, the topic id (16), the partition (4, big-endian), the group id |
//! | a lock | `0x82`, then as for an offset |
//!
//! Kafka's keys start with a small 16-bit version, so its tools skip these as of an unknown one.

use std::sync::Arc;

use ringmq_log::format::archive::Stored;
use ringmq_record::{Offset, Term, Timestamp};
use rkyv::{Archive, Deserialize, Serialize};

use crate::broker::commits::{Commit, Source};
use crate::cluster::TopicId;

const MEMBERSHIP_KEY: u8 = 0x80;
const OFFSET_KEY: u8 = 0x81;
const LOCK_KEY: u8 = 0x82;

/// Which of the topic's partitions holds a group. It is as much a part of the format as the keys.
pub fn partition_of(group: &str, partitions: usize) -> i32 {
    (ringmq_record::crc32c(group.as_bytes()) as usize % partitions) as i32
}

/// A group that is stable, or has no members.
#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct GroupRecord {
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub emptied: Option<Timestamp>,
    /// The leader is the first.
    pub members: Vec<MemberRecord>,
}

#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct MemberRecord {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    pub session_timeout_ms: u32,
    pub rebalance_timeout_ms: u32,
    /// Names and metadata.
    pub protocols: Vec<(String, Vec<u8>)>,
    pub assignment: Vec<u8>,
}

#[derive(Archive, Serialize, Deserialize)]
enum MembershipValue {
    V1(GroupRecord),
}

#[derive(Archive, Serialize, Deserialize)]
enum OffsetValue {
    V1 {
        offset: Offset,
        term: Option<Term>,
        metadata: String,
        time: Timestamp,
        expires: Option<Timestamp>,
    },
}

#[derive(Archive, Serialize, Deserialize)]
enum LockValue {
    V1 { holder: String },
}

/// What one record says about its group. `None` deletes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Membership(Option<GroupRecord>),
    Offset(Source, Option<Commit>),
    /// With the client id of its holder.
    Lock(Source, Option<String>),
}

impl Change {
    pub fn key(&self, group: &str) -> Vec<u8> {
        match self {
            Self::Membership(_) => [&[MEMBERSHIP_KEY], group.as_bytes()].concat(),
            Self::Offset(source, _) | Self::Lock(source, _) => {
                let kind = if matches!(self, Self::Lock(..)) { LOCK_KEY } else { OFFSET_KEY };
                let (topic, partition) = (source.topic().0, source.partition);
                [&[kind][..], &topic.to_be_bytes(), &partition.to_be_bytes(), group.as_bytes()]
                    .concat()
            }
        }
    }

    pub fn value(&self) -> Option<Vec<u8>> {
        Some(match self {
            Self::Membership(record) => MembershipValue::V1(record.clone()?).encode(),
            Self::Lock(_, holder) => LockValue::V1 { holder: holder.clone()? }.encode(),
            Self::Offset(_, commit) => {
                let Commit { offset, term, metadata, time, expires } = commit.clone()?;
                let metadata = metadata.to_string();
                OffsetValue::V1 { offset, term, metadata, time, expires }.encode()
            }
        })
    }

    /// The group that a record is about, and what it says; `None` if it is not one of these.
    pub fn decode<'a>(key: &'a [u8], value: Option<&[u8]>) -> Option<(&'a str, Self)> {
        let (group, change) = match key.split_first()? {
            (&MEMBERSHIP_KEY, group) => {
                let value = value.map(MembershipValue::decode).transpose().ok()?;
                (group, Self::Membership(value.map(|MembershipValue::V1(record)| record)))
            }
            (&kind @ (OFFSET_KEY | LOCK_KEY), rest) => {
                let (topic, rest) = rest.split_first_chunk()?;
                let (partition, group) = rest.split_first_chunk()?;
                let topic = TopicId(u128::from_be_bytes(*topic));
                let source = Source::new(topic, i32::from_be_bytes(*partition));
                if kind == LOCK_KEY {
                    let value = value.map(LockValue::decode).transpose().ok()?;
                    (group, Self::Lock(source, value.map(|LockValue::V1 { holder }| holder)))
                } else {
                    let value = value.map(OffsetValue::decode).transpose().ok()?;
                    (group, Self::Offset(source, value.map(Commit::from)))
                }
            }
            _ => return None,
        };
        Some((str::from_utf8(group).ok()?, change))
    }
}

impl From<OffsetValue> for Commit {
    fn from(OffsetValue::V1 { offset, term, metadata, time, expires }: OffsetValue) -> Self {
        Self { offset, term, metadata: Arc::from(metadata), time, expires }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_and_placement_never_change() {
        assert_eq!(Change::Membership(None).key("g"), b"\x80g");
        let offset = Change::Offset(Source::new(TopicId(0x0102), 3), None);
        assert_eq!(offset.key("g"), b"\x81\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01\x02\0\0\0\x03g");
        // CRC-32C's check value is 0xe3069283.
        assert_eq!(partition_of("123456789", 256), 0x83);
    }

    #[test]
    fn records_come_back_and_strange_ones_are_refused() {
        let source = Source::new(TopicId(9), 1);
        let (offset, term, time) = (Offset(5), Some(Term(2)), Timestamp(7));
        let commit = Commit { offset, term, metadata: "m".into(), time, expires: None };
        let lock = Change::Lock(source, Some("client".into()));
        for change in [Change::Offset(source, Some(commit)), Change::Membership(None), lock] {
            let (key, value) = (change.key("g"), change.value());
            assert_eq!(Change::decode(&key, value.as_deref()), Some(("g", change)));
            assert_eq!(Change::decode(&key, Some(b"junk")), None);
        }
        assert_eq!(Change::decode(b"\x7fg", None), None);
    }
}
