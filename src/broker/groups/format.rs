//! The records of the offsets topic. A released layout is never edited: add a new one.
//!
//! The cleaner compares keys byte by byte, so they are encoded by hand. A value is [`Versioned`],
//! or null to delete its key.
//!
//! | Key | Bytes |
//! |---|---|
//! | a group's members | `0x80`, the group id |
//! | an offset | `0x81`, the topic id (16), the partition (4, big-endian), the group id |
//! | a lock | `0x82`, then as for an offset |
//! | an offset in a transaction | `0x83`, the producer id (8, big-endian), then as for an offset |
//! | a member of a consumer group | `0x84`, its id's length (2, big-endian), its id, the group id |
//! | a group's settings | `0x85`, the group id |
//!
//! A consumer group keeps its epoch, and a share group all of itself, where a classic group keeps its
//! members, so one replaces the other.
//!
//! Kafka's keys start with a small 16-bit version, so its tools skip these as of an unknown one.

use std::sync::Arc;

use ringmq_log::format::Newer;
use ringmq_log::format::archive::{Undecodable, Versioned};
use ringmq_record::{Offset, ProducerId, Term, Timestamp, TransactionNumber};
use rkyv::{Archive, Deserialize, Serialize};

use super::Overrides;
use super::pending::Pending;
use crate::broker::commits::{Commit, Source};
use crate::cluster::{Edition, TopicId};

const MEMBERSHIP_KEY: u8 = 0x80;
const OFFSET_KEY: u8 = 0x81;
const LOCK_KEY: u8 = 0x82;
const PENDING_KEY: u8 = 0x83;
const CONSUMER_KEY: u8 = 0x84;
const OVERRIDES_KEY: u8 = 0x85;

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

#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct EpochRecord {
    pub epoch: i32,
    /// Of the metadata that the epoch began with.
    pub edition: Edition,
    pub emptied: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct ConsumerRecord {
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    pub user: Option<String>,
    pub rack: Option<String>,
    pub rebalance_timeout_ms: u32,
    pub topics: Vec<String>,
    pub pattern: Option<String>,
    pub assignor: Option<String>,
    pub epoch: i32,
    pub previous_epoch: i32,
    pub is_away: bool,
    /// Each partition with the epoch in which it was assigned.
    pub assigned: Vec<(TopicId, i32, i32)>,
    pub revoking: Vec<(TopicId, i32, i32)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct ShareRecord {
    pub epoch: i32,
    pub edition: Edition,
    pub topics: Vec<TopicId>,
    pub members: Vec<SharerRecord>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct SharerRecord {
    pub id: String,
    pub client_id: String,
    pub host: String,
    pub rack: Option<String>,
    pub epoch: i32,
    /// Of the topics that it subscribes to, in order.
    pub names: Vec<String>,
    /// Those of them that exist, each with its number of partitions.
    pub listings: Vec<(TopicId, i32)>,
}

#[derive(Archive, Serialize, Deserialize)]
enum MembershipValue {
    Classic(GroupRecord),
    Epoch(EpochRecord),
    Share(ShareRecord),
}

#[derive(Archive, Serialize, Deserialize)]
struct PendingValue {
    number: TransactionNumber,
    rank: u64,
    commit: OffsetValue,
}

#[derive(Archive, Serialize, Deserialize)]
struct OffsetValue {
    offset: Offset,
    term: Option<Term>,
    metadata: String,
    time: Timestamp,
    expires: Option<Timestamp>,
}

#[derive(Archive, Serialize, Deserialize)]
struct LockValue {
    holder: String,
}

impl Versioned for MembershipValue {
    const NAME: &str = "a group's membership";
}

impl Versioned for ConsumerRecord {
    const NAME: &str = "a group's member";
}

impl Versioned for PendingValue {
    const NAME: &str = "an offset in a transaction";
}

impl Versioned for Overrides {
    const NAME: &str = "a group's settings";
}

impl Versioned for OffsetValue {
    const NAME: &str = "a committed offset";
}

impl Versioned for LockValue {
    const NAME: &str = "a queue's lock";
}

/// What one record says about its group. `None` deletes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Membership(Option<GroupRecord>),
    Offset(Source, Option<Commit>),
    /// With the client id of its holder.
    Lock(Source, Option<String>),
    Pending(Source, ProducerId, Option<Pending>),
    Epoch(EpochRecord),
    Share(ShareRecord),
    /// With its member id.
    Consumer(Arc<str>, Option<Box<ConsumerRecord>>),
    /// Empty ones delete.
    Overrides(Overrides),
}

fn source_key(source: &Source) -> Vec<u8> {
    [&source.topic().0.to_be_bytes()[..], &source.partition.to_be_bytes()].concat()
}

fn take<const N: usize>(key: &mut &[u8]) -> Result<[u8; N], Undecodable> {
    let (first, rest) = key.split_first_chunk().ok_or(Undecodable::Malformed)?;
    *key = rest;
    Ok(*first)
}

fn take_source(key: &mut &[u8]) -> Result<Source, Undecodable> {
    Ok(Source::new(TopicId(u128::from_be_bytes(take(key)?)), i32::from_be_bytes(take(key)?)))
}

fn text(bytes: &[u8]) -> Result<&str, Undecodable> {
    str::from_utf8(bytes).or(Err(Undecodable::Malformed))
}

fn read<T: Versioned>(value: Option<&[u8]>) -> Result<Option<T>, Undecodable> {
    value.map(T::from_stored).transpose()
}

impl Change {
    pub fn key(&self, group: &str) -> Vec<u8> {
        let (kind, middle) = match self {
            Self::Membership(_) | Self::Epoch(_) | Self::Share(_) => (MEMBERSHIP_KEY, Vec::new()),
            Self::Offset(source, _) => (OFFSET_KEY, source_key(source)),
            Self::Lock(source, _) => (LOCK_KEY, source_key(source)),
            Self::Pending(source, producer, _) => {
                (PENDING_KEY, [&producer.0.to_be_bytes()[..], &source_key(source)].concat())
            }
            Self::Consumer(id, _) => {
                (CONSUMER_KEY, [&(id.len() as u16).to_be_bytes(), id.as_bytes()].concat())
            }
            Self::Overrides(_) => (OVERRIDES_KEY, Vec::new()),
        };
        [&[kind], &middle[..], group.as_bytes()].concat()
    }

    pub fn value(&self) -> Option<Vec<u8>> {
        Some(match self {
            Self::Membership(record) => MembershipValue::Classic(record.clone()?).to_stored(),
            Self::Epoch(record) => MembershipValue::Epoch(record.clone()).to_stored(),
            Self::Share(record) => MembershipValue::Share(record.clone()).to_stored(),
            Self::Consumer(_, record) => record.as_deref()?.to_stored(),
            Self::Lock(_, holder) => LockValue { holder: holder.clone()? }.to_stored(),
            Self::Offset(_, commit) => OffsetValue::from(commit.clone()?).to_stored(),
            Self::Pending(_, _, pending) => {
                let Pending { number, rank, commit } = pending.clone()?;
                PendingValue { number, rank, commit: commit.into() }.to_stored()
            }
            Self::Overrides(overrides) if overrides.is_empty() => return None,
            Self::Overrides(overrides) => overrides.to_stored(),
        })
    }

    /// The group that a record is about, and what it says.
    pub fn decode<'a>(
        mut key: &'a [u8],
        value: Option<&[u8]>,
    ) -> Result<(&'a str, Self), Undecodable> {
        let [kind] = take(&mut key)?;
        let change = match kind {
            MEMBERSHIP_KEY => match read(value)? {
                Some(MembershipValue::Classic(record)) => Self::Membership(Some(record)),
                Some(MembershipValue::Epoch(record)) => Self::Epoch(record),
                Some(MembershipValue::Share(record)) => Self::Share(record),
                None => Self::Membership(None),
            },
            OFFSET_KEY => {
                Self::Offset(take_source(&mut key)?, read::<OffsetValue>(value)?.map(Commit::from))
            }
            LOCK_KEY => {
                Self::Lock(take_source(&mut key)?, read(value)?.map(|LockValue { holder }| holder))
            }
            PENDING_KEY => {
                let producer = ProducerId(i64::from_be_bytes(take(&mut key)?));
                let pending = read(value)?.map(|PendingValue { number, rank, commit }| Pending {
                    number,
                    rank,
                    commit: commit.into(),
                });
                Self::Pending(take_source(&mut key)?, producer, pending)
            }
            CONSUMER_KEY => {
                let length = u16::from_be_bytes(take(&mut key)?);
                let id = key.split_off(..usize::from(length)).ok_or(Undecodable::Malformed)?;
                Self::Consumer(text(id)?.into(), read(value)?.map(Box::new))
            }
            OVERRIDES_KEY => Self::Overrides(read(value)?.unwrap_or_default()),
            ..MEMBERSHIP_KEY => return Err(Undecodable::Malformed),
            _ => return Err(Newer::kind("its key", kind, OVERRIDES_KEY).into()),
        };
        Ok((text(key)?, change))
    }
}

impl From<Commit> for OffsetValue {
    fn from(Commit { offset, term, metadata, time, expires }: Commit) -> Self {
        Self { offset, term, metadata: metadata.to_string(), time, expires }
    }
}

impl From<OffsetValue> for Commit {
    fn from(OffsetValue { offset, term, metadata, time, expires }: OffsetValue) -> Self {
        Self { offset, term, metadata: Arc::from(metadata), time, expires }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::groups::{Knob, OverridesEdit};

    #[test]
    fn keys_and_placement_never_change() {
        assert_eq!(Change::Membership(None).key("g"), b"\x80g");
        let offset = Change::Offset(Source::new(TopicId(0x0102), 3), None);
        assert_eq!(offset.key("g"), b"\x81\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01\x02\0\0\0\x03g");
        let pending = Change::Pending(Source::new(TopicId(0x0102), 3), ProducerId(4), None);
        assert_eq!(pending.key("g"), [b"\x83\0\0\0\0\0\0\0\x04", &offset.key("g")[1..]].concat());
        assert_eq!(Change::Consumer("m".into(), None).key("g"), b"\x84\0\x01mg");
        assert_eq!(Change::Overrides(Overrides::default()).key("g"), b"\x85g");
        // CRC-32C's check value is 0xe3069283.
        assert_eq!(partition_of("123456789", 256), 0x83);
    }

    #[test]
    fn records_come_back_and_strange_ones_are_refused() {
        let source = Source::new(TopicId(9), 1);
        let (offset, term, time) = (Offset(5), Some(Term(2)), Timestamp(7));
        let commit = Commit { offset, term, metadata: "m".into(), time, expires: None };
        let lock = Change::Lock(source, Some("client".into()));
        let mut edit = OverridesEdit::default();
        edit.set(Knob::SessionTimeout, Some(9));
        let pending = Pending { number: TransactionNumber(3), rank: 1, commit: commit.clone() };
        for change in [
            Change::Offset(source, Some(commit)),
            Change::Membership(None),
            lock,
            Change::Pending(source, ProducerId(4), Some(pending)),
            Change::Epoch(EpochRecord { epoch: 2, edition: Edition(8), emptied: Some(time) }),
            Change::Consumer("member".into(), Some(Box::default())),
            Change::Overrides(edit.applied_to(Overrides::default())),
            Change::Share(ShareRecord {
                epoch: 1,
                edition: Edition(8),
                topics: vec![TopicId(9)],
                members: vec![SharerRecord::default()],
            }),
        ] {
            let (key, value) = (change.key("g"), change.value());
            assert_eq!(Change::decode(&key, value.as_deref()), Ok(("g", change)));
            assert_eq!(Change::decode(&key, Some(b"\x01j")), Err(Undecodable::Malformed));
            assert!(matches!(Change::decode(&key, Some(b"\x02j")), Err(Undecodable::Newer(_))));
        }
        assert_eq!(Change::decode(b"\x7fg", None), Err(Undecodable::Malformed));
        assert!(matches!(Change::decode(b"\x86g", None), Err(Undecodable::Newer(_))));
    }
}
